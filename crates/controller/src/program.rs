//! What a switch is to hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_engine::security::Files;
use weir_openflow::message::{FlowMod, GroupMod};

use crate::kept::Draft;
use crate::note::Note;

/// Who has made a flow. It is the top byte of the cookie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The rest of the cookie is a digest of the flow, so a switch's tables can be compared without reading them closely.
    Program = 0xe0,
    /// This and those that follow are *fleeting*: a part sends them by itself, and they end by their timeouts.
    Connection,
    Bypass,
    Guard,
    Verdict,
    /// A weir switch itself, for its [control routes](crate::control). A controller leaves these alone.
    Switch,
}

/// The groups that go with the flows of [`Owner::Switch`].
pub const OWN_GROUPS: std::ops::Range<u32> = 0x4000_0000..0x5000_0000;

impl Owner {
    pub const MASK: u64 = 0xff << 56;

    pub const fn cookie(self, rest: u64) -> u64 {
        (self as u64) << 56 | rest & !Self::MASK
    }

    pub fn of(cookie: u64) -> Option<Self> {
        let all = [Self::Program, Self::Connection, Self::Bypass, Self::Guard, Self::Verdict, Self::Switch];
        all.into_iter().find(|owner| owner.cookie(cookie) == cookie)
    }
}

/// Flows and groups that change together. One page may be in the programs of many switches, and a round costs nothing
/// for a page that is still the same `Arc`. No two pages of a program have the same flow or group.
#[derive(Debug, Default, PartialEq)]
pub struct Page {
    pub flows: Vec<FlowMod>,
    pub groups: Vec<GroupMod>,
    /// For a weir switch. They are sent before the flows, whenever they differ from the last.
    pub notes: Vec<Note>,
}

/// A part's name for a page.
pub type Title = (&'static str, u64);

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub pages: BTreeMap<Title, Arc<Page>>,
    /// Why a part could not write its pages. The switch then keeps what it has.
    pub fault: Option<String>,
}

impl Program {
    pub fn add(&mut self, title: Title, page: &Arc<Page>) {
        self.pages.insert(title, Arc::clone(page));
    }

    /// Adds the page, or else has its fault.
    pub(crate) fn add_draft(&mut self, title: Title, draft: &Draft) {
        match draft {
            Ok(page) => self.add(title, page),
            Err(fault) => self.fault = Some(fault.clone()),
        }
    }
}

impl Page {
    pub fn new(flows: Vec<FlowMod>, groups: Vec<GroupMod>) -> Self {
        Self { flows, groups, notes: Vec::new() }
    }

    /// From the text of a flow file that names no files.
    pub fn parse(text: &str) -> Result<Self, String> {
        let files = &mut Files::new(|name| Err(format!("{name} cannot be read here")));
        let entries = weir_openflow::parse_flows("", text, weir_inspect::ACTIONS, files, &Default::default());
        let entries = entries.map_err(|errors| errors.to_string())?;
        Ok(Self::new(entries.rules.iter().map(Into::into).collect(), entries.groups.iter().map(Into::into).collect()))
    }
}
