//! What an address says of its host, and short ways to write many.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;

use crate::reading::MARTIANS;
use crate::{Axis, Ranges};

/// What is not on the internet.
pub const PRIVATE: [&str; 12] = [
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "100.64.0.0/10",
    "169.254.0.0/16",
    "0.0.0.0/8",
    "127.0.0.0/8",
    "224.0.0.0/3",
    "::/127",
    "fc00::/7",
    "fe80::/10",
    "ff00::/8",
];
/// So many addresses, each within [`MAX_GAP`] of the next, are a pool if they fill a quarter of it.
const POOL: usize = 8;
const MAX_GAP: u128 = 32;

pub fn is_private(address: IpAddr) -> bool {
    static ALL: LazyLock<Ranges> = LazyLock::new(|| crate::reading::prefixes(&PRIVATE));
    ALL.contains(Axis::address(address))
}

pub fn can_send(address: IpAddr) -> bool {
    address == address.to_canonical() && !MARTIANS.contains(Axis::address(address))
}

/// A multicast address, or one that looks like a subnet's broadcast.
pub fn is_for_many(address: IpAddr) -> bool {
    address.is_multicast() || matches!(address, IpAddr::V4(address) if address.octets()[3] == 255)
}

/// The usual size of a subnet.
pub fn subnet(address: IpAddr) -> IpNet {
    around(address, 24, 64)
}

pub fn around(address: IpAddr, bits_v4: u8, bits_v6: u8) -> IpNet {
    IpNet::new(address, if address.is_ipv4() { bits_v4 } else { bits_v6 }).map_or(address.into(), |net| net.trunc())
}

/// These addresses and no others.
pub fn exactly(members: impl IntoIterator<Item = IpAddr>) -> Vec<String> {
    let ranges: Ranges = members.into_iter().map(Axis::address).map(|value| value..=value).collect();
    let written = ranges.iter().flat_map(|range| match [*range.start(), *range.end()].map(Axis::to_address) {
        [first, last] if range.end() - range.start() > 1 && first.is_ipv4() == last.is_ipv4() => {
            vec![format!("{first}-{last}")]
        }
        _ => range.map(|value| Axis::to_address(value).to_string()).collect(),
    });
    written.collect()
}

/// These addresses, with the gaps of a pool that they fill densely. None of the other `hosts` is among them. Clients
/// that make up their IPv6 addresses, and so will have others tomorrow, get their subnet if `may_move`.
pub fn loosely(members: &[IpAddr], hosts: &BTreeSet<IpAddr>, may_move: bool) -> Vec<String> {
    let is_clear = |first: IpAddr, last: IpAddr| hosts.range(first..=last).all(|it| members.binary_search(it).is_ok());
    let is_made_up = |address: &IpAddr| address.is_ipv6() && Axis::address(*address) as u64 >> 32 != 0;
    let are_close = |one: &IpAddr, next: &IpAddr| match one.is_ipv4() == next.is_ipv4() {
        true if is_made_up(one) && is_made_up(next) => subnet(*one) == subnet(*next),
        is_alike => is_alike && Axis::address(*next) - Axis::address(*one) <= MAX_GAP && is_clear(*one, *next),
    };
    let (mut written, mut single) = (Vec::new(), Vec::new());
    for run in members.chunk_by(are_close) {
        let (first, last) = (run[0], run[run.len() - 1]);
        let (low, high, room) = (Axis::address(first), Axis::address(last), run.len() as u128);
        let open = if is_made_up(&first) { 64 } else { (128 - (low ^ high).leading_zeros()).min(32) as u8 };
        let net = around(first, 32u8.saturating_sub(open), 128 - open);
        let is_pool = run.len() >= POOL && high - low < 4 * room;
        let fits = if is_made_up(&first) { may_move } else { is_pool && 1 << open <= 4 * room };
        if fits && net.contains(&last) && is_clear(net.network(), net.broadcast()) {
            written.push(net.to_string());
        } else if is_pool && is_clear(first, last) {
            written.push(format!("{first}-{last}"));
        } else {
            single.extend(run);
        }
    }
    written.extend(exactly(single));
    written
}
