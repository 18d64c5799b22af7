//! `weir replay` as people run it: its options, its report and its refusals.

#[path = "replay/clock.rs"]
mod clock;
#[path = "replay/forms.rs"]
mod forms;
#[path = "replay/offload.rs"]
mod offload;
#[path = "replay/workers.rs"]
mod workers;

use std::fs;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use weir_engine::SECOND;
use weir_lab::wait_until;
use weir_wire::build::Draft;

/// 2023-11-14T22:13:20Z.
const START: u64 = 1_700_000_000 * SECOND;
const MILLISECOND: u64 = SECOND / 1000;

/// A folder to run weir in. Arguments are given as to a shell.
struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Has the capture `in.pcap`, with a packet every `gap`.
    fn with(gap: u64, frames: impl IntoIterator<Item = Vec<u8>>) -> Self {
        let bench = Self::new();
        bench.save("in.pcap", (0..).map(|at| START + at * gap).zip(frames));
        bench
    }

    fn save(&self, name: &str, packets: impl IntoIterator<Item = (u64, Vec<u8>)>) {
        weir_capture::save(&self.0.path().join(name), packets).unwrap();
    }

    fn load(&self, name: &str) -> Vec<(u64, Vec<u8>)> {
        weir_capture::load(&self.0.path().join(name)).unwrap()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    /// Those of one type in `eve.json`, every line of which must be whole.
    fn events(&self, kind: &str) -> Vec<Value> {
        let text = String::from_utf8(self.read("eve.json")).unwrap();
        text.lines().map(|line| line.parse::<Value>().unwrap()).filter(|event| event["event_type"] == kind).collect()
    }

    fn command(&self, setup: &str, args: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{setup}\nexec \"$0\" {args}"), env!("CARGO_BIN_EXE_weir")]);
        shell.current_dir(&self.0);
        shell
    }

    /// Standard output and standard error.
    fn weir(&self, setup: &str, args: &str, code: i32) -> (String, String) {
        let done = self.command(setup, args).output().unwrap();
        let [out, errors] = [done.stdout, done.stderr].map(|text| String::from_utf8(text).unwrap());
        assert_eq!(done.status.code(), Some(code), "{args}: {errors}");
        (out, errors)
    }

    fn run(&self, setup: &str, args: &str, code: i32) -> (String, String) {
        self.weir(setup, &format!("replay {args}"), code)
    }

    fn succeed(&self, args: &str) -> (String, String) {
        self.run("", args, 0)
    }

    fn summary(&self, args: &str) -> Value {
        self.succeed(&format!("{args} --json")).0.parse().unwrap()
    }
}

fn udp(src: &str, dst: &str) -> Draft {
    Draft::udp(src.parse().unwrap(), dst.parse().unwrap())
}

/// One packet to each of `ports` ports.
fn scan(ports: u16) -> impl Iterator<Item = Vec<u8>> {
    (1..=ports).map(|port| udp("10.0.0.9:40000", &format!("10.0.0.1:{port}")).payload(&[0; 58]).finish())
}

const STOP_SCANS: &str = "cookie=1,udp,actions=sec_vscan(ports=100,time=5,by=src,id=10,policy=discard),output:2";

#[test]
fn the_report_has_talkers_verdicts_and_alerts() {
    let bench = Bench::with(MILLISECOND, scan(150).chain([udp("[fd00::1]:1", "[fd00::2]:2").finish()]));
    bench.write("scan.flows", STOP_SCANS);
    let (report, errors) = bench.succeed("in.pcap --flows scan.flows");
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "151 packets, 15.06 kB, 150 connections 150.0ms of traffic from 2023-11-14T22:13:20Z",
        "Top talkers 15.00 kB 10.0.0.9 99.6 % 150 packets 62 B fd00::1 0.4 % 1 packet",
        "100 forwarded (66.2 %) 51 dropped (33.8 %) 50 sec_vscan: a security action discarded it 1 no_rule: no rule",
        "Alerts 50 vertical scan from 10.0.0.9, blocked: sec_vscan at scan.flows:1, first in packet 101",
    ] {
        assert!(words.contains(expected), "{expected:?} is not in\n{report}");
    }
    assert_eq!(errors, "", "there is no progress bar without a terminal");
    assert!(bench.succeed("in.pcap").0.contains("151  forwarded unseen: no rules were given"));
}

