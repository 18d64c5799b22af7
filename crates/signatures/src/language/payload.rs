//! The keywords that look into buffers, and which buffer each of them means.

use super::buffers;
use super::lines::Line;
use super::values::{Parsed, bare, interval, items, negation, number, pattern, quoted, unknown, unquote, word};
use crate::pcre::Regex;
use crate::rule::{Buffer, Content, Expression, MAX_VARIABLES, Operand, Part, Step, View};

/// The steps of a part recurse, and the parts of a rule are bits of a word.
const MAX_STEPS: usize = 200;
const MAX_PARTS: usize = 32;
/// Each view has a prefilter of its own, and every message is transformed for it.
const MAX_VIEWS: usize = 1024;

/// One naming of a buffer.
struct Mention {
    view: View,
    /// Whether it is asked to be absent, and if so, whether its steps are an alternative.
    absent: Option<bool>,
    is_sticky: bool,
    /// Further steps look into what `base64_decode` gave.
    is_decoded: bool,
}

/// The steps of a rule as they are read. An old modifier names a buffer after its content, so they are sorted last.
#[derive(Default)]
pub struct Steps {
    mentions: Vec<Mention>,
    steps: Vec<(usize, Step)>,
    sticky: Option<usize>,
    variables: Vec<String>,
}

impl Steps {
    /// False if the keyword is none of these.
    pub fn take(&mut self, keyword: &str, value: &str, line: &Line) -> Parsed<bool> {
        match (keyword, value) {
            ("content", _) => self.push(None, content(value, line)?)?,
            ("uricontent", _) => self.push(Some(Buffer::Uri), content(value, line)?)?,
            ("pcre", _) => self.expression(value, line)?,
            ("nocase", "") => self.last_content()?.is_caseless = true,
            // Nothing here rewrites the payload, so its bytes are always raw.
            ("rawbytes", "") => drop(self.last_content()?),
            ("offset" | "depth" | "distance" | "within", _) => self.bound(keyword, self.operand(value)?)?,
            ("startswith", "") => {
                let length = self.last_content()?.bytes.len();
                self.bound("offset", Operand::Number(0))?;
                self.bound("depth", Operand::Number(length as i64))?;
            }
            ("endswith", "") => self.last_content()?.is_at_end = true,
            ("fast_pattern", _) => {
                // Which piece of a content is sought first changes no match.
                if !["", "only"].contains(&value)
                    && items(value).map(number::<u16>).collect::<Parsed<Vec<_>>>()?.len() != 2
                {
                    return unknown(value);
                }
                self.last_content()?.is_preferred = true;
            }
            ("isdataat", _) => self.has_data(value)?,
            ("bsize", _) if self.sticky.is_none() => {
                return Err("it needs a buffer before it; `dsize` is for packets".into());
            }
            ("bsize", _) => self.push(None, Step::Length(interval(value, u64::MAX)?))?,
            ("urilen", _) => {
                let (length, buffer) = match value.split_once(',').map(|(length, form)| (length, form.trim())) {
                    None => (value, Buffer::Uri),
                    Some((length, "norm")) => (length, Buffer::Uri),
                    Some((length, "raw")) => (length, Buffer::RawUri),
                    Some((_, form)) => return unknown(form),
                };
                self.push(Some(buffer), Step::Length(interval(length, u64::MAX)?))?;
            }
            ("absent", "" | "or_else") => self.unused_sticky()?.absent = Some(!value.is_empty()),
            ("byte_test" | "byte_jump" | "byte_extract" | "byte_math", _) => {
                let step = super::bytes::parse(keyword, value, self)?;
                self.push(None, step)?;
            }
            ("base64_decode", _) => self.push(None, decode(value)?)?,
            ("base64_data", "") => {
                let decoder = self.steps.iter().rfind(|(_, step)| matches!(step, Step::Decode { .. }));
                let mention = decoder.ok_or("it needs a `base64_decode` before it")?.0;
                (self.sticky, self.mentions[mention].is_decoded) = (Some(mention), true);
            }
            _ => return self.take_buffer(keyword, value),
        }
        Ok(true)
    }

