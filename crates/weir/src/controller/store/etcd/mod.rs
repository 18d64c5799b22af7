//! A store in etcd, which several controllers share.
//!
//! The master is whoever's lease the key `leader` is attached to. etcd's leases are too coarse to end a term: with its
//! defaults the shortest runs out after up to 2.5 s. So the lease is a long one, and only carries the master's pulse,
//! which costs no disk. Standbys watch how much of it is left, and take the key once they are sure of a [`Silence`] that
//! is longer than the master [holds](HOLD) on without an answer. No two clocks are compared.
//!
//! A request may reach several members, and late. So each can be repeated, and a write carries a number: it is refused
//! once a higher one has been written.

mod gateway;
mod silence;

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use weir_controller::Stored;
use weir_wire::locks::lock;

use super::{Ballot, Deposed, LeaseId, Store, Until, Write};
pub use gateway::Endpoint;
use gateway::{Gateway, Pace};
use silence::Silence;

/// From the sending of a renewal that was answered.
const HOLD: Duration = Duration::from_millis(1500);
const TAKEOVER: Duration = Duration::from_millis(1600);
/// After which etcd clears away a master that has no standby.
const LEASE_SECONDS: i64 = 10;
const LEADER: &str = "leader";
const SERIAL: &str = "serial";
const PAGE: usize = 2_000;

pub struct Etcd {
    gateway: Gateway,
    prefix: String,
    election: Mutex<Election>,
    /// That of the last write.
    serial: Mutex<u64>,
}

#[derive(Default)]
struct Election {
    watched: Option<(Leader, Silence)>,
    /// The last with which this process has stood. It has stepped down by the time that it stands again.
    own: LeaseId,
}

#[derive(Clone)]
struct Leader {
    name: String,
    lease: LeaseId,
    revision: i64,
}

impl Etcd {
    pub fn new(
        endpoints: &[Endpoint],
        prefix: &str,
        ca: Option<&Path>,
        identity: Option<(&Path, &Path)>,
    ) -> Result<Self> {
        let (election, serial) = Default::default();
        Ok(Self { gateway: Gateway::new(endpoints, ca, identity)?, prefix: prefix.into(), election, serial })
    }

    fn key(&self, key: &str) -> String {
        BASE64_STANDARD.encode(format!("{}{key}", self.prefix))
    }

    /// Only a member with a quorum answers this.
    fn leader(&self) -> Result<Option<Leader>> {
        let answer = self.gateway.call("kv/range", &json!({"key": self.key(LEADER)}), Pace::QUICK)?;
        let leader = |record: &Value| {
            let name = weir_openflow::printable(&String::from_utf8_lossy(&bytes(&record["value"])?));
            Ok(Leader { name, lease: number(&record["lease"]), revision: number(&record["mod_revision"]) })
        };
        answer["kvs"].get(0).map(leader).transpose()
    }

    /// Whether its lease still has the key.
    fn listen(&self, leader: &Leader, silence: &mut Silence) -> Result<bool> {
        let (sent, question) = (Instant::now(), json!({"ID": leader.lease.to_string(), "keys": true}));
        let answer = self.gateway.call("lease/timetolive", &question, Pace::QUICK)?;
        // What is left is rounded down.
        let seconds = number(&answer["grantedTTL"]).saturating_sub(number(&answer["TTL"])).saturating_sub(1);
        silence.observe(sent..Instant::now(), Duration::from_secs(seconds.clamp(0, 3600) as u64));
        Ok(answer["keys"].as_array().is_some_and(|keys| keys.contains(&self.key(LEADER).into())))
    }

    /// Takes the key if it is still as it was at that revision.
    fn stand(&self, election: &mut Election, name: &str, revision: i64) -> Result<Ballot> {
        let sent = Instant::now();
        let granted = self.gateway.call("lease/grant", &json!({"TTL": LEASE_SECONDS}), Pace::QUICK)?;
        let lease = number(&granted["ID"]);
        ensure!(lease != 0, "etcd has granted no lease");
        (election.own, election.watched) = (lease, None);
        let claim = json!({"key": self.key(LEADER), "value": BASE64_STANDARD.encode(name), "lease": lease.to_string()});
        let transaction = json!({
            "compare": [{"key": self.key(LEADER), "target": "MOD", "mod_revision": revision.to_string()}],
            "success": [{"request_put": claim}, {"request_put": {"key": self.key(SERIAL), "value": serial_text(0)}}],
        });
        self.gateway.call("kv/txn", &transaction, Pace::QUICK)?;
        // The answer may be that to a repeat, which has failed because the first has not.
        match self.leader()?.context("the key of the leader has gone again")? {
            leader if leader.lease == lease => Ok(Ballot::Won(lease, Some(sent + HOLD))),
            leader => Ok(Ballot::Lost(leader.name)),
        }
    }
}

