//! Captures of whole conversations, ten milliseconds from packet to packet.

use std::net::{IpAddr, SocketAddr};

use weir_capture::{Format, Writer};
use weir_wire::build::{Draft, mac_for};
use weir_wire::numbers::tcp::{ACK, FIN, RST, SYN};

use crate::frames::{Dhcp, answer, query};
use crate::messages::client_hello;

pub const RESOLVER: &str = "10.2.0.53";

#[derive(Default)]
pub struct Recording {
    pub frames: Vec<Vec<u8>>,
    ports: u16,
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

pub fn socket(address: &str, port: u16) -> SocketAddr {
    SocketAddr::new(ip(address), port)
}

/// From the SYN to the last ACK.
pub fn session(client: SocketAddr, server: SocketAddr, request: &[u8]) -> [Vec<u8>; 9] {
    let (there, back, sent) = (|| Draft::tcp(client, server), || Draft::tcp(server, client), 1 + request.len() as u32);
    [
        there().flags(SYN).seq(0),
        back().flags(SYN | ACK).seq(0).ack(1),
        there().flags(ACK).seq(1).ack(1),
        there().flags(ACK).seq(1).ack(1).payload(request),
        back().flags(ACK).seq(1).ack(sent).payload(b"done"),
        there().flags(ACK).seq(sent).ack(5),
        there().flags(FIN | ACK).seq(sent).ack(5),
        back().flags(FIN | ACK).seq(5).ack(sent + 1),
        there().flags(ACK).seq(sent + 1).ack(6),
    ]
    .map(|draft| draft.finish())
}

impl Recording {
    pub fn of(record: impl FnOnce(&mut Self)) -> Self {
        let mut recording = Self::default();
        record(&mut recording);
        recording
    }

    pub fn pcap(&self) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new(), Format::Pcap).unwrap();
        for (at, frame) in (0..).zip(&self.frames) {
            writer.write(1_700_000_000_000_000_000 + at * 10_000_000, frame, 0, &[1]).unwrap();
        }
        writer.finish().unwrap()
    }

    /// With a port that is new.
    pub fn client(&mut self, address: &str) -> SocketAddr {
        self.ports += 1;
        socket(address, 33000 + self.ports)
    }

    pub fn talk(&mut self, client: &str, server: &str, port: u16) {
        self.say(client, server, port, b"a request");
    }

    pub fn say(&mut self, client: &str, server: &str, port: u16, request: &[u8]) {
        let frames = session(self.client(client), socket(server, port), request);
        self.frames.extend(frames);
    }

    pub fn knock(&mut self, client: &str, server: &str, port: u16, is_refused: bool) {
        let (client, server) = (self.client(client), socket(server, port));
        let syn = Draft::tcp(client, server).flags(SYN).seq(0).finish();
        let next = if is_refused { Draft::tcp(server, client).flags(RST | ACK).ack(1).finish() } else { syn.clone() };
        self.frames.extend([syn, next]);
    }

    pub fn send(&mut self, from: SocketAddr, to: SocketAddr, data: &[u8], times: usize) {
        self.frames.extend(vec![Draft::udp(from, to).payload(data).finish(); times]);
    }

    pub fn ask(&mut self, client: &str, server: SocketAddr, request: &[u8], reply: &[u8]) {
        let client = self.client(client);
        self.send(client, server, request, 1);
        self.send(server, client, reply, 1);
    }

    pub fn lease(&mut self, address: &str, name: &str) {
        let dhcp = Dhcp { mac: mac_for(ip(address)), address: ip(address), transaction: 1 };
        self.frames.extend([dhcp.request(name), dhcp.grant(86_400)]);
    }

    /// The answer goes by way of an alias.
    pub fn resolve(&mut self, client: &str, name: &str, address: &str) {
        let question = query(7, name, false);
        let reply = answer(&question, &[(name, 300, "e.cdn.test"), ("e.cdn.test", 300, address)]);
        self.ask(client, socket(RESOLVER, 53), &question, &reply);
    }

    pub fn visit(&mut self, client: &str, name: &str, address: &str, port: u16) {
        self.resolve(client, name, address);
        self.talk(client, address, port);
    }

    /// With no lookup before it.
    pub fn greet(&mut self, client: &str, name: &str, address: &str) {
        self.say(client, address, 443, &client_hello(name, 400));
    }
}
