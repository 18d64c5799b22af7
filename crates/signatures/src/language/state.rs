//! The keywords that remember: `flowbits`, `flowint`, `xbits`, `hostbits`, `threshold` and `detection_filter`.

use super::values::{Parsed, interval, items, number, positive, quoted, unknown, word};
use crate::rule::{Change, Condition, Counting, Effect, Interval, Name, Owner, Threshold, Track};

const DEFAULT_EXPIRY: u32 = 30;
const SET: Interval = Interval::between(0, u64::MAX);

#[derive(Default)]
pub struct State {
    pub conditions: Vec<Condition>,
    pub effects: Vec<Effect>,
    pub filter: Option<Threshold>,
    pub threshold: Option<Threshold>,
}

impl State {
    /// False if the keyword is none of these.
    pub fn take(&mut self, keyword: &str, value: &str) -> Parsed<bool> {
        match (keyword, items(value).collect::<Vec<_>>().as_slice()) {
            // Snort lets a bit name its group, which matters only to commands that are refused.
            ("flowbits", [command, names] | [command @ "set", names, _]) => {
                self.bits(command, names, Owner::Flow, 0)?
            }
            ("hostbits", [command, name] | [command, name, "src"]) => self.bits(command, name, Owner::Source, 300)?,
            ("hostbits", [command, name, "dst"]) => self.bits(command, name, Owner::Destination, 300)?,
            ("xbits", [command, name, track, rest @ ..]) => {
                let owner = match word(track) {
                    ("track", "ip_src") => Owner::Source,
                    ("track", "ip_dst") => Owner::Destination,
                    ("track", "ip_pair") => Owner::Pair,
                    _ => return unknown(track),
                };
                let seconds = match rest {
                    [] => DEFAULT_EXPIRY,
                    [expiry] if word(expiry).0 == "expire" => positive(word(expiry).1)?,
                    _ => return unknown(value),
                };
                self.bits(command, name, owner, seconds)?;
            }
            ("flowint", [name, rest @ ..]) => self.counter(Name::new("counter", name), rest)?,
            ("flowbits" | "hostbits" | "xbits", _) => return unknown(value),
            ("threshold" | "detection_filter", _) => {
                let place = if keyword == "threshold" { &mut self.threshold } else { &mut self.filter };
                if place.replace(threshold(value, keyword != "threshold")?).is_some() {
                    return Err("the rule already has one".into());
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn bits(&mut self, command: &str, text: &str, owner: Owner, seconds: u32) -> Parsed<()> {
        let kind = if owner == Owner::Flow { "flow" } else { "host" };
        let name = |name: &str| match word(name) {
            (name, "") if !name.is_empty() => Ok(Name::new(kind, name)),
            _ => Err(format!("{} is not a name", quoted(name))),
        };
        for alternatives in text.split('&') {
            let names = alternatives.split('|').map(name).collect::<Parsed<Vec<_>>>()?;
            let change = match command {
                _ if text.contains('&') && text.contains('|') => return unknown(text),
                "isset" | "isnotset" => {
                    self.conditions.push(Condition { owner, names, value: (command == "isset").then_some(SET) });
                    continue;
                }
                "set" => Change::Set(1),
                "unset" => Change::Unset,
                "toggle" => Change::Toggle,
                _ => return unknown(command),
            };
            let [name] = names[..] else { return Err("`|` is for `isset` and `isnotset`".into()) };
            self.effects.push(Effect { owner, name, change, seconds });
        }
        Ok(())
    }

    fn counter(&mut self, name: Name, arguments: &[&str]) -> Parsed<()> {
        let owner = Owner::Flow;
        let mut effect = |change| self.effects.push(Effect { owner, name, change, seconds: 0 });
        let mut condition = |value| self.conditions.push(Condition { owner, names: vec![name], value });
        match *arguments {
            ["isset"] => condition(Some(SET)),
            ["notset" | "isnotset"] => condition(None),
            ["=", value] => effect(Change::Set(number(value)?)),
            ["+", value] => effect(Change::Add(number::<u32>(value)?.into())),
            ["-", value] => effect(Change::Add(-i64::from(number::<u32>(value)?))),
            [operator, value] => condition(Some(interval(&format!("{operator}{value}"), u32::MAX.into())?)),
            _ => return unknown(&arguments.join(",")),
        }
        Ok(())
    }
}

fn threshold(text: &str, is_filter: bool) -> Parsed<Threshold> {
    let (mut kind, mut track, mut count, mut seconds, mut factor, mut unique) = (None, None, None, None, None, None);
    for item in items(text) {
        let (key, value) = word(item);
        let place = match key {
            "type" if !is_filter => &mut kind,
            "multiplier" if !is_filter => &mut factor,
            "unique_on" if is_filter => &mut unique,
            "track" => &mut track,
            "count" => &mut count,
            "seconds" => &mut seconds,
            _ => return unknown(item),
        };
        if place.replace(value).is_some() {
            return Err(format!("`{key}` is given twice"));
        }
    }
    let counting = match (kind, factor, unique) {
        (Some("limit"), None, _) => Counting::Limit,
        (Some("threshold"), None, _) => Counting::Every,
        (Some("both"), None, _) => Counting::Once,
        (Some("backoff"), Some(factor), _) if track == Some("by_flow") && seconds.is_none() => {
            Counting::Backoff(positive(factor)?)
        }
        (None, _, None) if is_filter => Counting::Beyond,
        (None, _, Some(port @ ("src_port" | "dst_port"))) => Counting::BeyondPorts { of_source: port == "src_port" },
        _ => return unknown(text),
    };
    let track = match track.ok_or("`track` is missing")? {
        "by_src" => Track::Source,
        "by_dst" => Track::Destination,
        "by_both" => Track::Both,
        "by_rule" => Track::Rule,
        "by_flow" => Track::Flow,
        other => return unknown(other),
    };
    let seconds = if factor.is_some() { u32::MAX } else { positive(seconds.ok_or("`seconds` is missing")?)? };
    Ok(Threshold { counting, track, count: positive(count.ok_or("`count` is missing")?)?, seconds })
}
