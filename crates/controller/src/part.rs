//! What the controller's jobs have in common.

use std::any::Any;

use weir_openflow::message::{Alert, Body, FlowRemoved, FlowStats, Reply};

use crate::note::Note;
use crate::{Dpid, Fabric, Jack, Program, Records};

/// One job of a master. Parts are made anew for each term, and hear of an event in a fixed order.
pub trait Part: Any + Send {
    fn handle(&mut self, _event: &Event, _context: &mut Context) -> Heard {
        Heard::PassOn
    }

    /// Comes once before each round of [`Part::write`]. What it sends follows that round's changes.
    fn prepare(&mut self, _context: &mut Context) {}

    /// Adds its pages. Rounds are frequent, so a part keeps the pages that have not changed.
    fn write(&mut self, _fabric: &Fabric, _switch: Dpid, _program: &mut Program) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heard {
    PassOn,
    /// No later part hears of it.
    Taken,
}

#[derive(Debug)]
pub enum Event<'a> {
    /// The first of a term.
    Elected(&'a Records<'a>),
    /// With the [fleeting](crate::Owner) flows that it has from earlier terms.
    Joined(Dpid, &'a [FlowStats]),
    Left(Dpid),
    /// It has come, gone, or changed its state. The fabric has that already.
    PortChanged(Jack),
    Packet(Packet<'a>),
    FlowRemoved(Dpid, &'a FlowRemoved),
    /// To a request that a part has sent. A list of queues is whole, and any other may come in several.
    Reply(Dpid, &'a Reply),
    /// A switch has refused a message that a part has sent, which is given as far as the error holds it.
    Refused(Dpid, &'a weir_openflow::message::ErrorMessage),
    Alert(Dpid, &'a Alert),
    Note(Dpid, &'a Note),
    /// Every [`TICK`].
    Tick,
}

pub const TICK: u64 = weir_engine::SECOND / 20;

/// A packet-in.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    pub from: Jack,
    /// The table that has sent it.
    pub table: u8,
    pub frame: &'a [u8],
    pub headers: &'a weir_wire::Headers,
}

pub struct Context<'a> {
    pub fabric: &'a mut Fabric,
    /// In nanoseconds since 1970, and never going back.
    pub now: u64,
    /// This controller's `--name`.
    pub name: &'a str,
    pub orders: &'a mut Vec<Order>,
}

#[derive(Debug)]
pub enum Order {
    /// Dropped if the switch is not connected.
    Send(Dpid, Body),
    Tell(Dpid, Note),
    /// Sent once those switches have confirmed all that was ordered before.
    SendAfter(Wait, Dpid, Body),
    /// The part's pages have changed, though the fabric has not.
    Rewrite,
    /// Writes a record, or removes it, in the background.
    Store(String, Option<Vec<u8>>),
    /// For the event log: an `event_type`, and what stands under `weir`.
    Report(&'static str, serde_json::Value),
}

#[derive(Debug)]
pub enum Wait {
    /// For every switch to have its program for the fabric as it is now.
    Programs,
    Switches(Vec<Dpid>),
}

impl Packet<'_> {
    pub(crate) fn view<'a>(&'a self, meta: &'a weir_wire::Meta) -> weir_wire::Packet<'a> {
        weir_wire::Packet { bytes: self.frame, meta, key: &self.headers.key, layout: &self.headers.layout }
    }
}

impl Context<'_> {
    pub fn send(&mut self, switch: Dpid, body: impl Into<Body>) {
        self.orders.push(Order::Send(switch, body.into()));
    }

    pub fn tell(&mut self, switch: Dpid, note: Note) {
        self.orders.push(Order::Tell(switch, note));
    }
}
