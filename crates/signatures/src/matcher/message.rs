//! Matches rules against one request, response, handshake or file, as its buffers become known.
//!
//! Each buffer is scanned once, at its stage. A rule whose literal turns up waits with the message: every part of it is
//! checked when its buffer is there, and it matches, once, when all have.

use weir_protocols::footprint;

use super::Scene;
use super::exact::{Checker, Text};
use super::values::Source;
use super::window::Window;
use crate::Direction;
use crate::rule::{Apps, Buffer, Family, Part, Rule, Stage};
use crate::set::RuleSet;

/// The start of a body is kept whole up to this length. Then a window slides on.
const BODY_START: usize = 32 << 10;
const BODY_WINDOW: usize = 4 << 10;
/// The rest of a longer body is inspected only as part of the stream.
const BODY_DEPTH: u64 = 1 << 20;

struct Waiting {
    rule: u32,
    /// A bit for each part that has matched.
    matched: u32,
    /// It has matched, or cannot.
    is_settled: bool,
    /// A part for the body, and the content that must come before another check of it is of use.
    awaited: Option<(u8, u8)>,
    /// It is forgotten when the body's window starts here.
    until: u64,
}

pub struct Message {
    family: Family,
    apps: Apps,
    /// The direction whose rules apply.
    lane: Direction,
    /// None before it has begun.
    stage: Option<Stage>,
    /// Its number among the connection's messages.
    order: u32,
    /// Where it starts in the stream, as near as is known.
    origin: u64,
    /// In the order of their rules.
    waiting: Vec<Waiting>,
    body: Window,
    /// The rules that waited are of this set.
    serial: u64,
}

footprint!(Message: waiting, body);

/// What is new about a body.
#[derive(Clone, Copy, PartialEq, Eq)]
enum News {
    Nothing,
    Piece,
    End,
}

impl Message {
    pub fn new(family: Family, lane: Direction) -> Self {
        let (stage, order, origin, waiting, body, serial) = Default::default();
        Self { family, apps: family.apps(), lane, stage, order, origin, waiting, body, serial }
    }

    /// For a family that has several applications.
    pub fn of(self, apps: Apps) -> Self {
        Self { apps, ..self }
    }

    /// Makes way for the next message.
    pub fn reset(&mut self) {
        (self.stage, self.body) = Default::default();
        self.waiting.clear();
        self.waiting.shrink_to(8);
    }

    /// Takes in the buffers up to a stage, and scans that stage's even if it has been reached before.
    pub fn advance(&mut self, scene: &mut Scene, source: &dyn Source, stage: Stage) {
        self.step(scene, source, stage, News::Nothing);
    }

    /// Checks the rules that wait for more of the stream.
    pub fn revisit(&mut self, scene: &mut Scene, source: &dyn Source) {
        let set = scene.set;
        let reads_stream = |waiting: &Waiting| {
            !waiting.is_settled && set.rule(waiting.rule).parts.iter().any(|part| part.buffer == Buffer::Payload)
        };
        if self.serial == set.serial && self.waiting.iter().any(reads_stream) {
            scene.tools.values.begin();
            self.judge(scene, source, News::Nothing);
        }
    }

    /// Lets the rules that have not matched try again, on other headers.
    pub fn reopen(&mut self, set: &RuleSet) {
        let is_current = self.serial == set.serial;
        self.waiting.retain(|waiting| is_current && waiting.matched == all_parts(set.rule(waiting.rule)));
    }

    pub fn wants_body(&self, set: &RuleSet) -> bool {
        self.body.end() < BODY_DEPTH && set.plan(self.family, self.lane).reads_body
    }

    pub fn add_body(&mut self, scene: &mut Scene, source: &dyn Source, bytes: &[u8]) {
        if self.wants_body(scene.set) && !bytes.is_empty() {
            scene.tools.checker.allow_for(bytes.len());
            self.body.push(bytes, if self.body.end() < BODY_START as u64 { BODY_START } else { BODY_WINDOW });
            self.step(scene, source, Stage::Body, News::Piece);
        }
    }

    pub fn end_body(&mut self, scene: &mut Scene, source: &dyn Source) {
        if self.wants_body(scene.set) {
            self.step(scene, source, Stage::Body, News::End);
        }
    }

