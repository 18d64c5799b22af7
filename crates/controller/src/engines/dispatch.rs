//! The flows and groups that lead a switch's packets to its engines, past them, and back.

use std::collections::BTreeMap;

use weir_policy::Ranges;
use weir_wire::build::Mac;
use weir_wire::mac;

use super::COPY_PRIORITY;
use super::crew::{Crew, SHARES};
use super::layout::*;
use super::regions::{READABLE_IN_IPV6, prefixes};
use super::statics::class;
use crate::stock::EXEMPT;
use crate::tables::{CONNECTIONS, DELIVER, ENTRY, KINDS, band};

const FIRST_GROUP: u32 = 0x2000_0000;
/// In place of a share: all engines get it.
const EVERYONE: u8 = SHARES as u8;
/// The lowest that `stock` leaves to engines in its table.
const HAND_OVER: u16 = 100;
const UNICAST: &str = ",dl_dst=00:00:00:00:00:00/01:00:00:00:00:00";
const ERRORS: [(&str, &[u8]); 2] = [(",icmp", &[3, 4, 5, 11, 12]), (",icmp6", &[1, 2, 3, 4])];
/// A switch does not show the transport header of a fragment.
const FRAGMENTS: [&str; 7] = [
    ",tcp,tp_dst=0",
    ",udp,tp_dst=0",
    ",sctp,tp_dst=0",
    ",tcp6,tp_dst=0",
    ",udp6,tp_dst=0",
    ",sctp6,tp_dst=0",
    ",icmp6,icmp_type=0",
];
/// Past this many, the errors for all addresses are shown to the controller.
const MAX_OPEN_PREFIXES: usize = 8;

/// What a bucket does before it sends.
#[derive(Clone, Copy)]
enum Marking {
    Inline,
    TaggedCopy,
    UntaggedCopy,
}

/// All that a switch's page depends on.
#[derive(Clone, PartialEq)]
pub struct Dispatch {
    pub crew: Crew,
    /// What headers allow does not wait for the engine.
    pub releases: bool,
    pub asks_for_ports: bool,
    /// It tells the addresses of a device that has named itself by LLDP.
    pub needs_arp: bool,
    pub has_watchers: bool,
    pub open_senders: Ranges,
    /// The hosts at each port that has several.
    pub neighbours: BTreeMap<u32, Vec<Mac>>,
}

fn group(share: u8, marking: Marking) -> u32 {
    FIRST_GROUP | (marking as u32) << 8 | u32::from(share)
}

impl Dispatch {
    pub fn write(&self, sheet: &mut Sheet) {
        self.write_hand_over(sheet);
        self.write_exceptions(sheet);
        self.write_split(sheet);
        self.write_statics(sheet);
        for (ports, share) in self.crew.shares.iter().zip(0..) {
            self.write_inline(share, "ff", ports, sheet);
            if self.releases {
                write_release(share, ports, sheet);
            }
        }
        self.write_inline(EVERYONE, "all", &self.crew.ports, sheet);
    }

    fn write_hand_over(&self, sheet: &mut Sheet) {
        let first = |needs_ports| if needs_ports { SENDERS } else { SINGLES };
        let (blank, exempt) = (Bits { value: 0, mask: u64::MAX }, Bits { value: EXEMPT, mask: EXEMPT }.test());
        sheet.add(CONNECTIONS, HAND_OVER, UNICAST, &blank.write_and_go(first(self.asks_for_ports)));
        // Engines learn names from DHCP. Its addresses change on the way, so the first share has all of it.
        let copy = format!("group:{},{}", group(0, Marking::Inline), goto(DELIVER));
        sheet.add(CONNECTIONS, HAND_OVER + 1, &exempt, &copy);
        sheet.add(CONNECTIONS, HAND_OVER + 2, &format!("{UNICAST}{exempt}"), &blank.write_and_go(DISPATCH));
        if self.needs_arp {
            sheet.add(KINDS, u16::MAX, ",arp,dl_dst=ff:ff:ff:ff:ff:ff", &copy);
        }
        // What comes back from an engine could leave by the port that it came in by.
        for (port, hosts) in &self.neighbours {
            for &host in hosts {
                sheet.add(CONNECTIONS, HAND_OVER + 3, &format!(",in_port={port},dl_dst={}", mac::text(host)), "drop");
            }
        }
        for port in &self.crew.ports {
            let (from, next) = (format!(",in_port={port}"), first(self.asks_for_ports && self.has_watchers));
            sheet.add(ENTRY, band::ENGINES, &from, "drop");
            sheet.add(ENTRY, band::ENGINES + 1, &format!("{from}{UNICAST}"), &goto(next));
            sheet.add(SINGLES, rank::RETURNED, &from, &goto(PASSED));
        }
    }

