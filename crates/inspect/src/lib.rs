//! The security actions.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod anomaly;
mod dos;
pub mod dpi;
mod hit;
mod hscan;
pub mod monitor;
mod session;
mod vscan;

use weir_engine::security::Registration;

use monitor::Monitor;

/// Every kind of security action. A new kind is one module, and one line here.
pub const ACTIONS: &[Registration] = &[
    Registration::of::<Monitor<dos::Dos>>(),
    Registration::of::<Monitor<anomaly::Anomaly>>(),
    Registration::of::<Monitor<vscan::VerticalScan>>(),
    Registration::of::<Monitor<hscan::HorizontalScan>>(),
    Registration::of::<Monitor<session::Session>>(),
    dpi::ACTION,
];
