//! What the last master has stored, as a new one reads it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use crate::Dpid;

/// The store's records by their keys, as JSON.
pub type Stored = BTreeMap<String, Vec<u8>>;

/// A record that cannot be read counts as missing, and its key is kept for the operator.
#[derive(Debug)]
pub struct Records<'a> {
    stored: &'a Stored,
    damaged: RefCell<Vec<String>>,
}

impl<'a> Records<'a> {
    pub(crate) fn of(stored: &'a Stored) -> Self {
        Self { stored, damaged: RefCell::default() }
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        let record = serde_json::from_slice(self.stored.get(key)?);
        record.inspect_err(|_| self.damaged.borrow_mut().push(key.into())).ok()
    }

    pub(crate) fn under<T: DeserializeOwned>(&self, prefix: &str) -> impl Iterator<Item = T> {
        self.stored.keys().filter(move |key| key.starts_with(prefix)).filter_map(|key| self.get(key))
    }

    /// Those with a [`key_of_switch`]. A damaged one is None.
    pub(crate) fn of_switches<T: DeserializeOwned>(&self, prefix: &str) -> impl Iterator<Item = (Dpid, Option<T>)> {
        let switch = move |key: &str| Dpid::from_str_radix(key.strip_prefix(prefix)?, 16).ok();
        self.stored.keys().filter_map(move |key| Some((switch(key)?, self.get(key))))
    }

    pub(crate) fn damaged(self) -> Vec<String> {
        self.damaged.into_inner()
    }
}

pub(crate) fn key_of_switch(prefix: &str, switch: Dpid) -> String {
    format!("{prefix}{switch:016x}")
}
