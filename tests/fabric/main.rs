//! `weir controller`, with weir switches, Open vSwitch and etcd.

mod availability;
#[path = "../support/browser.rs"]
#[allow(dead_code, reason = "the tests of a switch use the rest")]
mod browser;
mod control;
mod controller;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../support/desk.rs"]
mod desk;
mod engines;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../support/messages.rs"]
mod messages;
mod portal;
#[path = "../live/schema.rs"]
mod schema;
mod shared;
mod stock;
mod switches;
mod topology;
