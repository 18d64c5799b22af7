//! The flows of a fabric's ports and hosts, as the text of flow files.
//!
//! Those of hosts lead to no table that a policy can move, so a change of its rules leaves them alone.

use weir_openflow::port_name;
use weir_wire::build::Mac;
use weir_wire::mac;

use super::{Edge, IS_FOR_HERE, IS_FROM_HERE, RECEIVER_ELSEWHERE, RECEIVER_PORT, SENDER_ELSEWHERE, set_register};
use crate::compile::guard::TO_A_GROUP;
use crate::compile::layout::{Bits, INGRESS_PORT, Sheet, Table};
use crate::compile::{Job, Tables, ports};
use crate::{Attachment, Policy, PortId, Site};

/// A host, and the entry of `ports` that it is behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Station {
    pub mac: Mac,
    pub entry: PortId,
}

/// How much of a host's traffic its own edge inspects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inspected {
    Nothing,
    /// An engine is not shown multicast.
    Unicast,
    All,
}

impl Edge {
    /// What every edge knows of some hosts.
    pub fn directory(&self, hosts: &[(Station, Inspected)]) -> String {
        let mut sheet = Sheet::new(self.first);
        for &(host, inspected) in hosts {
            introduce(host, (1, ""), inspected != Inspected::Nothing, &mut sheet);
            if inspected == Inspected::Unicast {
                introduce_sender(host, (3, &format!("{TO_A_GROUP},")), false, &mut sheet);
            }
        }
        sheet.finish().0
    }

    /// For the edge's own hosts, each with its port. On an engine that is a port which leads to the host's switch.
    pub fn residents(&self, hosts: &[(Station, u32)]) -> String {
        let (mut sheet, egress) = (Sheet::new(self.first), self.first + Table::Egress as u8);
        for &(host, number) in hosts {
            let number = port_name(number);
            if self.engine.is_some() {
                introduce(host, (2, &format!("in_port={number},")), false, &mut sheet);
            } else {
                let actions = format!("set_field:{number}->out_port,{}goto_table:{egress}", for_here(host.entry));
                sheet.add(Table::Forward, 1, format!("dl_dst={}", mac::text(host.mac)), actions);
            }
        }
        sheet.finish().0
    }
}

fn introduce_sender(host: Station, (priority, from): (u32, &str), is_elsewhere: bool, sheet: &mut Sheet) {
    let mac = mac::text(host.mac);
    let sender = set_register(SENDER_ELSEWHERE.of(is_elsewhere)) + &INGRESS_PORT.of(host.entry.0).set();
    sheet.add(Table::Sender, priority, format!("{from}dl_src={mac}"), sender.trim_end_matches(','));
}

fn introduce(host: Station, (priority, from): (u32, &str), is_elsewhere: bool, sheet: &mut Sheet) {
    introduce_sender(host, (priority, from), is_elsewhere, sheet);
    let mac = mac::text(host.mac);
    let receiver = set_register(RECEIVER_PORT.of(host.entry.0).and(RECEIVER_ELSEWHERE.of(is_elsewhere)));
    sheet.add(Table::Receiver, priority, format!("{from}dl_dst={mac}"), receiver.trim_end_matches(','));
}

fn for_here(entry: PortId) -> String {
    set_register(RECEIVER_PORT.of(entry.0).and(IS_FOR_HERE.of(true)))
}

impl Tables {
    /// The flows for the ports of one switch that have hosts. These tables were compiled for that policy and site.
    pub fn for_ports(&self, policy: &Policy, site: &Site, attachments: &[Attachment]) -> String {
        let (job, mut sheet) = (Job::new(policy, site), Sheet::new(site.first_table()));
        for one in attachments {
            let (number, behind) = (port_name(one.number), Bits { mask: u64::MAX, ..INGRESS_PORT.of(one.port.0) });
            let admit = set_register(IS_FROM_HERE.of(true)) + &behind.set() + &self.entered;
            ports::write_entrance(&job, one, (1, &admit), &mut sheet);
            let onwards = for_here(one.port) + &job.resubmit(Table::Egress);
            sheet.add(Table::Flooded, 0, format!("out_port={number}"), onwards);
            // What two hosts behind one port say to each other is not judged, and this sends nothing.
            sheet.add(Table::Egress, 2, format!("in_port={number},out_port={number}"), format!("output:{number}"));
            ports::write_delivery(&job, one, &mut sheet);
        }
        sheet.finish().0
    }
}
