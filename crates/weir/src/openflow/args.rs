//! The OpenFlow options of `weir run`, and what they must satisfy before the switch starts.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use weir_openflow::agent;

use super::dialer::Dialer;
use super::endpoint::{Active, Passive};
use super::listener::Listener;
use super::tls::Credentials;
use crate::control::{FailMode, Instance};
use crate::load::{Loader, NamedSet, Sets};

const MAX_ENDPOINTS: usize = 16;

#[derive(clap::Args)]
#[command(next_help_heading = "OpenFlow")]
pub struct OpenFlowArgs {
    /// A controller to stay connected to: tcp:HOST[:PORT], ssl:HOST[:PORT] or unix:PATH
    #[arg(long, value_name = "TARGET")]
    controller: Vec<Active>,
    /// Take connections: ptcp:PORT[:ADDRESS], pssl:PORT[:ADDRESS] or punix:PATH. Without an address, on loopback
    #[arg(long, value_name = "TARGET")]
    listen: Vec<Passive>,
    /// The datapath id, in up to 16 hexadecimal digits [default: made from the machine's id and the switch's name]
    #[arg(long, value_name = "HEX", value_parser = parse_dpid)]
    dpid: Option<u64>,
    /// What the switch does while it has no controller
    #[arg(long, value_name = "MODE", default_value = "secure", requires = "controller")]
    fail_mode: FailMode,
    /// The most packet-ins that one port may cause in a second, or 0 for no limit
    #[arg(long, value_name = "N", default_value_t = weir_engine::Settings::default().packet_in_rate)]
    pub packet_in_rate: u32,
    /// Let flows that come over OpenFlow use a file of patterns, signatures or tuning by this name
    #[arg(long = "set", value_name = "NAME=PATH")]
    sets: Vec<NamedSet>,
    /// The switch's chain of certificates for ssl: and pssl:, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["openflow_key", "openflow_ca"])]
    openflow_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "openflow_cert")]
    openflow_key: Option<PathBuf>,
    /// The authorities, in PEM, of which one must have signed the certificate of each peer
    #[arg(long, value_name = "FILE", requires = "openflow_cert")]
    openflow_ca: Option<PathBuf>,
    /// The name that the certificates of ssl: controllers must have [default: each one's HOST]
    #[arg(long, value_name = "NAME", requires_all = ["controller", "openflow_cert"])]
    controller_name: Option<String>,
}

/// All that the thread starts with. The listeners are bound already.
pub struct Plan {
    pub settings: agent::Settings,
    pub dialers: Vec<Dialer>,
    /// The first is the switch's own socket.
    pub listeners: Vec<Listener>,
    pub fail_mode: FailMode,
    /// The switch has a flow file to fall back on.
    pub has_file: bool,
    pub sets: Sets,
}

/// Where a switch has its first rules from.
#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    Policy,
    FlowFile,
    Neither,
}

impl Plan {
    /// Whether the tables are to start empty, if there is no file.
    pub fn expects_controller(&self) -> bool {
        !self.dialers.is_empty() || self.listeners.len() > 1
    }
}

impl OpenFlowArgs {
    /// The caller has taken the switch's name.
    pub fn plan(&self, instance: &Instance, rules: Rules, loader: &Loader) -> Result<Plan> {
        ensure!(
            self.controller.len() + self.listen.len() <= MAX_ENDPOINTS,
            "more than {MAX_ENDPOINTS} OpenFlow targets"
        );
        if rules == Rules::Policy && (self.fail_mode == FailMode::Standalone || !self.sets.is_empty()) {
            let flag = if self.sets.is_empty() { "--fail-mode standalone" } else { "--set" };
            bail!("{flag} has no meaning with a policy, whose tables no controller can change");
        }
        let credentials = self.credentials()?;
        let tls = |target: &dyn std::fmt::Display| {
            let needs = || anyhow::anyhow!("{target} needs --openflow-cert, --openflow-key and --openflow-ca");
            credentials.as_ref().ok_or_else(needs)
        };
        let mut dialers = Vec::new();
        for (at, target) in self.controller.iter().enumerate() {
            ensure!(!self.controller[..at].contains(target), "--controller {target} is given twice");
            let client = match target {
                Active::Tcp { address, is_tls: true } => {
                    Some(tls(target)?.client(self.controller_name.as_deref().unwrap_or(address.host()))?)
                }
                _ => None,
            };
            dialers.push(Dialer::new(target.clone(), client));
        }
        let mut listeners = vec![Listener::bind(&Passive::Unix(instance.openflow_socket()?), None)?];
        for target in &self.listen {
            let server = matches!(target, Passive::Tcp { is_tls: true, .. }).then(|| tls(target)?.server());
            listeners.push(Listener::bind(target, server.transpose()?)?);
            Listener::warn_if_open(target);
        }
        let (name, read_only) = (instance.name()?, "the tables come from a policy: change that, and reload it");
        let dpid = self.dpid.unwrap_or_else(|| super::default_dpid(&name));
        Ok(Plan {
            settings: agent::Settings { dpid, name, read_only: (rules == Rules::Policy).then_some(read_only) },
            dialers,
            listeners,
            fail_mode: self.fail_mode,
            has_file: rules != Rules::Neither,
            sets: Sets::new(&self.sets, loader)?,
        })
    }

    fn credentials(&self) -> Result<Option<Credentials>> {
        let (Some(chain), Some(key), Some(authorities)) = (&self.openflow_cert, &self.openflow_key, &self.openflow_ca)
        else {
            return Ok(None);
        };
        let is_used = self.controller.iter().any(|target| matches!(target, Active::Tcp { is_tls: true, .. }))
            || self.listen.iter().any(|target| matches!(target, Passive::Tcp { is_tls: true, .. }));
        ensure!(is_used, "--openflow-cert is given, but no target begins with ssl: or pssl:, so nothing would use TLS");
        Credentials::read(chain, key, authorities).map(Some)
    }
}

fn parse_dpid(text: &str) -> Result<u64, &'static str> {
    let digits = text.strip_prefix("0x").unwrap_or(text).replace(':', "");
    let is_plain = digits.len() <= 16 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    u64::from_str_radix(&digits, 16).ok().filter(|_| is_plain).ok_or("a datapath id has 1 to 16 hexadecimal digits")
}
