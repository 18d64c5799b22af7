//! Shows packets, with what became of them, to whoever captures.
//!
//! A packet that a [`Tap`] wants is interpreted, since a shortcut forgets why it goes the way it does. A side whose
//! packets a tap may want has no [route](crate::tier::Route), so it stays in the engine. Without taps none of this runs.

use std::sync::Arc;

use weir_wire::numbers::{ip, tcp};
use weir_wire::{Headers, Meta};

use crate::run::{Job, Mode, Recorder, Run};
use crate::{Judgement, Origin, Outbox, Outcome, Pipeline, Verdict, Worker};

/// Workers call it between packets, so it must never wait.
pub trait Tap: Send + Sync {
    fn wants(&self, frame: &[u8]) -> bool;

    /// Whether it may want any forwarded frame that agrees with `sample` in the bits of `known`.
    fn may_want(&self, sample: &[u8], known: &[u8], outcome: Outcome) -> bool;

    fn take(&self, seen: &Seen);

    /// The switch is ending.
    fn end(&self);
}

pub struct Seen<'a> {
    /// As it arrived. Fragments that had to be reassembled are one frame.
    pub frame: &'a [u8],
    pub meta: Meta,
    /// Those on the wire that it stands for.
    pub packets: u64,
    pub verdict: Verdict,
    pub out_ports: &'a [u32],
    /// None if it was sent without meeting a verdict.
    pub judgement: Option<&'a Judgement>,
    /// That of the last rule that it met.
    pub origin: Option<&'a Origin>,
}

#[derive(Default)]
pub(crate) struct Taps {
    all: Vec<Arc<dyn Tap>>,
    /// For the packet that is running: the positions of those that want it, and its bytes.
    interested: Vec<usize>,
    frame: Vec<u8>,
}

#[derive(Default)]
struct Witness {
    out_ports: Vec<u32>,
    last_rule: Option<u32>,
    judgement: Option<Judgement>,
}

impl Recorder for Witness {
    const MODE: Mode = Mode::Forward;
    const IS_WITNESS: bool = true;

    fn met(&mut self, _table: u8, rule: Option<u32>) {
        self.last_rule = rule.or(self.last_rule);
    }

    fn sent(&mut self, port: u32) {
        self.out_ports.push(port);
    }

    fn judged(&mut self, judgement: Judgement) {
        self.judgement = Some(judgement);
    }
}

impl Taps {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// To be followed by [`Worker::run_tapped`] if it is true.
    #[inline(never)]
    pub fn want(&mut self, frame: &[u8]) -> bool {
        self.interested.clear();
        self.interested.extend((0..self.all.len()).filter(|&at| self.all[at].wants(frame)));
        !self.interested.is_empty()
    }

    /// Whether any may want what a tier would forward along the route that was made from `sample`.
    pub fn may_want(&self, sample: &[u8], outcome: Outcome) -> bool {
        self.all.iter().any(|tap| tap.may_want(sample, &constant_bits(sample), outcome))
    }

    pub fn end(&self) {
        self.all.iter().for_each(|tap| tap.end());
    }
}

impl Worker {
    /// Routes must be made again afterwards.
    pub fn add_tap(&mut self, tap: Arc<dyn Tap>) {
        self.taps.all.push(tap);
        self.configure_tracking();
    }

    pub fn remove_tap(&mut self, tap: &Arc<dyn Tap>) {
        self.taps.all.retain(|other| !Arc::ptr_eq(other, tap));
        self.configure_tracking();
    }

    #[inline(never)]
    pub(crate) fn run_tapped(&mut self, pipeline: &Pipeline, job: Job, outbox: &mut Outbox) {
        let (meta, mut witness) = (job.frame.meta, Witness::default());
        job.frame.bytes().clone_into(&mut self.taps.frame);
        let fate = Run::packet(pipeline, &mut self.state, outbox, &mut witness, job);
        fate.count(&mut self.state.stats);
        let seen = Seen {
            frame: &self.taps.frame,
            meta,
            packets: fate.weight.packets,
            verdict: fate.verdict(),
            out_ports: &witness.out_ports,
            judgement: witness.judgement.as_ref(),
            origin: witness.last_rule.map(|rule| &pipeline.rules()[rule as usize].origin),
        };
        self.taps.interested.iter().for_each(|&at| self.taps.all[at].take(&seen));
    }
}

/// The bits in which a side's packets cannot differ from its sample, or a tier would leave them to the engine.
fn constant_bits(sample: &[u8]) -> Vec<u8> {
    let Headers { key, layout } = Headers::of_bytes(sample);
    let mut known = vec![0xff; layout.network.into()];
    if layout.transport - layout.network == 20 {
        // The version and header length, what makes a fragment, the protocol, and the addresses.
        known.extend([0xff, 0, 0, 0, 0, 0, 0x3f, 0xff, 0, 0xff, 0, 0].into_iter().chain([0xff; 8]));
    } else {
        known.extend([0xf0, 0, 0, 0, 0, 0, 0xff, 0].into_iter().chain([0xff; 32]));
    }
    match key.protocol() {
        ip::TCP => known.extend([0xff; 4].into_iter().chain([0; 9]).chain([tcp::FIN | tcp::SYN | tcp::RST])),
        ip::UDP => known.extend([0xff; 4]),
        _ => known.extend([0xff; 2]),
    }
    known
}
