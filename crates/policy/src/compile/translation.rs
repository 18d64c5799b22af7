//! The tables of `nat` and `balancers`.
//!
//! A packet's destination changes before forwarding, so that the switch finds the real receiver's port. Its source
//! changes last of all. In between, profiles and quarantine see the real addresses of both ends, and no client is blamed
//! for what the others behind one address send. A connection's mark says which of its two directions is which.
//!
//! A new destination is chosen before the rules, so the commit is tentative: a connection that they refuse leaves nothing
//! behind. A new source is chosen at the usual commit, when the port is known. A frame keeps its sender's MAC address.
//!
//! A capture holds the answers of hosts that saw no translation, and `expect` asks only for verdicts. So there is no
//! translation but on a switch.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use weir_engine::{BuildError, MAX_RULES};
use weir_openflow::port_name;
use weir_wire::build::Mac;
use weir_wire::discovery::link_local;
use weir_wire::mac;

use super::Job;
use super::axes::{Family, View, number};
use super::guard::{NEIGHBOURS, TO_A_GROUP};
use super::layout::{EXEMPT, INGRESS_PORT, IS_ONE_WAY, SEGMENT, Sheet, Table, metadata};
use super::wan::Gateway;
use crate::{Axis, Balancer, Change, MAX_TRANSLATIONS, Place, Ranges, Site, Translation};

/// Above the priority of every entry.
const FIRST: u32 = MAX_TRANSLATIONS as u32 + 10;
/// In [`Table::Translate`], that of the flows which stand in for a host.
pub const ANSWERING: u32 = FIRST + 1;
const UNTRANSLATED: &str = "ct_state=+trk+new,ct_mark=0";
/// The marks of translated connections. A restart keeps them, so they must not change. [`weir_engine::BUILT_IN_MARK`] is another.
const NEW_DESTINATION: u32 = 1;
pub const NEW_SOURCE: u32 = 2;

/// The locally administered prefixes of the MAC addresses that answer, and of the one that probes.
const ANSWERS: [u8; 2] = [0x02, 0x77];
const PROBES: [u8; 2] = [0x06, 0x77];

impl Job<'_> {
    /// Each with its priority.
    fn translations(&self) -> impl Iterator<Item = (u32, &Translation)> {
        let all = if matches!(self.site, Site::Switch(_)) { &self.policy.translations[..] } else { &[] };
        (2..FIRST).rev().zip(all)
    }

    /// The MAC address that asks for neighbours. None if nothing is translated or routed.
    fn prober(&self) -> Option<Mac> {
        let outer = self.translations().next().map(|(_, first)| outer_address(first));
        outer.or_else(|| self.gateway.as_ref()?.first_address()).map(|address| station(PROBES, address))
    }

    /// The action. Further `arguments` begin with a comma.
    pub(super) fn next_hop(&self, segment: u8, arguments: &str) -> String {
        let (mac, table) = (mac::text(self.prober().unwrap_or_default()), self.table(Table::NextHop));
        format!("next_hop(mac={mac},table={table},domain={segment}{arguments})")
    }

    /// The arguments of the `ct()` that applies a mapping. The rules decide about a connection that is seen one way.
    pub(super) fn apply(&self) -> &'static str {
        if self.policy.rules.iter().any(|rule| rule.one_way) { "one_way,nat" } else { "nat" }
    }

    pub(super) fn virtual_addresses(&self) -> BTreeMap<IpAddr, Place> {
        let all = self.translations().flat_map(|(_, one)| one.virtual_addresses.iter().map(|&ip| (ip, one.place)));
        all.collect()
    }
}

/// [`Table::Translate`] and [`Table::NextHop`], which valid packets meet before they are forwarded.
pub fn write(job: &Job, sheet: &mut Sheet) -> Result<(), BuildError> {
    let Some(prober) = job.prober() else { return Ok(()) };
    for (priority, entry) in job.translations() {
        let choice = match &entry.change {
            Change::Source(_) => continue,
            &Change::Destination(address, Some(port)) => format!("nat(dst={})", SocketAddr::new(address, port)),
            Change::Destination(address, None) => format!("nat(dst={address})"),
            Change::Balance(balancer) => balance(balancer),
        };
        let actions =
            |zone: &str| format!("ct({zone}{},table={})", commit(&choice, NEW_DESTINATION), job.table(Table::NextHop));
        for matches in matches(job, entry, sheet)? {
            let matches = format!("{UNTRANSLATED},{matches}");
            sheet.at(entry.place).add_in(job, (Table::Translate, priority), matches, actions);
        }
    }
    for (ip, _) in Family::BOTH.map(Family::words) {
        for (mark, direction) in [(NEW_DESTINATION, "-rpl"), (NEW_SOURCE, "+rpl")] {
            let actions = |zone: &str| format!("ct({zone}{},table={})", job.apply(), job.table(Table::NextHop));
            let matches = format!("{ip},ct_state=+trk{direction},ct_mark={mark}");
            sheet.at(Place::default()).add_in(job, (Table::Translate, FIRST + 1), matches, actions);
        }
    }
    // Not all who would get such a frame are behind one port, so it is never translated.
    sheet.add(Table::Translate, FIRST, TO_A_GROUP, job.goto(Table::Forward));
    sheet.add(Table::Translate, 0, "", job.goto(Table::NextHop));
    write_discovery(job, prober, sheet);
    if job.audits() {
        write_leaks(job, sheet)?;
    }
    Ok(())
}

