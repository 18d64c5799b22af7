//! A store in one file, for a controller that has no standby. The lock on its directory is the lease.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, TableError};
use weir_controller::Stored;
use weir_datapath::privileges::entrust;
use weir_wire::locks::lock;

use super::{Ballot, Deposed, LeaseId, Store, Until, Write};

const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
const CACHE_BYTES: usize = 16 << 20;

pub struct Embedded {
    path: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// It is closed with each term, and after an error such as a full disk, from which only opening it recovers.
    database: Option<Database>,
    lease: LeaseId,
}

impl Embedded {
    pub fn open(path: &Path) -> Result<Self> {
        let store = Self { path: path.into(), state: Mutex::default() };
        store.with(None, |_| Ok(()))?;
        store.resign(0).map(|()| store)
    }

    fn with<T>(&self, lease: Option<LeaseId>, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let mut state = lock(&self.state);
        ensure!(lease.is_none_or(|lease| lease == state.lease), Deposed);
        let open = || {
            // It has the hashes of passwords.
            File::options().append(true).create(true).mode(0o600).open(&self.path)?;
            // Unchecked, redb would believe a damaged page, or panic at it.
            anyhow::Ok(
                Database::builder().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).create(&self.path)?,
            )
        };
        let done = state
            .database
            .take()
            .map_or_else(|| entrust(open), Ok)
            .and_then(|database| Ok((work(&database)?, database)));
        let (result, database) = done.with_context(|| format!("cannot use the store {:?}", self.path))?;
        state.database = Some(database);
        Ok(result)
    }

    fn next_lease(&self) -> LeaseId {
        let mut state = lock(&self.state);
        state.lease += 1;
        state.lease
    }
}

impl Store for Embedded {
    fn read(&self, prefix: &str) -> Result<Stored> {
        self.with(None, |database| {
            let (table, mut found) = (database.begin_read()?.open_table(RECORDS), Stored::new());
            if matches!(table, Err(TableError::TableDoesNotExist(_))) {
                return Ok(found);
            }
            for record in table?.range(prefix..)? {
                let (key, value) = record?;
                if !key.value().starts_with(prefix) {
                    break;
                }
                found.insert(key.value().into(), value.value().into());
            }
            Ok(found)
        })
    }

    fn campaign(&self, _name: &str) -> Result<Ballot> {
        Ok(Ballot::Won(self.next_lease(), None))
    }

    fn renew(&self, _lease: LeaseId) -> Result<Until> {
        Ok(None)
    }

    fn resign(&self, _lease: LeaseId) -> Result<()> {
        self.next_lease();
        lock(&self.state).database = None;
        Ok(())
    }

    fn write(&self, lease: LeaseId, writes: &[Write]) -> Result<()> {
        self.with(Some(lease), |database| {
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(RECORDS)?;
            for (key, value) in writes {
                match value {
                    Some(value) => table.insert(key.as_str(), value.as_slice())?,
                    None => table.remove(key.as_str())?,
                };
            }
            drop(table);
            Ok(transaction.commit()?)
        })
    }
}
