//! Reads a file of classes by recursive descent, and checks types and units on the way.
//!
//! ```text
//! file       = [ "version" "1" ] { "class" NAME "after" N "packets" ":" any }
//! any        = all { "or" all }
//! all        = negation { "and" negation }
//! negation   = "not" negation | sum [ COMPARISON sum ]
//! sum        = product { ( "+" | "-" ) product }
//! product    = factor { ( "*" | "/" ) factor }
//! factor     = [ "-" ] NUMBER [ UNIT ] | UNIT | "(" any ")" | "duration"
//!            | AGGREGATE "(" SERIES ")" | SERIES "[" N "]" | DIRECTION "[" N "]"
//! ```

use std::cmp::Ordering::{self, Equal, Greater, Less};

use weir_protocols::Direction;

use super::condition::{Aggregate, Condition, Measure, Quantity, Series};
use super::tokens::{self, Token};
use super::units::{Dimension, unit};
use super::{Class, Fault, MAX_PACKETS};

const VERSION: usize = 1;
const MAX_CLASSES: usize = 64;
/// For one class. It bounds the work for a connection, and the depth of a long sum's tree.
const MAX_TERMS: usize = 256;
const MAX_NESTING: usize = 32;

const DIRECTIONS: [(&str, Direction); 2] = [("to_server", Direction::ToServer), ("to_client", Direction::ToClient)];
const MEASURES: [(&str, Measure); 2] = [("size", Measure::Size), ("gap", Measure::Gap)];
const AGGREGATES: [(&str, Aggregate); 7] = [
    ("count", Aggregate::Count),
    ("sum", Aggregate::Sum),
    ("min", Aggregate::Min),
    ("max", Aggregate::Max),
    ("mean", Aggregate::Mean),
    ("median", Aggregate::Median),
    ("stddev", Aggregate::Deviation),
];
const COMPARISONS: [(&str, &[Ordering]); 7] = [
    ("<", &[Less]),
    ("<=", &[Less, Equal]),
    (">", &[Greater]),
    (">=", &[Greater, Equal]),
    ("==", &[Equal]),
    ("=", &[Equal]),
    ("!=", &[Less, Greater]),
];

enum Term {
    Condition(Condition),
    Quantity(Quantity, Dimension),
}

type Rule<'a> = fn(&mut Parser<'a>) -> Result<Term, Fault>;

struct Parser<'a> {
    text: &'a str,
    next: Token<'a>,
    /// Of the class that is being read.
    packets: usize,
    terms: usize,
    nesting: usize,
}

pub fn parse(text: &str) -> Result<Vec<Class>, Fault> {
    let mut parser = Parser { text, next: tokens::read(text, 0)?, packets: 0, terms: 0, nesting: 0 };
    if parser.accept("version")? {
        let token = parser.next;
        let version = parser.whole_number("a version", usize::MAX)?;
        if version != VERSION {
            return Err(token.fault(format!("this is version {version}, and this weir reads version {VERSION}")));
        }
    }
    let mut classes = Vec::new();
    while !parser.next.text.is_empty() {
        classes.push(parser.class(&classes)?);
    }
    Ok(classes)
}

fn find<T: Copy>(table: &[(&str, T)], word: &str) -> Option<T> {
    table.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, value)| *value)
}

fn series(word: &str) -> Option<Series> {
    let (direction, measure) = match word.split_once('.') {
        Some((direction, measure)) => (Some(find(&DIRECTIONS, direction)?), measure),
        None => (None, word),
    };
    Some(Series { measure: find(&MEASURES, measure)?, direction })
}

fn dimension_of(series: Series) -> Dimension {
    if series.measure == Measure::Size { Dimension::SIZE } else { Dimension::TIME }
}

