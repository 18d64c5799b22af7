//! What the protocol needs of the switch that it speaks for.

use std::sync::Arc;

pub use weir_engine::Audience;
use weir_engine::security::{Meter, Reading};
use weir_engine::{PacketOut, Pipeline, PortConfig, TableCounters, Traffic};
use weir_wire::build::Mac;

/// The workers do what they are told in order, so whatever is asked after an install meets the new tables.
pub trait Device {
    /// May return before the workers have it.
    fn install(&mut self, pipeline: Arc<Pipeline>);

    /// May return before the packet has left.
    fn send(&mut self, packet: PacketOut);

    /// Returns when all that was asked so far is done, in the kernel too.
    fn settle(&mut self);

    fn rule_counters(&mut self, numbers: &[u32]) -> Vec<Traffic>;

    /// By table. It may end before the last. Asking also brings the counters of groups up to date.
    fn table_counters(&mut self) -> Vec<TableCounters>;

    fn ports(&mut self) -> Vec<Port>;

    fn port_stats(&mut self) -> Vec<PortStats>;

    /// An error says why not.
    fn configure_port(&mut self, number: u32, config: PortConfig) -> Result<(), String>;

    fn queues(&mut self) -> Vec<Queue>;

    /// What the security actions of the installed pipeline measure.
    fn readings(&mut self) -> (Arc<Pipeline>, Vec<(Meter, Reading)>);

    /// Says whether any controller wants packet-ins, those for a TTL that has run out, and alerts.
    fn set_audience(&mut self, audience: Audience);

    /// A piece of a note from `weir controller`. An error says why it is refused.
    fn note(&mut self, _piece: Vec<u8>) -> Result<(), String> {
        Ok(())
    }

    /// How facts are to be learned from now on, if the last note has changed that. The flows that follow may need it.
    fn take_learning(&mut self) -> Option<Arc<weir_facts::Settings>> {
        None
    }

    /// A connection that takes notes has become master.
    fn new_master(&mut self) {}
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Port {
    pub number: u32,
    pub name: String,
    pub mac: Mac,
    pub config: PortConfig,
    pub has_link: bool,
    /// In kbit/s, or 0 if it is not known.
    pub speed: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortStats {
    pub number: u32,
    pub received: Traffic,
    pub sent: Traffic,
    pub receive_drops: u64,
    pub send_drops: u64,
    pub receive_errors: u64,
    pub send_errors: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Queue {
    pub port: u32,
    pub id: u32,
    /// In thousandths of the port's rate.
    pub min_rate: Option<u16>,
    pub max_rate: Option<u16>,
    pub sent: Traffic,
    pub dropped: u64,
    /// How long it has been there.
    pub age: u64,
}
