//! Gateways with several links, in namespaces.

#[expect(dead_code, reason = "each test uses a part")]
#[path = "../support/browser.rs"]
mod browser;
mod rig;
#[path = "../live/schema.rs"]
mod schema;
#[expect(dead_code, unused_macros, reason = "each test uses a part")]
#[path = "../scenarios/tier.rs"]
mod tier;

mod bfd;
mod dead_link;
mod dhcp;
mod exits;
mod gateway;
mod handoff;
mod hook;
mod hosts;
mod last_resort;
mod long_outage;
mod machine;
mod mtu;
mod new_address;
mod outside;
mod proxy;
mod routes;
mod status;
