//! The switch's tables against the plain reading of the policy.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;
use weir_engine::security::Files;
use weir_engine::{Destination, Outbox, Pipeline, Ports, Settings, Switch, Worker};
use weir_facts::{App, Facts};
use weir_policy::{Action, Ground, Party, Policy, PortId, Rule, Traffic};
use weir_wire::build::Draft;
use weir_wire::numbers::ip::{TCP, UDP};
use weir_wire::{Field, Frame, Headers, Meta};

use crate::engines::crew::Crew;
use crate::engines::dispatch::Dispatch;
use crate::engines::layout::Sheet;
use crate::engines::mirror::{self, Watcher};
use crate::engines::statics::{MAX_STATIC_FLOWS, Statics};
use crate::engines::{COPY_PRIORITY, parties};
use crate::sim::policy;
use crate::tables::{CONNECTIONS, DELIVER, ENTRY};

const SENDER: u32 = 1;
const RECEIVER: u32 = 2;
const ENGINE: u32 = 9;
const WATCHER: [u32; 2] = [21, 22];
const HEAD: &str = "version: 1
fabric: { switches: { s: { dpid: 1 } } }
ports: { a: { interface: a }, b: { interface: b }, c: { interface: c } }
inspect: { scans: { vscan: { ports: 9, time: 1s } } }
functions: { ids: { kind: ids, switch: s, ports: [i0, i1], on_failure: open } }
chains: { watch: [ids] }
rules:
";
/// Those that a switch can match as they are.
const PLAIN: &[&str] = &[
    "from: 10.0.0.1",
    "to: 10.0.0.1",
    "from: 10.0.0.0/30, to: 10.0.0.0/30",
    "to: [10.0.0.2, \"fd00::/126\"]",
    "from: { port: a }",
    "to: { port: [a, b] }",
    "from: { mac: \"02:00:00:00:00:02\" }",
    "from: { vlan: 0-5 }",
    "from: any",
];
const SERVICES: &[&str] = &["any", "any", "tcp", "udp", "tcp/80", "[udp/80-81, tcp/81]"];
const HARD: &[&str] = &[
    "app: ssh",
    "none: { app: tls }",
    "time: \"08:00-18:00\"",
    "any: [{ app: ssh }, { service: tcp/81 }]",
    "none: { service: tcp/80 }",
    "all: { service: udp/81-2000 }",
    "none: { to: 10.0.0.3 }",
];
const ACTIONS: &[&str] = &[
    "allow",
    "allow, midstream: true",
    "allow, one_way: true",
    "allow, inspect: scans",
    "allow, chain: watch, midstream: true",
    "deny",
    "deny",
    "deny, inspect: scans",
    "deny, audit: true",
    "reject",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Dropped,
    Passed,
    Released,
    Waits,
}

struct Tables(Worker);

fn mac(host: u8) -> [u8; 6] {
    [2, 0, 0, 0, 0, host]
}

fn entry(host: u8) -> PortId {
    PortId(u16::from(host % 3) + 1)
}

impl Tables {
    fn new(policy: &Policy, budget: usize, releases: bool) -> Self {
        let (statics, mut sheet) = (Statics::of(policy, budget), Sheet::default());
        let crew =
            Crew { ports: vec![ENGINE], shares: vec![vec![ENGINE]], has_active: !releases, has_passive: releases };
        let (open_senders, neighbours) = (statics.open_senders(), Default::default());
        let (asks_for_ports, has_watchers, needs_arp) = (true, true, false);
        Dispatch { crew, releases, asks_for_ports, needs_arp, has_watchers, open_senders, neighbours }
            .write(&mut sheet);
        statics.write(&mut sheet);
        parties::write(&Vec::from_iter((1..=4).map(|host| (mac(host), entry(host)))), &mut sheet);
        mirror::write(policy, &[Watcher { function: 0, ports: WATCHER.map(Some) }], &mut sheet);
        sheet.add(ENTRY, 0, "", &format!("goto_table:{CONNECTIONS}"));
        sheet.add(DELIVER, 0, "", &format!("output:{RECEIVER}"));
        let files = &mut Files::new(|_| Err(String::new()));
        let entries = weir_openflow::parse_flows("", &sheet.0, &[], files, &Default::default());
        let pipeline = Pipeline::build(entries.unwrap_or_else(|errors| panic!("{errors}")), None).unwrap();
        let switch = Switch::new(Settings { max_connections: 16, ..Settings::default() });
        let mut worker = Worker::new(&switch, 0, Arc::new(pipeline));
        worker.set_ports(Ports::Only(vec![SENDER, RECEIVER, ENGINE, WATCHER[0], WATCHER[1]]));
        worker.set_link(ENGINE, true);
        Self(worker)
    }

