//! What an engine and the controller say to each other about single connections. None of it has a payload.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use weir_wire::build::Mac;

/// An engine's name for a connection that it lends to a switch. It is below 2^48, starts at random, and is used once.
pub type LoanId = u64;

pub const MAX_LOAN_ID: LoanId = (1 << 48) - 1;

/// A passive engine's copies have this VLAN priority, and no other frame that it gets has.
pub const COPY_PRIORITY: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Connection {
    /// The engine's own port, which tells the switch.
    pub port: u32,
    /// 0 is none.
    pub vlan: u16,
    pub protocol: u8,
    pub client: Peer,
    pub server: Peer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Peer {
    pub mac: Mac,
    pub address: IpAddr,
    /// It means nothing unless the protocol is TCP, UDP or SCTP.
    pub port: u16,
}

/// A connection of TCP or UDP that has settled, and has earned a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loan {
    pub id: LoanId,
    pub connection: Connection,
    /// The queue that its rule names.
    pub queue: Option<u32>,
}

/// All that the switch has carried since the loan began: from the client, and from the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub id: LoanId,
    pub packets: [u64; 2],
    pub bytes: [u64; 2],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromEngine {
    Lend(Vec<Loan>),
    /// Their slots are free at once.
    Recall(Vec<LoanId>),
    /// All its loans, for a master that it has just met. Its other flows are removed, and those that have none end.
    Lent(Vec<Loan>),
    /// It has refused these connections as a whole, and seen copies of them.
    Block(Vec<Connection>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToEngine {
    /// How many loans it may have at each of its ports. One that is left out has none.
    Slots(Vec<(u32, u32)>),
    /// Twice a second while it has loans, with those that have moved.
    Counted(Vec<Count>),
    /// Idle, recalled by either side, or refused. Each loan is here once, and its packets come to the engine again.
    Ended(Vec<Count>),
}
