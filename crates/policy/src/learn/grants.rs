//! Makes few rules of many uses: who may reach which servers, for which services.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use super::roles::{EVERYWHERE, Place, Roles};
use super::services::{DNS, Manner, Service};
use super::sift::Use;
use super::{Amount, domains};

/// In a smaller role, what most members do is not yet a reason to allow it to the rest.
const CROWD: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Who {
    Role(usize),
    Host(IpAddr),
    Internet,
    /// A DNS name or a pattern.
    Domain(String),
    /// What the client calls so, near where it was seen.
    ServerName(String),
}

/// A rule that has no name yet.
#[derive(Default)]
pub struct Grant {
    pub from: BTreeSet<Who>,
    pub to: BTreeSet<Who>,
    pub services: BTreeSet<Service>,
    pub midstream: bool,
    pub one_way: bool,
    pub chain: Option<Arc<str>>,
    /// The positions of those that it is for.
    pub uses: Vec<usize>,
}

impl Grant {
    /// The addresses and names that it needs written. `counted` are the roles that other rules have paid for.
    pub fn size(&self, roles: &Roles, counted: &BTreeSet<Who>) -> usize {
        let size = |who: &Who| match who {
            Who::Role(role) if !counted.contains(who) => roles.all[*role].members.len(),
            _ => 1,
        };
        self.from.iter().chain(&self.to).map(size).sum()
    }

    pub fn amount(&self, uses: &[Use]) -> Amount {
        self.uses.iter().map(|&at| uses[at].count.amount).sum()
    }
}

/// The busiest come first. The uses must be sorted by their chains, and those of different chains never share a grant.
pub fn make(uses: &[Use], roles: &Roles, chain_of: impl Fn(&Use) -> Option<Arc<str>>) -> Vec<Grant> {
    let (mut grants, mut start) = (Vec::new(), 0);
    for alike in uses.chunk_by(|one, other| chain_of(one) == chain_of(other)) {
        for mut grant in merge(alike, roles) {
            grant.uses.iter_mut().for_each(|at| *at += start);
            grants.push(Grant { chain: chain_of(&alike[0]), ..grant });
        }
        start += alike.len();
    }
    grants.sort_by_cached_key(|grant| Reverse(grant.amount(uses).connections));
    grants
}

fn merge(uses: &[Use], roles: &Roles) -> Vec<Grant> {
    let mut offers: BTreeMap<(Who, Service), Vec<usize>> = BTreeMap::new();
    for (at, server) in servers(uses, roles).into_iter().enumerate() {
        offers.entry((server, uses[at].service)).or_default().push(at);
    }
    // First one server's services that have the same clients come together, and then the servers that are alike in both.
    let mut visits: BTreeMap<_, (BTreeSet<Service>, Vec<usize>)> = BTreeMap::new();
    let clients = |members: &[usize], service| {
        let client = |used: &Use| if roles.is_from_internet(used) { Who::Internet } else { Who::Host(used.client) };
        let seen = members.iter().map(|&at| client(&uses[at])).collect();
        gather(seen, roles, |present, all| is_most(present, all, service))
    };
    // A protocol of discovery makes one rule, with its broadcasts, its multicasts and its answers.
    let is_call = |members: &[usize]| {
        let is_local = |used: &Use| used.service.manner() == Manner::Discovery && roles.is_inside(used.server);
        members.iter().all(|&at| is_local(&uses[at]) || !roles.known.contains(&uses[at].server))
    };
    let mut calls: BTreeMap<Service, Vec<usize>> = BTreeMap::new();
    for ((_, service), members) in offers.iter().filter(|(_, members)| is_call(members)) {
        calls.entry(*service).or_default().extend(members);
    }
    let callers: BTreeMap<_, _> =
        calls.into_iter().map(|(service, all)| (service, Rc::new(clients(&all, service)))).collect();
    for ((server, service), members) in offers {
        let call = Some(service).filter(|_| is_call(&members));
        let from = call.map_or_else(|| Rc::new(clients(&members, service)), |service| callers[&service].clone());
        let visit = visits.entry((server, call, service.app, from)).or_default();
        visit.0.insert(service);
        visit.1.extend(members);
    }
    let mut merged: BTreeMap<_, (BTreeSet<Who>, Vec<usize>)> = BTreeMap::new();
    for ((server, .., from), (services, members)) in visits {
        let sort = match server {
            Who::Role(_) | Who::Host(_) => 0,
            Who::Internet => 1,
            Who::Domain(_) => 2,
            Who::ServerName(_) => 3,
        };
        let rule = merged.entry((services, from, sort)).or_default();
        rule.0.insert(server);
        rule.1.extend(members);
    }
    let grant = |((services, from, _), (to, members)): ((_, Rc<_>, _), (_, Vec<usize>))| Grant {
        from: Rc::unwrap_or_clone(from),
        to: gather(to, roles, |present, all| present == all),
        services,
        midstream: members.iter().any(|&at| uses[at].midstream),
        one_way: members.iter().any(|&at| uses[at].one_way),
        chain: None,
        uses: members,
    };
    merged.into_iter().map(grant).collect()
}

