//! What an earlier daemon of the same name has left on the interfaces of this network namespace.

use std::io;

use crate::kernel::isolation::{self, Isolation, Label};
use crate::kernel::link::Link;
use crate::{Interface, PortKind};

/// A port that is still attached. While this lives, no other daemon can take its interface.
pub struct Leftover {
    pub number: u32,
    pub interface: Interface,
    /// It was added while the switch ran.
    pub is_late: bool,
    pub(crate) program: Option<u32>,
    pub(crate) isolation: Isolation,
}

impl Leftover {
    /// Those that a running switch has are left out.
    pub fn find(switch: &str) -> io::Result<Vec<Self>> {
        let own = |(name, link): (String, Link)| {
            let label = Label::on(link.index).filter(|label| label.switch == name_hash(switch))?;
            let kind = match label {
                Label { is_xdp: true, .. } => PortKind::Xdp,
                Label { is_tap: true, .. } => PortKind::Tap,
                _ => PortKind::Packet,
            };
            let (isolation, program) = (Isolation::take(link.index, label).ok()?, isolation::program_on(link.index));
            Some(Self {
                number: label.port,
                interface: Interface { kind, name },
                is_late: label.is_late,
                program,
                isolation,
            })
        };
        Ok(Link::all()?.into_iter().filter_map(own).collect())
    }

    /// Gives the interface back to the host.
    pub fn detach(mut self) -> Interface {
        self.isolation.stays = false;
        self.interface
    }
}

/// Labels outlive the daemon, so this must never change.
pub fn name_hash(switch: &str) -> u32 {
    crc32c::crc32c(switch.as_bytes())
}
