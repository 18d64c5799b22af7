//! The names of groups and services. A definition is read when it is first needed, so their order does not matter.

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;
use weir_facts::End;
use weir_openflow::{Fault, Parsed, quoted};

use super::node::Entry;
use super::{Node, Reader};
use crate::{Condition, Definition};

const MAX_NAMES_DEEP: usize = 16;
/// The parts of a condition, with each name replaced by what it stands for. That is what judging it may cost.
const MAX_PARTS: usize = 100_000;
const MAX_PARTS_IN_RULES: usize = 20_000_000;

/// What a name is read as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sense {
    Group(End),
    Service,
}

#[derive(Default)]
pub struct Definitions<'a> {
    groups: Table<'a>,
    services: Table<'a>,
    /// Those that are being read, the outermost first.
    open: Vec<(Sense, &'a str)>,
    /// By the address of a definition's condition.
    extents: HashMap<*const Condition, Extent>,
    parts_in_rules: usize,
}

type Table<'a> = IndexMap<&'a str, Declared<'a>, foldhash::fast::RandomState>;

struct Declared<'a> {
    name: Arc<str>,
    entry: &'a Entry<'a>,
    /// For the client or as a service, and for the server.
    conditions: [Option<Arc<Condition>>; 2],
    is_used: bool,
}

#[derive(Clone, Copy, Default)]
struct Extent {
    parts: usize,
    names_deep: usize,
}

impl<'a> Definitions<'a> {
    fn table(&mut self, sense: Sense) -> &mut Table<'a> {
        if sense == Sense::Service { &mut self.services } else { &mut self.groups }
    }

    pub fn declare(&mut self, sense: Sense, entry: &'a Entry<'a>) {
        let declared = Declared { name: entry.name().into(), entry, conditions: [None, None], is_used: false };
        self.table(sense).insert(entry.name(), declared);
    }

    pub fn is_group(&self, name: &str) -> bool {
        self.groups.contains_key(name)
    }

    pub fn group_names(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().copied()
    }

    pub fn service_names(&self) -> impl Iterator<Item = &str> {
        self.services.keys().copied()
    }

    /// Refuses a condition of a rule that would cost too much to judge.
    pub fn admit(&mut self, condition: &Condition, node: &Node<'a>) -> Parsed<'a, ()> {
        let had_room = self.parts_in_rules <= MAX_PARTS_IN_RULES;
        self.parts_in_rules += self.bounded(condition, node)?.parts;
        if had_room && self.parts_in_rules > MAX_PARTS_IN_RULES {
            return Err(too_large(node, format!("the rules have more than {MAX_PARTS_IN_RULES} parts")));
        }
        Ok(())
    }

    fn bounded(&self, condition: &Condition, node: &Node<'a>) -> Parsed<'a, Extent> {
        match self.extent(condition) {
            Extent { names_deep, .. } if names_deep > MAX_NAMES_DEEP => Err(too_deep(node.at)),
            Extent { parts, .. } if parts > MAX_PARTS => {
                Err(too_large(node, format!("this has more than {MAX_PARTS} parts")))
            }
            extent => Ok(extent),
        }
    }

    fn extent(&self, condition: &Condition) -> Extent {
        let inner = match condition {
            Condition::All(parts) | Condition::Any(parts) => {
                parts.iter().map(|part| self.extent(part)).fold(Extent::default(), |sum, part| Extent {
                    parts: sum.parts + part.parts,
                    names_deep: sum.names_deep.max(part.names_deep),
                })
            }
            Condition::Not(inner) => self.extent(inner),
            Condition::Named(_, inner) => {
                let inner = self.extents.get(&Arc::as_ptr(inner)).copied().unwrap_or_else(|| self.extent(inner));
                Extent { names_deep: inner.names_deep + 1, ..inner }
            }
            Condition::Is(_) => Extent::default(),
        };
        Extent { parts: inner.parts + 1, ..inner }
    }
}

impl<'a> Reader<'a> {
    /// None if nothing has that name.
    pub(super) fn named(&mut self, sense: Sense, name: &'a str) -> Parsed<'a, Option<Condition>> {
        let Some((at, _, declared)) = self.definitions.table(sense).get_full_mut(name) else { return Ok(None) };
        declared.is_used = true;
        let shared = declared.name.clone();
        Ok(Some(Condition::Named(shared, self.define(sense, at, name)?)))
    }

    /// One that is refused stands for nothing from then on.
    fn define(&mut self, sense: Sense, at: usize, mention: &'a str) -> Parsed<'a, Arc<Condition>> {
        let slot = usize::from(sense == Sense::Group(End::Server));
        let Declared { entry, conditions, .. } = &self.definitions.table(sense)[at];
        if let Some(condition) = &conditions[slot] {
            return Ok(condition.clone());
        }
        let (entry, open) = (*entry, &mut self.definitions.open);
        if let Some(start) = open.iter().position(|&one| one == (sense, mention)) {
            let circle: Vec<&str> = open[start..].iter().map(|&(_, name)| name).chain([mention]).collect();
            let fault = Fault::new(mention, format!("{} is defined by itself", quoted(mention)));
            return Err(fault.help(format!("the circle is {}", circle.join(" > "))));
        }
        if open.len() == MAX_NAMES_DEEP {
            return Err(too_deep(mention));
        }
        open.push((sense, mention));
        let read = self.attempt(|reader| {
            let condition = match sense {
                Sense::Group(end) => reader.group(&entry.value, end)?,
                Sense::Service => reader.services(&entry.value)?,
            };
            Ok((reader.definitions.bounded(&condition, &entry.key)?, condition))
        });
        self.definitions.open.pop();
        let (extent, condition) = read.unwrap_or((Extent::default(), Condition::Any(Vec::new())));
        let condition = Arc::new(condition);
        self.definitions.extents.insert(Arc::as_ptr(&condition), extent);
        self.definitions.table(sense)[at].conditions[slot] = Some(condition.clone());
        Ok(condition)
    }

    pub(super) fn define_all(&mut self) {
        for sense in [Sense::Group(End::Client), Sense::Service] {
            for at in 0..self.definitions.table(sense).len() {
                let name = self.definitions.table(sense)[at].entry.name();
                self.attempt(|reader| reader.define(sense, at, name));
            }
        }
    }

    pub(super) fn publish_definitions(&mut self) {
        let publish = |table: &mut Table| {
            let definition = |Declared { name, entry, conditions: [condition, _], is_used }| {
                Some(Definition { name, place: entry.key.place, condition: condition?, is_used })
            };
            std::mem::take(table).into_values().filter_map(definition).collect()
        };
        self.policy.groups = publish(&mut self.definitions.groups);
        self.policy.services = publish(&mut self.definitions.services);
    }
}

fn too_deep(at: &str) -> Box<Fault<'_>> {
    Fault::new(at, format!("names are defined by other names more than {MAX_NAMES_DEEP} deep"))
}

fn too_large<'a>(node: &Node<'a>, what: String) -> Box<Fault<'a>> {
    node.fault(format!("{what}, with every group and service written out"))
        .help("a list of addresses is one part, however long it is")
}

pub fn all_of(parts: Vec<Condition>) -> Condition {
    <[_; 1]>::try_from(parts).map_or_else(Condition::All, |[only]| only)
}

pub fn any_of(parts: Vec<Condition>) -> Condition {
    <[_; 1]>::try_from(parts).map_or_else(Condition::Any, |[only]| only)
}

pub fn not(condition: Condition) -> Condition {
    Condition::Not(Box::new(condition))
}
