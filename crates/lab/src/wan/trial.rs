//! What the demo and the benchmark do to a download, and what they read from it.
//!
//! A trial lasts for a given time, and longer if what it waits for has not happened by then. It fails unless the
//! download is intact.

use std::collections::BTreeSet;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::observer::{Observer, Segment};
use super::trace::{HOLD, seconds};
use super::{Link, Trace, Transfer, Wan};
use crate::{PATIENCE, wait_until};

/// For the subflows to join, and for TCP to find the links' rate.
pub const WARM_UP: Duration = Duration::from_millis(500);
/// The time before a cut from which the usual rate is taken, in seconds.
pub const BEFORE: f64 = 0.5;
/// How long a restored link is watched once it is in use.
const AFTER: Duration = Duration::from_millis(1000);
/// A link is in use once it has delivered so many bytes. A lone retransmission is not enough.
const IN_USE: u64 = 100_000;

/// A link that was cut under a download, and restored. Times are in seconds from the cut.
pub struct Outage {
    /// What the client read.
    pub client: Trace,
    /// The data that each link brought to the branch.
    pub links: Vec<Trace>,
    /// The same for each subflow that was on another link before the cut.
    pub other_subflows: Vec<Trace>,
    pub restored: f64,
    pub end: f64,
    /// All that the client read.
    pub bytes: u64,
    link: usize,
}

/// Zhang's two measures, in seconds. None is no repair while it was watched.
#[derive(Clone, Copy, Debug)]
pub struct Repair {
    pub throughput: Option<f64>,
    pub latency: Option<f64>,
}

/// The client's rate in Mbit/s, over this long.
pub fn steady_rate(download: &Transfer, length: Duration) -> f64 {
    sleep(WARM_UP);
    let start = Instant::now();
    sleep(length);
    Trace::of_arrivals(&download.arrivals(), start).mbits(0.0..length.as_secs_f64())
}

/// Cuts a link and restores it, by turns of one period each, until each of these amounts has arrived after the one
/// before. The link starts up. Returns each amount's rate in Mbit/s, and the number of cuts.
pub fn flap(link: &Link, period: Duration, download: &Transfer, amounts: &[u64]) -> Result<(Vec<f64>, u32)> {
    let (start, goal) = (Instant::now(), download.received() + amounts.iter().sum::<u64>());
    let (mut turns, mut progress) = (0, (0, start));
    while download.received() < goal && !download.has_ended() && progress.1.elapsed() < PATIENCE {
        if start.elapsed() >= period * (turns + 1) {
            turns += 1;
            if turns % 2 == 1 { link.cut() } else { link.restore() }?;
        }
        if download.received() > progress.0 {
            progress = (download.received(), Instant::now());
        }
        sleep(Duration::from_millis(5));
    }
    link.restore()?;
    ensure!(download.received() >= goal, "the download stopped after {} bytes", download.received());
    Ok((rates(download, start, amounts), turns.div_ceil(2)))
}

/// In Mbit/s, for amounts that arrived one after the other from `start` on.
pub fn rates(download: &Transfer, start: Instant, amounts: &[u64]) -> Vec<f64> {
    let (trace, mut from, mut total) = (Trace::of_arrivals(&download.arrivals(), start), 0.0, 0);
    let rate = |amount| {
        total += amount;
        let end = trace.time_of(total, 0.0).unwrap_or_else(|| start.elapsed().as_secs_f64());
        trace.mbits(std::mem::replace(&mut from, end)..end)
    };
    amounts.iter().copied().map(rate).collect()
}

