//! Instance counts from the chains' target rates.

use super::{MAX_SIZED, Queue, Refusal};
use crate::{Body, Catalog};

#[derive(Clone, Debug, PartialEq)]
pub struct Size {
    /// A position in [`Catalog::functions`].
    pub function: usize,
    /// The packets a second of all its chains together.
    pub target: Option<f64>,
    /// In nanoseconds, the shortest `wait` of its chains.
    pub longest_wait: Option<u64>,
    /// None unless both the target and the function's own rate are known.
    pub queue: Option<Queue>,
    pub needed: usize,
    /// What it needs, or the policy's instances that are not standby if those are more.
    pub active: usize,
}

/// For each outside function that is in a chain or has instances.
pub fn size(catalog: &Catalog) -> Result<Vec<Size>, Refusal> {
    let mut sizes = Vec::new();
    for (at, function) in catalog.functions.iter().enumerate() {
        let Body::Outside(instances) = &function.body else { continue };
        let chains = || catalog.chains.iter().filter(|chain| chain.functions.contains(&at));
        if instances.is_empty() && chains().next().is_none() {
            continue;
        }
        let target = chains().filter_map(|chain| chain.rate).reduce(|sum, rate| sum + rate);
        let longest_wait = chains().filter_map(|chain| chain.wait).min();
        let queue = target.zip(function.profile.rate).map(|(arrivals, service)| Queue { arrivals, service });
        let needed = queue
            .map_or(Some(1), |queue| queue.instances(longest_wait, MAX_SIZED))
            .ok_or_else(|| Refusal::Unreachable { function: function.name.clone() })?;
        let active = needed.max(instances.iter().filter(|instance| !instance.standby).count());
        sizes.push(Size { function: at, target, longest_wait, queue, needed, active });
    }
    Ok(sizes)
}
