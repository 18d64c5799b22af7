//! The portal's options, and what they must satisfy before it listens.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use ipnet::IpNet;
use weir_controller::portal::Throttle;

use super::Portal;
use super::passwords::Doorman;
use crate::api::{Annex, acceptor, bind_all, parse_address};
use crate::controller::steward::Steward;
use crate::output::note;

/// Of one user: so many at once, and then one a minute.
const REQUESTS: u64 = 30;

#[derive(clap::Args)]
#[command(next_help_heading = "Portal")]
pub struct PortalArgs {
    /// Serve the portal: PORT on loopback, or ADDRESS:PORT
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    portal: Vec<SocketAddr>,
    /// Speak TLS, with this chain of certificates in PEM. Needed beyond loopback, unless there is a proxy
    #[arg(long, value_name = "FILE", requires_all = ["portal", "portal_key"])]
    portal_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "portal_cert")]
    portal_key: Option<PathBuf>,
    /// Serve only reverse proxies at these addresses or prefixes, and believe their X-Forwarded-User, -Groups and -For
    #[arg(long, value_name = "NET,…", value_delimiter = ',', requires = "portal", value_parser = parse_proxy)]
    portal_proxy: Vec<IpNet>,
}

impl PortalArgs {
    /// None without `--portal`.
    pub fn listen(&self, steward: &Arc<Steward>) -> Result<Option<Annex>> {
        if self.portal.is_empty() {
            return Ok(None);
        }
        let tls = self.portal_cert.as_deref().zip(self.portal_key.as_deref()).map(acceptor).transpose()?;
        let (has_tls, proxies) = (tls.is_some(), self.portal_proxy.clone());
        let exposed = self.portal.iter().find(|it| !it.ip().to_canonical().is_loopback());
        if let Some(address) = exposed.filter(|_| !has_tls && proxies.is_empty()) {
            bail!("--portal {address} is beyond loopback: give --portal-cert and --portal-key, or --portal-proxy");
        }
        let listeners = bind_all(&self.portal)?;
        for listener in &listeners {
            note(format_args!("the portal is at http{}://{}/", if has_tls { "s" } else { "" }, listener.local_addr()?));
        }
        let requests = Mutex::new(Throttle::new(REQUESTS, 60));
        let portal = Portal { steward: Arc::clone(steward), proxies, has_tls, doorman: Doorman::new()?, requests };
        Ok(Some(Annex { listeners, tls, routes: portal.router(), proxies: self.portal_proxy.clone() }))
    }
}

fn parse_proxy(text: &str) -> Result<IpNet, &'static str> {
    match text.parse::<IpAddr>().map(|address| address.to_canonical().into()).or_else(|_| text.parse::<IpNet>()) {
        Ok(net) if net.prefix_len() == 0 => Err("anybody could then claim to be any user"),
        net => net.map_err(|_| "expected an address or a prefix"),
    }
}
