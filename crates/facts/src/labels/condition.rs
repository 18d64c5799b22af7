//! One condition on a connection's facts, such as `host=*.example.org`.

use std::fmt;

use wildmatch::WildMatch;

use crate::{App, End, Facts, Name, Source};

const MAX_PATTERN_BYTES: usize = 255;
const WILDCARDS: [char; 2] = ['*', '?'];

/// The fact that a condition is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Subject {
    App,
    Host,
    Class,
    Name(End, Source),
}

impl Subject {
    /// A position here is stored in state files, so new ones go to the end.
    pub const ALL: [Self; 9] = [
        Self::App,
        Self::Host,
        Self::Class,
        Self::Name(End::Client, Source::Dhcp),
        Self::Name(End::Client, Source::Lldp),
        Self::Name(End::Client, Source::Dns),
        Self::Name(End::Server, Source::Dhcp),
        Self::Name(End::Server, Source::Lldp),
        Self::Name(End::Server, Source::Dns),
    ];

    /// That of its match field.
    pub fn name(self) -> &'static str {
        match self {
            Self::App => "app",
            Self::Host => "host",
            Self::Class => "class",
            Self::Name(End::Client, Source::Dhcp) => "client_dhcp",
            Self::Name(End::Client, Source::Lldp) => "client_lldp",
            Self::Name(End::Client, Source::Dns) => "client_dns",
            Self::Name(End::Server, Source::Dhcp) => "server_dhcp",
            Self::Name(End::Server, Source::Lldp) => "server_lldp",
            Self::Name(End::Server, Source::Dns) => "server_dns",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|subject| subject.name() == name)
    }

    /// Whether a connection can have several values for it at once.
    pub fn is_plural(self) -> bool {
        matches!(self, Self::Class | Self::Name(_, Source::Dns))
    }

    fn is_domain(self) -> bool {
        matches!(self, Self::Host | Self::Name(_, Source::Dns))
    }
}

impl Facts {
    /// Everything that conditions can ask about.
    pub fn values(&self) -> impl Iterator<Item = (Subject, &str)> {
        let host = self.host.iter().map(|host| (Subject::Host, host.trim_end_matches('.')));
        let classes = self.classes.iter().map(|class| (Subject::Class, &**class));
        let names = self.names.iter().map(|name| (Subject::Name(name.end, name.source), &*name.text));
        [(Subject::App, self.app_name())].into_iter().chain(host).chain(classes).chain(names)
    }

    /// Makes a value one of the [values](Facts::values).
    pub fn insert(&mut self, subject: Subject, value: &str) {
        match subject {
            _ if self.values().any(|known| known == (subject, value)) => {}
            Subject::App => self.app = App::from_name(value),
            Subject::Host => self.host = Some(value.into()),
            Subject::Class => self.classes.push(value.into()),
            Subject::Name(end, source) => self.names.push(Name { end, source, text: value.into() }),
        }
    }
}

/// A name in lower case, in which `*` stands for any text and `?` for one character.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    text: Box<str>,
    glob: Option<WildMatch>,
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_literal(&self) -> bool {
        self.glob.is_none()
    }

    /// A literal's whole text, or else the longest text from a dot on with which every match ends.
    pub(super) fn anchor(&self) -> Option<&str> {
        if self.is_literal() {
            return Some(&self.text);
        }
        let tail = self.text.rsplit(WILDCARDS).next()?;
        tail.get(tail.find('.')?..)
    }

    pub(super) fn matches(&self, value: &str) -> bool {
        self.glob.as_ref().map_or_else(|| *self.text == *value, |glob| glob.matches(value))
    }
}

/// The [anchors](Pattern::anchor) that patterns can have if they match a value.
pub(super) fn anchors_of(value: &str) -> impl Iterator<Item = &str> {
    value.match_indices('.').filter_map(|(at, _)| value.get(at..)).chain([value])
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub subject: Subject,
    pub pattern: Pattern,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadCondition {
    #[error("unknown application")]
    UnknownApp,
    #[error("expected a name")]
    Empty,
    #[error("a name has at most {MAX_PATTERN_BYTES} bytes")]
    TooLong,
    #[error("a name here cannot hold {0:?}")]
    Character(char),
    #[error("a domain name has no empty part")]
    EmptyPart,
}

impl Condition {
    pub fn new(subject: Subject, value: &str) -> Result<Self, BadCondition> {
        let value = value.strip_suffix('.').filter(|_| subject.is_domain()).unwrap_or(value);
        let text = value.to_ascii_lowercase();
        let is_allowed = |character: char| match subject {
            Subject::Class => character.is_ascii_graphic() && !WILDCARDS.contains(&character),
            _ if subject.is_domain() => character.is_ascii_alphanumeric() || "-_.*?".contains(character),
            _ => character.is_ascii_graphic() && !"\"'".contains(character),
        };
        match text.chars().find(|&character| !is_allowed(character)) {
            _ if text.is_empty() => Err(BadCondition::Empty),
            _ if subject == Subject::App && text != Facts::UNDECIDED && App::from_name(&text).is_none() => {
                Err(BadCondition::UnknownApp)
            }
            Some(character) => Err(BadCondition::Character(character)),
            None if text.len() > MAX_PATTERN_BYTES => Err(BadCondition::TooLong),
            None if subject.is_domain() && text.split('.').any(str::is_empty) => Err(BadCondition::EmptyPart),
            None => {
                let glob = text.contains(WILDCARDS).then(|| WildMatch::new(&text));
                Ok(Self { subject, pattern: Pattern { text: text.into(), glob } })
            }
        }
    }

    pub fn holds(&self, facts: &Facts) -> bool {
        facts.values().any(|(subject, value)| subject == self.subject && self.pattern.matches(value))
    }

    pub(super) fn words(&self) -> (Subject, &str) {
        (self.subject, &self.pattern.text)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}={}", self.subject.name(), self.pattern.text)
    }
}
