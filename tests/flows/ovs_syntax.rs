//! A rule, and what `ovs-ofctl` makes of it, must compile to the same thing.

use std::process::Command;

use weir_engine::security::Files;
use weir_engine::{Entries, Rule};
use weir_openflow::show_rule;

use crate::{Desk, ovs_is_installed};

/// Conditions that go with any protocol.
const GENERAL: &str = "eth table=3 priority=0 priority=0x20,cookie=0xffffffffffffffe cookie=7,table=9,idle_timeout=0
    in_port=1 in_port=65279 in_port=LOCAL in_port=65534 metadata=5 metadata=0x10/0xf0 dl_src=1:2:3:a:B:c dl_src=*
    eth_dst=01:00:00:00:00:00/01:00:00:00:00:00 dl_dst=ff:ff:ff:ff:ff:ff/0:0:0:0:0:0 dl_vlan=0 dl_vlan=4095
    dl_vlan=0xffff dl_vlan=5,dl_vlan_pcp=3 dl_vlan_pcp=7,dl_vlan=5 dl_vlan_pcp=0 vlan_vid=0x1005 vlan_vid=0
    vlan_vid=0x1000/0x1000,vlan_pcp=2 vlan_vid=0x1010/0x1ff0 vlan_tci=0 vlan_tci=0/0x1000 vlan_tci=0/0x1fff
    vlan_tci=0x1000/0x1000 vlan_tci=0xb00a ct_state=+trk-new ct_state=est|trk ct_state=0x21/0x21 ct_state=-trk
    ct_state=+snat-dnat+rel-rpl-inv ct_zone=65535 ct_mark=1 ct_mark=0x100/0xf00 reg0=1 reg15=0x10/0xf0
    xreg1=0x100000002 xreg7=1/0x100000001 xxreg0=0x1000000020000000300000004 xxreg3=1/1 reg2=1,xreg1=0x100000002
    in_port=CONTROLLER tun_id=5 tunnel_id=0x10/0xf0 tun_src=10.0.0.0/8,tun_dst=1.2.3.4 pkt_mark=1/1 conj_id=7 ct_label=0x1/0x3
    reg0[0..3]=5,reg0[8]=1 NXM_NX_REG1[]=2 reg0=0x10/0xf0,xreg0[32]=1 dl_src[40]=1 vlan_vid[0..3]=1 in_port[]=65534
    idle_timeout=5,hard_timeout=65535 send_flow_rem";

const IP: &str = "nw_tos=184 ip_dscp=46 nw_ecn=1 ip_ecn=3 nw_ttl=255 nw_frag=no nw_frag=yes ip_frag=first
    nw_frag=not_later ct_state=+est,ct_nw_proto=6 ct_state=+trk-inv,ct_nw_proto=17,ct_tp_src=53,ct_tp_dst=0x400/0xfc00";
const IPV4: &str = "nw_src=10.0.0.1 ip_dst=10.1.2.3/8 nw_src=1.2.3.4/0 nw_dst=1.2.3.4/255.0.255.0 ip_src=1.2.3.4/31
    nw_dst=1.2.3.4/32 nw_src=010.0.0.1 ct_state=+new,ct_nw_src=10.0.0.0/24,ct_nw_dst=1.1.1.1";
const IPV6: &str = "ipv6_src=::1 ipv6_dst=2001:DB8::1/33 ipv6_src=::ffff:1.2.3.4/127 ipv6_dst=1::1/ffff::ffff
    ipv6_src=1::/0 ipv6_label=0xfffff ipv6_label=1/1 ct_state=+rpl,ct_ipv6_src=fd00::/8,ct_ipv6_dst=::2";
const PORTS: &str = "tp_src=0 tp_dst=65535 tp_dst=0x3e8/0xfff8 tp_src=1001/0xfff0 tcp_dst=80 udp_src=53 sctp_dst=9";
const TCP: &str = "tcp_flags=+syn-ack tcp_flags=syn|ack tcp_flags=0x12 tcp_flags=0/0x17 tcp_flags=+ns-[800]+cwr";
const ICMP: &str = "icmp_type=8 icmp_type=3,icmp_code=4 tp_src=3,tp_dst=1 icmpv6_type=1,icmpv6_code=0";
const DISCOVERY: &str = "icmp_type=135,nd_target=fe80::/10,nd_sll=1:1:1:1:1:1 icmp_type=136,nd_tll=2:2:2:2:2:2";
const ARP: &str = "arp_op=1 nw_proto=2 arp_spa=10.0.0.0/8 nw_src=1.1.1.1,nw_dst=2.2.2.0/24 arp_tpa=1.2.3.4
    arp_sha=1:2:3:4:5:6 arp_tha=0:0:0:0:0:1/0:0:0:0:0:ff";
