//! The actions of a rule.

use std::borrow::Cow;

use weir_engine::security::{Files, Parameters, Registration};
use weir_engine::{Action, Normal, Zone};
use weir_wire::Field;
use weir_wire::numbers::ether;

use super::assignment::Assignment;
use super::error::{Fault, Parsed, quoted};
use super::names::Name;
use super::needs::Known;
use super::order::{self, Place};
use super::rule::once;
use super::scan::{Item, Items, split};
use super::slice::{self, Bits};
use super::{ct, groups, learn, links, meters, neighbours, router, sending, unsupported, value};

/// Those within others count too.
pub const MAX_ACTIONS: usize = 1024;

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
    "ct_end",
    "choose_link",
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
    "route",
    "tcp_option",
    "answer_echo",
    "controller",
    "group",
    "meter",
    "write_actions",
    "clear_actions",
    "set_queue",
    "pop_queue",
    "enqueue",
    "set_chain",
    "move",
    "push",
    "pop",
    "clone",
    "exit",
    "note",
    "learn",
    "fin_timeout",
    "conjunction",
    "set_tunnel",
    "push_pbb",
    "pop_pbb",
    "copy_ttl_in",
    "copy_ttl_out",
];

pub struct ActionParser<'p, 'files> {
    kinds: &'p [Registration],
    files: &'p mut Files<'files>,
    /// Follows the packet through the actions.
    known: Known,
    /// That of the rule, if there is one.
    table: Option<u8>,
    count: usize,
}

impl<'p, 'files> ActionParser<'p, 'files> {
    pub fn new(kinds: &'p [Registration], files: &'p mut Files<'files>, known: Known, table: Option<u8>) -> Self {
        Self { kinds, files, known, table, count: 0 }
    }

    pub fn list<'a>(
        &mut self,
        items: impl Iterator<Item = Parsed<'a, Item<'a>>>,
        place: Place,
    ) -> Parsed<'a, Vec<Action>> {
        // Most rules have one action, and there may be a million rules.
        let mut actions = Vec::with_capacity(1);
        let mut previous: Option<(Cow<str>, &str)> = None;
        for item in items {
            let item = item?;
            let is_lowercase = !item.key.bytes().any(|byte| byte.is_ascii_uppercase());
            let name = if is_lowercase { Cow::Borrowed(item.key) } else { Cow::Owned(item.key.to_ascii_lowercase()) };
            self.count += 1;
            if self.count > MAX_ACTIONS {
                return Err(Fault::new(item.whole, format!("there are more than {MAX_ACTIONS} actions")));
            }
            let start = actions.len();
            match &*name {
                "drop" => item.bare()?,
                "enqueue" => actions.extend(sending::enqueue(item, self.files.shelf())?),
                _ => actions.push(self.action(&name, item)?),
            }
            for at in start..actions.len() {
                place.admit(&name, item, &actions[at])?;
                order::check_company(&actions[..at], &actions[at], item)?;
                self.known.follow(&actions[at]);
            }
            if let Some((before, written)) = &previous {
                order::check((before, written), (&name, item.key))?;
            }
            previous = Some((name, item.key));
        }
        Ok(actions)
    }

    /// Actions whose changes to the packet those after them do not see.
    fn nested<'a>(&mut self, item: Item<'a>, place: Place) -> Parsed<'a, Box<[Action]>> {
        let known = self.known;
        let actions = self.list(Items::of(item.value), place)?;
        self.known = known;
        Ok(actions.into())
    }

    fn action<'a>(&mut self, name: &str, item: Item<'a>) -> Parsed<'a, Action> {
        let (text, known, shelf) = (item.value, &self.known, self.files.shelf());
        let bare = |action| item.bare().map(|()| action);
        Ok(match name {
            "output" => sending::output(item, known, shelf)?,
            "normal" if !text.trim_ascii().is_empty() => normal(item)?,
            "normal" | "flood" | "all" | "local" | "in_port" => sending::port(item, shelf)?,
            _ if value::is_decimal(name) => sending::port(item, shelf)?,
            "controller" => sending::controller(item)?,
            "group" => Action::Group(groups::id(text)?),
            "meter" => Action::Meter(meters::id(text)?),
            "set_queue" => Action::SetQueue(value::number(text, 32)? as u32),
            "pop_queue" => bare(Action::PopQueue)?,
            "set_chain" => sending::set_chain(item)?,
            "goto_table" => self.goto_table(text)?,
            "resubmit" => sending::resubmit(item, self.table, known, shelf)?,
            "write_actions" => Action::WriteActions(self.nested(item, Place::Set)?),
            "clear_actions" => bare(Action::ClearActions)?,
            "clone" => Action::Clone(self.nested(item, Place::Clone)?),
            "exit" => bare(Action::Exit)?,
            "note" => Action::Note(value::bytes(text)?),
            "conjunction" => conjunction(item)?,
            "learn" => Action::Learn(learn::parse(item, known, shelf)?.into()),
            "fin_timeout" => learn::fin_timeout(item)?,
            "clock" => clock(item, self.files)?,
            "reject" => bare(Action::Reject)?,
            "route" => router::route(item)?,
            "tcp_option" => router::tcp_option(item, known)?,
            "answer_echo" => bare(Action::AnswerEcho)?,
            "verdict" => Action::Verdict(super::verdict::parse(item)?),
            "ct" => Action::Ct(Box::new(ct::parse(item, known, shelf)?)),
            "ct_clear" => bare(Action::CtClear)?,
            "ct_end" => bare(Action::CtEnd)?,
            "choose_link" => Action::ChooseLink(Box::new(links::parse(item, known, shelf)?)),
            "sec_quarantine" if text.trim_ascii().is_empty() => Action::Quarantine,
            "sec_quarantine" => return Err(Fault::new(text, "sec_quarantine has no parameters")),
            "learn_neighbour" | "answer_neighbour" | "next_hop" => Action::Discovery(neighbours::parse(name, item)?),
            "set_field" => Assignment::set_field(text, shelf)?.action(known)?,
            "load" => Assignment::load(text, shelf)?.action(known)?,
            "move" => {
                let (from, to) = slice::pair(text)?;
                Action::Move { from: from.source(known)?, to: to.destination(known)? }
            }
            "push" => Action::Push(Bits::parse(text)?.source(known)?),
            "pop" => Action::Pop(Bits::parse(text)?.destination(known)?),
            "push_vlan" => Action::PushVlan(eth_type(text, &[ether::VLAN, ether::SERVICE_VLAN])?),
            "pop_vlan" | "strip_vlan" => bare(Action::PopVlan)?,
            "push_mpls" => Action::PushMpls(eth_type(text, &[ether::MPLS, ether::MPLS_MULTICAST])?),
            "pop_mpls" => Action::PopMpls(value::number(text, 16)? as u16),
            "push_pbb" => Action::PushPbb(eth_type(text, &[ether::PBB])?),
            "pop_pbb" => bare(Action::PopPbb)?,
            "dec_ttl" if !matches!(text, "" | "0") => {
                return Err(Fault::new(text, "`dec_ttl` with the ids of controllers is not supported"));
            }
            "dec_ttl" => Action::DecTtl,
            "dec_mpls_ttl" => bare(Action::DecMplsTtl)?,
            "copy_ttl_in" => bare(Action::CopyTtlIn)?,
            "copy_ttl_out" => bare(Action::CopyTtlOut)?,
            _ => match (modified_field(name), self.kinds.iter().find(|kind| kind.name == name)) {
                (Some(field), _) => modify(field, text, self.files)?,
                (_, Some(kind)) => security(kind, item, self.files)?,
                _ if name.starts_with('"') || shelf.has_port(item.key) => sending::port(item, shelf)?,
                _ => return Err(self.unknown(item.key)),
            },
        })
    }

    fn goto_table<'a>(&self, text: &'a str) -> Parsed<'a, Action> {
        match (value::table(text)?, self.table) {
            (next, Some(table)) if next <= table => {
                let fault =
                    Fault::new(text, format!("`goto_table` goes only forward, and this rule is in table {table}"));
                Err(fault.help(format!("resubmit(,{next}) can go to any table")))
            }
            (next, _) => Ok(Action::Resubmit(next)),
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
                _ if key.ends_with(|last: char| last.is_ascii_digit()) => {
                    fault.help(format!("if it is a port, write output:{key}"))
                }
                _ => fault,
            }
        })
    }
}