impl Store for Etcd {
    fn read(&self, prefix: &str) -> Result<Stored> {
        let whole = format!("{}{prefix}", self.prefix).into_bytes();
        let (end, mut next) = (BASE64_STANDARD.encode([&whole[..], &[0xff]].concat()), whole);
        let (mut found, mut revision) = (Stored::new(), 0);
        loop {
            let key = BASE64_STANDARD.encode(&next);
            let range = json!({"key": key, "range_end": end, "limit": PAGE, "revision": revision.to_string()});
            let answer = self.gateway.call("kv/range", &range, Pace::STEADY)?;
            let before = found.len();
            for record in answer["kvs"].as_array().into_iter().flatten() {
                next = bytes(&record["key"])?;
                let key = String::from_utf8_lossy(next.get(self.prefix.len()..).unwrap_or_default());
                found.insert(key.into(), bytes(&record["value"])?);
            }
            if answer["more"] != true || found.len() == before {
                return Ok(found);
            }
            next.push(0);
            if revision == 0 {
                revision = number(&answer["header"]["revision"]);
            }
        }
    }

    fn campaign(&self, name: &str) -> Result<Ballot> {
        let election = &mut *lock(&self.election);
        if let Some((leader, silence)) = &mut election.watched
            && self.listen(leader, silence)?
        {
            let Leader { name: holder, revision, .. } = leader.clone();
            return if silence.length() < TAKEOVER {
                Ok(Ballot::Lost(holder))
            } else {
                self.stand(election, name, revision)
            };
        }
        match self.leader()? {
            // A key without a lease is nobody's.
            Some(leader) if leader.lease != election.own && leader.lease != 0 => {
                election.watched = Some((leader.clone(), Silence::default()));
                Ok(Ballot::Lost(leader.name))
            }
            free => self.stand(election, name, free.map_or(0, |leader| leader.revision)),
        }
    }

    fn renew(&self, lease: LeaseId) -> Result<Until> {
        let sent = Instant::now();
        let answer = self.gateway.call("lease/keepalive", &json!({"ID": lease.to_string()}), Pace::QUICK)?;
        // A member that has been cut off goes on renewing for a while.
        let is_leader =
            number(&answer["result"]["TTL"]) > 0 && self.leader()?.is_some_and(|leader| leader.lease == lease);
        ensure!(is_leader, Deposed);
        Ok(Some(sent + HOLD))
    }

    fn resign(&self, lease: LeaseId) -> Result<()> {
        self.gateway.call("lease/revoke", &json!({"ID": lease.to_string()}), Pace::QUICK).map(drop)
    }

    fn write(&self, lease: LeaseId, writes: &[Write]) -> Result<()> {
        let mut serial = lock(&self.serial);
        *serial += 1;
        let operation = |(key, value): &Write| match value {
            Some(value) => json!({"request_put": {"key": self.key(key), "value": BASE64_STANDARD.encode(value)}}),
            None => json!({"request_delete_range": {"key": self.key(key)}}),
        };
        let count = json!({"request_put": {"key": self.key(SERIAL), "value": serial_text(*serial)}});
        let transaction = json!({
            "compare": [
                {"key": self.key(LEADER), "target": "LEASE", "lease": lease.to_string()},
                {"key": self.key(SERIAL), "target": "VALUE", "result": "LESS", "value": serial_text(*serial + 1)},
            ],
            "success": Vec::from_iter(writes.iter().map(operation).chain([count])),
        });
        ensure!(self.gateway.call("kv/txn", &transaction, Pace::STEADY)?["succeeded"] == true, Deposed);
        Ok(())
    }
}

/// etcd compares values as bytes.
fn serial_text(serial: u64) -> String {
    BASE64_STANDARD.encode(format!("{serial:020}"))
}

/// The gateway writes numbers as text, and leaves out what is 0 or empty.
fn number(value: &Value) -> i64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn bytes(value: &Value) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).context("cannot read etcd's answer")
}
