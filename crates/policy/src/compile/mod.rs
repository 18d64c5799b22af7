//! Turns a policy into the text of flow tables.
//!
//! # Design
//!
//! Every packet of a connection is judged by the rules, in both directions, on the tuple with which the connection
//! began. No verdict is stored, so a reload, a new name or the end of a time window needs no code to cut connections;
//! shortcuts and the kernel path make the repeated judging free.
//!
//! Rules may ask which port the server is behind. So the switch first looks up where a packet would leave, and the
//! rules run for each such port. A flood cannot take a packet past a rule.
//!
//! A rule's condition becomes a few [`terms`], each of which asks for one set on some axes. A set of many addresses is
//! not written into the rules. One table for each axis looks the value up and leaves [`tags`] in the registers, and a
//! rule matches those. The flows therefore number the members of all groups plus the rules, and not their product.
//!
//! The text goes through the parser of flow files, so what `weir compile` prints is what runs.

mod axes;
mod bits;
mod chains;
mod fabric;
mod guard;
mod inspection;
mod layout;
mod ports;
mod rules;
pub mod screen;
mod tags;
mod terms;
mod translation;
mod wan;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use weir_engine::security::{Files, Registration};
use weir_engine::{Action, BuildError, Origin};
use weir_facts::{End, Resolver, Settings};

use crate::{Attachment, Axis, Place, Policy, Port, Profile, Site};
pub use bits::{Bits, Slot};
pub use fabric::{Edge, Inspected, Station};
use layout::{Sheet, Table};
pub use tags::Budget;
pub(crate) use translation::station;

/// The flows of a policy.
pub struct Tables {
    /// A flow file.
    pub text: String,
    file: Arc<str>,
    /// For each line of the text, the policy's line that it stands for, or 0.
    origins: Vec<u32>,
    /// The line of each inspector, by its action and id. Several may be in one flow.
    inspectors: HashMap<(&'static str, Option<u32>), u32>,
    resolvers: Vec<Resolver>,
    dhcp_ports: Vec<u32>,
    /// The action that goes on behind the first table.
    entered: String,
}

/// What every stage of the compiler reads.
struct Job<'a> {
    policy: &'a Policy,
    site: &'a Site,
    attachments: Vec<Attachment>,
    /// The zone of each segment.
    segments: BTreeMap<u8, u16>,
    zones: Vec<u16>,
    gateway: Option<wan::Gateway<'a>>,
}

pub fn compile(policy: &Policy, site: &Site) -> Result<Tables, BuildError> {
    compile_within(policy, site, Budget::default())
}

pub fn compile_within(policy: &Policy, site: &Site, budget: Budget) -> Result<Tables, BuildError> {
    let (job, mut sheet) = (Job::new(policy, site), Sheet::bounded(site.first_table()));
    let rules = rules::Rules::read(&job, if site.edge().is_some() { fabric::within(budget) } else { budget })?;
    rules.write(&job, &mut sheet)?;
    match site.edge() {
        Some(edge) => fabric::write(&job, edge, rules.asks_about(Axis::Port(End::Server)), &mut sheet),
        None => ports::write(&job, &mut sheet),
    }
    translation::write(&job, &mut sheet)?;
    guard::write(&job, rules.asks_about(Axis::Minute), &mut sheet);
    let entered = sheet.goto_after(Table::Ingress);
    ports::write_ingress(&job, &entered, &mut sheet);
    chains::write(&job, &mut sheet);
    wan::write(&job, &guard::tracking(&job, rules.asks_about(Axis::Minute), 0), &mut sheet);
    sheet.ensure_whole(&job)?;
    let (text, origins) = sheet.finish();
    site.edge().map_or(Ok(()), |_| fabric::ensure_portable(&job, &text, &origins))?;
    let inspectors = policy.profiles.iter().flat_map(Profile::clusters);
    let inspectors = inspectors.map(|(id, one)| ((one.action, Some(id)), one.place.line)).collect();
    Ok(Tables {
        text,
        file: policy.file.clone(),
        origins,
        inspectors,
        resolvers: job.resolvers(),
        dhcp_ports: job.dhcp_ports(),
        entered,
    })
}

impl Tables {
    /// Adds the servers that the policy believes.
    pub fn trust(&self, learning: &mut Settings) {
        learning.resolvers.extend(&self.resolvers);
        learning.dhcp_ports.extend(&self.dhcp_ports);
    }