    fn take_buffer(&mut self, keyword: &str, value: &str) -> Parsed<bool> {
        if let Some(buffer) = buffers::sticky(keyword).filter(|_| value.is_empty()) {
            self.sticky = (buffer != Buffer::Payload).then(|| self.mention(buffer, true));
        } else if let Some(buffer) = buffers::modifier(keyword).filter(|_| value.is_empty()) {
            let (step, mention) = (self.last_content_at()?, self.plain(buffer));
            self.steps[step].0 = mention;
        } else if let Some(transform) = buffers::transform(keyword, value)? {
            // Behind a content, a transform starts on the buffer afresh.
            if let (Some(used), Err(_)) = (self.sticky, self.unused_sticky()) {
                self.sticky = Some(self.mention(self.mentions[used].view.buffer, true));
            }
            self.unused_sticky()?.view.transforms.push(transform);
        } else if let Some((buffer, step)) = super::fields::parse(keyword, value)? {
            self.push(Some(buffer), step)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    pub fn operand(&self, text: &str) -> Parsed<Operand> {
        let text = bare(text.trim());
        match self.variables.iter().rposition(|name| name == text) {
            Some(variable) => Ok(Operand::Variable(variable as u8)),
            None if text.starts_with(char::is_alphabetic) => {
                Err(format!("no `byte_extract` has defined {}", quoted(text)))
            }
            None => number::<i32>(text).map(|number| Operand::Number(number.into())),
        }
    }

    pub fn define(&mut self, name: &str) -> Parsed<u8> {
        if !name.starts_with(|letter: char| letter.is_alphabetic() || letter == '_') {
            return Err(format!("{} is not a name", quoted(name)));
        }
        if self.variables.len() == MAX_VARIABLES {
            return Err(format!("a rule may have {MAX_VARIABLES} variables"));
        }
        self.variables.push(name.into());
        Ok(self.variables.len() as u8 - 1)
    }

    fn mention(&mut self, buffer: Buffer, is_sticky: bool) -> usize {
        self.mentions.push(Mention {
            view: View { buffer, transforms: Vec::new() },
            absent: None,
            is_sticky,
            is_decoded: false,
        });
        self.mentions.len() - 1
    }

    fn plain(&mut self, buffer: Buffer) -> usize {
        let known = self
            .mentions
            .iter()
            .position(|mention| mention.view.buffer == buffer && !mention.is_sticky && !mention.is_decoded);
        known.unwrap_or_else(|| self.mention(buffer, false))
    }

    fn unused_sticky(&mut self) -> Parsed<&mut Mention> {
        let unused = self.sticky.filter(|&sticky| self.steps.iter().all(|step| step.0 != sticky));
        Ok(&mut self.mentions[unused.ok_or("it must come right after the name of a buffer")?])
    }

    fn push(&mut self, buffer: Option<Buffer>, step: Step) -> Parsed<()> {
        // Without a sticky buffer, a step that reads numbers follows the match or the variable that it counts from.
        let leader = match step {
            Step::Content(_) | Step::Expression(_) => None,
            _ if step.is_relative() => {
                self.steps.iter().rfind(|(_, step)| !matches!(step, Step::Length(_) | Step::Value(_)))
            }
            _ => step
                .uses()
                .next()
                .and_then(|variable| self.steps.iter().find(|(_, step)| step.defines() == Some(variable))),
        };
        let mention = match (buffer, self.sticky.or(leader.map(|leader| leader.0))) {
            (None, Some(mention)) => mention,
            (Some(buffer), Some(mention))
                if self.sticky.is_some()
                    && self.mentions[mention].view.buffer == buffer
                    && matches!(step, Step::Expression(_)) =>
            {
                mention
            }
            _ => self.plain(buffer.unwrap_or(Buffer::Payload)),
        };
        if !self.mentions[mention].is_decoded
            && self.steps.iter().any(|step| step.0 == mention && matches!(step.1, Step::Decode { .. }))
        {
            return Err("`base64_data` must follow `base64_decode`".into());
        }
        if self.steps.len() == MAX_STEPS {
            return Err(format!("a rule may have {MAX_STEPS} checks of data"));
        }
        self.steps.push((mention, step));
        Ok(())
    }

    fn last_content_at(&self) -> Parsed<usize> {
        Ok(self
            .steps
            .iter()
            .rposition(|(_, step)| matches!(step, Step::Content(_)))
            .ok_or("it needs a `content` before it")?)
    }

    fn last_content(&mut self) -> Parsed<&mut Content> {
        let contents = self.steps.iter_mut().rev().find_map(|(_, step)| match step {
            Step::Content(content) => Some(content),
            _ => None,
        });
        Ok(contents.ok_or("it needs a `content` before it")?)
    }

    fn bound(&mut self, keyword: &str, operand: Operand) -> Parsed<()> {
        let (content, is_relative) = (self.last_content()?, matches!(keyword, "distance" | "within"));
        if content.is_relative != is_relative && (content.skip.is_some() || content.span.is_some()) {
            return Err("a content cannot have both `offset` or `depth` and `distance` or `within`".into());
        }
        content.is_relative = is_relative;
        let (place, least) = match keyword {
            "offset" => (&mut content.skip, 0),
            "distance" => (&mut content.skip, i64::MIN),
            _ => (&mut content.span, content.bytes.len() as i64),
        };
        match (place.replace(operand), operand) {
            (Some(before), _) if before != operand => Err("the content already has one".into()),
            (_, Operand::Number(number)) if number < least => {
                Err(format!("it must be at least {least} for this content"))
            }
            _ => Ok(()),
        }
    }

    fn expression(&mut self, value: &str, line: &Line) -> Parsed<()> {
        let (is_negated, text) = negation(value);
        let pieces = bare(text).strip_prefix('/').and_then(|rest| rest.rsplit_once('/'));
        let (pattern, letters) = pieces.ok_or("it takes `\"/PATTERN/FLAGS\"`")?;
        let (mut options, mut buffer) = (0, None);
        // B asks for raw bytes, and O for more work than Suricata's default, which is less than the work allowed here.
        for letter in letters.chars().filter(|letter| !"RBO".contains(*letter)) {
            match (Regex::option(letter), buffers::by_letter(letter)) {
                (Some(option), _) => options |= option,
                (_, Some(named)) if buffer.replace(named).is_none() => {}
                _ => return Err(format!("the flags {} are not understood", quoted(letters))),
            }
        }
        let regex = Regex::new(&line.bytes_of(pattern), options)?;
        let has = |pieces: &[&str]| pieces.iter().any(|piece| pattern.contains(piece));
        let expression = Expression {
            is_relative: letters.contains('R'),
            is_negated,
            asks_for_start: regex.needs_start()
                || has(&[r"\A"])
                || pattern.matches('^').count() > pattern.matches("[^").count(),
            asks_for_end: has(&[r"\z", r"\Z"]) || pattern.matches('$').count() > pattern.matches(r"\$").count(),
            looks_around: has(&["(?=", "(?!", "(?<", r"\b", r"\B", r"\G"]),
            regex,
        };
        self.push(buffer, Step::Expression(expression))
    }

    fn has_data(&mut self, value: &str) -> Parsed<()> {
        let ((is_negated, rest), mut is_relative) = (negation(value), false);
        let at = self.operand(items(rest).next().unwrap_or_default())?;
        for flag in items(rest).skip(1) {
            match flag {
                "relative" => is_relative = true,
                "rawbytes" => {}
                _ => return unknown(flag),
            }
        }
        match (self.steps.last_mut(), at) {
            (_, Operand::Number(..=-1)) => return Err("it cannot be negative".into()),
            // The old way to write `endswith`, also for a negated content.
            (Some((mention, Step::Content(content))), Operand::Number(1))
                if is_negated && is_relative && self.sticky.is_none_or(|sticky| sticky == *mention) =>
            {
                content.is_at_end = true;
            }
            _ => self.push(None, Step::HasData { at, is_relative, is_negated })?,
        }
        Ok(())
    }

    /// Sorts the steps by buffer. `views` are those of the whole set.
    pub fn finish(self, views: &mut Vec<View>) -> Parsed<Vec<Part>> {
        let (mut parts, mut places) = (Vec::<(Part, bool)>::new(), Vec::new());
        for (number, Mention { view, absent, is_sticky, is_decoded }) in self.mentions.into_iter().enumerate() {
            let mut own = self.steps.iter().filter(|step| step.0 == number).map(|step| &step.1);
            match (own.clone().next().is_some(), absent) {
                (false, None) if !is_sticky => {
                    places.push(0);
                    continue;
                }
                (false, None | Some(true)) => return Err("a buffer is named, but nothing is asked of it".into()),
                (true, Some(false)) => {
                    return Err("a buffer cannot be `absent` and have contents, but for `or_else`".into());
                }
                _ if matches!(own.next_back(), Some(Step::Decode { .. })) => {
                    return Err("nothing is asked of what `base64_decode` gives".into());
                }
                _ => {}
            }
            let (buffer, known) = (view.buffer, views.iter().position(|known| *known == view));
            if known.is_none() && !view.transforms.is_empty() && views.len() >= MAX_VIEWS {
                return Err(format!("a set may have {MAX_VIEWS} combinations of a buffer and transforms"));
            }
            let view = known.unwrap_or_else(|| {
                views.push(view);
                views.len() - 1
            });
            let is_apart = is_decoded || absent.is_some() || buffer.is_multiple();
            let same = parts.iter().position(|(part, was_apart)| part.view == view && !was_apart && !is_apart);
            places.push(same.unwrap_or(parts.len()));
            if same.is_none() {
                parts.push((Part::new(view, buffer, absent.is_some()), is_apart));
            }
        }
        if parts.len() > MAX_PARTS {
            return Err(format!("a rule may name {MAX_PARTS} buffers"));
        }
        for (mention, step) in self.steps {
            parts[places[mention]].0.push(step);
        }
        Ok(parts.into_iter().map(|(part, _)| part).collect())
    }
}

fn content(value: &str, line: &Line) -> Parsed<Step> {
    let (is_negated, text) = negation(value);
    Ok(Step::Content(Content {
        bytes: pattern(&line.bytes_of(unquote(text)?))?.into(),
        is_negated,
        ..Content::default()
    }))
}

fn decode(value: &str) -> Parsed<Step> {
    let (mut length, mut offset, mut is_relative) = (0, 0, false);
    for item in items(value).filter(|_| !value.is_empty()) {
        match word(item) {
            ("bytes", count) => length = number::<u16>(count)?,
            ("offset", count) => offset = number::<u32>(count)? as usize,
            ("relative", "") => is_relative = true,
            _ => return unknown(item),
        }
    }
    Ok(Step::Decode { length: if length == 0 { u16::MAX } else { length }.into(), offset, is_relative })
}
