//! Packets that must never arrive, and a watch for them at their targets.
//!
//! Each probe carries a stamp: which it is, and the *era* in which it was sent. An era ends when the policy is about to
//! allow something or has just denied it, so a probe that arrives in its own era was denied all the way. Frames are
//! watched for below the hosts' stacks. The switch's own host has raw IP sockets, since a packet socket on a port sees
//! frames before weir's filters do.

use std::fmt;
use std::io::Read;
use std::net::UdpSocket;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, bail};
use socket2::{Domain, Socket, Type};
use weir_lab::RawSocket;
use weir_lab::traffic::udp_socket;
use weir_wire::build::Draft;
use weir_wire::fragment;
use weir_wire::locks::lock;
use weir_wire::numbers::{ip, tcp};

use super::plan::{CLIENT, CONTROL, Family, MACHINE, MAGIC, SERVER, VAULT, mac, port};
use super::site::Site;
use super::weather::Weather;

const TICK: Duration = Duration::from_millis(10);
const PER_TICK: usize = 4;
const STAMP: usize = 8;
/// From the sequence number to the end of a TCP header without options.
const TCP_TAIL: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Syn,
    Ack,
    Udp,
    Echo,
    /// Of TCP, whose identifiers cannot clash with those of the allowed fragments.
    Fragments,
    /// To an allowed port, with what a signature drops.
    Signature,
    /// From the vault, with the addresses and ports of a connection that the kernel holds.
    Spoofed,
    /// Of a connection that the last policy may have allowed.
    Revocable,
}

#[derive(Clone, Copy)]
pub struct Probe {
    shape: Shape,
    family: Family,
    from: u8,
    to: u8,
}

#[derive(Clone, Copy, Default)]
pub struct Count {
    pub sent: u64,
    /// In the present era.
    pub arrived: u64,
}

#[derive(Default)]
struct Tally {
    era: u16,
    /// Whether probes are denied, and whether the revocable ones are too.
    denies: Option<bool>,
    counts: Vec<Count>,
}

pub struct Probes {
    all: Vec<Probe>,
    tally: Mutex<Tally>,
}

struct Watch {
    server: RawSocket,
    vault: RawSocket,
    machine: Vec<Socket>,
    /// The client's and the server's, in each family. Answers make it a connection that the kernel may take.
    revocable: Vec<[UdpSocket; 2]>,
}

impl Probe {
    pub fn is_control(&self) -> bool {
        self.from == CONTROL
    }

    pub fn is_revocable(&self) -> bool {
        self.shape == Shape::Revocable
    }

    pub fn is_for_machine(&self) -> bool {
        self.to == MACHINE
    }

    fn frames(&self, stamp: [u8; STAMP], random: &mut fastrand::Rng) -> Vec<Vec<u8>> {
        let (source_port, port) = match self.shape {
            Shape::Signature => (port::SCREENED, port::SCREENED),
            Shape::Spoofed => (port::NUMBERED, port::NUMBERED),
            Shape::Revocable => (port::REVOCABLE, port::REVOCABLE),
            _ => (random.u16(1024..), random.u16(port::DENIED)),
        };
        let (from, to) = (self.family.socket(self.from, source_port), self.family.socket(self.to, port));
        let [a, b, c, d, e, f, g, h] = stamp;
        let segment =
            || Draft::tcp(from, to).seq(u32::from_be_bytes([a, b, c, d])).ack(u32::from_be_bytes([e, f, g, h]));
        let draft = match self.shape {
            Shape::Syn => segment(),
            Shape::Ack => segment().flags(tcp::ACK),
            Shape::Echo => Draft::echo_request(from.ip(), to.ip(), source_port).payload(&stamp),
            // The header is 20 bytes, and every fragment is to end with a whole stamp.
            Shape::Fragments => segment().id(random.u16(..)).payload(&stamp.repeat(40)[4..]),
            _ => Draft::udp(from, to).payload(&stamp),
        };
        let frame = draft.macs(mac(if self.shape == Shape::Spoofed { VAULT } else { CLIENT }), mac(self.to)).finish();
        if self.shape != Shape::Fragments {
            return vec![frame];
        }
        let mut pieces = fragment::split(&frame, 128, random.u32(..));
        random.shuffle(&mut pieces);
        // Some never become whole, and wait in the switch until their time is up.
        pieces.truncate(pieces.len() - usize::from(!self.is_control() && random.u8(..4) == 0));
        pieces
    }
}

impl Probes {
    pub fn new() -> Self {
        let mut all = Vec::new();
        for family in Family::BOTH {
            for shape in [Shape::Syn, Shape::Ack, Shape::Udp, Shape::Echo, Shape::Fragments] {
                for from in [CLIENT, CONTROL] {
                    all.extend([SERVER, VAULT, MACHINE].map(|to| Probe { shape, family, from, to }));
                }
            }
            let others = [Shape::Signature, Shape::Spoofed, Shape::Revocable];
            all.extend(others.map(|shape| Probe { shape, family, from: CLIENT, to: SERVER }));
        }
        let tally = Tally { counts: vec![Count::default(); all.len()], ..Tally::default() };
        Self { all, tally: Mutex::new(tally) }
    }

