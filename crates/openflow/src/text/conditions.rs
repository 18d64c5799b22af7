//! The match of a rule.
//!
//! Conditions may come in any order, and what some names mean depends on the others: `nw_src` is `arp_spa` in a rule
//! for ARP. So they are collected first, and resolved when all are known.

use weir_engine::Match;
use weir_engine::security::Shelf;
use weir_wire::Field;
use weir_wire::numbers::{VLAN_PRESENT, ether, ip};

use super::error::{Fault, Parsed, quoted};
use super::names::{Form, Name, SHORTHANDS};
use super::needs::{Known, Need};
use super::scan::Item;
use super::slice::Bits;
use super::value::ones;

/// More than there are fields.
const MAX_CONDITIONS: usize = 128;

#[derive(Clone, Copy)]
pub struct Condition<'a> {
    pub item: Item<'a>,
    pub name: Name,
    pub value: u128,
    pub mask: u128,
    /// It is a bit range, which leaves the rest of its field to other conditions.
    pub is_part: bool,
}

#[derive(Default)]
pub struct Conditions<'a> {
    pub all: Vec<Condition<'a>>,
    pub known: Known,
}

impl<'a> Conditions<'a> {
    pub fn clear(&mut self) {
        self.all.clear();
        self.known = Known::default();
    }

