//! `learn`.

use weir_engine::learn::{Learn, Source, Spec};
use weir_wire::Slice;

use super::fields::{Assignment, check_writable, find, resolve};
use super::{Lowering, NO_TABLE, bad_argument};
use crate::error::{BadAction, Refusal};
use crate::flow::fields::number;
use crate::flow::{WireLearn, WireSlice, WireSource, WireSpec};
use crate::text::needs::Known;
use crate::text::{MAX_SPECS, follow_spec};

impl Lowering<'_, '_> {
    pub(super) fn learn(&self, wire: &WireLearn) -> Result<Learn, Refusal> {
        if wire.result.is_some() {
            return bad_argument("`result_dst` is not supported: rules are learned after the packet has gone");
        }
        if wire.table == NO_TABLE || wire.flags & !(WireLearn::SEND_FLOW_REMOVED | WireLearn::DELETE_LEARNED) != 0 {
            return bad_argument("`learn` has no such table or flag");
        }
        if wire.specs.len() > MAX_SPECS {
            return Err(BadAction::TooMany.because(format!("`learn` has more than {MAX_SPECS} fields and actions")));
        }
        let mut learned = Known::default();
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
            specs: wire.specs.iter().map(|spec| self.spec(spec, &mut learned)).collect::<Result<_, _>>()?,
        })
    }

    /// `learned` is what is certain of the packets that the new rule will match.
    fn spec(&self, wire: &WireSpec, learned: &mut Known) -> Result<Spec, Refusal> {
        let spec = match *wire {
            WireSpec::Match(ref source, to) => {
                let (field, (source, to)) = (find(to.field)?, self.transfer(source, to, learned)?);
                if !field.name.takes_mask() && to != field.whole() {
                    return bad_argument(&format!("`{}` can be matched only as a whole", field.text));
                }
                Spec::Match(source, to)
            }
            WireSpec::Load(ref source, to) => {
                check_writable(find(to.field)?)?;
                self.transfer(source, to, learned).map(|(source, to)| Spec::Load(source, to))?
            }
            WireSpec::Output(WireSource::Field(from), ..=64) => Spec::Output(self.source(from)?),
            WireSpec::Output(..) => bad_argument("`learn` outputs only to a port in at most 64 bits of a field")?,
        };
        follow_spec(learned, &spec);
        Ok(spec)
    }

    fn transfer(&self, source: &WireSource, to: WireSlice, learned: &Known) -> Result<(Source, Slice), Refusal> {
        let field = find(to.field)?;
        if !learned.meets(field.name.need) {
            let why = format!("the learned rule lacks the prerequisite of `{}`", field.text);
            return Err(BadAction::MatchInconsistent.because(why));
        }
        match source {
            WireSource::Field(from) => Ok((Source::Field(self.source(*from)?), resolve(to)?.1)),
            WireSource::Constant(bytes) => {
                // Some fields are wider on the wire than in the key, and a constant can show that it fits.
                let Assignment { value, .. } = Assignment::load(to, number(bytes))?;
                let to = if field.is_whole(to) { field.whole() } else { resolve(to)?.1 };
                Ok((Source::Constant((value & to.mask()) >> to.offset), to))
            }
        }
    }
}
