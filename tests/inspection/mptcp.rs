//! Multipath TCP in the real binary: `weir mptcp` on captures, and `sec_dpi` between hosts with the kernel's own.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};
use std::process::Command;
use std::thread;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use socket2::{Domain, Protocol, Socket, Type};
use weir_lab::frame::parsed;
use weir_lab::traffic::{Conversation, Ping};
use weir_lab::{Host, Lab, PATIENCE, RawSocket, Weir, needs_root, output_of, read_events, wait_until};
use weir_mptcp::{Key, Version, build};
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, SYN};

use crate::desk::WEIR;

const PATTERNS: &str = "actions=sec_dpi(patterns=words.txt,policy=discard),normal";
const SIGNATURES: &str = "actions=sec_dpi(rules=test.rules),normal";
const UPWARD_ONLY: &str = "in_port=1,actions=sec_dpi(patterns=words.txt,policy=discard),normal
    priority=1,actions=normal";
const RULE: &str =
    r#"drop tcp any any -> any 80 (msg:"split"; flow:established,to_server; content:"forbidden phrase"; sid:7;)"#;

macro_rules! needs_multipath {
    () => {
        needs_root!();
        if !std::path::Path::new("/proc/sys/net/mptcp").exists() {
            weir_lab::skip("the kernel has no Multipath TCP");
            return Ok(());
        }
    };
}

/// A client with two addresses, and a server.
struct Rig {
    weir: Weir,
    client: Host,
    server: Host,
    sources: [IpAddr; 2],
    target: SocketAddr,
    listener: Socket,
    lab: Lab,
}

impl Rig {
    fn new(flows: &str, v6: bool, workers: usize) -> Result<Self> {
        let lab = Lab::new()?;
        let (client, server) = (lab.host(1)?, lab.host(2)?);
        let (sources, target, prefix): ([IpAddr; 2], IpAddr, _) = match v6 {
            false => ([client.ipv4.into(), "198.18.0.101".parse()?], server.ipv4.into(), "24"),
            true => ([client.ipv6.into(), "fd00::101".parse()?], server.ipv6.into(), "64 nodad"),
        };
        client.run(&format!("ip address add {}/{prefix} dev eth0", sources[1]))?;
        client.run(&format!("ip mptcp endpoint add {} id 1", sources[0]))?;
        client.run(&format!("ip mptcp endpoint add {} id 2 subflow", sources[1]))?;
        for host in [&client, &server] {
            host.run("ip mptcp limits set subflows 2")?;
            host.sysctl("net.ipv4.tcp_fastopen", "3")?;
        }
        for (name, text) in [("flows", flows), ("words.txt", "forbidden phrase"), ("test.rules", RULE)] {
            lab.write(name, text)?;
        }
        let arguments = format!("--flows flows --port 1=p1 --port 2=p2 --events log --workers {workers}");
        let (weir, target) = (Weir::start(&lab, WEIR, &arguments)?, SocketAddr::new(target, 80));
        let listener = socket(&server, target)?;
        listener.listen(8)?;
        Ok(Self { weir, client, server, sources, target, listener, lab })
    }

    /// The client's end and the server's, once the session has both subflows.
    fn connect(&self) -> Result<[TcpStream; 2]> {
        let (near, before) = (socket(&self.client, (self.sources[0], 0).into())?, self.subflows()?.len());
        near.connect_timeout(&self.target.into(), PATIENCE)?;
        let mut ends = [near.into(), self.listener.accept()?.0.into()];
        // The client joins only when it knows that the server has its key.
        pass(&mut ends, b"hello ")?;
        wait_until("the second subflow is up", || self.subflows().is_ok_and(|all| all.len() == before + 2))?;
        Ok(ends)
    }

    /// For each subflow that the server has taken into a session, the bytes that it has received there.
    fn subflows(&self) -> Result<Vec<u64>> {
        let received = |line: &str| line.split_once("bytes_received:")?.1.split(' ').next()?.parse().ok();
        let listing = self.server.run("ss -HOtin state established")?;
        Ok(listing
            .lines()
            .filter(|line| line.contains("tcp-ulp-mptcp"))
            .map(|line| received(line).unwrap_or(0))
            .collect())
    }

    /// Makes the other subflow a backup, which the kernel leaves idle.
    fn prefer(&self, subflow: usize) -> Result<()> {
        self.client.run(&format!("ip mptcp endpoint change id {} nobackup", 1 + subflow))?;
        self.client.run(&format!("ip mptcp endpoint change id {} backup", 2 - subflow)).map(drop)
    }

