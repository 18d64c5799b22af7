//! A whole flow file: a rule, a group or a meter on each line.

use std::sync::Arc;

use weir_engine::groups::Groups;
use weir_engine::meters::Meters;
use weir_engine::security::{Files, Registration};
use weir_engine::{Entries, MAX_RULES, Origin, Rule};

use super::error::{Errors, Fault, Parsed};
use super::rule::Parser;
use super::{groups, meters};
use crate::agent::selection::overlap;
use crate::message::numbers::flow::CHECK_OVERLAP;

const MAX_LINE_BYTES: usize = 1 << 20;
/// How many pairs of rules `check_overlap` may compare in one file.
const MAX_COMPARISONS: usize = 50_000_000;
pub const MAX_ERRORS: usize = 20;

/// What a flow file holds, in the order in which it is written. `kinds` are the security actions, and
/// `learning` says which facts rules can ask for.
pub fn parse_flows(
    file_name: &str,
    text: &str,
    kinds: &[Registration],
    files: &mut Files,
    learning: &weir_facts::Settings,
) -> Result<Entries, Errors> {
    let file: Arc<str> = file_name.into();
    let mut parser = Parser::new(kinds, files, learning);
    let (mut contents, mut errors) = (Contents::default(), Vec::new());
    // A lone carriage return ends a line too, or a comment before it would swallow the rules behind it.
    for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        let written = line.split('#').next().unwrap_or(line).trim_ascii();
        if written.is_empty() || is_reply_header(written) {
            continue;
        }
        let origin = Origin { file: file.clone(), line: number };
        match contents.add(written, &origin, &mut parser) {
            Ok(()) => {}
            Err(_) if errors.len() == MAX_ERRORS => return Err(Errors { errors, more: true }),
            Err(fault) => errors.push(fault.locate(origin, line)),
        }
        if !errors.is_empty() && contents.entries.rules.len() == MAX_RULES {
            break;
        }
    }
    if errors.is_empty() { Ok(contents.entries) } else { Err(Errors { errors, more: false }) }
}

/// `dump-flows` prints one such line for each message of the switch's reply.
fn is_reply_header(line: &str) -> bool {
    (line.starts_with("NXST_FLOW reply") || line.starts_with("OFPST_FLOW reply")) && !line.contains("action")
}

#[derive(Default)]
struct Contents {
    entries: Entries,
    /// These say what a switch would have against the next.
    groups: Groups,
    meters: Meters,
    comparisons: usize,
}

impl Contents {
    fn add<'a>(&mut self, line: &'a str, origin: &Origin, parser: &mut Parser<'a, '_, '_>) -> Parsed<'a, ()> {
        if line.len() > MAX_LINE_BYTES {
            return Err(Fault::new(line, format!("the line is longer than {MAX_LINE_BYTES} bytes")));
        }
        let added = |text| behind("add", text).unwrap_or(text);
        let refused = |what, id, why: &dyn ToString| Fault::new(line, format!("{what} {id}: {}", why.to_string()));
        if let Some(text) = behind("group", line) {
            let group = groups::parse(added(text), parser.kinds, parser.files)?;
            if self.groups.get(group.id).is_some() {
                return Err(refused("group", group.id, &"it is defined twice"));
            }
            self.groups.put(group.clone()).map_err(|error| refused("group", group.id, &error))?;
            self.entries.groups.push(group);
        } else if let Some(text) = behind("meter", line) {
            let meter = meters::parse(added(text))?;
            if self.meters.get(meter.id).is_some() {
                return Err(refused("meter", meter.id, &"it is defined twice"));
            }
            self.meters.put(meter.clone()).map_err(|error| refused("meter", meter.id, &error))?;
            self.entries.meters.push(meter);
        } else if self.entries.rules.len() == MAX_RULES {
            return Err(Fault::new(line, format!("there are more than {MAX_RULES} rules")));
        } else {
            let rule = parser.rule(added(behind("flow", line).unwrap_or(line)))?;
            if rule.life.flags & CHECK_OVERLAP != 0 {
                self.check_overlap(&rule).map_err(|message| Fault::new(line, message))?;
            }
            self.entries.rules.push(Rule { origin: origin.clone(), ..rule });
        }
        Ok(())
    }

    fn check_overlap(&mut self, rule: &Rule) -> Result<(), String> {
        self.comparisons += self.entries.rules.len();
        if self.comparisons > MAX_COMPARISONS {
            return Err(format!("`check_overlap` would compare more than {MAX_COMPARISONS} pairs of rules"));
        }
        let overlaps = |other: &&Rule| {
            (other.table, other.priority) == (rule.table, rule.priority)
                && other.matches != rule.matches
                && overlap(&other.matches, &rule.matches)
        };
        match self.entries.rules.iter().find(overlaps) {
            Some(other) => Err(format!("the rule overlaps line {}, which has the same priority", other.origin.line)),
            None => Ok(()),
        }
    }
}

/// The rest of a text that begins with this word.
fn behind<'a>(word: &str, text: &'a str) -> Option<&'a str> {
    text.strip_prefix(word).filter(|rest| rest.starts_with([' ', '\t'])).map(str::trim_ascii)
}
