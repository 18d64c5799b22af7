//! Real workers and their members, joined to the parts by notes alone. Each switch has a clock of its own.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::sync::Arc;

use proptest::prelude::*;
use weir_engine::security::Files;
use weir_engine::{Outbox, Pipeline, SECOND, Settings, Worker};
use weir_facts::{Claim, Notice, Weight};
use weir_wire::build::{Draft, Mac};
use weir_wire::numbers::tcp::ACK;
use weir_wire::{Frame, Meta};

use super::*;
use crate::note::Joiner;
use crate::{Context, Event, Host, Jack, Order, Part, Program, Records, Stored, TICK};

const START: u64 = 1_767_571_200 * SECOND;
const STOCK: Dpid = 99;

struct Site {
    switch: Arc<Switch>,
    workers: RefCell<Vec<Worker>>,
    now: u64,
    has_master: Cell<bool>,
    said: RefCell<Vec<Note>>,
}

impl Premises for Site {
    fn switch(&self) -> &Switch {
        &self.switch
    }

    fn now(&self) -> u64 {
        self.now
    }

    fn confer(&self, mut envoy: Envoy) -> Envoy {
        envoy.now = self.now;
        self.workers.borrow_mut()[0].confer(&mut envoy);
        envoy
    }

    fn tell(&self, note: &Note) -> bool {
        self.said.borrow_mut().extend(self.has_master.get().then(|| carried(note)));
        self.has_master.get()
    }
}

fn carried(note: &Note) -> Note {
    let mut joiner = Joiner::default();
    note.pieces().unwrap().iter().find_map(|piece| joiner.join(piece)).unwrap()
}

/// Switch N is `sites[N]`, and has N % 2 + 1 workers.
#[derive(Default)]
struct Net {
    sites: Vec<(Site, [Box<dyn Member>; 3])>,
    parts: Vec<Box<dyn Part>>,
    fabric: Fabric,
    stored: Stored,
    now: u64,
    is_stalled: bool,
    /// The notes to switches, and the events.
    told: usize,
    reports: Vec<serde_json::Value>,
}

fn mac(host: u8) -> Mac {
    [2, 0, 0, 0, 0, host]
}

fn end(host: u8, port: u16) -> SocketAddr {
    ([10, 0, 0, host], port).into()
}

fn datagram(from: u8, to: u8, port: u16) -> Draft {
    Draft::udp(end(from, 4000), end(to, port)).macs(mac(from), mac(to))
}

impl Net {
    fn new(switches: usize, action: &str) -> Self {
        let mut net = Self { now: START, ..Self::default() };
        let stock = crate::Switch { name: "stock".into(), kind: Kind::Stock, is_connected: true, ports: [].into() };
        net.fabric.switches.insert(STOCK, stock);
        net.elect();
        (0..switches).for_each(|_| net.add(action));
        net.run(2 * TICK);
        net.told = 0;
        net
    }

    fn add(&mut self, action: &str) {
        let (text, at) = (format!("ip,actions=sec_quarantine(),{action},output:9"), self.sites.len());
        let files = &mut Files::new(|name| Err(name.into()));
        let rules = weir_openflow::parse_flows("weir.yaml", &text, weir_inspect::ACTIONS, files, &Default::default());
        let pipeline = Arc::new(Pipeline::build(rules.unwrap_or_else(|errors| panic!("{errors}")), None).unwrap());
        let switch = Switch::new(Settings { workers: at % 2 + 1, max_connections: 4096, ..Settings::default() });
        let workers = (0..at % 2 + 1).map(|index| Worker::new(&switch, index, Arc::clone(&pipeline))).collect();
        let (now, has_master, said) = (self.now / 2 + at as u64 * 123_456_789_012, true.into(), RefCell::default());
        self.sites.push((Site { switch, workers: RefCell::new(workers), now, has_master, said }, members()));
        let entry =
            crate::Switch { name: format!("s{at}").into(), kind: Kind::Weir, is_connected: true, ports: [].into() };
        self.fabric.switches.insert(at as Dpid, entry);
        self.raise(&Event::Joined(at as Dpid, &[]));
    }

