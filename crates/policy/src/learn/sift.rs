//! Tells what worked from what did not, and which end of it is the server.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use weir_engine::SECOND;
use weir_facts::{App, End, Facts, Source, Subject};
use weir_wire::numbers::ip::{self, ICMP, TCP, UDP};

use super::scans::{self, Scan};
use super::services::{DNS, Manner, Service, TFTP};
use super::tally::{Count, Course, Kind, Learner, Names};
use super::{Amount, LeftOut, nets};
use crate::{Party, PortId, Traffic};

/// So many packets without an answer are a stream, and no longer an attempt.
const FLOWING: u64 = 5;
/// How long after a request or a packet its answer or its ICMP error may come.
const ECHO: u64 = 10 * SECOND;
/// A host that asks more DNS servers than this is a resolver itself, and those are the world's.
const MAX_RESOLVERS_OF_HOST: usize = 8;

/// Connections of one kind, from their client to their server.
pub struct Use {
    pub client: IpAddr,
    pub server: IpAddr,
    /// The one that was seen.
    pub seen: Service,
    /// What a rule must allow.
    pub service: Service,
    pub course: Course,
    pub midstream: bool,
    pub one_way: bool,
    /// It answers a request that was not sent to its source's address and port.
    pub is_answer: bool,
    pub app: Option<&'static str>,
    /// The names that a rule can count on.
    pub dns: Option<Arc<str>>,
    pub server_name: Option<Arc<str>>,
    pub dhcp: [Option<Arc<str>>; 2],
    pub count: Count,
}

#[derive(Default)]
pub struct Sifted {
    pub uses: Vec<Use>,
    /// The busiest first.
    pub failures: Vec<Failure>,
    pub scans: Vec<Scan>,
    pub resolvers: Vec<IpAddr>,
    /// Every address that has sent something.
    pub senders: BTreeSet<IpAddr>,
    pub left_out: LeftOut,
}

pub struct Failure {
    pub client: IpAddr,
    pub server: IpAddr,
    pub service: Service,
    pub course: Course,
    pub amount: Amount,
}

impl Use {
    pub fn has_worked(&self) -> bool {
        matches!(self.course, Course::Answered | Course::OneWay)
    }

    pub fn link(&self) -> (IpAddr, IpAddr, Service) {
        (self.client, self.server, self.seen)
    }

    pub fn traffic(&self) -> Traffic {
        let app = self.app.and_then(App::from_name).or(Some(App::Unknown));
        let mut facts = Facts { app, host: self.server_name.clone(), ..Facts::default() };
        let [client, server] = &self.dhcp;
        for (end, source, name) in [
            (End::Server, Source::Dns, &self.dns),
            (End::Client, Source::Dhcp, client),
            (End::Server, Source::Dhcp, server),
        ] {
            name.iter().for_each(|name| facts.insert(Subject::Name(end, source), name));
        }
        let [client, server] =
            [self.client, self.server].map(|address| Party { address, mac: 0, port: PortId::UNKNOWN });
        let protocol = if self.seen.protocol == ICMP { ip::icmp(self.client.is_ipv6()) } else { self.seen.protocol };
        Traffic { client, server, vlan: 0, protocol, port: self.seen.first, minute: 0, facts }
    }
}

impl Sifted {
    /// `trusted` are the resolvers that the policy has anyway.
    pub fn new(learner: &mut Learner, trusted: &[IpAddr]) -> Self {
        let mut kinds: Vec<_> = std::mem::take(&mut learner.kinds).into_iter().collect();
        kinds.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        let mut sifted = Self { senders: senders(&kinds), ..Self::default() };
        let judge = Judge::new(learner, &kinds, &sifted.senders);
        let mut uses: Vec<_> = kinds.iter().map(|(kind, count)| judge.read(kind, *count)).collect();
        drop(kinds);
        uses.sort_by_key(Use::link);
        settle(&mut uses, learner);

        let denied = uses.extract_if(.., |used| used.course == Course::Denied);
        sifted.left_out.denied = denied.map(|used| used.count.amount).chain([learner.denied]).sum();
        let asked: Vec<_> = uses.iter().filter(|it| it.seen == DNS && it.has_worked()).map(Use::link).collect();
        sifted.scans = scans::take_out(&mut uses);
        sifted.left_out.scans = sifted.scans.iter().map(|scan| scan.amount).sum();
        sifted.left_out.over_limit = learner.over_limit;
        sifted.left_out.invalid = learner.invalid.values().sum();
        sifted.note_failures(&uses);
        uses.retain(Use::has_worked);
        sifted.uses = uses;
        sifted.choose_resolvers(&asked, trusted);
        sifted
    }

