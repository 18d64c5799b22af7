//! The route that says how close each detector is to firing.

use std::net::IpAddr;

use serde::Serialize;
use utoipa::ToSchema;
use weir_engine::SECOND;
use weir_engine::security::{By, Meter, Policy, Reading};

use crate::api::call::{Call, Reply};

const MAX_DETECTORS: usize = 256;

#[derive(Serialize, ToSchema)]
struct Detectors {
    detectors: Vec<Detector>,
    /// How many are left out.
    more: usize,
}

#[derive(Serialize, ToSchema)]
struct Detector {
    /// The security action, and its `id`, as in alerts.
    detector: &'static str,
    cluster: Option<u32>,
    /// Its name under a policy's `inspect`.
    profile: Option<String>,
    file: String,
    line: u32,
    /// `src`, `dst`, or null if all traffic is counted together.
    by: Option<&'static str>,
    /// `alert`, `discard`, `redirect` or `quarantine`.
    policy: &'static str,
    /// The one that sets the threshold, and so names the unit: `mbps`, `pps`, `delta`, `ports`, `hosts` or `invalid`.
    parameter: &'static str,
    /// It fires above this.
    threshold: f64,
    /// The window.
    seconds: f64,
    /// The highest five above zero, the highest first.
    levels: Vec<Level>,
    /// It knows so many addresses that not all were looked at.
    is_partial: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = DetectorLevel)]
struct Level {
    #[schema(value_type = Option<String>)]
    address: Option<IpAddr>,
    /// Only `sec_hscan` counts ports apart.
    port: Option<u16>,
    value: f64,
}

/// What each detector that counts measures now, and its threshold
#[utoipa::path(get, path = "/v1/detectors", responses((status = OK, description = "Cluster by cluster", body = Detectors)))]
pub async fn detectors(call: Call) -> Reply {
    call.json(|daemon| {
        let (file, (pipeline, readings)) = (daemon.policy(), daemon.datapath.readings(MAX_DETECTORS));
        let profiles = file.as_ref().map_or(&[][..], |file| &file.policy.profiles);
        let describe = |(meter, reading): (Meter, Reading)| {
            let origin = &pipeline.rules()[meter.rule as usize].origin;
            let profile = profiles.iter().find(|it| it.clusters().any(|(id, _)| Some(id) == meter.id));
            let levels = reading.levels.iter().map(|it| Level { address: it.address, port: it.port, value: it.value });
            Detector {
                detector: meter.name,
                cluster: meter.id,
                profile: profile.map(|profile| profile.name.to_string()),
                file: origin.file.to_string(),
                line: origin.line,
                by: match meter.by {
                    By::All => None,
                    By::Source => Some("src"),
                    By::Destination => Some("dst"),
                },
                policy: match meter.policy {
                    _ if meter.quarantines => "quarantine",
                    Policy::Alert => "alert",
                    Policy::Discard => "discard",
                    Policy::Redirect(_) => "redirect",
                },
                parameter: reading.parameter,
                threshold: reading.threshold,
                seconds: reading.window as f64 / SECOND as f64,
                levels: levels.collect(),
                is_partial: reading.is_partial,
            }
        };
        let more = pipeline.meters().skip(MAX_DETECTORS).count();
        Ok(Detectors { detectors: readings.into_iter().map(describe).collect(), more })
    })
    .await
}
