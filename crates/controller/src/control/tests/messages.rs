//! The messages' format.

use proptest::prelude::*;

use super::super::fuzz::TARGETS;
use super::super::message::{Message, Offer};
use super::super::preorder::Position;

fn message() -> impl Strategy<Value = Message> {
    let number = || prop_oneof![0..3u64, Just(u64::MAX)];
    let offer = (0..3u64, number(), number(), prop::option::of(prop_oneof![0..3u16, Just(u16::MAX - 1)]));
    let offer = offer.prop_map(|(to, newest, round, rank)| Offer {
        to,
        newest,
        position: rank.map(|rank| Position { round: round.min(newest), rank }),
    });
    (1..3u64, prop::collection::vec(offer, 0..4)).prop_map(|(from, offers)| Message { from, offers })
}

/// Switches of different releases are neighbours.
#[test]
fn the_format_stays_and_what_is_cut_short_or_later_is_refused() {
    let message =
        Message { from: 5, offers: vec![Offer { to: 6, newest: 8, position: Some(Position { round: 7, rank: 9 }) }] };
    let number = |last| [0, 0, 0, 0, 0, 0, 0, last];
    let mut frame =
        [&b"\x03weir\x01\x02weir\x01\x88\xb5\x01\x01"[..], [5, 6, 8, 7].map(number).as_flattened(), &[0, 9]].concat();
    assert_eq!(message.frame(), frame);
    assert!((0..frame.len()).all(|length| Message::of(&frame[..length]).is_none()));
    frame.resize(60, 0);
    assert_eq!(Message::of(&frame), Some(message));
    frame[14] = 2;
    assert_eq!(Message::of(&frame), None);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn the_target_survives_mutations(messages in prop::collection::vec((message(), any::<(u8, usize, u8)>()), 0..20)) {
        let mut all = Vec::new();
        for (message, (port, at, value)) in messages {
            let mut body = message.frame().split_off(14);
            body.get_mut(at % 300).into_iter().for_each(|byte| *byte = value);
            all.extend([port, body.len() as u8].into_iter().chain(body));
        }
        TARGETS.iter().for_each(|(_, target)| target(&all));
    }
}
