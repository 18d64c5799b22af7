//! ICMP errors about traffic that passes with no engine.
//!
//! No engine knows such a connection, and no switch reads what an error quotes. So the controller passes these, and path
//! MTU discovery goes on working.

use weir_engine::port;
use weir_policy::{Party, Traffic};
use weir_wire::numbers::ip::{TCP, UDP};
use weir_wire::{Field, Meta};

use super::statics::{Statics, class};
use crate::plain::packet_out;
use crate::{Context, Fabric, Packet};

pub fn pass_if_open(packet: &Packet, statics: &Statics, context: &mut Context) {
    let switch = packet.from.switch;
    let Some((in_port, ..)) = context.fabric.engines_of(switch).next() else { return };
    if is_about_open_traffic(packet, statics, context.fabric) == Some(true) {
        // As if the engine had sent it back.
        context.send(switch, packet_out(in_port, port::TABLE, packet.frame.into()));
    }
}

fn is_about_open_traffic(packet: &Packet, statics: &Statics, fabric: &Fabric) -> Option<bool> {
    let (key, meta) = (&packet.headers.key, Meta::default());
    let error = packet.view(&meta);
    let quoted = error.quote()?.tuple;
    let party = |address, field| {
        let port = fabric.port(fabric.hosts.get(&key.mac(field))?.at)?.entry?;
        Some(Party { address, mac: key.get(field) as u64, port })
    };
    let (sender, receiver) = (party(quoted.src_ip(), Field::EthDst)?, party(quoted.dst_ip(), Field::EthSrc)?);
    let class = |client, server, port| {
        let (vlan, protocol) = (key.vlan(), quoted.protocol);
        statics.class_of(&Traffic { client, server, vlan, protocol, port, minute: 0, facts: Default::default() })
    };
    let open = match quoted.protocol {
        TCP => class::OPEN_TCP,
        UDP => class::OPEN_UDP,
        _ => 0,
    };
    let both = class(sender, receiver, quoted.dst_port) & class(receiver, sender, quoted.src_port);
    Some(error.tuple()?.dst == quoted.src && both & open != 0)
}
