//! `sec_hscan`: too many different hosts on one port.

use weir_engine::NEVER;
use weir_engine::security::{ParameterError, Parameters, Subject};

use crate::hit::hit;
use crate::monitor::{Distinct, Kind, Limit, Report, Views, count, fingerprint};

#[derive(Default)]
pub struct HorizontalScan;

impl Kind for HorizontalScan {
    const NAME: &'static str = "sec_hscan";
    const PARAMETERS: &'static [&'static str] = &["hosts", "time", "port"];
    const REPORT: Report =
        Report { id: 900_000_004, name: "horizontal scan", category: "Detection of a Network Scan", severity: 3 };
    const TRACKS: bool = true;

    type Gauge = Distinct;

    fn limit(parameters: &Parameters) -> Result<Limit, ParameterError> {
        let port = parameters.parse("port", "a port number from 0 to 65535", |_| true)?;
        Ok(Limit { port, ..count(parameters, "hosts", 1_000_000, "hosts")? })
    }

    #[inline(always)]
    fn feed(&mut self, subject: &Subject, views: &mut Views<Distinct>) -> u64 {
        hit(subject).map_or(NEVER, |tuple| views.note(subject.now, tuple, Some(tuple.dst_port), fingerprint(tuple.dst)))
    }
}
