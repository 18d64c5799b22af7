//! Where the machine itself joins a policy's switch, and what would cut it off. Nothing here touches the machine.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;
use weir_datapath::{Address, Blocks, Door, Found, HostInterface, Interface, PortKind, host_port_name};
use weir_openflow::printable;
use weir_policy::{Admission, Attachment, Axis, Link, Place, Policy, PortId, Ranges, Segment};

use super::seating::{Seat, Seating, Tenure, membership};

/// No router passes these on, so behind the machine's port they are the machine's.
const NEVER_ROUTED: [&str; 7] =
    ["0.0.0.0/32", "127.0.0.0/8", "224.0.0.0/4", "255.255.255.255/32", "::/127", "fe80::/10", "ff00::/8"];

/// A bridge of the policy, or a port that is in no bridge.
struct Candidate<'a> {
    found: &'a Found,
    place: Place,
    /// What the machine's port there would be like.
    attachment: Attachment,
    /// The ports through which the machine is reached there.
    seats: Vec<Seat>,
}

impl Seating {
    /// Adds the machine's seats, once the others have their segments and before they have numbers.
    pub(super) fn join_host(&mut self, policy: &Policy, found: &[Found], earlier: &[Seat]) {
        self.check_members(policy, found);
        let host = policy.host();
        let listed = host.map_or(&[][..], |(_, host)| &host.interfaces);
        for candidate in self.candidates(policy, found) {
            let Candidate { found: Found { name, .. }, place, .. } = candidate;
            let claim = claim_on(candidate.found, found);
            if let Some((claim, address)) =
                claim.as_ref().filter(|_| host.is_none_or(|(_, host)| host.managed.is_none()))
            {
                self.object(policy, place, &unarranged(claim, address));
                let is_new = earlier.iter().all(|seat| seat.interface.name != *name);
                self.seats.retain(|seat| !(host.is_none() && is_new && seat.interface.name == *name));
            }
            let was_joined = earlier.iter().any(|seat| seat.interface.name == host_port_name(name));
            if claim.is_some() || was_joined || listed.iter().any(|(listed, _)| listed == name) {
                self.join(policy, found, candidate);
            }
        }
        let Some((id, host)) = host else { return };
        let exists = |name: &String| found.iter().any(|one| one.name == *name);
        for (name, place) in listed.iter().filter(|(name, _)| exists(name)) {
            if self.host.interfaces.iter().all(|one| one.name != *name) {
                self.object(
                    policy,
                    *place,
                    &format!("{name} is neither a `bridge` of the policy nor a port outside one"),
                );
            }
        }
        if self.host.interfaces.is_empty() && listed.is_empty() && self.bridges.iter().all(exists) {
            let fault = "`host` has no interface, since no bridge or port of the policy has an address; \
                         name the one that will, as in `host: { interface: eth1 }`";
            self.object(policy, place_of(policy, id), fault);
        }
        let near = self.host.interfaces.iter().flat_map(|one| one.addresses.iter().copied());
        let far =
            found.iter().flat_map(|one| &one.addresses).filter(|one| !one.is_link_local() && !one.ip.is_loopback());
        self.host.addresses = near.chain(far.map(|one| one.ip)).collect::<BTreeSet<_>>().into_iter().collect();
        self.host.services = host.managed.as_ref().map(blocks).unwrap_or_default();
    }

    fn object(&mut self, policy: &Policy, place: Place, fault: &str) {
        let place = if place == Place::default() { policy.file.to_string() } else { policy.origin(place).to_string() };
        let fault = format!("{place}: {fault}");
        if !self.faults.contains(&fault) {
            self.faults.push(fault);
        }
    }

