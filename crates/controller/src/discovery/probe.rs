//! The LLDP frames that find links.
//!
//! A probe has one layout, and nothing is read from it before its HMAC has been checked. Even then only its number is
//! read: the controller remembers where it has sent each.

use std::collections::BTreeMap;

use ring::hmac;
use ring::rand::SystemRandom;
use weir_engine::SECOND;
use weir_protocols::lldp;
use weir_wire::build::{Mac, ethernet};

use crate::Jack;
use crate::plain::{OWN_MAC, OWN_PREFIX};

/// LLDP's group for the nearest bridge. What comes for it goes to the controller.
pub const NEIGHBOUR: Mac = [0x01, 0x80, 0xc2, 0, 0, 0x0e];
/// Another of LLDP's groups. A switch sends a probe for it back, readdressed to [`NEIGHBOUR`].
pub const ECHO: Mac = [0x01, 0x80, 0xc2, 0, 0, 0x03];

/// For how long a probe can keep a link. That allows for a controller that is behind with its input.
const LIFETIME: u64 = 10 * SECOND;
const MAX_OUTSTANDING: usize = 1 << 17;

const LOCALLY_ASSIGNED: u8 = 7;
/// An organisation's own element, of 44 bytes, and its subtype.
const PROOF: [u8; 6] = [127 << 1, 44, OWN_PREFIX[0], OWN_PREFIX[1], OWN_PREFIX[2], 1];
const PROOF_AT: usize = 14 + 19 + 11 + 4;
const NONCE_AT: usize = PROOF_AT + PROOF.len();
const TAG_AT: usize = NONCE_AT + 8;
const END_AT: usize = TAG_AT + 32;
/// An echo changes the destination, so the HMAC leaves that out.
const SIGNED_FROM: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    pub from: Jack,
    pub is_echo: bool,
    pub sent: u64,
}

pub struct Prober {
    /// Of this term. Without randomness there is none, and no link is found.
    key: Option<hmac::Key>,
    next_nonce: u64,
    outstanding: BTreeMap<u64, Probe>,
}

impl Default for Prober {
    fn default() -> Self {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new()).ok();
        Self { key, next_nonce: 0, outstanding: BTreeMap::new() }
    }
}

impl Prober {
    pub fn issue(&mut self, from: Jack, is_echo: bool, now: u64) -> Option<Vec<u8>> {
        let (chassis, port) = (format!("{:016x}", from.switch), format!("{:08x}", from.port));
        let elements: [&[u8]; 7] = [
            &[1 << 1, 17, LOCALLY_ASSIGNED],
            chassis.as_bytes(),
            &[2 << 1, 9, LOCALLY_ASSIGNED],
            port.as_bytes(),
            &[3 << 1, 2, 0, 4],
            &PROOF,
            &self.next_nonce.to_be_bytes(),
        ];
        let mut frame = ethernet(OWN_MAC, if is_echo { ECHO } else { NEIGHBOUR }, lldp::ETHER_TYPE, &elements.concat());
        let tag = hmac::sign(self.key.as_ref()?, &frame[SIGNED_FROM..]);
        frame.extend(tag.as_ref().iter().chain(&[0, 0]));
        if self.outstanding.len() == MAX_OUTSTANDING {
            self.outstanding.pop_first();
        }
        self.outstanding.insert(self.next_nonce, Probe { from, is_echo, sent: now });
        self.next_nonce += 1;
        Some(frame)
    }

    /// Each probe counts once. The error is the reason.
    pub fn redeem(&mut self, frame: &[u8], now: u64) -> Result<Probe, &'static str> {
        let (Some(key), Some(frame)) = (&self.key, frame.first_chunk::<END_AT>()) else { return Err("forged") };
        hmac::verify(key, &frame[SIGNED_FROM..TAG_AT], &frame[TAG_AT..]).map_err(|_| "forged")?;
        let nonce = frame[NONCE_AT..TAG_AT].iter().fold(0, |nonce, &byte| nonce << 8 | u64::from(byte));
        self.outstanding.remove(&nonce).filter(|probe| now <= probe.sent + LIFETIME).ok_or("stale")
    }

    pub fn expire(&mut self, now: u64) {
        while let Some(oldest) = self.outstanding.first_entry().filter(|oldest| oldest.get().sent + LIFETIME < now) {
            oldest.remove();
        }
    }
}

/// Whether it poses as a probe, unlike the LLDP that devices send of their own.
pub fn is_probe(frame: &[u8]) -> bool {
    frame.get(12..14) == Some(&lldp::ETHER_TYPE.to_be_bytes())
        && (frame.get(6..12) == Some(&OWN_MAC) || frame.get(PROOF_AT..NONCE_AT) == Some(&PROOF))
}