impl<'a> Parser<'a> {
    fn advance(&mut self) -> Result<Token<'a>, Fault> {
        let following = tokens::read(self.text, self.next.at + self.next.text.len())?;
        Ok(std::mem::replace(&mut self.next, following))
    }

    fn accept(&mut self, text: &str) -> Result<bool, Fault> {
        if self.next.is(text) { self.advance().map(|_| true) } else { Ok(false) }
    }

    fn expect(&mut self, text: &str) -> Result<(), Fault> {
        if self.accept(text)? { Ok(()) } else { Err(self.next.instead_of(&format!("`{text}`"))) }
    }

    fn whole_number(&mut self, what: &str, most: usize) -> Result<usize, Fault> {
        let token = self.advance()?;
        token.text.parse().ok().filter(|number| (1..=most).contains(number)).ok_or_else(|| token.instead_of(what))
    }

    fn class(&mut self, earlier: &[Class]) -> Result<Class, Fault> {
        if !self.accept("class")? {
            return Err(self.next.instead_of(if earlier.is_empty() { "`class`" } else { "`and`, `or` or `class`" }));
        }
        let token = self.advance()?;
        let name = token.text.to_ascii_lowercase();
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_plain || !name.starts_with(|first: char| first.is_ascii_alphabetic()) || self.next.is("-") {
            return Err(token.fault("a class's name is a letter, and then letters, digits and `_`"));
        } else if earlier.iter().any(|class| *class.name == name) {
            return Err(token.fault(format!("there is a class `{name}` already")));
        } else if earlier.len() == MAX_CLASSES {
            return Err(token.fault(format!("a file has at most {MAX_CLASSES} classes")));
        }
        self.expect("after")?;
        self.packets = self.whole_number(&format!("a number of packets from 1 to {MAX_PACKETS}"), MAX_PACKETS)?;
        if !self.accept("packet")? {
            self.expect("packets")?;
        }
        self.expect(":")?;
        self.terms = 0;
        Ok(Class { name: name.into(), packets: self.packets, condition: self.condition(Self::any)? })
    }

    fn condition(&mut self, rule: Rule<'a>) -> Result<Condition, Fault> {
        let term = rule(self)?;
        self.as_condition(term)
    }

    fn as_condition(&self, term: Term) -> Result<Condition, Fault> {
        match term {
            Term::Condition(condition) => Ok(condition),
            Term::Quantity(..) => Err(self.next.instead_of("a comparison such as `>`")),
        }
    }

    fn nested(&mut self, rule: Rule<'a>) -> Result<Term, Fault> {
        if self.nesting == MAX_NESTING {
            return Err(self.next.fault(format!("a condition is nested at most {MAX_NESTING} deep")));
        }
        self.nesting += 1;
        rule(self).inspect(|_| self.nesting -= 1)
    }

    fn any(&mut self) -> Result<Term, Fault> {
        self.joined("or", Condition::Any, |parser| parser.joined("and", Condition::All, Self::negation))
    }

    fn joined(&mut self, word: &str, join: fn(Vec<Condition>) -> Condition, part: Rule<'a>) -> Result<Term, Fault> {
        let first = part(self)?;
        if !self.next.is(word) {
            return Ok(first);
        }
        let mut parts = vec![self.as_condition(first)?];
        while self.accept(word)? {
            parts.push(self.condition(part)?);
        }
        Ok(Term::Condition(join(parts)))
    }

    fn negation(&mut self) -> Result<Term, Fault> {
        if self.accept("not")? {
            let inner = self.condition(|parser| parser.nested(Self::negation))?;
            return Ok(Term::Condition(Condition::Not(inner.into())));
        }
        let left = self.sum()?;
        let Some(wanted) = find(&COMPARISONS, self.next.text) else { return Ok(left) };
        let sign = self.advance()?;
        let [(left, _), (right, _)] = operands(left, sign, self.sum()?)?;
        Ok(Term::Condition(Condition::Compare(left, wanted, right)))
    }

    fn sum(&mut self) -> Result<Term, Fault> {
        self.arithmetic(["+", "-"], |parser| parser.arithmetic(["*", "/"], Self::factor))
    }

    fn arithmetic(&mut self, signs: [&str; 2], operand: Rule<'a>) -> Result<Term, Fault> {
        let mut left = operand(self)?;
        while signs.contains(&self.next.text) {
            let sign = self.advance()?;
            let [(a, of_a), (b, of_b)] = operands(left, sign, operand(self)?)?;
            let (operate, dimension): (fn(f64, f64) -> f64, _) = match sign.text {
                "+" => (|a, b| a + b, of_a),
                "-" => (|a, b| a - b, of_a),
                "*" => (|a, b| a * b, of_a.times(of_b)),
                _ => (|a, b| a / b, of_a.per(of_b)),
            };
            left = Term::Quantity(Quantity::Arithmetic(a.into(), operate, b.into()), dimension);
        }
        Ok(left)
    }

    fn factor(&mut self) -> Result<Term, Fault> {
        let token = self.advance()?;
        self.terms += 1;
        if self.terms > MAX_TERMS {
            return Err(token.fault(format!("a class has at most {MAX_TERMS} terms")));
        }
        let (quantity, dimension) = if token.is("(") {
            let inner = self.nested(Self::any)?;
            return self.expect(")").map(|()| inner);
        } else if let Some(direction) = find(&DIRECTIONS, token.text) {
            return Ok(Term::Condition(Condition::Goes(self.index(token)?, direction)));
        } else if token.is("duration") {
            (Quantity::Over(Aggregate::Sum, Series { measure: Measure::Gap, direction: None }), Dimension::TIME)
        } else if let Some(aggregate) = find(&AGGREGATES, token.text) {
            self.aggregate(aggregate)?
        } else if let Some(series) = series(token.text) {
            let index = self.index(token)?;
            if index == 0 && series.measure == Measure::Gap {
                return Err(token.fault("no gap comes before the first packet; the first gap is gap[2]"));
            }
            (Quantity::One(series, index), dimension_of(series))
        } else {
            let (value, dimension) = self.constant(token)?;
            (Quantity::Constant(value), dimension)
        };
        Ok(Term::Quantity(quantity, dimension))
    }

    fn constant(&mut self, token: Token) -> Result<(f64, Dimension), Fault> {
        if let Some(alone) = unit(token.text) {
            return Ok(alone);
        }
        let (sign, digits) = if token.is("-") { (-1.0, self.advance()?) } else { (1.0, token) };
        let number = digits.text.parse::<f64>().ok().filter(|number| number.is_finite());
        let number =
            number.ok_or_else(|| digits.instead_of("a number, or a value such as `mean(size)` or `gap[2]`"))?;
        let is_word = self.next.text.starts_with(char::is_alphabetic);
        if !is_word || ["and", "or", "class"].iter().any(|word| self.next.is(word)) {
            return Ok((sign * number, Dimension::NUMBER));
        }
        let name = self.advance()?;
        let (worth, dimension) = unit(name.text)
            .ok_or_else(|| name.instead_of("a unit (B, kB, MB, KiB, MiB, kbit, Mbit, Gbit, ns, us, ms or s)"))?;
        // Rounding keeps 1.1ms from being a hair more than 1100us.
        Ok(((sign * number * worth * 1e3).round() / 1e3, dimension))
    }

    fn aggregate(&mut self, aggregate: Aggregate) -> Result<(Quantity, Dimension), Fault> {
        self.expect("(")?;
        let token = self.advance()?;
        let (series, dimension) = if aggregate == Aggregate::Count {
            let direction = find(&DIRECTIONS, token.text).ok_or_else(|| token.instead_of("to_server or to_client"))?;
            (Series { measure: Measure::Size, direction: Some(direction) }, Dimension::NUMBER)
        } else {
            let series = series(token.text)
                .ok_or_else(|| token.instead_of("size or gap, alone or behind `to_server.` or `to_client.`"))?;
            (series, dimension_of(series))
        };
        self.expect(")").map(|()| (Quantity::Over(aggregate, series), dimension))
    }

    /// Packets are numbered from 1, and indices from 0.
    fn index(&mut self, of: Token) -> Result<usize, Fault> {
        if !self.accept("[")? {
            let aggregate = if series(of.text).is_some() { "mean" } else { "count" };
            return Err(of.fault(format!("say which packets: {0}[2] or {aggregate}({0}), for example", of.text)));
        }
        let number = self.whole_number(&format!("a packet's number from 1 to {}", self.packets), self.packets)?;
        self.expect("]").map(|()| number - 1)
    }
}

/// Only a product or a quotient may mix dimensions.
fn operands(left: Term, sign: Token, right: Term) -> Result<[(Quantity, Dimension); 2], Fault> {
    let (Term::Quantity(left, of_left), Term::Quantity(right, of_right)) = (left, right) else {
        return Err(sign.fault(format!("`{}` is for numbers, and here it has a condition", sign.text)));
    };
    if of_left != of_right && !matches!(sign.text, "*" | "/") {
        return Err(sign.fault(format!("`{}` has {of_left} on its left, and {of_right} on its right", sign.text)));
    }
    Ok([(left, of_left), (right, of_right)])
}
