//! A packet socket's receive ring.
//!
//! The ring is `TPACKET_V2`, which shows each frame at once; version 3 holds frames back until a block is full or
//! times out. Its slots fit an ordinary frame, so a small ring rides out a long burst. For a longer frame the kernel
//! marks the slot and queues the frame on the socket, uncopied. The slot keeps its place in the order, and one
//! `recv` for up to 64 KB fetches it.
//!
//! A slot is the kernel's while its status word is zero, and wholly ours from then until we zero it again.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

use libc::{SOL_PACKET, tpacket2_hdr};
use weir_wire::numbers::ether;
use weir_wire::{Frame, Meta};

use crate::kernel::mapping::Mapping;
use crate::kernel::socket::Socket;
use crate::port::{BURST, Backlog, Intake, PortDrop, Receiver, virtio};

const SLOT: usize = 2048;
/// A multiple of every page size.
const BLOCK: usize = 64 << 10;
/// The status word, at the start of a slot. The rest of the slot's header, once read, serves as headroom.
const STATUS: usize = size_of::<u32>();

struct Ring {
    memory: Mapping,
    socket: Arc<Socket>,
    /// Reading the socket's count of lost frames clears it, so it is summed here.
    lost: AtomicU64,
    /// A power of two.
    slots: usize,
    /// The oldest slot that was not given back. It only counts up.
    oldest: AtomicUsize,
    /// Each processor may be filling a slot while later ones are ready.
    processors: usize,
}

impl Ring {
    fn offset(&self, slot: usize) -> usize {
        (slot & (self.slots - 1)) * SLOT
    }

    fn status(&self, slot: usize) -> &AtomicU32 {
        // SAFETY: the word is aligned and in the ring, and both sides use it only atomically.
        unsafe { AtomicU32::from_ptr(self.memory.at(self.offset(slot))) }
    }
}

impl Backlog for Ring {
    fn is_empty(&self) -> bool {
        let oldest = self.oldest.load(Ordering::SeqCst);
        (oldest..oldest + self.processors)
            .all(|slot| self.status(slot).load(Ordering::SeqCst) == libc::TP_STATUS_KERNEL)
            && self.oldest.load(Ordering::SeqCst) == oldest
    }

    fn horizon(&self) -> Vec<u64> {
        vec![(self.oldest.load(Ordering::SeqCst) + self.slots) as u64]
    }

    fn is_past(&self, horizon: &[u64]) -> bool {
        self.is_empty() || horizon.iter().all(|&end| self.oldest.load(Ordering::SeqCst) as u64 >= end)
    }

    fn lost(&self) -> u64 {
        let statistics = self.socket.get::<libc::tpacket_stats>(SOL_PACKET, libc::PACKET_STATISTICS);
        let more = statistics.map_or(0, |statistics| statistics.tp_drops.into());
        self.lost.fetch_add(more, Ordering::Relaxed) + more
    }
}

pub struct RingReceiver {
    ring: Arc<Ring>,
    /// The ring's oldest slot, and how many from there on are taken.
    oldest: usize,
    taken: usize,
    overruns: u64,
}

impl RingReceiver {
    pub fn new(socket: Arc<Socket>, slots: usize) -> io::Result<Self> {
        let request = libc::tpacket_req {
            tp_block_size: BLOCK as u32,
            tp_block_nr: (slots * SLOT / BLOCK) as u32,
            tp_frame_size: SLOT as u32,
            tp_frame_nr: slots as u32,
        };
        socket.set(SOL_PACKET, libc::PACKET_VERSION, &(libc::tpacket_versions::TPACKET_V2 as u32))?;
        socket.set(SOL_PACKET, libc::PACKET_COPY_THRESH, &1u32)?;
        socket.set(SOL_PACKET, libc::PACKET_RX_RING, &request)?;
        let memory = Mapping::of_socket(&socket, 0, slots * SLOT)?;
        let ring = Ring { memory, socket, lost: 0.into(), slots, oldest: 0.into(), processors: processors() };
        Ok(Self { ring: Arc::new(ring), oldest: 0, taken: 0, overruns: 0 })
    }

    pub fn backlog(&self) -> Arc<dyn Backlog> {
        self.ring.clone()
    }

    /// Takes the queued frame that a marked slot stands for.
    fn fetch(&self, room: &mut [u8]) -> io::Result<usize> {
        // If the link went down meanwhile, the first call reports that instead and leaves the frame queued.
        self.ring.socket.receive(room).or_else(|_| self.ring.socket.receive(room))
    }
}

