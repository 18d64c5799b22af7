//! Which entry of a policy's `ports` covers an interface.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use weir_datapath::{Found, Interface, PortKind, is_relay};
use weir_policy::{Link, Policy, PortId, Uplink};
use wildmatch::WildMatch;

/// By what they name.
#[derive(Default)]
pub struct Entries<'a> {
    /// These follow their names.
    pub fixed: Vec<(PortId, Interface)>,
    pub names: HashMap<String, (PortId, PortKind)>,
    patterns: Vec<(WildMatch, (PortId, PortKind))>,
    pub bridges: Vec<(&'a str, PortId)>,
    /// The interfaces of the gateway's links, which no pattern or bridge takes.
    pub links: Vec<String>,
}

impl<'a> Entries<'a> {
    pub fn of(policy: &'a Policy) -> Result<Self> {
        let links = policy.wan.iter().flat_map(|wan| &wan.links).map(Uplink::interface).collect();
        let mut entries = Self { links, ..Self::default() };
        let has_guests = policy.ports.iter().any(|port| matches!(port.link, Link::Bridge(_)));
        for (id, port) in policy.numbered_ports() {
            let at = || policy.origin(port.place);
            match &port.link {
                Link::None => anyhow::bail!("{}: the port {} names no interface and no bridge", at(), port.name),
                Link::Host(_) | Link::Wan => {}
                Link::Bridge(name) => {
                    let is_plain = name.parse::<Interface>().with_context(at)?.kind == PortKind::Packet;
                    ensure!(is_plain, "{}: a bridge has a plain name, and its members are packet ports", at());
                    entries.bridges.push((name, id));
                }
                Link::Interface(text) => {
                    let interface: Interface = text.parse().with_context(at)?;
                    let (Interface { kind, name }, is_made) = (interface.clone(), interface.kind == PortKind::Tap);
                    if name.contains(['*', '?']) {
                        ensure!(
                            !is_made,
                            "{}: weir makes a `tap:` interface, so it needs a name and not a pattern",
                            at()
                        );
                        entries.patterns.push((WildMatch::new(&name), (id, kind)));
                        continue;
                    }
                    ensure!(
                        entries.names.insert(name, (id, kind)).is_none(),
                        "{}: {} is in two entries",
                        at(),
                        interface.name
                    );
                    if !has_guests || is_made || policy.wired_to(id).is_some() {
                        entries.fixed.push((id, interface));
                    }
                }
            }
        }
        Ok(entries)
    }

    pub fn is_named(&self, id: PortId) -> bool {
        self.names.values().any(|&(named, _)| named == id)
    }

    /// The most specific entry. Proxmox's firewall puts a bridge of its own between a guest and the real one, where
    /// `fwpr100p0` then stands for the guest, and so answers to its name.
    pub fn covering(&self, name: &str, found: Option<&Found>) -> Option<(PortId, PortKind)> {
        let mut names = vec![name.to_owned()];
        if let Some((guest, card)) = guest_of("fwpr", 'p', name) {
            names.extend(["tap", "veth"].map(|kind| format!("{kind}{guest}i{card}")));
            names.retain(|alias| alias == name || self.fixed.iter().all(|(_, fixed)| fixed.name != *alias));
        }
        let by_name = names.iter().find_map(|name| self.names.get(name));
        let by_pattern = self.patterns.iter().find(|(pattern, _)| names.iter().any(|name| pattern.matches(name)));
        let bridge = found.and_then(|one| one.bridge.as_deref());
        let by_bridge = self.bridges.iter().find(|&&(name, _)| Some(name) == bridge);
        by_name.or(by_pattern.map(|(_, entry)| entry)).copied().or(by_bridge.map(|&(_, id)| (id, PortKind::Packet)))
    }
}

/// Whether weir or Proxmox's firewall has made it for its own use.
pub fn is_plumbing(one: &Found) -> bool {
    is_relay(&one.name, one.group) || guest_of("fwbr", 'i', &one.name).is_some()
}

/// The numbers of a Proxmox guest and its network card, from a name such as `fwpr100p0`.
pub fn guest_of(prefix: &str, separator: char, name: &str) -> Option<(u32, u32)> {
    let (guest, card) = name.strip_prefix(prefix)?.split_once(separator)?;
    Some((guest.parse().ok()?, card.parse().ok()?))
}
