//! Identities, learned from frames on a clock of the test's own. Port 1 has the servers.

mod devices;
mod dns;
mod frames;
mod sharing;

use std::net::IpAddr;

use proptest::prelude::*;
use weir_facts::{End, Identities, Settings};
use weir_wire::build::{Draft, Mac, arp};
use weir_wire::{Frame, Headers, Meta, Packet};

const SECOND: u64 = 1_000_000_000;
const SERVERS: u32 = 1;
const RESOLVER: &str = "10.0.0.53";
const NONE: [&str; 0] = [];

struct Rig {
    identities: Identities,
    settings: Settings,
    now: u64,
    /// All that was sent, as the fuzz target reads it.
    sent: Vec<u8>,
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn mac(number: u8) -> Mac {
    [2, 0, 0, 0, 0, number]
}

/// By ARP or by a neighbour advertisement.
fn claim(mac: Mac, address: &str) -> Vec<u8> {
    match ip(address) {
        IpAddr::V4(address) => arp(1, (mac, address), ([0; 6], address)),
        IpAddr::V6(address) => {
            let body = [&address.octets()[..], &[2, 1], &mac].concat();
            Draft::icmp(address.into(), ip("ff02::1"), 136, 0, 0).ttl(255).macs(mac, [0x33; 6]).payload(&body).finish()
        }
    }
}

impl Rig {
    fn new() -> Self {
        let settings =
            Settings { resolvers: vec![ip(RESOLVER).into()], dhcp_ports: vec![SERVERS], ..Settings::default() };
        Self { identities: Identities::default(), settings, now: SECOND, sent: Vec::new() }
    }

    fn send(&mut self, in_port: u32, mut bytes: Vec<u8>) {
        self.sent.extend([&[in_port as u8][..], &(bytes.len() as u16).to_be_bytes(), &bytes].concat());
        let frame = Frame::new(&mut bytes, 0, Meta { in_port, ..Meta::default() });
        self.identities.observe(&Packet::new(&frame, &Headers::of(&frame)), self.now, &self.settings);
    }

    fn wait(&mut self, seconds: u64) {
        self.now += seconds * SECOND;
    }

    /// The server's names, as this client knows them.
    fn names(&self, client: &str, server: &str) -> Vec<String> {
        let names = self.identities.names(ip(client).into(), None, ip(server).into(), self.now);
        names.iter().filter(|name| name.end == End::Server).map(|name| name.text.to_string()).collect()
    }

    fn refused(&self, reason: &str) -> u64 {
        self.identities.refusals().get(reason).copied().unwrap_or(0)
    }

    /// With one identity of each kind.
    fn populated() -> Self {
        let mut rig = Self::new();
        rig.lease(2, mac(2), "10.0.0.2", "prn", 600);
        rig.lease(2, mac(2), "fd00::2", "prn", 900);
        rig.send(3, frames::lldp(mac(3), "cam", 120));
        rig.send(3, claim(mac(3), "10.0.0.3"));
        rig.send(3, claim(mac(3), "fd00::3"));
        rig.resolve(2, "10.0.0.2", "a.example", &[("a.example", 5, "192.0.2.1")]);
        rig
    }
}

#[test]
fn a_restart_keeps_what_is_alive_and_still_trusted() {
    let old = Rig::populated();
    let saved = old.identities.list(old.now);
    let restored = |seconds, settings: &Settings| {
        let mut new = Rig::new();
        new.wait(seconds);
        (new.identities.restore(saved.clone(), new.now, settings), new)
    };
    let (count, same) = restored(0, &old.settings);
    assert_eq!((count, same.identities.list(same.now)), (6, saved.clone()));
    assert_eq!(same.names("10.0.0.2", "192.0.2.1"), ["a.example"]);
    let (count, later) = restored(130, &old.settings);
    assert_eq!((count, later.names("::", "10.0.0.2"), later.names("::", "fd00::3")), (4, vec!["prn".into()], vec![]));
    let (count, wary) = restored(0, &Settings::default());
    assert_eq!((count, wary.names("::", "10.0.0.2"), wary.names("::", "fd00::3")), (3, vec![], vec!["cam".into()]));
}

#[test]
fn a_removed_port_takes_its_identities_with_it() {
    let rig = Rig::populated();
    rig.identities.forget_port(2);
    assert_eq!(Vec::from_iter(rig.identities.list(rig.now).iter().map(|identity| identity.port)), [3, 3, 3]);
}

proptest! {
    #[test]
    fn damaged_frames_cause_no_panic(damage in prop::collection::vec(any::<(usize, u8)>(), 0..12)) {
        let mut bytes = Rig::populated().sent;
        let length = bytes.len();
        damage.into_iter().for_each(|(at, byte)| bytes[at % length] = byte);
        weir_facts::fuzz::TARGETS.iter().find(|(name, _)| *name == "identities").unwrap().1(&bytes);
    }
}
