//! Runs adjacent security actions, and applies the strongest policy of those that fired.

use weir_wire::{Layer, Packet};

use super::{Mode, Recorder, Run, Stop};
use crate::connections::Role;
use crate::folding::Kind;
use crate::security::{Check, Effects, Policy, Subject, Tracking};
use crate::{Alert, Event, NEVER, Note, Reason, Side};

/// The strongest thing that the actions have asked for so far.
#[derive(Clone, Copy, Default)]
struct Ruling {
    policy: Policy,
    culprit: &'static str,
    /// Why an action could not inspect the packet, and whether that action may drop it.
    blind: Option<(Reason, bool)>,
}

impl Ruling {
    #[cold]
    fn take(&mut self, check: &Check, enforce: bool, blind: Option<Reason>) {
        if enforce && check.policy.strength() > self.policy.strength() {
            (self.policy, self.culprit) = (check.policy, check.name);
        }
        if let (Some(reason), None | Some((_, false))) = (blind, self.blind) {
            self.blind = Some((reason, check.policy != Policy::Alert));
        }
    }
}

fn needed(effects: Effects) -> Option<Layer> {
    if effects.tracks { Some(Layer::Payload) } else { effects.reads }
}

impl<R: Recorder> Run<'_, '_, R> {
    pub(super) fn inspect(&mut self, rule: u32, checks: &[Check]) -> Result<(), Stop> {
        let flaw = self.prepared.headers.layout.flaw;
        let lacking =
            |check: &Check| flaw.filter(|flaw| needed(check.effects).is_some_and(|layer| flaw.layer() <= layer));
        if flaw.is_some_and(|flaw| flaw.is_fragment()) && checks.iter().any(|check| lacking(check).is_some()) {
            return Err(Stop::NeedsDatagram);
        }
        if R::MODE == Mode::Probe {
            return Ok(());
        }
        let flaw_reason = flaw.map(|flaw| self.reason_for(flaw));
        let tracks = flaw.is_none() && checks.iter().any(|check| check.effects.tracks);
        let (tracking, slot) = if tracks { self.tracking() } else { Default::default() };
        if self.serial == 0 {
            self.state.serial += 1;
            self.serial = self.state.serial;
        }
        let state = &mut *self.state;
        let packet = Packet::new(self.frame, &self.prepared.headers);
        let mut subject = Subject {
            packet,
            tuple: packet.tuple(),
            now: state.now,
            weight: self.fate.weight,
            tracking,
            is_trace: R::MODE == Mode::Trace,
            connection: slot.map(|slot| (slot, state.connections.get_mut(slot))),
            findings: &mut state.findings,
            cluster_key: 0,
            wake: NEVER,
        };
        let mut ruling = Ruling::default();
        for (at, check) in checks.iter().enumerate() {
            subject.findings.action = at;
            match lacking(check) {
                None => state.inspectors.check(&self.pipeline.clusters, check, self.serial, &mut subject),
                Some(_) => subject.findings.blind = flaw_reason,
            }
            let (fired, blind) = (subject.findings.enforce, subject.findings.blind);
            self.recorder.note(|| Note::Inspected { action: check.name, policy: check.policy, fired, blind });
            if fired || blind.is_some() {
                ruling.take(check, fired, blind);
                (subject.findings.enforce, subject.findings.blind) = (false, None);
            }
        }
        if ruling.policy == Policy::Alert && ruling.blind.is_none() && state.findings.alerts.is_empty() {
            return Ok(());
        }
        self.enforce(rule, checks, slot, ruling)
    }

    #[inline(always)]
    fn tracking(&mut self) -> (Tracking, Option<u32>) {
        match self.current_connection() {
            Err(reason) => (Tracking { invalid: Some(reason), ..Tracking::default() }, None),
            Ok((visit, role, slot)) => {
                let tracking = Tracking {
                    first: visit.unknown && visit.side == Side::First,
                    side: visit.side,
                    related: role == Role::Error && slot.is_ok(),
                    invalid: if visit.bad_checksum { Some(Reason::BadChecksum) } else { visit.invalid },
                    refused: slot.err().filter(|_| visit.unknown && role != Role::Error),
                };
                (tracking, slot.ok())
            }
        }
    }

    #[inline(never)]
    fn enforce(&mut self, rule: u32, checks: &[Check], slot: Option<u32>, ruling: Ruling) -> Result<(), Stop> {
        let blocked = ruling.policy != Policy::Alert || matches!(ruling.blind, Some((_, true)));
        self.raise_alerts(rule, checks, slot, blocked);
        match (ruling.policy, ruling.blind) {
            (Policy::Redirect(port), _) => {
                self.output(port);
                Err(Stop::Done)
            }
            (Policy::Discard, _) => {
                self.fate.culprit = ruling.culprit;
                Err(self.stop(Reason::Discarded))
            }
            (Policy::Alert, Some((reason, true))) => Err(self.stop(reason)),
            (Policy::Alert, Some((reason, false))) if R::MODE == Mode::Forward => {
                self.state.stats.uninspected.add(reason, self.fate.weight.packets);
                Ok(())
            }
            (Policy::Alert, _) => Ok(()),
        }
    }

    fn raise_alerts(&mut self, number: u32, checks: &[Check], slot: Option<u32>, blocked: bool) {
        let (state, rule) = (&mut *self.state, &self.pipeline.rules()[number as usize]);
        let (meta, tuple) = (&self.frame.meta, Packet::new(self.frame, &self.prepared.headers).tuple());
        for (at, signature, value) in state.findings.alerts.drain(..).filter(|_| R::MODE == Mode::Forward) {
            let kind = Kind { rule: (self.pipeline.epoch, number), signature: (signature.gid, signature.id) };
            let alert = Alert {
                time: meta.time,
                packet_number: meta.number,
                in_port: meta.in_port,
                tuple,
                flow_id: slot.map(|slot| state.connections.get(slot).flow_id()),
                signature,
                detector: checks[at].name,
                cluster: checks[at].id,
                cookie: rule.cookie,
                origin: rule.origin.clone(),
                value,
                blocked,
                count: 1,
            };
            state.stats.alerts += 1;
            if state.switch.settings.fold_alerts {
                state.folder.add(kind, alert, state.now, &mut self.outbox.events);
            } else {
                self.outbox.events.push(Event::Alert(alert));
            }
        }
    }
}
