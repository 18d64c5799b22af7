//! Lists of actions, and the simple ones among them.

use std::fmt::{self, Write};

use weir_engine::{Action, Discovery, Rule, port};
use weir_wire::numbers::VLAN_PRESENT;
use weir_wire::{Field, Slice};

use super::values::{Bytes, Masked, Plain, Port, Range, name_in_action};
use super::{List, call, compound};
use crate::text::encode_name;
use crate::text::links::Candidates;
use crate::text::needs::Known;

/// What ends a rule is written as the instruction that it may have been.
pub fn of_rule(out: &mut String, rule: &Rule, known: Known) -> fmt::Result {
    let (actions, next_table) = match &rule.actions[..] {
        [] => return out.write_str("drop"),
        [before @ .., Action::Resubmit(table)] if *table > rule.table => (before, Some(table)),
        all => (all, None),
    };
    let (actions, metadata) = match actions {
        [before @ .., Action::Set { field: Field::Metadata, value, mask }] => (before, Some((*value, *mask))),
        all => (all, None),
    };
    let mut list = List::new(out);
    all(&mut list, actions, known)?;
    if let Some((value, mask)) = metadata {
        list.item(format_args!("write_metadata:{}", Masked(name_in_action(Field::Metadata, &known).1, value, mask)))?;
    }
    next_table.map_or(Ok(()), |table| list.item(format_args!("goto_table:{table}")))
}

pub fn all(list: &mut List, actions: &[Action], mut known: Known) -> fmt::Result {
    actions.iter().try_for_each(|action| one(list.next(), action, &known).map(|()| known.follow(action)))
}

pub fn one(out: &mut String, action: &Action, known: &Known) -> fmt::Result {
    let range = |slice: &Slice| Range(*slice, known);
    match action {
        Action::Output(port::CONTROLLER) => out.write_str("CONTROLLER:65535"),
        Action::Output(number @ port::IN_PORT..) => write!(out, "{}", Port(*number)),
        Action::Output(number) => write!(out, "output:{number}"),
        Action::OutputField(from) => write!(out, "output:{}", range(from)),
        Action::Controller(controller) => compound::controller(out, controller),
        Action::Group(id) => write!(out, "group:{id}"),
        Action::Meter(id) => write!(out, "meter:{id}"),
        Action::SetChain(detour) => {
            write!(out, "set_chain({}{})", detour.chain(), if detour.is_reverse() { ",reverse" } else { "" })
        }
        Action::SetQueue(queue) => write!(out, "set_queue:{queue}"),
        Action::PopQueue => out.write_str("pop_queue"),

        &Action::Set { field, value, mask } => set(out, field, value & mask, mask & field.ones(), known),
        Action::Move { from, to } => write!(out, "move:{}->{}", range(from), range(to)),
        Action::Push(from) => write!(out, "push:{}", range(from)),
        Action::Pop(to) => write!(out, "pop:{}", range(to)),
        Action::PushVlan(kind) => write!(out, "push_vlan:{kind:#06x}"),
        Action::PopVlan => out.write_str("pop_vlan"),
        Action::PushMpls(kind) => write!(out, "push_mpls:{kind:#06x}"),
        Action::PopMpls(kind) => write!(out, "pop_mpls:{kind:#06x}"),
        Action::PushPbb(kind) => write!(out, "push_pbb:{kind:#06x}"),
        Action::PopPbb => out.write_str("pop_pbb"),
        Action::DecTtl => out.write_str("dec_ttl"),
        Action::DecMplsTtl => out.write_str("dec_mpls_ttl"),
        Action::CopyTtlIn => out.write_str("copy_ttl_in"),
        Action::CopyTtlOut => out.write_str("copy_ttl_out"),

        Action::Resubmit(table) => write!(out, "resubmit(,{table})"),
        Action::ResubmitAs { in_port, table, original } => call(out, "resubmit", |list| {
            in_port.map_or(Ok(()), |number| list.item(Port(number)))?;
            write!(list.out, ",{table}")?;
            list.flag("ct", *original)
        }),
        Action::WriteActions(actions) => call(out, "write_actions", |list| all(list, actions, *known)),
        Action::ClearActions => out.write_str("clear_actions"),
        Action::Clone(actions) => call(out, "clone", |list| all(list, actions, *known)),
        Action::Exit => out.write_str("exit"),
        Action::Note(bytes) => write!(out, "note:{}", Bytes(bytes)),
        Action::Conjunction { id, clause, clauses } => write!(out, "conjunction({id},{clause}/{clauses})"),
        Action::Learn(learn) => call(out, "learn", |list| compound::learn(list, learn, known)),
        Action::FinTimeout { idle, hard } => call(out, "fin_timeout", |list| {
            list.unless_zero("idle_timeout", *idle)?;
            list.unless_zero("hard_timeout", *hard)
        }),
        Action::Ct(ct) => call(out, "ct", |list| compound::ct(list, ct, known)),
        Action::CtClear => out.write_str("ct_clear"),
        Action::CtEnd => out.write_str("ct_end"),
        Action::ChooseLink(choice) => call(out, "choose_link", |list| {
            list.item(Candidates(choice))?;
            list.optional("among", choice.among.as_ref().map(range))
        }),

        Action::Normal(normal) => call(out, "normal", |list| {
            list.optional("table", Some(normal.table))?;
            list.unless_zero("domain", normal.domain)?;
            list.optional("router", normal.router.map(station))
        }),
        Action::Clock(zone) => call(out, "clock", |list| list.optional("zone", zone.name())),
        Action::Reject => out.write_str("reject"),
        Action::Route(routing) => call(out, "route", |list| {
            match routing.from {
                [Some(v4), Some(v6)] => list.item(format_args!("from={v4}+{v6}"))?,
                [v4, v6] => list.optional("from", v4.or(v6))?,
            }
            list.optional("mtu", routing.mtu)?;
            list.optional("mss_mtu", routing.mss_mtu)
        }),
        Action::TcpOption { kind, to } => write!(out, "tcp_option({kind}->{})", range(to)),
        Action::AnswerEcho => out.write_str("answer_echo"),
        Action::Security(action) => write!(out, "{}({})", action.name(), action.parameters()),
        Action::Quarantine => out.write_str("sec_quarantine()"),
        Action::Verdict(ruling) => call(out, "verdict", |list| {
            list.item(ruling.outcome.name())?;
            list.optional("rule", ruling.rule.as_deref().map(encode_name))?;
            list.optional("reason", ruling.reason.map(|reason| reason.name()))
        }),
        Action::Discovery(discovery) => self::discovery(out, *discovery),
    }
}

