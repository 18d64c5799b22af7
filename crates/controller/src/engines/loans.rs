//! The connections that a switch carries past its engines.
//!
//! The engine owns a connection, and the switch has the truth about its flows. A new master therefore stores nothing:
//! it reads the cookies from the switch, hears from each engine what it has lent, and ends what only one of them knows.

use std::collections::{BTreeMap, HashMap};

use weir_engine::{SECOND, Traffic};
use weir_openflow::message::{FlowFilter, FlowStats, Request};
use weir_wire::numbers::ip::{TCP, UDP};

use super::layout::{PASSED, SINGLES, goto, rank};
use super::singles::{cookie, deletion, id_and_side};
use super::{Connection, Count, Loan, LoanId, MAX_LOAN_ID, Post};
use crate::{Context, Dpid, Fabric, Jack, Owner};

/// In seconds.
pub const IDLE: u16 = 10;
const POLL: u64 = SECOND / 2;
/// For an answer of the switch, or an engine's word on the flows of an earlier master.
const PATIENCE: u64 = 5 * SECOND;

pub struct Loans {
    switch: Dpid,
    all: BTreeMap<LoanId, Entry>,
    /// Those that are not ending, by their flows' matches.
    keys: HashMap<String, LoanId>,
    /// How many of those each link has.
    held: BTreeMap<Jack, u32>,
    next_poll: u64,
    pub refused: u64,
    /// What the flows have carried.
    pub bytes: u64,
}

#[derive(Default)]
struct Entry {
    /// None until an engine has claimed it.
    lender: Option<Lender>,
    count: Count,
    /// Which sides' flows the switch has.
    flows: [bool; 2],
    is_ending: bool,
    /// While it is unclaimed or ending, when to stop waiting.
    deadline: Option<u64>,
}

struct Lender {
    /// The engine's end of the link.
    link: Jack,
    connection: Connection,
    places: [Option<Jack>; 2],
}

fn places(fabric: &Fabric, connection: &Connection) -> [Option<Jack>; 2] {
    [connection.client, connection.server].map(|peer| fabric.hosts.get(&peer.mac).map(|host| host.at))
}

impl Loans {
    pub fn new(switch: Dpid) -> Self {
        let (all, keys, held) = Default::default();
        Self { switch, all, keys, held, next_poll: 0, refused: 0, bytes: 0 }
    }

