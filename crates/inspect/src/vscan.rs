//! `sec_vscan`: too many different ports.

use weir_engine::NEVER;
use weir_engine::security::{ParameterError, Parameters, Subject};

use crate::hit::hit;
use crate::monitor::{Distinct, Kind, Limit, Report, Views, count};

#[derive(Default)]
pub struct VerticalScan;

impl Kind for VerticalScan {
    const NAME: &'static str = "sec_vscan";
    const PARAMETERS: &'static [&'static str] = &["ports", "time"];
    const REPORT: Report =
        Report { id: 900_000_003, name: "vertical scan", category: "Detection of a Network Scan", severity: 3 };
    const TRACKS: bool = true;
    const COUNTS_STEADY_PACKETS: bool = false;

    type Gauge = Distinct;

    fn limit(parameters: &Parameters) -> Result<Limit, ParameterError> {
        count(parameters, "ports", u16::MAX.into(), "ports")
    }

    #[inline(always)]
    fn feed(&mut self, subject: &Subject, views: &mut Views<Distinct>) -> u64 {
        hit(subject).map_or(NEVER, |tuple| views.note(subject.now, tuple, None, tuple.dst_port.into()))
    }
}
