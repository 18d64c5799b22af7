//! The actions that change a packet.

use weir_wire::{Detour, EditError, Editor, Field, Layer};

use super::{Recorder, Run, Stop};
use crate::cache::Cursor;
use crate::queues::DEFAULT_QUEUE;
use crate::{Action, Note, Reason};

impl<'buffer, R: Recorder> Run<'_, 'buffer, R> {
    /// False if the rest of the rule's actions are to be skipped.
    pub(super) fn edit(&mut self, action: &Action) -> Result<bool, Stop> {
        if action.is_barrier() {
            self.cursor = Cursor::default();
        }
        if self.pipeline.needs.answers {
            self.keep_link();
        }
        let key = &mut self.prepared.headers.key;
        let edited = match *action {
            Action::Set { field, value, mask } if field.is_scratch() => {
                key.set(field, key.get(field) & !mask | value & mask);
                return Ok(true);
            }
            Action::Set { field, value, mask } => {
                let new = key.get(field) & !mask | value & mask;
                self.editor().set(field, new)
            }
            Action::Clock(ref zone) => {
                let minute = self.recorder.assumed_minute().unwrap_or_else(|| self.state.clock.minute(zone));
                key.set(Field::MinuteOfWeek, minute.into());
                self.recorder.note(|| Note::Clock { minute });
                Ok(())
            }
            Action::Controller(ref action) => {
                self.controller(action);
                Ok(())
            }
            Action::Meter(id) => return self.meter(id).map(|()| true),
            Action::WriteActions(ref actions) => return self.write_actions(actions).map(|()| true),
            Action::ClearActions => {
                self.clear_actions();
                Ok(())
            }
            Action::Reject => return self.reject().map(|()| true),
            Action::Route(ref routing) => return self.route(routing).map(|()| true),
            Action::AnswerEcho => return self.answer_echo().map(|()| true),
            Action::TcpOption { kind, to } => return self.find_tcp_option(kind, to),
            Action::PushVlan(kind) => {
                let dialect = self.state.switch.settings.dialect;
                self.editor().push_vlan(kind, dialect)
            }
            Action::PopVlan => self.editor().pop_vlan(),
            Action::PushMpls(kind) => {
                let dialect = self.state.switch.settings.dialect;
                self.editor().push_mpls(kind, dialect)
            }
            Action::PopMpls(kind) => self.editor().pop_mpls(kind),
            Action::PushPbb(kind) => self.editor().push_pbb(kind),
            Action::PopPbb => self.editor().pop_pbb(),
            Action::CopyTtlOut => self.editor().copy_ttl_out(),
            Action::CopyTtlIn => self.editor().copy_ttl_in(),
            Action::DecTtl if key.is_ip() => return self.decrement(Field::IpTtl),
            Action::DecMplsTtl if self.editor().is_mpls() => return self.decrement(Field::MplsTtl),
            // As in Open vSwitch.
            Action::DecMplsTtl => return Ok(false),
            Action::Discovery(ref action) => return self.discover(action).map(|()| true),
            Action::Quarantine => return self.screen().map(|()| true),
            Action::SetQueue(queue) => return self.choose_queue(queue),
            Action::PopQueue => return self.choose_queue(DEFAULT_QUEUE),
            Action::SetChain(detour) => return self.choose_chain(detour),
            Action::CtClear => {
                self.prepared.headers.key.clear_tracking();
                Ok(())
            }
            _ => return self.extension(action),
        };
        self.check(edited)?;
        if action.changes_tuple() {
            self.tuple_changed();
        }
        Ok(true)
    }

    fn choose_queue(&mut self, queue: u32) -> Result<bool, Stop> {
        self.recorder.note(|| Note::Queue(queue));
        if self.frame.meta.queue != queue {
            self.before_edit();
            self.frame.meta.queue = queue;
        }
        Ok(true)
    }

    fn choose_chain(&mut self, detour: Detour) -> Result<bool, Stop> {
        if self.frame.meta.passed != detour {
            self.recorder.note(|| Note::Chain(detour));
            self.before_edit();
            self.frame.meta.detour = detour;
        }
        Ok(true)
    }

    fn decrement(&mut self, field: Field) -> Result<bool, Stop> {
        if let Some(flaw) = self.prepared.headers.layout.lacks(Layer::Network) {
            return Err(self.stop_for(flaw));
        }
        let ttl = self.prepared.headers.key.get(field);
        if ttl <= 1 {
            self.ttl_expired();
            self.fate.reason = Reason::TtlExpired;
            self.recorder.note(|| Note::NotSent(Reason::TtlExpired));
            return Ok(false);
        }
        let edited = self.editor().set(field, ttl - 1);
        self.check(edited).map(|()| true)
    }

    fn check(&mut self, edited: Result<(), EditError>) -> Result<(), Stop> {
        edited.map_err(|error| match error {
            EditError::Lacks(flaw) => self.stop_for(flaw),
            EditError::NoHeadroom => self.stop(Reason::NoHeadroom),
        })
    }

    pub(super) fn editor(&mut self) -> Editor<'_, 'buffer> {
        self.before_edit();
        Editor { frame: self.frame, headers: &mut self.prepared.headers }
    }

    /// Keeps what has been sent as it was.
    pub(super) fn before_edit(&mut self) {
        if let (true, Some(position)) = (self.fate.sent, self.position) {
            self.outbox.detach(self.frame, position);
        }
    }
}
