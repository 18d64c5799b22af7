//! A connection to the switch's OpenFlow socket.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use jiff::tz::TimeZone;
use weir_engine::security::{Files, Shelf};
use weir_openflow::error::Refusal;
use weir_openflow::message::numbers::topic;
use weir_openflow::message::{
    Body, Extension, FlowFilter, FlowStats, HEADER_BYTES, Header, Hello, Message, Reply, Request, Subscription,
};
use weir_openflow::{Vocabulary, printable};

use crate::control::Instance;
use crate::load::PortNames;

/// Long enough to compile the largest set of signatures on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(300);
/// Less than a socket holds, so that neither side waits to write while the other does.
const BATCH_BYTES: usize = 32 << 10;
/// That of the requests which stand for nothing that the user wrote.
pub const OWN_XID: u32 = 0;

pub struct Session {
    stream: BufReader<UnixStream>,
    unsent: Vec<u8>,
}

/// The first error that the switch has sent.
#[derive(Debug)]
pub struct Refused {
    pub xid: u32,
    pub refusal: Refusal,
}

impl std::fmt::Display for Refused {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "the switch refuses: {}", printable(&self.refusal.to_string()))
    }
}

impl std::error::Error for Refused {}

impl Session {
    pub fn open(instance: &Instance) -> Result<Self> {
        let path = instance.openflow_socket()?;
        // If no switch runs, the API's socket has the better words for it.
        let stream = UnixStream::connect(&path).or_else(|error| {
            instance.connect()?;
            Err(error).with_context(|| format!("cannot connect to {}", path.display()))
        })?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let mut session = Self { stream: BufReader::new(stream), unsent: Vec::new() };
        session.send(OWN_XID, Body::Hello(Hello::ours()))?;
        session.send(OWN_XID, Extension::Subscribe(Subscription { topics: topic::DETAILS, ..Default::default() }))?;
        Ok(session)
    }

    /// With the switch's ports. What else a rule names is left for the switch to look up.
    pub fn vocabulary(&mut self) -> Result<Vocabulary<'static>> {
        let ports = self.ask(Request::Ports)?.into_iter().flat_map(|reply| match reply {
            Reply::Ports(ports) => ports,
            _ => Vec::new(),
        });
        let ports = PortNames::of(ports.map(|port| (port.number, port.name.text().into_owned())));
        Ok(Vocabulary { kinds: weir_inspect::ACTIONS, files: Files::on(Remote(ports)), learning: Arc::default() })
    }

    pub fn flows(&mut self, filter: FlowFilter) -> Result<Vec<FlowStats>> {
        let flows = self.ask(Request::Flows(filter))?.into_iter().flat_map(|reply| match reply {
            Reply::Flows(flows) => flows,
            _ => Vec::new(),
        });
        Ok(flows.collect())
    }

    /// The parts of the reply.
    pub fn ask(&mut self, request: Request) -> Result<Vec<Reply>> {
        self.send(OWN_XID, request)?;
        let mut parts = Vec::new();
        self.exchange(|body| match body {
            Body::MultipartReply(part) => {
                parts.push(part.body);
                !part.more
            }
            _ => false,
        })?;
        Ok(parts)
    }

    /// It may leave later. An error can be that of an earlier message.
    pub fn send(&mut self, xid: u32, body: impl Into<Body>) -> Result<()> {
        if self.unsent.len() >= BATCH_BYTES {
            Message::new(OWN_XID, Body::EchoRequest(Vec::new()))
                .encode(&mut self.unsent)
                .map_err(|why| anyhow!(why))?;
            self.exchange(|body| matches!(body, Body::EchoReply(_)))?;
        }
        Ok(Message::new(xid, body).encode(&mut self.unsent).map_err(|refusal| Refused { xid, refusal })?)
    }

    /// Returns when all that was sent is in force.
    pub fn settle(&mut self) -> Result<()> {
        self.send(OWN_XID, Body::BarrierRequest)?;
        self.exchange(|body| matches!(body, Body::BarrierReply))
    }

    /// Writes what is unsent, and reads up to the message that `is_last`, or to the first error.
    fn exchange(&mut self, mut is_last: impl FnMut(Body) -> bool) -> Result<()> {
        let mut detail = None;
        loop {
            self.stream.get_mut().write_all(&std::mem::take(&mut self.unsent)).map_err(lost)?;
            let Message { xid, body, .. } = self.receive()?;
            match body {
                Body::EchoRequest(data) => self.send(xid, Body::EchoReply(data))?,
                Body::Experimenter(ref message) if let Ok(Extension::Detail(text)) = message.extension() => {
                    detail = Some(text);
                }
                Body::Error(error) => bail!(Refused { xid, refusal: Refusal { code: error.code, detail } }),
                body => {
                    if is_last(body) {
                        return Ok(());
                    }
                }
            }
        }
    }

    fn receive(&mut self) -> Result<Message> {
        let mut bytes = vec![0; HEADER_BYTES];
        self.stream.read_exact(&mut bytes).map_err(lost)?;
        bytes.resize(Header::of(&bytes).map_or(0, |header| header.length.into()).max(HEADER_BYTES), 0);
        self.stream.read_exact(&mut bytes[HEADER_BYTES..]).map_err(lost)?;
        Message::decode(&bytes).map_err(|why| anyhow!("the switch's answer cannot be read: {why}"))
    }
}

fn lost(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => anyhow!("the switch did not answer in {} seconds", TIMEOUT.as_secs()),
        io::ErrorKind::UnexpectedEof => anyhow!("the switch has closed the connection"),
        _ => anyhow!(error).context("the connection to the switch has failed"),
    }
}

/// It reads no file.
struct Remote(PortNames);

impl Shelf for Remote {
    fn read(&mut self, path: &str) -> Result<Vec<u8>, String> {
        self.0.read(path)
    }

    /// Only the name travels.
    fn time_zone(&mut self, _: Option<&str>) -> Result<TimeZone, String> {
        Ok(TimeZone::UTC)
    }

    fn port(&self, name: &str) -> Result<u32, String> {
        self.0.port(name)
    }

    fn is_remote(&self) -> bool {
        true
    }
}
