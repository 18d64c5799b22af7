//! Faults that users of other switches and firewalls have met, each tried on `weir run` between real hosts.

#[macro_use]
mod family;
#[macro_use]
mod tier;

mod counters;
mod extension_headers;
mod fragments;
mod log_flood;
mod offloads;
mod path_mtu;
mod reload;
mod restart;
mod revoke;
mod rig;
mod rule_update;
#[path = "../support/switch.rs"]
mod switch;
mod table_full;
