//! `weir why` must agree with what the hosts saw.

use std::fs;
use std::net::UdpSocket;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::traffic::{Session, udp_socket};
use weir_lab::{Namespace, SmallDisk, Weir, needs_root, output_of, read_events, wait_until};
use weir_wire::build::Draft;

use crate::family::{Family, IPV4};
use crate::rig::{CLIENT, Path, Rig, SERVER};
use crate::switch::BINARY;
use crate::tier::Tier;

const DENIED: u16 = 5001;
const AUDITED: u16 = 5002;
const ALLOWED: u16 = 5003;
const UNNAMED: u16 = 5004;
/// It begins in line 6.
const POLICY: &str = "rules:
  - { name: legacy, service: udp/5001, action: deny }
  - { name: trial, service: udp/5002, action: deny, audit: true }
  - { name: apps, from: { port: client }, to: { port: server }, service: [udp/5002-5003, tcp/5003], action: allow }
";

on_both_tiers!(each_answer_agrees_with_the_wire);

fn each_answer_agrees_with_the_wire(family: Family, tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    let mut weir = rig.enforce(POLICY, "--events eve.json --workers 1")?;
    let session = Session::open(&rig.client, &rig.server, family.socket(SERVER, ALLOWED))?;
    tier.settle(&weir, &session)?;
    let probe = Probe::new(&rig, family)?;
    assert_eq!(probe.arrivals(3)?, [0, 3, 0]);

    let gist = |service: &str| -> Result<Value> {
        let answer = &why(&weir, family, service)?["answers"][0];
        Ok(["verdict", "rule", "file", "line", "reason", "packets", "connections"]
            .map(|key| answer[key].clone())
            .into())
    };
    assert_eq!(gist("udp/5001")?, json!(["deny", "legacy", "weir.yaml", 7, "rule", 3, 0]));
    assert_eq!(gist("udp/5002")?, json!(["would_drop", "trial", "weir.yaml", 8, "rule", 0, 1]));
    assert_eq!(gist("udp/5004")?, json!(["deny", null, null, null, "no_rule", 3, 0]));
    assert_eq!(gist("tcp/5003")?, json!(["allow", "apps", "weir.yaml", 9, null, 0, 1]));
    let open = &why(&weir, family, "tcp")?["answers"][0];
    assert_eq!([&open["open"], &open["open_in_kernel"]], [1, tier.holds(1)]);
    assert_eq!([&open["client"]["port_name"], &open["server"]["mac"]], ["client", "02:00:00:00:00:02"]);
    let backwards = weir.ask(&format!("why {} {}", family.address(SERVER), family.address(CLIENT)))?;
    assert_eq!(backwards["answers"].as_array().map(Vec::len), Some(5), "{backwards}");
    let status = weir.ask("status")?;
    assert_eq!(status["would_drop"], json!([{ "rule": "trial", "reason": "rule", "packets": 3 }]));

    // The edit that it suggests does what it says, and the old answer says that it is old.
    let edit = why(&weir, family, "udp/5004")?["answers"][0]["edits"][0].clone();
    assert_eq!([&edit["line"], &edit["yaml"]], [&json!(9), &json!("service: [udp/5002-5003, tcp/5003, udp/5004]")]);
    let edited = POLICY.replace("service: [udp/5002-5003, tcp/5003]", edit["yaml"].as_str().unwrap_or_default());
    rig.amend(&weir, &format!("\n{edited}"))?;
    let text = output_of(&mut weir.command(&format!("why {} {}", family.address(CLIENT), family.address(SERVER))))?;
    for words in
        ["weir.yaml:7, as it was then", "no rule matched", "would allow it, by the rule `apps` at weir.yaml:10"]
    {
        assert!(text.contains(words), "{text}");
    }
    assert_eq!(probe.arrivals(1)?, [0, 1, 1]);
    assert_eq!(gist("udp/5004")?, json!(["allow", "apps", "weir.yaml", 10, null, 0, 1]));
    assert_eq!(
        weir.ask("status")?["hits"][0],
        json!({ "rule": "legacy", "verdict": "deny", "file": "weir.yaml", "line": 8, "packets": 4, "bytes": 4 * if family.v6 { 63 } else { 43 } })
    );

    let unseen = why(&weir, family, "tcp/22")?;
    assert_eq!([&unseen["answers"], &unseen["forecast"]["reason"]], [&json!([]), &json!("no_rule")]);
    session.close()?;
    weir.stop()?;
    let events = read_events(&rig.lab.directory().join("eve.json"))?;
    let of_rule = |kind: &'static str, rule: &'static str| {
        events.iter().filter(move |event| event["event_type"] == kind && event["weir"]["rule"] == rule)
    };
    assert_eq!(of_rule("drop", "legacy").filter_map(|event| event["weir"]["count"].as_u64()).sum::<u64>(), 4);
    for kind in ["drop", "flow"] {
        assert_eq!(of_rule(kind, "trial").map(|event| &event["weir"]["verdict"]).collect::<Vec<_>>(), ["would_drop"]);
    }
    Ok(())
}

