//! Which interfaces a policy covers, and the port that each of them is. Nothing here touches the machine.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use weir_datapath::{BridgeVlans, Found, HostPlan, Interface, TunnelDevice, is_relay};
use weir_openflow::printable;
use weir_policy::{Attachment, Link, Policy, PortId, Ranges, Segment, Site};

use super::entries::{Entries, guest_of};
use super::wiring::Wiring;
use crate::control::Assignment;

#[derive(Clone, Debug)]
pub struct Seat {
    pub interface: Interface,
    pub tenure: Tenure,
    pub attachment: Attachment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tenure {
    /// By `--port` or `weir port add`.
    Given,
    /// It follows its name, and stays while no interface has that.
    Named,
    /// It is the interface with this index, and goes with it.
    Guest(u32),
}

#[derive(Clone, Default)]
pub struct Seating {
    pub seats: Vec<Seat>,
    /// Those that the policy takes over, whether or not they exist.
    pub bridges: Vec<String>,
    pub host: HostPlan,
    /// The ports of chains, which have no seats.
    pub wiring: Wiring,
    /// Those of the links whose `local` address is there.
    pub tunnels: Vec<TunnelDevice>,
    /// What it was planned from.
    pub found: Vec<Found>,
    /// What keeps a start or a reload from going on. At other times the interface is left out.
    pub faults: Vec<String>,
    pub remarks: Vec<String>,
}

impl Seating {
    /// A seat of `earlier` keeps its number, and no other gets that, since the tables in force may still know it.
    pub fn plan(
        switch: &str,
        policy: &Policy,
        found: Vec<Found>,
        given: &[Assignment],
        earlier: &[Seat],
        wiring: Wiring,
    ) -> Result<Self> {
        let entries = Entries::of(policy)?;
        let bridges = entries.bridges.iter().map(|&(name, _)| name.into()).collect();
        let mut seating = Self { bridges, faults: wiring.faults.clone(), wiring, ..Self::default() };
        let by_name: HashMap<_, _> = found.iter().map(|one| (&*one.name, one)).collect();
        for Assignment { port, interface } in given {
            let entry = entries.covering(&interface.name, by_name.get(&*interface.name).copied());
            seating.seat(interface.clone(), Tenure::Given, entry.map_or(PortId::OTHER, |(id, _)| id), port.0);
        }
        entries.fixed.iter().for_each(|(id, interface)| seating.seat(interface.clone(), Tenure::Named, *id, 0));
        found.iter().for_each(|one| seating.receive(one, &entries));
        seating.check(policy, &entries, &by_name, earlier);
        seating.place(policy, &by_name);
        seating.join_host(policy, &found, earlier);
        seating.join_wan(switch, policy, &found, earlier)?;
        seating.number(policy, &entries, earlier);
        seating.wiring.find_trunks(&seating.seats);
        Ok(Self { found, ..seating })
    }

    pub fn site(&self) -> Site {
        Site::Switch(self.seats.iter().map(|seat| seat.attachment.clone()).collect())
    }

    /// Of its seats and of the chains' ports.
    pub fn numbers(&self) -> impl Iterator<Item = u32> {
        self.seats.iter().map(|seat| seat.attachment.number).chain(self.wiring.ports.iter().map(|port| port.number))
    }

    pub fn find(&self, name: &str) -> Option<&Found> {
        self.found.iter().find(|one| one.name == name)
    }

    /// The numbers of their ends.
    pub fn wires(&self, policy: &Policy) -> Vec<[u32; 2]> {
        let number = |id| Some(self.seats.iter().find(|seat| seat.attachment.port == id)?.attachment.number);
        policy.wires.iter().filter_map(|&[one, other]| Some([number(one)?, number(other)?])).collect()
    }

    /// The number of bridges, wires and groups of other ports, between which nothing may pass.
    pub fn networks(&self, policy: &Policy) -> usize {
        let switched = self.seats.iter().filter(|seat| policy.wired_to(seat.attachment.port).is_none());
        let segments = switched.map(|seat| seat.attachment.segment.number.into()).chain(1..=self.bridges.len());
        segments.collect::<BTreeSet<usize>>().len() + policy.wires.len()
    }

    /// An interface that has a seat keeps it.
    fn seat(&mut self, interface: Interface, tenure: Tenure, port: PortId, number: u32) {
        if self.seats.iter().all(|seat| seat.interface.name != interface.name) {
            let attachment = Attachment::new(number, port);
            self.seats.push(Seat { interface, tenure, attachment });
        }
    }

