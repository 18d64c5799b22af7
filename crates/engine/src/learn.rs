//! `learn`: an action that makes a rule out of the packet.

use weir_wire::Slice;

/// Timeouts are in seconds, and 0 for none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Learn {
    pub table: u8,
    pub priority: u16,
    pub cookie: u64,
    pub idle_timeout: u16,
    pub hard_timeout: u16,
    pub fin_idle_timeout: u16,
    pub fin_hard_timeout: u16,
    pub send_flow_removed: bool,
    /// The rules that it made go when the last rule with such an action for their table and cookie does.
    pub delete_learned: bool,
    /// The most rules of this table and cookie, or 0 for no limit of its own.
    pub limit: u32,
    pub specs: Vec<Spec>,
}

/// A part of the new rule. A source has as many bits as its destination.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Spec {
    Match(Source, Slice),
    Load(Source, Slice),
    Output(Slice),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Constant(u128),
    /// Of the packet that is learned from.
    Field(Slice),
}

/// A change to the tables that a packet has asked for.
#[derive(Clone, Debug)]
pub struct Amendment {}
