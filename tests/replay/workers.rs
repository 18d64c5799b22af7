//! Several workers decide as one does.

use serde_json::Value;
use weir_wire::build::arp;
use weir_wire::fragment;

use crate::{Bench, MILLISECOND, STOP_SCANS, scan, udp};

const FIREWALL: &str = "
    table=0,priority=1,actions=output:3
    table=0,priority=2,ip,actions=ct(table=1,nat)
    table=1,ip,ct_state=+trk+est,actions=output:2
    table=1,ip,ct_state=+trk+new,nw_src=10.0.0.0/16,actions=ct(commit,nat(src=192.0.2.1)),output:2
";

/// Questions, each with its answer right behind it, which a firewall passes only in that order. Some are in fragments,
/// some answers have no question, and some frames are not IP.
fn conversations(client_as_seen: Option<&str>) -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    for at in 0..6000 {
        let (host, port, server) = (format!("10.0.{}.{}", at % 7, at % 250), 2000 + at, "10.9.0.1:53");
        let question = udp(&format!("{host}:{port}"), server).payload(&vec![1; at % 300 + 100]).finish();
        match at % 500 {
            0 => frames.push(arp(1, ([2; 6], [10, 0, 0, 1].into()), ([0; 6], [10, 0, 0, 2].into()))),
            1..=5 => frames.extend(fragment::split(&question, 64, at as u32)),
            _ => frames.push(question),
        }
        frames.push(udp(server, &format!("{}:{port}", client_as_seen.unwrap_or(&host))).finish());
    }
    frames
}

/// Gives the verdicts, once they have proved the same for every number of workers.
fn agreed(bench: &Bench, options: &str) -> Value {
    let outcomes = [1, 2, 5].map(|workers| {
        let mut summary = bench.summary(&format!("in.pcap --flows f --out out.pcap --workers {workers} {options}"));
        (summary["seconds"], summary["mpps"]) = Default::default();
        (summary, bench.read("out.pcap"))
    });
    for (summary, out) in &outcomes[1..] {
        assert_eq!(summary, &outcomes[0].0);
        assert!(*out == outcomes[0].1, "the forwarded packets differ");
    }
    outcomes[0].0.clone()
}

#[test]
fn a_firewall_with_fragments_gives_the_same_packets_in_the_same_order() {
    let bench = Bench::with(1000, conversations(None));
    bench.write("f", FIREWALL.replace(",nat(src=192.0.2.1)", "").replace(",nat", ""));
    assert_eq!(agreed(&bench, "")["dropped"], 12);
    assert_eq!(agreed(&bench, "--loop 3")["dropped"], 36);
    assert_eq!(bench.succeed("in.pcap --flows f --workers 2").1, "", "both workers are used");
}

#[test]
fn replies_find_their_connection_through_nat() {
    let bench = Bench::with(1000, conversations(Some("192.0.2.1")));
    bench.write("f", FIREWALL);
    assert_eq!(agreed(&bench, "")["dropped"], 12);
    assert_eq!(agreed(&bench, "--loop 2")["dropped"], 24);
    assert!(bench.succeed("in.pcap --flows f --workers 2").1.contains("using one worker"));
}

#[test]
fn payloads_are_inspected_by_all_workers() {
    let frames = (0..2000).map(|at| {
        udp(&format!("10.0.0.1:{}", 1000 + at), "10.0.0.2:53").payload(format!("<{}>", at % 100).as_bytes()).finish()
    });
    let bench = Bench::with(MILLISECOND, frames);
    bench.write("patterns", "<42>\n");
    bench.write("f", "udp,actions=sec_dpi(patterns=patterns,policy=discard),output:2");
    assert_eq!(agreed(&bench, "")["drops"]["sec_dpi"], 20);
    assert_eq!(bench.succeed("in.pcap --flows f --workers 2").1, "", "both workers are used");
}

#[test]
fn a_learning_switch_learns_in_capture_order() {
    let bench = Bench::with(1000, conversations(None));
    bench.write("f", "actions=normal");
    assert!(agreed(&bench, "")["drops"]["ingress_port"].as_u64() > Some(6000));
}

#[test]
fn detectors_are_exact_in_a_stream_and_within_milliseconds_in_a_loop() {
    let bench = Bench::with(MILLISECOND / 20, scan(4000));
    bench.write("f", STOP_SCANS.replace("ports=100", "ports=1000"));
    assert_eq!(agreed(&bench, "")["forwarded"], 1000);
    // A worker may be a step of 10 ms ahead of the other, or behind, and merging takes up to 10 ms more.
    let forwarded = bench.summary("in.pcap --flows f --workers 2 --loop 1")["forwarded"].as_u64().unwrap();
    assert!((800..=1400).contains(&forwarded), "{forwarded}");
}
