//! The ledger as it is stored.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Ledger;

/// What the keys of the ledger begin with.
pub const LEDGER: &str = "portal/";
/// The same for the audit log, which a master need not read.
pub const AUDIT: &str = "audit/";
pub const MAX_ENTRIES: u64 = 20_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// In the PHC string format.
    pub hash: String,
    pub groups: Vec<String>,
    /// The latest few from which the user has signed in.
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub user: String,
    pub until: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The number of the entry that asked for it.
    pub id: u64,
    pub user: String,
    /// The user's at that time.
    pub groups: Vec<String>,
    pub rule: String,
    pub address: IpAddr,
    pub asked: u64,
    pub seconds: u64,
    /// None while it waits for approval.
    pub since: Option<u64>,
    pub approver: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub number: u64,
    pub time: u64,
    pub act: Act,
    pub user: String,
    /// Who has done it. None is the clock, the policy or an administrator.
    pub by: Option<String>,
    pub grant: Option<u64>,
    pub rule: Option<String>,
    pub address: Option<IpAddr>,
    pub seconds: Option<u64>,
    pub groups: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    #[default]
    Requested,
    Granted,
    Approved,
    Refused,
    /// By its user, or by an approver.
    Ended,
    /// By an administrator.
    Revoked,
    Expired,
    /// The policy no longer offers it to the user.
    Withdrawn,
    UserAdded,
    UserChanged,
    UserRemoved,
}

/// It fits into one transaction.
#[derive(Debug, Default)]
pub struct Change {
    pub writes: BTreeMap<String, Option<Vec<u8>>>,
    pub entries: Vec<Entry>,
    audited: u64,
}

impl Change {
    pub(super) fn set(&mut self, key: std::fmt::Arguments, record: Option<&impl Serialize>) {
        self.writes.insert(format!("{LEDGER}{key}"), record.and_then(|record| serde_json::to_vec(record).ok()));
    }

    pub(super) fn next_number(&self) -> u64 {
        self.audited + 1
    }

    /// Once the log is full, the oldest entry goes.
    pub(super) fn log(&mut self, entry: Entry) {
        let (number, key) = (self.next_number(), |number| format!("{AUDIT}{number:020}"));
        let entry = Entry { number, ..entry };
        self.writes.insert(key(number), serde_json::to_vec(&entry).ok());
        if number > MAX_ENTRIES {
            self.writes.insert(key(number - MAX_ENTRIES), None);
        }
        self.set(format_args!("audited"), Some(&number));
        self.audited = number;
        self.entries.push(entry);
    }
}

impl Ledger {
    pub(super) fn change(&self) -> Change {
        Change { audited: self.audited, ..Change::default() }
    }

    pub fn set_secret(&self, secret: &str) -> Change {
        let mut change = self.change();
        change.set(format_args!("secret"), Some(&secret));
        change
    }

    /// Sees to it that no later entry takes the place of the one with this key.
    pub fn count_from(&mut self, key: &str) {
        let number = key.strip_prefix(AUDIT).and_then(|number| number.parse().ok());
        self.audited = self.audited.max(number.unwrap_or(0));
    }

    /// False if the record cannot be read, and so counts as removed. Other keys than the ledger's are passed over.
    pub fn apply(&mut self, key: &str, value: Option<&[u8]>) -> bool {
        fn set<K: Ord, T: DeserializeOwned>(all: &mut BTreeMap<K, T>, key: K, value: Option<&[u8]>) -> bool {
            all.remove(&key);
            read(value, |record| _ = all.insert(key, record))
        }
        fn read<T: DeserializeOwned>(value: Option<&[u8]>, keep: impl FnOnce(T)) -> bool {
            value.is_none_or(|json| serde_json::from_slice(json).map(keep).is_ok())
        }
        let Some(key) = key.strip_prefix(LEDGER) else { return true };
        match key.split_once('/').unwrap_or((key, "")) {
            ("users", name) => set(&mut self.users, name.into(), value),
            ("sessions", digest) => set(&mut self.sessions, digest.into(), value),
            ("grants", id) => id.parse().is_ok_and(|id| set(&mut self.grants, id, value)),
            ("audited", _) => read(value, |audited| self.audited = audited),
            ("secret", _) => {
                self.secret.clear();
                read(value, |secret| self.secret = secret)
            }
            _ => true,
        }
    }
}
