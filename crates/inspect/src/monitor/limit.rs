//! The parameters that detectors have in common.

use weir_engine::SECOND;
use weir_engine::security::{ParameterError, Parameters};

use super::{SLOTS, Shape};

const MIN_SECONDS: f64 = 0.001;
pub(super) const MAX_SECONDS: f64 = 7.0 * 24.0 * 3600.0;

/// What one action measures, and when it fires.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub shape: Shape,
    /// The one that sets the threshold.
    pub parameter: &'static str,
    /// It fires while the gauge's level is above this.
    pub threshold: f64,
    /// Turns a level into the unit in which the threshold was written.
    pub scale: f64,
    /// The one port that it asks about, if ports are counted apart.
    pub port: Option<u16>,
}

impl Limit {
    pub fn new(shape: Shape, parameter: &'static str, threshold: f64) -> Self {
        Self { shape, parameter, threshold, scale: 1.0, port: None }
    }
}

pub fn window(seconds: f64) -> Shape {
    Shape { slot: (seconds * SECOND as f64).round() as u64 / SLOTS, ..Shape::default() }
}

/// `meaning` says what a missing parameter is for.
pub fn required<T>(value: Option<T>, name: &str, meaning: &str) -> Result<T, ParameterError> {
    value.ok_or_else(|| ParameterError::general(format!("`{name}` is missing: {meaning}")))
}

pub fn seconds(parameters: &Parameters, name: &str) -> Result<Option<f64>, ParameterError> {
    let expected = format!("a number of seconds from {MIN_SECONDS} to {MAX_SECONDS}");
    parameters.parse(name, &expected, |seconds| (MIN_SECONDS..=MAX_SECONDS).contains(seconds))
}

pub fn number(parameters: &Parameters, name: &str, most: f64) -> Result<Option<f64>, ParameterError> {
    parameters.parse(name, &format!("a number above 0 and up to {most}"), |&number| number > 0.0 && number <= most)
}

/// The limit of an action that fires on more than `name` different things within `time`.
pub fn count(parameters: &Parameters, name: &'static str, most: u32, things: &str) -> Result<Limit, ParameterError> {
    let allowed = parameters.parse(name, &format!("a whole number from 1 to {most}"), |n| (1..=most).contains(n))?;
    let time = seconds(parameters, "time")?;
    let allowed = required(allowed, name, &format!("how many {things} are allowed"))?;
    let time = required(time, "time", &format!("the seconds within which {things} are counted"))?;
    Ok(Limit::new(window(time), name, allowed.into()))
}
