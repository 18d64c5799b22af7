//! Members' frames through real tables, after the controller has gone.

use weir_wire::build::Draft;

use super::rig::{Rig, member, syn};
use crate::sim::jack;
use crate::{Dpid, Owner};

const RING: &[[Dpid; 2]] = &[[1, 2], [2, 3], [3, 4], [4, 5], [5, 1]];
const TRIANGLE: &[[Dpid; 2]] = &[[1, 2], [2, 3], [3, 1]];

fn are_joined(links: &[[Dpid; 2]], from: Dpid, to: Dpid) -> bool {
    let mut reached = vec![from];
    while let Some(link) = links.iter().find(|[a, b]| reached.contains(a) != reached.contains(b)) {
        reached.extend(link);
    }
    reached.contains(&to)
}

/// The simulator fails on a frame that goes round.
#[test]
fn members_meet_after_one_failure_or_over_weir_switches_and_no_set_of_failures_makes_a_loop() {
    let links = [RING, &[[2, 4]]].concat();
    for makes in ["wwwww", "sssss", "wwsww"] {
        let mut rig = Rig::new(makes, &links);
        rig.stop_controller();
        for set in 0..1u32 << links.len() {
            let (failed, working): (Vec<_>, Vec<_>) = (0..links.len()).partition(|link| set >> link & 1 == 1);
            (0..links.len()).for_each(|link| rig.set_link(link, working.contains(&link)));
            rig.talk();
            let is_one_switch =
                |switch| (0..links.len()).all(|link| links[link].contains(&switch) == failed.contains(&link));
            let is_single = failed.len() <= 1 || (1..=5).any(is_one_switch);
            let working = Vec::from_iter(working.iter().map(|&link| links[link]));
            let are_weirs = |link: &[Dpid; 2]| link.iter().all(|&switch| makes.as_bytes()[switch as usize - 1] == b'w');
            let among_weirs = Vec::from_iter(working.iter().copied().filter(are_weirs));
            let pairs = (1..=5).flat_map(|from| (1..=5).map(move |to| (from, to))).filter(|(from, to)| from != to);
            for (from, to) in pairs.filter(|&(from, to)| is_single || (from + to) % 5 == u64::from(set % 5)) {
                let is_promised = are_joined(if is_single { &working } else { &among_weirs }, from, to);
                assert!(rig.reaches(from, to) || !is_promised, "{makes}: from {from} to {to} without {failed:?}");
                rig.talk();
            }
        }
    }
}

#[test]
fn a_silent_link_is_left_and_taken_again() {
    let mut rig = Rig::new("www", TRIANGLE);
    rig.stop_controller();
    let [one, other] = rig.ends(0);
    rig.sim.cables.remove(&one);
    rig.wait_out_silence();
    assert!(rig.reaches(1, 2) && rig.sim.carried.len() == 2);
    rig.sim.cable(one, other);
    rig.wait_out_silence();
    assert!(rig.reaches(1, 2) && rig.sim.carried.len() == 1);
}

#[test]
fn a_link_that_was_down_for_the_last_master_is_used() {
    for (makes, links) in [("www", TRIANGLE), ("ss", &RING[..1])] {
        let mut rig = Rig::new(makes, links);
        rig.set_link(0, false);
        rig.settle();
        rig.elect("c2");
        rig.stop_controller();
        (0..links.len()).for_each(|link| rig.set_link(link, link == 0));
        rig.wait_out_silence();
        assert!(rig.reaches(1, 2) && rig.reaches(2, 1), "{makes}");
    }
}

#[test]
fn a_weir_switch_writes_its_flows_again_only_if_they_were_deleted() {
    let mut rig = Rig::new("www", &RING[..2]);
    rig.set_link(1, false);
    rig.settle();
    let own = |rig: &mut Rig| {
        let rules = rig.sim.switch(1).agent.tables().rules(Some(crate::tables::ENTRY));
        let own = rules.filter(|(_, rule)| Owner::of(rule.cookie) == Some(Owner::Switch));
        Vec::from_iter(own.map(|(number, rule)| (number, rule.life.since)))
    };
    let before = own(&mut rig);
    rig.elect("c2");
    rig.stop_controller();
    (0..3).for_each(|_| rig.wait_out_silence());
    assert_eq!(own(&mut rig), before);
    before.into_iter().for_each(|(number, _)| _ = rig.sim.switch(1).agent.tables().remove(number));
    assert_eq!(rig.sim.exits(jack(1, 1), &syn(member(1), member(2), 2380)), []);
    (0..3).for_each(|_| rig.wait_out_silence());
    assert!(rig.reaches(1, 2) && rig.reaches(2, 1));
}

#[test]
fn a_port_that_is_given_to_hosts_is_no_longer_trusted_as_a_trunk() {
    for makes in ["ww", "ss"] {
        let mut rig = Rig::new(makes, &RING[..1]);
        let ([trunk, _], frame) = (rig.ends(0), syn(member(2), member(1), 2380));
        rig.sim.cables.clear();
        assert_eq!(rig.sim.exits(trunk, &frame), [jack(1, 1)]);
        rig.sim.reload(&rig.text.replace("interface: h }", "interface: h }, former: { switch: s1, interface: t10 }"));
        rig.settle();
        assert_eq!(rig.sim.exits(trunk, &frame), []);
    }
}

#[test]
fn a_solicitation_goes_to_the_member_alone() {
    let mut rig = Rig::new("ws", &RING[..1]);
    rig.stop_controller();
    for (from, to) in [(1, 2), (2, 1)] {
        let wanted: std::net::Ipv6Addr = format!("fd00::{to}").parse().unwrap();
        let [source, group] = [format!("fd00::{from}"), format!("ff02::1:ff00:{to}")].map(|text| text.parse().unwrap());
        let draft = Draft::icmp(source, group, 135, 0, 0).ttl(255).payload(&wanted.octets());
        let frame = draft.macs(member(from).0, [0x33, 0x33, 0xff, 0, 0, to as u8]).finish();
        assert_eq!(rig.sim.exits(jack(from, 1), &frame), [jack(to, 1)]);
    }
}

#[test]
fn the_routes_can_be_turned_off_and_taken_away() {
    let mut rig = Rig::new("wws", TRIANGLE);
    rig.text = rig.text.replace("control: {", "control: { failover: false,");
    rig.elect("c1");
    rig.stop_controller();
    assert!(rig.reaches(1, 2) && rig.reaches(3, 2));
    (0..2).for_each(|link| rig.set_link(link, link != 0));
    rig.wait_out_silence();
    assert!(!rig.reaches(1, 2) && rig.reaches(3, 2));

    rig.set_link(0, true);
    rig.text = rig
        .text
        .replace(rig.text.lines().nth(1).unwrap().split_once(", control").unwrap().1, "")
        .replace(", control", "}");
    rig.elect("c1");
    assert_eq!(rig.sim.exits(jack(1, 1), &syn(member(1), member(2), 2380)), []);
    let tables = rig.sim.switch(1).agent.tables();
    assert!(tables.rules(None).all(|(_, rule)| Owner::of(rule.cookie) != Some(Owner::Switch)));
    assert!(tables.groups().iter().all(|group| !crate::OWN_GROUPS.contains(&group.id)));
}
