//! The store's own records: its version, the last generation, and the policy in force.

use std::fmt;

use anyhow::{Context, Result, ensure};
use ring::digest::{SHA256, digest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::term::Term;
use crate::controller::store::{Store, Write};

const VERSION: u64 = 1;
/// What the keys of the controller's parts are put under.
pub const FABRIC: &str = "fabric/";
const META: &str = "meta/";
const POLICY: &str = "policy/";
const PIECE_BYTES: usize = 512 << 10;
const MAX_POLICY_BYTES: usize = 32 << 20;

pub struct Meta {
    /// None in a store that no master has used.
    pub generation: Option<u64>,
    pub policy: Option<PolicyHead>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct PolicyHead {
    pub sha256: String,
    /// The controller that has put it there.
    pub by: String,
}

/// The error for a store of a later format.
#[derive(Debug)]
pub struct Newer(u64);

impl Meta {
    pub fn read(store: &dyn Store) -> Result<Self> {
        fn field<T: DeserializeOwned>(all: &weir_controller::Stored, name: &str) -> Result<Option<T>> {
            let value = all.get(&format!("{META}{name}")).map(|value| serde_json::from_slice(value));
            value.transpose().with_context(|| format!("the store's record {META}{name} is damaged"))
        }
        let all = store.read(META)?;
        let version = field(&all, "format")?.unwrap_or(VERSION);
        ensure!(version <= VERSION, Newer(version));
        Ok(Self { generation: field(&all, "generation")?, policy: field(&all, "policy")? })
    }
}

fn record(name: &str, value: &impl Serialize) -> Write {
    (format!("{META}{name}"), serde_json::to_vec(value).ok())
}

pub fn write_generation(term: &Term, generation: u64) -> Result<()> {
    term.write(&[record("format", &VERSION), record("generation", &generation)])
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    digest(&SHA256, bytes.as_ref()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn read_policy(store: &dyn Store, head: &PolicyHead) -> Result<String> {
    let text: Vec<u8> = store.read(&format!("{POLICY}{}/", head.sha256))?.into_values().flatten().collect();
    ensure!(sha256(&text) == head.sha256, "its text is not all there");
    Ok(String::from_utf8(text)?)
}

/// The pieces go first and the old ones last, so that the head always names a whole text.
pub fn write_policy(store: &dyn Store, term: &Term, text: &str, by: &str) -> Result<()> {
    ensure!(text.len() <= MAX_POLICY_BYTES, "the store takes a policy of at most {} MiB", MAX_POLICY_BYTES >> 20);
    let head = PolicyHead { sha256: sha256(text), by: by.into() };
    let own = format!("{POLICY}{}/", head.sha256);
    let pieces = text.as_bytes().chunks(PIECE_BYTES).enumerate();
    let pieces = pieces.map(|(nth, piece)| (format!("{own}{nth:04}"), Some(piece.to_vec())));
    let old = store.read(POLICY)?.into_keys().filter(|key| !key.starts_with(&own)).map(|key| (key, None));
    term.write_all(&Vec::from_iter(pieces.chain([record("policy", &head)]).chain(old)))
}

impl fmt::Display for Newer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "the store has format {}, from a newer weir, and this one reads format {VERSION}", self.0)
    }
}

impl std::error::Error for Newer {}
