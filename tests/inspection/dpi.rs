//! `sec_dpi` in the real binary: on captures, and between two Linux hosts.

use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::{Host, Lab, PATIENCE, Weir, needs_root, wait_until};
use weir_wire::build::Draft;
use weir_wire::fragment::split;
use weir_wire::numbers::tcp::{ACK, SYN};

use crate::desk::{Desk, WEIR};
use crate::replay::Replay;

const WORDS: &str = "\u{feff}forbidden|20|phrase\r\n\r\n|1b|[2J\r\n";
const DISCARD: &str = "sec_dpi(patterns=words.txt,policy=discard)";

/// A client and a server for each IP version.
fn ends() -> [(SocketAddr, SocketAddr); 2] {
    [("10.0.0.1:40000", "10.0.1.1:80"), ("[fd00::1]:40000", "[fd00::2]:80")]
        .map(|(client, server)| (client.parse().unwrap(), server.parse().unwrap()))
}

/// A handshake, and then the client's data at these offsets.
fn upload((client, server): (SocketAddr, SocketAddr), pieces: &[(u32, &str)]) -> Vec<Vec<u8>> {
    let handshake = [Draft::tcp(client, server), Draft::tcp(server, client).flags(SYN | ACK).ack(1)];
    let segment = |&(offset, data): &(u32, &str)| {
        Draft::tcp(client, server).flags(ACK).seq(1 + offset).ack(1).payload(data.as_bytes())
    };
    handshake.into_iter().chain([&(0, "")].into_iter().chain(pieces).map(segment)).map(|one| one.finish()).collect()
}

/// The rules lie in a directory of their own, so that the pattern file is found only relative to them.
fn desk(action: &str, words: &str) -> Desk {
    let desk = Desk::with("rules/words.txt", words);
    desk.write("rules/flows", format!("cookie=7,actions={action},output:2\n"));
    desk
}

fn replay(action: &str, frames: &[Vec<u8>]) -> Result<Replay> {
    desk(action, WORDS).replay("--flows rules/flows", frames)
}

#[test]
fn the_segment_that_completes_a_match_is_not_forwarded() -> Result<()> {
    for ends in ends() {
        let frames = upload(ends, &[(8, "den phrase"), (0, "a for"), (5, "bid"), (5, "bid")]);
        let Replay { summary, alerts, forwarded } = replay(DISCARD, &frames)?;
        assert_eq!(forwarded, frames[..5]);
        assert_eq!(summary["drops"], json!({"sec_dpi": 2}));
        let [Value::Object(event)] = &alerts[..] else { panic!("{alerts:?}") };
        let (alert, own) = (&event["alert"], &event["weir"]);
        assert_eq!(json!([alert["gid"], alert["signature_id"], alert["action"]]), json!([900, 900_000_006, "blocked"]));
        assert_eq!(alert["signature"], "pattern match: forbidden phrase");
        assert_eq!(json!([event["pcap_cnt"], own["cookie"], own["value"].as_f64()]), json!([6, 7, 1.0]));
    }
    Ok(())
}

#[test]
fn fragments_cannot_hide_a_match() -> Result<()> {
    for (client, server) in ends() {
        for (text, passes) in [("a forbidden phrase", false), ("a forbidden topic!", true)] {
            let mut frames = upload((client, server), &[(0, text)]);
            let wholes = [frames.pop().unwrap(), Draft::udp(client, server).payload(text.as_bytes()).finish()];
            frames.extend(wholes.iter().zip(1..).flat_map(|(whole, id)| split(whole, 8, id).into_iter().rev()));
            let Replay { summary, forwarded, .. } = replay(DISCARD, &frames)?;
            assert_eq!(forwarded.len(), if passes { frames.len() } else { 3 }, "{summary}");
            assert_eq!(summary["alerts"], if passes { 0 } else { 2 });
        }
    }
    Ok(())
}

#[test]
fn what_cannot_be_inspected_is_reported_and_dropped_only_by_a_blocking_policy() -> Result<()> {
    for ends in ends() {
        let mut frames = upload(ends, &[(0, "one"), (0, "two"), (3, "spoiled")]);
        *frames[5].last_mut().unwrap() ^= 1;
        frames.extend(upload((SocketAddr::new(ends.0.ip(), 1), ends.1), &[(0, "stray")]).pop());
        let reasons = json!({"stream_conflict": 1, "bad_checksum": 1, "no_handshake": 1});
        assert_eq!(replay(DISCARD, &frames)?.summary["drops"], reasons);
        let summary = replay("sec_dpi(patterns=words.txt)", &frames)?.summary;
        assert_eq!((&summary["uninspected"], &summary["dropped"]), (&reasons, &json!(0)));
    }
    Ok(())
}

