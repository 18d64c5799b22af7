//! One connection: what it has asked for, what waits for it, and whether it is still alive.

use weir_engine::{NEVER, SECOND};

use super::bundles::Bundles;
use super::requests::Unfinished;
use super::{PeerId, PeerKind, PeerStatus};
use crate::error::Refusal;
use crate::message::numbers::{kind, packet_in_format, role, topic};
use crate::message::{AsyncConfig, Body, ErrorMessage, Extension, Header, Hello, Masks, Message, Subscription, frame};

/// With more than this to read, a peer misses packet-ins and alerts.
const BUSY_BYTES: usize = 1 << 20;
/// With more than this, its requests wait. Packet-ins alone never fill it, so a flood cannot hold up the flow-mods
/// that would end the flood.
const BEHIND_BYTES: usize = 4 << 20;
/// What may pile up meanwhile of the reports that cannot be left out. It is about a million removed flows.
const HOPELESS_BYTES: usize = 128 << 20;
/// How much of a refused request its error repeats.
const QUOTED_BYTES: usize = 4096;
const DETAIL_BYTES: usize = 4096;
const HELLO_WITHIN: u64 = 10 * SECOND;

pub(super) struct Peer {
    pub id: PeerId,
    kind: PeerKind,
    pub is_open: bool,
    pub ending: Option<String>,

    pub role: u32,
    pub miss_send_len: u16,
    /// None until it sets one.
    pub async_config: Option<AsyncConfig>,
    pub controller_id: u16,
    pub packet_in_format: u32,
    pub subscription: Subscription,
    pub bundles: Bundles,
    pub unfinished: Option<Unfinished>,

    output: Vec<u8>,
    /// How much of `output` has been written.
    sent: usize,
    /// The bytes of reports since it fell behind.
    backlog: usize,
    missed: u64,

    heard: u64,
    probed: Option<u64>,
    /// It has read some of a long output, behind which a probe would have to wait.
    is_catching_up: bool,
}

impl Peer {
    pub fn new(id: PeerId, kind: PeerKind, now: u64) -> Self {
        let mut peer = Self {
            id,
            kind,
            is_open: false,
            ending: None,
            role: role::EQUAL,
            miss_send_len: if kind == PeerKind::Controller { 128 } else { 0 },
            async_config: None,
            controller_id: 0,
            packet_in_format: packet_in_format::STANDARD,
            subscription: Subscription::default(),
            bundles: Bundles::default(),
            unfinished: None,
            output: Vec::new(),
            sent: 0,
            backlog: 0,
            missed: 0,
            heard: now,
            probed: None,
            is_catching_up: false,
        };
        peer.send(&Message::new(0, Body::Hello(Hello::ours())));
        peer
    }

    pub fn status(&self) -> PeerStatus {
        let role = match self.role {
            role::MASTER => "master",
            role::SLAVE => "slave",
            _ => "equal",
        };
        PeerStatus { is_open: self.is_open, role, missed: self.missed, ending: self.ending.clone() }
    }

