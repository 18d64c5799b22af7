//! What Open vSwitch has and weir lacks, so that it is refused as that and not as a misspelling.

use super::error::{Fault, quoted};

/// A feature, and its names. A name that ends in `*` stands for all that begin so.
type Features = [(&'static str, &'static str)];

const FIELDS: &Features = &[
    ("registers beyond reg15, xreg7 and xxreg3", "reg* xreg* xxreg* NXM_NX_REG* NXM_NX_XXREG* OXM_OF_PKT_REG*"),
    ("fields of tunnels but tun_id, tun_src and tun_dst", "tun_* NXM_NX_TUN_* NXOXM_ET_*"),
    ("match on the queue", "skb_priority"),
    ("match on the action set", "actset_output ONFOXM_ET_ACTSET_OUTPUT OXM_OF_ACTSET_OUTPUT"),
    ("packets other than Ethernet", "packet_type OXM_OF_PACKET_TYPE"),
    ("service headers", "nsh_* nsp nsi nshc* NXOXM_NSH_*"),
    ("datapath fields", "recirc_id dp_hash NXM_NX_RECIRC_ID NXM_NX_DP_HASH"),
    ("match on these parts of neighbour discovery", "nd_reserved nd_options_type ERICOXM_OF_ICMPV6_ND_*"),
    ("commands but `add`", "modify modify_strict delete delete_strict add_or_mod insert_bucket remove_bucket"),
    ("choice of rules by their actions", "out_group"),
    ("choice of how a bucket is selected", "selection_method selection_method_param fields"),
];

const ACTIONS: &Features = &[
    ("options of tunnels", "delete_field"),
    ("encapsulation but by ports", "encap decap dec_nsh_ttl"),
    ("choice among links but by groups", "bundle bundle_load multipath"),
    ("sampling", "sample"),
    ("test of a packet's length", "check_pkt_larger"),
];

pub fn field(name: &str) -> Option<Box<Fault<'_>>> {
    refuse(name, FIELDS, name)
}

pub fn action(name: &str) -> Option<Box<Fault<'_>>> {
    refuse(name, ACTIONS, &name.to_ascii_lowercase())
}

fn refuse<'a>(written: &'a str, features: &Features, name: &str) -> Option<Box<Fault<'a>>> {
    let covers = |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start));
    let (feature, _) = features.iter().find(|(_, names)| names.split(' ').any(covers))?;
    Some(Fault::new(written, format!("{} is not supported: weir has no {feature}", quoted(written))))
}
