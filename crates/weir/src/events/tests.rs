use std::fs;
use std::net::IpAddr;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use weir_engine::{Alert, Ending, Flow, Limit, Origin, Phase, Signature, Traffic};
use weir_lab::{read_events, wait_until};
use weir_wire::Tuple;

use super::queue::{CAPACITY, Queue, ROOM_FOR_FLOWS};
use super::*;

const TIME: u64 = 1_767_607_203_120_000_999;

fn tuple() -> Tuple {
    let (src, dst) = (IpAddr::from([128, 232, 110, 120]).into(), IpAddr::from([66, 35, 250, 204]).into());
    Tuple { src, dst, src_port: 34855, dst_port: 80, protocol: 6, v6: false }
}

fn alert(number: u64) -> Alert {
    let (name, category) = ("a \"scan\"\n".into(), "Scans".into());
    Alert {
        app: None,
        logs_packet: true,
        switch: None,
        time: TIME,
        packet_number: number,
        in_port: 1,
        tuple: Some(tuple()),
        flow_id: Some(81),
        signature: Arc::new(Signature {
            gid: 900,
            id: 900_000_003,
            variant: 0,
            revision: 1,
            name,
            category,
            severity: 3,
            ..Signature::default()
        }),
        detector: "sec_vscan",
        cluster: Some(10),
        cookie: 7,
        origin: Origin { file: "edge.flows".into(), line: 4 },
        value: 101.0,
        blocked: true,
        count: 2,
        packet: None,
    }
}

fn alerts(numbers: std::ops::Range<u64>) -> Vec<Event> {
    numbers.map(|number| Event::Alert(alert(number))).collect()
}

fn flow() -> Event {
    let (to_server, to_client) = (Traffic { packets: 9, bytes: 1900 }, Traffic { packets: 7, bytes: 5200 });
    let flow = Flow {
        facts: None,
        was_offloaded: false,
        judgement: None,
        id: 81,
        zone: 3,
        tuple: tuple(),
        translated: Some(Tuple { src_port: 1024, ..tuple() }),
        in_port: 1,
        start: TIME - 2_500_000_000,
        end: TIME,
        expires: TIME,
        to_server,
        to_client,
        phase: Phase::Reset,
        committed: true,
        mark: 5,
        label: 0,
        first_packet: 74,
        handshake: Default::default(),
        offloaded: false,
        entrances: [None; 2],
    };
    Event::Flow(flow, Ending::Timeout)
}

fn line(event: Event) -> Value {
    let mut text = Vec::new();
    eve::write_event(&event, &mut text);
    assert_eq!(text.iter().position(|&byte| byte == b'\n'), Some(text.len() - 1));
    serde_json::from_slice(&text).unwrap()
}

fn live(path: &Path, events_max_size: Option<u64>) -> Log {
    EventArgs { events: Some(path.into()), events_max_size, ..EventArgs::default() }.open(Mode::Live).unwrap().unwrap()
}

fn numbers(path: &Path) -> Vec<u64> {
    read_events(path).unwrap_or_default().iter().filter_map(|event| event["pcap_cnt"].as_u64()).collect()
}

fn scratch() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("eve.json");
    (folder, path)
}

#[test]
fn an_alert_has_the_shape_of_eve() {
    let expected = json!({
        "timestamp": "2026-01-05T10:00:03.120000+0000", "flow_id": 81, "community_id": "1:LQU9qZlK+B5F3KDmev6m5PMibrg=",
        "pcap_cnt": 101, "event_type": "alert",
        "src_ip": "128.232.110.120", "src_port": 34855, "dest_ip": "66.35.250.204", "dest_port": 80, "proto": "TCP",
        "alert": {"action": "blocked", "gid": 900, "signature_id": 900_000_003, "rev": 1, "signature": "a \"scan\"\n",
                  "category": "Scans", "severity": 3},
        "weir": {"detector": "sec_vscan", "cookie": 7, "cluster": 10, "in_port": 1, "value": 101, "count": 2,
                 "file": "edge.flows", "line": 4},
    });
    assert_eq!(line(Event::Alert(alert(101))), expected);
}

#[test]
fn an_alert_leaves_out_what_it_does_not_know() {
    let event = line(Event::Alert(Alert { tuple: None, flow_id: None, cluster: None, value: 1.23456, ..alert(0) }));
    let mut keys: Vec<_> = event.as_object().unwrap().keys().collect();
    keys.sort();
    assert_eq!(keys, ["alert", "event_type", "timestamp", "weir"]);
    assert_eq!((event["weir"].get("cluster"), &event["weir"]["value"]), (None, &json!(1.235)));
}

