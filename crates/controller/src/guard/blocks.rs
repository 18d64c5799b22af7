//! The flows that drop a flood. Each lies just above the one that sends packets to the controller, so hosts that are known
//! and connections that have their flows never meet it.

use weir_engine::SECOND;
use weir_openflow::message::numbers::flow::DELETE_STRICT;
use weir_openflow::message::{FlowMod, FlowStats};
use weir_wire::build::Mac;
use weir_wire::mac;
use weir_wire::numbers::ip;

use crate::events::{FloodBlock, FloodMatch, Place};
use crate::plain::flow;
use crate::stock::key::{Name, Term, to_address, to_mac, to_match, to_terms};
use crate::tables::SOURCES;
use crate::{Dpid, Fabric, Jack, Owner};

const PRIORITY: u16 = 1;

#[derive(Clone, Debug)]
pub struct Block {
    pub table: u8,
    pub terms: Vec<Term>,
    pub until: u64,
}

impl Block {
    pub fn inherited(flow: &FlowStats, now: u64) -> Option<Self> {
        let left = u64::from(flow.hard_timeout).saturating_sub(flow.age.seconds.into());
        let block = Self { table: flow.table, terms: to_terms(&flow.matches).collect(), until: now + left * SECOND };
        (Owner::of(flow.cookie) == Some(Owner::Guard) && flow.priority == PRIORITY).then_some(block)
    }

    pub fn covers(&self, table: u8, terms: &[Term]) -> bool {
        self.table == table && self.terms.iter().all(|term| terms.contains(term))
    }

    pub fn value(&self, name: Name) -> Option<u128> {
        self.terms.iter().find(|term| term.0 == name).map(|term| term.1)
    }

    pub fn mac(&self) -> Option<Mac> {
        self.value(Name::SourceMac).map(to_mac)
    }

    /// The port that its traffic comes from. For a host at another switch, that is where the host is now.
    pub fn origin(&self, switch: Dpid, fabric: &Fabric) -> Option<Jack> {
        let here = self.value(Name::InPort).map(|port| Jack { switch, port: port as u32 });
        here.or_else(|| Some(fabric.hosts.get(&self.mac()?)?.at))
    }

    pub fn flow(&self, hard_timeout: u16) -> FlowMod {
        let drop = flow(self.table, PRIORITY, to_match(self.terms.iter().copied()).0, []);
        FlowMod { cookie: Owner::Guard.cookie(0), hard_timeout, ..drop }
    }

    pub fn removal(&self) -> FlowMod {
        FlowMod { command: DELETE_STRICT, cookie_mask: Owner::MASK, ..self.flow(0) }
    }

    /// For events and the status.
    pub fn describe(&self, switch: Dpid, origin: Jack, fabric: &Fabric, now: u64) -> FloodBlock {
        let mut fields = FloodMatch::default();
        for &(name, value) in &self.terms {
            match name {
                Name::InPort | Name::Tag | Name::DestinationMac => {}
                Name::SourceMac => fields.src_mac = Some(mac::text(to_mac(value))),
                Name::Type => fields.eth_type = Some(value as u16),
                Name::Protocol => fields.protocol = Some(value as u8),
                Name::Source { v6 } => fields.src_ip = Some(to_address(v6, value).to_ip(v6)),
                Name::Destination { v6 } => fields.dest_ip = Some(to_address(v6, value).to_ip(v6)),
                Name::SourcePort(ip::ICMP | ip::ICMPV6) => fields.icmp_type = Some(value as u8),
                Name::SourcePort(_) => fields.src_port = Some(value as u16),
                Name::DestinationPort(_) => fields.dest_port = Some(value as u16),
            }
        }
        FloodBlock {
            flood: if self.table == SOURCES { "hosts" } else { "connections" }.into(),
            switch: fabric.switches.get(&switch).map(|switch| switch.name.to_string()),
            from: Place::of(fabric, origin),
            r#match: fields,
            seconds: self.until.saturating_sub(now).div_ceil(SECOND),
        }
    }
}
