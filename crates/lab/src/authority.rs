//! A throwaway certificate authority, made with the `openssl` command, and TLS under its certificates.

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::controller::Channel;
use crate::{Lab, output_of};

/// It and each of its subjects have a `NAME.pem` and a `NAME.key` in the lab's directory.
pub struct Authority {
    directory: PathBuf,
    name: &'static str,
}

impl Authority {
    pub fn new(lab: &Lab, name: &'static str) -> Result<Self> {
        let authority = Self { directory: lab.directory().into(), name };
        authority.request(name, "").map(|()| authority)
    }

    /// `alias` is such as `IP:127.0.0.1` or `DNS:c0.example`.
    pub fn issue(&self, subject: &str, alias: &str) -> Result<()> {
        let extensions = format!("-addext basicConstraints=CA:FALSE -addext subjectAltName={alias}");
        self.request(subject, &format!("-CA {0}.pem -CAkey {0}.key {extensions}", self.name))
    }

    /// Serves as `subject`, to clients that this authority has signed for.
    pub fn serve(&self, subject: &str, stream: TcpStream) -> Result<impl Channel + use<>> {
        let file = |name: &str, ending| self.directory.join(name).with_extension(ending);
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(file(self.name, "pem"))?)?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?;
        let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let config = config.with_client_cert_verifier(verifier).with_single_cert(
            vec![CertificateDer::from_pem_file(file(subject, "pem"))?],
            PrivateKeyDer::from_pem_file(file(subject, "key"))?,
        )?;
        Ok(StreamOwned::new(ServerConnection::new(config.into())?, stream))
    }

    fn request(&self, name: &str, options: &str) -> Result<()> {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let line = format!("req -x509 {key} -subj /CN={name} -keyout {name}.key -out {name}.pem {options}");
        output_of(Command::new("openssl").args(line.split_whitespace()).current_dir(&self.directory)).map(drop)
    }
}

fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "it is the provider that the switch has")]
    Arc::new(tokio_rustls::rustls::crypto::ring::default_provider())
}
