//! The veth pair between one of the machine's interfaces and the switch.
//!
//! Both ends are in a link group whose number comes from the switch's name. By that a later daemon knows them as its own.

use std::collections::BTreeSet;
use std::io;

use crate::kernel::During;
use crate::kernel::link::{Link, own_group, own_name};

const PORT: &str = "host-";
const INNER: &str = "weir-";

/// The interface that stands for the machine's side of `interface` in the switch.
pub fn host_port_name(interface: &str) -> String {
    own_name(PORT, interface)
}

/// Whether an interface with this name and link group is one end of such a pair, or one that a gateway has made.
pub fn is_relay(name: &str, group: u32) -> bool {
    group != 0 && [PORT, INNER, crate::tunnels::PREFIX].iter().any(|prefix| name.starts_with(prefix))
}

/// Makes the pair unless it is there, and returns the index of its inner end.
pub fn make(interface: &str, switch: u32) -> io::Result<u32> {
    let (names, group) = ([INNER, PORT].map(|prefix| own_name(prefix, interface)), own_group(switch));
    let step = format!("make the veth {} for the machine's own traffic", names[1]);
    if Link::find(&names[0])?.is_none() {
        Link::add_silent_veth(names.each_ref().map(String::as_str), group).during(&step)?;
    }
    let bring_up = |name: &String| match Link::find(name)?.filter(|link| link.group == group) {
        Some(link) if link.is_up => Ok(link.index),
        Some(link) => Link::set_up_silently(link.index).map(|()| link.index),
        None => Err(io::Error::other("another switch or program has an interface of that name")),
    };
    bring_up(&names[1]).and_then(|_| bring_up(&names[0])).during(&step)
}

/// Deletes the switch's pairs whose inner ends are not among `kept`.
pub fn remove_others(links: &[(String, Link)], switch: u32, kept: &BTreeSet<u32>) -> io::Result<()> {
    let own = links.iter().filter(|(name, link)| link.group == own_group(switch) && name.starts_with(INNER));
    own.filter(|(_, link)| !kept.contains(&link.index))
        .try_for_each(|(name, link)| Link::delete(link.index).during(&format!("delete the veth {name}")))
}
