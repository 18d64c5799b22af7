//! What an administrator sees and does, through the API.

use std::net::IpAddr;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use weir_controller::portal::{Entry, user_name};
use weir_engine::SECOND;

pub use super::passwords::hash_password;
use crate::controller::steward::{Steward, View};
use crate::history::Time;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Accounts {
    pub users: Vec<Account>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Account {
    pub name: String,
    pub groups: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAccount {
    pub password: String,
    #[serde(default)]
    pub groups: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Grants {
    pub grants: Vec<Granted>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Granted {
    pub id: u64,
    pub user: String,
    pub rule: String,
    #[schema(value_type = String)]
    pub address: IpAddr,
    pub asked: Time,
    /// None while it waits for approval.
    pub until: Option<Time>,
    pub approver: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AuditLog {
    /// The oldest is first.
    pub entries: Vec<AuditEntry>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    /// It counts from 1, without gaps.
    pub number: u64,
    pub time: Time,
    /// `requested`, `granted`, `approved`, `refused`, `ended`, `revoked`, `expired`, `withdrawn`, `user_added`,
    /// `user_changed` or `user_removed`.
    pub act: String,
    pub user: String,
    /// The user who has done it. None is the clock, the policy or an administrator.
    pub by: Option<String>,
    pub grant: Option<u64>,
    pub rule: Option<String>,
    #[schema(value_type = Option<String>)]
    pub address: Option<IpAddr>,
    pub seconds: Option<u64>,
    pub groups: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// Only the entries after the one with this number
    #[arg(long, value_name = "NUMBER")]
    pub after: Option<u64>,
    /// Only those about this user, or by this user
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
}

fn time(seconds: u64) -> Time {
    Time(seconds.saturating_mul(SECOND))
}

impl From<Entry> for AuditEntry {
    fn from(Entry { number, time: at, act, user, by, grant, rule, address, seconds, groups }: Entry) -> Self {
        let act = serde_json::json!(act).as_str().unwrap_or_default().into();
        Self { number, time: time(at), act, user, by, grant, rule, address, seconds, groups }
    }
}

impl From<Vec<Entry>> for AuditLog {
    fn from(entries: Vec<Entry>) -> Self {
        Self { entries: entries.into_iter().map(Into::into).collect() }
    }
}

impl Accounts {
    pub fn of(View { ledger, .. }: View) -> Self {
        let users = ledger.users.iter().map(|(name, user)| Account { name: name.clone(), groups: user.groups.clone() });
        Self { users: users.collect() }
    }
}

impl Grants {
    pub fn of(View { ledger, policy, now }: View) -> Self {
        let grants = ledger.standing(policy, now).map(|(grant, offer)| Granted {
            id: grant.id,
            user: grant.user.clone(),
            rule: grant.rule.clone(),
            address: grant.address,
            asked: time(grant.asked),
            until: grant.until(offer).map(time),
            approver: grant.approver.clone(),
        });
        Self { grants: grants.collect() }
    }
}

impl AuditQuery {
    pub fn answer(&self, steward: &Steward) -> Result<AuditLog> {
        let (mut entries, user) = (steward.audit_log()?, self.user.as_deref().map(user_name).transpose()?);
        entries.retain(|entry| Some(entry.number) > self.after);
        entries.retain(|entry| user.as_ref().is_none_or(|user| entry.user == *user || entry.by.as_ref() == Some(user)));
        Ok(entries.into())
    }
}
