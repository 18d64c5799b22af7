//! Where a controller waits for switches.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::openflow::{Credentials, Listener, Passive};

const MAX_LISTENERS: usize = 16;
/// All switches call at once when a controller starts.
const BACKLOG: i32 = weir_policy::MAX_SWITCHES as i32;

#[derive(clap::Args)]
#[command(next_help_heading = "OpenFlow")]
pub struct ListenArgs {
    /// Where switches call: ptcp:PORT[:ADDRESS], pssl:PORT[:ADDRESS] or punix:PATH. Without an address, on loopback
    #[arg(long, value_name = "TARGET", default_value = "ptcp:6653")]
    listen: Vec<Passive>,
    /// The controller's chain of certificates for pssl:, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["openflow_key", "openflow_ca"])]
    openflow_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "openflow_cert")]
    openflow_key: Option<PathBuf>,
    /// The authorities that sign the switches' certificates, in PEM. A certificate must have its switch's name
    #[arg(long, value_name = "FILE", requires = "openflow_cert")]
    openflow_ca: Option<PathBuf>,
}

impl ListenArgs {
    pub fn bind(&self) -> Result<Vec<Listener>> {
        ensure!(self.listen.len() <= MAX_LISTENERS, "more than {MAX_LISTENERS} of --listen");
        let is_tls = |target: &Passive| matches!(target, Passive::Tcp { is_tls: true, .. });
        let files = self.openflow_cert.as_ref().zip(self.openflow_key.as_ref()).zip(self.openflow_ca.as_ref());
        ensure!(
            files.is_none() || self.listen.iter().any(is_tls),
            "--openflow-cert is given, but no --listen begins with pssl:, so nothing would use TLS"
        );
        let server = files.map(|((chain, key), ca)| Credentials::read(chain, key, ca)?.server()).transpose()?;
        let bind = |target: &Passive| {
            let needs = || format!("{target} needs --openflow-cert, --openflow-key and --openflow-ca");
            let listener =
                Listener::bind(target, is_tls(target).then(|| server.clone().with_context(needs)).transpose()?)?;
            listener.socket.listen(BACKLOG)?;
            Listener::warn_if_open(target);
            Ok(listener)
        };
        self.listen.iter().map(bind).collect()
    }
}
