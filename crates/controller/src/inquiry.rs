//! Questions that people put to weir switches through the controller, such as what became of a connection.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_engine::SECOND;

use crate::note::Note;
use crate::{Context, Dpid, Event, Heard, Part};

/// A question is forgotten after this time, answered or not.
const MEMORY: u64 = 10 * SECOND;

/// A question, or the answer with the same number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inquiry {
    pub number: u64,
    pub body: Value,
}

#[derive(Default)]
pub struct Inquiries {
    last: u64,
    open: BTreeMap<u64, Open>,
}

struct Open {
    switch: Dpid,
    asked: u64,
    answer: Option<Value>,
}

impl Inquiries {
    /// Gives the number by which the answer is taken.
    pub fn ask_why(&mut self, switch: Dpid, body: Value, context: &mut Context) -> u64 {
        // Made from the time, so that a late answer from an earlier term fits no question.
        self.last = context.now.max(self.last + 1);
        self.open.insert(self.last, Open { switch, asked: context.now, answer: None });
        context.tell(switch, Note::Why(Inquiry { number: self.last, body }));
        self.last
    }

    pub fn take_answer(&mut self, number: u64) -> Option<Value> {
        self.open.get_mut(&number)?.answer.take()
    }
}

impl Part for Inquiries {
    fn handle(&mut self, event: &Event, context: &mut Context) -> Heard {
        match *event {
            Event::Note(switch, Note::Because(Inquiry { number, body })) => {
                let open = self.open.get_mut(number).filter(|open| open.switch == switch);
                open.into_iter().for_each(|open| open.answer = Some(body.clone()));
            }
            Event::Tick => self.open.retain(|_, open| context.now < open.asked + MEMORY),
            _ => {}
        }
        Heard::PassOn
    }
}