    /// A new master.
    fn elect(&mut self) {
        self.parts = vec![
            Box::<clusters::Clusters>::default(),
            Box::<identities::Identities>::default(),
            Box::<quarantine::Quarantine>::default(),
        ];
        self.raise(&Event::Elected(&Records::of(&self.stored.clone())));
        for at in 0..self.sites.len() {
            self.sites[at].0.has_master.set(true);
            self.raise(&Event::Joined(at as Dpid, &[]));
        }
    }

    fn lose_master(&mut self) {
        self.parts.clear();
        self.sites.iter().for_each(|(site, _)| site.has_master.set(false));
    }

    fn raise(&mut self, event: &Event) {
        let mut orders = Vec::new();
        let context = &mut Context { fabric: &mut self.fabric, now: self.now, name: "c1", orders: &mut orders };
        self.parts.iter_mut().for_each(|part| _ = part.handle(event, context));
        self.parts.iter_mut().for_each(|part| part.prepare(context));
        for order in orders {
            match order {
                Order::Tell(switch, note) => {
                    let ((site, members), note) = (&mut self.sites[switch as usize], carried(&note));
                    members.iter_mut().for_each(|member| member.hear(&note, site));
                    self.told += 1;
                }
                Order::Store(key, Some(record)) => _ = self.stored.insert(key, record),
                Order::Store(key, None) => _ = self.stored.remove(&key),
                Order::Report(_, report) => self.reports.push(report),
                _ => {}
            }
        }
    }

    fn run(&mut self, time: u64) {
        for _ in 0..time / TICK {
            self.now += TICK;
            for (site, members) in &mut self.sites {
                site.now += TICK;
                site.workers.borrow_mut().iter_mut().for_each(|one| one.advance(site.now, &mut Outbox::default()));
                members.iter_mut().for_each(|member| member.tick(site));
            }
            if !self.is_stalled {
                for at in 0..self.sites.len() {
                    self.sites[at].0.said.take().iter().for_each(|note| self.raise(&Event::Note(at as Dpid, note)));
                }
                self.raise(&Event::Tick);
            }
        }
    }

    fn passes(&mut self, at: usize, in_port: u32, draft: &Draft) -> bool {
        let (site, mut storage, mut outbox) = (&self.sites[at].0, Vec::new(), Outbox::default());
        let mut frames =
            [Frame::copy_into(&mut storage, &draft.finish(), Meta { time: site.now, in_port, ..Meta::default() })];
        site.workers.borrow_mut()[site.switch.owner_of(&frames[0]).unwrap_or(0)].process(&mut frames, &mut outbox);
        outbox.parcels(&frames).count() == 1
    }

    /// At each switch.
    fn fates(&mut self, in_port: u32, draft: &Draft) -> Vec<bool> {
        (0..self.sites.len()).map(|at| self.passes(at, in_port, draft)).collect()
    }

    fn locate(&mut self, host: u8, switch: Dpid, port: u32) {
        self.fabric.hosts.insert(mac(host), Host { at: Jack { switch, port }, ..Host::default() });
        self.fabric.revisions.hosts += 1;
    }

    fn stock_flows(&mut self) -> usize {
        let mut program = Program::default();
        self.parts.iter_mut().for_each(|part| part.write(&self.fabric, STOCK, &mut program));
        program.pages.values().map(|page| page.flows.len()).sum()
    }

    /// As if that switch had seen it.
    fn lease(&mut self, at: usize, host: u8, name: &str) {
        let (site, via) = (&self.sites[at].0, 2 << 40 | u64::from(host));
        let claim = Claim::Lease { mac: via, address: end(host, 0).ip(), name: Some(name.into()), server_port: 1 };
        assert!(site.switch.identities().hear(&Notice::Claim { via, seconds: 600, claim }, Weight::Sighting, site.now));
    }

    /// At each switch.
    fn names(&self, host: u8) -> Vec<String> {
        let names =
            |site: &Site| site.switch.identities().names(Default::default(), None, end(host, 0).ip().into(), site.now);
        self.sites.iter().map(|(site, _)| names(site).iter().map(|name| &*name.text).collect()).collect()
    }
}

