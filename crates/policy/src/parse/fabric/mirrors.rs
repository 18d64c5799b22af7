//! Outside functions in a fabric. A stock switch can copy packets, and cannot merge them, so its functions only observe.

use weir_chain::{Failure, Fields, Function, Instance};
use weir_openflow::{Parsed, quoted};

use crate::MAX_MIRRORS;
use crate::parse::{Node, Reader};

impl<'a> Reader<'a> {
    /// The `switch` of a function that is not in the catalog yet.
    pub(in crate::parse) fn switch_of_function(&self, node: &'a Node<'a>) -> Parsed<'a, u64> {
        let [dpid] = self.switches(Some(node))?[..] else {
            return Err(node.expected("one switch").help("give the function an entry of `instances` for each"));
        };
        if self.draft.instances().filter(|one| one.switch == Some(dpid)).count() >= MAX_MIRRORS {
            return Err(node.fault(format!("a switch has at most {MAX_MIRRORS} functions")));
        }
        Ok(dpid)
    }
}

/// Refuses a function of a rule's chain unless copies are all that it needs. `chain` is the rule's key.
pub(in crate::parse) fn ensure_mirrored<'a>(function: &Function, chain: &'a Node<'a>) -> Parsed<'a, ()> {
    let (profile, instances) = (&function.profile, function.instances());
    let any = |is_it: fn(&Instance) -> bool| instances.iter().any(is_it);
    let shares_a_switch =
        |(at, one): (usize, &Instance)| instances[..at].iter().any(|other| other.switch == one.switch);
    let observe = "in a fabric, a function gets copies and only observes, as with `kind: ids` or `kind: monitor`";
    let (fault, help) = match () {
        () if function.is_built_in() => return Ok(()),
        () if profile.writes != Fields::NONE || profile.opaque || profile.encrypts => ("may change packets", observe),
        () if profile.drops => ("may drop packets", observe),
        () if any(|one| one.macs.is_some()) || !function.addresses.is_empty() => ("has addresses of its own", observe),
        () if instances.is_empty() || any(|one| one.switch.is_none()) => {
            ("has no `switch`", "name the stock switch that has its `ports`")
        }
        () if instances.iter().enumerate().any(shares_a_switch)
            || any(|one| one.standby)
            || function.scaling.is_some() =>
        {
            ("would be balanced or scaled", "in a fabric, it has one instance at each switch")
        }
        () if any(|one| one.cgroup.is_some()) || function.timeout.is_some() => {
            ("has a `cgroup` or a `timeout`", "no weir runs beside it, or waits for it")
        }
        () if function.on_failure == Failure::Closed => {
            ("would fail closed", "traffic does not wait for a function that gets copies: write `on_failure: open`")
        }
        () => return Ok(()),
    };
    let message = format!("a fabric cannot run this chain: the function {} {fault}", quoted(&function.name));
    Err(chain.fault(message).help(help))
}
