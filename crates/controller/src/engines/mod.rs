//! weir as the auxiliary engine of stock switches, after chapters 4 and 5 of Hayes.
//!
//! # Design
//!
//! The switch sorts its hosts' unicast IP with no help from the controller. What headers alone decide it drops or passes
//! ([`statics`]). The rest goes to the engine that has its share ([`crew`]), and passes when it comes back.
//!
//! Beside passive engines, the switch also *releases* what headers allow: it passes that at once, and the engine gets a
//! copy. A reply is not among that unless its rule needs no handshake, since only an engine knows who has asked for it.
//! What the engine then refuses becomes a flow ([`verdicts`]). So the two modes differ only in a few flows, and every
//! lack of room or of knowledge ends the same way: the packet waits for the engine.
//!
//! An engine may lend a settled connection to the switch ([`loans`]). Whatever has passed, by any of these ways, is then
//! copied to the functions that observe it ([`mirror`]).

mod crew;
mod dispatch;
mod errors;
mod layout;
mod loans;
mod mirror;
mod notes;
mod pages;
mod parties;
mod post;
mod regions;
mod singles;
mod statics;
#[cfg(test)]
mod tests;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};

use weir_engine::SECOND;
use weir_openflow::error::{FlowModFailed, Refusal};
use weir_openflow::message::{Body, ErrorMessage, FlowMod, Reply};
use weir_policy::Policy;

use crate::note::Note;
use crate::{Context, Dpid, Event, Fabric, Heard, Jack, Kind, Order, Owner, Part, Program, Revisions, key_of_switch};
use crew::{Crew, Roster};
use loans::Loans;
pub use mirror::copies;
pub use notes::*;
use post::Post;
use verdicts::Verdicts;

const RECORD: &str = "engines/";
/// How long a switch that has said that its table is full is believed.
const FULL_FOR: u64 = 30 * SECOND;

#[derive(Default)]
pub struct Engines {
    switches: BTreeMap<Dpid, Served>,
    pages: pages::Pages,
    post: Post,
    /// The engines that have said what they have lent.
    claimants: BTreeSet<Dpid>,
    /// The fabric that the loans and verdicts have been held against.
    reviewed: Option<Revisions>,
}

/// A switch that has engines, or has had.
struct Served {
    roster: Roster,
    loans: Loans,
    verdicts: Verdicts,
    /// How many loans it had when it was full, and until when that counts.
    full: Option<(u32, u64)>,
    /// The policy has changed while it was away.
    has_missed_policy: bool,
}

/// What the engines of one switch have it do.
#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub engines: Vec<String>,
    /// The connections that it carries past them, of how many that it may, and those that found no room.
    pub bypassed: u32,
    pub slots: u32,
    pub refused: u64,
    pub bypassed_bytes: u64,
    /// What passive engines have refused: connections, hosts, and the verdicts that found no room.
    pub blocked: usize,
    pub detained: usize,
    pub overflows: u64,
}

fn change(flow: FlowMod) -> Body {
    Body::FlowMod(flow)
}

/// A stock switch numbers its queues in its own way.
fn queue_at_switch(policy: &Policy, number: u32) -> Option<u32> {
    let (name, _) = policy.rules.iter().filter_map(|rule| rule.queue.as_ref()).find(|(_, own)| *own == number)?;
    crate::stock::queue_ids(policy).get(name).copied()
}

/// The flows that a switch has for verdicts. Loans have the rest.
fn verdict_room(fabric: &Fabric, switch: Dpid) -> u32 {
    let is_passive = fabric.engines_of(switch).all(|(.., mode)| mode == weir_policy::EngineMode::Passive);
    if is_passive { crate::stock::room_for_engines(fabric, switch) as u32 / 2 } else { 0 }
}

impl Served {
    fn new(switch: Dpid) -> Self {
        let (loans, verdicts) = (Loans::new(switch), Verdicts::new(switch));
        Self { roster: Roster::new(), loans, verdicts, full: None, has_missed_policy: false }
    }

    fn slots(&self, fabric: &Fabric, switch: Dpid) -> u32 {
        let all = (crate::stock::room_for_engines(fabric, switch) as u32 - verdict_room(fabric, switch)) / 2;
        self.full.map_or(all, |(most, _)| all.min(most))
    }

    fn slots_of_each(&self, fabric: &Fabric, switch: Dpid) -> u32 {
        self.slots(fabric, switch) / fabric.engines_of(switch).count().max(1) as u32
    }
}

