//! `learn()` and `fin_timeout()`.

use weir_engine::Action;
use weir_engine::learn::{Learn, Source, Spec};
use weir_engine::security::Shelf;
use weir_wire::Slice;

use super::assignment::sides;
use super::error::{Fault, Parsed, quoted};
use super::names::Name;
use super::needs::Known;
use super::rule::{DEFAULT_PRIORITY, once};
use super::scan::{Item, Items, split};
use super::slice::Bits;
use super::{unsupported, value};

const DEFAULT_TABLE: u8 = 1;
pub const MAX_SPECS: usize = 128;
/// In the order in which [`Learn`] has them.
const TIMEOUTS: [&str; 4] = ["idle_timeout", "hard_timeout", "fin_idle_timeout", "fin_hard_timeout"];
const ARGUMENTS: [&str; 8] =
    ["table", "priority", "cookie", "limit", "send_flow_rem", "delete_learned", "load", "output"];

/// `known` is of the packet that is learned from.
pub fn parse<'a>(action: Item<'a>, known: &Known, shelf: &dyn Shelf) -> Parsed<'a, Learn> {
    let (mut table, mut priority, mut cookie, mut limit, mut timeouts) = (None, None, None, None, [None; 4]);
    let (mut learn, mut specs) = (Learn::default(), Specs { known, learned: Known::default(), shelf });
    for item in Items::of(action.value) {
        let item = item?;
        match item.key {
            "table" => once(&mut table, value::table(item.value)?, item)?,
            "priority" => once(&mut priority, value::number(item.value, 16)? as u16, item)?,
            "cookie" => once(&mut cookie, value::number(item.value, 64)? as u64, item)?,
            "limit" => once(&mut limit, value::number(item.value, 32)? as u32, item)?,
            "send_flow_rem" => learn.send_flow_removed = item.bare().map(|()| true)?,
            "delete_learned" => learn.delete_learned = item.bare().map(|()| true)?,
            "result_dst" => {
                return Err(Fault::new(
                    item.key,
                    "`result_dst` is not supported: the packet does not wait for its rule",
                ));
            }
            key => match TIMEOUTS.iter().position(|timeout| *timeout == key) {
                Some(at) => once(&mut timeouts[at], value::number(item.value, 16)? as u16, item)?,
                None if learn.specs.len() == MAX_SPECS => {
                    return Err(Fault::new(
                        item.whole,
                        format!("`learn` has more than {MAX_SPECS} fields and actions"),
                    ));
                }
                None => learn.specs.push(specs.read(item)?),
            },
        }
    }
    [learn.idle_timeout, learn.hard_timeout, learn.fin_idle_timeout, learn.fin_hard_timeout] =
        timeouts.map(Option::unwrap_or_default);
    Ok(Learn {
        table: table.unwrap_or(DEFAULT_TABLE),
        priority: priority.unwrap_or(DEFAULT_PRIORITY),
        cookie: cookie.unwrap_or(0),
        limit: limit.unwrap_or(0),
        ..learn
    })
}

/// Takes in what a part of a learned rule says of that rule's packets.
pub fn follow(learned: &mut Known, spec: &Spec) {
    if let &Spec::Match(Source::Constant(value), slice) = spec {
        learned.learn(slice.field, value << slice.offset, slice.mask());
    }
}

struct Specs<'s> {
    known: &'s Known,
    /// Of the packets that the new rule will match.
    learned: Known,
    shelf: &'s dyn Shelf,
}

impl Specs<'_> {
    fn read<'a>(&mut self, item: Item<'a>) -> Parsed<'a, Spec> {
        let in_new_rule = |fault: Box<Fault<'a>>| {
            fault.help("earlier in learn(), give the new rule what it needs, as in eth_type=0x800,nw_proto=6")
        };
        let spec = match item.key {
            "output" => Spec::Output(Bits::parse(item.value)?.port(self.known)?),
            "load" => {
                let (from, to) = sides(item.value)?;
                let to = Bits::parse(to)?;
                to.destination(&Known::ANYTHING)?;
                let slice = to.destination(&self.learned).map_err(in_new_rule)?;
                let source = match self.field(from, &to)? {
                    Some(field) => field,
                    None => Source::Constant(value::number(from, to.width)?),
                };
                Spec::Load(source, slice)
            }
            key if Bits::are_named(key) => {
                let to = Bits::parse(key)?;
                to.ensure_matchable()?;
                let slice = to.slice()?;
                let source = match self.field(if item.value.is_empty() { key } else { item.value }, &to)? {
                    Some(field) => field,
                    None => Source::Constant(self.constant(item.value, &to, slice)?),
                };
                to.source(&self.learned).map_err(in_new_rule)?;
                Spec::Match(source, slice)
            }
            key => {
                let words = ARGUMENTS.into_iter().chain(TIMEOUTS).chain(Name::ALL.iter().copied());
                let refusal = unsupported::field(split(key, b'[').0);
                return Err(refusal.unwrap_or_else(|| Fault::unknown(key, "argument or field", words)));
            }
        };
        follow(&mut self.learned, &spec);
        Ok(spec)
    }

    /// None if the text is no field.
    fn field<'a>(&self, text: &'a str, to: &Bits) -> Parsed<'a, Option<Source>> {
        if !Bits::are_named(text) && !text.ends_with(']') {
            return Ok(None);
        }
        let from = Bits::parse(text)?;
        from.ensure_as_wide_as(to)?;
        from.source(self.known).map(|slice| Some(Source::Field(slice)))
    }

    /// A whole field takes a value as a match does. Any bits take a number.
    fn constant<'a>(&self, text: &'a str, to: &Bits, slice: Slice) -> Parsed<'a, u128> {
        let number = value::number(text, to.width);
        if number.is_ok() || !to.is_whole() {
            return number;
        }
        match to.name.read(text, self.shelf)? {
            (value, mask) if slice.mask() & !mask == 0 => Ok((value & slice.mask()) >> slice.offset),
            _ => Err(Fault::new(text, format!("in learn(), {} takes no mask", quoted(to.word)))
                .help("give it a range, as in reg0[0..3]=5")),
        }
    }
}

pub fn fin_timeout(action: Item<'_>) -> Parsed<'_, Action> {
    let (mut idle, mut hard) = (None, None);
    for item in Items::of(action.value) {
        let item = item?;
        let timeout = match item.key {
            "idle_timeout" => &mut idle,
            "hard_timeout" => &mut hard,
            other => return Err(Fault::unknown(other, "argument", ["idle_timeout", "hard_timeout"])),
        };
        once(timeout, value::number(item.value, 16)? as u16, item)?;
    }
    Ok(Action::FinTimeout { idle: idle.unwrap_or(0), hard: hard.unwrap_or(0) })
}