#[test]
fn the_history_survives_a_crash_with_or_without_a_state_directory() -> Result<()> {
    needs_root!();
    for flag in ["--state-dir state", ""] {
        let rig = Rig::new()?;
        let weir = rig.enforce(POLICY, &format!("--workers 1 {flag}"))?;
        let probe = Probe::new(&rig, IPV4)?;
        probe.arrivals(1)?;
        let name = weir.ask("status")?["name"].as_str().map(|name| format!("{name}.history"));
        let file = rig.lab.directory().join(name.filter(|_| flag.is_empty()).unwrap_or("state/history".into()));
        wait_until("the drop is written", || fs::read_to_string(&file).is_ok_and(|text| text.contains("no_rule")))?;
        weir.process.crash()?;
        let offline = why(&weir, IPV4, &format!("udp/5004 {flag}"))?;
        assert_eq!(
            [&offline["answers"][0]["packets"], &offline["answers"][0]["edits"][0]["line"]],
            [1, 9],
            "{offline}"
        );
        assert_eq!(offline["history"]["is_live"], false);

        let mut weir = rig.enforce(POLICY, &format!("--workers 1 {flag}"))?;
        probe.arrivals(2)?;
        assert_eq!(why(&weir, IPV4, "udp/5004")?["answers"][0]["packets"], 3);
        weir.stop()?;
        assert_eq!(file.exists(), !flag.is_empty());
    }
    Ok(())
}

#[test]
fn a_scan_and_a_full_disk_hide_nothing() -> Result<()> {
    needs_root!();
    const DISK: usize = 2 << 20;
    let rig = Rig::new()?;
    let _disk = SmallDisk::mount(&rig.lab.directory().join("state"), DISK)?;
    let ballast = rig.lab.directory().join("state/ballast");
    fs::write(&ballast, vec![1; DISK])?;
    let mut weir = rig.enforce(POLICY, "--state-dir state --workers 1")?;
    let (path, probe) = (Path::new(&rig.client, &rig.server)?, Probe::new(&rig, IPV4)?);
    let scan = |port| path.frame(Draft::tcp(IPV4.socket(66, 40_000), IPV4.socket(SERVER, port)));
    path.send(&(6000..9000).map(scan).collect::<Vec<_>>())?;
    assert_eq!(probe.arrivals(1)?, [0, 1, 0]);
    weir.process.wait_for_output("No space left on device")?;
    let answer = why(&weir, IPV4, "udp/5004")?;
    assert!(answer["answers"][0]["packets"] == 1 && answer["history"]["error"].is_string(), "{answer}");
    let scanner = weir.ask(&format!("why {} {} tcp/9999", IPV4.address(66), IPV4.address(SERVER)))?;
    assert_eq!(scanner["floods"][0]["covers"], "source", "{scanner}");

    fs::remove_file(ballast)?;
    weir.stop()?;
    assert_eq!(why(&weir, IPV4, "udp/5004 --state-dir state")?["answers"][0]["packets"], 1);
    Ok(())
}

