//! `ct()`, and the `nat()` and `exec()` within it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use weir_engine::security::Shelf;
use weir_engine::{Action, Ct, Nat, NatRange, ct_state};

use super::assignment::{Assignment, is_of_connection};
use super::error::{Fault, Parsed, quoted};
use super::needs::{Known, Need};
use super::rule::once;
use super::scan::{Item, Items, split};
use super::slice::{self, Bits};
use super::{balance, unsupported, value};

const ARGUMENTS: [&str; 10] =
    ["commit", "force", "tentative", "reverse", "one_way", "table", "zone", "exec", "nat", "balance"];
/// One for each bit of the mark and the label.
pub const MAX_EXEC: usize = 160;
const NAT_ARGUMENTS: [&str; 5] = ["src", "dst", "random", "hash", "persistent"];

pub fn parse<'a>(action: Item<'a>, known: &Known, shelf: &dyn Shelf) -> Parsed<'a, Ct> {
    known.require(Need::Ip, action.key)?;
    let (mut ct, mut zone, mut needs_commit) = (Ct::default(), None, None);
    for item in Items::of(action.value) {
        let item = item?;
        match item.key {
            "commit" => ct.commit = item.bare().map(|()| true)?,
            "force" => ct.force = item.bare().map(|()| true)?,
            "reverse" => ct.reverse = item.bare().map(|()| true)?,
            "one_way" => ct.one_way = item.bare().map(|()| true)?,
            "tentative" => ct.tentative = item.bare().map(|()| true)?,
            "table" => once(&mut ct.table, value::table(item.value)?, item)?,
            "zone" if item.value.starts_with(char::is_alphabetic) => {
                let from = Bits::parse(item.value)?.source(known)?;
                if from.bits != 16 {
                    let fault = Fault::new(item.value, format!("a zone has 16 bits, not {}", from.bits));
                    return Err(fault.help("write a range such as reg0[0..15]"));
                }
                once(&mut zone, (0, Some(from)), item)?;
            }
            "zone" => once(&mut zone, (value::number(item.value, 16)? as u16, None), item)?,
            "exec" => exec(item.value, known, shelf, &mut ct.exec)?,
            "nat" | "balance"
                if ct.nat.as_ref().is_some_and(|nat| matches!(nat, Nat::Balance(_)) != (item.key == "balance")) =>
            {
                let fault = Fault::new(item.key, "`nat` and `balance` exclude each other");
                return Err(fault.help("`balance` translates by itself; to change the source too, use a second zone"));
            }
            "nat" => once(&mut ct.nat, nat(item, known)?, item)?,
            "balance" => once(&mut ct.nat, Nat::Balance(balance::parse(item, known)?.into()), item)?,
            "alg" => return Err(Fault::new(item.whole, "`alg` is not supported: weir has no protocol helpers")),
            other => return Err(Fault::unknown(other, "argument", ARGUMENTS)),
        }
        if ct.force || ct.tentative || !ct.exec.is_empty() || ct.nat.as_ref().is_some_and(|nat| *nat != Nat::Existing) {
            needs_commit.get_or_insert(item.whole);
        }
    }
    match needs_commit {
        _ if ct.reverse && (ct.force || ct.nat.as_ref().is_some_and(|nat| *nat != Nat::Existing)) => Err(Fault::new(
            action.whole,
            "`reverse` takes a packet for a reply, which cannot `force` or choose a mapping",
        )),
        Some(at) if !ct.commit => {
            Err(Fault::new(at, format!("{} needs `commit`", quoted(at))).help("write ct(commit,…)"))
        }
        _ if ct.commit && !ct.one_way && known.ct_set & ct_state::INVALID != 0 => {
            Err(Fault::new(action.whole, "the rule matches invalid packets, which cannot be committed"))
        }
        _ => {
            let (zone, zone_from) = zone.unwrap_or_default();
            Ok(Ct { zone, zone_from, ..ct })
        }
    }
}

