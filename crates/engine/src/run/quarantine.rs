//! Putting the sender of a packet into [quarantine](crate::quarantine), and `sec_quarantine()`, which keeps it there.

use weir_wire::build::Mac;
use weir_wire::{Field, Layer, is_unicast};

use super::{Recorder, Run, Stop};
use crate::learning::Link;
use crate::security::{Check, Inspection};
use crate::{Event, Note, Ports, Reason, Sentence, port};

impl<R: Recorder> Run<'_, '_, R> {
    #[inline(always)]
    pub(super) fn screen(&mut self) -> Result<(), Stop> {
        if self.state.switch.quarantine.is_empty(self.state.now) { Ok(()) } else { self.screen_closely() }
    }

    #[inline(never)]
    fn screen_closely(&mut self) -> Result<(), Stop> {
        let (headers, switch, now) = (&self.prepared.headers, &self.state.switch, self.state.now);
        if let Some(flaw) = headers.layout.lacks(Layer::Network).filter(|_| headers.key.is_ip()) {
            return Err(self.stop_for(flaw));
        }
        let Some(tuple) = self.packet_view().tuple() else { return Ok(()) };
        let (in_port, [_, next]) = (self.frame.meta.in_port, switch.macs.stations(Link::of(&headers.key), 0));
        let comes_from_there =
            |(port, mac): (u32, Mac)| port == in_port || port == port::ANY && mac == headers.key.mac(Field::EthSrc);
        let goes_there = |(port, mac): (u32, Mac)| {
            let known = switch.macs.port_of(next, now).filter(|_| port != port::ANY);
            // A capture has both directions on one port.
            let may_lead_there = port != in_port || self.state.ports == Ports::Any;
            known.map_or(may_lead_there && mac == headers.key.mac(Field::EthDst), |known| known == port)
        };
        let address = match switch.quarantine.whereabouts(tuple.src, now) {
            Some(whereabouts) if comes_from_there(whereabouts) => tuple.src_ip(),
            _ if switch.quarantine.whereabouts(tuple.dst, now).is_some_and(goes_there) => tuple.dst_ip(),
            _ => return Ok(()),
        };
        self.recorder.note(|| Note::Quarantined(address));
        Err(self.stop(Reason::Quarantined))
    }

    /// Quarantines the packet's sender, for the alert that the action at `at` has just raised.
    #[cold]
    pub(super) fn convict(&mut self, inspection: &Inspection, at: usize, slot: Option<u32>) {
        let check @ Check { name, quarantine, .. } = &inspection.checks[at];
        // NAT may have hidden the sender.
        let tuple = slot.map(|slot| self.state.connections.get(slot).original()).or_else(|| self.packet_view().tuple());
        let alert = self.state.findings.alerts.iter().find(|(.., action)| *action == Some(at));
        let (Some(tuple), Some(term), Some((signature, ..))) = (tuple, quarantine, alert) else { return };
        let (address, quarantine, now) = (tuple.src_ip(), &self.state.switch.quarantine, self.state.now);
        if !is_unicast(address) || quarantine.whereabouts(tuple.src, now).is_some() {
            return;
        }
        let sentence = Sentence {
            address,
            in_port: self.frame.meta.in_port,
            mac: self.prepared.headers.key.mac(Field::EthSrc),
            start: now,
            end: now.saturating_add(term.length),
            detector: (*name).into(),
            origin: check.origin(&self.pipeline.rules()[inspection.rule as usize]),
            signature: signature.name.clone(),
        };
        if quarantine.impose(sentence.clone(), now) {
            self.outbox.events.push(Event::Quarantine(Box::new(sentence)));
        }
    }
}