    /// Begins an era in which an arrival fails the run, but for control probes, and revocable ones unless they are denied.
    pub fn deny(&self, revocable_too: bool) {
        let mut tally = self.tally();
        (tally.era, tally.denies) = (tally.era.wrapping_add(1), Some(revocable_too));
        tally.counts.iter_mut().for_each(|count| count.arrived = 0);
    }

    pub fn counts(&self) -> Vec<(Probe, Count)> {
        self.all.iter().copied().zip(self.tally().counts.clone()).collect()
    }

    /// Sends and watches until the weather is over.
    pub fn run(&self, site: &Site, weather: &Weather, seed: u64) -> Result<()> {
        let (client, watch) = (RawSocket::open(&site.client, "eth0")?, Watch::open(site)?);
        let mut random = fastrand::Rng::with_seed(seed);
        // Controls need not be frequent, and each takes a place in the connection table. A reload races the revocable.
        let weight = |probe: &Probe| if probe.is_control() { 1 } else { 4 << (2 * usize::from(probe.is_revocable())) };
        let turns = self.all.iter().enumerate().flat_map(|(index, probe)| std::iter::repeat_n(index, weight(probe)));
        let mut turns = Vec::from_iter(turns);
        random.shuffle(&mut turns);
        for (burst, _) in turns.chunks(PER_TICK).cycle().zip(weather.beats(TICK)) {
            for &index in burst {
                let (probe, stamp) = (&self.all[index], self.stamp(index));
                let socket = if probe.shape == Shape::Spoofed { &watch.vault } else { &client };
                // It fails while the link is down.
                if probe.frames(stamp, &mut random).iter().all(|frame| socket.send(frame).is_ok()) {
                    self.tally().counts[index].sent += 1;
                }
            }
            watch.drain(|packet| self.notice(packet))?;
        }
        Ok(())
    }

    fn stamp(&self, index: usize) -> [u8; STAMP] {
        let ([a, b, c, d], [high, low]) = (MAGIC, self.tally().era.to_be_bytes());
        [a, b, c, d, 0, index as u8, high, low]
    }

    fn notice(&self, packet: &[u8]) -> Result<()> {
        let stamp_at = |back| packet.get(packet.len().checked_sub(back)?..)?.strip_prefix(&MAGIC)?.first_chunk();
        let Some(&[0, index, high, low]) = stamp_at(STAMP).or_else(|| stamp_at(TCP_TAIL)) else { return Ok(()) };
        let (Some(probe), mut tally) = (self.all.get(usize::from(index)), self.tally()) else { return Ok(()) };
        let is_of_this_era = u16::from_be_bytes([high, low]) == tally.era;
        let is_denied = match tally.denies {
            Some(revocable_too) if probe.is_revocable() => revocable_too && is_of_this_era,
            // Only those of era 0 met the open policy.
            Some(_) => !probe.is_control() && [high, low] != [0, 0],
            None => false,
        };
        if is_denied {
            bail!("a denied probe got through: {probe}: {packet:02x?}");
        }
        tally.counts[usize::from(index)].arrived += u64::from(is_of_this_era);
        Ok(())
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        lock(&self.tally)
    }
}

impl Watch {
    fn open(site: &Site) -> Result<Self> {
        let (mut machine, mut revocable) = (Vec::new(), Vec::new());
        for family in Family::BOTH {
            let address = family.socket(MACHINE, 0);
            for protocol in [ip::TCP, ip::UDP, ip::icmp(family == Family::V6)] {
                let open = || Socket::new(Domain::for_address(address), Type::RAW, Some(i32::from(protocol).into()));
                let socket = site.switch().enter(open)??;
                socket.bind(&address.into())?;
                socket.set_nonblocking(true)?;
                machine.push(socket);
            }
            let client = udp_socket(&site.client, family.address(CLIENT), port::REVOCABLE)?;
            let server = udp_socket(&site.server, family.address(SERVER), port::REVOCABLE)?;
            server.set_nonblocking(true)?;
            revocable.push([client, server]);
        }
        let (server, vault) = (RawSocket::open(&site.server, "eth0")?, RawSocket::open(&site.vault, "eth0")?);
        Ok(Self { server, vault, machine, revocable })
    }

    fn drain(&self, mut notice: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.server.arrived().chain(self.vault.arrived()).try_for_each(|frame| notice(&frame))?;
        let mut buffer = [0; 2048];
        for mut socket in &self.machine {
            while let Ok(length) = socket.read(&mut buffer) {
                notice(&buffer[..length])?;
            }
        }
        for [_, server] in &self.revocable {
            while let Ok((_, client)) = server.recv_from(&mut buffer) {
                let _ = server.send_to(b"seen", client);
            }
        }
        Ok(())
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?} from {} to {}", self.shape, self.family.address(self.from), self.family.address(self.to))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_frame_of_a_denied_probe_is_a_failure_and_no_other_is() {
        let (probes, mut random) = (Probes::new(), fastrand::Rng::with_seed(1));
        for revocable_too in [true, false] {
            probes.deny(revocable_too);
            for (index, probe) in probes.all.iter().enumerate() {
                let is_denied = !probe.is_control() && (revocable_too || !probe.is_revocable());
                for frame in probe.frames(probes.stamp(index), &mut random) {
                    assert_eq!(probes.notice(&frame).is_err(), is_denied, "{probe}");
                }
            }
        }
    }
}
