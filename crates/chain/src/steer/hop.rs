//! The frames that servers exchange for chains. docs/compatibility.md has their layout.
//!
//! Nothing in them names a port, and nothing that is read here is trusted.

use weir_wire::Detour;

use super::Offence;
use super::course::MAX_NODES;
use super::instances::InstanceId;
use super::journeys::{Ending, Ticket};
use super::versions::Writers;
use crate::{Fields, MAX_CHAIN, MAX_SERVERS};

/// With the lane before it, this looks like an Ethernet header, so a tunnel keeps a connection on one path.
const MARK: [u8; 6] = *b"weir\x88\xb5";
const VERSION: u8 = 1;

/// It lives only on the stack, while one frame is read or written.
#[expect(clippy::large_enum_variant)]
#[derive(Debug, PartialEq)]
pub enum Message<'a> {
    /// A packet as it came out of one node.
    Result(Label, &'a [u8]),
    /// About the sender's instances.
    News(&'a [u8]),
    /// The function at this node of a chain, counted from the client's end, has broken its profile.
    Caught {
        chain: u16,
        node: u8,
        offence: Offence,
    },
    Disagreement {
        chain: u16,
        is_only_graph: bool,
    },
    /// What the sender has complained of no longer holds.
    Reloaded,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Label {
    pub detour: Detour,
    pub fingerprint: u32,
    pub graph_fingerprint: u32,
    pub ticket: Ticket,
    pub node: usize,
    pub exit: usize,
    pub writers: Writers,
    pub instances: [Option<InstanceId>; MAX_NODES],
}

impl<'a> Message<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        let lane = if let Self::Result(label, _) = self { label.ticket.lane } else { 0 };
        out.extend(lane.to_be_bytes());
        out.extend(MARK);
        match *self {
            Self::Result(ref label, packet) => {
                out.extend([VERSION, 0]);
                label.write(out);
                out.extend_from_slice(packet);
            }
            Self::News(news) => {
                out.extend([VERSION, 1]);
                out.extend_from_slice(news);
            }
            Self::Caught { chain, node, offence } => {
                let sort = match offence {
                    Offence::Writes(_) => 0,
                    Offence::WritesOutsideScope(_) => 1,
                    Offence::Drops => 2,
                    Offence::Adds => 3,
                    Offence::Rejects => 4,
                };
                let fields = offence.fields().0;
                out.extend([[VERSION, 2], chain.to_be_bytes(), [node, sort], fields.to_be_bytes()].as_flattened());
            }
            Self::Disagreement { chain, is_only_graph } => {
                out.extend([[VERSION, 3], chain.to_be_bytes()].as_flattened());
                out.push(is_only_graph.into());
            }
            Self::Reloaded => out.extend([VERSION, 4]),
        }
    }

    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = Reader(bytes);
        let lane = u64::from_be_bytes(rest.take()?);
        (rest.take()? == MARK && rest.take()? == [VERSION]).then_some(())?;
        Some(match rest.take()? {
            [0] => Self::Result(Label::read(lane, &mut rest)?, rest.0),
            [1] => Self::News(rest.0),
            [2] => {
                let (chain, [node, sort], fields) = (rest.short()?, rest.take()?, Fields(rest.short()?));
                let sorts = [
                    Offence::Writes(fields),
                    Offence::WritesOutsideScope(fields),
                    Offence::Drops,
                    Offence::Adds,
                    Offence::Rejects,
                ];
                Self::Caught { chain, node, offence: *sorts.get(usize::from(sort))? }
            }
            [3] => Self::Disagreement { chain: rest.short()?, is_only_graph: rest.take()? != [0] },
            [4] => Self::Reloaded,
            _ => return None,
        })
    }
}

impl Label {
    fn write(&self, out: &mut Vec<u8>) {
        let Ticket { serial, connection, start, is_parallel, ending, hosts, .. } = self.ticket;
        out.extend(self.detour.chain().to_be_bytes());
        out.push(u8::from(self.detour.is_reverse()) | u8::from(is_parallel) << 1);
        out.extend([self.exit as u8 - 1, start as u8, self.node as u8, ending.from, ending.server]);
        out.extend([self.fingerprint, self.graph_fingerprint].map(u32::to_be_bytes).as_flattened());
        out.extend([serial, connection].map(u64::to_be_bytes).as_flattened());
        out.extend(self.writers);
        for (&host, instance) in hosts.iter().zip(self.instances).take(self.exit).skip(1) {
            out.push(host);
            out.extend(instance.map_or(0, |id| id.0).to_be_bytes());
        }
    }

    fn read(lane: u64, rest: &mut Reader) -> Option<Self> {
        let (chain, [flags, functions, start, node, from, server]) = (rest.short()?, rest.take()?);
        let is_known = (1..=Detour::MAX_CHAIN).contains(&chain) && flags < 4 && usize::from(functions) <= MAX_CHAIN;
        (is_known && start <= functions && (start..=functions + 1).contains(&node)).then_some(())?;
        let (fingerprint, graph_fingerprint) = (u32::from_be_bytes(rest.take()?), u32::from_be_bytes(rest.take()?));
        let (serial, connection) = (u64::from_be_bytes(rest.take()?), u64::from_be_bytes(rest.take()?));
        let (writers, exit) = (rest.take()?, usize::from(functions) + 1);
        let (mut hosts, mut instances) = ([0; MAX_NODES], [None; MAX_NODES]);
        (hosts[0], hosts[exit]) = (from, server);
        for node in 1..exit {
            [hosts[node]] = rest.take()?;
            instances[node] = Some(InstanceId(u64::from_be_bytes(rest.take()?))).filter(|id| id.0 != 0);
        }
        let (is_parallel, ending) = (flags & 2 != 0, Ending { server, from });
        let ticket = Ticket { serial, connection, lane, start: start.into(), is_parallel, ending, hosts };
        let (detour, node) = (Detour::new(chain, flags & 1 != 0), node.into());
        let label = Self { detour, fingerprint, graph_fingerprint, ticket, node, exit, writers, instances };
        hosts.iter().all(|&host| usize::from(host) < MAX_SERVERS).then_some(label)
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    fn short(&mut self) -> Option<u16> {
        self.take().map(u16::from_be_bytes)
    }
}