/// The `mod_` actions come first, since they alone need nothing of the rule.
fn set(out: &mut String, field: Field, value: u128, mask: u128, known: &Known) -> fmt::Result {
    use Field::*;
    let (word, name) = name_in_action(field, known);
    let (is_whole, is_tag) = (mask == field.ones(), field == VlanTci && value as u16 & VLAN_PRESENT != 0);
    let slice = Slice { field, offset: mask.trailing_zeros() as u8, bits: mask.count_ones() as u8 };
    match field {
        _ if is_tag && mask == 0x1fff => write!(out, "mod_vlan_vid:{}", value & 0xfff),
        _ if is_tag && mask == 0xf000 => write!(out, "mod_vlan_pcp:{}", value >> 13),
        EthSrc | EthDst | Ipv4Src | Ipv4Dst | TpSrc | TpDst | IpEcn | IpTtl if is_whole => {
            write!(out, "mod_{}:{}", field.name(), Plain(name, value))
        }
        IpDscp if is_whole => write!(out, "mod_nw_tos:{}", value << 2),
        MplsLabel | MplsTc | MplsTtl if is_whole => write!(out, "set_{}:{value}", field.name()),
        _ if !is_whole && !name.takes_mask() && mask != 0 && slice.mask() == mask => {
            write!(out, "load:{:#x}->{}", value >> slice.offset, Range(slice, known))
        }
        _ => write!(out, "set_field:{}->{word}", Masked(name, value, mask)),
    }
}

fn station(mac: [u8; 6]) -> Plain {
    Plain(name_in_action(Field::EthSrc, &Known::default()).1, weir_wire::mac::bits(mac).into())
}

fn discovery(out: &mut String, discovery: Discovery) -> fmt::Result {
    match discovery {
        Discovery::Learn { domain } => call(out, "learn_neighbour", |list| list.unless_zero("domain", domain)),
        Discovery::Answer { mac, is_router } => call(out, "answer_neighbour", |list| {
            list.optional("mac", Some(station(mac)))?;
            list.flag("router", is_router)
        }),
        Discovery::NextHop { mac, table, domain, is_routed } => call(out, "next_hop", |list| {
            list.optional("mac", Some(station(mac)))?;
            list.optional("table", Some(table))?;
            list.unless_zero("domain", domain)?;
            list.flag("routed", is_routed)
        }),
    }
}
