//! A group: `group_id=N,type=KIND,bucket=…,bucket=…`.

use weir_engine::groups::{Bucket, Group, Kind};
use weir_engine::port;
use weir_engine::security::{Files, Registration};

use super::actions::ActionParser;
use super::error::{Fault, Parsed};
use super::needs::Known;
use super::order::Place;
use super::rule::once;
use super::scan::{Item, Items};
use super::{ports, unsupported, value};
use crate::message::numbers::group;

const KINDS: [(&str, Kind); 5] = [
    ("all", Kind::All),
    ("select", Kind::Select),
    ("indirect", Kind::Indirect),
    ("ff", Kind::FastFailover),
    ("fast_failover", Kind::FastFailover),
];

pub fn id(text: &str) -> Parsed<'_, u32> {
    value::number_up_to(text, group::MAX.into()).map(|id| id as u32)
}

pub fn parse<'a>(text: &'a str, kinds: &[Registration], files: &mut Files) -> Parsed<'a, Group> {
    let (mut items, mut id, mut kind) = (Items::of(text), None, None);
    while let Some(key) = items.peek().filter(|key| *key != "bucket") {
        let item = items.item(key)?;
        match key {
            "group_id" => once(&mut id, self::id(item.value)?, item)?,
            "type" => once(&mut kind, self::kind(item.value)?, item)?,
            _ => {
                let unknown = || Fault::unknown(key, "part of a group", ["group_id", "type", "bucket"]);
                return Err(unsupported::field(key).unwrap_or_else(unknown));
            }
        }
    }
    let id = id.ok_or_else(|| Fault::new(text, "a group needs `group_id=N`, before its buckets"))?;
    let kind = kind.ok_or_else(|| Fault::new(text, "a group needs `type=`, before its buckets"))?;
    let mut buckets = Vec::new();
    while let Some(word) = items.prefix("bucket") {
        buckets.push(bucket(word, &mut items, kind, kinds, files)?);
    }
    if kind == Kind::Indirect && buckets.len() != 1 {
        return Err(Fault::new(text, format!("an indirect group has one bucket, not {}", buckets.len())));
    }
    Ok(Group { id, kind, buckets, since: 0 })
}

fn kind(text: &str) -> Parsed<'_, Kind> {
    let found = KINDS.iter().find(|(name, _)| *name == text).map(|&(_, kind)| kind);
    found.ok_or_else(|| Fault::unknown(text, "type of group", KINDS.map(|(name, _)| name)))
}

/// Takes the items up to the next bucket. `word` began this one.
fn bucket<'a>(
    word: &'a str,
    items: &mut Items<'a>,
    kind: Kind,
    kinds: &[Registration],
    files: &mut Files,
) -> Parsed<'a, Bucket> {
    let (mut weight, mut watch_port, mut watch_group, mut actions) = (None, None, None, Vec::<Item>::new());
    let mut names_actions = false;
    while let Some(key) = items.peek().filter(|key| *key != "bucket") {
        if items.prefix("actions").or_else(|| items.prefix("action")).is_some() {
            names_actions = true;
            continue;
        }
        let item = items.item(key)?;
        match key {
            "weight" if kind != Kind::Select => return Err(Fault::new(key, "only a select group has weights")),
            "weight" => once(&mut weight, value::number(item.value, 16)? as u16, item)?,
            "watch_port" | "watch_group" if matches!(kind, Kind::All | Kind::Indirect) => {
                return Err(Fault::new(key, "only a select or fast failover group watches anything"));
            }
            "watch_port" => match ports::any(item.value, files.shelf())? {
                number @ (1..port::MAX | port::LOCAL | port::ANY) => once(&mut watch_port, number, item)?,
                number => return Err(ports::unsupported(item.value, number)),
            },
            "watch_group" => once(&mut watch_group, id(item.value)?, item)?,
            // Only the commands of OpenFlow 1.5 that change one bucket use it.
            "bucket_id" => drop(id(item.value)?),
            _ => actions.push(item),
        }
    }
    let watch_port = watch_port.filter(|&number| number != port::ANY);
    if kind == Kind::FastFailover && watch_port.is_none() && watch_group.is_none() {
        return Err(Fault::new(word, "a bucket of a fast failover group needs `watch_port` or `watch_group`"));
    }
    if actions.is_empty() && !names_actions {
        return Err(Fault::new(word, "the bucket has no actions").help("actions=drop discards"));
    }
    let mut parser = ActionParser::new(kinds, files, Known::ANYTHING, None);
    let actions = parser.list(actions.into_iter().map(Ok), Place::Bucket)?;
    Ok(Bucket { weight: weight.unwrap_or((kind == Kind::Select).into()), watch_port, watch_group, actions })
}
