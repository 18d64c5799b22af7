//! Sending a packet to the controllers.

use weir_wire::{Field, Meta, fragment};

use super::{Mode, Recorder, Run};
use crate::{Cause, Controller, Note, PacketIn, Reason, Upcall, port};

/// Whose actions are running.
#[derive(Clone, Copy, Default)]
pub struct Acting {
    pub rule: Option<u32>,
    /// They are those of a bucket or of the action set, to which the rule has only led.
    pub is_deferred: bool,
}

impl<R: Recorder> Run<'_, '_, R> {
    #[inline(never)]
    pub(super) fn controller(&mut self, action: &Controller) {
        self.recorder.cut_short();
        if R::MODE == Mode::Probe {
            return;
        }
        let Some(audience) = self.state.switch.audience() else { return self.send(port::CONTROLLER) };
        if self.fate.sent && !self.may_send_again() {
            return;
        }
        match if audience.packet_ins { self.packet_in(action) } else { Err(Reason::NoController) } {
            Err(reason) => self.not_sent(reason),
            Ok(()) => {
                self.fate.sent = true;
                self.recorder.sent(port::CONTROLLER);
                self.recorder.note(|| Note::Sent { port: port::CONTROLLER, frame: self.frame.bytes().to_vec() });
            }
        }
    }

    /// The packet still counts as dropped, and its action set is not run.
    #[cold]
    pub(super) fn ttl_expired(&mut self) {
        self.clear_actions();
        let is_wanted = self.state.switch.audience().is_some_and(|audience| audience.invalid_ttl);
        if is_wanted && R::MODE == Mode::Forward && !R::IN_HINDSIGHT && self.may_send_again() {
            let _ = self.packet_in(&Controller { cause: Cause::InvalidTtl, ..Controller::default() });
        }
    }

    fn packet_in(&mut self, action: &Controller) -> Result<(), Reason> {
        let (came_by, state) = (self.frame.meta.in_port, &self.state);
        if state.conditions.is_muted(came_by) {
            return Err(Reason::NoPacketIn);
        } else if R::MODE != Mode::Forward {
            return Ok(());
        } else if !state.switch.packet_ins.admits(came_by, self.fate.weight.packets, state.now) {
            return Err(Reason::PacketInLimit);
        }
        let rule = self.acting.rule.map(|number| &self.pipeline.rules()[number as usize]);
        let is_miss = rule.is_some_and(|rule| rule.priority == 0 && rule.matches.terms().is_empty());
        let (key, meta) = (&self.prepared.headers.key, self.frame.meta);
        let context = Field::ALL.iter().filter(|&&field| is_context(field, key.is_ipv6()));
        let packet_in = PacketIn {
            cause: if is_miss && action.cause == Cause::Action { Cause::NoMatch } else { action.cause },
            controller_id: action.id,
            userdata: action.userdata.clone(),
            table: rule.map_or(0, |rule| rule.table),
            cookie: rule.filter(|_| !self.acting.is_deferred).map_or(u64::MAX, |rule| rule.cookie),
            context: context.map(|&field| (field, key.get(field))).filter(|&(_, value)| value != 0).collect(),
            frame: Vec::new(),
            meta: Meta { in_port: key.in_port(), reassembled: None, ..meta },
        };
        let bytes = self.frame.bytes();
        let fragments = meta.reassembled.map(|whole| fragment::split(bytes, whole.fragment_size.into(), whole.id));
        let frames = fragments.filter(|fragments| !fragments.is_empty()).unwrap_or_else(|| vec![bytes.to_vec()]);
        let packet_ins = std::iter::repeat_n(packet_in, frames.len()).zip(frames);
        self.outbox
            .upcalls
            .extend(packet_ins.map(|(all, frame)| Upcall::PacketIn(Box::new(PacketIn { frame, ..all }))));
        Ok(())
    }
}

fn is_context(field: Field, is_ipv6: bool) -> bool {
    use Field::*;
    match field {
        Metadata | TunnelId | TunnelSrc | TunnelDst | PktMark => true,
        CtIpv4Src | CtIpv4Dst => !is_ipv6,
        _ => field.is_tracking() || field.is_register() && field.bits() == 32,
    }
}