#[test]
fn flows_and_limits_have_their_fields() {
    let event = line(flow());
    let counters = json!({
        "start": "2026-01-05T10:00:00.620000+0000", "end": "2026-01-05T10:00:03.120000+0000", "pkts_toserver": 9,
        "pkts_toclient": 7, "bytes_toserver": 1900, "bytes_toclient": 5200, "age": 2, "state": "closed",
        "reason": "timeout",
    });
    assert_eq!((&event["flow"], &event["app_proto"]), (&counters, &json!("unknown")));
    assert_eq!((&event["weir"]["phase"], &event["weir"]["nat"]["src_port"]), (&json!("reset"), &json!(1024)));

    let event = line(Event::Limit(Limit { time: TIME, in_port: 2, source: "fd00::1".parse().ok(), limit: 50 }));
    assert_eq!((&event["event_type"], &event["src_ip"]), (&json!("limit"), &json!("fd00::1")));
    assert_eq!(event["weir"], json!({"reason": "source_quota", "limit": 50, "in_port": 2}));
}

#[test]
fn the_log_follows_a_file_that_is_renamed_removed_or_truncated() {
    let (folder, path) = scratch();
    let (log, old) = (live(&path, None), folder.path().join("old"));
    let appears = |number| {
        log.offer(&mut alerts(number..number + 1));
        wait_until("the event is alone in the file", || numbers(&path) == [number]).unwrap();
    };
    appears(1);
    fs::rename(&path, &old).unwrap();
    appears(2);
    fs::remove_file(&path).unwrap();
    appears(3);
    fs::write(&path, "").unwrap();
    appears(4);
    log.close().unwrap();
    assert_eq!(numbers(&old), [1]);
}

#[test]
fn a_live_log_appends_and_ends_the_half_line_of_a_crash() {
    let (_folder, path) = scratch();
    fs::write(&path, "{\"timest").unwrap();
    let log = live(&path, None);
    log.offer(&mut alerts(1..2));
    log.close().unwrap();
    let text = fs::read_to_string(&path).unwrap();
    assert_eq!(text.strip_prefix("{\"timest\n").unwrap().parse::<Value>().unwrap()["pcap_cnt"], 1);
}

#[test]
fn rotation_keeps_the_latest_events_in_four_files_of_bounded_size() {
    let (folder, path) = scratch();
    let log = live(&path, Some(LEAST_MAX_SIZE));
    log.send(&mut alerts(1..1001));
    log.close().unwrap();
    let files = ["eve.json.3", "eve.json.2", "eve.json.1", "eve.json"].map(|name| folder.path().join(name));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), files.len());
    assert!(files.iter().all(|file| (1..=LEAST_MAX_SIZE).contains(&fs::metadata(file).unwrap().len())));
    let kept: Vec<_> = files.iter().flat_map(|file| numbers(file)).collect();
    assert_eq!(kept, Vec::from_iter(1001 - kept.len() as u64..1001));
}

#[test]
fn after_an_outage_the_log_has_the_alerts_and_says_what_it_lost() {
    let (folder, path) = scratch();
    let log = live(&path, None);
    fs::remove_dir_all(&folder).unwrap();
    log.offer(&mut alerts(1..2));
    wait_until("the log fails", || log.failure().is_some()).unwrap();

    let room_for_alerts = (CAPACITY - ROOM_FOR_FLOWS) as u64;
    log.offer(&mut vec![flow(); ROOM_FOR_FLOWS + 10]);
    log.send(&mut alerts(2..2 + room_for_alerts + 3));
    assert_eq!(log.lost(), 13);

    fs::create_dir(&folder).unwrap();
    wait_until("the log resumes", || log.failure().is_none()).unwrap();
    log.close().unwrap();
    let text = fs::read_to_string(&path).unwrap();
    assert_eq!(text.matches("\"event_type\":\"alert\"").count() as u64, 1 + room_for_alerts);
    let last: Value = text.lines().last().unwrap().parse().unwrap();
    assert_eq!((&last["event_type"], &last["weir"]), (&json!("lost"), &json!({"events": 13, "alerts": 6})));
}

#[test]
fn records_give_way_to_flows_and_alerts() {
    let (queue, transaction) = (Queue::new(Mode::Live), weir_facts::Transaction::Tls(Default::default()));
    let exchange = weir_engine::Exchange { time: TIME, packet_number: 0, flow_id: 81, tuple: tuple(), transaction };
    queue.offer(&mut vec![Event::Exchange(Box::new(exchange)); queue::ROOM_FOR_EXCHANGES + 7]);
    queue.offer(&mut vec![flow(), Event::Alert(alert(1))]);
    assert_eq!(queue.lost(), 7);
}

#[test]
fn a_pipe_that_no_one_reads_holds_up_neither_workers_nor_the_end() {
    let (_folder, path) = scratch();
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    let _never_read = fs::OpenOptions::new().read(true).write(true).open(&path).unwrap();
    let log = live(&path, None);
    (0..3).for_each(|_| log.offer(&mut vec![flow(); ROOM_FOR_FLOWS]));
    assert!(log.lost() >= ROOM_FOR_FLOWS as u64);
    assert!(log.close().is_err());
}

#[test]
fn sizes_are_read_with_their_units() {
    assert_eq!(["0", "4096", "500k", "20M", "1GiB"].map(parse_size), [0, 4096, 500 << 10, 20 << 20, 1 << 30].map(Ok));
    assert!(["", "M", "1.5G", "-1", "100", "5T", "99999999999G"].map(parse_size).iter().all(Result::is_err));
}
