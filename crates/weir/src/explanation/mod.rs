//! A trace as plain data. It is what `weir trace --json` prints, and what a running switch answers.

mod link;
mod passage;
mod question;
mod step;
mod text;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_engine::security::Policy;
use weir_engine::{Note, Reason, Rule, Trace, Verdict};
use weir_openflow::{describe_ct_state, describe_packet, packet_fields, port_name, show_rule};
use weir_wire::{Frame, Headers, Meta, Slice};

use self::link::Link;
pub use self::passage::Passage;
pub use self::question::Question;
use self::step::{Change, Entry, Step};
use crate::known::Known;
use crate::load::PolicyFile;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    /// In flow syntax.
    packet: String,
    /// In hexadecimal.
    frame: String,
    steps: Vec<Step>,
    verdict: Outcome,
    /// Why it is dropped: the name under which such drops are counted.
    reason: Option<String>,
    meaning: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Forwarded,
    Dropped,
    Held,
}

impl Explanation {
    /// `file` is the policy that the rules come from, if they do.
    pub fn new(trace: &Trace, file: Option<&PolicyFile>) -> Self {
        let frame = &trace.frame;
        let mut steps: Vec<Step> =
            trace.notes.iter().map(|note| step(note, trace.pipeline.rules(), file, frame)).collect();
        // The engine learns of a translation before it knows the state, but people expect the cause first.
        for at in (1..steps.len()).rev() {
            if let [Step::Nat { .. } | Step::Exec { .. }, Step::Ct { .. }] = steps[at - 1..=at] {
                steps.swap(at - 1, at);
            }
        }
        let (verdict, reason, meaning) = match trace.verdict {
            Verdict::Forwarded => (Outcome::Forwarded, None, None),
            Verdict::Dropped(reason) => (Outcome::Dropped, Some(reason.name()), Some(reason.meaning())),
            Verdict::Discarded(action) => (Outcome::Dropped, Some(action), Some(Reason::Discarded.meaning())),
            Verdict::Held => (Outcome::Held, None, Some("it is a fragment, and the rules need its whole datagram")),
        };
        Self {
            packet: describe_packet(&headers(frame, trace.in_port)),
            frame: hex(frame),
            steps,
            verdict,
            reason: reason.map(str::to_owned),
            meaning: meaning.map(str::to_owned),
        }
    }
}

