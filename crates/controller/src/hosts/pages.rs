//! The flows that say where hosts are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use weir_engine::port;
use weir_openflow::flow::Instruction::{GotoTable, WriteMetadata};
use weir_wire::build::Mac;
use weir_wire::mac;
use weir_wire::numbers::{ether, icmp, ip};

use crate::forwarding::{DETOUR_VLAN, mix};
use crate::plain::{self, OWN_MAC, apply, eth_dst, eth_src, eth_type, flow, in_port, output};
use crate::tables::{ARRIVALS, JUDGE, SOURCES, onward};
use crate::{Dpid, Jack, Kind, Page, Program};

/// A new host changes one of these pages on every switch, and a round looks at each of them.
const SHARDS: usize = 64;

/// Which of a host's frames are copied to the controller, which has no address yet to ask it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copied {
    Nothing,
    Arp,
    ArpAndSolicitations,
}

pub struct Pages {
    hosts: BTreeMap<Mac, (Jack, Copied)>,
    ports: BTreeMap<Jack, Shelf>,
    shards: Vec<Shelf>,
    fixed: Arc<Page>,
}

/// Hosts, and their pages by the table that they are for. A page is made when a switch first needs it.
#[derive(Clone, Default)]
struct Shelf {
    macs: BTreeSet<Mac>,
    pages: BTreeMap<u8, Arc<Page>>,
}

impl Default for Pages {
    fn default() -> Self {
        let up = || [apply([output(port::CONTROLLER)])];
        let fixed = vec![
            flow(SOURCES, 5, [plain::vlan(DETOUR_VLAN)], []),
            flow(SOURCES, 4, [eth_dst(OWN_MAC)], up()),
            // Priority 1 is the flood guard's.
            flow(SOURCES, 0, [], up()),
        ];
        let (shards, fixed) = (vec![Shelf::default(); SHARDS], Arc::new(Page::new(fixed, Vec::new())));
        Self { hosts: BTreeMap::new(), ports: BTreeMap::new(), shards, fixed }
    }
}

impl Pages {
    /// `hosts` are all of them, in order.
    pub fn update(&mut self, hosts: impl Iterator<Item = (Mac, (Jack, Copied))>) {
        let (mut old, mut changes) = (self.hosts.iter().peekable(), Vec::new());
        for (mac, new) in hosts {
            changes
                .extend(std::iter::from_fn(|| old.next_if(|(other, _)| **other < mac)).map(|(&gone, _)| (gone, None)));
            if old.next_if(|(other, _)| **other == mac).is_none_or(|(_, was)| *was != new) {
                changes.push((mac, Some(new)));
            }
        }
        changes.extend(old.map(|(&gone, _)| (gone, None)));
        changes.into_iter().for_each(|(mac, new)| self.set(mac, new));
    }

    fn set(&mut self, mac: Mac, new: Option<(Jack, Copied)>) {
        let old = self.hosts.remove(&mac);
        self.hosts.extend(new.map(|new| (mac, new)));
        for ((at, _), is_there) in old.map(|old| (old, false)).into_iter().chain(new.map(|new| (new, true))) {
            if self.ports.entry(at).or_default().put(mac, is_there) == 0 {
                self.ports.remove(&at);
            }
        }
        if old.map(|(at, _)| at.switch) != new.map(|(at, _)| at.switch) {
            self.shards[mix([mac::bits(mac)]) as usize % SHARDS].put(mac, new.is_some());
        }
    }

    pub fn write(&mut self, switch: Dpid, kind: Kind, program: &mut Program) {
        program.add(("sources", 0), &self.fixed);
        for (at, shelf) in self.ports.range_mut(Jack::all_of(switch)) {
            let page = shelf.page(SOURCES, |macs| port_page(at.port, macs, &self.hosts));
            program.add(("hosts at port", at.port.into()), page);
        }
        for (number, shelf) in self.shards.iter_mut().enumerate().filter(|(_, shelf)| !shelf.macs.is_empty()) {
            let page = shelf.page(onward(kind), |macs| onward_page(onward(kind), macs, &self.hosts));
            program.add(("hosts", number as u64), page);
        }
    }
}

impl Shelf {
    /// Returns how many it has now.
    fn put(&mut self, mac: Mac, is_there: bool) -> usize {
        self.pages.clear();
        _ = if is_there { self.macs.insert(mac) } else { self.macs.remove(&mac) };
        self.macs.len()
    }

    fn page(&mut self, table: u8, make: impl FnOnce(&BTreeSet<Mac>) -> Page) -> &Arc<Page> {
        self.pages.entry(table).or_insert_with(|| Arc::new(make(&self.macs)))
    }
}

/// Copies are made in [`ARRIVALS`], so that the table tells them from frames that have missed and must be sent back.
fn port_page(port: u32, macs: &BTreeSet<Mac>, hosts: &BTreeMap<Mac, (Jack, Copied)>) -> Page {
    let (mut flows, mut has_copies) = (Vec::new(), false);
    for (&mac, &(_, copied)) in macs.iter().filter_map(|mac| hosts.get_key_value(mac)) {
        let from = [in_port(port), eth_src(mac)];
        let mut copy = |what: &[_]| flows.push(flow(SOURCES, 3, [&from, what].concat(), [GotoTable(ARRIVALS)]));
        if copied != Copied::Nothing {
            copy(&[eth_type(ether::ARP)]);
            has_copies = true;
        }
        if copied == Copied::ArpAndSolicitations {
            let solicitation = plain::icmpv6_type(icmp::NEIGHBOUR_SOLICITATION);
            copy(&[eth_type(ether::IPV6), plain::ip_protocol(ip::ICMPV6), solicitation]);
        }
        flows.push(flow(SOURCES, 2, from, [GotoTable(JUDGE)]));
        flows.push(flow(ARRIVALS, 2, [eth_dst(mac)], [GotoTable(JUDGE)]));
    }
    if has_copies {
        flows.push(flow(ARRIVALS, 3, [in_port(port)], [apply([output(port::CONTROLLER)]), GotoTable(JUDGE)]));
    }
    Page::new(flows, Vec::new())
}

fn onward_page(table: u8, macs: &BTreeSet<Mac>, hosts: &BTreeMap<Mac, (Jack, Copied)>) -> Page {
    let flows = macs.iter().filter_map(|mac| hosts.get_key_value(mac)).map(|(&mac, (at, _))| {
        flow(table, 1, [eth_dst(mac)], [WriteMetadata { value: at.switch, mask: u64::MAX }, GotoTable(table + 1)])
    });
    Page::new(flows.collect(), Vec::new())
}
