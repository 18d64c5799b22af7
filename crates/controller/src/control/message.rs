//! What a weir switch tells its neighbours.
//!
//! | Bytes | Field |
//! |---|---|
//! | 14 | Ethernet header, to [`ADDRESS`] |
//! | 1, 1, 8 | Version, the number of offers, the sender's datapath id |
//! | 8, 8, 8, 2 | For each offer: the destination, the newest round, and the round and rank of the position |
//!
//! Numbers are big-endian. A rank of all ones deactivates the link. What follows the offers is ignored.

use weir_policy::MAX_CONTROL_MEMBERS;
use weir_wire::build::{Mac, ethernet};

use super::preorder::Position;
use crate::Dpid;

/// A locally administered group. No switch of a fabric forwards it, so no host can send it over a trunk.
pub const ADDRESS: Mac = *b"\x03weir\x01";
const SOURCE: Mac = *b"\x02weir\x01";
/// IEEE 802's first for local experiments.
const ETHER_TYPE: u16 = 0x88b5;
const VERSION: u8 = 1;
const INACTIVE: u16 = u16::MAX;

/// It has the sender's whole state, so any later one makes up for its loss.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub from: Dpid,
    pub offers: Vec<Offer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    pub to: Dpid,
    /// The highest round that the sender has heard of, or asks for.
    pub newest: u64,
    /// The sender's, which activates the link to it. None deactivates that.
    pub position: Option<Position>,
}

impl Message {
    pub fn frame(&self) -> Vec<u8> {
        let mut body = vec![VERSION, self.offers.len() as u8];
        body.extend(self.from.to_be_bytes());
        for offer in &self.offers {
            let Position { round, rank } = offer.position.unwrap_or(Position { round: 0, rank: INACTIVE });
            body.extend([offer.to, offer.newest, round].map(u64::to_be_bytes).as_flattened());
            body.extend(rank.to_be_bytes());
        }
        ethernet(SOURCE, ADDRESS, ETHER_TYPE, &body)
    }

    pub fn of(frame: &[u8]) -> Option<Self> {
        let mut rest = frame.strip_prefix(&ADDRESS)?.get(SOURCE.len()..)?.strip_prefix(&ETHER_TYPE.to_be_bytes())?;
        let [VERSION, count] = take(&mut rest)? else { return None };
        if usize::from(count) > MAX_CONTROL_MEMBERS {
            return None;
        }
        let from = u64::from_be_bytes(take(&mut rest)?);
        Some(Self { from, offers: (0..count).map(|_| offer(&mut rest)).collect::<Option<_>>()? })
    }
}

fn offer(rest: &mut &[u8]) -> Option<Offer> {
    let [to, newest, round] = [take(rest)?, take(rest)?, take(rest)?].map(u64::from_be_bytes);
    let rank = u16::from_be_bytes(take(rest)?);
    (round <= newest).then_some(Offer { to, newest, position: (rank != INACTIVE).then_some(Position { round, rank }) })
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}