    fn drops(&self) -> Result<Value> {
        Ok(self.weir.ask("status")?["drops"].take())
    }
}

fn socket(host: &Host, address: SocketAddr) -> Result<Socket> {
    let socket = host.enter(|| Socket::new(Domain::for_address(address), Type::STREAM, Some(Protocol::MPTCP)))??;
    socket.bind(&address.into())?;
    socket.set_tcp_nodelay(true)?;
    Ok(socket)
}

/// Sends from the first end to the second.
fn pass([from, to]: &mut [TcpStream; 2], text: &[u8]) -> Result<()> {
    from.set_write_timeout(Some(PATIENCE))?;
    to.set_read_timeout(Some(PATIENCE))?;
    let mut received = vec![0; text.len()];
    thread::scope(|scope| {
        scope.spawn(|| from.write_all(text));
        to.read_exact(&mut received)
    })?;
    ensure!(received == text, "the text has changed");
    Ok(())
}

/// The source and the data of a TCP segment.
fn segment(bytes: &[u8]) -> Option<(IpAddr, Vec<u8>)> {
    parsed(bytes, |packet| packet.tcp().and(Some((packet.tuple()?.src_ip(), packet.payload().to_vec()))))
}

/// Waits for a segment with just this data.
fn expect(tap: &RawSocket, source: IpAddr, text: &str) -> Result<()> {
    tap.receive(|frame| segment(frame) == Some((source, text.into()))).map(drop)
}

fn clean_transfer(flows: &str, v6: bool, workers: usize) -> Result<()> {
    let rig = Rig::new(flows, v6, workers)?;
    let text: Vec<u8> = (0..200_000).flat_map(|number| format!("forbidden {number} ").into_bytes()).collect();
    let mut ends = rig.connect()?;
    // First the kernel spreads it as it likes.
    for preferred in [None, Some(1), Some(0)] {
        preferred.map(|subflow| rig.prefer(subflow)).transpose()?;
        for _ in 0..2 {
            pass(&mut ends, &text)?;
            ends.reverse();
        }
    }
    let subflows = rig.subflows()?;
    assert!(subflows.len() == 2 && subflows.iter().all(|&bytes| bytes > text.len() as u64 / 2), "{subflows:?}");
    close_without_drops(&rig, ends)
}

fn close_without_drops(rig: &Rig, mut ends: [TcpStream; 2]) -> Result<()> {
    for _ in 0..2 {
        ends[0].shutdown(Shutdown::Write)?;
        ends[1].set_read_timeout(Some(PATIENCE))?;
        assert_eq!(ends[1].read(&mut [0])?, 0);
        ends.reverse();
    }
    let (drops, reasons) = (rig.drops()?, ["sec_dpi", "stream", "no_handshake", "malformed", "inspection"]);
    let is_of_inspection = |reason: &String| reasons.iter().any(|one| reason.starts_with(one));
    assert!(!drops.as_object().unwrap().keys().any(is_of_inspection), "{drops}");
    Ok(())
}

fn split_attack(flows: &str, v6: bool, workers: usize) -> Result<Value> {
    let rig = Rig::new(flows, v6, workers)?;
    let mut ends = rig.connect()?;
    let (sent, arrived) = (RawSocket::open(&rig.lab.switch, "p1")?, RawSocket::open(&rig.server, "eth0")?);
    for (subflow, text) in [(0, "forbidden "), (1, "topic, "), (0, "forbidden ")] {
        rig.prefer(subflow)?;
        pass(&mut ends, text.as_bytes())?;
        expect(&sent, rig.sources[subflow], text)?;
    }
    for (subflow, text) in [(1, "phrase"), (0, "innocent")] {
        rig.prefer(subflow)?;
        ends[0].write_all(text.as_bytes())?;
        // The first copy has been judged long before TCP sends it again.
        let carries = |frame: &[u8]| {
            segment(frame)
                .is_some_and(|(source, data)| source == rig.sources[subflow] && data.ends_with(text.as_bytes()))
        };
        sent.receive(carries).and_then(|_| sent.receive(carries))?;
    }
    wait_until("the segments are discarded", || rig.drops().is_ok_and(|drops| drops["sec_dpi"].as_u64() >= Some(4)))?;

    // A ping marks the end of what the server has been sent.
    Ping::open(&rig.client, rig.server.ipv4.into())?.talk()?;
    arrived.receive(|frame| {
        let data = segment(frame).map_or(String::new(), |(_, data)| String::from_utf8_lossy(&data).into());
        assert!(!data.contains("phrase") && !data.contains("innocent"), "{data}");
        frame[12..14] == [8, 0] && frame[23] == 1
    })?;
    ends[1].set_nonblocking(true)?;
    assert_eq!(ends[1].read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);

    let alert =
        || read_events(&rig.lab.directory().join("log")).ok()?.into_iter().find(|event| event["event_type"] == "alert");
    wait_until("there is an alert", || alert().is_some())?;
    let alert = alert().unwrap();
    assert_eq!(alert["src_ip"], rig.sources[1].to_string());
    Ok(alert["alert"].clone())
}

