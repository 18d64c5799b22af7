//! Which hosts are the site's own, and which of them are alike.
//!
//! Devices whose DHCP names begin alike have one role. So have servers that offer the same services. The clients that
//! remain are compared by what they use.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use ipnet::IpNet;

use super::services::{Manner, Service};
use super::sift::{Sifted, Use};
use super::{domains, nets};

/// So many sites or subnets on the internet are not worth listing.
pub const EVERYWHERE: usize = 16;
/// A device that calls on no more sites than this is known by them.
const FEW_SITES: usize = 3;
/// The kinds of client in one network that the others are compared with.
const MAX_MODELS: usize = 32;

#[derive(Default)]
pub struct Roles<'a> {
    pub all: Vec<Role<'a>>,
    pub hosts: BTreeMap<IpAddr, Host<'a>>,
    /// The site's public addresses.
    pub own: BTreeSet<IpNet>,
    /// Every address that is known to be in use.
    pub known: BTreeSet<IpAddr>,
    /// The servers and services that the whole internet uses.
    public: BTreeSet<(IpAddr, Service)>,
}

#[derive(Default)]
pub struct Role<'a> {
    /// In order.
    pub members: Vec<IpAddr>,
    /// How their DHCP names begin, if no other host's does.
    pub stem: Option<&'a str>,
    pub offers: BTreeSet<Service>,
}

#[derive(Default)]
pub struct Host<'a> {
    pub role: usize,
    /// The DHCP name that it had in all of its connections.
    pub dhcp: Option<&'a str>,
    /// What its clients call it.
    pub domain: Option<&'a str>,
    pub offers: BTreeSet<Service>,
}

/// Where a client goes for a service.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place<'a> {
    Role(usize),
    Site(&'a str),
    Subnet(IpNet),
    Anywhere,
}

impl Use {
    /// For a server on the internet.
    pub fn place(&self) -> Place<'_> {
        let name = self.dns.as_ref().or(self.server_name.as_ref());
        name.map_or_else(|| Place::Subnet(nets::around(self.server, 24, 48)), |name| Place::Site(domains::site(name)))
    }

    /// Whether it shows what its ends are for.
    fn is_telling(&self) -> bool {
        let is_chatter = self.is_answer || nets::is_for_many(self.server) || self.seen.manner() == Manner::Discovery;
        !is_chatter && !self.service.is_range() && self.seen.protocol != weir_wire::numbers::ip::ICMP
    }
}

impl<'a> Roles<'a> {
    pub fn new(sifted: &'a Sifted) -> Self {
        let uses = &sifted.uses[..];
        let mut roles = Self { own: own_nets(uses), known: sifted.senders.clone(), ..Self::default() };
        roles.known.extend(uses.iter().map(|used| used.server).filter(|&server| !nets::is_for_many(server)));
        roles.find_public(uses);
        roles.describe_hosts(uses);
        // A scanner gets nothing for being like others.
        let mut rest: BTreeSet<_> = roles.hosts.keys().copied().collect();
        for scan in sifted.scans.iter().filter(|scan| rest.remove(&scan.source)) {
            roles.add(vec![scan.source], None);
        }
        roles.group_by_name(&mut rest);
        roles.group_servers(&mut rest);
        roles.group_clients(&rest, uses);
        roles
    }

    pub fn is_inside(&self, address: IpAddr) -> bool {
        nets::is_private(address) || self.own.contains(&nets::around(address, 32, 64))
    }

    pub fn is_from_internet(&self, used: &Use) -> bool {
        self.public.contains(&(used.server, used.service.family())) && !self.is_inside(used.client)
    }

    pub fn role_of(&self, address: IpAddr) -> Option<usize> {
        self.hosts.get(&address).map(|host| host.role)
    }

    fn find_public(&mut self, uses: &[Use]) {
        let mut visitors: BTreeMap<_, BTreeSet<IpNet>> = BTreeMap::new();
        for used in uses.iter().filter(|used| self.is_inside(used.server) && !self.is_inside(used.client)) {
            visitors.entry((used.server, used.service.family())).or_default().insert(nets::around(used.client, 24, 48));
        }
        self.public = visitors.into_iter().filter(|(_, all)| all.len() >= EVERYWHERE).map(|(key, _)| key).collect();
    }

    fn describe_hosts(&mut self, uses: &'a [Use]) {
        let mut hosts: HashMap<IpAddr, Host> = HashMap::default();
        for used in uses {
            let [client_name, server_name] = used.dhcp.each_ref().map(Option::as_deref);
            if !self.is_from_internet(used) {
                meet(&mut hosts, used.client, client_name);
            }
            if self.is_inside(used.server) && self.known.contains(&used.server) {
                let host = meet(&mut hosts, used.server, server_name);
                host.offers.extend(used.is_telling().then_some(used.service));
                let domains = [host.domain, used.dns.as_deref(), used.server_name.as_deref()];
                host.domain = domains.into_iter().flatten().min_by_key(|name| (name.len(), *name));
            }
        }
        self.hosts = hosts.into_iter().collect();
    }

