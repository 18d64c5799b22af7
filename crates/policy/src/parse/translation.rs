//! `nat` and `balancers`.

use weir_facts::End;
use weir_openflow::Parsed;

use super::{Node, Reader};
use crate::Condition;

impl<'a> Reader<'a> {
    pub(super) fn balancers(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        Err(section.fault("`balancers` is not supported"))
    }

    pub(super) fn nat(&mut self, section: &'a Node<'a>) -> Parsed<'a, ()> {
        Err(section.fault("`nat` is not supported"))
    }

    /// What a name that is no group's means at one end of a connection, if it is a balancer's.
    pub(super) fn balancer(&mut self, _name: &'a str, _end: End) -> Parsed<'a, Option<Condition>> {
        Ok(None)
    }

    /// For suggestions.
    pub(super) fn balancer_names(&self) -> impl Iterator<Item = &str> {
        std::iter::empty()
    }
}