impl Engines {
    /// None unless the switch has an engine.
    pub fn status(&self, fabric: &Fabric, switch: Dpid) -> Option<Status> {
        let served = self.switches.get(&switch)?;
        let names = fabric.engines_of(switch).filter_map(|(_, far, _)| fabric.switches.get(&far.switch));
        let engines = Vec::from_iter(names.map(|engine| engine.name.to_string()).collect::<BTreeSet<_>>());
        (!engines.is_empty()).then(|| Status {
            engines,
            bypassed: served.loans.count(),
            slots: served.slots(fabric, switch),
            refused: served.loans.refused,
            bypassed_bytes: served.loans.bytes,
            blocked: served.verdicts.blocked(),
            detained: served.verdicts.detained(),
            overflows: served.verdicts.overflows,
        })
    }

    fn served(&mut self, switch: Dpid) -> (&mut Served, &mut Post) {
        (self.switches.entry(switch).or_insert_with(|| Served::new(switch)), &mut self.post)
    }

    fn hear(&mut self, engine: Dpid, note: &FromEngine, context: &mut Context) {
        let is_stock = |(_, far): &(u32, Jack)| context.fabric.kind(far.switch) == Some(Kind::Stock);
        let links = BTreeMap::from_iter(context.fabric.links_of(engine).filter(is_stock));
        if let FromEngine::Lend(loans) | FromEngine::Lent(loans) = note {
            for loan in loans.iter().filter(|loan| !links.contains_key(&loan.connection.port)) {
                self.post.ended(engine, Count { id: loan.id, ..Count::default() });
            }
        }
        for (port, Jack { switch, .. }) in links {
            let (link, (served, post)) = (Jack { switch: engine, port }, self.served(switch));
            let own =
                |loans: &[Loan]| Vec::from_iter(loans.iter().filter(|loan| loan.connection.port == port).copied());
            let (slots, room) = (served.slots(context.fabric, switch), verdict_room(context.fabric, switch));
            match note {
                FromEngine::Lend(loans) => {
                    let (each, left) =
                        (served.slots_of_each(context.fabric, switch), slots.saturating_sub(served.loans.count()));
                    served.loans.lend(link, &own(loans), each, left, post, context);
                }
                FromEngine::Lent(loans) => served.loans.claim(link, &own(loans), slots, post, context),
                FromEngine::Recall(ids) => served.loans.recall(engine, ids, context),
                FromEngine::Block(all) if room > 0 => {
                    all.iter().filter(|one| one.port == port).for_each(|one| served.verdicts.block(one, room, context))
                }
                FromEngine::Block(_) => {}
            }
        }
        if matches!(note, FromEngine::Lent(_)) {
            self.claimants.insert(engine);
        }
    }

    fn refused(&mut self, switch: Dpid, error: &ErrorMessage, context: &mut Context) -> Option<()> {
        let (cookie, served) = (error.cookie()?, self.switches.get_mut(&switch)?);
        match Owner::of(cookie)? {
            Owner::Bypass => served.loans.failed(cookie, &mut self.post, context),
            Owner::Verdict => {
                served.verdicts.removed(cookie);
                served.verdicts.hold(context);
            }
            _ => return None,
        }
        if error.code == Refusal::from(FlowModFailed::TableFull).code {
            served.full = Some((served.loans.count(), context.now + FULL_FOR));
        }
        Some(())
    }

    fn tick(&mut self, context: &mut Context) {
        let mut slots = BTreeMap::<Dpid, Vec<(u32, u32)>>::new();
        for (&switch, served) in &mut self.switches {
            served.full.take_if(|(_, until)| *until <= context.now);
            let each = served.slots_of_each(context.fabric, switch);
            let engines = Vec::from_iter(context.fabric.engines_of(switch).map(|(_, far, _)| far));
            engines.iter().for_each(|far| slots.entry(far.switch).or_default().push((far.port, each)));
            served.loans.trim(each, context);
            served.loans.tick(engines.iter().all(|far| self.claimants.contains(&far.switch)), &mut self.post, context);
            served.verdicts.tick(context);
        }
        // One that the policy has lost goes once its record has, and its engines have heard of the end of their loans.
        self.switches.retain(|&switch, served| {
            context.fabric.member(switch).is_some() || !served.roster.is_empty() || !served.loans.is_empty()
        });
        let engines =
            context.fabric.switches.iter().filter(|(_, it)| it.is_connected && matches!(it.kind, Kind::Engine(_)));
        for engine in Vec::from_iter(engines.map(|(&dpid, _)| dpid)) {
            self.post.grant(engine, slots.remove(&engine).unwrap_or_default(), context);
        }
        self.post.send(context);
    }
}

