//! A switch that speaks OpenFlow and keeps its flow tables, and forwards nothing but LLDP.
//!
//! Of a flow it keeps only the place and the cookie, which is a digest of the rest, so that 200 fit into one process.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::io::{BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use weir_controller::Owner;
use weir_openflow::error::ONF;
use weir_openflow::flow::{WireAction, WireMatch};
use weir_openflow::message::numbers::{ALL_TABLES, NO_BUFFER, bundle, cause, flow};
use weir_openflow::message::*;
use weir_wire::locks::lock;

const FLOW_MOD: u8 = 14;
const EXPERIMENTER: u8 = 4;
const BUNDLE_ADD: u32 = 2301;
/// What stands before a message in a bundle, and before the match in a flow-mod.
const WRAPPER_BYTES: usize = 24;
const MATCH_AT: usize = 48;

pub struct Switch {
    pub dpid: u64,
    pub is_weir: bool,
    /// The names of its ports, which are numbered from 1.
    pub ports: Vec<String>,
    /// The far end of each link: a position among all switches, and its port.
    pub links: BTreeMap<u32, (usize, u32)>,
    channel: Mutex<Option<TcpStream>>,
    tables: Mutex<Tables>,
}

#[derive(Default)]
pub struct Tables {
    /// The table and the cookie of each, by a hash of its table, priority and match.
    flows: HashMap<u64, (u8, u64)>,
    /// For each table, the number of its flows and the sum of their cookies.
    pub sums: BTreeMap<u8, (usize, u64)>,
    pub changed: Option<Instant>,
}

/// A flow-mod.
struct Change {
    command: u8,
    table: u8,
    cookie: u64,
    place: u64,
}

impl Switch {
    pub fn new(dpid: u64, is_weir: bool, ports: Vec<String>, links: BTreeMap<u32, (usize, u32)>) -> Self {
        Self { dpid, is_weir, ports, links, channel: Mutex::default(), tables: Mutex::default() }
    }

