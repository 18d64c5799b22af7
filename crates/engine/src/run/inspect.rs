//! Runs adjacent security actions, and applies the strongest policy of those that fired.

use weir_wire::{Flaw, Packet};

use super::{Mode, Recorder, Run, Settled, Stop};
use crate::connections::Role;
use crate::folding::Kind;
use crate::security::{Check, Findings, Inspection, Inspectors, Policy, Subject, Tracking};
use crate::{Alert, Event, NEVER, Note, Reason, Side};

/// Of a packet that its action does not keep.
const BYTES_FOR_CONTROLLERS: usize = 2048;

/// The strongest thing that the actions have asked for so far.
#[derive(Clone, Copy, Default)]
struct Ruling {
    /// Some action has fired, or could not inspect the packet.
    any: bool,
    policy: Policy,
    culprit: &'static str,
    rejects: bool,
    /// The place of the action that puts the sender into quarantine.
    convicts: Option<u16>,
    /// Why an action could not inspect the packet, and whether that action may drop it.
    blind: Option<(Reason, bool)>,
}

impl Ruling {
    /// Takes in what the action at `at` among its neighbours has found.
    #[inline(never)]
    fn take(&mut self, at: usize, check: &Check, findings: &mut Findings, inspectors: &mut Inspectors) {
        inspectors.wake_at(check.cluster, std::mem::replace(&mut findings.wake, NEVER));
        findings.alerts.iter_mut().for_each(|(_, _, action)| _ = action.get_or_insert(at));
        self.any |= findings.enforce || findings.blind.is_some() || !findings.alerts.is_empty();
        self.rejects |= std::mem::take(&mut findings.rejects) && check.policy == Policy::Discard;
        if findings.enforce && check.policy.strength() > self.policy.strength() {
            (self.policy, self.culprit) = (check.policy, check.name);
        }
        if let (Some(reason), None | Some((_, false))) = (findings.blind, self.blind) {
            self.blind = Some((reason, check.policy != Policy::Alert && !findings.overlooks));
        }
        (findings.any, findings.enforce, findings.blind, findings.overlooks) = (false, false, None, false);
    }
}

fn lacks(flaw: Flaw, check: &Check) -> bool {
    check.effects.tracks || check.effects.reads.is_some_and(|layer| flaw.layer() <= layer)
}

impl<R: Recorder> Run<'_, '_, R> {
    #[inline(always)]
    pub(super) fn inspect(&mut self, inspection: &Inspection) -> Result<(), Stop> {
        let Inspection { checks, tracks, .. } = inspection;
        let flaw = self.flaw().map(|flaw| (flaw, self.reason_for(flaw)));
        if flaw.is_some_and(|(flaw, _)| flaw.is_fragment() && checks.iter().any(|check| lacks(flaw, check))) {
            return Err(Stop::NeedsDatagram);
        }
        if R::MODE == Mode::Probe {
            return Ok(());
        }
        let (tracking, slot) = if *tracks && flaw.is_none() { self.tracking() } else { Default::default() };
        if self.serial == 0 && R::MODE == Mode::Forward {
            self.state.serial += 1;
            self.serial = self.state.serial;
        }
        let (state, serial, clusters) = (&mut *self.state, self.serial, &self.pipeline.clusters);
        let packet = Packet::new(self.frame, &self.prepared.headers);
        let (connection, budget) = state.connections.get_with_budget(slot);
        let mut subject = Subject {
            packet,
            tuple: packet.tuple(),
            now: state.now,
            weight: self.fate.weight,
            tracking,
            is_trace: R::MODE == Mode::Trace,
            connection: slot.zip(connection),
            budget,
            findings: &mut state.findings,
            cluster_key: 0,
        };
        let mut ruling = Ruling::default();
        // Only shortcuts spare detectors a packet, so the interpreter stays their slow twin.
        let is_steady = self.recorder.settled().is_some() && subject.is_steady();
        for (at, check) in checks.iter().enumerate() {
            match flaw {
                _ if is_steady && state.inspectors.is_lulled(check, subject.now) => continue,
                Some((flaw, reason)) if lacks(flaw, check) => subject.blind(reason),
                _ => state.inspectors.check(clusters, check, serial, &mut subject),
            }
            let Findings { enforce: fired, blind, .. } = *subject.findings;
            self.recorder.note(|| {
                let quarantines = check.quarantine.is_some_and(|term| subject.is_convicted(term));
                Note::Inspected { action: check.name, policy: check.policy, quarantines, fired, blind }
            });
            if subject.findings.any {
                if check.quarantine.is_some_and(|term| subject.is_convicted(term)) {
                    ruling.convicts.get_or_insert(at as u16);
                }
                ruling.take(at, check, subject.findings, &mut state.inspectors);
            }
        }
        if ruling.any { self.enforce(inspection, slot, ruling) } else { Ok(()) }
    }

