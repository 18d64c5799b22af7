//! A rule as the matcher runs it.

mod buffer;
mod state;
mod step;
mod test;
mod transform;

use std::sync::Arc;

use weir_protocols::apps::App;
use weir_wire::Tuple;

pub use buffer::{Buffer, Family, Stage};
pub use state::{Change, Condition, Counting, Effect, Name, Owner, Threshold, Track};
pub use step::{Arithmetic, Comparison, Content, Expression, Jump, MAX_VARIABLES, Operand, Reading, Start, Step};
pub use test::{Interval, Quantity, Test};
pub use transform::Transform;
pub use weir_wire::Ranges;

use crate::Action;

/// A set of applications. A connection whose application is undecided has the empty one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Apps(pub u128);

impl Apps {
    pub const NONE: Self = Self(0);

    pub const fn of(app: App) -> Self {
        const { assert!(App::ALL.len() <= 128) };
        Self(1 << app as u32)
    }

    pub const fn with(self, app: App) -> Self {
        Self(self.0 | Self::of(app).0)
    }

    #[inline]
    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Any,
    Number(u8),
    /// Of either IP version.
    Icmp,
}

#[derive(Debug)]
pub struct End {
    pub addresses: Arc<Ranges>,
    /// None for any, which packets without ports match too.
    pub ports: Option<Arc<Ranges>>,
}

#[derive(Debug)]
pub struct Header {
    pub transport: Transport,
    pub v6: Option<bool>,
    pub source: End,
    pub destination: End,
    pub both_ways: bool,
}

impl Header {
    #[inline]
    pub fn admits(&self, tuple: &Tuple) -> bool {
        let is_carried = match self.transport {
            Transport::Any => true,
            Transport::Number(number) => tuple.protocol == number,
            Transport::Icmp => tuple.is_icmp(),
        };
        is_carried
            && self.v6.is_none_or(|v6| v6 == tuple.v6)
            && (self.admits_ends(tuple) || self.both_ways && self.admits_ends(&tuple.reversed()))
    }

    #[inline]
    fn admits_ends(&self, tuple: &Tuple) -> bool {
        let has_port = |end: &End, port: u16| {
            end.ports.as_ref().is_none_or(|ports| tuple.has_ports() && ports.contains(port.into()))
        };
        has_port(&self.destination, tuple.dst_port)
            && has_port(&self.source, tuple.src_port)
            && self.source.addresses.contains(tuple.src.bits())
            && self.destination.addresses.contains(tuple.dst.bits())
    }
}

/// What a rule is tried on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The first packet of each direction, or the first since its application became known.
    Connection,
    Packet,
    Stream(Fallback),
    /// A request, a response, a handshake or the like.
    Message,
}

/// When a rule for streams is tried on a packet whose data is in none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    Always,
    /// If its direction has no stream at all.
    WithoutStream,
    Never,
}

/// A buffer as its transforms leave it.
#[derive(Debug, PartialEq)]
pub struct View {
    pub buffer: Buffer,
    pub transforms: Vec<Transform>,
}

/// What a rule asks of one buffer.
#[derive(Debug)]
pub struct Part {
    /// Its place among the set's views.
    pub view: usize,
    pub buffer: Buffer,
    pub steps: Vec<Step>,
    pub matches_absence: bool,
    /// Some position counts from the start of the data.
    pub is_anchored: bool,
    pub negates: bool,
    /// More data could undo a match.
    pub needs_end: bool,
    pub has_variables: bool,
}

impl Part {
    pub fn new(view: usize, buffer: Buffer, matches_absence: bool) -> Self {
        let (steps, is_anchored, negates, needs_end, has_variables) = Default::default();
        Self { view, buffer, steps, matches_absence, is_anchored, negates, needs_end, has_variables }
    }

    pub fn push(&mut self, step: Step) {
        if self.plain_steps().len() == self.steps.len() {
            self.is_anchored |= step.is_anchored() || step.is_relative() && !self.steps.iter().any(Step::moves_cursor);
        }
        self.negates |= step.is_negated();
        self.needs_end |= step.needs_end();
        self.has_variables |= step.defines().is_some();
        self.steps.push(step);
    }

    /// The steps before any decoding.
    fn plain_steps(&self) -> &[Step] {
        self.steps.split(|step| matches!(step, Step::Decode { .. })).next().unwrap_or_default()
    }

    /// What the buffer must hold for a match.
    pub fn contents(&self) -> impl Iterator<Item = &Content> {
        self.plain_steps().iter().filter_map(|step| match step {
            Step::Content(content) if !content.is_negated && !self.matches_absence => Some(content),
            _ => None,
        })
    }
}

#[derive(Debug)]
pub struct Rule {
    pub header: Header,
    pub scope: Scope,
    /// By [`Direction`](crate::Direction).
    pub directions: [bool; 2],
    pub apps: Option<Apps>,
    pub established: Option<bool>,
    pub tests: Vec<Test>,
    pub conditions: Vec<Condition>,
    pub parts: Vec<Part>,
    /// One part uses a number that another has read.
    pub shares_variables: bool,
    pub effects: Vec<Effect>,
    /// A detection filter comes first.
    pub thresholds: Vec<Threshold>,
    pub action: Action,
    pub alerts: bool,
    /// It asks for nothing that differs between the packets of a direction.
    pub is_lasting: bool,
    /// The tuning's directives that hold for some hosts only, by their places.
    pub exceptions: Vec<usize>,
}

impl Rule {
    #[inline]
    pub fn admits_app(&self, apps: Apps) -> bool {
        self.apps.is_none_or(|wanted| wanted.meets(apps))
    }
}