fn normal(action: Item<'_>) -> Parsed<'_, Action> {
    let (mut table, mut domain, mut router) = (None, None, None);
    for item in Items::of(action.value) {
        let item = item?;
        match item.key {
            "table" => once(&mut table, value::table(item.value)?, item)?,
            "domain" => once(&mut domain, value::number(item.value, 16)? as u16, item)?,
            "router" => once(&mut router, neighbours::station(item.value)?, item)?,
            other => return Err(Fault::unknown(other, "argument", ["table", "domain", "router"])),
        }
    }
    let table = table.ok_or_else(|| Fault::expected(action.whole, "normal(table=N)"))?;
    Ok(Action::Normal(Normal { table, domain: domain.unwrap_or(0), router }))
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

/// `conjunction(id,clause/clauses)`
fn conjunction(item: Item<'_>) -> Parsed<'_, Action> {
    let parts = item.value.split_once(',').and_then(|(id, rest)| Some((id, rest.split_once('/')?)));
    let (id, (clause, clauses)) = parts.ok_or_else(|| Fault::expected(item.whole, "conjunction(ID,CLAUSE/CLAUSES)"))?;
    let id = value::number(id.trim_ascii(), 32)? as u32;
    let clauses = value::number_within(clauses.trim_ascii(), 2..=64)?;
    let clause = value::number_within(clause.trim_ascii(), 1..=clauses)?;
    Ok(Action::Conjunction { id, clause: clause as u8, clauses: clauses as u8 })
}

fn eth_type<'a>(text: &'a str, allowed: &[u16]) -> Parsed<'a, u16> {
    let kind = value::number(text, 16).ok().map(|kind| kind as u16).filter(|kind| allowed.contains(kind));
    let wanted = || allowed.iter().map(|kind| format!("{kind:#x}")).collect::<Vec<_>>().join(" or ");
    kind.ok_or_else(|| Fault::expected(text, &wanted()))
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
        "set_tunnel" | "set_tunnel64" => "tun_id",
        _ => return None,
    })
}

fn modify<'a>(name: Name, text: &'a str, files: &Files) -> Parsed<'a, Action> {
    if let (false, (_, Some(mask))) = (name.field == Field::Metadata, split(text, b'/')) {
        return Err(Fault::new(mask, "this action takes no mask").help("set_field:value/mask->field does"));
    }
    let (value, mask) = name.read(text, files.shelf())?;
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
