//! Fragments have no ports that a flow could match, so each comes to the controller.
//!
//! The first is judged as its datagram would be. The others follow it if it has passed, and none of them may reach back
//! into the headers that were judged. Nothing is held, so one that overtakes the first is lost.

use std::collections::BTreeMap;

use weir_engine::SECOND;
use weir_openflow::flow::WireAction;
use weir_wire::fragment::{Fragment, Head};
use weir_wire::{Flaw, Headers, Packet, Tuple};

use super::key::Key;
use super::shares::{Holder, Shares};
use crate::Dpid;

const MAX_DATAGRAMS: usize = 4_096;
const LIFE: u64 = 2 * SECOND;

/// A datagram at a switch. Its key has no ports.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Datagram(Dpid, Key, u32);

#[derive(Default)]
pub struct Fragments {
    passing: BTreeMap<Datagram, Permit>,
    shares: Shares<Datagram>,
    serial: u64,
}

struct Permit {
    share: (Holder, u64),
    until: u64,
    /// The bytes of the transport header.
    judged: usize,
    actions: Vec<WireAction>,
}

impl Datagram {
    pub fn of(switch: Dpid, key: &Key, fragment: &Fragment) -> Self {
        Self(switch, key.with(Tuple { src_port: 0, dst_port: 0, ..key.tuple }), fragment.id)
    }
}

/// The headers that a first fragment's datagram has. None unless it holds them all.
pub fn first_headers(packet: &Packet, fragment: &Fragment) -> Option<Headers> {
    let mut headers = Headers::of_bytes(&Head::of(packet)?.join(fragment.data)?);
    // UDP states the length of the whole.
    headers.layout.flaw.take_if(|flaw| *flaw == Flaw::Length);
    (packet.layout.flaw == Some(Flaw::Fragment) && headers.layout.flaw.is_none()).then_some(headers)
}

impl Fragments {
    pub fn permit(&mut self, datagram: Datagram, holder: Holder, first: &Headers, actions: Vec<WireAction>, now: u64) {
        self.revoke(&datagram);
        self.serial += 1;
        let judged = first.layout.payload.saturating_sub(first.layout.transport).into();
        self.passing.insert(datagram, Permit { share: (holder, self.serial), until: now + LIFE, judged, actions });
        self.shares.insert(holder, self.serial, datagram);
        self.shares.trim(MAX_DATAGRAMS).into_iter().for_each(|oldest| self.revoke(&oldest));
    }

    pub fn revoke(&mut self, datagram: &Datagram) {
        if let Some(Permit { share: (holder, number), .. }) = self.passing.remove(datagram) {
            self.shares.remove(holder, number);
        }
    }

    /// What takes a later fragment on, if it may pass.
    pub fn actions(&self, datagram: &Datagram, fragment: &Fragment, now: u64) -> Option<Vec<WireAction>> {
        let permit = self.passing.get(datagram).filter(|permit| now < permit.until && fragment.offset >= permit.judged);
        permit.map(|permit| permit.actions.clone())
    }
}
