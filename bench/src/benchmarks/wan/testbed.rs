//! The lab, set up for one way of using its links.

use anyhow::{Context, Result, ensure};
use weir_lab::Weir;
use weir_lab::wan::{Kind, Side, Transfer, Transport, Version, Wan};

use crate::rig::Rig;

/// Of each link.
pub const MBITS: u32 = 100;
/// In milliseconds.
const SHORT_TIMEOUT: u32 = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mechanism {
    /// Plain TCP on the first link that is up.
    Handoff,
    /// The hosts' own MPTCP, with an address for each link.
    Aware,
    /// The same, on hosts whose TCP times out sooner.
    AwareAndPrompt,
    Proxy,
    /// The hosts of `Aware` with the kernel as both gateways, which notices no failure.
    Linux,
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub mechanism: Mechanism,
    pub kind: Kind,
    /// In milliseconds.
    pub bfd: u32,
}

pub struct Testbed {
    weirs: Vec<Weir>,
    pub wan: Wan,
    mechanism: Mechanism,
}

impl Mechanism {
    pub fn name(self) -> String {
        match self {
            Self::Handoff => "Handoff".into(),
            Self::Aware => "WAN-aware".into(),
            Self::AwareAndPrompt => format!("WAN-aware, rto_min {SHORT_TIMEOUT} ms"),
            Self::Proxy => "Proxy".into(),
            Self::Linux => "Linux routers".into(),
        }
    }

    fn transport(self) -> Transport {
        if matches!(self, Self::Handoff | Self::Proxy) { Transport::Tcp } else { Transport::Mptcp }
    }
}

impl Setup {
    pub const USUAL_BFD: u32 = 10;

    /// On tunnels, with the usual BFD.
    pub const fn of(mechanism: Mechanism) -> Self {
        Self { mechanism, kind: Kind::Tunnel, bfd: Self::USUAL_BFD }
    }

    /// It tells only what is not usual.
    pub fn name(self) -> String {
        let links = if self.kind == Kind::Direct { ", direct links" } else { "" };
        let bfd = if self.bfd == Self::USUAL_BFD { String::new() } else { format!(", BFD {} ms", self.bfd) };
        format!("{}{links}{bfd}", self.mechanism.name())
    }

    /// With this many links.
    pub fn start(self, rig: &Rig, links: usize) -> Result<Testbed> {
        let (wan, mut weirs) = (Wan::new(&vec![self.kind; links])?, Vec::new());
        wan.shape(MBITS)?;
        if self.mechanism.transport() == Transport::Mptcp {
            wan.make_client_aware()?;
        }
        if self.mechanism == Mechanism::AwareAndPrompt {
            wan.set_least_timeout(SHORT_TIMEOUT)?;
        }
        for side in Side::BOTH {
            let policy = wan.policy(side).key("bfd", &format!("{}ms", self.bfd));
            match self.mechanism {
                Mechanism::Linux => wan.route_with_linux(side)?,
                Mechanism::Proxy => {
                    weirs.push(wan.start(&rig.weir.path, &policy.proxy().key("handoff", "proxy"), "")?)
                }
                _ => weirs.push(wan.start(&rig.weir.path, &policy, "")?),
            }
        }
        Ok(Testbed { weirs, wan, mechanism: self.mechanism })
    }
}

impl Testbed {
    /// It begins once all links are up. A false alarm may refuse it just then, so it is tried twice.
    pub fn download(&self) -> Result<Transfer> {
        let connect = || {
            self.weirs
                .iter()
                .try_for_each(|weir| self.wan.links.iter().try_for_each(|link| link.wait_for(weir, "up")))?;
            self.wan.connect(self.mechanism.transport(), Version::V4)
        };
        connect().or_else(|_| connect()).map(Transfer::download).context("cannot start a download")
    }

    /// Says so if a gateway took one of these links for dead, since the figures then hold that too.
    pub fn note_false_alarms(&self, healthy: impl IntoIterator<Item = u8>) -> Result<()> {
        for link in healthy.into_iter().map(|number| self.wan.link(number)) {
            for weir in &self.weirs {
                let failures = &link.status(weir)?["failures"];
                ensure!(failures.is_u64(), "weir does not count the failures of {}", link.name());
                if *failures != 0 {
                    eprintln!("wan: {}: {} was taken for dead {failures} times", self.mechanism.name(), link.name());
                }
            }
        }
        Ok(())
    }
}
