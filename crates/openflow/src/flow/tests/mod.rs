mod refusals;
mod round_trips;

use weir_engine::Rule;
use weir_engine::security::Files;

use super::{Instruction, WireMatch};
use crate::Vocabulary;
use crate::error::Refusal;

fn vocabulary() -> Vocabulary<'static> {
    Vocabulary { kinds: &[], files: Files::new(|_| Err("no files".into())), learning: Default::default() }
}

/// The rule in table 1 that these bytes stand for: a match, and then instructions.
fn lowered(mut bytes: &[u8]) -> Result<Rule, Refusal> {
    let (matches, label) = WireMatch::decode(&mut bytes)?.lower(&vocabulary())?;
    let actions = Instruction::lower_all(&Instruction::decode_all(bytes)?, 1, &matches, &mut vocabulary())?;
    Ok(Rule { table: 1, matches, label, actions, ..Rule::default() })
}

fn encoded(matches: &WireMatch, instructions: &[Instruction]) -> Vec<u8> {
    let mut bytes = Vec::new();
    matches.encode(&mut bytes);
    Instruction::encode_all(instructions, &mut bytes);
    bytes
}