    fn receive(&mut self, one: &Found, entries: &Entries) {
        let Some((id, kind)) = entries.covering(&one.name, Some(one)) else { return };
        let is_own = is_relay(&one.name, one.group) || self.wiring.has(&one.name) || entries.links.contains(&one.name);
        let is_inside_firewall = one
            .bridge
            .as_ref()
            .is_some_and(|bridge| guest_of("fwbr", 'i', bridge).is_some() && !self.bridges.contains(bridge));
        let is_fit = one.is_ethernet && !one.is_bridge();
        if is_own || is_inside_firewall || !(is_fit || entries.names.contains_key(&one.name)) {
            return;
        }
        match one.name.parse::<Interface>() {
            Err(error) => self.remarks.push(format!("cannot take an interface: {}", printable(&error.to_string()))),
            Ok(_) if one.master.is_some() && one.bridge.is_none() && !entries.names.contains_key(&one.name) => {
                self.remarks.push(format!("{} is left alone, since it belongs to a bond or the like", one.name));
            }
            Ok(Interface { name, .. }) => self.seat(Interface { kind, name }, Tenure::Guest(one.index), id, 0),
        }
    }

    /// Notes what is missing, and takes the seats from what cannot be a port.
    fn check(&mut self, policy: &Policy, entries: &Entries, found: &HashMap<&str, &Found>, earlier: &[Seat]) {
        for (id, port) in policy.numbered_ports() {
            let say = |what: &str| format!("{}: {}", policy.origin(port.place), printable(what));
            match &port.link {
                Link::Bridge(name) => match found.get(&**name) {
                    None => self.remarks.push(say(&format!("waiting for a bridge named {name}"))),
                    Some(one) if !one.is_bridge() => self.faults.push(say(&format!("{name} is not a Linux bridge"))),
                    Some(_) => {}
                },
                Link::Interface(name)
                    if entries.is_named(id) && self.seats.iter().all(|seat| seat.attachment.port != id) =>
                {
                    self.remarks.push(say(&format!("waiting for an interface named {name}")));
                }
                _ => {}
            }
        }
        self.seats.retain(|Seat { interface: Interface { name, .. }, attachment, .. }| {
            let (Some(one), Some(port)) = (found.get(&**name), policy.port(attachment.port)) else { return true };
            let bridge = one.bridge.as_deref().and_then(|bridge| found.get(bridge));
            let fault = if one.is_bridge() {
                format!("{name} is a bridge; to take its members, write `bridge: {name}`")
            } else if one.is_blocked && earlier.iter().all(|seat| seat.interface.name != *name) {
                format!("spanning tree blocks {name}. weir runs none, so taking it would close a loop")
            } else if bridge.is_some_and(|bridge| bridge.filters_service_tags) {
                format!("the bridge of {name} filters by 802.1ad tags, which weir does not")
            } else {
                return true;
            };
            self.faults.push(format!("{}: {fault}", policy.origin(port.place)));
            false
        });
    }

    /// An entry that names one interface has its own place in `ports` for a number, if that is free.
    fn number(&mut self, policy: &Policy, entries: &Entries, earlier: &[Seat]) {
        let mut taken: BTreeSet<_> = self.seats.iter().map(|seat| seat.attachment.number).collect();
        for seat in self.seats.iter_mut().filter(|seat| seat.tenure != Tenure::Given) {
            let is_another = |old: &Seat| matches!((old.tenure, seat.tenure), (Tenure::Guest(old), Tenure::Guest(new)) if old != new);
            let old = earlier.iter().find(|old| old.interface.name == seat.interface.name && !is_another(old));
            seat.attachment.number = old.map(|old| old.attachment.number).filter(|&old| taken.insert(old)).unwrap_or(0);
        }
        taken.extend(earlier.iter().map(|seat| seat.attachment.number));
        let mut spare = policy.ports.len() as u32 + 1..;
        for Seat { attachment, .. } in self.seats.iter_mut().filter(|seat| seat.attachment.number == 0) {
            let own = entries.is_named(attachment.port).then_some(attachment.port.0.into());
            attachment.number = own.into_iter().chain(&mut spare).find(|&number| taken.insert(number)).unwrap_or(0);
        }
        self.seats.sort_by_key(|seat| seat.attachment.number);
    }

