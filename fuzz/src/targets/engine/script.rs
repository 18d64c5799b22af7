//! Turns bytes into what hosts and operators do.
//!
//! A step's first byte has its kind in the low four bits, then two for one of four conversations, one for the side that
//! sends, and one for a variant. The bytes of its details follow.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use weir_wire::build::{self, Draft, Mac};
use weir_wire::discovery::{self, Message};
use weir_wire::numbers::ip;
use weir_wire::numbers::tcp::{ACK, PSH, SYN};
use weir_wire::{Checksum, Meta, fragment};

use super::super::frames::{is_sound, leave_checksum, read, repair};
use super::super::input::{Input, pick};
use super::rig::{Deed, Rig};
use super::talk::{End, FAR, GATEWAY, HOSTS, Host, Multipath, SERVICES, Talk};
use super::{PHRASES, Scene, scenes};

pub mod step {
    /// Hosts, service, style. The variant leaves out TCP's handshake.
    pub const OPEN: u8 = 0;
    /// Phrase, manner.
    pub const SAY: u8 = 1;
    /// Counted data, manner.
    pub const SAY_BYTES: u8 = 2;
    /// Flags, shifts of both numbers, window, counted options, counted data, manner.
    pub const SEGMENT: u8 = 3;
    /// Count, size. The other side answers each.
    pub const BURST: u8 = 4;
    /// Type, code and length of an ICMP error about the last frame that has left.
    pub const ERROR: u8 = 5;
    /// Port, counted frame. The variant repairs its checksums.
    pub const FRAME: u8 = 6;
    /// Sends the last frame again, with bits flipped at a place. The variant repairs its checksums.
    pub const AGAIN: u8 = 7;
    /// Hosts, of which the first asks for the second. The variant is IPv6.
    pub const ASK: u8 = 8;
    /// The logarithm of the milliseconds.
    pub const WAIT: u8 = 9;
    /// Scene.
    pub const RELOAD: u8 = 10;
    /// The number of a rule to remove. The variant puts one back.
    pub const EDIT: u8 = 11;
    /// Place and bits of damage to what is saved.
    pub const RESTART: u8 = 12;
    /// The conversation's number is a port, and the variant brings it up.
    pub const LINK: u8 = 13;
    /// Of the last frame.
    pub const TRACE: u8 = 14;
    pub const VARIANT: u8 = 0x80;
    pub const BY_SERVER: u8 = 0x40;
}

const MAX_DEEDS: usize = 300;
const MILLISECOND: u64 = 1_000_000;

pub struct Script<'a> {
    rig: Rig,
    scenes: &'a [Scene],
    deeds: Vec<Deed<'a>>,
    now: u64,
    talks: [Option<Talk>; 4],
    multipath_sent: [u64; 2],
    /// What the switch has answered for.
    macs: BTreeMap<IpAddr, Mac>,
    last: (u32, Vec<u8>),
    /// The rules and connections are still those of the scenes.
    is_guarded: bool,
    has_damaged: bool,
}

impl<'a> Script<'a> {
    pub fn new(rig: Rig, scenes: &'a [Scene], is_guarded: bool) -> Self {
        let (deeds, talks, multipath_sent, macs, last, has_damaged) = Default::default();
        Self { rig, scenes, deeds, now: weir::fuzz::NOW, talks, multipath_sent, macs, last, is_guarded, has_damaged }
    }

    pub fn finish(self) -> (Rig, Vec<Deed<'a>>) {
        (self.rig, self.deeds)
    }

    pub fn play(&mut self, mut input: Input) {
        while !input.0.is_empty() && self.deeds.len() < MAX_DEEDS {
            let head = input.byte();
            let (slot, side) = (usize::from(head >> 4 & 3), usize::from(head & step::BY_SERVER != 0));
            let is_variant = head & step::VARIANT != 0;
            match head & 15 {
                step::OPEN => self.open(slot, input.bytes(), !is_variant),
                step::SAY => self.say(slot, side, ACK | PSH, pick::<Vec<u8>>(&PHRASES, input.byte()), input.byte()),
                step::SAY_BYTES => self.say(slot, side, ACK | PSH, input.counted(), input.byte()),
                step::SEGMENT => self.segment(slot, side, &mut input),
                step::BURST => {
                    let [count, size] = input.bytes();
                    for _ in 0..=count % 8 {
                        self.say(slot, side, ACK, &vec![b'x'; usize::from(size) * 6], 0);
                        self.say(slot, 1 - side, ACK, &[], 0);
                    }
                }
                step::ERROR => self.error(input.bytes()),
                step::FRAME => self.send_damaged((1 + u32::from(input.byte() % 4), input.counted().into()), is_variant),
                step::AGAIN => {
                    let ([at, bits], mut last) = (input.bytes(), self.last.clone());
                    last.1.get_mut(usize::from(at)).into_iter().for_each(|byte| *byte ^= bits);
                    self.send_damaged(last, is_variant);
                }
                step::ASK => self.ask(hosts(input.byte()), is_variant),
                step::WAIT => {
                    self.now += MILLISECOND << (input.byte() % 30);
                    self.apply(Deed::WaitUntil(self.now));
                }
                step::RELOAD => self.apply(Deed::Reload(pick(self.scenes, input.byte()))),
                step::EDIT => self.apply(if is_variant { Deed::PutBack } else { Deed::Remove(input.word()) }),
                step::RESTART => self.apply(Deed::Restart { at: input.word(), bits: input.byte() }),
                step::LINK => self.apply(Deed::Link { port: 1 + slot as u32, is_up: is_variant }),
                step::TRACE => self.apply(Deed::Trace(self.last.1.clone(), self.last.0)),
                _ => {}
            }
        }
    }

