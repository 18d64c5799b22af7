//! The actions of a rule.

use std::borrow::Cow;

use weir_engine::security::{Files, Parameters, Registration};
use weir_engine::{Action, Normal, Zone, port};
use weir_wire::Field;
use weir_wire::numbers::{VLAN_PRESENT, ether};

use super::assignment::Assignment;
use super::error::{Fault, Parsed, quoted};
use super::names::Name;
use super::needs::Known;
use super::rule::once;
use super::scan::{Item, Items, split};
use super::{ct, neighbours, unsupported, value};

const MAX_ACTIONS: usize = 1024;

/// The actions that are offered as suggestions.
pub const NAMES: &[&str] = &[
    "output",
    "drop",
    "normal",
    "flood",
    "all",
    "local",
    "in_port",
    "goto_table",
    "resubmit",
    "ct",
    "ct_clear",
    "sec_quarantine",
    "learn_neighbour",
    "answer_neighbour",
    "next_hop",
    "set_field",
    "load",
    "write_metadata",
    "push_vlan",
    "pop_vlan",
    "strip_vlan",
    "push_mpls",
    "pop_mpls",
    "dec_ttl",
    "dec_mpls_ttl",
    "mod_dl_src",
    "mod_dl_dst",
    "mod_nw_src",
    "mod_nw_dst",
    "mod_tp_src",
    "mod_tp_dst",
    "mod_vlan_vid",
    "mod_vlan_pcp",
    "mod_nw_tos",
    "verdict",
    "clock",
    "reject",
];

pub struct ActionParser<'p, 'files> {
    pub kinds: &'p [Registration],
    pub files: &'p mut Files<'files>,
    /// Follows the packet through the actions.
    pub known: Known,
    pub table: u8,
}