fn is_most(present: usize, all: usize, service: Service) -> bool {
    present == all || all >= CROWD && 2 * present > all && service.manner() != Manner::Privileged
}

/// Puts a role in place of its members, where enough of them are there.
fn gather(mut all: BTreeSet<Who>, roles: &Roles, is_enough: impl Fn(usize, usize) -> bool) -> BTreeSet<Who> {
    let role_of = |who: &Who| if let Who::Host(address) = who { roles.role_of(*address) } else { None };
    let mut present: BTreeMap<usize, usize> = BTreeMap::new();
    all.iter().filter_map(role_of).for_each(|role| *present.entry(role).or_default() += 1);
    present
        .retain(|&role, present| is_enough(*present, roles.all[role].members.len()) || all.contains(&Who::Role(role)));
    all.retain(|who| role_of(who).is_none_or(|role| !present.contains_key(&role)));
    all.extend(present.into_keys().map(Who::Role));
    all
}

/// What a rule should call each use's server. That depends on where the others of the client's role go.
fn servers(uses: &[Use], roles: &Roles) -> Vec<Who> {
    let mut errands: BTreeMap<(Option<usize>, Service), Vec<usize>> = BTreeMap::new();
    for (at, used) in uses.iter().enumerate() {
        let role = roles.role_of(used.client).filter(|_| !roles.is_from_internet(used));
        let service = if roles.is_inside(used.server) { used.service } else { used.service.family() };
        errands.entry((role, service)).or_default().push(at);
    }
    let mut servers = vec![Who::Internet; uses.len()];
    for ((role, service), members) in errands {
        let (inside, outside): (Vec<_>, Vec<_>) = members.into_iter().partition(|&at| roles.is_inside(uses[at].server));
        let reached = inside.iter().map(|&at| Who::Host(uses[at].server)).collect();
        let may_spread = role.is_some() && service.manner() != Manner::Privileged;
        let reached = gather(reached, roles, |present, all| may_spread && is_most(present, all, service));
        for at in inside {
            let (server, role) = (uses[at].server, roles.role_of(uses[at].server).map(Who::Role));
            // A role of one is written as its host until the end, so that all its clients meet.
            let is_several = |who: &Who| matches!(who, Who::Role(role) if roles.all[*role].members.len() > 1);
            servers[at] = role.filter(|role| is_several(role) && reached.contains(role)).unwrap_or(Who::Host(server));
        }
        if outside.iter().map(|&at| uses[at].place()).collect::<BTreeSet<Place>>().len() >= EVERYWHERE {
            continue;
        }
        let name = |at: usize| uses[at].dns.as_deref().or(uses[at].server_name.as_deref()).filter(|_| service != DNS);
        let patterns = domains::patterns(&outside.iter().filter_map(|&at| name(at)).collect());
        for at in outside {
            servers[at] = match name(at).map(|name| patterns.get(name).map_or(name, String::as_str).to_owned()) {
                Some(name) if uses[at].dns.is_some() => Who::Domain(name),
                Some(name) => Who::ServerName(name),
                None => Who::Host(uses[at].server),
            };
        }
    }
    servers
}
