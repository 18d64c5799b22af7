//! The machine itself as a port, and the way in for those who manage it.
//!
//! # Design
//!
//! The machine keeps its addresses, routes and firewall rules where they are, on a bridge or a NIC. A tc program there
//! turns whatever the stack sends into a veth, the *relay*, whose other end is an ordinary port. What the switch sends to
//! that port is put in front of the stack as if it had arrived on the bridge or the NIC. So the machine's connections
//! are judged, lent to the kernel and kept over a restart like anybody's.
//!
//! Management does not enter the switch. A port by which it may come is a *door*: a program ahead of the port's own
//! lets such a frame go on as it would without weir, through the Linux bridge if there is one, and the answers go back
//! the same way. The programs decide from sets that they look up, and stay when the daemon goes. They also pass what the
//! machine needs to stay reachable: ARP, neighbour discovery and DHCP, as far as the policy itself would.
//!
//! Doors are made before any port is taken and removed after the last is given back, and a later daemon replaces each
//! program in one step. There is no moment at which a crash would leave the machine shut.

mod maps;
mod relay;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use weir_wire::build::Mac;

use self::maps::{Doormen, Post, role};
pub use self::relay::{host_port_name, is_relay};
use crate::kernel::During;
use crate::kernel::doorman;
use crate::kernel::link::Link;
use crate::leftovers::name_hash;
use crate::offload::KernelPath;

/// A set of numbers: each block's first, and how many low bits it leaves open. IPv4 lies in `::ffff:0:0/96`.
pub type Blocks = Arc<[(u128, u32)]>;

/// How the machine is joined to the switch. By default it is not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostPlan {
    pub interfaces: Vec<HostInterface>,
    /// All that it has.
    pub addresses: Vec<IpAddr>,
    /// What is managed: each is a protocol above a 16-bit port.
    pub services: Blocks,
}

/// A bridge or a port that the stack goes on using. Its port is the interface that [`host_port_name`] names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostInterface {
    pub name: String,
    pub index: u32,
    pub is_bridge: bool,
    /// Its own, and those of the interfaces on top of it.
    pub addresses: Vec<IpAddr>,
    pub macs: Vec<Mac>,
    /// Members of the bridge, or else the interface itself.
    pub doors: Vec<Door>,
}

/// A port by which management comes in, and what the policy lets come from it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Door {
    pub name: String,
    pub index: u32,
    pub managers: Blocks,
    pub sources: Blocks,
    pub macs: Blocks,
    /// 0 is a frame without a tag.
    pub vlans: Blocks,
    pub may_serve_dhcp: bool,
    pub may_route: bool,
    /// The switch gives its untagged frames another VLAN than Linux would.
    pub is_retagged: bool,
}

/// What a switch has put in place for the machine. It stays unless it is [cleared](Host::clear).
pub struct Host {
    switch: u32,
    plan: HostPlan,
    /// What earlier plans had and this one has not, until it is settled.
    outgoing: Vec<HostInterface>,
    doormen: Option<Doormen>,
    /// The interfaces that have the programs, each with whether they are this daemon's.
    manned: BTreeMap<u32, bool>,
}

impl Host {
    /// With what an earlier daemon has left.
    pub fn find(switch: u32) -> io::Result<Self> {
        let indexes = Link::all()?.into_iter().map(|(_, link)| link.index);
        let manned = indexes.filter(|&index| doorman::is_on(index, switch)).map(|index| (index, false)).collect();
        Ok(Self { switch, plan: HostPlan::default(), outgoing: Vec::new(), doormen: None, manned })
    }

    /// The filter that a port's sockets need in place of the gatekeeper, if any.
    pub fn doorkeeper_of(&self, interface: &str) -> Option<Arc<OwnedFd>> {
        let is_there =
            |one: &HostInterface| one.name == interface || one.doors.iter().any(|door| door.name == interface);
        let doormen =
            self.doormen.as_ref().filter(|_| self.plan.interfaces.iter().chain(&self.outgoing).any(is_there))?;
        Some(Arc::clone(&doormen.keeper))
    }

    /// Makes what the plan needs. Interfaces that it no longer names go on as they are, until it is settled.
    pub fn prepare(&mut self, plan: &HostPlan, kernel: Option<&KernelPath>) -> io::Result<()> {
        if self.doormen.is_none() && !plan.interfaces.is_empty() {
            let gatekeeper = kernel.map(|kernel| kernel.programs.gatekeeper.as_fd());
            self.doormen = Some(Doormen::load(gatekeeper).during("load the eBPF programs that `host` needs")?);
        }
        let earlier = std::mem::replace(&mut self.plan, plan.clone());
        self.outgoing.extend(earlier.interfaces);
        self.outgoing.retain(|old| plan.interfaces.iter().all(|new| new.name != old.name));
        if plan.interfaces.is_empty() {
            (self.plan.addresses, self.plan.services) = (earlier.addresses, earlier.services);
        }
        self.man().map(drop)
    }

