//! What a rule does to a packet.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use weir_wire::build::Mac;
use weir_wire::numbers::VLAN_PRESENT;
use weir_wire::{Detour, Field, Slice};

use crate::balance::Pool;
use crate::clock::Zone;
use crate::learn::Learn;
use crate::security::SecurityAction;
use crate::{Controller, LinkChoice, Ruling};

/// Port numbers with a meaning of their own, as OpenFlow 1.3 assigns them.
pub mod port {
    /// The highest number of an ordinary port.
    pub const MAX: u32 = 0xffff_ff00;
    /// Stands for the gateway, as `out_port`, until a link is chosen. Nothing can be sent to it.
    pub const ROUTER: u32 = 0xffff_efff;
    /// What is sent here goes nowhere, but counts as forwarded: it is no drop, its connection stays, and identities learn
    /// from it. Policies use it for frames that somebody else delivers: the copies that a fabric's engine judges, and
    /// what a gateway's monitor has read from a socket of its own.
    pub const SINK: u32 = 0xffff_ffe0;
    /// The port that the packet came in on, which plain output never sends to.
    pub const IN_PORT: u32 = 0xffff_fff8;
    /// The first table. Only for a packet that a controller sends.
    pub const TABLE: u32 = 0xffff_fff9;
    /// Wherever a learning switch would send the packet.
    pub const NORMAL: u32 = 0xffff_fffa;
    /// Every port but the one that the packet came in on.
    pub const FLOOD: u32 = 0xffff_fffb;
    /// The same as [`FLOOD`].
    pub const ALL: u32 = 0xffff_fffc;
    /// As an output, the whole packet in a packet-in. A packet that a controller sends may come from here.
    pub const CONTROLLER: u32 = 0xffff_fffd;
    /// The host's own stack.
    pub const LOCAL: u32 = 0xffff_fffe;
    /// No port in particular.
    pub const ANY: u32 = 0xffff_ffff;
    /// From here to [`MAX`] are the ports of a service chain's built-in functions. Nothing is flooded to them.
    pub const FIRST_BUILT_IN: u32 = 0xffff_f000;

    /// From the 16 bits of OpenFlow 1.0, whose last 256 numbers are the reserved ones.
    pub(crate) fn widen(port: u16) -> u32 {
        u32::from(port) | if port >= MAX as u16 { 0xffff_0000 } else { 0 }
    }

    #[inline]
    pub const fn is_built_in(port: u32) -> bool {
        FIRST_BUILT_IN <= port && port <= MAX
    }
}

/// The bits of [`Field::CtState`].
pub mod ct_state {
    pub const NEW: u8 = 0x01;
    pub const ESTABLISHED: u8 = 0x02;
    pub const RELATED: u8 = 0x04;
    pub const REPLY: u8 = 0x08;
    pub const INVALID: u8 = 0x10;
    pub const TRACKED: u8 = 0x20;
    pub const SOURCE_NAT: u8 = 0x40;
    pub const DESTINATION_NAT: u8 = 0x80;

    /// The names of the bits, from the lowest.
    pub const NAMES: [&str; 8] = ["new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"];
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// To an ordinary port, or one of those in [`port`].
    Output(u32),
    /// Sets the bits of a writable field under `mask`. `mod_vlan_vid` is this on `VlanTci`, with the present bit.
    Set {
        field: Field,
        value: u128,
        mask: u128,
    },
    PushVlan(u16),
    PopVlan,
    PushMpls(u16),
    PopMpls(u16),
    /// If the TTL runs out, the rule's remaining actions are skipped.
    DecTtl,
    DecMplsTtl,
    /// Looks the packet up in a table and runs what it finds, then goes on. As the last action, this is `goto_table`.
    Resubmit(u8),
    Normal(Normal),
    /// Fills in [`Field::MinuteOfWeek`].
    Clock(Zone),
    /// Answers the sender with a reset or an ICMP error.
    Reject,
    /// A router's step. It lowers the TTL, and drops what cannot go on.
    Route(Routing),
    /// Sets one bit of a register or of the metadata to whether the TCP header has this option.
    TcpOption {
        kind: u8,
        to: Slice,
    },
    /// Answers a ping.
    AnswerEcho,
    Ct(Box<Ct>),
    CtClear,
    /// Ends the connection of the last [`Action::Ct`]. The packet goes on untracked.
    CtEnd,
    /// Sets [`Field::OutPort`] to a usable link, or to 0, and addresses the frame to the next hop there.
    ChooseLink(Box<LinkChoice>),
    Security(SecurityAction),
    Verdict(Ruling),
    /// Drops a packet from or to a quarantined host.
    Quarantine,
    Discovery(Discovery),

    Controller(Box<Controller>),
    Group(u32),
    Meter(u32),
    /// Adds to the action set, which is run when the packet's tables are done.
    WriteActions(Box<[Action]>),
    ClearActions,

    /// Chooses the queue for the outputs after it.
    SetQueue(u32),
    /// Goes back to the queue that the packet came with.
    PopQueue,
    /// Chooses the service chain for the outputs after it.
    SetChain(Detour),

    PushPbb(u16),
    PopPbb,
    CopyTtlOut,
    CopyTtlIn,

