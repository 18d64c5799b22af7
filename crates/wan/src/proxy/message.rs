//! What gateways say to each other: a byte for the kind, three for the length, and a body. Numbers are big-endian.
//!
//! An address has 16 bytes, with IPv4 mapped into IPv6. docs/compatibility.md has the table of kinds.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use weir_policy::MAX_LINKS;

/// It opens the first message, and stands for all that follow.
const VERSION: u8 = 1;

const REQUEST: u8 = 1;
const ANSWER: u8 = 2;
const DATA: u8 = 3;
const END: u8 = 4;
const RESET: u8 = 5;

const HEAD: usize = 4;
const ADDRESS: usize = 16;
const ENDPOINT: usize = ADDRESS + 2;
/// Of any message but data.
const LONGEST_BODY: usize = MAX_LINKS * ADDRESS;
pub const LONGEST_DATA: usize = (1 << 24) - 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// The caller's first.
    Request(Call),
    /// The callee's first: its addresses in the subnets of links.
    Answer(Vec<IpAddr>),
    /// So many bytes of the stream follow, which are not part of this.
    Data(usize),
    /// The host has closed its sending half.
    End,
    /// The host has reset the connection, or cannot be reached.
    Reset,
}

/// Both are of one IP version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Version(u8),
    Malformed,
}

impl Message {
    pub fn encode(&self) -> Vec<u8> {
        let endpoint = |end: SocketAddr| [&octets(end.ip())[..], &end.port().to_be_bytes()].concat();
        let (kind, body) = match self {
            Self::Request(call) => (REQUEST, [vec![VERSION], endpoint(call.client), endpoint(call.server)].concat()),
            Self::Answer(addresses) => (ANSWER, addresses.iter().copied().flat_map(octets).collect()),
            Self::Data(length) => return head(DATA, *length).into(),
            Self::End => (END, Vec::new()),
            Self::Reset => (RESET, Vec::new()),
        };
        [&head(kind, body.len())[..], &body].concat()
    }

    fn decode(kind: u8, body: &[u8]) -> Result<Self, Flaw> {
        match (kind, body) {
            (REQUEST, [VERSION, ends @ ..]) => match ends.as_chunks() {
                ([client, server], []) => {
                    let (client, server) = (endpoint(client), endpoint(server));
                    let is_sound = client.is_ipv4() == server.is_ipv4() && client.port() != 0 && server.port() != 0;
                    is_sound.then_some(Self::Request(Call { client, server })).ok_or(Flaw::Malformed)
                }
                _ => Err(Flaw::Malformed),
            },
            (REQUEST, [version, ..]) => Err(Flaw::Version(*version)),
            (ANSWER, _) => match body.as_chunks() {
                (addresses, []) => Ok(Self::Answer(addresses.iter().copied().map(address).collect())),
                _ => Err(Flaw::Malformed),
            },
            (END, []) => Ok(Self::End),
            (RESET, []) => Ok(Self::Reset),
            _ => Err(Flaw::Malformed),
        }
    }
}

/// Puts a message together from the pieces in which it comes, and never asks for a byte past its end.
pub struct Decoder {
    bytes: [u8; HEAD + LONGEST_BODY],
    filled: usize,
    wanted: usize,
}

impl Default for Decoder {
    fn default() -> Self {
        Self { bytes: [0; _], filled: 0, wanted: HEAD }
    }
}

impl Decoder {
    /// Where the next bytes are to be put. It is empty only after a flaw.
    pub fn space(&mut self) -> &mut [u8] {
        &mut self.bytes[self.filled..self.wanted]
    }

    /// So many bytes of the space were filled.
    pub fn advance(&mut self, count: usize) -> Result<Option<Message>, Flaw> {
        self.filled += count;
        if self.filled < self.wanted {
            return Ok(None);
        }
        let [kind, high, middle, low, ..] = self.bytes;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        let message = match kind {
            DATA if length > 0 => Message::Data(length),
            _ if length > LONGEST_BODY || !(REQUEST..=RESET).contains(&kind) => return Err(Flaw::Malformed),
            _ if self.filled < HEAD + length => {
                self.wanted = HEAD + length;
                return Ok(None);
            }
            _ => Message::decode(kind, &self.bytes[HEAD..self.filled])?,
        };
        (self.filled, self.wanted) = (0, HEAD);
        Ok(Some(message))
    }
}

