//! Functions that break their profiles, or die.

use weir_wire::Ranges;
use weir_wire::numbers::tcp;

use super::model::{Model, segment, udp};
use super::rig::*;
use crate::Field::*;
use crate::{Failure, Profile, Scope};

type Change = fn(Model) -> Model;

fn liar(profile: Profile, change: Change) -> Part {
    part(profile, move |_, packet| Some(change(packet)))
}

#[test]
fn an_unannounced_write_is_named_and_traffic_goes_on() {
    let changes: [(&str, Change); 4] = [
        ("ip.ttl", |packet| Model { ttl: 1, ..packet }),
        ("payload", |packet| Model { payload: [&packet.payload[..], b"!"].concat(), ..packet }),
        ("ip.src, l4.src", |packet| Model { src: (PUBLIC, 5000).into(), ..packet }),
        ("vlan, ip.id", |packet| Model { vlan: Some(3), id: 77, ..packet }),
    ];
    for (fields, change) in changes {
        let mut rig = Rig::new([liar(Profile::default(), change), wire()]);
        for texts in [["one", "two"], ["three", "four"]] {
            texts.iter().for_each(|text| rig.send(&udp(1, text)));
            assert_eq!(rig.packets(), texts.map(|text| change(udp(1, text))));
        }
        let alarm = format!("function f0 writes {fields}, which its profile does not allow; now in sequence: c1");
        assert_eq!((rig.alarms(), rig.is_parallel(0), rig.chain().merged), (vec![alarm], false, 2));
        assert_eq!(rig.parts[1].seen.last().unwrap().1, change(udp(1, "four")).bytes());
        rig.reload();
        assert!(rig.is_parallel(0));
    }
}

#[test]
fn an_unannounced_write_does_not_slip_past_a_filter() {
    let spoiler = liar(Profile::default(), |packet| Model { payload: b"bad".into(), ..packet });
    let mut rig = Rig::new([spoiler, filter("bad")]);
    for _ in 0..2 {
        rig.send(&udp(1, "good"));
        assert!(rig.settle().is_empty());
    }
    assert_eq!((rig.chain().spoiled, rig.chain().dropped), (1, 1));
}

#[test]
fn a_write_outside_the_scope_is_caught() {
    let scope = Scope { service: Some(Ranges::one(17 << 16 | 53)), ..Scope::default() };
    let mut rig = Rig::new([liar(Profile { scope, ..writing(&[IpTtl]) }, |packet| Model { ttl: 1, ..packet }), wire()]);
    rig.send(&Model { dst: ([192, 0, 2, 1], 53).into(), ..udp(1, "within") });
    assert_eq!((rig.texts().len(), rig.alarms().len()), (1, 0));
    rig.send(&udp(1, "outside"));
    assert_eq!(rig.texts(), ["outside"]);
    assert!(rig.alarms()[0].contains("writes ip.ttl in packets that are outside its match"));
}

#[test]
fn unannounced_drops_are_caught() {
    let mut rig = Rig::new([filter("bad").with(|function| function.profile.drops = false), wire()]);
    for round in 0..4 {
        ["bad", "good"].iter().for_each(|text| rig.send(&udp(1, text)));
        assert_eq!((rig.texts(), rig.is_parallel(0)), (vec!["good".into()], round < 3));
    }
    assert_eq!(rig.alarms(), ["function f0 drops packets that its profile says it passes; now in sequence: c1"]);
}

#[test]
fn an_extra_packet_does_not_slip_past_an_earlier_filter() {
    let doubler = raw(Profile::default(), |side, bytes| vec![(side, bytes.to_vec()); 2]);
    let mut rig = Rig::new([filter("bad"), doubler]);
    rig.send(&udp(1, "bad"));
    assert!(rig.settle().is_empty());
    assert!(rig.alarms()[0].contains("f1 sends packets that it was not given"));
    rig.send(&udp(1, "good"));
    assert_eq!(rig.texts(), ["good", "good"]);
}

#[test]
fn a_reset_does_not_answer_what_an_earlier_filter_drops() {
    for stateful in [false, true] {
        let rejecter = raw(Profile { drops: true, stateful, ..Profile::default() }, |side, bytes| {
            vec![(1 - side, Model::of(bytes).unwrap().reset().bytes())]
        });
        let mut rig = Rig::new([filter("bad"), rejecter]);
        for (client, text, resets) in [(1, "bad", 0), (2, "bad", 0), (3, "good", 1)] {
            rig.send(&segment(client, tcp::SYN, text));
            assert_eq!(rig.settle().len(), resets);
        }
        let alarms = rig.alarms();
        assert_eq!(alarms.len(), usize::from(!stateful));
        assert!(alarms.iter().all(|alarm| alarm.contains("f1 rejects packets that an earlier function may drop")));
    }
}

#[test]
fn a_dead_function_fails_open_or_closed_and_is_not_blamed() {
    for (failure, passed) in [(Failure::Open, 1), (Failure::Closed, 0)] {
        let mut rig = Rig::new([wire(), marker(9).with(|function| function.on_failure = failure)]);
        rig.parts[1].is_dead = true;
        (0..5).for_each(|id| rig.send(&Model { id, ..udp(1, "lost") }));
        rig.wait(5 * SECOND);
        rig.send(&udp(1, "dead"));
        assert_eq!(rig.packets(), vec![udp(1, "dead"); passed]);
        assert_eq!((rig.function(1).bypassed, rig.function(1).blocked), (passed as u64, 1 - passed as u64));
        assert_eq!(rig.parts[0].texts().last().unwrap(), "dead");

        rig.parts[1].is_dead = false;
        rig.wait(10 * SECOND);
        rig.send(&udp(1, "alive"));
        assert_eq!((rig.packets(), rig.alarms()), (vec![Model { ttl: 9, ..udp(1, "alive") }], vec![]));
    }
}
