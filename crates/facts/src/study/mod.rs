//! Looks at a connection's first packets.

mod transaction;

pub use transaction::{DnsAnswer, DnsRecord, HttpRecord, Ja3, TlsRecord, Transaction};
use weir_protocols::Direction;
use weir_wire::Packet;

use crate::{App, Facts, Settings};

/// A packet, and what the tracker knows of it.
#[derive(Clone, Copy, Debug)]
pub struct Sight<'a> {
    pub packet: Packet<'a>,
    pub direction: Direction,
    pub now: u64,
    /// The sequence number of the sender's SYN, if that was seen.
    pub initial_sequence: Option<u32>,
    /// Whether its receiver would take it. An invalid packet teaches nothing.
    pub valid: bool,
}

/// A segment gives a byte that was studied another value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a segment contradicts an earlier one")]
pub struct Conflict;

/// Everything that is kept while a connection's first packets are looked at. It allocates nothing before the first data.
#[derive(Debug, Default)]
pub struct Study {
    done: bool,
}

impl Study {
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes any packet of the connection, of any protocol, with or without data.
    pub fn feed(
        &mut self,
        _sight: &Sight,
        settings: &Settings,
        facts: &mut Facts,
        transactions: &mut Vec<Transaction>,
    ) -> Result<(), Conflict> {
        self.finish(settings, facts, transactions);
        Ok(())
    }

    /// The connection has ended: the application is what is known by now, and open transactions are reported.
    pub fn finish(&mut self, _settings: &Settings, facts: &mut Facts, _transactions: &mut Vec<Transaction>) {
        facts.app.get_or_insert(App::Unknown);
        self.done = true;
    }

    /// Whether further packets can change nothing, so that the study can be dropped.
    pub fn is_done(&self) -> bool {
        self.done
    }
}
