//! `verdict()`, by which a rule says what it is doing and under which name.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use weir_engine::{Outcome, Reason, Ruling};

use super::error::{Fault, Parsed};
use super::rule::once;
use super::scan::{Item, Items};

const MAX_NAME_BYTES: usize = 1024;
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A rule's name as `verdict(rule=…)` takes it.
pub fn encode_name(name: &str) -> String {
    utf8_percent_encode(name, ENCODED).to_string()
}

pub fn parse(action: Item<'_>) -> Parsed<'_, Ruling> {
    let (mut outcome, mut rule, mut reason) = (None, None, None);
    for item in Items::of(action.value) {
        let item = item?;
        match (item.key, Outcome::ALL.into_iter().find(|outcome| outcome.name() == item.key)) {
            (_, Some(_)) if outcome.is_some() => {
                return Err(Fault::new(item.whole, "the action has a verdict already"));
            }
            (_, Some(found)) => outcome = item.bare().map(|()| Some(found))?,
            ("rule", _) => once(&mut rule, name(item.value)?, item)?,
            ("reason", _) => once(&mut reason, self::reason(item.value)?, item)?,
            (other, _) => {
                let known = Outcome::ALL.map(Outcome::name).into_iter().chain(["rule", "reason"]);
                return Err(Fault::unknown(other, "argument", known));
            }
        }
    }
    match outcome {
        None => Err(Fault::expected(action.whole, "verdict(allow), or deny, reject or would_drop")),
        Some(Outcome::Allow) if reason.is_some() => {
            Err(Fault::new(action.whole, "`allow` takes no `reason`").help("a reason says why a packet is dropped"))
        }
        Some(outcome) => Ok(Ruling { outcome, rule: rule.map(Into::into), reason }),
    }
}

fn name(text: &str) -> Parsed<'_, String> {
    let name = percent_decode_str(text).decode_utf8().ok().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
    let wanted = || Fault::expected(text, &format!("a name of up to {MAX_NAME_BYTES} bytes, in percent-encoded UTF-8"));
    name.map(Into::into).ok_or_else(wanted)
}

/// `discarded` is counted under the name of a security action, and a verdict has none.
fn reason(text: &str) -> Parsed<'_, Reason> {
    let mut all = Reason::ALL.iter().copied().filter(|&reason| reason != Reason::Discarded);
    all.clone()
        .find(|reason| reason.name() == text)
        .ok_or_else(|| Fault::unknown(text, "reason", all.by_ref().map(Reason::name)))
}
