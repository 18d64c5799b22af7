//! A packet's way through a service chain.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_chain::{Catalog, Chain};
use weir_openflow::printable;

#[derive(PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Passage {
    pub name: String,
    /// In the order in which the packet would meet them one by one.
    pub functions: Vec<String>,
}

impl Passage {
    pub fn new(catalog: &Catalog, chain: &Chain, is_reverse: bool) -> Self {
        let mut functions: Vec<_> = catalog.functions_of(chain).map(|function| function.name.to_string()).collect();
        if is_reverse {
            functions.reverse();
        }
        Self { name: chain.name.to_string(), functions }
    }
}

impl Display for Passage {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(&printable(&format!("`{}` [{}]", self.name, self.functions.join(", "))))
    }
}
