//! The engine's actions as instructions and actions on the wire.

use std::net::IpAddr;

use weir_engine::learn::{Learn, Source, Spec};
use weir_engine::{Action, Controller, Ct, Nat, NatRange, Rule, port};
use weir_wire::numbers::VLAN_PRESENT;
use weir_wire::{Field, Slice};

use super::fields::{self, WireField, narrow_port};
use super::lower::NO_TABLE;
use super::{Instruction, Nicira, Property, WireAction, WireCt, WireLearn, WireNat, WireSlice, WireSource, WireSpec};
use crate::message::numbers::cause;
use crate::text::names::Form;
use crate::text::needs::{Known, Need};
use crate::text::{follow_spec, show_action};

impl Instruction {
    /// Those that a controller sent, or else some that mean the same as its actions.
    pub fn raise_all(rule: &Rule) -> Vec<Self> {
        if let Some(Ok(sent)) = rule.instructions.as_deref().map(Self::decode_all) {
            return sent;
        }
        let mut rest = &rule.actions[..];
        let meter = if let [Action::Meter(id), ..] = rest { rest.split_off_first().and(Some(*id)) } else { None };
        let goto = take_last(&mut rest, |action| match *action {
            Action::Resubmit(table) if table > rule.table => Some(Self::GotoTable(table)),
            _ => None,
        });
        let metadata = take_last(&mut rest, |action| match *action {
            Action::Set { field: Field::Metadata, value, mask } => {
                Some(Self::WriteMetadata { value: value as u64, mask: mask as u64 })
            }
            _ => None,
        });
        let set = take_last(&mut rest, |action| if let Action::WriteActions(set) = action { Some(set) } else { None });
        let clear = take_last(&mut rest, |action| matches!(action, Action::ClearActions).then_some(Self::ClearActions));
        let mut known = Known::from(&rule.matches);
        let apply = (!rest.is_empty()).then(|| Self::ApplyActions(list(rest, &mut known)));
        let write = set.map(|set| Self::WriteActions(list(set, &mut known)));
        [meter.map(Self::Meter), apply, clear, write, metadata, goto].into_iter().flatten().collect()
    }
}

fn take_last<'a, T>(actions: &mut &'a [Action], read: impl FnOnce(&'a Action) -> Option<T>) -> Option<T> {
    read(actions.last()?).inspect(|_| _ = actions.split_off_last())
}

impl WireAction {
    pub fn raise_all(actions: &[Action]) -> Vec<Self> {
        list(actions, &mut { Known::ANYTHING })
    }
}

fn list(actions: &[Action], known: &mut Known) -> Vec<WireAction> {
    let raise = |action| {
        let wire = standard(action).or_else(|| match *action {
            Action::Set { field, value, mask } => set(field, value, mask, known),
            _ => nicira(action, known).map(WireAction::Nicira),
        });
        known.follow(action);
        wire.unwrap_or_else(|| WireAction::Text(show_action(action)))
    };
    actions.iter().map(raise).collect()
}

fn standard(action: &Action) -> Option<WireAction> {
    Some(match *action {
        Action::Output(port) => {
            WireAction::Output { port, max_len: if port == port::CONTROLLER { u16::MAX } else { 0 } }
        }
        Action::Controller(ref to) if **to == (Controller { max_len: to.max_len, ..Controller::default() }) => {
            WireAction::Output { port: port::CONTROLLER, max_len: to.max_len }
        }
        Action::Set { field: Field::IpTtl, value, mask: 0xff } => WireAction::SetNwTtl(value as u8),
        Action::Set { field: Field::MplsTtl, value, mask: 0xff } => WireAction::SetMplsTtl(value as u8),
        Action::PushVlan(kind) => WireAction::PushVlan(kind),
        Action::PopVlan => WireAction::PopVlan,
        Action::PushMpls(kind) => WireAction::PushMpls(kind),
        Action::PopMpls(kind) => WireAction::PopMpls(kind),
        Action::PushPbb(kind) => WireAction::PushPbb(kind),
        Action::PopPbb => WireAction::PopPbb,
        Action::DecTtl => WireAction::DecNwTtl,
        Action::DecMplsTtl => WireAction::DecMplsTtl,
        Action::CopyTtlOut => WireAction::CopyTtlOut,
        Action::CopyTtlIn => WireAction::CopyTtlIn,
        Action::Group(id) => WireAction::Group(id),
        Action::SetQueue(queue) => WireAction::SetQueue(queue),
        _ => return None,
    })
}

