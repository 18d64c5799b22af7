//! The same rules and frames go through a real Open vSwitch and through weir. The same bytes must come out.

use std::collections::BTreeSet;

use anyhow::Result;
use weir_lab::{Lab, Ovs, needs_root, output_of, wait_until};
use weir_wire::build::{BROADCAST, ethernet};

use crate::{Desk, ovs_is_installed};

/// At most the 32 that Open vSwitch takes from a port at once.
const PACKETS: &str =
    "tcp,tp_dst=80,tcp_flags=syn tcp,tcp_flags=fin|ack|ns,nw_tos=184,nw_ecn=1,nw_dst=10.1.2.3 udp,tp_dst=53,nw_ttl=1
    udp,nw_ttl=2,dl_dst=ff:ff:ff:ff:ff:ff sctp icmp icmp,icmp_type=3,icmp_code=4 ip,nw_proto=47
    tcp6,tp_dst=80,ipv6_label=5,nw_tos=32 udp6,tp_dst=1030,nw_ecn=3,nw_ttl=1 sctp6 icmp6,ipv6_dst=fd00::1
    icmp6,icmp_type=135,nd_sll=2:0:0:0:0:7 icmp6,icmp_type=136,nd_target=fe80::1,nd_tll=2:0:0:0:0:8
    arp arp,arp_op=2,arp_spa=10.1.2.3 rarp,arp_op=3 dl_type=0x88cc dl_type=0x5ff
    tcp,dl_vlan=5,tp_dst=80 udp6,dl_vlan=0,dl_vlan_pcp=3 arp,dl_vlan=4095,dl_vlan_pcp=7
    mpls,mpls_label=5,mpls_tc=2 mplsm,mpls_bos=0,mpls_ttl=1 mpls,dl_vlan=5";

/// Each sends on the frames that it matches.
const MATCHES: &str = "in_port=1 dl_dst=1:0:0:0:0:0/1:0:0:0:0:0 dl_type=0x88cc dl_type=0x5ff dl_vlan=5 dl_vlan=0
    dl_vlan=0xffff dl_vlan_pcp=0 vlan_vid=0x1fff vlan_tci=0/0xfff vlan_tci=0x1000/0x1000 ip ipv6 rarp tcp,tp_dst=80
    udp6,tp_dst=0x400/0xfc00 sctp,tp_dst=9 sctp6 ip,nw_dst=10.0.0.0/8 ip,nw_tos=184 ipv6,ip_dscp=8 ip,nw_ecn=1 ipv6,nw_ecn=3
    ip,nw_ttl=2 ipv6,nw_ttl=1 ip,nw_frag=no tcp,tcp_flags=+syn-ack tcp,tcp_flags=+ns icmp,icmp_type=8 icmp,tp_dst=4
    icmp6,icmp_type=128 ipv6,ipv6_dst=fd00::/8 ipv6,ipv6_label=5 icmp6,icmp_type=135,nd_sll=2:0:0:0:0:7
    icmp6,icmp_type=136,nd_target=fe80::/10,nd_tll=2:0:0:0:0:8 arp,nw_src=10.1.2.3 arp,nw_proto=1 arp,arp_tha=0:0:0:0:0:0
    mpls,mpls_label=5 mpls,mpls_tc=2 mplsm,mpls_bos=0 mplsm,mpls_ttl=1 ct_state=-trk metadata=0";

