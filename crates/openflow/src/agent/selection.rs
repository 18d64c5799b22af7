//! Which flows a request is about.

use weir_engine::{Action, Match, Rule, Tables, port};
use weir_wire::LABEL_WORD;

use super::edit::every_action;
use crate::message::numbers::{ALL_TABLES, ANY};

pub(super) struct Selection {
    pub table: u8,
    pub matches: Match,
    pub cookie: u64,
    pub cookie_mask: u64,
    pub out_port: u32,
    pub out_group: u32,
}

impl Selection {
    /// The flows that ask for at least what the match asks for.
    pub fn loosely(&self, tables: &mut Tables) -> Vec<u32> {
        let table = Some(self.table).filter(|&table| table != ALL_TABLES);
        let fits =
            |rule: &Rule| self.has_cookie(rule) && covers(&self.matches, &rule.matches) && self.has_outputs(rule);
        if self.cookie_mask != u64::MAX {
            return tables.rules(table).filter(|(_, rule)| fits(rule)).map(|(number, _)| number).collect();
        }
        let mut numbers = tables.with_cookie(self.cookie);
        numbers.retain(|&it| tables.get(it).is_some_and(|rule| table.is_none_or(|it| it == rule.table) && fits(rule)));
        numbers
    }

    /// The flows with exactly this match and priority.
    pub fn strictly(&self, tables: &mut Tables, priority: u16) -> Vec<u32> {
        let searched = if self.table == ALL_TABLES { 0..ALL_TABLES } else { self.table..self.table + 1 };
        let find = |table| {
            let number = tables.find(table, priority, &self.matches)?;
            tables.get(number).filter(|rule| self.has_cookie(rule) && self.has_outputs(rule)).map(|_| number)
        };
        searched.filter_map(find).collect()
    }

    fn has_cookie(&self, rule: &Rule) -> bool {
        (rule.cookie ^ self.cookie) & self.cookie_mask == 0
    }

    fn has_outputs(&self, rule: &Rule) -> bool {
        let is_port = |action: &Action| match *action {
            Action::Output(port) => port == self.out_port,
            Action::Controller(_) => port::CONTROLLER == self.out_port,
            _ => false,
        };
        (self.out_port == ANY || every_action(&rule.actions).any(is_port))
            && (self.out_group == ANY || every_action(&rule.actions).any(|it| *it == Action::Group(self.out_group)))
    }
}

/// Whether `wide` accepts every packet that `narrow` does.
fn covers(wide: &Match, narrow: &Match) -> bool {
    let mut terms = narrow.terms().iter();
    wide.terms().iter().all(|wanted| {
        let term = terms.find(|term| term.word == wanted.word);
        term.is_some_and(|term| term.mask & wanted.mask == wanted.mask && term.value & wanted.mask == wanted.value)
    })
}

/// Whether some packet may satisfy both. A connection can have several labels, so those tell no flows apart.
pub fn overlap(one: &Match, other: &Match) -> bool {
    one.terms().iter().filter(|ours| ours.word != LABEL_WORD).all(|ours| {
        let theirs = other.terms().iter().find(|theirs| theirs.word == ours.word);
        theirs.is_none_or(|theirs| (ours.value ^ theirs.value) & ours.mask & theirs.mask == 0)
    })
}
