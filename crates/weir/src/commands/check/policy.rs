//! What `weir check` finds in a policy.

use std::path::Path;

use anyhow::Result;
use weir_policy::{Action, Expectation, Ground, Policy};

use super::summary::{Contents, Summary, Warning};
use crate::load;

pub fn check(file: &Path) -> Result<Summary> {
    let policy = &weir_policy::parse(&load::shown(file), &load::read_text(file)?)?;
    let failures = policy.expectations.iter().filter_map(|expectation| failure(policy, expectation)).collect();
    let contents = Contents::Policy { tests: policy.expectations.len(), failures };
    Ok(Summary { rules: policy.rules.len(), contents, warnings: Vec::new(), signatures: Vec::new() })
}

fn failure(policy: &Policy, Expectation { place, traffic, is, rule }: &Expectation) -> Option<Warning> {
    let done = |action| match action {
        Action::Allow => "allowed",
        Action::Deny => "denied",
        Action::Reject => "rejected",
    };
    let decision = policy.decide(traffic);
    let (decider, why) = match decision.ground {
        Ground::Rule(at) => {
            let rule = &policy.rules[at];
            (Some(&*rule.name), format!(" by rule `{}` in line {}", rule.name, rule.place.line))
        }
        Ground::Default => (None, ", because no rule allows it".into()),
        Ground::Spoofed => (None, ", because its source does not belong behind its port".into()),
    };
    let fits = decision.action == *is || (*is, decision.action) == (Action::Deny, Action::Reject);
    let by = rule.as_ref().map_or(String::new(), |rule| format!(" by rule `{rule}`"));
    let message = format!("expected it to be {}{by}, but it is {}{why}", done(*is), done(decision.action));
    (!fits || rule.is_some() && rule.as_deref() != decider).then(|| Warning { origin: policy.origin(*place), message })
}