const MPLS: &str = "mpls_label=1048575 mpls_tc=7 mpls_bos=1 mpls_bos=0 mpls_ttl=3";

const ACTIONS: &str = "drop 2 output:2,output=3,output(4) NORMAL flood all Local in_port output:in_port output:65531
    mod_dl_src:1:2:3:4:5:6,mod_dl_dst=a:b:c:d:e:f set_field:1:0:0:0:0:0/1:0:0:0:0:0->eth_dst set_field:5->in_port
    load:0x10203040506->NXM_OF_ETH_SRC[] load:1->NXM_OF_ETH_DST[40] load:3->eth_src[4..7] load:0->NXM_OF_IN_PORT[]
    set_field:5/7->metadata load:9->OXM_OF_METADATA[32..63] write_metadata:1/3 2,write_metadata:4,goto_table:20
    goto_table:254 resubmit(,0),2 resubmit(in_port,7) ct_clear push_mpls:0x8847,set_field:7->mpls_label,set_mpls_ttl(9)
    set_field:1->reg0 set_field:0x10/0xf0->reg15 load:3->NXM_NX_REG7[4..7] load:5->reg1[] set_field:0x100000002->xreg2
    load:1->OXM_OF_PKT_REG3[40] load:0xff->NXM_NX_XXREG1[60..67] set_field:1/1->xxreg3
    controller CONTROLLER:128 output:controller controller(max_len=5) controller(reason=no_match,id=3) controller(userdata=01.ff02)
    group:0 group:0xffffff00 set_queue:7,2,pop_queue enqueue:1:2 enqueue(LOCAL,3) enqueue:1q2 output:reg0 output:in_port[]
    output:NXM_NX_XXREG0[3..18] move:reg0[0..5]->reg1[26..31] move:NXM_OF_IN_PORT[]->reg0[0..15] move:in_port_oxm->reg0
    move:dl_src->dl_dst move:vlan_tci[13..15]->reg0[0..2] move:ct_label->xxreg0 push:reg0,push:ct_state[0..7],pop:in_port
    resubmit:3 resubmit(3,4) resubmit(local,0) clone() clone(mod_dl_src:1:2:3:4:5:6,clone(2),3),4 exit,2 note:01.0203.04.05.06
    conjunction(1,1/2),conjunction(4294967295,64/64),note:010203040506 set_tunnel:5 set_tunnel64:0x100000000
    set_field:1.2.3.4->tun_dst load:1->NXM_NX_PKT_MARK[4] move:tun_id[0..23]->reg0[0..23] learn()
    learn(table=9,priority=5,cookie=7,idle_timeout=1,hard_timeout=2,fin_idle_timeout=3,fin_hard_timeout=4,limit=5)
    learn(send_flow_rem,delete_learned,vlan_tci[0..11],dl_dst=dl_src,load:in_port->reg0[0..15],output:in_port)
    learn(in_port=LOCAL,reg0[4..7]=5,dl_src=1:2:3:4:5:6,eth_type=0x800,nw_proto=17,udp_dst=53,load:1->ip_dst[0..7])";
const INSTRUCTIONS: &str =
    "meter:1,2 meter:4294901760 clear_actions 2,clear_actions,write_actions(group:1,3),goto_table:9
    write_actions(set_queue:1,mod_dl_src:1:2:3:4:5:6,resubmit(,1),controller),write_metadata:1/1";
const TAG_ACTIONS: &str = "strip_vlan pop_vlan mod_vlan_vid:9 mod_vlan_pcp:5 set_vlan_vid:0 set_field:4101->vlan_vid
    move:vlan_vid->reg0[0..11] move:reg0[0..2]->vlan_pcp set_field:3->vlan_pcp load:5->NXM_OF_VLAN_TCI[0..3]";
const IP_ACTIONS: &str = "dec_ttl mod_nw_tos:32 mod_nw_ecn:2 mod_nw_ttl:9 set_field:46->ip_dscp set_field:8->nw_tos
    load:3->NXM_OF_IP_TOS[2..7] ct ct(table=1) ct(commit,force,zone=9,table=0) ct(nat) ct(commit,nat(src)) ct(table=2,nat())
    ct(commit,exec(set_field:1->ct_mark)) ct(commit,exec(load:1->NXM_NX_CT_MARK[3],set_field:0x10/0xf0->ct_mark))
    ct(zone=reg0[0..15]) ct(zone=NXM_NX_CT_ZONE[]) ct(commit,exec(move:reg0->ct_mark,load:1->ct_label[127]))
    ct(commit,exec(set_field:5->ct_label)) move:NXM_OF_IP_TOS[2..7]->reg0[0..5] push:nw_proto";
