//! A change to one port must not disturb the others, and a broken file must not disturb anything.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use weir_lab::frame::tuple_of;
use weir_lab::traffic::{Conversation, Ping};
use weir_lab::{Host, Weir, wait_until};
use weir_wire::build::Draft;
use weir_wire::numbers::ip::UDP;

use crate::family::Family;
use crate::rig::{Path, Rig, SERVER, alongside, number};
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

on_both_tiers!(a_ping_between_two_ports_never_notices, nor_under_a_policy);

fn a_ping_between_two_ports_never_notices(family: Family, tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    let first = ThirdPort { description: "printers", vlan: VLANS[0], port: PORTS[0], more_conditions: "" };
    let described = ThirdPort { description: "printers,\n# on the second floor", ..first };
    let moved = ThirdPort { vlan: VLANS[1], ..described };
    let narrowed = ThirdPort { port: PORTS[1], ..moved };
    let pickier = ThirdPort { more_conditions: ",nw_ttl=64", ..narrowed };

    let third = rig.lab.host(3)?;
    let weir = rig.start(&first.flows(family), "--port 3=p3")?;
    let pinger = Pinger::new(&rig, &weir, family, tier)?;
    let is_in_force = |rules: ThirdPort| {
        assert_eq!(what_passes(&third, &rig.server, family)?, [(rules.vlan, rules.port)]);
        pinger.goes_on()
    };
    pinger.alongside(|| {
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
    tier.settle(&weir, &pinger.ping)
}

fn nor_under_a_policy(family: Family, tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    let first = ThirdPort { description: "printers", vlan: VLANS[0], port: PORTS[0], more_conditions: "" };
    let described = ThirdPort { description: "printers on the second floor", ..first };
    let moved = ThirdPort { vlan: VLANS[1], ..described };
    let narrowed = ThirdPort { port: PORTS[1], ..moved };

    let third = rig.lab.host(3)?;
    let weir = rig.enforce(&first.policy(), "")?;
    let pinger = Pinger::new(&rig, &weir, family, tier)?;
    let is_in_force = |rules: ThirdPort| {
        assert_eq!(what_passes(&third, &rig.server, family)?, [(rules.vlan, rules.port)]);
        pinger.goes_on()
    };
    let flows = || -> Result<Vec<_>> {
        let status = weir.ask("status --rules")?;
        Ok(status["rules"].as_array().context("no rules")?.iter().map(|rule| rule["text"].clone()).collect())
    };
    pinger.alongside(|| {
        is_in_force(first)?;
        for rules in [described, moved, narrowed] {
            let (before, reloaded) = (flows()?, rig.amend(&weir, &rules.policy())?);
            assert_eq!(reloaded["recalled"], 0);
            assert_eq!(flows()? == before, rules.vlan == first.vlan);
            tier.carries(&weir, 20, || is_in_force(rules))?;
        }
        let misspelt = first.policy().replace("service", "servise");
        let untrue = first.policy() + "\nexpect:\n  - { from: 10.0.0.1, to: 10.0.0.2, service: tcp/22, is: allow }";
        for (broken, word, code) in [(misspelt, "servise", 2), (untrue, "expected it to be allowed", 1)] {
            let refusal = rig.amend(&weir, &broken).expect_err("it was loaded");
            assert!(format!("{refusal}").contains(word), "{refusal}");
            assert_eq!(weir.command("reload").output()?.status.code(), Some(code));
            is_in_force(narrowed)?;
        }
        Ok(())
    })
}

/// Pings the server every millisecond. Each request is sent once, so one lost packet fails the test.
struct Pinger {
    ping: Ping,
    answered: AtomicU64,
}

impl Pinger {
    fn new(rig: &Rig, weir: &Weir, family: Family, tier: Tier) -> Result<Self> {
        let ping = Ping::open(&rig.client, family.address(SERVER))?;
        tier.settle(weir, &ping)?;
        Ok(Self { ping, answered: AtomicU64::new(0) })
    }

    fn alongside(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        alongside(|| self.ping.talk().map(|()| _ = self.answered.fetch_add(1, Relaxed)), work)
    }

    fn goes_on(&self) -> Result<()> {
        let enough = self.answered.load(Relaxed) + 20;
        wait_until("more pings are answered", || self.answered.load(Relaxed) >= enough)
    }
}

impl ThirdPort {
    /// It also carries a VLAN for the markers.
    fn policy(self) -> String {
        let Self { description, vlan, port, .. } = self;
        format!(
            "  third: {{ interface: p3, description: {description}, vlan: 1, vlans: [{vlan}] }}
rules:
  - {{ from: {{ port: third }}, service: udp/{port}, action: allow }}
  - {{ from: {{ port: client }}, service: icmp, action: allow }}"
        )
    }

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
