//! `servers`.

use std::net::{IpAddr, Ipv4Addr};

use foldhash::HashMap;
use weir_chain::{MAX_SERVERS, Server};
use weir_openflow::{Fault, Parsed, quoted};

use super::units;

use crate::parse::addresses::unicast;
use crate::parse::node::Entry;
use crate::parse::{Node, Reader};

const KEYS: &[&str] = &["description", "address", "cpus", "memory", "delay"];
/// In nanoseconds, between two servers of which neither says.
const DEFAULT_DELAY: u64 = 100_000;

/// By two servers' positions, the lower first: the delay, and the line that gives it.
type Delays = HashMap<(usize, usize), (u64, u32)>;

impl<'a> Reader<'a> {
    pub(in crate::parse) fn server_entries(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        let (entries, mut delays) = (section.entries_up_to(MAX_SERVERS, "servers")?, Delays::default());
        for (at, entry) in entries.iter().enumerate() {
            self.draft.servers.insert(entry.name(), at);
            let (name, line) = (entry.name().into(), entry.key.place.line);
            self.draft.catalog.servers.push(Server { name, line, ..Server::default() });
        }
        for (at, entry) in entries.iter().enumerate() {
            self.attempt(|reader| reader.server(at, entry, &mut delays));
        }
        for (from, server) in self.draft.catalog.servers.iter_mut().enumerate() {
            let delay = |to: usize| delays.get(&(from.min(to), from.max(to))).map_or(DEFAULT_DELAY, |given| given.0);
            server.delays = (0..entries.len()).map(|to| if to == from { 0 } else { delay(to) }).collect();
        }
        Ok(())
    }

    fn server(&mut self, at: usize, entry: &'a Entry<'a>, delays: &mut Delays) -> Parsed<'a, ()> {
        let (name, fields) = (entry.key.name()?, entry.value.fields("a server", KEYS)?);
        fields.check_description()?;
        let address = fields.read("address", |node| self.tunnel_end(node))?;
        let server = &mut self.draft.catalog.servers[at];
        server.address = address;
        (server.cpus, server.memory) = (fields.read("cpus", units::cores)?, fields.read("memory", units::size)?);
        for Entry { key, value } in fields.read("delay", |node| node.entries("the delays to servers"))?.unwrap_or(&[]) {
            let (other, delay) = (self.server_named(key)?, units::time_or_zero(value)?);
            if other == at {
                return Err(key.fault(format!("{} has no delay to itself", quoted(name))));
            }
            let &mut (known, line) = delays.entry((at.min(other), at.max(other))).or_insert((delay, key.place.line));
            if known != delay {
                let fault = value.fault(format!("line {line} gives another delay between these two servers"));
                return Err(fault.help("it is the same in both directions, so one mention is enough"));
            }
        }
        Ok(())
    }

    fn tunnel_end(&self, node: &'a Node<'a>) -> Parsed<'a, Ipv4Addr> {
        let IpAddr::V4(address) = unicast(node.text()?)? else {
            return Err(node.expected("an IPv4 address").help("the tunnels between servers run over IPv4"));
        };
        match self.draft.catalog.servers.iter().find(|other| other.address == Some(address)) {
            Some(other) => Err(node.fault(format!("{address} is already the address of {}", quoted(&other.name)))),
            None => Ok(address),
        }
    }

    pub(super) fn server_named(&self, node: &'a Node<'a>) -> Parsed<'a, usize> {
        let name = node.text()?;
        self.draft.servers.get(name).copied().ok_or_else(|| {
            Fault::new(name, format!("unknown server {}", quoted(name)))
                .help("define it under `servers`")
                .suggest(self.draft.catalog.servers.iter().map(|server| &*server.name))
        })
    }
}
