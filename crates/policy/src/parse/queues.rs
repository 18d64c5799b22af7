//! A port's `rate` and `queues`, and a rule's `queue`.

use std::sync::Arc;

use weir_engine::queues::{DEFAULT_QUEUE, MAX_PRIORITY, Plan, Queue, Rate};
use weir_openflow::{Fault, Parsed, quoted};

use super::node::{Entry, number};
use super::{Node, Reader};

const KEYS: &[&str] = &["min", "max", "priority"];
const DEFAULT: &str = "default";

impl<'a> Reader<'a> {
    pub(super) fn port_queues(&mut self, port: &'a Node<'a>) -> Parsed<'a, Option<Plan>> {
        let Ok(fields) = port.any_fields("a port with `queues`") else { return Ok(None) };
        let entries = fields.read("queues", |node| node.entries("queues"))?.unwrap_or_default();
        let queues: Vec<_> =
            entries.iter().filter_map(|entry| Some((entry, self.attempt(|it| it.queue(entry))?))).collect();
        let Some(rate) = fields.read("rate", rate)? else {
            let fault = fields.missing("rate").help("give the bits per second that its queues share, such as 100M");
            return if entries.is_empty() { Ok(None) } else { Err(fault) };
        };
        let mut plan = Plan::new(rate);
        for (entry, queue) in queues {
            plan.add(queue).map_err(|error| entry.key.fault(format!("queue {}: {error}", quoted(entry.name()))))?;
        }
        Ok(Some(plan))
    }

    fn queue(&mut self, entry: &'a Entry<'a>) -> Parsed<'a, Queue> {
        let name = entry.key.name()?;
        let id = id_of(name);
        let known = *self.queues.entry(id).or_insert(name);
        if known != name {
            let fault = entry.key.fault(format!("this name has the same checksum as the queue {}", quoted(known)));
            return Err(fault.help("rename one of them"));
        }
        let fields = entry.value.fields("a queue", KEYS)?;
        let priority = fields.read("priority", |node| number(node.text()?, "a priority", 0..=MAX_PRIORITY.into()))?;
        let (min, max) = (fields.read("min", rate)?, fields.read("max", rate)?);
        Ok(Queue { id, name: Some(name.into()), min, max, priority: priority.unwrap_or(0) as u8 })
    }

    pub(super) fn queue_named(&self, node: &'a Node<'a>) -> Parsed<'a, (Arc<str>, u32)> {
        let name = node.text()?;
        if name == DEFAULT || self.queues.get(&id_of(name)) == Some(&name) {
            return Ok((name.into(), id_of(name)));
        }
        let fault = Fault::new(name, format!("unknown queue {}", quoted(name)));
        Err(fault.help("define it under a port's `queues`").suggest(self.queues.values().copied()))
    }
}

/// It goes by the name alone, so that a reload never gives a queue the frames and the counters of another.
fn id_of(name: &str) -> u32 {
    if name == DEFAULT { DEFAULT_QUEUE } else { 1 + (crc32c::crc32c(name.as_bytes()) >> 1) }
}

fn rate<'a>(node: &'a Node<'a>) -> Parsed<'a, Rate> {
    node.text()?.parse().map_err(|error| node.expected("a rate").help(format!("{error}")))
}
