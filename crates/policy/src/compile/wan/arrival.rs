//! From a link to the rules: what is the monitor's, what cannot have come from there, and which host it is for.

use std::net::IpAddr;

use weir_engine::port::SINK;
use weir_wire::mac;

use super::{Gateway, Seat, family_of, refusal, within};
use crate::compile::Job;
use crate::compile::axes::Family;
use crate::compile::guard::NEIGHBOURS;
use crate::compile::layout::{EXEMPT, INGRESS_PORT, SEGMENT, Sheet, Table, metadata};

use crate::{LinkEnds, Method};

const BFD_PORT: u16 = 3784;
/// Any router on the way may send these. They pass only if they quote a connection.
const ERRORS: [(&str, &[u8]); 2] = [("icmp", &[3, 11, 12]), ("icmp6", &[1, 2, 3, 4])];
/// Above two priorities for each length of a prefix.
const ABOVE_ROUTES: u32 = 2 * 129;

impl Gateway<'_> {
    /// The actions that make a frame from outside look as if the gateway had sent it. They end in a comma.
    pub(super) fn admission(&self) -> String {
        format!("{}set_field:{}->dl_src,{}", INGRESS_PORT.of(self.wan.port.0).set(), self.mac(), self.tag())
    }
}

pub fn write(job: &Job, gateway: &Gateway, track: &str, sheet: &mut Sheet) {
    let accept = format!("{}resubmit(,{})", gateway.admission(), sheet.first_from(Table::MacGuard));
    for seat in &gateway.links {
        write_port(job, seat, sheet.at(seat.link.place));
        write_monitor(gateway, seat, &accept, sheet);
    }
    sheet.at(gateway.wan.place);
    write_sources(job, gateway, &accept, sheet);
    for (ip, _) in Family::BOTH.map(Family::words) {
        sheet.add(Table::Kind, 8, format!("{ip},{}", gateway.outsider()), track);
    }
    write_receivers(job, gateway, sheet);
}

/// Behind NAT, nothing but the outer addresses can be reached.
fn write_port(job: &Job, seat: &Seat, sheet: &mut Sheet) {
    let (from, go_on) = (format!("in_port={}", seat.number), job.goto(Table::Arrival));
    let to_us = format!("{from},dl_dst={}", mac::text(seat.mac));
    sheet.add(Table::Ingress, 3, format!("{from},vlan_tci=0x1000/0x1000"), refusal("wrong_vlan"));
    for family in Family::BOTH.into_iter().filter(|&family| seat.link.next_hop(family == Family::V6).is_some()) {
        let Some(outer) = seat.outer_address(family) else {
            sheet.add(Table::Ingress, 1, format!("{to_us},{}", family.words().0), &go_on);
            continue;
        };
        let others = job.virtual_addresses().into_keys().filter(|&other| other != outer && family_of(other) == family);
        for address in others.chain([outer]) {
            sheet.add(Table::Ingress, 1, format!("{to_us},{}", within("dst", address)), &go_on);
        }
    }
    sheet.add(Table::Ingress, 0, from, refusal("no_route"));
}

