//! `fabric`.

mod control;
mod guard;
mod members;
mod mirrors;
mod refusals;

use weir_openflow::Parsed;

use super::{Node, Reader};
use crate::Fabric;
pub(super) use mirrors::ensure_mirrored;

const KEYS: &[&str] = &["switches", "engines", "guard", "control"];

impl<'a> Reader<'a> {
    /// It comes before `ports`, which name the switches.
    pub(super) fn fabric(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        self.policy.fabric = Some(Fabric { place: section.place, ..Fabric::default() });
        let fields = section.fields("`fabric`", KEYS)?;
        self.members(fields.require("switches")?, false)?;
        self.section(fields, "engines", |reader, node| reader.members(node, true));
        self.section(fields, "guard", |reader, node| guard::read(node).map(|guard| reader.fabric_mut().guard = guard));
        Ok(())
    }

    fn fabric_mut(&mut self) -> &mut Fabric {
        self.policy.fabric.get_or_insert_default()
    }
}