fn exec<'a>(text: &'a str, known: &Known, shelf: &dyn Shelf, actions: &mut Vec<Action>) -> Parsed<'a, ()> {
    let only_marks =
        |at| Fault::new(at, "`exec` can only set ct_mark and ct_label").help("write exec(set_field:1->ct_mark)");
    let set =
        |Assignment { target, name, value, mask }| (target, name.field, Action::Set { field: name.field, value, mask });
    for item in Items::of(text) {
        let item = item?;
        let (target, field, action) = match item.key.to_ascii_lowercase().as_str() {
            "set_field" => set(Assignment::set_field(item.value, shelf)?),
            "load" => set(Assignment::load(item.value, shelf)?),
            "move" => {
                let (from, to) = slice::pair(item.value)?;
                (to.word, to.name.field, Action::Move { from: from.source(known)?, to: to.slice()? })
            }
            _ => return Err(unsupported::action(item.key).unwrap_or_else(|| only_marks(item.key))),
        };
        if !is_of_connection(field) {
            return Err(only_marks(target));
        }
        if actions.len() == MAX_EXEC {
            return Err(Fault::new(item.whole, format!("`exec` has more than {MAX_EXEC} actions")));
        }
        actions.push(action);
    }
    Ok(())
}

fn nat<'a>(nat: Item<'a>, known: &Known) -> Parsed<'a, Nat> {
    let (mut range, mut side, mut hash) = (NatRange::default(), None, false);
    for item in Items::of(nat.value) {
        let item = item?;
        match item.key {
            "src" | "dst" if side.is_some() => {
                return Err(
                    Fault::new(item.key, "`nat` takes one `src` or `dst`").help("use a second zone for the other")
                );
            }
            "src" | "dst" => {
                side = Some(item.key);
                read_range(item.value, known, &mut range)?;
            }
            "random" => range.random = item.bare().map(|()| true)?,
            "hash" => hash = item.bare().map(|()| true)?,
            "persistent" => range.persistent = item.bare().map(|()| true)?,
            other => return Err(Fault::unknown(other, "argument", NAT_ARGUMENTS)),
        }
    }
    match side {
        _ if hash && range.random => Err(Fault::new(nat.whole, "`hash` and `random` exclude each other")),
        Some("src") => Ok(Nat::Source(range)),
        Some(_) => Ok(Nat::Destination(range)),
        None if hash || range != NatRange::default() => Err(Fault::new(nat.whole, "these flags need `src` or `dst`")),
        None => Ok(Nat::Existing),
    }
}

/// `address[-address][:port[-port]]`, where IPv6 addresses are in brackets if ports follow.
fn read_range<'a>(text: &'a str, known: &Known, range: &mut NatRange) -> Parsed<'a, ()> {
    if text.is_empty() {
        return Ok(());
    }
    let v6 = text.starts_with('[') || text.matches(':').nth(1).is_some();
    let (addresses, ports) = match text.rfind("]:") {
        Some(at) => (&text[..=at], Some(&text[at + 2..])),
        None if v6 => (text, None),
        None => split(text, b':'),
    };
    let address = |text: &'a str| match text.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')) {
        inner if v6 => value::ipv6(inner.unwrap_or(text)).map(|bits| IpAddr::from(Ipv6Addr::from_bits(bits))),
        _ => value::ipv4(text).map(|bits| IpAddr::from(Ipv4Addr::from_bits(bits as u32))),
    };
    // The address of all zeros asks for no change of address.
    range.addresses = Some(span(addresses, address)?).filter(|addresses| !addresses.end().is_unspecified());
    if range.addresses.is_some() {
        known.require(if v6 { Need::Ipv6 } else { Need::Ipv4 }, addresses)?;
    }
    let port = |text| value::number(text, 16).map(|port| port as u16);
    range.ports = ports.map(|ports| span(ports, port)).transpose()?.filter(|ports| *ports.end() != 0);
    Ok(())
}

fn span<'a, T: PartialOrd>(text: &'a str, read: impl Fn(&'a str) -> Parsed<'a, T>) -> Parsed<'a, RangeInclusive<T>> {
    let (first, last) = split(text, b'-');
    let span = read(first)?..=read(last.unwrap_or(first))?;
    if span.is_empty() { Err(Fault::new(text, "the range ends before it starts")) } else { Ok(span) }
}
