//! The values on one axis for which a condition holds.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Axis, Condition, PortId, Test};
use crate::Ranges;

impl Condition {
    /// Behind a port. Tests about anything else count as `otherwise`.
    pub(crate) fn values(&self, axis: Axis, port: PortId, otherwise: bool) -> Ranges {
        Rc::unwrap_or_clone(Projection { axis, port, named: HashMap::default() }.of(self, otherwise))
    }

    /// None if it asks about anything else.
    pub(crate) fn only_values(&self, axis: Axis) -> Option<Ranges> {
        let is_mixed = self.asks(&|test| !matches!(test, Test::In(about, _) if *about == axis));
        (!is_mixed).then(|| self.values(axis, PortId::UNKNOWN, false))
    }
}

struct Projection {
    axis: Axis,
    port: PortId,
    /// A group may be named thousands of times through others, and is worked out once.
    named: HashMap<(*const Condition, bool), Rc<Ranges>>,
}

impl Projection {
    fn of(&mut self, condition: &Condition, otherwise: bool) -> Rc<Ranges> {
        let axis = self.axis;
        let all_if = |holds| if holds { axis.domain() } else { Ranges::default() };
        Rc::new(match condition {
            Condition::All(parts) => parts.iter().fold(axis.domain(), |all, part| {
                if all.is_empty() { all } else { all.intersection(&self.of(part, otherwise)) }
            }),
            Condition::Any(parts) => {
                let mut sets: Vec<_> = parts.iter().map(|part| self.of(part, otherwise)).collect();
                sets.sort_unstable_by_key(Rc::as_ptr);
                sets.dedup_by(|one, other| Rc::ptr_eq(one, other));
                sets.iter().flat_map(|set| set.iter()).collect()
            }
            Condition::Not(inner) => axis.domain().without(&self.of(inner, !otherwise)),
            Condition::Named(_, inner) => {
                let key = (Arc::as_ptr(inner), otherwise);
                let values = self.named.get(&key).cloned().unwrap_or_else(|| self.of(inner, otherwise));
                return self.named.entry(key).or_insert(values).clone();
            }
            Condition::Is(Test::In(about, values)) if *about == axis => Ranges::clone(values),
            Condition::Is(Test::In(Axis::Port(_), ports)) => all_if(ports.contains(self.port.0.into())),
            Condition::Is(_) => all_if(otherwise),
        })
    }
}
