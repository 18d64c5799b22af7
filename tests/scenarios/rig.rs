//! A client on port 1 and a server on port 2, with `weir run` between them.

use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use weir_lab::frame::tuple_of;
use weir_lab::{Host, Lab, RawSocket, Weir, repeating};
use weir_wire::build::{Draft, ethernet};

use crate::family::Family;
use crate::switch::{self, TWO_PORTS};
use crate::tier::Tier;

pub const CLIENT: u16 = 1;
pub const SERVER: u16 = 2;
/// The address that NAT gives the client.
pub const PUBLIC: u16 = 100;

/// An EtherType for experiments.
const MARKER: u16 = 0x88b5;
/// Few enough frames for every queue on the way, so that none is lost however late weir gets to run.
const WINDOW: usize = 100;

/// Lets neighbours find each other, and markers pass.
const BASICS: &str = "priority=100,arp,actions=flood
priority=100,icmp6,icmp_type=135,actions=flood
priority=100,icmp6,icmp_type=136,actions=flood
priority=100,dl_type=0x88b5,actions=flood";

const POLICY_HEAD: &str = "version: 1
non_ip: 0x88b5
ports:
  client: { interface: p1 }
  server: { interface: p2 }
";

pub struct Rig {
    pub lab: Lab,
    pub client: Host,
    pub server: Host,
    tier: Tier,
}

impl Rig {
    pub fn new() -> Result<Self> {
        Self::on(Tier::Kernel)
    }

    pub fn on(tier: Tier) -> Result<Self> {
        let lab = Lab::new()?;
        Ok(Self { client: lab.host(CLIENT as u8)?, server: lab.host(SERVER as u8)?, lab, tier })
    }

    pub fn start(&self, flows: &str, arguments: &str) -> Result<Weir> {
        let tier = self.tier.flag();
        switch::start(&self.lab, &format!("{BASICS}\n{flows}"), &format!("{TWO_PORTS} {tier} {arguments}"))
    }

    /// Returns what `weir reload` reports.
    pub fn reload(&self, weir: &Weir, flows: &str) -> Result<Value> {
        self.lab.write("test.flows", format!("{BASICS}\n{flows}"))?;
        weir.ask("reload")
    }

    /// `policy` is a policy file from `ports:` on, in which `client` and `server` are named already.
    pub fn enforce(&self, policy: &str, arguments: &str) -> Result<Weir> {
        self.lab.write("weir.yaml", format!("{POLICY_HEAD}{policy}"))?;
        Weir::start(&self.lab, switch::BINARY, &format!("weir.yaml {} {arguments}", self.tier.flag()))
    }

    /// Returns what `weir reload` reports.
    pub fn amend(&self, weir: &Weir, policy: &str) -> Result<Value> {
        self.lab.write("weir.yaml", format!("{POLICY_HEAD}{policy}"))?;
        weir.ask("reload")
    }

    /// The rules of a firewall that denies by default. The client may open what matches one of `allowed`, and goes out
    /// as [`PUBLIC`] from another port. The server is told where that address is.
    pub fn nat(&self, family: Family, allowed: &[&str]) -> Result<String> {
        let (ip, public) = (family.ip, family.address(PUBLIC));
        self.server.run(&format!("ip neighbour replace {public} lladdr 02:00:00:00:00:01 dev eth0"))?;
        let public = if family.v6 { format!("[{public}]") } else { public.to_string() };
        let mut flows = format!(
            "priority=1,{ip},actions=ct(table=1,nat)
             table=1,{ip},ct_state=+trk+est,actions=flood
             table=1,{ip},ct_state=+trk+rel,actions=flood\n"
        );
        for what in allowed {
            let commit = format!("ct(commit,nat(src={public}:20000-20999))");
            flows += &format!("table=1,in_port=1,{what},ct_state=+trk+new,actions={commit},output:2\n");
        }
        Ok(flows)
    }
}

/// One direction through weir, for frames that a test builds itself.
pub struct Path {
    near: RawSocket,
    far: RawSocket,
    macs: ([u8; 6], [u8; 6]),
}

impl Path {
    pub fn new(from: &Host, to: &Host) -> Result<Self> {
        let (near, far) = (RawSocket::open(from, "eth0")?, RawSocket::open(to, "eth0")?);
        Ok(Self { near, far, macs: (from.mac(), to.mac()) })
    }

    pub fn frame(&self, packet: Draft) -> Vec<u8> {
        packet.macs(self.macs.0, self.macs.1).finish()
    }

    /// Sends frames, and returns all that has arrived since the last call. A marker follows the frames, so what has
    /// not arrived before it never will, and no test has to guess how long to wait. That takes a single worker:
    /// with more, a marker can overtake.
    pub fn send(&self, frames: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
        let marker = ethernet(self.macs.0, self.macs.1, MARKER, &[0; 46]);
        let mut arrived = Vec::new();
        // The empty window at the end is for what weir sends at the end of a batch, behind that batch's marker.
        for window in frames.chunks(WINDOW).chain([&[][..]]) {
            window.iter().chain([&marker]).try_for_each(|frame| self.near.send(frame))?;
            self.far.receive(|frame| {
                arrived.extend((frame != marker).then(|| frame.to_vec()));
                frame == marker
            })?;
        }
        Ok(arrived)
    }
}

/// Fails unless every datagram arrives. The sender must be connected.
pub fn deliver(from: &UdpSocket, to: &UdpSocket, data: &[u8], count: usize) -> Result<()> {
    for sent in (0..count).step_by(WINDOW) {
        let window = WINDOW.min(count - sent);
        (0..window).try_for_each(|_| from.send(data).map(drop))?;
        (0..window).try_for_each(|_| to.recv(&mut [0]).map(drop)).context("forwarding has stopped")?;
    }
    Ok(())
}

/// Repeats `chore`, with pauses of a millisecond, for as long as `work` takes.
pub fn alongside(chore: impl FnMut() -> Result<()> + Send, work: impl FnOnce() -> Result<()>) -> Result<()> {
    repeating(Duration::from_millis(1), chore, work)
}

/// The source addresses of the frames that carry a protocol.
pub fn sources(frames: &[Vec<u8>], protocol: u8) -> Vec<IpAddr> {
    let tuples = frames.iter().filter_map(|frame| tuple_of(frame));
    tuples.filter(|tuple| tuple.protocol == protocol).map(|tuple| tuple.src_ip()).collect()
}

pub fn number(value: &Value) -> Result<u64> {
    value.as_u64().with_context(|| format!("{value} is not a count"))
}