    fn apply(&mut self, deed: Deed<'a>) {
        self.is_guarded &= !matches!(deed, Deed::Remove(_) | Deed::Restart { bits: 1.., .. });
        self.rig.apply(&deed);
        self.deeds.push(deed);
    }

    /// Gives what has come out.
    fn send(&mut self, frame: Vec<u8>, meta: Meta) -> Vec<(u32, Vec<u8>, Meta)> {
        self.now += 1000;
        let (before, is_discovery) = (self.rig.sent.len(), read(&frame, |packet| Message::of(packet.key).is_some()));
        self.apply(Deed::Frame(frame, Meta { time: self.now, ..meta }));
        // Rules are learned, and packets that wait for a neighbour are let go, only when a batch ends.
        let has_released = self.rig.sent[before..].iter().any(|(.., meta)| meta.time != self.now);
        if is_discovery || has_released || !self.rig.outbox.upcalls.is_empty() {
            self.apply(Deed::EndBatch);
        }
        let sent = self.rig.sent[before..].to_vec();
        for (port, frame, meta) in sent.iter().filter(|_| self.is_guarded) {
            assert!(!scenes::is_denied(frame), "port {port} has sent {frame:02x?}");
            let is_whole = meta.missing == 0 && !matches!(meta.checksum, Checksum::Partial { .. });
            let is_fragment = read(frame, |packet| packet.layout.flaw.is_some_and(|flaw| flaw.is_fragment()));
            assert!(self.has_damaged || !is_whole || is_fragment || is_sound(frame), "{frame:02x?} is damaged");
        }
        sent
    }

    fn send_damaged(&mut self, (in_port, mut frame): (u32, Vec<u8>), is_repaired: bool) {
        if is_repaired {
            repair(&mut frame);
        }
        self.has_damaged |= !is_sound(&frame);
        self.last = (in_port, frame.clone());
        self.send(frame, Meta { in_port, ..Meta::default() });
    }

    /// The style's bits: IPv6, a VLAN, two for Multipath, and four for the client's port.
    fn open(&mut self, slot: usize, [pair, service, style]: [u8; 3], shakes_hands: bool) {
        let ([client, server], &(protocol, port), is_ipv6) = (hosts(pair), pick(&SERVICES, service), style & 1 != 0);
        let own =
            SocketAddr::new(client.address(is_ipv6), if port == 67 { 68 } else { 40_000 + u16::from(style >> 4) });
        let peer = SocketAddr::new(server.address(is_ipv6), port);
        let known = |host: Host| self.macs.get(&host.address(is_ipv6)).copied();
        let next_hop = known(server).or(known(GATEWAY).filter(|_| server.0 == FAR.0)).unwrap_or(server.mac());
        let (vlan, next) = (u16::from(style & 2) * 5, Talk::FIRST_NUMBER);
        let ends = [
            End { port: client.0, own, peer, macs: [client.mac(), next_hop], vlan, next },
            End { port: server.0, own: peer, peer: own, macs: [server.mac(), client.mac()], vlan, next },
        ];
        let multipath = *pick(&[Multipath::No, Multipath::First, Multipath::Joins], style >> 2 & 3);
        self.talks[slot] = Some(Talk { protocol, multipath, ends });
        if protocol == ip::TCP && shakes_hands {
            [(0, SYN), (1, SYN | ACK), (0, ACK)]
                .into_iter()
                .for_each(|(side, flags)| self.say(slot, side, flags, &[], 0));
        }
    }

    fn say(&mut self, slot: usize, side: usize, flags: u8, payload: &[u8], manner: u8) {
        if let Some(talk) = &mut self.talks[slot] {
            let draft = talk.draft(side, flags, payload, &mut self.multipath_sent);
            self.transmit(slot, side, draft, manner);
        }
    }

