//! A [`Plan`] as flows and groups.
//!
//! A frame from one member's MAC address to another's is control traffic wherever it is seen, so it needs no tag. ENTRY
//! sends it to the *gate*, which admits trunks and the sender's own port, and the next table has the routes.

use std::net::IpAddr;

use weir_wire::build::Mac;
use weir_wire::mac;

use super::message;
use super::plan::Plan;
use crate::forwarding::{DETOUR_VLAN, Groups, strays};
use crate::plain::eth_dst;
use crate::tables::{ENTRY, JUDGE, SOURCES, band, onward};
use crate::{Dpid, Kind, OWN_GROUPS, Page};

/// Of the [`Warden`](super::Warden).
pub const CONTROLLER_ID: u16 = 0x7701;
const STOCK_GROUPS: u32 = 0x1000_0000;
/// Behind those of the fixed routes.
const ACTIVE_GROUPS: u32 = OWN_GROUPS.start.midpoint(OWN_GROUPS.end);
/// In SOURCES, above the hosts.
const CLAIMS: u16 = 60_000;

// In ENTRY.
const FORGED: u16 = band::CONTROL;
const PAIRS: u16 = band::CONTROL + 1;
const STEERED: u16 = band::CONTROL + 2;
const STRAY_MESSAGES: u16 = band::CONTROL + 3;
const MESSAGES: u16 = band::CONTROL + 4;

// In the table of routes.
const FIXED: u16 = 1;
const ACTIVE: u16 = 10;

/// What a switch has for as long as it has the plan.
pub fn fixed(plan: &Plan, kind: Kind) -> Result<Page, String> {
    let (gate, routes) = (onward(kind) + 2, onward(kind) + 3);
    let mut text = Text::default();
    for (from, to) in plan.members.iter().flat_map(|from| plan.members.iter().map(move |to| (from, to))) {
        if from == to {
            continue;
        }
        let (source, receiver) = (mac::text(from.mac), mac::text(to.mac));
        text.flow(ENTRY, PAIRS, format!("dl_src={source},dl_dst={receiver}"), format!("goto_table:{gate}"));
        // A question for a member goes to that one alone, since a failure may have cut the tree that broadcasts take.
        for question in to.addresses.iter().filter(|_| from.port.is_some()).map(|&address| question(address)) {
            let actions = format!("set_field:{receiver}->eth_dst,goto_table:{gate}");
            text.flow(ENTRY, STEERED, format!("dl_src={source},{question}"), actions);
        }
    }
    for (port, seat) in plan.locals() {
        let mac = mac::text(seat.mac);
        text.flow(gate, 1, format!("in_port={port},dl_src={mac}"), format!("goto_table:{routes}"));
        text.flow(routes, FIXED, format!("dl_dst={mac}"), format!("output:{port}"));
    }
    for (port, trunk) in &plan.trunks {
        text.flow(gate, 1, format!("in_port={port}"), format!("goto_table:{routes}"));
        if trunk.neighbour.is_some() {
            let matches = format!("in_port={port},dl_dst={}", mac::text(message::ADDRESS));
            text.flow(ENTRY, MESSAGES, matches, format!("controller(id={CONTROLLER_ID})"));
        }
    }
    let mut flows = Page::parse(&text.0)?.flows;
    let mut groups = Groups::from(if kind == Kind::Stock { STOCK_GROUPS } else { OWN_GROUPS.start });
    flows.push(strays(routes, FIXED, &[]));
    for (seat, route) in plan.members.iter().filter_map(|seat| Some((seat, plan.fixed.get(&seat.switch)?))) {
        route.write(routes, FIXED, &[eth_dst(seat.mac)], &mut groups, &mut flows);
    }
    Ok(Page::new(flows, groups.finish()))
}

/// The links that are active towards a switch. They outrank the fixed route, and end a detour.
pub fn active(plan: &Plan, to: Dpid, ports: &[u32]) -> Result<Page, String> {
    let (id, routes) = (active_group(plan, to), onward(Kind::Weir) + 3);
    let buckets =
        String::from_iter(ports.iter().map(|port| format!(",bucket=watch_port:{port},actions=output:{port}")));
    let mut text = Text(format!("group add group_id={id},type=ff{buckets}\n"));
    for mac in plan.members.iter().filter(|seat| seat.switch == to).map(|seat| mac::text(seat.mac)) {
        text.flow(routes, ACTIVE, format!("dl_dst={mac}"), format!("group:{id}"));
        text.flow(routes, ACTIVE + 1, format!("dl_dst={mac},dl_vlan={DETOUR_VLAN}"), format!("pop_vlan,group:{id}"));
    }
    Page::parse(&text.0)
}