#[test]
fn each_patterns_alerts_fold_by_themselves() -> Result<()> {
    let [(client, server), _] = ends();
    let frames =
        ["\x1b[2J", "forbidden phrase"].map(|text| Draft::udp(client, server).payload(text.as_bytes()).finish());
    let Replay { alerts, .. } = replay(DISCARD, &frames.iter().cycle().take(1000).cloned().collect::<Vec<_>>())?;
    assert_eq!(alerts.iter().map(|alert| &alert["weir"]["count"]).collect::<Vec<_>>(), [1, 1, 499, 499]);
    assert_eq!(alerts[0]["alert"]["signature"], "pattern match: |1b|[2J");
    Ok(())
}

#[test]
fn a_wrong_pattern_file_is_refused_with_its_place() {
    let complaint = desk(DISCARD, "fine\nbad |0x|\n").weir("check rules/flows").refusal();
    assert!(complaint.contains("flows:1:") && complaint.contains("`words.txt`: line 2, column 6"), "{complaint}");
}

/// Hosts 1 and 2, with the action between them. Packets with DSCP 1 are lost before it, and those with 2 behind it.
fn start(lab: &Lab) -> Result<(Weir, Host, Host)> {
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    let lose = |table, dscp| ["ip", "ipv6"].map(|kind| format!("table={table},{kind},ip_dscp={dscp},actions=drop\n"));
    let rest = format!("priority=1,actions={DISCARD},goto_table:1\ntable=1,priority=1,actions=normal\n");
    lab.write("flows", lose(0, 1).concat() + &lose(1, 2).concat() + &rest)?;
    lab.write("words.txt", WORDS)?;
    Ok((Weir::start(lab, WEIR, "--flows flows --port 1=p1 --port 2=p2")?, client, server))
}

fn connect(client: &Host, server: &Host, address: IpAddr) -> Result<(TcpStream, TcpStream)> {
    let listener = server.enter(|| TcpListener::bind((address, 0)))??;
    let place = listener.local_addr()?;
    let near = client.enter(|| TcpStream::connect_timeout(&place, PATIENCE))??;
    let (far, _) = listener.accept()?;
    near.set_write_timeout(Some(PATIENCE))?;
    far.set_read_timeout(Some(PATIENCE))?;
    Ok((near, far))
}

#[test]
fn real_tcp_survives_loss_on_both_sides_of_the_action() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (weir, client, server) = start(&lab)?;
    let marks = [("ipv4", "ip"), ("ipv6", "ip6")].map(|(family, header)| {
        [(1, 23), (2, 31)].map(|(dscp, period)| {
            format!("meta nfproto {family} meta length > 200 numgen inc mod {period} == 9 {header} dscp set {dscp}\n")
        })
    });
    let chain = format!("chain out {{\ntype filter hook output priority 0\n{}}}", marks.as_flattened().concat());
    client.run(&format!("nft -f {}", lab.write("loss", format!("table inet loss {{\n{chain}\n}}\n"))?.display()))?;
    let text: Vec<u8> = (0..400_000).flat_map(|number| format!("forbidden {number} ").into_bytes()).collect();
    for address in server.addresses() {
        let (mut near, mut far) = connect(&client, &server, address)?;
        let mut received = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| near.write_all(&text).and_then(|()| near.shutdown(Shutdown::Write)));
            far.read_to_end(&mut received)
        })?;
        assert!(received == text);
    }
    let status = weir.ask("status")?;
    let reasons: Vec<&String> = status["drops"].as_object().unwrap().keys().collect();
    assert!(status["drops"]["rule"].as_u64() > Some(10), "{status}");
    assert!(!reasons.iter().any(|reason| reason.starts_with("stream") || *reason == "sec_dpi"), "{status}");
    Ok(())
}

#[test]
fn a_real_connection_outlives_a_reload_and_meets_the_new_patterns() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (weir, client, server) = start(&lab)?;
    let (mut near, mut far) = connect(&client, &server, server.ipv6.into())?;
    for (word, words) in [(b"a no", WORDS), (b"velt", "a novelty\n")] {
        near.write_all(word)?;
        far.read_exact(&mut [0; 4])?;
        lab.write("words.txt", words)?;
        weir.text("reload")?;
    }
    near.write_all(b"y")?;
    let discarded = || weir.ask("status").ok().and_then(|status| status["drops"]["sec_dpi"].as_u64());
    wait_until("the segment and a retransmission are discarded", || discarded() >= Some(2))?;
    far.set_nonblocking(true)?;
    assert_eq!(far.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    Ok(())
}