const IPV4_ACTIONS: &str = "mod_nw_src:1.2.3.4 set_field:1.2.3.4->ip_dst load:0xa->NXM_OF_IP_SRC[24..31]
    ct(commit,nat(src=1.2.3.4)) ct(commit,nat(dst=1.2.3.4-1.2.3.9:80)) ct(commit,nat(src=1.1.1.1:5-9,random,persistent))
    ct(commit,nat(src=1.1.1.1-1.1.1.1:5-5,hash)) ct(commit,nat(src=0.0.0.0))";
const IPV6_ACTIONS: &str = "set_field:fd00::1->ipv6_src load:0x1->NXM_NX_IPV6_DST[0..63] set_field:5->ipv6_label
    ct(commit,nat(src=fd00::1)) ct(commit,nat(src=[fd00::1]-[fd00::9]:1000-2000)) ct(commit,nat(dst=[::2]:80))
    ct(commit,nat(dst=::1-::5))";
const TCP_ACTIONS: &str = "mod_tp_src:1 mod_tp_dst:2 set_field:80->tcp_dst load:0x50->NXM_OF_TCP_SRC[]
    fin_timeout(idle_timeout=1,hard_timeout=2) move:tcp_src->tcp_dst learn(eth_type=0x800,nw_proto=17,udp_dst=tcp_src)";
const ARP_ACTIONS: &str = "set_field:2->arp_op load:0x2->NXM_OF_ARP_OP[] set_field:1.1.1.1->arp_spa
    load:0x1->NXM_NX_ARP_THA[] set_field:1:1:1:1:1:1->arp_sha move:NXM_OF_ARP_SPA[]->NXM_OF_ARP_TPA[]";
const MPLS_ACTIONS: &str = "pop_mpls:0x800 dec_mpls_ttl set_mpls_label:5 set_mpls_tc(2) set_field:3->mpls_tc";

/// Ways to name a protocol, with the conditions and the actions that suit it.
const PROTOCOLS: [(&str, &[&str], &[&str]); 14] = [
    ("eth dl_type=0x88cc", &[], &[]),
    ("dl_type=0x88cc", &[], &[INSTRUCTIONS]),
    ("ip,ct_state=+est", &[], &["resubmit(,4,ct) resubmit(2,4,ct)"]),
    ("dl_vlan=1", &[], &[TAG_ACTIONS]),
    ("ip ipv4 dl_type=2048 ip,nw_proto=47", &[IP, IPV4, "nw_frag=later"], &[IP_ACTIONS, IPV4_ACTIONS]),
    ("ipv6 ip6 eth_type=0x86dd,ip_proto=50", &[IP, IPV6], &[IP_ACTIONS, IPV6_ACTIONS]),
    ("tcp ip,nw_proto=6 tcp,ip", &[IP, IPV4, PORTS, TCP], &[IP_ACTIONS, IPV4_ACTIONS, TCP_ACTIONS]),
    ("tcp6", &[IP, IPV6, PORTS, TCP], &[IPV6_ACTIONS, TCP_ACTIONS]),
    ("udp udp6", &[PORTS], &["mod_tp_dst:53 set_field:53->udp_src load:1->udp_dst[3] move:udp_src->udp_dst"]),
    ("sctp sctp6", &[PORTS], &["set_field:9->sctp_dst push:sctp_src"]),
    ("icmp", &[ICMP, IPV4], &["set_field:0->icmp_type load:1->NXM_OF_ICMP_CODE[]"]),
    ("icmp6", &[ICMP, IPV6, DISCOVERY], &["set_field:129->icmpv6_type pop:icmpv6_code"]),
    ("arp rarp", &[ARP], &[ARP_ACTIONS]),
    ("mpls mplsm", &[MPLS], &[MPLS_ACTIONS]),
];

