//! Where the workers' outputs go: frames to `--out`, events to `--events`, and alerts into the report.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use weir_capture::{Format, Writer};
use weir_engine::{Alert, Event, port};

use super::crew::Lanes;
use super::store::{Shift, Store};
use super::timeline::Timeline;
use crate::events::Log;

/// The kinds of alert that the report tells apart. The totals count all.
const MAX_ALERT_KINDS: usize = 4096;
const WRITE_BUFFER: usize = 256 << 10;

/// All alerts of one rule and signature.
pub struct AlertKind {
    pub first: Alert,
    pub count: u64,
    /// Some came from another address than the first.
    pub other_sources: bool,
    /// Some were blocked and some allowed.
    pub mixed: bool,
}

/// By the rule's line, and the signature's generator, id and variant.
type AlertKinds = BTreeMap<[u32; 4], AlertKind>;

pub struct Results {
    out: Option<(PathBuf, Writer<BufWriter<File>>)>,
    log: Option<Log>,
    events: Vec<Event>,
    alerts: AlertKinds,
}

impl Results {
    pub fn new(out: Option<&Path>, log: Option<Log>) -> anyhow::Result<Self> {
        let create = |path: &Path| -> io::Result<_> {
            let file = BufWriter::with_capacity(WRITE_BUFFER, File::create(path)?);
            let writer = Writer::new(file, Format::for_path(path))?;
            Ok((path.to_owned(), writer.name_port(port::FLOOD, "flood").name_port(port::LOCAL, "LOCAL")))
        };
        let out = out.map(|path| create(path).with_context(|| cannot_write(path))).transpose()?;
        Ok(Self { out, log, events: Vec::new(), alerts: BTreeMap::new() })
    }

    /// Writes what one slice has sent, in capture order and with the capture's stamps.
    pub fn save_frames(&mut self, lanes: &mut Lanes, store: &Store, shift: Shift) -> anyhow::Result<()> {
        let Some((path, writer)) = &mut self.out else { return Ok(()) };
        let mut sent = Vec::new();
        for outputs in lanes.iter().map(|lane| &lane.outputs) {
            sent.extend(outputs.sent.iter().map(|(port, meta, range)| (*port, meta, &outputs.bytes[range.clone()])));
        }
        sent.sort_by_key(|(_, meta, _)| meta.number);
        let mut ports = Vec::new();
        for outputs in sent.chunk_by(|a, b| a.1.number == b.1.number) {
            for (at, &(_, meta, bytes)) in outputs.iter().enumerate() {
                let is_same = |other: &&(u32, _, &[u8])| other.2 == bytes;
                if outputs[..at].iter().any(|earlier| is_same(&earlier)) {
                    continue;
                }
                ports.clear();
                ports.push(outputs[at].0);
                ports.extend(outputs[at + 1..].iter().filter(is_same).map(|&(port, ..)| port));
                let stamp = store.stamp_of(meta.number.saturating_sub(shift.number));
                let stamp = stamp.map_or(meta.time, |stamp| stamp + shift.time);
                writer.write(stamp, bytes, meta.missing, &ports).with_context(|| cannot_write(path))?;
            }
        }
        for lane in lanes {
            lane.outputs.sent.clear();
            lane.outputs.bytes.clear();
        }
        Ok(())
    }

    pub fn take_events(&mut self, lanes: &mut Lanes, timeline: &Timeline) -> anyhow::Result<()> {
        lanes.iter_mut().for_each(|lane| self.events.append(&mut lane.outbox.events));
        self.events.retain(crate::events::is_logged);
        if self.events.is_empty() {
            return Ok(());
        }
        if lanes.len() > 1 {
            self.events.sort_by_key(|event| match event {
                Event::Alert(alert) => alert.time,
                Event::Flow(flow, _) => flow.end,
                Event::Exchange(exchange) => exchange.time,
                Event::Quarantine(sentence) => sentence.start,
                Event::Limit(limit) => limit.time,
                Event::Health(health) => health.time,
                Event::Decision(decision) => decision.time,
                Event::Bulletin(bulletin) => bulletin.time,
            });
        }
        let restamp = |time: &mut u64| *time = timeline.stamp_at(*time);
        for event in &mut self.events {
            match event {
                Event::Alert(alert) => {
                    restamp(&mut alert.time);
                    count(&mut self.alerts, alert);
                }
                Event::Flow(flow, _) => [&mut flow.start, &mut flow.end].into_iter().for_each(restamp),
                Event::Exchange(exchange) => restamp(&mut exchange.time),
                Event::Quarantine(sentence) => {
                    let length = sentence.end - sentence.start;
                    restamp(&mut sentence.start);
                    sentence.end = sentence.start.saturating_add(length);
                }
                Event::Limit(limit) => restamp(&mut limit.time),
                Event::Health(health) => restamp(&mut health.time),
                Event::Bulletin(bulletin) => restamp(&mut bulletin.time),
                Event::Decision(decision) => {
                    decision.expired.iter_mut().map(|(_, at)| at).chain([&mut decision.time]).for_each(restamp)
                }
            }
        }
        if let Some(log) = &self.log {
            log.send(&mut self.events);
            if let Some(failure) = log.failure() {
                bail!(failure);
            }
        }
        self.events.clear();
        Ok(())
    }

    /// Lets a reader of `--out` keep up with a slow pipe of packets.
    pub fn flush(&mut self) -> anyhow::Result<()> {
        self.out.as_mut().map_or(Ok(()), |(path, writer)| writer.flush().with_context(|| cannot_write(path)))
    }

    /// Completes the files.
    pub fn finish(self) -> anyhow::Result<Vec<AlertKind>> {
        let closed = self.log.map_or(Ok(()), |log| log.close());
        if let Some((path, writer)) = self.out {
            writer.finish().with_context(|| cannot_write(&path))?;
        }
        closed.map(|()| self.alerts.into_values().collect())
    }
}

impl AlertKind {
    pub fn source(&self) -> Option<IpAddr> {
        self.first.tuple.map(|tuple| tuple.src_ip())
    }
}

fn count(kinds: &mut AlertKinds, alert: &Alert) {
    let key = [alert.origin.line, alert.signature.gid, alert.signature.id, alert.signature.variant];
    if let Some(kind) = kinds.get_mut(&key) {
        kind.count += alert.count;
        kind.other_sources |= kind.source() != alert.tuple.map(|tuple| tuple.src_ip());
        kind.mixed |= kind.first.blocked != alert.blocked;
    } else if kinds.len() < MAX_ALERT_KINDS {
        kinds.insert(key, AlertKind { first: alert.clone(), count: alert.count, other_sources: false, mixed: false });
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?}")
}
