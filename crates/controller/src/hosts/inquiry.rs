//! Finding out whether a host is still behind its port.
//!
//! It is asked by ARP and neighbour discovery, and the counter of its flow is read before and after. So a host that
//! ignores questions stays too, as long as it sends anything. The second reading also shows that the switch has sent the
//! questions: a slow switch delays the result, and does not change it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use weir_engine::{SECOND, port};
use weir_openflow::flow::WireMatch;
use weir_openflow::message::{FlowFilter, FlowStats, Request};
use weir_wire::build::Mac;
use weir_wire::discovery;
use weir_wire::numbers::ether;

use super::register::Resident;
use crate::plain::{self, OWN_MAC, eth_src, in_port};
use crate::tables::SOURCES;
use crate::{Context, Jack, Order, Wait};

const QUESTIONS: u8 = 3;
const QUESTION_EVERY: u64 = SECOND / 10;
/// A counter may still rise for a while after its host has left, as some switches update them late.
const ATTEMPTS: u8 = 5;
const TIME_LIMIT: u64 = 5 * SECOND;

/// A frame that waits for room, or for its sender's address.
pub struct Claim {
    pub at: Jack,
    pub frame: Vec<u8>,
}

pub struct Inquiry {
    pub claim: Claim,
    pub mac: Mac,
    pub at: Jack,
    questions: Vec<Vec<u8>>,
    attempts: u8,
    stage: Stage,
    pub deadline: u64,
}

enum Stage {
    Counting,
    Asking { packets: u64, asked: u8, next: u64 },
    Recounting { packets: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Answers,
    /// It does not answer for the addresses that it had.
    Sends,
    Gone,
    /// Its switch has not replied.
    Unknown,
}

impl Inquiry {
    pub fn begin(claim: Claim, host: &Resident, context: &mut Context) -> Self {
        let addresses: BTreeSet<_> = host.addresses().chain([discovery::link_local(host.mac).into()]).collect();
        let questions = addresses.into_iter().map(|address| question(host.mac, host.tag, address)).collect();
        let (stage, deadline) = (Stage::Counting, context.now + TIME_LIMIT);
        let inquiry = Self { claim, mac: host.mac, at: host.at, questions, attempts: 1, stage, deadline };
        // The host may be so new that it has no flow yet.
        context.orders.push(Order::SendAfter(Wait::Programs, inquiry.at.switch, inquiry.count().into()));
        inquiry
    }

    fn count(&self) -> Request {
        let matches = WireMatch(vec![in_port(self.at.port), eth_src(self.mac)]);
        Request::Flows(FlowFilter { table: SOURCES, matches, ..FlowFilter::all() })
    }

    pub fn advance(&mut self, context: &mut Context) {
        let Stage::Asking { packets, asked, next } = self.stage else { return };
        if next <= context.now && asked < QUESTIONS {
            for question in &self.questions {
                context.send(self.at.switch, plain::packet_out(port::CONTROLLER, self.at.port, question.clone()));
            }
            self.stage = Stage::Asking { packets, asked: asked + 1, next: context.now + QUESTION_EVERY };
        } else if next <= context.now {
            context.send(self.at.switch, self.count());
            self.stage = Stage::Recounting { packets };
        }
    }

    pub fn see_flows(&mut self, flows: &[FlowStats], context: &mut Context) -> Option<Finding> {
        let source = eth_src(self.mac);
        let own = flows.iter().filter(|flow| flow.table == SOURCES && flow.matches.0.contains(&source));
        let packets = own.map(|flow| flow.traffic.packets).reduce(u64::wrapping_add)?;
        match self.stage {
            Stage::Counting => {}
            Stage::Asking { .. } => return None,
            Stage::Recounting { packets: before } if before == packets => return Some(Finding::Gone),
            Stage::Recounting { .. } if self.attempts == ATTEMPTS => return Some(Finding::Sends),
            Stage::Recounting { .. } => self.attempts += 1,
        }
        self.stage = Stage::Asking { packets, asked: 0, next: context.now };
        self.advance(context);
        None
    }
}

/// It goes to the host alone, so that others behind the port do not hear it.
fn question(mac: Mac, tag: Option<u16>, address: IpAddr) -> Vec<u8> {
    let tag = tag.map(|tag| [ether::VLAN.to_be_bytes(), tag.to_be_bytes()].concat()).unwrap_or_default();
    [&mac[..], &OWN_MAC, &tag, &discovery::probe(OWN_MAC, address)[12..]].concat()
}
