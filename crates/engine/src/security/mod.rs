//! Where security actions plug in.
//!
//! A kind of action is one type that implements [`Detector`], and one [`Registration`]. The engine does what all kinds
//! have in common: `policy`, `id` and `by`; forming clusters; feeding a packet to a cluster once, however many actions
//! name it; ranking the policies of adjacent actions; tracking connections and reassembling fragments for the kinds
//! that need them; and folding alerts.
//!
//! A *cluster* is the data that actions share. Its *members* are the actions that test their thresholds on it. The
//! detector type is one worker's state for one cluster, and is made when that worker first needs it. What workers must
//! have in common goes into [`Detector::Cluster`].

mod action;
mod clusters;
mod files;
mod inspectors;
mod meter;
mod parameters;
mod subject;

use std::any::Any;
use std::sync::Arc;

use weir_wire::Layer;

pub(crate) use action::Term;
pub use action::{By, Policy, Registration, SecurityAction};
pub(crate) use clusters::{Check, ClusterPlan, Clusters, Inspection, Move};
pub use files::{Compiled, Elsewhere, Files, Shelf};
pub(crate) use inspectors::Inspectors;
pub use meter::{Level, Meter, Reading};
pub use parameters::{ParameterError, Parameters};
pub(crate) use subject::Findings;
pub use subject::{Subject, Tracking};

use crate::{Connection, Handle, NEVER};

/// What an action needs of a packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// The innermost layer that it reads. It is never shown a packet that lacks this layer: fragments are reassembled
    /// first, and a malformed packet counts as one that it could not inspect.
    pub reads: Option<Layer>,
    /// It needs the packet's connection, and so all of its headers.
    pub tracks: bool,
    /// It wants connections followed through packets with bad checksums.
    pub tolerates_bad_checksums: bool,
    /// Once a connection has settled, it needs only the number and size of the packets, and may learn them late. It is
    /// then fed one packet that stands for many. While it fires, it gets the real ones again.
    pub counters_suffice: bool,
}

/// An action that tests its threshold on a cluster.
#[derive(Debug)]
pub struct Member<'a, S> {
    pub settings: &'a S,
    pub by: By,
    pub policy: Policy,
}

/// Which worker a detector runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    pub worker: usize,
    pub workers: usize,
}

/// The worker's connections, for looking at one again later.
pub trait Revisit {
    /// None if the connection has ended.
    fn connection(&self, handle: Handle) -> Option<&Connection>;
}

pub trait Detector: Sized + Send + 'static {
    /// As in a flow file.
    const NAME: &'static str;
    /// The names of its own parameters. Any other is refused before [`Detector::settings`] is called.
    const PARAMETERS: &'static [&'static str];
    /// False if it judges each connection by that connection's packets alone, so that workers need not keep in step.
    const SPANS_CONNECTIONS: bool = true;

    /// One action's own parameters.
    type Settings: Send + Sync + 'static;
    /// What all workers share of a cluster.
    type Cluster: Send + Sync + 'static;

    fn settings(parameters: &Parameters, files: &mut Files) -> Result<Self::Settings, ParameterError>;

    fn effects(settings: &Self::Settings, by: By) -> Effects;

    /// The policy of an action that names none.
    fn default_policy(_settings: &Self::Settings) -> Policy {
        Policy::Alert
    }

    /// Makes a cluster for at least one member. `previous` is the same cluster before a reload.
    fn cluster(members: &[Member<Self::Settings>], previous: Option<&Self::Cluster>) -> Result<Self::Cluster, String>;

    /// Makes a worker's state. `previous` is that worker's state for the cluster before a reload.
    fn start(cluster: Arc<Self::Cluster>, seat: Seat, previous: Option<Self>) -> Self;

    /// Takes a packet into the cluster's data. Called once for a packet, before any member judges it.
    fn feed(&mut self, subject: &mut Subject);

    /// Tests the threshold of `members[member]`, and tells the subject what it found. In a trace, the packet has not
    /// been fed, and nothing that outlives it may change.
    fn judge(&mut self, member: usize, subject: &mut Subject);

    /// Before this time it neither counts nor fires on [steady](Subject::is_steady) packets, and need not see them.
    /// Any other call ends the lull.
    fn lull(&self) -> u64 {
        0
    }

    /// Called at the time asked for with [`Subject::wake_at`]. Returns when to be called next, or [`NEVER`].
    fn tick(&mut self, _now: u64, _connections: &dyn Revisit) -> u64 {
        NEVER
    }

    /// Deals with an envoy from the clusters that have this `id` on other switches, if it is of a type that the kind knows.
    fn confer(&mut self, _id: u32, _envoy: &mut dyn Any) {}

    /// None for a kind that counts nothing. `own` is the asking worker's state, if it has any. That worker's packets
    /// wait meanwhile, so the work must be small, and no verdict may change by it.
    fn read(_cluster: &Self::Cluster, _own: Option<&mut Self>, _member: usize, _now: u64) -> Option<Reading> {
        None
    }
}