    /// Gives each seat the segment of its bridge, and the VLANs that it has there.
    fn place(&mut self, policy: &Policy, found: &HashMap<&str, &Found>) {
        let mut bridges = self.bridges.clone();
        self.seats.retain_mut(|Seat { interface: Interface { name, .. }, attachment, .. }| {
            let Some(Found { bridge: Some(bridge), vlans, .. }) = found.get(&**name) else { return true };
            let has_own = policy.port(attachment.port).is_some_and(|port| port.vlan.is_some() || port.vlans.is_some());
            if let Some(vlans) = vlans.as_ref().filter(|_| !has_own) {
                attachment.vlans = Some(membership(name, vlans, &mut self.remarks));
            }
            let at = bridges.iter().position(|known| known == bridge).unwrap_or_else(|| {
                bridges.push(bridge.clone());
                bridges.len() - 1
            });
            let segment = u8::try_from(at + 1).map(|number| attachment.segment = Segment::of_bridge(number, bridge));
            segment
                .inspect_err(|_| self.faults.push(format!("{name}: a switch's ports are on at most 255 bridges")))
                .is_ok()
        });
        let is_loose =
            |seat: &&Seat| seat.attachment.segment.number == 0 && policy.wired_to(seat.attachment.port).is_none();
        if let [alone] = self.seats.iter().filter(is_loose).collect::<Vec<_>>()[..]
            && !bridges.is_empty()
            && found.get(&*alone.interface.name).is_some_and(|one| one.driver.as_deref() != Some("tun"))
        {
            self.remarks
                .push(format!("{} is in no bridge, so it cannot reach the members of one", alone.interface.name));
        }
    }
}

/// A port has one VLAN for untagged frames in both directions. Linux allows more, and those are left out.
pub(super) fn membership(name: &str, vlans: &[BridgeVlans], remarks: &mut Vec<String>) -> (Option<u16>, Ranges) {
    for BridgeVlans { ids, is_native, .. } in vlans.iter().filter(|vlan| vlan.is_native != vlan.is_untagged) {
        remarks.push(match is_native {
            true => format!("{name} passes no untagged frames, since its PVID {} is not `untagged`", ids.start()),
            false => format!("{name} does not carry VLAN {}, which is `untagged` but not its PVID", ids.start()),
        });
    }
    let native = vlans.iter().find(|vlan| vlan.is_native && vlan.is_untagged).map(|vlan| *vlan.ids.start());
    let carried = vlans.iter().filter(|vlan| vlan.is_native || !vlan.is_untagged);
    (native, carried.map(|vlan| u128::from(*vlan.ids.start())..=u128::from(*vlan.ids.end())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(name: &str, index: u32, bridge: &str) -> Found {
        let bridge = Some(bridge.to_owned()).filter(|bridge| !bridge.is_empty());
        Found { name: name.into(), index, is_ethernet: true, bridge, ..Found::default() }
    }

    fn plan(ports: &str, found: Vec<Found>, earlier: &[Seat]) -> Seating {
        let policy = weir_policy::parse("p.yaml", &format!("version: 1\nports: {ports}\n")).unwrap();
        Seating::plan("test", &policy, found, &[], earlier, Wiring::default()).unwrap()
    }

    /// Each seat's number, interface, entry and segment.
    fn seats(seating: &Seating) -> Vec<(u32, &str, u16, u8)> {
        let row = |Seat { attachment: one, .. }: &Seat| (one.number, one.port.0, one.segment.number);
        seating.seats.iter().map(|seat| (row(seat).0, &*seat.interface.name, row(seat).1, row(seat).2)).collect()
    }

    #[test]
    fn a_name_comes_before_the_first_pattern_and_that_before_a_bridge() {
        let ports =
            r#"{ all: { bridge: br0 }, a: { interface: "t1*" }, b: { interface: "t*" }, c: { interface: t11 } }"#;
        let found = [("e", "br0"), ("f", "br1"), ("t10", "br0"), ("t11", "br0"), ("t2", "br1"), ("t3", "")];
        let found = found.iter().zip(1..).map(|(&(name, bridge), index)| member(name, index, bridge)).collect();
        let expected = [(4, "t11", 4, 1), (5, "e", 1, 1), (6, "t10", 2, 1), (7, "t2", 3, 2), (8, "t3", 3, 0)];
        assert_eq!(seats(&plan(ports, found, &[])), expected);
    }

    #[test]
    fn a_new_interface_under_an_old_name_gets_another_number() {
        let ports = "{ all: { bridge: br0 } }";
        let first = plan(ports, vec![member("a", 1, "br0"), member("b", 2, "br0")], &[]);
        let second = plan(ports, vec![member("a", 3, "br0"), member("b", 2, "br0")], &first.seats);
        assert_eq!(seats(&second), [(3, "b", 1, 1), (4, "a", 1, 1)]);
    }

    #[test]
    fn a_bridges_vlans_hold_unless_the_entry_has_its_own() {
        let vlans = [(1..=1, false, true), (10..=10, true, true), (20..=29, false, false)];
        let vlans = vlans.map(|(ids, is_native, is_untagged)| BridgeVlans { ids, is_native, is_untagged });
        let found = [("a", 1), ("b", 2)]
            .map(|(name, index)| Found { vlans: Some(vlans.to_vec()), ..member(name, index, "br0") });
        let seating = plan("{ b: { interface: b, vlan: 7 }, all: { bridge: br0 } }", found.into(), &[]);
        let vlans: Vec<_> = seating.seats.iter().map(|seat| seat.attachment.vlans.clone()).collect();
        assert_eq!(vlans, [None, Some((Some(10), [10..=10, 20..=29].into_iter().collect()))]);
        assert!(seating.remarks.iter().any(|remark| remark.starts_with("a does not carry VLAN 1,")));
    }
}
