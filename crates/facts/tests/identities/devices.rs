//! Addresses and names of devices, and the ways to steal them.

use proptest::prelude::*;
use weir_wire::build::Mac;

use crate::frames::{Dhcp, lldp};
use crate::{NONE, Rig, SERVERS, claim, ip, mac};

/// For each version of IP, a leased address and another.
const ADDRESSES: [[&str; 2]; 2] = [["10.0.0.2", "10.0.0.9"], ["fd00::2", "fd00::9"]];

impl Rig {
    pub fn lease(&mut self, port: u32, mac: Mac, address: &str, name: &str, seconds: u32) -> Dhcp {
        let dhcp = Dhcp { mac, address: ip(address), transaction: port as u8 };
        self.send(port, dhcp.request(name));
        self.send(SERVERS, dhcp.grant(seconds));
        dhcp
    }

    fn names_at(&self, address: &str) -> Vec<String> {
        self.names("192.0.2.200", address)
    }
}

#[test]
fn a_name_reaches_every_address_of_its_station_while_it_lasts() {
    for [leased, other] in ADDRESSES {
        let mut rig = Rig::new();
        rig.send(2, claim(mac(2), other));
        assert_eq!(rig.identities.changes(), 0);
        rig.lease(2, mac(2), leased, "PRN-1.office.example", 600);
        rig.send(2, lldp(mac(2), "Printer One", 120));
        assert_eq!([rig.names_at(leased), rig.names_at(other)], [["prn-1", "printer one"]; 2]);
        rig.wait(120);
        assert_eq!(rig.names_at(other), ["prn-1"]);

        let changes = rig.identities.changes();
        rig.lease(2, mac(2), leased, "", 600);
        rig.wait(599);
        assert_eq!((rig.names_at(other), rig.identities.changes()), (vec!["prn-1".into()], changes), "renewed");
        rig.wait(1);
        assert_eq!([rig.names_at(leased), rig.names_at(other)], [NONE; 2]);
    }
}

#[test]
fn a_lease_needs_a_request_and_a_trusted_port() {
    for [address, _] in ADDRESSES {
        let (mut rig, dhcp) = (Rig::new(), Dhcp { mac: mac(2), address: ip(address), transaction: 1 });
        rig.send(SERVERS, dhcp.grant(600));
        rig.send(2, dhcp.request("prn"));
        rig.send(3, dhcp.request("overheard"));
        rig.send(3, dhcp.grant(600));
        assert_eq!(
            (rig.identities.list(rig.now), rig.refused("unasked"), rig.refused("untrusted_dhcp")),
            (vec![], 1, 1)
        );
        rig.send(SERVERS, dhcp.grant(600));
        rig.send(3, dhcp.release());
        assert_eq!((rig.names_at(address), rig.identities.list(rig.now)[0].port), (vec!["prn".into()], 2));
        rig.send(2, dhcp.release());
        assert_eq!(rig.identities.list(rig.now), []);
    }
}

#[test]
fn nothing_that_another_port_says_moves_a_lease_or_a_name() {
    for [leased, other] in ADDRESSES {
        let mut rig = Rig::new();
        rig.lease(2, mac(2), leased, "prn", 86_400);
        rig.wait(3600);
        for thief in [mac(2), mac(3)] {
            rig.send(3, claim(thief, leased));
            rig.lease(3, thief, other, "prn", 600);
            rig.send(3, claim(thief, other));
            assert_eq!(rig.names_at(other), NONE);
        }
        rig.lease(3, mac(2), leased, "prn", 600);
        assert_eq!((rig.refused("address_taken"), rig.refused("name_taken")), (3, 2));
        let from =
            |rig: &Rig, port| rig.identities.names(ip(leased).into(), Some(port), ip(other).into(), rig.now).len();
        assert_eq!([from(&rig, 2), from(&rig, 3)], [1, 0], "a forged source address has no name");

        // The cable is moved.
        rig.identities.link_down(2);
        rig.lease(3, mac(2), leased, "prn", 600);
        assert_eq!([from(&rig, 2), from(&rig, 3)], [0, 1]);
    }
}

