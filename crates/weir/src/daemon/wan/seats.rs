//! The ports of a policy's links and of its proxy, and the tunnels that they need. Nothing here touches the machine.

use anyhow::{Context, Result, ensure};
use weir_datapath::{Found, Interface, PortKind, TunnelDevice, is_relay};
use weir_openflow::printable;
use weir_policy::{Attachment, Carrier, Policy, PortId, Role, Tunnel, Uplink};
use weir_wan::LinkReport;
use weir_wire::build::Mac;

use crate::daemon::machine::claim_on;
use crate::daemon::seating::{Seat, Seating, Tenure};

/// What is assumed of an interface that is not there.
const USUAL_MTU: u32 = 1500;
const LEAST_MTU: u32 = 68;
/// In every network namespace.
const LOOPBACK: u32 = 1;

impl Seating {
    /// Adds the gateway's seats, after the machine's and before any has a number. A link has its seat whatever has
    /// become of its interface, since the host must not get that back because somebody has given it an address.
    pub(in crate::daemon) fn join_wan(
        &mut self,
        switch: &str,
        policy: &Policy,
        found: &[Found],
        earlier: &[Seat],
    ) -> Result<()> {
        let Some(wan) = &policy.wan else { return Ok(()) };
        if self.seats.iter().all(|seat| seat.attachment.segment.number != 0) && !self.bridges.is_empty() {
            let remark = "the gateway serves the ports that are in no bridge, and there are none";
            self.remarks.push(format!("{}: {remark}", policy.origin(wan.place)));
        }
        for (index, link) in wan.links.iter().enumerate() {
            let at = format!("{}: link {}", policy.origin(link.place), link.name);
            let Interface { kind, name } = link.interface().parse().with_context(|| at.clone())?;
            ensure!(kind == PortKind::Packet, "{at}: a link's interface has a plain name, and is a packet port");
            let is_taken = self.seats.iter().any(|seat| seat.interface.name == name) || self.wiring.has(&name);
            ensure!(!is_taken, "{at}: {name} is also another port of the switch");
            let own = found.iter().find(|one| one.name == name);
            self.faults.extend(own.and_then(|own| unfit(link, own, found)).map(|fault| format!("{at}: {fault}")));
            let before = earlier.iter().find(|seat| seat.interface.name == name).and_then(|seat| seat.attachment.role);
            let (mac, mtu) = match &link.carrier {
                Carrier::Interface(_) => self.plan_interface(&at, link, own, before),
                Carrier::Tunnel(tunnel) => self.plan_tunnel(&at, link, tunnel, found),
            };
            self.seats.push(seat(name, wan.port, Role::Link { index, mac, mtu, lease: None }));
        }
        if wan.proxy.is_some() {
            let [hosts, peers] = weir_datapath::Veth::both(switch);
            self.seats.push(seat(hosts.name, wan.port, Role::ProxyHosts(hosts.mac)));
            self.seats.push(seat(peers.name, wan.port, Role::ProxyPeers(peers.mac)));
        }
        Ok(())
    }

    /// Gives the links with DHCP the leases that the monitor has reported, once they have their numbers.
    pub(in crate::daemon) fn take_leases(&mut self, policy: &Policy, reports: &[LinkReport]) {
        for Attachment { number, role, .. } in self.seats.iter_mut().map(|seat| &mut seat.attachment) {
            let (Some(Role::Link { index, lease, .. }), Some(wan)) = (role, &policy.wan) else { continue };
            let link = wan.links.get(*index).filter(|link| link.dhcp);
            let is_its = |report: &&LinkReport| report.port == *number && link.is_some_and(|it| it.name == report.name);
            *lease = reports.iter().find(is_its).and_then(|report| report.lease).map(|lease| lease.ends);
        }
    }