    pub fn tables(&self) -> MutexGuard<'_, Tables> {
        lock(&self.tables)
    }

    pub fn packet_in(&self, table: u8, port: u32, frame: Vec<u8>) -> Result<()> {
        let (matches, total_len) = (WireMatch::of_context(port, &[]), frame.len() as u16);
        let packet = PacketIn { buffer: NO_BUFFER, total_len, reason: cause::ACTION, table, cookie: 0, matches, frame };
        self.send(0, Body::PacketIn(packet))
    }

    pub fn plug_in(&self, stream: &TcpStream) -> Result<()> {
        stream.set_read_timeout(None)?;
        stream.set_nodelay(true)?;
        *self.channel() = Some(stream.try_clone()?);
        self.send(0, Body::Hello(Hello::ours()))
    }

    /// That ends [`Switch::serve`].
    pub fn hang_up(&self) {
        let _ = self.channel().take().map(|stream| stream.shutdown(Shutdown::Both));
    }

    /// Answers the controller until the connection ends, which is an error.
    pub fn serve(&self, stream: TcpStream, all: &[Switch]) -> Result<()> {
        let (mut stream, mut bytes, keys) =
            (BufReader::with_capacity(64 << 10, stream), Vec::new(), RandomState::new());
        let mut bundled = Vec::new();
        loop {
            bytes.resize(HEADER_BYTES, 0);
            stream.read_exact(&mut bytes).context("the controller has hung up")?;
            let header = Header::of(&bytes).context("no header")?;
            bytes.resize(usize::from(header.length).max(HEADER_BYTES), 0);
            stream.read_exact(&mut bytes[HEADER_BYTES..])?;
            let is_bundled =
                header.kind == EXPERIMENTER && bytes[8..16] == [ONF, BUNDLE_ADD].map(u32::to_be_bytes).concat();
            let message = &bytes[if is_bundled { WRAPPER_BYTES } else { 0 }..];
            match message[1] {
                FLOW_MOD if is_bundled => bundled.push(Change::of(message, &keys)),
                FLOW_MOD => self.tables().apply([Change::of(message, &keys)])?,
                _ => self.answer(Message::decode(message)?, &mut bundled, all)?,
            }
        }
    }

    fn answer(&self, Message { xid, body, .. }: Message, bundled: &mut Vec<Change>, all: &[Switch]) -> Result<()> {
        let reply = match body {
            Body::EchoRequest(data) => Body::EchoReply(data),
            Body::FeaturesRequest => {
                Body::FeaturesReply(Features { dpid: self.dpid, tables: 254, ..Features::default() })
            }
            Body::RoleRequest(role) => Body::RoleReply(role),
            Body::BarrierRequest => Body::BarrierReply,
            Body::MultipartRequest(part) => Body::MultipartReply(Part { more: false, body: self.report(&part.body)? }),
            Body::PacketOut(PacketOut { actions, frame, .. }) => {
                let far =
                    |action| if let &WireAction::Output { port, .. } = action { self.links.get(&port) } else { None };
                return actions
                    .iter()
                    .filter_map(far)
                    .try_for_each(|&(at, port)| all[at].packet_in(0, port, frame.clone()));
            }
            Body::Experimenter(message) => {
                let Extension::BundleControl(control) = message.extension()? else { return Ok(()) };
                let changes = std::mem::take(bundled);
                if control.command == bundle::COMMIT {
                    self.tables().apply(changes)?;
                }
                Extension::BundleControl(BundleControl { command: control.command + 1, ..control }).into()
            }
            Body::Error(error) => bail!("the controller has sent the error {}", error.code),
            _ => return Ok(()),
        };
        self.send(xid, reply)
    }

    fn report(&self, request: &Request) -> Result<Reply> {
        let port = |(name, number): (&String, u32)| {
            let ([.., a, b], [.., c, d]) = (self.dpid.to_be_bytes(), number.to_be_bytes());
            PortDescription { number, name: Name::new(name), mac: [6, 0, a, b, c, d], ..PortDescription::default() }
        };
        Ok(match request {
            Request::Description => {
                let maker = Name::new(if self.is_weir { "weir" } else { "an emulator" });
                Reply::Description(Description { maker, ..Description::default() })
            }
            Request::Ports => Reply::Ports(self.ports.iter().zip(1..).map(port).collect()),
            Request::Aggregate(_) => {
                Reply::Aggregate(Aggregate { flows: self.tables().flows() as u32, ..Aggregate::default() })
            }
            Request::GroupFeatures => Reply::GroupFeatures(GroupFeatures::default()),
            Request::Queues(_) => Reply::Queues(Vec::new()),
            // That is for counters, and no frame meets these flows.
            Request::Flows(filter) if filter.table != ALL_TABLES => Reply::Flows(Vec::new()),
            Request::Groups if self.tables().changed.is_none() => Reply::Groups(Vec::new()),
            Request::Flows(_) if self.tables().changed.is_none() => Reply::Flows(Vec::new()),
            _ => bail!("switch {} cannot answer {request:?}: the controller doubts its tables", self.dpid),
        })
    }

    fn channel(&self) -> MutexGuard<'_, Option<TcpStream>> {
        lock(&self.channel)
    }

    /// What is sent before it is plugged in is lost.
    fn send(&self, xid: u32, body: Body) -> Result<()> {
        let mut bytes = Vec::new();
        Message::new(xid, body).encode(&mut bytes)?;
        Ok(self.channel().as_mut().map_or(Ok(()), |stream| stream.write_all(&bytes))?)
    }
}

impl Change {
    fn of(message: &[u8], keys: &RandomState) -> Self {
        let match_bytes = usize::from(u16::from_be_bytes([message[MATCH_AT + 2], message[MATCH_AT + 3]]));
        let (table, priority, matches) = (message[24], &message[30..32], &message[MATCH_AT..][..match_bytes]);
        let cookie = message[8..16].iter().fold(0, |cookie, &byte| cookie << 8 | u64::from(byte));
        Self { command: message[25], table, cookie, place: keys.hash_one((table, priority, matches)) }
    }
}

impl Tables {
    pub fn flows(&self) -> usize {
        self.flows.len()
    }

    /// Flows that end by their timeouts are left out, since nothing here would end them.
    fn apply(&mut self, changes: impl IntoIterator<Item = Change>) -> Result<()> {
        let mut is_changed = false;
        for Change { command, table, cookie, place } in changes {
            if Owner::of(cookie) != Some(Owner::Program) {
                continue;
            }
            let gone = match command {
                flow::ADD => self.flows.insert(place, (table, cookie)),
                flow::DELETE_STRICT if self.flows.get(&place) == Some(&(table, cookie)) => self.flows.remove(&place),
                _ => {
                    ensure!(command == flow::DELETE_STRICT, "the flow-mod {command} is not emulated");
                    None
                }
            };
            let (count, sum) = self.sums.entry(table).or_default();
            if command == flow::ADD {
                (*count, *sum) = (*count + 1, sum.wrapping_add(cookie));
            }
            if let Some((_, cookie)) = gone {
                (*count, *sum) = (*count - 1, sum.wrapping_sub(cookie));
            }
            is_changed = true;
        }
        self.changed = is_changed.then(Instant::now).or(self.changed);
        Ok(())
    }
}
