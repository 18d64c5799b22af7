//! Counts connections by their kind.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use weir_engine::{Flow, Handshake, Outcome, Phase, Reason};
use weir_facts::{App, End, Facts, Source};
use weir_wire::Tuple;
use weir_wire::numbers::ip::{TCP, UDP};

use super::services::{self, Service};
use super::{Amount, domains, nets};

/// Of each table here.
const MAX_KINDS: usize = 1 << 20;
/// No host repeats a SYN more often.
const MAX_SYNS: u64 = 12;
const MAX_NAMES: usize = 16;

/// Takes in what was seen, in any order.
#[derive(Default)]
pub struct Learner {
    pub(super) kinds: HashMap<Kind, Count>,
    names: HashSet<Arc<Names>>,
    /// The names that hosts have asked resolvers for, unlike the aliases that came with the answers.
    pub(super) questions: HashSet<Arc<str>>,
    /// Sockets that have sent a request whose answers come as connections of their own.
    pub(super) askers: HashMap<(SocketAddr, Service), Count>,
    /// ICMP errors, by the client, server and service that they are about.
    pub(super) bounces: HashMap<(IpAddr, IpAddr, Service), Count>,
    /// By client, server and service: when the latest connection was last seen, and its rule.
    pub(super) rules: HashMap<(IpAddr, IpAddr, Service), (u64, Arc<str>)>,
    pub(super) frames: BTreeMap<u16, u64>,
    pub(super) invalid: BTreeMap<&'static str, u64>,
    pub(super) denied: Amount,
    pub(super) over_limit: Amount,
    pub(super) total: Count,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kind {
    /// The end that was heard first.
    pub client: IpAddr,
    pub server: IpAddr,
    pub service: Service,
    /// 0 unless this end may be the server after all.
    pub client_port: u16,
    pub course: Course,
    pub is_midstream: bool,
    pub app: Option<&'static str>,
    pub names: Arc<Names>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Course {
    Answered,
    /// TCP that went on after its SYN, with no SYN-ACK to be seen.
    OneWay,
    Silent,
    Refused,
    /// Packets that cannot begin a connection.
    Stray,
    Denied,
}

/// Only those that are safe to write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Names {
    /// What the client has resolved to the server's address.
    pub dns: Vec<Arc<str>>,
    pub server_name: Option<Arc<str>>,
    /// The client's and the server's.
    pub dhcp: [Option<Arc<str>>; 2],
}

/// An amount, with the times of its first and its last packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub amount: Amount,
    pub first: u64,
    pub last: u64,
}

impl Count {
    pub(super) fn add(&mut self, other: Self) {
        self.first = if self.amount == Amount::default() { other.first } else { self.first.min(other.first) };
        self.last = self.last.max(other.last);
        self.amount += other.amount;
    }
}

impl Learner {
    /// A connection, with the names that its ends had when it began.
    pub fn connection(&mut self, flow: &Flow) {
        let packets = flow.to_server.packets.saturating_add(flow.to_client.packets);
        self.connections(flow, Count { amount: Amount { connections: 1, packets }, first: flow.start, last: flow.end });
    }

    /// Several that are like this one.
    pub fn connections(&mut self, flow: &Flow, count: Count) {
        self.take(&flow.tuple, course(flow), flow.handshake, flow.facts.as_deref(), count);
        let rule = flow.judgement.as_ref().and_then(|judgement| judgement.rule.clone());
        if let Some(rule) = rule.filter(|_| self.rules.len() < MAX_KINDS) {
            let link = (flow.tuple.src_ip(), flow.tuple.dst_ip(), Service::of(&flow.tuple));
            let latest = self.rules.entry(link).or_default();
            *latest = std::mem::take(latest).max((count.last, rule));
        }
    }

    /// TCP segments that passed without a connection: from its middle, or with no sign of its other direction.
    pub fn segments(&mut self, tuple: &Tuple, is_one_way: bool, facts: &Facts, count: Count) {
        let (course, handshake) =
            if is_one_way { (Course::OneWay, Handshake::Unfinished) } else { (Course::Silent, Handshake::Missed) };
        self.take(tuple, course, handshake, Some(facts), count);
    }

    /// So many of a connection's packets came before its first answer. If they are a server's, no rule passes them.
    pub fn head_start(&mut self, flow: &Flow, packets: u64) {
        if is_from_server(&flow.tuple) && flow.to_client.packets > 0 {
            let count = Count { amount: Amount { connections: 0, packets }, first: flow.start, last: flow.start };
            self.take(&flow.tuple, Course::Stray, flow.handshake, None, count);
        }
    }

    /// Packets that the rules in force have dropped.
    pub fn denied(&mut self, packets: u64) {
        self.denied += Amount { connections: 0, packets };
    }

