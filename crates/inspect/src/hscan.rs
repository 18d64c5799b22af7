//! `sec_hscan`: too many different hosts on one port.

use weir_engine::NEVER;
use weir_engine::security::{ParameterError, Parameters, Subject};
use weir_wire::Address;

use crate::hit::hit;
use crate::monitor::{Distinct, Kind, Limit, Report, Views, count};

#[derive(Default)]
pub struct HorizontalScan;

impl Kind for HorizontalScan {
    const NAME: &'static str = "sec_hscan";
    const PARAMETERS: &'static [&'static str] = &["hosts", "time", "port"];
    const REPORT: Report =
        Report { id: 900_000_004, name: "horizontal scan", category: "Detection of a Network Scan", severity: 3 };
    const TRACKS: bool = true;
    const COUNTS_STEADY_PACKETS: bool = false;

    type Gauge = Distinct;

    fn limit(parameters: &Parameters) -> Result<Limit, ParameterError> {
        let port = parameters.parse("port", "a port number from 0 to 65535", |_| true)?;
        Ok(Limit { port, ..count(parameters, "hosts", 1_000_000, "hosts")? })
    }

    #[inline(always)]
    fn feed(&mut self, subject: &Subject, views: &mut Views<Distinct>) -> u64 {
        hit(subject).map_or(NEVER, |tuple| views.note(subject.now, tuple, Some(tuple.dst_port), item(tuple.dst)))
    }
}

/// It has no secret key, so that all switches agree on it. No two hosts of one /64 have the same. A scanner can make up
/// addresses that collide with its targets, but that hides none of those.
fn item(host: Address) -> u64 {
    let mixed = host.high.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    host.low ^ (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}
