//! A second pair of tc filters, which runs ahead of a port's [isolation](super::isolation).
//!
//! Nothing comes before priority 1, and of the filters there the newest runs first. So on an interface that is no port, an
//! idle filter keeps the isolation's place in line.

use std::io;
use std::os::fd::BorrowedFd;

use super::isolation::{self, DOORMAN, EGRESS, HANDLE, INGRESS, TCA_BPF_NAME, TCA_BPF_OPS};
use super::netlink::attribute;

fn name(switch: u32) -> String {
    format!("weir-host-{switch:08x}\0")
}

/// Replaces earlier programs without a gap. They are for ingress and egress.
pub fn attach(index: u32, switch: u32, programs: [BorrowedFd; 2]) -> io::Result<()> {
    isolation::add_qdisc(index)?;
    for (hook, program) in [INGRESS, EGRESS].into_iter().zip(programs) {
        if !isolation::has_filter(index, HANDLE, hook) {
            isolation::attach(index, HANDLE, hook, isolation::idle())?;
        }
        isolation::attach(index, DOORMAN, hook, isolation::extended(program, &name(switch)))?;
    }
    Ok(())
}

pub fn is_on(index: u32, switch: u32) -> bool {
    isolation::option(index, DOORMAN, INGRESS, TCA_BPF_NAME).is_some_and(|found| found == name(switch).as_bytes())
}

/// The interface may be gone.
pub fn detach(index: u32) {
    // The ingress filter is last, since it is the one by which they are found.
    for hook in [EGRESS, INGRESS] {
        let [_, idle] = isolation::idle();
        if isolation::option(index, HANDLE, hook, TCA_BPF_OPS).is_some_and(|code| attribute(TCA_BPF_OPS, &code) == idle)
        {
            isolation::detach(index, HANDLE, hook);
        }
        isolation::detach(index, DOORMAN, hook);
    }
    isolation::remove_qdisc_if_empty(index);
}
