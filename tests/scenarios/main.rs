//! Faults that users of other switches and firewalls have met, each tried on `weir run` between real hosts.

#[macro_use]
mod family;
#[macro_use]
mod tier;

mod big_hello;
mod capture;
mod counters;
mod dns_names;
mod extension_headers;
mod floods;
mod fragments;
mod ipfix;
mod log_flood;
#[path = "../support/messages.rs"]
#[expect(dead_code, reason = "other tests use the rest")]
mod messages;
mod neighbours;
mod offloads;
mod one_way;
mod path_mtu;
mod reload;
mod restart;
mod revoke;
mod rig;
mod rule_update;
#[path = "../support/switch.rs"]
mod switch;
mod table_full;
mod why;
