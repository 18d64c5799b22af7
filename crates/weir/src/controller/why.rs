//! `weir why` across a fabric. The histories of the switches that judge a pair are read as one.

use std::collections::HashMap;
use std::net::IpAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use weir_controller::inquiry::Inquiries;
use weir_controller::stock::{Decided, Stock};
use weir_controller::{Dpid, Fabric, Kind};
use weir_engine::{Judgement, Outcome, Reason, Whereabouts};
use weir_wire::build::Mac;
use weir_wire::numbers::{ip, tcp};
use weir_wire::{Tuple, mac};

use super::Office;
use super::status::{location, name};
use crate::control::PortNumber;
use crate::history::{self, Entry, Keeping, Peer, Time};
use crate::load::PolicyFile;
use crate::why::{Course, Evidence, Extent, Present, Query, Station, Why};

const PATIENCE: Duration = Duration::from_secs(3);
const BETWEEN_LOOKS: Duration = Duration::from_millis(5);
/// Of the hosts that have sent from one address.
const MAX_CLAIMANTS: usize = 4;

impl Office {
    pub fn why(&self, query: &Query) -> Result<Why> {
        let (fabric, file, now) = (self.fabric()?, self.steward.file(), history::now());
        let claimants = |address| fabric.hosts.iter().filter(move |(_, host)| host.addresses.contains(&address));
        let [client, server] = [query.client, query.server].map(|address| claimants(address).next());
        let edges = [query.client, query.server].map(claimants).into_iter().flat_map(|all| all.take(MAX_CLAIMANTS));
        let mut witnesses: Vec<_> = edges.flat_map(|(_, host)| witnesses(&fabric, host.at.switch)).collect();
        witnesses.sort_unstable();
        witnesses.dedup();

        let since = Time(now.saturating_sub(self.started.elapsed().as_nanos() as u64));
        let extent = Extent { since, kept_in: Keeping::Memory, is_live: true, is_crowded: false, lost: 0, error: None };
        let sightings = [(query.client, client), (query.server, server)];
        let sightings = sightings.map(|(address, host)| host.map(|(mac, _)| sighting(address, mac, &fabric, now)));
        let (mut evidence, mut unheard) =
            (Evidence { seen: Vec::new(), floods: Vec::new(), sightings, extent }, Vec::new());
        for (switch, heard) in self.testimonies(query, witnesses)? {
            match heard {
                Some(heard) => add(&mut evidence, heard, |entry| place(entry, switch, &fabric, &file)),
                None => unheard.push(name(&fabric, switch)),
            }
        }
        evidence.seen.extend(self.decisions(query, &fabric, &file)?.into_iter().map(|entry| (entry, 0, 0)));

        let ends = [client, server].map(|host| host.map(|(_, host)| host.at.switch));
        let [client, server] = [client, server].map(|host| host.map(|(mac, host)| location(&fabric, mac, host)));
        let course = Course { client, server, path: path(&fabric, ends), edges: stations(&fabric, ends), unheard };
        let present = Present::of_fabric(&fabric.policy, file.revision(), now);
        let is_stock = |name: &str| fabric.switches.values().any(|it| it.kind == Kind::Stock && *it.name == *name);
        Ok(Why::new(query, evidence, &present).in_fabric(course, is_stock))
    }

    /// What this controller has decided for stock switches, as a history would have it.
    fn decisions(&self, query: &Query, fabric: &Fabric, file: &PolicyFile) -> Result<Vec<Entry>> {
        let pair = [(query.client, query.server), (query.server, query.client)];
        let decisions = self.handle.ask(move |controller, _| {
            let all = controller.part::<Stock>().into_iter().flat_map(Stock::decisions);
            Vec::from_iter(all.filter(|it| pair.contains(&(it.src_ip, it.dest_ip))).cloned())
        })?;
        let mut entries = HashMap::<_, Entry>::new();
        for entry in decisions.iter().map(|decided| place(entry_of(decided), decided.at.switch, fabric, file)) {
            entries.entry(entry.key()).and_modify(|known| known.merge(entry.clone())).or_insert(entry);
        }
        Ok(entries.into_values().filter(|entry| query.asks_for(entry)).collect())
    }

    /// None for a switch that does not answer in time.
    fn testimonies(&self, query: &Query, switches: Vec<Dpid>) -> Result<Vec<(Dpid, Option<Evidence>)>> {
        let (question, deadline) = (serde_json::to_value(query)?, Instant::now() + PATIENCE);
        let asked = self.handle.ask(move |controller, now| {
            let ask = |switch| {
                let number = controller.with_part(now, |inquiries: &mut Inquiries, context| {
                    let is_connected = context.fabric.switches.get(&switch).is_some_and(|it| it.is_connected);
                    is_connected.then(|| inquiries.ask_why(switch, question.clone(), context))
                });
                (switch, number.flatten())
            };
            Vec::from_iter(switches.into_iter().map(ask))
        })?;
        let answer = |number| loop {
            let take = move |inquiries: &mut Inquiries, _: &mut weir_controller::Context| inquiries.take_answer(number);
            match self.handle.ask(move |controller, now| controller.with_part(now, take)).ok()?? {
                Some(answer) => return serde_json::from_value(answer).ok(),
                None if Instant::now() >= deadline => return None,
                None => thread::sleep(BETWEEN_LOOKS),
            }
        };
        Ok(asked.into_iter().map(|(switch, number)| (switch, number.and_then(answer))).collect())
    }
}

