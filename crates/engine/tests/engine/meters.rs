//! Meters, on the engine's own clock.

use weir_engine::*;
use weir_wire::build::Draft;
use weir_wire::{Field, Frame, Meta};

use crate::rig::*;

fn metered(workers: usize, meter: &str) -> Rig {
    let text = format!("meter add meter=1,{meter}\nactions=meter:1,write_actions(2)");
    Rig::with(Settings { workers, ..Settings::default() }, entries(&text))
}

fn frame(payload: usize) -> Vec<u8> {
    Draft::udp(V4.at(1, 1), V4.at(2, 53)).payload(&vec![0; payload]).finish()
}

/// Offers frames evenly for ten seconds, and gives how many pass.
fn offer(rig: &mut Rig, frame: &[u8], segment_size: u16, per_second: u64) -> u64 {
    let (mut storage, mut passed) = (Vec::new(), 0);
    for number in 0..10 * per_second {
        let meta = Meta { time: rig.now + number * SECOND / per_second, in_port: 1, segment_size, ..Meta::default() };
        let (mut frames, worker) = ([Frame::copy_into(&mut storage, frame, meta)], number as usize % rig.workers.len());
        rig.workers[worker].process(&mut frames, &mut rig.outbox);
        passed += rig.outbox.parcels(&frames).count() as u64;
    }
    passed
}

#[test]
fn all_workers_together_keep_to_the_rate() {
    let whole_segment = frame(64_000);
    for (meter, frame, segment_size, offered, due) in [
        ("pktps,bands=type=drop,rate=100", &frame(1458), 0, 200, 1000),
        ("pktps,bands=type=drop,rate=100", &frame(1458), 0, 99, 990),
        ("kbps,bands=type=drop,rate=1200", &frame(1458), 0, 150, 1000),
        ("kbps,bands=type=drop,rate=96000", &frame(1458), 0, 16_000, 80_000),
        // Each stands for 64 packets of 1,042 bytes, which is more than the burst.
        ("pktps,burst,bands=type=drop,rate=6400,burst_size=10", &whole_segment, 1000, 300, 1000),
        ("kbps,burst,bands=type=drop,rate=53350,burst_size=100", &whole_segment, 1000, 300, 1000),
    ] {
        let passed = offer(&mut metered(3, meter), frame, segment_size, offered);
        assert!(passed.abs_diff(due) <= due / 75, "{meter}: {passed} passed");
    }
}

#[test]
fn a_burst_passes_at_once_and_a_trace_takes_none_of_it() {
    let mut rig = metered(1, "pktps,burst,bands=type=drop,rate=10,burst_size=5");
    for _ in 0..2 {
        rig.wait(60);
        for fate in [Verdict::Forwarded; 5].into_iter().chain([Verdict::Dropped(Reason::Metered)]) {
            assert_eq!(rig.workers[0].trace(&frame(0), 1, None).verdict, fate);
            assert_eq!(rig.pass_frame(1, &frame(0)).err(), (fate != Verdict::Forwarded).then_some("metered"));
        }
    }
}

#[test]
fn the_highest_band_that_is_exceeded_applies() {
    let mut rig = metered(1, "pktps,bands=type=dscp_remark,rate=100,prec_level=1,type=drop,rate=300");
    offer(&mut rig, &frame(0), 0, 1000);
    let counters = rig.workers[0].pipeline().rate_meters.counters(1).unwrap();
    assert_eq!(counters.all, Traffic { packets: 10_000, bytes: 420_000 });
    let [remarked, dropped] = [0, 1].map(|band| counters.bands[band].packets);
    assert!(remarked.abs_diff(2000) < 40 && dropped.abs_diff(7000) < 40, "{counters:?}");
    assert_eq!(rig.stats().dropped.get(Reason::Metered), dropped);
}

#[test]
fn a_remark_raises_the_drop_precedence_within_its_class() {
    for (dscp, levels, remarked) in [(18, 1, 20), (10, 2, 14), (36, 9, 38), (0, 1, 0), (46, 1, 46), (16, 1, 16)] {
        let mut rig = Rig::of(&format!(
            "meter add meter=1,pktps,bands=type=dscp_remark,rate=1,prec_level={levels}
            ip,actions=set_field:{dscp}->ip_dscp,goto_table:1\ntable=1,actions=meter:1,2"
        ));
        let mut mark =
            || read(&rig.pass_frame(1, &frame(0)).unwrap(), |it| (it.key.get(Field::IpDscp), it.checksums_ok()));
        assert_eq!([mark(), mark()], [(dscp, true), (remarked, true)]);
    }
}

#[test]
fn an_unknown_meter_drops() {
    let mut rig = Rig::new(vec![rule(0, 0, all(), [Action::Meter(1), Action::Output(2)])]);
    assert_eq!(rig.pass_frame(1, &frame(0)), Err("no_such_meter"));
}

#[test]
fn a_metered_connection_has_no_route() {
    for (meter, has_route) in [("", true), ("meter:1,", false)] {
        let mut rig = Rig::of(&format!(
            "meter add meter=1,pktps,bands=type=drop,rate=1000\nip,in_port=1,actions={meter}ct(commit),2\nip,in_port=2,actions=ct(commit),1"
        ));
        let question = Draft::udp(V4.at(1, 1), V4.at(2, 53));
        rig.ports(1, &question);
        rig.ports(2, &Draft::udp(V4.at(2, 53), V4.at(1, 1)));
        assert_eq!(rig.workers[0].route(0, Side::First, &envelope(1, &question)).is_some(), has_route);
    }
}
