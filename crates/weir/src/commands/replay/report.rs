//! What a replay found, for people and as JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use indicatif::{DecimalBytes, HumanCount};
use serde::Serialize;
use utoipa::ToSchema;
use weir_engine::{Reason, SECOND, Stats, Tally};
use weir_openflow::printable;

use super::intake::Seen;
use super::results::AlertKind;
use crate::control::WouldDrop;

const TALKERS: usize = 5;
const ALERT_KINDS: usize = 10;

pub struct Report {
    /// `seen` is of one round, and `stats` of them all.
    pub rounds: u64,
    pub seen: Seen,
    pub stats: Stats,
    pub alerts: Vec<AlertKind>,
    pub damaged_files: u64,
    /// Some rule has a security action.
    pub inspects: bool,
    /// The names of the outside functions that rules' chains have.
    pub functions_not_run: Vec<String>,
    /// The earliest and the latest.
    pub stamps: Option<(u64, u64)>,
    pub playing: Duration,
}

#[derive(Serialize, ToSchema)]
pub struct Summary {
    packets: u64,
    bytes: u64,
    forwarded: u64,
    dropped: u64,
    alerts: u64,
    connections: u64,
    seconds: f64,
    mpps: f64,
    drops: BTreeMap<&'static str, u64>,
    /// The part of `forwarded` that audit would drop.
    would_drop: Vec<WouldDrop>,
    uninspected: BTreeMap<&'static str, u64>,
    damaged_files: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    functions_not_run: Vec<String>,
}

/// Packets with one reason.
struct Count {
    packets: u64,
    name: &'static str,
    meaning: &'static str,
}

impl Report {
    pub fn write(&self, out: &mut dyn Write, has_rules: bool) -> io::Result<()> {
        let summary = self.summary();
        self.write_totals(out, &summary)?;
        self.write_talkers(out)?;
        writeln!(out, "\nVerdicts")?;
        for (packets, verdict) in [(summary.forwarded, "forwarded"), (summary.dropped, "dropped")] {
            row(out, packets, format_args!("{verdict} ({})", share(packets, summary.packets)))?;
        }
        for Count { packets, name, meaning } in self.drops() {
            row(out, packets, format_args!("  {name}: {meaning}"))?;
        }
        let audited = summary.would_drop.iter().map(|count| count.packets).sum();
        if audited > 0 {
            row(
                out,
                audited,
                format_args!("would drop, and forwarded under audit ({})", share(audited, summary.packets)),
            )?;
        }
        summary.would_drop.iter().try_for_each(|count| row(out, count.packets, format_args!("  {}", count.label())))?;
        self.write_alerts(out)?;
        self.write_uninspected(out, has_rules)
    }

    pub fn summary(&self) -> Summary {
        let by_name = |counts: Vec<Count>| counts.iter().map(|count| (count.name, count.packets)).collect();
        let (packets, seconds) = (self.seen.traffic.packets * self.rounds, self.playing.as_secs_f64());
        let drops: BTreeMap<_, _> = by_name(self.drops());
        Summary {
            packets,
            bytes: self.seen.traffic.bytes.saturating_mul(self.rounds),
            forwarded: self.stats.forwarded,
            dropped: drops.values().sum(),
            alerts: self.stats.alerts,
            connections: self.stats.connections,
            seconds,
            mpps: if seconds > 0.0 { (packets as f64 / seconds / 1e2).round() / 1e4 } else { 0.0 },
            drops,
            would_drop: WouldDrop::of(&self.stats),
            uninspected: by_name(counts(&self.stats.uninspected).collect()),
            damaged_files: self.damaged_files,
            functions_not_run: self.functions_not_run.clone(),
        }
    }

    /// The most frequent first.
    fn drops(&self) -> Vec<Count> {
        let mut tally = self.stats.dropped.clone();
        tally.add(Reason::Truncated, self.seen.cut_in_link * self.rounds);
        tally.add(Reason::UnknownLink, self.seen.unknown_link * self.rounds);
        tally.add(Reason::Filtered, self.seen.filtered * self.rounds);
        let mut drops: Vec<_> = counts(&tally).collect();
        drops.sort_by_key(|count| Reverse(count.packets));
        drops
    }