/// [`Table::Commit`], which the first packets of an allowed connection meet, with `out_port` set, and [`Table::Hide`].
pub fn write_commit(job: &Job, sheet: &mut Sheet) -> Result<(), BuildError> {
    job.prober().inspect(|_| write_hiding(job, sheet));
    // The gateway may yet give it a mapping, or have no link for it.
    let mut plain = if job.gateway.is_some() { "commit,tentative" } else { "commit" };
    let deliver = sheet.goto_after(Table::Commit);
    for (priority, entry) in job.translations() {
        let Change::Source(range) = &entry.change else { continue };
        let addresses = match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last},persistent"),
        };
        let actions =
            |zone: &str| format!("ct({zone}{}),{deliver}", commit(&format!("nat(src={addresses})"), NEW_SOURCE));
        for matches in matches(job, entry, sheet)? {
            let matches = format!("{UNTRANSLATED},{matches}");
            sheet.at(entry.place).add_in(job, (Table::Commit, priority), matches, actions);
        }
        // In a flood, the copy that needs the mapping may not be the first.
        plain = "commit,tentative";
    }
    for (ip, _) in Family::BOTH.map(Family::words) {
        let actions = |zone: &str| format!("ct({zone}{plain}),{deliver}");
        sheet.at(Place::default()).add_in(job, (Table::Commit, 0), ip, actions);
        if job.translations().next().is_some() {
            sheet.add_in(job, (Table::Commit, FIRST), format!("{ip},{TO_A_GROUP}"), actions);
        }
    }
    // It has met the rules and their profiles, which must see a scan of the address. The gateway sees to its own.
    let answered = job.gateway.as_ref().map(Gateway::addresses).unwrap_or_default();
    for (address, place) in job.virtual_addresses().into_iter().filter(|(address, _)| !answered.contains(address)) {
        sheet.at(place).add(Table::Commit, FIRST + 1, with("dst", address), "verdict(deny,reason=no_neighbour)");
    }
    Ok(())
}

/// A packet that has been through a commit is untracked, and may or may not have a mapping.
fn write_hiding(job: &Job, sheet: &mut Sheet) {
    let deliver = job.goto(Table::Deliver);
    for done in ["ct_state=+trk,ct_mark=0", "ct_state=+trk+dnat"] {
        sheet.at(Place::default()).add(Table::Hide, 1, done, &deliver);
    }
    for (&segment, &zone) in &job.segments {
        for (ip, _) in Family::BOTH.map(Family::words) {
            let actions = format!("ct({}{}),{},{deliver}", job.in_zone(zone), job.apply(), job.next_hop(segment, ""));
            sheet.add(Table::Hide, 0, format!("{ip},{}", metadata(SEGMENT.of(segment))), actions);
        }
    }
}

fn write_discovery(job: &Job, prober: Mac, sheet: &mut Sheet) {
    let (forward, quarantine) = (job.goto(Table::Forward), job.quarantine());
    for &segment in job.segments.keys() {
        let within = metadata(SEGMENT.of(segment));
        let learn =
            format!("learn_neighbour(domain={segment}),{}{}", EXEMPT.of(true).set(), job.goto(Table::Translate));
        for kind in ["arp"].iter().chain(&NEIGHBOURS) {
            sheet.add(Table::Kind, 6, format!("{within},{kind}"), &learn);
        }
        let actions = format!("{},{quarantine}{forward}", job.next_hop(segment, ""));
        sheet.add(Table::NextHop, 1, format!("{within},ct_state=+trk+dnat"), actions);
    }
    // A probe.
    sheet.add(Table::NextHop, 2, "ct_state=-trk", EXEMPT.of(true).set() + &forward);
    sheet.add(Table::NextHop, 0, "", forward);
    sheet.add(Table::Translate, FIRST + 1, format!("arp,arp_op=2,arp_tha={}", mac::text(prober)), "drop");
    sheet.add(Table::Translate, FIRST + 1, format!("icmp6,icmp_type=136,ipv6_dst={}", link_local(prober)), "drop");
    for (address, place) in job.virtual_addresses() {
        let (question, answer) = answering(address);
        sheet.at(place).add(Table::Translate, ANSWERING, question, answer);
    }
}

