//! Flows in plain OpenFlow 1.3, built without going through text.

use weir_engine::port;
use weir_openflow::flow::{BASIC, Instruction, Oxm, WireAction, WireMatch};
use weir_openflow::message::numbers::{NO_BUFFER, flow};
use weir_openflow::message::{Body, FlowMod, PacketOut};
use weir_wire::build::Mac;
use weir_wire::numbers::VLAN_PRESENT;

/// Addresses that begin with this are the fabric's own, and no host's.
pub const OWN_PREFIX: [u8; 3] = [0x76, 0x65, 0x69];
/// What the controller's own frames come from.
pub const OWN_MAC: Mac = own_mac(0);

pub const fn own_mac(number: u32) -> Mac {
    let ([a, b, c], [_, d, e, f]) = (OWN_PREFIX, number.to_be_bytes());
    [a, b, c, d, e, f]
}

fn basic(field: u8, value: &[u8]) -> Oxm {
    Oxm { class: BASIC, field, experimenter: None, value: value.into(), mask: None }
}

pub fn in_port(port: u32) -> Oxm {
    basic(0, &port.to_be_bytes())
}

pub fn metadata(value: u64) -> Oxm {
    basic(2, &value.to_be_bytes())
}

pub fn eth_dst(mac: Mac) -> Oxm {
    basic(3, &mac)
}

pub fn eth_dst_within(mac: Mac, mask: Mac) -> Oxm {
    Oxm { mask: Some(mask.into()), ..eth_dst(mac) }
}

pub fn multicast() -> Oxm {
    eth_dst_within([1, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0])
}

pub fn eth_src(mac: Mac) -> Oxm {
    basic(4, &mac)
}

pub fn eth_type(kind: u16) -> Oxm {
    basic(5, &kind.to_be_bytes())
}

pub fn vlan(id: u16) -> Oxm {
    basic(6, &(id | VLAN_PRESENT).to_be_bytes())
}

pub fn vlan_priority(priority: u8) -> Oxm {
    basic(7, &[priority])
}

pub fn ip_protocol(protocol: u8) -> Oxm {
    basic(10, &[protocol])
}

pub fn icmpv6_type(kind: u8) -> Oxm {
    basic(29, &[kind])
}

pub fn output(port: u32) -> WireAction {
    WireAction::Output { port, max_len: if port == port::CONTROLLER { u16::MAX } else { 0 } }
}

/// An output that works even if the frame has come in by that port.
pub fn output_from(ingress: Option<u32>, port: u32) -> WireAction {
    output(if ingress == Some(port) { port::IN_PORT } else { port })
}

pub fn apply(actions: impl Into<Vec<WireAction>>) -> Instruction {
    Instruction::ApplyActions(actions.into())
}

/// With no instructions, it drops.
pub fn flow(table: u8, priority: u16, matches: impl Into<Vec<Oxm>>, then: impl Into<Vec<Instruction>>) -> FlowMod {
    let mut instructions = then.into();
    instructions.retain(|one| !matches!(one, Instruction::ApplyActions(actions) if actions.is_empty()));
    FlowMod { table, priority, matches: WireMatch(matches.into()), instructions, ..FlowMod::new(flow::ADD) }
}

pub fn packet_out(in_port: u32, to: u32, frame: Vec<u8>) -> Body {
    packet_out_by(in_port, vec![output(to)], frame)
}

pub fn packet_out_by(in_port: u32, actions: Vec<WireAction>, frame: Vec<u8>) -> Body {
    Body::PacketOut(PacketOut { buffer: NO_BUFFER, in_port, actions, frame })
}
