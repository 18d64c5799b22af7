//! From connections that were seen to the text of a policy.
//!
//! # Design
//!
//! Connections are [tallied](tally) as they come, so memory goes with the kinds of traffic and not with its amount. Then:
//!
//! 1. [`sift`] finds each kind's server, and keeps what worked. [`scans`] takes out what a scanner found.
//! 2. [`dynamic`] puts ranges in place of ports that were picked for one connection.
//! 3. [`roles`] groups the site's hosts, and [`grants`] makes rules between roles, names and addresses.
//! 4. [`draft`] names the rules and their groups, and [`text`] writes the file.
//!
//! Every step may widen and none narrows, so what worked passes. The text is then parsed like any policy, and the plain
//! reading says which rules others have made needless, and which tests hold.
//!
//! A name from a packet gets no further than the tally unless it is all letters, digits and the like. The result does
//! not depend on the order of the connections, short of the limits.

mod domains;
mod draft;
mod dynamic;
mod evidence;
mod examples;
mod grants;
mod kept;
mod nets;
mod roles;
mod scans;
mod services;
mod sift;
mod tally;
mod text;
mod yaml;

use std::collections::BTreeSet;

use weir_openflow::Errors;

use crate::{Policy, parse};
use draft::Draft;
use grants::Grant;
use kept::Kept;
use roles::Roles;
use sift::{Sifted, Use};
pub use tally::{Count, Learner};
use text::Document;

/// The quietest beyond these are left out.
const MAX_RULES: usize = 2_000;
/// Of addresses and names in all rules, so that the flows fit.
const MAX_MEMBERS: usize = 200_000;

/// Where the connections are from.
#[derive(Clone, Copy)]
pub enum Watched<'a> {
    /// What to call them.
    Captures(&'a str),
    /// The text of the policy in force, if there is one. The result keeps its ports, and is in audit mode.
    Switch(Option<&'a str>),
}

pub struct Learned {
    pub text: String,
    pub rules: usize,
    /// What the rules were written for.
    pub allowed: Amount,
    pub left_out: LeftOut,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub connections: u64,
    pub packets: u64,
}

/// What no rule was written for. A rule for something else may still pass it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeftOut {
    pub scans: Amount,
    /// Attempts that were refused or unanswered, and answers to requests that were not seen.
    pub failed: Amount,
    /// What the policy in force refuses on purpose.
    pub denied: Amount,
    pub over_limit: Amount,
    /// Packets that no policy passes. Some may belong to the others too.
    pub invalid: u64,
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.connections = self.connections.saturating_add(other.connections);
        self.packets = self.packets.saturating_add(other.packets);
    }
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        let mut all = Self::default();
        amounts.for_each(|amount| all += amount);
        all
    }
}

impl Learner {
    /// Fails only if the policy in force cannot be read.
    pub fn finish(mut self, watched: Watched) -> Result<Learned, Errors> {
        let mut kept = match watched {
            Watched::Switch(Some(text)) => Kept::from_policy(text)?,
            _ => Kept::default(),
        };
        let mut sifted = Sifted::new(&mut self, &kept.resolvers);
        kept.doubts_dhcp &= sifted.uses.iter().any(|used| used.dhcp != [None, None]);
        sifted.uses.iter_mut().filter(|_| kept.doubts_dhcp).for_each(|used| used.dhcp = [None, None]);
        dynamic::widen(&mut sifted.uses);
        let chain_of = |used: &Use| kept.chains.get(&self.rules.get(&used.link())?.1).cloned();
        sifted.uses.sort_by_cached_key(chain_of);
        let roles = Roles::new(&sifted);
        let mut grants = grants::make(&sifted.uses, &roles, chain_of);
        let mut left_out = sifted.left_out;
        let (mut rules, mut members, mut counted) = (0, 0, BTreeSet::new());
        grants.retain(|grant| {
            let size = grant.size(&roles, &counted);
            let fits = rules < MAX_RULES && members + size <= MAX_MEMBERS;
            if fits {
                (rules, members) = (rules + 1, members + size);
                counted.extend(grant.from.iter().chain(&grant.to).cloned());
            } else {
                left_out.over_limit += grant.amount(&sifted.uses);
            }
            fits
        });
        // The first rule that matches decides about the chain, and whether a handshake is needed.
        grants.sort_by_key(|grant| (grant.chain.is_none(), !grant.one_way, !grant.midstream));

        let write = |grants: &[Grant], kept: &Kept, examples: &[examples::Example]| {
            let draft = Draft::new(grants, &sifted.uses, &roles, kept);
            let text = Document { learner: &self, watched, sifted: &sifted, left_out, kept, draft: &draft, examples }
                .to_string();
            parse("learned.yaml", &text).map(|policy| (text, policy))
        };
        let (_, policy) = write(&grants, &kept, &[])?;
        drop_needless(&mut grants, &policy, &sifted.uses);
        let mut examples = examples::choose(&grants, &sifted, &roles);
        loop {
            let (text, policy) = write(&grants, &kept, &examples)?;
            if !(kept.drop_unused(&policy) | examples::drop_untrue(&mut examples, &policy)) {
                let allowed = grants.iter().map(|grant| grant.amount(&sifted.uses)).sum();
                return Ok(Learned { text, rules: grants.len(), allowed, left_out });
            }
        }
    }
}

/// Takes out each rule whose traffic the others allow. The grants are the policy's last rules.
fn drop_needless(grants: &mut Vec<Grant>, policy: &Policy, uses: &[Use]) {
    let rules = &policy.rules[policy.rules.len() - grants.len()..];
    for at in (0..grants.len()).rev() {
        let mut last = 0;
        let heir = |&used: &usize| {
            let (used, traffic) = (&uses[used], uses[used].traffic());
            let takes = |&other: &usize| {
                let Grant { uses, midstream, one_way, chain, .. } = &grants[other];
                let is_enough =
                    (*midstream || !used.midstream) && (*one_way || !used.one_way) && *chain == grants[at].chain;
                other != at && !uses.is_empty() && is_enough && rules[other].matches(&traffic)
            };
            last = [last].into_iter().chain(0..grants.len()).find(takes)?;
            Some(last)
        };
        if let Some(heirs) = grants[at].uses.iter().map(heir).collect::<Option<Vec<_>>>() {
            let orphans = std::mem::take(&mut grants[at].uses);
            heirs.into_iter().zip(orphans).for_each(|(heir, used)| grants[heir].uses.push(used));
        }
    }
    grants.retain(|grant| !grant.uses.is_empty());
}
