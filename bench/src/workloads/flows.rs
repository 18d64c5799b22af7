//! The small rule sets. weir and Open vSwitch read the same text, except for the security actions.

use std::net::Ipv4Addr;

use super::acl::Acl;

pub const FORWARD: &str = "udp,nw_dst=198.19.0.0/16,actions=output:2\n";

/// Every detector but `sec_dpi`, with thresholds that the traffic does not reach. Ends in a comma.
pub const DETECTORS: &str = "sec_dos(mbps=900000,id=1),sec_anomaly(delta=900,id=1),\
    sec_vscan(ports=60000,time=5,by=src,id=1),sec_hscan(hosts=60000,time=5,by=src,id=1),\
    sec_session(invalid=1000,time=5,id=1),";

/// Clients may open connections, and servers only answer. `inspection` is actions for every packet that passes.
pub fn firewall(inspection: &str) -> String {
    format!(
        "table=0,ip,actions=ct(table=1)\n\
         table=1,priority=10,ip,ct_state=+trk+est,actions={inspection}output:2\n\
         table=1,priority=5,ip,ct_state=+trk+new,nw_src=198.18.0.0/16,actions={inspection}ct(commit),output:2\n"
    )
}

/// A SYN passes only as a new connection, and the rest only as an established one. A switch that forwards every
/// packet has therefore made a connection for every SYN.
pub fn strict_tcp(v6: bool) -> String {
    let tcp = if v6 { "tcp6" } else { "tcp" };
    format!(
        "table=0,{tcp},actions=ct(table=1)\n\
         table=1,{tcp},ct_state=+trk+est,tcp_flags=+ack,actions=output:2\n\
         table=1,{tcp},ct_state=+trk+new,tcp_flags=+syn-ack,actions=ct(commit),output:2\n"
    )
}

/// Joins ports 1 and 2, with `inspection` in both directions.
pub fn wire(inspection: &str) -> String {
    format!("in_port=1,actions={inspection}output:2\nin_port=2,actions={inspection}output:1\n")
}

/// A learning switch on which a new connection must pass the list, or else be TCP to `server`.
pub fn bridge_firewall(acl: &Acl, server: Ipv4Addr) -> String {
    let allow = "ct(commit),normal";
    format!(
        "table=0,arp,actions=normal\n\
         table=0,ip,actions=ct(table=1)\n\
         table=1,ip,ct_state=+trk+est,actions=normal\n\
         table=1,ip,ct_state=+trk+new,actions=goto_table:2\n\
         {}table=2,priority=0,tcp,nw_dst={server},actions={allow}\n",
        acl.flows_in(2, allow)
    )
}

/// [`bridge_firewall`] for a Linux bridge.
pub fn nftables_firewall(acl: &Acl, server: Ipv4Addr) -> String {
    format!(
        "table ip firewall {{\n\
         chain allowed {{\n{}ip daddr {server} ip protocol tcp accept\n}}\n\
         chain forward {{\n\
         type filter hook forward priority 0; policy drop\n\
         ct state established accept\n\
         ct state new goto allowed\n}}\n}}\n",
        acl.nftables()
    )
}
