//! Gives rules, groups and services their names and their comments.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::evidence::evidence;
use super::grants::{Grant, Who};
use super::kept::Kept;
use super::roles::Roles;
use super::services::{DNS, Manner, Service};
use super::sift::Use;
use super::text::{counted, listed};
use super::yaml::{WORDS, Yaml};
use super::{domains, nets};

/// More hosts or names than this are not written into a rule, and get a group.
const INLINE: usize = 3;
const MAX_NAME: usize = 40;
const INTERNET: &str = "internet";
const RESERVED: [&str; 6] = ["any", "all", "none", "host", "management", INTERNET];
/// What a server is called that offers one of these. The first counts.
const TRADES: [(&str, &str); 13] = [
    ("kerberos", "directory-server"),
    ("dns", "resolver"),
    ("ipp", "printer"),
    ("lpd", "printer"),
    ("rtsp", "camera"),
    ("smb", "file-server"),
    ("nfs", "file-server"),
    ("smtp", "mail-server"),
    ("imaps", "mail-server"),
    ("syslog", "log-server"),
    ("ntp", "time-server"),
    ("https", "web-server"),
    ("http", "web-server"),
];

pub struct Line {
    pub name: String,
    pub value: Yaml,
    pub comment: String,
}

pub struct Draft<'a> {
    pub groups: Vec<Line>,
    pub services: BTreeMap<String, Yaml>,
    pub rules: Vec<Line>,
    pub has_server_names: bool,
    roles: &'a Roles<'a>,
    kept: &'a Kept,
    /// The names of the groups, by their members.
    defined: BTreeMap<Yaml, String>,
    written_roles: BTreeMap<usize, Yaml>,
    group_names: Names,
}

/// Hands out names, each once.
struct Names(BTreeMap<String, usize>);

impl Names {
    fn without<'a>(taken: impl Iterator<Item = &'a String>) -> Self {
        Self(taken.map(String::as_str).chain(RESERVED).chain(WORDS).map(|name| (name.to_owned(), 1)).collect())
    }

    fn take(&mut self, wish: &str) -> String {
        let plain =
            wish.chars().map(|it| if it.is_ascii_alphanumeric() || it == '.' { it } else { '-' }).take(MAX_NAME);
        let plain = plain.collect::<String>().trim_matches('-').to_owned();
        let stem = if plain.starts_with(|it: char| it.is_ascii_alphabetic()) { plain } else { format!("host-{plain}") };
        let mut name = stem.clone();
        while self.0.contains_key(&name) {
            name = format!("{stem}-{}", self.0.entry(stem.clone()).and_modify(|last| *last += 1).or_default());
        }
        self.0.insert(name.clone(), 1);
        name
    }
}

impl<'a> Draft<'a> {
    pub fn new(grants: &[Grant], uses: &[Use], roles: &'a Roles<'a>, kept: &'a Kept) -> Self {
        let group_names = Names::without(kept.groups.iter().map(|(name, _)| name).chain(&kept.taken));
        let (groups, services, rules, has_server_names, defined, written_roles) = Default::default();
        let mut draft =
            Self { groups, services, rules, has_server_names, roles, kept, defined, written_roles, group_names };
        let mut topics: BTreeMap<String, usize> = BTreeMap::new();
        grants.iter().for_each(|grant| *topics.entry(topic(grant)).or_default() += 1);
        let mut rule_names = Names::without(kept.taken.iter());
        for grant in grants {
            let topic = topic(grant);
            let from = draft.end(&grant.from, &format!("{topic}-clients"));
            let called = |who: &Who| if let Who::ServerName(name) = who { Some(name.clone()) } else { None };
            let called: Vec<_> = grant.to.iter().filter_map(called).collect();
            let to = match &called[..] {
                [] => draft.end(&grant.to, &format!("{topic}-servers")),
                _ => draft.providers(
                    grant.uses.iter().map(|&at| uses[at].server),
                    &only_owner(&called).unwrap_or(topic.clone()),
                ),
            };
            let to_word = only_owner(&called).or(word(&to));
            let name = rule_names.take(&match (word(&from), to_word.filter(|to| !to.starts_with(&topic)), &from) {
                _ if topics[&topic] == 1 => topic,
                (Some(from), Some(to), _) if from.len() + to.len() < MAX_NAME - 4 => format!("{from}-to-{to}"),
                (Some(from), ..) if !from.starts_with(&topic) => format!("{from}-{topic}"),
                (_, Some(to), _) if to != INTERNET => format!("{topic}-to-{to}"),
                (None, _, Yaml::Text(address)) if !address.contains(':') => format!("{topic}-from-{address}"),
                _ => topic,
            });
            let services = grant.services.iter().map(|&service| draft.service(service)).collect();
            let value = Yaml::map([
                ("name", Some(Yaml::text(&name))),
                ("from", Some(from)),
                ("to", Some(to)),
                ("service", Some(Yaml::any_of(services))),
                ("app", grant.services.first().and_then(|service| service.app).map(Yaml::text)),
                ("server_name", (!called.is_empty()).then(|| Yaml::texts(&called))),
                ("midstream", grant.midstream.then_some(Yaml::Word("true"))),
                ("one_way", grant.one_way.then_some(Yaml::Word("true"))),
                ("chain", grant.chain.as_ref().map(Yaml::text)),
                ("action", Some(Yaml::text("allow"))),
            ]);
            draft.rules.push(Line { name, value, comment: evidence(grant, uses, roles) });
        }
        let rank = |group: &Line| match &group.value {
            Yaml::Map(keys) => {
                keys.first().map_or(0, |(key, _)| usize::from(key == "dns") + 2 * usize::from(key == "none"))
            }
            _ => 0,
        };
        draft.groups.sort_by_cached_key(|group| (rank(group), group.name.clone()));
        draft
    }

