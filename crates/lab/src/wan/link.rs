//! One link: a cable from each gateway to a bridge in the middle, where it is shaped, counted and cut.
//!
//! The bridge learns nothing, so it floods every frame. A port that takes no floods is therefore silent, and keeps its
//! carrier.

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use socket2::{Domain, Socket, Type};

use super::{Side, Subnet, Version};
use crate::{Namespace, Weir, wait_until};

/// How long a frame may wait for a shaped link. With less, BBR loses many packets.
pub const QUEUE: Duration = Duration::from_millis(20);
/// The bytes that a shaped link lets through at once. With more, BBR takes it for a faster one, and overfills its queue.
const BURST: u32 = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// VXLAN over IPv4, with the link's number as its key. It carries both IP versions.
    Tunnel,
    /// The same over IPv6.
    Ipv6Tunnel,
    Direct,
    Nat,
}

pub struct Link {
    pub number: u8,
    pub kind: Kind,
    middle: Namespace,
    /// These belong to the middle, so they can be used without entering it.
    netlink: Socket,
    counters: File,
}

impl Kind {
    /// That of a tunnel's outer packets.
    pub(super) fn outer_version(self) -> Option<Version> {
        match self {
            Self::Tunnel => Some(Version::V4),
            Self::Ipv6Tunnel => Some(Version::V6),
            Self::Direct | Self::Nat => None,
        }
    }
}

impl Link {
    pub(super) fn lay(number: u8, kind: Kind, gateways: [&Namespace; 2], middle: &Namespace) -> Result<Self> {
        let open = || {
            let netlink = Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, None)?;
            anyhow::Ok((netlink, File::open("/proc/thread-self/net/dev")?))
        };
        let (netlink, counters) = middle.enter(open)??;
        let link = Self { number, kind, middle: middle.clone(), netlink, counters };
        let interface = link.interface();
        let mut lines = format!("link add bridge{number} up type bridge mcast_snooping 0\n");
        for (side, gateway) in Side::BOTH.into_iter().zip(gateways) {
            let (port, far_end) = (link.port(side), format!("name {interface} netns {}", gateway.path()));
            lines += &format!("link add {port} up master bridge{number} type veth peer {far_end}\n");
            lines += &format!("link set {port} type bridge_slave learning off\n");
        }
        middle.batch("ip", &lines)?;
        for (side, gateway) in Side::BOTH.into_iter().zip(gateways) {
            // The machine's own stack carries a tunnel.
            let address = kind.outer_version().map(|outer| link.subnet().assignment(outer, side.host(), &interface));
            gateway.batch("ip", &format!("link set {interface} up\n{}", address.unwrap_or_default()))?;
        }
        Ok(link)
    }

    /// In both policies.
    pub fn name(&self) -> String {
        format!("link{}", self.number)
    }

    /// In both gateways.
    pub fn interface(&self) -> String {
        format!("wan{}", self.number)
    }

    /// The interface of the middle that faces a gateway. What it receives is what that gateway sent.
    pub fn port(&self, side: Side) -> String {
        format!("{}{}", if side == Side::Branch { "branch" } else { "far" }, self.number)
    }

    /// A gateway's address on it, which is the outer one if it is a tunnel.
    pub fn address(&self, side: Side, version: Version) -> IpAddr {
        self.subnet().address(version, side.host())
    }

    pub(super) fn subnet(&self) -> Subnet {
        Subnet::Link(self.number)
    }

    /// Limits it to so many Mbit/s of Ethernet frames each way, with a queue of [`QUEUE`].
    pub fn shape(&self, mbits: u32) -> Result<()> {
        let shaper = format!("root tbf rate {mbits}mbit burst {BURST} latency {}ms", QUEUE.as_millis());
        let lines = Side::BOTH.map(|side| format!("qdisc replace dev {} {shaper}\n", self.port(side)));
        self.middle.batch("tc", &lines.concat())
    }

    /// From now on it loses every frame, and both gateways keep their carrier. What is in its queue still arrives.
    pub fn cut(&self) -> Result<()> {
        Side::BOTH.into_iter().try_for_each(|side| self.cut_toward(side))
    }

    /// The same in one direction.
    pub fn cut_toward(&self, side: Side) -> Result<()> {
        self.set_flooding(side, false)
    }

    pub fn restore(&self) -> Result<()> {
        Side::BOTH.into_iter().try_for_each(|side| self.set_flooding(side, true))
    }

    /// What it has delivered to a gateway. A large segment's headers count once.
    pub fn bytes_to(&self, side: Side) -> Result<u64> {
        const SENT_BYTES: usize = 8;
        let (mut text, mut part) = (Vec::new(), [0; 8192]);
        while let length @ 1.. = self.counters.read_at(&mut part, text.len() as u64)? {
            text.extend(&part[..length]);
        }
        let (text, label) = (String::from_utf8(text)?, format!("{}:", self.port(side)));
        let counters = text.lines().find_map(|line| line.trim_start().strip_prefix(&label));
        Ok(counters.and_then(|line| line.split_whitespace().nth(SENT_BYTES)).context("the link is gone")?.parse()?)
    }

    /// What `weir wan status` says of it.
    pub fn status(&self, weir: &Weir) -> Result<Value> {
        let status = weir.ask("wan status")?;
        let link = status["links"].as_array().into_iter().flatten().find(|link| link["name"] == self.name());
        link.cloned().with_context(|| format!("{} is not in {status}", self.name()))
    }

    /// Waits until a gateway says that it is `up`, `down` or `damped`.
    pub fn wait_for(&self, weir: &Weir, state: &str) -> Result<()> {
        let is_so = || self.status(weir).is_ok_and(|link| link["state"] == state);
        wait_until(&format!("{} is {state}", self.name()), is_so).with_context(|| {
            format!("its status is {:?}, and weir printed: {}", self.status(weir), weir.process.output())
        })
    }

    /// What `ip link set … type bridge_slave flood …` does, without the time that a process takes to start.
    fn set_flooding(&self, side: Side, floods: bool) -> Result<()> {
        const UNICAST_MULTICAST_BROADCAST: [u16; 3] = [9, 27, 30];
        const SLAVE_DATA: u16 = 5;
        const INTERFACE_HEADER: [u8; 16] = [0; 16];
        let flags = UNICAST_MULTICAST_BROADCAST.map(|kind| attribute(kind, &[floods.into()])).concat();
        let name = attribute(libc::IFLA_IFNAME, format!("{}\0", self.port(side)).as_bytes());
        let body =
            [&INTERFACE_HEADER[..], &name, &attribute(libc::IFLA_LINKINFO, &attribute(SLAVE_DATA, &flags))].concat();
        let length = (size_of::<libc::nlmsghdr>() + body.len()) as u32;
        let kind = [libc::RTM_NEWLINK, (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16].map(u16::to_ne_bytes).concat();
        self.netlink.send(&[&length.to_ne_bytes()[..], &kind, &[0; 8], &body].concat())?;
        let mut answer = [0; size_of::<libc::nlmsghdr>() + size_of::<i32>()];
        (&self.netlink).read_exact(&mut answer)?;
        let [.., a, b, c, d] = answer;
        let error = -i32::from_ne_bytes([a, b, c, d]);
        ensure!(error == 0, "cannot change {}: {}", self.name(), std::io::Error::from_raw_os_error(error));
        Ok(())
    }
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
