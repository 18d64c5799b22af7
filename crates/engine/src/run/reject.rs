//! Tells the sender of a packet that it is refused: by a reset for TCP, and by an ICMP error for the rest.
//!
//! The sender knows only what it sent. So the answer has the MAC addresses and tags with which the packet came, and the
//! tuple that it had before NAT.

use std::net::SocketAddr;

use weir_wire::build::{Draft, Mac};
use weir_wire::numbers::tcp::{ACK, RST};
use weir_wire::{Detour, Editor, Frame, Meta, Packet, Tunnel, Tuple, is_unicast, mac};

use super::copies::Flood;
use super::router::Allowance;
use super::{Mode, Recorder, Run, Settled, Stop};
use crate::connections::{Key, Role};
use crate::queues::DEFAULT_QUEUE;
use crate::{Destination, Note, Rate, Tokens};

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
    /// For the errors of `route()`.
    pub(super) errors: Allowance,
    /// The addresses and tags of the running packet, from before an action could change them.
    link: Vec<u8>,
    /// And its tunnel.
    tunnel: Tunnel,
    /// And its TTL.
    pub(super) ttl: u8,
}

impl<R: Recorder> Run<'_, '_, R> {
    #[inline]
    pub(super) fn keep_link(&mut self) {
        if !std::mem::replace(&mut self.has_kept_link, true) {
            let length = usize::from(self.prepared.headers.layout.network).saturating_sub(2);
            self.frame.bytes().get(..length).unwrap_or_default().clone_into(&mut self.state.refusals.link);
            self.state.refusals.tunnel = self.frame.meta.tunnel;
            self.state.refusals.ttl = self.prepared.headers.key.get(weir_wire::Field::IpTtl) as u8;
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
            None => self.refuse(),
        }
        Ok(())
    }

    #[cold]
    pub(super) fn refuse(&mut self) {
        if let Ok(Key { role: Role::Plain | Role::Query, .. }) = Key::of(&self.packet_view())
            && let Some(answer) = self.as_sent(refusal)
        {
            self.send_back(answer);
        }
    }

    /// The packet's key before NAT, if it has been tracked.
    pub(super) fn arrival_key(&self) -> Option<Key> {
        match self.recorder.settled() {
            Some(Settled { slot, side }) => {
                Some(Key { tuple: self.state.connections.get(slot).tuple(side), role: Role::Plain })
            }
            None => self.state.tracks.first_key().filter(|_| R::MODE != Mode::Probe),
        }
    }

    /// Shows `look` the packet without its translations, and the MAC addresses and tags with which it came.
    pub(super) fn as_sent<T>(&mut self, look: impl FnOnce(&Packet, &[u8]) -> T) -> T {
        let (mut storage, headers) = (Vec::new(), &mut self.prepared.headers.clone());
        let frame = &mut Frame::copy_into(&mut storage, self.frame.bytes(), self.frame.meta);
        if let (Some(Key { tuple, role }), Ok(now)) = (self.arrival_key(), Key::of(&self.packet_view()))
            && (role, tuple.protocol, tuple.v6) == (now.role, now.tuple.protocol, now.tuple.v6)
            && role != Role::Error
            && tuple != now.tuple
        {
            let id = if role == Role::Answer { tuple.dst_port } else { tuple.src_port };
            Editor { frame, headers }.translate(&tuple, tuple.is_icmp().then_some(id));
        }
        look(&Packet::new(frame, headers), self.arrival_link())
    }

    /// For an answer that tells of a drop. A packet gets at most one.
    pub(super) fn send_back(&mut self, answer: Vec<u8>) {
        self.is_answered = true;
        let port = self.send_to_sender(&answer);
        self.recorder.note(|| Note::Answered { port, frame: answer });
    }

    /// For an answer in the name of the receiver, by which the packet counts as forwarded.
    pub(super) fn reply(&mut self, answer: &[u8]) {
        let port = self.send_to_sender(answer);
        self.fate.sent = true;
        self.recorder.note(|| Note::Sent { port, frame: answer.to_vec() });
    }

    fn send_to_sender(&mut self, answer: &[u8]) -> u32 {
        let meta = self.arrival_meta();
        if R::MODE == Mode::Forward {
            // The outbox finds a frame's outputs only while they are its latest.
            self.before_edit();
            self.outbox.send_copy(Destination::Port(meta.in_port), answer, meta.of_answer());
        }
        meta.in_port
    }
}

/// The answer to a packet. `link` is its MAC addresses and tags.
pub fn refusal(packet: &Packet, link: &[u8]) -> Option<Vec<u8>> {
    let sent @ Tuple { src_port, dst_port, v6, .. } = packet.tuple()?;
    let (sender, receiver) = (SocketAddr::new(sent.src_ip(), src_port), SocketAddr::new(sent.dst_ip(), dst_port));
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
    addressed(draft, &sent, link)
}

/// The frame of an answer to a packet with this tuple and link header. None unless that was from one host to one other.
pub fn addressed(draft: Draft, sent: &Tuple, link: &[u8]) -> Option<Vec<u8>> {
    let (&dst, rest): (&Mac, _) = link.split_first_chunk()?;
    let (&src, tags): (&Mac, _) = rest.split_first_chunk()?;
    if !(mac::is_unicast(src) && mac::is_unicast(dst) && is_unicast(sent.src_ip()) && is_unicast(sent.dst_ip())) {
        return None;
    }
    let tag =
        |draft: Draft, &[a, b, c, d]: &[u8; 4]| draft.vlan(u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
    Some(tags.as_chunks().0.iter().fold(draft.macs(dst, src), tag).finish())
}
