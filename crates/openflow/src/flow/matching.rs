//! What a match on the wire means.

use std::sync::Arc;

use weir_engine::{Match, Rule};
use weir_facts::Label;
use weir_wire::numbers::{VLAN_PRESENT, ip};
use weir_wire::{Field, LABEL_WORD};

use super::fields::{self, Flaw, WireField};
use super::oxm::EXPERIMENTER;
use super::{BASIC, Oxm, WEIR, WireMatch};
use crate::error::{BadMatch, Refusal};
use crate::text::names::{FRAGMENTS, Form};
use crate::text::needs::{Known, Need};
use crate::text::{Vocabulary, parse_label, show_label};

const IN_PORT: u8 = 0;
const IN_PHY_PORT: u8 = 1;
/// Of OpenFlow 1.5. Open vSwitch sends it for the word `eth`.
const PACKET_TYPE: u8 = 44;
/// weir's field for the conditions on facts. A long text goes on in further ones.
const FACTS: u8 = 0;
/// What an experimenter's field has room for.
const MAX_VALUE_BYTES: usize = 251;
const PRESENT: u128 = VLAN_PRESENT as u128;

impl WireMatch {
    /// If there is a label, the match asks for it already.
    pub fn lower(&self, vocabulary: &Vocabulary) -> Result<(Match, Option<Arc<Label>>), Refusal> {
        let (mut conditions, mut known) = (Vec::with_capacity(self.0.len()), Known::default());
        let (mut facts, mut physical_port) = (Vec::new(), None);
        for oxm in &self.0 {
            match (oxm.class, oxm.field, oxm.experimenter) {
                (BASIC, IN_PHY_PORT, _) | (EXPERIMENTER, FACTS, Some(WEIR)) if oxm.mask.is_some() => {
                    return Err(BadMatch::BadMask.into());
                }
                (BASIC, IN_PHY_PORT, _) if physical_port.is_some() => return Err(BadMatch::DupField.into()),
                (BASIC, IN_PHY_PORT, _) => physical_port = Some(&oxm.value),
                // Every packet is an Ethernet frame.
                (BASIC, PACKET_TYPE, _) if oxm.value == [0; 4] => {}
                (EXPERIMENTER, FACTS, Some(WEIR)) => facts.extend(&oxm.value),
                _ => {
                    let (field, value, mask) = condition(oxm)?;
                    known.learn(field.name.field, value, mask);
                    conditions.push((field, value, mask));
                }
            }
        }
        let mut matches = combine(&conditions, &known)?;
        physical_port.map_or(Ok(()), |port| check_physical_port(port, &matches))?;
        let label = label(&facts, vocabulary).map_err(|why| BadMatch::BadValue.because(why))?;
        label.iter().for_each(|label| matches.set_bits(LABEL_WORD, label.id(), u64::MAX));
        Ok((matches, label.map(Arc::new)))
    }

    pub fn raise(rule: &Rule) -> Self {
        let (mut all, facts) = (raise_fields(&rule.matches), rule.label.as_deref().map(show_label));
        all.extend(facts.unwrap_or_default().as_bytes().chunks(MAX_VALUE_BYTES).map(|part| Oxm {
            class: EXPERIMENTER,
            field: FACTS,
            experimenter: Some(WEIR),
            value: part.into(),
            mask: None,
        }));
        Self(all)
    }

    /// That of a packet-in.
    pub fn of_context(in_port: u32, context: &[(Field, u128)]) -> Self {
        let is_given = |known: &WireField, field| known.name.field == field && known.header.experimenter.is_none();
        let oxm = |&(field, value)| Some(fields::all().find(|known| is_given(known, field))?.write(value, u128::MAX));
        Self([(Field::InPort, in_port.into())].iter().chain(context).filter_map(oxm).collect())
    }

    /// For a packet-in, where the packet has come from.
    pub fn in_port(&self) -> Option<u32> {
        let port = self.0.iter().find(|oxm| (oxm.class, oxm.field) == (BASIC, IN_PORT))?;
        port.value.as_array().copied().map(u32::from_be_bytes)
    }
}

