//! Shortcuts: for a connection that has settled, everything that the pipeline does to it, as one flat list.
//!
//! A packet's way through the tables depends on its tuple, its connection, and its *context*: the other fields that
//! some rule looks at, such as the port, the VLAN or the TCP flags. Once a side of a connection has sent a few packets,
//! the rules that one of them met are flattened into a shortcut, and the connection remembers its number. A later
//! packet with the same context costs the one hash lookup that finds its connection. It is still tracked, counted and
//! inspected.
//!
//! A connection forgets its shortcuts whenever anything changes that `ct()` shows to rules. Connections that go the
//! same way share one. Numbers are not reused after a reload, so the old ones are stale without a connection being
//! touched; only when the numbers run out are all connections made to forget theirs. The same happens when an
//! [era](crate::clock) ends, and now and then while there is no room, so that ways which nobody goes any more give way.
//!
//! After an edit a shortcut rests until one packet has gone its way through the tables. If the
//! [journal](crate::journal) then shows that the edits have spared it, it serves all of its connections again.

mod context;
mod crossing;
mod flatten;
mod way;

use std::sync::Arc;

use foldhash::HashMap;
use weir_wire::{Field, Headers};

pub use context::{Context, ContextMask};
pub use flatten::flatten;
pub use way::Way;

use crate::connections::Connections;
use crate::journal::{Journal, Trail};
use crate::security::Inspection;
use crate::{Action, Normal, Pipeline, SECOND, groups};
use crossing::Crossing;

/// Further ways go on being interpreted.
const MAX_SHORTCUTS: usize = 30_000;
/// How long the shortcuts stay as they are once there is no room for more.
const RENEWAL: u64 = 10 * SECOND;
/// In place of a number while a way is being learned. No shortcut has it.
pub const LEARNING: u16 = u16::MAX;
/// With a second tag, taking one off would show the rules a field that is not in the context.
const LONGEST_LINK_HEADER: u16 = 18;

/// Rules that are met with nothing to do between them. One op holds several, since most rules of a policy only set
/// registers, and a shortcut should fill few cache lines.
#[derive(Clone, Copy)]
pub struct Met {
    rules: [u32; 9],
    count: u8,
}

impl Met {
    #[inline(always)]
    pub fn rules(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.rules.iter().copied().take(self.count.into())
    }
}

pub enum Op {
    Matched(Met),
    /// In this table.
    Missed(u8),
    /// Counts the packet for a group, or for one of its buckets.
    Grouped(Arc<groups::Entry>, Option<u16>),
    /// The action set begins.
    Concluded,
    /// Counts what this rule would drop.
    Audited(u32),
    Output(u32),
    /// Notes in the MAC table where the sender is.
    Learn(Normal),
    /// Applies the connection's NAT.
    Translate,
    Edit(Action),
    Inspect(Arc<Inspection>),
}

#[derive(Default)]
pub struct Shortcut {
    context: Context,
    /// A packet with a lower TTL would not get to the end. Above any TTL if the way cannot be flattened.
    least_ttl: u16,
    pub ops: Box<[Op]>,
    pub crossing: Option<Box<Crossing>>,
    /// It has `next_hop(routed)`.
    pub is_routed: bool,
    pub trail: Trail,
}

impl Shortcut {
    #[inline(always)]
    pub fn is_for(&self, context: &Context) -> bool {
        self.context.is(context)
    }

    #[inline(always)]
    pub fn admits(&self, headers: &Headers) -> bool {
        headers.key.get(Field::IpTtl) as u16 >= self.least_ttl && headers.layout.network <= LONGEST_LINK_HEADER
    }
}

pub struct Shortcuts {
    /// The number of the first of `all`. Connections without a shortcut have 0.
    first: u16,
    all: Vec<Shortcut>,
    numbers: HashMap<Way, u16>,
    /// When they are to be forgotten, once a way has found no room.
    renewal: Option<u64>,
}

impl Shortcuts {
    pub fn new() -> Self {
        Self { first: 1, all: Vec::new(), numbers: HashMap::default(), renewal: None }
    }

    /// Makes every number stale. If they start again, connections forget the ones that they have.
    pub fn reset(&mut self, connections: &mut Connections) {
        let next = usize::from(self.first) + self.all.len() + usize::from(self.renewal.is_some());
        let exhausted = next + MAX_SHORTCUTS >= usize::from(LEARNING);
        *self = Self { first: if exhausted { 1 } else { next as u16 }, ..Self::new() };
        if exhausted {
            connections.forget_shortcuts();
        }
    }

    /// The number for a side whose way found no room, so that it does not try again with each packet.
    pub fn no_room(&self) -> u16 {
        self.first + MAX_SHORTCUTS as u16
    }

    pub fn renew_if_due(&mut self, now: u64, connections: &mut Connections) {
        if self.renewal.is_some_and(|renewal| now >= renewal) {
            self.reset(connections);
        }
    }

    #[inline(always)]
    pub fn get(&self, number: u16, pipeline: &Pipeline) -> Option<&Shortcut> {
        self.all.get(usize::from(number.wrapping_sub(self.first))).filter(|it| it.trail.revision == pipeline.revision)
    }

    /// The number of the shortcut for a way that a packet has gone to its end.
    /// `observing` says that packets are tracked as they come in.
    pub fn learn(&mut self, way: &Way, pipeline: &Pipeline, journal: &Journal, observing: bool, now: u64) -> u16 {
        let is_spared = |shortcut: &Shortcut| journal.spares(&shortcut.trail, pipeline);
        if let Some(&number) = self.numbers.get(way) {
            let known = &mut self.all[usize::from(number - self.first)];
            if known.trail.revision == pipeline.revision || is_spared(known) {
                known.trail.revision = pipeline.revision;
                return number;
            }
        }
        if self.all.len() == MAX_SHORTCUTS {
            let is_half_stale = || self.all.iter().filter(|known| is_spared(known)).count() < MAX_SHORTCUTS / 2;
            self.renewal.get_or_insert_with(|| if is_half_stale() { now } else { now + RENEWAL });
            return self.no_room();
        }
        let impassable = || Shortcut {
            context: way.context,
            least_ttl: u16::MAX,
            trail: way.trail(pipeline, &[]),
            ..Shortcut::default()
        };
        self.all.push(flatten(way, pipeline, observing).unwrap_or_else(impassable));
        let number = self.first + self.all.len() as u16 - 1;
        self.numbers.insert(*way, number);
        number
    }

    /// Whether a way can be learned from a packet.
    pub fn can_learn_from(headers: &Headers) -> bool {
        headers.layout.network <= LONGEST_LINK_HEADER
    }
}
