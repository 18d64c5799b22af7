//! The settings of a switch, and the state that its workers share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};

use weir_facts::Identities;
use weir_wire::{Dialect, Frame, Headers, Packet};

use crate::connections::{Key, Quota};
use crate::learning::MacTable;
use crate::owner::Owners;
use crate::upcall::PacketInLimit;
use crate::{Audience, Neighbours, Quarantine};

pub const MAX_WORKERS: usize = 64;
pub const MAX_CONNECTIONS: usize = 1 << 25;

/// When lookups go through the action cache. The result is the same either way, which tests check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Caching {
    /// Except where the tables are so small that searching them is faster.
    #[default]
    WhereFaster,
    Always,
    Never,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// From 1 to [`MAX_WORKERS`].
    pub workers: usize,
    /// At most [`MAX_CONNECTIONS`]. Each worker gets an equal part.
    pub max_connections: usize,
    /// The open connections that one source address on one port may have. None means a quarter of the table.
    pub connections_per_source: Option<usize>,
    /// The bytes that studies and signatures may keep of connections' data. Each worker gets an equal part.
    pub inspection_memory: usize,
    /// Observes the connections of all forwarded packets, even if no rule needs them.
    pub track: bool,
    /// For watching captures: tracking does not check checksums.
    pub ignore_checksums: bool,
    /// Folds repeated alerts and drops into summaries, and caps their rate. Without verdicts, drops always are.
    pub fold_alerts: bool,
    /// Reports each connection when it ends.
    pub flow_events: bool,
    /// Reports [decisions](crate::Decision), and the end of each connection that has a judgement.
    pub decisions: bool,
    /// Learns the facts of connections, even if no rule needs them.
    pub study: bool,
    /// Learns identities, even if nothing needs them.
    pub identify: bool,
    /// Connections keep their [entrances](crate::Entrance). Rules that track none have all of theirs observed.
    pub meter: bool,
    /// The packet-ins that one port may cause in a second. 0 sets no limit.
    pub packet_in_rate: u32,
    pub dialect: Dialect,
    pub caching: Caching,
    /// Decides which worker owns a connection and which ports NAT picks. Fix it to make a run repeatable.
    pub seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            workers: 1,
            max_connections: 1 << 20,
            connections_per_source: None,
            inspection_memory: 1 << 30,
            track: false,
            ignore_checksums: false,
            fold_alerts: true,
            flow_events: false,
            decisions: false,
            study: false,
            identify: false,
            meter: false,
            packet_in_rate: 10_000,
            dialect: Dialect::default(),
            caching: Caching::default(),
            seed: crate::hash::random(),
        }
    }
}

/// The ports that packets can leave by.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Ports {
    /// Every number exists, and a flood is one output to [`FLOOD`](crate::port::FLOOD).
    #[default]
    Any,
    Only(Vec<u32>),
}

impl Ports {
    /// They must be sorted.
    #[inline(always)]
    pub(crate) fn has(&self, port: u32) -> bool {
        match self {
            Ports::Any => true,
            Ports::Only(sorted) => sorted.binary_search(&port).is_ok(),
        }
    }
}

pub struct Switch {
    pub(crate) settings: Settings,
    pub(crate) owners: Owners,
    pub(crate) quota: Quota,
    pub(crate) macs: MacTable,
    pub(crate) identities: Identities,
    pub(crate) neighbours: Neighbours,
    pub(crate) quarantine: Quarantine,
    /// When a detector last fired, to within some milliseconds.
    pub(crate) last_alarm: AtomicU64,
    flow_events: AtomicBool,
    pub(crate) packet_ins: PacketInLimit,
    /// The flags of an [`Audience`], above a bit that says that there is one.
    audience: AtomicU8,
}

impl Switch {
    /// Settings outside their limits are brought within them.
    pub fn new(mut settings: Settings) -> Arc<Self> {
        settings.workers = settings.workers.clamp(1, MAX_WORKERS);
        settings.max_connections = settings.max_connections.clamp(1, MAX_CONNECTIONS);
        let per_source = settings.connections_per_source.unwrap_or(settings.max_connections.div_ceil(4));
        Arc::new(Self {
            owners: Owners::new(&settings),
            quota: Quota::new(per_source, settings.max_connections),
            macs: MacTable::new(),
            identities: Identities::default(),
            neighbours: Neighbours::default(),
            quarantine: Quarantine::new(),
            last_alarm: AtomicU64::new(0),
            flow_events: AtomicBool::new(settings.flow_events),
            packet_ins: PacketInLimit::new(settings.packet_in_rate),
            audience: AtomicU8::new(0),
            settings,
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Has connections reported when they end, or no longer, unless the settings ask for that anyway.
    pub fn want_flow_events(&self, is_wanted: bool) {
        self.flow_events.store(is_wanted || self.settings.flow_events, Relaxed);
    }

    pub(crate) fn has_flow_events(&self) -> bool {
        self.flow_events.load(Relaxed)
    }

    /// Until this is first called, the controller is a port like any other, as a replay wants it.
    pub fn set_audience(&self, Audience { packet_ins, invalid_ttl, alerts }: Audience) {
        let bits = [alerts, invalid_ttl, packet_ins, true].into_iter().fold(0, |bits, flag| bits << 1 | u8::from(flag));
        self.audience.store(bits, Relaxed);
    }

    pub(crate) fn audience(&self) -> Option<Audience> {
        let bits = self.audience.load(Relaxed);
        (bits != 0).then_some(Audience { packet_ins: bits & 2 != 0, invalid_ttl: bits & 4 != 0, alerts: bits & 8 != 0 })
    }

    pub fn identities(&self) -> &Identities {
        &self.identities
    }

    pub fn neighbours(&self) -> &Neighbours {
        &self.neighbours
    }

    pub fn quarantine(&self) -> &Quarantine {
        &self.quarantine
    }

    /// The worker to give a frame to, so that it need not be handed over. None if any worker will do.
    pub fn owner_of(&self, frame: &Frame) -> Option<usize> {
        let headers = Headers::of(frame);
        let packet = Packet::new(frame, &headers);
        match Key::of(&packet) {
            Ok(key) => Some(self.owners.of(&key.tuple)),
            Err(_) => packet.tuple().map(|tuple| self.owners.of_fragments(&tuple)),
        }
    }

    /// The odd multiplier of the hash that finds a connection's owner, for a kernel program that does the same:
    /// `((src ^ dst ^ src_port ^ dst_port) * key >> 16) % workers` in 32 bits, with an IPv6 address as the xor of its
    /// four words, and no ports for fragments or for protocols that have none.
    pub fn owner_key(&self) -> u32 {
        self.owners.key()
    }

    /// Seldom writes, so that the workers do not fight over it in a flood.
    pub(crate) fn note_alarm(&self, now: u64) {
        if self.last_alarm.load(Relaxed) < now >> 23 {
            self.last_alarm.store(now >> 23, Relaxed);
        }
    }

    /// Forgets the MAC addresses that were learned on a port.
    pub fn forget_port(&self, port: u32) {
        self.macs.forget_port(port);
    }
}
