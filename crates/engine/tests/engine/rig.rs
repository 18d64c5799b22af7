//! A switch on the bench, and shorthands for rules and packets.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use jiff::tz::TimeZone;
use weir_engine::security::{Files, Shelf};
use weir_engine::*;
use weir_facts::{Condition, Label, Subject};
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, SYN};
use weir_wire::{Field, Frame, Headers, Meta, Packet};

pub type Sent = Vec<(u32, Vec<u8>)>;

/// The host whose DNS answers count.
pub const RESOLVER: u16 = 53;

pub struct Rig {
    pub switch: Arc<Switch>,
    pub workers: Vec<Worker>,
    pub outbox: Outbox,
    pub now: u64,
    turn: usize,
}

impl Rig {
    pub fn new(rules: Vec<Rule>) -> Self {
        Self::with(Settings::default(), rules)
    }

    pub fn with(settings: Settings, rules: impl Into<Entries>) -> Self {
        let switch = Switch::new(Settings { flow_events: true, seed: 1, ..settings });
        let pipeline = compile(rules, None);
        let workers =
            (0..switch.settings().workers).map(|index| Worker::new(&switch, index, pipeline.clone())).collect();
        Self { switch, workers, outbox: Outbox::default(), now: 1_700_000_000 * SECOND, turn: 0 }
    }

    /// With the ports 1 to 4.
    pub fn of(text: &str) -> Self {
        let mut rig = Self::with(Settings::default(), entries(text));
        rig.workers[0].set_ports(Ports::Only(vec![1, 2, 3, 4]));
        rig
    }

    pub fn reload(&mut self, rules: impl Into<Entries>) {
        let pipeline = compile(rules, Some(self.workers[0].pipeline()));
        self.workers.iter_mut().for_each(|worker| _ = worker.install(pipeline.clone()));
    }

    /// Gives frames to the workers in turn, whoever owns them, and carries what they hand over.
    pub fn send(&mut self, in_port: u32, frame: &[u8]) -> Sent {
        self.now += 1000;
        self.turn += 1;
        self.deliver(self.turn % self.workers.len(), frame, Meta { time: self.now, in_port, ..Meta::default() })
    }

    pub fn deliver(&mut self, worker: usize, frame: &[u8], meta: Meta) -> Sent {
        let mut storage = Vec::new();
        let mut frames = [Frame::copy_into(&mut storage, frame, meta)];
        self.workers[worker].process(&mut frames, &mut self.outbox);
        let parcels: Vec<_> = self.outbox.parcels(&frames).map(|one| (one.to, one.bytes.to_vec(), *one.meta)).collect();
        let carry = |(to, bytes, meta): (Destination, Vec<u8>, Meta)| match to {
            Destination::Port(port) => vec![(port, bytes)],
            Destination::Worker(owner) => self.deliver(owner as usize, &bytes, meta),
        };
        parcels.into_iter().flat_map(carry).collect()
    }

    /// The one frame that comes out, or why none does.
    pub fn pass(&mut self, in_port: u32, draft: &Draft) -> Result<Vec<u8>, &'static str> {
        self.pass_frame(in_port, &draft.finish())
    }

    pub fn pass_frame(&mut self, in_port: u32, frame: &[u8]) -> Result<Vec<u8>, &'static str> {
        let before: Vec<_> = self.stats().dropped.iter().collect();
        let mut sent = self.send(in_port, frame);
        assert!(sent.len() <= 1, "{} frames came out", sent.len());
        let reason =
            || self.stats().dropped.iter().find(|count| !before.contains(count)).map_or("held", |(name, _)| name);
        sent.pop().map(|(_, frame)| frame).ok_or_else(reason)
    }

    /// "passed", or the reason for the drop.
    pub fn fate(&mut self, in_port: u32, draft: &Draft) -> &'static str {
        self.pass(in_port, draft).err().unwrap_or("passed")
    }

    pub fn ports(&mut self, in_port: u32, draft: &Draft) -> Vec<u32> {
        self.send(in_port, &draft.finish()).into_iter().map(|(port, _)| port).collect()
    }

    /// From port 1 to port 2. The client's next number is then 1001, and the server's 5001.
    pub fn handshake(&mut self, client: SocketAddr, server: SocketAddr) {
        assert_eq!(self.fate(1, &Draft::tcp(client, server).seq(1000)), "passed");
        assert_eq!(self.fate(2, &Draft::tcp(server, client).flags(SYN | ACK).seq(5000).ack(1001)), "passed");
        assert_eq!(self.fate(1, &Draft::tcp(client, server).flags(ACK).seq(1001).ack(5001)), "passed");
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now += seconds * SECOND;
        for worker in &mut self.workers {
            worker.advance(self.now, &mut self.outbox);
            while worker.next_deadline() <= self.now {
                worker.advance(self.now, &mut self.outbox);
            }
        }
    }

    pub fn stats(&self) -> Stats {
        let mut all = Stats::default();
        self.workers.iter().for_each(|worker| all.merge(&worker.stats()));
        all
    }

    pub fn connections(&self) -> Vec<Flow> {
        self.workers.iter().flat_map(|worker| worker.connections(0, usize::MAX).0).collect()
    }
}

fn compile(rules: impl Into<Entries>, previous: Option<&Pipeline>) -> Arc<Pipeline> {
    Arc::new(Pipeline::build(rules, previous).unwrap().learning(learning()))
}

fn learning() -> weir_facts::Settings {
    weir_facts::Settings { resolvers: BOTH.map(|net| net.host(RESOLVER).into()).into(), ..Default::default() }
}

