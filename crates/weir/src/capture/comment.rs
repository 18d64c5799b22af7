//! What became of a packet, in one line that is safe to print.

use std::collections::BTreeMap;
use std::fmt::Write;

use weir_engine::{Outcome, Reason, Seen, Verdict};
use weir_openflow::{port_name, printable, quoted};

/// Of those that a flood goes to.
const NAMED_PORTS: usize = 8;

pub fn comment(seen: &Seen, interfaces: &BTreeMap<u32, String>) -> String {
    let (outcome, reason) = seen.judgement.map_or((Outcome::Allow, None), |it| (it.verdict, it.reason));
    let name = |port: &u32| interfaces.get(port).cloned().unwrap_or_else(|| format!("port {}", port_name(*port)));
    let mut ports = seen.out_ports.iter().take(NAMED_PORTS).map(name).collect::<Vec<_>>().join(", ");
    if let Some(more @ 1..) = seen.out_ports.len().checked_sub(NAMED_PORTS) {
        ports += &format!(" and {more} more");
    }
    let mut text = match seen.verdict {
        Verdict::Forwarded if outcome == Outcome::WouldDrop => {
            format!("would drop ({}), forwarded to {ports}", reason.unwrap_or(Reason::Rule).name())
        }
        Verdict::Dropped(reason) if outcome == Outcome::Reject => format!("rejected ({})", reason.name()),
        Verdict::Dropped(reason) => format!("dropped ({})", reason.name()),
        Verdict::Discarded(detector) => format!("dropped ({detector})"),
        Verdict::Forwarded | Verdict::Held => format!("forwarded to {ports}"),
    };
    let rule = seen.judgement.and_then(|judgement| judgement.rule.as_deref());
    let origin = seen.judgement.map_or(seen.origin, |judgement| judgement.origin.as_ref());
    // A string takes every write.
    let _ = match (rule, origin) {
        (Some(rule), Some(origin)) => write!(text, "; rule {} at {}:{}", quoted(rule), origin.file, origin.line),
        (None, Some(origin)) => write!(text, "; at {}:{}", origin.file, origin.line),
        (_, None) => Ok(()),
    };
    let _ = match seen.packets {
        count if seen.meta.reassembled.is_some() => write!(text, "; reassembled from {count} fragments"),
        count @ 2.. => write!(text, "; stands for {count} packets"),
        _ => Ok(()),
    };
    printable(&text)
}
