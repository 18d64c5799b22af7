//! Which interfaces a policy covers.

use anyhow::{Context, Result, bail};
use weir_policy::{Attachment, Link, Policy, PortId, Site};

use crate::control::{Assignment, PortNumber};

/// `ports` are those that the switch has or is given. The policy's others are added to them.
pub fn site(policy: &Policy, ports: &mut Vec<Assignment>) -> Result<Site> {
    let attach = |one: &Assignment, port| Attachment { number: one.port.0, port, segment: 0, vlans: None, own: None };
    let mut attachments: Vec<_> = ports.iter().map(|one| attach(one, PortId::OTHER)).collect();
    for (id, port) in policy.numbered_ports() {
        let Link::Interface(name) = &port.link else { bail!("{}: it names no interface", policy.origin(port.place)) };
        let interface: weir_datapath::Interface = name.parse().with_context(|| policy.origin(port.place))?;
        match ports.iter().position(|one| one.interface.name == interface.name) {
            Some(at) => attachments[at].port = id,
            None => {
                let free = (1..).find(|&number| ports.iter().all(|one| one.port.0 != number)).unwrap_or(0);
                ports.push(Assignment { port: PortNumber(free), interface });
                attachments.extend(ports.last().map(|one| attach(one, id)));
            }
        }
    }
    Ok(Site::Switch(attachments))
}