    fn write_exceptions(&self, sheet: &mut Sheet) {
        FRAGMENTS.iter().for_each(|matches| sheet.add(SINGLES, rank::UNREADABLE, matches, &goto(SPLIT)));
        // An error's addresses are not those of its connection. Only the engine that knows that lets it pass.
        let to_all = SHARE.of(EVERYONE).write_and_go(DISPATCH);
        for ((family, kinds), v6) in ERRORS.into_iter().zip([false, true]) {
            let open = Some(prefixes(&self.open_senders, v6, "dst")).filter(|all| all.len() <= MAX_OPEN_PREFIXES);
            let open = open.unwrap_or_else(|| vec![String::new()]);
            for kind in kinds {
                let error = format!("{family},icmp_type={kind}");
                sheet.add(SINGLES, rank::UNREADABLE, &error, &to_all);
                for to in &open {
                    sheet.add(SINGLES, rank::UNREADABLE + 1, &format!("{error}{to}"), &format!("controller,{to_all}"));
                }
            }
        }
        for protocol in READABLE_IN_IPV6 {
            sheet.add(SINGLES, 1, &format!(",ipv6,nw_proto={protocol}"), &goto(AS_REQUEST));
        }
        sheet.add(SINGLES, 1, ",ip", &goto(AS_REQUEST));
        sheet.add(SINGLES, 0, "", &goto(SPLIT));
    }

    fn write_split(&self, sheet: &mut Sheet) {
        let last = self.crew.shares.len().saturating_sub(1) as u8;
        let pairs = (0..=last).flat_map(|src| (0..=last).map(move |dst| (src, dst)));
        for (src, dst) in pairs.filter(|(src, dst)| src != dst) {
            for (family, field, zeros) in [("ip", "nw", "0.0.0."), ("ipv6", "ipv6", "::")] {
                let matches =
                    format!(",{family},{field}_src={zeros}{src}/{zeros}{last},{field}_dst={zeros}{dst}/{zeros}{last}");
                sheet.add(SPLIT, 1, &matches, &SHARE.of(src ^ dst).write_and_go(DISPATCH));
            }
        }
        sheet.add(SPLIT, 0, "", &goto(DISPATCH));
    }

    fn write_statics(&self, sheet: &mut Sheet) {
        let classes = |request, reply| REQUEST_CLASS.having(request).and(REPLY_CLASS.having(reply)).test();
        sheet.add(DISPATCH, 5, &classes(class::SILENT, class::CLOSED), "drop");
        // With either end as the client, since no switch can tell a connection's first packet from a reply.
        for (protocol, open) in [("udp", class::OPEN_UDP), ("tcp", class::OPEN_TCP)] {
            for version in ["", "6"].iter().filter(|_| !self.open_senders.is_empty()) {
                sheet.add(DISPATCH, 4, &format!(",{protocol}{version}{}", classes(open, open)), &goto(PASSED));
            }
        }
    }

    fn write_inline(&self, share: u8, kind: &str, ports: &[u32], sheet: &mut Sheet) {
        let (own, send) = (SHARE.of(share).test(), write_group(share, Marking::Inline, kind, ports, sheet));
        sheet.add(DISPATCH, 0, &own, &send);
        if self.crew.has_passive {
            let lower = format!("set_field:{}->vlan_pcp,{send}", COPY_PRIORITY - 1);
            sheet.add(DISPATCH, 1, &format!("{own},dl_vlan_pcp={COPY_PRIORITY}"), &lower);
        }
    }
}

/// The copy goes first, so that the engine has seen a request before its reply can come.
fn write_release(share: u8, ports: &[u32], sheet: &mut Sheet) {
    let (request, reply) = (REQUEST_CLASS.having(class::ALLOWED), REPLY_CLASS.having(class::MIDSTREAM));
    for (marking, tag) in [(Marking::TaggedCopy, ",vlan_tci=0x1000/0x1000"), (Marking::UntaggedCopy, ",vlan_tci=0")] {
        let actions = format!("{},{}", write_group(share, marking, "ff", ports, sheet), goto(PASSED));
        for (priority, protocol, class) in [(3, "", request), (2, ",tcp", reply), (2, ",tcp6", reply)] {
            sheet.add(DISPATCH, priority, &format!("{protocol}{tag}{}", class.and(SHARE.of(share)).test()), &actions);
        }
    }
}

/// Returns the action that uses it.
fn write_group(share: u8, marking: Marking, kind: &str, ports: &[u32], sheet: &mut Sheet) -> String {
    let mark = match marking {
        Marking::Inline => String::new(),
        Marking::TaggedCopy => format!("set_field:{COPY_PRIORITY}->vlan_pcp,"),
        Marking::UntaggedCopy => format!("push_vlan:0x8100,set_field:{COPY_PRIORITY}->vlan_pcp,"),
    };
    let bucket = |port: &u32| {
        let watch = if kind == "ff" { format!("watch_port:{port},") } else { String::new() };
        format!(",bucket={watch}actions={mark}output:{port}")
    };
    sheet.0 += &format!(
        "group add group_id={},type={kind}{}\n",
        group(share, marking),
        String::from_iter(ports.iter().map(bucket))
    );
    format!("group:{}", group(share, marking))
}
