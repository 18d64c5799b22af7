//! The plans of a policy's chains.

use weir_chain::plan::{self, Plan};
use weir_chain::{Catalog, Chain};

/// For clients' packets and for replies. `overhead`, in nanoseconds, stands in for the chain's own.
pub fn plans(catalog: &Catalog, chain: &Chain, overhead: Option<u64>) -> [Plan; 2] {
    let overhead = overhead.or(chain.overhead).unwrap_or(0);
    [false, true].map(|of_replies| plan::plan(&catalog.profiles(chain, of_replies), overhead))
}
