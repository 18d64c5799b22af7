//! Looking at a detector from outside: how close it is to firing.

use std::net::IpAddr;

use super::{By, Policy};

/// A member of a cluster, in one pipeline.
#[derive(Clone, Copy, Debug)]
pub struct Meter {
    pub name: &'static str,
    pub id: Option<u32>,
    /// The number of its rule.
    pub rule: u32,
    pub by: By,
    pub policy: Policy,
    pub quarantines: bool,
    pub(super) cluster: usize,
    pub(super) member: usize,
}

/// What a member measures just now, in the unit in which its threshold was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// The one that sets the threshold.
    pub parameter: &'static str,
    pub threshold: f64,
    /// In nanoseconds.
    pub window: u64,
    /// The highest few, the highest first.
    pub levels: Vec<Level>,
    /// Only some of the addresses under the threshold were looked at.
    pub is_partial: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level {
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
    pub value: f64,
}
