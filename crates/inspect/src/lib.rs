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
use monitor::spanning::{Collected, Sum};

/// The generator id of weir's own signatures.
const GID: u32 = 900;

/// Every kind of security action. A new kind is one module, and one line here.
pub const ACTIONS: &[Registration] = &[
    Registration::of::<Monitor<dos::Dos>>(),
    Registration::of::<Monitor<anomaly::Anomaly>>(),
    Registration::of::<Monitor<vscan::VerticalScan>>(),
    Registration::of::<Monitor<hscan::HorizontalScan>>(),
    Registration::of::<Monitor<session::Session>>(),
    dpi::ACTION,
];

/// Where a controller adds up what switches have collected for one view. None if no action measures in that way.
pub fn sum_for(collected: &Collected) -> Option<Sum> {
    let kinds = [
        Sum::of::<dos::Dos>,
        Sum::of::<anomaly::Anomaly>,
        Sum::of::<vscan::VerticalScan>,
        Sum::of::<hscan::HorizontalScan>,
        Sum::of::<session::Session>,
    ];
    kinds.iter().find_map(|sum| sum(collected))
}
