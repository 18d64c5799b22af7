//! Compiles lists of literals, or takes them from a cache.
//!
//! An entry is the format's name and version, a SHA-256 of the key and the rest, and each database behind its length.

use sha2::{Digest, Sha256};
use weir_protocols::hex;

use crate::Cache;
use crate::hyperscan::{Database, Literal};

const FORMAT: &[u8] = b"weir prefilter 1\n";

pub fn compile(lists: &[&[Literal]], cache: &mut dyn Cache) -> Result<Vec<Database>, String> {
    if lists.is_empty() {
        return Ok(Vec::new());
    }
    let key = key(lists);
    if let Some(databases) =
        cache.get(&key).and_then(|entry| restore(&key, &entry)).filter(|found| found.len() == lists.len())
    {
        return Ok(databases);
    }
    let databases = lists.iter().map(|literals| Database::for_blocks(literals)).collect::<Result<Vec<_>, _>>()?;
    if let Some(entry) = save(&key, &databases) {
        cache.put(&key, &entry);
    }
    Ok(databases)
}

fn key(lists: &[&[Literal]]) -> String {
    let mut hash = Sha256::new().chain_update(FORMAT);
    for literals in lists {
        hash.update((literals.len() as u64).to_le_bytes());
        for literal in *literals {
            hash.update([literal.bytes.len() as u8, literal.is_caseless.into()]);
            hash.update(literal.bytes);
        }
    }
    format!("prefilter-{}", hex::encode(&hash.finalize()[..16], ""))
}

fn checksum(key: &str, body: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(key).chain_update(body).finalize().into()
}

fn save(key: &str, databases: &[Database]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    for database in databases {
        let saved = database.save()?;
        body.extend(u32::try_from(saved.len()).ok()?.to_le_bytes());
        body.extend(saved);
    }
    Some([FORMAT, &checksum(key, &body), &body].concat())
}

fn restore(key: &str, entry: &[u8]) -> Option<Vec<Database>> {
    let (_, mut body) =
        entry.strip_prefix(FORMAT)?.split_first_chunk().filter(|(sum, body)| **sum == checksum(key, body))?;
    let mut databases = Vec::new();
    while let Some((length, rest)) = body.split_first_chunk() {
        let (saved, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        databases.push(Database::restore(saved)?);
        body = rest;
    }
    Some(databases)
}

/// The bytes as an entry, and as the body of one whose checksum is right.
pub(crate) fn fuzz(bytes: &[u8]) {
    restore("key", bytes);
    restore("key", &[FORMAT, &checksum("key", bytes), bytes].concat());
}
