//! Pages that are made again only when what they are made of has changed.

use std::sync::Arc;

use crate::Page;

/// A page, or why there is none.
pub type Draft = Result<Arc<Page>, String>;

/// A page, with what it was made of.
pub struct Kept<S> {
    source: Option<S>,
    draft: Draft,
}

impl<S> Default for Kept<S> {
    fn default() -> Self {
        Self { source: None, draft: Ok(Arc::default()) }
    }
}

impl<S: PartialEq> Kept<S> {
    pub fn renew(&mut self, source: S, make: impl FnOnce(&S) -> Result<Page, String>) -> &Draft {
        if self.source.as_ref() != Some(&source) {
            self.draft = make(&source).map(|page| unless_same(self.draft.as_ref().ok(), page));
            self.source = Some(source);
        }
        &self.draft
    }

    /// It is empty until it has been made.
    pub fn draft(&self) -> &Draft {
        &self.draft
    }

    pub fn is_made(&self) -> bool {
        self.source.is_some()
    }
}

/// The same `Arc` costs a round nothing.
pub fn unless_same(earlier: Option<&Arc<Page>>, page: Page) -> Arc<Page> {
    earlier.filter(|earlier| ***earlier == page).map_or_else(|| Arc::new(page), Arc::clone)
}
