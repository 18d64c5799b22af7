//! One line: its settings, its match, and then its actions.

use weir_engine::security::{Files, Registration};
use weir_engine::{Life, Rule};

use super::actions::{self, ActionParser};
use super::conditions::Conditions;
use super::error::{Fault, Parsed, quoted};
use super::facts::{FactConditions, Sets};
use super::order::Place;
use super::scan::{Item, Items, split};
use super::{unsupported, value};

pub const DEFAULT_PRIORITY: u16 = 32_768;
/// OpenFlow's flags of a flow, from the lowest bit.
pub const FLAGS: [&str; 5] = ["send_flow_rem", "check_overlap", "reset_counts", "no_packet_counts", "no_byte_counts"];
const SETTINGS: [&str; 6] = ["actions", "table", "priority", "cookie", "idle_timeout", "hard_timeout"];

pub struct Parser<'a, 'p, 'files> {
    pub kinds: &'p [Registration],
    pub files: &'p mut Files<'files>,
    learning: &'p weir_facts::Settings,
    conditions: Conditions<'a>,
    sets: Sets<'a>,
}

#[derive(Default)]
struct Settings {
    table: Option<u8>,
    priority: Option<u16>,
    cookie: Option<u64>,
    idle_timeout: Option<u16>,
    hard_timeout: Option<u16>,
    flags: u16,
}

/// Which rules a command is about.
#[derive(Debug)]
pub struct Selection {
    /// None is every table.
    pub table: Option<u8>,
    pub priority: Option<u16>,
    /// A value and a mask.
    pub cookie: (u64, u64),
    /// It has the match, the label, and the priority or the default one.
    pub like: Rule,
}

impl<'a, 'p, 'files> Parser<'a, 'p, 'files> {
    pub fn new(kinds: &'p [Registration], files: &'p mut Files<'files>, learning: &'p weir_facts::Settings) -> Self {
        Self { kinds, files, learning, conditions: Conditions::default(), sets: Sets::default() }
    }

    pub fn rule(&mut self, line: &'a str) -> Parsed<'a, Rule> {
        let mut settings = Settings::default();
        let (rule, actions) = self.head(line, &SETTINGS, |item| settings.add(item))?;
        let Some(actions) = actions else {
            return Err(Fault::new(&line[line.len()..], "the rule has no actions")
                .help("end it with actions=…, on the same line; actions=drop discards"));
        };
        let table = settings.table.unwrap_or(0);
        let mut parser = ActionParser::new(self.kinds, self.files, self.conditions.known, Some(table));
        Ok(Rule {
            table,
            priority: settings.priority.unwrap_or(DEFAULT_PRIORITY),
            cookie: settings.cookie.unwrap_or(0),
            actions: parser.list(Items::of(actions), Place::Rule)?,
            text: line.into(),
            life: Life {
                idle_timeout: settings.idle_timeout.unwrap_or(0),
                hard_timeout: settings.hard_timeout.unwrap_or(0),
                flags: settings.flags,
                ..Life::default()
            },
            ..rule
        })
    }

    pub fn selection(&mut self, text: &'a str) -> Parsed<'a, Selection> {
        let (mut settings, mut cookie) = (Settings::default(), None);
        let (like, actions) = self.head(text, &SETTINGS[1..4], |item| match item.key {
            "table" | "priority" => settings.add(item),
            "cookie" => {
                // How `ovs-ofctl` asks for all bits.
                let written = item.value.strip_suffix("/-1").unwrap_or(item.value);
                let (value, mask) = value::masked(written, 64, |text| value::number(text, 64))?;
                once(&mut cookie, (value as u64, mask as u64), item).map(|()| true)
            }
            _ => Ok(false),
        })?;
        if let Some(actions) = actions {
            return Err(Fault::new(actions, "rules are chosen by their match, not by their actions"));
        }
        let Settings { table, priority, .. } = settings;
        let like = Rule { priority: priority.unwrap_or(DEFAULT_PRIORITY), ..like };
        Ok(Selection { table, priority, cookie: cookie.unwrap_or_default(), like })
    }

    /// A rule with only a match, and the text behind `actions=`. `setting` is false for an item that is none.
    fn head(
        &mut self,
        text: &'a str,
        settings: &[&'static str],
        mut setting: impl FnMut(Item<'a>) -> Parsed<'a, bool>,
    ) -> Parsed<'a, (Rule, Option<&'a str>)> {
        let (mut items, mut facts, shelf) = (Items::of(text), FactConditions::default(), self.files.shelf());
        self.conditions.clear();
        let actions = loop {
            let Some(key) = items.peek() else { break None };
            if matches!(key, "actions" | "action") {
                let rest = items.rest()[key.len()..].trim_ascii_start();
                break Some(rest.strip_prefix('=').ok_or_else(|| Fault::expected(rest, "`=`"))?);
            }
            let item = items.item(key)?;
            if !self.conditions.add(item, shelf)? && !setting(item)? && !facts.add(item)? {
                return Err(unknown_field(key, settings.iter().copied()));
            }
        };
        self.conditions.resolve()?;
        let label = facts.label(self.learning, shelf, &mut self.sets)?;
        Ok((Rule { matches: self.conditions.to_match(), ..Rule::default() }.labelled(label), actions))
    }
}

impl Settings {
    /// False if the item is no setting.
    fn add<'a>(&mut self, item: Item<'a>) -> Parsed<'a, bool> {
        let short = || value::number(item.value, 16).map(|number| number as u16);
        match item.key {
            "table" => once(&mut self.table, value::table(item.value)?, item)?,
            "priority" => once(&mut self.priority, short()?, item)?,
            "cookie" => once(&mut self.cookie, value::number(item.value, 64)? as u64, item)?,
            "idle_timeout" => once(&mut self.idle_timeout, short()?, item)?,
            "hard_timeout" => once(&mut self.hard_timeout, short()?, item)?,
            // The statistics in a dump.
            "duration" | "n_packets" | "n_bytes" | "n_offload_packets" | "n_offload_bytes" | "idle_age"
            | "hard_age" => {}
            // It concerns only a table that evicts rules.
            "importance" => drop(short()?),
            key => match FLAGS.iter().position(|flag| *flag == key) {
                Some(bit) => self.flags |= item.bare().map(|()| 1 << bit)?,
                None => return Ok(false),
            },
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
    if let Some(fault) = unsupported::field(split(key, b'[').0) {
        return fault;
    }
    let fault = Fault::unknown(key, "field", Conditions::words().chain(FactConditions::words()).chain(others));
    match key {
        "group_id" => fault.help("a group's line begins with `group add`"),
        "meter" => fault.help("a meter's line begins with `meter add`, and the action goes behind actions="),
        _ if actions::NAMES.contains(&key) => fault.help("this is an action: put it behind actions="),
        _ => fault,
    }
}