    /// weir speaks from the interface's own MAC address, which a modem or a provider may insist on.
    fn plan_interface(&mut self, at: &str, link: &Uplink, own: Option<&Found>, before: Option<Role>) -> (Mac, u16) {
        if let Some(&Found { mac: Some(mac), mtu, .. }) = own {
            return (mac, self.fit(at, link, mtu));
        }
        self.remarks
            .extend(own.is_none().then(|| format!("{at}: waiting for an interface named {}", link.interface())));
        match before {
            Some(Role::Link { mac, mtu, .. }) => (mac, link.mtu.unwrap_or(mtu)),
            _ => (made_up_mac(&link.name), link.mtu.unwrap_or(USUAL_MTU as u16)),
        }
    }

    fn plan_tunnel(&mut self, at: &str, link: &Uplink, tunnel: &Tunnel, found: &[Found]) -> (Mac, u16) {
        let &Tunnel { local, remote, key, port } = tunnel;
        // The two ends must differ, since Linux drops what comes from the interface's own address.
        let (mac, headers) = (made_up_mac(&format!("{local} {key}")), u32::from(tunnel.overhead()));
        let holders = found.iter().filter(|one| one.addresses.iter().any(|address| address.ip == local));
        match holders.max_by_key(|one| (one.index != LOOPBACK, one.is_up)) {
            None => self.remarks.push(format!("{at}: waiting for the machine to have the address {local}")),
            Some(Found { index: LOOPBACK, .. }) => self.faults.push(format!(
                "{at}: {local} is on the loopback; `local` must be on the interface that leads to {remote}"
            )),
            Some(underlay) => {
                let mtu = self.fit(at, link, underlay.mtu.saturating_sub(headers));
                let (name, underlay) = (link.interface(), underlay.index);
                self.tunnels.push(TunnelDevice { name, local, remote, key, port, underlay, mac, mtu: mtu.into() });
                return (mac, mtu);
            }
        }
        (mac, link.mtu.unwrap_or((USUAL_MTU - headers) as u16))
    }

    fn fit(&mut self, at: &str, link: &Uplink, most: u32) -> u16 {
        let most = u16::try_from(most.max(LEAST_MTU)).unwrap_or(u16::MAX);
        if let Some(asked) = link.mtu.filter(|&asked| asked > most) {
            self.remarks.push(format!("{at}: its MTU is {most} and not {asked}, since its interface takes no more"));
        }
        link.mtu.unwrap_or(most).min(most)
    }
}

fn seat(name: String, port: PortId, role: Role) -> Seat {
    let attachment = Attachment { role: Some(role), ..Attachment::new(0, port) };
    Seat { interface: Interface { kind: PortKind::Packet, name }, tenure: Tenure::Named, attachment }
}

/// Why an interface cannot be a link's.
fn unfit(link: &Uplink, own: &Found, found: &[Found]) -> Option<String> {
    let (name, is_tunnel) = (&own.name, matches!(link.carrier, Carrier::Tunnel(_)));
    Some(if is_tunnel && !is_relay(name, own.group) {
        format!("weir makes {name} for it, and another interface has that name")
    } else if !own.is_ethernet {
        format!("{name} is not an Ethernet interface; to use it, give the link a `tunnel` from its address")
    } else if own.is_bridge() {
        format!("{name} is a bridge")
    } else if let Some(master) = found.iter().find(|one| own.master == Some(one.index)) {
        format!("{name} is a member of {}; a link needs an interface of its own", printable(&master.name))
    } else {
        let help = if is_tunnel { "remove that" } else { "move that to the link's `address`, or use a `tunnel`" };
        format!("{}, and the machine cannot be reached through a link; {help}", claim_on(own, found)?.0)
    })
}

/// Peers remember it over a restart, so the way in which it is made must never change.
fn made_up_mac(seed: &str) -> Mac {
    let [a, b, c, d] = crc32c::crc32c(seed.as_bytes()).to_be_bytes();
    [0x0a, 0x78, a, b, c, d]
}

#[cfg(test)]
mod tests {
    use weir_datapath::Address;