#[test]
fn the_report_tells_patterns_apart_and_says_when_only_some_alerts_were_blocked() {
    let says = |word: &str| udp("10.0.0.9:1", "10.0.0.1:2").payload(word.as_bytes()).finish();
    let bench = Bench::with(MILLISECOND, ["common", "common", "rare", "common"].map(says));
    bench.write("words", "common\nrare\n");
    bench.write("f", "udp,actions=sec_dpi(patterns=words),sec_dos(pps=3,policy=discard),output:2");
    let report = bench.succeed("in.pcap --flows f").0;
    for expected in
        ["3  pattern match: common from 10.0.0.9, partly blocked", "1  pattern match: rare from 10.0.0.9, allowed"]
    {
        assert!(report.contains(expected), "{expected:?} is not in\n{report}");
    }
}

#[test]
fn alerts_are_folded_unless_asked_not_to_and_the_file_starts_empty() {
    let bench = Bench::with(MILLISECOND, scan(150));
    bench.write("f", STOP_SCANS);
    for (option, counts) in [("--no-fold", vec![1; 50]), ("", vec![1, 49])] {
        let summary = bench.summary(&format!("in.pcap --flows f --in-port 7 --events eve.json {option}"));
        assert_eq!((&summary["alerts"], &summary["drops"]), (&json!(50), &json!({"sec_vscan": 50})));
        let alerts = bench.events("alert");
        assert_eq!(Vec::from_iter(alerts.iter().map(|alert| alert["weir"]["count"].clone())), counts);
        let first = &alerts[0];
        assert_eq!((&first["pcap_cnt"], &first["weir"]["in_port"]), (&json!(101), &json!(7)));
        assert_eq!(first["timestamp"], "2023-11-14T22:13:20.100000+0000");
        let flow = bench.events("flow").into_iter().find(|flow| flow["flow_id"] == first["flow_id"]).unwrap();
        assert_eq!((&flow["dest_port"], &flow["community_id"]), (&json!(101), &first["community_id"]));
    }
}

#[test]
fn connections_are_tracked_only_if_something_needs_them() {
    let (a, b) = ("fd00::1".parse().unwrap(), "fd00::2".parse().unwrap());
    let bench = Bench::with(MILLISECOND, [Draft::echo_request(a, b, 5).finish(), Draft::echo_reply(b, a, 5).finish()]);
    bench.write("f", "actions=output:2");
    for (options, connections) in
        [("", 1), ("--flows f", 0), ("--flows f --track", 1), ("--flows f --events eve.json", 1)]
    {
        assert_eq!(bench.summary(&format!("in.pcap {options}"))["connections"], connections, "{options}");
    }
    let [flow] = &bench.events("flow")[..] else { panic!("there is one flow") };
    assert_eq!((&flow["proto"], &flow["icmp_type"], flow.get("src_port")), (&json!("IPv6-ICMP"), &json!(128), None));
    assert_eq!((&flow["flow"]["pkts_toclient"], &flow["flow"]["reason"]), (&json!(1), &json!("shutdown")));
}

#[test]
fn limits_on_connections_are_applied_and_reported() {
    let bench = Bench::with(0, scan(30));
    bench.write("f", "ip,actions=ct(commit),output:2");
    for (options, reason) in [
        ("--connections-per-source 10", "source_quota"),
        ("--max-connections 10 --connections-per-source 99", "table_full"),
    ] {
        assert_eq!(
            bench.summary(&format!("in.pcap --flows f --events eve.json {options}"))["drops"],
            json!({reason: 20})
        );
        assert_eq!(bench.events("limit")[0]["weir"], json!({"reason": reason, "limit": 10, "in_port": 1}));
    }
}

#[test]
fn filtered_packets_keep_their_numbers() {
    let bench = Bench::with(MILLISECOND, scan(150));
    bench.write("f", STOP_SCANS);
    let summary = bench.summary("in.pcap --flows f --filter 'not dst portrange 1-20' --events eve.json");
    assert_eq!((&summary["packets"], &summary["drops"]), (&json!(150), &json!({"filtered": 20, "sec_vscan": 30})));
    assert_eq!(bench.events("alert")[0]["pcap_cnt"], 121);
}

#[test]
fn pcap_holds_each_different_output_and_pcapng_one_for_each_port() {
    let bench = Bench::with(MILLISECOND, scan(2));
    bench.write("f", "actions=output:2,output:3,mod_vlan_vid:5,output:4");
    for (name, lengths) in [("out.pcap", vec![100, 104]), ("out.pcapng", vec![100, 100, 104])] {
        assert_eq!(bench.summary(&format!("in.pcap --flows f --out {name}"))["forwarded"], 2);
        assert_eq!(Vec::from_iter(bench.load(name).iter().map(|(_, frame)| frame.len())), lengths.repeat(2));
    }
    assert_eq!(bench.summary("in.pcap --in-port 2")["forwarded"], 2);
}