impl Receiver for RingReceiver {
    fn receive<'a>(&'a mut self, intake: &mut Intake<'a>) {
        let meta = intake.meta;
        while self.taken < BURST
            && self.ring.status(self.oldest + self.taken).load(Ordering::Acquire) & libc::TP_STATUS_USER != 0
        {
            let offset = self.ring.offset(self.oldest + self.taken);
            // SAFETY: the slot is ours, and is lent only once before `release`, which ends every loan by taking
            // `self` mutably. The slice leaves out the status word.
            let (header, slot) = unsafe {
                let header = self.ring.memory.at::<tpacket2_hdr>(offset).read();
                (header, std::slice::from_raw_parts_mut(self.ring.memory.at::<u8>(offset + STATUS), SLOT - STATUS))
            };
            let frame = if header.tp_status & libc::TP_STATUS_COPY == 0 {
                in_slot(&header, slot, meta)
            } else if let Some(room) = intake.room() {
                self.fetch(room).map_err(|_| PortDrop::RxOverrun).and_then(|length| intake.keep(length, meta))
            } else {
                break;
            };
            self.taken += 1;
            intake.take(frame.and_then(|frame| restore_tag(&header, frame)));
        }
    }

    fn release(&mut self) {
        let taken = self.oldest..self.oldest + std::mem::take(&mut self.taken);
        self.oldest = taken.end;
        // First, so that nobody takes the slots that are given back for an empty ring.
        self.ring.oldest.store(taken.end, Ordering::Release);
        taken.for_each(|slot| self.ring.status(slot).store(libc::TP_STATUS_KERNEL, Ordering::Release));
    }

    fn overruns(&mut self) -> u64 {
        let total = self.ring.lost();
        total - std::mem::replace(&mut self.overruns, total)
    }
}

impl AsFd for RingReceiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.socket.as_fd()
    }
}

/// All of the machine's: the kernel receives on any, whatever the daemon's own affinity or quota.
fn processors() -> usize {
    // SAFETY: no memory is involved.
    let count = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) };
    usize::try_from(count).map_or(BURST, |count| count.clamp(1, BURST))
}

#[inline]
fn in_slot<'a>(header: &tpacket2_hdr, slot: &'a mut [u8], meta: Meta) -> Result<Frame<'a>, PortDrop> {
    let start = usize::from(header.tp_mac).saturating_sub(STATUS);
    // A frame that is cut off and not queued either found the socket's buffer full.
    let buffer = slot.get_mut(..start + header.tp_len as usize).ok_or(PortDrop::RxOverrun)?;
    let meta = buffer[..start].last_chunk().and_then(|header| virtio::read(header, meta)).ok_or(PortDrop::Offload)?;
    Ok(Frame::new(buffer, start, meta))
}

/// Puts back the outer VLAN tag, which the kernel keeps beside a frame.
#[inline]
fn restore_tag<'a>(header: &tpacket2_hdr, mut frame: Frame<'a>) -> Result<Frame<'a>, PortDrop> {
    if header.tp_status & libc::TP_STATUS_VLAN_VALID != 0 {
        let kind =
            if header.tp_status & libc::TP_STATUS_VLAN_TPID_VALID != 0 { header.tp_vlan_tpid } else { ether::VLAN };
        if !frame.insert(12, (u32::from(kind) << 16 | u32::from(header.tp_vlan_tci)).to_be_bytes()) {
            return Err(PortDrop::Offload);
        }
    }
    Ok(frame)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::task;

    #[test]
    fn a_daemon_on_one_processor_sees_a_frame_behind_a_slot_that_another_is_filling() -> anyhow::Result<()> {
        weir_lab::needs_root!();
        let allowed = task::affinity(0)?;
        let ring = weir_lab::Namespace::new()?.enter(|| {
            task::set_affinity(0, &allowed.iter().copied().take(1).collect())?;
            let receiver = RingReceiver::new(Arc::new(Socket::new(libc::AF_PACKET, 0)?), 32);
            task::set_affinity(0, &allowed).and(receiver).map(|receiver| receiver.ring)
        })??;
        assert!(ring.is_empty());
        ring.status(allowed.len().min(2) - 1).store(libc::TP_STATUS_USER, Ordering::SeqCst);
        assert!(!ring.is_empty());
        Ok(())
    }
}
