//! `weir controller tune`: how often the flood guard errs at a threshold, or the threshold at which it errs least.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde::Serialize;
use utoipa::ToSchema;
use weir_controller::guard::rates::{MAX_MEAN, Model, Rates};
use weir_policy::Guard;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// How many honest hosts there are
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    hosts: u32,
    /// The connections that each begins in a second
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    rate: f64,
    /// The same for the slowest flood that is to be caught [default: ten times --rate]
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    attack_rate: Option<f64>,
    /// The guard's window, in seconds or with a unit
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_window)]
    window: Duration,
    /// The count at which a host is blocked [default: the one with the fewest errors]
    #[arg(long, value_name = "N", value_parser = parse_threshold)]
    threshold: Option<u32>,
    /// Pick the lowest threshold that blocks an honest host in at most this share of the windows
    #[arg(long, value_name = "P", conflicts_with = "threshold", value_parser = parse_chance)]
    false_positive: Option<f64>,
    /// Print one JSON object instead of the report
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Report {
    hosts: u32,
    rate: f64,
    attack_rate: f64,
    /// In seconds.
    window: f64,
    #[serde(flatten)]
    rates: Rates,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Args { hosts, rate, .. } = args;
    let (attack_rate, window) = (args.attack_rate.unwrap_or(10.0 * rate), args.window.as_secs_f64());
    let model = Model::new(hosts, rate * window, attack_rate * window).with_context(|| {
        format!(
            "--rate and --attack-rate must each give more than 0 and at most {MAX_MEAN} connections in one --window"
        )
    })?;
    let least = *Guard::THRESHOLDS.start();
    let threshold = match (args.threshold, args.false_positive) {
        (Some(threshold), _) => threshold,
        (None, Some(chance)) => model.lowest_within(chance, least),
        (None, None) => {
            ensure!(attack_rate > rate, "no threshold tells a flood from a host unless --attack-rate is above --rate");
            model.best(least)
        }
    };
    let report = Report { hosts, rate, attack_rate, window, rates: model.at(threshold) };
    crate::output::report(args.json, &report, |out| report.write(out))
}

impl Report {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Rates { threshold, expected_max, false_positive, false_negative } = self.rates;
        writeln!(out, "Threshold       {threshold} in {}s", self.window)?;
        writeln!(out, "Busiest host    {expected_max:.2} in a window, on average")?;
        writeln!(out, "False positive  {}: an honest host is blocked {}", percent(false_positive), self.how_often())?;
        writeln!(
            out,
            "False negative  {}: a flood of {} a second outlasts a window",
            percent(false_negative),
            self.attack_rate
        )?;
        writeln!(out, "\nfabric:\n  guard: {{ threshold: {threshold}, window: {}s }}", self.window)
    }

    fn how_often(&self) -> String {
        const YEAR: f64 = 365.25 * 86_400.0;
        let units = [(YEAR, "years"), (86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
        let seconds = self.window / self.rates.false_positive;
        let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2.0 * length).unwrap_or((1.0, "seconds"));
        if seconds > 1000.0 * YEAR {
            return "less than once in 1000 years".into();
        }
        format!("about every {:.1} {unit}", seconds / length)
    }
}

/// With three digits that count.
fn percent(chance: f64) -> String {
    match chance * 100.0 {
        ..1e-290 => "0 %".into(),
        tiny @ ..1e-6 => format!("{tiny:.2e} %"),
        share => format!("{share:.*} %", (2.0 - share.log10().floor()) as usize),
    }
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0).ok_or("it must be a number above 0")
}

fn parse_chance(text: &str) -> Result<f64, &'static str> {
    let chance = text.parse().ok().filter(|chance| (1e-290..1.0).contains(chance));
    chance.ok_or("it must be a number from 1e-290 to less than 1, such as 0.0001")
}

fn parse_threshold(text: &str) -> Result<u32, String> {
    let threshold = text.parse().ok().filter(|threshold| Guard::THRESHOLDS.contains(threshold));
    threshold.ok_or(format!(
        "it must be a whole number from {} to {}",
        Guard::THRESHOLDS.start(),
        Guard::THRESHOLDS.end()
    ))
}

fn parse_window(text: &str) -> Result<Duration, &'static str> {
    let window = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    window.filter(|window| Guard::WINDOWS.contains(window)).ok_or("it must be a time from 100ms to 1h")
}