/// A flow file on each line, with `;` between its rules.
const FILES: &str = "\
    actions=mod_dl_src:2:1:1:1:1:1,2,load:5->NXM_OF_ETH_DST[0..3],2
    actions=mod_vlan_vid:9,2
    actions=mod_vlan_pcp:5,2
    actions=strip_vlan,2
    actions=set_field:0x3007->vlan_tci,2
    actions=load:0->NXM_OF_VLAN_TCI[],2
    actions=mod_nw_src:10.9.8.7,mod_nw_dst:255.255.0.0,2
    ip,actions=mod_nw_tos:40,mod_nw_ecn:2,mod_nw_ttl:200,2; ipv6,actions=mod_nw_tos:40,mod_nw_ecn:2,mod_nw_ttl:200,2
    actions=dec_ttl,2
    actions=resubmit(,1),mod_dl_src:2:1:1:1:1:1,2; table=1,actions=dec_ttl,2
    tcp,actions=mod_tp_src:1,2; udp,actions=mod_tp_dst:2,2; sctp,actions=mod_tp_src:3,2; arp,actions=mod_tp_src:4,2
    tcp6,actions=mod_tp_dst:1,2; udp6,actions=mod_tp_src:2,2; sctp6,actions=mod_tp_dst:3,2
    ip,actions=load:0xa->NXM_OF_IP_SRC[24..31],load:1->NXM_OF_IP_TOS[7],2
    ipv6,actions=set_field:fd00::7->ipv6_src,load:9->NXM_NX_IPV6_DST[64..79],set_field:0xabcde->ipv6_label,2
    icmp,actions=set_field:0->icmp_type,set_field:1->icmp_code,2; icmp6,icmp_type=128,actions=set_field:129->icmpv6_type,2
    icmp6,icmp_type=135,actions=set_field:fd00::9->nd_target,set_field:2:2:2:2:2:2->nd_sll,2
    icmp6,icmp_type=136,actions=set_field:2:2:2:2:2:2->nd_tll,2
    arp,actions=set_field:2->arp_op,set_field:1.1.1.1->arp_spa,set_field:2.2.2.2->arp_tpa,set_field:2:3:3:3:3:3->arp_sha,2
    actions=push_mpls:0x8847,2
    mpls,actions=push_mpls:0x8847,2
    ip,actions=push_mpls:0x8848,set_field:77->mpls_label,set_mpls_tc(5),2
    actions=dec_mpls_ttl,2
    actions=set_mpls_ttl(9),set_mpls_label(8),2
    mpls,actions=pop_mpls:0x800,goto_table:1; mplsm,actions=pop_mpls:0x8847,2; table=1,ip,nw_proto=253,actions=dec_ttl,2
    actions=mod_nw_dst:10.0.0.1,goto_table:1; table=1,ip,nw_dst=10.0.0.1,actions=2
    tcp,actions=set_field:6/3->metadata,goto_table:1; udp,actions=goto_table:1; table=1,metadata=2,actions=2
    actions=set_field:0x100000002->xreg1,load:3->reg1[4..7],goto_table:1; table=1,tcp,xxreg0=0x300000000100000002,actions=2
    actions=load:0x81->xxreg1[60..67],mod_vlan_vid:3,goto_table:1; table=1,udp,reg5=8,reg6=0x10000000,actions=2
    actions=1,load:2->NXM_OF_IN_PORT[],2,mod_vlan_vid:1,in_port
    actions=move:dl_src[]->dl_dst[],move:dl_type[]->dl_src[8..23],2
    arp,actions=push:arp_spa[],move:arp_tpa[]->arp_spa[],pop:arp_tpa[],move:dl_src[]->arp_tha[],2
    tcp,actions=push:nw_dst[],push:tcp_flags[0..7],pop:tcp_src[],pop:tcp_dst[4..11],pop:nw_src[],2
    ip,actions=move:nw_ttl[0..1]->reg0[4..5],resubmit(,1); table=1,reg0=0x20,actions=2
    ip,actions=move:nw_ttl[0..1]->reg0[0..1],output:reg0[]
    actions=push:in_port[],load:2->in_port[],2,pop:in_port[],mod_vlan_vid:1,2
    ip,actions=load:0x1000->reg0[],move:nw_ttl[]->reg0[0..7],move:reg0[0..15]->vlan_tci[],2
    actions=resubmit(7,1); table=1,in_port=7,actions=move:in_port[]->dl_src[0..15],resubmit(,2); table=2,in_port=1,actions=2
    actions=push:dl_type[],clone(pop:dl_src[0..15],load:1->reg0[],2),pop:dl_dst[0..15],move:reg0[]->dl_src[0..31],2
    actions=resubmit(,1),mod_vlan_vid:2,2; table=1,tcp,actions=2,exit; table=1,udp,actions=clone(note:01.02,2,exit)
    ip,actions=move:nw_ttl[]->pkt_mark[0..7],resubmit(,1); table=1,pkt_mark=2,actions=2
    priority=1,actions=2; priority=2,ip,actions=drop; priority=3,tcp,actions=mod_vlan_vid:3,2";

