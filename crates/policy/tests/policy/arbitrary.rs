//! Small random policies, as text, and all the traffic that they can tell apart.
//!
//! A [`World`] has a few [`Topic`]s, and its policies speak of nothing else. Each topic has a short vocabulary, and a
//! value for every combination of its words that can hold. So what is true of a world's traffic is true of all traffic.

use std::net::IpAddr;

use proptest::prelude::*;
use weir_facts::{App, End, Facts, Source, Subject};
use weir_policy::{Party, Policy, PortId, Traffic};

const MAX_TRAFFIC: usize = 2500;
/// A policy may lack the last.
const PORTS: [&str; 3] = ["a", "b", "c"];
const NETS: &[&str] = &[
    "10.0.0.0/30",
    "10.0.0.0/31",
    "10.0.0.2/31",
    "10.0.0.1",
    "10.0.0.3",
    "10.0.0.1-10.0.0.2",
    "0.0.0.0/0",
    "'fd00::/127'",
    "'fd00::1'",
    "'::/0'",
];
const SERVERS: &[&str] = &["10.0.0.0", "10.0.0.1", "10.0.0.2", "10.0.0.3", "192.0.2.1", "fd00::", "fd00::1", "fd09::9"];
/// Every port may send from the first two, and none from the last.
const ODD_CLIENTS: &[&str] = &["0.0.0.0", "fe80::1", "224.0.0.1"];
const MACS: &[&str] = &["'02:00:00:00:01:01'", "'02:00:00:00:01:*'"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Address,
    Port,
    Mac,
    Vlan,
    Dhcp,
    Lldp,
    Dns,
    Service,
    Time,
    App,
    ServerName,
    /// `bulk` and `chatty`, of a file `site.classes`.
    Class,
}

type Setter = Box<dyn Fn(&mut Traffic)>;

impl Topic {
    pub const ALL: [Self; 12] = [
        Self::Address,
        Self::Port,
        Self::Mac,
        Self::Vlan,
        Self::Dhcp,
        Self::Lldp,
        Self::Dns,
        Self::Service,
        Self::Time,
        Self::App,
        Self::ServerName,
        Self::Class,
    ];

    fn is_about_an_end(self) -> bool {
        Self::ALL[..7].contains(&self)
    }