    fn segment(&mut self, slot: usize, side: usize, input: &mut Input) {
        let [flags, seq, ack, window] = input.bytes();
        let (options, payload, manner) = (input.counted(), input.counted(), input.byte());
        let Some(talk) = self.talks[slot].as_mut().filter(|talk| talk.protocol == ip::TCP) else { return };
        // Cubes reach both the next byte and the far side of a window.
        let shifted = |end: End, by: u8| end.next.wrapping_add_signed(i32::from(by as i8).pow(3));
        let (seq, ack) = (shifted(talk.ends[side], seq), shifted(talk.ends[1 - side], ack));
        let draft = talk.draft(side, flags, payload, &mut self.multipath_sent).seq(seq).ack(ack);
        let options = &options[..options.len().min(if talk.multipath == Multipath::No { 32 } else { 12 })];
        self.transmit(slot, side, draft.window(!(u16::from(window) * 257)).tcp_options(options), manner);
    }

    /// The manner's low three bits say how the packet travels, and the rest are a size.
    fn transmit(&mut self, slot: usize, side: usize, draft: Draft, manner: u8) {
        let Some(Talk { ends, .. }) = self.talks[slot] else { return };
        let (mut meta, size) = (Meta { in_port: ends[side].port, ..Meta::default() }, usize::from(manner >> 3));
        let draft = match manner % 8 {
            1 => draft.ip_options(&[1; 4]).extension(ip::DESTINATION_OPTIONS, &[]),
            2 => draft.ttl(size as u8),
            _ => draft.id(self.deeds.len() as u16),
        };
        let mut frames = vec![draft.finish()];
        self.last = (meta.in_port, frames[0].clone());
        match manner % 8 {
            // It is lost, unless it is sent again.
            3 => frames.clear(),
            4 | 5 => {
                frames = fragment::split(&frames[0], (8 * size).max(frames[0].len() / 8), self.deeds.len() as u32);
                if manner % 8 == 5 {
                    frames.reverse();
                }
            }
            6 if read(&frames[0], |packet| packet.tcp().is_some() || packet.key.protocol() == ip::UDP) => {
                meta.checksum = leave_checksum(&mut frames[0]).unwrap_or_default();
                meta.segment_size = 16 * size as u16;
            }
            7 => {
                let kept = frames[0].len().saturating_sub(size);
                (meta.missing, self.has_damaged) = (frames[0].split_off(kept).len() as u32, true);
            }
            _ => {}
        }
        for frame in frames {
            for (port, frame, _) in self.send(frame, meta) {
                // The switch may hold a packet until it has found the host. A flood's other copies reach no server.
                self.answer_switch(port, &frame);
                let is_server = port == ends[1].port || ends[1].port > 2 && port != ends[0].port;
                if let Some(talk) = self.talks[slot].as_mut().filter(|_| side == 0 && is_server) {
                    read(&frame, |packet| talk.deliver(port, &packet));
                }
            }
        }
    }

    fn answer_switch(&mut self, port: u32, frame: &[u8]) {
        let Some(question) = read(frame, |packet| Message::of(packet.key)) else { return };
        let is_asked =
            |host: &&Host| host.0 == port && question.wanted.is_some_and(|it| it == host.address(it.is_ipv6()));
        if let Some(answer) = HOSTS.iter().find(is_asked).and_then(|host| question.answer(host.mac())) {
            self.send(answer, Meta { in_port: port, ..Meta::default() });
        }
    }

    fn ask(&mut self, [asker, wanted]: [Host; 2], is_ipv6: bool) {
        let question = match [asker, wanted].map(|host| host.address(is_ipv6)) {
            [IpAddr::V4(own), IpAddr::V4(wanted)] => build::arp(1, (asker.mac(), own), ([0; 6], wanted)),
            [_, wanted] => discovery::probe(asker.mac(), wanted),
        };
        for (port, frame, _) in self.send(question, Meta { in_port: asker.0, ..Meta::default() }) {
            let answer = read(&frame, |packet| Message::of(packet.key)).filter(|_| port == asker.0);
            self.macs.extend(answer.map(|answer| (answer.address, answer.mac)));
            self.answer_switch(port, &frame);
        }
    }

    fn error(&mut self, [kind, code, length]: [u8; 3]) {
        let Some((port, frame, _)) = self.rig.sent.last() else { return };
        let error = read(frame, |packet| {
            let (tuple, quoted) = (packet.tuple()?, packet.datagram());
            let [src, dst] = [6, 0].map(|at| std::array::from_fn(|byte| frame[at + byte]));
            let draft = Draft::icmp(tuple.dst_ip(), tuple.src_ip(), kind, code, 1300).macs(dst, src);
            Some(draft.payload(&quoted[..quoted.len().min(length.into())]).finish())
        });
        if let Some(error) = error {
            self.send_damaged((*port, error), false);
        }
    }
}

fn hosts(pair: u8) -> [Host; 2] {
    [pair >> 4, pair & 15].map(|host| *pick(&HOSTS, host))
}
