//! A few tests for `expect`: the busiest rules, and things beside them that must stay shut.

use std::net::IpAddr;

use weir_wire::numbers::ip::TCP;

use super::grants::{Grant, Who};
use super::roles::Roles;
use super::services::Service;
use super::sift::{Sifted, Use};
use super::tally::Course;
use super::yaml::Yaml;
use crate::{Action, Policy};

const ALLOWED: usize = 3;
const SSH: Service = Service::one(TCP, 22);

pub struct Example {
    pub value: Yaml,
    pub comment: &'static str,
}

/// Those that deny are guesses, until [`drop_untrue`] has seen them.
pub fn choose(grants: &[Grant], sifted: &Sifted, roles: &Roles) -> Vec<Example> {
    let end = |address: IpAddr, dns: Option<&str>| match (roles.hosts.get(&address).and_then(|host| host.dhcp), dns) {
        (None, None) => Yaml::text(address),
        (name, dns) => Yaml::map([
            ("address", Some(Yaml::text(address))),
            ("dhcp_hostname", name.map(Yaml::text)),
            ("dns", dns.map(Yaml::text)),
        ]),
    };
    let denied = |client, server, service: Service, comment| {
        let (from, to, service) = (Some(end(client, None)), Some(end(server, None)), Some(Yaml::text(service)));
        let value = Yaml::map([("from", from), ("to", to), ("service", service), ("is", Some(Yaml::text("deny")))]);
        Example { value, comment }
    };
    let is_plain = |used: &&Use| roles.known.contains(&used.server) && !used.service.is_range();
    let typical = grants.iter().filter_map(|grant| {
        let own = grant.uses.iter().map(|&at| &sifted.uses[at]).filter(is_plain);
        own.max_by_key(|used| used.count.amount.connections).map(|used| (grant, used))
    });
    let (mut examples, mut first) = (Vec::new(), None);
    for (grant, used) in typical.take(ALLOWED) {
        let by = |is_by: fn(&Who) -> bool| grant.to.iter().any(is_by);
        let dns = used.dns.as_deref().filter(|_| by(|who| matches!(who, Who::Domain(_))));
        let name = used.server_name.as_deref().filter(|_| by(|who| matches!(who, Who::ServerName(_))));
        let value = Yaml::map([
            ("from", Some(end(used.client, None))),
            ("to", Some(end(used.server, dns))),
            ("service", Some(Yaml::text(used.seen))),
            ("app", name.and(used.app).map(Yaml::text)),
            ("server_name", name.map(Yaml::text)),
            ("is", Some(Yaml::text("allow"))),
        ]);
        examples.push(Example { value, comment: "" });
        first.get_or_insert(used);
    }
    examples.extend(first.map(|used| denied(used.server, used.client, used.seen, "the other way")));
    examples.extend(first.map(|used| denied(used.client, used.server, SSH, "another service")));
    let found = sifted.scans.iter().find_map(|scan| Some((scan.source, *scan.found.first()?)));
    examples.extend(found.map(|(source, (server, service))| denied(source, server, service, "found by a scan")));
    let failure = sifted.failures.first().filter(|failure| failure.course != Course::Stray);
    examples.extend(failure.map(|it| denied(it.client, it.server, it.service, "tried in vain")));
    examples
}

/// True if there was one. The policy has the examples as its tests.
pub fn drop_untrue(examples: &mut Vec<Example>, policy: &Policy) -> bool {
    let (before, mut tests) = (examples.len(), policy.expectations.iter());
    examples.retain(|_| {
        tests
            .next()
            .is_some_and(|test| (policy.decide(&test.traffic).action == Action::Allow) == (test.is == Action::Allow))
    });
    examples.len() < before
}