    fn vocabulary(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Address => ("net", NETS),
            Self::Port => ("port", &PORTS[..2]),
            Self::Mac => ("mac", MACS),
            Self::Vlan => ("vlan", &["0", "10", "10-11"]),
            Self::Dhcp => ("dhcp_hostname", &["'prn-*'", "prn-1", "'*-1'"]),
            Self::Lldp => ("lldp_name", &["sw1", "'sw*'"]),
            Self::Dns => ("dns", &["'*.a.org'", "x.a.org", "'*.org'", "b.org"]),
            Self::Service => ("service", &["tcp/80", "tcp/80-81", "tcp/81-82", "tcp", "udp/53", "icmp", "web"]),
            Self::Time => ("time", &["'mon-fri 08:00-18:00'", "'fri-sun'", "'fri 22:00-06:00'"]),
            Self::App => ("app", &["tls", "ssh", "unknown"]),
            Self::ServerName => ("server_name", &["'*.a.org'", "x.a.org", "'x.*'", "'*.org'", "'?.a.org'"]),
            Self::Class => ("class", &["bulk", "chatty"]),
        }
    }

    /// Each list is one dimension of the traffic.
    fn values(self) -> Vec<Vec<Setter>> {
        fn each<T: Copy + 'static>(values: &[T], set: impl Fn(&mut Traffic, T) + Copy + 'static) -> Vec<Setter> {
            values.iter().map(|&value| Box::new(move |traffic: &mut Traffic| set(traffic, value)) as Setter).collect()
        }
        let names = |subject, names: &[&'static str]| {
            each(names, move |traffic, names| {
                names.split_whitespace().for_each(|name| traffic.facts.insert(subject, name))
            })
        };
        let ends = |values: &dyn Fn(End) -> Vec<Setter>| vec![values(End::Client), values(End::Server)];
        match self {
            Self::Address => {
                let parsed = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect::<Vec<IpAddr>>();
                let (clients, servers) = (parsed(&[SERVERS, ODD_CLIENTS].concat()), parsed(SERVERS));
                let pairs = clients.iter().flat_map(|&client| servers.iter().map(move |&server| (client, server)));
                let pairs: Vec<_> = pairs.filter(|(client, server)| client.is_ipv4() == server.is_ipv4()).collect();
                vec![each(&pairs, |traffic, pair| (traffic.client.address, traffic.server.address) = pair)]
            }
            Self::Port => ends(&|end| {
                each(&[PortId(1), PortId(2), PortId(3), PortId::OTHER], move |traffic, id| {
                    party(traffic, end).port = id
                })
            }),
            Self::Mac => ends(&|end| {
                each(&[0x101, 0x102, 0x201], move |traffic, low: u64| party(traffic, end).mac = 2 << 40 | low)
            }),
            Self::Vlan => vec![each(&[0, 10, 11, 12], |traffic, vlan| traffic.vlan = vlan)],
            Self::Dhcp => {
                ends(&|end| names(Subject::Name(end, Source::Dhcp), &["", "prn-1", "prn-2", "pc-1", "prn-x-1"]))
            }
            Self::Lldp => ends(&|end| names(Subject::Name(end, Source::Lldp), &["", "sw1", "sw2"])),
            Self::Dns => ends(&|end| {
                let sets = ["", "x.a.org", "y.a.org", "b.org", "c.org", "x.a.org b.org", "y.a.org b.org"];
                names(Subject::Name(end, Source::Dns), &sets)
            }),
            Self::Service => {
                let services = [(6, 80), (6, 81), (6, 82), (6, 83), (17, 53), (17, 54), (1, 0)];
                vec![each(&services, |traffic, service| (traffic.protocol, traffic.port) = service)]
            }
            Self::Time => {
                let hours = [(0, 7), (0, 8), (4, 8), (4, 18), (5, 5)];
                vec![each(&hours, |traffic, (day, hour): (u16, u16)| traffic.minute = (day * 24 + hour) * 60)]
            }
            Self::App => vec![names(Subject::App, &["unknown", "tls", "ssh", "http"])],
            Self::ServerName => {
                let hosts = ["", "x.a.org", "y.a.org", "yy.a.org", "x.y.a.org", "x.org", "y.org", "x.com"];
                vec![names(Subject::Host, &hosts)]
            }
            Self::Class => vec![names(Subject::Class, &["", "bulk", "chatty", "bulk chatty"])],
        }
    }
}

fn party(traffic: &mut Traffic, end: End) -> &mut Party {
    if end == End::Client { &mut traffic.client } else { &mut traffic.server }
}

/// Two versions of a policy.
#[derive(Clone)]
pub struct World {
    pub topics: Vec<Topic>,
    pub old: String,
    /// After a few edits, or written anew.
    pub new: String,
}

impl std::fmt::Debug for World {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:?}\n{}\n{}", self.topics, self.old, self.new)
    }
}

impl World {
    /// Its application is decided and its ports are known. [`seen_by`] makes it fit a policy.
    pub fn traffic(&self) -> Vec<Traffic> {
        let party =
            |last: u8| Party { address: [192, 0, 2, last].into(), mac: 2 << 40 | u64::from(last), port: PortId::OTHER };
        let facts = Facts { app: Some(App::Unknown), ..Facts::default() };
        let plain = Traffic { client: party(1), server: party(2), vlan: 0, protocol: 6, port: 80, minute: 0, facts };
        self.topics.iter().flat_map(|topic| topic.values()).fold(vec![plain], |all, values| {
            let varied = |traffic: &Traffic, set: &Setter| {
                let mut traffic = traffic.clone();
                set(&mut traffic);
                traffic
            };
            all.iter().flat_map(|traffic| values.iter().map(|set| varied(traffic, set))).collect()
        })
    }
}