const SETUPS: [(bool, usize); 4] = [(false, 1), (false, 2), (true, 1), (true, 2)];

#[test]
fn a_clean_transfer_over_two_subflows_passes_whole() -> Result<()> {
    needs_multipath!();
    SETUPS.into_iter().try_for_each(|(v6, workers)| clean_transfer(PATTERNS, v6, workers))?;
    clean_transfer(UPWARD_ONLY, false, 2)
}

#[test]
fn data_that_is_lost_behind_the_switch_may_be_reinjected() -> Result<()> {
    needs_multipath!();
    let rig = Rig::new(PATTERNS, false, 2)?;
    let (mut ends, arrived) = (rig.connect()?, RawSocket::open(&rig.server, "eth0")?);
    let chain = format!("chain in {{\ntype filter hook input priority 0\nip saddr {} drop\n}}", rig.sources[1]);
    rig.prefer(1)?;
    rig.server
        .run(&format!("nft -f {}", rig.lab.write("loss", format!("table ip loss {{\n{chain}\n}}\n"))?.display()))?;
    pass(&mut ends, b"twice")?;
    [1, 0].into_iter().try_for_each(|subflow| expect(&arrived, rig.sources[subflow], "twice"))?;
    rig.server.run("nft flush ruleset")?;
    pass(&mut ends, b"and on")?;
    close_without_drops(&rig, ends)
}

#[test]
fn a_pattern_split_across_subflows_is_blocked_on_both() -> Result<()> {
    needs_multipath!();
    for (flows, (v6, workers)) in SETUPS.map(|setup| (PATTERNS, setup)).into_iter().chain([(UPWARD_ONLY, (true, 2))]) {
        assert_eq!(split_attack(flows, v6, workers)?["signature"], "pattern match: forbidden phrase");
    }
    Ok(())
}

#[test]
fn a_signature_split_across_subflows_is_blocked_on_both() -> Result<()> {
    needs_multipath!();
    clean_transfer(SIGNATURES, true, 2)?;
    for (v6, workers) in [(false, 2), (true, 1)] {
        assert_eq!(split_attack(SIGNATURES, v6, workers)?["signature_id"], 7);
    }
    Ok(())
}

#[test]
fn a_pattern_that_begins_on_the_syn_is_blocked() -> Result<()> {
    needs_multipath!();
    let rig = Rig::new(PATTERNS, false, 1)?;
    // The client puts data on its SYN without a cookie. The first server refuses that, and the second takes it.
    rig.client.sysctl("net.ipv4.tcp_fastopen", "5")?;
    rig.server.sysctl("net.ipv4.tcp_fastopen", "1538")?;
    let eager = SocketAddr::new(rig.target.ip(), 81);
    let listener = socket(&rig.server, eager)?;
    listener.listen(8)?;
    for (listener, target) in [(&rig.listener, rig.target), (&listener, eager)] {
        let (near, before) = (socket(&rig.client, (rig.sources[0], 0).into())?, rig.drops()?["sec_dpi"].as_u64());
        near.send_to_with_flags(b"forbid", &target.into(), libc::MSG_FASTOPEN)?;
        let mut ends: [TcpStream; 2] = [near.into(), listener.accept()?.0.into()];
        ends[1].set_read_timeout(Some(PATIENCE))?;
        ends[1].read_exact(&mut [0; 6])?;
        pass(&mut ends, b"den")?;
        pass(&mut ends, b" ")?;
        ends[0].write_all(b"phrase")?;
        let alerted = |event: &Value| event["event_type"] == "alert" && event["dest_port"] == target.port();
        let log = rig.lab.directory().join("log");
        let is_blocked = || rig.drops().is_ok_and(|drops| drops["sec_dpi"].as_u64() > before);
        wait_until("it is blocked", || is_blocked() && read_events(&log).is_ok_and(|log| log.iter().any(alerted)))?;
    }
    Ok(())
}

