//! `weir controller`, with weir switches, Open vSwitch and etcd.

mod availability;
#[path = "../support/browser.rs"]
#[expect(dead_code, reason = "the tests of a switch use the rest")]
mod browser;
mod control;
mod controller;
#[path = "../support/desk.rs"]
mod desk;
mod engines;
#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../support/messages.rs"]
mod messages;
mod portal;
#[path = "../live/schema.rs"]
mod schema;
mod shared;
mod stock;
mod switches;
mod topology;

use serde_json::Value;
use weir_lab::{Network, read_events};

/// The `weir` part of each event of one type in `events.json`.
fn events(network: &Network, kind: &str) -> Vec<Value> {
    let all = read_events(&network.lab.directory().join("events.json")).unwrap_or_default();
    all.into_iter().filter(|event| event["event_type"] == kind).map(|event| event["weir"].clone()).collect()
}