/// A world's traffic, with the numbers that one policy has for its ports.
pub fn seen_by(policy: &Policy, traffic: &Traffic) -> Traffic {
    let mut traffic = traffic.clone();
    for port in [&mut traffic.client.port, &mut traffic.server.port] {
        let name = PORTS.get(usize::from(port.0) - 1).copied();
        *port = policy.numbered_ports().find(|(_, own)| Some(&*own.name) == name).map_or(PortId::OTHER, |(id, _)| id);
    }
    traffic
}

pub fn parse(text: &str) -> Policy {
    weir_policy::parse("p.yaml", text).unwrap_or_else(|errors| panic!("{errors}\n{text}"))
}

/// Each has some of these topics.
pub fn worlds(topics: &[Topic]) -> impl Strategy<Value = World> + use<> {
    let topics = topics.to_vec();
    prop::collection::vec(any::<u8>(), 1000).prop_map(move |dice| {
        let mut author = Author { dice: dice.into_iter(), topics: Vec::new(), has_last_port: false };
        author.choose_topics(&topics);
        let old = author.draft();
        let new = if author.one_in(6) { author.draft() } else { author.edited(old.clone()) };
        World { topics: author.topics, old: old.text(), new: new.text() }
    })
}

#[derive(Clone)]
struct Draft {
    ports: Vec<String>,
    groups: Vec<String>,
    /// The conditions of each, and its other keys.
    rules: Vec<(String, String)>,
}

impl Draft {
    fn text(&self) -> String {
        let mut text = String::from(
            "version: 1\ntimezone: UTC\nresolvers: [192.0.2.53]\nservices: { web: [tcp/80, tcp/82] }\n\
             inspect: { p: { dos: { pps: 1M } }, q: { dos: { pps: 2M } } }\n",
        );
        if self.rules.iter().any(|rule| rule.0.contains("class:")) {
            text += "classes: site.classes\n";
        }
        text += &format!("ports: {{ {} }}\ngroups:\n", self.ports.join(", "));
        text.extend(self.groups.iter().enumerate().map(|(at, group)| format!("  g{at}: {group}\n")));
        text += "rules:\n";
        text.extend(self.rules.iter().map(|(conditions, rest)| format!("  - {{ {conditions}, {rest} }}\n")));
        text
    }
}

/// A roll of 0 makes the simplest choice, so that a failure shrinks.
struct Author {
    dice: std::vec::IntoIter<u8>,
    topics: Vec<Topic>,
    has_last_port: bool,
}

impl Author {
    const GROUPS: usize = 3;

    fn roll(&mut self, sides: usize) -> usize {
        usize::from(self.dice.next().unwrap_or(0)) * sides / 256
    }

