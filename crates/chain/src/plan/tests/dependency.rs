use weir_wire::Ranges;

use super::{catalog, fields, function, kind};
use crate::plan::{Cause, both_ways, dependencies, widest};
use crate::{Graph, Profile, Scope};

/// Why the last waits for the first.
fn cause(profiles: &[Profile]) -> Option<Cause> {
    let ends = (0, profiles.len() - 1);
    dependencies(profiles).into_iter().find(|one| (one.earlier, one.later) == ends).map(|one| one.cause)
}

fn from(client: u128, profile: Profile) -> Profile {
    Profile { scope: Scope { src: Some(Ranges::one(client)), ..Scope::default() }, ..profile }
}

#[test]
fn fields_decide_one_by_one() {
    let writer = || function("", "ip.src ip.tos");
    assert_eq!(cause(&[function("all", ""), function("all", "")]), None);
    assert_eq!(cause(&[function("all", ""), writer()]), None);
    assert_eq!(cause(&[writer(), function("ip.dst", "ip.ttl")]), None);
    assert_eq!(cause(&[writer(), function("tuple", "")]), Some(Cause::ReadAfterWrite(fields("ip.src"))));
    assert_eq!(cause(&[writer(), function("", "ip.tos")]), Some(Cause::OverlappingWrites(fields("ip.tos"))));
    assert_eq!(cause(&[writer(), from(1, function("", ""))]), Some(Cause::ReadAfterWrite(fields("ip.src"))));
}

#[test]
fn state_waits_for_every_drop_before_it() {
    assert_eq!(cause(&["firewall", "static-nat"].map(kind)), None);
    assert_eq!(cause(&["firewall", "nat"].map(kind)), Some(Cause::StateAfterDrop));
    assert_eq!(cause(&["ids", "firewall"].map(kind)), None);
    assert_eq!(widest(&["firewall", "firewall", "monitor"].map(kind)).after, [0, 0, 0b11]);
}

#[test]
fn a_change_of_size_shows_in_the_headers() {
    let compressor = || function("payload", "payload");
    assert_eq!(cause(&[compressor(), function("ip", "")]), Some(Cause::LengthAfterResize(fields("payload"))));
    assert_eq!(cause(&[compressor(), function("tuple", "ip.tos")]), None);
}

#[test]
fn nothing_runs_beside_what_cannot_be_paired() {
    let idle = || from(1, function("", ""));
    assert_eq!(cause(&[idle(), from(2, kind("proxy"))]), Some(Cause::Opaque(1)));
    assert_eq!(cause(&[function("", "l4.src payload"), function("", "")]), Some(Cause::Unpairable(0)));
    assert_eq!(widest(&[idle(), idle(), kind("vpn"), idle(), idle()]).after, [0, 0, 0b11, 0b100, 0b100]);
}

#[test]
fn scopes_part_functions_until_their_fields_are_rewritten() {
    let (guard, counter) = (|| from(1, kind("firewall")), || from(2, kind("monitor")));
    assert_eq!(cause(&[guard(), counter()]), None);
    assert_eq!(cause(&[guard(), kind("marker"), counter()]), None);
    assert_eq!(cause(&[guard(), from(1, kind("monitor"))]), Some(Cause::StateAfterDrop));
    assert_eq!(cause(&[guard(), kind("static-nat"), counter()]), Some(Cause::StateAfterDrop));
    assert_eq!(cause(&[guard(), from(2, kind("nat"))]), None);
    // The reply that this NAT will make one for client 2 may come to it addressed to client 1.
    assert_eq!(cause(&[guard().reversed(), from(2, kind("nat")).reversed()]), Some(Cause::StateAfterDrop));
}

#[test]
fn replies_have_a_plan_of_their_own() {
    let mut catalog = catalog("ids ips");
    let [requests, replies] = both_ways(&catalog, &catalog.chains[0], 0);
    assert_eq!((requests.graph.mirrors(), replies.graph), (1, Graph::sequence(2)));
    catalog.chains[0].stays_sequential = true;
    assert_eq!(both_ways(&catalog, &catalog.chains[0], 0)[0].graph, Graph::sequence(2));
}
