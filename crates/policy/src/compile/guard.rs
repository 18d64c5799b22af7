//! The tables before forwarding: forged sources, what passes without a rule, and packets that fit no connection.

use weir_facts::End;

use super::Job;
use super::axes::{Family, mac};
use super::layout::{EXEMPT, INGRESS_PORT, IS_ONE_WAY, SEGMENT, Sheet, Table, metadata};
use crate::reading::{LINK_LOCAL, MARTIANS};
use crate::{Axis, Place, Port, PortId, Ranges, Site};

/// What has crossed a router has a lower hop limit, and hosts ignore it. The destination may be any address.
pub const NEIGHBOURS: [&str; 2] = ["icmp6,icmp_type=135,nw_ttl=255", "icmp6,icmp_type=136,nw_ttl=255"];
/// Without multicast listener messages, switches that snoop keep neighbour discovery from a host.
const LISTENERS: [u8; 4] = [130, 131, 132, 143];
const CLIENTS: [&str; 4] = [
    "icmp6,icmp_type=133,ipv6_dst=ff02::/16",
    "icmp6,icmp_type=133,ipv6_dst=fe80::/10",
    "udp,tp_src=68,tp_dst=67",
    "udp6,tp_src=546,tp_dst=547,ipv6_dst=ff02::1:2",
];
/// A kind of message, and what keeps it to the link.
pub type Served = (&'static str, &'static str);
pub const DHCP_SERVERS: [Served; 2] =
    [("udp,tp_src=67,tp_dst=68", ""), ("udp6,tp_src=547,tp_dst=546", "ipv6_dst=fe80::/10")];
pub const ROUTERS: [Served; 1] = [("icmp6,icmp_type=134", "ipv6_src=fe80::/10")];
/// Broadcasts and multicasts.
pub const TO_A_GROUP: &str = "dl_dst=01:00:00:00:00:00/01:00:00:00:00:00";
/// These are for a switch itself, and go no further.
pub const TO_THE_SWITCH: &str = "dl_dst=01:80:c2:00:00:00/ff:ff:ff:ff:ff:f0";
/// IP and ARP have flows of their own, and a tag is never a frame's type.
const KNOWN_TYPES: [u128; 5] = [0x0800, 0x0806, 0x8100, 0x86dd, 0x88a8];

/// The packets in which a source is one field, that field, and its IP version unless it is a MAC address.
pub type Source = (&'static str, &'static str, Option<Family>);

pub const SOURCES: [Source; 3] = [
    ("ip,", "nw_src", Some(Family::V4)),
    ("arp,", "arp_spa", Some(Family::V4)),
    ("ipv6,", "ipv6_src", Some(Family::V6)),
];
pub const TARGET: Source = ("icmp6,icmp_type=136,", "nd_target", Some(Family::V6));

pub fn write(job: &Job, needs_clock: bool, sheet: &mut Sheet) {
    write_state(job, sheet.at(Place::default()));
    write_kinds(job, needs_clock, sheet);
    let address = Axis::Address(End::Client);
    write_claims(job, Table::TargetGuard, address, &[TARGET], sheet);
    let next = write_claims(job, Table::SourceGuard, address, &SOURCES, sheet);
    let spoofed = job.refusal("spoofed", &next);
    impossible_sources().for_each(|matches| sheet.add(Table::SourceGuard, 5, matches, &spoofed));
    if job.claims(address).is_empty() {
        sheet.add(Table::SourceGuard, 0, "", next);
    }
    write_claims(job, Table::MacGuard, Axis::Mac(End::Client), &[("", "dl_src", None)], sheet);
}

pub fn impossible_sources() -> impl Iterator<Item = String> {
    let listed = SOURCES.into_iter().flat_map(|source| values(source, &MARTIANS));
    listed.chain(["ipv6,ipv6_src=::ffff:0:0/96".into()])
}

/// What any port may send without a rule.
pub fn exempt_kinds() -> impl Iterator<Item = String> {
    let listeners = LISTENERS.map(|kind| format!("icmp6,icmp_type={kind},ipv6_dst=ff00::/8,nw_ttl=1"));
    ["arp".into()].into_iter().chain(listeners).chain(NEIGHBOURS.into_iter().chain(CLIENTS).map(Into::into))
}

/// Whether most Ethernet types are among the `allowed`, and the matches for the exceptions.
pub fn other_types(allowed: Ranges) -> (bool, Vec<String>) {
    let is_most = allowed.iter().flatten().count() > 0x8000;
    let listed = if is_most { every_type().without(&allowed) } else { allowed };
    let unknown = listed.iter().flatten().filter(|kind| !KNOWN_TYPES.contains(kind));
    (is_most, unknown.map(|kind| format!("dl_type={kind:#06x}")).collect())
}

pub fn every_type() -> Ranges {
    Ranges::from(0x5ff..=0xffff)
}

pub fn values((kind, field, family): Source, values: &Ranges) -> impl Iterator<Item = String> + use<> {
    let blocks: Vec<_> = family.map_or_else(|| values.clone(), |family| family.part_of(values)).blocks().collect();
    blocks.into_iter().map(move |block| match family {
        Some(family) => format!("{kind}{field}={}", family.prefix(block)),
        None => format!("{kind}{field}={}", mac(block)),
    })
}

impl Job<'_> {
    /// A capture does not say where a packet came in.
    fn claims(&self, axis: Axis) -> Vec<(PortId, Ranges)> {
        if matches!(self.site, Site::Capture(_)) { Vec::new() } else { self.policy.claims(axis) }
    }
}