/// Open vSwitch refuses each of these.
const WRONG: &str = "ip priority=65536,actions=2 table=1x,actions=2 TCP,actions=2 tcp,tp_dst=65536,actions=2
    tcp,tp_dst=-1,actions=2 ip,nw_src=1.2.3,actions=2 ip,nw_src=1.2.3.4/33,actions=2
    ipv6,ipv6_src=::1/129,actions=2 dl_src=1:2:3:4:5,actions=2 ip,nw_ttl=5/1,actions=2 ip,nw_frag=1,actions=2
    tcp,tcp_flags=+syn-syn,actions=2 ct_state=+foo,actions=2 actions=drop,2 actions=2,drop actions=goto_table:1,2
    table=2,actions=goto_table:2 actions=write_metadata:1,2 actions=output:70000 actions=ct(table=1) ip,actions=ct(force)
    ip,actions=ct(nat(src=1.1.1.1)) ip,actions=ct(exec(set_field:1->ct_mark)) ip,actions=ct(commit,nat(src=::1))
    ip,actions=ct(commit,nat(random)) ip,actions=ct(commit,nat(src=1.1.1.1,hash,random)) ip,actions=set_field:1->ct_mark
    ip,actions=ct(commit,nat(src=1.1.1.2-1.1.1.1)) ip,actions=ct(commit,exec(output:1)) ip,ct_state=+inv,actions=ct(commit)
    actions=set_field:1.1.1.1->nw_src udp,actions=set_field:1->tp_dst actions=set_field:5->vlan_vid
    actions=load:256->NXM_OF_ETH_SRC[0..7] actions=load:1->NXM_OF_ETH_SRC[48]
    reg16=1,actions=2 actions=set_field:1->xreg8 actions=load:1->reg0[32] actions=mod_vlan_vid:4096 actions=mod_vlan_pcp:8 ip,actions=mod_nw_tos:1 actions=push_vlan:0x800
    ip,actions=mod_nw_src:1.0.0.0/8 mpls,actions=pop_mpls:0x800,set_field:1->mpls_label
    actions=push_vlan:0x8100,set_field:1->vlan_vid actions=2,meter:1 actions=meter:1,meter:2 actions=meter:0 actions=group:all
    actions=write_actions(2),clear_actions actions=write_actions(2),3 actions=write_actions(learn()) actions=clone(meter:1)
    actions=write_actions(goto_table:1) actions=write_actions(set_field:1.1.1.1->ip_src) actions=clone(goto_table:1)
    actions=conjunction(1,1/2),2 actions=conjunction(1,3/2) actions=conjunction(1,1/1) actions=conjunction(1,1/65)
    actions=note:1 actions=push:ip_src actions=move:reg0->dl_src actions=resubmit(,) actions=resubmit(,4,ct) actions=reg0
    ip,actions=ct(zone=reg0) ip,actions=ct(commit,exec(move:ct_mark->reg0)) actions=move:reg0->ct_mark actions=learn(ip_src)
    ip,actions=learn(ip_src) actions=learn(table=255) actions=learn(reg0=1/1) actions=learn(reg0=dl_src) actions=learn(ip)
    in_port[0..3]=1,actions=2 reg0[0..3]=16,actions=2 NXM_NX_REG0=5,actions=2 idle_timeout=65536,actions=2";

const GROUPS: &str = "group_id=0,type=all type=all,group_id=1,bucket=2,bucket=actions=drop,bucket=mod_nw_dst:1.1.1.1,3
    group_id=2,type=select,bucket=weight:5,actions=2,bucket=bucket_id:7,3,bucket=weight=0,watch_port=1,group:1
    group_id=3,type=indirect,bucket=actions=load:1->reg0[3],set_field:53->udp_dst,ct(commit,table=1,nat(dst=1.1.1.1))
    group_id=4,type=ff,bucket=watch_port:2,local,bucket=watch_port:any,watch_group:1,resubmit(,1)
    group_id=5,type=fast_failover,bucket=watch_port:1,controller";
const WRONG_GROUPS: &str = "type=all group_id=1 group_id=1,type=some group_id=1,type=indirect group_id=1,type=all,bucket=
    group_id=1,type=indirect,bucket=1,bucket=2 group_id=1,type=all,bucket=weight:5,2 group_id=1,type=ff,bucket=2
    group_id=1,type=all,bucket=watch_port:1,2 group_id=1,type=all,bucket=goto_table:1 group_id=1,type=all,bucket=meter:1";

fn words<'a>(lists: &[&'a str]) -> Vec<&'a str> {
    lists.iter().flat_map(|list| list.split_whitespace()).collect()
}

pub fn rules() -> Vec<String> {
    let mut rules = Vec::new();
    for (protocols, conditions, actions) in PROTOCOLS {
        for protocol in words(&[protocols]) {
            let general =
                words(&[GENERAL]).into_iter().filter(|_| !protocol.contains("vlan") && !protocol.contains("ct_"));
            let conditions = general.chain(words(conditions));
            rules.extend(conditions.map(|condition| format!("{condition},{protocol},actions=2")));
            let actions = words(&[ACTIONS]).into_iter().chain(words(actions));
            rules.extend(actions.map(|actions| format!("{protocol} actions={actions}")));
        }
    }
    rules
}

