//! What the rules have allowed across the gateway: what a new connection remembers, and what follows from that.

use weir_engine::port::ROUTER;
use weir_wire::numbers::tcp::MULTIPATH_OPTION;

use super::choice::{CANDIDATES, RESERVES, offering};
use super::{Gateway, Links, Seat, amend, label, labelled, refusal, rejection};
use crate::compile::Job;
use crate::compile::axes::Family;
use crate::compile::layout::{EXEMPT, INGRESS_PORT, Sheet, Table, metadata};
use crate::wan_label::{MOVABLE, MULTIPATH, TIE, TIES_REPLIES};

pub const OPENING: &str = "ct_state=+trk+new-rpl,tcp_flags=+syn-ack";

/// The packets that a tie holds, by the label's [`TIES_REPLIES`], and those that go the other way.
const DIRECTIONS: [(u128, &str, &str); 2] = [(0, "-rpl", "+rpl"), (TIES_REPLIES, "+rpl", "-rpl")];

/// The match for a packet whose connection has yet to leave by any link.
pub fn is_first() -> String {
    format!("ct_state=+trk+new-rpl,{}", labelled(0, TIE | MOVABLE))
}

/// Ends the connections of the packets that match, so that they can begin anew on another link. TCP must be told.
pub fn write_ending(sheet: &mut Sheet, (table, priority): (Table, u32), matches: &str) {
    for (_, tcp) in Family::BOTH.map(Family::words) {
        sheet.add(table, priority + 1, format!("{tcp},{matches}"), rejection("no_link") + ",ct_end");
    }
    sheet.add(table, priority, matches, refusal("no_link") + ",ct_end");
}

pub fn write(job: &Job, gateway: &Gateway, sheet: &mut Sheet) {
    // A commit has left the packet untracked.
    let (again, inwards) = (format!("ct(table={})", job.table(Table::Crossing)), INGRESS_PORT.of(gateway.wan.port.0));
    sheet.at(gateway.wan.place);
    for family in Family::BOTH {
        let (ip, tcp) = family.words();
        // A new destination out there is no neighbour.
        let hide = format!("ct({}),{}", job.apply(), job.goto(Table::Deliver));
        sheet.add(Table::Hide, 2, format!("{ip},ct_state=-trk,out_port={ROUTER}"), hide);
        sheet.add(Table::Deliver, 8, format!("{ip},out_port={ROUTER}"), &again);
        sheet.add(Table::Deliver, 7, format!("{ip},{}", metadata(inwards.and(EXEMPT.of(false)))), &again);
        let remember = format!("move:reg1[0]->ct_label[{}]", MULTIPATH.trailing_zeros());
        let look = format!("tcp_option({MULTIPATH_OPTION}->reg1[0]),{}", amend(job, remember, Table::Exit));
        sheet.add(Table::Crossing, 1, format!("{tcp},{OPENING}"), look);
        write_ties(job, gateway, family, sheet);
    }
    sheet.at(gateway.wan.place).add(Table::Crossing, 0, "", job.goto(Table::Exit));
    // Its link is gone, or has another address.
    write_ending(sheet, (Table::Exit, 2), &format!("out_port={ROUTER},ct_state=+trk-inv-rel"));
    sheet.add(Table::Exit, 1, format!("out_port={ROUTER}"), refusal("no_link"));
}

fn write_ties(job: &Job, gateway: &Gateway, family: Family, sheet: &mut Sheet) {
    let (ip, leaving) = (family.words().0, format!("{},out_port={ROUTER}", family.words().0));
    for (seat, tie) in gateway.links.iter().filter_map(|seat| Some((seat, seat.tie(family)?))) {
        let arriving = format!("{ip},in_port={},ct_state=+trk+new-rpl", seat.number);
        let remember = amend(job, label(tie | TIES_REPLIES, TIE), Table::Exit);
        sheet.at(seat.link.place).add(Table::Crossing, 2, arriving, remember);
        for (side, held, _) in DIRECTIONS {
            let tied = format!("{leaving},ct_state=+trk{held},{}", labelled(tie | side, TIE | TIES_REPLIES));
            let keep = format!("{}choose_link(first={}),{}", offering(0), seat.number, job.goto(Table::Chosen));
            sheet.add(Table::Exit, 6, tied, keep);
        }
    }
    let bits = |seats: &mut dyn Iterator<Item = &Seat>| -> Links { seats.map(Seat::bit).sum() };
    let (all, free) = (bits(&mut gateway.carriers(family)), bits(&mut gateway.untranslated(family)));
    let offer = |links| format!("{}set_field:0->out_port,{}", offering(links), job.goto(Table::Origin));
    sheet.at(gateway.wan.place).add(
        Table::Exit,
        5,
        format!("{leaving},{}", is_first()),
        offer(CANDIDATES.of(all).value),
    );
    let later = offer(CANDIDATES.of(free).and(RESERVES.of(all & !free)).value);
    sheet.add(Table::Exit, 4, format!("{leaving},{}", labelled(0, TIE)), &later);
    for (side, _, free) in DIRECTIONS {
        sheet.add(Table::Exit, 4, format!("{leaving},ct_state=+trk{free},{}", labelled(side, TIES_REPLIES)), &later);
    }
}
