//! The switch under OpenFlow: real controllers, `ovs-ofctl`, and scripts that speak the protocol themselves.

mod connections;
mod faucet;
mod flows_command;
mod learning;
mod mininet;
mod pipeline;
mod protocol;
mod python;
mod queues;
mod rig;
#[path = "../support/switch.rs"]
#[expect(dead_code, reason = "other tests use the rest")]
mod switch;
mod tls;
