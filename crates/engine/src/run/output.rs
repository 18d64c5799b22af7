//! Sending a packet: to a port, to all of them, or as a learning switch would.

use weir_wire::{Field, Layer, Meta, Reassembled, fragment};

use super::{Mode, Recorder, Run};
use crate::learning::Station;
use crate::{Destination, Note, Ports, Reason, port};

const GROUP_BIT: u64 = 1 << 40;
/// IEEE 802.1D keeps the sixteen addresses from this one on for a single link.
const LINK_LOCAL: u64 = 0x0180_c200_0000;

impl<R: Recorder> Run<'_, '_, R> {
    #[inline(always)]
    pub(super) fn output(&mut self, port: u32) {
        if R::MODE == Mode::Probe {
        } else if port > port::MAX && port != port::LOCAL {
            self.output_reserved(port);
        } else if port == self.prepared.headers.key.in_port() {
            self.not_sent(Reason::IngressPort);
        } else {
            self.send_if_present(port);
        }
    }

    fn output_reserved(&mut self, port: u32) {
        match port {
            port::IN_PORT => self.send_if_present(self.prepared.headers.key.in_port()),
            port::NORMAL => self.normal(),
            port::FLOOD => self.flood(),
            _ => self.not_sent(Reason::NoSuchPort),
        }
    }

    fn normal(&mut self) {
        let headers = &self.prepared.headers;
        if let Some(flaw) = headers.layout.lacks(Layer::Link) {
            return self.not_sent(self.reason_for(flaw));
        }
        let (key, macs, now) = (&headers.key, &self.state.switch.macs, self.state.now);
        let (src, dst, vlan) =
            (key.get(Field::EthSrc) as u64, key.get(Field::EthDst) as u64, key.get(Field::VlanTci) as u16);
        if src & GROUP_BIT != 0 || dst & !0xf == LINK_LOCAL {
            return self.not_sent(Reason::ReservedAddress);
        }
        if R::MODE == Mode::Forward {
            macs.learn(Station::new(src, vlan), key.in_port(), now);
        }
        match macs.port_of(Station::new(dst, vlan), now) {
            Some(port) if port == key.in_port() => self.not_sent(Reason::IngressPort),
            Some(port) if self.is_present(port) => self.send(port),
            _ => self.flood(),
        }
    }

    fn flood(&mut self) {
        let ports = std::mem::take(&mut self.state.ports);
        let in_port = self.prepared.headers.key.in_port();
        match &ports {
            Ports::Any => self.send(port::FLOOD),
            Ports::Only(all) if all.iter().all(|&port| port == in_port) => self.not_sent(Reason::IngressPort),
            Ports::Only(all) => all.iter().filter(|&&port| port != in_port).for_each(|&port| self.send(port)),
        }
        self.state.ports = ports;
    }

    #[inline(always)]
    fn is_present(&self, port: u32) -> bool {
        match &self.state.ports {
            Ports::Any => true,
            Ports::Only(sorted) => sorted.binary_search(&port).is_ok(),
        }
    }

    #[inline(always)]
    pub(super) fn send_if_present(&mut self, port: u32) {
        if self.is_present(port) { self.send(port) } else { self.not_sent(Reason::NoSuchPort) }
    }

    #[inline(always)]
    fn send(&mut self, port: u32) {
        self.fate.sent = true;
        self.recorder.note(|| Note::Sent { port, frame: self.frame.bytes().to_vec() });
        match self.frame.meta.reassembled {
            _ if R::MODE != Mode::Forward => {}
            None => self.outbox.send(Destination::Port(port), self.frame, self.position),
            Some(reassembled) => self.send_fragments(port, reassembled),
        }
    }

    #[cold]
    fn send_fragments(&mut self, port: u32, Reassembled { fragment_size, id, .. }: Reassembled) {
        let meta = Meta { reassembled: None, ..self.frame.meta };
        let fragments = fragment::split(self.frame.bytes(), fragment_size.into(), id);
        if fragments.is_empty() {
            // An action has put it under an MPLS label, where it cannot be split.
            self.outbox.send_copy(Destination::Port(port), self.frame.bytes(), meta);
        }
        fragments.iter().for_each(|fragment| self.outbox.send_copy(Destination::Port(port), fragment, meta));
    }

    fn not_sent(&mut self, reason: Reason) {
        self.fate.reason = reason;
        self.recorder.note(|| Note::NotSent(reason));
    }
}
