//! Times of the week, and lengths of time.

use std::time::Duration;

use weir_openflow::{Fault, Parsed};

use super::Node;
use super::node::is_any;
use crate::{Axis, MINUTES_IN_WEEK, Ranges};

pub const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
pub const MINUTES_IN_DAY: u16 = 24 * 60;
pub const NOON: u16 = MINUTES_IN_DAY / 2;

pub fn zone<'a>(node: &'a Node<'a>) -> Parsed<'a, String> {
    let text = node.text()?;
    let found = jiff::tz::TimeZone::get(text).ok();
    found.as_ref().and_then(|zone| zone.iana_name()).map(str::to_owned).ok_or_else(|| {
        let known: Vec<_> = jiff::tz::db().available().collect();
        Fault::new(text, format!("unknown time zone {}", weir_openflow::quoted(text)))
            .help("write a name from /usr/share/zoneinfo, such as Europe/Berlin or UTC")
            .suggest(known.iter().map(|name| name.as_str()))
    })
}

/// Days, hours, or both: `mon-fri 08:00-18:00`. Hours that pass midnight belong to the day on which they start.
pub fn window(text: &str) -> Parsed<'_, Ranges> {
    if is_any(text) {
        return Ok(Axis::Minute.domain());
    }
    let (days, hours) = days_and_hours(text);
    let mut starts = Vec::new();
    for span in days.split(',').map(str::trim).filter(|_| !days.is_empty()) {
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        let (first, last) = (day(first)?, day(last)?);
        starts.extend((first..=first + (last + 7 - first) % 7).map(|day| day % 7 * MINUTES_IN_DAY));
    }
    if starts.is_empty() {
        starts.extend((0..7).map(|day| day * MINUTES_IN_DAY));
    }
    starts.sort_unstable();
    starts.dedup();
    let mut minutes = Vec::new();
    for span in hours.split(',').map(str::trim) {
        let (from, until) = if hours.is_empty() { (0, MINUTES_IN_DAY) } else { span_of_day(span)? };
        for start in &starts {
            let (first, last) = (u128::from(start + from), u128::from(start + until - 1));
            let week = u128::from(MINUTES_IN_WEEK);
            minutes.push(first..=last.min(week - 1));
            minutes.extend(last.checked_sub(week).map(|last| 0..=last));
        }
    }
    Ok(minutes.into_iter().collect())
}

/// `mon 09:00`. The day is Monday and the time is noon, unless they are given.
pub fn moment(text: &str) -> Parsed<'_, u16> {
    let (weekday, time) = days_and_hours(text);
    let start = if weekday.is_empty() { 0 } else { day(weekday)? * MINUTES_IN_DAY };
    Ok((start + if time.is_empty() { NOON } else { time_of_day(time)? }) % MINUTES_IN_WEEK)
}

/// `5s`, `10m`, `1h 30m`, or a number of seconds.
pub fn duration(text: &str) -> Parsed<'_, Duration> {
    let refusal = || Fault::expected(text, "a length of time such as 5s, 10m or 2h");
    // `10M` would be months.
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.to_ascii_lowercase()).ok(),
    };
    parsed.filter(|duration| !duration.is_zero()).ok_or_else(refusal)
}

fn days_and_hours(text: &str) -> (&str, &str) {
    let (days, hours) = text.split_at(text.find(|first: char| first.is_ascii_digit()).unwrap_or(text.len()));
    (days.trim(), hours)
}

/// From 0 for Monday.
fn day(text: &str) -> Parsed<'_, u16> {
    let (text, short) = (text.trim(), DAYS.map(|day| &day[..3]));
    let lower = text.to_ascii_lowercase();
    let found = DAYS.iter().position(|day| lower.len() >= 3 && day.starts_with(&lower));
    found.map(|day| day as u16).ok_or_else(|| Fault::unknown(text, "day", short))
}

/// The first minute and the one behind the last, which may be on the next day.
fn span_of_day(text: &str) -> Parsed<'_, (u16, u16)> {
    let Some((from, until)) = text.split_once('-').filter(|_| !text.contains(char::is_alphabetic)) else {
        let fault = Fault::expected(text, "hours such as 08:00-18:00");
        return Err(fault.help("days come first; for days with other hours, write a list"));
    };
    match (time_of_day(from)?, time_of_day(until)?) {
        (MINUTES_IN_DAY, _) => Err(Fault::new(from, "a day starts at 00:00")),
        (from, until) if from == until => {
            Err(Fault::new(text, "the hours end when they start").help("the whole day is 00:00-24:00"))
        }
        (from, until) => Ok((from, if until < from { until + MINUTES_IN_DAY } else { until })),
    }
}

fn time_of_day(text: &str) -> Parsed<'_, u16> {
    let text = text.trim();
    let parts = text.split_once(':').filter(|(_, minute)| minute.len() == 2);
    match parts.map(|(hour, minute)| (hour.parse::<u16>(), minute.parse::<u16>())) {
        Some((Ok(hour @ ..24), Ok(minute @ ..60))) => Ok(hour * 60 + minute),
        Some((Ok(24), Ok(0))) => Ok(MINUTES_IN_DAY),
        _ => Err(Fault::expected(text, "a time from 00:00 to 24:00")),
    }
}
