//! One module for each command.

pub mod capture;
pub mod chain;
pub mod check;
pub mod compile;
pub mod confirm;
pub mod connections;
pub mod controller;
pub mod demo;
pub mod diff;
pub mod events;
pub mod flows;
pub mod identities;
pub mod init;
pub mod learn;
pub mod mptcp;
pub mod offload;
pub mod port;
pub mod quarantine;
pub mod reload;
pub mod replay;
pub mod run;
pub mod schema;
pub mod status;
pub mod stop;
pub mod trace;
pub mod why;
