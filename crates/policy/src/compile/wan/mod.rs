//! The tables of the gateway.
//!
//! # Design
//!
//! To the switch, the gateway is one station behind the port [`ROUTER`]. A frame for its MAC address meets the rules and
//! is committed like any other, and only [`Table::Deliver`] turns it aside. So the rules know nothing of links, and a
//! link that fails changes no flow: `choose_link` skips it.
//!
//! The links that a packet may take are a [`Links`] in a register, and each table on the way takes some away. What must
//! hold for a whole connection is in its [label](crate::wan_label): above all, that NAT has tied it to one link.
//!
//! A frame from a link gets the gateway's MAC address as its source at once, so that rules see the same two stations in
//! both directions. It never passes without a rule, whatever its kind.

mod arrival;
mod choice;
mod crossing;
mod departure;
mod proxy;
mod station;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;

use indexmap::IndexSet;
use ipnet::IpNet;
use weir_engine::port::ROUTER;
use weir_wire::build::Mac;
use weir_wire::mac;

use super::axes::Family;
use super::layout::{Bits, HANDOFF, HAS_HANDOFF, INGRESS_PORT, Sheet, Table, metadata};

use super::{Job, ports};
use crate::{Attachment, Choice, Handoff, Role, Rule, Site, Uplink, Wan};

/// A bit for each link, by its position.
type Links = u16;

/// No router passes these on.
const NEVER_ROUTED: [&str; 8] = [
    "0.0.0.0/8",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "224.0.0.0/4",
    "255.255.255.255/32",
    "::/127",
    "fe80::/10",
    "ff00::/8",
];

/// The `wan` section, with the ports that it has here.
pub struct Gateway<'a> {
    wan: &'a Wan,
    links: Vec<Seat<'a>>,
    /// The ports of the proxy, towards hosts and towards other gateways.
    proxy: Option<[(u32, Mac); 2]>,
    /// Those that rules name. A rule's number in [`HANDOFF`] is the position here.
    handoffs: IndexSet<&'a Handoff>,
}

/// A link and its port.
struct Seat<'a> {
    /// With its lease.
    link: Cow<'a, Uplink>,
    index: usize,
    number: u32,
    mac: Mac,
    mtu: u16,
}

static BALANCED: Handoff = Handoff { choice: Choice::Balance, links: Vec::new() };

impl<'a> Gateway<'a> {
    /// The number of [`BALANCED`], by which the proxies reach each other.
    const ALL_LINKS: u64 = 0;

    /// Only a switch routes. Anywhere else, `wan` is a port like the others.
    pub fn of(policy: &'a crate::Policy, site: &Site) -> Option<Self> {
        let (Some(wan), Site::Switch(attachments)) = (&policy.wan, site) else { return None };
        let (mut links, mut hosts, mut peers) = (Vec::new(), None, None);
        for &Attachment { number, role, .. } in attachments {
            match role {
                Some(Role::Link { index, mac, mtu, lease }) => {
                    let link = wan.links.get(index).map(|link| link.with_lease(lease));
                    links.extend(link.map(|link| Seat { link, index, number, mac, mtu }))
                }
                Some(Role::ProxyHosts(mac)) => hosts = Some((number, mac)),
                Some(Role::ProxyPeers(mac)) => peers = Some((number, mac)),
                None => {}
            }
        }
        links.sort_by_key(|seat| seat.index);
        let named = policy.rules.iter().filter_map(|rule| rule.handoff.as_ref());
        let handoffs = [&BALANCED].into_iter().chain(named).collect();
        Some(Self { wan, links, proxy: hosts.zip(peers).map(Into::into), handoffs })
    }

    /// Where rules and `nat` take all that is behind the gateway to be.
    pub fn attachment(&self) -> Attachment {
        Attachment::new(ROUTER, self.wan.port)
    }

    pub fn owns(&self, one: &Attachment) -> bool {
        one.port == self.wan.port
    }

    pub fn mac(&self) -> String {
        mac::text(self.wan.mac())
    }

    pub fn first_address(&self) -> Option<IpAddr> {
        self.wan.addresses.first().map(IpNet::addr)
    }

    /// Whether a host's connection may end here: with its link, or with the proxy.
    pub fn ends_connections(&self) -> bool {
        self.wan.translates() || self.wan.proxy.is_some()
    }

    /// What a rule that allows leaves for [`Table::Handoff`].
    pub fn handoff_of(&self, rule: &Rule) -> Bits {
        match rule.handoff.as_ref().and_then(|own| self.handoffs.get_index_of(own)) {
            Some(at) => HAS_HANDOFF.of(true).and(HANDOFF.of(at as u64)),
            None => HAS_HANDOFF.of(false),
        }
    }

    /// Each with the match for the packets that have it.
    fn each_handoff(&self) -> impl Iterator<Item = (String, &Handoff)> {
        let named = self.handoffs.iter().zip(0u64..).map(|(&own, at)| (HAS_HANDOFF.of(true).and(HANDOFF.of(at)), own));
        named.chain([(HAS_HANDOFF.of(false), &self.wan.handoff)]).map(|(bits, handoff)| (metadata(bits), handoff))
    }

