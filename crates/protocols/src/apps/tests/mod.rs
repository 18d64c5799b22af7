mod samples;

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};
use samples::{ANY, Sample, bytes};

use super::*;

/// Every port that a probe gives weight to.
const PORTS: &[u16] = &[23, 43, 53, 123, 443, 502, 547, 1812, 1883, 1900, 3389, 5353, 5355, 6343, 6653, 11211, 47808];

fn recogniser(sample: &Sample) -> Recogniser {
    let mut recogniser = Recogniser::new(sample.carrier, [40_000, sample.port]);
    if sample.is_midstream {
        Direction::BOTH.into_iter().for_each(|direction| recogniser.gap(direction));
    }
    recogniser
}

/// Each turn is cut into pieces of `size`.
fn recognise_in(sample: &Sample, size: usize) -> Option<App> {
    let mut recogniser = recogniser(sample);
    let mut turns = sample.turns.iter().zip(Direction::BOTH.into_iter().cycle());
    turns.find_map(|(turn, direction)| turn.chunks(size).find_map(|piece| recogniser.feed(direction, piece, 0)))
}

fn recognise(sample: &Sample) -> Option<App> {
    recognise_in(sample, usize::MAX)
}

fn unknown(carrier: Carrier, port: u16, turns: Vec<Vec<u8>>) -> Sample {
    Sample { app: App::Unknown, carrier, port, is_midstream: false, turns }
}

#[test]
fn every_application_has_a_name_and_a_sample() {
    assert!(App::ALL.iter().all(|&app| App::from_name(app.name()) == Some(app)));
    let sampled: BTreeSet<_> = samples::all().iter().map(|sample| sample.app).chain([App::Unknown]).collect();
    assert_eq!(sampled, App::ALL.iter().copied().collect());
}

#[test]
fn a_sample_is_recognised_by_its_last_turn() {
    for mut sample in samples::all() {
        assert_eq!(recognise(&sample), Some(sample.app), "{:x?}", sample.turns);
        sample.turns.pop();
        assert_eq!(recognise(&sample), None, "{:?}", sample.app);
    }
}

#[test]
fn segments_may_be_of_any_size() {
    for sample in samples::all().iter().filter(|sample| sample.carrier == Carrier::Tcp) {
        for size in 1..8 {
            assert_eq!(recognise_in(sample, size), Some(sample.app), "in pieces of {size}");
        }
    }
}

#[test]
fn no_probe_takes_the_messages_of_another_application() {
    for sample in samples::all() {
        let (len, last) = (sample.turns.len(), sample.turns.last().unwrap());
        let turn = |back| len.checked_sub(back).map_or(&[][..], |at: usize| &sample.turns[at]);
        let (earlier, ports, midstream) = ([turn(3), turn(5)], [40_000, sample.port], sample.is_midstream);
        let view = View { data: last, len: last.len(), peer: turn(2), earlier, ports, midstream };
        for &(app, probe) in if sample.carrier == Carrier::Tcp { STREAMS } else { DATAGRAMS } {
            // These have the format of DNS, and are tried before it.
            let is_kin = app == App::Dns && matches!(sample.app, App::Netbios | App::Llmnr);
            assert!(app == sample.app || is_kin || probe(&view) != Some(true), "{:?} taken for {app:?}", sample.app);
        }
    }
}

#[test]
fn a_port_does_not_rename_an_application() {
    for sample in samples::all().into_iter().filter(|sample| sample.port == ANY) {
        // WHOIS is any line of text, and the others are DNS on another port.
        for &port in PORTS.iter().filter(|port| ![43, 53, 5353, 5355].contains(port)) {
            let moved = Sample { port, turns: sample.turns.clone(), ..sample };
            assert_eq!(recognise(&moved), Some(sample.app), "on port {port}");
        }
    }
}

#[test]
fn later_messages_do_not_open_a_connection() {
    for sample in samples::all().into_iter().filter(|sample| sample.is_midstream) {
        assert_eq!(recognise(&Sample { is_midstream: false, ..sample }), None);
    }
}

#[test]
fn after_a_gap_any_segment_may_begin_a_message() {
    let turns = vec![vec![0x77; 3000], vec![], bytes("GET / HTTP/1.1\r\n")];
    let sample = unknown(Carrier::Tcp, ANY, turns);
    assert_eq!(recognise(&sample), None);
    assert_eq!(recognise(&Sample { is_midstream: true, ..sample }), Some(App::Http));
}

