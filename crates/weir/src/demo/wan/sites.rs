//! The lab of the WAN demo. examples/demo/wan.yaml has the same names and addresses.

use std::io;

use anyhow::{Context, Result};
use weir_lab::traffic::Session;
use weir_lab::wan::{Kind, Side, Transfer, Transport, Version, Wan};
use weir_lab::{Weir, output_of};

use crate::demo::Rules;

/// Of each link.
pub const MBITS: u32 = 100;

/// A way to the server, which the policy tells from the others by its port.
#[derive(Clone, Copy)]
pub struct Service(Transport, u16);

pub const PLAIN: Service = Service(Transport::Tcp, 80);
pub const AWARE: Service = Service(Transport::Mptcp, 443);
pub const PROXIED: Service = Service(Transport::Tcp, 873);
pub const TELNET: Service = Service(Transport::Tcp, 23);

pub struct Sites {
    branch: Weir,
    far: Weir,
    pub wan: Wan,
}

impl Sites {
    pub fn start(rules: &Rules) -> Result<Self> {
        let (wan, binary) = (Wan::new(&[Kind::Tunnel; 3])?, std::env::current_exe()?);
        wan.shape(MBITS)?;
        wan.make_client_aware()?;
        let far = wan.policy(Side::Far).key("bfd", "10ms").key("damping", "{ most: 4s }").proxy();
        let far = wan.start(&binary, &far, "")?;
        let branch = Weir::start_with(&wan.branch, &binary, |command| _ = command.arg(rules.path()))?;
        Ok(Self { branch, far, wan })
    }

    /// Until both gateways say that every link is `up`, `down` or `damped`.
    pub fn wait_for_links(&self, state: &str) -> Result<()> {
        let wait = |weir| self.wan.links.iter().try_for_each(|link| link.wait_for(weir, state));
        [&self.branch, &self.far].into_iter().try_for_each(wait)
    }

    /// On a busy machine BFD may take every link for dead for a moment, so it tries a second time.
    pub fn connect(&self, service: Service) -> Result<Session> {
        self.connect_once(service).or_else(|_| self.wait_for_links("up").and_then(|()| self.connect_once(service)))
    }

    pub fn connect_once(&self, Service(transport, port): Service) -> Result<Session> {
        self.wan.connect_to(transport, Version::V4, port).with_context(|| format!("cannot connect to port {port}"))
    }

    /// Whether the client is told at once that it cannot connect.
    pub fn is_refused(&self, service: Service) -> bool {
        let cause = self.connect_once(service).err().and_then(|error| error.downcast::<io::Error>().ok());
        cause.is_some_and(|cause| {
            use io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
            matches!(cause.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable)
        })
    }

    /// It begins once all links are up.
    pub fn download(&self, service: Service) -> Result<Transfer> {
        self.wait_for_links("up")?;
        Ok(Transfer::download(self.connect(service)?))
    }

    /// What the branch's `weir wan status` prints.
    pub fn status(&self) -> Result<String> {
        output_of(&mut self.branch.command("wan status"))
    }
}
