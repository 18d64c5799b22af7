//! `weir controller`, with weir switches, Open vSwitch and etcd.

mod availability;
#[path = "../support/browser.rs"]
#[allow(dead_code, reason = "the tests of a switch use the rest")]
mod browser;
mod control;
mod engines;
mod portal;
mod shared;
mod stock;
mod topology;