/// The match and the action by which the switch stands in for a host at an address.
pub fn answering(address: IpAddr) -> (String, String) {
    (question(address), format!("answer_neighbour(mac={})", mac::text(station(ANSWERS, address))))
}

/// The match for asking who has an address.
pub fn question(address: IpAddr) -> String {
    let question = if address.is_ipv6() { "icmp6,icmp_type=135,nd_target" } else { "arp,arp_op=1,arp_tpa" };
    format!("{question}={address}")
}

/// Audit passes what fits no connection. That has no mapping, and would show the address that was to be hidden.
fn write_leaks(job: &Job, sheet: &mut Sheet) -> Result<(), BuildError> {
    for (_, entry) in job.translations() {
        let from = |address| format!("ct_state=+trk+inv,{}", with("src", address));
        let leaks: BTreeSet<String> = match &entry.change {
            Change::Source(_) => {
                matches(job, entry, sheet)?.iter().map(|rest| format!("ct_state=+trk-est-rel,{rest}")).collect()
            }
            Change::Destination(address, _) => [from(*address)].into(),
            Change::Balance(balancer) => balancer.backends.iter().map(|(backend, _)| from(backend.ip())).collect(),
        };
        leaks.iter().for_each(|matches| sheet.at(entry.place).add(Table::Deliver, 9, matches, "verdict(deny)"));
    }
    Ok(())
}

/// The packets that begin an entry's connections.
fn matches(job: &Job, entry: &Translation, sheet: &Sheet) -> Result<Vec<String>, BuildError> {
    let family = if entry.change.is_ipv6() { Family::V6 } else { Family::V4 };
    let addresses = |end: &str, values: &Ranges| -> Vec<String> {
        let field = if family == Family::V6 { "ipv6" } else { "nw" };
        family.part_of(values).blocks().map(|block| format!("{field}_{end}={},", family.prefix(block))).collect()
    };
    let service = |(start, open): (u128, u32)| match open {
        ..16 => format!("nw_proto={},tp_dst={},", start >> 16, number(start & 0xffff, open, 16)),
        16 => format!("nw_proto={},", start >> 16),
        _ => String::new(),
    };
    let is_valid = IS_ONE_WAY.of(false);
    let entries = match &entry.in_ports[..] {
        [] => vec![is_valid],
        ports => ports.iter().map(|id| is_valid.and(INGRESS_PORT.of(id.0))).collect(),
    };
    let exits = job.attachments.iter().filter(|one| entry.out_ports.contains(&one.port));
    let exits = exits.map(|one| format!("out_port={},", port_name(one.number)));
    let factors = [
        addresses("src", &entry.from),
        addresses("dst", &entry.to),
        View::all(Axis::Service)[0].blocks(&entry.service).map(service).collect(),
        entries.into_iter().map(|bits| metadata(bits) + ",").collect(),
        if entry.out_ports.is_empty() { vec![String::new()] } else { exits.collect() },
    ];
    if factors.iter().map(Vec::len).fold(job.zones.len(), usize::saturating_mul).saturating_add(sheet.flows())
        > MAX_RULES
    {
        let help = "a translation needs one for each pair of prefixes in `from` and `to`";
        return Err(job.error(entry.place, format!("the policy needs more than {MAX_RULES} flows: {help}")));
    }
    let product = |all: Vec<String>, factor: &Vec<String>| {
        all.iter().flat_map(|one| factor.iter().map(move |other| format!("{one}{other}"))).collect()
    };
    Ok(factors.iter().fold(vec![format!("{},", family.words().0)], product))
}

fn commit(choice: &str, mark: u32) -> String {
    format!("commit,tentative,{choice},exec(set_field:{mark}->ct_mark)")
}

fn balance(Balancer { backends, persistent, check, .. }: &Balancer) -> String {
    let backends = backends.iter().map(|(address, weight)| format!("backend={address}*{weight}"));
    let options =
        persistent.then(|| "persistent".into()).into_iter().chain(check.iter().map(|it| format!("check({it})")));
    format!("balance({})", backends.chain(options).collect::<Vec<_>>().join(","))
}

fn with(end: &str, address: IpAddr) -> String {
    format!("{}_{end}={address}", if address.is_ipv6() { "ipv6,ipv6" } else { "ip,nw" })
}

fn outer_address(entry: &Translation) -> IpAddr {
    match &entry.change {
        Change::Source(range) => *range.start(),
        _ => Axis::to_address(entry.to.first().unwrap_or(0)),
    }
}

/// Hosts remember it, so the way in which it is made must never change.
pub fn station([first, second]: [u8; 2], address: IpAddr) -> Mac {
    let [a, b, c, d] = match address {
        IpAddr::V4(address) => address.octets(),
        IpAddr::V6(address) => crc32c::crc32c(&address.octets()).to_be_bytes(),
    };
    [first, second, a, b, c, d]
}