#[test]
fn a_binding_yields_to_a_lease_and_to_silence_unless_it_has_a_name() {
    for [first, second] in ADDRESSES {
        let mut rig = Rig::new();
        rig.send(3, lldp(mac(3), "late", 60_000));
        rig.send(2, claim(mac(2), first));
        rig.wait(299);
        rig.send(3, claim(mac(3), first));
        assert_eq!(rig.names_at(first), NONE);
        rig.wait(1);
        rig.send(3, claim(mac(3), first));
        rig.send(3, claim(mac(3), second));
        rig.wait(3600);
        rig.identities.link_down(3);
        rig.send(3, claim(mac(3), second));
        rig.send(2, claim(mac(2), first));
        assert_eq!(rig.names_at(first), ["late"], "it came back on the same port");
        rig.lease(2, mac(2), first, "lessee", 60);
        assert_eq!([rig.names_at(first), rig.names_at(second)], [["lessee"], ["late"]]);
        rig.send(3, lldp(mac(3), "late", 0));
        assert_eq!(rig.names_at(second), NONE);
    }
}

#[test]
fn what_is_no_name_or_no_address_is_not_kept() {
    let mut rig = Rig::new();
    for name in ["\x1b[2Jprn", "prn\n", "\u{440}rn"] {
        rig.send(2, lldp(mac(2), name, 120));
    }
    for address in ["0.0.0.0", "224.0.0.1", "255.255.255.255", "::ffff:10.0.0.2"] {
        rig.send(2, claim(mac(2), address));
    }
    let mut on_behalf = claim(mac(2), "10.0.0.2");
    on_behalf[11] = 3;
    rig.send(2, on_behalf);
    assert_eq!((rig.identities.list(rig.now), rig.refused("bad_name")), (vec![], 3));
}

#[test]
fn a_flood_of_addresses_costs_only_its_sender() {
    let mut rig = Rig::new();
    rig.send(2, lldp(mac(2), "cam", 120));
    rig.send(2, claim(mac(2), "10.0.0.2"));
    for [high, low] in (0..17_000u16).map(u16::to_be_bytes) {
        rig.send(2, claim([2, 1, 0, 0, high, low], &format!("10.1.{high}.{low}")));
    }
    rig.send(3, lldp(mac(3), "new", 120));
    rig.send(3, claim(mac(3), "10.0.0.3"));
    rig.lease(2, mac(4), "10.0.0.4", "prn", 60);
    assert_eq!(["10.0.0.2", "10.0.0.3", "10.0.0.4"].map(|at| rig.names_at(at)), [["cam"], ["new"], ["prn"]]);
    assert_eq!(rig.refused("table_full"), 17_001 - 16_384);
}

proptest! {
    #[test]
    fn names_never_change_under_an_old_stamp(steps in prop::collection::vec((0..7, 2..4u32, 2..4u8, 0..2usize, 0..2usize), 0..40)) {
        let (mut rig, addresses) = (Rig::new(), ADDRESSES[0]);
        let views = |rig: &Rig| addresses.map(|address| {
            let (client, server) = (ip(address).into(), ip("192.0.2.1").into());
            (rig.identities.stamp(client, server), [2, 3].map(|port| rig.identities.names(client, Some(port), server, rig.now)))
        });
        for (step, port, host, address, name) in steps {
            let (address, name, before) = (addresses[address], ["a", "b"][name], views(&rig));
            match step {
                0 | 1 => rig.send(port, claim(mac(host), address)),
                2 => rig.send(port, lldp(mac(host), name, 120)),
                3 => drop(rig.lease(port, mac(host), address, name, 600)),
                4 => rig.send(port, Dhcp { mac: mac(host), address: ip(address), transaction: 0 }.release()),
                5 => rig.identities.link_down(port),
                _ => rig.wait(100),
            }
            for (old, new) in before.iter().zip(views(&rig)) {
                prop_assert!(step == 6 || old.0 != new.0 || old.1 == new.1);
            }
        }
    }
}
