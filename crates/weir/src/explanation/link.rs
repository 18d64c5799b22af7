//! A link that `choose_link()` has considered.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_openflow::{printable, quoted};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = TraceLink)]
pub struct Link {
    pub port: u32,
    /// Only a policy names links.
    pub name: Option<String>,
    pub usable: bool,
}

impl Display for Link {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match &self.name {
            Some(name) => write!(out, "{} (port {})", printable(&quoted(name)), self.port),
            None => write!(out, "port {}", self.port),
        }
    }
}