    /// What has also worked at times has a rule, and is no failure.
    fn note_failures(&mut self, uses: &[Use]) {
        for alike in uses.chunk_by(|one, other| one.link() == other.link()) {
            let failed = alike.iter().filter(|used| !used.has_worked());
            let amount = failed.map(|used| used.count.amount).sum();
            self.left_out.failed += amount;
            if !alike.iter().any(Use::has_worked) {
                let ((client, server, service), course) = (alike[0].link(), alike[0].course);
                self.failures.push(Failure { client, server, service, course, amount });
            }
        }
        self.failures.sort_by_key(|it| (it.course == Course::Stray, std::cmp::Reverse(it.amount.connections)));
    }

    /// A host's DNS names count only if every server that it asks is a resolver that it may go on asking.
    fn choose_resolvers(&mut self, asked: &[(IpAddr, IpAddr, Service)], trusted: &[IpAddr]) {
        let allowed: HashSet<_> = self.uses.iter().filter(|used| used.seen == DNS).map(Use::link).collect();
        let mut servers: BTreeMap<IpAddr, BTreeSet<IpAddr>> = BTreeMap::new();
        let mut nameless = HashSet::default();
        for link @ &(client, server, _) in asked {
            if !allowed.contains(link) {
                nameless.insert(client);
            } else if !nets::is_for_many(server) {
                servers.entry(client).or_default().insert(server);
            }
        }
        let mut resolvers: BTreeSet<_> = trusted.iter().copied().collect();
        for (client, servers) in servers {
            if servers.len() > MAX_RESOLVERS_OF_HOST {
                nameless.insert(client);
            } else {
                resolvers.extend(servers);
            }
        }
        for used in self.uses.iter_mut().filter(|used| resolvers.is_empty() || nameless.contains(&used.client)) {
            used.dns = None;
        }
        self.resolvers = resolvers.into_iter().collect();
    }
}

fn senders(kinds: &[(Kind, Count)]) -> BTreeSet<IpAddr> {
    let servers = kinds.iter().filter(|(kind, _)| kind.course == Course::Answered).map(|(kind, _)| kind.server);
    servers.chain(kinds.iter().map(|(kind, _)| kind.client)).collect()
}

/// Decides what became of the traffic that had no answer within its own connection.
fn settle(uses: &mut [Use], learner: &Learner) {
    let answerers: HashSet<_> = uses.iter().filter(|it| it.is_answer).map(|it| (it.server, it.client)).collect();
    for alike in uses.chunk_by_mut(|one, other| one.link() == other.link()) {
        let mut silent = Count::default();
        alike.iter().filter(|used| used.course == Course::Silent).for_each(|used| silent.add(used.count));
        let bounces = learner.bounces.get(&alike[0].link());
        let is_bouncing = bounces.is_some_and(|bounces| bounces.last.saturating_add(ECHO) >= silent.last);
        let mut errors = bounces.map_or(0, |bounces| bounces.amount.packets);
        for used in alike.iter_mut().filter(|used| used.course == Course::Silent) {
            let flows = silent.amount.packets >= FLOWING;
            let works = match (used.seen.protocol, used.seen.manner()) {
                (TCP, _) => used.midstream && (flows || used.app.is_some()),
                (_, Manner::Unanswered) => true,
                _ if used.seen == TFTP => answerers.contains(&(used.client, used.server)),
                (_, Manner::Request | Manner::Ambient) => false,
                _ => flows,
            };
            if is_bouncing {
                used.course = Course::Refused;
                used.count.amount.packets += std::mem::take(&mut errors);
            } else if works {
                used.course = Course::Answered;
            }
        }
    }
}