fn entries(text: &str) -> Result<Entries, weir_openflow::Errors> {
    weir_openflow::parse_flows("rules", text, &[], &mut Files::new(|_| Err(String::new())), &Default::default())
}

pub fn compile(text: &str) -> Vec<Rule> {
    entries(text).unwrap_or_else(|errors| panic!("{errors}")).rules
}

#[track_caller]
fn assert_same(ours: &[Rule], theirs: &[Rule], version: &str) {
    assert_eq!(ours.len(), theirs.len());
    let differ = |(a, b): &(&Rule, &Rule)| {
        (a.identity(), a.cookie, a.life, &a.actions) != (b.identity(), b.cookie, b.life, &b.actions)
    };
    let different: Vec<_> = ours.iter().zip(theirs).filter(differ).map(|(a, b)| (&a.text, &b.text)).collect();
    assert!(different.is_empty(), "{version}: {different:#?}");
}

/// The rules as Open vSwitch prints them after encoding and decoding them, or what it has against them.
fn normalised(rules: &str, version: &str) -> Result<String, String> {
    let desk = Desk::new(rules);
    let output =
        Command::new("ovs-ofctl").args(["-O", version, "parse-flows"]).arg(desk.path("f.flows")).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    if !output.status.success() || printed.contains("decode error") {
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    Ok(printed
        .lines()
        .filter_map(|line| Some(format!("{}\n", line.split_once(": ADD ")?.1)))
        .collect::<String>()
        // How it prints a rule that names no table. The switch puts such a rule in the first.
        .replace("table:255 ", "")
        .replace("idle:", "idle_timeout=")
        .replace("hard:", "hard_timeout="))
}

#[test]
fn rules_mean_what_they_mean_to_open_vswitch() {
    if !ovs_is_installed() {
        return;
    }
    for version in ["OpenFlow10", "OpenFlow13", "OpenFlow15"] {
        let mut rules = rules();
        // For OpenFlow 1.0, Open vSwitch cannot read back the first, loses the mask of the second, and splits the others.
        let lossy = ["write_metadata:4,goto_table", ":0->eth_dst", "->ipv6_src", "5->ct_label"];
        rules.retain(|rule| version != "OpenFlow10" || !lossy.iter().any(|part| rule.contains(part)));
        // It has no instructions either.
        rules.retain(|rule| version != "OpenFlow10" || !words(&[INSTRUCTIONS]).iter().any(|part| rule.ends_with(part)));
        let rules = rules.join("\n");
        assert_same(&compile(&rules), &compile(&normalised(&rules, version).unwrap()), version);
    }
}

#[test]
fn open_vswitch_reads_what_weir_prints() {
    if !ovs_is_installed() {
        return;
    }
    let rules = compile(&rules().join("\n"));
    let printed = rules.iter().map(show_rule).collect::<Vec<_>>().join("\n");
    assert_same(&rules, &compile(&printed), "weir");
    assert_same(&rules, &compile(&normalised(&printed, "OpenFlow15").unwrap()), "OpenFlow15");
}

/// As Open vSwitch prints it after encoding and decoding it.
fn normalised_group(group: &str) -> Option<String> {
    let output = Command::new("ovs-ofctl").args(["-O", "OpenFlow13", "parse-group", group]).output().unwrap();
    Some(String::from_utf8(output.stdout).unwrap().split_once(" ADD ")?.1.into())
}

#[test]
fn groups_mean_what_they_mean_to_open_vswitch() {
    if !ovs_is_installed() {
        return;
    }
    let ours = |group: &str| entries(&format!("group add {group}")).map(|entries| entries.groups);
    for group in words(&[GROUPS]) {
        assert_eq!(ours(group).unwrap(), ours(&normalised_group(group).expect(group)).unwrap(), "{group}");
    }
    for group in words(&[WRONG_GROUPS]) {
        assert!(ours(group).is_err() && normalised_group(group).is_none(), "one of the two takes {group}");
    }
}

#[test]
fn what_open_vswitch_refuses_is_refused() {
    if !ovs_is_installed() {
        return;
    }
    let mut taken = words(&[WRONG]);
    taken.retain(|rule| normalised(rule, "OpenFlow13").is_ok() || entries(rule).is_ok());
    assert!(taken.is_empty(), "one of the two takes {taken:#?}");
}