impl Outage {
    /// `meanwhile` is called while the link is cut, which it stays for `length` at least.
    pub fn stage(
        wan: &Wan,
        link: u8,
        download: Transfer,
        length: Duration,
        meanwhile: impl FnOnce(&Transfer) -> Result<()>,
    ) -> Result<Self> {
        let (observer, position) = (Observer::start(wan)?, usize::from(link) - 1);
        let is_used_since = |start: Instant| {
            let segments = observer.segments(position);
            let recent = segments.iter().rev().take_while(|segment| segment.time > start);
            recent.map(|segment| segment.length).sum::<u64>() >= IN_USE
        };
        sleep(WARM_UP);
        let warm = Instant::now();
        sleep(Duration::from_secs_f64(BEFORE));
        wait_until(&format!("the download uses link {link}"), || is_used_since(warm))?;
        let cut = Instant::now();
        wan.link(link).cut()?;
        let outcome = meanwhile(&download);
        sleep(length.saturating_sub(cut.elapsed()));
        let restored = Instant::now();
        wan.link(link).restore()?;
        outcome?;
        // That it never is, is an outcome too.
        wait_until("the link is back in use", || is_used_since(restored) || download.has_ended()).ok();
        sleep(AFTER);
        let (end, client) = (seconds(cut, Instant::now()), Trace::of_arrivals(&download.arrivals(), cut));
        let bytes = download.finish()?;

        let links = Vec::from_iter((0..wan.links.len()).map(|link| observer.segments(link).clone()));
        let piece = |segment: &Segment| (seconds(cut, segment.time), segment.length);
        let subflow = |to| Trace::of_pieces(links.iter().flatten().filter(|segment| segment.to == to).map(piece));
        let others = links.iter().enumerate().filter(|&(link, _)| link != position).flat_map(|(_, segments)| segments);
        let others = others.filter(|segment| (warm..cut).contains(&segment.time)).map(|segment| segment.to);
        Ok(Self {
            client,
            links: links.iter().map(|segments| Trace::of_pieces(segments.iter().map(piece))).collect(),
            other_subflows: BTreeSet::from_iter(others).into_iter().map(subflow).collect(),
            restored: seconds(cut, restored),
            end,
            bytes,
            link: position,
        })
    }

    /// Before the cut, in Mbit/s. It is taken from the links, since a client reads MPTCP in bursts.
    pub fn usual_rate(&self) -> f64 {
        self.links.iter().map(|link| link.mbits(-BEFORE..0.0)).sum()
    }

    /// Counted from the cut. The links are alike, so a connection with several subflows has lost one link's share.
    pub fn failure(&self) -> Repair {
        let others = self.other_subflows.len() as f64;
        let share = if others > 0.0 { others / (others + 1.0) } else { 1.0 };
        let span = 0.0..self.restored;
        let throughput = self.client.throughput_repaired(span.clone(), share * self.usual_rate());
        Repair { throughput, latency: self.client.latency_repaired(watched(span, throughput)) }
    }

    /// Counted from the restoration. Throughput is not repaired before the link is back in use.
    pub fn recovery(&self) -> Repair {
        let repaired = |wait| self.client.throughput_repaired(self.restored + wait..self.end, self.usual_rate());
        let throughput = self.back_in_use().and_then(repaired);
        let latency = self.client.latency_repaired(watched(self.restored..self.end, throughput));
        let since = |time: Option<f64>| time.map(|time| time - self.restored);
        Repair { throughput: since(throughput), latency: since(latency) }
    }

    /// Counted from the restoration.
    pub fn back_in_use(&self) -> Option<f64> {
        self.links[self.link].time_of(IN_USE, self.restored).map(|time| time - self.restored)
    }

    /// The longest that one of the other subflows brought no data, from the cut to the end. None if there are none.
    pub fn longest_pause(&self) -> Option<f64> {
        self.other_subflows.iter().map(|subflow| subflow.longest_pause(0.0..self.end)).reduce(f64::max)
    }
}

/// A stall after throughput has been repaired, and has held, is not the event's doing.
fn watched(span: Range<f64>, repaired: Option<f64>) -> Range<f64> {
    span.start..repaired.map_or(span.end, |time| time + HOLD)
}
