//! The limits that packets reach, on captures.

use std::ffi::OsString;
use std::iter;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Result;
use fastrand::Rng;
use weir_wire::build::{Draft, arp, ethernet, mac_for};
use weir_wire::fragment::split;
use weir_wire::numbers::tcp::{ACK, SYN};

use super::cost::{self, Cost, LINEAR, capped};
use crate::report::{Figure, Target};
use crate::rig::Rig;
use crate::workloads::traffic::{self, Conversation, End, OPEN, Pair};

type Frames = Box<dyn Iterator<Item = Vec<u8>>>;

const TRACK: &str = "ip,actions=ct(commit),output:2\nipv6,actions=ct(commit),output:2";
const STUDY: &str = "priority=2,tcp,app=ssh,actions=drop\npriority=1,actions=output:2";
const PATTERNS: &str = "actions=sec_dpi(patterns=words,policy=discard),output:2";
const SIGNATURES: &str = "actions=sec_dpi(rules=http.rules,policy=discard),output:2";
/// What a report says if every packet has passed.
const NO_DROPS: &str = "\"drops\":{}";

struct Load {
    /// `{}` stands for ten times the size.
    title: &'static str,
    /// The usual size, or what just reaches the limit.
    size: usize,
    frames: fn(usize) -> Frames,
    flows: &'static str,
    options: &'static str,
    /// What the report must say at ten times the size.
    answer: &'static str,
}

const USUAL: &[Load] = &[
    Load {
        title: "{} TCP connections",
        size: 100_000,
        frames: |count| each(count, |at| opened([host(at), server()]).1),
        flows: TRACK,
        options: "",
        answer: NO_DROPS,
    },
    Load {
        title: "2,000 datagrams in {} fragments each",
        size: 25,
        frames: |count| each(2000, move |at| split(&datagram(at, 64 * count - 8), 64, 1)),
        flows: TRACK,
        options: "",
        answer: NO_DROPS,
    },
    Load {
        title: "{} Multipath sessions under `sec_dpi`",
        size: 10_000,
        frames: |count| each(count, multipath_handshake),
        flows: PATTERNS,
        options: "--max-connections=200000",
        answer: NO_DROPS,
    },
];

