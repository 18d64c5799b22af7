//! Conditions on what is known of a packet's connection: its application, its host name, its class, and its ends' names.

use weir_facts::{App, BadCondition, Condition, Facts, Label, Settings, Source, Subject};

use super::error::{Fault, Parsed, quoted};
use super::scan::Item;

/// More than anyone needs.
const MAX_CONDITIONS: usize = 32;

#[derive(Default)]
pub struct FactConditions<'a>(Vec<(Item<'a>, Condition)>);

impl<'a> FactConditions<'a> {
    pub fn words() -> impl Iterator<Item = &'static str> {
        Subject::ALL.into_iter().map(Subject::name)
    }

    /// False if the item is no such condition.
    pub fn add(&mut self, item: Item<'a>) -> Parsed<'a, bool> {
        let Some(subject) = Subject::from_name(item.key) else { return Ok(false) };
        let condition = Condition::new(subject, item.value).map_err(|error| refusal(item.value, error))?;
        let clashes = |other: &Condition| subject != Subject::Class && other.subject == subject && *other != condition;
        if let Some((earlier, _)) = self.0.iter().find(|(_, other)| clashes(other)) {
            let message = format!("{} conflicts with {}", quoted(item.whole), quoted(earlier.whole));
            return Err(Fault::new(item.whole, message).help("all conditions must hold: write a rule for each"));
        }
        if self.0.len() == MAX_CONDITIONS {
            return Err(Fault::new(item.whole, format!("there are more than {MAX_CONDITIONS} conditions on facts")));
        }
        self.0.push((item, condition));
        Ok(true)
    }

    /// Refuses a condition on something that these settings would never learn.
    pub fn label(self, settings: &Settings) -> Parsed<'a, Option<Label>> {
        for (item, Condition { subject, pattern }) in &self.0 {
            let never = |why: &str| Fault::new(item.whole, format!("this matches nothing: {why}"));
            let classes = || settings.classes.names().map(|name| &**name);
            return Err(match subject {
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
                _ => continue,
            });
        }
        Ok(Label::new(self.0.into_iter().map(|(_, condition)| condition).collect()))
    }

    /// As the facts of one connection.
    pub fn values(self) -> Parsed<'a, Vec<Condition>> {
        match self.0.iter().find(|(_, condition)| !condition.pattern.is_literal()) {
            Some((item, _)) => Err(Fault::new(item.value, "a connection has a name here, not a pattern")),
            None => Ok(self.0.into_iter().map(|(_, condition)| condition).collect()),
        }
    }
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