    use super::*;

    const TUNNEL: &str = "far: { tunnel: { local: 192.0.2.2, remote: 198.51.100.2 } }";
    const DIRECT: &str = "near: { interface: eth1, address: 10.9.0.2, gateway: 10.9.0.1 }";

    fn nic(name: &str, index: u32, address: Option<&str>) -> Found {
        let addresses = address.iter().map(|ip| Address { index, ip: ip.parse().unwrap(), prefix: 24 }).collect();
        let mac = Some([2, 0, 0, 0, 0, index as u8]);
        Found { name: name.into(), index, is_ethernet: true, mac, mtu: 1400, addresses, ..Found::default() }
    }

    fn plan(links: &str, found: Vec<Found>, earlier: &[Seat]) -> Seating {
        let wan = format!("{{ address: 10.1.1.1/24, links: {{ {links} }} }}");
        let text = format!("version: 1\nports: {{ lan: {{ interface: \"*1\" }} }}\nwan: {wan}\n");
        let policy = weir_policy::parse("p.yaml", &text).unwrap();
        Seating::plan("test", &policy, found, &[], earlier, Default::default()).unwrap()
    }

    /// Each seat's number and interface, and a link's MTU.
    fn seats(seating: &Seating) -> Vec<(u32, &str, Option<u16>)> {
        let mtu = |seat: &Seat| if let Some(Role::Link { mtu, .. }) = seat.attachment.role { Some(mtu) } else { None };
        seating.seats.iter().map(|seat| (seat.attachment.number, &*seat.interface.name, mtu(seat))).collect()
    }

    #[test]
    fn a_link_comes_before_a_pattern_and_keeps_its_number() {
        let found = || vec![nic("eth1", 2, None), nic("lan1", 3, None), nic("up0", 4, Some("192.0.2.2"))];
        let first = plan(DIRECT, found(), &[]);
        assert_eq!(seats(&first), [(3, "lan1", None), (4, "eth1", Some(1400))]);
        let second = plan(&format!("{TUNNEL}, {DIRECT}"), found(), &first.seats);
        assert_eq!(seats(&second), [(3, "lan1", None), (4, "eth1", Some(1400)), (5, "wan-far", Some(1350))]);
        assert_eq!(second.tunnels.iter().map(|one| (one.underlay, one.mtu)).collect::<Vec<_>>(), [(4, 1350)]);
        assert_eq!((second.faults, second.remarks), (vec![], vec![]));
    }

    #[test]
    fn what_is_missing_is_waited_for() {
        let seating = plan(&format!("{TUNNEL}, {DIRECT}"), Vec::new(), &[]);
        assert_eq!(seats(&seating), [(3, "wan-far", Some(1450)), (4, "eth1", Some(1500))]);
        assert_eq!((seating.faults.len(), seating.tunnels.len(), seating.remarks.len()), (0, 0, 2));
    }

    #[test]
    fn an_interface_that_the_machine_uses_is_refused() {
        let free = || nic("eth1", 2, None);
        for (links, found, cause) in [
            (DIRECT, vec![nic("eth1", 2, Some("10.9.0.2"))], "link near: eth1 has the address 10.9.0.2"),
            (DIRECT, vec![Found { master: Some(3), ..free() }, nic("br0", 3, None)], "eth1 is a member of br0"),
            (DIRECT, vec![Found { is_ethernet: false, ..free() }], "eth1 is not an Ethernet interface"),
            (TUNNEL, vec![nic("wan-far", 2, None)], "another interface has that name"),
            (TUNNEL, vec![nic("lo", LOOPBACK, Some("192.0.2.2"))], "192.0.2.2 is on the loopback"),
        ] {
            let faults = plan(links, found, &[]).faults;
            assert!(faults.len() == 1 && faults[0].starts_with("p.yaml:3") && faults[0].contains(cause), "{faults:?}");
        }
    }
}
