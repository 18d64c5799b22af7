//! Signatures in the real binary: `weir check`, on captures, and between two Linux hosts.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use weir_lab::traffic::{Conversation, Datagrams, Session};
use weir_lab::{Lab, needs_root, wait_until};
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, SYN};

use crate::desk::{Desk, Outcome};
use crate::replay::Replay;
use crate::switch;

const RULES: &str = r#"
alert http $HOME_NET any -> any any (msg:"Admin page"; flow:established,to_server; http.uri; content:"/admin"; \
    classtype:web-application-activity; target:dest_ip; reference:url,example.org/a; metadata:tag one, tag two; sid:1; rev:3;)
drop http any any -> any any (msg:"Passwords"; http.uri; content:"/etc/passwd"; sid:2;)
reject ip any any -> any any (msg:"Unwelcome"; content:"unwelcome"; sid:3;)
alert http any any -> any any (msg:"Slow"; http.uri; content:"/slow"; pcre:"/^\/slow(a|aa)+(?=x)\1$/"; sid:4;)
"#;

impl Replay {
    /// Each alert's id, and whether its packet was blocked.
    fn verdicts(&self) -> Vec<(u64, bool)> {
        let verdict =
            |event: &Value| (event["alert"]["signature_id"].as_u64().unwrap(), event["alert"]["action"] == "blocked");
        self.alerts.iter().map(verdict).collect()
    }
}

fn inline(parameters: &str, frames: &[Vec<u8>]) -> Result<Replay> {
    let flows = format!("actions=sec_dpi(rules=set/*.rules{parameters}),output:2");
    let tuning = "var HOME_NET 10.0.0.0/24\ndrop class web-application-activity\ndisable sid 2\n";
    let desk = Desk::with("set/web.rules", RULES);
    desk.write("flows", flows);
    desk.write("site", tuning);
    desk.replay("--flows flows", frames)
}

/// A handshake, and a segment for each piece.
fn request(pieces: &[&str]) -> Vec<Vec<u8>> {
    let (client, server) = ("10.0.0.1:40000".parse().unwrap(), "10.0.1.1:8123".parse().unwrap());
    let mut frames =
        vec![Draft::tcp(client, server).finish(), Draft::tcp(server, client).flags(SYN | ACK).ack(1).finish()];
    let mut seq = 1;
    for piece in [""].iter().chain(pieces) {
        frames.push(Draft::tcp(client, server).flags(ACK).seq(seq).ack(1).payload(piece.as_bytes()).finish());
        seq += piece.len() as u32;
    }
    frames
}

#[test]
fn check_counts_signatures_and_names_each_refused_line() {
    let wrong = "# a comment\nalert tcp any any -> any any (content:\"a\"; telepathy:\x1b[2J; sid:9;)\n";
    let desk = Desk::with("set/web.rules", RULES);
    desk.write("set/wrong.rules", wrong);
    desk.write("set/notes.txt", "no rule");
    let Outcome { code, stdout: text, .. } = desk.weir("check set/web.rules");
    assert_eq!((code, text.trim()), (Some(0), "set/web.rules: 4 loaded, of which 2 can block; 0 disabled, 0 refused"));

    let Outcome { code, stderr: complaints, .. } = desk.weir("check set");
    assert_eq!(code, Some(1));
    assert!(
        complaints.starts_with("refused set/wrong.rules:2: telepathy: ") && !complaints.contains('\x1b'),
        "{complaints}"
    );
    let report = desk.weir("check set --json").json();
    assert_eq!(
        json!([report["valid"], report["loaded"], report["refused"], report["errors"][0]["line"]]),
        json!([false, 4, 1, 2])
    );
    assert_eq!(desk.weir("check missing.rules").code, Some(2));
}

#[test]
fn a_flow_file_takes_only_as_many_refusals_as_its_tuning_tolerates() {
    let desk = Desk::with("set/web.rules", format!("{RULES}alert nonsense\n"));
    desk.write("site", "tolerate 1\n");
    desk.write("strict", "actions=sec_dpi(rules=set),output:2");
    desk.write("lenient", "actions=sec_dpi(rules=set,tuning=site),output:2");
    let Outcome { code, stderr: complaint, .. } = desk.weir("check strict");
    assert!(code == Some(2) && complaint.contains("1 of 5 signatures are refused, and 0 may be"), "{complaint}");
    let Outcome { code, stderr: warning, .. } = desk.weir("check lenient");
    assert!(code == Some(0) && warning.contains("set/web.rules:7:"), "{warning}");
}

#[test]
fn a_damaged_cache_changes_nothing() -> Result<()> {
    let (desk, frames) = (Desk::with("web.rules", RULES), request(&["GET /admin HTTP/1.1\r\n\r\n"]));
    for is_damaged in [false, false, true] {
        for entry in fs::read_dir(desk.path("cache")).into_iter().flatten().filter(|_| is_damaged) {
            let (path, mut bytes) = entry.and_then(|entry| Ok((entry.path(), fs::read(entry.path())?)))?;
            bytes.iter_mut().skip(100).for_each(|byte| *byte ^= 1);
            fs::write(path, bytes)?;
        }
        assert_eq!(desk.replay("--rules web.rules --cache-dir cache", &frames)?.verdicts(), [(1, false)]);
        assert_ne!(fs::read_dir(desk.path("cache"))?.count(), 0);
    }
    Ok(())
}

