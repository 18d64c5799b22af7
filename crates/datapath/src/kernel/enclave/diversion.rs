//! The nftables rules that give the hosts' TCP to the proxy.

use std::io;
use std::net::SocketAddr;

use libc::{NFT_META_IIF, NFT_META_L4PROTO, NFT_REG_1, NFT_REG_2};

use crate::kernel::netlink::{attribute, octets};
use crate::kernel::nftables::{Table, commit, equals, load, number, step, verdict};

const CHAIN: &str = "prerouting";

/// `tproxy` gives a packet to its connection's socket, or else to the listener. What neither takes is dropped, so a host
/// cannot reach the port on which other gateways call.
pub fn install(hosts: u32, listeners: &[SocketAddr]) -> io::Result<()> {
    let table = Table::of("proxy", libc::NFPROTO_INET);
    let is_hosts_tcp =
        [load(NFT_META_IIF), equals(&hosts.to_ne_bytes()), load(NFT_META_L4PROTO), equals(&[libc::IPPROTO_TCP as u8])];
    let rule = |steps: &[Vec<u8>]| table.new_rule(CHAIN, &[&is_hosts_tcp, steps].concat());
    let mut changes = vec![
        table.request(libc::NFT_MSG_NEWTABLE, libc::NLM_F_CREATE),
        table.new_chain(CHAIN, libc::NF_INET_PRE_ROUTING, libc::NF_IP_PRI_MANGLE),
    ];
    changes.extend(listeners.iter().map(|listener| {
        // The step fails the rule for a packet of the other version.
        let family = if listener.is_ipv4() { libc::NFPROTO_IPV4 } else { libc::NFPROTO_IPV6 };
        rule(&[
            put(NFT_REG_1, &octets(listener.ip())),
            put(NFT_REG_2, &listener.port().to_be_bytes()),
            step("tproxy", &[number(1, family), number(2, NFT_REG_1), number(3, NFT_REG_2)]),
            verdict(libc::NF_ACCEPT),
        ])
    }));
    changes.push(rule(&[verdict(libc::NF_DROP)]));
    commit(changes)
}

fn put(register: i32, value: &[u8]) -> Vec<u8> {
    step("immediate", &[number(1, register), attribute(2, &attribute(1, value))])
}
