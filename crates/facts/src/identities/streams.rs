//! DNS over TCP, followed from the handshake.
//!
//! Where a message begins is never guessed: a record can hold any bytes, such as those of another answer. So only data
//! that is next in order is read. What arrives early is read if it is sent again.

use weir_protocols::dns::Stream;
use weir_wire::numbers::tcp;
use weir_wire::{Packet, Tuple};

use super::SECOND;
use super::dns::Exchange;
use super::ledger::{Entry, Holder, Ledger, Limits};

const IDLE_LIFE: u64 = 600 * SECOND;
/// Each direction may hold a message of 64 KiB.
const CONNECTIONS: Limits = Limits { all: 1024, port: 256, host: 32 };

/// The asker's direction, then the resolver's.
pub struct Streams(pub Ledger<Tuple, [Half; 2]>);

#[derive(Default)]
pub struct Half {
    /// The sequence number of the next byte, once the SYN was seen.
    next: Option<u32>,
    stream: Stream,
}

impl Default for Streams {
    fn default() -> Self {
        Self(Ledger::new(CONNECTIONS))
    }
}

impl Streams {
    pub fn asker_port(&self, exchange: &Exchange, now: u64) -> Option<u64> {
        self.0.get(&exchange.tuple, now).map(|connection| connection.holder.port)
    }

    /// The messages that a segment completes.
    pub fn feed(&mut self, packet: &Packet, exchange: &Exchange, now: u64) -> Vec<Vec<u8>> {
        let mut messages = Vec::new();
        let Some(segment) = packet.tcp() else { return messages };
        let start = segment.seq.wrapping_add(segment.has(tcp::SYN).into());
        let opens = segment.has(tcp::SYN) && !exchange.is_reply;
        let known = self.0.remove(&exchange.tuple).filter(|connection| connection.expires > now);
        let (holder, mut halves) = match known {
            Some(connection) if !opens => (connection.holder, connection.value),
            _ if opens => (Holder { port: exchange.port, host: exchange.tuple.src.bits() }, Default::default()),
            _ => return messages,
        };
        let half = &mut halves[usize::from(exchange.is_reply)];
        half.next = half.next.or(segment.has(tcp::SYN).then_some(start));
        if let Some(next) = &mut half.next
            && let Some(fresh) = packet.payload().get(next.wrapping_sub(start) as usize..)
        {
            *next = next.wrapping_add(fresh.len() as u32);
            half.stream.feed(fresh, &mut |bytes| messages.push(bytes.to_vec()));
        }
        let is_over = segment.has(tcp::RST)
            || exchange.is_reply && segment.has(tcp::FIN) && half.next == Some(segment.end().wrapping_sub(1));
        if !is_over {
            self.0.put(exchange.tuple, Entry { holder, expires: now.saturating_add(IDLE_LIFE), value: halves }, now);
        }
        messages
    }
}
