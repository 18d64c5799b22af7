//! The parts of a master, in the order in which they hear of events.

use crate::{Part, control, discovery, engines, forwarding, hosts, inquiry, judge, shared, stock};

pub fn all() -> Vec<Box<dyn Part>> {
    vec![
        Box::<discovery::Discovery>::default(),
        // Its flood guard must see a stranger's frame before the hosts do.
        Box::<stock::Stock>::default(),
        Box::<hosts::Hosts>::default(),
        Box::<forwarding::Forwarding>::default(),
        Box::<control::Control>::default(),
        Box::<judge::Judge>::default(),
        Box::<engines::Engines>::default(),
        Box::<shared::clusters::Clusters>::default(),
        Box::<shared::identities::Identities>::default(),
        Box::<shared::quarantine::Quarantine>::default(),
        Box::<inquiry::Inquiries>::default(),
    ]
}
