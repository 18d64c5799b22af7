//! Tells the sender of a packet that it is refused: by a reset for TCP, and by an ICMP error for the rest.
//!
//! The sender knows only what it sent. So the answer has the MAC addresses and tags with which the packet came, and the
//! tuple that it had before NAT.

use std::net::{IpAddr, SocketAddr};

use weir_wire::build::{Draft, Mac};
use weir_wire::numbers::tcp::{ACK, RST};
use weir_wire::{Detour, Editor, Frame, Meta, Packet, Tunnel, Tuple};

use super::copies::Flood;
use super::{Mode, Recorder, Run, Stop};
use crate::connections::{Key, Role};
use crate::folding::{Rate, Tokens};
use crate::queues::DEFAULT_QUEUE;
use crate::{Destination, Note, Side};

/// The type and code of "administratively prohibited", for IPv4 and IPv6.
const PROHIBITED: [(u8, u8); 2] = [(3, 13), (1, 1)];
/// What an error quotes behind the IP headers.
const QUOTED_BYTES: usize = 8;
/// Keeps an error within the least MTU of IPv4 hosts, however many extension headers there are.
const LONGEST_QUOTE: usize = 548;
/// For `reject`, on each worker.
const RATE: Rate = Rate { per_second: 1000, burst: 1000 };

#[derive(Default)]
pub struct Refusals {
    tokens: Tokens,
    /// The addresses and tags of the running packet, from before an action could change them.
    link: Vec<u8>,
    /// And its tunnel.
    tunnel: Tunnel,
}

impl<R: Recorder> Run<'_, '_, R> {
    #[inline]
    pub(super) fn keep_link(&mut self) {
        if !std::mem::replace(&mut self.has_kept_link, true) {
            let length = usize::from(self.prepared.headers.layout.network).saturating_sub(2);
            self.frame.bytes().get(..length).unwrap_or_default().clone_into(&mut self.state.refusals.link);
            self.state.refusals.tunnel = self.frame.meta.tunnel;
        }
    }

    /// The MAC addresses and tags with which the packet came, if the pipeline [answers](crate::pipeline::Needs::answers).
    pub(super) fn arrival_link(&mut self) -> &[u8] {
        self.keep_link();
        &self.state.refusals.link
    }

    /// Likewise, without the tunnel, the queue and the chain that actions have chosen.
    pub(super) fn arrival_meta(&mut self) -> Meta {
        self.keep_link();
        Meta { tunnel: self.state.refusals.tunnel, queue: DEFAULT_QUEUE, detour: Detour::default(), ..self.frame.meta }
    }

    /// The action.
    #[cold]
    pub(super) fn reject(&mut self) -> Result<(), Stop> {
        match self.flaw() {
            Some(flaw) if flaw.is_fragment() => return Err(self.stop_for(flaw)),
            Some(_) => {}
            None if self.flood != Flood::No => self.flood = Flood::Rejected,
            None if self.is_answered || R::MODE == Mode::Probe || !self.packet_view().checksums_ok() => {}
            None if R::MODE == Mode::Forward && !self.state.refusals.tokens.take(RATE, self.state.now) => {}
            None => self.refuse(self.state.tracks.latest_slot()),
        }
        Ok(())
    }

    #[cold]
    pub(super) fn refuse(&mut self, slot: Option<u32>) {
        let (mut storage, mut headers) = (Vec::new(), self.prepared.headers.clone());
        let mut frame = Frame::copy_into(&mut storage, self.frame.bytes(), self.frame.meta);
        let Ok(Key { tuple: seen, role: Role::Plain | Role::Query }) = Key::of(&self.packet_view()) else { return };
        if let Some(connection) = slot.map(|slot| self.state.connections.get(slot))
            && let Some(side) = Side::BOTH.into_iter().find(|&side| connection.translation(side) == Some(seen))
        {
            let sent = connection.tuple(side);
            Editor { frame: &mut frame, headers: &mut headers }
                .translate(&sent, sent.is_icmp().then_some(sent.src_port));
        }
        let Some(answer) = refusal(&Packet::new(&frame, &headers), self.arrival_link()) else { return };
        let meta @ Meta { in_port, .. } = self.arrival_meta();
        self.is_answered = true;
        self.recorder.note(|| Note::Answered { port: in_port, frame: answer.clone() });
        if R::MODE == Mode::Forward {
            // The outbox finds a frame's outputs only while they are its latest.
            self.before_edit();
            self.outbox.send_copy(Destination::Port(in_port), &answer, meta.of_answer());
        }
    }
}

/// The answer to a packet. `link` is its MAC addresses and tags.
pub fn refusal(packet: &Packet, link: &[u8]) -> Option<Vec<u8>> {
    let (&dst, rest): (&Mac, _) = link.split_first_chunk()?;
    let (&src, tags): (&Mac, _) = rest.split_first_chunk()?;
    let sent @ Tuple { src_port, dst_port, v6, .. } = packet.tuple()?;
    let (sender, receiver) = (SocketAddr::new(sent.src_ip(), src_port), SocketAddr::new(sent.dst_ip(), dst_port));
    if (src[0] | dst[0]) & 1 != 0 || !is_one_host(sender.ip()) || !is_one_host(receiver.ip()) {
        return None;
    }
    let draft = match packet.tcp() {
        Some(segment) if segment.has(RST) => return None,
        Some(segment) if segment.has(ACK) => Draft::tcp(receiver, sender).flags(RST).seq(segment.ack),
        Some(segment) => Draft::tcp(receiver, sender).flags(RST | ACK).ack(segment.end()),
        None => {
            let (layout, (kind, code)) = (packet.layout, PROHIBITED[usize::from(v6)]);
            let end = (usize::from(layout.transport) + QUOTED_BYTES).min(layout.end as usize).min(packet.bytes.len());
            let quote = packet.bytes.get(layout.network.into()..end).filter(|quote| quote.len() <= LONGEST_QUOTE)?;
            Draft::icmp(receiver.ip(), sender.ip(), kind, code, 0).payload(quote)
        }
    };
    let tag =
        |draft: Draft, &[a, b, c, d]: &[u8; 4]| draft.vlan(u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
    Some(tags.as_chunks().0.iter().fold(draft.macs(dst, src), tag).finish())
}

fn is_one_host(address: IpAddr) -> bool {
    !address.is_multicast() && !address.is_unspecified() && address != IpAddr::from([255; 4])
}