/// Returns the action that goes on.
fn write_claims(job: &Job, table: Table, axis: Axis, sources: &[Source], sheet: &mut Sheet) -> String {
    let (claims, next) = (job.claims(axis), sheet.goto_after(table));
    if claims.is_empty() {
        return next;
    }
    let spoofed = job.refusal("spoofed", &next);
    for &source @ (kind, _, family) in sources {
        for (id, own) in &claims {
            let from = metadata(INGRESS_PORT.of(id.0));
            sheet.at(job.policy.port(*id).map_or_else(Place::default, |port| port.place));
            values(source, own).for_each(|matches| sheet.add(table, 3, format!("{from},{matches}"), &next));
            sheet.add(table, 2, format!("{from},{kind}"), &spoofed);
            values(source, own).for_each(|matches| sheet.add(table, 1, matches, &spoofed));
        }
        let anywhere = family.map_or_else(Ranges::default, |_| LINK_LOCAL.clone());
        values(source, &anywhere).for_each(|matches| sheet.at(Place::default()).add(table, 4, matches, &next));
    }
    sheet.at(Place::default());
    if *job.site == Site::Paper {
        sheet.add(table, 4, metadata(INGRESS_PORT.of(PortId::UNKNOWN.0)), &next);
    }
    if let Some((host, _)) = job.policy.host() {
        sheet.add(table, 4, metadata(INGRESS_PORT.of(host.0)), &next);
    }
    sheet.add(table, 0, "", &next);
    next
}

/// The actions with which an IP packet begins its way to the rules.
pub fn tracking(job: &Job, needs_clock: bool, zone: u16) -> String {
    let clock = match &job.policy.timezone {
        _ if !needs_clock => String::new(),
        Some(zone) => format!("clock(zone={zone}),"),
        None => "clock(),".into(),
    };
    format!("{}{clock}ct({}table={})", job.quarantine(), job.in_zone(zone), job.table(Table::State))
}

fn write_kinds(job: &Job, needs_clock: bool, sheet: &mut Sheet) {
    let (policy, pass) = (job.policy, EXEMPT.of(true).set() + &job.goto(Table::Forward));
    exempt_kinds().for_each(|matches| sheet.add(Table::Kind, 5, matches, &pass));
    write_servers(job, &DHCP_SERVERS, |port| port.dhcp_server, &pass, sheet);
    write_servers(job, &ROUTERS, |port| port.router, &pass, sheet);

    for (ip, _) in Family::BOTH.map(Family::words) {
        for (&segment, &zone) in &job.segments {
            let within = if job.segments.len() > 1 { metadata(SEGMENT.of(segment)) } else { String::new() };
            sheet.add(Table::Kind, 3, format!("{ip},{within}"), tracking(job, needs_clock, zone));
        }
    }

    let is_capture = matches!(job.site, Site::Capture(_));
    for id in policy.wires.iter().flatten().filter(|_| !is_capture) {
        sheet.add(Table::Kind, 2, metadata(INGRESS_PORT.of(id.0)), &pass);
    }
    if !is_capture {
        sheet.add(Table::Kind, 2, TO_THE_SWITCH, &pass);
    }
    let refusal = job.refusal("not_ip", &pass);
    let allowed = if is_capture && !policy.wires.is_empty() { every_type() } else { policy.non_ip.clone() };
    let (is_most, listed) = other_types(allowed);
    let (if_listed, otherwise) = if is_most { (&refusal, &pass) } else { (&pass, &refusal) };
    listed.iter().for_each(|matches| sheet.add(Table::Kind, 1, matches, if_listed));
    sheet.add(Table::Kind, 0, "", otherwise);
}

/// If any port is marked, these may come from no other.
fn write_servers(job: &Job, kinds: &[Served], is_marked: fn(&Port) -> bool, pass: &str, sheet: &mut Sheet) {
    let marked: Vec<_> = job.policy.numbered_ports().filter(|(_, port)| is_marked(port)).collect();
    for (kind, scope) in kinds {
        let proper = format!("{kind},{scope}");
        if marked.is_empty() || matches!(job.site, Site::Capture(_)) {
            sheet.add(Table::Kind, 5, proper, pass);
            continue;
        }
        for (id, port) in &marked {
            sheet.at(port.place).add(Table::Kind, 5, format!("{},{proper}", metadata(INGRESS_PORT.of(id.0))), pass);
        }
        sheet.add(Table::Kind, 4, kind, job.refusal("rogue_server", pass));
        sheet.at(Place::default());
    }
}

fn write_state(job: &Job, sheet: &mut Sheet) {
    // Only a rule can say whether one direction is enough, so such a segment must get as far as the rules.
    for (_, tcp) in
        Family::BOTH.map(Family::words).into_iter().filter(|_| job.policy.rules.iter().any(|one| one.one_way))
    {
        let again =
            |zone: &str| format!("{}ct({zone}one_way,table={})", IS_ONE_WAY.of(true).set(), job.table(Table::State));
        let invalid = format!("{tcp},ct_state=+trk+inv,{}", metadata(IS_ONE_WAY.of(false)));
        sheet.add_in(job, (Table::State, 2), invalid, again);
    }
    let audited = format!("verdict(would_drop),{}{}", EXEMPT.of(true).set(), job.goto(Table::Forward));
    sheet.add(Table::State, 1, "ct_state=+trk+inv", if job.audits() { &audited } else { "verdict(deny)" });
    sheet.add(Table::State, 0, "", sheet.goto_after(Table::State));
}
