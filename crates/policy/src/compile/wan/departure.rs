//! The router's own step, out by the chosen link or in to a host: NAT, the TTL, the MTU and the MSS.

use std::net::IpAddr;

use weir_wire::mac;

use super::crossing::{is_first, write_ending};
use super::{Gateway, Seat, amend, family_of, label, refusal};
use crate::PortId;
use crate::compile::Job;
use crate::compile::axes::Family;
use crate::compile::layout::{INGRESS_PORT, Sheet, Table};
use crate::compile::translation::NEW_SOURCE;
use crate::wan_label::{MOVABLE, TIE};

impl Gateway<'_> {
    /// A connection that can move must fit the narrowest link that it may come to.
    fn narrowest(&self, seat: &Seat, family: Family) -> u16 {
        let is_rival = |other: &&Seat| other.link.to.iter().any(|net| seat.link.to.contains(net));
        let rivals = self.untranslated(family).filter(is_rival).filter(|_| seat.outer_address(family).is_none());
        rivals.map(|other| other.mtu).fold(seat.mtu, u16::min)
    }

    /// The action, with a comma behind it. An error that goes out through NAT must not show a private address.
    pub(super) fn route(&self, family: Family, entrance: Option<&Seat>, exit: Option<&Seat>) -> String {
        let own = || self.own_addresses().find(|&address| family_of(address) == family);
        let from: Option<IpAddr> = entrance.and_then(|seat| seat.outer_address(family)).or_else(own);
        let narrowest = [entrance, exit].into_iter().flatten().map(|seat| self.narrowest(seat, family)).min();
        let arguments = [
            from.map(|address| format!("from={address}")),
            exit.map(|seat| format!("mtu={}", seat.mtu)),
            narrowest.map(|mtu| format!("mss_mtu={mtu}")),
        ];
        format!("route({}),", arguments.into_iter().flatten().collect::<Vec<_>>().join(","))
    }

    /// The ways in which a packet may have come, each with its match and what that adds to a priority.
    fn entrances(&self, family: Family) -> impl Iterator<Item = (Option<&Seat<'_>>, String, u32)> {
        let ip = family.words().0;
        let links = self.carriers(family).map(move |seat| (Some(seat), format!("{ip},in_port={}", seat.number), 1));
        links.chain([(None, ip.into(), 0)])
    }
}

pub fn write(job: &Job, gateway: &Gateway, sheet: &mut Sheet) {
    for family in Family::BOTH {
        for seat in gateway.carriers(family) {
            write_first(job, seat, family, sheet.at(seat.link.place));
            // Nothing leaves such a link as it is, whatever has gone wrong.
            let is_hidden = if seat.outer_address(family).is_some() { "ct_state=+trk+snat" } else { "" };
            let send = format!("set_field:{}->dl_src,{}", mac::text(seat.mac), Gateway::send(job, seat.number));
            for (entrance, from, priority) in gateway.entrances(family) {
                let matches = format!("{from},out_port={},{is_hidden}", seat.number);
                sheet.add(Table::Depart, 3 + priority, matches, gateway.route(family, entrance, Some(seat)) + &send);
            }
        }
        // It is no longer taken for one from outside.
        let deliver = INGRESS_PORT.of(PortId::UNKNOWN.0).set() + &job.resubmit(Table::Deliver);
        for (entrance, from, priority) in gateway.entrances(family) {
            sheet.at(gateway.wan.place).add(
                Table::Land,
                priority,
                from,
                gateway.route(family, entrance, None) + &deliver,
            );
        }
    }
    sheet.add(Table::Exit, 0, "", job.goto(Table::Land));
    sheet.add(Table::Chosen, 0, "", job.goto(Table::Depart));
    write_ending(sheet, (Table::Depart, 1), "ct_state=+trk-inv-rel");
    sheet.add(Table::Depart, 0, "", refusal("no_link"));
}

fn write_first(job: &Job, seat: &Seat, family: Family, sheet: &mut Sheet) {
    let first = format!("{},out_port={},{}", family.words().0, seat.number, is_first());
    let Some((address, tie)) = seat.outer_address(family).zip(seat.tie(family)) else {
        return sheet.add(Table::Chosen, 1, first, amend(job, label(MOVABLE, 0), Table::Depart));
    };
    let hide = format!("ct(commit,tentative,nat(src={address}),exec(set_field:{NEW_SOURCE}->ct_mark))");
    let tie = amend(job, label(tie, TIE), Table::Depart);
    sheet.add(Table::Chosen, 2, format!("{first},ct_mark=0"), format!("{hide},{},{tie}", job.next_hop(0, "")));
    // An entry of `nat` has given it a source.
    sheet.add(Table::Chosen, 1, first, tie);
}
