//! The keywords that read numbers from the data: `byte_test`, `byte_jump`, `byte_extract` and `byte_math`.

use super::payload::Steps;
use super::values::{Parsed, items, negation, number, positive, unknown, word};
use crate::rule::{Arithmetic, Comparison, Jump, Operand, Reading, Start, Step};

/// The flags behind a keyword's fixed arguments. Each is taken out as it is understood.
struct Flags<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Flags<'a> {
    fn value(&mut self, name: &str) -> Option<&'a str> {
        Some(self.0.remove(self.0.iter().position(|flag| flag.0.eq_ignore_ascii_case(name))?).1)
    }

    fn has(&mut self, name: &str) -> bool {
        self.0.extract_if(.., |flag| flag.0.eq_ignore_ascii_case(name) && flag.1.is_empty()).count() > 0
    }

    fn required(&mut self, name: &str) -> Parsed<&'a str> {
        self.value(name).ok_or_else(|| format!("`{name}` is missing"))
    }

    fn factor(&mut self, name: &str) -> Parsed<u64> {
        self.value(name).map_or(Ok(1), positive).map(u64::from)
    }

    /// `default_radix` is for a string whose base is not given.
    fn reading(&mut self, length: Operand, offset: Operand, default_radix: u32) -> Parsed<Reading> {
        // `byte_math` writes `endian little` and `string hex`, where the others have lone flags.
        let (endian, string) = (self.value("endian"), self.value("string"));
        self.0.extend([endian, string].into_iter().flatten().filter(|flag| !flag.is_empty()).map(|flag| (flag, "")));
        let base = [("hex", 16), ("dec", 10), ("oct", 8)].into_iter().find(|base| self.has(base.0));
        let radix = string.map(|_| base.map_or(default_radix, |base| base.1));
        let longest = if radix.is_some() { 23 } else { 8 };
        if matches!(length, Operand::Number(length) if !(0..=longest).contains(&length)) {
            return Err(format!("it can read at most {longest} bytes"));
        }
        let is_little_endian = !self.has("big") && self.has("little");
        let mask = self.value("bitmask").map(positive).transpose()?.map(u64::from);
        Ok(Reading { length, offset, is_relative: self.has("relative"), is_little_endian, radix, mask })
    }
}

pub fn parse(keyword: &str, value: &str, steps: &mut Steps) -> Parsed<Step> {
    let arguments: Vec<_> = items(value).collect();
    let flags_from = |first| Flags(items(value).skip(first).map(word).collect());
    let mut flags;
    let step = match (keyword, arguments.as_slice()) {
        ("byte_test", [length, operator, value, offset, ..]) => {
            flags = flags_from(4);
            let (reading, (is_negated, operator)) =
                (flags.reading(steps.operand(length)?, steps.operand(offset)?, 0)?, negation(operator));
            let comparison = match operator {
                "=" => Comparison::Equal,
                "" if is_negated => Comparison::Equal,
                "<" => Comparison::Less,
                "<=" => Comparison::LessOrEqual,
                ">" => Comparison::Greater,
                ">=" => Comparison::GreaterOrEqual,
                "&" => Comparison::And,
                "^" => Comparison::Xor,
                _ => return unknown(operator),
            };
            Step::Test { reading, comparison, value: wide_operand(value, steps)?, is_negated }
        }
        ("byte_jump", [length, offset, ..]) => {
            flags = flags_from(2);
            let reading = flags.reading(steps.operand(length)?, steps.operand(offset)?, 0)?;
            let starts = [("from_beginning", Start::Beginning), ("from_end", Start::End)];
            let from = starts.into_iter().find(|start| flags.has(start.0)).map_or(Start::Number, |start| start.1);
            let post_offset = flags.value("post_offset").map_or(Ok(0), number::<i32>)?.into();
            let align = if flags.has("align") { 4 } else { 1 };
            Step::Jump(reading, Jump { from, multiplier: flags.factor("multiplier")?, align, post_offset })
        }
        ("byte_extract", [length, offset, name, ..]) => {
            flags = flags_from(3);
            let reading = flags.reading(steps.operand(length)?, steps.operand(offset)?, 10)?;
            let (multiplier, align) = (flags.factor("multiplier")?, flags.factor("align")?);
            Step::Extract { reading, multiplier, align, variable: steps.define(name)? }
        }
        ("byte_math", _) => {
            flags = flags_from(0);
            let (length, offset) =
                (steps.operand(flags.required("bytes")?)?, steps.operand(flags.required("offset")?)?);
            let arithmetic = match flags.required("oper")? {
                "+" => Arithmetic::Add,
                "-" => Arithmetic::Subtract,
                "*" => Arithmetic::Multiply,
                "/" => Arithmetic::Divide,
                "<<" => Arithmetic::ShiftLeft,
                ">>" => Arithmetic::ShiftRight,
                other => return unknown(other),
            };
            let (reading, value) =
                (flags.reading(length, offset, 10)?, wide_operand(flags.required("rvalue")?, steps)?);
            Step::Calculate { reading, arithmetic, value, variable: steps.define(flags.required("result")?)? }
        }
        _ => return Err("it has too few arguments".into()),
    };
    flags.0.first().map_or(Ok(step), |flag| unknown(flag.0))
}

/// A value to compare or calculate with has 64 bits and no sign. As in C, a leading zero makes it octal.
fn wide_operand(text: &str, steps: &Steps) -> Parsed<Operand> {
    let octal = text.strip_prefix('0').and_then(|digits| u64::from_str_radix(digits, 8).ok());
    match octal.map_or_else(|| number::<u64>(text), Ok) {
        Ok(value) => Ok(Operand::Number(value.cast_signed())),
        Err(_) => steps.operand(text),
    }
}
