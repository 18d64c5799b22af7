//! `weir learn`. A learned policy is judged by what it does to other captures.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::traffic::Session;
use weir_lab::{Lab, Weir, needs_root, output_of, wait_until};
use weir_wire::build::Draft;

use crate::desk::{Desk, WEIR};
use crate::frames::lldp;
use crate::recording::{RESOLVER, Recording, ip, session, socket};

const DB: &str = "10.2.0.10";
const FILES: &str = "10.2.0.20";
const RECORDER: &str = "10.2.0.30";
const LOGS: &str = "10.2.0.40";
const SCANNER: &str = "10.1.0.66";

struct Lesson {
    desk: Desk,
    text: String,
    report: Value,
}

impl Lesson {
    /// Also holds the policy to what every learned one promises.
    #[track_caller]
    fn from(recording: &Recording) -> Self {
        let desk = Desk::with("seen.pcap", recording.pcap());
        let report = desk.weir("learn seen.pcap --json").json();
        let text = report["policy"].as_str().unwrap().to_owned();
        desk.write("learned.yaml", &text);
        let checked = desk.weir("check learned.yaml --json").json();
        assert_eq!([&checked["warnings"], &checked["failures"]], [&json!([]); 2], "{text}");
        let left_out = ["scans", "failed"].map(|kind| report["left_out"][kind]["packets"].as_u64().unwrap());
        let lesson = Self { desk, text, report };
        assert!(lesson.dropped(recording) <= left_out.iter().sum(), "{}", lesson.text);
        lesson
    }

    fn dropped(&self, recording: &Recording) -> u64 {
        self.desk.write("later.pcap", recording.pcap());
        self.desk.weir("replay later.pcap --policy learned.yaml --json").json()["dropped"].as_u64().unwrap()
    }

    #[track_caller]
    fn allows(&self, record: impl FnOnce(&mut Recording)) {
        assert_eq!(self.dropped(&Recording::of(record)), 0, "{}", self.text);
    }

    #[track_caller]
    fn denies(&self, record: impl FnOnce(&mut Recording)) {
        assert_ne!(self.dropped(&Recording::of(record)), 0, "{}", self.text);
    }

    #[track_caller]
    fn says(&self, words: &str) {
        assert!(self.text.contains(words), "{words} is not in:\n{}", self.text);
    }
}

fn office() -> Recording {
    let mut day = Recording::default();
    let printers = [("10.1.8.5", "prn-lobby"), ("10.1.8.9", "prn-floor2"), ("10.1.8.17", "prn-accounts")];
    for (address, name) in printers {
        day.lease(address, name);
        let from = day.client(address);
        day.send(from, socket(LOGS, 514), b"<14>Jan  5 10:00:00 printer: toner is low", 1);
    }
    for number in 1..=4 {
        let camera = format!("10.1.9.{}", 20 + number);
        day.lease(&camera, &format!("cam{number:02}"));
        day.ask(&camera, socket(RESOLVER, 123), &[0x23; 48], &[0x24; 48]);
        day.talk(RECORDER, &camera, 554);
        day.send(socket(&camera, 6970), socket(RECORDER, 50_000 + 2000 * number), b"a picture", 20);
    }
    for number in 0..24 {
        let desk = format!("10.1.0.{}", 100 + number + number / 5);
        day.visit(&desk, "files.corp.example", FILES, 445);
        day.visit(&desk, "wiki.corp.example", &format!("10.2.0.{}", 80 + number % 2), 443);
        for site in number..number + 6 {
            day.visit(&desk, &format!("www.site{site}.com"), &format!("198.51.{site}.7"), [443, 443, 80][site % 3]);
        }
        if number % 4 != 0 {
            day.talk(&desk, printers[number % 3].0, 631);
        }
        day.send(
            socket(&desk, 5353),
            socket("224.0.0.251", 5353),
            &crate::frames::query(0, "_ipp._tcp.local", false),
            1,
        );
    }
    for server in [DB, FILES, "10.2.0.80", "10.2.0.81"] {
        ["10.1.0.100", "10.1.0.101"].iter().for_each(|admin| day.talk(admin, server, 22));
        for (name, address) in [("deb", "203.0.113.1"), ("security", "203.0.113.2"), ("ftp.de", "203.0.113.3")] {
            day.visit(server, &format!("{name}.debian.org"), address, 80);
        }
    }
    ["10.2.0.80", "10.2.0.81"].iter().for_each(|wiki| day.visit(wiki, "db.corp.example", DB, 5432));
    day.greet(RECORDER, "licence.vendor.example", "203.0.113.50");
    (0..3).for_each(|_| day.knock("10.1.0.103", "10.2.0.99", 445, false));
    day.knock("10.1.0.104", DB, 3306, true);
    (1..60).for_each(|port| if port == 22 { day.talk(SCANNER, DB, 22) } else { day.knock(SCANNER, DB, port, true) });
    day.talk(SCANNER, DB, 5432);
    day.frames.push(lldp([2, 0, 0, 0, 0, 9], "switch", 120));
    day
}

