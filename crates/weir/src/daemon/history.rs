//! Reading the history of a running switch.

use std::sync::MutexGuard;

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

    pub fn recollection(&self) -> Recollection {
        let (mut census, mut next) = (Census::default(), Some((0, 0)));
        while let Some(cursor) = next {
            let flows;
            (flows, next) = self.datapath.connections(cursor);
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
        let (mut open, mut next) = (Vec::new(), Some((0, 0)));
        while let Some(cursor) = next {
            let flows;
            (flows, next) = self.datapath.connections(cursor);
            let is_asked = |flow: &weir_engine::Flow| {
                flow.translated
                    .iter()
                    .chain([&flow.tuple])
                    .any(|tuple| query.is_between(tuple.src_ip(), tuple.dst_ip()))
            };
            open.extend(flows.into_iter().filter(is_asked));
        }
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
