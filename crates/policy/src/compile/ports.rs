//! The tables that switch: which port a packet came from, where it would leave, and VLANs.
//!
//! Inside the switch every frame of a VLAN has its tag, so that addresses are learned for each VLAN.

use weir_engine::port;
use weir_facts::End;
use weir_openflow::port_name;

use super::axes::Family;
use super::layout::{Bits, EXEMPT, INGRESS_PORT, SEGMENT, Sheet, Table, metadata, side};
use super::{Job, fabric};
use crate::{Attachment, Place, PortId, Ranges, Site};

impl Job<'_> {
    fn place_of(&self, one: &Attachment) -> Place {
        self.policy.port(one.port).map_or_else(Place::default, |port| port.place)
    }

    /// The port at the other end of its wire, if it is on one.
    fn far_end(&self, one: &Attachment) -> Option<Option<&Attachment>> {
        let far = self.policy.wired_to(one.port).filter(|_| *self.site != Site::Paper)?;
        Some(self.attachments.iter().find(|other| other.port == far))
    }
}

fn tagged(vlans: &Ranges) -> impl Iterator<Item = String> {
    vlans.blocks().map(|(start, open)| format!("vlan_tci={:#x}/{:#x}", 0x1000 | start, 0x1fff >> open << open))
}

/// Everything from [`Table::Forward`] on but the rules, which must have been written.
pub fn write(job: &Job, sheet: &mut Sheet) {
    let (exempt, judge) = (EXEMPT.of(true), format!("goto_table:{}", sheet.first_from(Table::ClientPort)));
    if let Site::Capture(_) = job.site {
        sheet.at(Place::default()).add(Table::Forward, 1, metadata(exempt), job.goto(Table::Deliver));
        sheet.add(Table::Forward, 0, "ct_state=+trk", judge);
        return sheet.add(Table::Deliver, 0, "", "flood");
    }
    let has_segments = job.segments.keys().any(|&segment| segment != 0);
    for one in job.switched() {
        let number = port_name(one.number);
        sheet.at(job.place_of(one));
        let from = match job.far_end(one) {
            Some(None) => {
                sheet.add(Table::Forward, 2, format!("in_port={number}"), "drop");
                continue;
            }
            Some(Some(far)) => {
                let across = format!("set_field:{}->out_port,{}", port_name(far.number), job.goto(Table::Egress));
                sheet.add(Table::Forward, 2, format!("in_port={number}"), across);
                INGRESS_PORT.of(far.port.0)
            }
            None if has_segments => SEGMENT.of(one.segment.number),
            None => Bits::default(),
        };
        for vlan in carried(job, one) {
            let matches = |bits| format!("out_port={number},{},{vlan}", metadata(bits));
            sheet.add(Table::Egress, 1, matches(from.and(exempt)), job.goto(Table::Deliver));
            sheet.add(Table::Egress, 1, "ct_state=+trk,".to_owned() + &matches(from.and(EXEMPT.of(false))), &judge);
        }
        write_delivery(job, one, sheet);
    }
    sheet.at(Place::default());
    for &segment in job.segments.keys().filter(|&&segment| segment != 0) {
        let learn = format!("normal(table={},domain={segment})", job.table(Table::Egress));
        sheet.add(Table::Forward, 1, metadata(SEGMENT.of(segment)), learn);
    }
    let router = job.gateway.as_ref().map_or(String::new(), |gateway| format!(",router={}", gateway.mac()));
    sheet.add(Table::Forward, 0, "", format!("normal(table={}{router})", job.table(Table::Egress)));
}

/// The matches for the frames that may leave by a port.
pub fn carried(job: &Job, one: &Attachment) -> Vec<String> {
    match one.carried(job.policy) {
        None => vec![String::new()],
        Some((native, tags)) => {
            tagged(&native.map_or(tags.clone(), |vlan| tags.union(&Ranges::one(vlan.into())))).collect()
        }
    }
}

