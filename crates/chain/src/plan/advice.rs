//! Orders that work, and are probably not what their author wants. A chain always runs as it is written.

use super::are_apart;
use crate::{Catalog, Chain, Field, Function, Profile, kinds};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Payloads are inspected after they have been encrypted.
    Blind,
    /// Payloads are inspected before a cheaper filter has had its say.
    Wasteful,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advice {
    pub fault: Fault,
    /// What is wrong, in words that name the functions.
    pub text: String,
    /// The chain with all its faults mended, as positions in [`Catalog::functions`].
    pub order: Vec<usize>,
}

/// The function at `from` belongs in front of the one at `to`.
struct Move {
    fault: Fault,
    from: usize,
    to: usize,
}

pub fn advise(catalog: &Catalog, chain: &Chain) -> Vec<Advice> {
    // This ends: no inspector is ever moved behind what encrypts, and no filter behind an inspector but to mend that.
    let mut order = chain.functions.clone();
    while let Some(&Move { from, to, .. }) = moves(catalog, &order).iter().min_by_key(|one| one.fault as u8) {
        order[to..=from].rotate_right(1);
    }
    let advice = |Move { fault, from, to }| {
        let [earlier, later] = [to, from].map(|at| &catalog.functions[chain.functions[at]].name);
        let text = match fault {
            Fault::Blind => format!("{later} inspects payloads that {earlier} has encrypted"),
            Fault::Wasteful => format!("{earlier} inspects packets that {later} then drops"),
        };
        Advice { fault, text, order: order.clone() }
    };
    moves(catalog, &chain.functions).into_iter().map(advice).collect()
}

impl Fault {
    pub fn name(self) -> &'static str {
        match self {
            Self::Blind => "blind",
            Self::Wasteful => "wasteful",
        }
    }
}

impl Advice {
    /// The fault and the better order, in one line.
    pub fn message(&self, catalog: &Catalog) -> String {
        let names: Vec<&str> = self.order.iter().map(|&at| &*catalog.functions[at].name).collect();
        format!("{}; consider [{}]", self.text, names.join(", "))
    }
}

fn moves(catalog: &Catalog, order: &[usize]) -> Vec<Move> {
    let profiles: Vec<Profile> = order.iter().map(|&at| catalog.functions[at].profile.clone()).collect();
    let find = |from: usize| {
        let own = &profiles[from];
        let concerns = |&to: &usize| !are_apart(&profiles, to, from);
        if inspects(own) {
            // Another opaque function may be the one that decrypts.
            let reach = (0..from).rev().take_while(|&to| profiles[to].encrypts || !profiles[to].opaque);
            let to = reach.filter(concerns).filter(|&to| profiles[to].encrypts).last()?;
            Some(Move { fault: Fault::Blind, from, to })
        } else if filters(&catalog.functions[order[from]]) {
            // The filter's rules must mean the same in its new place.
            let reach =
                (0..from).rev().take_while(|&to| !profiles[to].opaque && !profiles[to].writes.meets(own.looks_at()));
            let to = reach
                .filter(concerns)
                .filter(|&to| inspects(&profiles[to]) && profiles[to].delay >= own.delay)
                .last()?;
            Some(Move { fault: Fault::Wasteful, from, to })
        } else {
            None
        }
    };
    (0..order.len()).filter_map(find).collect()
}

fn inspects(profile: &Profile) -> bool {
    profile.reads.has(Field::Payload) && !profile.opaque && !profile.encrypts
}

/// A shaper drops too, but its place is where the link is.
fn filters(Function { profile, kind, .. }: &Function) -> bool {
    profile.drops && profile.writes.is_empty() && !profile.opaque && !profile.encrypts && *kind != Some(kinds::SHAPER)
}