    /// Takes the next message off the stream, and gives it with its transaction id. The hello is dealt with here.
    pub fn next_request<'a>(&mut self, stream: &mut &'a [u8], now: u64) -> Option<(u32, &'a [u8])> {
        while self.ending.is_none() {
            let header = Header::of(stream)?;
            if !self.is_open && header.kind != kind::HELLO {
                self.turn_away(header, "the peer did not begin with an OpenFlow hello".into());
                break;
            }
            match frame(stream) {
                Ok(message) => {
                    let message = stream.split_off(..message?.len())?;
                    (self.heard, self.probed) = (now, None);
                    if self.is_open {
                        return Some((header.xid, message));
                    }
                    self.greet(header, message);
                }
                Err(refusal) => {
                    self.refuse(header.xid, stream, &refusal);
                    self.ending = Some(refusal.to_string());
                }
            }
        }
        None
    }

    pub fn async_config(&self) -> AsyncConfig {
        self.async_config.clone().unwrap_or(AsyncConfig {
            packet_in: Masks { master: 0b011, slave: 0 },
            port_status: Masks { master: 0b111, slave: 0b111 },
            flow_removed: Masks { master: 0b1111, slave: 0 },
        })
    }

    pub fn is_live(&self) -> bool {
        self.is_open && self.ending.is_none()
    }

    /// Whether it gets the asynchronous messages of one kind that have this reason.
    pub fn wants(&self, kind: fn(AsyncConfig) -> Masks, reason: u8) -> bool {
        let listens = self.kind == PeerKind::Controller || self.miss_send_len != 0 || self.async_config.is_some();
        self.is_live() && listens && kind(self.async_config()).allow(self.role, reason)
    }

    pub fn subscribes_to(&self, topic: u32) -> bool {
        self.is_live() && self.subscription.topics & topic != 0
    }

    pub fn output(&self) -> &[u8] {
        &self.output[self.sent..]
    }

    /// For replies, which only its own requests cause.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    pub fn is_behind(&self) -> bool {
        self.output().len() > BEHIND_BYTES
    }

    pub fn written(&mut self, bytes: usize) {
        self.is_catching_up |= bytes > 0 && self.output().len() > BUSY_BYTES;
        self.sent += bytes.min(self.output().len());
        if self.sent >= self.output().len() {
            self.output.drain(..std::mem::take(&mut self.sent));
            self.output.shrink_to(BUSY_BYTES.max(2 * self.output.len()));
        }
        self.backlog = if self.is_behind() { self.backlog.saturating_sub(bytes) } else { 0 };
    }

    /// A message that is too long counts as missed.
    pub fn send(&mut self, message: &Message) {
        self.missed += u64::from(message.encode(&mut self.output).is_err());
    }

    pub fn refuse(&mut self, xid: u32, request: &[u8], refusal: &Refusal) {
        if let Some(detail) = refusal.detail.as_deref().filter(|_| self.subscribes_to(topic::DETAILS)) {
            self.send(&Message::new(xid, Extension::Detail(detail[..detail.floor_char_boundary(DETAIL_BYTES)].into())));
        }
        let data = request[..request.len().min(QUOTED_BYTES)].to_vec();
        self.send(&Message::new(xid, Body::Error(ErrorMessage { code: refusal.code, data })));
    }

    /// Sends what it can do without, unless it is busy.
    pub fn offer(&mut self, body: impl FnOnce(&Self) -> Body) {
        if self.output().len() > BUSY_BYTES {
            self.missed += 1;
        } else {
            self.send(&Message::new(0, body(self)));
        }
    }

    /// Likewise, for messages that are of use only together. False if it is busy.
    pub fn offer_all(&mut self, bodies: impl Iterator<Item = Body>) -> bool {
        let has_room = self.output().len() <= BUSY_BYTES;
        self.missed += u64::from(!has_room);
        bodies.filter(|_| has_room).for_each(|body| self.send(&Message::new(0, body)));
        has_room
    }

    /// Sends what its picture of the switch would be wrong without. If it cannot keep up with that, it has to start anew.
    pub fn report(&mut self, message: &Message) {
        let (was_behind, before) = (self.is_behind(), self.output.len());
        self.send(message);
        self.backlog += if was_behind { self.output.len() - before } else { 0 };
        if self.backlog > HOPELESS_BYTES {
            self.abandon("the peer reads too slowly".into());
        }
    }

    fn abandon(&mut self, why: String) {
        self.ending.get_or_insert(why);
        (self.output, self.sent) = (Vec::new(), 0);
    }

    /// How long it may be silent before a probe, and how long after it.
    fn patience(&self) -> (u64, u64) {
        match self.kind {
            PeerKind::Controller => (5 * SECOND, 10 * SECOND),
            PeerKind::Visitor => (60 * SECOND, 60 * SECOND),
        }
    }

    fn silent_at(&self) -> u64 {
        let (before_probe, after_probe) = self.patience();
        match self.probed {
            _ if self.ending.is_some() && self.output().is_empty() => NEVER,
            _ if !self.is_live() => self.heard + HELLO_WITHIN,
            None => self.heard + before_probe,
            Some(probed) => probed + after_probe,
        }
    }

    pub fn next_deadline(&self) -> u64 {
        self.silent_at().min(self.bundles.next_deadline())
    }

    pub fn advance(&mut self, now: u64) {
        if std::mem::take(&mut self.is_catching_up) {
            (self.heard, self.probed) = (now, None);
        }
        self.expire_bundles(now);
        if now < self.silent_at() {
            return;
        }
        if !self.is_live() {
            self.abandon(format!("the peer sent no hello within {} s", HELLO_WITHIN / SECOND));
        } else if self.probed.is_some() {
            self.abandon(format!("the peer did not answer an echo request within {} s", self.patience().1 / SECOND));
        } else {
            self.probed = Some(now);
            self.send(&Message::new(0, Body::EchoRequest(Vec::new())));
        }
    }
}