    /// A name moves among its provider's addresses.
    fn providers(&mut self, servers: impl Iterator<Item = IpAddr>, owner: &str) -> Yaml {
        let nets = IpNet::aggregate(&servers.map(|server| nets::around(server, 16, 32)).collect());
        self.has_server_names = true;
        match Yaml::texts(&nets) {
            few if nets.len() <= INLINE => few,
            many => self.define(&format!("{owner}-networks"), many, String::new()),
        }
    }

    fn service(&mut self, service: Service) -> Yaml {
        let is_free = |name: &&str| self.kept.services.iter().all(|(taken, _)| taken != name);
        let ports = if service == DNS { Yaml::texts(["udp/53", "tcp/53"]) } else { Yaml::text(service) };
        let Some(name) = service.name().filter(is_free) else { return ports };
        self.services.insert(name.into(), ports);
        Yaml::text(name)
    }

    /// The value of `from` or `to`. `wish` is what a group is called that is made for it.
    fn end(&mut self, all: &BTreeSet<Who>, wish: &str) -> Yaml {
        let (mut items, mut hosts, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for who in all {
            match who {
                Who::Role(role) if self.roles.all[*role].members.len() > 1 => items.push(self.role(*role)),
                Who::Role(role) => hosts.extend(&self.roles.all[*role].members),
                Who::Host(address) => hosts.push(*address),
                Who::ServerName(_) => {}
                Who::Internet => items.push(self.internet()),
                Who::Domain(name) => names.push(name.clone()),
            }
        }
        if !names.is_empty() {
            let name = only_owner(&names).unwrap_or_else(|| wish.replace("-servers", "-sites"));
            items.push(self.define(&name, Yaml::map([("dns", Some(Yaml::texts(&names)))]), String::new()));
        }
        hosts.sort_unstable();
        // Some servers are known by their own names, even in a long list.
        let is_server = |host: &IpAddr| self.roles.hosts.get(host).is_some_and(|host| !host.offers.is_empty());
        let (is_short, servers) = (hosts.len() <= INLINE, hosts.iter().filter(|host| is_server(host)).count());
        let few: Vec<_> = hosts.extract_if(.., |host| is_short || servers <= 2 * INLINE && is_server(host)).collect();
        items.extend(few.into_iter().map(|address| self.host(address)).collect::<Vec<_>>());
        if !hosts.is_empty() {
            let value = self.members(&hosts, None, |plain| nets::exactly(plain.iter().copied()));
            items.push(self.define(wish, value, counted(hosts.len() as u64, "host")));
        }
        Yaml::any_of(items)
    }

    fn role(&mut self, number: usize) -> Yaml {
        if let Some(written) = self.written_roles.get(&number) {
            return written.clone();
        }
        let (roles, role) = (self.roles, &self.roles.all[number]);
        let may_move = role.offers.is_empty();
        let value = self.members(&role.members, role.stem, |plain| nets::loosely(plain, &roles.known, may_move));
        let hosts = || role.members.iter().map(|member| &roles.hosts[member]);
        let names: BTreeSet<_> = hosts().filter_map(|host| host.dhcp.or(host.domain)).collect();
        let stems: BTreeSet<_> =
            hosts().map(|host| host.dhcp.map(|name| domains::stem(name).unwrap_or(name))).collect();
        let wish = match (stems.first().filter(|_| stems.len() == 1).copied().flatten(), trade(&role.offers)) {
            (Some(_), _) if names.len() == 1 => names.iter().copied().collect(),
            (_, Some(trade)) if matches!(&*trade, "printer" | "camera") => format!("{trade}s"),
            (Some(stem), _) => format!("{}s", stem.trim_end_matches(['-', '_', 's'])),
            _ if names.len() == 1 => names.iter().map(|name| format!("{}-servers", label(name))).collect(),
            (_, Some(trade)) => format!("{trade}s"),
            _ => role.offers.first().map_or("clients".into(), |service| format!("{}-servers", service.word())),
        };
        let mut comment = counted(role.members.len() as u64, "host");
        if !names.is_empty() {
            comment += &format!(": {}", listed(names.iter(), INLINE));
        }
        let written = self.define(&wish, value, comment);
        self.written_roles.insert(number, written.clone());
        written
    }

    fn host(&mut self, address: IpAddr) -> Yaml {
        let Some(host) = self.roles.hosts.get(&address) else { return Yaml::text(address) };
        let is_alone = self.roles.all[host.role].members.len() == 1;
        let wish = host.dhcp.or(host.domain.map(label)).map(str::to_owned).or(trade(&host.offers).filter(|_| is_alone));
        let may_move = is_alone && host.offers.is_empty();
        let value = self.members(&[address], None, |plain| nets::loosely(plain, &self.roles.known, may_move));
        let seen_as = if value == Yaml::text(address) { String::new() } else { format!("seen as {address}") };
        match wish.or((!seen_as.is_empty()).then(|| "clients".into())) {
            Some(wish) => self.define(&wish, value, host.domain.map_or(seen_as, str::to_owned)),
            None => value,
        }
    }

    /// A device keeps its name when its address changes. It picks that name itself, so it is held to its subnet too.
    fn members(&self, all: &[IpAddr], stem: Option<&str>, write: impl Fn(&[IpAddr]) -> Vec<String>) -> Yaml {
        let name = |address: &IpAddr| self.roles.hosts.get(address)?.dhcp;
        let (named, plain): (Vec<IpAddr>, Vec<IpAddr>) = all.iter().partition(|address| name(address).is_some());
        let mut items: Vec<_> = write(&plain).into_iter().map(Yaml::Text).collect();
        if !named.is_empty() {
            let subnets = IpNet::aggregate(&named.iter().map(|&address| nets::subnet(address)).collect());
            let names: BTreeSet<_> = named.iter().filter_map(name).collect();
            let names = stem.map_or_else(|| Yaml::texts(names), |stem| Yaml::Text(format!("{stem}*")));
            items.push(Yaml::map([("net", Some(Yaml::texts(subnets))), ("dhcp_hostname", Some(names))]));
        }
        Yaml::any_of(items)
    }

    fn internet(&mut self) -> Yaml {
        if !self.defined.contains_key(&Yaml::Word(INTERNET)) {
            let is_taken =
                self.kept.groups.iter().any(|(name, _)| name == INTERNET) || self.kept.taken.contains(INTERNET);
            let name = if is_taken { self.group_names.take("outside") } else { INTERNET.into() };
            let own = self.roles.own.iter().map(|net| net.to_string().trim_end_matches("/32").to_owned());
            let value = Yaml::map([("none", Some(Yaml::texts(own.chain(nets::PRIVATE.map(String::from)))))]);
            self.defined.insert(Yaml::Word(INTERNET), name.clone());
            self.groups.push(Line {
                name,
                value,
                comment: "Every address that is not this site's, private or multicast".into(),
            });
        }
        Yaml::text(&self.defined[&Yaml::Word(INTERNET)])
    }

    fn define(&mut self, wish: &str, value: Yaml, comment: String) -> Yaml {
        let name = self.defined.entry(value.clone()).or_insert_with(|| {
            let name = self.group_names.take(wish);
            self.groups.push(Line { name: name.clone(), value, comment });
            name
        });
        Yaml::text(name)
    }
}

/// The name of the group, if that is all that stands at an end.
fn word(end: &Yaml) -> Option<String> {
    if let Yaml::Text(name) = end { Some(name.clone()).filter(|name| !name.contains(['.', ':'])) } else { None }
}

fn label(domain: &str) -> &str {
    domain.split('.').find(|label| *label != "www").unwrap_or(domain)
}

/// What a rule is about.
fn topic(grant: &Grant) -> String {
    let families: BTreeSet<_> = grant.services.iter().map(|service| service.family()).collect();
    let web = |service: &Service| if service.name() == Some("https") { "web".into() } else { service.word() };
    let mut words: Vec<_> = families.iter().filter(|service| service.name().is_some()).map(web).collect();
    if words.iter().all(|word| matches!(&**word, "ipp" | "lpd" | "jetdirect")) && !words.is_empty() {
        return "printing".into();
    }
    if words.is_empty() {
        words.extend(families.first().map(web));
    }
    words.truncate(2);
    words.join("-")
}

fn trade(offers: &BTreeSet<Service>) -> Option<String> {
    let offered = |name: &str| offers.iter().any(|service| service.name() == Some(name));
    let privileged = offers.iter().filter(|it| it.manner() == Manner::Privileged);
    let special = privileged.filter_map(|service| service.name()).find(|name| !matches!(*name, "ssh" | "rdp" | "nfs"));
    let usual = TRADES.iter().find(|(name, _)| offered(name)).map(|(_, trade)| trade.to_string());
    special.map(|name| format!("{name}-server")).or(usual)
}

fn only_owner(names: &[String]) -> Option<String> {
    let owners: BTreeSet<_> = names.iter().map(|name| domains::owner(name)).collect();
    owners.first().filter(|_| owners.len() == 1).map(|owner| owner.to_string())
}