fn head(kind: u8, length: usize) -> [u8; HEAD] {
    (u32::from(kind) << 24 | length as u32).to_be_bytes()
}

fn octets(address: IpAddr) -> [u8; ADDRESS] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

fn address(octets: [u8; ADDRESS]) -> IpAddr {
    Ipv6Addr::from(octets).to_canonical()
}

fn endpoint(&[ref ip @ .., high, low]: &[u8; ENDPOINT]) -> SocketAddr {
    SocketAddr::new(address(*ip), u16::from_be_bytes([high, low]))
}

/// The messages up to the first flaw, when the bytes come in pieces of this size.
fn decode_all(mut bytes: &[u8], piece: usize) -> (Vec<Message>, Option<Flaw>) {
    let (mut decoder, mut messages) = (Decoder::default(), Vec::new());
    while !bytes.is_empty() {
        let count = decoder.space().len().min(piece).min(bytes.len());
        decoder.space()[..count].copy_from_slice(&bytes[..count]);
        bytes = &bytes[count..];
        match decoder.advance(count) {
            Ok(message) => messages.extend(message),
            Err(flaw) => return (messages, Some(flaw)),
        }
    }
    (messages, None)
}

/// How the bytes are cut makes no difference, and a message has only one form.
pub fn fuzz(bytes: &[u8]) {
    let whole = decode_all(bytes, usize::MAX);
    assert_eq!(whole, decode_all(bytes, 1 + bytes.len() % 7));
    assert!(bytes.starts_with(&whole.0.iter().flat_map(Message::encode).collect::<Vec<_>>()));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn request(client: &str, server: &str) -> Message {
        Message::Request(Call { client: client.parse().unwrap(), server: server.parse().unwrap() })
    }

    fn one_of_each() -> Vec<Message> {
        let answer = Message::Answer(vec!["fd00::1".parse().unwrap(); MAX_LINKS]);
        let requests = [request("10.1.0.2:4000", "10.2.0.2:80"), request("[fd00:1::2]:4000", "[fd00:2::2]:80")];
        [&requests[..], &[answer, Message::Data(LONGEST_DATA), Message::End, Message::Reset]].concat()
    }

    #[test]
    fn the_format_stays_as_it_is() {
        let mapped = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255];
        let bytes = [&[1, 0, 0, 37, 1][..], &mapped, &[10, 1, 0, 2, 15, 160], &mapped, &[10, 2, 0, 2, 0, 80]].concat();
        assert_eq!(one_of_each()[0].encode(), bytes);
        let rest = [Message::Answer(Vec::new()), Message::Data(0x01_0203), Message::End, Message::Reset];
        assert_eq!(rest.map(|message| message.encode()), [[2, 0, 0, 0], [3, 1, 2, 3], [4, 0, 0, 0], [5, 0, 0, 0]]);
    }

    #[test]
    fn messages_come_back_however_they_are_cut() {
        let bytes: Vec<_> = one_of_each().iter().flat_map(Message::encode).collect();
        (1..50).for_each(|piece| assert_eq!(decode_all(&bytes, piece), (one_of_each(), None)));
    }

    #[test]
    fn flaws_are_found() {
        let flaw = |bytes: &[u8]| decode_all(bytes, usize::MAX).1;
        assert_eq!(flaw(&[1, 0, 0, 2, 9, 9]), Some(Flaw::Version(9)));
        let requests = [request("10.1.0.2:1", "[fd00::2]:1").encode(), request("10.1.0.2:0", "10.2.0.2:1").encode()];
        let others =
            [&b"GET "[..], &[3, 0, 0, 0], &[4, 0, 0, 1, 0], &[2, 0, 0, 1, 0], &[2, 0, 1, 16], &[1, 0, 0, 1, 1]];
        for bytes in requests.iter().map(Vec::as_slice).chain(others) {
            assert_eq!(flaw(bytes), Some(Flaw::Malformed), "{bytes:?}");
        }
    }

    proptest! {
        #[test]
        fn the_target_survives_mutations(
            messages in Just(one_of_each()).prop_shuffle(),
            changes in prop::collection::vec((any::<usize>(), prop_oneof![0..6u8, any::<u8>()]), 0..8),
        ) {
            let mut bytes: Vec<_> = messages.iter().flat_map(Message::encode).collect();
            let length = bytes.len();
            changes.into_iter().for_each(|(at, value)| bytes[at % length] = value);
            fuzz(&bytes);
        }
    }
}
