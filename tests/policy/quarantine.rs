//! Who is put into quarantine, and what that stops.

use std::io::ErrorKind;

use anyhow::Result;
use serde_json::{Value, json};
use weir_engine::SECOND;
use weir_lab::traffic::{Datagrams, udp_socket};
use weir_lab::{Lab, Weir, read_events, wait_until};
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, RST, SYN};

use crate::desk::{Desk, WEIR};
use crate::family::{Family, IPV4, IPV6};
use crate::tier::Tier;

const SCANS: &str = "vscan: { ports: 5, time: 1m, by: src, policy: quarantine, for: 10m }";

fn policy(ports: &str, inspection: &str) -> String {
    format!(
        "version: 1\nmidstream: true\n{ports}\ninspect: {{ p: {{ {inspection} }} }}\nrules: [{{ inspect: p, action: allow }}]"
    )
}

/// Plays packets, each at its second. Returns the report, and the `quarantine` events.
fn replay(inspection: &str, packets: impl IntoIterator<Item = (u64, Draft)>) -> (Value, Vec<Value>) {
    let desk = Desk::with("p.yaml", policy("", inspection));
    let frames = packets.into_iter().map(|(second, draft)| ((1_767_225_600 + second) * SECOND, draft.finish()));
    weir_capture::save(&desk.path("in.pcap"), frames).unwrap();
    desk.write("bad.txt", "attack\n");
    let report = desk.weir("replay in.pcap --policy p.yaml --events eve.json --json").json();
    let mut events = read_events(&desk.path("eve.json")).unwrap();
    events.retain(|event| event["event_type"] == "quarantine");
    (report, events)
}

#[test]
fn a_scanner_is_cut_off_both_ways_until_its_time_is_up() {
    for family in [IPV4, IPV6] {
        let udp = |from, to, port| Draft::udp(family.socket(from, 4000), family.socket(to, port));
        let scan = (1..=6).map(|port| (0, udp(1, 2, port)));
        let later =
            [599, 600].into_iter().flat_map(|second| [(1, 3), (3, 1), (3, 2)].map(|(a, b)| (second, udp(a, b, 53))));
        let (report, events) = replay(SCANS, scan.chain(later));
        assert_eq!((&report["drops"], &report["forwarded"]), (&json!({"sec_vscan": 1, "quarantined": 2}), &json!(9)));
        let [event] = &events[..] else { panic!("{events:?}") };
        assert_eq!(event["src_ip"], family.address(1).to_string());
        assert_eq!(event["weir"]["until"], "2026-01-01T00:10:00.000000+0000");
        assert_eq!((&event["weir"]["signature"], &event["weir"]["line"]), (&json!("vertical scan"), &json!(4)));
    }
}

#[test]
fn no_server_is_blamed_for_its_answers() {
    let (client, server) = (|port| IPV4.socket(1, port), IPV4.socket(2, 80));
    let download = (0..50).map(|_| Draft::udp(server, client(4000)));
    let strays = [SYN | ACK, ACK, RST]
        .into_iter()
        .zip([100, 200, 300])
        .flat_map(|(flags, first)| (first..first + 20).map(move |port| Draft::tcp(server, client(port)).flags(flags)));
    let own = Draft::udp(server, IPV4.socket(3, 53));
    let packets = [Draft::udp(client(4000), server)].into_iter().chain(download).chain(strays).chain([own]);
    let both = format!("{SCANS}, dos: {{ pps: 10, by: src, policy: quarantine, for: 1m }}");
    let (report, events) = replay(&both, packets.map(|packet| (0, packet)));
    assert_eq!((&report["alerts"], events), (&json!(0), vec![]), "{report}");
}

