//! `weir controller`, with weir switches, Open vSwitch and etcd.

mod availability;
#[path = "../support/browser.rs"]
#[allow(dead_code, reason = "the tests of a switch use the rest")]
mod browser;
mod control;
mod controller;
mod engines;
mod portal;
#[path = "../live/schema.rs"]
mod schema;
mod shared;
mod stock;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../support/desk.rs"]
mod desk;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../support/messages.rs"]
mod messages;
mod switches;
mod topology;
