//! `weir offload` as people run it, on a capture and on the flow events that weir writes for it.

use std::fs;

use serde_json::{Value, json};
use weir_engine::SECOND;
use weir_offload::{Algorithm, Model};
use weir_wire::build::{self, Draft};
use weir_wire::numbers::tcp;

use crate::{Bench, MILLISECOND, START};

impl Bench {
    /// Has these in `in.pcap`.
    fn sorting(mut packets: Vec<(u64, Vec<u8>)>) -> Self {
        let bench = Self::new();
        packets.sort_by_key(|(time, _)| *time);
        bench.save("in.pcap", packets);
        bench
    }

    /// 120 UDP flows, a second apart, over both IP versions. Every fifth is a download from port 443.
    fn office() -> Self {
        let flow = |number: u64| {
            let (client, server) = [("10.0.0.1", "10.0.0.2"), ("[2001:db8::1]", "[2001:db8::2]")][number as usize % 2];
            let (port, answers, size) = if number.is_multiple_of(5) { (443, 30, 1000) } else { (53, 1, 100) };
            let client = format!("{client}:{}", 2000 + number).parse().unwrap();
            let server = format!("{server}:{port}").parse().unwrap();
            let answer = Draft::udp(server, client).payload(&vec![0; size]).finish();
            let frames = [Draft::udp(client, server).finish()].into_iter().chain(vec![answer; answers]);
            (0..).map(move |at| START + number * SECOND + at * 2 * MILLISECOND).zip(frames)
        };
        Self::sorting((0..120).flat_map(flow).collect())
    }

    fn offload(&self, args: &str, code: i32) -> (String, String) {
        self.weir("", &format!("offload {args}"), code)
    }

    fn json(&self, args: &str) -> Value {
        self.offload(&format!("{args} --json"), 0).0.parse().unwrap()
    }
}

fn share(report: &Value, strategy: &str) -> f64 {
    report["strategies"][strategy]["byte_share"].as_f64().unwrap()
}

#[test]
fn a_capture_and_its_flow_events_tell_the_same_story() {
    let bench = Bench::office();
    bench.succeed("in.pcap --events eve.json");
    let (captured, recorded) = (bench.json("evaluate in.pcap --slots 2"), bench.json("evaluate - --slots 2 <eve.json"));
    assert_eq!((&captured["flows"], &captured["bytes"]), (&json!(120), &recorded["bytes"]));
    for name in ["default", "threshold", "sample", "sample+", "predict", "oracle"] {
        assert!((share(&captured, name) - share(&recorded, name)).abs() < 0.04, "{name}");
        assert!((0.1..=share(&captured, "oracle")).contains(&share(&captured, name)), "{name}");
        assert!((1..=2).contains(&captured["strategies"][name]["peak_slots"].as_u64().unwrap()), "{name}");
    }
    for name in ["tree", "forest", "bayes"] {
        assert_eq!(
            (&captured["models"][name]["precision"], &recorded["models"][name]["recall"]),
            (&json!(1.0), &json!(1.0))
        );
    }
    let text = bench.offload("evaluate in.pcap --slots 2", 0).0;
    let row = text.lines().find(|line| line.starts_with("default")).unwrap();
    assert!(row.contains(&format!("{:.1}%", share(&captured, "default") * 100.0)), "{text}");
}

#[test]
fn slow_or_rare_installs_cost_bytes() {
    let (server, payload) = ("10.0.0.2:443".parse().unwrap(), [0; 1000]);
    let packet = |at: u64| Draft::udp(([10, 0, 0, 1], 2000 + at as u16 % 40).into(), server).payload(&payload).finish();
    let bench = Bench::with(MILLISECOND, (0..2000).map(packet));
    let share = |options: &str| share(&bench.json(&format!("evaluate in.pcap --slots 40 {options}")), "threshold");
    // Each flow has 50 packets, 40 ms apart, and the 12th earns a slot.
    assert_eq!((share(""), share("--delay 100ms")), (38.0 / 50.0, 36.0 / 50.0));
    assert!((0.05..0.3).contains(&share("--rate 10")));
}

#[test]
fn only_the_middle_of_a_tcp_connection_is_offloaded() {
    let draft = || Draft::tcp("10.0.0.1:2000".parse().unwrap(), "10.0.0.2:80".parse().unwrap());
    let connection = [tcp::SYN, tcp::ACK, tcp::ACK, tcp::ACK, tcp::FIN].map(|flags| draft().flags(flags).finish());
    let other = build::ethernet([2; 6], build::BROADCAST, 0x88b5, &[0; 46]);
    let frames = connection.iter().chain(&connection).chain([&other]).cloned();
    let report = Bench::with(SECOND, frames).json("evaluate in.pcap --slots 9");
    assert_eq!((&report["flows"], &report["skipped_packets"], share(&report, "oracle")), (&json!(2), &json!(1), 0.4));
    assert_eq!(report["strategies"]["predict"]["precision"], Value::Null);
}

#[test]
fn train_saves_a_model_that_a_switch_can_load() {
    let bench = Bench::office();
    for algorithm in Algorithm::ALL {
        let name = algorithm.name();
        assert_eq!(
            bench.json(&format!("train in.pcap --algorithm {name}")),
            json!({"algorithm": name, "flows": 120, "large_flows": 24, "scored_flows": 40, "precision": 1.0, "recall": 1.0, "large_share": 0.2})
        );
        assert_eq!(Model::from_json(&bench.read("offload.model")).unwrap().algorithm(), algorithm);
    }
}

#[test]
fn bad_input_is_refused_with_its_place_and_cause() {
    let bench = Bench::office();
    bench.succeed("in.pcap --events eve.json");
    let events = String::from_utf8(bench.read("eve.json")).unwrap();
    let first = events.lines().next().unwrap();
    bench.write("one.json", first);
    bench.write("alerts.json", r#"{"event_type":"alert"}"#);
    bench.write("field.json", format!("{first}\n{}\n", first.replace("pkts_toserver", "packets")));
    bench.write("time.json", first.replace("+0000", "+0100"));
    bench.write("text", "hello, this is not a capture");
    fs::create_dir(bench.0.path().join("folder")).unwrap();
    for (args, complaint) in [
        ("evaluate missing --slots 1", r#"cannot use "missing": No such file"#),
        ("evaluate text --slots 1", "neither a capture nor"),
        ("evaluate alerts.json --slots 1", "no TCP or UDP flow"),
        ("evaluate field.json --slots 1", "line 2, column"),
        ("evaluate time.json --slots 1", "line 1: flow.start"),
        ("evaluate in.pcap --slots 0", "--slots"),
        ("evaluate in.pcap --slots 1 --rate 0", "--rate"),
        ("evaluate in.pcap --slots 1 --delay 3s", "must be under 3s"),
        ("train one.json", "nothing to learn"),
        ("train in.pcap --algorithm magic", "tree, forest, bayes"),
        ("train in.pcap --out ./in.pcap", "would overwrite the input"),
        ("train in.pcap --out folder", "not a regular file"),
    ] {
        let errors = bench.offload(args, 2).1;
        assert!(errors.contains(complaint), "{args}: {errors}");
    }
    bench.write("growing.json", &events[..events.len() - 20]);
    let (out, errors) = bench.offload("evaluate growing.json --slots 1", 0);
    assert!(out.starts_with("flows: 119,") && errors.contains("line 120"), "{out}{errors}");
}
