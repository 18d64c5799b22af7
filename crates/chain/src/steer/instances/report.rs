//! The state of functions and their instances, for `weir status`.

use serde::Serialize;

use super::Site;
use super::health::{Cause, Health};
use super::pool::{Member, Pool};
use super::scaling::Role;
use crate::Failure;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FunctionReport {
    pub name: String,
    /// `up`, or with no instance alive `open` or `closed`.
    pub state: &'static str,
    pub load_pps: u64,
    pub instances: Vec<InstanceReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct InstanceReport {
    /// None for a built-in function.
    pub ports: Option<[String; 2]>,
    pub server: Option<String>,
    /// `alive`, `doubted` or `dead`.
    pub health: &'static str,
    pub cause: Option<Cause>,
    /// What would show its death: `probes`, `silence`, only its `link`, its `server`, or for a built-in one `nothing`.
    pub watched_by: &'static str,
    /// `active`, `standby` or `draining`.
    pub role: &'static str,
    pub connections: u32,
    pub packets: u64,
    pub load_pps: u64,
    pub deaths: u64,
}

impl FunctionReport {
    pub(super) fn of(pool: &Pool) -> Self {
        let state = match pool.on_failure {
            _ if pool.members.iter().any(|member| !member.health.is_dead()) => "up",
            Failure::Open => "open",
            Failure::Closed => "closed",
        };
        let instances = pool.members.iter().map(|member| InstanceReport::of(pool, member)).collect();
        Self { name: pool.name.to_string(), state, load_pps: pool.load().round() as u64, instances }
    }
}

impl InstanceReport {
    fn of(pool: &Pool, member: &Member) -> Self {
        let (health, cause) = match member.health {
            Health::Alive => ("alive", None),
            Health::Doubted => ("doubted", None),
            Health::Dead(cause) => ("dead", Some(cause)),
        };
        let watched_by = match member.seat.site {
            Site::Here(_) if member.watch.is_probed() => "probes",
            Site::Here(_) if pool.habits.passes_all => "silence",
            Site::Here(_) | Site::Absent => "link",
            Site::Server(_) => "server",
            Site::BuiltIn(_) => "nothing",
        };
        Self {
            ports: member.interfaces.clone(),
            server: member.server().map(|name| name.to_string()),
            health,
            cause,
            watched_by,
            role: match member.role {
                Role::Active => "active",
                Role::Standby => "standby",
                Role::Draining => "draining",
            },
            connections: member.connections,
            packets: member.packets,
            load_pps: member.load.round() as u64,
            deaths: member.deaths,
        }
    }
}
