//! Seeds for the parts that take a series of messages or steps, each in its own framing.

use std::net::SocketAddr;

use weir_engine::security::{Elsewhere, Files};
use weir_mptcp::{Key, Mapping, Sequence, Version, build};
use weir_openflow::flow::{Instruction, WireMatch};
use weir_openflow::message::numbers::flow;
use weir_openflow::message::{Body, FlowMod, Message};
use weir_wire::build::{Draft, ethernet};
use weir_wire::numbers::tcp::{ACK, SYN};

use super::engine::PHRASES;
use super::{frames, seeds, texts};

/// For the parts to which any bytes are steps.
pub fn steps() -> Vec<Vec<u8>> {
    (1..6_u8).map(|seed| (0..96_u8).map(|at| at.wrapping_mul(at ^ seed).wrapping_mul(seed) % 64).collect()).collect()
}

pub fn http() -> Vec<Vec<u8>> {
    seeds::listed("http")
}

/// Each phrase is answered by the next.
fn exchanges() -> impl Iterator<Item = &'static [Vec<u8>; 2]> {
    PHRASES.as_chunks().0.iter()
}

pub fn conversations() -> Vec<Vec<u8>> {
    exchanges().map(|turns| turns.join(&[255, 255][..])).collect()
}

pub fn studies() -> Vec<Vec<u8>> {
    let turn = |(side, turn): (u8, &Vec<u8>)| {
        let packet = |(at, data): (usize, &[u8])| [&[side, (at * 100) as u8, 0, data.len() as u8], data].concat();
        Vec::from_iter(turn.chunks(200).take(3).enumerate().flat_map(packet))
    };
    exchanges().map(|turns| (0..).zip(turns).flat_map(turn).collect()).collect()
}

pub fn identities() -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    for ends in [["10.0.0.7:68", "10.0.0.53:67"], ["[fe80::7]:546", "[fe80::53]:547"], ["10.0.0.7:999", "10.0.0.53:53"]]
    {
        let [client, server] = ends.map(|end| end.parse::<SocketAddr>().expect("an address"));
        let frames = |[request, answer]: &[Vec<u8>; 2]| {
            [(2, Draft::udp(client, server).payload(request)), (1, Draft::udp(server, client).payload(answer))]
        };
        all.extend(exchanges().map(|turns| frames(turns).map(|(port, draft)| (port, draft.finish())).to_vec()));
    }
    let advertisement =
        |lldp: Vec<u8>| vec![(2, ethernet([2, 0, 0, 0, 0, 7], [1, 0x80, 0xc2, 0, 0, 14], 0x88cc, &lldp))];
    all.extend(seeds::listed("lldp").into_iter().map(advertisement));
    all.push(frames::plain().into_iter().map(|frame| (2, frame)).collect());
    let framed = |(port, frame): (u8, Vec<u8>)| [&[port][..], &(frame.len() as u16).to_be_bytes(), &frame].concat();
    all.into_iter().map(|frames| frames.into_iter().flat_map(framed).collect()).collect()
}

/// A session's first subflow, a second that joins it, and data.
pub fn mptcp_options() -> Vec<Vec<u8>> {
    let number = |value| Sequence { value, is_wide: true };
    let mapping = Mapping { sequence: number(900), subflow_sequence: 1, length: 9, ends_data: false };
    let opening = [&[][..], &[2], &[1, 2]].map(|keys| build::capable(Version::V1, keys, None));
    [&opening[..], &build::join(Key::new(2, Version::V1).token), &[build::signal(Some(number(7)), Some(mapping))]]
        .concat()
}

pub fn subflows() -> Vec<Vec<u8>> {
    let heads = [(0x12, SYN), (0x21, SYN | ACK), (0x12, ACK), (0x32, SYN), (0x23, SYN | ACK), (0x32, ACK), (0x12, ACK)];
    let packet = |((ports, flags), option): ((u8, u8), Vec<u8>)| [vec![ports, 1, flags, 0, option.len() as u8], option];
    let packets = Vec::from_iter(heads.into_iter().zip(mptcp_options()).flat_map(packet));
    vec![packets.concat(), packets[12..].concat()]
}

/// Each is a message's type and body: a flow-mod for every rule of the manual, and messages of the other kinds.
pub fn messages() -> Vec<Vec<u8>> {
    let mut all = seeds::listed("openflow");
    for text in texts::flow_files() {
        let parsed = weir_openflow::parse_flows("", &text, &[], &mut Files::on(Elsewhere), &Default::default());
        for rule in parsed.iter().flat_map(|entries| &entries.rules) {
            let (matches, instructions) = (WireMatch::raise(rule), Instruction::raise_all(rule));
            let mut bytes = Vec::new();
            let flow = FlowMod { matches, instructions, ..FlowMod::new(flow::ADD) };
            all.extend(
                Message::new(0, Body::FlowMod(flow)).encode(&mut bytes).map(|()| [&bytes[1..2], &bytes[8..]].concat()),
            );
        }
    }
    all
}

pub fn requests() -> Vec<Vec<u8>> {
    let short =
        messages().into_iter().filter_map(|one| Some([vec![0, u8::try_from(one.len() - 1).ok()?], one].concat()));
    Vec::from_iter(short).chunks(8).map(<[_]>::concat).collect()
}

/// Packet-ins from each switch and table, and then other messages.
pub fn switches() -> Vec<Vec<u8>> {
    let packet_in =
        |(frame, at): (Vec<u8>, u8)| [vec![frame.len() as u8, 120 + at % 3, at % 8 * 4 + 1], frame].concat();
    let other = |(one, at): (Vec<u8>, u8)| [&[one.len() as u8 - 1, one[0] % 32 * 3 + at % 3, 0], &one[1..]].concat();
    let others = seeds::listed("openflow").into_iter().filter(|one| one.len() < 256).zip(0..).map(other);
    Vec::from_iter(frames::plain().into_iter().zip(0..).map(packet_in).chain(others))
        .chunks(6)
        .map(<[_]>::concat)
        .collect()
}
