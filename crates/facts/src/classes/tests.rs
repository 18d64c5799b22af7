use proptest::prelude::*;
use weir_protocols::Direction::{self, ToClient, ToServer};
use weir_wire::build::Draft;
use weir_wire::{Frame, Headers, Meta, Packet};

use super::*;

const EXAMPLE: &str = include_str!("../../../../examples/bandwidth_hog.classes");
const MILLISECOND: u64 = 1_000_000;

/// Each packet is its direction, its bytes of data, and its time in milliseconds.
fn classify(text: &str, packets: &[(Direction, usize, u64)], segment_size: u16) -> (Vec<Arc<str>>, bool) {
    let (classes, mut shape, mut found) = (Classes::parse("test", text).unwrap(), Shape::default(), Vec::new());
    for &(direction, size, time) in packets {
        let draft = Draft::tcp("10.0.0.1:1".parse().unwrap(), "10.0.0.2:2".parse().unwrap());
        let mut bytes = draft.payload(&vec![0; size]).finish();
        let frame = Frame::new(&mut bytes, 0, Meta { segment_size, ..Meta::default() });
        shape.feed(&classes, &Packet::new(&frame, &Headers::of(&frame)), direction, time * MILLISECOND, &mut found);
    }
    (found, shape.is_done(&classes))
}

fn holds(condition: &str) -> bool {
    let packets =
        [(ToServer, 100, 0), (ToClient, 0, 1), (ToClient, 1000, 10), (ToClient, 400, 30), (ToServer, 500, 90)];
    !classify(&format!("class c after 4 packets: {condition}"), &packets, 0).0.is_empty()
}

#[test]
fn conditions_have_their_plain_meaning() {
    for truth in [
        "min(size) == 100B and max(size) == 1kB and sum(size) == 2 kB and mean(size) == 500B",
        "median(size) == 450B and median(gap) == 20ms and stddev(to_client.size) == 300B",
        "count(to_client) == 2 and to_server[1] and to_client[2] and not to_client[4]",
        "size[2] == 1000B and to_server.size[2] == 500B and gap[3] == 20000us and to_server.gap[2] == 0.09s",
        "duration == 90ms and sum(size) / duration > 177kbit/s and sum(size) / duration < 178kbit/s",
        "1 + 2 * 3 == 7 and (1 + 2) * 3 == 9 and 8 - 2 - 1 == 5 and size[1] - size[2] == -900B and 1.1ms == 1100us",
        "1 > 2 and 1 > 2 or 1 != 2",
        "MAX(Size) >= 1000B AND NOT 2 <= 1",
    ] {
        assert!(holds(truth), "{truth}");
        assert!(!holds(&format!("not ({truth})")), "not {truth}");
    }
}

#[test]
fn what_does_not_exist_proves_nothing() {
    for unknown in ["to_client.size[3] > 0B", "1 / 0 > 1", "to_client.gap[3] < 1s and 1 == 1"] {
        assert!(!holds(unknown) && !holds(&format!("not ({unknown})")), "{unknown}");
        assert!(holds(&format!("{unknown} or 1 == 1")) && holds(&format!("not ({unknown} and 1 == 2)")), "{unknown}");
    }
    for aggregate in ["min", "max", "mean", "median", "stddev"] {
        let text = format!("class c after 1 packet: {aggregate}(to_client.size) >= 0B");
        assert_eq!(classify(&text, &[(ToServer, 1, 0)], 0), (vec![], true), "{aggregate}");
    }
}

#[test]
fn an_offloaded_segment_is_the_packets_that_it_stands_for() {
    let text = "class Short after 3 packets: size[2] == 1000B and size[3] == 500B and max(gap) == 0s
                class long after 5 packets: gap[4] == 7ms and size[5] == 1000B";
    assert_eq!(classify(text, &[(ToServer, 2500, 0)], 1000), (vec!["short".into()], false));
    let packets = [(ToServer, 2500, 0), (ToServer, 60_000, 7)];
    assert_eq!(classify(text, &packets, 1000), (vec!["short".into(), "long".into()], true));
}

#[test]
fn the_example_wants_size_speed_and_one_direction() {
    let is_hog = |packet: fn(u64) -> (Direction, usize, u64)| {
        let (found, is_done) = classify(EXAMPLE, &Vec::from_iter((0..MAX_PACKETS as u64).map(packet)), 0);
        assert!(is_done);
        found.contains(&"bandwidth_hog".into())
    };
    assert!(is_hog(|n| (ToServer, 1448, n)));
    // A download behind a TLS handshake, in slow start at 40 ms a round trip.
    assert!(is_hog(|n| match n {
        0 | 5 | 6 => (ToServer, 300, n * 8),
        1..5 => (ToClient, 1000, 40),
        _ => (ToClient, 1448, 88 + u64::from(((n - 7) / 10 + 1).ilog2()) * 40),
    }));
    assert!(!is_hog(|n| (ToServer, 160, n)));
    assert!(!is_hog(|n| (ToClient, 1448, n * 100)));
    assert!(!is_hog(|n| (Direction::BOTH[n as usize % 2], 1448, n)));
}

#[test]
fn errors_name_the_place_and_the_cause() {
    let error = |text: &str| Classes::parse("f", text).unwrap_err().to_string();
    assert_eq!(error("version 2"), "f:1:9: this is version 2, and this weir reads version 1");
    assert_eq!(error("class a after 129 packets:"), "f:1:15: expected a number of packets from 1 to 128, found `129`");
    for (condition, expected) in [
        ("max(gap) < 5", "f:3:10: `<` has a time (such as 20ms) on its left, and a plain number on its right"),
        ("size[5] > 1B", "f:3:6: expected a packet's number from 1 to 4, found `5`"),
        ("size > 1B", "f:3:1: say which packets: size[2] or mean(size), for example"),
        ("mean(size)\n\n", "f:3:11: expected a comparison such as `>`, found the end of the file"),
        ("size[1] > 1,200B", "f:3:12: unexpected `,`; write numbers as 1200 or 0.5"),
        ("size[1] > 1Mb", "f:3:12: expected a unit"),
        ("1 < 2 < 3", "f:3:7: expected `and`, `or` or `class`, found `<`"),
        ("to_server[1] + 1 > 0", "f:3:14: `+` is for numbers"),
        ("1 < 2 class A after 1 packet: 1 < 2", "f:3:13: there is a class `a` already"),
        ("\x1b[2J", "f:3:1: unexpected `\\u{1b}`"),
        (&"(".repeat(100_000), "f:3:34: a condition is nested at most 32 deep"),
        (&"not ".repeat(100_000), "f:3:133: a condition is nested at most 32 deep"),
        (&"1+".repeat(100_000), "f:3:513: a class has at most 256 terms"),
    ] {
        let found = error(&format!("# one\r\nclass a after 4 packets: # two\r{condition}"));
        assert!(found.starts_with(expected), "{found}");
    }
}

proptest! {
    #[test]
    fn damage_causes_no_panic(damage in prop::collection::vec((any::<usize>(), any::<usize>(), any::<Option<u8>>()), 0..4)) {
        let mut bytes = EXAMPLE.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n").into_bytes();
        let length = bytes.len();
        damage.into_iter().for_each(|(at, from, byte)| bytes[at % length] = byte.unwrap_or(bytes[from % length]));
        fuzz(&bytes);
    }
}
