//! The lasting flows of a stock switch that has hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use weir_engine::port::CONTROLLER;
use weir_facts::End;
use weir_openflow::flow::Instruction::{self, GotoTable, WriteMetadata};
use weir_openflow::flow::{Oxm, WireAction};
use weir_openflow::message::numbers::{ANY, command, group};
use weir_openflow::message::{Bucket, FlowMod, GroupMod};
use weir_policy::screen::{self, Check, Fate};
use weir_policy::{Axis, Policy, Port, PortId, Ranges};
use weir_wire::build::Mac;
use weir_wire::numbers::{VLAN_ID, VLAN_PRESENT, ether};

use super::delivery::{Spread, carries_all, host_ports, tagging};
use super::key::{Name, to_mac, to_match};
use super::{EXEMPT, priority};
use crate::kept::Kept;
use crate::plain::{apply, eth_dst, eth_src, eth_type, flow, in_port, multicast, output, vlan};
use crate::tables::{CLAIMS, CONNECTIONS, DELIVER, ENTRY, JUDGE, KINDS, onward};
use crate::{Dpid, Fabric, Jack, Kind, Page, Program, Revisions};

const ONWARD: u8 = onward(Kind::Stock);
/// The bits of `metadata` that hold the sender's entry of `ports`.
const SENDER: u64 = 0xfff;
const FIRST_GROUP: u32 = 0x3000_0000;
const MAX_SPARE_TRUNKS: usize = 3;

/// The group that sends by a port, or by another trunk while that is down. Only a connection's first switch uses it: what
/// returns there from a trunk is routed as usual, so it cannot loop.
pub fn group_for(port: u32) -> u32 {
    FIRST_GROUP | port & 0x0fff_ffff
}

#[derive(Default)]
pub struct Pages {
    /// The fabric that the pages of ports and hosts are for.
    revisions: Option<Revisions>,
    /// By the policy's revision.
    screen: Kept<u64>,
    ports: BTreeMap<Dpid, Arc<Page>>,
    hosts: BTreeMap<Jack, Kept<Residents>>,
}

/// The hosts behind a port, with its `vlan` and `vlans`.
type Residents = (Vec<Mac>, Option<u16>, Option<Ranges>);

impl Pages {
    pub fn write(&mut self, fabric: &Fabric, switch: Dpid, program: &mut Program) {
        if fabric.kind(switch) != Some(Kind::Stock) || host_ports(fabric, switch).next().is_none() {
            return;
        }
        self.follow(fabric);
        program.add_draft(
            ("stock screen", 0),
            self.screen.renew(fabric.revisions.policy, |_| screen_page(&fabric.policy)),
        );
        let ports = self.ports.entry(switch).or_insert_with(|| Arc::new(ports_page(fabric, switch)));
        program.add(("stock ports", 0), ports);
        for (at, kept) in self.hosts.range(Jack::all_of(switch)) {
            program.add_draft(("stock hosts", at.port.into()), kept.draft());
        }
    }

    fn follow(&mut self, fabric: &Fabric) {
        let (old, new) = (self.revisions.replace(fabric.revisions), fabric.revisions);
        if old.is_none_or(|old| Revisions { hosts: new.hosts, ..old } != new) {
            self.ports.clear();
        }
        if old != Some(new) {
            self.follow_hosts(fabric);
        }
    }

    fn follow_hosts(&mut self, fabric: &Fabric) {
        let mut all = BTreeMap::<Jack, Vec<Mac>>::new();
        for (&mac, host) in fabric.hosts.iter().filter(|(_, host)| fabric.kind(host.at.switch) == Some(Kind::Stock)) {
            all.entry(host.at).or_default().push(mac);
        }
        let mut old = std::mem::take(&mut self.hosts);
        for (at, macs) in all {
            let Some(port) = fabric.port(at).and_then(|port| fabric.policy.port(port.entry?)) else { continue };
            let kept = self.hosts.entry(at).or_insert(old.remove(&at).unwrap_or_default());
            kept.renew((macs, port.vlan, port.vlans.clone()), |(macs, ..)| Ok(hosts_page(at.port, port, macs)));
        }
    }
}

