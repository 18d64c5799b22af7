use proptest::prelude::*;
use weir_engine::SECOND;
use weir_protocols::lldp::Advertisement;

use super::Discovery;
use super::probe::{Prober, is_probe};
use crate::sim::{Make, Sim, jack};
use crate::{Jack, Part, Report};

const POLICY: &str = "
version: 1
fabric:
  switches: { a: { dpid: 1 }, b: { dpid: 2 } }
  engines: { e: { dpid: 3, mode: active } }
ports:
  hosts: { switch: '*', interface: 'h*' }
";

/// Port 1 of each switch has hosts, 2 has the link, and 3 has nothing.
fn two_switches() -> Sim {
    let parts = || -> Vec<Box<dyn Part>> {
        vec![
            Box::<Discovery>::default(),
            Box::<crate::hosts::Hosts>::default(),
            Box::<crate::forwarding::Forwarding>::default(),
        ]
    };
    let mut sim = Sim::with_parts(POLICY, parts);
    for (dpid, make) in [(1, Make::Weir), (2, Make::Stock)] {
        sim.add_switch(dpid, make, &[(1, "h1"), (2, "t2"), (3, "t3")]);
    }
    sim.cable(jack(1, 2), jack(2, 2));
    sim.run(SECOND / 10);
    assert_eq!(links(&sim), [(jack(1, 2), jack(2, 2))], "a switch is probed as it joins");
    sim
}

fn links(sim: &Sim) -> Vec<(Jack, Jack)> {
    sim.controller.fabric().links.iter().map(|(one, other)| (*one, *other)).filter(|(one, other)| one < other).collect()
}

fn rejected(sim: &Sim, reason: &str) -> u64 {
    sim.controller.part::<Discovery>().unwrap().rejected().get(reason).copied().unwrap_or(0)
}

/// The next probe that a device at that port would get.
fn overhear(sim: &mut Sim, at: Jack) -> Vec<u8> {
    sim.delivered.clear();
    let heard = (0..30).find_map(|_| {
        sim.run(SECOND / 20);
        sim.delivered.iter().find(|(port, _)| *port == at).map(|(_, frame)| frame.clone())
    });
    heard.unwrap()
}

fn losses(sim: &Sim) -> usize {
    sim.reports
        .iter()
        .filter(|report| matches!(report, Report::Event(_, what) if what["change"] == "link_down"))
        .count()
}

#[test]
fn a_link_follows_its_ports_at_once_and_its_cable_within_seconds() {
    let mut sim = two_switches();
    sim.set_link(jack(1, 2), false);
    sim.drain();
    assert_eq!(links(&sim), []);
    sim.set_link(jack(1, 2), true);
    sim.run(SECOND / 10);
    assert_eq!(links(&sim).len(), 1);

    sim.run(6 * SECOND);
    assert_eq!(losses(&sim), 1);
    assert!(sim.delivered.iter().all(|(port, _)| port.port == 3), "hosts get no probes");
    sim.cables.remove(&jack(1, 2));
    sim.run(5 * SECOND);
    assert_eq!(links(&sim), [], "one direction is not enough to keep it");
    sim.run(5 * SECOND);
    assert_eq!((links(&sim), losses(&sim)), (vec![], 2), "or to make it");
}

#[test]
fn a_link_outlasts_its_switchs_controller_but_not_the_switch() {
    let mut sim = two_switches();
    sim.lines.get_mut(&1).unwrap().is_stalled = true;
    sim.run(6 * SECOND);
    sim.connect(1);
    sim.disconnect(2);
    sim.run(10 * SECOND);
    sim.restart_controller();
    sim.disconnect(2);
    sim.run(6 * SECOND);
    assert_eq!((links(&sim).len(), losses(&sim)), (1, 0));
    sim.cables.clear();
    sim.run(5 * SECOND);
    assert_eq!(links(&sim), []);
}

#[test]
fn engines_are_linked_and_a_port_that_gets_hosts_is_not() {
    let mut sim = two_switches();
    sim.add_switch(3, Make::Weir, &[]);
    sim.cable(jack(2, 4), jack(3, 1));
    sim.cable(jack(1, 4), jack(1, 5));
    sim.settle();
    assert_eq!(links(&sim), [(jack(1, 2), jack(2, 2)), (jack(2, 4), jack(3, 1))]);
    assert!(rejected(&sim, "same_switch") > 0);
    sim.reload(&format!("{POLICY}  more: {{ switch: a, interface: t2 }}"));
    sim.run(2 * SECOND);
    assert_eq!(links(&sim), [(jack(2, 4), jack(3, 1))]);
}

#[test]
fn probes_cannot_be_forged_replayed_or_brought_in_by_a_host() {
    let mut sim = two_switches();
    let (here, there) = (jack(1, 3), jack(2, 3));
    let fresh = overhear(&mut sim, here);
    assert!(Advertisement::parse(&fresh[14..]).is_some(), "it is LLDP that others can read");

    let mut forged = fresh.clone();
    forged[32] = b'2';
    sim.send(there, &forged);
    assert_eq!(rejected(&sim, "forged"), 1);
    (0..100).for_each(|_| drop(sim.send(jack(2, 1), &fresh)));
    assert_eq!(rejected(&sim, "host_port"), 100);

    let late = overhear(&mut sim, here);
    sim.run(2 * SECOND);
    sim.send(there, &late);
    assert_eq!(rejected(&sim, "stale"), 1);
    let once = overhear(&mut sim, here);
    sim.send(there, &once);
    sim.send(there, &once);
    assert_eq!(rejected(&sim, "stale"), 2);

    sim.run(10 * SECOND);
    let counts = sim.reports.iter().filter_map(|report| match report {
        Report::Event(_, what) if what["reason"] == "host_port" => what["count"].as_u64(),
        _ => None,
    });
    assert_eq!(counts.collect::<Vec<_>>(), [1, 99]);

    let old = overhear(&mut sim, here);
    sim.restart_controller();
    sim.settle();
    sim.send(there, &old);
    assert_eq!(rejected(&sim, "forged"), 1, "each term has its own key");
    assert_eq!(links(&sim), [(jack(1, 2), jack(2, 2))]);
    assert!(sim.controller.fabric().hosts.is_empty());
}

proptest! {
    #[test]
    fn no_damaged_probe_counts(at in 6..94usize, change in 1..=255u8, length in 0..94usize) {
        let mut prober = Prober::default();
        let frame = prober.issue(jack(1, 1), false, 0).unwrap();
        let mut damaged = frame.clone();
        damaged[at] ^= change;
        assert!(is_probe(&damaged) || (12..14).contains(&at));
        assert_eq!(prober.redeem(&damaged, 0), Err("forged"));
        assert_eq!(prober.redeem(&frame[..length], 0), Err("forged"));
        assert_eq!(prober.redeem(&frame, 0).map(|probe| probe.from), Ok(jack(1, 1)));
    }
}