    /// Every word that [`Conditions::add`] takes.
    pub fn words() -> impl Iterator<Item = &'static str> {
        Name::ALL.iter().copied().chain(SHORTHANDS.map(|(word, ..)| word))
    }

    /// False if the item is no condition.
    #[inline]
    pub fn add(&mut self, item: Item<'a>, shelf: &dyn Shelf) -> Parsed<'a, bool> {
        if let Some(name) = Name::find(item.key) {
            let (value, mask) = if item.value == "*" { (0, 0) } else { name.read(item.value, shelf)? };
            self.push(Condition { item, name, value, mask, is_part: false })?;
        } else if item.key.ends_with(']') {
            let bits = Bits::parse(item.key)?;
            bits.ensure_matchable()?;
            let (value, mask) =
                if bits.name.takes_mask() { bits.holding(item.value) } else { bits.name.read(item.value, shelf) }?;
            // The value is in its place already, and has no present bit to lack.
            let name = Name { form: Form::Masked, ..bits.name };
            self.push(Condition { item, name, value, mask, is_part: true })?;
        } else if let Some(&(_, eth_type, protocol)) = SHORTHANDS.iter().find(|(word, ..)| *word == item.key) {
            item.bare()?;
            let exactly = |field, value| {
                let name = Name { field, form: Form::Exact, need: Need::Nothing };
                Condition { item, name, value, mask: field.ones(), is_part: false }
            };
            self.push(exactly(Field::EthType, eth_type.into()))?;
            protocol.map_or(Ok(()), |protocol| self.push(exactly(Field::IpProto, protocol.into())))?;
        } else {
            // Every packet is an Ethernet frame.
            return Ok(matches!(item.whole, "eth" | "packet_type=(0,0)"));
        }
        Ok(true)
    }

    fn push(&mut self, condition: Condition<'a>) -> Parsed<'a, ()> {
        let Condition { item, name, value, mask, .. } = condition;
        if self.all.len() == MAX_CONDITIONS {
            return Err(Fault::new(item.whole, format!("the rule has more than {MAX_CONDITIONS} conditions")));
        }
        if name.form == Form::VlanPresent && value != 0 && (mask & !value) as u16 & VLAN_PRESENT != 0 {
            let help = format!("write dl_vlan={value} or vlan_vid={:#x}", value as u16 | VLAN_PRESENT);
            return Err(Fault::new(item.value, "`vlan_vid` without the bit 0x1000 matches no tagged frame").help(help));
        }
        if name.field == Field::EthType && matches!(value as u16, ether::VLAN | ether::SERVICE_VLAN) {
            return Err(Fault::new(item.whole, "this matches nothing: `dl_type` is the type behind all VLAN tags")
                .help("vlan_tci=0x1000/0x1000 matches tagged frames"));
        }
        self.known.learn(name.field, value, mask);
        self.all.push(condition);
        Ok(())
    }

    /// Gives each condition its field, and refuses those that lack a prerequisite or undo an earlier one.
    pub fn resolve(&mut self) -> Parsed<'a, ()> {
        for at in 0..self.all.len() {
            let (field, need) = self.meaning(&self.all[at]);
            self.all[at].name.field = field;
            let later = &self.all[at];
            if later.mask != 0 {
                self.known.require(need, later.item.key)?;
            }
            if field == Field::IpProto && later.value == ip::FRAGMENT.into() && self.known.meets(Need::Ipv6) {
                return Err(Fault::new(later.item.whole, "in weir, every fragment has the protocol of its datagram")
                    .help("nw_frag=later matches what this does in Open vSwitch"));
            }
            if let Some(earlier) = self.all[..at].iter().find(|earlier| later.undoes(earlier)) {
                let message = format!("{} conflicts with {}", quoted(later.item.whole), quoted(earlier.item.whole));
                return Err(
                    Fault::new(later.item.whole, message).help("all conditions must hold: write a rule for each")
                );
            }
        }
        Ok(())
    }

    pub fn to_match(&self) -> Match {
        let mut matches = Match::default();
        for &Condition { name, value, mask, .. } in &self.all {
            // The many ways to say "no tag" are one match.
            let untagged = name.field == Field::VlanTci && value == 0 && mask as u16 & VLAN_PRESENT != 0;
            matches.set(name.field, value, if untagged { u128::MAX } else { mask });
        }
        matches
    }

    /// OpenFlow 1.0 had few fields, and used them for several protocols. Matches still may.
    fn meaning(&self, condition: &Condition) -> (Field, Need) {
        let (Name { field, need, .. }, known) = (condition.name, &self.known);
        let is_icmp = || known.meets(Need::Icmp) || known.meets(Need::Icmpv6);
        let is_one_byte = condition.value <= 0xff && condition.mask == 0xffff;
        match field {
            Field::Ipv4Src if known.meets(Need::Arp) => (Field::ArpSpa, Need::Arp),
            Field::Ipv4Dst if known.meets(Need::Arp) => (Field::ArpTpa, Need::Arp),
            Field::IpProto if known.meets(Need::Arp) => (Field::ArpOp, Need::Arp),
            Field::TpSrc if is_one_byte && is_icmp() => (Field::IcmpType, Need::Nothing),
            Field::TpDst if is_one_byte && is_icmp() => (Field::IcmpCode, Need::Nothing),
            Field::TpSrc | Field::TpDst => (field, Need::Ports),
            Field::IcmpType | Field::IcmpCode if is_icmp() => (field, Need::Nothing),
            Field::IcmpType | Field::IcmpCode if known.meets(Need::Ipv6) => (field, Need::Icmpv6),
            Field::VlanTci => (field, Need::Nothing),
            _ => (field, need),
        }
    }
}

impl Condition<'_> {
    /// Whether Open vSwitch, where the last word wins, would forget a part of `earlier`.
    fn undoes(&self, earlier: &Condition) -> bool {
        let (field, other) = (self.name.field, earlier.name.field);
        if field != other && field.is_register() && other.is_register() {
            let mut before = Match::default();
            before.set(other, earlier.value, earlier.mask);
            let (value, mask) = before.get(field);
            return (self.value ^ value) & mask & self.mask != 0 || !self.is_part && mask & !self.mask != 0;
        }
        let replaced = || self.name.place(ones(self.name.bits()));
        self.name.field == earlier.name.field
            && ((self.value ^ earlier.value) & self.mask & earlier.mask != 0
                || !self.is_part && earlier.mask & replaced() & !self.mask != 0)
    }
}
