//! What the engine makes of one capture under each of two policies.
//!
//! A connection that one policy refuses is never tracked there, and its replies look like connections of their own. So
//! the two replays are matched by *conversation*: the tuple, whichever way round.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;
use weir_engine::{Decision, Judgement, Outcome, Reason, Scope};
use weir_policy::{PortId, Site};
use weir_wire::Tuple;

use super::impact::{Case, Impact, Source, Tally, server_name};
use super::report::{Kind, Ruling};
use crate::commands::replay;
use crate::load::PolicyFile;

const MAX_CONVERSATIONS: usize = 500_000;

/// What one policy did with a conversation.
#[derive(Default)]
struct Fate {
    dropped: u64,
    /// The first of the gravest decisions.
    gravest: Option<Box<Sighting>>,
}

struct Sighting {
    gravity: u8,
    tuple: Option<Tuple>,
    packet: u64,
    judgement: Judgement,
    server_name: Option<String>,
}

pub fn impact(files: &[Arc<PolicyFile>; 2], capture: &Path) -> Result<Impact> {
    let build = |file: &Arc<PolicyFile>| file.load(&Site::Capture(PortId::UNKNOWN))?.build(None);
    let pipelines = [build(&files[0])?, build(&files[1])?];
    let (mut fates, mut is_cut) = (IndexMap::<_, [Fate; 2]>::new(), false);
    replay::side_by_side(capture, &pipelines, |side, decision| {
        let key = (decision.tuple.map(conversation), decision.eth_type);
        if fates.len() < MAX_CONVERSATIONS || fates.contains_key(&key) {
            fates.entry(key).or_default()[side].record(decision);
        } else {
            is_cut = true;
        }
    })?;

    let mut notes = Vec::new();
    if files.iter().any(|file| file.policy.asks_about_ports()) {
        let note = "a capture does not show ports, so a group with `port` goes by its other keys, or else has the \
                    benefit of the doubt, and spoofed sources are not looked for";
        notes.push(note.into());
    }
    notes.extend(is_cut.then(|| format!("only the first {MAX_CONVERSATIONS} connections were compared")));
    let compared = fates.len() as u64;
    let cases = fates.into_iter().filter_map(|((_, eth_type), fates)| case(files, eth_type, fates));
    Ok(Impact::new(Source::Capture, compared, cases, notes))
}

fn conversation(tuple: Tuple) -> Tuple {
    let tuple = if tuple.has_ports() { tuple } else { Tuple { src_port: 0, dst_port: 0, ..tuple } };
    tuple.min(tuple.reversed())
}

impl Fate {
    fn record(&mut self, decision: Decision) {
        let Judgement { verdict, reason, .. } = decision.judgement;
        let gravity = match (verdict, decision.scope) {
            (Outcome::Allow, _) => 0,
            (Outcome::WouldDrop, _) => 1,
            // Any policy drops a stray or broken packet, and that says little of its connection.
            _ if !decision.is_refusal => 2,
            (_, Scope::Connection { .. }) => 3,
            _ if matches!(reason, Some(Reason::Rule | Reason::NoRule)) => 4,
            _ => 3,
        };
        self.dropped += if verdict.passes() { 0 } else { decision.scope.packets() };
        if self.gravest.as_ref().is_none_or(|known| known.gravity < gravity) {
            self.gravest = Some(Box::new(Sighting {
                gravity,
                tuple: decision.tuple,
                packet: decision.packet_number,
                judgement: decision.judgement,
                server_name: decision.facts.as_deref().and_then(server_name),
            }));
        }
    }
}

fn case(files: &[Arc<PolicyFile>; 2], eth_type: u16, fates: [Fate; 2]) -> Option<(Case, Tally)> {
    let [old, new] = [0, 1].map(|side| {
        // What passes without a rule meets no verdict.
        let judgement = fates[side].gravest.as_ref().map(|seen| &seen.judgement);
        let rule = judgement.and_then(|judgement| judgement.rule.as_ref().zip(judgement.origin.as_ref()));
        Ruling {
            verdict: judgement.map_or(Outcome::Allow, |judgement| judgement.verdict).name(),
            rule: rule.map(|(name, _)| name.to_string()),
            file: files[side].policy.file.to_string(),
            line: rule.map(|(_, origin)| origin.line),
            reason: judgement.and_then(|judgement| judgement.reason).map(Reason::name),
        }
    });
    let (kind, worse) = match fates[0].dropped.cmp(&fates[1].dropped) {
        std::cmp::Ordering::Less => (Kind::Denied, 1),
        std::cmp::Ordering::Greater => (Kind::Allowed, 0),
        _ if old.verdict == new.verdict => return None,
        _ => (Kind::Verdict, 1),
    };
    let sightings = || [worse, 1 - worse].into_iter().filter_map(|side| fates[side].gravest.as_ref());
    let tuple = sightings().min_by_key(|seen| seen.packet)?.tuple;
    let service = tuple
        .map_or_else(|| format!("{eth_type:#06x}"), |tuple| weir_policy::service_name(tuple.protocol, tuple.dst_port));
    let case = Case {
        kind,
        from: tuple.map(|tuple| tuple.src_ip()),
        to: tuple.map(|tuple| tuple.dst_ip()),
        service,
        old,
        new,
    };
    let (packet, server_name) = (sightings().next()?.packet, sightings().find_map(|seen| seen.server_name.clone()));
    Some((case, Tally { connections: 1, open: None, packet: Some(packet), server_name }))
}
