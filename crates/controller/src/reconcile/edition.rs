//! Programs in the form in which they are compared and sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use weir_openflow::message::Message;

use super::flow::Flow;
use crate::session::xid;
use crate::{Page, Program, Title};

/// A page, made ready once for all switches that have it.
#[derive(Debug, Default)]
pub struct Sheet {
    pub page: Arc<Page>,
    /// In the order of their cookies.
    pub flows: Vec<Arc<Flow>>,
    /// Whole messages.
    pub notes: Vec<u8>,
}

/// One switch's program as it was in some round.
#[derive(Debug, Default)]
pub struct Edition(pub BTreeMap<Title, Arc<Sheet>>);

/// What the switches have in common.
#[derive(Default)]
pub struct Shelf {
    /// By the address of the page, which no other can get while its sheet holds it.
    sheets: HashMap<usize, Arc<Sheet>>,
    /// Flows that were read from switches. Most are the same in all of them.
    found: HashSet<Arc<Flow>>,
}

impl Shelf {
    pub fn edition(&mut self, program: Program) -> Result<Edition, String> {
        let sheet = |(title, page): (Title, Arc<Page>)| {
            let address = Arc::as_ptr(&page).addr();
            if let Some(sheet) = self.sheets.get(&address) {
                return Ok((title, Arc::clone(sheet)));
            }
            let sheet = Arc::new(Sheet::of(page).map_err(|why| format!("{}: {why}", title.0))?);
            self.sheets.insert(address, Arc::clone(&sheet));
            Ok((title, sheet))
        };
        let pages = program.fault.map_or(Ok(program.pages), Err)?;
        pages.into_iter().map(sheet).collect::<Result<_, _>>().map(Edition)
    }

    pub(super) fn share(&mut self, flow: Flow) -> Arc<Flow> {
        self.found.get(&flow).cloned().unwrap_or_else(|| {
            let flow = Arc::new(flow);
            self.found.insert(Arc::clone(&flow));
            flow
        })
    }

    /// Forgets what no switch needs any more.
    pub fn tidy(&mut self) {
        self.sheets.retain(|_, sheet| Arc::strong_count(sheet) > 1);
        self.found.retain(|flow| Arc::strong_count(flow) > 1);
        self.found.shrink_to(4 * self.found.len());
    }
}

impl Sheet {
    fn of(page: Arc<Page>) -> Result<Self, String> {
        let flows = page.flows.iter().map(|flow| Flow::of_program(flow).map(Arc::new));
        let mut flows = flows.collect::<Option<Vec<_>>>().ok_or("a flow is too long for OpenFlow")?;
        flows.sort_unstable_by_key(|flow| flow.cookie);
        flows.dedup_by_key(|flow| flow.cookie);
        let mut notes = Vec::new();
        for note in &page.notes {
            for body in note.bodies().map_err(|error| error.to_string())? {
                Message::new(xid::UPDATE, body).encode(&mut notes).map_err(|error| error.to_string())?;
            }
        }
        Ok(Self { page, flows, notes })
    }
}

impl Edition {
    pub fn flows(&self) -> usize {
        self.0.values().map(|sheet| sheet.flows.len()).sum()
    }

    pub fn groups(&self) -> usize {
        self.0.values().map(|sheet| sheet.page.groups.len()).sum()
    }

    /// The sheets that are not the same in both: the earlier one and the later, where there is one.
    pub(super) fn changes<'a>(&'a self, later: &'a Self) -> Vec<[Option<&'a Arc<Sheet>>; 2]> {
        let (mut old, mut new, mut changes) = (self.0.iter().peekable(), later.0.iter().peekable(), Vec::new());
        while let Some(&title) = [old.peek(), new.peek()].into_iter().flatten().map(|(title, _)| *title).min() {
            let pair = [&mut old, &mut new].map(|side| side.next_if(|(it, _)| **it == title).map(|(_, sheet)| sheet));
            if pair[0].map(Arc::as_ptr) != pair[1].map(Arc::as_ptr) {
                changes.push(pair);
            }
        }
        changes
    }
}
