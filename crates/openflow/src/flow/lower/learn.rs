//! `learn`.

use weir_engine::Match;
use weir_engine::learn::{Learn, Source, Spec};
use weir_wire::Slice;

use super::fields::{Assignment, check_writable, find, resolve};
use super::{Lowering, NO_TABLE, bad_argument};
use crate::error::{BadAction, Refusal};
use crate::flow::fields::{WireField, number};
use crate::flow::{WireLearn, WireSlice, WireSource, WireSpec};
use crate::text::needs::Known;

impl Lowering<'_, '_> {
    pub(super) fn learn(&self, wire: &WireLearn) -> Result<Learn, Refusal> {
        if wire.result.is_some() {
            return bad_argument("`result_dst` is not supported: rules are learned after the packet has gone");
        }
        if wire.table == NO_TABLE || wire.flags & !(WireLearn::SEND_FLOW_REMOVED | WireLearn::DELETE_LEARNED) != 0 {
            return bad_argument("`learn` has no such table or flag");
        }
        // What is certain of the packets that the new rule will match.
        let mut constants = Match::default();
        Ok(Learn {
            table: wire.table,
            priority: wire.priority,
            cookie: wire.cookie,
            idle_timeout: wire.idle_timeout,
            hard_timeout: wire.hard_timeout,
            fin_idle_timeout: wire.fin_idle_timeout,
            fin_hard_timeout: wire.fin_hard_timeout,
            send_flow_removed: wire.flags & WireLearn::SEND_FLOW_REMOVED != 0,
            delete_learned: wire.flags & WireLearn::DELETE_LEARNED != 0,
            limit: wire.limit.unwrap_or(0),
            specs: wire.specs.iter().map(|spec| self.spec(spec, &mut constants)).collect::<Result<_, _>>()?,
        })
    }

    fn spec(&self, spec: &WireSpec, constants: &mut Match) -> Result<Spec, Refusal> {
        match *spec {
            WireSpec::Match(ref source, to) => {
                let (source, to) = self.transfer(source, to, constants)?;
                if let Source::Constant(value) = source {
                    constants.set(to.field, value << to.offset, to.mask());
                }
                Ok(Spec::Match(source, to))
            }
            WireSpec::Load(ref source, to) => {
                check_writable(find(to.field)?)?;
                self.transfer(source, to, constants).map(|(source, to)| Spec::Load(source, to))
            }
            WireSpec::Output(WireSource::Field(from), _) => self.source(from).map(Spec::Output),
            WireSpec::Output(WireSource::Constant(_), _) => bad_argument("`learn` outputs only to a port in a field"),
        }
    }

    fn transfer(&self, source: &WireSource, to: WireSlice, constants: &Match) -> Result<(Source, Slice), Refusal> {
        let WireField { text, name, .. } = find(to.field)?;
        if !Known::from(constants).meets(name.need) {
            return Err(
                BadAction::MatchInconsistent.because(format!("the learned rule lacks the prerequisite of `{text}`"))
            );
        }
        match source {
            WireSource::Field(from) => Ok((Source::Field(self.source(*from)?), resolve(to)?.1)),
            WireSource::Constant(bytes) => {
                let Assignment { value, mask, .. } = Assignment::load(to, number(bytes))?;
                let (offset, bits) = (mask.trailing_zeros() as u8, mask.count_ones() as u8);
                if bits == 0 {
                    return Err(BadAction::BadSetLen.because(format!("`{text}` has not these bits")));
                }
                Ok((Source::Constant(value >> offset), Slice { field: name.field, offset, bits }))
            }
        }
    }
}