#[test]
fn a_pattern_convicts_only_a_client_that_has_proved_its_address() {
    let (client, server) = (IPV4.socket(1, 4000), IPV4.socket(2, 80));
    let (up, down) = (Draft::tcp(client, server), Draft::tcp(server, client));
    let handshake = [up.clone(), down.clone().flags(SYN | ACK).ack(1)];
    let (up, down) = (up.flags(ACK).seq(1).ack(1), down.flags(ACK).seq(1).ack(1));
    let after_handshake = |rest: &[Draft]| [&handshake[..], std::slice::from_ref(&up), rest].concat();
    for (packets, convicted) in [
        (after_handshake(&[up.clone().payload(b"attack")]), vec![json!("198.18.0.1")]),
        (after_handshake(&[down.payload(b"attack"), up.clone().payload(b"hello")]), vec![]),
        (vec![up.clone().payload(b"attack")], vec![]),
        (vec![Draft::udp(client, server).payload(b"attack")], vec![]),
    ] {
        let inspection = "patterns: { patterns: bad.txt, policy: quarantine, for: 1m }";
        let (report, events) = replay(inspection, packets.into_iter().map(|packet| (0, packet)));
        assert!(report["drops"]["sec_dpi"].is_u64(), "{report}");
        assert_eq!(events.iter().map(|event| event["src_ip"].clone()).collect::<Vec<_>>(), convicted);
    }
}

on_both_tiers!(a_quarantine_cuts_connections_and_lasts_until_release);

fn a_quarantine_cuts_connections_and_lasts_until_release(family: Family, tier: Tier) -> Result<()> {
    let lab = Lab::new()?;
    let (scanner, server, forger) = (lab.host(1)?, lab.host(2)?, lab.host(3)?);
    lab.write("p.yaml", policy("ports: { a: { interface: p1 }, b: { interface: p2 }, c: { interface: p3 } }", SCANS))?;
    let start = || Weir::start(&lab, WEIR, &format!("p.yaml --state-dir state --workers 2 {}", tier.flag()));
    let mut weir = start()?;
    let talk = Datagrams::open(&scanner, &server, 0, family.socket(2, 5000))?;
    tier.settle(&weir, &talk)?;
    let hosts = |weir: &Weir| weir.ask("quarantine").map(|list| list["hosts"].as_array().cloned().unwrap_or_default());
    let scan = |weir: &Weir, from, address, count| {
        let (socket, mut port) = (udp_socket(from, address, 0)?, 0);
        wait_until("the scan is noticed", || {
            port += 1;
            let _ = socket.send_to(b"x", family.socket(if count == 1 { 1 } else { 2 }, port));
            hosts(weir).is_ok_and(|hosts| hosts.len() == count)
        })
    };

    // A scan in the server's name, from another port, does the server no harm.
    let flags = if family.v6 { "/128 dev lo nodad" } else { "/32 dev lo" };
    forger.run(&format!("ip address add {}{flags}", family.address(2)))?;
    forger.sysctl("net.ipv4.conf.all.arp_ignore", "1")?;
    forger.run(&format!("ip neighbour add {} lladdr 02:00:00:00:00:01 dev eth0", family.address(1)))?;
    scan(&weir, &forger, family.address(2), 1)?;
    tier.settle(&weir, &talk)?;

    scan(&weir, &scanner, family.address(1), 2)?;
    let [near, far] = talk.ends();
    let is_cut = |weir: &Weir| {
        let dropped = || weir.ask("status").ok().and_then(|status| status["drops"]["quarantined"].as_u64());
        for (from, to) in [(near, far), (far, near)] {
            let before = dropped();
            wait_until("a packet is dropped", || from.send(b"x").is_ok() && dropped() > before)?;
            to.set_nonblocking(true)?;
            while to.recv(&mut [0]).is_ok() {}
            let before = dropped();
            from.send(b"x")?;
            wait_until("the next is dropped", || dropped() > before)?;
            assert_eq!(to.recv(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
            to.set_nonblocking(false)?;
        }
        anyhow::Ok(())
    };
    is_cut(&weir)?;
    weir.ask("reload")?;
    assert!(weir.process.stop()?.success());
    weir = start()?;
    is_cut(&weir)?;
    let listed = hosts(&weir)?.remove(0);
    assert_eq!((&listed["address"], &listed["mac"]), (&json!(family.address(1)), &json!("02:00:00:00:00:01")));

    let release = format!("quarantine release {}", family.address(1));
    assert_eq!(weir.ask(&release)?["detector"], "sec_vscan");
    assert!(format!("{:#}", weir.ask(&release).unwrap_err()).contains("is not in quarantine"));
    tier.settle(&weir, &talk)
}
