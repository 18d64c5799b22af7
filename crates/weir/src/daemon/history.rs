//! Reading the history of a running switch.

use std::sync::MutexGuard;

use weir_engine::Flow;
use weir_policy::wan_label::MULTIPATH;
use weir_wire::locks::lock;

use super::Daemon;
use crate::history::{Book, Census, Recollection};
use crate::why::{Evidence, Present, Query, Why};

impl Daemon {
    /// With every packet until now. Hold it briefly: nothing is taken in meanwhile.
    pub fn history(&self) -> MutexGuard<'_, Book> {
        self.datapath.summarise_drops();
        self.events.history.book()
    }

    /// The open connections, a page at a time. Those between the proxies of gateways are left out: they meet no rule,
    /// and carry hosts' connections that are here too.
    pub fn host_connections(&self) -> impl Iterator<Item = Vec<Flow>> {
        let has_proxy = self.policy().is_some_and(|file| file.policy.wan.iter().any(|wan| wan.proxy.is_some()));
        self.datapath.connection_pages().map(move |mut flows| {
            flows.retain(|flow| !(has_proxy && flow.judgement.is_none() && flow.label & MULTIPATH != 0));
            flows
        })
    }

    pub fn recollection(&self) -> Recollection {
        let mut census = Census::default();
        for flows in self.host_connections() {
            census.add(&self.events.history.book(), &flows, self.datapath.now());
        }
        census.with(&self.history())
    }

    pub fn why(&self, query: &Query) -> Why {
        let evidence = self.evidence(query);
        let (file, revision) = (self.policy(), lock(&self.in_force).revision.clone());
        let (path, checksum) = revision.map(|revision| (revision.path, revision.checksum)).unzip();
        let (policy, live) = (file.as_ref().map(|file| &file.policy), Some((checksum, self.identities())));
        let mut present = Present::new(policy, path.as_deref(), live, self.datapath.now());
        present.machine.clone_from(&lock(&self.premises).seating.host.addresses);
        Why::new(query, evidence, &present)
    }

    pub fn evidence(&self, query: &Query) -> Evidence {
        let is_asked = |flow: &Flow| {
            flow.translated.iter().chain([&flow.tuple]).any(|tuple| query.is_between(tuple.src_ip(), tuple.dst_ip()))
        };
        let mut open: Vec<_> = self.datapath.connection_pages().flatten().filter(is_asked).collect();
        if self.datapath.pipeline().has_verdicts() {
            open.retain(crate::history::has_passed);
        }
        let history = &self.events.history;
        let mut evidence = query.gather(&self.history(), &open, history.keeping);
        let extent = &mut evidence.extent;
        (extent.is_live, extent.lost, extent.error) = (true, history.lost(), history.failure());
        evidence
    }
}
