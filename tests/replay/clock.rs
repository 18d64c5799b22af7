//! Captures whose timestamps misbehave, and time under `--loop`.

use serde_json::json;
use weir_engine::SECOND;

use crate::{Bench, MILLISECOND, START, udp};

const YEAR: u64 = 365 * 86_400 * SECOND;

/// Two seconds of one connection, at 100 packets a second.
fn steady(start: u64, client: &str) -> Vec<(u64, Vec<u8>)> {
    (0..200).map(|at| (start + at * 10 * MILLISECOND, udp(client, "10.0.0.2:53").finish())).collect()
}

/// Its rules raise an alert if the clock ever stands still.
fn watchful() -> Bench {
    let bench = Bench::new();
    bench.write("f", "actions=sec_dos(pps=150),output:2");
    bench
}

#[test]
fn an_older_file_follows_on_and_keeps_its_own_timestamps() {
    let bench = watchful();
    for back in [YEAR, 0] {
        let (newer, older) = (steady(START, "10.0.0.1:1"), steady(START - back, "10.0.0.1:2"));
        bench.save("a", newer.clone());
        bench.save("b", older.clone());
        let (report, warning) = bench.succeed("a b --flows f --out out.pcap --events eve.json");
        assert!(report.contains("Alerts: none") && warning.contains("the timestamps went back"), "{report}{warning}");
        assert_eq!(bench.load("out.pcap"), [newer, older].concat());
        let flow = bench.events("flow").into_iter().find(|flow| flow["src_port"] == 2).unwrap();
        let year = if back == 0 { 2023 } else { 2022 };
        assert_eq!(flow["flow"]["start"], format!("{year}-11-14T22:13:20.000000+0000"));
        assert_eq!(flow["flow"]["end"], format!("{year}-11-14T22:13:21.990000+0000"));
    }
}

#[test]
fn a_wild_timestamp_neither_ends_connections_nor_stops_the_clock() {
    let bench = watchful();
    for (at, wild) in [(20, START + 60 * YEAR), (20, 0), (20, START + 3600 * SECOND)] {
        let mut packets = steady(START, "10.0.0.1:1");
        packets[at].0 = wild;
        bench.save("in", packets.clone());
        let summary = bench.summary("in --flows f --track --out out.pcap");
        assert_eq!((&summary["alerts"], &summary["connections"]), (&json!(0), &json!(1)));
        assert_eq!(bench.load("out.pcap"), packets);
        assert!(bench.succeed("in").1.contains("a wild timestamp"));
    }
}

#[test]
fn a_wild_first_timestamp_does_not_stop_the_clock() {
    let (bench, mut packets) = (watchful(), steady(START, "10.0.0.1:1"));
    packets[0].0 = u64::MAX;
    bench.save("in", packets);
    assert_eq!(bench.summary("in --flows f")["alerts"], 0);
}

#[test]
fn a_real_pause_ends_connections() {
    let bench = Bench::new();
    for pause in [3600 * SECOND, 10 * YEAR] {
        bench.save("in", [steady(START, "10.0.0.1:1"), steady(START + pause, "10.0.0.1:1")].concat());
        assert_eq!(bench.succeed("in --events eve.json").1, "");
        let reasons = Vec::from_iter(bench.events("flow").iter().map(|flow| flow["flow"]["reason"].clone()));
        assert_eq!(reasons, ["timeout", "shutdown"]);
    }
}

#[test]
fn a_loop_is_one_long_capture_of_fresh_packets() {
    let bench = Bench::new();
    bench.write("f", "ip,actions=sec_dos(pps=150),dec_ttl,output:2");
    bench.save("once", steady(START, "10.0.0.1:1"));
    bench.save("thrice", (0..3).flat_map(|round| steady(START + round * 2 * SECOND, "10.0.0.1:1")));
    let looped = bench.summary("once --flows f --track --loop 3 --out looped.pcap");
    let long = bench.summary("thrice --flows f --track --out long.pcap");
    assert_eq!((&looped["forwarded"], &looped["alerts"]), (&json!(600), &json!(0)));
    assert!(["packets", "bytes", "connections"].iter().all(|key| looped[key] == long[key]));
    assert_eq!(bench.read("looped.pcap"), bench.read("long.pcap"));
    assert!(bench.run("", "once --loop 4000000000", 2).1.contains("past the year 2262"));
}
