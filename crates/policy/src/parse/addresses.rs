//! IP and MAC addresses, and sets of them.

use std::net::IpAddr;

use ipnet::IpNet;
use weir_openflow::{Fault, Parsed, quoted};
use weir_wire::build::Mac;
use weir_wire::mac;

use super::node::{ascending, number};
use crate::{Axis, Ranges};

const MAC_BITS: u32 = 48;
const MAC_SEPARATORS: [char; 4] = [':', '-', '.', ' '];

/// It is meant as one, and cannot be a name.
pub fn looks_like_address(text: &str) -> bool {
    let is_numeric = |byte: u8| byte.is_ascii_digit() || b"./-* ".contains(&byte);
    text.contains(':') || text.contains('.') && text.bytes().all(is_numeric)
}

pub fn address(text: &str) -> Parsed<'_, IpAddr> {
    let text = text.trim();
    text.parse().map(|address: IpAddr| address.to_canonical()).map_err(|_| {
        let fault = Fault::expected(text, "an IP address");
        match text {
            _ if text.contains('/') => fault.help("write one address here, without a prefix length"),
            _ if text.contains('*') => fault.help("write a prefix, such as 10.1.0.0/16"),
            _ if text.contains([',', ' ']) => fault.help("put several in a list: [10.0.0.1, 10.0.0.2]"),
            _ if mac(text).is_ok() => fault.help("a MAC address goes behind `mac:`"),
            _ if !text.contains(':') && text.split('.').any(|part| part.len() > 1 && part.starts_with('0')) => {
                fault.help("leave out leading zeros, which some programs read as octal")
            }
            _ => fault,
        }
    })
}

/// A host on a network could have it.
pub fn is_unicast(address: IpAddr) -> bool {
    weir_wire::is_unicast(address) && !address.is_loopback()
}

pub fn unicast(text: &str) -> Parsed<'_, IpAddr> {
    match address(text)? {
        address if is_unicast(address) => Ok(address),
        address => Err(Fault::new(text, format!("no host on a network has the address {address}"))),
    }
}

/// An address, a prefix, or a range such as `10.0.0.1-10.0.0.9`.
pub fn addresses(text: &str) -> Parsed<'_, Ranges> {
    if text.contains('/') {
        return prefix(text).map(Axis::prefix);
    }
    let Some((first, last)) = text.split_once('-').filter(|(first, _)| looks_like_address(first)) else {
        return Ok(Ranges::one(Axis::address(address(text)?)));
    };
    let (first, last) = (address(first)?, address(last)?);
    if first.is_ipv4() != last.is_ipv4() {
        return Err(Fault::new(text, "a range cannot go from one version of IP to the other"));
    }
    let all = Ranges::from(ascending(text, Axis::address(first), Axis::address(last))?);
    Ok(if first.is_ipv4() { all } else { all.without(&Axis::ipv4()) })
}

/// An address with the length or the netmask of its subnet.
pub fn on_subnet(text: &str) -> Parsed<'_, IpNet> {
    let (first, length) = text.split_once('/').ok_or_else(|| Fault::expected(text, "a prefix such as 10.1.0.0/16"))?;
    let first = address(first)?;
    let net = match length.trim().parse::<IpAddr>() {
        Ok(mask) if mask.is_ipv4() == first.is_ipv4() => IpNet::with_netmask(first, mask),
        _ => IpNet::new(first, number(length, "a prefix length", 0..=if first.is_ipv4() { 32 } else { 128 })? as u8),
    };
    net.map_err(|_| Fault::new(length, "the netmask has a gap"))
}

/// With a length or a netmask.
pub fn prefix(text: &str) -> Parsed<'_, IpNet> {
    let net = on_subnet(text)?;
    let first = net.addr();
    if net.network() != first {
        let fault = Fault::new(text, format!("{} has bits set beyond its prefix", quoted(text)));
        return Err(fault.help(format!("write {} for the network, or {first} for the host", net.trunc())));
    }
    Ok(net)
}

pub fn mac(text: &str) -> Parsed<'_, u64> {
    match leading_bits(text) {
        Some((value, MAC_BITS)) => Ok(value),
        _ => Err(Fault::expected(text, "a MAC address such as 02:00:00:00:00:01")),
    }
}

/// That of one station. `whose` is a noun with its article.
pub fn own_mac<'a>(text: &'a str, whose: &str) -> Parsed<'a, Mac> {
    let address = mac::from_bits(mac(text)?);
    let is_one_station = mac::is_unicast(address) && address != [0; 6];
    is_one_station.then_some(address).ok_or_else(|| Fault::expected(text, &format!("the MAC address of {whose}")))
}

/// As a policy writes it.
pub fn mac_name(bits: u64) -> String {
    mac::text(mac::from_bits(bits))
}

/// An address, or all that begin alike: `aa:bb:cc:*` or `aa:bb:cc:00:00:00/24`.
pub fn macs(text: &str) -> Parsed<'_, Ranges> {
    let (written, length) = text.split_once('/').map_or((text, None), |(written, length)| (written, Some(length)));
    let refusal = || Fault::expected(text, "a MAC address such as 02:00:00:00:00:01, or a prefix such as 02:00:00:*");
    let digits = written.trim_end_matches(|last| last == '*' || MAC_SEPARATORS.contains(&last));
    let (first, bits) = leading_bits(digits).ok_or_else(refusal)?;
    let length = match length {
        Some(length) => number(length, "a prefix length", 0..=bits)?,
        None if bits == MAC_BITS || written.ends_with('*') => bits,
        None => return Err(refusal()),
    };
    let open = (1 << (MAC_BITS - length)) - 1;
    if first & open != 0 {
        return Err(Fault::new(text, format!("{} has bits set beyond its prefix", quoted(text))));
    }
    Ok((first.into()..=(first | open).into()).into())
}

/// The start of a MAC address, in groups of 2, 4, 6 or 12 digits, and how many bits of it are written.
fn leading_bits(text: &str) -> Option<(u64, u32)> {
    let groups: Vec<&str> = text.split(MAC_SEPARATORS).collect();
    let width = groups.first()?.len();
    // Only a whole address may leave out an octet's leading zero: `aa:b*` is 12 bits.
    let is_octets = groups.len() == 6 && groups.iter().all(|group| (1..=2).contains(&group.len()));
    let (last, others) = groups.split_last()?;
    let is_even = others.iter().all(|group| group.len() == width) && (1..=width).contains(&last.len());
    if !is_octets && !(is_even && (others.is_empty() || matches!(width, 2 | 4 | 6))) {
        return None;
    }
    let digits: String = groups.iter().map(|group| format!("{group:0>0$}", if is_octets { 2 } else { 0 })).collect();
    let bits = u32::try_from(digits.len() * 4).ok().filter(|&bits| bits <= MAC_BITS && !digits.starts_with('+'))?;
    Some((u64::from_str_radix(&digits, 16).ok()? << (MAC_BITS - bits), bits))
}
