//! Certificates and keys in files.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::files::read_secret;

pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "it lacks a post-quantum key exchange, but the other provider is a large C library")]
    Arc::new(tokio_rustls::rustls::crypto::ring::default_provider())
}

/// At least one.
fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = || {
        let all = CertificateDer::pem_slice_iter(&crate::load::read_regular(path)?).collect::<Result<Vec<_>, _>>()?;
        ensure!(!all.is_empty(), "it has none in PEM");
        Ok(all)
    };
    read().with_context(|| format!("cannot use the certificates in {path:?}"))
}

/// Those of which one must have signed the other end's certificate.
pub fn authorities(path: &Path) -> Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    for certificate in certificates(path)? {
        store.add(certificate).with_context(|| format!("cannot use the certificates in {path:?}"))?;
    }
    Ok(store)
}

/// What one end shows to the other.
pub fn identity(chain: &Path, key: &Path) -> Result<Arc<SingleCertAndKey>> {
    let certificates = certificates(chain)?;
    let parse = |pem: Vec<u8>| PrivateKeyDer::from_pem_slice(&pem).ok().context("it has no unencrypted key in PEM");
    let secret = read_secret(key).and_then(parse).with_context(|| format!("cannot use the key in {key:?}"))?;
    let pair = CertifiedKey::from_der(certificates, secret, &provider());
    Ok(Arc::new(
        pair.with_context(|| format!("cannot use the key in {key:?} with the certificate in {chain:?}"))?.into(),
    ))
}