    fn step(&mut self, scene: &mut Scene, source: &dyn Source, stage: Stage, news: News) {
        let (set, tuple, plan) = (scene.set, scene.tuple(), scene.set.plan(self.family, self.lane));
        if self.stage.is_none() {
            (self.order, self.origin) = (scene.findings.next_message(), scene.turn);
        }
        // After a reload the new rules are shown all that is still known of the message.
        if std::mem::replace(&mut self.serial, set.serial) != set.serial {
            self.stage = None;
            self.waiting.clear();
        }
        let (before, is_ripe) = (self.stage.replace(stage), self.is_ripe(news));
        let Self { waiting, body, apps, .. } = self;
        let mut enrol = |id: u32, until: u64| {
            if set.rule(id).admits_app(*apps) && set.rule(id).header.admits(&tuple) {
                match waiting.binary_search_by_key(&id, |waiting| waiting.rule) {
                    Ok(at) => waiting[at].until = until,
                    Err(at) => {
                        waiting.insert(at, Waiting { rule: id, matched: 0, is_settled: false, awaited: None, until })
                    }
                }
            }
        };
        if before.is_none() || stage == Stage::Opening {
            plan.unsifted.iter().for_each(|&id| enrol(id, u64::MAX));
        }
        scene.tools.values.begin();
        for &(own, channel) in
            plan.channels.iter().filter(|&&(own, _)| own == stage || Some(own) > before && own < stage)
        {
            let view = set.prefilter.channels[channel].view;
            match (own, set.views[view].transforms.is_empty()) {
                (Stage::Body, true) if news == News::Piece => {
                    let (bytes, end) = (body.unscanned(), body.end());
                    scene
                        .tools
                        .scan(set, channel, bytes, (end - bytes.len() as u64).cast_signed(), |id| enrol(id, end));
                }
                (Stage::Body, false) if is_ripe => {
                    scene.tools.scan_values(set, channel, body, |id| enrol(id, body.end()))
                }
                (Stage::Body, _) => {}
                _ => scene.tools.scan_values(set, channel, source, |id| enrol(id, u64::MAX)),
            }
        }
        self.judge(scene, source, news);
    }

    /// Whether the rules that need all of the body can wait no longer.
    fn is_ripe(&self, news: News) -> bool {
        news == News::End || news == News::Piece && self.body.end() >= BODY_START as u64
    }

    fn judge(&mut self, scene: &mut Scene, source: &dyn Source, news: News) {
        let mut all = std::mem::take(&mut self.waiting);
        all.retain(|waiting| waiting.is_settled || waiting.until > self.body.start());
        for waiting in all.iter_mut().filter(|waiting| !waiting.is_settled) {
            let rule = scene.set.rule(waiting.rule);
            if rule.shares_variables {
                waiting.matched = 0;
            }
            for (number, part) in rule.parts.iter().enumerate() {
                if waiting.matched & 1 << number != 0 {
                    continue;
                }
                let has_matched = match part.buffer {
                    Buffer::Payload => scene.tools.checker.check(part, scene.payload(self.origin)).is_some(),
                    _ if Some(part.buffer.stage()) > self.stage => false,
                    _ if part.buffer.stage() == Stage::Body => {
                        self.check_body(scene, (number as u8, part), &mut waiting.awaited, news)
                    }
                    _ if scene.tools.check_values(scene.set, part, source) => true,
                    _ => {
                        // A chain's certificates come one by one.
                        waiting.is_settled = part.buffer != Buffer::Certificates;
                        false
                    }
                };
                waiting.matched |= u32::from(has_matched) << number;
                if waiting.is_settled || !has_matched && rule.shares_variables {
                    break;
                }
            }
            if waiting.matched == all_parts(rule) {
                waiting.is_settled = true;
                scene.findings.add(waiting.rule, scene.direction, self.order);
            }
        }
        self.waiting = all;
    }

    fn check_body(
        &self,
        scene: &mut Scene,
        (number, part): (u8, &Part),
        awaited: &mut Option<(u8, u8)>,
        news: News,
    ) -> bool {
        let (body, is_transformed) = (&self.body, !scene.set.views[part.view].transforms.is_empty());
        let is_due = if part.needs_end || is_transformed { self.is_ripe(news) } else { news != News::Nothing };
        if !is_due || is_transformed || body.end() == 0 {
            return is_due && scene.tools.check_values(scene.set, part, body);
        }
        let checker = &mut scene.tools.checker;
        let known = awaited.filter(|awaited| awaited.0 == number).map(|awaited| usize::from(awaited.1));
        if known.is_some_and(|content| checker.is_still_absent(part, content, body.bytes(), body.fresh())) {
            return false;
        }
        if is_fresh_match(checker, part, body, news) {
            return true;
        }
        *awaited = checker
            .first_absent(part, known.map_or(0, |content| content + 1), body.bytes())
            .map(|content| (number, content as u8));
        false
    }
}

/// What a rule must not find may slide out of the window. Old bytes do not come to match by that.
fn is_fresh_match(checker: &mut Checker, part: &Part, body: &Window, news: News) -> bool {
    let end = checker.check(part, Text { has_end: news == News::End, ..body.text(0, 0) });
    !part.steps.is_empty()
        && end.is_some_and(|end| !part.negates || body.start() == 0 || end + body.fresh() > body.bytes().len())
}

fn all_parts(rule: &Rule) -> u32 {
    ((1u64 << rule.parts.len()) - 1) as u32
}
