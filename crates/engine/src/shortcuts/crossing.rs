//! What a [shortcut](crate::shortcuts) through `normal(table)` takes for granted: the port of the receiver.
//!
//! MAC addresses are not part of a way, so all connections between two ports can share one. Each packet asks the MAC
//! table instead, before the shortcut has had any effect. A station that moves is thus followed at once.

use weir_wire::{Field, FlowKey, mac};

use super::Op;
use crate::learning::Link;
use crate::run::{Settled, State};
use crate::{Action, Discovery, Normal, port};

pub struct Crossing {
    port: u32,
    vlan: u16,
    normal: Normal,
    /// What earlier actions write to the source and the destination address: values and masks.
    written: [(u64, u64); 2],
    /// Before that, `next_hop()` may set the destination.
    hops: bool,
    is_routed: bool,
}

impl Crossing {
    /// None if it cannot be told what `ops` do to the addresses or to the MAC table.
    pub fn behind(ops: &[Op], normal: Normal, (port, vlan): (u32, u16)) -> Option<Self> {
        let (mut written, mut hops, mut is_routed) = ([(0, 0); 2], false, false);
        for op in ops {
            match *op {
                Op::Edit(Action::Set { field: field @ (Field::EthSrc | Field::EthDst), value, mask }) => {
                    let (mask, (all, bits)) =
                        ((mask & field.ones()) as u64, &mut written[usize::from(field == Field::EthDst)]);
                    (*all, *bits) = (*all & !mask | value as u64 & mask, *bits | mask);
                }
                Op::Edit(Action::Set { field: Field::InPort, .. }) | Op::Output(port::NORMAL) => return None,
                Op::Edit(
                    Action::Set { .. } | Action::PushVlan(_) | Action::PopVlan | Action::DecTtl | Action::Quarantine,
                ) => {}
                Op::Edit(Action::Route(_)) => {}
                Op::Edit(Action::Discovery(Discovery::NextHop { is_routed: true, .. })) => {
                    (hops, is_routed, written[1]) = (true, true, (0, 0));
                }
                Op::Edit(Action::Discovery(Discovery::NextHop { .. })) if written[1] == (0, 0) => hops = true,
                Op::Edit(Action::SetQueue(_) | Action::PopQueue | Action::SetChain(_)) => {}
                Op::Edit(_) => return None,
                _ => {}
            }
        }
        Some(Self { port, vlan, normal, written, hops, is_routed })
    }

    /// `key` is that of a packet as it has come in.
    #[inline(never)]
    pub fn holds_for(&self, key: &FlowKey, state: &State, settled: Settled) -> bool {
        let (mut came, [src, dst]) = (Link::of(key), self.written);
        if self.hops
            && let Some((hop, _)) = state.hop_ahead(settled, self.is_routed)
        {
            came.dst = hop.mac.map_or(0, mac::bits);
        }
        let link = Link { src: came.src & !src.1 | src.0, dst: came.dst & !dst.1 | dst.0, vlan: self.vlan };
        let (macs, leads_on) = (&state.switch.macs, self.port != key.in_port() && state.ports.has(self.port));
        let [sender, receiver] = macs.stations_for(link, self.normal);
        let is_there = |to| leads_on && sender != receiver && macs.port_of(to, state.now) == Some(self.port);
        !link.is_reserved() && receiver.map_or(self.port == port::ROUTER, is_there)
    }
}
