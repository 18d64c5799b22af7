//! `switches` and `engines` of `fabric`, and the key `switch` that names them.

use weir_openflow::{Fault, Parsed, quoted};
use wildmatch::WildMatch;

use crate::parse::node::{Entry, number};
use crate::parse::{Node, Reader};
use crate::{EngineMode, MAX_SWITCHES, Member};

const SWITCH_KEYS: &[&str] = &["description", "dpid", "table_size"];
const ENGINE_KEYS: &[&str] = &["description", "dpid", "mode"];
const MAX_TABLE_SIZE: u32 = 1_000_000;

impl<'a> Reader<'a> {
    pub(super) fn members(&mut self, section: &'a Node<'a>, are_engines: bool) -> Parsed<'a, ()> {
        for entry in section.entries(if are_engines { "engines" } else { "switches" })? {
            if self.fabric_mut().members.len() == MAX_SWITCHES {
                return Err(entry.key.fault(format!("there are more than {MAX_SWITCHES} switches and engines")));
            }
            let member = self.attempt(|reader| reader.fabric_member(entry, are_engines)).unwrap_or_default();
            self.fabric_mut().members.push(Member { name: entry.name().into(), place: entry.key.place, ..member });
        }
        Ok(())
    }

    fn fabric_member(&mut self, Entry { key, value }: &'a Entry<'a>, is_engine: bool) -> Parsed<'a, Member> {
        let (what, keys) = if is_engine { ("an engine", ENGINE_KEYS) } else { ("a switch", SWITCH_KEYS) };
        let (name, fields) = (key.name()?, value.fields(what, keys)?);
        fields.check_description()?;
        let written = fields.require("dpid")?;
        let (dpid, others) = (dpid(written.text()?)?, &self.fabric_mut().members);
        if others.iter().any(|other| *other.name == *name) {
            return Err(key.fault(format!("{} is already a switch", quoted(name))));
        }
        if let Some(other) = others.iter().find(|other| other.dpid == dpid) {
            return Err(written.fault(format!("this is already the `dpid` of {}", quoted(&other.name))));
        }
        let modes = [("active", EngineMode::Active), ("passive", EngineMode::Passive)];
        let mode = fields.read("mode", |node| node.choice("mode", &modes))?.unwrap_or(EngineMode::Active);
        let table_size = fields.read("table_size", |node| number(node.text()?, "a size", 2..=MAX_TABLE_SIZE))?;
        Ok(Member { dpid, table_size, engine: is_engine.then_some(mode), ..Member::default() })
    }

    /// The datapath ids of the switches that some names or patterns stand for. Without any, of all.
    pub(in crate::parse) fn switches(&self, names: Option<&'a Node<'a>>) -> Parsed<'a, Vec<u64>> {
        let Some(fabric) = &self.policy.fabric else {
            return names.map_or(Ok(Vec::new()), |node| Err(node.fault("`switch` needs the section `fabric`")));
        };
        let all = fabric.members.iter().filter(|member| member.engine.is_none());
        let Some(names) = names else { return Ok(all.map(|member| member.dpid).collect()) };
        let found = names.each_text(|name| {
            let pattern = WildMatch::new(name);
            let found = Vec::from_iter(all.clone().filter(|one| pattern.matches(&one.name)).map(|one| one.dpid));
            if found.is_empty() {
                let fault = Fault::new(name, format!("unknown switch {}", quoted(name)));
                return Err(fault.help("name it under `fabric`").suggest(all.clone().map(|member| &*member.name)));
            }
            Ok(found)
        })?;
        Ok(found.concat())
    }
}

/// It is always hexadecimal, as `--dpid` and Open vSwitch have it.
fn dpid(text: &str) -> Parsed<'_, u64> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text).replace(':', "");
    let dpid = u64::from_str_radix(&digits, 16).ok().filter(|&dpid| dpid != 0 && !digits.starts_with('+'));
    dpid.ok_or_else(|| Fault::expected(text, "a datapath id of up to 16 hexadecimal digits, other than 0"))
}
