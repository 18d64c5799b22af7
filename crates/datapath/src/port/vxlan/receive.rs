//! Takes frames out of VXLAN packets, and finds the port of each.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use weir_wire::offload::{TCP_CHECKSUM, unfinished_checksum};
use weir_wire::{Checksum, Frame, Headers, Meta, Tunnel};

use super::{Endpoint, HEADER_LEN, PLAIN_FLAGS, Selector};
use crate::lock;
use crate::port::egress::ETHERNET_HEADER;
use crate::port::{BURST, Intake, PortDrop, Receiver, virtio};

/// Every link that carries IPv6 takes packets of this size.
const SAFE_MTU: u16 = 1280;

pub struct TunnelReceiver {
    pub port: u32,
    pub endpoint: Arc<Endpoint>,
}

impl TunnelReceiver {
    fn is_reader(&self) -> bool {
        self.endpoint.reader.load(Relaxed) == self.port
    }
}

impl Receiver for TunnelReceiver {
    fn receive<'a>(&'a mut self, intake: &mut Intake<'a>) {
        if !self.is_reader() {
            return;
        }
        let Endpoint { local, incoming, ports, .. } = &*self.endpoint;
        let (ports, meta) = (lock(ports), intake.meta);
        for _ in 0..BURST {
            // The frame comes to lie where it would behind a virtio header.
            const GAP: usize = virtio::HEADER_LEN - HEADER_LEN;
            let Some(room) = intake.room() else { break };
            let Ok((length, SocketAddr::V4(sender))) = incoming.recv_from(&mut room[GAP..]) else { break };
            let found = key_of(&room[GAP..][..length]).ok_or(PortDrop::TunnelMalformed).and_then(|id| {
                let in_port = port_for(&ports, id, *sender.ip()).ok_or(PortDrop::TunnelForeign)?;
                let tunnel = Tunnel { id, src: sender.ip().to_bits(), dst: local.ip().to_bits() };
                Ok(Meta { in_port, tunnel, ..meta })
            });
            room[..virtio::HEADER_LEN].fill(0);
            let frame = found.and_then(|meta| intake.keep(GAP + length, meta));
            intake.take(frame.map(with_offloads));
        }
    }

    fn overruns(&mut self) -> u64 {
        let Endpoint { settings, counted_overruns, .. } = &*self.endpoint;
        match self.is_reader().then(|| settings.get::<[u32; 9]>(libc::SOL_SOCKET, libc::SO_MEMINFO)) {
            Some(Ok([.., drops])) => drops.wrapping_sub(counted_overruns.swap(drops, Relaxed)).into(),
            _ => 0,
        }
    }
}

impl AsFd for TunnelReceiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.endpoint.incoming.as_fd()
    }
}

/// As in Linux, reserved bits must be zero: the extensions that use them change what the packet means.
pub fn key_of(packet: &[u8]) -> Option<u32> {
    let (&[flags @ .., high, middle, low, reserved], frame) = packet.split_first_chunk::<HEADER_LEN>()?;
    let is_sound = flags == PLAIN_FLAGS && reserved == 0 && frame.len() >= ETHERNET_HEADER;
    is_sound.then_some(u32::from_be_bytes([0, high, middle, low]))
}

/// As in Open vSwitch, a port that names the key goes before one that names only the sender.
fn port_for(ports: &BTreeMap<Selector, u32>, key: u32, sender: Ipv4Addr) -> Option<u32> {
    let selectors = [(Some(key), Some(sender)), (Some(key), None), (None, Some(sender)), (None, None)];
    selectors.iter().find_map(|selector| ports.get(selector)).copied()
}

/// A sender on the far side of a veth leaves the inner checksum, and the cutting of TCP, to a NIC that is not there. A
/// UDP socket is told of neither, nor of the size to cut to. Any size is right for TCP, so this takes a safe one.
pub fn with_offloads(mut frame: Frame) -> Frame {
    frame.meta.checksum = unfinished_checksum(&mut frame).unwrap_or_default();
    if matches!(frame.meta.checksum, Checksum::Partial { offset: TCP_CHECKSUM, .. }) {
        let layout = Headers::of(&frame).layout;
        if layout.end > u32::from(layout.network + SAFE_MTU) {
            frame.meta.segment_size = (layout.network + SAFE_MTU).saturating_sub(layout.payload);
        }
    }
    frame
}
