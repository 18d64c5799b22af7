//! An auxiliary engine's side of the [notes](weir_controller::engines) about single connections.

use std::sync::Arc;

use weir_controller::engines::{COPY_PRIORITY, Connection, Count, FromEngine, Loan, Peer, ToEngine};
use weir_controller::note::Note;
use weir_controller::shared::Premises;
use weir_datapath::bypass::{Bypass, LoanId, Passage};
use weir_engine::Traffic;

use super::{Daemon, Handler};

/// A switch becomes an engine by being granted slots, even if they are none.
#[derive(Default)]
pub struct Engine {
    bypass: Option<Bypass>,
    /// The master has been told which loans stand.
    is_in_step: bool,
}

fn connection(&Passage { port, vlan, macs: [client, server], tuple, .. }: &Passage) -> Connection {
    let client = Peer { mac: client, address: tuple.src_ip(), port: tuple.src_port };
    let server = Peer { mac: server, address: tuple.dst_ip(), port: tuple.dst_port };
    Connection { port, vlan, protocol: tuple.protocol, client, server }
}

fn loans(lent: &[(LoanId, Passage)]) -> Vec<Loan> {
    lent.iter().map(|(id, passage)| Loan { id: *id, connection: connection(passage), queue: passage.queue }).collect()
}

fn total(&Count { id, packets, bytes }: &Count) -> (LoanId, [Traffic; 2]) {
    (id, [0, 1].map(|side| Traffic { packets: packets[side], bytes: bytes[side] }))
}

impl Handler for Engine {
    fn hear(&mut self, note: &Note, daemon: &Arc<Daemon>) {
        let Note::ToEngine(note) = note else { return };
        let start = || daemon.datapath.start_bypass(daemon.offload.clone(), COPY_PRIORITY);
        let bypass = self.bypass.get_or_insert_with(start);
        match note {
            ToEngine::Slots(slots) => bypass.grant(&daemon.datapath, slots),
            ToEngine::Counted(counts) => bypass.count(counts.iter().map(total)),
            ToEngine::Ended(counts) => counts.iter().map(total).for_each(|(id, total)| bypass.end(id, total)),
        }
    }

    fn meet_master(&mut self, daemon: &Arc<Daemon>) {
        self.is_in_step = false;
        self.tick(daemon);
    }

    fn tick(&mut self, daemon: &Arc<Daemon>) {
        let Some(bypass) = &self.bypass else { return };
        let tell = |note| daemon.tell(&Note::FromEngine(note));
        let has_master = daemon.openflow.mailbox.has_master();
        self.is_in_step = has_master && (self.is_in_step || tell(FromEngine::Lent(loans(&bypass.meet_master()))));
        let changes = bypass.take_changes();
        // Recalls go first, since they free the slots that new loans take.
        self.is_in_step = self.is_in_step
            && (changes.recalled.is_empty() || tell(FromEngine::Recall(changes.recalled.clone())))
            && (changes.lent.is_empty() || tell(FromEngine::Lend(loans(&changes.lent))));
        if !self.is_in_step {
            bypass.lose(&changes);
        } else if !changes.refused.is_empty() {
            tell(FromEngine::Block(changes.refused.iter().map(connection).collect()));
        }
    }
}