    /// Both have the same number of bits.
    Move {
        from: Slice,
        to: Slice,
    },
    Push(Slice),
    Pop(Slice),
    /// To the port whose number these bits hold.
    OutputField(Slice),
    /// [`Action::Resubmit`] with a changed key, which only the lookup sees.
    ResubmitAs {
        /// None keeps the packet's.
        in_port: Option<u32>,
        table: u8,
        /// Looks up the tuple with which the connection began.
        original: bool,
    },
    /// Runs actions on a copy of the packet.
    Clone(Box<[Action]>),
    /// Ends all actions but those of the action set.
    Exit,
    /// Does nothing.
    Note(Box<[u8]>),
    Learn(Arc<Learn>),
    /// Shortens the rule's timeouts, in seconds, when a TCP segment has FIN or RST. 0 leaves one as it is.
    FinTimeout {
        idle: u16,
        hard: u16,
    },

    /// Makes the rule a part of a conjunctive match. It has no other kind of action then, but for notes.
    Conjunction {
        id: u32,
        /// From 1 to `clauses`.
        clause: u8,
        /// From 2 to 64.
        clauses: u8,
    },
}

/// The actions that use ARP and IPv6 neighbour discovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Discovery {
    /// Notes the MAC address that the sender of such a message has.
    Learn { domain: u16 },
    /// Tells the sender of a request that this MAC address has the address that it wants.
    Answer { mac: Mac, is_router: bool },
    /// Addresses the frame to the host to which NAT has sent the packet. Probes for it are from `mac`, and begin in `table`.
    /// If `is_routed`, it does so for any packet, by its destination alone.
    NextHop { mac: Mac, table: u8, domain: u16, is_routed: bool },
}

/// Learns and looks up as [`port::NORMAL`] does. In place of sending, it runs a table for each port, with
/// [`Field::OutPort`] set. The actions after it see the packet as it was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Normal {
    pub table: u8,
    /// Each has addresses of its own. Plain `normal` uses 0.
    pub domain: u16,
    /// This address is never learned, and is at [`port::ROUTER`].
    pub router: Option<Mac>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Routing {
    /// The source of its errors, for IPv4 and IPv6. None is the destination of the packet.
    pub from: [Option<IpAddr>; 2],
    /// The longest IP packet that may go on.
    pub mtu: Option<u16>,
    /// TCP is to keep its packets within this length.
    pub mss_mtu: Option<u16>,
}

/// Connection tracking.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ct {
    pub zone: u16,
    /// 16 bits that give the zone, in place of `zone`.
    pub zone_from: Option<Slice>,
    pub commit: bool,
    /// With `commit`: a connection for which this packet is a reply is replaced by one that starts with it.
    pub force: bool,
    /// With `commit`: a new connection is taken back unless this packet is sent, and until then may still get a mapping.
    pub tentative: bool,
    /// A TCP segment in mid-stream that has no connection is taken for a reply.
    pub reverse: bool,
    /// A TCP segment whose handshake was seen in one direction only is new, and not invalid.
    pub one_way: bool,
    /// Where a tracked copy of the packet goes on. The actions after this one see the packet untracked.
    pub table: Option<u8>,
    /// With `commit`: each is an [`Action::Set`] of, or an [`Action::Move`] to, the connection's mark or label.
    pub exec: Vec<Action>,
    pub nat: Option<Nat>,
}

/// All forms apply the mapping that a connection has. All but the first choose one when they commit a new connection.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Nat {
    Existing,
    Source(NatRange),
    Destination(NatRange),
    Balance(Arc<Pool>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NatRange {
    /// None keeps the address. Both ends are of one IP version, and packets of the other are not translated.
    pub addresses: Option<RangeInclusive<IpAddr>>,
    /// None keeps the port, unless a source port has to change to keep two connections apart.
    pub ports: Option<RangeInclusive<u16>>,
    /// Chooses the port at random, even if the packet's own is free.
    pub random: bool,
    /// Gives a client the same address whatever it connects to.
    pub persistent: bool,
}

impl Action {
    /// This action, and all those inside it.
    pub fn within(&self) -> impl Iterator<Item = &Action> {
        let (mut first, mut inner) = (Some(self), Vec::new());
        std::iter::from_fn(move || {
            let action = first.take().or_else(|| inner.pop())?;
            if let Action::WriteActions(actions) | Action::Clone(actions) = action {
                inner.extend(actions.iter().rev());
            }
            Some(action)
        })
    }

    /// Whether the key after this action depends on more than the key before it. No cache entry spans such an action.
    pub(crate) fn is_barrier(&self) -> bool {
        use Field::*;
        match *self {
            Action::Output(_) | Action::Resubmit(_) | Action::CtClear | Action::Security(_) => false,
            Action::Verdict(_) | Action::Reject | Action::AnswerEcho => false,
            Action::Quarantine | Action::SetQueue(_) | Action::PopQueue | Action::SetChain(_) => false,
            Action::Push(_) | Action::OutputField(_) | Action::Note(_) => false,
            Action::Learn(_) | Action::FinTimeout { .. } => false,
            Action::Controller(_) | Action::WriteActions(_) | Action::ClearActions => false,
            Action::Set { field: VlanTci, value, mask } => value & mask & u128::from(VLAN_PRESENT) == 0,
            Action::Set { field, .. } => {
                matches!(field, IcmpType | IcmpCode | NdTarget | NdSll | NdTll) || field.names_next_header()
            }
            _ => true,
        }
    }

    /// Whether a packet may belong to another connection after this action.
    pub(crate) fn changes_tuple(&self) -> bool {
        match self {
            Action::Set { field, .. } => field.is_in_tuple(),
            Action::Move { to, .. } | Action::Pop(to) => to.field.is_in_tuple(),
            Action::Ct(ct) => ct.nat.is_some(),
            Action::PushMpls(_) | Action::PopMpls(_) | Action::PushPbb(_) | Action::PopPbb => true,
            _ => false,
        }
    }
}
