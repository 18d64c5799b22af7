//! The VXLAN interfaces that a gateway makes for its links.
//!
//! They are in the switch's link group, by which a later daemon knows them as its own.
//! Each change looks at what is there, and mends the difference. None is ever up without its [guard](Guard).

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::TunnelDevice;
use crate::kernel::During;
use crate::kernel::guard::Guard;
use crate::kernel::isolation::Label;
use crate::kernel::link::{Link, own_group};
use crate::leftovers::name_hash;
use crate::privileges;

/// Of all the interfaces that a gateway makes.
pub const PREFIX: &str = "wan-";

/// One switch's, in this network namespace. They stay unless they are [removed](Tunnels::remove).
pub struct Tunnels {
    group: u32,
    guard: Guard,
    /// The indices of those that could not be brought up.
    stuck: BTreeSet<u32>,
}

impl Tunnels {
    pub fn of(switch: &str) -> Self {
        Self { group: own_group(name_hash(switch)), guard: Guard::of(switch), stuck: BTreeSet::new() }
    }

    /// Makes these. Others go on as they are, unless they are in the way.
    pub fn prepare(&mut self, wanted: &[TunnelDevice]) -> io::Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let others = TunnelDevice::all(self.group)?.into_iter().map(|(one, _)| one);
        let others = others.filter(|old| wanted.iter().all(|new| new.name != old.name && new.key != old.key));
        self.keep_only(&wanted.iter().cloned().chain(others).collect::<Vec<_>>()).map(drop)
    }

    /// Gives whether there were any others, or their guard.
    pub fn keep_only(&mut self, wanted: &[TunnelDevice]) -> io::Result<bool> {
        let is_wanted = |(old, _): &(TunnelDevice, Link)| wanted.iter().any(|new| new.is_like(old));
        let (kept, others): (Vec<_>, Vec<_>) = TunnelDevice::all(self.group)?.into_iter().partition(is_wanted);
        for (TunnelDevice { name, .. }, link) in &others {
            Link::delete(link.index).during(&format!("delete the tunnel {name}"))?;
        }
        let has_changed = self.guard.cover(wanted)?;
        // One that cannot be made is no reason to go without the rest.
        let outcomes = wanted.iter().map(|one| {
            let link = kept.iter().find(|(old, _)| old.name == one.name).map(|&(_, link)| link);
            self.mend(one, link).map_err(|error| explain(error, one)).during(&format!("make the tunnel {}", one.name))
        });
        outcomes.collect::<Vec<_>>().into_iter().collect::<io::Result<()>>()?;
        Ok(has_changed || !others.is_empty())
    }

    /// Gives whether there was anything.
    pub fn remove(&mut self) -> io::Result<bool> {
        self.keep_only(&[])
    }

    /// The packets from elsewhere that were dropped, by interface.
    pub fn forged(&self) -> BTreeMap<String, u64> {
        privileges::entrust(|| self.guard.dropped())
    }

    /// A try that fails again changes nothing, and so does not wake whoever watches the interfaces for another.
    fn mend(&mut self, wanted: &TunnelDevice, found: Option<Link>) -> io::Result<()> {
        let link = match found {
            Some(link) => link,
            None => {
                wanted.create(self.group).and_then(|()| Link::find(&wanted.name))?.ok_or(io::ErrorKind::NotFound)?
            }
        };
        if link.mtu != wanted.mtu {
            Link::set_mtu(link.index, wanted.mtu)?;
        }
        let raised = if self.stuck.remove(&link.index) {
            Link::set_flag(link.index, libc::IFF_UP, true)
        } else if link.is_up || found.is_some() && Label::on(link.index).is_some() {
            // One that has long been a port, and is down, was set so on purpose.
            Ok(())
        } else {
            Link::set_up_silently(link.index)
        };
        raised.inspect_err(|_| _ = self.stuck.insert(link.index))
    }
}

fn explain(error: io::Error, TunnelDevice { port, .. }: &TunnelDevice) -> io::Error {
    match error.kind() {
        io::ErrorKind::AlreadyExists => io::Error::other("another interface has its name, or its key and port"),
        io::ErrorKind::AddrInUse => io::Error::other(format!(
            "a program or a `vxlan:` port has UDP port {port}; give the tunnel another `port`"
        )),
        _ => error,
    }
}
