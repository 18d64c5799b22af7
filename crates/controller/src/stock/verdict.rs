//! What the policy says of a connection whose data the controller never sees.

use weir_engine::Reason;
use weir_policy::{Action, Decision, Doubt, Ground, Policy, Rule, Traffic};

/// The reason when a rule asks for facts or profiles, and no switch on the way has them.
pub const NEEDS_INSPECTION: &str = "needs_inspection";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub action: Action,
    /// Why it is refused, or would be but for audit.
    pub reason: Option<&'static str>,
    /// The position of the rule that is to blame, or else of the one that allows it.
    pub rule: Option<usize>,
    pub allowed_by: Option<usize>,
}

impl Verdict {
    pub const PASS: Self = Self { action: Action::Allow, reason: None, rule: None, allowed_by: None };

    pub fn of(policy: &Policy, traffic: &Traffic, is_inspected: bool) -> Self {
        let hopeful = policy.decide_unseen(traffic, Doubt::Trusting);
        if hopeful.action == Action::Allow && !is_inspected {
            let wary = policy.decide_unseen(traffic, Doubt::Wary);
            if wary.action == Action::Allow && position(wary).is_none_or(|at| !policy.inspects(&policy.rules[at])) {
                return Self::from_decision(policy, wary);
            }
            // The two readings part at the earlier of their rules.
            let rule = [hopeful, wary].into_iter().filter_map(position).min();
            let blamed = position(wary).filter(|_| wary.action == Action::Allow).or(rule);
            return Self { rule: blamed, ..Self::refusal(policy, NEEDS_INSPECTION) };
        }
        Self::from_decision(policy, hopeful)
    }

    fn from_decision(policy: &Policy, decision: Decision) -> Self {
        let rule = position(decision);
        let reason = match decision.ground {
            _ if decision.action == Action::Allow => {
                let reason = decision.audited.map(|_| Reason::Rule.name());
                return Self { reason, rule: decision.audited.or(rule), allowed_by: rule, ..Self::PASS };
            }
            Ground::Rule(_) => Reason::Rule,
            Ground::Default => Reason::NoRule,
            Ground::Spoofed => Reason::Spoofed,
        };
        let action = if policy.audit { Action::Allow } else { decision.action };
        Self { action, reason: Some(reason.name()), rule, allowed_by: None }
    }

    /// One that audit lifts.
    pub fn refusal(policy: &Policy, reason: &'static str) -> Self {
        Self { action: if policy.audit { Action::Allow } else { Action::Deny }, ..Self::dropped(reason) }
    }

    pub fn dropped(reason: &'static str) -> Self {
        Self { action: Action::Deny, reason: Some(reason), ..Self::PASS }
    }

    pub fn passes(&self) -> bool {
        self.action == Action::Allow
    }

    pub fn allowing_rule<'a>(&self, policy: &'a Policy) -> Option<&'a Rule> {
        policy.rules.get(self.allowed_by?)
    }

    pub fn name(&self) -> &'static str {
        if self.passes() && self.reason.is_some() { "would_drop" } else { self.action.name() }
    }
}

fn position(decision: Decision) -> Option<usize> {
    if let Ground::Rule(at) = decision.ground { Some(at) } else { None }
}
