//! Findings and differences, against a plain reading of every connection.

use std::collections::{BTreeSet, HashMap, HashSet};

use proptest::prelude::*;
use weir_policy::{Action, Decision, Difference, Flaw, Ground, Phrase, Policy, Traffic, Version, diff, findings};

use crate::arbitrary::{Topic, World, parse, seen_by, worlds};

/// All that a user can tell of how a connection is treated.
#[derive(Debug, PartialEq)]
struct Treatment<'a> {
    action: Action,
    is_reported: bool,
    profiles: BTreeSet<(&'a str, bool)>,
    leniency: Option<(bool, bool)>,
}

fn treatment<'a>(policy: &'a Policy, traffic: &Traffic, decision: Decision) -> Treatment<'a> {
    let (decider, before) = match decision.ground {
        Ground::Rule(at) => (Some(&policy.rules[at]), at),
        Ground::Default => (None, policy.rules.len()),
        Ground::Spoofed => (None, 0),
    };
    let trial = policy.rules[..before].iter().find(|rule| rule.matches(traffic));
    let profiles = trial.into_iter().chain(decider);
    let profiles = profiles.flat_map(|rule| rule.inspect.iter().map(|&at| (&*policy.profiles[at].name, rule.audit)));
    let allowing = decider.filter(|rule| rule.action == Action::Allow && traffic.protocol == 6);
    Treatment {
        action: decision.action,
        is_reported: decision.audited.is_some(),
        profiles: profiles.collect(),
        leniency: allowing.map(|rule| (rule.midstream || rule.one_way, rule.one_way)),
    }
}

/// Reads the words of a change back, each as the one rule of a policy.
struct Reader<'a> {
    world: &'a World,
    words: HashMap<(&'a str, &'a str), Policy>,
}

impl<'a> Reader<'a> {
    fn word_holds(&mut self, key: &'a str, word: &'a str, traffic: &Traffic) -> bool {
        let policy = self.words.entry((key, word)).or_insert_with(|| {
            let (texts, word) = match word.split_once(" (") {
                Some((name, "old)")) => (vec![&self.world.old], name),
                Some((name, _)) => (vec![&self.world.new], name),
                None => (vec![&self.world.old, &self.world.new], word),
            };
            let value = if word.starts_with('{') { word.into() } else { format!("'{word}'") };
            let clause = if key == "vlan" { format!("from: {{ vlan: {value} }}") } else { format!("{key}: {value}") };
            let alone = |text: &&String| {
                let head = text.split_once("rules:").unwrap().0.replace("classes: site.classes\n", "");
                weir_policy::parse("", &format!("{head}classes: c\nrules: [{{ {clause}, action: allow }}]")).ok()
            };
            texts.iter().find_map(alone).unwrap_or_else(|| panic!("no policy can say {clause}"))
        });
        policy.rules[0].matches(&seen_by(policy, traffic))
    }

    fn phrase_holds(&mut self, Phrase { key, any_of, except }: &'a Phrase, traffic: &Traffic) -> bool {
        (any_of.is_empty() || any_of.iter().any(|word| self.word_holds(key, word, traffic)))
            && !except.iter().any(|word| self.word_holds(key, word, traffic))
    }

    fn holds(&mut self, change: &'a Difference, policies: &[Policy; 2], traffic: &Traffic) -> bool {
        let is_excepted = change.exceptions.iter().any(|exception| {
            let policy = &policies[usize::from(exception.version == Version::New)];
            let traffic = seen_by(policy, traffic);
            exception
                .rule
                .map_or_else(|| policy.spoofing().holds(&traffic, false), |at| policy.rules[at].matches(&traffic))
        });
        !is_excepted && change.parts.iter().any(|part| part.iter().all(|phrase| self.phrase_holds(phrase, traffic)))
    }
}