type Condition = (&'static WireField, u128, u128);

fn condition(oxm: &Oxm) -> Result<Condition, Refusal> {
    let field = fields::find(oxm.header()).map_err(|why| BadMatch::BadField.because(why))?;
    let refuse = |code: BadMatch, why| Err(code.because(format!("`{}` {why}", field.text)));
    match field.read(oxm) {
        Err(Flaw::Length) => refuse(BadMatch::BadLen, "has another length"),
        Err(Flaw::OutsideMask) => refuse(BadMatch::BadWildcards, "has bits outside its mask"),
        Err(Flaw::Value) => refuse(BadMatch::BadValue, "is too large"),
        Ok((_, mask)) if mask != field.key_bits() && !field.takes_mask() => refuse(BadMatch::BadMask, "takes no mask"),
        Ok((value, mask)) if field.name.form == Form::VlanPresent && value != 0 && mask & !value & PRESENT != 0 => {
            refuse(BadMatch::BadValue, "without the bit 0x1000 matches no tagged frame")
        }
        Ok((value, _)) if field.name.form == Form::Port && !WireField::is_ingress(value) => {
            refuse(BadMatch::BadValue, "is no port that packets come from")
        }
        Ok((value, mask @ 1..))
            if field.name.form == Form::Fragment && !is_kind_of_fragment(value as u8, mask as u8) =>
        {
            refuse(BadMatch::BadValue, "is no kind of fragment")
        }
        Ok((value, mask)) => Ok((field, value, mask)),
    }
}

fn is_kind_of_fragment(value: u8, mask: u8) -> bool {
    FRAGMENTS.iter().any(|kind| (kind.1, kind.2) == (value, mask))
}

fn combine(conditions: &[Condition], known: &Known) -> Result<Match, Refusal> {
    let mut matches = Match::default();
    for &(&WireField { text, name, .. }, value, mask) in conditions {
        if !known.meets(name.need) {
            return Err(BadMatch::BadPrereq.because(format!("`{text}` lacks its prerequisite")));
        }
        if matches.get(name.field).1 & mask != 0 {
            return Err(BadMatch::DupField.because(format!("`{text}` is given twice")));
        }
        if name.field == Field::IpProto && value == ip::FRAGMENT.into() && known.meets(Need::Ipv6) {
            return Err(BadMatch::BadValue.because("every fragment has the protocol of its datagram"));
        }
        matches.set(name.field, value, mask);
    }
    // The many ways to say "no tag" are one match.
    if matches!(matches.get(Field::VlanTci), (0, mask) if mask & PRESENT != 0) {
        matches.set(Field::VlanTci, 0, u128::MAX);
    }
    Ok(matches)
}

/// Every port is its own physical port, so the condition adds nothing.
fn check_physical_port(port: &[u8], matches: &Match) -> Result<(), Refusal> {
    match matches.get(Field::InPort) {
        _ if port.len() != 4 => Err(BadMatch::BadLen.into()),
        (_, 0) => Err(BadMatch::BadPrereq.because("`in_phy_port` needs `in_port`")),
        (in_port, _) if in_port == fields::number(port) => Ok(()),
        _ => Err(BadMatch::BadValue.because("`in_phy_port` is always the same as `in_port`")),
    }
}

fn label(facts: &[u8], vocabulary: &Vocabulary) -> Result<Option<Label>, String> {
    if facts.is_empty() {
        return Ok(None);
    }
    parse_label(str::from_utf8(facts).map_err(|_| "the conditions on facts are not UTF-8")?, vocabulary)
}

fn raise_fields(matches: &Match) -> Vec<Oxm> {
    let (known, mut said, mut all) = (Known::from(matches), Match::default(), Vec::new());
    // A rule that the engine made may lack a prerequisite. The second pass hides none of its conditions.
    for is_strict in [true, false] {
        for field in fields::all() {
            if said.terms().iter().eq(matches.terms().iter().filter(|term| term.word != LABEL_WORD)) {
                return all;
            }
            let (value, wanted) = matches.get(field.name.field);
            let mask = wanted & !said.get(field.name.field).1 & field.key_bits();
            if mask == 0 || is_strict && !(known.meets(field.name.need) && can_say(field, value, wanted)) {
                continue;
            }
            let is_untagged = field.name.field == Field::VlanTci && (value, wanted) == (0, 0xffff);
            said.set(field.name.field, value, if is_untagged { wanted } else { mask });
            all.push(field.write(value & mask, mask));
        }
    }
    all
}

/// The standard's two fields for a tag say only some of what `vlan_tci` can.
fn can_say(field: &WireField, value: u128, mask: u128) -> bool {
    let is_tagged = value & PRESENT != 0;
    match field.name.form {
        Form::VlanPresent | Form::VlanPriority => match (mask >> 13, is_tagged) {
            (0 | 7, true) => true,
            (priority, _) => (value, mask) == (0, 0xffff) || priority == 0 && mask & PRESENT == 0,
        },
        _ => field.takes_mask() || mask == field.key_bits(),
    }
}
