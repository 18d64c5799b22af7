//! The section `portal`, and the rules that it offers.
//!
//! An offered rule has one more clause, which holds for the clients that have a grant. A file gives it none, so whatever
//! reads a policy without knowing of offers takes such a rule to match nothing.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use weir_facts::End;

use super::{Axis, Condition, Place, Policy, Rule, Test};
use crate::Ranges;

pub const MAX_OFFERS: usize = 256;
/// The key of the clause.
pub(crate) const OFFER: &str = "offer";

#[derive(Clone, Debug, Default)]
pub struct Portal {
    pub title: Option<String>,
    /// Of people. They have nothing to do with the policy's groups of hosts.
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Offer {
    /// The groups whose members may ask for it. Empty is everybody who has signed in.
    pub users: Vec<String>,
    pub longest: Duration,
    /// Where that time is written, if it is a bare number.
    pub without_unit: Option<Place>,
    /// The groups of which one member must agree. Empty if nobody needs to.
    pub approvers: Vec<String>,
    /// The rule's own.
    pub description: Option<String>,
}

impl Offer {
    pub fn is_for(&self, groups: &[String]) -> bool {
        self.users.is_empty() || self.users.iter().any(|group| groups.contains(group))
    }

    pub fn is_approved_by(&self, groups: &[String]) -> bool {
        self.approvers.iter().any(|group| groups.contains(group))
    }
}

impl Rule {
    /// Makes these the clients that have a grant. It does nothing to a rule that is not offered.
    pub fn grant(&mut self, clients: Ranges) {
        if let Some(clause) = self.clauses.iter_mut().find(|clause| clause.key == OFFER) {
            clause.condition = Condition::within(Axis::Address(End::Client), clients);
        }
    }

    /// False if its other keys rule this client out, whatever else is true of a connection.
    pub fn may_serve(&self, client: IpAddr) -> bool {
        let may_be = |test: &Test, wanted| match test {
            Test::In(Axis::Address(End::Client), values) => values.contains(Axis::address(client)) == wanted,
            _ => true,
        };
        self.clauses.iter().filter(|clause| clause.key != OFFER).all(|clause| clause.condition.may_be(true, &may_be))
    }
}

impl Policy {
    pub fn offers(&self) -> impl Iterator<Item = (&Rule, &Offer)> + Clone {
        self.rules.iter().filter_map(|rule| Some((rule, rule.offer.as_deref()?)))
    }

    /// As it would be if every client had a grant for the chosen rules.
    pub fn opened(&self, is_chosen: impl Fn(&Arc<str>) -> bool) -> Self {
        let mut policy = self.clone();
        let clauses = policy.rules.iter_mut().filter(|rule| is_chosen(&rule.name)).flat_map(|rule| &mut rule.clauses);
        clauses.filter(|clause| clause.key == OFFER).for_each(|clause| clause.condition = Condition::ALWAYS);
        policy
    }
}