/// The monitor has had these from a socket of its own.
fn write_monitor(gateway: &Gateway, seat: &Seat, accept: &str, sheet: &mut Sheet) {
    let (from, sink) = (format!("in_port={}", seat.number), format!("output:{SINK}"));
    for kind in ["arp"].iter().chain(&NEIGHBOURS) {
        sheet.add(Table::Ingress, 2, format!("{from},{kind}"), &sink);
    }
    if seat.link.dhcp {
        sheet.add(Table::Ingress, 2, format!("{from},udp,tp_src=67,tp_dst=68"), &sink);
    }
    for &LinkEnds { address, gateway: next_hop } in seat.link.ends.iter().flatten() {
        let (udp, request, reply) = match address {
            IpAddr::V4(_) => ("udp", "icmp,icmp_type=8", "icmp,icmp_type=0"),
            IpAddr::V6(_) => ("udp6", "icmp6,icmp_type=128", "icmp6,icmp_type=129"),
        };
        let sent_by = |sender: IpAddr| format!("{from},{},{}", within("src", sender), within("dst", address));
        sheet.add(Table::Ingress, 2, format!("{},{request}", sent_by(next_hop)), &sink);
        let targets = match &seat.link.check.method {
            Method::Bfd => {
                sheet.add(Table::Ingress, 2, format!("{},{udp},tp_dst={BFD_PORT}", sent_by(next_hop)), &sink);
                &[][..]
            }
            Method::Probe(targets) => targets,
        };
        let others = targets.iter().filter(|&&target| target != next_hop && family_of(target) == family_of(address));
        for answer in others.chain([&next_hop]).map(|&target| format!("{},{reply}", sent_by(target))) {
            if seat.outer_address(family_of(address)).is_none() {
                sheet.add(Table::Ingress, 2, answer, &sink);
                continue;
            }
            // A host may ping the same address.
            sheet.add(Table::Arrival, ABOVE_ROUTES, &answer, accept);
            sheet.add(Table::State, 6, format!("ct_state=+trk+inv,{},{answer}", gateway.outsider()), &sink);
        }
    }
}

/// A source must lie behind the link, so that the Internet cannot pose as the other end of a tunnel.
fn write_sources(job: &Job, gateway: &Gateway, accept: &str, sheet: &mut Sheet) {
    let spoofed = job.refusal("spoofed", accept);
    for (net, links) in gateway.routes() {
        let (from, priority) = (within("src", net), 2 * u32::from(net.prefix_len()) + 1);
        for seat in gateway.links.iter().filter(|seat| links & seat.bit() != 0) {
            sheet.add(Table::Arrival, priority + 1, format!("in_port={},{from}", seat.number), accept);
        }
        sheet.add(Table::Arrival, priority, from, &spoofed);
    }
    for (icmp, kind) in ERRORS.iter().flat_map(|(icmp, kinds)| kinds.iter().map(move |kind| (icmp, kind))) {
        sheet.add(Table::Arrival, ABOVE_ROUTES + 1, format!("{icmp},icmp_type={kind}"), accept);
    }
    sheet.add(Table::Arrival, 0, "", spoofed);
}

/// What is for none of the hosts is addressed to the gateway again, which may have another link for it.
fn write_receivers(job: &Job, gateway: &Gateway, sheet: &mut Sheet) {
    let (outside, forward) =
        (format!("ct_state=+trk,{}", gateway.outsider()), job.quarantine().to_owned() + &job.goto(Table::Forward));
    let onwards = format!("set_field:{}->dl_dst,{forward}", gateway.mac());
    for &net in &gateway.wan.addresses {
        sheet.add(Table::NextHop, 7, format!("{outside},{}", within("dst", net.addr())), &onwards);
        let find = format!("{},{forward}", job.next_hop(0, ",routed"));
        sheet.add(Table::NextHop, 6, format!("{outside},{}", within("dst", net)), find);
    }
    sheet.add(Table::NextHop, 5, outside, onwards);
    // What `nat` has given a destination beyond the gateway is routed there.
    let redirected = format!("ct_state=+trk+dnat,dl_dst={},{}", gateway.mac(), metadata(SEGMENT.of(0u8)));
    for &net in &gateway.wan.addresses {
        let find = format!("{},{forward}", job.next_hop(0, ""));
        sheet.add(Table::NextHop, 4, format!("{redirected},{}", within("dst", net)), find);
    }
    sheet.add(Table::NextHop, 3, redirected, forward);
    if job.audits() {
        let audited = format!("verdict(would_drop),{}{}", EXEMPT.of(true).set(), job.goto(Table::NextHop));
        sheet.add(Table::State, 3, format!("ct_state=+trk+inv,{}", gateway.outsider()), audited);
    }
}