    /// The rules, each with the line of the policy that it comes from. Loading a profile's files may fail.
    pub fn rules(
        &self,
        kinds: &[Registration],
        files: &mut Files,
        learning: &Settings,
    ) -> Result<Vec<weir_engine::Rule>, BuildError> {
        let origin = |line: u32| Origin { file: self.file.clone(), line: self.origins[line as usize - 1] };
        match weir_openflow::parse_flows("", &self.text, kinds, files, learning) {
            Ok(weir_engine::Entries { mut rules, .. }) => {
                rules.iter_mut().for_each(|rule| rule.origin = origin(rule.origin.line));
                for action in rules.iter_mut().flat_map(|rule| &mut rule.actions) {
                    if let Action::Security(action) = action
                        && let Some(&line) = self.inspectors.get(&(action.name(), action.id()))
                    {
                        action.place_at(line);
                    }
                }
                Ok(rules)
            }
            Err(errors) => {
                let error = &errors.errors[0];
                let help = error.help.as_ref().map_or(String::new(), |help| format!("; {help}"));
                Err(BuildError { origin: origin(error.origin.line), message: format!("{}{help}", error.message) })
            }
        }
    }
}

impl<'a> Job<'a> {
    fn new(policy: &'a Policy, site: &'a Site) -> Self {
        let (mut attachments, gateway) = (site.attachments(policy), wan::Gateway::of(policy, site));
        attachments.extend(gateway.as_ref().map(wan::Gateway::attachment));
        let mut segments: BTreeMap<u8, u16> =
            attachments.iter().map(|one| (one.segment.number, one.segment.zone)).collect();
        if segments.is_empty() {
            segments.insert(0, 0);
        }
        let zones = Vec::from_iter(segments.values().copied().collect::<BTreeSet<_>>());
        Self { policy, site, attachments, segments, zones, gateway }
    }

    fn table(&self, table: Table) -> u8 {
        self.site.first_table() + table as u8
    }

    fn goto(&self, table: Table) -> String {
        format!("goto_table:{}", self.table(table))
    }

    fn resubmit(&self, table: Table) -> String {
        format!("resubmit(,{})", self.table(table))
    }

    /// The argument of `ct()`, with a comma behind it. An engine may see a connection at both of its edges.
    fn in_zone(&self, zone: u16) -> String {
        match self.site.edge() {
            Some(Edge { engine: Some(_), .. }) => "zone=NXM_OF_IN_PORT[],".into(),
            _ if zone == 0 => String::new(),
            _ => format!("zone={zone},"),
        }
    }

    fn error(&self, place: Place, message: impl Into<String>) -> BuildError {
        BuildError { origin: self.policy.origin(place), message: message.into() }
    }

    fn audits(&self) -> bool {
        self.policy.audit && *self.site != Site::Paper
    }

    fn quarantines(&self) -> bool {
        let mut inspectors = self.policy.profiles.iter().flat_map(|profile| &profile.inspectors);
        let is_asked = inspectors.any(|one| one.says("policy", "quarantine"));
        is_asked && !self.audits() && *self.site != Site::Paper
    }

    /// The action, with a comma behind it, if any profile may quarantine.
    fn quarantine(&self) -> &'static str {
        if self.quarantines() { "sec_quarantine()," } else { "" }
    }

    /// The ports between which frames are switched.
    fn switched(&self) -> impl Iterator<Item = &Attachment> {
        self.attachments.iter().filter(|one| !self.gateway.as_ref().is_some_and(|gateway| gateway.owns(one)))
    }

    /// The actions that refuse a packet or, under audit, say so and go on as `audited` says.
    fn refusal(&self, reason: &str, audited: &str) -> String {
        if self.audits() {
            format!("verdict(would_drop,reason={reason}),{audited}")
        } else {
            format!("verdict(deny,reason={reason})")
        }
    }

    /// The numbers of the switch's ports whose entries are wanted.
    fn numbers(&self, wanted: impl Fn(&Port) -> bool) -> Vec<u32> {
        let chosen = self.attachments.iter().filter(|one| self.policy.port(one.port).is_some_and(&wanted));
        chosen.map(|one| one.number).collect()
    }

    /// A resolver whose address a port claims is believed from that port alone.
    fn resolvers(&self) -> Vec<Resolver> {
        let mut all = Vec::new();
        for (address, entries) in self.policy.resolvers_behind() {
            let is_behind = |one: &&Attachment| entries.contains(&one.port);
            let before = all.len();
            all.extend(
                self.attachments.iter().filter(is_behind).map(|one| Resolver { address, port: Some(one.number) }),
            );
            if all.len() == before {
                all.push(address.into());
            }
        }
        all
    }

    fn dhcp_ports(&self) -> Vec<u32> {
        match self.site {
            Site::Capture(port) => vec![u32::from(port.0).max(1)],
            // Each switch is told its own. This one only lets the rules be read.
            Site::Fabric(_) => vec![1],
            _ if self.policy.ports.iter().any(|port| port.dhcp_server) => self.numbers(|port| port.dhcp_server),
            _ => self.switched().map(|one| one.number).collect(),
        }
    }
}
