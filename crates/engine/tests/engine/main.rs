//! The engine through its interface: frames and the time in, outputs and events out.

#![cfg(test)]

mod alerts;
mod balance;
mod bridging;
mod caching;
mod clock;
mod conjunctions;
mod controllers;
mod edits;
mod extensions;
mod facts;
mod firewall;
mod fragments;
mod groups;
mod lifetimes;
mod limits;
#[path = "../../../../tests/support/messages.rs"]
mod messages;
mod meters;
mod nat;
mod neighbours;
mod pickup;
mod queues;
mod reject;
mod rig;
mod routing;
mod shortcuts;
mod switching;
mod tcp;
mod tunnels;
mod uplinks;
mod verdicts;
mod workers;