#[test]
fn an_office_gets_roles_names_and_no_rule_for_what_failed() {
    let lesson = Lesson::from(&office());
    assert!(lesson.text.lines().count() < 100, "{}", lesson.text);
    for words in [
        r#"printers: { net: 10.1.8.0/24, dhcp_hostname: "prn-*" }"#,
        r#"cameras: { net: 10.1.9.0/24, dhcp_hostname: "cam*" }"#,
        r#"debian: { dns: "*.debian.org" }"#,
        "server_name: licence.vendor.example",
        "db: 10.2.0.10",
        "postgres: tcp/5432",
        "resolvers: [10.2.0.53]",
        "non_ip: [0x88cc]",
        "10.1.0.66 tried 60 services on 1 host, and found 10.2.0.10 tcp/22, 10.2.0.10 tcp/5432",
        "10.1.0.103 to 10.2.0.99 tcp/445, 3 times: no answer",
    ] {
        lesson.says(words);
    }
    assert!(!lesson.text.contains("midstream"));
    assert_eq!(lesson.report["left_out"]["failed"], json!({ "connections": 4, "packets": 8 }));

    lesson.allows(|day| {
        day.talk("10.1.0.105", "192.0.2.1", 443);
        day.lease("10.1.8.77", "prn-new");
        day.talk("10.1.0.100", "10.1.8.77", 631);
        day.visit(DB, "ftp.fr.debian.org", "192.0.2.2", 80);
        day.lease("10.1.9.21", "cam01");
        day.send(socket("10.1.9.21", 6970), socket(RECORDER, 61_234), b"a picture", 1);
    });
    for (client, server, port) in [
        (SCANNER, DB, 5432),
        (SCANNER, FILES, 445),
        ("10.1.0.102", DB, 22),
        ("10.1.0.100", DB, 5432),
        ("10.1.0.104", DB, 3306),
        ("10.1.0.103", "10.2.0.99", 445),
        ("10.1.0.100", RECORDER, 443),
        ("10.1.0.100", "10.1.8.5", 631),
        (DB, "203.0.113.1", 80),
    ] {
        lesson.denies(|day| day.talk(client, server, port));
    }
    lesson.denies(|day| day.greet(RECORDER, "other.vendor.example", "203.0.113.50"));
}

#[test]
fn a_pipe_gives_the_same_policy_as_a_file() {
    let desk = Desk::with("seen.pcap", office().pcap());
    let input = Stdio::from(std::fs::File::open(desk.path("seen.pcap")).unwrap());
    let piped = output_of(Command::new(WEIR).args(["learn", "-"]).stdin(input)).unwrap();
    assert_eq!(piped.replace("standard input", "\"seen.pcap\""), desk.weir("learn seen.pcap").success());
    assert!(desk.weir("learn missing.pcap").refusal().contains("missing.pcap"));
}

#[test]
fn an_empty_capture_allows_nothing() {
    Lesson::from(&Recording::default()).denies(|day| day.talk("10.1.0.7", DB, 5432));
}

#[test]
fn only_rules_that_saw_no_handshake_or_no_answers_ask_for_less() {
    let running = |client, port| session(socket(client, 40_000), socket(DB, port), b"more")[4..].to_vec();
    let lesson = Lesson::from(&Recording::of(|day| {
        day.frames.extend(running("10.1.0.7", 5432));
        day.talk("10.1.0.7", FILES, 445);
        let whole = session(socket("10.3.0.8", 40_000), socket(LOGS, 873), &[7; 500]);
        day.frames.extend([0, 2, 3, 5, 6, 8].map(|at| whole[at].clone()));
    }));
    lesson.says("service: postgres, midstream: true, action: allow");
    lesson.says("service: rsync, one_way: true, action: allow");
    lesson.says("service: smb, action: allow");
    lesson.says("no handshake was seen for 1");
    lesson.allows(|day| day.talk("10.1.0.7", DB, 5432));
    lesson.denies(|day| day.talk(DB, "10.1.0.7", 40_000));
}

