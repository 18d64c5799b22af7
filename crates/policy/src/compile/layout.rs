//! The tables, what `metadata` holds, and the sheet on which flows are written in any order.

use std::fmt::{Display, Write};

use weir_engine::{BuildError, MAX_RULES};
use weir_facts::End;

use super::Job;
pub use super::bits::{Bits, Slot, metadata};
use crate::Place;

macro_rules! tables {
    ($($table:ident $heading:literal,)*) => {
        /// In the order in which a packet meets them, but for those of chains, fabrics and the gateway at the end. Those without flows are skipped.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Table {
            $($table,)*
        }

        const HEADINGS: &[&str] = &[$($heading,)*];
    };
}

tables! {
    Ingress "Which port and VLAN it comes from",
    MacGuard "Whether its MAC address belongs there",
    SourceGuard "Whether its IP address belongs there",
    TargetGuard "Whether the address that it advertises belongs there",
    Kind "What passes without a rule, and what is tracked",
    State "Whether it fits its connection",
    Translate "Destination NAT, balancers, and the replies of source NAT",
    NextHop "The MAC address for what was translated",
    Forward "Where it would leave. The rest runs for each such port",
    Egress "Whether that port carries it",
    ClientPort "The client's port",
    ServerPort "The server's port",
    ClientPortTags "Tags for the client's port",
    ServerPortTags "Tags for the server's port",
    ClientMacTags "Tags for the client's MAC address",
    ServerMacTags "Tags for the server's MAC address",
    ClientTags "Tags for the client's address",
    ServerTags "Tags for the server's address",
    VlanTags "Tags for the VLAN",
    ServiceTags "Tags for the service",
    TimeTags "Tags for the time",
    Rules "The rules",
    AfterTrial "The rules behind one that is under audit",
    Pickup "The rules for a segment that is taken for a reply",
    Successor "The rules that may take over once the application is known",
    Inspect "The profiles",
    Admit "Whether its connection may begin so",
    Refuse "What else is tried for a packet that is refused",
    Refused "What becomes of it if nothing helps",
    Commit "Remembering its connection",
    Hide "Source NAT, and the replies of destination NAT",
    Deliver "Sending it",
    Untagged "Whether it had a second tag",
    Heir "The chain of the rule that may take over once the application is known",
    Chain "Its chain, and in which direction",
    BuiltIn "The profiles that are functions of chains",
    Sender "Which port of the fabric its sender is behind",
    Receiver "Which port of the fabric its receiver is behind",
    Flooded "Which port a copy of a multicast is for",
    Answer "Whether a packet that is rejected is answered",
    Trust "The rules for a client whose own edge has allowed it, perhaps by names that are not known here",
    Arrival "Whether its source lies behind the link that it came by",
    Peering "The connections between the gateways' proxies",
    Crossing "What a new connection across the gateway remembers",
    Exit "Whether it is for the gateway, for the proxy, or tied to a link",
    Origin "The links that take its source",
    Reach "The links that lead to its destination",
    Limit "The links that its rule names",
    Home "The link of a subflow's subnet",
    Handoff "Choosing a link as its rule says",
    Chosen "What its connection remembers of that link",
    Stranded "What becomes of it without a link",
    Depart "Routing it out by its link",
    Land "Routing it to a host",
}

const CLIENT_PORT: Slot = Slot { shift: 0, bits: 12 };
const SERVER_PORT: Slot = Slot { shift: 12, bits: 12 };
pub const INGRESS_PORT: Slot = Slot { shift: 24, bits: 12 };
pub const SEGMENT: Slot = Slot { shift: 36, bits: 8 };
pub const PROFILES: Slot = Slot { shift: 44, bits: 12 };
/// Once the profiles have run, their bits name the chain.
pub const CHAIN: Slot = PROFILES;
/// It passes without a rule.
pub const EXEMPT: Slot = Slot { shift: 56, bits: 1 };
/// Only one direction of its connection was seen.
pub const IS_ONE_WAY: Slot = Slot { shift: 57, bits: 1 };
/// It is taken for a reply.
pub const IS_REVERSED: Slot = Slot { shift: 58, bits: 1 };
/// What its rule says.
pub const MIDSTREAM: Slot = Slot { shift: 59, bits: 1 };
pub const ONE_WAY: Slot = Slot { shift: 60, bits: 1 };
pub const REJECT: Slot = Slot { shift: 61, bits: 1 };
/// The profiles of the rule that refuses it have yet to see it.
pub const OWES_INSPECTION: Slot = Slot { shift: 62, bits: 1 };
/// Its rule has a `wan`, whose number takes the place of the client's port.
pub const HAS_HANDOFF: Slot = Slot { shift: 63, bits: 1 };
pub const HANDOFF: Slot = CLIENT_PORT;