/// Those that keep a history of what is judged at a switch.
fn witnesses(fabric: &Fabric, switch: Dpid) -> Vec<Dpid> {
    match fabric.kind(switch) {
        Some(Kind::Weir) => vec![switch],
        _ => fabric.engines_of(switch).map(|(_, far, _)| far.switch).collect(),
    }
}

fn add(all: &mut Evidence, Evidence { seen, floods, extent, .. }: Evidence, place: impl Fn(Entry) -> Entry) {
    all.seen.extend(seen.into_iter().map(|(entry, open, in_kernel)| (place(entry), open, in_kernel)));
    all.floods.extend(floods.into_iter().map(place));
    all.extent.since = all.extent.since.max(extent.since);
    (all.extent.is_crowded, all.extent.lost) =
        (all.extent.is_crowded | extent.is_crowded, all.extent.lost.saturating_add(extent.lost));
}

/// A switch knows only flows and port numbers. This gives its entry the policy's lines, and the ports where the hosts are.
fn place(mut entry: Entry, switch: Dpid, fabric: &Fabric, file: &PolicyFile) -> Entry {
    let rule = file.policy.rules.iter().find(|rule| Some(&*rule.name) == entry.rule.as_deref());
    (entry.file, entry.line) = rule.map(|rule| (file.policy.file.to_string(), rule.place.line)).unzip();
    (entry.switch, entry.text, entry.revision) = (Some(name(fabric, switch)), None, None);
    [&mut entry.client, &mut entry.server].into_iter().for_each(|peer| locate(peer, fabric));
    entry
}

fn locate(peer: &mut Peer, fabric: &Fabric) {
    let mac = mac::from_bits(peer.whereabouts().mac);
    let found = fabric.hosts.get(&mac).map(|host| location(fabric, &mac, host));
    (peer.switch_port, peer.port_name) = found.map_or((None, None), |it| (Some(PortNumber(it.port)), it.port_name));
}

fn entry_of(&Decided { time, key, vlan, verdict, reason, ref rule, cut, .. }: &Decided) -> Entry {
    let verdict = Outcome::ALL.into_iter().find(|outcome| outcome.name() == verdict).unwrap_or(Outcome::Deny);
    let [client, server] = key.macs.map(|mac| Whereabouts { mac: mac::bits(mac), port: None });
    let (rule, vlan) = (rule.as_deref().map(Into::into), Some(vlan).filter(|&vlan| vlan != 0));
    let judgement =
        Judgement { verdict, rule, origin: None, epoch: 0, reason: None, detector: None, client, server, vlan };
    let is_opening = key.tuple.protocol == ip::TCP && !cut && reason != Some(Reason::NoHandshake.name());
    Entry {
        reason: reason.map(Into::into),
        connections: verdict.passes().into(),
        packets: (!verdict.passes() && !cut).into(),
        state: if cut { Some("established".into()) } else { verdict.passes().then(|| "opening".into()) },
        tcp_flags: if is_opening { tcp::SYN } else { 0 },
        ..Entry::of_judgement(key.tuple, &judgement, time)
    }
}

/// An entry that says no more than where a host is.
fn sighting(address: IpAddr, mac: &Mac, fabric: &Fabric, now: u64) -> Entry {
    let (rule, origin, epoch, reason, detector, server, vlan) = Default::default();
    let client = Whereabouts { mac: mac::bits(*mac), port: None };
    let judgement = Judgement { verdict: Outcome::Allow, rule, origin, epoch, reason, detector, client, server, vlan };
    let mut entry =
        Entry::of_judgement(Tuple { src: address.into(), v6: address.is_ipv6(), ..Tuple::default() }, &judgement, now);
    locate(&mut entry.client, fabric);
    entry
}

fn path(fabric: &Fabric, [from, to]: [Option<Dpid>; 2]) -> Option<Vec<String>> {
    let hops = fabric.path(from?, to?, 0)?.into_iter().map(|hop| hop.into.switch);
    Some(from.into_iter().chain(hops).map(|switch| name(fabric, switch)).collect())
}

fn stations(fabric: &Fabric, ends: [Option<Dpid>; 2]) -> Vec<Station> {
    let mut edges: Vec<_> = ends.into_iter().flatten().collect();
    edges.dedup();
    let inspector = edges.iter().copied().find(|&switch| fabric.inspects(switch));
    let station = |switch| {
        let engines: Vec<_> = fabric.engines_of(switch).map(|(_, far, _)| name(fabric, far.switch)).collect();
        let (judged_by, engines) = match fabric.kind(switch) {
            Some(Kind::Weir) => ("switch", Vec::new()),
            _ => (if engines.is_empty() { "controller" } else { "engine" }, engines),
        };
        Station {
            switch: name(fabric, switch),
            judged_by: judged_by.into(),
            engines,
            inspects: inspector == Some(switch),
        }
    };
    edges.into_iter().map(station).collect()
}