pub fn active_group(plan: &Plan, to: Dpid) -> u32 {
    ACTIVE_GROUPS + plan.members.iter().take_while(|seat| seat.switch != to).count() as u32
}

/// Keeps other hosts from posing as members, or as switches. It changes together with the tables that let hosts in.
pub fn guards(plan: &Plan, shared: &[IpAddr], has_hosts: bool) -> String {
    let mut text = Text::default();
    text.flow(ENTRY, STRAY_MESSAGES, format!("dl_dst={}", mac::text(message::ADDRESS)), "drop");
    if !has_hosts {
        return text.0;
    }
    let own = plan.members.iter().flat_map(|seat| &seat.addresses);
    for (port, seat) in plan.locals() {
        let mac = mac::text(seat.mac);
        text.flow(SOURCES, CLAIMS + 1, format!("in_port={port},dl_src={mac}"), format!("goto_table:{JUDGE}"));
        // Elsewhere such a packet may be one that a router passes on.
        for &address in own.clone() {
            text.flow(ENTRY, FORGED, format!("dl_dst={mac},{}", packet(address, "src")), "drop");
        }
    }
    plan.members.iter().for_each(|seat| text.flow(SOURCES, CLAIMS, format!("dl_src={}", mac::text(seat.mac)), "drop"));
    for claim in own.chain(shared).flat_map(|&address| claims(address)) {
        text.flow(SOURCES, CLAIMS, claim, "drop");
    }
    text.0
}

/// Gives the leader what is sent to an address at any member's MAC address, and the questions for that address. What
/// goes to a router is left alone, and so is what an edge has steered already.
pub fn steering(plan: &Plan, kind: Kind, address: IpAddr, leader: Mac) -> String {
    let (mut text, steer) = (Text::default(), format!("set_field:{}->eth_dst", mac::text(leader)));
    let (as_host, as_member) =
        (format!("{steer},goto_table:{SOURCES}"), format!("{steer},goto_table:{}", onward(kind) + 2));
    text.flow(ENTRY, band::LEADER, format!("dl_dst={},{}", mac::text(everyone(address)), question(address)), &as_host);
    for seat in plan.members.iter().filter(|seat| seat.mac != leader) {
        let mac = mac::text(seat.mac);
        for wanted in [packet(address, "dst"), question(address)] {
            text.flow(ENTRY, band::LEADER, format!("dl_dst={mac},{wanted}"), &as_host);
            if seat.port.is_some() {
                text.flow(ENTRY, STEERED, format!("dl_src={mac},{wanted}"), &as_member);
            }
        }
    }
    text.0
}

fn packet(address: IpAddr, end: &str) -> String {
    if address.is_ipv4() { format!("ip,nw_{end}={address}") } else { format!("ipv6,ipv6_{end}={address}") }
}

/// What asks for the MAC address that goes with it.
fn question(address: IpAddr) -> String {
    match address {
        IpAddr::V4(_) => format!("arp,arp_op=1,arp_tpa={address}"),
        IpAddr::V6(_) => format!("icmp6,icmp_type=135,nd_target={address}"),
    }
}

/// To whom a first question goes.
fn everyone(address: IpAddr) -> Mac {
    let IpAddr::V6(address) = address else { return weir_wire::build::BROADCAST };
    let [.., a, b, c] = address.octets();
    [0x33, 0x33, 0xff, a, b, c]
}

/// What a host would learn a MAC address for it from.
fn claims(address: IpAddr) -> Vec<String> {
    match address {
        IpAddr::V4(_) => vec![format!("arp,arp_spa={address}")],
        IpAddr::V6(_) => {
            vec![format!("icmp6,icmp_type=135,ipv6_src={address}"), format!("icmp6,icmp_type=136,nd_target={address}")]
        }
    }
}

#[derive(Default)]
struct Text(String);

impl Text {
    fn flow(&mut self, table: u8, priority: u16, matches: String, actions: impl std::fmt::Display) {
        self.0 += &format!("table={table},priority={priority},{matches},actions={actions}\n");
    }
}
