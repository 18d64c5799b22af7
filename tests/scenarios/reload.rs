//! A change to one port must not disturb the others, and a broken file must not disturb anything.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use weir_lab::traffic::{Conversation, Ping};
use weir_lab::{Host, Weir, wait_until};
use weir_wire::build::Draft;
use weir_wire::numbers::ip::UDP;

use crate::family::Family;
use crate::rig::{Path, Rig, SERVER, alongside, number, tuple_of};
use crate::tier::Tier;

/// Port 3 may send from one VLAN to one UDP port.
#[derive(Clone, Copy)]
struct ThirdPort {
    description: &'static str,
    vlan: u16,
    port: u16,
    more_conditions: &'static str,
}

const VLANS: [u16; 2] = [10, 20];
const PORTS: [u16; 2] = [5000, 5001];

on_both_tiers!(a_ping_between_two_ports_never_notices);

fn a_ping_between_two_ports_never_notices(family: Family, tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    let first = ThirdPort { description: "printers", vlan: VLANS[0], port: PORTS[0], more_conditions: "" };
    let described = ThirdPort { description: "printers,\n# on the second floor", ..first };
    let moved = ThirdPort { vlan: VLANS[1], ..described };
    let narrowed = ThirdPort { port: PORTS[1], ..moved };
    let pickier = ThirdPort { more_conditions: ",nw_ttl=64", ..narrowed };

    let third = rig.lab.host(3)?;
    let weir = rig.start(&first.flows(family), "--port 3=p3")?;
    let (ping, answered) = (Ping::open(&rig.client, family.address(SERVER))?, AtomicU64::new(0));
    tier.settle(&weir, &ping)?;
    // Each request is sent once, so one lost packet fails the test.
    let keep_pinging = || ping.talk().map(|()| _ = answered.fetch_add(1, Relaxed));
    let pings_go_on = || {
        let enough = answered.load(Relaxed) + 20;
        wait_until("more pings are answered", || answered.load(Relaxed) >= enough)
    };
    let is_in_force = |rules: ThirdPort| {
        assert_eq!(what_passes(&third, &rig.server, family)?, [(rules.vlan, rules.port)]);
        pings_go_on()
    };
    alongside(keep_pinging, || {
        is_in_force(first)?;
        for rules in [described, moved, narrowed] {
            let reloaded = rig.reload(&weir, &rules.flows(family))?;
            assert_eq!([&reloaded["recalled"], &reloaded["cut"]], [0, 0]);
            if rules.vlan == first.vlan {
                assert_eq!(third_ports_packets(&weir)?, 1, "a description has replaced a rule");
            }
            tier.carries(&weir, 20, || is_in_force(rules))?;
        }

        // The kernel must now look at the TTL of every packet, so the ping moves to the engine and back.
        let reloaded = rig.reload(&weir, &pickier.flows(family))?;
        assert_eq!([&reloaded["recalled"], &reloaded["cut"]], [tier.holds(1), 0]);
        is_in_force(pickier)?;

        let refusal = rig.reload(&weir, "actions=drop\nip,nw_dts=10.0.0.1,actions=drop").expect_err("it was loaded");
        assert!(format!("{refusal}").contains("nw_dts"), "{refusal}");
        is_in_force(pickier)
    })?;
    tier.settle(&weir, &ping)
}

impl ThirdPort {
    fn flows(self, Family { icmp, udp, .. }: Family) -> String {
        let Self { description, vlan, port, more_conditions } = self;
        format!(
            "# {description}
             cookie=3,priority=2,in_port=3,dl_vlan={vlan},{udp},tp_dst={port}{more_conditions},actions=strip_vlan,output:2
             priority=1,{icmp},actions=ct(table=1)
             table=1,in_port=1,{icmp},ct_state=+trk-inv,actions=ct(commit),output:2
             table=1,in_port=2,{icmp},ct_state=+trk+est,actions=output:1"
        )
    }
}

/// Tries each VLAN with each port. The source port tells which VLAN a datagram came from.
fn what_passes(from: &Host, to: &Host, family: Family) -> Result<Vec<(u16, u16)>> {
    let path = Path::new(from, to)?;
    let datagram = |vlan, port| Draft::udp(family.socket(3, vlan), family.socket(99, port)).vlan(0x8100, vlan);
    let frames = VLANS.map(|vlan| PORTS.map(|port| path.frame(datagram(vlan, port))));
    let tuples = path.send(frames.as_flattened())?.into_iter().filter_map(|frame| tuple_of(&frame));
    Ok(tuples.filter(|tuple| tuple.protocol == UDP).map(|tuple| (tuple.src_port, tuple.dst_port)).collect())
}

fn third_ports_packets(weir: &Weir) -> Result<u64> {
    let status = weir.ask("status --rules")?;
    let rule = status["rules"].as_array().into_iter().flatten().find(|rule| rule["cookie"] == 3);
    number(&rule.context("no rule for port 3")?["packets"])
}