#[test]
fn what_is_under_the_threshold_at_each_switch_and_over_it_in_sum_is_caught_at_all() {
    type Nth = fn(u8) -> Draft;
    let cases: [(&str, Nth); 5] = [
        ("sec_dos(pps=10,time=2,by=dst", |nth| datagram(10 + nth, 2, 80)),
        ("sec_dos(mbps=0.08,time=2", |nth| datagram(10 + nth, 2, 80).payload(&[0; 958])),
        ("sec_vscan(ports=20,time=2,by=dst", |nth| datagram(10 + nth, 2, nth.into())),
        ("sec_hscan(hosts=20,time=2,by=src", |nth| datagram(1, 10 + nth, 445)),
        ("sec_session(invalid=20,time=2,by=dst", |nth| Draft::tcp(end(1, nth.into()), end(2, 80)).flags(ACK)),
    ];
    for (action, packet) in cases {
        let mut net = Net::new(4, &format!("{action},policy=discard,id=7)"));
        (0..20).for_each(|nth| assert!(net.passes(usize::from(nth % 3), 1, &packet(nth))));
        net.run(2 * TICK);
        assert_eq!(net.told, 0, "{action}");
        assert!(net.passes(0, 1, &packet(20)));
        net.run(TICK);
        assert_eq!(net.fates(1, &datagram(1, 2, 1)), [false; 4], "{action}");
        assert_eq!(net.fates(1, &datagram(3, 4, 1)), [action.contains("by="); 4], "{action}");
        assert_eq!((net.reports.len(), &net.reports[0]["cluster"]), (1, &7.into()));
        net.run(5 * SECOND / 2);
        assert_eq!(net.fates(1, &datagram(1, 2, 1)), [true; 4], "{action}");
    }
}

#[test]
fn a_surge_towards_a_host_is_caught_although_each_switch_lacks_a_baseline_or_a_rise() {
    let mut net = Net::new(2, "sec_anomaly(delta=100,time=0.8,baseline=1.6,by=dst,policy=discard,id=7)");
    let mut tick = |counts: [usize; 2]| {
        let passed =
            (0..2).flat_map(|at| vec![at; counts[at]]).filter(|&at| net.passes(at, 1, &datagram(1, 2, 80))).count();
        net.run(TICK);
        passed == counts[0] + counts[1]
    };
    assert!((0..60).all(|_| tick([1, 0])));
    assert!(!(0..16).all(|_| tick([1, 3])));
}

#[test]
fn notes_that_were_held_up_are_no_flood_and_an_alarm_does_not_outlive_the_controller() {
    let mut net = Net::new(2, "sec_dos(pps=50,policy=discard,id=7)");
    for tick in 0..80 {
        net.is_stalled = (20..50).contains(&tick);
        assert_eq!(net.fates(1, &datagram(1, 2, 80)), [true; 2]);
        net.run(TICK);
    }
    assert_eq!(net.told, 0);
    (0..15).for_each(|_| assert_eq!(net.fates(1, &datagram(1, 2, 80)), [true; 2]));
    net.run(TICK);
    net.lose_master();
    assert_eq!(net.fates(1, &datagram(1, 2, 80)), [false; 2]);
    net.run(3 * SECOND);
    assert_eq!((0..60).filter(|_| net.passes(0, 1, &datagram(1, 2, 80))).count(), 50, "it works alone");
}

#[test]
fn a_quarantine_reaches_every_switch_a_new_one_and_a_new_master_and_so_does_its_release() {
    const ACTION: &str = "sec_vscan(ports=3,time=1,by=src,policy=quarantine,for=60,id=7)";
    let mut net = Net::new(2, ACTION);
    // A flow file could not name this port.
    net.locate(1, STOCK, 0x1_0005);
    (0..4).for_each(|port| assert!(net.passes(usize::from(port % 2), 1, &datagram(1, 2, port))));
    net.run(TICK);
    assert!(!net.passes(0, 1, &datagram(1, 2, 9)));
    net.run(2 * SECOND);
    net.elect();
    net.add(ACTION);
    assert_eq!([net.fates(3, &datagram(1, 2, 1)), net.fates(1, &datagram(2, 1, 1))], [[false; 3]; 2]);
    assert_eq!(
        net.fates(1, &datagram(1, 2, 1).macs(mac(8), mac(2))),
        [true; 3],
        "it may have forged this host's address"
    );
    assert_eq!(net.stock_flows(), 2);

    net.lose_master();
    net.sites[2].0.switch.quarantine().release(end(1, 0).ip(), net.sites[2].0.now).unwrap();
    net.run(TICK);
    net.elect();
    assert_eq!(net.fates(3, &datagram(1, 2, 1)), [false, false, true]);
    net.run(TICK);
    assert_eq!((net.fates(3, &datagram(1, 2, 1)), net.stock_flows(), net.stored.len()), (vec![true; 3], 0, 0));
}

