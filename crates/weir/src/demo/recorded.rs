//! The demo on a capture, which needs no root.
//!
//! Each act adds the packets that its hosts would exchange if nothing stood between them. `weir replay` then runs the
//! capture so far, and a host sees those of its packets that were forwarded.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::Value;
use weir_lab::{output_of, read_events};
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, PSH, RST, SYN};

use super::network::{
    BURST, BURST_PAUSE, BURSTS, Call, FLOOD_DATAGRAM, Host, Network, Outcome, Wait, Why, first_alert,
};
use super::rules::{self, Rules};

const GAP: Duration = Duration::from_micros(10);
const FIRST_CLIENT_PORT: u16 = 40_000;

pub struct Recorded<'a> {
    rules: &'a Rules,
    /// Each packet has a time of its own, by which it is known again after the replay.
    packets: Vec<(u64, Vec<u8>)>,
    clock: Duration,
    client_port: u16,
}

impl<'a> Recorded<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { rules, packets: Vec::new(), clock, client_port: FIRST_CLIENT_PORT }
    }

    fn record(&mut self, packet: Draft) -> u64 {
        self.clock += GAP;
        let time = self.clock.as_nanos() as u64;
        // A replay has one ingress port. If `normal` learned the destination there, it would not forward to it.
        self.packets.push((time, packet.macs([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]).finish()));
        time
    }

    fn new_client(&mut self, host: Host) -> SocketAddr {
        self.client_port += 1;
        host.port(self.client_port)
    }

    /// The times of the packets that were forwarded.
    fn replay(&self) -> Result<HashSet<u64>> {
        let [capture, out, events] = ["in.pcap", "out.pcap", "events.json"].map(|name| self.rules.scratch(name));
        weir_capture::save(&capture, self.packets.iter().map(|(time, frame)| (*time, frame)))?;
        output_of(self.rules.command("replay")?.arg("--out").arg(&out).arg("--events").arg(events).arg(capture))?;
        Ok(weir_capture::load(&out)?.into_iter().map(|(time, _)| time).collect())
    }
}

impl Network for Recorded<'_> {
    /// The new rules get a new capture.
    fn reload(&mut self) -> Result<()> {
        self.packets.clear();
        Ok(())
    }

    fn learn(&mut self) -> Result<String> {
        output_of(rules::weir("learn")?.arg(self.rules.scratch("in.pcap")))
    }

    /// A replay has no history, but its events say the same.
    fn why(&mut self, &Call { from, to, port, .. }: &Call, _: &str) -> Result<Why> {
        let is_about = |event: &Value| {
            let [client, server] = [from, to].map(|host| host.address().to_string());
            event["src_ip"] == client && event["dest_ip"] == server && event["dest_port"] == port
        };
        let events = read_events(&self.rules.scratch("events.json"))?.into_iter().filter(is_about);
        let judged = events.filter(|event| event["weir"]["verdict"].is_string());
        let first = judged.min_by_key(|event| event["event_type"] != "drop");
        Ok(Why { answer: first.map(|mut event| event["weir"].take()).unwrap_or_default(), listing: None })
    }

    fn call(&mut self, call: &Call, _: Wait) -> Result<Outcome> {
        let (client, server) = (self.new_client(call.from), call.to.port(call.port));
        let (up, down) = (|| Draft::tcp(client, server), || Draft::tcp(server, client));
        let handshake = [up(), down().flags(SYN | ACK).ack(1), up().flags(ACK).seq(1).ack(1)].map(|p| self.record(p));
        let (mut seq, mut pieces) = (1, Vec::new());
        for piece in call.request.iter().map(|piece| piece.as_bytes()) {
            pieces.push((self.record(up().flags(PSH | ACK).seq(seq).ack(1).payload(piece)), piece));
            seq += piece.len() as u32;
        }
        let answer = self.record(down().flags(PSH | ACK).seq(1).ack(seq).payload(call.answer.as_bytes()));

        // A packet counts only if all that led to it arrived.
        let forwarded = self.replay()?;
        let accepted = handshake.iter().all(|time| forwarded.contains(time));
        let read: Vec<_> = pieces.iter().take_while(|(time, _)| accepted && forwarded.contains(time)).collect();
        let answered = read.len() == pieces.len() && forwarded.contains(&answer);
        Ok(Outcome {
            source: None,
            accepted,
            server_read: read.iter().flat_map(|(_, piece)| piece.iter().copied()).collect(),
            client_read: if answered { call.answer.into() } else { Vec::new() },
        })
    }

    fn scan(&mut self, from: Host, to: Host, ports: &[u16], open: u16) -> Result<Vec<u16>> {
        let mut probe = |port| {
            let (client, server) = (self.new_client(from), to.port(port));
            let answer = Draft::tcp(server, client).flags(if port == open { SYN | ACK } else { RST | ACK }).ack(1);
            (port, [Draft::tcp(client, server), answer].map(|packet| self.record(packet)))
        };
        let mut probes: Vec<_> = ports.iter().map(|&port| probe(port)).collect();
        let forwarded = self.replay()?;
        probes.retain(|(_, times)| times.iter().all(|time| forwarded.contains(time)));
        Ok(probes.into_iter().map(|(port, _)| port).collect())
    }

    fn flood(&mut self, from: Host, to: Host, port: u16) -> Result<usize> {
        let datagram = Draft::udp(self.new_client(from), to.port(port)).payload(FLOOD_DATAGRAM);
        let mut times = HashSet::new();
        for _ in 0..BURSTS {
            times.extend((0..BURST).map(|_| self.record(datagram.clone())));
            self.clock += BURST_PAUSE;
        }
        Ok(self.replay()?.intersection(&times).count())
    }

    fn alert(&mut self, detector: &str) -> Result<Option<Value>> {
        Ok(first_alert(read_events(&self.rules.scratch("events.json"))?, detector))
    }
}
