//! Matches rules against one direction of a TCP stream, as it grows.
//!
//! Each byte is scanned once. A rule whose literal turns up becomes a *suspect*, and is checked against the window now
//! and whenever more bytes come, until the literal has slid out. So the bytes that complete a match are the ones that
//! report it. A suspect remembers where its last match ended and is checked only from there on, so no match counts
//! twice.
//!
//! A stream has no messages, but rules with `depth` or `^` are written as if it had. They are tried from each place at
//! which one may start: the stream's first byte, the first of the sender's *turn*, and the first of the segment.

use weir_protocols::footprint;

use super::Scene;
use super::exact::Checker;
use super::window::Window;
use crate::rule::{Apps, Part, Scope, Step};
use crate::set::Traffic;

/// A match that spans no more than this is found however the stream is cut.
pub const WINDOW: usize = 2560;
/// Longer data may be an offloaded frame.
const MAX_SEGMENT: usize = 1460;
/// After this many matches of one rule in one segment, the rest of the segment is passed over.
const MAX_REPEATS: usize = 16;

struct Suspect {
    rule: u32,
    /// The content that must come before another check is of use.
    awaited: Option<u8>,
    /// Its literal ended at or before this offset.
    seen: u64,
    /// The bytes before this offset have been checked.
    checked: u64,
    /// Its last match ended here.
    spent: u64,
}

#[derive(Default)]
pub struct Stream {
    pub window: Window,
    /// Where the sender went on after the other side had last sent data.
    pub turn: u64,
    /// In the order of their rules.
    suspects: Vec<Suspect>,
}

footprint!(Stream: window, suspects);

impl Stream {
    /// Forgets all, and goes on this many bytes further.
    pub fn skip(&mut self, missing: u64) {
        self.window.skip(missing);
        (self.turn, self.suspects) = (self.window.end(), Vec::new());
    }

    pub fn forget_rules(&mut self) {
        self.suspects.clear();
    }

    /// Looks at the window's fresh bytes. The rules for packets whose literals are in them go to `for_packet`.
    #[inline]
    pub fn inspect(&mut self, scene: &mut Scene, apps: Apps, for_packet: &mut Vec<u32>) {
        let Self { window, suspects, .. } = self;
        let (set, tuple, direction) = (scene.set, scene.tuple(), scene.direction);
        let (seen, checked) = (window.end(), window.end() - window.fresh() as u64);
        let mut suspect = |id: u32| {
            let rule = set.rule(id);
            let may_fit = rule.directions[direction as usize] && (apps == Apps::NONE || rule.admits_app(apps));
            if !may_fit || !rule.header.admits(&tuple) {
                return;
            }
            match suspects.binary_search_by_key(&id, |suspect| suspect.rule) {
                _ if rule.scope == Scope::Packet => for_packet.push(id),
                Ok(at) => suspects[at].seen = seen,
                Err(at) => suspects.insert(at, Suspect { rule: id, awaited: None, seen, checked, spent: 0 }),
            }
        };
        if let Some(channel) = set.prefilter.payloads[direction as usize] {
            // In a frame that stands for several packets, a literal may be near the start of any of them.
            let (bytes, fresh) = (window.unscanned(), window.fresh());
            let position = if fresh > MAX_SEGMENT { i32::MIN.into() } else { fresh as i64 - bytes.len() as i64 };
            scene.tools.scan(set, channel, bytes, position, &mut suspect);
        }
        set.unsifted.find(Traffic::Tcp, &tuple, |id| {
            if set.rule(id).scope != Scope::Packet {
                suspect(id);
            }
        });
        suspects.retain_mut(|suspect| {
            let rule = set.rule(suspect.rule);
            if suspect.seen.max(suspect.spent) <= window.start() {
                return false;
            }
            if let (true, Some(part)) = (rule.admits_app(apps), rule.parts.first())
                && suspect.check(part, window, self.turn, &mut scene.tools.checker)
            {
                scene.findings.add(suspect.rule, direction, 0);
            }
            true
        });
    }
}

impl Suspect {
    fn check(&mut self, part: &Part, window: &Window, turn: u64, checker: &mut Checker) -> bool {
        let (checked, segment) =
            (std::mem::replace(&mut self.checked, window.end()), window.end() - window.fresh() as u64);
        let awaited = self.awaited.map(usize::from);
        if awaited.is_some_and(|content| checker.is_still_absent(part, content, window.bytes(), window.fresh())) {
            return false;
        }
        let origins = [
            (!part.is_anchored || window.start() == 0 || turn == 0).then_some(0),
            ((part.is_anchored || part.negates) && turn > 0).then_some(turn),
            (part.is_anchored && segment > turn).then_some(segment),
        ];
        // What a rule must not find may slide out of the window. Old bytes do not come to match by that.
        let looks_around = |step: &Step| matches!(step, Step::Expression(expression) if expression.looks_around);
        let may_be_stale = part.negates && !part.steps.iter().any(looks_around);
        let (mut has_matched, mut repeats) = (false, 0);
        for origin in origins.into_iter().flatten() {
            while self.spent < window.end() {
                let text = window.text(origin, self.spent);
                let Some(end) = checker.check(part, text) else { break };
                repeats += 1;
                self.spent = window.end() - if repeats < MAX_REPEATS { (text.bytes.len() - end) as u64 } else { 0 };
                has_matched |= !may_be_stale || self.spent > checked;
            }
        }
        self.awaited = checker
            .first_absent(part, awaited.map_or(0, |content| content + 1), window.bytes())
            .map(|content| content as u8);
        has_matched
    }
}
