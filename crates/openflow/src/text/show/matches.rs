//! The conditions of a rule.

use std::fmt;
use std::sync::LazyLock;

use weir_engine::Rule;
use weir_wire::Field;
use weir_wire::numbers::VLAN_PRESENT;

use super::List;
use super::values::Masked;
use crate::text::names::{Name, SHORTHANDS};
use crate::text::needs::{Known, Need};

/// Each field that is written by itself, in the order of the names, with the set of key words that it lies in.
static FIELDS: LazyLock<Vec<(Name, u64)>> = LazyLock::new(|| {
    let names = Name::ALL.iter().filter_map(|&word| Name::find(word).filter(|name| name.field.name() == word));
    // The wider registers are the same bits.
    let names = names.filter(|name| !name.field.is_register() || name.bits() == 32);
    names.map(|name| (name, name.field.spread(0).fold(0, |words, (word, _)| words | 1 << word))).collect()
});

pub fn write(list: &mut List, rule: &Rule, known: &Known) -> fmt::Result {
    let matches = &rule.matches;
    let protocol = Some(known.protocol).filter(|&protocol| protocol != 0);
    let word = |protocol| SHORTHANDS.iter().find(|&&(_, kind, named)| (kind, named) == (known.eth_type, protocol));
    let shorthand = word(protocol).or_else(|| word(None));
    shorthand.map_or(Ok(()), |(word, ..)| list.item(word))?;

    let words = matches.terms().iter().fold(0u64, |words, term| words | 1 << term.word);
    for &(name, _) in FIELDS.iter().filter(|(_, own)| words & own != 0) {
        // Fields of other protocols lie in the same bits.
        let is_meant = match name.field {
            Field::EthType => shorthand.is_none(),
            Field::IpProto => known.meets(Need::Ip) && shorthand.is_none_or(|(.., protocol)| protocol.is_none()),
            Field::TpSrc | Field::TpDst => known.meets(Need::Ports),
            Field::IcmpType | Field::IcmpCode => known.meets(Need::Icmp) || known.meets(Need::Icmpv6),
            _ => known.meets(name.need),
        };
        match if is_meant { matches.get(name.field) } else { (0, 0) } {
            (_, 0) => {}
            (value, mask @ (0x1fff | 0xf000 | 0xffff))
                if name.field == Field::VlanTci && value as u16 & VLAN_PRESENT != 0 =>
            {
                list.optional("dl_vlan", (mask & 1 != 0).then_some(value & 0xfff))?;
                list.optional("dl_vlan_pcp", (mask >> 15 != 0).then_some(value >> 13))?;
            }
            (value, mask) => list.optional(name.field.name(), Some(Masked(name, value, mask)))?,
        }
    }
    rule.label.as_ref().map_or(Ok(()), |label| list.item(label))
}