    /// The machine is joined to a bridge as a whole, and to none of its members.
    fn check_members(&mut self, policy: &Policy, found: &[Found]) {
        let mut unnamed = BTreeSet::new();
        for (seat, one) in seated(&self.seats.clone(), found) {
            let Some(bridge) = found.iter().find(|bridge| one.bridge.as_ref() == Some(&bridge.name)) else { continue };
            let (place, member, name) = (place_of(policy, seat.attachment.port), &one.name, printable(&bridge.name));
            if let Some((claim, _)) = claim_on(one, found) {
                self.object(policy, place, &format!("{claim}, and is a member of {name}; move that to the bridge"));
            }
            let is_unnamed = !self.bridges.contains(&bridge.name) && unnamed.insert(bridge.index);
            if let Some((claim, _)) = is_unnamed.then(|| claim_on(bridge, found)).flatten() {
                let help = format!("take the whole bridge, with a port such as `guests: {{ bridge: {name} }}`");
                self.object(policy, place, &format!("{member} is a member of {name}, and {claim}; {help}"));
            }
        }
    }

    fn candidates<'a>(&mut self, policy: &Policy, found: &'a [Found]) -> Vec<Candidate<'a>> {
        let mut all = Vec::new();
        for (id, port) in policy.numbered_ports() {
            let Link::Bridge(name) = &port.link else { continue };
            let Some(bridge) = found.iter().find(|one| one.name == *name && one.is_bridge()) else { continue };
            let at = self.bridges.iter().position(|known| known == name);
            let Some(number) = at.and_then(|at| u8::try_from(at + 1).ok()) else { continue };
            let segment = Segment::of_bridge(number, name);
            let vlans = bridge.vlans.as_ref().map(|vlans| membership(name, vlans, &mut Vec::new()));
            let seats = self.seats.iter().filter(|seat| seat.attachment.segment == segment).cloned().collect();
            let attachment = Attachment { number: 0, port: id, segment, vlans, own: None, role: None };
            all.push(Candidate { found: bridge, place: port.place, attachment, seats });
        }
        for (seat, one) in seated(&self.seats, found).filter(|(_, one)| one.bridge.is_none()) {
            let (place, attachment) = (place_of(policy, seat.attachment.port), seat.attachment.clone());
            all.push(Candidate { found: one, place, attachment, seats: vec![seat.clone()] });
        }
        all
    }

    fn join(&mut self, policy: &Policy, found: &[Found], candidate: Candidate) {
        let (Some((id, _)), Candidate { found: one, place, attachment, seats }) = (policy.host(), candidate) else {
            return;
        };
        let mut vlans = attachment.carried(policy);
        if let Some(vlan) = policy.port(id).and_then(|port| port.vlan) {
            vlans = Some((Some(vlan), vlans.map(|(_, tags)| tags).unwrap_or_default()));
        }
        let native = vlans.as_ref().and_then(|(native, _)| *native);
        let entries: BTreeSet<_> = seats.iter().map(|seat| seat.attachment.port).collect();
        let admissions = policy.admissions(entries).into_iter();
        let models: HashMap<_, _> = admissions.map(|(id, admission)| (id, door(&admission))).collect();
        let mut doors = Vec::new();
        for (Seat { interface, attachment, .. }, member) in seated(&seats, found) {
            let (model, place) = (models.get(&attachment.port), place_of(policy, attachment.port));
            if interface.kind == PortKind::Xdp && (model.is_some() || !one.is_bridge()) {
                let fault = format!("the machine cannot be reached through {interface}; make it an ordinary port");
                self.object(policy, place, &fault);
            } else if let Some(model) = model {
                let (own_native, tags) = attachment.carried(policy).unwrap_or_else(|| (None, Axis::Vlan.domain()));
                doors.push(Door {
                    name: member.name.clone(),
                    index: member.index,
                    vlans: blocks(&tags.union(&Ranges::one(0))),
                    is_retagged: own_native != native && attachment.vlans.is_none(),
                    ..model.clone()
                });
            }
        }
        if policy.wired_to(attachment.port).is_some() {
            let fault = format!("{} is the end of a wire, where the machine can have no address", one.name);
            self.object(policy, place, &fault);
        }
        let above = stack_of(one, found);
        self.host.interfaces.push(HostInterface {
            name: one.name.clone(),
            index: one.index,
            is_bridge: one.is_bridge(),
            addresses: above.iter().flat_map(|one| &one.addresses).map(|address| address.ip).collect(),
            macs: above.iter().filter_map(|one| one.mac).collect(),
            doors,
        });
        self.seats.push(Seat {
            interface: Interface { kind: PortKind::Packet, name: host_port_name(&one.name) },
            tenure: Tenure::Named,
            attachment: Attachment { number: 0, port: id, vlans, own: Some(own_addresses(found)), ..attachment },
        });
    }
}

