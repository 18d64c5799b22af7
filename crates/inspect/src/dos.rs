//! `sec_dos`: too many bits or packets a second.

use weir_engine::security::{ParameterError, Parameters, Subject};

use crate::monitor::{Kind, Limit, Report, Ring, Shape, Views, number, seconds, window};

const BYTES_PER_MEGABIT: f64 = 125_000.0;

#[derive(Default)]
pub struct Dos;

impl Kind for Dos {
    const NAME: &'static str = "sec_dos";
    const PARAMETERS: &'static [&'static str] = &["mbps", "pps", "time"];
    const REPORT: Report =
        Report { id: 900_000_001, name: "traffic flood", category: "Attempted Denial of Service", severity: 2 };
    const TRACKS: bool = false;

    type Gauge = Ring;

    fn limit(parameters: &Parameters) -> Result<Limit, ParameterError> {
        let time = seconds(parameters, "time")?.unwrap_or(1.0);
        let (rate, unit, packets) = match (number(parameters, "mbps", 1e8)?, number(parameters, "pps", 1e11)?) {
            (Some(mbps), None) => (mbps, BYTES_PER_MEGABIT, false),
            (None, Some(pps)) => (pps, 1.0, true),
            (None, None) => {
                return Err(ParameterError::general("`mbps` or `pps` is missing: the rate that is allowed"));
            }
            (Some(_), Some(_)) => {
                return Err(ParameterError::general("give `mbps` or `pps`, not both; two actions can limit both"));
            }
        };
        // Decimal fractions are inexact: 0.29 * 100 falls just short of 29.
        let allowed = (rate * unit * time * (1.0 + 1e-14)).floor();
        let parameter = if packets { "pps" } else { "mbps" };
        Ok(Limit { scale: 1.0 / (unit * time), ..Limit::new(Shape { packets, ..window(time) }, parameter, allowed) })
    }

    #[inline(always)]
    fn feed(&mut self, subject: &Subject, views: &mut Views<Ring>) -> u64 {
        views.add(subject)
    }
}
