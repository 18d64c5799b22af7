//! What rules with verdicts have counted, as `weir status` and `weir replay` show it.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_engine::{Pipeline, Reason, Stats, Traffic};

/// The packets that all flows with one name in their verdict have matched, in both directions.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Hits {
    pub rule: String,
    pub verdict: String,
    pub file: String,
    pub line: u32,
    pub packets: u64,
    pub bytes: u64,
}

/// Packets that passed only because of audit.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct WouldDrop {
    pub rule: Option<String>,
    pub reason: String,
    pub packets: u64,
}

impl Hits {
    /// In the order of the file.
    pub fn of(pipeline: &Pipeline, counters: &[Traffic]) -> Vec<Self> {
        let mut by_name = HashMap::new();
        for (flow, traffic) in
            pipeline.rules().numbered().filter_map(|(at, flow)| Some((flow, counters.get(at as usize)?)))
        {
            let Some((ruling, name)) = flow.ruling().and_then(|it| Some((it, it.rule.as_deref()?))) else { continue };
            let hits = by_name.entry(name).or_insert_with(|| {
                let (verdict, file) = (ruling.outcome.name().into(), flow.origin.file.to_string());
                Self { rule: name.into(), verdict, file, line: flow.origin.line, packets: 0, bytes: 0 }
            });
            (hits.packets, hits.bytes) = (hits.packets + traffic.packets, hits.bytes + traffic.bytes);
        }
        let mut all: Vec<_> = by_name.into_values().collect();
        all.sort_by(|one, other| (one.line, &one.rule).cmp(&(other.line, &other.rule)));
        all
    }
}

impl WouldDrop {
    /// The most frequent first.
    pub fn of(stats: &Stats) -> Vec<Self> {
        let counts = stats.would_drop.iter();
        let mut all: Vec<_> = counts
            .map(|((rule, reason), &packets)| Self {
                rule: rule.as_deref().map(Into::into),
                reason: (*reason).into(),
                packets,
            })
            .collect();
        all.sort_by_key(|count| Reverse(count.packets));
        all
    }

    /// Safe to print.
    pub fn label(&self) -> String {
        match self.rule.as_deref().map(weir_openflow::printable) {
            Some(rule) if self.reason == Reason::Rule.name() => format!("rule `{rule}`"),
            Some(rule) => format!("{} by rule `{rule}`", self.reason),
            None => self.reason.clone(),
        }
    }
}
