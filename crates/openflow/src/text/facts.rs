//! Conditions on what is known of a packet's connection: its application, its host name, its class, and its ends' names.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use weir_engine::security::Shelf;
use weir_facts::{App, BadCondition, Condition, Facts, Label, Membership, Set, Settings, Source, Subject};

use super::error::{Fault, Parsed, quoted};
use super::scan::Item;

/// More than anyone needs.
const MAX_CONDITIONS: usize = 32;

/// The sets of a file by their text, so that rules share them.
pub type Sets<'a> = HashMap<(Subject, &'a str), Arc<Set>>;

/// `any(…)` or `none(…)`, not yet read.
struct List<'a> {
    item: Item<'a>,
    subject: Subject,
    members: &'a str,
    is_negated: bool,
}

#[derive(Default)]
pub struct FactConditions<'a> {
    single: Vec<(Item<'a>, Condition)>,
    lists: Vec<List<'a>>,
}

impl<'a> FactConditions<'a> {
    pub fn words() -> impl Iterator<Item = &'static str> {
        Subject::ALL.into_iter().map(Subject::name)
    }

    /// False if the item is no such condition.
    pub fn add(&mut self, item: Item<'a>) -> Parsed<'a, bool> {
        let Some(subject) = Subject::from_name(item.key) else { return Ok(false) };
        if self.single.len() + self.lists.len() == MAX_CONDITIONS {
            return Err(Fault::new(item.whole, format!("there are more than {MAX_CONDITIONS} conditions on facts")));
        }
        if let Some((word @ ("any" | "none"), members)) =
            item.value.strip_suffix(')').and_then(|text| text.split_once('('))
        {
            self.lists.push(List { item, subject, members, is_negated: word == "none" });
            return Ok(true);
        }
        let condition = read(subject, item.value)?;
        let is_sole = |one: &Condition| one.subject == subject && !subject.is_plural() && one.pattern.is_literal();
        let clashes = |other: &Condition| is_sole(&condition) && is_sole(other) && *other != condition;
        if let Some((earlier, _)) = self.single.iter().find(|(_, other)| clashes(other)) {
            let message = format!("{} conflicts with {}", quoted(item.whole), quoted(earlier.whole));
            return Err(Fault::new(item.whole, message)
                .help(format!("all conditions must hold: write a rule for each, or {}=any(…)", item.key)));
        }
        self.single.push((item, condition));
        Ok(true)
    }

    /// Refuses a condition on something that these settings would never learn.
    pub fn label(self, settings: &Settings, shelf: &dyn Shelf, sets: &mut Sets<'a>) -> Parsed<'a, Option<Label>> {
        let settings = (!shelf.is_remote()).then_some(settings);
        for (item, condition) in &self.single {
            ensure_learned(*item, condition, settings)?;
        }
        let mut memberships = Vec::new();
        for list in &self.lists {
            let set = match sets.entry((list.subject, list.members)) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(place) => place.insert(Arc::new(list.read(settings)?)).clone(),
            };
            memberships.push(Membership { set, is_negated: list.is_negated });
        }
        Ok(Label::with_sets(self.single.into_iter().map(|(_, condition)| condition).collect(), memberships))
    }

    /// As the facts of one connection.
    pub fn values(self) -> Parsed<'a, Vec<Condition>> {
        if let Some(list) = self.lists.first() {
            return Err(Fault::new(list.item.value, "a connection has a name here, not a set"));
        }
        match self.single.iter().find(|(_, condition)| !condition.pattern.is_literal()) {
            Some((item, _)) => Err(Fault::new(item.value, "a connection has a name here, not a pattern")),
            None => Ok(self.single.into_iter().map(|(_, condition)| condition).collect()),
        }
    }
}

impl<'a> List<'a> {
    fn read(&self, settings: Option<&Settings>) -> Parsed<'a, Set> {
        let mut patterns = Vec::new();
        for value in self.members.split(',').map(str::trim_ascii) {
            let condition = read(self.subject, value)?;
            ensure_learned(Item { value, ..self.item }, &condition, settings)?;
            patterns.push(condition.pattern);
        }
        Ok(Set::new(self.subject, patterns))
    }
}

fn read(subject: Subject, value: &str) -> Parsed<'_, Condition> {
    Condition::new(subject, value).map_err(|error| refusal(value, error))
}

fn ensure_learned<'a>(
    item: Item<'a>,
    Condition { subject, pattern }: &Condition,
    settings: Option<&Settings>,
) -> Parsed<'a, ()> {
    let Some(settings) = settings else { return Ok(()) };
    let never = |why: &str| Fault::new(item.whole, format!("this matches nothing: {why}"));
    let classes = || settings.classes.names().map(|name| &**name);
    Err(match subject {
        Subject::Class if settings.classes.is_empty() => {
            never("no class is defined").help("name a file of classes with --classes FILE")
        }
        Subject::Class if classes().all(|name| name != pattern.as_str()) => {
            Fault::unknown(item.value, "class", classes())
        }
        Subject::Name(_, Source::Dns) if settings.resolvers.is_empty() => {
            never("no DNS server is trusted").help("name one with --resolver ADDRESS")
        }
        Subject::Name(_, Source::Dhcp) if settings.dhcp_ports.is_empty() => {
            never("no DHCP server is trusted").help("name the port that leads to one with --dhcp-port N")
        }
        _ => return Ok(()),
    })
}

pub fn refusal(value: &str, error: BadCondition) -> Box<Fault<'_>> {
    let fault = Fault::new(value, error.to_string());
    match error {
        BadCondition::UnknownApp => {
            let known = App::ALL.iter().map(|app| app.name()).chain([Facts::UNDECIDED]);
            let unknown = Fault::unknown(value, "application", known);
            match &*value.to_ascii_lowercase() {
                "https" | "ssl" => unknown.help("did you mean `tls`?"),
                _ => unknown,
            }
        }
        BadCondition::Character('/' | ':') => fault.help("write the name alone, without a scheme, a port or a path"),
        BadCondition::Character('"' | '\'') => fault.help("write no quotes; ? stands for any one character"),
        BadCondition::Character(character) if !character.is_ascii() => {
            fault.help("write an international domain name in its xn-- form")
        }
        BadCondition::EmptyPart => fault.help("*.example.org matches every name below example.org"),
        _ => fault,
    }
}
