//! The syntax of `ovs-ofctl add-flows` and of `dump-flows` output.
//!
//! What Open vSwitch accepts means the same here, or is refused. That includes what it accepts by silently changing
//! it: a field without its prerequisite, a value too wide for its field, two conditions that contradict each other.
//!
//! Every piece of text stays a slice of its line, so a [`Fault`] needs no position of its own: the slice that it
//! blames gives the column.

mod actions;
mod assignment;
mod balance;
mod conditions;
mod ct;
mod describe;
mod error;
mod facts;
mod file;
mod groups;
mod learn;
mod links;
mod meters;
pub(crate) mod names;
pub(crate) mod needs;
mod neighbours;
mod order;
mod packet;
mod ports;
mod router;
mod rule;
mod scan;
mod sending;
mod show;
mod slice;
mod unsupported;
mod value;
mod verdict;

use std::sync::Arc;

use weir_engine::security::{Files, Registration};
use weir_engine::{Action, Origin};
use weir_facts::Label;

pub(crate) use actions::MAX_ACTIONS;
pub(crate) use assignment::is_of_connection;
pub(crate) use ct::MAX_EXEC;
pub(crate) use learn::{MAX_SPECS, follow as follow_spec};
pub(crate) use order::fits_a_set;
pub(crate) use ports::widen as widen_port;

pub use describe::{describe_ct_state, describe_packet, packet_fields, port_name};
pub use error::{Error, Errors, Fault, Parsed, printable, quoted};
pub use facts::refusal as fact_refusal;
pub use file::{MAX_ERRORS, parse_flows};
pub use packet::{Sample, parse_ct_state, parse_packet, parse_packet_at};
pub use rule::Selection;
pub use show::{show_action, show_actions, show_label, show_match, show_rule};
pub use verdict::encode_name;

/// What the words of a rule refer to.
pub struct Vocabulary<'files> {
    /// The security actions.
    pub kinds: &'static [Registration],
    pub files: Files<'files>,
    /// Says which facts rules can ask for.
    pub learning: Arc<weir_facts::Settings>,
}

/// One action, as it would stand in a rule of which this is known: its [`Match`](weir_engine::Match), for one.
pub fn parse_action(text: &str, known: impl Into<needs::Known>, vocabulary: &mut Vocabulary) -> Result<Action, String> {
    ensure_one_line(text)?;
    let mut parser = actions::ActionParser::new(vocabulary.kinds, &mut vocabulary.files, known.into(), None);
    let actions = parser.list(scan::Items::of(text), order::Place::Rule).map_err(|fault| fault.words())?;
    let [action] = actions.try_into().map_err(|_| Fault::expected(text, "one action").words())?;
    Ok(action)
}

/// A rule's conditions on facts, by themselves. None if there are none.
pub fn parse_label(text: &str, vocabulary: &Vocabulary) -> Result<Option<Label>, String> {
    ensure_one_line(text)?;
    let read = || {
        let mut conditions = facts::FactConditions::default();
        for item in scan::Items::of(text) {
            let item = item?;
            if !conditions.add(item)? {
                return Err(Fault::unknown(item.key, "fact", facts::FactConditions::words()));
            }
        }
        conditions.label(&vocabulary.learning, vocabulary.files.shelf(), &mut facts::Sets::default())
    };
    read().map_err(|fault| fault.words())
}

/// A match, with perhaps a table, a priority and a cookie.
pub fn parse_selection(text: &str, vocabulary: &mut Vocabulary) -> Result<Selection, Error> {
    let selection = rule::Parser::new(vocabulary.kinds, &mut vocabulary.files, &vocabulary.learning).selection(text);
    selection.map_err(|fault| fault.locate(argument("MATCH"), text))
}

fn argument(name: &str) -> Origin {
    Origin { file: name.into(), line: 1 }
}

/// Some text is kept as it is written. In a dump, it must not be able to end its line or to begin another.
fn ensure_one_line(text: &str) -> Result<(), String> {
    match text.matches(|character: char| character == '#' || character.is_control()).next() {
        Some(found) => Err(Fault::new(found, format!("a rule cannot hold {}", quoted(found))).words()),
        None => Ok(()),
    }
}
