//! The actions that send a packet on: to a port, to the controllers, or through another table.

use weir_engine::security::Shelf;
use weir_engine::{Action, Cause, Controller, port};
use weir_wire::Detour;

use super::error::{Fault, Parsed, quoted};
use super::needs::{Known, Need};
use super::rule::once;
use super::scan::{Item, Items};
use super::slice::Bits;
use super::{ports, unsupported, value};

pub const CAUSES: [(&str, Cause); 3] =
    [("action", Cause::Action), ("no_match", Cause::NoMatch), ("invalid_ttl", Cause::InvalidTtl)];

/// `output:PORT` or `output:FIELD`
pub fn output<'a>(item: Item<'a>, known: &Known, shelf: &dyn Shelf) -> Parsed<'a, Action> {
    let text = item.value;
    if value::is_decimal(text) || text.starts_with('"') || ports::reserved(text).is_some() || shelf.has_port(text) {
        return to_port(text, shelf);
    }
    if text.contains("max_len") {
        return Err(Fault::new(item.whole, "`max_len` is not supported: weir does not truncate packets"));
    }
    if text.contains('[') || Bits::are_named(text) {
        return Bits::parse(text)?.port(known).map(Action::OutputField);
    }
    to_port(text, shelf).map_err(|fault| unsupported::field(text).unwrap_or(fault))
}

/// A port that stands by itself.
pub fn port<'a>(item: Item<'a>, shelf: &dyn Shelf) -> Parsed<'a, Action> {
    item.bare()?;
    to_port(item.key, shelf)
}

fn to_port<'a>(text: &'a str, shelf: &dyn Shelf) -> Parsed<'a, Action> {
    Ok(match ports::egress(text, shelf)? {
        port::CONTROLLER => Action::Controller(Box::new(Controller { max_len: u16::MAX, ..Controller::default() })),
        number => Action::Output(number),
    })
}

/// `enqueue(PORT,QUEUE)`, `enqueue:PORT:QUEUE` or `enqueue:PORTqQUEUE`, as the actions that OpenFlow 1.3 has for it.
pub fn enqueue<'a>(item: Item<'a>, shelf: &dyn Shelf) -> Parsed<'a, [Action; 3]> {
    let parts = item.value.rsplit_once([',', ':', 'q']);
    let (port, queue) = parts.ok_or_else(|| Fault::expected(item.whole, "enqueue(PORT,QUEUE)"))?;
    let number = match ports::any(port.trim_ascii(), shelf)? {
        number @ (1..port::MAX | port::IN_PORT | port::LOCAL) => number,
        number => return Err(ports::unsupported(port, number)),
    };
    Ok([Action::SetQueue(value::number(queue.trim_ascii(), 32)? as u32), Action::Output(number), Action::PopQueue])
}

/// `set_chain(ID)` or `set_chain(ID,reverse)`
pub fn set_chain(item: Item<'_>) -> Parsed<'_, Action> {
    let mut parts = item.value.splitn(2, ',').map(str::trim_ascii);
    let id = parts.next().filter(|id| !id.is_empty());
    let id = id.ok_or_else(|| Fault::expected(item.whole, "set_chain(ID) or set_chain(ID,reverse)"))?;
    let chain = match value::number(id, 16).map(|number| number as u16) {
        Ok(chain @ 1..=Detour::MAX_CHAIN) => chain,
        _ => return Err(Fault::expected(id, &format!("a chain's id from 1 to {}", Detour::MAX_CHAIN))),
    };
    match parts.next() {
        direction @ (None | Some("reverse")) => Ok(Action::SetChain(Detour::new(chain, direction.is_some()))),
        Some(other) => Err(Fault::expected(other, "`reverse`")),
    }
}

/// `controller`, `controller:MAX_LEN` or `controller(…)`
pub fn controller(action: Item<'_>) -> Parsed<'_, Action> {
    let (mut max_len, mut cause, mut id, mut userdata) = (None, None, None, None);
    let short = |text| value::number(text, 16).map(|number| number as u16);
    for item in Items::of(action.value) {
        let item = item?;
        match item.key {
            _ if value::is_decimal(action.value) => max_len = Some(short(action.value)?),
            "max_len" => once(&mut max_len, short(item.value)?, item)?,
            "reason" => once(&mut cause, self::cause(item.value)?, item)?,
            "id" => once(&mut id, short(item.value)?, item)?,
            "userdata" => once(&mut userdata, value::bytes(item.value)?, item)?,
            "pause" => {
                return Err(Fault::new(item.key, "`pause` is not supported: weir holds no packet for a controller"));
            }
            "meter_id" => {
                return Err(Fault::new(item.key, "`meter_id` is not supported: packet-ins are limited for each port"));
            }
            other => return Err(Fault::unknown(other, "argument", ["max_len", "reason", "id", "userdata"])),
        }
    }
    Ok(Action::Controller(Box::new(Controller {
        max_len: max_len.unwrap_or(u16::MAX),
        cause: cause.unwrap_or_default(),
        id: id.unwrap_or(0),
        userdata: userdata.unwrap_or_default(),
    })))
}

fn cause(text: &str) -> Parsed<'_, Cause> {
    match CAUSES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
        Some(&(_, cause)) => Ok(cause),
        None if matches!(text, "action_set" | "group" | "packet_out") => {
            Err(Fault::new(text, format!("the reason {} is not supported: OpenFlow 1.3 lacks it", quoted(text))))
        }
        None => Err(Fault::unknown(text, "reason", CAUSES.map(|(name, _)| name))),
    }
}

/// `resubmit([PORT],[TABLE][,ct])` or `resubmit:PORT`. `own_table` is that of the rule.
pub fn resubmit<'a>(item: Item<'a>, own_table: Option<u8>, known: &Known, shelf: &dyn Shelf) -> Parsed<'a, Action> {
    let mut parts = item.value.splitn(3, ',').map(|part| Some(part.trim_ascii()).filter(|part| !part.is_empty()));
    let [port, table, flag] = [(); 3].map(|()| parts.next().flatten());
    let in_port = port.filter(|port| !matches!(ports::any(port, shelf), Ok(port::IN_PORT)));
    let in_port = in_port.map(|port| ports::ingress(port, shelf)).transpose()?;
    let table = table.map(value::table).transpose()?.or(own_table.filter(|_| in_port.is_some()));
    let table = table.ok_or_else(|| Fault::expected(item.whole, "resubmit(,TABLE) or resubmit(PORT,TABLE)"))?;
    match flag {
        None if in_port.is_none() => return Ok(Action::Resubmit(table)),
        None => {}
        Some(flag @ "ct") => known.require(Need::Connection, flag)?,
        Some(other) => return Err(Fault::expected(other, "`ct`")),
    }
    Ok(Action::ResubmitAs { in_port, table, original: flag.is_some() })
}
