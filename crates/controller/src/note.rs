//! What a controller and a weir switch say to each other beyond OpenFlow, as JSON in experimenter messages.
//!
//! A note is cut into pieces that each fit one message. A piece begins with the version of this format, and with
//! whether it is its note's first and last.

use serde::{Deserialize, Serialize};
use weir_openflow::message::{Body, Extension};

const VERSION: u8 = 1;
const FIRST: u8 = 1;
const LAST: u8 = 2;
const PIECE_BYTES: usize = 60_000;
pub const MAX_NOTE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Samples(crate::shared::clusters::Samples),
    Alarms(crate::shared::clusters::Raised),
    Identities(crate::shared::identities::Word),
    Quarantine(crate::shared::quarantine::Word),
    /// `weir why`, and a switch's answer from its history.
    Why(crate::inquiry::Inquiry),
    Because(crate::inquiry::Inquiry),
    FromEngine(crate::engines::FromEngine),
    ToEngine(crate::engines::ToEngine),
    Setup(crate::judge::Setup),
    Equipment(crate::judge::Equipment),
    /// The switch's control routes. None ends them.
    Control(Option<crate::control::Plan>),
    /// From a later version, or unreadable. It is ignored.
    Unknown,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a note cannot be written as {} MB of JSON", MAX_NOTE_BYTES >> 20)]
pub struct TooLong;

impl Note {
    pub fn pieces(&self) -> Result<Vec<Vec<u8>>, TooLong> {
        let json = serde_json::to_vec(self).ok().filter(|json| json.len() <= MAX_NOTE_BYTES);
        json.map(|json| cut(&json)).ok_or(TooLong)
    }

    /// The messages that carry it.
    pub fn bodies(&self) -> Result<Vec<Body>, TooLong> {
        Ok(self.pieces()?.into_iter().map(|piece| Extension::Note(piece).into()).collect())
    }
}

fn cut(json: &[u8]) -> Vec<Vec<u8>> {
    let count = json.len().div_ceil(PIECE_BYTES);
    let flags = |at: usize| (u8::from(at == 0) * FIRST) | (u8::from(at + 1 == count) * LAST);
    json.chunks(PIECE_BYTES).enumerate().map(|(at, part)| [&[VERSION, flags(at)], part].concat()).collect()
}

/// Puts the pieces from one connection together.
#[derive(Debug, Default)]
pub struct Joiner {
    /// None between notes, and for the rest of one that is too long.
    so_far: Option<Vec<u8>>,
}

impl Joiner {
    /// The note, if this is its last piece.
    pub fn join(&mut self, piece: &[u8]) -> Option<Note> {
        Some(self.gather(piece)?.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or(Note::Unknown))
    }

    fn gather(&mut self, piece: &[u8]) -> Option<Option<Vec<u8>>> {
        let Some((&[VERSION, flags], part)) = piece.split_first_chunk() else { return Some(None) };
        if flags & FIRST != 0 {
            self.so_far = Some(Vec::new());
        }
        self.so_far.take_if(|json| json.len() + part.len() > MAX_NOTE_BYTES);
        self.so_far.iter_mut().for_each(|json| json.extend(part));
        (flags & LAST != 0).then(|| self.so_far.take())
    }
}

#[cfg(test)]
mod tests {
    use weir_openflow::message::Message;

    use super::*;

    fn gathered(pieces: &[Vec<u8>]) -> Vec<Option<Vec<u8>>> {
        let mut joiner = Joiner::default();
        pieces.iter().filter_map(|piece| joiner.gather(piece)).collect()
    }

    #[test]
    fn a_long_note_is_cut_into_messages_and_joined() {
        for length in [1, PIECE_BYTES, PIECE_BYTES + 1, 200_000] {
            let json: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();
            for piece in cut(&json) {
                Message::new(0, Extension::Note(piece)).encode(&mut Vec::new()).unwrap();
            }
            assert_eq!(gathered(&cut(&json)), [Some(json)]);
        }
    }

    #[test]
    fn a_broken_note_costs_only_itself() {
        let (long, short) = (cut(&[7; 2 * PIECE_BYTES]), cut(b"1"));
        assert_eq!(gathered(&[&long[..1], &short].concat()), [Some(b"1".into())]);
        assert_eq!(gathered(&[&long[1..], &short].concat()), [None, Some(b"1".into())]);
        assert_eq!(gathered(&[cut(&vec![7; MAX_NOTE_BYTES + 1]), short].concat()), [None, Some(b"1".into())]);
    }

    #[test]
    fn what_a_later_version_says_is_unknown() {
        for piece in [&b"\x01\x03{\"later\":{\"a\":1}}"[..], b"\x02\x03\"unknown\"", b"\x01\x03{", b""] {
            assert_eq!(Joiner::default().join(piece), Some(Note::Unknown));
        }
    }
}
