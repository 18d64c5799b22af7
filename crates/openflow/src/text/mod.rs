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
pub(crate) mod names;
pub(crate) mod needs;
mod neighbours;
mod packet;
mod rule;
mod scan;
mod unsupported;
mod value;
mod verdict;

use std::sync::Arc;

use weir_engine::security::{Files, Registration};
use weir_engine::{MAX_RULES, Origin, Rule};

pub use describe::{describe_ct_state, describe_packet, packet_fields, port_name};
pub use error::{Error, Errors, Fault, Parsed, printable, quoted};
pub use facts::refusal as fact_refusal;
pub use packet::{Sample, parse_ct_state, parse_packet};
pub use verdict::encode_name;

const MAX_LINE_BYTES: usize = 1 << 20;
pub const MAX_ERRORS: usize = 20;

/// The rules of a flow file, in the order in which they are written. `kinds` are the security actions, and
/// `learning` says which facts rules can ask for.
pub fn parse_flows(
    file_name: &str,
    text: &str,
    kinds: &[Registration],
    files: &mut Files,
    learning: &weir_facts::Settings,
) -> Result<Vec<Rule>, Errors> {
    let file: Arc<str> = file_name.into();
    let mut parser = rule::Parser::new(kinds, files, learning);
    let (mut rules, mut errors) = (Vec::new(), Vec::new());
    // A lone carriage return ends a line too, or a comment before it would swallow the rules behind it.
    for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        let written = line.split('#').next().unwrap_or(line).trim_ascii();
        if written.is_empty() || is_reply_header(written) {
            continue;
        }
        let origin = Origin { file: file.clone(), line: number };
        let full = rules.len() == MAX_RULES;
        let parsed = if full {
            Err(Fault::new(written, format!("there are more than {MAX_RULES} rules")))
        } else if written.len() > MAX_LINE_BYTES {
            Err(Fault::new(written, format!("the rule is longer than {MAX_LINE_BYTES} bytes")))
        } else {
            parser.rule(written)
        };
        match parsed {
            Ok(rule) => rules.push(Rule { origin, ..rule }),
            Err(_) if errors.len() == MAX_ERRORS => return Err(Errors { errors, more: true }),
            Err(fault) => errors.push(fault.locate(origin, line)),
        }
        if full {
            break;
        }
    }
    if errors.is_empty() { Ok(rules) } else { Err(Errors { errors, more: false }) }
}

/// `dump-flows` prints one such line for each message of the switch's reply.
fn is_reply_header(line: &str) -> bool {
    (line.starts_with("NXST_FLOW reply") || line.starts_with("OFPST_FLOW reply")) && !line.contains("action")
}

/// What the words of a rule refer to.
pub struct Vocabulary<'files> {
    /// The security actions.
    pub kinds: &'static [Registration],
    pub files: Files<'files>,
    /// Says which facts rules can ask for.
    pub learning: Arc<weir_facts::Settings>,
}

/// One action, as it would stand in a rule with this match.
pub fn parse_action(
    _text: &str,
    _matches: &weir_engine::Match,
    _vocabulary: &mut Vocabulary,
) -> Result<weir_engine::Action, String> {
    Err("not yet".into())
}

/// What [`parse_action`] reads back.
pub fn show_action(action: &weir_engine::Action) -> String {
    format!("{action:?}")
}

/// The rule as a line of a flow file, whatever its `text` says.
pub fn show_rule(rule: &Rule) -> String {
    format!("{rule:?}")
}

/// The conditions on facts, as a rule has them.
pub fn parse_label(_text: &str, _vocabulary: &Vocabulary) -> Result<Option<weir_facts::Label>, String> {
    Err("not yet".into())
}

/// What [`parse_label`] reads back.
pub fn show_label(label: &weir_facts::Label) -> String {
    format!("{label:?}")
}
