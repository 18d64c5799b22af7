//! Connections between clients in 198.18.0.0/16 and servers in 198.19.0.0/16, or their IPv6 twins.

use std::collections::HashSet;
use std::iter;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use fastrand::Rng;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, FIN, SYN};

/// Ethernet's smallest frame, without its check sequence.
const SMALLEST_FRAME: usize = 60;
/// This many connections take each step together, so no burst holds two packets of one connection.
const WAVE: usize = 1000;

/// A segment without data: who sends it, and its flags.
pub type Step = (End, u8);

pub const OPEN: [Step; 3] = [(End::Client, SYN), (End::Server, SYN | ACK), (End::Client, ACK)];
pub const CLOSE: [Step; 3] = [(End::Client, FIN | ACK), (End::Server, FIN | ACK), (End::Client, ACK)];

#[derive(Clone, Copy)]
pub enum End {
    Client,
    Server,
}

/// A client and a server.
pub type Pair = [SocketAddr; 2];

/// Keeps the sequence numbers of both ends of a TCP connection.
pub struct Conversation {
    pair: Pair,
    next: [u32; 2],
}

impl Conversation {
    pub fn new(pair: Pair) -> Self {
        Self { pair, next: pair.map(|end| u32::from(end.port()) << 12) }
    }

    pub fn send(&mut self, (sender, flags): Step, data: &[u8]) -> Vec<u8> {
        let (me, peer) = (sender as usize, 1 - sender as usize);
        let ack = if flags & ACK == 0 { 0 } else { self.next[peer] };
        let draft = Draft::tcp(self.pair[me], self.pair[peer]).flags(flags).seq(self.next[me]).ack(ack).payload(data);
        self.next[me] += data.len() as u32 + u32::from(flags & (SYN | FIN) != 0);
        frame(&draft)
    }

    /// All take the first step, then all the second, and so on.
    pub fn all_take(conversations: &mut [Self], steps: &[Step]) -> Vec<Vec<u8>> {
        let mut frames = Vec::new();
        for &step in steps {
            frames.extend(conversations.iter_mut().map(|conversation| conversation.send(step, &[])));
        }
        frames
    }
}

/// The frame, padded as on a wire.
pub fn frame(draft: &Draft) -> Vec<u8> {
    let mut frame = draft.finish();
    frame.resize(frame.len().max(SMALLEST_FRAME), 0);
    frame
}

/// All different, among about 4,000 clients and 250 servers.
pub fn pairs(count: usize, v6: bool) -> Vec<Pair> {
    let address = |side: u8, network: u8, host: u8| -> IpAddr {
        match v6 {
            true => Ipv6Addr::new(0x2001, 2, side.into(), network.into(), 0, 0, 0, host.into()).into(),
            false => Ipv4Addr::new(198, side, network, host).into(),
        }
    };
    let (mut rng, mut seen) = (Rng::with_seed(1), HashSet::new());
    let draw = || {
        let client = SocketAddr::new(address(18, rng.u8(..16), rng.u8(1..255)), rng.u16(1024..));
        [client, SocketAddr::new(address(19, 0, rng.u8(1..255)), rng.u16(1..1024))]
    };
    iter::repeat_with(draw).filter(|&pair| seen.insert(pair)).take(count).collect()
}

pub fn udp_requests(pairs: &[Pair]) -> impl Iterator<Item = Vec<u8>> {
    pairs.iter().map(|&[client, server]| frame(&Draft::udp(client, server)))
}

/// Every request, and then every reply.
pub fn udp_exchanges(pairs: &[Pair]) -> impl Iterator<Item = Vec<u8>> {
    udp_requests(pairs).chain(pairs.iter().map(|&[client, server]| frame(&Draft::udp(server, client))))
}

/// Takes every pair through the steps.
pub fn tcp_connections(pairs: &[Pair], steps: &[Step]) -> impl Iterator<Item = Vec<u8>> {
    pairs.chunks(WAVE).flat_map(move |wave| {
        let mut conversations: Vec<_> = wave.iter().copied().map(Conversation::new).collect();
        Conversation::all_take(&mut conversations, steps)
    })
}
