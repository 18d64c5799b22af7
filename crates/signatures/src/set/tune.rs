//! Applies a site's tuning to the rules that were read.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::language::{Directive, Entry, Label, Verb, refusal};
use crate::rule::{Name, Rule};
use crate::{Action, Refusal};

/// Each pair of a rule and a tuning line with addresses takes memory.
const MAX_EXCEPTIONS: usize = 10_000_000;

/// The rules to load, the refusals, and the count of the disabled.
type Tuned = (Vec<(Label, Rule)>, Vec<Refusal>, usize);

pub fn tune(entries: Vec<Entry>, directives: &[Directive]) -> Result<Tuned, String> {
    let (mut loaded, mut refusals, mut spare, mut disabled) = (Vec::new(), Vec::new(), Vec::new(), 0);
    let (mut places, mut exceptions) = (HashMap::default(), 0);
    let (by_sid, general) = sort_out(directives, &entries);
    for (label, outcome) in entries {
        let candidates = general.iter().chain(label.sid.and_then(|sid| by_sid.get(&sid)).into_iter().flatten());
        let mut chosen: Vec<_> =
            candidates.copied().filter(|&at| directives[at].selects(label.sid, &label.class)).collect();
        chosen.sort_unstable();
        let is_disabled =
            chosen.iter().any(|&at| directives[at].verb == Verb::Disable && !directives[at].names_hosts());
        let outcome = outcome.and_then(|rule| match places.get(&label.id()) {
            Some((file, line)) => Err(refusal(
                label.file.clone(),
                label.line,
                label.sid,
                "sid",
                &format!("the rule at {file}:{line} has it too"),
            )),
            None => Ok(rule),
        });
        if outcome.is_ok() {
            places.insert(label.id(), (label.file.clone(), label.line));
        }
        match outcome {
            Err(_) if is_disabled => disabled += 1,
            Err(refusal) => refusals.push(refusal),
            Ok(rule) if is_disabled => spare.push((label, rule)),
            Ok(mut rule) => {
                // A silent rule only prepares for others, and matches harmless traffic.
                let may_drop = rule.action == Action::Alert && rule.alerts;
                for at in chosen.into_iter().filter(|&at| may_drop || directives[at].verb != Verb::Drop) {
                    match directives[at].verb {
                        _ if directives[at].names_hosts() => rule.exceptions.push(at),
                        Verb::Drop => rule.action = Action::Drop,
                        _ => rule.alerts = false,
                    }
                }
                exceptions += rule.exceptions.len();
                if exceptions > MAX_EXCEPTIONS {
                    return Err(format!(
                        "the tuning's lines with addresses select more than {MAX_EXCEPTIONS} rules in all: \
                         put more addresses on one line"
                    ));
                }
                loaded.push((label, rule));
            }
        }
    }
    disabled += revive(&mut loaded, spare);
    Ok((loaded, refusals, disabled))
}

/// The positions of the directives that list each of the rules' sids, and of those that every rule must be held against.
fn sort_out(directives: &[Directive], entries: &[Entry]) -> (HashMap<u32, Vec<usize>>, Vec<usize>) {
    let sids = entries.iter().filter_map(|(label, _)| label.sid).filter(|_| !directives.is_empty());
    let (mut by_sid, mut general): (HashMap<_, _>, _) = (sids.map(|sid| (sid, Vec::new())).collect(), Vec::new());
    for (at, directive) in directives.iter().enumerate() {
        match directive.listed_sids() {
            Some(sids) => sids.for_each(|sid| by_sid.get_mut(&sid).into_iter().for_each(|list| list.push(at))),
            None => general.push(at),
        }
    }
    (by_sid, general)
}

/// Loads the disabled rules whose bits others read, without their alerts and actions. Returns how many are left.
fn revive(loaded: &mut Vec<(Label, Rule)>, spare: Vec<(Label, Rule)>) -> usize {
    let mut writers: HashMap<Name, Vec<usize>> = HashMap::default();
    for (at, (_, rule)) in spare.iter().enumerate() {
        rule.effects.iter().for_each(|effect| writers.entry(effect.name).or_default().push(at));
    }
    let (mut spare, mut checked) = (Vec::from_iter(spare.into_iter().map(Some)), 0);
    while checked < loaded.len() {
        let names =
            loaded[checked..].iter().flat_map(|(_, rule)| &rule.conditions).flat_map(|condition| &condition.names);
        let needed: BTreeSet<usize> = names.filter_map(|name| writers.remove(name)).flatten().collect();
        checked = loaded.len();
        let revived = needed.into_iter().filter_map(|at| spare[at].take());
        loaded.extend(revived.map(|(label, rule)| (label, Rule { action: Action::Alert, alerts: false, ..rule })));
    }
    spare.iter().flatten().count()
}
