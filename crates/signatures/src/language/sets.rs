//! Lists of addresses and of ports, and the variables that stand for them.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use weir_wire::Address;

use super::values::{Parsed, negation, number, quoted};
use crate::rule::Ranges;

const MAX_DEPTH: u32 = 32;
/// The ranges of all of a set's lists together.
const MAX_RANGES: usize = 1 << 22;

/// Suricata's, and the few more that Snort's rules name.
const DEFAULTS: &[(&str, &[&str])] = &[
    ("[192.168.0.0/16,10.0.0.0/8,172.16.0.0/12]", &["HOME_NET"]),
    ("!$HOME_NET", &["EXTERNAL_NET"]),
    ("$HOME_NET", &["HTTP_SERVERS", "SMTP_SERVERS", "SQL_SERVERS", "DNS_SERVERS", "TELNET_SERVERS", "DC_SERVERS"]),
    ("$HOME_NET", &["DNP3_SERVER", "DNP3_CLIENT", "MODBUS_CLIENT", "MODBUS_SERVER", "ENIP_CLIENT", "ENIP_SERVER"]),
    ("$HOME_NET", &["SSH_SERVERS", "FTP_SERVERS", "SIP_SERVERS", "SNMP_SERVERS"]),
    ("$EXTERNAL_NET", &["AIM_SERVERS"]),
    ("80", &["HTTP_PORTS"]),
    ("!80", &["SHELLCODE_PORTS"]),
    ("1521", &["ORACLE_PORTS"]),
    ("22", &["SSH_PORTS"]),
    ("20000", &["DNP3_PORTS"]),
    ("502", &["MODBUS_PORTS"]),
    ("[$HTTP_PORTS,110,143]", &["FILE_DATA_PORTS"]),
    ("21", &["FTP_PORTS"]),
    ("6081", &["GENEVE_PORTS"]),
    ("4789", &["VXLAN_PORTS"]),
    ("3544", &["TEREDO_PORTS"]),
    ("[5060,5061]", &["SIP_PORTS"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Addresses,
    Ports,
}

/// Reads lists, each distinct one once.
#[derive(Clone, Debug)]
pub struct Sets {
    variables: HashMap<String, String>,
    known: [HashMap<String, Arc<Ranges>>; 2],
    negating: HashSet<String>,
    ranges: usize,
}

impl Default for Sets {
    fn default() -> Self {
        let pairs =
            DEFAULTS.iter().flat_map(|&(value, names)| names.iter().map(move |&name| (name.into(), value.into())));
        Self { variables: pairs.collect(), known: Default::default(), negating: HashSet::default(), ranges: 0 }
    }
}

impl Sets {
    /// Comes before any list is read.
    pub fn define(&mut self, name: &str, value: &str) {
        self.variables.insert(name.into(), value.into());
    }

    pub fn read(&mut self, kind: Kind, text: &str) -> Parsed<Arc<Ranges>> {
        let set = self.nested(kind, text, 0)?;
        match set.list() {
            [] if text.contains('$') => {
                Err(format!("{} leaves nothing: does it negate a variable that is `any`?", quoted(text)))
            }
            [] => Err(format!("{} leaves nothing", quoted(text))),
            _ => Ok(set),
        }
    }

    /// Whether a list of addresses that has been read negates anything.
    pub fn negates(&self, text: &str) -> bool {
        self.negating.contains(text)
    }

    fn nested(&mut self, kind: Kind, text: &str, depth: u32) -> Parsed<Arc<Ranges>> {
        if let Some(known) = self.known[kind as usize].get(text) {
            return Ok(known.clone());
        }
        if depth > MAX_DEPTH {
            return Err(format!("{} is defined by itself, or nested too deeply", quoted(text)));
        }
        let all = (0, if kind == Kind::Ports { u16::MAX.into() } else { u128::MAX });
        let (mut included, mut excluded, mut includes, mut negates) = (Vec::new(), Vec::new(), false, false);
        for item in split(text, |letter| letter == ',')? {
            let (is_negated, item) = negation(item);
            let ranges = if is_negated { &mut excluded } else { &mut included };
            includes |= !is_negated;
            negates |= is_negated;
            if let Some(name) = item.strip_prefix('$') {
                let value = self.variables.get(name).cloned();
                let value = value
                    .ok_or_else(|| format!("{} is not defined: give it a `var` in the tuning file", quoted(item)))?;
                ranges.extend(self.nested(kind, &value, depth + 1)?.list());
                negates |= self.negates(&value);
            } else if let Some(list) = item.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                ranges.extend(self.nested(kind, list, depth + 1)?.list());
                negates |= self.negates(list);
            } else if item.eq_ignore_ascii_case("any") {
                ranges.push(all);
            } else if kind == Kind::Ports {
                ranges.push(ports(item).ok_or_else(|| format!("{} is not a port or a range of ports", quoted(item)))?);
            } else {
                ranges.extend(
                    addresses(item).ok_or_else(|| format!("{} is not an address or a network", quoted(item)))?.list(),
                );
            }
            if self.ranges + ranges.len() > MAX_RANGES {
                return Err(format!("the lists have more than {MAX_RANGES} ranges in all"));
            }
        }
        let set = Arc::new(Ranges::new(if includes { included } else { vec![all] }).without(&Ranges::new(excluded)));
        self.negating.extend(negates.then(|| text.into()));
        self.ranges += set.list().len();
        self.known[kind as usize].insert(text.into(), set.clone());
        Ok(set)
    }
}

/// Splits at the separators that are outside brackets.
pub fn split(text: &str, is_separator: impl Fn(char) -> bool) -> Parsed<Vec<&str>> {
    let mut depth = 0;
    let pieces = text.split(|letter| {
        depth += i32::from(letter == '[') - i32::from(letter == ']');
        depth == 0 && is_separator(letter)
    });
    let pieces = pieces.collect();
    if depth == 0 { Ok(pieces) } else { Err(format!("the brackets of {} do not pair", quoted(text))) }
}

fn ports(text: &str) -> Option<(u128, u128)> {
    let port = |text: &str, default| if text.trim().is_empty() { default } else { number::<u16>(text).ok() };
    let (low, high) = match text.split_once(':') {
        Some((low, high)) => (port(low, Some(0))?, port(high, Some(u16::MAX))?),
        None => (port(text, None)?, port(text, None)?),
    };
    (low <= high).then_some((low.into(), high.into()))
}

fn addresses(text: &str) -> Option<Ranges> {
    let bits = |address: IpAddr| Address::from(address).bits();
    let (first, rest) = text.split_at(text.find(['/', '-']).unwrap_or(text.len()));
    let first: IpAddr = first.parse().ok()?;
    let range = if let Some(last) = rest.strip_prefix('-') {
        let last = last.parse().ok().filter(|last: &IpAddr| last.is_ipv4() == first.is_ipv4() && first <= *last)?;
        (bits(first), bits(last))
    } else {
        let width: u32 = if first.is_ipv4() { 32 } else { 128 };
        let free = match rest.strip_prefix('/').map(|length| (length.parse(), length.parse::<std::net::Ipv4Addr>())) {
            None => 0,
            Some((Ok(length), _)) => width.checked_sub(length)?,
            Some((_, Ok(mask))) if first.is_ipv4() && mask.to_bits().leading_ones() == mask.to_bits().count_ones() => {
                mask.to_bits().count_zeros()
            }
            Some(_) => return None,
        };
        let host = u128::MAX.checked_shr(128 - free).unwrap_or(0);
        (bits(first) & !host, bits(first) | host)
    };
    let (set, ipv4) = (Ranges::new(vec![range]), (Address::from_v4(0).bits(), Address::from_v4(u32::MAX).bits()));
    // IPv4 addresses are kept among those of IPv6, whose wide networks must not take them in.
    Some(if range.0 < ipv4.0 { set.without(&Ranges::new(vec![ipv4])) } else { set })
}
