//! What a packet is run for, and the hooks by which that is told of its way.

use weir_facts::Condition;
use weir_wire::Tuple;

use super::Settled;
use crate::connections::Connections;
use crate::learning::Stations;
use crate::{Judgement, Note};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Forward,
    /// Changes nothing but the frame, which is a copy.
    Probe,
    /// Changes nothing but the frame and a scratch table of connections.
    Trace,
}

pub trait Recorder {
    const MODE: Mode;
    /// The packet stands for others that have been forwarded already.
    const IN_HINDSIGHT: bool = false;
    /// It is told the judgement of a packet that is forwarded for real.
    const IS_WITNESS: bool = false;

    #[inline(always)]
    fn note(&mut self, _note: impl FnOnce() -> Note) {}

    /// Called with what each lookup finds.
    #[inline(always)]
    fn met(&mut self, _table: u8, _rule: Option<u32>) {}

    /// Called with the place in its group of each bucket that is run.
    #[inline(always)]
    fn chose(&mut self, _bucket: u32) {}

    #[inline(always)]
    fn sent(&mut self, _port: u32) {}

    /// Called in a trace and for a witness, unless the packet is sent without a verdict.
    fn judged(&mut self, _judgement: Judgement) {}

    /// Called if any action of a rule that was met is not run, or a like packet might go another way.
    #[inline(always)]
    fn cut_short(&mut self) {}

    /// Called with each value that goes from a field to a port, or to a field that [has an effect](crate::slices::has_effect),
    /// and with each choice of a link.
    #[inline(always)]
    fn took(&mut self, _value: u128) {}

    /// Called with the sender and the receiver, when either form of `normal` looks them up.
    #[inline(always)]
    fn switched(&mut self, _stations: Stations) {}

    /// Called when `normal(table)` takes the packet itself to one port, with the VLAN in which it has looked.
    #[inline(always)]
    fn crossed(&mut self, _port: u32, _vlan: u16) {}

    /// The packet's connection, if the packet is on a shortcut.
    #[inline(always)]
    fn settled(&self) -> Option<Settled> {
        None
    }

    /// Called before a tuple is looked up.
    #[inline(always)]
    fn prepare(&mut self, _connections: &mut Connections, _tuple: &Tuple, _zone: u16) {}

    /// A `ct_state` to use in place of what tracking says.
    #[inline(always)]
    fn assumed_state(&self) -> Option<u8> {
        None
    }

    /// The port at which `normal` is taken to find every receiver.
    #[inline(always)]
    fn assumed_out_port(&self) -> Option<u32> {
        None
    }

    /// What every `clock()` is taken to read.
    #[inline(always)]
    fn assumed_minute(&self) -> Option<u16> {
        None
    }

    /// Facts that every connection is taken to have.
    #[inline(always)]
    fn assumed_facts(&self) -> &[Condition] {
        &[]
    }
}

pub struct Forward;

impl Recorder for Forward {
    const MODE: Mode = Mode::Forward;
}

pub struct Probe;

impl Recorder for Probe {
    const MODE: Mode = Mode::Probe;
}
