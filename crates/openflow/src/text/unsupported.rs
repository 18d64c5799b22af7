//! What Open vSwitch has and weir lacks, so that it is refused as that and not as a misspelling.

use super::error::{Fault, quoted};

/// A feature, and its names. A name that ends in `*` stands for all that begin so.
type Features = [(&'static str, &'static str)];

const FIELDS: &Features = &[
    ("registers beyond reg15, xreg7 and xxreg3", "reg* xreg* xxreg* NXM_NX_REG* NXM_NX_XXREG* OXM_OF_PKT_REG*"),
    ("tunnels", "tun_* tunnel_id NXM_NX_TUN_* OXM_OF_TUNNEL_ID NXOXM_ET_*"),
    ("conjunctive matches", "conj_id"),
    ("connection labels", "ct_label NXM_NX_CT_LABEL"),
    ("kernel packet marks", "pkt_mark skb_priority NXM_NX_PKT_MARK"),
    ("action sets", "actset_output"),
    ("packets other than Ethernet", "packet_type"),
    ("service headers", "nsh_* nsp nsi nshc* NXOXM_NSH_*"),
    ("datapath fields", "recirc_id dp_hash"),
    ("match on these parts of neighbour discovery", "nd_reserved nd_options_type"),
    ("check for overlapping rules", "check_overlap"),
    ("commands but `add`", "modify modify_strict delete delete_strict out_group"),
];

const ACTIONS: &Features = &[
    ("controller", "controller"),
    ("groups", "group"),
    ("meters", "meter"),
    ("queues", "enqueue set_queue pop_queue"),
    ("conjunctive matches", "conjunction"),
    ("rules that add or change rules", "learn fin_timeout"),
    ("copying between fields", "move copy_field push pop delete_field"),
    ("action sets", "write_actions clear_actions"),
    ("tunnels", "set_tunnel set_tunnel64"),
    ("encapsulation", "encap decap dec_nsh_ttl"),
    ("choice among links", "bundle bundle_load multipath"),
    ("sampling", "sample"),
    ("such action", "clone exit note check_pkt_larger"),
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
