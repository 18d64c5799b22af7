//! The parts of a master, in the order in which they hear of events.

use crate::Part;

pub fn all() -> Vec<Box<dyn Part>> {
    vec![
        // Links.
        // The flood guard.
        // Hosts.
        // Forwarding.
        // Control routes.
        // The tables of weir switches.
        Box::new(crate::judge::Judge::default()),
        // Engines.
        // Stock switches.
        // What weir switches share, and what they are asked.
        Box::new(crate::inquiry::Inquiries::default()),
    ]
}
