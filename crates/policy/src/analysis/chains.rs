//! What is amiss in a policy's chains.

use weir_chain::{Chain, Field, Fields, plan};

use weir_openflow::quoted;

use super::findings::{Finding, Flaw};
use super::ladder::{Climb, Ladder, climb};
use super::space::{Space, Stage};
use super::work::Answer;
use crate::{Action, Place, Policy, Rule};

pub fn findings(policy: &Policy, budget: u64) -> Vec<Finding> {
    let (catalog, mut found) = (&policy.catalog, unused(policy));
    for chain in &catalog.chains {
        found.extend(plan::advise(catalog, chain).iter().map(|advice| Finding {
            place: Place::of_line(chain.line),
            kind: Flaw::BadOrder,
            message: format!("chain {}: {}", quoted(&chain.name), advice.message(catalog)),
            help: "weir keeps the order as it is written".into(),
        }));
    }
    let first = policy.rules.iter().find(|rule| rule.waits_for_data());
    if let Some(first) = first.filter(|_| catalog.chains.iter().any(|chain| chain.is_used))
        && handovers(policy, budget, &mut found).is_err()
    {
        found.push(Finding {
            place: first.place,
            kind: Flaw::Incomplete,
            message: "the analysis reached its bound: connections may change their chain midway".into(),
            help: "this does not change how the policy is enforced".into(),
        });
    }
    found
}

/// A file without rules is for planning, and that uses every chain.
fn unused(policy: &Policy) -> Vec<Finding> {
    let catalog = &policy.catalog;
    let finding = |what: &str, name: &str, line, help: &str| Finding {
        place: Place::of_line(line),
        kind: Flaw::Unused,
        message: format!("{what} {} is not used", quoted(name)),
        help: help.into(),
    };
    let mut is_used = vec![false; catalog.functions.len()];
    catalog.chains.iter().flat_map(|chain| &chain.functions).for_each(|&at| is_used[at] = true);
    let functions = catalog.functions.iter().zip(is_used).filter(|(_, is_used)| !is_used);
    let functions = functions.map(|(one, _)| finding("function", &one.name, one.line, "name it in a chain"));
    let chains = catalog.chains.iter().filter(|chain| !chain.is_used && !chain.is_included && !policy.rules.is_empty());
    let help = "no traffic takes it until a rule has it as its `chain`";
    functions.chain(chains.map(|chain| finding("chain", &chain.name, chain.line, help))).collect()
}

fn handovers(policy: &Policy, budget: u64, found: &mut Vec<Finding>) -> Answer<()> {
    let (space, rules) = (&mut Space::new(&[policy], budget), &policy.rules);
    let sets = rules.iter().map(|rule| space.rule(0, rule, Stage::Settled)).collect::<Answer<_>>()?;
    let (mut settled, possible) = (Ladder::new(space, sets)?, space.possible()?);
    let mark = space.sets.mark();
    for (at, rule) in rules.iter().enumerate().filter(|(_, rule)| rule.waits_for_data()) {
        space.begin_question(mark);
        let begun = space.rule(0, rule, Stage::Opening)?;
        let (begun, mut earlier) = (space.sets.and(begun, possible)?, Vec::new());
        for other in settled.near(space, begun, 0..rules.len())? {
            let (heir, set) = (&rules[other], settled.sets[other]);
            if let Some(harm) = harm(policy, rule, heir).filter(|_| other > at) {
                let taken = space.sets.and(begun, set)?;
                if matches!(climb(space, taken, &earlier)?, Climb::Past(_)) {
                    let (own, heir) = (quoted(&rule.name), quoted(&heir.name));
                    found.push(Finding {
                        place: rule.place,
                        kind: Flaw::ChangesChain,
                        message: format!("rules {own} and {heir} share connections until their data is seen, {harm}"),
                        help: "give both the same chain, or tell them apart by addresses or `service`".into(),
                    });
                    break;
                }
            }
            earlier.extend((!heir.is_on_trial()).then_some(set));
        }
    }
    Ok(())
}

/// What goes wrong if a connection begins under one rule and may go on under another. Without a chain of its own, the
/// first uses that of the second meanwhile.
fn harm(policy: &Policy, rule: &Rule, heir: &Rule) -> Option<String> {
    let rewrites = |chain: &Chain| {
        let mut profiles = policy.catalog.functions_of(chain).map(|function| &function.profile);
        profiles.any(|profile| profile.opaque || profile.writes.meets(Fields::TUPLE | Field::L4Seq.into()))
    };
    match (policy.chain_of(rule), policy.chain_of(heir)) {
        _ if heir.action != Action::Allow || rule.chain == heir.chain => None,
        (Some(_), Some(chain)) => Some(format!("so the chain {} misses their start", quoted(&chain.name))),
        (one, other) => {
            let chain = one.or(other).filter(|chain| rewrites(chain))?;
            Some(format!("and those that then leave the chain {} break, since it rewrites them", quoted(&chain.name)))
        }
    }
}
