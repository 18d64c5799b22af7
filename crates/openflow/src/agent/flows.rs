//! Flow-mods.

use weir_engine::{Life, MAX_RULES, Match, Origin, Rule};

use super::edit::{Edit, without_buffer};
use super::selection::{Selection, overlap};
use crate::error::{BadAction, FlowModFailed, Refusal};
use crate::flow::Instruction;
use crate::message::numbers::{ALL_TABLES, ANY, flow, removal};
use crate::message::{FlowMod, Wire};
use crate::show_rule;

/// What leaves a flow room to be reported in one message, whatever its match.
const MAX_INSTRUCTION_BYTES: usize = 63_000;

impl Edit<'_> {
    pub fn flow(&mut self, change: &FlowMod) -> Result<(), Refusal> {
        if change.command > flow::DELETE_STRICT {
            return Err(FlowModFailed::BadCommand.into());
        }
        if change.flags & !flow::FLAGS != 0 {
            return Err(FlowModFailed::BadFlags.into());
        }
        let (matches, label) = change.matches.lower(self.vocabulary)?;
        if let flow::DELETE | flow::DELETE_STRICT = change.command {
            let chosen = self.choose(change, matches, change.out_port, change.out_group);
            self.remove(chosen, removal::DELETE);
            return Ok(());
        }
        if change.table == ALL_TABLES {
            return Err(FlowModFailed::BadTableId.because("only a deletion can be for all tables"));
        }
        without_buffer(change.buffer)?;
        let &FlowMod { table, priority, cookie, idle_timeout, hard_timeout, flags, .. } = change;
        let life = Life { since: self.now, idle_timeout, hard_timeout, flags };
        let rule = Rule { table, priority, cookie, matches, label, life, ..Rule::default() };
        if change.command == flow::ADD { self.add(rule, change) } else { self.modify(rule, change) }
    }

    fn add(&mut self, rule: Rule, change: &FlowMod) -> Result<(), Refusal> {
        if change.flags & flow::CHECK_OVERLAP != 0 {
            let mut rivals = self.tables.rules(Some(rule.table)).filter(|(_, it)| it.priority == rule.priority);
            if let Some((_, rival)) = rivals.find(|(_, it)| overlap(&it.matches, &rule.matches)) {
                return Err(FlowModFailed::Overlap.because(format!("it overlaps {}", show_rule(rival))));
            }
        }
        self.put(rule, change)
    }

    /// Only the instructions change.
    fn modify(&mut self, pattern: Rule, change: &FlowMod) -> Result<(), Refusal> {
        let chosen = self.choose(change, pattern.matches.clone(), ANY, ANY);
        if chosen.is_empty() {
            return self.instruct(pattern, change).map(drop);
        }
        for number in chosen {
            let Some(old) = self.tables.get(number) else { continue };
            let &Rule { table, priority, cookie, life, .. } = old;
            let (matches, label) = (old.matches.clone(), old.label.clone());
            let life = Life { since: self.adopted(life.since), ..life };
            self.put(Rule { table, priority, cookie, matches, label, life, ..Rule::default() }, change)?;
        }
        Ok(())
    }

    fn choose(&mut self, change: &FlowMod, matches: Match, out_port: u32, out_group: u32) -> Vec<u32> {
        let &FlowMod { table, cookie, cookie_mask, .. } = change;
        let selection = Selection { table, matches, cookie, cookie_mask, out_port, out_group };
        match change.command {
            flow::MODIFY_STRICT | flow::DELETE_STRICT => selection.strictly(self.tables, change.priority),
            _ => selection.loosely(self.tables),
        }
    }

    /// Gives a rule the instructions of the request.
    fn instruct(&mut self, mut rule: Rule, change: &FlowMod) -> Result<Rule, Refusal> {
        let instructions = change.instructions.to_bytes();
        if instructions.len() > MAX_INSTRUCTION_BYTES {
            return Err(BadAction::TooMany.because(format!("the instructions exceed {MAX_INSTRUCTION_BYTES} bytes")));
        }
        rule.actions = Instruction::lower_all(&change.instructions, rule.table, &rule.matches, self.vocabulary)?;
        self.check_references(&rule.actions)?;
        rule.instructions = Some(instructions.into());
        rule.origin = Origin { file: self.origin.clone(), line: 0 };
        rule.text = show_rule(&rule).into();
        Ok(rule)
    }

    fn put(&mut self, rule: Rule, change: &FlowMod) -> Result<(), Refusal> {
        let rule = self.instruct(rule, change)?;
        let Err(error) = self.tables.put(rule, change.flags & flow::RESET_COUNTS == 0, self.now) else { return Ok(()) };
        let is_full = (0..ALL_TABLES).map(|table| self.tables.count(table)).sum::<usize>() >= MAX_RULES;
        Err(if is_full { FlowModFailed::TableFull } else { FlowModFailed::Unknown }.because(error.message))
    }
}
