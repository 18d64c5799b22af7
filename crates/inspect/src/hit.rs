//! What the scan detectors count.

use weir_engine::security::Subject;
use weir_wire::Tuple;
use weir_wire::numbers::ip;
use weir_wire::numbers::tcp::{ACK, RST};

/// The packet's tuple, if it is the first of a TCP or UDP connection. Any flags will do, since scans use all sorts.
#[inline(always)]
pub fn hit<'a>(subject: &'a Subject) -> Option<&'a Tuple> {
    if subject.tracking.first { probe(subject) } else { None }
}

#[inline(never)]
fn probe<'a>(subject: &'a Subject) -> Option<&'a Tuple> {
    // A reset only ever answers. Without room for its connection every packet is a first one, replies included.
    let answers = if subject.tracking.refused.is_some() { RST | ACK } else { RST };
    let probes = |tuple: &&Tuple| match subject.packet.tcp() {
        Some(segment) => !segment.has(answers),
        None => tuple.protocol == ip::UDP,
    };
    subject.tuple.as_ref().filter(probes)
}