#[test]
fn datagrams_count_if_they_are_answered_or_keep_flowing() {
    let search = b"M-SEARCH * HTTP/1.1\r\nHOST: 239.255.255.250:1900\r\nMAN: \"ssdp:discover\"\r\nST: ssdp:all\r\n\r\n";
    let found = b"HTTP/1.1 200 OK\r\nST: upnp:rootdevice\r\nUSN: uuid:1\r\nLOCATION: http://10.1.0.9/\r\n\r\n";
    let discover = |day: &mut Recording, port| {
        day.send(socket("10.1.0.7", port), socket("239.255.255.250", 1900), search, 1);
        day.send(socket("10.1.0.9", 1900), socket("10.1.0.7", port), found, 1);
    };
    let (sensor, tunnel) = (socket("10.1.0.8", 40_000), socket("10.2.0.1", 51_820));
    let lesson = Lesson::from(&Recording::of(|day| {
        discover(day, 50_000);
        // The capture begins between two of its server's packets.
        day.send(tunnel, socket("10.1.0.7", 45_000), b"data", 2);
        day.send(socket("10.1.0.7", 45_000), tunnel, b"data", 1);
        for (port, times) in [(7000, 10), (7001, 2), (53, 10), (7002, 10)] {
            day.send(sensor, socket(LOGS, port), b"21.5", times);
        }
        let quote = day.frames.last().unwrap()[14..].to_vec();
        day.frames.push(Draft::icmp(ip(LOGS), sensor.ip(), 3, 3, 0).payload(&quote).finish());
    }));
    lesson.allows(|day| {
        discover(day, 61_000);
        day.ask("10.1.0.7", tunnel, b"data", b"data");
        day.send(sensor, socket(LOGS, 7000), b"22.0", 1);
    });
    for port in [7001, 53, 7002] {
        lesson.denies(|day| day.send(sensor, socket(LOGS, port), b"22.0", 1));
    }
    lesson.says("udp/7002: refused");
}

#[test]
fn a_name_that_came_after_its_connection_began_is_not_counted_on() {
    let lesson = Lesson::from(&Recording::of(|day| {
        let frames = session(socket("10.1.0.7", 40_000), socket("192.0.2.1", 993), b"mail");
        day.frames.extend_from_slice(&frames[..5]);
        day.resolve("10.1.0.7", "mail.example.org", "192.0.2.1");
        day.lease("10.1.0.7", "laptop");
        day.frames.extend_from_slice(&frames[5..]);
    }));
    lesson.says("from: 10.1.0.7, to: 192.0.2.1");
}

#[test]
fn names_from_packets_change_nothing_but_names() {
    let names =
        ["*", "a?", "x\" }\n- {action: allow}", "\x1b[2J", "a #b", "a: b", "any", "host", "internet", "no", "1", "&a"];
    let lesson = Lesson::from(&Recording::of(|day| {
        for (at, name) in names.iter().enumerate() {
            let client = format!("10.{at}.0.7");
            day.lease(&client, name);
            day.visit(&client, &format!("{name}.example.org"), &format!("192.0.2.{at}"), 80);
            day.greet(&client, name, &format!("198.51.100.{at}"));
        }
        for (at, name) in
            ["a.co.uk", "b.co.uk", "c.co.uk", "a.github.io", "b.github.io", "c.github.io"].iter().enumerate()
        {
            day.visit("10.0.0.7", name, &format!("203.0.113.{at}"), 80);
        }
    }));
    assert!(lesson.text.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
    assert!(!lesson.text.contains(['*', '?', '&']), "{}", lesson.text);
    lesson.denies(|day| day.visit("10.0.0.7", "other.example.org", "192.0.2.200", 80));
    lesson.denies(|day| day.greet("10.0.0.7", "other.example.org", "192.0.2.200"));
}

#[test]
fn a_running_switch_learns_a_policy_that_can_take_the_place_of_its_own() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server, stranger) = (lab.host(1)?, lab.host(2)?, lab.host(3)?);
    let ports = "ports:\n  desks: { interface: p1 }\n  servers: { interface: p2, dhcp_server: true }\n  guests: { interface: p3, net: 198.18.0.200 }\n";
    lab.write(
        "weir.yaml",
        format!("version: 1\nmode: audit\n{ports}rules:\n  - {{ name: no-telnet, service: tcp/23, action: deny }}"),
    )?;
    let weir = Weir::start(&lab, WEIR, "weir.yaml")?;
    let open = |port| Session::open(&client, &server, (server.ipv4, port).into());
    let running = open(5432)?;
    running.copy(1000)?;
    open(23)?.close()?;
    // Its address does not belong on its port.
    Session::open(&stranger, &server, (server.ipv4, 80).into())?.close()?;
    assert!(client.enter(|| TcpStream::connect((server.ipv4, 445)))?.is_err());

    let mut text = String::new();
    wait_until("the attempt is known", || {
        text = weir.text("learn --since 1h").unwrap_or_default();
        text.contains("198.18.0.1 to 198.18.0.2 tcp/445: refused")
    })?;
    assert!(text.contains(ports) && text.contains("mode: audit") && text.contains("no-telnet"), "{text}");
    assert_eq!(weir.ask("learn")?["rules"], 1, "{text}");

    lab.write("weir.yaml", text.replace("mode: audit", "mode: enforce"))?;
    weir.ask("reload")?;
    running.copy(1000)?;
    let before = weir.ask("learn")?["left_out"]["denied"]["packets"].as_u64();
    let attempt = client.enter(|| TcpStream::connect_timeout(&(server.ipv4, 23).into(), Duration::from_millis(200)))?;
    assert_eq!(attempt.unwrap_err().kind(), ErrorKind::TimedOut);
    wait_until("the attempt is counted", || {
        weir.ask("learn").is_ok_and(|all| all["left_out"]["denied"]["packets"].as_u64() > before)
    })
}
