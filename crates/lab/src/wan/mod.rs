//! A branch and a far site, joined by several links.
//!
//! ```text
//!  client ──── branch gateway ──┬── link 1 ──┬── far gateway ──── server
//!    eth0      lan0        wan1 ├── link 2 ──┤ wan1      lan0     eth0
//!                          wan2 └── …      ──┘ wan2
//! ```
//!
//! | | IPv4 | IPv6 | Gateway | Other end |
//! |---|---|---|---|---|
//! | The branch's subnet for link N | 10.1.N.0/24 | fd00:1:N::/64 | 1 | the client is 2 |
//! | The far subnet | 10.2.0.0/24 | fd00:2::/64 | 1 | the server is 2 |
//! | Link N | 198.18.N.0/24 | fd00:9:N::/64 | the far one is 1 | the branch's is 2 |
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! use weir_lab::wan::{Kind, Side, Transfer, Transport, Version, Wan};
//!
//! let wan = Wan::new(&[Kind::Tunnel, Kind::Direct])?;
//! let _weirs = [
//!     wan.start("target/release/weir", &wan.policy(Side::Branch).key("bfd", "10ms"), "")?,
//!     wan.start("target/release/weir", &wan.policy(Side::Far).key("bfd", "10ms"), "")?,
//! ];
//! let download = Transfer::download(wan.connect(Transport::Tcp, Version::V4)?);
//! wan.link(1).cut()?;
//! download.wait_for_more(1 << 20)?;
//! download.finish()?;
//! # Ok(()) }
//! ```

mod link;
mod linux;
mod observer;
mod policy;
mod trace;
mod transfer;
pub mod trial;

use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

use anyhow::{Result, ensure};
use socket2::Protocol;

pub use self::link::{Kind, Link, QUEUE};
pub use self::policy::Policy;
pub use self::trace::{STALL, Trace};
pub use self::transfer::{Arrival, Transfer};
use crate::traffic::Session;
use crate::{Lab, Namespace, Weir};

/// A gateway's policy, in its lab's directory.
pub const POLICY_FILE: &str = "weir.yaml";
/// The most subflows that Linux adds to a connection, on all its versions.
const MAX_SUBFLOWS: usize = 8;

pub struct Wan {
    pub client: Namespace,
    /// A gateway's namespace is its lab's `switch`.
    pub branch: Lab,
    pub far: Lab,
    pub server: Namespace,
    /// What the links run through.
    pub middle: Namespace,
    pub links: Vec<Link>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Branch,
    Far,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V4,
    V6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Mptcp,
}

/// One subnet of each IP version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subnet {
    /// The one for a link, by its number.
    Branch(u8),
    Far,
    Link(u8),
}

impl Wan {
    /// The links are numbered from 1, and are not shaped. The client has an address in the first link's subnet only.
    /// If a link has NAT, the far gateway is [a Linux router](Self::route_with_linux).
    pub fn new(kinds: &[Kind]) -> Result<Self> {
        ensure!((1..=MAX_SUBFLOWS).contains(&kinds.len()), "a lab has 1 to {MAX_SUBFLOWS} links");
        let (client, server, middle) = (prompt_namespace()?, prompt_namespace()?, Namespace::new()?);
        let (branch, far) = (Lab::around(prompt_namespace()?)?, Lab::around(prompt_namespace()?)?);
        middle.sysctl("net.ipv6.conf.default.disable_ipv6", "1")?;
        for (gateway, host, subnet) in [(&branch, &client, Subnet::Branch(1)), (&far, &server, Subnet::Far)] {
            gateway.switch.connect("lan0", host, "eth0")?;
            let lines = Version::BOTH.map(|version| {
                format!("{}route add {}\n", subnet.assignment(version, 2, "eth0"), subnet.default_route(version))
            });
            host.batch("ip", &lines.concat())?;
        }
        let gateways = [&branch.switch, &far.switch];
        let links = kinds.iter().zip(1..).map(|(&kind, number)| Link::lay(number, kind, gateways, &middle));
        let links = links.collect::<Result<_>>()?;
        let wan = Self { client, branch, far, server, middle, links };
        if kinds.contains(&Kind::Nat) {
            wan.route_with_linux(Side::Far)?;
        }
        Ok(wan)
    }

    /// By its number, from 1.
    pub fn link(&self, number: u8) -> &Link {
        &self.links[usize::from(number) - 1]
    }

    pub fn gateway(&self, side: Side) -> &Lab {
        match side {
            Side::Branch => &self.branch,
            Side::Far => &self.far,
        }
    }

    /// Limits every link to so many Mbit/s each way.
    pub fn shape(&self, mbits: u32) -> Result<()> {
        self.links.iter().try_for_each(|link| link.shape(mbits))
    }

    /// Gives the client an address and an MPTCP endpoint for each link, and lets both hosts use that many subflows.
    pub fn make_client_aware(&self) -> Result<()> {
        let limits = format!("mptcp limits set subflows {MAX_SUBFLOWS}\n");
        let mut lines = limits.clone();
        // The first subflow comes from the address that the client has already.
        for link in &self.links[1..] {
            for version in Version::BOTH {
                let subnet = Subnet::Branch(link.number);
                lines += &subnet.assignment(version, 2, "eth0");
                lines += &format!("mptcp endpoint add {} dev eth0 subflow\n", subnet.address(version, 2));
            }
        }
        self.client.batch("ip", &lines)?;
        self.server.batch("ip", &limits)
    }