fn step(note: &Note, rules: &weir_engine::Rules, file: Option<&PolicyFile>, original: &[u8]) -> Step {
    let catalog = file.map(|file| &*file.policy.catalog);
    let name = |reason: Reason| reason.name().to_owned();
    match *note {
        Note::Lookup { table, rule } => Step::Lookup { table, rule: rule.map(|number| entry(&rules[number as usize])) },
        Note::Resumed { rule } => {
            Step::Resume { table: rules[rule as usize].table, rule: entry(&rules[rule as usize]) }
        }
        Note::Conjunction { id, ref clauses } => {
            Step::Conjunction { id, clauses: clauses.iter().map(|&number| entry(&rules[number as usize])).collect() }
        }
        Note::Undecidable { table } => Step::Undecidable { table },
        Note::Tracked { zone, state, invalid, committed } => {
            Step::Ct { zone, state: describe_ct_state(state), committed, invalid: invalid.map(name) }
        }
        Note::Marked { mark, label } => Step::Exec { mark, label: format!("{label:#x}") },
        Note::Loaded { to, value } => Step::Load { field: bits(to), value: format!("{value:#x}") },
        Note::Pushed { from, value } => Step::Push { field: bits(from), value: format!("{value:#x}") },
        Note::Cloned => Step::Clone,
        Note::Exited => Step::Exit,
        Note::Disguised { in_port, original } => Step::Resubmit { in_port, ct: original },
        Note::Learns { ref proposal, is_known } => {
            Step::Learn { rule: show_rule(&proposal.rule(None, 0, 0)), known: is_known }
        }
        Note::Shortened { idle, hard } => Step::FinTimeout { idle_timeout: idle, hard_timeout: hard },
        Note::Known(ref facts) => {
            Step::Facts { app_proto: facts.app_name().into(), known: Box::new(Known::of(Some(facts))) }
        }
        Note::Balanced { backend, available, backends } => {
            Step::Balance { backend: backend.to_string(), available, backends }
        }
        Note::Translated(tuple) => Step::Nat { tuple: tuple.to_string() },
        Note::Inspected { action, policy, quarantines, fired, blind } => {
            let policy = match policy {
                _ if quarantines => "quarantine".to_owned(),
                Policy::Alert => "alert".to_owned(),
                Policy::Discard => "discard".to_owned(),
                Policy::Redirect(port) => format!("redirect:{}", port_name(port)),
            };
            Step::Inspect { action: action.to_owned(), policy, fired, uninspected: blind.map(name) }
        }
        Note::NextHop { address, mac } => {
            Step::NextHop { address: address.to_string(), mac: mac.map(weir_wire::mac::text) }
        }
        Note::Link { port, next_hop, is_hashed, ref candidates } => Step::Link {
            chosen: port.map(|port| Link { port, name: None, usable: true }),
            next_hop: next_hop.map(weir_wire::mac::text),
            hashed: is_hashed,
            candidates: candidates.iter().map(|&(port, usable)| Link { port, name: None, usable }).collect(),
        },
        Note::Ended => Step::CtEnd,
        Note::Quarantined(address) => Step::Quarantined { address: address.to_string() },
        Note::Sent { port, ref frame } => Step::Output { port, changes: changes(original, frame), frame: hex(frame) },
        Note::Judged(ref ruling) => Step::Verdict {
            verdict: ruling.outcome.name().into(),
            rule: ruling.rule.as_deref().map(str::to_owned),
            reason: ruling.reason.map(name),
        },
        Note::Switched { port, is_flooded } => Step::Normal { port, flooded: is_flooded },
        Note::Queue(queue) => Step::Queue { queue },
        Note::Chain(detour) => {
            let (id, reverse) = (detour.chain(), detour.is_reverse());
            let chain = catalog.and_then(|catalog| Some(Passage::new(catalog, catalog.chain(id)?, reverse)));
            Step::Chain { id, reverse, chain }
        }
        Note::Clock { minute } => Step::Clock { minute_of_week: minute },
        Note::Routed { ttl, mss, fragmented_to } => Step::Route { ttl, mss, fragmented_to },
        Note::Answered { port, ref frame } => {
            let described = describe_packet(&headers(frame, port));
            let packet = described.split_once(',').map_or("", |(_, behind_port)| behind_port).to_owned();
            Step::Reject { port, packet, frame: hex(frame) }
        }
        Note::Bucket { group, kind, bucket } => Step::Group { group, kind: kind.name().into(), bucket },
        Note::Metered { meter, band } => {
            Step::Meter { meter, rate: band.map(|band| band.rate), remark: band.and_then(|band| band.remark) }
        }
        Note::ActionSet(ref actions) => {
            Step::ActionSet { actions: actions.iter().map(weir_openflow::show_action).collect() }
        }
        Note::NotSent(reason) => Step::NoOutput { reason: name(reason) },
    }
}

fn entry(rule @ Rule { origin, priority, cookie, .. }: &Rule) -> Entry {
    Entry {
        file: origin.file.to_string(),
        line: origin.line,
        priority: *priority,
        cookie: *cookie,
        text: crate::output::rule_text(rule),
    }
}

fn bits(Slice { field, offset, bits }: Slice) -> String {
    let range =
        if u32::from(bits) == field.bits() { String::new() } else { format!("[{offset}..{}]", offset + bits - 1) };
    format!("{}{range}", field.name())
}

fn changes(before: &[u8], after: &[u8]) -> Vec<Change> {
    let [before, after] = [before, after].map(|frame| {
        let mut fields = packet_fields(&headers(frame, 0));
        fields.push(("length", frame.len().to_string()));
        fields
    });
    let value =
        |fields: &[(&str, String)], name| fields.iter().find(|field| field.0 == name).map(|field| field.1.clone());
    let removed = before.iter().filter(|&&(name, _)| value(&after, name).is_none());
    let change = |&(name, _)| Change { field: String::from(name), from: value(&before, name), to: value(&after, name) };
    removed.chain(&after).map(change).filter(|change| change.from != change.to).collect()
}

fn headers(frame: &[u8], in_port: u32) -> Headers {
    Headers::of(&Frame::copy_into(&mut Vec::new(), frame, Meta { in_port, ..Meta::default() }))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
