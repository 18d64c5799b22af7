//! The entries, and what it takes to make them of events.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use weir_engine::{Event, Flow, Switch};
use weir_facts::Facts;
use weir_policy::{Attachment, Site};

use super::journal::{self, Line};
use super::{Ended, Entry, MAX_ENTRIES, Table, Time};
use crate::known::Known;
use crate::load::Loaded;
use crate::output::{counted, note};

pub const MAX_TEXT: usize = 500;
const EDITIONS: usize = 32;
/// The texts of a policy are megabytes. An entry gets its own as its connection is judged, and so needs no old ones.
const EDITIONS_WITH_TEXTS: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
pub struct Heading {
    pub since: Time,
    /// The file that the rules were last loaded from, and whether that is a policy.
    pub source: Option<(PathBuf, bool)>,
}

/// What entries take from the rules of one epoch.
pub struct Edition {
    pub checksum: Option<u32>,
    pub is_policy: bool,
    /// The text of each rule of a policy, by its name.
    texts: Option<Arc<HashMap<Arc<str>, String>>>,
    /// With the names of their entries.
    ports: HashMap<u32, (Attachment, Arc<str>)>,
    /// The names of a gateway's links, by their ports.
    pub links: HashMap<u32, String>,
}

/// A history, for as long as it is locked or has been read from a file.
pub struct Book {
    pub heading: Heading,
    pub(super) table: Table,
    editions: BTreeMap<u64, Edition>,
    pub(super) is_heading_saved: bool,
}

impl Edition {
    pub fn text_of(&self, rule: &str) -> Option<String> {
        self.texts.as_ref()?.get(rule).cloned()
    }

    pub fn port_name(&self, port: u32, address: IpAddr) -> Option<String> {
        let (attachment, name) = self.ports.get(&port)?;
        (attachment.entry_of(address) == attachment.port).then(|| name.to_string())
    }
}

impl Book {
    pub(super) fn new(capacity: usize, since: u64) -> Self {
        let heading = Heading { since: Time(since), source: None };
        Self { heading, table: Table::new(capacity), editions: BTreeMap::new(), is_heading_saved: false }
    }

    /// None if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let mut book = Self::new(MAX_ENTRIES, 0);
        let damaged = book.load(path).map_err(|fault| anyhow!("cannot use {path:?}: {fault}"))?;
        if let Some(lines @ 1..) = damaged {
            note(format_args!("warning: {path:?} has {}", counted(lines, "damaged line")));
        }
        Ok(damaged.map(|_| book))
    }

    /// In no order.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.table.entries()
    }

    /// Whether entries of this client may have been pushed out.
    pub fn is_crowded(&self, client: IpAddr) -> bool {
        self.table.is_crowded(client)
    }

    /// The name of the gateway's link that a connection took when it was last judged.
    pub fn link_of(&self, flow: &Flow) -> Option<String> {
        let judgement = flow.judgement.as_ref()?;
        let links = &self.editions.get(&judgement.epoch)?.links;
        [judgement.server, judgement.client].iter().find_map(|end| links.get(&end.port?)).cloned()
    }

    /// The entry that a connection belongs to, without any count.
    pub fn entry_for(&self, flow: &Flow) -> Entry {
        Entry::of_flow(flow, flow.judgement.as_ref().and_then(|judgement| self.editions.get(&judgement.epoch)))
    }

    pub(super) fn load(&mut self, path: &Path) -> Result<Option<usize>, String> {
        journal::read(path, |line| match line {
            Line::Heading(heading) => self.heading = heading.into_owned(),
            Line::Entry(entry) => self.table.restore(entry.into_owned()),
        })
    }

    pub(super) fn begin_edition(&mut self, epoch: u64, loaded: &Loaded) {
        let (checksum, policy) =
            (loaded.revision.as_ref().map(|it| it.checksum), loaded.policy.as_ref().map(|it| &it.policy));
        let latest = self.editions.values().next_back().filter(|latest| latest.checksum == checksum);
        let text = |policy: &weir_policy::Policy, rule| policy.written(rule).chars().take(MAX_TEXT).collect();
        let texts = latest.and_then(|latest| latest.texts.clone()).or_else(|| {
            policy.map(|policy| {
                Arc::new(policy.rules.iter().map(|rule| (rule.name.clone(), text(policy, rule))).collect())
            })
        });
        let attachments = if let Some(Site::Switch(attachments)) = &loaded.site { &attachments[..] } else { &[] };
        // What is refused on its way out has got no further than this.
        let router =
            policy.and_then(|policy| Some(Attachment::new(weir_engine::port::ROUTER, policy.wan.as_ref()?.port)));
        let links = attachments.iter().filter_map(|one| Some((one.number, one.link_name(policy?)?))).collect();
        let ports = attachments
            .iter()
            .chain(&router)
            .filter_map(|one| Some((one.number, (one.clone(), policy?.port(one.port)?.name.clone()))))
            .collect();
        self.editions.insert(epoch, Edition { checksum, is_policy: policy.is_some(), texts, ports, links });
        for old in self.editions.values_mut().rev().skip(EDITIONS_WITH_TEXTS).filter(|old| old.checksum != checksum) {
            old.texts = None;
        }
        if self.editions.len() > EDITIONS {
            self.editions.pop_first();
        }
        self.heading.source = loaded.revision.as_ref().map(|revision| (revision.path.clone(), policy.is_some()));
        self.is_heading_saved = false;
    }

    pub(super) fn take(&mut self, event: &Event, switch: &Switch) {
        match event {
            Event::Flow(flow, _) => self.table.add(Entry { ended: Some(Ended::of(flow)), ..self.entry_for(flow) }),
            Event::Decision(decision) => {
                let mut entry = Entry::of_decision(decision, self.editions.get(&decision.judgement.epoch));
                // Rules that ask for no facts leave the connection without them.
                if let (None, Some(tuple)) = (&decision.facts, decision.tuple) {
                    let names =
                        switch.identities().names(tuple.src, decision.judgement.client.port, tuple.dst, decision.time);
                    entry.known = Known::of(Some(&Facts { names, ..Facts::default() }));
                }
                self.table.add(entry);
            }
            _ => {}
        }
    }
}