/// What is the same on every switch.
fn screen_page(policy: &Policy) -> Result<Page, String> {
    let mut text = String::new();
    for (table, next, checks) in [(CLAIMS, KINDS, screen::sources(policy)), (KINDS, CONNECTIONS, screen::kinds(policy))]
    {
        for Check { priority, from, matches, fate } in checks {
            let from = from.map(|from| format!("metadata={:#x}/{SENDER:#x}", from.0)).unwrap_or_default();
            let actions = match fate {
                Fate::Next => format!("goto_table:{next}"),
                // Engines learn names from DHCP.
                Fate::Exempt if matches.starts_with("udp") => {
                    format!("write_metadata:{EXEMPT:#x}/{EXEMPT:#x},goto_table:{CONNECTIONS}")
                }
                Fate::Exempt => format!("goto_table:{DELIVER}"),
                Fate::Drop => "drop".into(),
            };
            text += &format!("table={table},priority={priority} {from} {matches} actions={actions}\n");
        }
    }
    text += &format!(
        "table={CONNECTIONS},priority={},metadata={EXEMPT:#x}/{EXEMPT:#x} actions=goto_table:{DELIVER}\n",
        priority::EXEMPT
    );
    let mut page = Page::parse(&text)?;
    // A switch that reads one tag takes a second for the frame's type, which would hide IP from the rules.
    page.flows.extend([ether::VLAN, ether::SERVICE_VLAN].map(|kind| flow(KINDS, 2, [eth_type(kind)], [])));
    page.flows.extend([
        flow(CONNECTIONS, 0, [], [apply([output(CONTROLLER)])]),
        flow(DELIVER, 0, [], [GotoTable(ONWARD)]),
        // The controller has judged these, and has sent a multicast to the switch's own hosts.
        flow(ENTRY, 4, [in_port(CONTROLLER)], [GotoTable(DELIVER)]),
        flow(ENTRY, 5, [in_port(CONTROLLER), multicast()], [GotoTable(ONWARD)]),
    ]);
    Ok(page)
}

fn ports_page(fabric: &Fabric, switch: Dpid) -> Page {
    let (policy, mut page) = (&fabric.policy, Page::default());
    let claims = if policy.audit { Vec::new() } else { policy.claims(Axis::Mac(End::Client)) };
    let claimed: Ranges = claims.iter().flat_map(|(_, own)| own.iter()).collect();
    page.flows.extend(sources(&claimed).map(|source| flow(JUDGE, 3, [source], [])));
    for (number, entry, port) in host_ports(fabric, switch) {
        match claims.iter().find(|(id, _)| *id == entry) {
            Some((_, own)) => sources(own).for_each(|mac| admit(&[in_port(number), mac], 4, entry, port, &mut page)),
            None => admit(&[in_port(number)], 1, entry, port, &mut page),
        }
    }
    let trunks = Vec::from_iter(fabric.trunks_of(switch).map(|(port, _)| port));
    let others = fabric.ports_of(switch);
    for (&number, _) in others.filter(|&(&number, port)| port.entry.is_none() && number < weir_engine::port::MAX) {
        page.flows.push(flow(JUDGE, 6, [in_port(number)], [sent_by(PortId::OTHER), GotoTable(KINDS)]));
        // Removing a group would remove the flows that use it, so one stays when its link goes.
        let later = trunks.iter().filter(|&&other| other > number);
        let spares = later.chain(trunks.iter().filter(|&&other| other < number)).take(MAX_SPARE_TRUNKS);
        let bucket = |&port| Bucket { weight: 0, watch_port: port, watch_group: ANY, actions: vec![output(port)] };
        let buckets = [&number].into_iter().chain(spares).map(bucket).collect();
        page.groups.push(GroupMod {
            command: command::ADD,
            kind: group::FAST_FAILOVER,
            id: group_for(number),
            buckets,
        });
    }
    page.flows.extend(floods(&Vec::from_iter(host_ports(fabric, switch).map(|(number, _, port)| (number, port)))));
    page
}

