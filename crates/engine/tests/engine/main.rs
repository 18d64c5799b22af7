//! The engine through its interface: frames and the time in, outputs and events out.

#![cfg(test)]

mod alerts;
mod balance;
mod caching;
mod facts;
mod firewall;
mod fragments;
mod limits;
#[path = "../../../../tests/support/messages.rs"]
mod messages;
mod nat;
mod rig;
mod shortcuts;
mod switching;
mod tcp;
mod verdicts;
mod workers;