    #[inline(always)]
    fn tracking(&mut self) -> (Tracking, Option<u32>) {
        if let Some(Settled { slot, side }) = self.recorder.settled() {
            return (Tracking { side, ..Tracking::default() }, Some(slot));
        }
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
    fn enforce(&mut self, inspection: &Inspection, slot: Option<u32>, ruling: Ruling) -> Result<(), Stop> {
        if R::IN_HINDSIGHT {
            if self.fate.weight.packets > 0 {
                self.state.switch.note_alarm(self.state.now);
                self.raise_alerts(inspection, slot, false);
            }
            self.state.findings.alerts.clear();
            return Err(Stop::Done);
        }
        if R::MODE == Mode::Forward && !self.state.findings.alerts.is_empty() {
            self.state.switch.note_alarm(self.state.now);
        }
        if let (Some(at), Mode::Forward) = (ruling.convicts, R::MODE) {
            self.convict(inspection, at.into(), slot);
        }
        let blocked = ruling.policy != Policy::Alert || matches!(ruling.blind, Some((_, true)));
        self.raise_alerts(inspection, slot, blocked);
        self.last_flow = if blocked { Some(inspection.rule) } else { self.last_flow };
        match (ruling.policy, ruling.blind) {
            (Policy::Redirect(port), _) => {
                self.output(port);
                Err(Stop::Done)
            }
            (Policy::Discard, _) => {
                self.fate.culprit = ruling.culprit;
                if ruling.rejects && R::MODE == Mode::Forward {
                    self.refuse();
                }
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

    fn raise_alerts(&mut self, inspection: &Inspection, slot: Option<u32>, blocked: bool) {
        let (number, checks) = (inspection.rule, &inspection.checks);
        let in_port = self.entrance();
        let (state, rule) = (&mut *self.state, &self.pipeline.rules()[number as usize]);
        let (meta, tuple) = (&self.frame.meta, Packet::new(self.frame, &self.prepared.headers).tuple());
        let (bytes, logs_packet) = (self.frame.bytes(), std::mem::take(&mut state.findings.keeps_packet));
        let is_wanted = logs_packet || state.switch.audience().is_some_and(|audience| audience.alerts);
        let length = if logs_packet { bytes.len() } else { bytes.len().min(BYTES_FOR_CONTROLLERS) };
        let packet = (is_wanted && !state.findings.alerts.is_empty()).then(|| bytes[..length].into());
        for (signature, value, at) in state.findings.alerts.drain(..).filter(|_| R::MODE == Mode::Forward) {
            let at = at.unwrap_or(0);
            let kind = Kind {
                rule: (self.pipeline.rules().entry(number).map_or(0, |entry| entry.born), number),
                signature: (signature.gid, signature.id, signature.variant),
                blocked,
            };
            let alert = Alert {
                time: meta.time,
                packet_number: meta.number,
                in_port,
                tuple,
                flow_id: slot.map(|slot| state.connections.get(slot).flow_id()),
                app: slot.and_then(|slot| state.connections.get(slot).facts()?.app),
                signature,
                detector: checks[at].name,
                cluster: checks[at].id,
                cookie: rule.cookie,
                origin: checks[at].origin(rule),
                value,
                blocked,
                count: 1,
                packet: packet.clone(),
                logs_packet,
                switch: None,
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