#[test]
fn plain_flows_have_their_drops_explained() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    let mut weir = rig.start(
        "priority=2,udp,tp_dst=5001,actions=drop\npriority=1,udp,tp_dst=5002/0xfffe,actions=flood",
        "--events eve.json --workers 1",
    )?;
    assert_eq!(Probe::new(&rig, IPV4)?.arrivals(2)?, [0, 2, 0]);
    let dropped = &why(&weir, IPV4, "udp/5001")?["answers"][0];
    assert_eq!([&dropped["line"], &dropped["text"]], [&json!(5), &json!("priority=2,udp,tp_dst=5001,actions=drop")]);
    assert_eq!(why(&weir, IPV4, "udp/5004")?["answers"][0]["reason"], "no_rule");
    assert_eq!(why(&weir, IPV4, "udp/5003")?["answers"][0]["verdict"], "allow");
    weir.stop()?;
    assert!(read_events(&rig.lab.directory().join("eve.json"))?.iter().all(|event| event["event_type"] != "drop"));
    Ok(())
}

#[test]
fn a_question_that_makes_no_sense_is_refused() -> Result<()> {
    let directory = tempfile::tempdir()?;
    for (arguments, words) in [
        ("10.0.0.1:80 10.0.0.2", "not an IP address"),
        ("10.0.0.1 10.0.0.2 445", "such as tcp/445"),
        ("10.0.0.1 fd00::2", "different versions"),
        ("10.0.0.1 10.0.0.2", "--state-dir"),
        ("10.0.0.1 10.0.0.2 --state-dir .", "no history"),
    ] {
        let output = Command::new(BINARY)
            .arg("why")
            .args(arguments.split(' '))
            .current_dir(&directory)
            .env("WEIR_RUN_DIR", ".")
            .output()?;
        assert!(output.status.code() == Some(2) && String::from_utf8(output.stderr)?.contains(words), "{arguments}");
    }
    Ok(())
}

fn why(weir: &Weir, family: Family, rest: &str) -> Result<Value> {
    weir.ask(&format!("why {} {} {rest}", family.address(CLIENT), family.address(SERVER)))
}

/// Datagrams to the ports that are in question.
struct Probe {
    host: Namespace,
    client: UdpSocket,
    servers: Vec<UdpSocket>,
    allowed: UdpSocket,
}

impl Probe {
    fn new(rig: &Rig, family: Family) -> Result<Self> {
        let listen = |port| {
            let socket = udp_socket(&rig.server, family.address(SERVER), port)?;
            Ok(socket.set_nonblocking(true).map(|()| socket)?)
        };
        Ok(Self {
            host: Namespace::clone(&rig.client),
            client: udp_socket(&rig.client, family.address(CLIENT), 0)?,
            servers: [DENIED, AUDITED, UNNAMED].into_iter().map(listen).collect::<Result<_>>()?,
            allowed: udp_socket(&rig.server, family.address(SERVER), ALLOWED)?,
        })
    }

    /// Sends so many to each port, and counts those that arrive. A new connection that is allowed follows them through
    /// the one worker, so what has not arrived by then never will.
    fn arrivals(&self, count: usize) -> Result<Vec<usize>> {
        for server in &self.servers {
            (0..count).try_for_each(|_| self.client.send_to(b"x", server.local_addr()?).map(drop))?;
        }
        udp_socket(&self.host, self.client.local_addr()?.ip(), 0)?.send_to(b"x", self.allowed.local_addr()?)?;
        self.allowed.recv(&mut [0])?;
        Ok(self.servers.iter().map(|server| std::iter::from_fn(|| server.recv(&mut [0]).ok()).count()).collect())
    }
}
