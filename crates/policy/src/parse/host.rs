//! `host`: the machine itself.

use weir_openflow::Parsed;

use super::{Node, Reader};
use crate::{Host, Link, Port, PortId};

/// The name of its port, and a word in `from` and `to`.
pub const HOST: &str = "host";

impl<'a> Reader<'a> {
    pub(super) fn host_section(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        if !section.is_empty() {
            return Err(section.fault("`host` takes no settings").help("write `host: {}`"));
        }
        self.host_port(section).map(drop)
    }

    /// The first mention makes it a port.
    pub(super) fn host_port(&mut self, mention: &'a Node<'a>) -> Parsed<'a, PortId> {
        match self.ports.get(HOST) {
            Some(&id) => Ok(id),
            None => self.add_port(HOST, mention, Port { link: Link::Host(Host::default()), ..Port::default() }),
        }
    }
}