#[test]
fn near_misses_are_unknown() {
    let streams = [
        "GET well soon\r\n",
        "220 hello\r\n",
        "+OK\r\n",
        "USER me\r\n",
        "<html><body>",
        "SSH-",
        "<192>too high a priority",
    ];
    let binary =
        ["|16 0301 0200 05 0001fc 0303|", "|05 64 05 c0 0100 0004 e922|", "|03 00 0016 11 e0 0000 0001 00 c0010a|"];
    for text in streams.into_iter().chain(binary) {
        assert_eq!(recognise(&unknown(Carrier::Tcp, ANY, vec![bytes(text)])), None, "{text}");
    }
    for (carrier, &port) in PORTS.iter().flat_map(|port| [(Carrier::Tcp, port), (Carrier::Udp, port)]) {
        for (fill, len) in [0, 0x80, 0xff].into_iter().flat_map(|fill| [12, 48, 148, 1200].map(|len| (fill, len))) {
            assert_eq!(recognise(&unknown(carrier, port, vec![vec![fill; len]; 8])), None, "{len} of {fill} on {port}");
        }
    }
}

#[test]
fn random_bytes_are_unknown() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut noise = vec![0; 1 << 16];
    random.fill_bytes(&mut noise);
    for round in 0..20_000 {
        let mut turn =
            |_| noise[random.next_u32() as usize % 60_000..][..1 + random.next_u32() as usize % 200].to_vec();
        let sample = unknown([Carrier::Tcp, Carrier::Udp][round % 2], ANY, (0..4).map(&mut turn).collect());
        assert_eq!(recognise(&Sample { is_midstream: round % 4 == 0, turns: sample.turns.clone(), ..sample }), None);
    }
}

#[test]
fn a_datagram_that_was_cut_short_is_recognised() {
    let query = bytes("|1234 0100 0001 0000 0000 0001 07|example|03|org|00 0001 0001|");
    let feed = |missing| Recogniser::new(Carrier::Udp, [40_000, ANY]).feed(Direction::ToServer, &query, missing);
    assert_eq!((feed(11), feed(0)), (Some(App::Dns), None));
}

#[test]
fn ice_is_named_by_what_follows_its_checks() {
    let mut recogniser = Recogniser::new(Carrier::Udp, [40_000, ANY]);
    assert_eq!(recogniser.so_far(), App::Unknown);
    for check in ["|0001 0010 2112a442 ab*12 0006 0003|a:b|00 0024 0004 6e0001ff|", "|0101 0000 2112a442 ab*12|"] {
        assert_eq!((recogniser.feed(Direction::ToServer, &bytes(check), 0), recogniser.so_far()), (None, App::Stun));
    }
    let hello = bytes("|16 fefd 0000 000000000000 0010 01 00*15|");
    assert_eq!(recogniser.feed(Direction::ToClient, &hello, 0), Some(App::Dtls));
}

#[test]
fn the_hello_of_google_quic_names_its_server() {
    let hello = "|09 ab*8|Q043|01 cd*12 a0 01 0400|CHLO|0200 0000|PAD|00 03000000|SNI|00 0e000000|---example.org";
    assert_eq!(google_quic_host(&bytes(hello)), Some(&b"example.org"[..]));
    assert_eq!(google_quic_host(&bytes(&hello.replace("Q043", "X043"))), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn damaged_samples_are_survived(which: Index, cut: Index, changes in prop::collection::vec(any::<(Index, u8)>(), 0..4)) {
        static SAMPLES: std::sync::LazyLock<Vec<Sample>> = std::sync::LazyLock::new(samples::all);
        let sample = which.get(&SAMPLES);
        let mut input = sample.port.to_be_bytes().to_vec();
        for (index, turn) in sample.turns.iter().enumerate() {
            input.push(index as u8 & 1 | u8::from(sample.is_midstream) << 1);
            input.extend((turn.len() as u16).to_be_bytes().iter().chain(turn));
        }
        for (at, byte) in changes {
            let at = at.index(input.len().min(64));
            input[at] = byte;
        }
        for (_, target) in fuzz::TARGETS {
            target(&input);
            target(&input[..cut.index(input.len())]);
        }
    }
}