pub fn write_delivery(job: &Job, one: &Attachment, sheet: &mut Sheet) {
    let number = port_name(one.number);
    if let Some((Some(native), _)) = one.carried(job.policy) {
        let matches = format!("out_port={number},dl_vlan={native}");
        sheet.add(Table::Deliver, 1, matches, format!("pop_vlan,{}", job.goto(Table::Untagged)));
        write_untagged(one, sheet);
    }
    sheet.add(Table::Deliver, 0, format!("out_port={number}"), format!("output:{number}"));
}

/// For a frame whose tag has been taken off. A second would now be the first, and take the frame into another VLAN.
pub fn write_untagged(one: &Attachment, sheet: &mut Sheet) {
    let number = port_name(one.number);
    sheet.add(Table::Untagged, 1, format!("out_port={number},vlan_tci=0"), format!("output:{number}"));
    sheet.add(Table::Untagged, 0, format!("out_port={number}"), "verdict(deny,reason=wrong_vlan)");
}

/// The table that says which entry of `ports` one end of the connection is behind.
pub fn write_side(job: &Job, end: End, sheet: &mut Sheet) {
    let (table, slot, sends, receives) = side(end);
    let next = sheet.goto_after(table);
    let fields = if end == End::Client { ["ct_nw_src", "ct_ipv6_src"] } else { ["ct_nw_dst", "ct_ipv6_dst"] };
    for one in &job.attachments {
        let (number, behind) = (port_name(one.number), |port: PortId| slot.of(port.0).set() + &next);
        sheet.at(job.place_of(one));
        // Nothing comes in by the gateway's own port.
        let sending = (one.number != port::ROUTER).then(|| format!("ct_state=+trk-inv{sends},in_port={number}"));
        for side in sending.into_iter().chain([format!("ct_state=+trk-inv{receives},out_port={number}")]) {
            let Some(own) = &one.own else {
                sheet.add(table, 0, side, behind(one.port));
                continue;
            };
            for (family, field) in Family::BOTH.into_iter().zip(fields) {
                for prefix in family.part_of(own).blocks().map(|block| family.prefix(block)) {
                    sheet.add(table, 1, format!("{side},{},{field}={prefix}", family.words().0), behind(one.port));
                }
            }
            sheet.add(table, 0, side, behind(PortId::OTHER));
        }
    }
}

/// The first table. A port that it does not name passes nothing. VLANs are switching, so audit does not lift them.
pub fn write_ingress(job: &Job, next: &str, sheet: &mut Sheet) {
    match job.site {
        Site::Capture(_) => sheet.at(Place::default()).add(Table::Ingress, 0, "", next),
        Site::Fabric(_) => fabric::write_ingress(job, next, sheet),
        Site::Switch(_) | Site::Paper => {
            for one in job.switched() {
                let admit = INGRESS_PORT.of(one.port.0).and(SEGMENT.of(one.segment.number)).set() + next;
                write_entrance(job, one, (0, &admit), sheet);
            }
        }
    }
}

/// One port's flows in the first table, from the priority `lowest` up.
pub fn write_entrance(job: &Job, one: &Attachment, (lowest, admit): (u32, &str), sheet: &mut Sheet) {
    let from = format!("in_port={}", port_name(one.number));
    sheet.at(job.place_of(one));
    let Some((native, tags)) = one.carried(job.policy) else { return sheet.add(Table::Ingress, lowest, from, admit) };
    tagged(&tags).for_each(|vlan| sheet.add(Table::Ingress, lowest + 1, format!("{from},{vlan}"), admit));
    if let Some(native) = native {
        let untagged = format!("{from},vlan_tci=0/0xfff");
        sheet.add(Table::Ingress, lowest + 2, untagged, format!("mod_vlan_vid:{native},{admit}"));
    }
    sheet.add(Table::Ingress, lowest, from, "verdict(deny,reason=wrong_vlan)");
}