/// The field's numbers that fit in 32 bits, those first whose prerequisite is met.
fn numbers(field: Field, known: &Known) -> impl Iterator<Item = &'static WireField> {
    let all = fields::all().filter(move |wire| wire.name.field == field && wire.header.experimenter.is_none());
    all.clone().filter(|wire| known.meets(wire.name.need)).chain(all)
}

fn set(field: Field, value: u128, mask: u128, known: &Known) -> Option<WireAction> {
    const PRESENT: u128 = VLAN_PRESENT as u128;
    let fits = |wire: &&WireField| match wire.name.form {
        Form::VlanPresent | Form::VlanPriority => {
            known.meets(Need::Tag) && value & PRESENT != 0 && mask == wire.key_bits() | PRESENT
        }
        Form::Port => wire.is_for_set_field() == (mask == field.ones() && narrow_port(value as u32).is_some()),
        _ => true,
    };
    let wire = numbers(field, known).find(fits)?;
    let oxm = wire.write(value, mask);
    let is_standard = oxm.mask.is_none() && (field != Field::InPort || wire.is_for_set_field());
    Some(if is_standard { WireAction::SetField(oxm) } else { WireAction::Nicira(Nicira::Load2(oxm)) })
}

fn slice(slice: Slice, known: &Known) -> Option<WireSlice> {
    // The forms in which Open vSwitch writes these two.
    let is_apt = |wire: &&WireField| match wire.name.form {
        Form::VlanPresent | Form::VlanPriority => false,
        Form::Port => wire.is_for_set_field() == (slice.mask() <= 0xffff),
        _ => true,
    };
    numbers(slice.field, known).filter(is_apt).find_map(|wire| wire.wire_slice(slice))
}

fn nicira(action: &Action, known: &Known) -> Option<Nicira> {
    Some(match *action {
        Action::Resubmit(table) => Nicira::ResubmitTable { in_port: port::IN_PORT as u16, table, original: false },
        Action::ResubmitAs { in_port, table, original } => {
            Nicira::ResubmitTable { in_port: narrow_port(in_port.unwrap_or(port::IN_PORT))?, table, original }
        }
        Action::Ct(ref action) => Nicira::Ct(ct(action, known)?),
        Action::CtClear => Nicira::CtClear,
        Action::Controller(ref to) => controller(to),
        Action::PopQueue => Nicira::PopQueue,
        Action::Move { from, to } => Nicira::Move { from: slice(from, known)?, to: slice(to, known)? },
        Action::Push(from) => Nicira::Push(slice(from, known)?),
        Action::Pop(to) => Nicira::Pop(slice(to, known)?),
        Action::OutputField(from) if from.bits <= 64 => {
            Nicira::OutputField { from: slice(from, known)?, max_len: u16::MAX }
        }
        Action::Clone(ref actions) => Nicira::Clone(list(actions, &mut { *known })),
        Action::Exit => Nicira::Exit,
        Action::Note(ref note) => Nicira::Note(note.to_vec()),
        Action::Learn(ref action) => Nicira::Learn(Box::new(learn(action, known)?)),
        Action::FinTimeout { idle, hard } => Nicira::FinTimeout { idle, hard },
        Action::Conjunction { id, clause, clauses } => {
            Nicira::Conjunction { clause: clause.checked_sub(1)?, clauses, id }
        }
        _ => return None,
    })
}

fn controller(&Controller { max_len, cause, id, ref userdata }: &Controller) -> Nicira {
    let reason = cause::of(cause);
    if userdata.is_empty() {
        return Nicira::Controller { max_len, id, reason };
    }
    let userdata = Property::Userdata(userdata.to_vec());
    Nicira::Controller2(vec![Property::MaxLen(max_len), Property::Id(id), Property::Reason(reason), userdata])
}