    fn add(&mut self, mut members: Vec<IpAddr>, stem: Option<&'a str>) {
        members.sort_unstable();
        let mut offers = BTreeSet::new();
        for member in &members {
            if let Some(host) = self.hosts.get_mut(member) {
                host.role = self.all.len();
                offers.extend(&host.offers);
            }
        }
        self.all.push(Role { members, stem, offers });
    }

    fn group_by_name(&mut self, rest: &mut BTreeSet<IpAddr>) {
        let mut names: Vec<_> = self.hosts.iter().filter_map(|(address, host)| Some((host.dhcp?, *address))).collect();
        names.sort_unstable();
        let mut families: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for &(name, address) in names.iter().filter(|(_, address)| rest.contains(address)) {
            families.entry(domains::stem(name).unwrap_or(name)).or_default().push((name, address));
        }
        for (stem, family) in families.into_iter().filter(|(_, family)| family.len() > 1) {
            let later = &names[names.partition_point(|(name, _)| *name < stem)..];
            let is_theirs = later.partition_point(|(name, _)| name.starts_with(stem)) == family.len();
            let is_one_device = family.iter().all(|(name, _)| *name == family[0].0);
            let members = family.iter().filter_map(|(_, address)| rest.take(address)).collect();
            self.add(members, (is_theirs && !is_one_device).then_some(stem));
        }
    }

    fn group_servers(&mut self, rest: &mut BTreeSet<IpAddr>) {
        let mut kinds: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for address in rest.extract_if(.., |address| !self.hosts[address].offers.is_empty()) {
            kinds.entry((self.hosts[&address].offers.clone(), network(address))).or_default().push(address);
        }
        kinds.into_values().for_each(|members| self.add(members, None));
    }

    /// The commonest habits of a network become models, and each client joins the first with which it shares half,
    /// or most of whose habits it has.
    fn group_clients(&mut self, rest: &BTreeSet<IpAddr>, uses: &'a [Use]) {
        let mut habits: BTreeMap<_, BTreeSet<_>> = rest.iter().map(|&address| (address, BTreeSet::new())).collect();
        for used in uses.iter().filter(|used| used.is_telling() && used.seen.manner() != Manner::Ambient) {
            let role = self.role_of(used.server).filter(|_| self.is_inside(used.server));
            let habit = (used.service.family(), role.map_or_else(|| used.place(), Place::Role));
            habits.entry(used.client).and_modify(|habits| _ = habits.insert(habit));
        }
        let mut kinds: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (address, mut habits) in habits {
            let is_outside = |place: &Place| !matches!(place, Place::Role(_));
            if habits.iter().filter(|(_, place)| is_outside(place)).count() > FEW_SITES {
                let blur = |(service, place)| (service, if is_outside(&place) { Place::Anywhere } else { place });
                habits = habits.into_iter().map(blur).collect();
            }
            kinds.entry((network(address), habits)).or_default().push(address);
        }
        let mut kinds: Vec<_> = kinds.into_iter().collect();
        kinds.sort_by_key(|((network, _), members)| (*network, std::cmp::Reverse(members.len())));
        for neighbours in kinds.chunk_by(|one, other| one.0.0 == other.0.0) {
            let mut models: Vec<(&BTreeSet<_>, Vec<IpAddr>)> = Vec::new();
            for ((_, habits), members) in neighbours {
                let is_like = |model: &BTreeSet<_>| {
                    let shared = model.intersection(habits).count();
                    3 * shared >= model.len() + habits.len() || shared > 1 && 3 * shared >= 2 * model.len()
                };
                match models.iter_mut().take(MAX_MODELS).find(|(model, _)| is_like(model)) {
                    Some((_, all)) => all.extend(members),
                    None => models.push((habits, members.clone())),
                }
            }
            models.into_iter().for_each(|(_, members)| self.add(members, None));
        }
    }
}

fn meet<'a, 'h>(hosts: &'h mut HashMap<IpAddr, Host<'a>>, address: IpAddr, name: Option<&'a str>) -> &'h mut Host<'a> {
    let host = hosts.entry(address).or_insert_with(|| Host { dhcp: name, ..Host::default() });
    host.dhcp = host.dhcp.filter(|_| host.dhcp == name);
    host
}

/// Hosts in different ones never have one role, unless their names say so.
fn network(address: IpAddr) -> IpNet {
    nets::around(address, if nets::is_private(address) { 16 } else { 24 }, 48)
}

/// A public address is the site's if it has a lease, or talks to much of the internet.
fn own_nets(uses: &[Use]) -> BTreeSet<IpNet> {
    let (mut own, mut peers) = (BTreeSet::new(), HashMap::<IpNet, BTreeSet<IpNet>>::default());
    for used in uses {
        let ends: [(IpAddr, IpAddr, &Option<Arc<str>>); 2] =
            [(used.client, used.server, &used.dhcp[0]), (used.server, used.client, &used.dhcp[1])];
        for (address, peer, name) in ends.into_iter().filter(|end| !nets::is_private(end.0)) {
            let net = nets::around(address, 32, 64);
            let is_busy = !nets::is_private(peer) && !own.contains(&net) && {
                let peers = peers.entry(net).or_default();
                peers.insert(nets::around(peer, 24, 48));
                peers.len() >= EVERYWHERE
            };
            own.extend((is_busy || name.is_some()).then_some(net));
        }
    }
    own
}