const PAST_THE_LIMIT: &[Load] = &[
    Load {
        title: "{} answered connections, in a table of 100,000",
        size: 100_000,
        frames: |count| {
            each(count, |at| [Draft::udp(host(at), server()), Draft::udp(server(), host(at))].map(|one| one.finish()))
        },
        flows: TRACK,
        options: "--max-connections=100000",
        answer: "table_full",
    },
    Load {
        title: "{} SYNs from one address, with a quota of 100,000",
        size: 100_000,
        frames: |count| each(count, |at| [Draft::tcp(host(0), host(at + 1)).finish()]),
        flows: TRACK,
        options: "--connections-per-source=100000",
        answer: "source_quota",
    },
    Load {
        title: "{} SYNs from one address, through NAT with 30,000 ports",
        size: 60_000,
        frames: |count| each(count, |at| [Draft::tcp(port(0, at), server()).finish()]),
        flows: "tcp,actions=ct(commit,nat(src=198.19.9.9:2000-31999)),output:2",
        options: "",
        answer: "tuple_in_use",
    },
    Load {
        title: "{} SYNs from forged addresses, through NAT to one server",
        size: 64_000,
        frames: forged_syns,
        flows: "tcp,actions=ct(commit,nat(src=198.19.9.9)),output:2",
        options: "",
        answer: NO_DROPS,
    },
    Load {
        title: "{} fragments from forged addresses",
        size: 32_000,
        frames: |count| each(count, |at| split(&datagram(at, 8), 8, 1).into_iter().take(1)),
        flows: TRACK,
        options: "",
        answer: "fragment_limit",
    },
    Load {
        title: "200,000 packets with {} extension headers",
        size: 8,
        frames: |count| {
            let address = |host| SocketAddr::from((Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, host), 9));
            let draft = (0..count).fold(Draft::udp(address(1), address(2)), |draft, _| draft.extension(60, &[]));
            Box::new(iter::repeat_n(draft.finish(), 200_000))
        },
        flows: TRACK,
        options: "",
        answer: "header_chain",
    },
    Load {
        title: "{} segments behind a gap, from one address",
        size: 260_000,
        frames: |count| each(count / 10_000, scattered_segments),
        flows: PATTERNS,
        options: "",
        answer: "stream_limit",
    },
    Load {
        title: "{} unfinished requests under study, in 32 MiB",
        size: 1_500,
        frames: |count| each(count, unfinished_request),
        flows: STUDY,
        options: "--inspection-memory=32M",
        answer: "inspection_limit",
    },
    Load {
        title: "{} unfinished requests under signatures, in 32 MiB",
        size: 1_500,
        frames: |count| each(count, unfinished_request),
        flows: SIGNATURES,
        options: "--inspection-memory=32M",
        answer: "inspection_limit",
    },
    Load {
        title: "{} sources in a detector",
        size: 100_000,
        frames: forged_syns,
        flows: "actions=sec_dos(pps=1000,by=src),output:2",
        options: "",
        answer: NO_DROPS,
    },
    Load {
        title: "{} addresses claimed by ARP",
        size: 16_384,
        frames: |count| each(count, |at| [arp(1, (mac_for(host(at).ip()), address(at)), ([0; 6], address(0)))]),
        flows: "priority=2,ip,client_lldp=x,actions=drop\npriority=1,actions=output:2",
        options: "",
        answer: NO_DROPS,
    },
    Load {
        title: "{} MAC addresses",
        size: 32_768,
        frames: |count| each(count, |at| [ethernet(mac_for(host(at).ip()), [0xff; 6], 0x88b5, &[0; 46])]),
        flows: "actions=normal",
        options: "",
        answer: NO_DROPS,
    },
];

/// The table that is asked for would take 6 GB.
const ABOVE_THE_CAP: Load = Load {
    title: "{} forged SYNs, with a table that does not fit under the cap",
    size: 250_000,
    frames: forged_syns,
    flows: TRACK,
    options: "--max-connections=33554432",
    answer: NO_DROPS,
};

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    rig.write("words", "forbidden\n")?;
    rig.write("http.rules", "alert http any any -> any any (http.uri; content:\"/forbidden\"; sid:1;)\n")?;
    let mut figures = Vec::new();
    for load in USUAL {
        figures.extend(load.rows(rig, "a tenth of it", LINEAR)?);
    }
    for load in PAST_THE_LIMIT {
        figures.extend(load.rows(rig, "a tenth: the limit", Target::RatioBelow(2.5))?);
    }
    figures.extend(ABOVE_THE_CAP.rows(rig, "a tenth of it", Target::None)?);
    figures.extend(collisions(rig)?);
    Ok(figures)
}

impl Load {
    fn rows(&self, rig: &Rig, peer: &str, memory: Target) -> Result<[Figure; 2]> {
        let replay = |name, size| Replay::of(rig, name, (self.frames)(size), self.flows, self.options);
        let (large, small) = (replay("large", 10 * self.size)?, replay("small", self.size)?);
        let title = self.title.replace("{}", &(10 * self.size).to_string());
        let (whole, tenth) = (&mut || large.run(rig, self.answer), &mut || small.run(rig, "packets"));
        cost::compare(rig, &title, whole, (peer, tenth), [LINEAR, memory])
    }
}