impl ActionParser<'_, '_> {
    pub fn list(mut self, text: &str) -> Parsed<'_, Vec<Action>> {
        // Most rules have one action, and there may be a million rules.
        let mut actions = Vec::with_capacity(1);
        let mut previous: Option<(Cow<str>, &str)> = None;
        for item in Items::of(text) {
            let item = item?;
            let is_lowercase = !item.key.bytes().any(|byte| byte.is_ascii_uppercase());
            let name = if is_lowercase { Cow::Borrowed(item.key) } else { Cow::Owned(item.key.to_ascii_lowercase()) };
            if actions.len() == MAX_ACTIONS {
                return Err(Fault::new(item.whole, format!("the rule has more than {MAX_ACTIONS} actions")));
            }
            if name == "verdict" && actions.iter().any(|action| matches!(action, Action::Verdict(_))) {
                return Err(Fault::new(item.whole, "the rule has a verdict already"));
            }
            if name == "drop" {
                item.bare()?;
            } else {
                actions.push(self.action(&name, item)?);
            }
            if let Some((before, written)) = &previous {
                check_order((before, written), (&name, item.key))?;
            }
            previous = Some((name, item.key));
        }
        Ok(actions)
    }

    fn action<'a>(&mut self, name: &str, item: Item<'a>) -> Parsed<'a, Action> {
        let text = item.value;
        let action = match name {
            "output" if text.contains("max_len") => {
                return Err(Fault::new(item.whole, "`max_len` is not supported: weir does not truncate packets"));
            }
            "output" => Action::Output(value::egress_port(text)?),
            "normal" if !text.trim_ascii().is_empty() => normal(item)?,
            "clock" => clock(item, self.files)?,
            "reject" => item.bare().map(|()| Action::Reject)?,
            "normal" | "flood" | "all" | "local" | "in_port" => output(item)?,
            _ if value::is_decimal(name) => output(item)?,
            "goto_table" => self.goto_table(text)?,
            "resubmit" => resubmit(item)?,
            "ct" => Action::Ct(Box::new(ct::parse(item, &self.known)?)),
            "ct_clear" => item.bare().map(|()| Action::CtClear)?,
            "sec_quarantine" if text.trim_ascii().is_empty() => Action::Quarantine,
            "sec_quarantine" => return Err(Fault::new(text, "sec_quarantine has no parameters")),
            "learn_neighbour" | "answer_neighbour" | "next_hop" => Action::Discovery(neighbours::parse(name, item)?),
            "set_field" => Assignment::set_field(text)?.action(&self.known)?,
            "load" => Assignment::load(text)?.action(&self.known)?,
            "push_vlan" => Action::PushVlan(eth_type(text, [ether::VLAN, ether::SERVICE_VLAN])?),
            "pop_vlan" | "strip_vlan" => item.bare().map(|()| Action::PopVlan)?,
            "push_mpls" => Action::PushMpls(eth_type(text, [ether::MPLS, ether::MPLS_MULTICAST])?),
            "pop_mpls" => Action::PopMpls(value::number(text, 16)? as u16),
            "dec_ttl" if !text.is_empty() => {
                return Err(Fault::new(text, "controller identifiers are not supported: weir has no controller"));
            }
            "dec_ttl" => Action::DecTtl,
            "verdict" => Action::Verdict(super::verdict::parse(item)?),
            "dec_mpls_ttl" => item.bare().map(|()| Action::DecMplsTtl)?,
            _ => match (modified_field(name), self.kinds.iter().find(|kind| kind.name == name)) {
                (Some(field), _) => modify(field, text)?,
                (_, Some(kind)) => security(kind, item, self.files)?,
                _ => return Err(self.unknown(item.key)),
            },
        };
        match action {
            Action::PushVlan(_) => self.known.tags += 1,
            Action::PopVlan => self.known.tags = self.known.tags.saturating_sub(1),
            Action::PushMpls(kind) | Action::PopMpls(kind) => (self.known.eth_type, self.known.protocol) = (kind, 0),
            Action::Set { field: Field::VlanTci, value, mask } if mask as u16 & VLAN_PRESENT != 0 => {
                self.known.learn(Field::VlanTci, value, mask);
            }
            _ => {}
        }
        Ok(action)
    }

    fn goto_table<'a>(&self, text: &'a str) -> Parsed<'a, Action> {
        match value::table(text)? {
            next if next > self.table => Ok(Action::Resubmit(next)),
            next => Err(Fault::new(
                text,
                format!("`goto_table` goes only forward, and this rule is in table {}", self.table),
            )
            .help(format!("resubmit(,{next}) can go to any table"))),
        }
    }

    #[cold]
    fn unknown<'a>(&self, key: &'a str) -> Box<Fault<'a>> {
        unsupported::action(key).unwrap_or_else(|| {
            let fault =
                Fault::unknown(key, "action", NAMES.iter().copied().chain(self.kinds.iter().map(|kind| kind.name)));
            match key {
                "nat" => fault.help("write it inside ct(), as in ct(commit,nat(src=192.0.2.1))"),
                "accept" | "allow" | "permit" | "pass" => fault.help("say where it goes: `normal`, or `output:N`"),
                "deny" | "block" => fault.help("write `drop`"),
                "priority" | "table" | "cookie" => fault.help("put it before actions="),
                _ if Name::find(key).is_some() => {
                    fault.help(format!("put it before actions=, or use set_field:…->{key}"))
                }
                _ => fault,
            }
        })
    }
}

