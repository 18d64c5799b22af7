//! What a port counts.

use std::io;
use std::ops::AddAssign;

use weir_engine::Traffic;
use weir_engine::queues::Losses;

/// Why a port lost a frame that the engine never saw, or had already let pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortDrop {
    /// It arrived while the receive ring was full.
    RxOverrun,
    /// It was longer than any frame that weir takes.
    RxOversize,
    /// It was offloaded in a way that cannot be carried or finished.
    Offload,
    LinkDown,
    /// A controller has set the port to receive nothing.
    RxBlocked,
    /// A controller has set it to send nothing.
    TxBlocked,
    /// It was longer than the link's MTU allows.
    TxOversize,
    TxQueueFull,
    TxError,
    /// The port's queues held all that they may.
    QueueFull,
    /// Its connection had kept frames waiting in a queue for too long.
    QueueDelay,
    /// The host has no route to the far end of a tunnel.
    TxNoRoute,
    /// It came to a tunnel's UDP port, and is not plain VXLAN.
    TunnelMalformed,
    /// No port is for its sender and its key.
    TunnelForeign,
    /// The flows were to name the far end, and named no host.
    TunnelNoRemote,
    /// It was for the tunnel's own address, or was one of the tunnel's own packets.
    TunnelLoop,
    /// The port was held, and no more frames could wait for it.
    HoldFull,
}

impl PortDrop {
    pub const ALL: [Self; 17] = [
        Self::RxOverrun,
        Self::RxOversize,
        Self::Offload,
        Self::LinkDown,
        Self::RxBlocked,
        Self::TxBlocked,
        Self::TxOversize,
        Self::TxQueueFull,
        Self::TxError,
        Self::QueueFull,
        Self::QueueDelay,
        Self::TxNoRoute,
        Self::TunnelMalformed,
        Self::TunnelForeign,
        Self::TunnelNoRemote,
        Self::TunnelLoop,
        Self::HoldFull,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::RxOverrun => "rx_overrun",
            Self::RxOversize => "rx_oversize",
            Self::Offload => "unsupported_offload",
            Self::LinkDown => "link_down",
            Self::RxBlocked => "rx_blocked",
            Self::TxBlocked => "tx_blocked",
            Self::TxOversize => "tx_oversize",
            Self::TxQueueFull => "tx_queue_full",
            Self::TxError => "tx_error",
            Self::QueueFull => "queue_full",
            Self::QueueDelay => "queue_delay",
            Self::TxNoRoute => "tx_no_route",
            Self::TunnelMalformed => "tunnel_malformed",
            Self::TunnelForeign => "tunnel_foreign",
            Self::TunnelNoRemote => "tunnel_no_remote",
            Self::TunnelLoop => "tunnel_loop",
            Self::HoldFull => "hold_full",
        }
    }

    pub fn of_queue(losses: Losses) -> [(Self, u64); 2] {
        [(Self::QueueFull, losses.overflowed), (Self::QueueDelay, losses.overdue)]
    }

    /// The reason behind a failed send.
    pub(crate) fn of(error: &io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EAGAIN | libc::ENOBUFS | libc::ENOMEM) => Self::TxQueueFull,
            Some(libc::EMSGSIZE) => Self::TxOversize,
            Some(libc::ENETDOWN | libc::ENXIO | libc::EIO | libc::EBADFD) => Self::LinkDown,
            Some(libc::ENETUNREACH | libc::EHOSTUNREACH) => Self::TxNoRoute,
            _ => Self::TxError,
        }
    }
}

/// Packets and bytes are as a wire would carry them: an offloaded frame counts as the segments that it stands for.
#[derive(Clone, Copy, Debug, Default)]
pub struct PortCounters {
    pub received: Traffic,
    pub sent: Traffic,
    drops: [u64; PortDrop::ALL.len()],
}

impl PortCounters {
    pub(crate) fn lose(&mut self, reason: PortDrop, packets: u64) {
        self.drops[reason as usize] += packets;
    }

    pub(crate) fn settle(&mut self, traffic: Traffic, sent: io::Result<()>) {
        match sent {
            Ok(()) => self.sent += traffic,
            Err(error) => self.lose(PortDrop::of(&error), traffic.packets),
        }
    }

    /// The reasons that have occurred, and how often.
    pub fn drops(&self) -> impl Iterator<Item = (PortDrop, u64)> {
        PortDrop::ALL.into_iter().zip(self.drops).filter(|&(_, count)| count > 0)
    }
}

impl AddAssign for PortCounters {
    fn add_assign(&mut self, other: Self) {
        self.received += other.received;
        self.sent += other.sent;
        for (reason, count) in other.drops() {
            self.lose(reason, count);
        }
    }
}
