//! Two switches and a controller. The switches' clocks differ.

use weir_facts::{Notice, Party, Sender, Weight};

use crate::frames::lldp;
use crate::{NONE, Rig, SECOND, claim, ip, mac};

struct Fabric {
    switches: [Rig; 2],
    controller: Rig,
}

fn number(host: u8) -> u64 {
    2 << 40 | u64::from(host)
}

impl Fabric {
    fn new() -> Self {
        let (switches, controller) = ([Rig::new(), Rig { now: 9000 * SECOND, ..Rig::new() }], Rig::new());
        switches.iter().for_each(|switch| switch.identities.share(Party::Switch));
        controller.identities.share(Party::Controller);
        Self { switches, controller }
    }

    /// Gives the number of notices that went to all.
    fn exchange(&self) -> usize {
        let Rig { identities: all, now, .. } = &self.controller;
        let round = || {
            let learned = self.switches.iter().flat_map(|one| one.identities.take_notices(99, one.now).0);
            learned.for_each(|notice| _ = all.hear(&notice, Weight::Sighting, *now));
            let accepted = all.take_notices(99, *now).0;
            accepted.iter().for_each(|notice| self.rule(notice));
            accepted.len()
        };
        let count = round() + round();
        assert_eq!(round(), 0, "notices go round");
        count
    }

    fn rule(&self, notice: &Notice) {
        self.switches.iter().for_each(|one| _ = one.identities.hear(notice, Weight::Ruling, one.now));
    }

    /// What each switch calls a client.
    fn names(&self, host: u8, address: &str) -> [Vec<String>; 2] {
        let sender = Sender { port: 77, mac: Some(number(host)) };
        let names = |one: &Rig| one.identities.names_from(sender, ip(address).into(), ip("::1").into(), one.now);
        self.switches.each_ref().map(|one| names(one).iter().map(|name| name.text.to_string()).collect())
    }
}

#[test]
fn a_name_holds_everywhere_for_its_device_alone_until_it_is_released() {
    let mut fabric = Fabric::new();
    fabric.switches[1].send(9, claim(mac(2), "fd00::2"));
    assert_eq!(fabric.exchange(), 0, "an address without a name is nobody's business");
    let dhcp = fabric.switches[0].lease(2, mac(2), "10.0.0.2", "prn", 600);
    fabric.switches[1].lease(9, mac(2), "10.0.0.2", "prn", 600);
    assert_eq!(fabric.exchange(), 2, "the lease and the binding, once each");
    assert_eq!([fabric.names(2, "10.0.0.2"), fabric.names(2, "fd00::2")], [[["prn"]; 2]; 2]);
    assert_eq!(fabric.names(3, "10.0.0.2"), [NONE; 2]);
    fabric.switches[0].send(2, dhcp.release());
    fabric.exchange();
    assert_eq!([fabric.names(2, "10.0.0.2"), fabric.names(2, "fd00::2")], [[NONE; 2]; 2]);
}

#[test]
fn of_two_who_claim_a_name_at_once_the_first_to_reach_the_controller_has_it() {
    let mut fabric = Fabric::new();
    fabric.switches[0].lease(2, mac(2), "10.0.0.2", "prn", 600);
    fabric.switches[1].lease(2, mac(3), "10.0.0.3", "prn", 600);
    fabric.exchange();
    assert_eq!(fabric.names(2, "10.0.0.2"), [["prn"]; 2]);
    assert_eq!((fabric.names(3, "10.0.0.3"), fabric.controller.refused("name_taken")), (Default::default(), 1));

    fabric.controller.identities.hear(&Notice::Absent(number(2)), Weight::Ruling, fabric.controller.now);
    fabric.rule(&Notice::Absent(number(2)));
    fabric.switches[1].lease(2, mac(3), "10.0.0.3", "prn", 600);
    fabric.exchange();
    assert_eq!(
        (fabric.names(3, "10.0.0.3"), fabric.names(2, "10.0.0.2")),
        ([vec!["prn".into()], vec!["prn".into()]], Default::default())
    );
    fabric.rule(&Notice::Moved(number(3)));
    assert_eq!(fabric.names(3, "10.0.0.3"), [NONE; 2]);
}

#[test]
fn only_the_controller_takes_a_name_from_lldp_and_a_switch_keeps_it_alive() {
    let mut fabric = Fabric::new();
    fabric.switches[0].send(3, claim(mac(3), "10.0.0.3"));
    fabric.controller.send(3, lldp(mac(3), "cam", 120));
    fabric.exchange();
    fabric.switches[0].send(4, lldp(mac(3), "forged", 120));
    fabric.exchange();
    assert_eq!(fabric.names(3, "10.0.0.3"), [["cam"]; 2]);
    fabric.switches[0].send(3, lldp(mac(3), "cam", 240));
    fabric.switches.iter_mut().for_each(|switch| switch.wait(200));
    assert_eq!(fabric.names(3, "10.0.0.3"), [vec!["cam"], vec![]]);
}