#[test]
fn a_conviction_without_a_master_is_told_to_the_next_and_holds_by_port_at_its_own_switch() {
    let mut net = Net::new(2, "sec_vscan(ports=1,time=1,by=src,policy=quarantine,for=5,id=7)");
    net.locate(1, 0, 5);
    net.lose_master();
    assert!(net.passes(0, 5, &datagram(1, 2, 1)) && !net.passes(0, 5, &datagram(1, 2, 2)));
    net.run(2 * SECOND);
    net.elect();
    net.run(TICK);
    assert_eq!(net.fates(5, &datagram(1, 2, 1)), [false; 2]);
    assert_eq!(net.fates(5, &datagram(1, 2, 1).macs(mac(8), mac(2))), [false, true]);
    net.run(3 * SECOND);
    assert_eq!((net.fates(5, &datagram(1, 2, 1)), net.stored.len()), (vec![true; 2], 0));
}

#[test]
fn names_reach_every_switch_and_a_new_master_gathers_them_from_the_switches() {
    const ACTION: &str = "sec_dos(pps=9)";
    let mut net = Net::new(3, ACTION);
    net.locate(1, 0, 1);
    net.lease(0, 1, "one");
    net.run(TICK);
    assert_eq!(net.names(1), ["one"; 3]);
    net.lose_master();
    net.lease(2, 2, "two");
    net.run(SECOND);
    assert_eq!(net.names(2), ["", "", "two"]);
    net.elect();
    net.add(ACTION);
    net.run(SECOND);
    assert_eq!([net.names(1), net.names(2)], [["one"; 4], ["two"; 4]]);
    net.told = 0;
    net.run(SECOND);
    assert_eq!(net.told, 0);
    net.locate(1, 2, 1);
    net.run(TICK);
    assert_eq!(net.names(1), [""; 4], "a MAC address at another port is a stranger");
}

#[test]
fn samples_that_no_switch_could_send_are_left_out() {
    let mut net = Net::new(1, "sec_dos(pps=9)");
    let most = u64::MAX;
    for (detector, slot, baseline) in [
        ("sec_dos", 0, 0),
        ("sec_dos", most, 0),
        ("sec_anomaly", SECOND, 0),
        ("sec_anomaly", SECOND, most),
        ("x", SECOND, 0),
    ] {
        let name =
            serde_json::json!({ "detector": detector, "id": 1, "slot": slot, "baseline": baseline, "packets": true });
        let view = serde_json::json!({ "name": name, "thresholds": [1, 1], "scale": 1, "samples": [[[null, null], 0, 0, most]], "left_out": 0 });
        net.raise(&Event::Note(
            0,
            &serde_json::from_value(serde_json::json!({ "samples": { "sent": most, "views": [view] } })).unwrap(),
        ));
    }
    net.run(TICK);
    assert_eq!((net.told, net.reports), (0, vec![serde_json::json!({ "left_out": 5 })]));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn a_port_that_several_switches_see_counts_once(hits in prop::collection::vec((0..3usize, 0..12u16, any::<bool>()), 5..24)) {
        let mut net = Net::new(3, "sec_vscan(ports=8,time=60,by=dst,policy=discard,id=7)");
        for (&(at, port, pauses), from) in hits.iter().zip(10..) {
            net.passes(at, 1, &datagram(from, 2, port));
            net.run(TICK * u64::from(pauses));
        }
        net.run(TICK);
        let ports = std::collections::BTreeSet::from_iter(hits.iter().map(|hit| hit.1));
        prop_assert_eq!(net.fates(1, &datagram(1, 2, hits[0].1)), [ports.len() <= 8; 3]);
    }
}
