//! The parts of a master, in the order in which they hear of events.

use crate::Part;

pub fn all() -> Vec<Box<dyn Part>> {
    vec![
        // Links.
        Box::new(crate::discovery::Discovery::default()),
        // Stock switches, and the flood guard.
        Box::new(crate::stock::Stock::default()),
        // Hosts.
        Box::new(crate::hosts::Hosts::default()),
        // Forwarding.
        Box::new(crate::forwarding::Forwarding::default()),
        // Control routes.
        Box::new(crate::control::Control::default()),
        // The tables of weir switches.
        Box::new(crate::judge::Judge::default()),
        // Engines.
        Box::new(crate::engines::Engines::default()),
        // What weir switches share, and what they are asked.
        Box::new(crate::shared::clusters::Clusters::default()),
        Box::new(crate::shared::identities::Identities::default()),
        Box::new(crate::shared::quarantine::Quarantine::default()),
        Box::new(crate::inquiry::Inquiries::default()),
    ]
}
