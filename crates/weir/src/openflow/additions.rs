//! What controllers and packets have added to the tables, as against what a file has given.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, anyhow};
use weir_engine::{Action, Entries, Pipeline, Rule, Tables};
use weir_openflow::{Vocabulary, parse_action, printable, show_action};

pub fn of(tables: &Tables) -> Entries {
    let mut rules: Vec<Rule> = added_rules(tables).map(|(_, rule)| rule.clone()).collect();
    // Of two with the same priority, the same one must go on winning.
    rules.sort_by_key(|rule| rule.life.since);
    let groups = tables.groups().iter().filter(|group| group.since != 0).cloned().collect();
    Entries { rules, groups, meters: tables.meters().iter().filter(|meter| meter.since != 0).cloned().collect() }
}

/// Their security actions are made anew, from the sets as they are now.
pub fn renewed(mut additions: Entries, vocabulary: &mut Vocabulary) -> Result<Entries> {
    for Rule { actions, matches, text, .. } in &mut additions.rules {
        for action in actions.iter_mut().filter(|action| matches!(action, Action::Security(_))) {
            let renewed = parse_action(&show_action(action), &*matches, vocabulary).map_err(|why| anyhow!(why));
            *action = renewed.with_context(|| format!("in the flow `{}`", printable(text)))?;
        }
    }
    Ok(additions)
}

/// Where both have an entry, the file's counts. It may be an earlier state of the tables, with the additions of its time.
/// Of those, only the ones come back that a reload has changed since, in making the `present` tables.
pub fn joined(mut all: Entries, file: Entries, present: &Pipeline) -> Entries {
    let Entries { mut rules, mut groups, mut meters } = file;
    let by_identity = LazyCell::new(|| {
        present.rules().iter().map(|it| ((it.table, it.priority, it.matches.clone()), it)).collect::<HashMap<_, _>>()
    });
    let was_changed = |rule: &Rule| {
        let may_name_sets = rule.actions.iter().any(|action| matches!(action, Action::Security(_)));
        let heir = by_identity.get(&(rule.table, rule.priority, rule.matches.clone()));
        heir.is_some_and(|heir| {
            heir.life.since == 0 || may_name_sets && heir.life == rule.life && heir.text == rule.text
        })
    };
    rules.retain(|rule| rule.life.since == 0 || was_changed(rule));
    groups.retain(|group| group.since == 0 || present.groups.get(group.id).is_some_and(|heir| heir.since == 0));
    meters.retain(|meter| meter.since == 0 || present.rate_meters.get(meter.id).is_some_and(|heir| heir.since == 0));
    let (group_ids, meter_ids): (HashSet<u32>, HashSet<u32>) =
        (groups.iter().map(|group| group.id).collect(), meters.iter().map(|meter| meter.id).collect());
    groups.extend(all.groups.into_iter().filter(|group| !group_ids.contains(&group.id)));
    meters.extend(all.meters.into_iter().filter(|meter| !meter_ids.contains(&meter.id)));
    // Of two rules with one identity, the later replaces the earlier.
    all.rules.append(&mut rules);
    Entries { rules: all.rules, groups, meters }
}

pub fn remove(tables: &mut Tables) {
    for number in Vec::from_iter(added_rules(tables).map(|(number, _)| number)) {
        tables.remove(number);
    }
    for id in Vec::from_iter(tables.groups().iter().filter(|group| group.since != 0).map(|group| group.id)) {
        tables.groups_mut().remove(id);
    }
    for id in Vec::from_iter(tables.meters().iter().filter(|meter| meter.since != 0).map(|meter| meter.id)) {
        tables.meters_mut().remove(id);
    }
}

/// Makes the entries that a file has given to `original` as they are there.
pub fn restore(tables: &mut Tables, original: &Tables, now: u64) -> Result<()> {
    for meter in original.meters().iter().filter(|meter| meter.since == 0) {
        tables.meters_mut().put(meter.clone())?;
    }
    for group in original.groups().iter().filter(|group| group.since == 0) {
        tables.groups_mut().put(group.clone())?;
    }
    for (_, rule) in original.rules(None).filter(|(_, rule)| rule.life.since == 0) {
        tables.put(rule.clone(), true, now)?;
    }
    Ok(())
}

fn added_rules(tables: &Tables) -> impl Iterator<Item = (u32, &Rule)> {
    tables.rules(None).filter(|(_, rule)| rule.life.since != 0)
}