/// The same, for what OpenFlow 1.0 cannot say.
const NEWER_FILES: &str = "\
    actions=push_vlan:0x8100,2
    actions=set_field:0:0:0:0:0:5/0:0:0:0:0:f->eth_dst,2
    actions=push_vlan:0x88a8,set_field:4106->vlan_vid,set_field:2->vlan_pcp,2
    dl_vlan=5,actions=push_vlan:0x8100,set_field:4097->vlan_vid,2,pop_vlan,pop_vlan,2
    actions=write_actions(2),goto_table:1; table=1,actions=clone(set_field:2:1:1:1:1:1->eth_src)";

/// Stations that talk, and one of which moves. The byte above its number stands for a station's port.
const TALK: &str = "udp,dl_src=2:0:0:0:1:1,dl_dst=2:0:0:0:0:2,nw_src=10.0.0.1,nw_dst=10.0.0.2,tp_src=1,tp_dst=2
    udp,dl_src=2:0:0:0:3:2,dl_dst=2:0:0:0:0:1,nw_src=10.0.0.2,nw_dst=10.0.0.1,tp_src=2,tp_dst=1
    udp,dl_src=2:0:0:0:4:3,dl_dst=2:0:0:0:0:1,nw_src=10.0.0.3,nw_dst=10.0.0.1,tp_src=3,tp_dst=1,dl_vlan=5
    udp,dl_src=2:0:0:0:5:1,dl_dst=2:0:0:0:0:3,nw_src=10.0.0.1,nw_dst=10.0.0.2,tp_src=1,tp_dst=2,nw_ttl=9
    udp,dl_src=2:0:0:0:3:2,dl_dst=2:0:0:0:0:1,nw_src=10.0.0.2,nw_dst=10.0.0.1,tp_src=2,tp_dst=1,nw_ttl=8";

/// What becomes of a frame depends on those before it. Each file writes what it remembers into the frame.
const FILES_WITH_MEMORY: &str = "\
    actions=move:dl_src[8..15]->reg1[0..7],load:0->dl_src[8..15],resubmit(,1),resubmit(,10),move:reg0[]->dl_src[8..39],2; \
        table=1,actions=learn(table=10,NXM_OF_VLAN_TCI[0..11],NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[],load:reg1[0..15]->reg0[0..15])
    udp,actions=load:2->reg0[],learn(limit=2,dl_type=0x800,nw_dst=nw_src,load:nw_dst[]->dl_dst[0..31],output:reg0[]),resubmit(,1)
    udp,actions=load:9->reg6[],ct(zone=reg6[0..15],table=1); \
        table=1,udp,ct_state=+new+trk,actions=ct(commit,zone=9,exec(move:dl_src[]->ct_label[70..117],load:1->ct_mark[0],move:nw_ttl[]->ct_mark[8..15])),2; \
        table=1,udp,ct_state=+est+trk,actions=move:ct_label[70..117]->dl_dst[],move:ct_mark[]->dl_src[0..31],resubmit(,2,ct); \
        table=2,udp,nw_src=10.0.0.1,tp_dst=2,actions=2";

const MARKER_TYPE: u16 = 0x88b6;

/// A switch of its own, with ports that exist only in its memory. It writes what it sends out of port 2 to a file.
struct OpenVswitch {
    daemons: Ovs,
    lab: Lab,
}

impl OpenVswitch {
    fn start() -> Result<Self> {
        let lab = Lab::new()?;
        let daemons = Ovs::start(&lab, "ovs-vswitchd --enable-dummy=override --disable-system", &[])?;
        let ovs = Self { daemons, lab };
        ovs.run(
            "ovs-vsctl --timeout=60 set Open_vSwitch . other_config:vlan-limit=2
             -- add-br br0 -- set bridge br0 datapath_type=dummy fail_mode=secure
             -- add-port br0 p1 -- set interface p1 type=dummy ofport_request=1
             -- add-port br0 p2 -- set interface p2 type=dummy ofport_request=2 options:tx_pcap=p2.pcap",
        )?;
        Ok(ovs)
    }

    fn run(&self, line: &str) -> Result<String> {
        output_of(&mut self.daemons.command(line))
    }

