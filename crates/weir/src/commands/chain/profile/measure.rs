//! The function's delay and rate in one direction.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use utoipa::ToSchema;

use super::rig::{Rig, Specimen};

const MOST_DELAYS: usize = 1000;
const BURST: usize = 32;
/// If this share of a flood comes through, the sender was the limit and not the function.
const NEARLY_ALL: f64 = 0.99;

#[derive(Clone, Copy, Serialize, ToSchema)]
pub struct Speed {
    /// The median, with one packet under way at a time.
    pub delay_us: f64,
    pub delay_p99_us: f64,
    pub rate_pps: u64,
    /// It passed all that could be sent, so it can take more.
    pub rate_is_lower_bound: bool,
    /// The mean of the frames that were sent.
    pub frame_bytes: usize,
}

/// None if none of the samples comes through a second time.
pub fn speed(rig: &mut Rig, side: usize, samples: &[&Specimen], duration: Duration) -> Result<Option<Speed>> {
    let frames: Vec<_> = samples.iter().map(|frame| rig.dressed(side, frame)).collect();
    let delays = delays(rig, side, &frames, duration)?;
    if delays.is_empty() {
        return Ok(None);
    }
    let [median, p99] = [50, 99].map(|percent| delays[delays.len() * percent / 100]);
    let (rate, rate_is_lower_bound) = rate(rig, side, &frames, duration, median)?;
    let [delay_us, delay_p99_us] = [median, p99].map(|delay| (delay.as_nanos() / 100) as f64 / 10.0);
    let frame_bytes = frames.iter().map(Vec::len).sum::<usize>() / frames.len();
    Ok(Some(Speed { delay_us, delay_p99_us, rate_pps: rate as u64, rate_is_lower_bound, frame_bytes }))
}

/// Sorted.
fn delays(rig: &mut Rig, side: usize, frames: &[Vec<u8>], duration: Duration) -> Result<Vec<Duration>> {
    let (end, mut delays) = (Instant::now() + duration, Vec::new());
    for frame in frames.iter().cycle().take(MOST_DELAYS) {
        // What is left of earlier packets must not pass for this one.
        while rig.count(1 - side, Duration::ZERO) > 0 && Instant::now() < end {}
        let start = Instant::now();
        rig.send(side, frame)?;
        let deadline = start + rig.timeout;
        let arrival = loop {
            let arrival = rig.receive(deadline)?.into_iter().find(|arrival| arrival.side != side);
            if arrival.is_some() || Instant::now() >= deadline {
                break arrival;
            }
        };
        delays.extend(arrival.map(|arrival| arrival.time - start));
        if Instant::now() >= end {
            break;
        }
    }
    delays.sort();
    Ok(delays)
}

/// Floods the function. Returns the packets a second that came out, and whether that was nearly all.
fn rate(rig: &mut Rig, side: usize, frames: &[Vec<u8>], duration: Duration, delay: Duration) -> Result<(f64, bool)> {
    let (far, mut flood) = (1 - side, frames.iter().map(Vec::as_slice).cycle());
    rig.ports.overruns(far);
    let start = Instant::now();
    let (mut offered, mut arrived, mut last) = (0, 0, start);
    while offered == 0 || start.elapsed() < duration {
        rig.interrupt.check()?;
        rig.ports.send(side, flood.by_ref().take(BURST));
        (offered, arrived, last) = (offered + BURST as u64, arrived + rig.count(far, Duration::ZERO), Instant::now());
    }
    let (sending, end) = (last - start, last + duration + rig.timeout);
    arrived += rig.ports.overruns(far);
    // A function with a long queue works on, and that time counts too.
    while arrived < offered && last.elapsed() < rig.timeout && Instant::now() < end {
        rig.interrupt.check()?;
        if let more @ 1.. = rig.count(far, rig.timeout.saturating_sub(last.elapsed())) {
            (arrived, last) = (arrived + more, Instant::now());
        }
    }
    let working = (last - start).saturating_sub(delay).max(sending);
    let rate = arrived.min(offered) as f64 / working.as_secs_f64();
    Ok((rate, rate >= NEARLY_ALL * offered as f64 / sending.as_secs_f64()))
}
