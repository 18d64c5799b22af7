//! Reloads, merging, idleness, and what a frame weighs.

use weir_engine::{SECOND, Verdict};
use weir_wire::Meta;
use weir_wire::build::{BROADCAST, Draft, ethernet};

use crate::rig::{MILLISECOND, Rig, end, probe};

fn scan(rig: &mut Rig, ports: std::ops::Range<u16>) -> Option<f64> {
    ports.map(|port| rig.send(0, &probe(port))).last().flatten()
}

#[test]
fn data_survives_a_reload_and_meets_the_new_threshold() {
    let actions = [("sec_vscan(ports", ",time=1,id=1)"), ("sec_dos(pps", ")"), ("sec_dos(pps", ",by=src)")];
    for (workers, (start, rest)) in [1, 2].into_iter().flat_map(|workers| actions.map(|action| (workers, action))) {
        let mut rig = Rig::new(workers, &[format!("{start}=100{rest}")]);
        assert_eq!(scan(&mut rig, 0..50), None);
        rig.reload(&[&format!("{start}=40{rest}")]);
        rig.wait(10 * MILLISECOND);
        let expected = if start.contains("dos") { 51.0 } else { 50.0 };
        assert_eq!(rig.send(0, &probe(0)), Some(expected), "{start} on {workers} workers");
        rig.reload(&[&format!("{start}=60{rest}")]);
        assert_eq!(rig.send(0, &probe(0)), None);
    }
}

#[test]
fn a_reload_that_adds_a_window_keeps_the_old_one() {
    let mut rig = Rig::new(1, &["sec_vscan(ports=10,time=1,id=1)"]);
    scan(&mut rig, 0..20);
    rig.reload(&["sec_vscan(ports=10,time=2,id=1)", "sec_vscan(ports=10,time=1,id=1)"]);
    assert_eq!((rig.send(0, &probe(20)), rig.send(1, &probe(21))), (None, Some(22.0)));
}

#[test]
fn a_worker_hands_in_its_counts_without_another_packet() {
    let mut rig = Rig::new(4, &["sec_vscan(ports=9999,time=5)"]);
    scan(&mut rig, 0..10_000);
    assert!(rig.workers.iter().all(|worker| worker.stats().connections > 1000));
    rig.wait(10 * MILLISECOND);
    assert!((0..20).all(|port| rig.send(0, &probe(port)) == Some(10_000.0)));
}

#[test]
fn a_switch_that_falls_idle_stops_ticking() {
    let all = "sec_dos(pps=5) sec_anomaly(delta=5,by=dst) sec_vscan(ports=5,time=1,by=src) sec_hscan(hosts=5,time=9) \
               sec_session(invalid=5,time=1)";
    for workers in [1, 2] {
        let mut rig = Rig::new(workers, &[all]);
        assert!(rig.is_idle());
        for port in 0..20 {
            rig.send(0, &Draft::tcp(end(2, 40_000), end(4, port)));
        }
        assert!(rig.wait(100 * SECOND) <= 12 * workers);
        assert!(rig.is_idle());
    }
}

#[test]
fn an_offloaded_frame_counts_as_the_packets_that_it_stands_for() {
    let frame = [(0, Draft::tcp(end(2, 1), end(4, 2)).payload(&[0; 10_000]).finish())];
    let mut rig = Rig::new(1, &["sec_dos(pps=9) sec_dos(mbps=0.08)"]);
    assert_eq!(rig.send_batch(0, Meta { segment_size: 1000, ..Meta::default() }, &frame), [10.0, 0.08432]);
}

#[test]
fn frames_without_addresses_count_only_where_none_is_needed() {
    let frames = vec![(0, ethernet([2; 6], BROADCAST, 0x88b5, &[0; 46])); 3];
    let mut rig = Rig::new(1, &["sec_dos(pps=2,id=1) sec_dos(pps=1,by=src,id=1)"]);
    assert_eq!(rig.send_batch(0, Meta::default(), &frames), [3.0]);
}

#[test]
fn a_rate_that_equals_a_fractional_limit_is_not_above_it() {
    let mut rig = Rig::new(1, &["sec_dos(pps=0.29,time=100)"]);
    assert_eq!((scan(&mut rig, 0..29), scan(&mut rig, 0..1)), (None, Some(0.3)));
}

#[test]
fn a_trace_sees_an_alarm_and_adds_nothing_to_it() {
    let mut rig = Rig::new(1, &["sec_vscan(ports=5,time=1,policy=discard)"]);
    let trace = |rig: &mut Rig, port| rig.workers[0].trace(&probe(port).finish(), 1, None).verdict;
    scan(&mut rig, 0..5);
    assert!((10..20).all(|port| trace(&mut rig, port) == Verdict::Forwarded));
    assert_eq!(scan(&mut rig, 5..6), Some(6.0));
    assert_eq!(trace(&mut rig, 10), Verdict::Discarded("sec_vscan"));
}
