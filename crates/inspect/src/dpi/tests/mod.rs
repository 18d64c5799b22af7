//! `sec_dpi` in a real worker, with packets made by hand.

mod evasion;
mod multipath;
mod properties;
mod rules;

use std::net::SocketAddr;
use std::sync::Arc;

use weir_engine::security::Files;
use weir_engine::{Alert, Destination, Event, Outbox, Pipeline, Reason, Settings, Switch, Worker};
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, SYN};
use weir_wire::{Frame, Meta};

use super::stream::Budget;

const DISCARD: &str = "actions=sec_dpi(patterns=words,policy=discard),output:2";
const ALERT: &str = "actions=sec_dpi(patterns=words),output:2";
const WORDS: &str = "forbidden|20|phrase\nanother\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Passed,
    Redirected,
    Discarded,
    /// Dropped for another reason than a match.
    Dropped(Reason),
    /// It went on uninspected.
    Unseen(Reason),
}

use Fate::*;

/// Any file but `words` holds its own name as its one pattern.
fn pipeline(flows: &str, words: &str, previous: Option<&Pipeline>) -> Result<Arc<Pipeline>, String> {
    let mut files = Files::new(|path| Ok(if path == "words" { words } else { path }.into()));
    let rules = weir_openflow::parse_flows("test", flows, crate::ACTIONS, &mut files, &Default::default())
        .map_err(|e| e.to_string())?;
    Ok(Arc::new(Pipeline::build(rules, previous).unwrap()))
}

/// A worker, and one connection through it. Offsets count each end's data from 0.
struct Link {
    worker: Worker,
    alerts: Vec<Alert>,
    now: u64,
    client: SocketAddr,
    server: SocketAddr,
    initial_seq: u32,
}

impl Link {
    fn new(flows: &str) -> Self {
        Self::with(pipeline(flows, WORDS, None).unwrap(), Settings::default())
    }

    fn with(pipeline: Arc<Pipeline>, settings: Settings) -> Self {
        let worker = Worker::new(&Switch::new(Settings { fold_alerts: false, ..settings }), 0, pipeline);
        let (client, server) = ("10.0.0.1:40000".parse().unwrap(), "10.0.1.1:80".parse().unwrap());
        // The client's sequence numbers wrap within its first few bytes.
        Self { worker, alerts: Vec::new(), now: 1, client, server, initial_seq: u32::MAX - 5 }
    }

    fn open(flows: &str) -> Self {
        let mut link = Self::new(flows);
        link.handshake();
        link
    }

    fn reload(&mut self, flows: &str, words: &str) {
        self.worker.install(pipeline(flows, words, Some(self.worker.pipeline())).unwrap());
    }

    fn wait(&mut self, time: u64) {
        self.now += time;
        self.worker.advance(self.now, &mut Outbox::default());
    }

    fn seq(&self, offset: u32) -> u32 {
        self.initial_seq.wrapping_add(1).wrapping_add(offset)
    }

    fn upward(&self, offset: u32, data: impl AsRef<[u8]>) -> Draft {
        Draft::tcp(self.client, self.server).flags(ACK).seq(self.seq(offset)).ack(1).payload(data.as_ref())
    }

    fn downward(&self, offset: u32, data: &str) -> Draft {
        Draft::tcp(self.server, self.client).flags(ACK).seq(1 + offset).ack(self.seq(0)).payload(data.as_bytes())
    }

    fn syn(&self, data: &str) -> Draft {
        self.upward(0, data).flags(SYN).seq(self.initial_seq).tcp_options(&[1, 3, 3, 7])
    }

    fn syn_ack(&self) -> Draft {
        self.downward(0, "").flags(SYN | ACK).seq(0).tcp_options(&[1, 3, 3, 7])
    }

    fn handshake(&mut self) {
        for draft in [self.syn(""), self.syn_ack(), self.upward(0, "")] {
            assert_eq!(self.send(draft), Passed);
        }
    }

    fn up(&mut self, offset: u32, data: impl AsRef<[u8]>) -> Fate {
        self.send(self.upward(offset, data))
    }

    fn down(&mut self, offset: u32, data: &str) -> Fate {
        self.send(self.downward(offset, data))
    }

    fn acknowledge(&mut self, offset: u32) -> Fate {
        self.send(self.downward(0, "").ack(self.seq(offset)))
    }

    fn send(&mut self, draft: Draft) -> Fate {
        self.send_frame(&draft.finish(), Meta::default())
    }

    fn send_frame(&mut self, bytes: &[u8], meta: Meta) -> Fate {
        let (mut storage, mut outbox, before) = (Vec::new(), Outbox::default(), self.worker.stats());
        let mut frames = [Frame::copy_into(&mut storage, bytes, Meta { time: self.now, in_port: 1, ..meta })];
        self.worker.process(&mut frames, &mut outbox);
        let alert = |event| if let Event::Alert(alert) = event { Some(alert) } else { None };
        self.alerts.extend(outbox.events.drain(..).filter_map(alert));
        let (after, mut reasons) = (self.worker.stats(), Reason::ALL.iter().copied());
        match outbox.parcels(&frames).next().map(|parcel| parcel.to) {
            Some(Destination::Port(2)) => {
                reasons.find(|&why| after.uninspected.get(why) > before.uninspected.get(why)).map_or(Passed, Unseen)
            }
            Some(_) => Redirected,
            None => reasons.find(|&why| after.dropped.get(why) > before.dropped.get(why)).map_or(Discarded, Dropped),
        }
    }

    /// The lines of the patterns that have alerted.
    fn lines(&self) -> Vec<u32> {
        self.alerts.iter().map(|alert| alert.value as u32).collect()
    }
}

/// The bytes that this thread's streams are charged for.
fn held() -> usize {
    Budget::of_this_worker().used()
}
