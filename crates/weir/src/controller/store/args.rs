//! The options that choose a store.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::Store;
use super::embedded::Embedded;
use super::etcd::{Endpoint, Etcd};
use crate::state::StateDir;

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub struct StoreArgs {
    /// Where the embedded store is. With --etcd, an empty etcd is first filled from it [default: /var/lib/weir/NAME]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Share the store with other controllers in etcd, whose members are at these URLs
    #[arg(long, value_name = "URL,…", value_delimiter = ',')]
    etcd: Vec<Endpoint>,
    /// What all keys in etcd begin with. Each fabric needs its own
    #[arg(long, value_name = "TEXT", default_value = "weir/", requires = "etcd", value_parser = parse_prefix)]
    etcd_prefix: String,
    /// The authorities that sign etcd's certificates, in PEM. Needed for https
    #[arg(long, value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,
    /// The chain of certificates that this controller shows to etcd, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["etcd_ca", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
}

pub struct Opened {
    pub store: Box<dyn Store>,
    pub is_shared: bool,
    /// The embedded store of earlier runs, beside a shared one.
    pub seed: Option<Box<dyn Store>>,
    pub directory: StateDir,
}

impl StoreArgs {
    /// `name` is the controller's.
    pub fn open(&self, name: &str) -> Result<Opened> {
        let identity = self.etcd_cert.as_deref().zip(self.etcd_key.as_deref());
        let etcd = || Etcd::new(&self.etcd, &self.etcd_prefix, self.etcd_ca.as_deref(), identity);
        let etcd = (!self.etcd.is_empty()).then(etcd).transpose()?;
        let directory = match &self.state_dir {
            Some(path) => StateDir::open(path)?,
            None => StateDir::open(&default_directory(name)).context("give --state-dir")?,
        };
        let file = directory.store_file();
        let embedded = || Embedded::open(&file).map(|store| Box::new(store) as Box<dyn Store>);
        let Some(etcd) = etcd else {
            return Ok(Opened { store: embedded()?, is_shared: false, seed: None, directory });
        };
        // A store that was long forgotten must not bring its users back, so it has to be named.
        let seed = (self.state_dir.is_some() && file.exists()).then(embedded).transpose()?;
        Ok(Opened { store: Box::new(etcd), is_shared: true, seed, directory })
    }
}

/// Where the sockets have been moved, the same name can be another controller's.
fn default_directory(name: &str) -> PathBuf {
    match crate::control::moved_run_dir() {
        Some(path) => path.join(format!("{name}.state")),
        None => PathBuf::from("/var/lib/weir").join(name),
    }
}

fn parse_prefix(text: &str) -> Result<String> {
    let is_plain = text.len() <= 128 && text.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_plain && text.ends_with('/'), "expected up to 128 characters without blanks, of which the last is /");
    Ok(text.into())
}