    /// Those that take room, or will once the switch has followed.
    pub fn count(&self) -> u32 {
        self.all.values().filter(|entry| !entry.is_ending).count() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// `slots` are the link's, and `room` is what the switch has left.
    pub fn lend(
        &mut self,
        link: Jack,
        loans: &[Loan],
        slots: u32,
        mut room: u32,
        post: &mut Post,
        context: &mut Context,
    ) {
        let is_connected = context.fabric.is_connected(self.switch);
        for loan @ Loan { id, connection, queue } in loans {
            if self.all.contains_key(id) {
                continue;
            }
            if let Some(&earlier) = self.keys.get(&connection.key()) {
                room += 1;
                self.end(earlier, context);
            }
            let queue = queue.and_then(|queue| super::queue_at_switch(&context.fabric.policy, queue));
            let actions = queue.map_or(String::new(), |id| format!("set_queue:{id},")) + &goto(PASSED);
            let is_sound = *id <= MAX_LOAN_ID && matches!(connection.protocol, TCP | UDP);
            let fits = is_connected && room > 0 && self.held.get(&link).copied().unwrap_or(0) < slots;
            let flows = (is_sound && fits).then(|| connection.flows(Owner::Bypass, *id, rank::LENT, IDLE, &actions));
            let Some(flows) = flows.flatten() else {
                self.refused += 1;
                post.ended(link.switch, Count { id: *id, ..Count::default() });
                continue;
            };
            room -= 1;
            flows.into_iter().for_each(|flow| context.send(self.switch, super::change(flow)));
            self.enter(link, loan, context.fabric).flows = [true; 2];
        }
    }

    fn enter(&mut self, link: Jack, &Loan { id, connection, .. }: &Loan, fabric: &Fabric) -> &mut Entry {
        self.keys.insert(connection.key(), id);
        *self.held.entry(link).or_default() += 1;
        let entry = self.all.entry(id).or_default();
        entry.lender = Some(Lender { link, connection, places: places(fabric, &connection) });
        (entry.count.id, entry.deadline) = (id, None);
        entry
    }

    /// An engine has said all that it has lent over a link. The switch may not have joined yet.
    pub fn claim(&mut self, link: Jack, loans: &[Loan], most: u32, post: &mut Post, context: &mut Context) {
        let claimed = std::collections::HashSet::<_>::from_iter(loans.iter().map(|loan| loan.id));
        self.end_if(context, |id, lender, _| lender.link == link && !claimed.contains(&id));
        let is_connected = context.fabric.is_connected(self.switch);
        for loan in loans {
            match self.all.get(&loan.id) {
                Some(entry) if entry.lender.is_some() => {}
                Some(entry) if !entry.is_ending => _ = self.enter(link, loan, context.fabric),
                None if !is_connected && self.all.len() < most as usize => _ = self.enter(link, loan, context.fabric),
                _ => post.ended(link.switch, Count { id: loan.id, ..Count::default() }),
            }
        }
    }

    /// The switch has joined, with these flows.
    pub fn adopt(&mut self, flows: &[FlowStats], post: &mut Post, context: &mut Context) {
        self.all.values_mut().for_each(|entry| entry.flows = [false; 2]);
        for flow in flows.iter().filter(|flow| Owner::of(flow.cookie) == Some(Owner::Bypass)) {
            let (id, side) = id_and_side(flow.cookie);
            let unclaimed = Entry { deadline: Some(context.now + PATIENCE), ..Entry::default() };
            let entry = self.all.entry(id).or_insert(unclaimed);
            entry.flows[side] = true;
            if entry.is_ending {
                context.send(self.switch, super::change(deletion(flow.cookie, u64::MAX)));
            }
        }
        let gone = Vec::from_iter(self.all.iter().filter(|(_, entry)| entry.flows == [false; 2]).map(|(&id, _)| id));
        gone.into_iter().for_each(|id| self.close(id, post));
        self.next_poll = 0;
    }

    /// The engine hears of it with the last counters, once the flows have gone.
    fn end(&mut self, id: LoanId, context: &mut Context) {
        if self.vacate(id) {
            self.all.entry(id).and_modify(|entry| entry.deadline = Some(context.now + PATIENCE));
            context.send(self.switch, super::change(deletion(cookie(Owner::Bypass, id, 0), !1)));
        }
    }

    /// Frees its slot. False if that has been done.
    fn vacate(&mut self, id: LoanId) -> bool {
        let Some(entry) = self.all.get_mut(&id).filter(|entry| !entry.is_ending) else { return false };
        entry.is_ending = true;
        if let Some(Lender { link, connection, .. }) = &entry.lender {
            self.keys.remove(&connection.key());
            self.held.entry(*link).and_modify(|held| *held -= 1);
        }
        true
    }

    fn close(&mut self, id: LoanId, post: &mut Post) {
        self.vacate(id);
        if let Some(Entry { lender: Some(lender), count, .. }) = self.all.remove(&id) {
            post.ended(lender.link.switch, count);
        }
    }

    fn end_if(&mut self, context: &mut Context, is_over: impl Fn(LoanId, &Lender, &Fabric) -> bool) {
        let claimed = self.all.iter().filter_map(|(&id, entry)| Some((id, entry.lender.as_ref()?)));
        let over =
            Vec::from_iter(claimed.filter(|(id, lender)| is_over(*id, lender, context.fabric)).map(|(id, _)| id));
        over.into_iter().for_each(|id| self.end(id, context));
    }

    pub fn recall(&mut self, engine: Dpid, ids: &[LoanId], context: &mut Context) {
        for &id in ids {
            if self.all.get(&id).and_then(|entry| entry.lender.as_ref()).is_some_and(|it| it.link.switch == engine) {
                self.end(id, context);
            }
        }
    }

    pub fn recall_all(&mut self, context: &mut Context) {
        Vec::from_iter(self.all.keys().copied()).into_iter().for_each(|id| self.end(id, context));
    }

    /// An engine without a controller cannot recall its loans.
    pub fn recall_of(&mut self, engine: Dpid, context: &mut Context) {
        self.end_if(context, |_, lender, _| lender.link.switch == engine);
    }

    /// Ends those whose engine has lost its link, or one of whose ends has moved or gone.
    pub fn review(&mut self, context: &mut Context) {
        let switch = self.switch;
        self.held.retain(|_, held| *held > 0);
        self.end_if(context, |_, lender, fabric| {
            fabric.links.get(&lender.link).is_none_or(|far| far.switch != switch)
                || places(fabric, &lender.connection) != lender.places
        });
    }

    /// Ends the smallest of each link that has more than its slots.
    pub fn trim(&mut self, slots: u32, context: &mut Context) {
        let excess =
            Vec::from_iter(self.held.iter().filter(|(_, held)| **held > slots).map(|(&at, held)| (at, held - slots)));
        for (link, excess) in excess {
            let is_own = |entry: &&Entry| !entry.is_ending && entry.lender.as_ref().is_some_and(|it| it.link == link);
            let mut own = Vec::from_iter(self.all.values().filter(is_own).map(|entry| entry.count));
            own.sort_by_key(|count| count.bytes[0].saturating_add(count.bytes[1]));
            own.into_iter().take(excess as usize).for_each(|count| self.end(count.id, context));
        }
    }

    /// Returns the entry if its counters have moved.
    fn credit(&mut self, cookie: u64, traffic: Traffic) -> Option<&Entry> {
        let (id, side) = id_and_side(cookie);
        // A switch that does not count says so with all ones.
        let entry = self.all.get_mut(&id).filter(|_| traffic.packets != u64::MAX && traffic.bytes != u64::MAX)?;
        let more = traffic.bytes.checked_sub(entry.count.bytes[side]).filter(|&more| more > 0)?;
        (entry.count.packets[side], entry.count.bytes[side]) = (traffic.packets, traffic.bytes);
        self.bytes = self.bytes.saturating_add(more);
        Some(entry)
    }

    pub fn counted(&mut self, flows: &[FlowStats], post: &mut Post, now: u64) {
        for flow in flows.iter().filter(|flow| Owner::of(flow.cookie) == Some(Owner::Bypass)) {
            if let Some(Entry { lender: Some(lender), count, .. }) = self.credit(flow.cookie, flow.traffic) {
                post.counted(lender.link.switch, Some(*count));
            }
        }
        self.held.iter().filter(|(_, held)| **held > 0).for_each(|(link, _)| post.counted(link.switch, None));
        self.next_poll = self.next_poll.min(now + POLL);
    }

    /// One side may be silent for long, so a loan lasts until both flows have gone.
    pub fn removed(&mut self, cookie: u64, traffic: Traffic, post: &mut Post) {
        let (id, side) = id_and_side(cookie);
        self.credit(cookie, traffic);
        let Some(entry) = self.all.get_mut(&id) else { return };
        entry.flows[side] = false;
        if entry.flows == [false; 2] {
            self.close(id, post);
        }
    }

    /// The switch has not taken one of its flows.
    pub fn failed(&mut self, cookie: u64, post: &mut Post, context: &mut Context) {
        let (id, _) = id_and_side(cookie);
        self.refused += u64::from(self.all.get(&id).is_some_and(|entry| !entry.is_ending));
        self.end(id, context);
        self.removed(cookie, Traffic::default(), post);
    }

    /// `all_have_claimed` is whether every engine of the switch has said what it has lent.
    pub fn tick(&mut self, all_have_claimed: bool, post: &mut Post, context: &mut Context) {
        let is_connected = context.fabric.is_connected(self.switch);
        let is_due = |entry: &Entry| {
            entry.deadline.is_some_and(|deadline| deadline <= context.now || all_have_claimed && !entry.is_ending)
        };
        let due = self.all.iter().filter(|(_, entry)| is_due(entry)).map(|(&id, entry)| (id, entry.is_ending));
        for (id, is_ending) in Vec::from_iter(due) {
            if is_ending { self.close(id, post) } else { self.end(id, context) }
        }
        if is_connected && !self.all.is_empty() && self.next_poll <= context.now {
            self.next_poll = context.now + PATIENCE;
            let (cookie, cookie_mask) = (Owner::Bypass.cookie(0), Owner::MASK);
            context.send(
                self.switch,
                Request::Flows(FlowFilter { table: SINGLES, cookie, cookie_mask, ..FlowFilter::all() }),
            );
        }
    }
}
