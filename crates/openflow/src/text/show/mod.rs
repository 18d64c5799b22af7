//! Writes rules so that the parser reads them back, and `ovs-ofctl` too unless they use what is weir's own.
//!
//! Every flow that a controller adds is written, so all goes into one string, and nothing else is allocated.

mod actions;
mod compound;
mod matches;
mod values;

use std::fmt::{self, Display, Write};

use weir_engine::{Action, Rule};
use weir_facts::Label;

use super::needs::Known;
use super::rule::FLAGS;
pub use values::Plain;

/// Enough for most rules.
const CAPACITY: usize = 160;

/// The rule as a line of a flow file, whatever its `text` says.
pub fn show_rule(rule: &Rule) -> String {
    written(|out| {
        let known = Known::from(&rule.matches);
        let mut list = List::new(out);
        settings(&mut list, rule)?;
        matches::write(&mut list, rule, &known)?;
        out.push_str(" actions=");
        actions::of_rule(out, rule, known)
    })
}

/// A rule's conditions alone. Empty if it has none.
pub fn show_match(rule: &Rule) -> String {
    written(|out| matches::write(&mut List::new(out), rule, &Known::from(&rule.matches)))
}

/// What stands behind a rule's `actions=`.
pub fn show_actions(rule: &Rule) -> String {
    written(|out| actions::of_rule(out, rule, Known::from(&rule.matches)))
}

/// What [`parse_action`](super::parse_action) reads back. With no rule to tell, bits of a port or of an ICMP header are
/// named as those of TCP or of ICMP for IPv4.
pub fn show_action(action: &Action) -> String {
    written(|out| actions::one(out, action, &Known::default()))
}

/// What [`parse_label`](super::parse_label) reads back.
pub fn show_label(label: &Label) -> String {
    label.to_string()
}

fn written(write: impl FnOnce(&mut String) -> fmt::Result) -> String {
    let mut out = String::with_capacity(CAPACITY);
    // Writing to a string cannot fail.
    let _ = write(&mut out);
    out
}

fn settings(list: &mut List, rule: &Rule) -> fmt::Result {
    if rule.cookie != 0 {
        list.item(format_args!("cookie={:#x}", rule.cookie))?;
    }
    list.item(format_args!("table={},priority={}", rule.table, rule.priority))?;
    list.unless_zero("idle_timeout", rule.life.idle_timeout)?;
    list.unless_zero("hard_timeout", rule.life.hard_timeout)?;
    FLAGS.iter().enumerate().try_for_each(|(bit, flag)| list.flag(flag, rule.life.flags >> bit & 1 != 0))
}

/// Puts commas between items.
struct List<'o> {
    out: &'o mut String,
    start: usize,
}

impl<'o> List<'o> {
    fn new(out: &'o mut String) -> Self {
        Self { start: out.len(), out }
    }

    /// Where the next item is to be written.
    fn next(&mut self) -> &mut String {
        if self.out.len() > self.start {
            self.out.push(',');
        }
        self.out
    }

    fn item(&mut self, item: impl Display) -> fmt::Result {
        write!(self.next(), "{item}")
    }

    fn flag(&mut self, name: &str, is_set: bool) -> fmt::Result {
        if is_set { self.next().write_str(name) } else { Ok(()) }
    }

    fn optional(&mut self, name: &str, value: Option<impl Display>) -> fmt::Result {
        value.map_or(Ok(()), |value| write!(self.next(), "{name}={value}"))
    }

    fn unless_zero(&mut self, name: &str, value: impl Into<u64>) -> fmt::Result {
        self.optional(name, Some(value.into()).filter(|&value| value != 0))
    }
}

/// `name(…)`
fn call(out: &mut String, name: &str, arguments: impl FnOnce(&mut List) -> fmt::Result) -> fmt::Result {
    write!(out, "{name}(")?;
    arguments(&mut List::new(out))?;
    out.write_char(')')
}