    /// Removes all that the plan does not need, be it this daemon's or an earlier one's.
    pub fn settle(&mut self) -> io::Result<()> {
        self.outgoing.clear();
        let wanted = self.man()?;
        self.keep_only(&wanted)
    }

    pub fn clear(&mut self) -> io::Result<()> {
        (self.plan, self.outgoing) = Default::default();
        self.keep_only(&BTreeSet::new())
    }

    /// Gives the interfaces that have a post.
    fn man(&mut self) -> io::Result<BTreeSet<u32>> {
        let Some(doormen) = &mut self.doormen else { return Ok(BTreeSet::new()) };
        let mut posts = Vec::new();
        for interface in self.plan.interfaces.iter().chain(&self.outgoing) {
            let relay = relay::make(&interface.name, self.switch)?;
            posts.extend(posts_of(&self.plan, interface, relay, doormen)?);
        }
        let mut wanted = BTreeSet::new();
        posts.retain(|&(index, _)| wanted.insert(index));
        doormen.publish(&posts)?;
        for (index, _) in posts {
            let is_manned = self.manned.entry(index).or_default();
            if !*is_manned && let Err(error) = doorman::attach(index, self.switch, doormen.programs()) {
                // A guest may just have gone.
                if Link::all()?.iter().any(|(_, link)| link.index == index) {
                    return Err(error);
                }
            }
            *is_manned = true;
        }
        Ok(wanted)
    }

    fn keep_only(&mut self, wanted: &BTreeSet<u32>) -> io::Result<()> {
        let links = Link::all()?;
        let mut unwanted: Vec<_> = self.manned.extract_if(.., |index, _| !wanted.contains(index)).collect();
        // A bridge lets in only what its doors have admitted, so it goes first.
        unwanted.sort_by_key(|&(index, _)| !links.iter().any(|(_, link)| link.index == index && link.is_bridge));
        unwanted.into_iter().for_each(|(index, _)| doorman::detach(index));
        relay::remove_others(&links, self.switch, wanted)
    }
}

/// Gives the machine its interfaces back from a switch that is not running. Its ports must have been detached.
pub fn release_host(switch: &str) -> io::Result<()> {
    Host::find(name_hash(switch))?.clear()
}

/// In the order in which they are manned: the interface itself is last, since it relies on the others.
fn posts_of(
    plan: &HostPlan,
    interface: &HostInterface,
    relay: u32,
    doormen: &mut Doormen,
) -> io::Result<Vec<(u32, Post)>> {
    let number = |address: &IpAddr| match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    };
    let each = |addresses: &[IpAddr]| addresses.iter().map(|address| (number(address), 0)).collect();
    let macs = interface.macs.iter().map(|&mac| (u128::from(weir_wire::mac::bits(mac)), 0));
    let all_managers: BTreeSet<_> = interface.doors.iter().flat_map(|door| door.managers.iter().copied()).collect();
    let common = Post {
        host: interface.index,
        relay,
        services: doormen.set(&plan.services)?,
        addresses: doormen.set(&each(&plan.addresses))?,
        near_addresses: doormen.set(&each(&interface.addresses))?,
        near_macs: doormen.set(&macs.collect())?,
        all_managers: doormen.set(&all_managers.into_iter().collect())?,
        ..Post::default()
    };
    let mut posts = vec![(relay, Post { roles: role::RELAY, ..common })];
    for door in &interface.doors {
        let roles = [
            (door.may_serve_dhcp, role::SERVES_DHCP),
            (door.may_route, role::ROUTES),
            (door.is_retagged, role::RETAGGED),
        ];
        let post = Post {
            roles: roles.into_iter().filter(|&(is_so, _)| is_so).fold(role::DOOR, |all, (_, role)| all | role),
            managers: doormen.set(&door.managers)?,
            sources: doormen.set(&door.sources)?,
            macs: doormen.set(&door.macs)?,
            vlans: doormen.set(&door.vlans)?,
            ..common
        };
        posts.push((door.index, post));
    }
    let (_, own) = posts.pop_if(|(index, _)| *index == interface.index).unwrap_or((0, common));
    let roles = own.roles | role::HOST | if interface.is_bridge { role::BRIDGE } else { 0 };
    posts.push((interface.index, Post { roles, ..own }));
    Ok(posts)
}
