//! The bits outside a packet's tuple on which its way through the tables depends.

use weir_wire::numbers::{ether, ip};
use weir_wire::{Field, FlowKey, Slice};

use crate::groups::{self, Kind};
use crate::{Action, Rule};

/// The words of a key that hold fields outside the tuple, and the bits of those fields.
const CONTEXT: [(usize, u64); 5] = [(0, !0 << 32), (2, !0 >> 32), (3, !0), (4, !0), (12, !0)];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context([u64; CONTEXT.len()]);

/// Gathers the bits of the context on which rules depend.
#[derive(Default)]
pub struct ContextMask {
    ordinary: Context,
    /// Rules for neighbour discovery ask for a hop limit. Heeding that would tie every other way to one TTL.
    discovery: Context,
    /// Some action can make such a message of another.
    is_retyped: bool,
}

impl ContextMask {
    pub fn include(&mut self, action: &Action) {
        self.is_retyped |= matches!(action.writes(), Some(Field::IcmpType | Field::TpSrc));
    }

    pub fn include_rule(&mut self, rule: &Rule) {
        let mask = if is_for_discovery(rule) { &mut self.discovery } else { &mut self.ordinary };
        let mut include = |word, bits| mask.include(word, bits);
        rule.matches.terms().iter().for_each(|term| include(term.word, term.mask));
        // Actions carry bits of these two from one place to another.
        for field in [Field::IpTtl, Field::VlanTci].into_iter().filter(|&field| rule.matches.get(field).1 != 0) {
            field.spread(u128::MAX).for_each(|(word, bits)| include(word, bits));
        }
        // What answers ARP moves whole MAC addresses, and no connection goes that way.
        let actions = rule.actions.iter().filter(|_| rule.matches.get(Field::EthType) != (ether::ARP.into(), 0xffff));
        let read = actions.flat_map(Action::within).flat_map(Action::reads);
        read.flat_map(deciding_bits).for_each(|(word, bits)| include(word, bits));
        if rule.actions.iter().any(|action| matches!(action, Action::Normal(_))) {
            Field::VlanTci.spread(u128::MAX).for_each(|(word, bits)| include(word, bits));
        }
    }

    pub fn include_group(&mut self, group: &groups::Group) {
        if group.kind == Kind::Select {
            let hashed = groups::HASHED_LINK.into_iter().flat_map(|field| field.spread(u128::MAX));
            hashed.for_each(|(word, bits)| self.ordinary.include(word, bits));
        }
    }

    pub fn bits(&self) -> Context {
        Context(std::array::from_fn(|at| self.ordinary.0[at] | if self.is_retyped { self.discovery.0[at] } else { 0 }))
    }
}

impl Context {
    fn include(&mut self, word: u8, bits: u64) {
        let places = self.0.iter_mut().zip(CONTEXT).filter(|(_, (at, _))| *at == usize::from(word));
        places.for_each(|(mask, (_, outside_tuple))| *mask |= bits & outside_tuple);
    }

    /// Whether these bits are the same for all packets of one side of a connection that agree under this mask.
    pub(super) fn fixes(&self, slice: Slice) -> bool {
        let is_heeded = |(word, bits): (u8, u64)| {
            let mut places = self.0.iter().zip(CONTEXT).filter(|(_, (at, _))| *at == usize::from(word));
            places.all(|(mask, (_, outside_tuple))| bits & outside_tuple & !mask == 0)
        };
        slice.field != Field::MinuteOfWeek && deciding_bits(slice).all(is_heeded)
    }

    /// The bits of a field of up to 64 that are set here.
    pub fn get(&self, field: Field) -> u64 {
        let within = |(word, bits): (u8, u64)| {
            let at = CONTEXT.iter().position(|&(at, _)| at == usize::from(word));
            at.map_or(0, |at| (self.0[at] & bits) >> bits.trailing_zeros())
        };
        field.spread(u128::MAX).map(within).sum()
    }

    /// The same as `==`, without a branch for each word.
    #[inline(always)]
    pub(super) fn is(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).fold(0, |differs, (ours, theirs)| differs | ours ^ theirs) == 0
    }

    #[inline(always)]
    pub fn of(key: &FlowKey, mask: &Context) -> Self {
        Self(std::array::from_fn(|at| key.words()[CONTEXT[at].0] & mask.0[at]))
    }
}

/// The bits of an arriving packet's key from which those of a slice may stem, once actions have been at it.
fn deciding_bits(slice: Slice) -> impl Iterator<Item = (u8, u64)> {
    slice.field.spread(if matches!(slice.field, Field::IpTtl | Field::VlanTci) { u128::MAX } else { slice.mask() })
}

/// It matches only ICMPv6 messages that have no connection, and therefore no shortcut.
fn is_for_discovery(rule: &Rule) -> bool {
    let exact = |field: Field| Some(rule.matches.get(field)).filter(|(_, mask)| *mask == field.ones()).map(|it| it.0);
    exact(Field::EthType) == Some(ether::IPV6.into())
        && exact(Field::IpProto) == Some(ip::ICMPV6.into())
        && exact(Field::IcmpType).is_some_and(|kind| matches!(kind, 130..=137 | 143))
}