/// Says that an interface is in use by the machine, if it is, and by which address.
pub fn claim_on(base: &Found, found: &[Found]) -> Option<(String, Address)> {
    stack_of(base, found).into_iter().find_map(|one| {
        let address = *one.addresses.iter().find(|address| !address.is_link_local())?;
        let carries = if one.index == base.index { String::new() } else { format!(" carries {}, which", one.name) };
        Some((printable(&format!("{}{carries} has the address {}", base.name, address.ip)).to_string(), address))
    })
}

/// An interface, and those that depend on it: its VLANs and macvlans, their bridges, and so on. Its own bridge does not.
fn stack_of<'a>(base: &'a Found, found: &'a [Found]) -> Vec<&'a Found> {
    let (mut all, mut next) = (vec![base], 0);
    while let Some(&below) = all.get(next) {
        let master = below.master.filter(|_| next > 0 || below.bridge.is_none());
        for one in found.iter().filter(|one| one.lower == Some(below.index) || master == Some(one.index)) {
            if all.iter().all(|known| known.index != one.index) {
                all.push(one);
            }
        }
        next += 1;
    }
    all
}

fn unarranged(claim: &str, address: &Address) -> String {
    let neighbours = IpNet::new(address.ip, address.prefix).map_or_else(|_| address.ip.into(), |net| net.trunc());
    let from = if address.ip.is_ipv4() { neighbours.to_string() } else { format!("\"{neighbours}\"") };
    format!(
        "{claim}, so taking it would cut the machine off. Say who manages the machine, and how:\n\
         \x20   host:\n\
         \x20     management: {{ from: {from}, service: tcp/22 }}\n\
         or, if nobody does through the policy's ports, `management: none`"
    )
}

/// The seats whose interfaces are there. The far side of a TAP that weir makes is not the machine's to lose.
fn seated<'a, 'b>(seats: &'a [Seat], found: &'b [Found]) -> impl Iterator<Item = (&'a Seat, &'b Found)> {
    let by_name: HashMap<_, _> = found.iter().filter(|one| one.is_ethernet).map(|one| (&*one.name, one)).collect();
    let is_taken =
        |seat: &&Seat| seat.interface.kind.takes_interface() && seat.attachment.number != weir_engine::port::LOCAL;
    seats.iter().filter(is_taken).filter_map(move |seat| Some((seat, *by_name.get(&*seat.interface.name)?)))
}

fn place_of(policy: &Policy, id: PortId) -> Place {
    policy.port(id).map(|port| port.place).unwrap_or_default()
}

/// What all the doors of one entry have in common.
fn door(admission: &Admission) -> Door {
    let &Admission { ref managers, ref sources, ref macs, may_serve_dhcp, may_route } = admission;
    let [managers, sources, macs] = [managers, sources, macs].map(blocks);
    Door { managers, sources, macs, may_serve_dhcp, may_route, ..Door::default() }
}

fn blocks(set: &Ranges) -> Blocks {
    set.blocks().collect()
}

/// Every destination at which a packet would reach the machine itself.
fn own_addresses(found: &[Found]) -> Ranges {
    let with_broadcast = |&Address { ip, prefix, .. }: &Address| {
        let net = IpNet::new(ip, prefix).ok().filter(|_| ip.is_ipv4() && prefix < 31);
        [Some(ip), net.map(|net| net.broadcast())].into_iter().flatten()
    };
    let each = found.iter().flat_map(|one| &one.addresses).flat_map(with_broadcast).map(|ip: IpAddr| Axis::address(ip));
    let listed: Ranges = each.map(|value| value..=value).collect();
    NEVER_ROUTED.iter().flat_map(|text| text.parse()).fold(listed, |all, net| all.union(&Axis::prefix(net)))
}
