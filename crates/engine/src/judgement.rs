//! What was decided about a packet or a connection, and by which rule.

use std::sync::Arc;

use weir_facts::Facts;
use weir_wire::Tuple;

use crate::{Origin, Phase, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Outcome {
    Allow,
    Deny,
    Reject,
    /// It passes only because the rule is under audit.
    WouldDrop,
}

impl Outcome {
    pub const ALL: [Outcome; 4] = [Outcome::Allow, Outcome::Deny, Outcome::Reject, Outcome::WouldDrop];

    pub const fn name(self) -> &'static str {
        match self {
            Outcome::Allow => "allow",
            Outcome::Deny => "deny",
            Outcome::Reject => "reject",
            Outcome::WouldDrop => "would_drop",
        }
    }

    /// Whether it leaves an earlier `would_drop` with this reason in place. A packet that is spoofed, say, would never
    /// have got as far as a later one.
    pub(crate) fn yields_to_audit(self, reason: Option<Reason>) -> bool {
        self == Outcome::Allow || self == Outcome::WouldDrop && reason.is_some_and(|reason| reason != Reason::Rule)
    }

    pub fn passes(self) -> bool {
        matches!(self, Outcome::Allow | Outcome::WouldDrop)
    }
}

/// The action `verdict()`: what a rule says that it is doing. It changes no forwarding.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ruling {
    pub outcome: Outcome,
    /// The name of the rule. Several flows may share one.
    pub rule: Option<Arc<str>>,
    pub reason: Option<Reason>,
}

/// Where an end of a connection is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Whereabouts {
    /// In the low 48 bits.
    pub mac: u64,
    /// None if the switch did not know, and for a flood.
    pub port: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Judgement {
    /// `Deny` also for a packet that no verdict denied, and that was dropped all the same.
    pub verdict: Outcome,
    /// The name in the verdict. Unless the reason is `Rule`, that rule may well have allowed the packet.
    pub rule: Option<Arc<str>>,
    /// That of the flow with the verdict, or else of the last flow that was met. None if no rule matched.
    pub origin: Option<Origin>,
    /// The [epoch](crate::Pipeline::epoch) of the rules.
    pub epoch: u64,
    /// None if it is allowed.
    pub reason: Option<Reason>,
    /// The security action that discarded it.
    pub detector: Option<&'static str>,
    pub client: Whereabouts,
    pub server: Whereabouts,
    pub vlan: Option<u16>,
}

impl Judgement {
    /// The name under which such drops are counted.
    pub fn reason_name(&self) -> Option<&'static str> {
        self.detector.or(self.reason.map(Reason::name))
    }
}

/// What a [`Decision`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// A connection passes: for the first time, or on other grounds than before. Its `Flow` event closes it.
    Connection { is_first: bool },
    /// So many packets with the same addresses, protocol and server's port. They were dropped, or passed without a
    /// connection, or else see [`Decision::repeats_connections`].
    Packets(u64),
    /// So many packets from one source. The rest of the tuple is that of the first.
    Source(u64),
    /// So many packets from one port of the switch. The tuple is that of the first.
    Port(u64),
}

impl Scope {
    pub fn packets(self) -> u64 {
        match self {
            Scope::Connection { .. } => 0,
            Scope::Packets(count) | Scope::Source(count) | Scope::Port(count) => count,
        }
    }
}

/// A decision that stands for several packets describes the first, and has the time of the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub time: u64,
    /// The packet's number in its capture, or 0.
    pub packet_number: u64,
    pub scope: Scope,
    /// The client's, if the packet has a connection, and else the packet's own. For ARP it has only the addresses, and
    /// for fragments no ports. None for any other frame that is not IP.
    pub tuple: Option<Tuple>,
    pub eth_type: u16,
    /// The packet came from the server.
    pub is_reply: bool,
    /// 0 unless it is TCP.
    pub tcp_flags: u8,
    /// The id and the phase of its connection, if it has one that lasts.
    pub connection: Option<(u64, Phase)>,
    pub judgement: Judgement,
    /// The flow as it was written, if the judgement has its origin and no name for it.
    pub flow: Option<Box<str>>,
    pub facts: Option<Box<Facts>>,
    /// The names that the client had resolved to the server's address, each with the time when its answer expired.
    pub expired: Vec<(Arc<str>, u64)>,
    /// The rules have verdicts, and it is a refusal, not something that every switch drops.
    pub is_refusal: bool,
    /// It counts connections that audit would drop, each of which has had a decision of its own.
    pub repeats_connections: bool,
}