fn flag(is_set: bool, bit: u16) -> u16 {
    if is_set { bit } else { 0 }
}

fn ct(ct: &Ct, known: &Known) -> Option<WireCt> {
    if ct.tentative || ct.reverse || ct.one_way {
        return None;
    }
    let nat = match &ct.nat {
        None => None,
        Some(Nat::Existing) => Some(WireNat::default()),
        Some(Nat::Source(range)) => Some(nat(WireNat::SOURCE, range)),
        Some(Nat::Destination(range)) => Some(nat(WireNat::DESTINATION, range)),
        Some(Nat::Balance(_)) => return None,
    };
    let (nat, exec) = (nat.map(|nat| WireAction::Nicira(Nicira::Nat(nat))), list(&ct.exec, &mut { *known }));
    if exec.iter().any(|action| matches!(action, WireAction::Text(_))) {
        return None;
    }
    let zone_from = ct.zone_from.map_or(Some(None), |from| slice(from, known).map(Some))?;
    Some(WireCt {
        flags: flag(ct.commit, WireCt::COMMIT) | flag(ct.force, WireCt::FORCE),
        zone: zone_from.map_or(ct.zone, WireSlice::place),
        zone_field: zone_from.map(|from| from.field),
        table: ct.table.unwrap_or(NO_TABLE),
        alg: 0,
        actions: nat.into_iter().chain(exec).collect(),
    })
}

fn nat(side: u16, range: &NatRange) -> WireNat {
    fn ends<T: PartialEq>(first: T, last: T) -> [Option<T>; 2] {
        let last = Some(last).filter(|last| *last != first);
        [Some(first), last]
    }
    let flags = side | flag(range.random, WireNat::RANDOM) | flag(range.persistent, WireNat::PERSISTENT);
    let ports = range.ports.as_ref().map_or([None; 2], |ports| ends(*ports.start(), *ports.end()));
    let nat = WireNat { flags, ports, ..WireNat::default() };
    match range.addresses.clone().map(|addresses| addresses.into_inner()) {
        Some((IpAddr::V4(first), IpAddr::V4(last))) => WireNat { ipv4: ends(first, last), ..nat },
        Some((IpAddr::V6(first), IpAddr::V6(last))) => WireNat { ipv6: ends(first, last), ..nat },
        _ => nat,
    }
}

fn learn(learn: &Learn, known: &Known) -> Option<WireLearn> {
    let source = |source: &Source, to: Slice| match *source {
        Source::Field(from) => slice(from, known).map(WireSource::Field),
        Source::Constant(value) => {
            Some(WireSource::Constant(value.to_be_bytes()[16 - usize::from(to.bits.div_ceil(16)) * 2..].into()))
        }
    };
    let mut learned = Known::default();
    let spec = |spec: &Spec| {
        follow_spec(&mut learned, spec);
        Some(match *spec {
            Spec::Match(ref from, to) => WireSpec::Match(source(from, to)?, slice(to, &learned)?),
            Spec::Load(ref from, to) => WireSpec::Load(source(from, to)?, slice(to, &learned)?),
            Spec::Output(from) => WireSpec::Output(WireSource::Field(slice(from, known)?), from.bits.into()),
        })
    };
    Some(WireLearn {
        idle_timeout: learn.idle_timeout,
        hard_timeout: learn.hard_timeout,
        priority: learn.priority,
        cookie: learn.cookie,
        flags: flag(learn.send_flow_removed, WireLearn::SEND_FLOW_REMOVED)
            | flag(learn.delete_learned, WireLearn::DELETE_LEARNED),
        table: learn.table,
        fin_idle_timeout: learn.fin_idle_timeout,
        fin_hard_timeout: learn.fin_hard_timeout,
        limit: Some(learn.limit).filter(|&limit| limit != 0),
        result: None,
        specs: learn.specs.iter().map(spec).collect::<Option<_>>()?,
    })
}
