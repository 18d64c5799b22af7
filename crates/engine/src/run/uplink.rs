//! The action `choose_link()`, and what a connection must keep so that it can be [ended](crate::Worker::end_connections).

use weir_wire::numbers::ip;
use weir_wire::{Field, Tuple, mac};

use super::{Mode, Recorder, Run, Stop};
use crate::connections::Key;
use crate::uplinks::{Candidate, Chosen, Doorstep, LinkChoice};
use crate::{Note, Side, port};

impl<R: Recorder> Run<'_, '_, R> {
    #[inline(never)]
    pub(super) fn choose_link(&mut self, choice: &LinkChoice) -> Result<(), Stop> {
        let among = choice.among.map_or(Ok(u128::MAX), |from| self.read(from))?;
        let tuple = if choice.is_hashed && self.prepared.headers.key.is_ip() { self.first_tuple()? } else { None };
        let counted = || choice.candidates.iter().filter(|one| among.unbounded_shr(one.bit.into()) & 1 != 0);
        let mut usable = counted().filter_map(|one| Some((one, self.usable(one)?)));
        let best = match tuple {
            Some(tuple) => {
                let draws = usable.map(|(one, chosen)| (one.draw(&tuple), chosen));
                draws.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, chosen)| chosen)
            }
            None => usable.next().map(|(_, chosen)| chosen),
        };
        let chosen @ Chosen { port, next_hop } = best.unwrap_or_default();
        if R::MODE == Mode::Trace {
            let candidates = counted().map(|one| (one.port, self.usable(one).is_some())).collect();
            let (port, is_hashed) = (best.map(|chosen| chosen.port), choice.is_hashed);
            self.recorder.note(|| Note::Link { port, next_hop, is_hashed, candidates });
        }
        self.recorder.took(chosen.to_value());
        self.prepared.headers.key.set(Field::OutPort, port.into());
        match next_hop.map(|mac| self.editor().set(Field::EthDst, mac::bits(mac).into())) {
            Some(Err(error)) => Err(self.stop(error.into())),
            _ => Ok(()),
        }
    }

    fn usable(&self, &Candidate { port, .. }: &Candidate) -> Option<Chosen> {
        let (key, state) = (&self.prepared.headers.key, &*self.state);
        key.is_ip().then_some(())?;
        let Some(uplinks) = &state.uplinks else {
            return (state.ports.has(port) && !state.conditions.is_down(port))
                .then_some(Chosen { port, next_hop: None });
        };
        let next_hop = uplinks.iter().find(|link| link.port == port)?.next_hops[usize::from(key.is_ipv6())]?;
        Some(Chosen { port, next_hop: Some(next_hop) })
    }

    /// The tuple with which the packet's connection began, or its reverse. A packet that has none is known by its own.
    fn first_tuple(&mut self) -> Result<Option<Tuple>, Stop> {
        if let Some(flaw) = self.flaw() {
            return Err(self.stop_for(flaw));
        }
        let (packet, tracked) = (self.packet_view(), self.state.tracks.latest().filter(|_| R::MODE != Mode::Probe));
        let connection = tracked.map(|(own, _)| self.state.connections.get(own.slot));
        let own = || Key::of(&packet).map(|key| key.tuple).ok().or_else(|| packet.tuple());
        Ok(connection.map(|connection| connection.tuple(connection.initiator())).or_else(own))
    }

    /// For a packet whose source NAT has just changed.
    #[inline(never)]
    pub(super) fn note_doorstep(&mut self, slot: u32, side: Side) {
        if self.state.connections.get(slot).tuple(side).protocol != ip::TCP
            || port::is_built_in(self.frame.meta.in_port)
        {
            return;
        }
        let doorstep = Doorstep { meta: self.arrival_meta(), link: self.arrival_link().into() };
        self.state.connections.get_mut(slot).set_doorstep(side, doorstep);
    }
}