struct Judge<'a> {
    learner: &'a Learner,
    senders: &'a BTreeSet<IpAddr>,
    askers: HashMap<SocketAddr, Count>,
    /// How many kinds of TCP connection have each socket at one end. One that has accepted a handshake has the most.
    popularity: HashMap<SocketAddr, u32>,
}

impl<'a> Judge<'a> {
    fn new(learner: &'a Learner, kinds: &[(Kind, Count)], senders: &'a BTreeSet<IpAddr>) -> Self {
        let mut judge = Self { learner, senders, askers: HashMap::default(), popularity: HashMap::default() };
        learner.askers.iter().for_each(|((socket, _), count)| judge.askers.entry(*socket).or_default().add(*count));
        for (kind, _) in kinds.iter().filter(|(kind, _)| kind.service.protocol == TCP) {
            let mut raise = |socket: (IpAddr, u16), by: u32| {
                let popularity = judge.popularity.entry(socket.into()).or_default();
                *popularity = popularity.saturating_add(by);
            };
            if kind.is_midstream {
                raise((kind.client, kind.client_port), 1);
                raise((kind.server, kind.service.first), 1);
            } else if kind.course == Course::Answered && !kind.service.is_well_known() {
                raise((kind.server, kind.service.first), u32::MAX);
            }
        }
        judge
    }

    fn read(&self, kind: &Kind, count: Count) -> Use {
        let Kind { client, server, service, is_midstream, app, mut course, .. } = *kind;
        let asked = self.askers.get(&(server, service.first).into()).filter(|_| service.protocol == UDP);
        let is_answer =
            asked.is_some_and(|asked| (asked.first..=asked.last.saturating_add(ECHO)).contains(&count.first));
        let is_for_many = nets::is_for_many(server) && !self.senders.contains(&server);
        if course == Course::Silent && (is_answer || is_for_many && service.protocol != TCP) {
            course = Course::Answered;
        }
        let is_steady = !is_midstream && course != Course::OneWay;
        let mut used = Use {
            client,
            server,
            seen: service,
            service,
            course,
            midstream: is_midstream,
            one_way: course == Course::OneWay,
            is_answer,
            app,
            // A connection that was running may have got its name only later.
            dns: self.domain(&kind.names).filter(|_| is_steady),
            server_name: kind.names.server_name.clone().filter(|_| course != Course::OneWay),
            dhcp: kind.names.dhcp.clone(),
            count,
        };
        if !is_answer && !is_for_many && self.is_backwards(kind) {
            let own = Service::one(service.protocol, kind.client_port);
            if service.protocol == UDP && course == Course::Silent {
                // No rule passes an answer whose request it has not seen. A stream may come from any port.
                if matches!(own.manner(), Manner::Request | Manner::Ambient | Manner::Discovery) {
                    used.course = Course::Stray;
                }
                return used;
            }
            used.dhcp.reverse();
            used =
                Use { client: server, server: client, seen: own, service: own, dns: None, server_name: None, ..used };
        }
        used
    }

    /// Whether the end that was heard first is the server.
    fn is_backwards(&self, kind: &Kind) -> bool {
        let rank = |address: IpAddr, port: u16| {
            let is_well_known = Service::one(kind.service.protocol, port).is_well_known();
            (is_well_known, self.popularity.get(&(address, port).into()), std::cmp::Reverse(port))
        };
        let has_asked = kind.names.server_name.is_some();
        kind.client_port != 0
            && !has_asked
            && rank(kind.client, kind.client_port) > rank(kind.server, kind.service.first)
    }

    /// The name that was asked for, rather than an alias on the way.
    fn domain(&self, names: &Names) -> Option<Arc<str>> {
        names.dns.iter().min_by_key(|name| (!self.learner.questions.contains(*name), name.len())).cloned()
    }
}
