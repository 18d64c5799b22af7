//! The actions with many arguments: `controller()`, `ct()` and `learn()`.

use std::fmt::{self, Display, Write};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use weir_engine::balance::{Check, Pool};
use weir_engine::learn::{Learn, Source, Spec};
use weir_engine::{Cause, Controller, Ct, Nat, NatRange};
use weir_wire::{Field, Slice};

use super::values::{Bytes, Plain, Range, name_in_action};
use super::{List, actions, call};
use crate::text::learn::follow;
use crate::text::needs::{Known, Need};
use crate::text::rule::DEFAULT_PRIORITY;
use crate::text::sending::CAUSES;

pub fn controller(out: &mut String, controller: &Controller) -> fmt::Result {
    let Controller { max_len, cause, id, ref userdata } = *controller;
    if cause == Cause::Action && id == 0 && userdata.is_empty() {
        return write!(out, "CONTROLLER:{max_len}");
    }
    let reason = CAUSES.iter().find(|(_, known)| *known == cause && cause != Cause::Action);
    call(out, "controller", |list| {
        list.optional("reason", reason.map(|(name, _)| name))?;
        list.optional("max_len", (max_len != u16::MAX).then_some(max_len))?;
        list.unless_zero("id", id)?;
        list.optional("userdata", (!userdata.is_empty()).then_some(Bytes(userdata)))
    })
}

pub fn ct(list: &mut List, ct: &Ct, known: &Known) -> fmt::Result {
    let Ct { zone, zone_from, commit, force, tentative, reverse, one_way, table, ref exec, ref nat } = *ct;
    list.flag("commit", commit)?;
    list.flag("force", force)?;
    list.flag("tentative", tentative)?;
    list.flag("reverse", reverse)?;
    list.flag("one_way", one_way)?;
    list.optional("table", table)?;
    match zone_from {
        Some(from) => list.optional("zone", Some(Range(from, known)))?,
        None => list.unless_zero("zone", zone)?,
    }
    match nat {
        None => {}
        Some(Nat::Existing) => list.item("nat")?,
        Some(Nat::Source(range)) => call(list.next(), "nat", |list| mapping(list, "src", range, known))?,
        Some(Nat::Destination(range)) => call(list.next(), "nat", |list| mapping(list, "dst", range, known))?,
        Some(Nat::Balance(pool)) => call(list.next(), "balance", |list| balance(list, pool))?,
    }
    if exec.is_empty() { Ok(()) } else { call(list.next(), "exec", |list| actions::all(list, exec, *known)) }
}

fn mapping(list: &mut List, side: &str, range: &NatRange, known: &Known) -> fmt::Result {
    let out = list.next();
    out.push_str(side);
    match (&range.addresses, &range.ports) {
        (None, None) => {}
        (Some(addresses), _) => {
            out.push('=');
            span(out, addresses, |address| match address {
                IpAddr::V4(address) => address.to_string(),
                IpAddr::V6(address) => format!("[{address}]"),
            })?;
        }
        (None, Some(_)) => out.push_str(if known.meets(Need::Ipv6) { "=[::]" } else { "=0.0.0.0" }),
    }
    if let Some(ports) = &range.ports {
        out.push(':');
        span(out, ports, |port| *port)?;
    }
    list.flag("random", range.random)?;
    list.flag("persistent", range.persistent)
}

fn span<T: PartialEq, D: Display>(out: &mut String, span: &RangeInclusive<T>, show: impl Fn(&T) -> D) -> fmt::Result {
    write!(out, "{}", show(span.start()))?;
    if span.start() == span.end() { Ok(()) } else { write!(out, "-{}", show(span.end())) }
}

fn balance(list: &mut List, pool: &Pool) -> fmt::Result {
    for backend in &pool.backends {
        list.optional("backend", Some(backend.address))?;
        if backend.weight != 1 {
            write!(list.out, "*{}", backend.weight)?;
        }
    }
    list.flag("persistent", pool.persistent)?;
    let Some(Check { path, port, interval, timeout, rise, fall }) = &pool.check else { return Ok(()) };
    call(list.next(), "check", |list| {
        list.flag("tcp", path.is_none())?;
        // Parentheses keep a comma within the path.
        path.iter().try_for_each(|path| list.item(format_args!("http({path})")))?;
        list.optional("port", *port)?;
        let (interval, timeout) = (interval.as_secs_f64(), timeout.as_secs_f64());
        list.item(format_args!("interval={interval},timeout={timeout},rise={rise},fall={fall}"))
    })
}

pub fn learn(list: &mut List, learn: &Learn, known: &Known) -> fmt::Result {
    list.optional("table", Some(learn.table))?;
    list.optional("priority", (learn.priority != DEFAULT_PRIORITY).then_some(learn.priority))?;
    list.optional("cookie", (learn.cookie != 0).then_some(format_args!("{:#x}", learn.cookie)))?;
    list.unless_zero("idle_timeout", learn.idle_timeout)?;
    list.unless_zero("hard_timeout", learn.hard_timeout)?;
    list.unless_zero("fin_idle_timeout", learn.fin_idle_timeout)?;
    list.unless_zero("fin_hard_timeout", learn.fin_hard_timeout)?;
    list.flag("send_flow_rem", learn.send_flow_removed)?;
    list.flag("delete_learned", learn.delete_learned)?;
    list.unless_zero("limit", learn.limit)?;
    let mut learned = Known::default();
    for spec in &learn.specs {
        let (out, from, to) = (list.next(), |slice| Range(slice, known), |slice| Range(slice, &learned));
        match *spec {
            Spec::Match(Source::Field(source), slice) => write!(out, "{}={}", to(slice), from(source)),
            Spec::Match(Source::Constant(value), slice) if is_whole(slice) => {
                let (word, name) = name_in_action(slice.field, &learned);
                write!(out, "{word}={}", Plain(name, value))
            }
            Spec::Match(Source::Constant(value), slice) => write!(out, "{}={value:#x}", to(slice)),
            Spec::Load(Source::Field(source), slice) => write!(out, "load:{}->{}", from(source), to(slice)),
            Spec::Load(Source::Constant(value), slice) => write!(out, "load:{value:#x}->{}", to(slice)),
            Spec::Output(source) => write!(out, "output:{}", from(source)),
        }?;
        follow(&mut learned, spec);
    }
    Ok(())
}

/// Whether the field's plain name stands for just these bits.
fn is_whole(slice: Slice) -> bool {
    slice.offset == 0 && u32::from(slice.bits) == if slice.field == Field::InPort { 16 } else { slice.field.bits() }
}
