//! `sec_sweep`: pings to too many different hosts.

use weir_engine::NEVER;
use weir_engine::security::{ParameterError, Parameters, Subject};
use weir_wire::numbers::ip;

use crate::monitor::{Distinct, Kind, Limit, Report, Views, count, fingerprint};

#[derive(Default)]
pub struct Sweep;

impl Kind for Sweep {
    const NAME: &'static str = "sec_sweep";
    const PARAMETERS: &'static [&'static str] = &["hosts", "time"];
    const REPORT: Report =
        Report { id: 900_001_000, name: "ping sweep", category: "Detection of a Network Scan", severity: 3 };
    const TRACKS: bool = true;

    type Gauge = Distinct;

    fn limit(parameters: &Parameters) -> Result<Limit, ParameterError> {
        count(parameters, "hosts", 1_000_000, "hosts")
    }

    fn feed(&mut self, subject: &Subject, views: &mut Views<Distinct>) -> u64 {
        let Some(tuple) = &subject.tuple else { return NEVER };
        // ICMP has its type where a source port would be, and these two are the echo requests.
        match (tuple.protocol, tuple.src_port) {
            (ip::ICMP, 8) | (ip::ICMPV6, 128) => views.note(subject.now, tuple, None, fingerprint(tuple.dst)),
            _ => NEVER,
        }
    }
}