/// Has no files. Every zone that has a name is that of central Europe.
struct Atlas;

impl Shelf for Atlas {
    fn read(&mut self, path: &str) -> Result<Vec<u8>, String> {
        Err(path.into())
    }

    fn time_zone(&mut self, name: Option<&str>) -> Result<TimeZone, String> {
        Ok(name.map_or(TimeZone::UTC, |_| TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()))
    }
}

pub fn flows(text: &str) -> Vec<Rule> {
    entries(text).rules
}

/// With its groups and meters.
pub fn entries(text: &str) -> weir_engine::Entries {
    weir_openflow::parse_flows("test", text, &[], &mut Files::on(Atlas), &learning())
        .unwrap_or_else(|errors| panic!("{errors}"))
}

/// How a packet would come in.
pub fn envelope(in_port: u32, draft: &Draft) -> tier::Envelope {
    let mut storage = Vec::new();
    let frame = Frame::copy_into(&mut storage, &draft.finish(), Meta { in_port, ..Meta::default() });
    tier::Envelope::of(&frame, &Headers::of(&frame)).unwrap()
}

/// From words such as `app=tls host=example.org`.
pub fn conditions_on_facts(words: &str) -> Vec<Condition> {
    let condition = |(name, value)| Condition::new(Subject::from_name(name).unwrap(), value).unwrap();
    words.split_whitespace().map(|word| condition(word.split_once('=').unwrap())).collect()
}

pub fn when(words: &str, rule: Rule) -> Rule {
    rule.labelled(Label::new(conditions_on_facts(words)))
}

pub fn rule(table: u8, priority: u16, matches: Match, actions: impl Into<Vec<Action>>) -> Rule {
    Rule { table, priority, matches, actions: actions.into(), ..Rule::default() }
}

pub fn all() -> Match {
    Match::default()
}

pub fn from_port(port: u32) -> Match {
    all().with(Field::InPort, port.into())
}

/// Adds that all of `bits` be set in `ct_state`.
pub fn in_state(mut matches: Match, bits: u8) -> Match {
    matches.set(Field::CtState, bits.into(), bits.into());
    matches
}

pub fn set(field: Field, value: u128) -> Action {
    Action::Set { field, value, mask: field.ones() }
}

pub fn ct(ct: Ct) -> Action {
    Action::Ct(Box::new(ct))
}

pub fn clock() -> Action {
    Action::Clock(Zone::load(None, &mut Files::on(Atlas)).unwrap())
}

pub fn track(table: u8) -> Action {
    ct(Ct { table: Some(table), nat: Some(Nat::Existing), ..Ct::default() })
}

pub fn commit(nat: Option<Nat>) -> Action {
    ct(Ct { commit: true, nat, ..Ct::default() })
}

/// Port 1 may open connections to port 2, with this mapping.
pub fn firewall(nat: Option<Nat>) -> Vec<Rule> {
    use ct_state::*;
    vec![
        rule(0, 1, all(), [track(1)]),
        rule(1, 9, in_state(from_port(1), NEW), [commit(nat), Action::Output(2)]),
        rule(1, 5, in_state(from_port(1), ESTABLISHED), [Action::Output(2)]),
        rule(1, 5, in_state(from_port(2), ESTABLISHED), [Action::Output(1)]),
        rule(1, 5, in_state(from_port(1), RELATED), [Action::Output(2)]),
        rule(1, 5, in_state(from_port(2), RELATED), [Action::Output(1)]),
    ]
}

pub fn masquerade(address: IpAddr) -> Nat {
    Nat::Source(NatRange { addresses: Some(address..=address), ..NatRange::default() })
}

/// Numbered hosts of one IP version.
#[derive(Clone, Copy, Debug)]
pub struct Net {
    pub v6: bool,
}

pub const V4: Net = Net { v6: false };
pub const BOTH: [Net; 2] = [V4, Net { v6: true }];

impl Net {
    pub fn host(self, number: u16) -> IpAddr {
        let [high, low] = number.to_be_bytes();
        if self.v6 { [0xfd00, 0, 0, 0, 0, 0, 0, number].into() } else { [10, 0, high, low].into() }
    }

    pub fn at(self, host: u16, port: u16) -> SocketAddr {
        (self.host(host), port).into()
    }

    /// "Packet too big", from `router` to `to`, about the start of `frame`.
    pub fn too_big(self, router: IpAddr, to: IpAddr, frame: &[u8]) -> Draft {
        let (kind, code) = if self.v6 { (2, 0) } else { (3, 4) };
        Draft::icmp(router, to, kind, code, 1300).payload(&frame[14..])
    }
}

pub fn read<T>(bytes: &[u8], look: impl FnOnce(Packet) -> T) -> T {
    let mut storage = Vec::new();
    let frame = Frame::copy_into(&mut storage, bytes, Meta::default());
    look(Packet::new(&frame, &Headers::of(&frame)))
}

/// The source and destination of a frame, whose checksums must be right.
pub fn ends(frame: &[u8]) -> (SocketAddr, SocketAddr) {
    read(frame, |packet| {
        assert!(packet.checksums_ok());
        let tuple = packet.tuple().unwrap();
        ((tuple.src_ip(), tuple.src_port).into(), (tuple.dst_ip(), tuple.dst_port).into())
    })
}

pub fn set_mark(value: u128, mask: u128) -> Action {
    Action::Set { field: Field::CtMark, value, mask }
}
