//! The controller's end of an OpenFlow connection, for scripts that say exactly what is sent.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use weir_openflow::message::{Body, Hello, Message, frame};

use crate::{Namespace, PATIENCE};

pub trait Channel: Read + Write + Send {}

impl<T: Read + Write + Send> Channel for T {}

pub struct Controller {
    channel: Box<dyn Channel>,
    input: Vec<u8>,
    /// Where the first message that has not been taken begins.
    start: usize,
    scratch: Box<[u8]>,
    xid: u32,
}

/// Where a switch in the same namespace can call.
pub struct ControllerPort(TcpListener);

impl ControllerPort {
    pub fn open(namespace: &Namespace, port: u16) -> Result<Self> {
        let listener = namespace.enter(|| TcpListener::bind((Ipv4Addr::LOCALHOST, port)))??;
        socket2::SockRef::from(&listener).set_read_timeout(Some(PATIENCE))?;
        Ok(Self(listener))
    }

    pub fn accept(&self) -> Result<TcpStream> {
        patient(self.0.accept().context("no switch has called")?.0)
    }
}

/// A connection to a switch that listens on loopback.
pub fn call(namespace: &Namespace, port: u16) -> Result<TcpStream> {
    patient(namespace.enter(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)))??)
}

fn patient(stream: TcpStream) -> Result<TcpStream> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

impl Controller {
    /// Says nothing yet.
    pub fn new(channel: impl Channel + 'static) -> Self {
        Self { channel: Box::new(channel), input: Vec::new(), start: 0, scratch: vec![0; 1 << 16].into(), xid: 0 }
    }

    /// Exchanges hellos, and waits until the switch has read its own.
    pub fn greet(channel: impl Channel + 'static) -> Result<Self> {
        let mut controller = Self::new(channel);
        controller.send(Body::Hello(Hello::ours()))?;
        let first = controller.receive()?;
        ensure!(matches!(first.body, Body::Hello(_)), "the switch began with {first:?}");
        controller.barrier().map(|()| controller)
    }

    /// Gives its xid.
    pub fn send(&mut self, body: impl Into<Body>) -> Result<u32> {
        self.xid += 1;
        self.send_bytes(&encoded([Message::new(self.xid, body)])?).map(|()| self.xid)
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.channel.write_all(bytes).and_then(|()| self.channel.flush())?)
    }

    /// The next message that is no echo request. Those are answered.
    pub fn receive(&mut self) -> Result<Message> {
        let began = Instant::now();
        loop {
            let Some(bytes) = frame(&self.input[self.start..]).map_err(anyhow::Error::msg)? else {
                self.input.drain(..std::mem::take(&mut self.start));
                let length = self.channel.read(&mut self.scratch).context("the switch has sent nothing")?;
                ensure!(length > 0, "the switch has closed the connection");
                self.input.extend_from_slice(&self.scratch[..length]);
                continue;
            };
            self.start += bytes.len();
            match Message::decode(bytes).map_err(anyhow::Error::msg)? {
                Message { xid, body: Body::EchoRequest(data), .. } => {
                    ensure!(began.elapsed() < PATIENCE, "the switch has sent nothing but echo requests");
                    self.send_bytes(&encoded([Message::new(xid, Body::EchoReply(data))])?)?
                }
                message => return Ok(message),
            }
        }
    }

    /// Skips messages until `pick` takes one. An error that it does not take is a failure.
    pub fn expect<T>(&mut self, mut pick: impl FnMut(&Message) -> Option<T>) -> Result<T> {
        loop {
            let message = self.receive()?;
            match (pick(&message), message.body) {
                (Some(picked), _) => return Ok(picked),
                (None, Body::Error(error)) => bail!("the switch has refused message {}: {}", message.xid, error.code),
                _ => {}
            }
        }
    }

    /// The first answer to a request, which may be an error.
    pub fn ask(&mut self, body: impl Into<Body>) -> Result<Body> {
        let xid = self.send(body)?;
        self.expect(|message| (message.xid == xid).then(|| message.body.clone()))
    }

    /// Fails if anything before it was refused.
    pub fn barrier(&mut self) -> Result<()> {
        let answer = self.ask(Body::BarrierRequest)?;
        ensure!(answer == Body::BarrierReply, "a barrier was answered with {answer:?}");
        Ok(())
    }
}

pub fn encoded(messages: impl IntoIterator<Item = Message>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    messages.into_iter().try_for_each(|message| message.encode(&mut bytes)).map_err(anyhow::Error::msg)?;
    Ok(bytes)
}
