//! The function between two ports. Side 0 is the clients', and side 1 the servers'.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use weir_chain::packet::{Anatomy, View, route};
use weir_datapath::PortPair;
use weir_wire::build::Mac;

use super::Subject;
use crate::demo::Interrupt;

/// The longest sleep between two looks for a signal.
const NAP: Duration = Duration::from_millis(100);

/// A frame with its anatomy.
#[derive(Clone)]
pub struct Specimen {
    pub bytes: Vec<u8>,
    pub anatomy: Anatomy,
}

impl Specimen {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { anatomy: Anatomy::of(&bytes), bytes }
    }

    pub fn view(&self) -> View<'_> {
        self.anatomy.view(&self.bytes)
    }
}

pub struct Arrival {
    pub side: usize,
    pub frame: Specimen,
    pub time: Instant,
}

pub struct Rig {
    pub ports: PortPair,
    pub timeout: Duration,
    pub interrupt: Interrupt,
    macs: Option<[Mac; 2]>,
}

impl Rig {
    pub fn open(subject: &Subject, timeout: Duration, interrupt: Interrupt) -> Result<Self> {
        Ok(Self { ports: PortPair::open(&subject.interfaces)?, timeout, interrupt, macs: subject.macs })
    }

    pub fn routes(&self) -> bool {
        self.macs.is_some()
    }

    /// The frame as the function must get it.
    pub fn dressed(&self, side: usize, frame: &Specimen) -> Vec<u8> {
        let mut bytes = Vec::new();
        let is_dressed = self.macs.is_some_and(|macs| route::dress(frame.view(), macs[side], &mut bytes));
        if is_dressed { bytes } else { frame.bytes.clone() }
    }

    /// A frame that does not even leave must not be taken for one that the function has dropped.
    pub fn send(&mut self, side: usize, dressed: &[u8]) -> Result<()> {
        match self.ports.send(side, [dressed].into_iter()).drops().next() {
            Some((reason, _)) => bail!("cannot send to the function: {}", reason.name()),
            None => Ok(()),
        }
    }

    /// The next IP packets that are not the function's own chatter. Empty once the deadline has passed.
    pub fn receive(&mut self, deadline: Instant) -> Result<Vec<Arrival>> {
        loop {
            self.interrupt.check()?;
            let (patience, mut frames) = (deadline.saturating_duration_since(Instant::now()), Vec::new());
            self.ports.receive(patience.min(NAP), |side, bytes| frames.push((side, Instant::now(), bytes.to_vec())));
            let mut arrivals = Vec::new();
            for (side, time, bytes) in frames {
                let frame = Specimen::new(bytes);
                if frame.anatomy.is_ip() && !frame.view().is_housekeeping() {
                    arrivals.push(Arrival { side, frame, time });
                } else {
                    self.answer(side, frame.view());
                }
            }
            if !arrivals.is_empty() || patience.is_zero() {
                return Ok(arrivals);
            }
        }
    }

    /// Takes what has come, and counts the packets at one side.
    pub fn count(&mut self, wanted: usize, patience: Duration) -> u64 {
        let (mut count, mut chatter) = (0, Vec::new());
        self.ports.receive(patience.min(NAP), |side, bytes| {
            let anatomy = Anatomy::of(bytes);
            if anatomy.view(bytes).is_housekeeping() {
                chatter.push((side, Specimen::new(bytes.to_vec())));
            } else {
                count += u64::from(side == wanted && anatomy.is_ip());
            }
        });
        chatter.iter().for_each(|(side, frame)| self.answer(*side, frame.view()));
        count
    }

    fn answer(&mut self, side: usize, frame: View) {
        if let Some(answer) = route::answer(frame).filter(|_| self.routes()) {
            self.ports.send(side, [&answer[..]].into_iter());
        }
    }
}