    fn write_totals(&self, out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
        write!(out, "{}, {}", counted(summary.packets, "packet"), DecimalBytes(summary.bytes))?;
        if summary.connections > 0 {
            write!(out, ", {}", counted(summary.connections, "connection"))?;
        }
        writeln!(out)?;
        let Some((first, last)) = self.stamps else { return Ok(()) };
        let date = |nanos| humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos));
        if last - first < 60 * SECOND {
            write!(out, "{:.1?} of traffic from {}, played ", Duration::from_nanos(last - first), date(first))?;
        } else {
            write!(out, "Traffic from {} to {}, played ", date(first), date(last))?;
        }
        if self.rounds > 1 {
            write!(out, "{} times ", HumanCount(self.rounds))?;
        }
        writeln!(out, "in {:.1?} ({:.2} Mpps)", self.playing, summary.mpps)
    }

    fn write_talkers(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(talkers) = &self.seen.talkers else { return Ok(()) };
        let top = talkers.top(TALKERS);
        let Some(width) = top.iter().map(|(source, _)| source.to_string().len()).max() else { return Ok(()) };
        writeln!(out, "\nTop talkers{}", if talkers.is_exact() { "" } else { " (each sent at least this)" })?;
        for (source, sent) in top {
            let bytes = DecimalBytes(sent.bytes.saturating_mul(self.rounds)).to_string();
            let (share, packets) = (share(sent.bytes, self.seen.traffic.bytes), sent.packets * self.rounds);
            writeln!(out, "{bytes:>13}  {source:<width$}  {share:>7}  {}", counted(packets, "packet"))?;
        }
        Ok(())
    }

    fn write_alerts(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.stats.alerts == 0 {
            return writeln!(out, "\nAlerts: none");
        }
        writeln!(out, "\nAlerts")?;
        let mut kinds: Vec<_> = self.alerts.iter().collect();
        kinds.sort_by_key(|kind| (kind.first.signature.severity, Reverse(kind.count)));
        kinds.truncate(ALERT_KINDS);
        for kind in &kinds {
            let alert = &kind.first;
            let others = if kind.other_sources { " and others" } else { "" };
            let from = kind.source().map(|source| format!(" from {source}{others}")).unwrap_or_default();
            let action = match (kind.mixed, alert.blocked) {
                (true, _) => "partly blocked",
                (false, true) => "blocked",
                (false, false) => "allowed",
            };
            let source = match &alert.signature.origin {
                Some(origin) => format!("signature {} at {origin}", alert.signature.id),
                None => format!("{} at {}", alert.detector, alert.origin),
            };
            let line =
                format!("{}{from}, {action}: {source}, first in packet {}", alert.signature.name, alert.packet_number);
            row(out, kind.count, printable(&line))?;
        }
        match self.stats.alerts.saturating_sub(kinds.iter().map(|kind| kind.count).sum()) {
            0 => Ok(()),
            others => row(out, others, "others, which --events lists"),
        }
    }

    fn write_uninspected(&self, out: &mut dyn Write, has_rules: bool) -> io::Result<()> {
        let mut rows = Vec::new();
        if !self.inspects && self.stats.forwarded > 0 {
            let why = if has_rules {
                "no rule has a security action"
            } else {
                "no rules were given (see --flows and --rules)"
            };
            row(&mut rows, self.stats.forwarded, format_args!("forwarded unseen: {why}"))?;
        }
        for Count { packets, name, meaning } in counts(&self.stats.uninspected) {
            row(&mut rows, packets, format_args!("{name}: {meaning}"))?;
        }
        for (count, why) in [
            (self.seen.cut_short * self.rounds, "captured in part: a snapshot length cut off their ends"),
            (self.seen.unknown_link * self.rounds, "never played: weir does not read their link type"),
            (self.seen.filtered * self.rounds, "never played: --filter left them out"),
        ] {
            if count > 0 {
                row(&mut rows, count, why)?;
            }
        }
        if self.damaged_files > 0 {
            writeln!(rows, "{:>13}  whatever follows the damage in {}", "?", counted(self.damaged_files, "file"))?;
        }
        if !self.functions_not_run.is_empty() {
            let names = printable(&self.functions_not_run.join(", "));
            writeln!(
                rows,
                "{:>13}  what chains would drop or change: a replay runs no outside function ({names})",
                "?"
            )?;
        }
        if rows.is_empty() {
            return writeln!(out, "\nUninspected: nothing that a security action was asked to inspect");
        }
        writeln!(out, "\nUninspected")?;
        out.write_all(&rows)
    }
}

fn counts(tally: &Tally) -> impl Iterator<Item = Count> {
    tally.iter().map(|(name, packets)| {
        // Any other name is that of a security action.
        let reason = Reason::ALL.iter().find(|reason| reason.name() == name).unwrap_or(&Reason::Discarded);
        Count { packets, name, meaning: reason.meaning() }
    })
}

fn row(out: &mut dyn Write, count: u64, text: impl Display) -> io::Result<()> {
    writeln!(out, "{:>13}  {text}", HumanCount(count).to_string())
}

fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Only none is 0 %, and only all is 100 %.
fn share(part: u64, whole: u64) -> String {
    match part {
        0 => "0 %".into(),
        _ if part >= whole => "100 %".into(),
        _ => format!("{:.1} %", (100.0 * part as f64 / whole as f64).clamp(0.1, 99.9)),
    }
}
