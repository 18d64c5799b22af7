//! The comment on a rule: what a reviewer needs to judge it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::domains;
use super::grants::{Grant, Who};
use super::roles::Roles;
use super::sift::Use;
use super::text::{counted, listed};

const SHOWN: usize = 3;

pub fn evidence(grant: &Grant, uses: &[Use], roles: &Roles) -> String {
    let own = || grant.uses.iter().map(|&at| &uses[at]);
    let connections =
        |wanted: fn(&Use) -> bool| own().filter(|it| wanted(it)).map(|it| it.count.amount.connections).sum();
    let hosts = |way: &str, end: fn(&Use) -> IpAddr, all: &BTreeSet<Who>| {
        let seen = own().map(end).collect::<BTreeSet<_>>().len() as u64;
        let size = |who: &Who| match who {
            Who::Role(role) => Some(roles.all[*role].members.len() as u64),
            who => matches!(who, Who::Host(_)).then_some(1),
        };
        match all.iter().map(size).sum::<Option<u64>>() {
            Some(allowed) if allowed > seen => format!(" {way} {seen} of {}", counted(allowed, "host")),
            _ if seen > 1 => format!(" {way} {}", counted(seen, "host")),
            _ => String::new(),
        }
    };
    let (from, to) = (hosts("from", |used| used.client, &grant.from), hosts("to", |used| used.server, &grant.to));
    let mut text = format!("{}{from}{to}", counted(connections(|_| true), "connection"));
    if grant.to.contains(&Who::Internet) {
        let mut sites: BTreeMap<&str, u64> = BTreeMap::new();
        for (name, used) in own().filter_map(|used| Some((used.dns.as_ref().or(used.server_name.as_ref())?, used))) {
            *sites.entry(domains::site(name)).or_default() += used.count.amount.connections;
        }
        let mut sites: Vec<_> = sites.into_iter().collect();
        sites.sort_by_key(|(_, connections)| std::cmp::Reverse(*connections));
        if !sites.is_empty() {
            text += &format!(", at {}", listed(sites.iter().map(|(site, _)| site), SHOWN));
        }
    }
    let unnamed = own().filter(|used| used.service.name().is_none() && used.service.app.is_none());
    let apps: BTreeSet<_> = unnamed.filter_map(|used| used.app).collect();
    if !apps.is_empty() {
        text += &format!(", with {}", listed(apps.iter(), SHOWN));
    }
    if own().all(|used| used.is_answer) {
        text += "; answers to requests that went to another address or port";
    } else if own().any(|used| used.service.is_range()) {
        text += "; the port changes with each";
    }
    if grant.midstream {
        text += &format!("; no handshake was seen for {}", connections(|used| used.midstream));
    }
    if grant.one_way {
        text += &format!("; only one direction was seen for {}", connections(|used| used.one_way));
    }
    text
}