/// Each argument is an action's name in lower case, and as it was written.
fn check_order<'a>(first: (&str, &'a str), second: (&str, &'a str)) -> Parsed<'a, ()> {
    let alone =
        |at| Fault::new(at, "`drop` must be the only action").help("a packet that no action sends on is dropped");
    match (first.0, second.0) {
        ("drop", _) => Err(alone(first.1)),
        (_, "drop") => Err(alone(second.1)),
        ("write_metadata", "goto_table") => Ok(()),
        ("write_metadata", _) => Err(Fault::new(second.1, "only `goto_table` may follow `write_metadata`")
            .help("set_field:…->metadata may stand anywhere")),
        ("goto_table", _) => {
            Err(Fault::new(second.1, "no action may follow `goto_table`")
                .help("resubmit(,N) returns for further actions"))
        }
        _ => Ok(()),
    }
}

fn output(item: Item<'_>) -> Parsed<'_, Action> {
    item.bare()?;
    Ok(Action::Output(value::egress_port(item.key)?))
}

fn normal(action: Item<'_>) -> Parsed<'_, Action> {
    let (mut table, mut domain) = (None, None);
    for item in Items::of(action.value) {
        let item = item?;
        match item.key {
            "table" => once(&mut table, value::table(item.value)?, item)?,
            "domain" => once(&mut domain, value::number(item.value, 16)? as u16, item)?,
            other => return Err(Fault::unknown(other, "argument", ["table", "domain"])),
        }
    }
    let table = table.ok_or_else(|| Fault::expected(action.whole, "normal(table=N)"))?;
    Ok(Action::Normal(Normal { table, domain: domain.unwrap_or(0) }))
}

fn clock<'a>(action: Item<'a>, files: &mut Files) -> Parsed<'a, Action> {
    let mut name = None;
    for item in Items::of(action.value) {
        let item = item?;
        match item.key {
            "zone" if item.value.is_empty() => return Err(Fault::expected(item.whole, "zone=NAME")),
            "zone" => once(&mut name, item.value, item)?,
            other => return Err(Fault::unknown(other, "argument", ["zone"])),
        }
    }
    Zone::load(name, files).map(Action::Clock).map_err(|message| Fault::new(name.unwrap_or(action.whole), message))
}

fn resubmit(item: Item<'_>) -> Parsed<'_, Action> {
    let (in_port, table) = split(item.value, b',');
    let in_port = in_port.trim_ascii();
    if !in_port.is_empty() && value::reserved_port(in_port) != Some(port::IN_PORT) {
        let fault = Fault::new(in_port, "`resubmit` with a port is not supported");
        return Err(fault.help("write resubmit(,TABLE), with a comma before the table"));
    }
    match split(table.ok_or_else(|| Fault::expected(item.whole, "resubmit(,TABLE)"))?, b',') {
        (table, None) => Ok(Action::Resubmit(value::table(table.trim_ascii())?)),
        (_, Some(flag)) => Err(Fault::new(flag, format!("`resubmit` with {} is not supported", quoted(flag)))),
    }
}

fn eth_type(text: &str, allowed: [u16; 2]) -> Parsed<'_, u16> {
    let kind = value::number(text, 16).ok().map(|kind| kind as u16).filter(|kind| allowed.contains(kind));
    kind.ok_or_else(|| Fault::expected(text, &format!("{:#x} or {:#x}", allowed[0], allowed[1])))
}

/// The actions that set one field. They have no prerequisites, and leave a packet without that field as it is.
fn modified_field(action: &str) -> Option<Name> {
    Name::find(match action {
        "mod_vlan_vid" | "set_vlan_vid" => "dl_vlan",
        "mod_vlan_pcp" | "set_vlan_pcp" => "dl_vlan_pcp",
        "mod_dl_src" | "mod_dl_dst" | "mod_nw_src" | "mod_nw_dst" | "mod_tp_src" | "mod_tp_dst" => &action[4..],
        "mod_nw_tos" | "mod_nw_ecn" | "mod_nw_ttl" | "set_nw_ttl" => &action[4..],
        "set_mpls_label" | "set_mpls_tc" | "set_mpls_ttl" => &action[4..],
        "write_metadata" => "metadata",
        _ => return None,
    })
}

fn modify(name: Name, text: &str) -> Parsed<'_, Action> {
    if let (false, (_, Some(mask))) = (name.field == Field::Metadata, split(text, b'/')) {
        return Err(Fault::new(mask, "this action takes no mask").help("set_field:value/mask->field does"));
    }
    let (value, mask) = name.read(text)?;
    if name.field == Field::VlanTci && value == 0 {
        return Err(Fault::expected(text, "a VLAN from 0 to 4095").help("strip_vlan removes the tag"));
    }
    Ok(Action::Set { field: name.field, value, mask })
}

/// Only commas part the parameters, so that a path may have blanks.
fn security<'a>(kind: &Registration, item: Item<'a>, files: &mut Files) -> Parsed<'a, Action> {
    let mut parameters = Vec::new();
    for parameter in item.value.split(',').map(str::trim_ascii).filter(|parameter| !parameter.is_empty()) {
        let (name, value) = split(parameter, b'=');
        let name = name.trim_ascii();
        if !kind.parameters().any(|known| known == name) {
            let fault = Fault::new(name, format!("{} has no parameter {}", kind.name, quoted(name)));
            return Err(fault.suggest(kind.parameters()));
        }
        parameters
            .push((name, value.ok_or_else(|| Fault::expected(parameter, &format!("{name}=VALUE")))?.trim_ascii()));
    }
    kind.action(&Parameters(&parameters), files).map(Action::Security).map_err(|error| {
        let blamed = parameters.iter().rfind(|(name, _)| error.parameter.as_deref() == Some(name));
        Fault::new(blamed.map_or(item.whole, |(_, value)| value), error.message)
    })
}
