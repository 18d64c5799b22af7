//! The small things that many keywords take: numbers, intervals, strings and lists.

use crate::rule::Interval;

/// The error says what is wrong; the caller knows where.
pub type Parsed<T> = Result<T, String>;

/// Text from a file, for a message.
pub fn quoted(text: &str) -> String {
    format!("`{}`", shortened(text))
}

pub fn shortened(text: &str) -> String {
    text.char_indices().nth(60).map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}

pub fn unknown<T>(word: &str) -> Parsed<T> {
    Err(if word.is_empty() { "a value is missing".into() } else { format!("{} is not understood", quoted(word)) })
}

/// Decimal or hexadecimal.
pub fn number<T: TryFrom<i128>>(text: &str) -> Parsed<T> {
    let text = text.trim();
    let value = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => i128::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let value = value.map_err(|_| format!("{} is not a number", quoted(text)))?;
    T::try_from(value).map_err(|_| format!("{} is out of range", quoted(text)))
}

pub fn positive(text: &str) -> Parsed<u32> {
    number(text).and_then(|value| if value == 0 { Err("0 is out of range".into()) } else { Ok(value) })
}

/// `5`, `!5`, `<=5`, `&0x0f=3`, and `1<>9` or `1-9`, which leave out both ends.
pub fn interval(text: &str, max: u64) -> Parsed<Interval> {
    let text = text.trim();
    let value = |text: &str| {
        let text = text.trim().to_ascii_lowercase();
        let mut units = [("kb", 10), ("kib", 10), ("mb", 20), ("mib", 20), ("gb", 30), ("gib", 30)].into_iter();
        let (digits, shift) =
            units.find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift))).unwrap_or((&text, 0));
        let value = number::<u64>(digits)?.checked_mul(1 << shift).filter(|&value| value <= max);
        value.ok_or_else(|| format!("{} is above {max}", quoted(&text)))
    };
    let never = || format!("no number fits {}", quoted(text));
    if let Some((mask, wanted)) = text.strip_prefix('&').and_then(|rest| rest.split_once('=')) {
        let (mask, is_negated) = mask.strip_suffix('!').map_or((mask, false), |mask| (mask, true));
        return Ok(Interval { mask: value(mask)?, ..Interval::exactly(value(wanted)?) }.negated_if(is_negated));
    }
    let (is_negated, rest) = negation(text);
    let (operator, operand) = rest.split_at(rest.find(|letter| !"<=>".contains(letter)).unwrap_or(rest.len()));
    let (low, high) = match (operator, operand.split_once("<>").or(operand.split_once('-'))) {
        ("", Some((low, high))) => (value(low)?.checked_add(1), value(high)?.checked_sub(1)),
        ("" | "=" | "==", None) => (Some(value(operand)?), Some(value(operand)?)),
        ("<", None) => (Some(0), value(operand)?.checked_sub(1)),
        ("<=", None) => (Some(0), Some(value(operand)?)),
        (">", None) => (value(operand)?.checked_add(1), Some(max)),
        (">=", None) => (Some(value(operand)?), Some(max)),
        _ => return unknown(text),
    };
    let (low, high) = low.zip(high).filter(|(low, high)| low <= high).ok_or_else(never)?;
    Ok(Interval::between(low, high).negated_if(is_negated))
}

pub fn negation(text: &str) -> (bool, &str) {
    text.trim().strip_prefix('!').map_or((false, text.trim()), |rest| (true, rest.trim_start()))
}

pub fn unquote(text: &str) -> Parsed<&str> {
    let inner = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.ok_or_else(|| format!("{} must be in double quotes, with `\\;` for a semicolon", quoted(text)))
}

/// For a value that may go without its quotes.
pub fn bare(text: &str) -> &str {
    unquote(text).unwrap_or(text)
}

pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim)
}

/// The first word, and the rest.
pub fn word(text: &str) -> (&str, &str) {
    text.trim().split_once(char::is_whitespace).map_or((text.trim(), ""), |(word, rest)| (word, rest.trim_start()))
}

pub fn unescape(text: &str) -> String {
    let (mut plain, mut letters) = (String::with_capacity(text.len()), text.chars().peekable());
    while let Some(letter) = letters.next() {
        plain.push(letters.next_if(|&next| letter == '\\' && "\\\";:".contains(next)).unwrap_or(letter));
    }
    plain
}

/// Text with `|0d 0a|` for bytes.
pub fn pattern(text: &[u8]) -> Parsed<Vec<u8>> {
    let (mut bytes, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some(&byte) = rest.split_off_first() {
        match byte {
            b'|' => {
                let end = memchr::memchr(b'|', rest).ok_or("a `|` is not closed")?;
                bytes.extend(hex(&rest[..end])?);
                rest = &rest[end + 1..];
            }
            b'\\' => match rest.split_off_first() {
                Some(&escaped @ (b'\\' | b'"' | b';' | b':' | b'|')) => bytes.push(escaped),
                _ => return Err("a backslash must be written `\\\\` or `|5c|`".into()),
            },
            b'"' => return Err("a double quote must be written `\\\"` or `|22|`; is a semicolon missing?".into()),
            _ => bytes.push(byte),
        }
    }
    if bytes.is_empty() { Err("it is empty".into()) } else { Ok(bytes) }
}

pub fn hex(text: &[u8]) -> Parsed<Vec<u8>> {
    let digits = text.iter().filter(|byte| !b" \t,".contains(byte)).map(|&byte| char::from(byte).to_digit(16));
    match digits.collect::<Option<Vec<_>>>().as_deref().map(<[u32]>::as_chunks) {
        Some((pairs, [])) => Ok(pairs.iter().map(|[high, low]| (high << 4 | low) as u8).collect()),
        _ => Err(format!("{} is not pairs of hexadecimal digits", quoted(&String::from_utf8_lossy(text)))),
    }
}