    /// The match for what has come from a link or from the proxy.
    fn outsider(&self) -> String {
        metadata(INGRESS_PORT.of(self.wan.port.0))
    }

    fn within_vlan(&self) -> String {
        self.wan.vlan.map_or("vlan_tci=0/0xfff".into(), |vlan| format!("dl_vlan={vlan}"))
    }

    /// It ends in a comma.
    fn tag(&self) -> String {
        self.wan.vlan.map_or(String::new(), |vlan| format!("mod_vlan_vid:{vlan},"))
    }

    /// The actions that send a frame out of one of its ports, with no tag.
    fn send(job: &Job, port: u32) -> String {
        format!("pop_vlan,set_field:{port}->out_port,{}", job.resubmit(Table::Untagged))
    }

    fn own_addresses(&self) -> impl Iterator<Item = IpAddr> + Clone {
        self.wan.addresses.iter().map(IpNet::addr)
    }

    fn carriers(&self, family: Family) -> impl Iterator<Item = &Seat<'a>> + Clone {
        self.links.iter().filter(move |seat| seat.link.next_hop(family == Family::V6).is_some())
    }

    /// Those between which a connection can move.
    fn untranslated(&self, family: Family) -> impl Iterator<Item = &Seat<'a>> + Clone {
        self.carriers(family).filter(move |seat| seat.outer_address(family).is_none())
    }

    /// The links behind which each prefix lies, whether or not they have a port or a lease. The longest one that fits counts.
    fn routes(&self) -> BTreeMap<IpNet, Links> {
        let mut routes = BTreeMap::new();
        for (index, link) in self.wan.links.iter().enumerate() {
            for net in link.to.iter().filter(|net| link.next_hop(net.addr().is_ipv6()).is_some()) {
                *routes.entry(*net).or_default() |= 1 << index;
            }
        }
        // Nothing within the hosts' subnets is elsewhere.
        let near = self.wan.addresses.iter().map(IpNet::trunc).chain(NEVER_ROUTED.iter().flat_map(|text| text.parse()));
        for own in near {
            routes.retain(|net, _| !own.contains(net));
            routes.insert(own, 0);
        }
        routes
    }
}

impl Seat<'_> {
    fn bit(&self) -> Links {
        1 << self.index
    }

    fn outer_address(&self, family: Family) -> Option<IpAddr> {
        self.link.outer_address(family == Family::V6)
    }

    fn tie(&self, family: Family) -> Option<u128> {
        self.link.tie(family == Family::V6).map(Into::into)
    }
}

/// To be called once all other tables are written. `track` are the actions that IP meets in [`Table::Kind`].
pub fn write(job: &Job, track: &str, sheet: &mut Sheet) {
    let Some(gateway) = &job.gateway else { return };
    for one in job.attachments.iter().filter(|one| one.role.is_some()) {
        ports::write_untagged(one, sheet.at(gateway.wan.place));
    }
    station::write(job, gateway, sheet);
    arrival::write(job, gateway, track, sheet);
    crossing::write(job, gateway, sheet);
    choice::write(job, gateway, sheet);
    departure::write(job, gateway, sheet);
    proxy::write(job, gateway, sheet);
}

fn family_of(address: IpAddr) -> Family {
    if address.is_ipv6() { Family::V6 } else { Family::V4 }
}

/// The match for packets whose `end`, which is `src` or `dst`, lies in a prefix.
fn within(end: &str, net: impl Into<IpNet>) -> String {
    match net.into().trunc() {
        IpNet::V4(net) => format!("ip,nw_{end}={net}"),
        IpNet::V6(net) => format!("ipv6,ipv6_{end}={net}"),
    }
}

/// The same for the tuple with which the packet's connection began.
fn began_within(end: &str, net: impl Into<IpNet>) -> String {
    match net.into().trunc() {
        IpNet::V4(net) => format!("ip,ct_nw_{end}={net}"),
        IpNet::V6(net) => format!("ipv6,ct_ipv6_{end}={net}"),
    }
}

/// The match for a label that has the bits of `set`, and no others among `mask`.
fn labelled(set: u128, mask: u128) -> String {
    format!("ct_label={set:#x}/{:#x}", set | mask)
}

/// The action within `exec()` that makes a label so.
fn label(set: u128, mask: u128) -> String {
    format!("set_field:{set:#x}/{:#x}->ct_label", set | mask)
}

/// Changes the packet's connection, and goes on in a table.
fn amend(job: &Job, exec: impl Display, next: Table) -> String {
    format!("ct(commit,exec({exec}),table={})", job.table(next))
}

fn refusal(reason: &str) -> String {
    format!("verdict(deny,reason={reason})")
}

fn rejection(reason: &str) -> String {
    format!("verdict(reject,reason={reason}),reject")
}
