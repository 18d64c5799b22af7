//! Narrows down the links that a packet may take, and has one chosen.

use weir_wire::Ranges;

use super::crossing::write_ending;
use super::{Gateway, Links, Seat, began_within, labelled, refusal, rejection, within};
use crate::compile::Job;
use crate::compile::axes::Family;
use crate::compile::guard::{SOURCES, values};
use crate::compile::layout::{Sheet, Slot, Table};
use crate::wan_label::MULTIPATH;
use crate::{Axis, Choice, Handoff};

/// The two halves of `reg0`, whose tags are of no more use: the links that the packet may take…
pub const CANDIDATES: Slot = Slot { shift: 0, bits: Links::BITS };
/// …and those with NAT, on which its connection could only begin anew.
pub const RESERVES: Slot = Slot { shift: Links::BITS, bits: Links::BITS };

/// These two actions end in a comma.
pub fn offering(halves: u64) -> String {
    format!("set_field:{halves:#x}->reg0,")
}

fn keeping(links: Links) -> String {
    match CANDIDATES.of(!links).and(RESERVES.of(!links)).value {
        0 => String::new(),
        others => format!("set_field:0/{others:#x}->reg0,"),
    }
}

/// The action that sets `out_port`, with a comma behind it.
fn choose<'a>(choice: Choice, seats: impl Iterator<Item = &'a Seat<'a>>, half: Slot) -> String {
    let entry = |seat: &Seat| match (seat.number, half.shift as usize + seat.index) {
        (port, bit) if choice == Choice::Priority => format!("{port}@{bit}"),
        (port, bit) => format!("{port}@{bit}*{}", seat.link.weight),
    };
    match (seats.map(entry).collect::<Vec<_>>().join("+"), choice) {
        (none, _) if none.is_empty() => String::new(),
        (list, Choice::Priority) => format!("choose_link(first={list},among=reg0),"),
        (list, Choice::Balance | Choice::Proxy) => format!("choose_link(hash={list},among=reg0),"),
    }
}

pub fn write(job: &Job, gateway: &Gateway, sheet: &mut Sheet) {
    sheet.at(gateway.wan.place);
    write_origins(job, gateway, sheet);
    for (net, links) in gateway.routes() {
        let go_on = if links == 0 { refusal("no_route") } else { keeping(links) + &job.goto(Table::Limit) };
        sheet.add(Table::Reach, u32::from(net.prefix_len()) + 1, within("dst", net), go_on);
    }
    sheet.add(Table::Reach, 0, "", rejection("no_route"));
    for (matches, Handoff { choice, links }) in gateway.each_handoff() {
        let seat_of = |&index: &usize| gateway.links.iter().find(|seat| seat.index == index);
        let seats: Vec<_> =
            if links.is_empty() { gateway.links.iter().collect() } else { links.iter().filter_map(seat_of).collect() };
        let named = if links.is_empty() { Links::MAX } else { seats.iter().map(|seat| seat.bit()).sum() };
        sheet.add(Table::Limit, 0, &matches, keeping(named) + &job.goto(Table::Home));
        let choose = choose(*choice, seats.into_iter(), CANDIDATES);
        sheet.add(Table::Handoff, 1, format!("out_port=0,{matches}"), choose + &job.goto(Table::Chosen));
    }
    sheet.add(Table::Handoff, 0, "", job.goto(Table::Chosen));
    write_stranded(job, gateway, sheet);
    write_homes(job, gateway, sheet);
}

/// Only the hosts' subnets are routed for, and each link takes only its `from`.
fn write_origins(job: &Job, gateway: &Gateway, sheet: &mut Sheet) {
    let mut classes = vec![(Axis::Address(weir_facts::End::Client).domain(), Links::MAX)];
    for seat in gateway.links.iter().filter(|seat| !seat.link.from.is_empty()) {
        let taken = seat.link.from.iter().fold(Ranges::default(), |all, &net| all.union(&Axis::prefix(net)));
        let halves = |(sources, links): (Ranges, Links)| {
            [(sources.intersection(&taken), links), (sources.without(&taken), links & !seat.bit())]
        };
        classes = classes.into_iter().flat_map(halves).filter(|(sources, _)| !sources.is_empty()).collect();
    }
    let subnets = gateway.wan.subnets();
    for (sources, links) in classes {
        let go_on = keeping(links) + &job.goto(Table::Reach);
        let senders = [
            (sources.intersection(&subnets), String::new()),
            (sources.clone(), gateway.outsider()),
            (sources, "ct_state=+trk+snat".into()),
        ];
        for (sources, also) in senders {
            let each = [SOURCES[0], SOURCES[2]].into_iter().flat_map(|field| values(field, &sources));
            each.for_each(|matches| sheet.add(Table::Origin, 1, format!("{matches},{also}"), &go_on));
        }
    }
    sheet.add(Table::Origin, 0, "", refusal("spoofed"));
}

/// The client's subnet goes first, so that both gateways choose alike.
fn write_homes(job: &Job, gateway: &Gateway, sheet: &mut Sheet) {
    let next = job.goto(Table::Handoff);
    for seat in &gateway.links {
        let keep = choose(Choice::Priority, [seat].into_iter(), CANDIDATES) + &next;
        for (&net, (end, priority)) in seat.link.subnets.iter().flat_map(|net| [(net, ("src", 2)), (net, ("dst", 1))]) {
            let subflow = format!("ct_state=+trk-inv,{},{}", labelled(MULTIPATH, 0), began_within(end, net));
            sheet.at(seat.link.place).add(Table::Home, priority, subflow, &keep);
        }
    }
    sheet.at(gateway.wan.place).add(Table::Home, 0, "", next);
}

/// A TCP connection that may yet go on is left to wait.
fn write_stranded(job: &Job, gateway: &Gateway, sheet: &mut Sheet) {
    let translating = gateway.links.iter().filter(|seat| seat.link.nat.contains(&true));
    let reserve = choose(Choice::Priority, translating, RESERVES);
    sheet.add(Table::Chosen, 9, "out_port=0", reserve + &job.goto(Table::Stranded));
    for waits in [
        "ct_state=+trk+inv".into(),
        "ct_state=+trk+rel".into(),
        format!("ct_state=+trk+est,{}", labelled(MULTIPATH, 0)),
    ] {
        sheet.add(Table::Stranded, 5, waits, refusal("no_link"));
    }
    for (_, tcp) in Family::BOTH.map(Family::words) {
        sheet.add(Table::Stranded, 4, format!("out_port=0,{tcp},ct_state=+trk+est"), refusal("no_link"));
    }
    sheet.add(Table::Stranded, 3, "out_port=0,ct_state=+trk+snat", refusal("no_link") + ",ct_end");
    sheet.add(Table::Stranded, 2, "out_port=0", rejection("no_link"));
    write_ending(sheet, (Table::Stranded, 0), "ct_state=+trk");
}
