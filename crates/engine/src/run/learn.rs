//! The actions that ask for a change of the tables: [`learn`](crate::learn) and `fin_timeout`.

use std::sync::Arc;

use weir_wire::numbers::{ip, tcp};
use weir_wire::{Field, FlowKey, Slice};

use super::{Mode, Recorder, Run, Stop};
use crate::learn::{Amendment, Learn, Learned, Proposal};
use crate::petitions::Leave;
use crate::{Note, Pipeline, Upcall};

impl<R: Recorder> Run<'_, '_, R> {
    /// `teacher` is the rule that has the action.
    #[inline(never)]
    pub(super) fn learn(&mut self, learn: &Arc<Learn>, teacher: Option<u32>) -> Result<(), Stop> {
        learn.sources().try_for_each(|from| self.require(from))?;
        let (pipeline, petitions, now) = (self.pipeline, &mut self.state.petitions, self.state.now);
        petitions.proposal.fill(learn, &self.prepared.headers.key);
        let known = find(pipeline, &petitions.proposal);
        self.recorder.note(|| Note::Learns { proposal: petitions.proposal.clone(), is_known: known.is_some() });
        match known {
            _ if R::MODE != Mode::Forward => {}
            Some(learned) if learn.hard_timeout != 0 => learned.renew(now),
            Some(_) => {}
            None => {
                let in_port = self.frame.meta.in_port;
                let leave = petitions.ask_to_learn(pipeline.revision, in_port, now);
                self.petition(leave, |run| Amendment::Learn {
                    proposal: run.state.petitions.proposal.clone(),
                    teacher: teacher.map(|rule| pipeline.rules()[rule as usize].origin.clone()),
                    in_port,
                });
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn fin_timeout(&mut self, idle: u16, hard: u16, number: Option<u32>) -> Result<(), Stop> {
        let key = &self.prepared.headers.key;
        if !key.is_ip() || key.protocol() != ip::TCP {
            return Ok(());
        }
        if self.read(Slice::whole(Field::TcpFlags))? & u128::from(tcp::FIN | tcp::RST) == 0 {
            return Ok(());
        }
        // Shortcuts leave the action out, so such a segment must have none.
        self.recorder.cut_short();
        let Some(rule) = number.map(|number| &self.pipeline.rules()[number as usize]) else { return Ok(()) };
        let Some(life) = rule.life.shortened(idle, hard) else { return Ok(()) };
        self.recorder.note(|| Note::Shortened { idle: life.idle_timeout, hard: life.hard_timeout });
        if R::MODE == Mode::Forward {
            let (in_port, now) = (self.frame.meta.in_port, self.state.now);
            let leave = self.state.petitions.ask_to_shorten(number, self.pipeline.revision, in_port, now);
            let (table, priority, matches) = rule.identity();
            self.petition(leave, |_| Amendment::Shorten { table, priority, matches: matches.clone(), idle, hard });
        }
        Ok(())
    }

    fn petition(&mut self, leave: Leave, amendment: impl FnOnce(&Self) -> Amendment) {
        match leave {
            Leave::Granted => {
                let amendment = Box::new(amendment(self));
                self.outbox.upcalls.push(Upcall::Amend(amendment));
            }
            Leave::Needless => {}
            Leave::Refused => self.state.stats.unlearned += 1,
        }
    }
}

/// Looks up a key that has only what the rule asks for. A stronger rule may hide it, which costs a needless amendment.
fn find<'a>(pipeline: &'a Pipeline, proposal: &Proposal) -> Option<&'a Learned> {
    let key = FlowKey::of_words(proposal.matches.terms().iter().map(|term| (term.word, term.value)));
    let found = pipeline.table(proposal.learn.table).search(&key, pipeline.rules())?;
    proposal.embodied_in(&pipeline.rules()[found as usize])
}
