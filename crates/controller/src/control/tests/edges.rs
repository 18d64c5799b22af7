//! What other hosts can and cannot send.

use weir_wire::build::arp;

use super::super::message::Message;
use super::rig::{LEADER, Rig, host, member, question, syn};
use crate::sim::jack;

/// Its hosts have been located.
fn line(makes: &str) -> Rig {
    let mut rig = Rig::new(makes, &[[1, 2], [2, 3]]);
    for switch in 1..=3 {
        rig.sim.send(jack(switch, 2), &question(host(switch), LEADER));
    }
    rig.settle();
    rig
}

#[test]
fn a_host_reaches_a_member_by_the_rules_and_never_as_another_member() {
    let mut rig = line("wws");
    for (at, to) in [(1, 1), (1, 3), (3, 1), (3, 3)] {
        let mut exits = |frame: Vec<u8>| rig.sim.exits(jack(at, 2), &frame);
        assert_eq!(exits(syn(host(at), member(to), 443)), [jack(to, 1)], "from {at} to {to}");
        assert_eq!(exits(syn(host(at), member(to), 2380)), []);
        assert!(exits(question(host(at), member(to).1)).contains(&jack(to, 1)));
        for (mac, address) in [member(2), member(at), (host(at).0, member(2).1), (member(2).0, host(at).1)] {
            assert_eq!(exits(syn((mac, address), member(to), 443)), [], "as {mac:?} and {address} from {at} to {to}");
            assert_eq!(exits(question((mac, address), member(to).1)), []);
            assert_eq!(exits(arp(2, (mac, address), member(to))), []);
        }
        assert_eq!(exits(arp(2, (host(at).0, LEADER), host(2))), []);
    }
    assert!(rig.reaches(1, 2) && rig.reaches(2, 3));
}

#[test]
fn a_host_cannot_speak_as_a_switch() {
    let mut rig = line("wws");
    for (at, from) in [(1, 1), (1, 2), (2, 1), (3, 3)] {
        let mut frame = Message { from, offers: Vec::new() }.frame();
        frame[6..12].copy_from_slice(&host(at).0);
        assert_eq!((rig.sim.exits(jack(at, 2), &frame), rig.sim.carried.len()), (vec![], 0));
        // The same is carried if it is for another group.
        frame[5] += 1;
        assert_ne!(rig.sim.exits(jack(at, 2), &frame), []);
    }
    rig.talk();
    assert!(rig.wardens.values().all(|warden| warden.ignored == 0));
    assert_eq!(rig.wardens[&1].router().preorders()[&2].ways, [10]);
}

#[test]
fn the_leaders_address_follows_the_master() {
    let mut rig = line("wws");
    for (master, last) in [(3, 1), (1, 3), (2, 1)] {
        rig.elect(&format!("c{master}"));
        let clients = [1, 3].map(|at| (jack(at, 2), host(at))).into_iter();
        for (at, client) in clients.chain([(jack(last, 1), member(last))]) {
            assert_eq!(rig.sim.exits(at, &question(client, LEADER)), [jack(master, 1)], "{at:?} to {master}");
            // Whichever MAC address it has kept.
            for known in [last, master] {
                let arrived = rig.sim.send(at, &syn(client, (member(known).0, LEADER), 443));
                assert_eq!(
                    arrived,
                    [(jack(master, 1), syn(client, (member(master).0, LEADER), 443))],
                    "{at:?} to {master}"
                );
                let is_delivered = !rig.sim.exits(at, &syn(client, (member(known).0, LEADER), 22)).is_empty();
                assert_eq!(is_delivered, at.port == 1);
            }
        }
    }
}
