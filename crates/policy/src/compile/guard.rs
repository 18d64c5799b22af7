//! The tables before forwarding: forged sources, what passes without a rule, and packets that fit no connection.

use weir_facts::End;

use super::Job;
use super::axes::{Family, mac};
use super::layout::{EXEMPT, INGRESS_PORT, IS_ONE_WAY, Sheet, Table, goto, metadata};
use crate::reading::{link_local, martians};
use crate::{Axis, Place, Port, PortId, Ranges, Site};

/// Multicast listeners, without which switches that snoop keep neighbour discovery from them; router solicitations;
/// and neighbour discovery itself.
const DISCOVERY: [u8; 7] = [130, 131, 132, 143, 133, 135, 136];
const DHCP_CLIENTS: [&str; 2] = ["udp,tp_src=68,tp_dst=67", "udp6,tp_src=546,tp_dst=547"];
const DHCP_SERVERS: [&str; 2] = ["udp,tp_src=67,tp_dst=68", "udp6,tp_src=547,tp_dst=546"];
const ROUTERS: [&str; 1] = ["icmp6,icmp_type=134"];
/// IP and ARP have flows of their own, and a tag is never a frame's type.
const KNOWN_TYPES: [u128; 5] = [0x0800, 0x0806, 0x8100, 0x86dd, 0x88a8];

/// The packets in which a source is one field, that field, and its IP version unless it is a MAC address.
type Source = (&'static str, &'static str, Option<Family>);

const SOURCES: [Source; 3] = [
    ("ip,", "nw_src", Some(Family::V4)),
    ("arp,", "arp_spa", Some(Family::V4)),
    ("ipv6,", "ipv6_src", Some(Family::V6)),
];

pub fn write(job: &Job, needs_clock: bool, sheet: &mut Sheet) {
    write_state(job, sheet.at(Place::default()));
    write_kinds(job, needs_clock, sheet);
    let address = Axis::Address(End::Client);
    write_claims(job, Table::TargetGuard, address, &[("icmp6,icmp_type=136,", "nd_target", Some(Family::V6))], sheet);
    let next = write_claims(job, Table::SourceGuard, address, &SOURCES, sheet);
    let spoofed = job.refusal("spoofed", &next);
    for source in SOURCES {
        values(source, &martians()).for_each(|matches| sheet.add(Table::SourceGuard, 5, matches, &spoofed));
    }
    sheet.add(Table::SourceGuard, 5, "ipv6,ipv6_src=::ffff:0:0/96", &spoofed);
    if job.claims(address).is_empty() {
        sheet.add(Table::SourceGuard, 0, "", next);
    }
    write_claims(job, Table::MacGuard, Axis::Mac(End::Client), &[("", "dl_src", None)], sheet);
}

fn values((kind, field, family): Source, values: &Ranges) -> impl Iterator<Item = String> + use<> {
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
        let anywhere = family.map_or_else(Ranges::default, |_| link_local());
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

fn write_kinds(job: &Job, needs_clock: bool, sheet: &mut Sheet) {
    let (policy, pass) = (job.policy, EXEMPT.of(true).set() + &goto(Table::Forward));
    sheet.add(Table::Kind, 5, "arp", &pass);
    DISCOVERY.iter().for_each(|kind| sheet.add(Table::Kind, 5, format!("icmp6,icmp_type={kind}"), &pass));
    DHCP_CLIENTS.iter().for_each(|matches| sheet.add(Table::Kind, 5, matches, &pass));
    write_servers(job, &DHCP_SERVERS, |port| port.dhcp_server, &pass, sheet);
    write_servers(job, &ROUTERS, |port| port.router, &pass, sheet);

    let quarantine = if job.quarantines() { "sec_quarantine()," } else { "" };
    let clock = match &policy.timezone {
        _ if !needs_clock => String::new(),
        Some(zone) => format!("clock(zone={zone}),"),
        None => "clock(),".into(),
    };
    for (ip, _) in Family::BOTH.map(Family::words) {
        sheet.add(Table::Kind, 3, ip, format!("{quarantine}{clock}ct(table={})", Table::State));
    }

    let is_capture = matches!(job.site, Site::Capture(_));
    for id in policy.wires.iter().flatten().filter(|_| !is_capture) {
        sheet.add(Table::Kind, 2, metadata(INGRESS_PORT.of(id.0)), &pass);
    }
    if !is_capture {
        // These are for the switch itself, and go no further.
        sheet.add(Table::Kind, 2, "dl_dst=01:80:c2:00:00:00/ff:ff:ff:ff:ff:f0", &pass);
    }
    let (refusal, every) = (job.refusal("not_ip", &pass), Ranges::from(0x5ff..=0xffff));
    let allowed = if is_capture && !policy.wires.is_empty() { every.clone() } else { policy.non_ip.clone() };
    let is_most = allowed.iter().flatten().count() > 0x8000;
    let (listed, if_listed, otherwise) =
        if is_most { (every.without(&allowed), &refusal, &pass) } else { (allowed, &pass, &refusal) };
    for kind in listed.iter().flatten().filter(|kind| !KNOWN_TYPES.contains(kind)) {
        sheet.add(Table::Kind, 1, format!("dl_type={kind:#06x}"), if_listed);
    }
    sheet.add(Table::Kind, 0, "", otherwise);
}

/// If any port is marked, these may come from no other.
fn write_servers(job: &Job, kinds: &[&str], is_marked: fn(&Port) -> bool, pass: &str, sheet: &mut Sheet) {
    let marked: Vec<_> = job.policy.numbered_ports().filter(|(_, port)| is_marked(port)).collect();
    for kind in kinds {
        if marked.is_empty() || matches!(job.site, Site::Capture(_)) {
            sheet.add(Table::Kind, 5, kind, pass);
            continue;
        }
        for (id, port) in &marked {
            sheet.at(port.place).add(Table::Kind, 5, format!("{},{kind}", metadata(INGRESS_PORT.of(id.0))), pass);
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
        let again = format!("{}ct(one_way,table={})", IS_ONE_WAY.of(true).set(), Table::State);
        sheet.add(Table::State, 2, format!("{tcp},ct_state=+trk+inv,{}", metadata(IS_ONE_WAY.of(false))), again);
    }
    let audited = format!("verdict(would_drop),{}{}", EXEMPT.of(true).set(), goto(Table::Forward));
    sheet.add(Table::State, 1, "ct_state=+trk+inv", if job.audits() { &audited } else { "verdict(deny)" });
    sheet.add(Table::State, 0, "", sheet.goto_after(Table::State));
}
