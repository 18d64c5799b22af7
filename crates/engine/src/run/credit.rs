//! Accounts for packets that another tier has forwarded, as if they had gone along their route here.

use weir_wire::{Frame, Meta};

use super::{Job, Mode, Prepared, Recorder, Run, Settled, State, Stop};
use crate::shortcuts::Op;
use crate::tier::Route;
use crate::{Outbox, Pipeline, Traffic};

/// The packets have left already, so no policy can be applied to them.
struct Credit(Settled);

impl Recorder for Credit {
    const MODE: Mode = Mode::Forward;
    const IN_HINDSIGHT: bool = true;

    fn settled(&self) -> Option<Settled> {
        Some(self.0)
    }
}

/// Feeds the route's detectors. False if one of them fires.
pub fn inspect_in_hindsight(
    pipeline: &Pipeline,
    state: &mut State,
    outbox: &mut Outbox,
    (settled, route): (Settled, &Route),
    weight: Traffic,
) -> bool {
    let Some(sample) = &route.sample else { return true };
    let (mut storage, prepared) = (Vec::new(), &mut Prepared::default());
    let meta = Meta { time: state.now, in_port: route.arrives.port, ..Meta::default() };
    let frame = &mut Frame::copy_into(&mut storage, sample, meta);
    prepared.headers.parse(frame);
    let credit = &mut Credit(settled);
    let mut run = Run::new(pipeline, state, outbox, credit, Job { frame, prepared, position: None });
    run.fate.weight = weight;
    let mut apply = |op: &Op| -> Result<(), Stop> {
        match op {
            Op::Translate => run.translate_settled(settled),
            Op::Edit(action) => _ = run.edit(action)?,
            Op::Inspect(inspection) => run.inspect(inspection)?,
            Op::Matched(_)
            | Op::Audited(_)
            | Op::Missed(_)
            | Op::Grouped(..)
            | Op::Concluded
            | Op::Output(_)
            | Op::Learn(_) => {}
        }
        Ok(())
    };
    // The actions behind one that fires have been passed too.
    route.ops.iter().filter(|op| apply(op).is_err()).count() == 0
}
