//! A link that `choose_link()` has considered.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_openflow::{printable, quoted};

use super::{Explanation, Step};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = TraceLink)]
pub struct Link {
    pub port: u32,
    /// Only a policy names links.
    pub name: Option<String>,
    pub usable: bool,
}

impl Explanation {
    /// `name_of` is given the port of each link.
    pub fn with_link_names(mut self, name_of: impl Fn(u32) -> Option<String>) -> Self {
        for step in &mut self.steps {
            if let Step::Link { chosen, candidates, .. } = step {
                chosen.iter_mut().chain(candidates).for_each(|link| link.name = name_of(link.port));
            }
        }
        self
    }
}

impl Display for Link {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match &self.name {
            Some(name) => write!(out, "{} (port {})", printable(&quoted(name)), self.port),
            None => write!(out, "port {}", self.port),
        }
    }
}
