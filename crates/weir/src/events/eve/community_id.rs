//! Community ID, version 1 with seed 0: the name that Zeek, Suricata and Wireshark also give a connection.
//!
//! The specification is at <https://github.com/corelight/community-id-spec>.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha1_smol::Sha1;
use weir_wire::Tuple;

const SEED: u16 = 0;
/// The ICMP types that answer each other. Such a message has its counterpart's type in place of its code.
const ICMP_PAIRS: &[(u16, u16)] = &[(8, 0), (10, 9), (13, 14), (15, 16), (17, 18)];
const ICMPV6_PAIRS: &[(u16, u16)] = &[(128, 129), (130, 131), (133, 134), (135, 136), (139, 140), (144, 145)];

pub fn community_id(tuple: &Tuple) -> String {
    let (mut first, mut second) = ((tuple.src_ip(), tuple.src_port), (tuple.dst_ip(), tuple.dst_port));
    let mut two_way = true;
    if tuple.is_icmp() {
        match counterpart(tuple) {
            Some(kind) => second.1 = kind,
            None => two_way = false,
        }
    }
    if two_way && second < first {
        (first, second) = (second, first);
    }
    let mut hash = Sha1::from(SEED.to_be_bytes());
    for address in [first.0, second.0] {
        match address {
            IpAddr::V4(address) => hash.update(&address.octets()),
            IpAddr::V6(address) => hash.update(&address.octets()),
        }
    }
    hash.update(&[tuple.protocol, 0]);
    if tuple.has_ports() || tuple.is_icmp() {
        hash.update(&first.1.to_be_bytes());
        hash.update(&second.1.to_be_bytes());
    }
    let mut id = String::from("1:");
    BASE64_STANDARD.encode_string(hash.digest().bytes(), &mut id);
    id
}

fn counterpart(icmp: &Tuple) -> Option<u16> {
    let pairs = if icmp.v6 { ICMPV6_PAIRS } else { ICMP_PAIRS };
    pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]).find(|&(kind, _)| kind == icmp.src_port).map(|(_, other)| other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_published_ids() {
        let (host, router) = ("fe80::200:86ff:fe05:80da", "fe80::260:97ff:fe07:69ea");
        let (far_host, far_router) = ("3ffe:507:0:1:200:86ff:fe05:80da", "3ffe:507:0:1:260:97ff:fe07:69ea");
        for (protocol, src, src_port, dst, dst_port, id) in [
            (6, "128.232.110.120", 34855, "66.35.250.204", 80, "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
            (6, "66.35.250.204", 80, "128.232.110.120", 34855, "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
            (17, "192.168.1.52", 54585, "8.8.8.8", 53, "1:d/FP5EW3wiY1vCndhwleRRKHowQ="),
            (132, "192.168.170.56", 80, "192.168.170.8", 7, "1:jQgCxbku+pNGw8WPbEc/TS/uTpQ="),
            (46, "10.1.24.4", 0, "10.1.12.1", 0, "1:/nQI4Rh/TtY3mf0R2gJFBkVlgS4="),
            (1, "192.168.0.89", 8, "192.168.0.1", 0, "1:X0snYXpgwiv9TZtqg64sgzUn6Dk="),
            (1, "192.168.0.1", 0, "192.168.0.89", 20, "1:X0snYXpgwiv9TZtqg64sgzUn6Dk="),
            (1, "192.168.0.89", 20, "192.168.0.1", 1, "1:tz/fHIDUHs19NkixVVoOZywde+I="),
            (58, host, 135, router, 0, "1:dGHyGvjMfljg6Bppwm3bg0LO8TY="),
            (58, router, 136, host, 0, "1:dGHyGvjMfljg6Bppwm3bg0LO8TY="),
            (58, far_router, 3, far_host, 0, "1:NdobDX8PQNJbAyfkWxhtL2Pqp5w="),
            (58, far_host, 3, far_router, 0, "1:/OGBt9BN1ofenrmSPWYicpij2Vc="),
        ] {
            let (src, dst): (IpAddr, IpAddr) = (src.parse().unwrap(), dst.parse().unwrap());
            let tuple = Tuple { src: src.into(), dst: dst.into(), src_port, dst_port, protocol, v6: src.is_ipv6() };
            assert_eq!(community_id(&tuple), id, "{tuple}");
        }
    }
}
