//! How a policy's `functions`, `chains` and `servers` bear on the rest of it.

use weir_chain::{Body, Chain};
use weir_engine::BuildError;
use weir_openflow::quoted;

use super::{Place, Policy, Rule};

/// With the profiles that chains name.
pub const MAX_FUNCTIONS: usize = 256;
pub const MAX_CHAINS: usize = 1024;

/// Of one function.
pub const MAX_INSTANCES: usize = 64;

impl Policy {
    pub fn chain_of(&self, rule: &Rule) -> Option<&Chain> {
        self.catalog.chains.get(rule.chain?)
    }

    /// A position in [`Policy::profiles`].
    pub fn profile_named(&self, name: &str) -> Option<usize> {
        self.profiles.iter().position(|profile| *profile.name == *name)
    }

    /// The positions of the profiles that are a chain's built-in functions.
    pub fn profiles_in<'a>(&'a self, chain: &'a Chain) -> impl Iterator<Item = usize> + 'a {
        let built_in = self.catalog.functions_of(chain).filter(|function| function.is_built_in());
        built_in.filter_map(|function| self.profile_named(&function.name))
    }

    /// The positions of a rule's own profiles, and then of those in its chain.
    pub fn profiles_of<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = usize> + 'a {
        rule.inspect.iter().copied().chain(self.chain_of(rule).into_iter().flat_map(|chain| self.profiles_in(chain)))
    }

    pub fn has_built_in(&self, rule: &Rule) -> bool {
        self.chain_of(rule).is_some_and(|chain| self.profiles_in(chain).next().is_some())
    }

    /// Refuses what can be planned, checked and replayed, but not run.
    pub fn ensure_runnable(&self) -> Result<(), BuildError> {
        let refusal = |line, message| Err(BuildError { origin: self.origin(Place::of_line(line)), message });
        if let Some(fabric) = &self.fabric {
            let help = "`weir controller` enforces it, on switches that are started with --controller";
            return refusal(fabric.place.line, format!("a policy with `fabric` is not for `weir run`; {help}"));
        }
        for chain in self.catalog.chains.iter().filter(|chain| chain.is_used) {
            for function in self.catalog.functions_of(chain) {
                let (name, chain) = (quoted(&function.name), quoted(&chain.name));
                if matches!(&function.body, Body::Outside(instances) if instances.is_empty()) {
                    let message = format!("the function {name} has no `ports`, so the chain {chain} cannot run");
                    return refusal(function.line, message);
                }
                let mut servers = function.instances().iter().filter_map(|one| self.catalog.servers.get(one.server?));
                if let Some(server) = servers.find(|server| server.address.is_none()) {
                    let message =
                        format!("the server {} has no `address`, so {name} cannot run there", quoted(&server.name));
                    return refusal(server.line, message);
                }
            }
        }
        Ok(())
    }
}
