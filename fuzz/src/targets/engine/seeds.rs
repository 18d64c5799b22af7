//! Scripts in which things work, for the fuzzer to start from.

use weir_engine::{Caching, Record, Settings};
use weir_wire::numbers::tcp::{ACK, FIN, RST};

use super::super::input::Input;
use super::super::texts;
use super::rig::Rig;
use super::scenes;
use super::script::Script;
use super::script::step::*;

/// Hosts, a service, and the first of two phrases.
const TALKS: [[u8; 3]; 16] = [
    [0x02, 0, 0],
    [0x06, 0, 0],
    [0x05, 0, 2],
    [0x05, 1, 4],
    [0x03, 2, 6],
    [0x05, 3, 8],
    [0x02, 4, 10],
    [0x12, 5, 12],
    [0x03, 6, 14],
    [0x03, 6, 16],
    [0x52, 0, 0],
    [0x02, 7, 0],
    [0x42, 0, 0],
    [0x05, 9, 0],
    [0x07, 9, 0],
    [0x02, 10, 0],
];

fn talk([hosts, service, phrase]: [u8; 3], style: u8, manner: u8) -> Vec<u8> {
    let ask = ASK | (VARIANT * (style & 1));
    let opening = [ask, hosts, ask, hosts | 7, OPEN, hosts, service, style];
    [&opening[..], &[SAY, phrase, manner, SAY | BY_SERVER, phrase + 1, manner, BURST, 5, 40]].concat()
}

fn steps() -> Vec<Vec<u8>> {
    let events: [&[u8]; 8] = [
        &[SEGMENT, FIN | ACK, 0, 0, 0, 0, 0, 0, SEGMENT | BY_SERVER, FIN | ACK, 0, 0, 0, 0, 0, 0, WAIT, 18],
        &[ERROR, 3, 4, 60, TRACE, SEGMENT, RST | ACK, 0, 0, 0, 0, 0, 0],
        &[RELOAD, 1, BURST, 5, 1, RELOAD, 0],
        &[EDIT, 0, 30, BURST, 5, 1, EDIT | VARIANT],
        &[RESTART, 0, 0, 0],
        &[OPEN | 16, 0x12, 0, 0x18, SAY | 16, 2, 0, SAY_BYTES, 2, b'e', b'v', 3, SAY_BYTES, 2, b'i', b'l', 0],
        &[LINK | 32, BURST, 2, 250, LINK | 32 | VARIANT, WAIT, 11],
        &[AGAIN | VARIANT, 37, 1, AGAIN | VARIANT, 37, 2, AGAIN | VARIANT, 37, 4, AGAIN, 40, 1],
    ];
    let mut all = Vec::new();
    for (at, one) in TALKS.into_iter().enumerate() {
        for (round, style) in [0, 1, 4].into_iter().enumerate() {
            let manner = [0, 0x25, 0x16][round];
            all.push([&talk(one, style, manner), events[(at + 3 * round) % events.len()], &[BURST, 2, 9]].concat());
        }
    }
    all
}

pub fn scripts() -> Vec<Vec<u8>> {
    let in_scenes =
        |(steps, at): (Vec<u8>, u8)| [0, 1].map(|scene| [&[scene, at / 3 % 4 * 4 + at % 5 / 4], &steps[..]].concat());
    steps().into_iter().zip(0..).flat_map(in_scenes).collect()
}

pub fn rules_and_scripts() -> Vec<Vec<u8>> {
    let steps = [talk(TALKS[0], 0, 0), talk(TALKS[4], 1, 0x25), vec![TRACE, WAIT, 12, BURST, 1, 1]].concat();
    // The manual's hosts become the script's.
    let moved = |text: String| text.replace("10.0.0.100", "10.2.0.100").replace("10.0.0.", "10.1.0.");
    texts::flow_files().into_iter().map(|text| [moved(text).as_bytes(), &[0, 0, 0], &steps].concat()).collect()
}

/// Files of connections, as the target for the state directory takes them.
pub fn saved() -> Vec<Vec<u8>> {
    let file = |one| {
        let settings = Settings { max_connections: 64, study: true, caching: Caching::Never, ..Settings::default() };
        let mut script = Script::new(Rig::new(settings, &scenes::FLOWS[0], 1)?, &[], false);
        script.play(Input(&talk(one, 0, 0)));
        let (rig, _) = script.finish();
        Some([&b"\0weir connections"[..], &Record::VERSION.to_le_bytes(), &[0; 4], &rig.saved()].concat())
    };
    TALKS[..5].iter().copied().filter_map(file).collect()
}
