//! Gathers a rule's options, and works out from all of them what the rule is tried on.

use std::sync::Arc;

use weir_wire::numbers::ip;

use super::header::{Opening, app};
use super::lines::Line;
use super::payload::Steps;
use super::state::State;
use super::values::{Parsed, bare, items, negation, number, positive, unescape, unknown, unquote, word};
use super::{Classes, Fault, at, packet};
use crate::rule::{Apps, Buffer, Change, Fallback, Interval, Part, Quantity, Rule, Scope, Step, Test, Transport, View};
use crate::{Action, Description};

/// What a rule says about itself.
#[derive(Default)]
pub struct Label {
    pub file: Arc<str>,
    pub line: u32,
    pub sid: Option<u32>,
    pub class: String,
    pub(super) gid: Option<u32>,
    pub(super) revision: Option<u32>,
    pub(super) priority: Option<u8>,
    pub(super) message: String,
    /// Joined by commas.
    pub(super) metadata: String,
    pub(super) references: Vec<String>,
    pub(super) target_is_source: Option<bool>,
}

impl Label {
    /// False if the keyword is none of these.
    pub(super) fn take(&mut self, keyword: &str, value: &str) -> Parsed<bool> {
        let mut is_repeated = false;
        match (keyword, bare(value)) {
            ("sid", text) => is_repeated = self.sid.replace(positive(text)?).is_some(),
            ("gid", text) => is_repeated = self.gid.replace(number(text)?).is_some(),
            ("rev", text) => is_repeated = self.revision.replace(number(text)?).is_some(),
            ("priority", text) => self.priority = Some(number(text)?),
            ("msg", _) => self.message = unescape(unquote(value)?),
            ("classtype", text) if word(text) == (text, "") && !text.is_empty() => {
                self.class = text.to_ascii_lowercase()
            }
            ("metadata", _) => self.metadata.extend([",", value]),
            ("reference", text) => self.references.push(unescape(text)),
            ("target", end @ ("src_ip" | "dest_ip")) => self.target_is_source = Some(end == "src_ip"),
            ("target" | "classtype", text) => return unknown(text),
            _ => return Ok(false),
        }
        if is_repeated { Err("the rule already has one".into()) } else { Ok(true) }
    }

    pub fn id(&self) -> (u32, u32) {
        (self.gid.unwrap_or(1), self.sid.unwrap_or(0))
    }

    pub fn describe(&self, classes: &Classes) -> Description {
        let ((gid, sid), (category, priority)) = (self.id(), classes.get(&self.class));
        let pairs = items(&self.metadata).map(word).filter(|(key, _)| !key.is_empty());
        Description {
            file: self.file.clone(),
            line: self.line,
            gid,
            sid,
            revision: self.revision.unwrap_or(0),
            message: self.message.clone(),
            category: category.into(),
            severity: self.priority.unwrap_or(priority),
            metadata: pairs.map(|(key, value)| (key.into(), unescape(value))).collect(),
            references: self.references.clone(),
            target_is_source: self.target_is_source,
        }
    }
}

pub struct Draft {
    opening: Opening,
    names_app_in_header: bool,
    directions: [bool; 2],
    established: Option<bool>,
    has_flow: bool,
    only_stream: bool,
    tests: Vec<Test>,
    steps: Steps,
    state: State,
}

impl Draft {
    pub fn new(opening: Opening) -> Self {
        let (established, has_flow, only_stream, tests, steps, state) = Default::default();
        let (names_app_in_header, directions) = (opening.apps.is_some(), [true; 2]);
        Self { opening, names_app_in_header, directions, established, has_flow, only_stream, tests, steps, state }
    }

    pub fn take(&mut self, keyword: &str, value: &str, line: &Line) -> Parsed<()> {
        match (keyword, value) {
            ("noalert", "") | ("flowbits" | "xbits" | "hostbits", "noalert") => self.opening.alerts = false,
            ("alert", "") if self.opening.action != Action::Pass => self.opening.alerts = true,
            // A hint on how to find candidates, which changes no match.
            ("prefilter", "") => {}
            ("flow", _) => items(bare(value)).try_for_each(|flag| self.flow(&flag.to_ascii_lowercase()))?,
            ("app-layer-protocol", _) => {
                let (is_negated, names) = negation(bare(value));
                let apps =
                    names.split('|').try_fold(Apps::NONE, |apps, name| app(name.trim()).map(|app| apps.with(app)))?;
                self.restrict(if is_negated { Apps(!apps.0) } else { apps })?;
            }
            _ if self.steps.take(keyword, value, line)? || self.state.take(keyword, value)? => {}
            _ => match packet::parse(keyword, value)? {
                // As in Suricata, for which rules are written, a packet without data has no size to differ in.
                Some(test @ Test::Number(Quantity::PayloadSize, size)) if size.is_negated => {
                    self.tests.extend([test, Test::Number(Quantity::PayloadSize, Interval::between(1, u64::MAX))]);
                }
                Some(test) => self.tests.push(test),
                None if value.is_empty() => return Err("this keyword is not supported".into()),
                None => return Err("this keyword is not supported, or not with this value".into()),
            },
        }
        Ok(())
    }

