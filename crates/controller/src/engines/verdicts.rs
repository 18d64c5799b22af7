//! What passive engines have refused, as flows.
//!
//! The switch drops a refused connection for a short time. Beneath that, its packets wait for the engine for as long as
//! any come, so a verdict neither lapses nor outlives its cause.
//!
//! A verdict that finds no room is not lost. Its client is *detained*: its packets wait for the engine, which drops them.
//! If that finds no room either, the switch is *held*, and releases nothing for a while.

use std::collections::HashMap;
use std::net::IpAddr;

use ring::digest::{SHA256, digest};
use weir_engine::SECOND;
use weir_openflow::message::{FlowMod, FlowStats};
use weir_wire::numbers::ip::has_ports;

use super::layout::{SINGLES, SPLIT, goto, rank};
use super::singles::{address, cookie, deletion, flow, id_and_side};
use super::{Connection, change};
use crate::{Context, Dpid, Order, Owner};

/// In seconds: how long a block drops, how long it outlasts its last packet, and how long a lack of room is answered.
const DROP_FOR: u16 = 10;
const IDLE: u16 = 60;
const OVERFLOW: u16 = 30;
/// Of the room, one client's blocks may have this part, and so may all detentions.
const PART: u32 = 4;
/// The id of every detention.
const DETENTION: u64 = 0;
/// In the id of a block's flows that drop.
const DROPS: u64 = 1;

pub struct Verdicts {
    switch: Dpid,
    /// The flows of blocks by their cookies, each with the client unless an earlier master has made it.
    blocks: HashMap<u64, Option<IpAddr>>,
    by_client: HashMap<IpAddr, u32>,
    /// Until when.
    detained: HashMap<IpAddr, u64>,
    held: Option<u64>,
    pub overflows: u64,
}

impl Verdicts {
    pub fn new(switch: Dpid) -> Self {
        let (blocks, by_client, detained) = Default::default();
        Self { switch, blocks, by_client, detained, held: None, overflows: 0 }
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    pub fn blocked(&self) -> usize {
        self.blocks.keys().filter(|&&cookie| id_and_side(cookie).0 & DROPS == 0).count().div_ceil(2)
    }

    pub fn detained(&self) -> usize {
        self.detained.len()
    }

    /// `room` is in flows.
    pub fn block(&mut self, connection: &Connection, room: u32, context: &mut Context) {
        // Every master gives a connection the same cookies, since a flow that is replaced goes without a word.
        let hash = digest(&SHA256, connection.key().as_bytes());
        let id = hash.as_ref().iter().take(6).fold(1, |id, &byte| id << 8 | u64::from(byte)) << 1;
        let waiting = connection.flows(Owner::Verdict, id, rank::WAITING, IDLE, &goto(SPLIT));
        // Without ports the flows would stop other connections between the two hosts.
        let dropping = connection.flows(Owner::Verdict, id | DROPS, rank::BLOCKED, 0, "drop");
        let dropping = dropping.filter(|_| has_ports(connection.protocol)).into_iter().flatten();
        let flows =
            waiting.into_iter().flatten().chain(dropping.map(|flow| FlowMod { hard_timeout: DROP_FOR, ..flow }));
        let flows = Vec::from_iter(flows.filter(|flow| !self.blocks.contains_key(&flow.cookie)));
        let (client, more) = (connection.client.address, flows.len() as u32);
        let own = self.by_client.get(&client).copied().unwrap_or(0);
        if more > 0 && (self.blocks.len() as u32 + more > room - room / PART || own + more > room / PART) {
            return self.detain(client, room, context);
        }
        for flow in flows {
            self.blocks.insert(flow.cookie, Some(client));
            *self.by_client.entry(client).or_default() += 1;
            context.send(self.switch, change(flow));
        }
    }

    fn detain(&mut self, host: IpAddr, room: u32, context: &mut Context) {
        let until = context.now + u64::from(OVERFLOW) * SECOND;
        match self.detained.get(&host) {
            Some(&known) if known + SECOND >= until => return,
            None if self.detained.len() as u32 * 2 + 2 > room / PART => return self.hold(context),
            _ => self.detained.insert(host, until),
        };
        self.overflows += 1;
        for flow in ["src", "dst"].iter().filter_map(|side| flow(rank::DETAINED, &address(host, side), &goto(SPLIT))) {
            let cookie = cookie(Owner::Verdict, DETENTION, 0);
            context.send(self.switch, change(FlowMod { cookie, hard_timeout: OVERFLOW, ..flow }));
        }
    }

    pub fn hold(&mut self, context: &mut Context) {
        self.overflows += 1;
        if self.held.replace(context.now + u64::from(OVERFLOW) * SECOND).is_none() {
            context.orders.push(Order::Rewrite);
        }
    }

    pub fn removed(&mut self, cookie: u64) {
        if let Some(Some(client)) = self.blocks.remove(&cookie)
            && let Some(own) = self.by_client.get_mut(&client)
        {
            *own -= 1;
            if *own == 0 {
                self.by_client.remove(&client);
            }
        }
    }

    /// The switch has joined, with these flows.
    pub fn adopt(&mut self, flows: &[FlowStats]) {
        let is_block = |flow: &&FlowStats| {
            (Owner::of(flow.cookie), flow.table) == (Some(Owner::Verdict), SINGLES) && flow.priority != rank::DETAINED
        };
        self.blocks = flows.iter().filter(is_block).map(|flow| (flow.cookie, None)).collect();
        (self.by_client, self.detained) = Default::default();
    }

    /// What the last policy has refused, the next may allow. Its packets go on waiting for the engine.
    pub fn lift(&mut self, context: &mut Context) {
        if !self.blocks.is_empty() {
            let dropping = cookie(Owner::Verdict, DROPS, 0);
            context.send(self.switch, change(deletion(dropping, dropping | Owner::MASK)));
        }
    }

    pub fn tick(&mut self, context: &mut Context) {
        self.detained.retain(|_, until| *until > context.now);
        if self.held.take_if(|until| *until <= context.now).is_some() {
            context.orders.push(Order::Rewrite);
        }
    }
}
