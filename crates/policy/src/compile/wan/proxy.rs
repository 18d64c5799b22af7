//! The proxy's two ports. Its connections with hosts meet the rules, as those of the far ends that it stands in for.
//! Those with other gateways carry what has been judged already, and will be again.

use ipnet::IpNet;
use weir_engine::port::ROUTER;
use weir_wire::mac;

use super::crossing::OPENING;
use super::{Gateway, amend, began_within, family_of, label, labelled, refusal, rejection, within};
use crate::compile::Job;
use crate::compile::axes::Family;
use crate::compile::layout::{HANDOFF, HAS_HANDOFF, Sheet, Table};
use crate::compile::rules::MID_STREAM;

use crate::wan_label::{MOVABLE, MULTIPATH, PROXY_CALLS, PROXY_SERVES, TIE};
use crate::{Choice, Proxy};

pub fn write(job: &Job, gateway: &Gateway, sheet: &mut Sheet) {
    let (Some(proxy), Some(ports)) = (&gateway.wan.proxy, gateway.proxy) else { return };
    let [to_hosts, to_peers] =
        ports.map(|(port, mac)| format!("set_field:{}->dl_dst,{}", mac::text(mac), Gateway::send(job, port)));
    sheet.at(proxy.place);
    for (port, _) in ports {
        for (ip, _) in Family::BOTH.map(Family::words) {
            // It sends from the gateway's addresses, which the guards keep from everybody else.
            sheet.add(Table::Ingress, 1, format!("in_port={port},{ip}"), gateway.admission() + &job.goto(Table::Kind));
        }
        sheet.add(Table::Ingress, 0, format!("in_port={port}"), refusal("not_ip"));
    }
    // A peer's `net` may hold the hosts' subnets, and it must not speak for those.
    for &net in &gateway.wan.addresses {
        sheet.add(Table::Ingress, 2, format!("in_port={},{}", ports[0].0, within("src", net)), refusal("spoofed"));
    }
    write_hosts(job, (gateway, proxy), (ports[0].0, &to_hosts), sheet);
    write_peers(job, (gateway, proxy), (ports[1].0, &to_peers), sheet);
}

fn write_hosts(job: &Job, (gateway, proxy): (&Gateway, &Proxy), (port, send): (u32, &str), sheet: &mut Sheet) {
    for (direction, side) in [("-rpl", PROXY_SERVES), ("+rpl", PROXY_CALLS)] {
        sheet.add(Table::Exit, 7, format!("out_port={ROUTER},ct_state=+trk{direction},{}", labelled(side, 0)), send);
    }
    let is_plain = labelled(0, TIE | MOVABLE | MULTIPATH | PROXY_CALLS);
    let divert = format!("ct(commit,exec({})),{send}", label(PROXY_SERVES, 0));
    for family in Family::BOTH {
        let tcp = family.words().1;
        let calling = amend(job, label(PROXY_CALLS, 0), Table::Exit);
        sheet.add(Table::Crossing, 3, format!("in_port={port},{tcp},{OPENING}"), calling);
        // A link has been chosen first, so that a client is refused at once if there is none.
        for seat in gateway.untranslated(family) {
            let opening = format!("out_port={},{tcp},{OPENING},ct_mark=0,{is_plain}", seat.number);
            let passing = amend(job, label(MOVABLE, 0), Table::Depart);
            sheet.add(Table::Chosen, 4, format!("{opening},{}", gateway.outsider()), passing);
            let nets = proxy.peers.iter().flat_map(|peer| &peer.nets).filter(|net| family_of(net.addr()) == family);
            for (asked, _) in gateway.each_handoff().filter(|(_, handoff)| handoff.choice == Choice::Proxy) {
                for &net in nets.clone() {
                    sheet.add(Table::Chosen, 3, format!("{opening},{asked},{}", within("dst", net)), &divert);
                }
            }
        }
    }
}

fn write_peers(job: &Job, (gateway, proxy): (&Gateway, &Proxy), (port, send): (u32, &str), sheet: &mut Sheet) {
    let outside = gateway.outsider();
    // A subflow may go to any address that the peer has announced. The proxy checks who begins a connection.
    let far = proxy.peers.iter().flat_map(|peer| peer.addresses.iter().map(|&one| one.into()).chain(peer.nets.clone()));
    let pairs = far.flat_map(|far: IpNet| {
        let near = gateway.own_addresses().filter(move |&near| family_of(near) == family_of(far.addr()));
        near.flat_map(move |near| [(near.into(), far), (far, near.into())])
    });
    for (client, server) in pairs {
        let ends = format!("{},{}", began_within("src", client), began_within("dst", server));
        let between = format!("ct_state=+trk-inv,{outside},{ends},ct_nw_proto=6,ct_tp_dst={}", proxy.port);
        sheet.add(Table::State, 5, between, job.goto(Table::Peering));
        // After a restart, a callee must learn that its connection is gone, as a caller does below.
        let tcp = family_of(client.addr()).words().1;
        let forgotten = format!("{tcp},{MID_STREAM},{outside},{ends},tp_src={}", proxy.port);
        sheet.add(Table::State, 6, forgotten, rejection("no_handshake"));
    }
    sheet.add(Table::State, 4, format!("in_port={port}"), "verdict(deny)");
    for family in Family::BOTH {
        let (ip, tcp) = family.words();
        sheet.add(Table::Peering, 4, format!("{tcp},{MID_STREAM}"), rejection("no_handshake"));
        let remember = amend(job, label(MULTIPATH | MOVABLE, 0), Table::Peering);
        sheet.add(Table::Peering, 3, format!("{tcp},ct_state=+trk+new,{}", labelled(0, MULTIPATH)), remember);
        let choice = HAS_HANDOFF.of(true).and(HANDOFF.of(Gateway::ALL_LINKS)).set();
        let leave = format!("{choice}set_field:{ROUTER}->out_port,{}", job.goto(Table::Exit));
        sheet.add(Table::Peering, 2, format!("{ip},in_port={port}"), leave);
        for seat in gateway.untranslated(family) {
            let arrive = gateway.route(family, Some(seat), None) + send;
            sheet.add(Table::Peering, 1, format!("{ip},in_port={}", seat.number), arrive);
        }
    }
    sheet.add(Table::Peering, 0, "", refusal("no_route"));
}