    fn load(&self, flows: &str, version: &str) -> Result<()> {
        self.lab.write("f.flows", format!("{flows}\npriority=65535,dl_type={MARKER_TYPE},actions=2"))?;
        self.run("ovs-ofctl del-flows br0")?;
        self.run(&format!("ovs-ofctl -O {version} add-flows br0 f.flows"))?;
        self.run("ovs-appctl revalidator/purge").map(drop)
    }

    /// What comes out of port 2 when `frames` go into port 1. A marker that is sent behind them shows the end.
    fn forward(&self, frames: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
        let sent = || frames_in(&self.lab.directory().join("p2.pcap"));
        let (before, marker) = (sent().len(), ethernet([2; 6], BROADCAST, MARKER_TYPE, &[0; 46]));
        for frames in [frames, std::slice::from_ref(&marker)] {
            let frames: Vec<String> = frames.iter().map(|frame| hex(frame)).collect();
            self.run(&format!("ovs-appctl netdev-dummy/receive p1 {}", frames.join(" ")))?;
        }
        wait_until("the marker comes out", || sent().get(before..).is_some_and(|new| new.contains(&marker)))?;
        Ok(sent().into_iter().skip(before).filter(|frame| *frame != marker).collect())
    }
}

fn frames_in(capture: &std::path::Path) -> Vec<Vec<u8>> {
    weir_capture::load(capture).unwrap_or_default().into_iter().map(|(_, frame)| frame).collect()
}

fn hex(frame: &[u8]) -> String {
    frame.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn replay(flows: &str, frames: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
    let desk = Desk::new(flows);
    weir_capture::save(&desk.path("in.pcap"), (0..).zip(frames))?;
    desk.weir("replay in.pcap --flows f.flows --out out.pcap").success();
    Ok(frames_in(&desk.path("out.pcap")))
}

#[test]
fn frames_come_out_as_from_open_vswitch() -> Result<()> {
    needs_root!();
    if !ovs_is_installed() {
        return Ok(());
    }
    let ovs = OpenVswitch::start()?;
    let frame = |packet| weir_openflow::parse_packet(packet, b"some data to be covered by checksums").unwrap().frame;
    let frames: Vec<_> = PACKETS.split_whitespace().map(frame).collect();
    let matches = MATCHES.split_whitespace().map(|conditions| (format!("{conditions},actions=2"), "OpenFlow10"));
    let files = |list: &'static str, version| list.lines().map(move |file| (file.replace(';', "\n"), version));

    let mut differences = Vec::new();
    for (flows, version) in matches.chain(files(FILES, "OpenFlow10")).chain(files(NEWER_FILES, "OpenFlow13")) {
        ovs.load(&flows, version)?;
        let set = |frames: Vec<Vec<u8>>| frames.iter().map(|frame| hex(frame)).collect::<BTreeSet<_>>();
        let expected = set(ovs.forward(&frames)?);
        if expected.is_empty() {
            differences.push(format!("no frame tests {flows}"));
        }
        // Weir gets the rules as they were written, and as Open vSwitch dumps them.
        for text in [flows, ovs.run(&format!("ovs-ofctl -O {version} dump-flows br0"))?] {
            let got = set(replay(&text, &frames)?);
            if got != expected {
                let [missing, extra] = [&expected - &got, &got - &expected];
                differences.push(format!("{text}\nonly Open vSwitch: {missing:#?}\nonly weir: {extra:#?}"));
                break;
            }
        }
    }
    let talk: Vec<_> = TALK.split_whitespace().map(frame).collect();
    for (flows, version) in files(FILES_WITH_MEMORY, "OpenFlow10") {
        ovs.load(&flows, version)?;
        let mut expected = Vec::new();
        for frame in talk.chunks(1) {
            expected.extend(ovs.forward(frame)?.iter().map(|frame| hex(frame)));
            ovs.run("ovs-appctl revalidator/purge")?;
        }
        let got: Vec<_> = replay(&flows, &talk)?.iter().map(|frame| hex(frame)).collect();
        if got != expected || got.is_empty() {
            differences.push(format!("{flows}\nOpen vSwitch: {expected:#?}\nweir: {got:#?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    Ok(())
}
