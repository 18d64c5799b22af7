//! The tuning file: a site's changes to a rule set.

use std::ops::RangeInclusive;
use std::sync::Arc;

use weir_wire::Tuple;

use super::classes::Classes;
use super::lines::lines;
use super::sets::{Kind, Sets, split};
use super::values::{Parsed, bare, items, number, quoted, word};
use crate::rule::Ranges;
use crate::{Refusal, Source};

/// A line that lists no sids is held against every rule.
const MAX_LINES: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Disable,
    Drop,
    Suppress,
}

/// All that it names must fit.
#[derive(Clone, Debug)]
pub struct Directive {
    pub verb: Verb,
    sids: Option<Ranges>,
    classes: Option<Vec<String>>,
    /// Either end, the source, and the destination.
    hosts: [Option<Arc<Ranges>>; 3],
}

impl Directive {
    pub fn selects(&self, sid: Option<u32>, class: &str) -> bool {
        self.sids.as_ref().is_none_or(|sids| sid.is_some_and(|sid| sids.contains(sid.into())))
            && self.classes.as_ref().is_none_or(|classes| classes.iter().any(|name| name == class))
    }

    /// The only sids that it can select, unless it names none or long ranges of them.
    pub fn listed_sids(&self) -> Option<impl Iterator<Item = u32>> {
        let sids = self.sids.as_ref().filter(|sids| sids.size() <= 4 * sids.list().len() as u128)?;
        Some(sids.iter().flatten().map(|sid| sid as u32))
    }

    pub fn names_hosts(&self) -> bool {
        self.hosts.iter().any(Option::is_some)
    }

    pub fn covers(&self, tuple: &Tuple) -> bool {
        let (src, dst) = (tuple.src.bits(), tuple.dst.bits());
        let mut lists = self.hosts.iter().zip([[src, dst], [src, src], [dst, dst]]);
        lists.all(|(hosts, ends)| hosts.as_ref().is_none_or(|hosts| ends.iter().any(|&end| hosts.contains(end))))
    }
}

#[derive(Clone, Copy, Debug)]
enum Share {
    Rules(usize),
    Percent(f64),
}

impl Share {
    fn parse(text: &str) -> Parsed<Self> {
        let Some(percent) = text.strip_suffix('%') else { return number(text).map(Self::Rules) };
        let percent = percent.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
        percent.map(Self::Percent).ok_or_else(|| format!("{} is not a share from 0% to 100%", quoted(text)))
    }

    fn of(self, whole: usize) -> usize {
        match self {
            Self::Rules(rules) => rules,
            Self::Percent(percent) => (whole as f64 * percent / 100.0) as usize,
        }
    }
}

/// A site's changes to a rule set: variables, and what to disable, drop and suppress.
#[derive(Clone, Debug)]
pub struct Tuning {
    pub(crate) sets: Sets,
    pub(crate) classes: Classes,
    pub(crate) directives: Vec<Directive>,
    tolerate: Share,
    shrink: Share,
}

impl Default for Tuning {
    fn default() -> Self {
        let (sets, classes, directives) = Default::default();
        Self { sets, classes, directives, tolerate: Share::Percent(2.0), shrink: Share::Percent(20.0) }
    }
}

impl Tuning {
    pub fn parse(source: Source) -> Result<Self, Refusal> {
        let (mut tuning, lines) = (Self::default(), lines(source, MAX_LINES)?);
        if let Some(line) = lines.get(MAX_LINES) {
            let why = format!("a file may have {MAX_LINES} lines, each with a long list");
            return Err(super::refusal(source.name.into(), line.number, None, "tuning", &why));
        }
        // Definitions are read first, so that the order of the lines does not matter.
        for pass in [Self::define, Self::direct] {
            for line in &lines {
                let (keyword, rest) = word(line.text.split('#').next().unwrap_or_default());
                let outcome = line.checked().and_then(|_| pass(&mut tuning, &keyword.to_ascii_lowercase(), rest));
                outcome.map_err(|why| super::refusal(source.name.into(), line.number, None, keyword, &why))?;
            }
        }
        Ok(tuning)
    }

