//! `learn_neighbour`, `answer_neighbour()` and `next_hop()`.

use weir_engine::Discovery;
use weir_wire::build::Mac;
use weir_wire::mac;

use super::error::{Fault, Parsed};
use super::rule::once;
use super::scan::{Item, Items};
use super::value;

/// `name` is that of one of the three.
pub fn parse<'a>(name: &str, action: Item<'a>) -> Parsed<'a, Discovery> {
    let arguments: &[&str] = match name {
        "next_hop" => &["mac", "table", "domain", "routed"],
        "answer_neighbour" => &["mac", "router"],
        _ => &["domain"],
    };
    let (mut mac, mut table, mut domain, mut routed, mut router) = (None, None, None, None, None);
    for item in Items::of(action.value) {
        match item? {
            item if !arguments.contains(&item.key) => {
                return Err(Fault::unknown(item.key, "argument", arguments.iter().copied()));
            }
            item if item.key == "routed" => once(&mut routed, item.bare()?, item)?,
            item if item.key == "router" => once(&mut router, item.bare()?, item)?,
            item if item.key == "mac" => once(&mut mac, station(item.value)?, item)?,
            item if item.key == "domain" => once(&mut domain, value::number(item.value, 16)? as u16, item)?,
            item => once(&mut table, value::table(item.value)?, item)?,
        }
    }
    let lacks = |argument: &str| Fault::new(action.whole, format!("`{name}` needs `{argument}`"));
    let (mac, domain) = (mac.ok_or_else(|| lacks("mac=ADDRESS")), domain.unwrap_or(0));
    match name {
        "next_hop" => Ok(Discovery::NextHop {
            mac: mac?,
            table: table.ok_or_else(|| lacks("table=N"))?,
            domain,
            is_routed: routed.is_some(),
        }),
        "answer_neighbour" => Ok(Discovery::Answer { mac: mac?, is_router: router.is_some() }),
        _ => Ok(Discovery::Learn { domain }),
    }
}

pub fn station(text: &str) -> Parsed<'_, Mac> {
    match mac::from_bits(value::mac(text)? as u64) {
        address if mac::is_unicast(address) => Ok(address),
        _ => Err(Fault::expected(text, "the MAC address of one station")),
    }
}
