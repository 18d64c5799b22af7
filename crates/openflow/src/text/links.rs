//! `choose_link()`.

use std::fmt::{self, Display};

use weir_engine::security::Shelf;
use weir_engine::{Candidate, LinkChoice, MAX_CANDIDATES, port};

use super::error::{Fault, Parsed, quoted};
use super::needs::Known;
use super::rule::once;
use super::scan::{Item, Items, split};
use super::slice::Bits;
use super::{ports, value};

pub fn parse<'a>(action: Item<'a>, known: &Known, shelf: &dyn Shelf) -> Parsed<'a, LinkChoice> {
    let (mut list, mut among) = (None::<Item>, None);
    for item in Items::of(action.value) {
        let item = item?;
        match item.key {
            "first" | "hash" if list.is_some() => {
                return Err(Fault::new(item.whole, "`choose_link` takes one list of ports: `first` or `hash`"));
            }
            "first" | "hash" => list = Some(item),
            "among" => once(&mut among, Bits::parse(item.value)?.source(known)?, item)?,
            other => return Err(Fault::unknown(other, "argument", ["first", "hash", "among"])),
        }
    }
    let list = list.ok_or_else(|| Fault::new(action.whole, "`choose_link` needs `first=PORTS` or `hash=PORTS`"))?;
    let (is_hashed, mut candidates) = (list.key == "hash", Vec::<Candidate>::new());
    for (position, entry) in list.value.split('+').enumerate() {
        if position == MAX_CANDIDATES {
            return Err(Fault::new(entry, format!("there are more than {MAX_CANDIDATES} links")));
        }
        let (rest, weight) = split(entry, b'*');
        let (name, bit) = split(rest, b'@');
        let port = ports::egress(name, shelf)?;
        if port >= port::MAX {
            return Err(ports::unsupported(name, port));
        }
        if candidates.iter().any(|earlier| earlier.port == port) {
            return Err(Fault::new(name, format!("the port {} is listed twice", quoted(name))));
        }
        let weight = match weight {
            Some(weight) if !is_hashed => return Err(Fault::new(weight, "only `hash` takes weights")),
            Some(weight) => value::number_within(weight, 1..=u16::MAX.into())? as u16,
            None => 1,
        };
        let bit = match (bit, among) {
            (Some(bit), None) => return Err(Fault::new(bit, "a bit needs `among=FIELD`")),
            (Some(bit), Some(among)) => value::number_up_to(bit, (among.bits - 1).into())? as u8,
            (None, Some(among)) if position >= among.bits.into() => {
                return Err(Fault::new(entry, format!("`among` has no bit {position} for this link")));
            }
            (None, _) => position as u8,
        };
        candidates.push(Candidate { port, bit, weight });
    }
    Ok(LinkChoice { is_hashed, candidates: candidates.into(), among })
}

/// The argument `first` or `hash`.
pub struct Candidates<'c>(pub &'c LinkChoice);

impl Display for Candidates<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if self.0.is_hashed { "hash" } else { "first" })?;
        for (position, &Candidate { port, bit, weight }) in self.0.candidates.iter().enumerate() {
            write!(out, "{}{port}", if position == 0 { '=' } else { '+' })?;
            if usize::from(bit) != position {
                write!(out, "@{bit}")?;
            }
            if weight != 1 {
                write!(out, "*{weight}")?;
            }
        }
        Ok(())
    }
}
