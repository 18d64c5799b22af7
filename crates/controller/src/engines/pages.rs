//! The lasting flows of the switches that have engines. Each page is made again only when what it is made of changes.

use std::collections::BTreeMap;

use weir_facts::{Source, Subject};
use weir_policy::{Axis, Ranges, Test};
use weir_wire::build::Mac;

use super::crew::Crew;
use super::dispatch::Dispatch;
use super::layout::Sheet;
use super::mirror::{self, Watcher};
use super::parties::Parties;
use super::statics::{MAX_STATIC_FLOWS, Statics};
use crate::kept::Kept;
use crate::{Dpid, Fabric, Page, Program, Revisions};

impl<S: PartialEq> Kept<S> {
    /// For a page that is written as text.
    pub(super) fn rewrite(&mut self, source: S, write: impl FnOnce(&S, &mut Sheet)) {
        self.renew(source, |source| {
            let mut sheet = Sheet::default();
            write(source, &mut sheet);
            Page::parse(&sheet.0)
        });
    }
}

#[derive(Default)]
pub struct Pages {
    pub statics: Statics,
    /// By the policy's revision.
    static_page: Kept<u64>,
    open_senders: Ranges,
    asks_for_ports: bool,
    needs_arp: bool,
    parties: Parties,
    /// The hosts at each port of the switches that have engines.
    hosts: BTreeMap<Dpid, BTreeMap<u32, Vec<Mac>>>,
    /// The fabric that the shared pages are for.
    revisions: Option<Revisions>,
    own: BTreeMap<Dpid, Own>,
}

#[derive(Default)]
struct Own {
    dispatch: Kept<Dispatch>,
    mirror: Kept<(u64, Vec<Watcher>)>,
}

impl Pages {
    fn follow(&mut self, fabric: &Fabric) {
        if self.revisions.replace(fabric.revisions) == Some(fabric.revisions) {
            return;
        }
        self.static_page.rewrite(fabric.revisions.policy, |_, sheet| {
            self.statics = Statics::of(&fabric.policy, MAX_STATIC_FLOWS);
            self.open_senders = self.statics.open_senders();
            self.asks_for_ports = fabric.policy.asks(|test| matches!(test, Test::In(Axis::Port(_), _)));
            self.needs_arp = fabric.policy.asks(|test| matches!(test, Test::Fact(Subject::Name(_, Source::Lldp), _)));
            self.statics.write(sheet);
        });
        if self.asks_for_ports {
            self.parties.update(fabric);
        }
        self.own.retain(|&switch, _| fabric.engines_of(switch).next().is_some());
        self.hosts.clear();
        for (&address, host) in
            fabric.hosts.iter().filter(|(_, host)| fabric.engines_of(host.at.switch).next().is_some())
        {
            self.hosts.entry(host.at.switch).or_default().entry(host.at.port).or_default().push(address);
        }
    }

    pub fn write(&mut self, fabric: &Fabric, switch: Dpid, crew: Crew, is_held: bool, program: &mut Program) {
        self.follow(fabric);
        let (own, watchers) = (self.own.entry(switch).or_default(), mirror::watchers(fabric, switch));
        let shared = self.hosts.get(&switch).into_iter().flatten().filter(|(_, hosts)| hosts.len() > 1);
        let dispatch = Dispatch {
            releases: !crew.has_active && !is_held,
            crew,
            asks_for_ports: self.asks_for_ports,
            needs_arp: self.needs_arp,
            has_watchers: !watchers.is_empty(),
            open_senders: self.open_senders.clone(),
            neighbours: shared.map(|(&port, hosts)| (port, hosts.clone())).collect(),
        };
        own.dispatch.rewrite(dispatch, Dispatch::write);
        let source = (fabric.revisions.policy, watchers);
        own.mirror.rewrite(source, |(_, watchers), sheet| mirror::write(&fabric.policy, watchers, sheet));
        let parties = self.parties.pages().filter(|_| self.asks_for_ports);
        let drafts = [self.static_page.draft(), own.dispatch.draft(), own.mirror.draft()].into_iter().chain(parties);
        for (draft, number) in drafts.zip(0..) {
            match draft {
                Ok(page) => program.add(("engines", number), page),
                Err(why) => program.fault = Some(format!("the flows for its engines are faulty: {why}")),
            }
        }
    }
}
