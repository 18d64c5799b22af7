//! Notes between `weir controller` and the switch. The agent only carries their pieces.

use std::sync::Arc;

use super::requests::Call;
use super::{Agent, Device};
use crate::error::{BadRequest, Refusal};
use crate::message::Extension;
use crate::message::numbers::{role, topic};

impl Agent {
    /// False if there is no master that takes notes, or if it is too busy. A note goes whole or not at all.
    pub fn tell_master(&mut self, pieces: Vec<Vec<u8>>) -> bool {
        let Some(seat) = self.master_seat() else { return false };
        self.peers[seat].offer_all(pieces.into_iter().map(|piece| Extension::Note(piece).into()))
    }

    pub fn has_master(&self) -> bool {
        self.master_seat().is_some()
    }

    pub(super) fn take_note(&mut self, call: &mut Call, piece: Vec<u8>) -> Result<(), Refusal> {
        self.may_change(call, BadRequest::Eperm)?;
        self.review_master(call.device);
        call.device.note(piece).map_err(|why| BadRequest::Eperm.because(why))?;
        call.device.take_learning().into_iter().for_each(|learning| self.set_learning(learning));
        Ok(())
    }

    /// It reaches the device at the next [`Agent::flush`].
    pub fn set_learning(&mut self, learning: Arc<weir_facts::Settings>) {
        self.tables.set_learning(Arc::clone(&learning));
        self.vocabulary.learning = learning;
    }

    pub(super) fn review_master(&mut self, device: &mut dyn Device) {
        let master = self.master_seat().map(|seat| (self.peers[seat].id, self.generation));
        if std::mem::replace(&mut self.master, master) != master && master.is_some() {
            device.new_master();
        }
    }

    fn master_seat(&self) -> Option<usize> {
        self.peers.iter().position(|peer| peer.role == role::MASTER && peer.subscribes_to(topic::NOTES))
    }
}
