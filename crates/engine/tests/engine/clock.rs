//! `clock()`, and running connections at the end of a time window.

use jiff::Timestamp;
use weir_engine::*;
use weir_wire::build::Draft;

use crate::rig::*;

fn at(time: &str) -> u64 {
    time.parse::<Timestamp>().unwrap().as_nanosecond() as u64
}

fn packet() -> Draft {
    Draft::udp(V4.at(1, 9), V4.at(2, 9))
}

#[test]
fn the_minute_follows_daylight_saving() {
    const SUNDAY: u16 = 6 * 24 * 60;
    let mut rig = Rig::of("actions=clock(zone=Europe/Berlin),clock()");
    for (time, local, universal) in [
        ("2026-03-29T00:59:59Z", SUNDAY + 119, SUNDAY + 59),
        ("2026-03-29T01:00:00Z", SUNDAY + 180, SUNDAY + 60),
        ("2026-10-25T00:59:00Z", SUNDAY + 179, SUNDAY + 59),
        ("2026-10-25T01:00:00Z", SUNDAY + 120, SUNDAY + 60),
        ("2026-10-25T23:00:00Z", 0, SUNDAY + 23 * 60),
    ] {
        rig.workers[0].advance(at(time), &mut rig.outbox);
        let notes = rig.workers[0].trace(&packet().finish(), 1, None).notes;
        assert_eq!(notes[1..], [local, universal].map(|minute| Note::Clock { minute }), "{time}");
    }
}

/// It is Monday 00:02, and the first four minutes of the week are open.
fn open_window() -> Rig {
    let mut rig = Rig::of("ip,actions=clock(),ct(commit,table=1)\ntable=1,minute_of_week=0/0x3ffc,actions=2");
    rig.now = at("2026-01-05T00:02:50Z");
    (0..9).for_each(|_| assert_eq!(rig.fate(1, &packet()), "passed"));
    rig
}

#[test]
fn shortcuts_and_routes_last_until_a_condition_changes() {
    let mut rig = open_window();
    let (era, arrives) = (rig.workers[0].era(), envelope(1, &packet()));
    for _ in 0..3 {
        rig.wait(23);
        let hits = rig.stats().cache_hits;
        assert_eq!((rig.fate(1, &packet()), rig.stats().cache_hits), ("passed", hits + 1));
    }
    assert!(rig.workers[0].era() == era && rig.workers[0].route(0, Side::First, &arrives).is_some());
    rig.now += SECOND;
    assert_eq!(rig.fate(1, &packet()), "no_rule");
    assert!(rig.workers[0].era() != era && rig.workers[0].route(0, Side::First, &arrives).is_none());
}

#[test]
fn setting_the_time_of_day_ends_a_window_and_no_connection() {
    let mut rig = open_window();
    rig.workers[0].set_clock_lead(3600 * SECOND as i64);
    assert_eq!(rig.fate(1, &packet()), "no_rule");
    rig.workers[0].set_clock_lead(0);
    assert_eq!((rig.fate(1, &packet()), rig.stats().connections), ("passed", 1));
}

#[test]
fn a_trace_can_be_told_the_minute() {
    let assumed = Assumed { minute: Some(4), ..Assumed::default() };
    let trace = open_window().workers[0].trace(&packet().finish(), 1, Some(assumed));
    assert_eq!(trace.verdict, Verdict::Dropped(Reason::NoRule));
}
