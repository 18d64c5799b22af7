//! The API on TCP: its options, and what they must satisfy before anything listens.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use weir_datapath::privileges::{LOW_PORTS, needing};

use super::tokens::Tokens;
use crate::output::note;
use crate::pem;

#[derive(clap::Args)]
#[command(next_help_heading = "HTTP API")]
pub struct ApiArgs {
    /// Also serve the API on TCP: PORT on loopback, or ADDRESS:PORT. Clients there need a token
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    api: Vec<SocketAddr>,
    /// The token that may look but not change. A file that does not exist is made [default: in the --state-dir, or
    /// else beside the socket]
    #[arg(long, value_name = "FILE", requires = "api")]
    api_read_token: Option<PathBuf>,
    /// The token that may do everything. A file that does not exist is made [default: there is none]
    #[arg(long, value_name = "FILE", requires = "api")]
    api_admin_token: Option<PathBuf>,
    /// Speak TLS, with this chain of certificates in PEM. Needed beyond loopback
    #[arg(long, value_name = "FILE", requires_all = ["api", "api_key"])]
    api_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "api_cert")]
    api_key: Option<PathBuf>,
}

/// What stands between TCP and the routes.
pub struct Guard {
    pub tokens: Tokens,
    pub tls: Option<TlsAcceptor>,
}

impl ApiArgs {
    /// None without `--api`.
    pub fn listen(&self, default_read_token: &Path) -> Result<Option<(Vec<TcpListener>, Guard)>> {
        if self.api.is_empty() {
            return Ok(None);
        }
        let tls = self.api_cert.as_deref().zip(self.api_key.as_deref()).map(acceptor).transpose()?;
        if let (None, Some(address)) = (&tls, self.api.iter().find(|it| !it.ip().to_canonical().is_loopback())) {
            bail!("--api {address} is beyond loopback, so it needs TLS: give --api-cert and --api-key");
        }
        let listeners = bind_all(&self.api)?;
        let read_token = self.api_read_token.as_deref().unwrap_or(default_read_token);
        let tokens = Tokens::load(read_token, self.api_admin_token.as_deref())?;
        for listener in &listeners {
            let (scheme, address) = (if tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
            note(format_args!("the API is at {scheme}://{address} and its read token in {read_token:?}"));
            note(format_args!("to watch the switch, open {scheme}://{address}/ in a browser and paste that token"));
        }
        Ok(Some((listeners, Guard { tokens, tls })))
    }
}

pub fn acceptor((chain, key): (&Path, &Path)) -> Result<TlsAcceptor> {
    let config = ServerConfig::builder_with_provider(pem::provider()).with_safe_default_protocol_versions()?;
    let mut config = config.with_no_client_auth().with_cert_resolver(pem::identity(chain, key)?);
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let loopback = port.parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    loopback.or_else(|_| text.parse()).map_err(|_| "expected a port, or an address such as 10.0.0.1:8443 or [::]:8443")
}

pub fn bind_all(addresses: &[SocketAddr]) -> Result<Vec<TcpListener>> {
    let bind = |address| {
        TcpListener::bind(address).map_err(needing(LOW_PORTS)).with_context(|| format!("cannot listen on {address}"))
    };
    addresses.iter().map(bind).collect()
}