    fn flow(&mut self, flag: &str) -> Parsed<()> {
        self.has_flow = true;
        match flag {
            "to_server" | "from_client" => self.directions[1] = false,
            "to_client" | "from_server" => self.directions[0] = false,
            "established" | "not_established" if self.established.is_none() => {
                self.established = Some(flag == "established")
            }
            "stateless" => {}
            "only_stream" if !self.opening.wants_packets => self.only_stream = true,
            "no_stream" if !self.only_stream => self.opening.wants_packets = true,
            "only_frag" | "no_frag" => self.tests.push(Test::Reassembled(flag == "only_frag")),
            _ => return unknown(flag),
        }
        Ok(())
    }

    fn restrict(&mut self, apps: Apps) -> Parsed<()> {
        let both = Apps(self.opening.apps.map_or(apps.0, |before| before.0 & apps.0));
        self.opening.apps = Some(both);
        if both == Apps::NONE { Err("weir has no protocol with all that this rule names".into()) } else { Ok(()) }
    }

    pub fn finish(mut self, views: &mut Vec<View>) -> Result<Rule, Fault> {
        let mut parts = std::mem::take(&mut self.steps).finish(views).map_err(at("buffer"))?;
        for part in &parts {
            part.buffer.apps().map_or(Ok(()), |apps| self.restrict(apps)).map_err(at("buffer"))?;
            self.directions = [0, 1].map(|side| self.directions[side] && part.buffer.directions()[side]);
        }
        if self.directions == [false; 2] {
            return Err(at("flow")("the rule asks for both directions at once".into()));
        }
        let is_lasting = self.asks_for_connection_alone(&parts);
        let scope = self.scope(&parts, is_lasting).map_err(at("buffer"))?;
        let is_foreign = |part: &Part, variable| part.steps.iter().all(|step| step.defines() != Some(variable));
        let shares_variables =
            parts.iter().any(|part| part.steps.iter().flat_map(Step::uses).any(|used| is_foreign(part, used)));
        if shares_variables && !is_defined_before_use(&parts) {
            return Err(at("byte_extract")("its buffer comes after one that uses its variable".into()));
        }
        if !shares_variables {
            // The short buffers come first, since a miss in one of them settles the rule.
            parts.sort_by_key(|part| (part.buffer == Buffer::Payload, part.buffer.stage()));
        }
        let (Opening { action, alerts, header, apps, .. }, State { conditions, effects, filter, threshold }) =
            (self.opening, self.state);
        Ok(Rule {
            header,
            scope,
            directions: self.directions,
            apps,
            established: self.established,
            tests: self.tests,
            conditions,
            parts,
            shares_variables,
            effects,
            thresholds: filter.into_iter().chain(threshold).collect(),
            action,
            alerts,
            is_lasting,
            exceptions: Vec::new(),
        })
    }

    /// Suricata's rules on addresses alone, or on the recognition of a protocol alone.
    fn asks_for_connection_alone(&self, parts: &[Part]) -> bool {
        let has_direction_only = self.established.is_none() && self.opening.apps.is_some() && !self.names_app_in_header;
        parts.is_empty()
            && self.tests.is_empty()
            && self.state.conditions.is_empty()
            && self.state.effects.iter().all(|effect| effect.change == Change::Set(1))
            && (!self.has_flow || has_direction_only)
    }

    fn scope(&self, parts: &[Part], is_lasting: bool) -> Parsed<Scope> {
        let count = |is_counted: fn(Buffer) -> bool| parts.iter().filter(|part| is_counted(part.buffer)).count();
        let (payloads, of_messages) =
            (count(|buffer| buffer == Buffer::Payload), count(|buffer| buffer.apps().is_some()));
        let has_headers = payloads + of_messages < parts.len();
        let is_of_packet = |test: &Test| !matches!(test, Test::StreamSize { .. } | Test::Number(Quantity::Protocol, _));
        let may_be_tcp = matches!(self.opening.header.transport, Transport::Any | Transport::Number(ip::TCP));
        let wants_stream = self.only_stream || self.opening.wants_stream;
        let wants_packets =
            self.opening.wants_packets || has_headers || !wants_stream && self.tests.iter().any(is_of_packet);
        Ok(match payloads {
            _ if of_messages > 0 && has_headers => {
                return Err("a packet's header cannot be matched with an application's data".into());
            }
            _ if of_messages > 0 => Scope::Message,
            0 if is_lasting && !self.names_app_in_header && !self.opening.negates_addresses => Scope::Connection,
            0 => Scope::Packet,
            _ if wants_packets || !may_be_tcp => Scope::Packet,
            1 if self.only_stream => Scope::Stream(Fallback::Never),
            1 => Scope::Stream(if wants_stream { Fallback::WithoutStream } else { Fallback::Always }),
            _ => return Err("the stream cannot be searched again after `base64_data`".into()),
        })
    }
}

/// Parts are tried in order, and none waits for a later one.
fn is_defined_before_use(parts: &[Part]) -> bool {
    let mut defined = Vec::new();
    parts.iter().flat_map(|part| &part.steps).all(|step| {
        let is_ready = step.uses().all(|variable| defined.contains(&variable));
        defined.extend(step.defines());
        is_ready
    })
}
