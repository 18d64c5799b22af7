//! Sending a packet: to a port, to all of them, or as a learning switch would.

use weir_wire::offload::{Segmentation, finish_checksum};
use weir_wire::{Checksum, Layer, Meta, Reassembled, fragment};

use super::{MAX_OUTPUTS, Mode, Recorder, Run};
use crate::learning::Link;
use crate::{Controller, Destination, Normal, Note, Ports, Reason, port};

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
            port::CONTROLLER => self.controller(&Controller::default()),
            port::IN_PORT if self.prepared.headers.key.in_port() == port::CONTROLLER => {
                self.controller(&Controller::default())
            }
            port::IN_PORT => self.send_if_present(self.prepared.headers.key.in_port()),
            port::SINK => {
                self.fate.sent = true;
                self.recorder.sent(port);
                self.recorder.note(|| Note::Sent { port, frame: self.frame.bytes().to_vec() });
            }
            port::NORMAL => self.normal(),
            port::FLOOD | port::ALL => self.flood(),
            _ => self.not_sent(Reason::NoSuchPort),
        }
    }

    fn normal(&mut self) {
        match self.find_exit(Normal::default()) {
            Ok(Some(port)) => self.send(port),
            Ok(None) => self.flood(),
            Err(reason) => self.not_sent(reason),
        }
    }

    /// Learns where the sender is, and gives the port of the receiver. None stands for a flood.
    #[inline]
    pub(super) fn find_exit(&mut self, normal: Normal) -> Result<Option<u32>, Reason> {
        let headers = &self.prepared.headers;
        if let Some(flaw) = headers.layout.lacks(Layer::Link) {
            return Err(self.reason_for(flaw));
        }
        let (link, in_port) = (Link::of(&headers.key), headers.key.in_port());
        if link.is_reserved() {
            return Err(Reason::ReservedAddress);
        }
        let (macs, now) = (&self.state.switch.macs, self.state.now);
        let stations @ [sender, receiver] = macs.stations_for(link, normal);
        self.recorder.switched(stations);
        if R::MODE == Mode::Forward && !matches!(in_port, port::CONTROLLER | port::ANY) {
            sender.inspect(|&sender| macs.learn(sender, in_port, now));
        }
        let Some(receiver) = receiver else { return Ok(Some(port::ROUTER)) };
        match macs.port_of(receiver, now) {
            _ if self.recorder.assumed_out_port().is_some() => Ok(self.recorder.assumed_out_port()),
            Some(port) if port == in_port => Err(Reason::IngressPort),
            known => Ok(known.filter(|&port| self.state.ports.has(port))),
        }
    }

    fn flood(&mut self) {
        let ports = std::mem::take(&mut self.state.ports);
        let in_port = self.prepared.headers.key.in_port();
        let is_flooded = |&&port: &&u32| port != in_port && !port::is_built_in(port);
        match &ports {
            Ports::Any => self.send(port::FLOOD),
            Ports::Only(all) if !all.iter().any(|port| is_flooded(&port)) => self.not_sent(Reason::IngressPort),
            Ports::Only(all) => all.iter().filter(is_flooded).for_each(|&port| self.send(port)),
        }
        self.state.ports = ports;
    }

    #[inline(always)]
    pub(super) fn send_if_present(&mut self, port: u32) {
        if self.state.ports.has(port) { self.send(port) } else { self.not_sent(Reason::NoSuchPort) }
    }

    #[inline(always)]
    pub(super) fn send(&mut self, port: u32) {
        if self.fate.sent && !self.may_send_again() {
            return;
        }
        self.fate.sent = true;
        self.recorder.sent(port);
        self.recorder.note(|| Note::Sent { port, frame: self.frame.bytes().to_vec() });
        match self.frame.meta.reassembled {
            _ if R::MODE != Mode::Forward => {}
            None => self.outbox.send(Destination::Port(port), self.frame, self.position),
            Some(reassembled) => self.send_fragments(port, reassembled),
        }
    }

    #[inline(always)]
    pub(super) fn may_send_again(&mut self) -> bool {
        self.outputs = self.outputs.saturating_add(1);
        self.outputs < MAX_OUTPUTS
    }

    /// No NIC can finish a checksum across fragments, or cut segments out of them.
    #[cold]
    fn send_fragments(&mut self, port: u32, Reassembled { fragment_size, id, .. }: Reassembled) {
        let (bytes, came) = (self.frame.bytes(), &self.frame.meta);
        let meta = Meta { reassembled: None, checksum: Checksum::Unverified, segment_size: 0, ..*came };
        let (plan, mut whole) = (Segmentation::of(bytes, came), Vec::new());
        for index in 0..plan.as_ref().map_or(1, |plan| plan.packets(bytes)) {
            whole.clear();
            if let Some(plan) = &plan {
                plan.cut(bytes, index, &mut whole);
            } else {
                whole.extend_from_slice(bytes);
                finish_checksum(&mut whole, came.checksum);
            }
            let fragments = fragment::split(&whole, fragment_size.into(), id);
            if fragments.is_empty() {
                // An action has put it under an MPLS label, where it cannot be split.
                self.outbox.send_copy(Destination::Port(port), &whole, meta);
            }
            fragments.iter().for_each(|fragment| self.outbox.send_copy(Destination::Port(port), fragment, meta));
        }
    }

    pub(super) fn not_sent(&mut self, reason: Reason) {
        self.fate.reason = reason;
        self.recorder.note(|| Note::NotSent(reason));
    }
}
