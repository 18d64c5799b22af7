//! The actions of Open vSwitch.

use std::sync::Arc;

use weir_engine::{Action, Cause, Controller, port};
use weir_wire::Field;

use super::fields::Assignment;
use super::{Lowering, NO_TABLE, bad_argument};
use crate::error::{BadAction, Code, Refusal};
use crate::flow::{NICIRA, Nicira, Property};
use crate::text::needs::Need;
use crate::text::widen_port;

pub(super) const BAD_CONJUNCTION: Code = Code::Experimenter { id: NICIRA, code: 15 };

impl Lowering<'_, '_> {
    pub(super) fn nicira(&mut self, action: &Nicira) -> Result<Action, Refusal> {
        let tunnel = |id: u64| Action::Set { field: Field::TunnelId, value: id.into(), mask: Field::TunnelId.ones() };
        Ok(match *action {
            Nicira::Resubmit { in_port } => self.resubmit(in_port, NO_TABLE, false)?,
            Nicira::ResubmitTable { in_port, table, original } => self.resubmit(in_port, table, original)?,
            Nicira::SetTunnel(id) => tunnel(id.into()),
            Nicira::SetTunnel64(id) => tunnel(id),
            Nicira::PopQueue => Action::PopQueue,
            Nicira::Move { from, to } => Action::Move { from: self.source(from)?, to: self.destination(to)? },
            Nicira::Load { to, value } => self.assign(Assignment::load(to, value.into())?)?,
            Nicira::Load2(ref oxm) => self.assign(Assignment::of(oxm)?)?,
            Nicira::Note(ref note) => Action::Note(note[..].into()),
            Nicira::OutputField { from, .. } | Nicira::OutputField2 { from, .. } => {
                Action::OutputField(self.source(from)?)
            }
            Nicira::Learn(ref learn) => Action::Learn(Arc::new(self.learn(learn)?)),
            Nicira::Exit => Action::Exit,
            Nicira::FinTimeout { idle, hard } => Action::FinTimeout { idle, hard },
            Nicira::Controller { max_len, id, reason } => {
                controller(&[Property::MaxLen(max_len), Property::Id(id), Property::Reason(reason)])?
            }
            Nicira::Controller2(ref properties) => controller(properties)?,
            Nicira::DecTtl(ref ids) if *ids == [0] => Action::DecTtl,
            Nicira::DecTtl(_) => bad_argument("`dec_ttl` tells only the controllers whose id is 0")?,
            Nicira::Push(slice) => Action::Push(self.source(slice)?),
            Nicira::Pop(slice) => Action::Pop(self.destination(slice)?),
            Nicira::Conjunction { clause, clauses: clauses @ 2..=64, id } if clause < clauses => {
                Action::Conjunction { id, clause: clause + 1, clauses }
            }
            Nicira::Conjunction { .. } => {
                return Err(Refusal::from(BAD_CONJUNCTION).because("a conjunction has from 2 to 64 clauses"));
            }
            Nicira::Ct(ref ct) => Action::Ct(Box::new(self.ct(ct)?)),
            Nicira::Nat(_) => bad_argument("`nat` stands only inside ct()")?,
            Nicira::Clone(ref list) => Action::Clone(self.inner(list)?.into()),
            Nicira::CtClear => Action::CtClear,
            Nicira::OutputTruncated { .. } => {
                return Err(BadAction::BadExpType.because("`max_len` is not supported: weir does not truncate packets"));
            }
            Nicira::Unknown { subtype, .. } => {
                return Err(BadAction::BadExpType.because(format!("Nicira action {subtype} is not supported")));
            }
        })
    }

    fn resubmit(&self, in_port: u16, table: u8, original: bool) -> Result<Action, Refusal> {
        let Some(table) = Some(table).filter(|&table| table != NO_TABLE).or(self.table) else {
            return bad_argument("in a bucket, `resubmit` needs a table");
        };
        self.require(if original { Need::Connection } else { Need::Nothing }, "resubmit(,N,ct)")?;
        Ok(match (Some(widen_port(in_port.into())).filter(|&in_port| in_port != port::IN_PORT), original) {
            (None, false) => Action::Resubmit(table),
            (in_port, original) => Action::ResubmitAs { in_port, table, original },
        })
    }
}

fn controller(properties: &[Property]) -> Result<Action, Refusal> {
    let mut controller = Controller { max_len: u16::MAX, ..Controller::default() };
    for property in properties {
        match *property {
            Property::MaxLen(length) => controller.max_len = length,
            Property::Id(id) => controller.id = id,
            Property::Reason(0) => controller.cause = Cause::NoMatch,
            // OpenFlow 1.3 reports the reasons of later versions as this one.
            Property::Reason(1 | 3..=5) => controller.cause = Cause::Action,
            Property::Reason(2) => controller.cause = Cause::InvalidTtl,
            Property::Reason(_) => bad_argument("`controller` has no such reason")?,
            Property::Userdata(ref data) => controller.userdata = data[..].into(),
            Property::Pause => bad_argument("`pause` is not supported: weir keeps no packet for a controller")?,
            Property::Unknown { kind, .. } => {
                bad_argument(&format!("property {kind} of `controller` is not supported"))?
            }
        }
    }
    Ok(Action::Controller(Box::new(controller)))
}
