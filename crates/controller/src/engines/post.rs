//! What engines are yet to be told.

use std::collections::BTreeMap;

use super::{Count, LoanId, ToEngine};
use crate::note::Note;
use crate::{Context, Dpid};

#[derive(Default)]
pub struct Post {
    letters: BTreeMap<Dpid, Letter>,
    /// What each has last been told of its slots.
    slots: BTreeMap<Dpid, Vec<(u32, u32)>>,
}

#[derive(Default)]
struct Letter {
    counted: Option<BTreeMap<LoanId, Count>>,
    ended: Vec<Count>,
}

impl Post {
    /// Even without a count, it tells the engine that its counts are not late.
    pub fn counted(&mut self, engine: Dpid, count: Option<Count>) {
        let counted = self.letters.entry(engine).or_default().counted.get_or_insert_default();
        counted.extend(count.map(|count| (count.id, count)));
    }

    pub fn ended(&mut self, engine: Dpid, count: Count) {
        let letter = self.letters.entry(engine).or_default();
        letter.counted.iter_mut().for_each(|counted| _ = counted.remove(&count.id));
        letter.ended.push(count);
    }

    pub fn grant(&mut self, engine: Dpid, slots: Vec<(u32, u32)>, context: &mut Context) {
        if self.slots.get(&engine) != Some(&slots) {
            self.slots.insert(engine, slots.clone());
            context.tell(engine, Note::ToEngine(ToEngine::Slots(slots)));
        }
    }

    /// It is told its slots again when it is back.
    pub fn forget(&mut self, engine: Dpid) {
        self.slots.remove(&engine);
    }

    pub fn send(&mut self, context: &mut Context) {
        for (engine, Letter { counted, ended }) in std::mem::take(&mut self.letters) {
            if let Some(counted) = counted {
                context.tell(engine, Note::ToEngine(ToEngine::Counted(counted.into_values().collect())));
            }
            if !ended.is_empty() {
                context.tell(engine, Note::ToEngine(ToEngine::Ended(ended)));
            }
        }
    }
}