/// Their ends have the same xor and the same sum, so they collide in any hash that combines them before it is keyed.
fn collisions(rig: &Rig) -> Result<[Figure; 2]> {
    const COUNT: usize = 500_000;
    let end = |bits: usize| SocketAddr::from((address(bits >> 10), 1024 + (bits & 1023) as u16));
    let syns = |name, other: &mut dyn FnMut(usize) -> usize| {
        let frames = Vec::from_iter((0..COUNT).map(|at| Draft::tcp(end(at), end(other(at))).finish()));
        Replay::of(rig, name, Box::new(frames.into_iter()), TRACK, "")
    };
    let mut rng = Rng::with_seed(1);
    let (colliding, random) =
        (syns("large", &mut |at| at ^ 0xf_ffff)?, syns("small", &mut |_| rng.usize(1 << 19..1 << 20))?);
    let (ours, theirs) = (&mut || colliding.run(rig, NO_DROPS), &mut || random.run(rig, NO_DROPS));
    let title = format!("{COUNT} tuples made to collide");
    cost::compare(rig, &title, ours, ("random tuples", theirs), [Target::RatioBelow(1.5); 2])
}

/// The arguments of one.
struct Replay(Vec<OsString>);

impl Replay {
    fn of(rig: &Rig, name: &str, frames: Frames, flows: &str, options: &str) -> Result<Self> {
        let (capture, flows) = (rig.capture(name, frames)?.path, rig.write("limits.flows", flows)?);
        let fixed = ["replay".into(), capture.into(), "--json".into(), "--flows".into(), flows.into()];
        Ok(Self(fixed.into_iter().chain(options.split_whitespace().map(Into::into)).collect()))
    }

    fn run(&self, rig: &Rig, answer: &str) -> Result<Cost> {
        let mut ended = capped(rig, &self.0)?;
        ended.said.retain(|letter| !letter.is_whitespace());
        ended.with(0, answer)
    }
}

fn each<T: IntoIterator<Item = Vec<u8>> + 'static>(count: usize, frames: impl Fn(usize) -> T + 'static) -> Frames {
    Box::new((0..count).flat_map(frames))
}

fn address(number: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(10 << 24 | number as u32)
}

fn host(number: usize) -> SocketAddr {
    (address(number), 40_000).into()
}

fn port(host: usize, number: usize) -> SocketAddr {
    (address(host), 1024 + (number % 60_000) as u16).into()
}

fn server() -> SocketAddr {
    ([198, 19, 0, 1], 80).into()
}

fn forged_syns(count: usize) -> Frames {
    each(count, |at| [traffic::frame(&Draft::tcp(host(at), server()))])
}

fn datagram(source: usize, length: usize) -> Vec<u8> {
    Draft::udp(host(source), server()).payload(&vec![0; length]).finish()
}

fn opened(pair: Pair) -> (Conversation, Vec<Vec<u8>>) {
    let mut conversation = Conversation::new(pair);
    let frames = OPEN.map(|step| conversation.send(step, &[])).into();
    (conversation, frames)
}

/// All of it is acknowledged, so no stream holds it.
fn unfinished_request(number: usize) -> Vec<Vec<u8>> {
    let (mut conversation, mut frames) = opened([port(0, number), server()]);
    let head = format!("GET / HTTP/1.1\r\nCookie: {}", "a".repeat(8000));
    frames.extend([conversation.send((End::Client, ACK), head.as_bytes()), conversation.send((End::Server, ACK), &[])]);
    frames
}

/// Every second byte of a stream.
fn scattered_segments(number: usize) -> Vec<Vec<u8>> {
    let (mut conversation, mut frames) = opened([port(0, number), server()]);
    frames.extend(iter::repeat_with(|| conversation.send((End::Client, ACK), b"a")).skip(1).step_by(2).take(10_000));
    frames
}

fn multipath_handshake(number: usize) -> [Vec<u8>; 3] {
    let (client, keys) = (host(number), [2 * number as u64, 2 * number as u64 + 1].map(u64::to_be_bytes));
    let capable = |keys: &[u8]| [&[30, 4 + keys.len() as u8, 1, 1], keys].concat();
    let drafts = [
        Draft::tcp(client, server()).seq(0).tcp_options(&capable(&[])),
        Draft::tcp(server(), client).flags(SYN | ACK).seq(0).ack(1).tcp_options(&capable(&keys[1])),
        Draft::tcp(client, server()).flags(ACK).seq(1).ack(1).tcp_options(&capable(keys.as_flattened())),
    ];
    drafts.map(|draft| draft.finish())
}