    fn take(&mut self, tuple: &Tuple, course: Course, handshake: Handshake, facts: Option<&Facts>, count: Count) {
        let (client, server, service) = (tuple.src_ip(), tuple.dst_ip(), Service::of(tuple));
        if is_dhcp(tuple) || !nets::can_send(client) || server != server.to_canonical() {
            return;
        }
        self.total.add(count);
        let is_midstream = tuple.protocol == TCP && handshake == Handshake::Missed;
        let may_be_server = is_midstream && !service.is_well_known() || is_from_server(tuple);
        if tuple.protocol == UDP && course == Course::Silent && (nets::is_for_many(server) || service == services::TFTP)
        {
            add(&mut self.askers, (SocketAddr::new(client, tuple.src_port), service), count);
        }
        let kind = Kind {
            client,
            server,
            service,
            client_port: if may_be_server { tuple.src_port } else { 0 },
            course,
            is_midstream,
            app: facts.and_then(|facts| facts.app).filter(|&app| app != App::Unknown).map(App::name),
            names: self.names_in(facts.unwrap_or(&Facts::default())),
        };
        if !add(&mut self.kinds, kind, count) {
            self.over_limit += count.amount;
        }
    }

    /// An ICMP error that says that a packet with this tuple did not arrive.
    pub fn bounce(&mut self, tuple: &Tuple, time: u64) {
        let count = Count { amount: Amount { connections: 0, packets: 1 }, first: time, last: time };
        add(&mut self.bounces, (tuple.src_ip(), tuple.dst_ip(), Service::of(tuple)), count);
    }

    /// Frames that are neither IP nor ARP.
    pub fn frames(&mut self, eth_type: u16, packets: u64) {
        *self.frames.entry(eth_type).or_default() += packets;
    }

    /// Packets that no policy passes.
    pub fn invalid(&mut self, reason: &'static str, packets: u64) {
        if packets > 0 {
            *self.invalid.entry(reason).or_default() += packets;
        }
    }

    fn names_in(&mut self, facts: &Facts) -> Arc<Names> {
        let called = |end, source| {
            facts.names.iter().filter(move |name| (name.end, name.source) == (end, source)).map(|name| &name.text)
        };
        let mut names = Names {
            dns: called(End::Server, Source::Dns).filter(|name| domains::is_domain(name)).cloned().collect(),
            server_name: facts.host.clone().filter(|name| domains::is_domain(name)),
            dhcp: [End::Client, End::Server]
                .map(|end| called(end, Source::Dhcp).find(|it| domains::is_label(it)).cloned()),
        };
        // In a lookup, the host is the question and not the server.
        if !matches!(facts.app_name(), "http" | "http2" | "tls" | "quic" | "dtls")
            && let Some(question) = names.server_name.take().filter(|_| self.questions.len() < MAX_KINDS)
        {
            self.questions.insert(question);
        }
        // What is left of a chain of aliases may be shared with others.
        if names.dns.len() < called(End::Server, Source::Dns).count() {
            names.dns.clear();
        }
        if let Some(name) = names.server_name.as_ref().filter(|name| names.dns.contains(name)) {
            names.dns = vec![name.clone()];
        }
        names.dns.sort_unstable();
        names.dns.truncate(MAX_NAMES);
        if let Some(known) = self.names.get(&names) {
            return known.clone();
        }
        let names = Arc::new(names);
        if self.names.len() < MAX_KINDS {
            self.names.insert(names.clone());
        }
        names
    }
}

/// False if the table is full.
fn add<K: std::hash::Hash + Eq>(table: &mut HashMap<K, Count>, key: K, count: Count) -> bool {
    let has_room = table.len() < MAX_KINDS || table.contains_key(&key);
    if has_room {
        table.entry(key).or_default().add(count);
    }
    has_room
}

/// A datagram from a well-known port to one that is not.
fn is_from_server(tuple: &Tuple) -> bool {
    tuple.protocol == UDP && Service::one(UDP, tuple.src_port).is_well_known() && !Service::of(tuple).is_well_known()
}

/// It passes without a rule.
fn is_dhcp(tuple: &Tuple) -> bool {
    let ports = (tuple.src_port.min(tuple.dst_port), tuple.src_port.max(tuple.dst_port));
    tuple.protocol == UDP && ports == if tuple.v6 { (546, 547) } else { (67, 68) }
}

fn course(flow: &Flow) -> Course {
    let (sent, answers) = (flow.to_server, flow.to_client.packets);
    let reason = flow.judgement.as_ref().and_then(|judgement| judgement.reason);
    let is_stopped = flow.judgement.as_ref().is_some_and(|it| matches!(it.verdict, Outcome::Deny | Outcome::Reject));
    let is_unwanted = matches!(reason, Some(Reason::Rule | Reason::Spoofed | Reason::Quarantined | Reason::Discarded));
    let only_syns = sent.packets <= MAX_SYNS && sent.bytes <= sent.packets * u64::from(flow.first_packet);
    match (flow.handshake, flow.phase) {
        _ if is_unwanted || is_stopped && answers == 0 => Course::Denied,
        (_, Phase::Stray) => Course::Stray,
        // After a SYN-ACK, a server that goes on has had an answer.
        _ if sent.packets == 0 && flow.tuple.protocol == TCP && answers > MAX_SYNS / 2 => Course::OneWay,
        _ if sent.packets == 0 => Course::Stray,
        (Handshake::Complete, _) => Course::Answered,
        (Handshake::Unfinished, _) if answers == 0 && (!only_syns || reason == Some(Reason::OneWay)) => Course::OneWay,
        _ if answers == 0 => Course::Silent,
        (_, Phase::Reset) if answers < 3 && sent.packets < 4 => Course::Refused,
        (Handshake::Unfinished, Phase::Established | Phase::Closing | Phase::Closed) => Course::OneWay,
        _ => Course::Answered,
    }
}