impl Part for Engines {
    fn handle(&mut self, event: &Event, context: &mut Context) -> Heard {
        match *event {
            Event::Elected(records) => {
                for (switch, roster) in records.of_switches(RECORD) {
                    self.served(switch).0.roster = roster.unwrap_or_default();
                }
            }
            Event::Joined(switch, flows) => {
                let has_own =
                    flows.iter().any(|flow| matches!(Owner::of(flow.cookie), Some(Owner::Bypass | Owner::Verdict)));
                if has_own || self.switches.contains_key(&switch) {
                    let (served, post) = self.served(switch);
                    let are_stale = std::mem::take(&mut served.has_missed_policy);
                    served.loans.adopt(flows, post, context);
                    served.verdicts.adopt(flows);
                    if are_stale {
                        served.loans.recall_all(context);
                    }
                }
            }
            Event::Left(engine) => {
                self.claimants.remove(&engine);
                self.post.forget(engine);
                self.switches.values_mut().for_each(|served| served.loans.recall_of(engine, context));
            }
            Event::Note(engine, Note::FromEngine(note)) => {
                if matches!(context.fabric.kind(engine), Some(Kind::Engine(_))) {
                    self.hear(engine, note, context);
                }
                return Heard::Taken;
            }
            Event::Packet(packet)
                if packet.table == layout::SINGLES && context.fabric.kind(packet.from.switch) == Some(Kind::Stock) =>
            {
                errors::pass_if_open(&packet, &self.pages.statics, context);
                return Heard::Taken;
            }
            Event::FlowRemoved(switch, flow) => match (Owner::of(flow.cookie), self.switches.get_mut(&switch)) {
                (Some(Owner::Bypass), Some(served)) => served.loans.removed(flow.cookie, flow.traffic, &mut self.post),
                (Some(Owner::Verdict), Some(served)) => served.verdicts.removed(flow.cookie),
                _ => {}
            },
            Event::Reply(switch, Reply::Flows(flows)) => {
                if let Some(served) = self.switches.get_mut(&switch) {
                    served.loans.counted(flows, &mut self.post, context.now);
                }
            }
            Event::Refused(switch, error) if self.refused(switch, error, context).is_some() => return Heard::Taken,
            Event::Tick => self.tick(context),
            _ => {}
        }
        Heard::PassOn
    }

    fn prepare(&mut self, context: &mut Context) {
        let now = context.fabric.revisions;
        let before = self.reviewed.replace(now);
        if before == Some(now) {
            return;
        }
        let stock = context.fabric.switches.iter().filter(|(_, switch)| switch.kind == Kind::Stock);
        for (&switch, _) in stock.filter(|(switch, _)| context.fabric.inspects(**switch)) {
            self.served(switch);
        }
        for (&switch, served) in &mut self.switches {
            let old = served.roster.clone();
            crew::enrol(&mut served.roster, context.fabric, switch);
            if served.roster != old {
                let record = serde_json::to_vec(&served.roster).ok().filter(|_| !served.roster.is_empty());
                context.orders.push(Order::Store(key_of_switch(RECORD, switch), record));
            }
            if before.is_some_and(|before| before.policy != now.policy) {
                served.has_missed_policy = !context.fabric.is_connected(switch);
                served.loans.recall_all(context);
                served.verdicts.lift(context);
            }
            served.loans.review(context);
        }
    }

    fn write(&mut self, fabric: &Fabric, switch: Dpid, program: &mut Program) {
        if fabric.kind(switch) != Some(Kind::Stock) {
            if let Some((function, _)) = fabric.policy.mirrors_at(switch).next() {
                let name = weir_openflow::quoted(&fabric.policy.catalog.functions[function].name);
                program.fault =
                    Some(format!("the function {name} is at this switch, and only a stock switch makes copies"));
            }
        } else if let Some(served) = self.switches.get(&switch).filter(|_| fabric.inspects(switch)) {
            let crew = Crew::of(&served.roster, fabric, switch);
            self.pages.write(fabric, switch, crew, served.verdicts.is_held(), program);
        }
    }
}