proptest! {
    #[test]
    fn a_diff_describes_exactly_the_traffic_that_is_treated_differently(world in worlds(&Topic::ALL)) {
        let policies = [parse(&world.old), parse(&world.new)];
        let found = diff(&policies[0], &policies[1]);
        prop_assert!(!found.is_incomplete);
        let (mut reader, mut met) = (Reader { world: &world, words: HashMap::new() }, HashSet::new());
        let deciders = policies.each_ref().map(Policy::decider);
        for traffic in world.traffic() {
            let seen = policies.each_ref().map(|policy| seen_by(policy, &traffic));
            let decisions = [0, 1].map(|side| deciders[side](&seen[side]));
            if decisions.iter().all(|decision| decision.ground == Ground::Spoofed) {
                continue;
            }
            let [old, new] = [0, 1].map(|side| treatment(&policies[side], &seen[side], decisions[side]));
            let mut changes = found.changes.iter().enumerate().collect::<Vec<_>>();
            changes.retain(|(_, change)| reader.holds(change, &policies, &traffic));
            prop_assert_eq!(changes.len(), usize::from(old != new), "{:?}\n{:?} {:?}\n{:#?}", traffic, old, new, found);
            for (at, change) in changes {
                prop_assert_eq!(change.handlings.each_ref().map(|handling| handling.decision), decisions);
                met.insert(at);
            }
        }
        prop_assert_eq!(met.len(), found.changes.len(), "a change holds no traffic: {:#?}", found);
        for change in &found.changes {
            let [old, new] = [0, 1].map(|side| {
                treatment(&policies[side], &change.example[side], policies[side].decide(&change.example[side]))
            });
            prop_assert_ne!(old, new);
        }
    }

    #[test]
    fn exactly_the_rules_that_never_decide_are_found(world in worlds(&Topic::ALL)) {
        let policy = parse(&world.old);
        let (found, spoofing) = (findings(&policy), policy.spoofing());
        let mut honest: Vec<_> = world.traffic().iter().map(|traffic| seen_by(&policy, traffic)).collect();
        honest.retain(|traffic| !spoofing.holds(traffic, false));
        for (at, rule) in policy.rules.iter().enumerate() {
            let own: Vec<_> = honest.iter().filter(|traffic| rule.matches(traffic)).collect();
            let cover = |rules: &[usize]| {
                let deciding = rules.iter().map(|&at| &policy.rules[at]).filter(|rule| !rule.is_on_trial());
                own.iter().all(|traffic| deciding.clone().any(|rule| rule.matches(traffic)))
            };
            let mut flaws = found.iter().filter(|finding| finding.place.line == rule.place.line).map(|one| &one.kind);
            match flaws.find(|flaw| matches!(flaw, Flaw::Shadowed(_) | Flaw::Unreachable | Flaw::Incomplete)) {
                None => prop_assert!(!cover(&Vec::from_iter(0..at)), "{} never decides", rule.name),
                Some(Flaw::Shadowed(named)) => {
                    prop_assert!(!own.is_empty() && cover(named) && named.iter().all(|&other| other < at));
                    let is_needed = |spare| !cover(&[&named[..spare], &named[spare + 1..]].concat());
                    prop_assert!((0..named.len()).all(is_needed), "{:?}", named);
                }
                Some(flaw) => prop_assert!(*flaw == Flaw::Unreachable && own.is_empty(), "{}: {:?}", rule.name, flaw),
            }
        }
    }
}

#[test]
fn translations_are_compared_by_what_they_do() {
    let [wide, narrow] = ["{ from: 10.0.0.0/8, source: 192.0.2.1 }", "{ from: 10.1.0.0/16, source: 192.0.2.2 }"];
    let policy = |nat: &[&str], name: &str, backend: u8| {
        let balancer = format!("{name}: {{ address: 192.0.2.9, service: tcp/80, backends: ['10.0.0.{backend}:80'] }}");
        parse(&format!("version: 1\nnat: [{}]\nbalancers: {{ {balancer} }}", nat.join(", ")))
    };
    let changed = |new: Policy| {
        let settings = diff(&policy(&[narrow, wide], "web", 1), &new).settings.into_iter();
        Vec::from_iter(settings.map(|one| format!("{} {} {}", one.key, one.old.is_some(), one.new.is_some())))
    };
    assert_eq!(changed(policy(&[narrow, wide], "site", 1)), [""; 0]);
    assert_eq!(changed(policy(&[wide], "web", 1)), ["nat true false"]);
    assert_eq!(changed(policy(&[wide, narrow], "web", 1)), ["nat true true"]);
    assert_eq!(changed(policy(&[narrow, wide], "web", 2)), ["balancers true false", "balancers false true"]);
}