fn group(frames: &[Vec<u8>], arguments: &str) -> Result<String> {
    let capture = tempfile::Builder::new().suffix(".pcap").tempfile()?;
    weir_capture::save(capture.path(), (1000..).step_by(1000).zip(frames))?;
    output_of(Command::new(WEIR).arg("mptcp").arg(capture.path()).args(arguments.split_whitespace()))
}

#[test]
fn the_kernels_subflows_are_grouped_with_and_without_handshakes() -> Result<()> {
    needs_multipath!();
    let rig = Rig::new("actions=normal", false, 1)?;
    let tap = RawSocket::open(&rig.server, "eth0")?;
    let mut sessions = [rig.connect()?, rig.connect()?, rig.connect()?];
    for (subflow, text) in [(1, "one"), (0, "two")] {
        rig.prefer(subflow)?;
        sessions.iter_mut().try_for_each(|ends| pass(ends, text.as_bytes()))?;
    }
    pass(&mut sessions[0], b"end")?;
    let mut frames = Vec::new();
    tap.receive(|frame| {
        frames.push(frame.to_vec());
        frame.ends_with(b"end")
    })?;
    let later: Vec<_> =
        frames.iter().filter(|frame| frame.ends_with(b"one") || frame.ends_with(b"two")).cloned().collect();
    let tokens = |report: &Value| {
        report["sessions"].as_array().unwrap().iter().filter(|one| one["server_token"].is_string()).count()
    };
    let ports = |report: &Value| {
        let of = |session: &Value| {
            let mut ports =
                Vec::from_iter(session["subflows"].as_array().unwrap().iter().map(|one| one["src_port"].as_u64()));
            ports.sort();
            ports
        };
        Vec::from_iter(report["sessions"].as_array().unwrap().iter().map(of))
    };
    let [whole, sampled] =
        [frames, later].map(|frames| serde_json::from_str::<Value>(&group(&frames, "--json").unwrap()).unwrap());
    assert_eq!((tokens(&whole), tokens(&sampled)), (3, 0));
    assert!(
        ports(&whole).iter().all(|ports| ports.len() == 2) && ports(&whole) == ports(&sampled),
        "{whole}\n{sampled}"
    );
    assert_eq!(
        [&whole, &sampled].map(|report| &report["sessions"][0]["subflows"][1]["grouped_by"]),
        ["token", "sequence"]
    );
    Ok(())
}

#[test]
fn reports_sessions_of_both_versions_and_leaves_out_offers() -> Result<()> {
    let (client, server) = (|port| SocketAddr::from(([10, 0, 0, 1], port)), SocketAddr::from(([10, 0, 1, 1], 8000)));
    let mut frames = Vec::new();
    let mut open = |from, to, [syn, answer, ack]: [Vec<u8>; 3]| {
        let drafts = [Draft::tcp(from, to), Draft::tcp(to, from).flags(SYN | ACK), Draft::tcp(from, to).flags(ACK)];
        frames.extend(
            drafts.into_iter().zip([syn, answer, ack]).map(|(draft, options)| draft.tcp_options(&options).finish()),
        );
    };
    open(client(1), server, [&[1][..], &[2], &[1, 2]].map(|keys| build::capable(Version::V0, keys, None)));
    open(client(2), server, [&[][..], &[4], &[3, 4]].map(|keys| build::capable(Version::V1, keys, None)));
    open(client(3), server, [build::capable(Version::V1, &[], None), vec![], vec![]]);
    open(client(4), server, build::join(Key::new(2, Version::V0).token));
    open(server, client(5), build::join(Key::new(3, Version::V1).token));
    assert_eq!(
        group(&frames, "")?.trim_end(),
        "sessions: 2, subflows: 4, packets: 15

session 1, version 0, client token cb473678, server token 07aae1b6, confidence 1.000
  10.0.0.1:1 > 10.0.1.1:8000        3 packets           0 bytes  by token
  10.0.0.1:4 > 10.0.1.1:8000        3 packets           0 bytes  by token

session 2, version 1, client token d5688a52, server token 8005f02d, confidence 1.000
  10.0.0.1:2 > 10.0.1.1:8000        3 packets           0 bytes  by token
  10.0.0.1:5 > 10.0.1.1:8000        3 packets           0 bytes  by token"
    );
    let report: Value = serde_json::from_str(&group(&[], "--json --sampling 100 --window 5s")?)?;
    assert_eq!(report, json!({"packets": 0, "sampling": 100.0, "complete": true, "sessions": []}));
    for wrong in ["--sampling 0", "--window 0s", "missing.pcap"] {
        assert!(group(&frames, wrong).is_err(), "{wrong}");
    }
    Ok(())
}
