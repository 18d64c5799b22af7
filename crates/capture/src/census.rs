//! Follows the pcapng that a [`Writer`](crate::Writer) streams, without reading its packets.

use std::collections::BTreeMap;

use crate::format::pcapng::{ENHANCED_PACKET, FRAMING, STATISTICS};

#[derive(Default)]
pub struct Census {
    pub packets: u64,
    /// By interface.
    lost: BTreeMap<u32, u64>,
}

impl Census {
    /// Counts the whole blocks with which `bytes` begin, and returns their length.
    pub fn count(&mut self, bytes: &[u8]) -> usize {
        let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let mut at = 0;
        while let Some(len) =
            word(at + 4).map(|len| len as usize).filter(|len| (FRAMING..=bytes.len() - at).contains(len))
        {
            match [0, 8, 24, 28].map(|offset| word(at + offset)) {
                [Some(ENHANCED_PACKET), ..] => self.packets += 1,
                // The losses are its first option.
                [Some(STATISTICS), Some(interface), Some(low), Some(high)] => {
                    self.lost.insert(interface, u64::from(high) << 32 | u64::from(low));
                }
                _ => {}
            }
            at += len;
        }
        at
    }

    pub fn lost(&self) -> u64 {
        self.lost.values().copied().fold(0, u64::saturating_add)
    }
}