/// The table that finds one end's port, where it leaves that, and the `ct_state` of what the end sends and receives.
pub fn side(end: End) -> (Table, Slot, &'static str, &'static str) {
    match end {
        End::Client => (Table::ClientPort, CLIENT_PORT, "-rpl", "+rpl"),
        End::Server => (Table::ServerPort, SERVER_PORT, "+rpl", "-rpl"),
    }
}

pub struct Sheet {
    /// The text of each table, and the policy's line for each of its lines.
    pages: Vec<(String, Vec<u32>)>,
    /// Where the next flows come from.
    place: Place,
    flows: usize,
    is_bounded: bool,
    /// The place whose flows went past the limit. Nothing is written from then on.
    overflow: Option<Place>,
    /// The number of the first table.
    first: u8,
}

impl Sheet {
    pub fn new(first: u8) -> Self {
        let pages = vec![Default::default(); HEADINGS.len()];
        Self { pages, place: Place::default(), flows: 0, is_bounded: false, overflow: None, first }
    }

    /// It takes no more flows than a switch does, so its writer must call [`Self::ensure_whole`].
    pub fn bounded(first: u8) -> Self {
        Self { is_bounded: true, ..Self::new(first) }
    }

    /// The flows that follow stand for this place. The default stands for the file as a whole.
    pub fn at(&mut self, place: Place) -> &mut Self {
        self.place = place;
        self
    }

    pub fn add(&mut self, table: Table, priority: u32, matches: impl Display, actions: impl Display) {
        if self.overflow.is_some() {
            return;
        }
        let (text, origins) = &mut self.pages[table as usize];
        let _ = write!(text, "table={},priority={priority},{matches}", self.first + table as u8);
        text.truncate(text.trim_end_matches(',').len());
        let _ = writeln!(text, " actions={actions}");
        origins.push(self.place.line);
        self.flows += 1;
        self.overflow = (self.is_bounded && self.flows > MAX_RULES).then_some(self.place);
    }

    /// Fails if flows have been left out.
    pub fn ensure_whole(&self, job: &Job) -> Result<(), BuildError> {
        self.overflow
            .map_or(Ok(()), |place| Err(job.error(place, format!("the policy needs more than {MAX_RULES} flows"))))
    }

    /// Adds a flow for packets that are tracked, once for each zone. `actions` gets the zone as an argument of `ct()`.
    pub fn add_in(
        &mut self,
        job: &Job,
        (table, priority): (Table, u32),
        matches: impl Display,
        actions: impl Fn(&str) -> String,
    ) {
        for &zone in &job.zones {
            let within = if job.zones.len() > 1 { format!("ct_zone={zone},") } else { String::new() };
            self.add(table, priority, format!("{within}{matches}"), actions(&job.in_zone(zone)));
        }
    }

    pub fn flows(&self) -> usize {
        self.flows
    }

    /// The first table from this one on that has flows. Stages are written from the last to the first, so it is known.
    pub fn first_from(&self, table: Table) -> usize {
        self.first_written(table as usize)
    }

    /// The action that goes on behind a table.
    pub fn goto_after(&self, table: Table) -> String {
        format!("goto_table:{}", self.first_written(table as usize + 1))
    }

    fn first_written(&self, from: usize) -> usize {
        let last = Table::Deliver as usize;
        usize::from(self.first) + (from..last).find(|&at| !self.pages[at].1.is_empty()).unwrap_or(last)
    }

    pub fn finish(self) -> (String, Vec<u32>) {
        let (mut text, mut origins) = (String::new(), Vec::new());
        for ((page, lines), heading) in self.pages.iter().zip(HEADINGS).filter(|((_, lines), _)| !lines.is_empty()) {
            let gap = if text.is_empty() { "" } else { "\n" };
            let _ = write!(text, "{gap}# {heading}\n{page}");
            origins.resize(origins.len() + gap.len() + 1, 0);
            origins.extend(lines);
        }
        (text, origins)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bounded_sheet_stops_at_the_flow_that_is_too_many() {
        let policy = crate::parse("p.yaml", "version: 1").unwrap();
        let (job, mut sheet) =
            (Job::new(&policy, &crate::Site::Paper), Sheet { flows: MAX_RULES - 1, ..Sheet::bounded(0) });
        let refusals = [1, 2, 3].map(|line| {
            sheet.at(Place { line, column: 1 }).add(Table::Ingress, 0, "", "drop");
            sheet.ensure_whole(&job).err().map(|error| error.origin.line)
        });
        assert_eq!((refusals, sheet.flows()), ([None, Some(2), Some(2)], MAX_RULES + 1));
    }
}