fn sent_by(entry: PortId) -> Instruction {
    WriteMetadata { value: entry.0.into(), mask: u64::MAX }
}

/// Gives a frame its VLAN. It takes `priority` and the next.
fn admit(from: &[Oxm], priority: u16, entry: PortId, port: &Port, page: &mut Page) {
    let mut add = |above, tag: Option<Oxm>, actions: &[WireAction]| {
        let matches = Vec::from_iter(from.iter().cloned().chain(tag));
        page.flows.push(flow(JUDGE, priority + above, matches, [apply(actions), sent_by(entry), GotoTable(CLAIMS)]));
    };
    if carries_all(port) {
        add(0, None, &[]);
    }
    port.vlans.iter().flat_map(tags).for_each(|tag| add(0, Some(tag), &[]));
    if let Some(native) = port.vlan {
        add(1, to_match([(Name::Tag, 0)]).0.pop(), &tagging(native));
        add(1, Some(vlan(0)), &[WireAction::SetField(vlan(native))]);
    }
}

/// For the multicast that passes without a rule.
fn floods(ports: &[(u32, &Port)]) -> Vec<FlowMod> {
    let flood = |priority, tag: Option<Oxm>, id| {
        let actions = Spread::over(ports.iter().copied(), id).actions(id);
        flow(
            DELIVER,
            priority,
            Vec::from_iter([multicast()].into_iter().chain(tag)),
            [apply(actions), GotoTable(ONWARD)],
        )
    };
    // Between two of these, all VLANs go to the same ports.
    let mut bounds = BTreeSet::new();
    for (_, port) in ports {
        let ranges = port.vlans.iter().flat_map(Ranges::iter).chain(port.vlan.map(|id| id.into()..=id.into()));
        bounds.extend(ranges.flat_map(|range| [*range.start(), range.end() + 1]));
    }
    let mut flows = vec![flood(1, None, 0)];
    for (&first, &next) in bounds.iter().zip(bounds.iter().skip(1)) {
        flows.extend(tags(&(first..=next - 1).into()).map(|tag| flood(2, Some(tag), first as u16)));
    }
    flows
}

fn hosts_page(number: u32, port: &Port, macs: &[Mac]) -> Page {
    let mut flows = Vec::new();
    for &mac in macs {
        let mut add = |priority, tag: Option<Oxm>, actions: &[WireAction]| {
            flows.push(flow(
                DELIVER,
                priority,
                Vec::from_iter([eth_dst(mac)].into_iter().chain(tag)),
                [apply(actions)],
            ));
        };
        add(1, None, carries_all(port).then(|| output(number)).as_slice());
        port.vlans.iter().flat_map(tags).for_each(|tag| add(2, Some(tag), &[output(number)]));
        port.vlan.into_iter().for_each(|native| add(3, Some(vlan(native)), &[WireAction::PopVlan, output(number)]));
    }
    Page::new(flows, Vec::new())
}

fn tags(ids: &Ranges) -> impl Iterator<Item = Oxm> + use<'_> {
    ids.blocks().map(|(first, open)| Oxm {
        mask: (open > 0).then(|| ((VLAN_PRESENT | VLAN_ID) >> open << open).to_be_bytes().into()),
        ..vlan(first as u16)
    })
}

fn sources(macs: &Ranges) -> impl Iterator<Item = Oxm> {
    macs.blocks()
        .map(|(first, open)| Oxm { mask: (open > 0).then(|| to_mac(!0 << open).into()), ..eth_src(to_mac(first)) })
}