    /// The ports that it leaves by, each with whether it is marked as a copy.
    fn exits(&mut self, in_port: u32, bytes: &[u8]) -> Vec<(u32, bool)> {
        let (mut storage, mut outbox) = (Vec::new(), Outbox::default());
        let frames = &mut [Frame::copy_into(&mut storage, bytes, Meta { in_port, ..Meta::default() })];
        self.0.process(frames, &mut outbox);
        let is_copy = |bytes| Headers::of_bytes(bytes).key.get(Field::VlanTci) >> 13 == COPY_PRIORITY.into();
        let exit = |to, bytes| if let Destination::Port(port) = to { Some((port, is_copy(bytes))) } else { None };
        outbox.parcels(frames).filter_map(|parcel| exit(parcel.to, parcel.bytes)).collect()
    }

    fn fate(&mut self, packet: &Packet) -> Fate {
        let mut exits = self.exits(SENDER, &packet.frame());
        exits.retain(|(port, _)| !WATCHER.contains(port));
        match exits[..] {
            [] => Fate::Dropped,
            [(RECEIVER, _)] => Fate::Passed,
            [(ENGINE, true), (RECEIVER, _)] => Fate::Released,
            [(ENGINE, false)] => Fate::Waits,
            _ => panic!("{packet:?} leaves by {exits:?}"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Packet {
    hosts: [u8; 2],
    ports: [u16; 2],
    protocol: u8,
    v6: bool,
    vlan: u16,
}

impl Packet {
    fn address(&self, end: usize) -> IpAddr {
        let host = self.hosts[end];
        if self.v6 { [0xfd00, 0, 0, 0, 0, 0, 0, host.into()].into() } else { [10, 0, 0, host].into() }
    }

    fn frame(&self) -> Vec<u8> {
        let [src, dst] = [0, 1].map(|end| SocketAddr::new(self.address(end), self.ports[end]));
        let draft = if self.protocol == TCP { Draft::tcp(src, dst) } else { Draft::udp(src, dst) };
        let draft = draft.macs(mac(self.hosts[0]), mac(self.hosts[1]));
        if self.vlan == 0 { draft } else { draft.vlan(0x8100, self.vlan) }.finish()
    }

    /// The connections that it may belong to, if that end is the client.
    fn readings(&self, client: usize) -> Vec<Traffic> {
        let party = |end: usize| Party {
            address: self.address(end),
            mac: 2 << 40 | u64::from(self.hosts[end]),
            port: entry(self.hosts[end]),
        };
        let one = |app, minute| Traffic {
            client: party(client),
            server: party(1 - client),
            vlan: self.vlan,
            protocol: self.protocol,
            port: self.ports[1 - client],
            minute,
            facts: Facts { app, ..Facts::default() },
        };
        [None, Some(App::Ssh), Some(App::Tls)].into_iter().flat_map(|app| [one(app, 0), one(app, 600)]).collect()
    }
}

fn packets() -> impl Strategy<Value = Packet> {
    let (hosts, ports) = ([1..=4u8, 1..=4], [select(&[80u16, 81, 999]), select(&[80u16, 81, 999])]);
    (hosts, ports, select(&[TCP, UDP]), any::<bool>(), select(&[0u16, 0, 5, 6]))
        .prop_map(|(hosts, ports, protocol, v6, vlan)| Packet { hosts, ports, protocol, v6, vlan })
}

fn rules(is_plain: bool) -> impl Strategy<Value = String> {
    let rule = (select(PLAIN), select(SERVICES), prop::option::weighted(0.3, select(HARD)), select(ACTIONS));
    let rule = rule.prop_map(move |(ends, service, hard, action)| {
        let hard = hard.filter(|_| !is_plain).map_or(String::new(), |hard| format!("{hard}, "));
        let action = if is_plain && action.contains("audit") { "deny" } else { action };
        format!("  - {{ {ends}, service: {service}, {hard}action: {action} }}\n")
    });
    prop::collection::vec(rule, 1..6).prop_map(|rules| HEAD.to_owned() + &rules.concat())
}

/// What the policy leaves a switch free to do with a packet.
struct Leave {
    drop: bool,
    pass: bool,
    release: bool,
    /// A function wants it, as a client's packet and as a reply.
    watched: [bool; 2],
}

fn leave(policy: &Policy, packet: &Packet) -> Leave {
    let default = Rule::default();
    let rule = |traffic: &Traffic| {
        if let Ground::Rule(at) = policy.decide(traffic).ground { &policy.rules[at] } else { &default }
    };
    let is_unseen = |traffic: &Traffic| {
        let mut earlier = policy.rules.iter().take_while(|other| !std::ptr::eq(*other, rule(traffic)));
        rule(traffic).inspect.is_empty() && !earlier.any(|other| other.matches(traffic))
    };
    let allows = |traffic: &Traffic| rule(traffic).action == Action::Allow;
    let picks_up = |traffic: &Traffic| rule(traffic).midstream || rule(traffic).one_way;
    let [requests, replies] = [0, 1].map(|client| packet.readings(client));
    let is_undecided = |traffic: &&Traffic| traffic.facts.app.is_none();
    Leave {
        drop: requests.iter().all(|it| rule(it).action == Action::Deny && is_unseen(it)) && !replies.iter().any(allows),
        pass: requests
            .iter()
            .chain(&replies)
            .all(|it| allows(it) && is_unseen(it) && (it.protocol == UDP || picks_up(it))),
        release: requests.iter().filter(is_undecided).all(allows)
            || replies.iter().filter(is_undecided).all(|it| it.protocol == TCP && allows(it) && picks_up(it)),
        watched: [requests, replies].map(|all| all.iter().any(|it| rule(it).chain.is_some())),
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(40))]

    #[test]
    fn a_switch_does_no_more_than_the_policy_leaves_it(
        text in rules(false),
        packets in prop::collection::vec(packets(), 40),
        budget in select(&[6, MAX_STATIC_FLOWS, MAX_STATIC_FLOWS]),
        releases: bool,
    ) {
        let policy = policy(&text);
        let mut tables = Tables::new(&policy, budget, releases);
        for packet in &packets {
            let (leave, fate) = (leave(&policy, packet), tables.fate(packet));
            let may = match fate {
                Fate::Dropped => leave.drop,
                Fate::Passed => leave.pass,
                Fate::Released => leave.release && releases,
                Fate::Waits => true,
            };
            prop_assert!(may, "{packet:?} is {fate:?} by\n{text}");
            let returned = tables.exits(ENGINE, &packet.frame());
            let copied = WATCHER.map(|watcher| returned.iter().any(|&(port, _)| port == watcher));
            prop_assert!(copied[0] >= leave.watched[0] && copied[0] | copied[1] >= leave.watched[1], "{packet:?}\n{text}");
        }
    }

    #[test]
    fn and_all_of_that_if_headers_decide(text in rules(true), packets in prop::collection::vec(packets(), 40)) {
        let policy = policy(&text);
        let mut tables = Tables::new(&policy, MAX_STATIC_FLOWS, true);
        for packet in &packets {
            let (leave, fate) = (leave(&policy, packet), tables.fate(packet));
            prop_assert_eq!(fate == Fate::Dropped, leave.drop, "{:?}\n{}", packet, text);
            prop_assert_eq!(matches!(fate, Fate::Passed | Fate::Released), leave.release, "{:?}\n{}", packet, text);
            let returned = tables.exits(ENGINE, &packet.frame());
            let copied = WATCHER.map(|watcher| returned.iter().any(|&(port, _)| port == watcher));
            prop_assert_eq!(copied, [leave.watched[0], leave.watched[1] && !leave.watched[0]], "{:?}\n{}", packet, text);
        }
    }
}

#[test]
fn only_what_nothing_needs_to_see_passes_with_no_engine() {
    let packet = Packet { hosts: [1, 2], ports: [999, 80], protocol: TCP, v6: false, vlan: 0 };
    let fate = |text: &str, packet| Tables::new(&policy(text), MAX_STATIC_FLOWS, false).fate(&packet);
    let stranger = Packet { hosts: [1, 3], ..packet };
    let pair = HEAD.to_owned()
        + "  - { from: 10.0.0.1, to: 10.0.0.2, midstream: true, action: allow }\n"
        + "  - { from: 10.0.0.2, to: 10.0.0.1, midstream: true, action: allow }\n";
    assert_eq!([fate(&pair, packet), fate(&pair, stranger)], [Fate::Passed, Fate::Dropped]);
    assert_eq!(fate(&format!("{pair}mode: audit"), stranger), Fate::Waits);
    assert_eq!(fate(&format!("{pair}resolvers: [10.0.0.2]"), packet), Fate::Waits);
    assert_eq!(fate(&pair.replace("1s }", "1s, by: src, policy: quarantine, for: 1m }"), packet), Fate::Waits);
    let strict = pair.replacen("true", "false", 1);
    assert_eq!([fate(&strict, packet), fate(&strict, Packet { protocol: UDP, ..packet })], [Fate::Waits, Fate::Passed]);
}
