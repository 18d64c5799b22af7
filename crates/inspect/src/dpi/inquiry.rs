//! The search of one conversation by all of a cluster's files, and its verdict.
//!
//! A conversation is a connection, or all the subflows of a Multipath session.

use std::ops::Range;
use std::sync::Arc;

use weir_engine::budget::{Account, Claim};
use weir_engine::security::Policy;
use weir_engine::{Connection, Side};
use weir_signatures::{Flow, Limit, Outcome};
use weir_wire::Tuple;

use super::cluster::Cluster;
use super::search::{Matcher, Search};
use super::stream::{Budget, Consumer};

/// What a worker brings to each of a cluster's conversations.
pub struct Tools {
    pub cluster: Arc<Cluster>,
    pub budget: Budget,
    /// One for each of the cluster's pattern files.
    pub matchers: Vec<Matcher>,
    /// None if the cluster has no signatures, or their matcher could not be made.
    pub signatures: Option<weir_signatures::Matcher>,
}

impl Tools {
    pub fn new(cluster: Arc<Cluster>, budget: Budget) -> Self {
        let matchers = cluster.files.iter().cloned().map(Matcher::new).collect();
        let signatures =
            cluster.signatures.as_ref().and_then(|set| weir_signatures::Matcher::new(set.rules.clone()).ok());
        Self { cluster, budget, matchers, signatures }
    }
}

pub struct Inquiry {
    /// That of the cluster for which the searches were made.
    generation: u64,
    to_server: Tuple,
    pub searches: Vec<Search>,
    pub flow: Option<Box<Flow>>,
    /// For what the flow keeps.
    account: Account,
    /// What the signatures have found, and no action has seen yet.
    pub unjudged: Outcome,
    /// The policy that a match has brought on the conversation.
    pub verdict: Policy,
}

impl Inquiry {
    pub fn new(to_server: Tuple, verdict: Policy, account: Account) -> Self {
        let (generation, searches, flow, unjudged) = Default::default();
        Self { generation, to_server, searches, flow, account, unjudged, verdict }
    }

    /// Leaves one that has seen nothing in its place.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.to_server, self.verdict, self.account.another()))
    }

    /// Catches up with a reload. True if the searches are new, and must be shown the last bytes of each stream.
    #[inline]
    pub fn renew(&mut self, cluster: &Cluster) -> bool {
        let is_stale = self.generation != cluster.generation;
        if is_stale {
            self.generation = cluster.generation;
            self.searches = cluster.files.iter().map(|_| Search::default()).collect();
            self.flow = cluster
                .signatures
                .as_ref()
                .map(|_| self.flow.take().unwrap_or_else(|| Flow::new(self.to_server).into()));
            if self.flow.is_none() {
                self.account.clear();
            }
            self.unjudged = Outcome::default();
            if self.verdict != Policy::Alert {
                self.verdict = cluster.successor_of(self.verdict);
            }
        }
        is_stale
    }

    /// Charges what the signatures keep by now. If there is no room for it, they lose it, and have met a limit.
    #[inline]
    pub fn weigh(&mut self, connection: &Connection) {
        if let Some(flow) = &mut self.flow
            && !self.account.cover(flow.kept_bytes(), Claim::of(connection))
        {
            flow.shed();
            if !self.unjudged.limits.contains(&Limit::Buffer) {
                self.unjudged.limits.push(Limit::Buffer);
            }
        }
    }

    /// Frees what only further data would need.
    pub fn close(&mut self) {
        self.flow = None;
        self.account.clear();
    }
}

/// Takes the bytes of one side to an inquiry.
pub struct Searcher<'a> {
    pub tools: &'a mut Tools,
    pub inquiry: &'a mut Inquiry,
    pub side: Side,
}

impl Searcher<'_> {
    #[inline]
    fn searches(&mut self) -> impl Iterator<Item = (&mut Search, &mut Matcher)> {
        self.inquiry.searches.iter_mut().zip(&mut self.tools.matchers)
    }

    #[inline]
    fn signatures(&mut self) -> Option<(&mut weir_signatures::Matcher, &mut Flow)> {
        self.tools.signatures.as_mut().zip(self.inquiry.flow.as_deref_mut())
    }
}

/// Signatures wait for bytes to be in order. So does the receiver, and the segment that ends its wait can be dropped.
impl Consumer for Searcher<'_> {
    #[inline]
    fn ordered(&mut self, bytes: &[u8], again: bool) {
        let side = self.side;
        self.searches().for_each(|(search, matcher)| search.ordered(matcher, side, bytes, again));
        if let Some((matcher, flow)) = self.signatures() {
            matcher.stream(flow, side.direction(), bytes);
        }
    }

    fn resume(&mut self, context: &[u8]) {
        let side = self.side;
        self.searches().for_each(|(search, matcher)| search.resume(matcher, side, context));
    }

    fn gap(&mut self, missing: u64) {
        let side = self.side;
        self.resume(&[]);
        if let Some((matcher, flow)) = self.signatures() {
            matcher.gap(flow, side.direction(), missing);
        }
    }

    fn unordered(&mut self, bytes: &[u8], own: Range<usize>) {
        self.searches().for_each(|(search, matcher)| search.unordered(matcher, bytes, own.clone()));
    }

    fn reads_unordered(&self) -> bool {
        !self.inquiry.searches.is_empty()
    }
}