#[test]
fn unusable_input_is_refused_before_any_file_is_touched() {
    let bench = Bench::with(MILLISECOND, scan(3));
    let files = [("f", "actions=output:2"), ("wrong", "actions=outptu:2"), ("kept", "precious"), ("empty", "")];
    files.iter().for_each(|(name, text)| bench.write(name, text));
    bench.write("dpi", "ip,actions=sec_dpi(patterns=kept)");
    bench.write("z", b"\x28\xb5\x2f\xfd");
    fs::hard_link(bench.0.path().join("in.pcap"), bench.0.path().join("link")).unwrap();
    for (args, message) in [
        ("in.pcap --out link", "--out \"link\" would overwrite the input \"in.pcap\""),
        ("- --events in.pcap < link", "would overwrite the input standard input"),
        ("in.pcap --flows f --out ./f", "would overwrite the input \"f\""),
        ("in.pcap --flows dpi --events kept", "would overwrite the input \"kept\""),
        ("in.pcap --out new --events ./new", "would overwrite the file of --out"),
        ("in.pcap --out -", "--out needs a file"),
        ("in.pcap missing --out kept", "cannot read \"missing\": No such file"),
        ("in.pcap f --events kept", "cannot read \"f\": it is not a pcap or pcapng capture"),
        ("- --out kept < empty", "cannot read standard input: it is empty"),
        (". --out kept", "Is a directory"),
        ("z", "pipe `zstd -dc`"),
        ("- - < in.pcap", "only once"),
        ("in.pcap --flows wrong --out kept", "wrong:1:"),
        ("in.pcap --filter 'port banana' --out kept", "--filter \"port banana\""),
        ("in.pcap --policy f --out kept", "f:1:1:"),
        ("in.pcap --rules f", "no signature is usable"),
        ("in.pcap --loop 0", "--loop"),
        ("in.pcap --in-port 0", "--in-port"),
        ("in.pcap --workers 65", "1..=64"),
        ("in.pcap --workers 2 --max-connections 1", "less than one for each"),
        ("in.pcap --events-max-size 1M", "--events <FILE>"),
    ] {
        let (out, errors) = bench.run("", args, 2);
        assert!(out.is_empty() && errors.contains(message), "{args}: {errors}");
    }
    assert_eq!(bench.load("in.pcap").len(), 3);
    assert!(files.iter().all(|(name, text)| bench.read(name) == text.as_bytes()));
}

#[test]
fn a_file_that_cannot_grow_is_an_error_and_keeps_whole_lines() {
    let (bench, limit) = (Bench::with(MILLISECOND, scan(500)), "trap '' XFSZ; ulimit -f 20");
    assert!(bench.run(limit, "in.pcap --out out.pcap", 2).1.contains("cannot write \"out.pcap\""));
    assert!(bench.run(limit, "in.pcap --events eve.json", 2).1.contains("cannot write events"));
    assert!((1..500).contains(&bench.events("flow").len()) && bench.read("eve.json").ends_with(b"}\n"));
}

#[test]
fn more_events_than_the_queue_holds_are_all_written() {
    let bench = Bench::with(0, scan(100));
    bench.write("f", "actions=sec_dos(pps=1),output:2");
    assert_eq!(bench.summary("in.pcap --flows f --loop 1000 --no-fold --events eve.json")["alerts"], 99_999);
    assert_eq!(bench.read("eve.json").iter().filter(|&&byte| byte == b'\n').count(), 99_999 + 100);
}

#[test]
fn a_pipe_is_played_as_it_comes_and_ctrl_c_still_reports() {
    let bench = Bench::with(MILLISECOND, scan(150));
    bench.write("f", STOP_SCANS);
    bench.write("eve.json", "");
    let mut command = bench.command("", "replay - --flows f --events eve.json --json");
    let mut weir = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut pipe = weir.stdin.take().unwrap();
    pipe.write_all(&bench.read("in.pcap")).unwrap();
    wait_until("the alert is written while the pipe is open", || bench.read("eve.json").ends_with(b"\n")).unwrap();
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", weir.id())]).status().unwrap().success());
    drop(pipe);
    let mut summary = String::new();
    weir.stdout.take().unwrap().read_to_string(&mut summary).unwrap();
    assert_eq!(weir.wait().unwrap().signal(), Some(signal_hook::consts::SIGINT));
    assert_eq!(summary.parse::<Value>().unwrap()["connections"], bench.events("flow").len());
}
