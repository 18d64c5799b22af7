//! Captures on a running switch.
//!
//! Workers write the packets that a capture wants into its buffer, as pcapng, and count those that find no room. The
//! reader swaps that buffer for an empty one. Each capture also has a thread, which takes the tap out of the workers
//! when the capture is complete, its time is up or its reader has gone, however slowly that one reads.

mod comment;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use utoipa::IntoParams;
use weir_capture::{Ethernet, Filter, Format, Writer};
use weir_engine::{Outcome, Seen, Tap, Verdict};
use weir_openflow::port_name;
use weir_wire::locks::lock;

use self::comment::comment;
use crate::control::Window;
use crate::daemon::Daemon;
use crate::output::note;

const BUFFER_BYTES: usize = 8 << 20;
const MAX_FILTER: usize = 4096;

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Request {
    /// Only the frames that match this expression, in tcpdump's syntax
    pub filter: Option<String>,
    /// End after so many packets
    pub count: Option<u64>,
    /// End after so many seconds, at most 86400
    #[param(value_type = Option<u64>)]
    pub duration: Option<Window>,
    /// Only packets that are dropped, or would be without audit
    #[serde(default)]
    pub dropped: bool,
}

/// Dropping it ends the capture.
pub struct Capture {
    shared: Arc<Shared>,
    daemon: Arc<Daemon>,
}

pub struct Choice {
    filter: Filter,
    request: Request,
}

struct Shared {
    choice: Choice,
    /// By port.
    interfaces: BTreeMap<u32, String>,
    buffer: Mutex<Buffer>,
    is_over: AtomicBool,
    news: Notify,
    /// Wakes the capture's thread.
    keeper: SyncSender<()>,
}

struct Buffer {
    writer: Writer<Vec<u8>>,
    packets: u64,
    /// By port, the packets that found no room, and whether the reader has yet to hear of some.
    lost: BTreeMap<u32, (u64, bool)>,
    /// The reader has had the last blocks.
    is_closed: bool,
}

impl Choice {
    /// It may have to look up names.
    pub fn new(request: Request) -> Result<Self> {
        let text = request.filter.as_deref().unwrap_or_default();
        ensure!(text.len() <= MAX_FILTER, "the filter is longer than {MAX_FILTER} bytes");
        ensure!(request.count != Some(0), "the count must be at least 1");
        Ok(Self { filter: Filter::new(text).with_context(|| format!("the filter {text:?}"))?, request })
    }
}

impl Capture {
    /// When this returns, every packet that the capture wants comes through the engine.
    pub fn start(daemon: Arc<Daemon>, choice: Choice) -> Result<Self> {
        let links = daemon.datapath.links().into_iter();
        let interfaces: BTreeMap<_, _> = links.map(|link| (link.number, link.interface.name)).collect();
        let mut writer = Writer::new(Vec::new(), Format::Pcapng)?;
        for (&port, name) in &interfaces {
            writer.add_interface(port, name, &format!("port {}", port_name(port)))?;
        }
        let lost = interfaces.keys().map(|&port| (port, (0, false))).collect();
        let buffer = Mutex::new(Buffer { writer, packets: 0, lost, is_closed: false });
        let duration = choice.request.duration.map_or(Duration::MAX, Window::duration);
        let ((is_over, news), (keeper, ended)) = (Default::default(), mpsc::sync_channel(1));
        let shared = Arc::new(Shared { choice, interfaces, buffer, is_over, news, keeper });
        let (kept, switch, tap) = (Arc::clone(&shared), Arc::clone(&daemon), Arc::clone(&shared) as Arc<dyn Tap>);
        note(format_args!(
            "a capture begins, with the filter {:?}",
            shared.choice.request.filter.as_deref().unwrap_or_default()
        ));
        daemon.datapath.add_tap(&tap);
        let keep = move || {
            let _ = ended.recv_timeout(duration);
            kept.end();
            switch.datapath.remove_tap(&(kept as Arc<dyn Tap>));
        };
        let spawned = weir_datapath::spawn("weir-capture".into(), keep);
        spawned.inspect_err(|_| daemon.datapath.remove_tap(&tap)).context("cannot start a thread")?;
        Ok(Self { shared, daemon })
    }

    /// Whole blocks, or None after the last.
    pub async fn next(&self) -> Option<Vec<u8>> {
        loop {
            let blocks = self.take_blocks()?;
            if !blocks.is_empty() {
                return Some(blocks);
            }
            self.shared.news.notified().await;
            // Lets packets gather, so that a worker seldom has to wake this thread.
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    fn take_blocks(&self) -> Option<Vec<u8>> {
        let Buffer { writer, lost, is_closed: is_closed @ false, .. } = &mut *lock(&self.shared.buffer) else {
            return None;
        };
        *is_closed = self.shared.is_over.load(Relaxed);
        for (&port, (lost, is_news)) in lost {
            if std::mem::take(is_news) || *is_closed {
                writer.write_losses(self.daemon.datapath.now(), port, *lost).ok()?;
            }
        }
        Some(std::mem::take(writer.get_mut()))
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.shared.end();
    }
}

impl Tap for Shared {
    fn wants(&self, frame: &[u8]) -> bool {
        self.choice.filter.accepts(Ethernet { bytes: frame, cut: 0 })
    }

    fn may_want(&self, sample: &[u8], known: &[u8], outcome: Outcome) -> bool {
        (!self.choice.request.dropped || outcome == Outcome::WouldDrop) && self.choice.filter.may_accept(sample, known)
    }

    fn take(&self, seen: &Seen) {
        let is_allowed = seen.judgement.is_none_or(|judgement| judgement.verdict == Outcome::Allow);
        if self.choice.request.dropped && seen.verdict == Verdict::Forwarded && is_allowed {
            return;
        }
        let (mut buffer, port) = (lock(&self.buffer), seen.meta.in_port);
        let waiting = buffer.writer.get_mut().len();
        if self.is_over.load(Relaxed) {
            return;
        }
        if waiting >= BUFFER_BYTES {
            let lost = buffer.lost.entry(port).or_default();
            return *lost = (lost.0 + 1, true);
        }
        // Memory takes every write.
        let _ = buffer.writer.write_commented(seen.meta.time, seen.frame, port, &comment(seen, &self.interfaces));
        buffer.packets += 1;
        if Some(buffer.packets) == self.choice.request.count {
            self.end();
        } else if waiting == 0 {
            self.news.notify_one();
        }
    }

    fn end(&self) {
        self.is_over.store(true, Relaxed);
        self.news.notify_one();
        let _ = self.keeper.try_send(());
    }
}
