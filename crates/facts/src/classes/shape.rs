//! What is kept of a connection's first data packets.

use std::sync::Arc;

use weir_protocols::Direction;
use weir_wire::Packet;

use super::Classes;

/// It allocates nothing if there are no classes.
#[derive(Clone, Debug, Default)]
pub struct Shape {}

impl Shape {
    /// Takes any packet of the connection, and adds to `found` the classes that this one proves.
    pub fn feed(&mut self, _: &Classes, _: &Packet, _: Direction, _now: u64, _found: &mut Vec<Arc<str>>) {}

    /// Whether every class is decided.
    pub fn is_done(&self, classes: &Classes) -> bool {
        classes.is_empty()
    }
}