    /// Lets both hosts' TCP time out after so many milliseconds more than a round trip. Linux's default is 200.
    pub fn set_least_timeout(&self, milliseconds: u32) -> Result<()> {
        for (host, subnet) in [(&self.client, Subnet::Branch(1)), (&self.server, Subnet::Far)] {
            let line = |version| format!("route change {} rto_min {milliseconds}ms\n", subnet.default_route(version));
            host.batch("ip", &Version::BOTH.map(line).concat())?;
        }
        Ok(())
    }

    /// Has both gateways' machines forget their neighbours on a link, as they do within a minute of silence.
    pub fn forget_neighbours(&self, link: u8) -> Result<()> {
        let line = format!("ip neighbour flush dev {}", self.link(link).interface());
        Side::BOTH.into_iter().try_for_each(|side| self.gateway(side).switch.run(&line).map(drop))
    }

    /// A policy that allows everything over all the links, for the caller to add to.
    pub fn policy(&self, side: Side) -> Policy {
        Policy::new(side, &self.links)
    }

    /// Writes a policy to its gateway's [`POLICY_FILE`].
    pub fn write(&self, policy: &Policy) -> Result<()> {
        self.gateway(policy.side).write(POLICY_FILE, policy.to_string()).map(drop)
    }

    /// Starts the gateway whose policy this is, with further options of `weir run`. Its links may not be up yet.
    pub fn start(&self, binary: impl AsRef<Path>, policy: &Policy, options: &str) -> Result<Weir> {
        self.write(policy)?;
        Weir::start(self.gateway(policy.side), binary, &format!("{POLICY_FILE} {options}"))
    }

    /// A connection from the client to a free port of the server.
    pub fn connect(&self, transport: Transport, version: Version) -> Result<Session> {
        self.connect_to(transport, version, 0)
    }

    pub fn connect_to(&self, transport: Transport, version: Version, port: u16) -> Result<Session> {
        let protocol = if transport == Transport::Mptcp { Protocol::MPTCP } else { Protocol::TCP };
        Session::open_with(&self.client, &self.server, (server_address(version), port).into(), protocol)
    }
}

pub fn server_address(version: Version) -> IpAddr {
    Subnet::Far.address(version, 2)
}

/// The one in a link's subnet.
pub fn client_address(link: u8, version: Version) -> IpAddr {
    Subnet::Branch(link).address(version, 2)
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Branch, Self::Far];

    fn other(self) -> Self {
        if self == Self::Branch { Self::Far } else { Self::Branch }
    }

    /// The end of its gateway's address on a link.
    fn host(self) -> u8 {
        if self == Self::Branch { 2 } else { 1 }
    }

    /// Those of its hosts.
    fn subnets(self, links: &[Link]) -> Vec<Subnet> {
        match self {
            Self::Branch => links.iter().map(|link| Subnet::Branch(link.number)).collect(),
            Self::Far => vec![Subnet::Far],
        }
    }
}

impl Version {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];
}

impl Subnet {
    pub fn address(self, version: Version, host: u8) -> IpAddr {
        let (ipv4, site, number) = match self {
            Self::Branch(number) => ([10, 1], 1, number),
            Self::Far => ([10, 2], 2, 0),
            Self::Link(number) => ([198, 18], 9, number),
        };
        match version {
            Version::V4 => [ipv4[0], ipv4[1], number, host].into(),
            Version::V6 => Ipv6Addr::new(0xfd00, site, number.into(), 0, 0, 0, 0, host.into()).into(),
        }
    }

    /// The address with the subnet's length. Host 0 gives the subnet itself.
    pub fn prefix(self, version: Version, host: u8) -> String {
        format!("{}/{}", self.address(version, host), if version == Version::V4 { 24 } else { 64 })
    }

    /// That of its host.
    fn default_route(self, version: Version) -> String {
        format!("default via {} src {}", self.address(version, 1), self.address(version, 2))
    }

    /// The line for `ip` that gives an interface this address.
    fn assignment(self, version: Version, host: u8, interface: &str) -> String {
        let flag = if version == Version::V6 { " nodad" } else { "" };
        format!("address add {} dev {interface}{flag}\n", self.prefix(version, host))
    }
}

/// One whose link-local addresses can be used at once.
fn prompt_namespace() -> Result<Namespace> {
    let namespace = Namespace::new()?;
    namespace.sysctl("net.ipv6.conf.default.accept_dad", "0")?;
    Ok(namespace)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::traffic::pings;
    use crate::wait_until;

    #[test]
    fn each_link_carries_a_subflow_and_can_be_cut() -> Result<()> {
        crate::needs_root!();
        let wan = Wan::new(&[Kind::Direct, Kind::Tunnel, Kind::Ipv6Tunnel])?;
        Side::BOTH.into_iter().try_for_each(|side| wan.route_with_linux(side))?;
        wan.shape(100)?;
        wan.make_client_aware()?;
        for version in Version::BOTH {
            let before = wan.links.iter().map(|link| link.bytes_to(Side::Branch)).collect::<Result<Vec<_>>>()?;
            let download = Transfer::download(wan.connect(Transport::Mptcp, version)?);
            for (link, before) in wan.links.iter().zip(before) {
                let is_used = || link.bytes_to(Side::Branch).is_ok_and(|bytes| bytes > before + 100_000);
                wait_until("each link is used", is_used)?;
            }
            assert_ne!(download.finish()?, 0);
        }
        let server = server_address(Version::V4);
        wan.link(1).cut()?;
        assert!(!pings(&wan.client, server));
        assert!(wan.branch.switch.run("ip link show wan1")?.contains("LOWER_UP"));
        wan.link(1).restore()?;
        crate::traffic::wait_for_ping(&wan.client, server)
    }
}
