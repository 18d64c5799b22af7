//! The ClientHello in QUIC's Initial packets, whose keys anyone can derive (RFC 9001, 5.2).
//!
//! A client cuts its hello into CRYPTO frames and may send them in any order, over several packets. QUIC libraries
//! do this only as part of a whole endpoint, so the ciphers alone come from libraries.

mod keys;
mod packet;
#[cfg(test)]
pub(crate) mod tests;

use crate::footprint;
use crate::reader::Reader;
use crate::tls::{ClientHello, Transport};
use packet::Initial;

/// The longest hello that is gathered.
pub const MAX_HELLO: usize = 16 << 10;
/// The most Initial packets of one datagram that are decrypted.
const MAX_COALESCED: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// No datagram so far held a client's Initial packet that could be decrypted.
    NotQuic,
    /// It is QUIC, and this datagram completes no hello.
    More,
    Hello(ClientHello),
    /// It is QUIC, but the hello is malformed, contradicts itself or is too long. This is final.
    Failed,
}

#[derive(Default)]
pub struct Initials {
    version: Option<u32>,
    /// The connection ID that the keys come from. Packets bear another once the server has answered.
    origin: Vec<u8>,
    next_number: u64,
    /// Spread out only while a datagram is read, or one byte at a high offset would hold all the room before it.
    hello: Vec<Option<u8>>,
    /// Between datagrams: each run of the hello's known bytes, behind its offset and its length.
    runs: Vec<u8>,
    /// How much of the hello has no holes.
    whole: usize,
    failed: bool,
}

footprint!(Initials: origin, hello, runs);

impl Initials {
    /// Takes the next datagram from the client.
    pub fn feed(&mut self, datagram: &[u8]) -> Progress {
        for packet in packet::initials(datagram).take(MAX_COALESCED) {
            if self.failed {
                break;
            }
            let Some(frames) = self.open(&packet) else { continue };
            self.unpack();
            match self.read_frames(Reader(&frames)) {
                Some(Some(hello)) => return Progress::Hello(hello),
                Some(None) => {}
                None => *self = Self { version: self.version, failed: true, ..Self::default() },
            }
        }
        self.pack();
        match self.version {
            None => Progress::NotQuic,
            Some(_) if self.failed => Progress::Failed,
            Some(_) => Progress::More,
        }
    }

    /// The version of the last packet that was decrypted.
    pub fn version(&self) -> Option<u32> {
        self.version
    }

    fn pack(&mut self) {
        let mut offset = 0;
        for run in std::mem::take(&mut self.hello).chunk_by(|one, next| one.is_some() == next.is_some()) {
            if let [Some(_), ..] = run {
                self.runs.extend([offset, run.len()].into_iter().flat_map(|number| (number as u16).to_be_bytes()));
                self.runs.extend(run.iter().flatten());
            }
            offset += run.len();
        }
        self.runs.shrink_to_fit();
    }

    fn unpack(&mut self) {
        let runs = std::mem::take(&mut self.runs);
        let mut reader = Reader(&runs);
        while let (Some(offset), Some(data)) = (reader.number(2), reader.prefixed(2)) {
            self.store(offset, data);
        }
    }

    fn open(&mut self, packet: &Initial) -> Option<Vec<u8>> {
        let known = self.version.and_then(|_| packet.open(&self.origin, self.next_number));
        let (number, frames) = known.or_else(|| {
            // New keys mean a Retry or a new connection. Either way, the hello starts again.
            let opened = packet.open(packet.destination, self.next_number)?;
            *self = Self { origin: packet.destination.to_vec(), ..Self::default() };
            Some(opened)
        })?;
        self.version = Some(packet.version);
        self.next_number = self.next_number.max(number + 1);
        Some(frames)
    }

    /// `None` if the frames or the hello are bad, and `Some(None)` if the hello is not yet whole.
    pub(crate) fn read_frames(&mut self, mut frames: Reader) -> Option<Option<ClientHello>> {
        loop {
            // Most of an Initial packet is padding.
            frames.take(frames.0.iter().take_while(|&&byte| byte == 0).count())?;
            if frames.0.is_empty() {
                return self.take_hello();
            }
            if let Some((offset, data)) = packet::frame(&mut frames)? {
                self.store(offset, data)?;
            }
        }
    }

    /// Fails if a byte gets a second value, since there is no telling which one the server keeps.
    fn store(&mut self, offset: usize, data: &[u8]) -> Option<()> {
        let end = offset.checked_add(data.len()).filter(|&end| end <= MAX_HELLO)?;
        self.hello.resize(end.max(self.hello.len()), None);
        let mut places = self.hello[offset..end].iter_mut().zip(data);
        places.all(|(place, &byte)| *place.get_or_insert(byte) == byte).then_some(())
    }

    fn take_hello(&mut self) -> Option<Option<ClientHello>> {
        self.whole += self.hello[self.whole..].iter().take_while(|byte| byte.is_some()).count();
        let [Some(_), Some(high), Some(middle), Some(low), ..] = self.hello[..] else { return Some(None) };
        let length = 4 + u32::from_be_bytes([0, high, middle, low]) as usize;
        if self.whole < length {
            return (length <= MAX_HELLO).then_some(None);
        }
        self.whole = 0;
        let message: Vec<u8> = std::mem::take(&mut self.hello).into_iter().take(length).flatten().collect();
        ClientHello::parse(&message, Transport::Quic).map(Some)
    }
}
