//! The gateway as its hosts see it: a station that answers for its addresses, and advertises itself.

use std::collections::BTreeSet;
use std::net::IpAddr;

use weir_engine::port::ROUTER;
use weir_wire::discovery::link_local;

use super::{Gateway, family_of, refusal, within};
use crate::SOLICITATIONS;
use crate::compile::Job;
use crate::compile::axes::Family;
use crate::compile::layout::{Bits, EXEMPT, SEGMENT, Sheet, Table, metadata};
use crate::compile::translation::{ANSWERING, question};

impl Gateway<'_> {
    /// Those that it has among the hosts.
    fn near_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let has_ipv6 = self.own_addresses().any(|address| address.is_ipv6());
        self.own_addresses().chain(has_ipv6.then(|| link_local(self.wan.mac()).into()))
    }

    /// Those and its links'.
    pub fn addresses(&self) -> BTreeSet<IpAddr> {
        let far = self.links.iter().flat_map(|seat| seat.link.ends.iter().flatten().map(|ends| ends.address));
        self.near_addresses().chain(far).collect()
    }
}

pub fn write(job: &Job, gateway: &Gateway, sheet: &mut Sheet) {
    let (mac, forward) = (gateway.mac(), job.goto(Table::Forward));
    let here = |bits: Bits| format!("{},{}", metadata(SEGMENT.of(0u8).and(bits)), gateway.within_vlan());
    sheet.at(gateway.wan.place);
    for address in gateway.near_addresses() {
        let asked = format!("{},{}", here(Bits::default()), question(address));
        sheet.add(Table::Translate, ANSWERING + 1, asked, format!("answer_neighbour(mac={mac},router)"));
        let claim = if address.is_ipv6() { "icmp6,icmp_type=136,nd_target" } else { "arp,arp_spa" };
        for posing in [within("src", address), format!("{claim}={address}")] {
            let posing = format!("{},{posing}", here(Bits::default()));
            sheet.add(Table::SourceGuard, 6, posing, job.refusal("spoofed", &sheet.goto_after(Table::SourceGuard)));
        }
    }

    let to_router = |exempt: bool| format!("out_port={ROUTER},{}", here(EXEMPT.of(exempt)));
    let judge = format!("goto_table:{}", sheet.first_from(Table::ClientPort));
    sheet.add(Table::Egress, 2, format!("ct_state=+trk,{}", to_router(false)), judge);
    if job.audits() {
        sheet.add(Table::Egress, 2, format!("ct_state=+trk+inv,{}", to_router(true)), job.goto(Table::Deliver));
    }
    sheet.add(Table::Egress, 1, format!("out_port={ROUTER}"), refusal("no_route"));

    for address in gateway.addresses() {
        let to = format!("out_port={ROUTER},{}", within("dst", address));
        let ping = if family_of(address) == Family::V6 { "icmp6,icmp_type=128" } else { "icmp,icmp_type=8" };
        sheet.add(Table::Exit, 9, format!("{to},{ping}"), "answer_echo");
        sheet.add(Table::Exit, 8, to, refusal("no_neighbour"));
    }

    if gateway.wan.advertises {
        let pass = EXEMPT.of(true).set() + &forward;
        let solicitation = format!("{},icmp6,icmp_type=133,nw_ttl=255,ipv6_dst=ff02::2", here(Bits::default()));
        sheet.add(Table::Kind, 7, solicitation, format!("controller(id={SOLICITATIONS}),{pass}"));
        let own = format!("in_port=CONTROLLER,dl_src={mac},icmp6,icmp_type=134");
        sheet.add(Table::Ingress, 0, own, gateway.tag() + &pass);
    }
}
