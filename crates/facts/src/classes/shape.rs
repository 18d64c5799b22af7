//! What is kept of a connection's first data packets.

use std::sync::Arc;

use weir_protocols::Direction;
use weir_protocols::footprint;
use weir_wire::Packet;

use super::Classes;
use crate::study::data_len;

/// It allocates nothing if there are no classes.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    samples: Vec<Sample>,
}

footprint!(Shape: samples);

#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub time: u64,
    pub size: u32,
    pub direction: Direction,
}

impl Shape {
    /// Takes any packet of the connection, and adds to `found` the classes that this one proves. Packets without data
    /// do not count: how many of those there are depends on the hosts' stacks, and not on the application.
    pub fn feed(
        &mut self,
        classes: &Classes,
        packet: &Packet,
        direction: Direction,
        now: u64,
        found: &mut Vec<Arc<str>>,
    ) {
        let mut left = data_len(packet) as u32;
        let most = if packet.meta.segment_size == 0 { left } else { packet.meta.segment_size.into() };
        while left > 0 && !self.is_done(classes) {
            self.add(classes, direction, left.min(most), now, found);
            left = left.saturating_sub(most);
        }
    }

    pub(super) fn add(
        &mut self,
        classes: &Classes,
        direction: Direction,
        size: u32,
        time: u64,
        found: &mut Vec<Arc<str>>,
    ) {
        self.samples.push(Sample { time, size, direction });
        for class in classes.all.iter().filter(|class| class.packets == self.samples.len()) {
            // After a reload, the connection may have the class already.
            if class.condition.test(&self.samples) == Some(true) && !found.contains(&class.name) {
                found.push(Arc::clone(&class.name));
            }
        }
    }

    /// Whether every class is decided.
    pub fn is_done(&self, classes: &Classes) -> bool {
        self.samples.len() >= classes.packets
    }
}
