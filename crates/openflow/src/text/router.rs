//! `route()` and `tcp_option()`.

use std::net::IpAddr;

use weir_engine::{Action, Routing};
use weir_wire::Field;

use super::error::{Fault, Parsed};
use super::needs::{Known, Need};
use super::rule::once;
use super::scan::{Item, Items};
use super::slice::Bits;
use super::value;

/// That of IPv4.
const LEAST_MTU: u128 = 68;

pub fn route(action: Item<'_>) -> Parsed<'_, Action> {
    let (mut from, mut mtu, mut mss_mtu) = (None, None, None);
    let size = |text| value::number_within(text, LEAST_MTU..=u16::MAX.into()).map(|size| size as u16);
    for item in Items::of(action.value) {
        let item = item?;
        match item.key {
            "from" => once(&mut from, addresses(item.value)?, item)?,
            "mtu" => once(&mut mtu, size(item.value)?, item)?,
            "mss_mtu" => once(&mut mss_mtu, size(item.value)?, item)?,
            other => return Err(Fault::unknown(other, "argument", ["from", "mtu", "mss_mtu"])),
        }
    }
    Ok(Action::Route(Routing { from: from.unwrap_or_default(), mtu, mss_mtu }))
}

fn addresses(text: &str) -> Parsed<'_, [Option<IpAddr>; 2]> {
    let mut both = [None; 2];
    for word in text.split('+') {
        let address = word.parse::<IpAddr>().ok().filter(|&address| weir_wire::is_unicast(address));
        let address = address.ok_or_else(|| Fault::expected(word, "the IP address of one host"))?;
        if both[usize::from(address.is_ipv6())].replace(address).is_some() {
            return Err(Fault::new(word, "`from` takes one address of each IP version"));
        }
    }
    Ok(both)
}

pub fn tcp_option<'a>(action: Item<'a>, known: &Known) -> Parsed<'a, Action> {
    let sides = action.value.split_once("->");
    let (kind, bit) = sides.ok_or_else(|| Fault::expected(action.whole, "tcp_option(KIND->reg0[BIT])"))?;
    // The two below these only pad and end the list.
    let (kind, to) = (value::number_within(kind, 2..=255)? as u8, Bits::parse(bit)?.slice()?);
    if to.bits != 1 || !(to.field.is_register() || to.field == Field::Metadata) {
        return Err(Fault::expected(bit, "one bit of a register or of metadata, such as reg0[0]"));
    }
    known.require(Need::Tcp, action.key)?;
    Ok(Action::TcpOption { kind, to })
}