    fn one_in(&mut self, sides: usize) -> bool {
        self.roll(sides) == sides - 1
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.roll(choices.len())]
    }

    fn list(&mut self, mut item: impl FnMut(&mut Self) -> String) -> String {
        if self.one_in(3) { format!("[{}, {}]", item(self), item(self)) } else { item(self) }
    }

    /// One or two entries, whose keys differ.
    fn entries(&mut self, mut entry: impl FnMut(&mut Self) -> (&'static str, String)) -> String {
        let mut entries: Vec<_> = (0..=self.roll(2)).map(|_| entry(self)).collect();
        entries.dedup_by_key(|entry| entry.0);
        entries.iter().map(|(key, value)| format!("{key}: {value}")).collect::<Vec<_>>().join(", ")
    }

    fn choose_topics(&mut self, among: &[Topic]) {
        let mut size = 1;
        for turn in 0..4 {
            let usual = [Topic::Address, Topic::Port].get(turn).filter(|topic| among.contains(topic));
            let topic = usual.copied().filter(|_| self.roll(2 + turn) == 0).unwrap_or_else(|| self.pick(among));
            let grown = size * topic.values().iter().map(Vec::len).product::<usize>();
            if grown <= MAX_TRAFFIC && !self.topics.contains(&topic) {
                self.topics.push(topic);
                size = grown;
            }
        }
    }

    fn draft(&mut self) -> Draft {
        self.has_last_port = self.one_in(2);
        let mut ports: Vec<_> = (0..2 + usize::from(self.has_last_port)).map(|at| self.port(at)).collect();
        ports.rotate_left(self.roll(2));
        let groups = (0..Self::GROUPS).map(|at| self.who(at, 2)).collect();
        Draft { ports, groups, rules: (0..=self.roll(7)).map(|_| self.rule()).collect() }
    }

    fn edited(&mut self, mut draft: Draft) -> Draft {
        for _ in 0..=self.roll(3) {
            let (at, other) = (self.roll(draft.rules.len()), self.roll(draft.rules.len()));
            match self.roll(8) {
                0 => draft.rules.swap(at, other),
                1 => draft.rules[at].0 = self.conditions(2),
                2 => draft.rules[at].1 = self.outcome(),
                3 if draft.rules.len() > 1 => drop(draft.rules.remove(at)),
                3 | 4 => draft.rules.insert(at, self.rule()),
                5 => draft.ports = (0..draft.ports.len()).rev().map(|at| self.port(at)).collect(),
                _ => draft.groups[at % Self::GROUPS] = self.who(at % Self::GROUPS, 2),
            }
        }
        draft
    }

    fn port(&mut self, at: usize) -> String {
        let mut keys = format!("interface: eth{at}");
        for topic in [Topic::Address, Topic::Mac] {
            if self.topics.contains(&Topic::Port) && self.topics.contains(&topic) && self.one_in(2) {
                let (key, values) = self.test(topic);
                keys += &format!(", {key}: {values}");
            }
        }
        format!("{}: {{ {keys} }}", PORTS[at])
    }

    fn test(&mut self, topic: Topic) -> (&'static str, String) {
        let (key, words) = topic.vocabulary();
        let words = if topic == Topic::Port && self.has_last_port { &PORTS } else { words };
        (key, self.list(|author| author.pick(words).into()))
    }

    /// It may name the first `groups` groups.
    fn who(&mut self, groups: usize, depth: usize) -> String {
        let topics: Vec<_> = self.topics.iter().copied().filter(|topic| topic.is_about_an_end()).collect();
        if topics.is_empty() {
            return "any".into();
        }
        self.list(|author| {
            if groups > 0 && author.one_in(2) {
                return format!("g{}", author.roll(groups));
            }
            let entries = author.entries(|author| match depth > 0 && author.one_in(4) {
                true => (author.pick(&["none", "all", "any", "group"]), author.who(groups, depth - 1)),
                false => {
                    let topic = author.pick(&topics);
                    author.test(topic)
                }
            });
            format!("{{ {entries} }}")
        })
    }

    fn conditions(&mut self, depth: usize) -> String {
        let topics = self.topics.clone();
        self.entries(|author| match author.pick(&topics) {
            _ if depth > 0 && author.one_in(4) => {
                let key = author.pick(&["none", "any", "all"]);
                (key, author.list(|author| format!("{{ {} }}", author.conditions(depth - 1))))
            }
            topic if topic.is_about_an_end() => (author.pick(&["from", "to"]), author.who(Self::GROUPS, 1)),
            topic => author.test(topic),
        })
    }

    fn outcome(&mut self) -> String {
        let action = self.pick(&["allow", "allow", "allow", "deny", "deny", "reject"]);
        let options = ["audit: true", "inspect: p", "inspect: [q, p]", "inspect: p, audit: true"];
        let lenient = ["midstream: true", "one_way: true"];
        match action {
            "allow" if self.one_in(6) => format!("action: allow, {}", self.pick(&lenient)),
            _ if self.one_in(3) => format!("action: {action}, {}", self.pick(&options)),
            _ => format!("action: {action}"),
        }
    }

    fn rule(&mut self) -> (String, String) {
        (self.conditions(2), self.outcome())
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn a_world_has_valid_policies_and_little_traffic(world in worlds(&Topic::ALL)) {
        let (traffic, _) = (world.traffic(), parse(&world.new));
        prop_assert!((2..=MAX_TRAFFIC).contains(&traffic.len()));
        prop_assert_ne!(seen_by(&parse(&world.old), &traffic[0]).client.port, PortId::UNKNOWN);
    }
}
