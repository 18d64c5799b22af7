//! TLS in which both ends prove who they are.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::sign::SingleCertAndKey;
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, ClientConnection, RootCertStore, ServerConfig};

use crate::pem;

pub struct Credentials {
    identity: Arc<SingleCertAndKey>,
    authorities: Arc<RootCertStore>,
}

pub struct Client {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Credentials {
    pub fn read(chain: &Path, key: &Path, authorities: &Path) -> Result<Self> {
        Ok(Self { authorities: Arc::new(pem::authorities(authorities)?), identity: pem::identity(chain, key)? })
    }

    /// `name` is what the controller's certificate must say.
    pub fn client(&self, name: &str) -> Result<Client> {
        let name =
            ServerName::try_from(name.to_owned()).with_context(|| format!("no certificate can name {name:?}"))?;
        let config = ClientConfig::builder_with_provider(pem::provider()).with_safe_default_protocol_versions()?;
        let config = config.with_root_certificates(Arc::clone(&self.authorities));
        Ok(Client { config: Arc::new(config.with_client_cert_resolver(self.identity.clone())), name })
    }

    pub fn server(&self) -> Result<Arc<ServerConfig>> {
        let verifier = WebPkiClientVerifier::builder_with_provider(Arc::clone(&self.authorities), pem::provider());
        let config = ServerConfig::builder_with_provider(pem::provider()).with_safe_default_protocol_versions()?;
        Ok(Arc::new(config.with_client_cert_verifier(verifier.build()?).with_cert_resolver(self.identity.clone())))
    }
}

impl Client {
    pub fn begin(&self) -> Result<rustls::Connection, rustls::Error> {
        Ok(ClientConnection::new(Arc::clone(&self.config), self.name.clone())?.into())
    }
}

/// Whether that is among its subject's alternative names.
pub fn has_name(certificate: &CertificateDer, name: &str) -> bool {
    let parsed = ParsedCertificate::try_from(certificate).ok().zip(ServerName::try_from(name).ok());
    parsed.is_some_and(|(certificate, name)| rustls::client::verify_server_name(&certificate, &name).is_ok())
}

/// What has gone wrong, in words that say what to change.
pub fn explain(error: &rustls::Error) -> String {
    use CertificateError::*;
    match error {
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "its certificate is refused: no authority in --openflow-ca has signed it".into()
        }
        rustls::Error::InvalidCertificate(cause @ (NotValidForName | NotValidForNameContext { .. })) => {
            format!("its certificate is refused: {cause}; --controller-name can give another name")
        }
        rustls::Error::InvalidCertificate(cause) => format!("its certificate is refused: {cause}"),
        rustls::Error::NoCertificatesPresented => "it has shown no certificate".into(),
        rustls::Error::AlertReceived(alert) => format!("it has refused this end, with the TLS alert {alert:?}"),
        rustls::Error::InvalidMessage(_) => "it does not speak TLS".into(),
        other => format!("TLS: {other}"),
    }
}
