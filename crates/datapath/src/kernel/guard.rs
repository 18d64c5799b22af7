//! Keeps strangers out of a switch's [tunnels](super::vxlan).
//!
//! Linux gives a VXLAN interface every packet that has its key, whoever has sent it and wherever it has come in. So an
//! nftables table drops and counts those that are not from the remote end, to the local one, on the interface that has
//! that. Like the interfaces, it outlives the daemon. Packets with other keys are left to whoever else uses the port.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use libc::{NF_ACCEPT, NF_DROP, NFT_PAYLOAD_NETWORK_HEADER as IP, NFT_PAYLOAD_TRANSPORT_HEADER as UDP};

use super::During;
use super::netlink::octets;
use super::nftables::{Table, commit, count, equals, load, load_bytes, verdict};
use super::vxlan::TunnelDevice;

const CHAIN: &str = "tunnels";
/// That of `raw`.
const PRIORITY: i32 = -300;
/// Where the destination port and the key lie, from the start of the UDP header.
const PORT_AT: i32 = 2;
const KEY_AT: i32 = 12;

type Rule = Vec<Vec<u8>>;

pub struct Guard {
    table: Table,
    /// What this process has last put there.
    rules: Vec<Rule>,
}

impl Guard {
    pub fn of(switch: &str) -> Self {
        Self { table: Table::of(switch, libc::NFPROTO_INET), rules: Vec::new() }
    }

    /// Makes it hold for just these, without a gap. It also mends a table that was deleted. Gives whether it had to
    /// change anything.
    pub fn cover(&mut self, tunnels: &[TunnelDevice]) -> io::Result<bool> {
        if tunnels.is_empty() {
            return self.table.remove();
        }
        let (table, rules) = (&self.table, rules(tunnels));
        if self.rules == rules && table.count_rules() == rules.len() {
            return Ok(false);
        }
        let mut changes = vec![
            table.request(libc::NFT_MSG_NEWTABLE, libc::NLM_F_CREATE),
            table.new_chain(CHAIN, libc::NF_INET_LOCAL_IN, PRIORITY),
            table.request(libc::NFT_MSG_DELRULE, 0),
        ];
        let stale = table.counters().into_keys().filter(|name| tunnels.iter().all(|one| one.name != *name));
        changes.extend(stale.map(|name| table.delete_counter(&name)));
        changes.extend(tunnels.iter().map(|one| table.new_counter(&one.name)));
        changes.extend(rules.iter().map(|steps| table.new_rule(CHAIN, steps)));
        commit(changes).during("add the nftables table that guards the tunnels (CONFIG_NF_TABLES_INET)")?;
        self.rules = rules;
        Ok(true)
    }

    /// The packets that it has dropped, by the name of the interface that they were meant for.
    pub fn dropped(&self) -> BTreeMap<String, u64> {
        self.table.counters()
    }
}

fn rules(tunnels: &[TunnelDevice]) -> Vec<Rule> {
    let mut rules = Vec::new();
    for one in tunnels {
        let keyed = [to_port(one.port), has(UDP, KEY_AT, &one.key.to_be_bytes()[1..])].concat();
        let (family, addresses_at) =
            if one.local.is_ipv6() { (libc::NFPROTO_IPV6, 8) } else { (libc::NFPROTO_IPV4, 12) };
        let (remote, local) = (octets(one.remote), octets(one.local));
        let genuine = [
            vec![load(libc::NFT_META_NFPROTO), equals(&[family as u8])],
            vec![load(libc::NFT_META_IIF), equals(&one.underlay.to_ne_bytes())],
            has(IP, addresses_at, &remote),
            has(IP, addresses_at + remote.len() as i32, &local),
        ];
        rules.push([keyed.clone(), genuine.concat(), vec![verdict(NF_ACCEPT)]].concat());
        rules.push([keyed, vec![count(&one.name), verdict(NF_DROP)]].concat());
    }
    // IPv6 is reassembled only after this hook, and a first fragment can end before the key.
    for port in tunnels.iter().filter(|one| one.local.is_ipv6()).map(|one| one.port).collect::<BTreeSet<_>>() {
        rules.push([to_port(port), vec![load_bytes(UDP, KEY_AT, 3), verdict(NF_ACCEPT)]].concat());
        rules.push([to_port(port), vec![verdict(NF_DROP)]].concat());
    }
    rules
}

fn to_port(port: u16) -> Rule {
    let udp = vec![load(libc::NFT_META_L4PROTO), equals(&[libc::IPPROTO_UDP as u8])];
    [udp, has(UDP, PORT_AT, &port.to_be_bytes())].concat()
}

fn has(header: i32, offset: i32, bytes: &[u8]) -> Rule {
    vec![load_bytes(header, offset, bytes.len()), equals(bytes)]
}
