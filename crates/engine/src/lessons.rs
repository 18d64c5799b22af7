//! Shows the switch's [`Identities`] the packets that they learn from.
//!
//! Only a packet that the rules forward teaches anything, so a rule against spoofing protects identities too. LLDP is
//! the exception, because it is meant for the switch itself.

use weir_facts::Identities;
use weir_wire::{Field, Frame, Headers, Meta, Packet};

use crate::Worker;
use crate::connections::Connection;

const LLDP: u16 = 0x88cc;
const DNS: u16 = 53;
const DHCP: [u16; 4] = [67, 68, 546, 547];

/// A packet as it came in.
pub struct Lesson {
    bytes: Vec<u8>,
    meta: Meta,
    headers: Headers,
}

impl Lesson {
    #[inline(always)]
    pub fn of(frame: &Frame, headers: &Headers) -> Option<Box<Self>> {
        let teaches = Identities::concerns(&Packet::new(frame, headers)) && headers.layout.flaw.is_none();
        teaches.then(|| Box::new(Self { bytes: frame.bytes().to_vec(), meta: frame.meta, headers: headers.clone() }))
    }
}

impl Worker {
    /// `left` is the packet as the actions have left it.
    #[inline(never)]
    pub(crate) fn learn(&self, lesson: &Lesson, left: &Packet, was_forwarded: bool) {
        let Lesson { bytes, meta, headers: Headers { key, layout } } = lesson;
        let (came, identities) = (Packet { bytes, meta, key, layout }, &self.state.switch.identities);
        // Behind NAT, an answer has its asker's address only now.
        let is_translated = left.key.get(Field::TpSrc) == DNS.into() && left.tuple() != came.tuple();
        if was_forwarded || key.eth_type() == LLDP {
            identities.observe(if is_translated { left } else { &came }, self.state.now, &self.pipeline.learning);
        }
    }

    /// Whether identities would miss something if a tier had the connection.
    pub(crate) fn learns_from(&self, connection: &Connection) -> bool {
        let (tuple, settings) = (connection.original(), &self.pipeline.learning);
        let asks = tuple.dst_port == DNS && settings.resolvers.iter().any(|one| one.address == tuple.dst_ip());
        asks || DHCP.contains(&tuple.dst_port) && tuple.has_ports() && !settings.dhcp_ports.is_empty()
    }
}
