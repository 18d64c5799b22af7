//! One line: its settings, its match, and then its actions.

use weir_engine::Rule;
use weir_engine::security::{Files, Registration};

use super::actions::ActionParser;
use super::conditions::Conditions;
use super::error::{Fault, Parsed, quoted};
use super::facts::{FactConditions, Sets};
use super::names::Name;
use super::scan::{Item, Items, split};
use super::{actions, unsupported, value};

const DEFAULT_PRIORITY: u16 = 32_768;
const SETTINGS: [&str; 6] = ["actions", "table", "priority", "cookie", "idle_timeout", "hard_timeout"];

pub struct Parser<'a, 'p, 'files> {
    kinds: &'p [Registration],
    files: &'p mut Files<'files>,
    learning: &'p weir_facts::Settings,
    conditions: Conditions<'a>,
    sets: Sets<'a>,
}

#[derive(Default)]
struct Settings {
    table: Option<u8>,
    priority: Option<u16>,
    cookie: Option<u64>,
}

impl<'a, 'p, 'files> Parser<'a, 'p, 'files> {
    pub fn new(kinds: &'p [Registration], files: &'p mut Files<'files>, learning: &'p weir_facts::Settings) -> Self {
        Self { kinds, files, learning, conditions: Conditions::default(), sets: Sets::default() }
    }

    pub fn rule(&mut self, line: &'a str) -> Parsed<'a, Rule> {
        let line = line.strip_prefix("add").filter(|rest| rest.starts_with([' ', '\t'])).map_or(line, str::trim_ascii);
        let (mut items, mut settings, mut facts) = (Items::of(line), Settings::default(), FactConditions::default());
        self.conditions.clear();
        let actions = loop {
            let Some(key) = items.peek() else {
                return Err(Fault::new(&line[line.len()..], "the rule has no actions")
                    .help("end it with actions=…, on the same line; actions=drop discards"));
            };
            if matches!(key, "actions" | "action") {
                let rest = items.rest()[key.len()..].trim_ascii_start();
                break rest.strip_prefix('=').ok_or_else(|| Fault::expected(rest, "`=`"))?;
            }
            let item = items.item(key)?;
            if !self.conditions.add(item)? && !settings.add(item)? && !facts.add(item)? {
                return Err(unknown_field(key, SETTINGS));
            }
        };
        self.conditions.resolve()?;
        let label = facts.label(self.learning, &mut self.sets)?;
        let table = settings.table.unwrap_or(0);
        let parser = ActionParser { kinds: self.kinds, files: self.files, known: self.conditions.known, table };
        Ok(Rule {
            table,
            priority: settings.priority.unwrap_or(DEFAULT_PRIORITY),
            cookie: settings.cookie.unwrap_or(0),
            matches: self.conditions.to_match(),
            actions: parser.list(actions)?,
            text: line.into(),
            ..Rule::default()
        }
        .labelled(label))
    }
}

impl Settings {
    /// False if the item is no setting.
    fn add<'a>(&mut self, item: Item<'a>) -> Parsed<'a, bool> {
        match item.key {
            "table" => once(&mut self.table, value::table(item.value)?, item)?,
            "priority" => once(&mut self.priority, value::number(item.value, 16)? as u16, item)?,
            "cookie" => once(&mut self.cookie, value::number(item.value, 64)? as u64, item)?,
            "idle_timeout" | "hard_timeout" if value::number(item.value, 16)? != 0 => {
                let message = format!("{} is not supported: weir's rules do not expire", quoted(item.key));
                return Err(Fault::new(item.whole, message));
            }
            "idle_timeout" | "hard_timeout" => {}
            // The statistics in a dump.
            "duration" | "n_packets" | "n_bytes" | "n_offload_packets" | "n_offload_bytes" | "idle_age"
            | "hard_age" => {}
            // These concern only a controller, or a table that evicts rules.
            "send_flow_rem" | "reset_counts" | "no_packet_counts" | "no_byte_counts" => item.bare()?,
            "importance" => drop(value::number(item.value, 16)?),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// Fills a setting, unless it already has another value.
pub fn once<'a, T: PartialEq>(setting: &mut Option<T>, value: T, item: Item<'a>) -> Parsed<'a, ()> {
    if setting.as_ref().is_some_and(|earlier| *earlier != value) {
        return Err(Fault::new(item.whole, format!("{} is given twice", quoted(item.key))));
    }
    *setting = Some(value);
    Ok(())
}

/// `others` are the words besides conditions that could stand here.
#[cold]
pub fn unknown_field<'a>(key: &'a str, others: impl IntoIterator<Item = &'static str>) -> Box<Fault<'a>> {
    let (name, bits) = split(key, b'[');
    if bits.is_some() && Name::find_in_action(name).is_some() {
        return Fault::new(key, "bit ranges are not supported in a match").help("write field=value/mask");
    }
    if let Some(fault) = unsupported::field(name) {
        return fault;
    }
    let fault = Fault::unknown(key, "field", Conditions::words().chain(FactConditions::words()).chain(others));
    if actions::NAMES.contains(&key) { fault.help("this is an action: put it behind actions=") } else { fault }
}