#[test]
fn an_alert_carries_its_rule_and_its_packet() -> Result<()> {
    let frames = request(&["GET /x/../%61dmin HTTP/1.1\r\nHost: a\r\n\r\n"]);
    let replay = inline(",save_packets=1", &frames)?;
    let [event] = &replay.alerts[..] else { panic!("{:?}", replay.alerts) };
    let alert = &event["alert"];
    assert_eq!(
        json!([alert["gid"], alert["rev"], alert["signature"], alert["action"]]),
        json!([1, 3, "Admin page", "allowed"])
    );
    assert_eq!(
        json!([alert["metadata"], alert["target"]]),
        json!([{"tag": ["one", "two"]}, {"ip": "10.0.1.1", "port": 8123}])
    );
    assert!(alert["references"][0].as_str().unwrap().ends_with("example.org/a") && alert["severity"] == 2, "{alert}");
    assert_eq!(json!([event["weir"]["signature_file"], event["weir"]["signature_line"]]), json!(["set/web.rules", 2]));
    assert_eq!(BASE64_STANDARD.decode(event["packet"].as_str().unwrap())?, frames[3]);
    assert_eq!(replay.forwarded, frames);
    Ok(())
}

#[test]
fn the_packet_that_completes_a_drop_is_not_forwarded() -> Result<()> {
    let mut frames = request(&["GET /etc/", "pas", "swd HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\n\r\n"]);
    frames.swap(4, 5);
    let replay = inline("", &frames)?;
    assert_eq!((replay.verdicts(), &replay.forwarded[..]), (vec![(2, true)], &frames[..5]));
    assert_eq!(replay.summary["drops"], json!({"sec_dpi": 2}));
    Ok(())
}

#[test]
fn a_policy_or_a_tuning_overrides_the_signatures_actions() -> Result<()> {
    let [admin, passwords] = ["/admin", "/etc/passwd"].map(|path| request(&[&format!("GET {path} HTTP/1.1\r\n\r\n")]));
    assert_eq!(inline(",policy=alert", &passwords)?.verdicts(), [(2, false)]);
    assert_eq!(inline(",policy=discard", &admin)?.verdicts(), [(1, true)]);
    assert_eq!(inline(",tuning=site", &admin)?.verdicts(), [(1, true)]);
    assert_eq!(inline(",tuning=site", &passwords)?.verdicts(), []);
    let passive = Desk::with("web.rules", RULES).replay("--rules web.rules", &passwords[3..])?;
    assert_eq!((passive.verdicts(), passive.forwarded.len()), (vec![(2, false)], 1));
    Ok(())
}

#[test]
fn reaching_a_limit_is_an_alert_whose_verdict_is_a_setting() -> Result<()> {
    let frames = request(&[&format!("GET /slow{}!x HTTP/1.1\r\n\r\n", "a".repeat(200)), "GET / HTTP/1.1\r\n\r\n"]);
    let dropping = inline("", &frames)?;
    assert_eq!((dropping.verdicts(), &dropping.forwarded[..]), (vec![(900_000_009, true)], &frames[..3]));
    let passing = inline(",on_limit=pass", &frames)?;
    assert_eq!((passing.verdicts(), &passing.forwarded), (vec![(900_000_009, false)], &frames));
    assert_eq!(passing.summary["uninspected"], json!({"inspection_limit": 1}));
    Ok(())
}

#[test]
fn a_rejected_sender_hears_of_it_at_once() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    lab.write("web.rules", RULES)?;
    // Over IPv4 the action sees a translated port, and the reset must go to the client's own.
    let flows = "priority=1,actions=normal
        table=0,priority=2,tcp,actions=ct(table=1,nat)
        table=0,priority=2,tcp6,actions=goto_table:2
        table=0,priority=2,udp,actions=goto_table:2
        table=0,priority=2,udp6,actions=goto_table:2
        table=1,tcp,ct_state=+trk+new,actions=ct(commit,table=2,nat(src=198.18.0.1:7000-7999))
        table=1,tcp,ct_state=+trk+est,actions=goto_table:2
        table=2,actions=sec_dpi(rules=web.rules),normal";
    let _weir = switch::start(&lab, flows, switch::TWO_PORTS)?;
    for address in server.addresses() {
        let session = Session::open(&client, &server, SocketAddr::new(address, 0))?;
        session.talk()?;
        let [mut near, _] = session.ends();
        near.write_all(b"unwelcome")?;
        assert_eq!(near.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);

        let datagrams = Datagrams::open(&client, &server, 0, SocketAddr::new(address, 0))?;
        datagrams.ends()[0].send(b"unwelcome")?;
        let heard = datagrams.ends()[0].recv(&mut [0]).unwrap_err().kind();
        assert!(matches!(heard, ErrorKind::HostUnreachable | ErrorKind::PermissionDenied), "{heard}");
        datagrams.talk()?;
    }
    Ok(())
}

#[test]
fn a_connection_goes_to_the_kernel_only_past_the_depth() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    lab.write("web.rules", RULES)?;
    let weir = switch::start(&lab, "actions=sec_dpi(rules=web.rules,depth=1000000),normal", switch::TWO_PORTS)?;
    let session = Session::open(&client, &server, SocketAddr::new(server.ipv6.into(), 0))?;
    (0..40).try_for_each(|_| session.copy(10_000))?;
    assert_eq!(weir.ask("status")?["kernel"]["forwarded"], 0);
    let is_offloaded = || weir.ask("status").is_ok_and(|status| status["kernel"]["forwarded"].as_u64() > Some(100));
    wait_until("the kernel forwards", || session.copy(100_000).is_ok() && is_offloaded())?;
    session.exchange(b"unwelcome, but past the depth")?;
    switch::wait_for_status(&weir, "/alerts", 0)
}