    /// How many of a set's enabled rules may be refused: `tolerate 55` or `tolerate 1%`. The default is 2 %.
    pub fn tolerated_refusals(&self, enabled: usize) -> usize {
        self.tolerate.of(enabled)
    }

    /// The fewest rules that may replace a set of `before`: `shrink 20%`, which is the default.
    pub fn fewest_after(&self, before: usize) -> usize {
        before.saturating_sub(self.shrink.of(before))
    }

    fn define(&mut self, keyword: &str, rest: &str) -> Parsed<()> {
        match (keyword, word(rest)) {
            ("version", ("1", "")) | ("disable" | "drop" | "suppress", _) => {}
            ("version", _) => return Err(format!("this weir reads version 1, not {}", quoted(rest))),
            ("var" | "ipvar" | "portvar", (name, value)) => {
                if value.is_empty() || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
                    return Err("it takes a name and a value, as in `var HOME_NET [10.0.0.0/8,fd00::/8]`".into());
                }
                self.sets.define(name, bare(value));
            }
            ("config", _) => self.classes.define(rest)?,
            ("tolerate", _) => self.tolerate = Share::parse(rest)?,
            ("shrink", _) => self.shrink = Share::parse(rest)?,
            _ => {
                return Err(
                    "a line starts with var, disable, drop, suppress, tolerate, shrink, config or version".into()
                );
            }
        }
        Ok(())
    }

    fn direct(&mut self, keyword: &str, rest: &str) -> Parsed<()> {
        let verb = match keyword {
            "disable" => Verb::Disable,
            "drop" => Verb::Drop,
            "suppress" => Verb::Suppress,
            "var" | "ipvar" | "portvar" => return self.check_variable(word(rest).0, bare(word(rest).1)),
            _ => return Ok(()),
        };
        let mut directive = Directive { verb, sids: None, classes: None, hosts: Default::default() };
        // A list may have spaces behind its commas.
        let text = items(rest).collect::<Vec<_>>().join(",");
        let words: Vec<_> = split(&text, char::is_whitespace)?.into_iter().filter(|word| !word.is_empty()).collect();
        let usage = "it takes `sid`, `class`, `host`, `src` or `dst`, each at most once and with a list";
        let (pairs @ [_, ..], []) = words.as_chunks() else { return Err(usage.into()) };
        for &[key, list] in pairs {
            let is_repeated = match (key, ["host", "src", "dst"].iter().position(|&name| name == key)) {
                ("sid", _) => directive.sids.replace(items(list).map(sids).collect::<Parsed<_>>()?).is_some(),
                ("class", _) => {
                    let names = items(list).map(|name| self.class(name)).collect::<Parsed<_>>()?;
                    directive.classes.replace(names).is_some()
                }
                (_, Some(end)) => directive.hosts[end].replace(self.sets.read(Kind::Addresses, list)?).is_some(),
                _ => true,
            };
            if is_repeated {
                return Err(format!("{usage}, not {}", quoted(key)));
            }
        }
        self.directives.push(directive);
        Ok(())
    }

    fn class(&self, name: &str) -> Parsed<String> {
        let known = Some(name.to_ascii_lowercase()).filter(|name| self.classes.has(name));
        known.ok_or_else(|| format!("there is no class {}: `config classification:` defines one", quoted(name)))
    }

    /// A variable is fit if it reads as addresses or as ports.
    fn check_variable(&mut self, name: &str, value: &str) -> Parsed<()> {
        let [likely, other] =
            if name.contains("PORT") { [Kind::Ports, Kind::Addresses] } else { [Kind::Addresses, Kind::Ports] };
        self.sets.read(likely, value).or_else(|why| self.sets.read(other, value).map_err(|_| why))?;
        if name == "HOME_NET" && self.sets.read(Kind::Addresses, "$EXTERNAL_NET").is_err() {
            return Err("it leaves nothing for EXTERNAL_NET: add `var EXTERNAL_NET any`".into());
        }
        Ok(())
    }
}

fn sids(text: &str) -> Parsed<RangeInclusive<u128>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(number::<u32>(first)?.into()..=number::<u32>(last)?.into())
        .filter(|range: &RangeInclusive<u128>| !range.is_empty())
        .ok_or_else(|| format!("{} runs backwards", quoted(text)))
}
