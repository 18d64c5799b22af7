//! A capture must show every packet that it asks for, in either tier, and leave the switch as it found it.

use std::io::Read;
use std::process::Stdio;

use anyhow::{Context, Result};
use weir_capture::Census;
use weir_lab::frame::tuple_of;
use weir_lab::traffic::{Conversation, Datagrams};
use weir_lab::{Process, Weir, needs_root};
use weir_wire::build::Draft;

use crate::family::{Family, IPV4};
use crate::rig::{CLIENT, Path, Rig, SERVER, deliver};
use crate::switch::wait_for_status;
use crate::tier::Tier;

on_both_tiers!(settled_connections_are_seen_and_go_back);

fn start(weir: &Weir, arguments: &str) -> Result<Process> {
    Process::start(weir.command(&format!("capture -w out.pcapng {arguments}")), "weir: capturing on")
}

/// Each frame with its comment, which stands behind it.
fn finish(rig: &Rig, mut capture: Process) -> Result<Vec<(Vec<u8>, String)>> {
    assert!(capture.wait()?.success(), "{}", capture.output());
    let path = rig.lab.directory().join("out.pcapng");
    let (file, mut at, mut packets) = (std::fs::read(&path)?, 0, Vec::new());
    for (_, frame) in weir_capture::load(&path)? {
        at += file[at..].windows(frame.len()).position(|bytes| bytes == frame).context("no such frame")?;
        at += frame.len().next_multiple_of(4) + 4;
        let length = usize::from(u16::from_le_bytes([file[at - 2], file[at - 1]]));
        packets.push((frame, String::from_utf8(file[at..at + length].to_vec())?));
    }
    Ok(packets)
}

fn settled_connections_are_seen_and_go_back(family: Family, tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    let weir = rig.start(&rig.nat(family, &[family.udp])?, "--workers 2")?;
    let open = |port| Datagrams::open(&rig.client, &rig.server, 0, family.socket(SERVER, port));
    let (watched, other) = (open(7)?, open(8)?);
    [&watched, &other].into_iter().try_for_each(|flow| tier.settle(&weir, flow))?;
    // Only the data tells these packets from the rest of their connection.
    let capture = start(&weir, "--count 200 dst port 7 and greater 500")?;
    tier.carries(&weir, 20, || (0..10).try_for_each(|_| other.talk()))?;
    let [near, far] = watched.ends();
    watched.talk()?;
    deliver(near, far, &[9; 500], 200)?;
    let packets = finish(&rig, capture)?;
    assert_eq!(packets.len(), 200);
    for (frame, comment) in packets {
        assert_eq!(tuple_of(&frame).map(|tuple| tuple.src_ip()), Some(family.address(CLIENT)));
        assert!(frame.ends_with(&[9; 500]) && comment == "forwarded to p2; at test.flows:6", "{comment}");
    }
    tier.settle(&weir, &watched)?;

    let killed = start(&weir, "")?;
    wait_for_status(&weir, "/kernel/connections", 0)?;
    drop(killed);
    [&watched, &other].into_iter().try_for_each(|flow| tier.settle(&weir, flow))
}

#[test]
fn comments_say_what_became_of_each_packet() -> Result<()> {
    needs_root!();
    let (rig, flows) = (
        Rig::new()?,
        "udp,tp_dst=1,actions=verdict(allow,rule=web),push_vlan:0x8100,output:2
         udp,tp_dst=2,actions=verdict(deny,rule=no%1B%5B2Jway)
         udp,tp_dst=3,actions=verdict(would_drop,rule=trial),output:2
         udp,tp_dst=4,actions=verdict(reject,rule=closed),reject",
    );
    let (mut weir, path) = (rig.start(flows, "")?, Path::new(&rig.client, &rig.server)?);
    let frames = [1, 2, 3, 4, 5].map(|port| path.frame(Draft::udp(IPV4.socket(CLIENT, 9), IPV4.socket(9, port))));
    let comments = [
        "forwarded to p2; rule `web` at test.flows:5",
        "dropped (rule); rule `no\\u{1b}[2Jway` at test.flows:6",
        "would drop (rule), forwarded to p2; rule `trial` at test.flows:7",
        "rejected (rule); rule `closed` at test.flows:8",
        "dropped (no_rule)",
    ];
    let expected: Vec<_> = frames.iter().cloned().zip(comments.map(String::from)).collect();
    let capture = start(&weir, "udp -c 5")?;
    path.send(&frames)?;
    assert_eq!(finish(&rig, capture)?, expected);

    assert_eq!(finish(&rig, start(&weir, "--duration 1s udp")?)?, []);
    let interrupted = start(&weir, "udp")?;
    interrupted.signal(libc::SIGINT)?;
    interrupted.wait_for_output("0 packets captured, 0 lost")?;
    drop(interrupted);
    let refusal = weir.text("capture -w refused.pcapng port seven-ish").expect_err("a bad filter");
    assert!(refusal.to_string().contains("the filter \"port seven-ish\": unknown port"), "{refusal}");
    assert!(!rig.lab.directory().join("refused.pcapng").exists());

    let capture = start(&weir, "--dropped udp")?;
    path.send(&frames)?;
    weir.stop()?;
    assert_eq!(finish(&rig, capture)?, expected[1..]);
    Ok(())
}

#[test]
fn looking_for_drops_recalls_only_what_is_under_audit() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    let flows = "priority=2,udp,tp_dst=7,actions=verdict(would_drop,rule=trial),flood\npriority=1,udp,actions=flood";
    let weir = rig.start(flows, "")?;
    let open = |port| Datagrams::open(&rig.client, &rig.server, 0, IPV4.socket(SERVER, port));
    let (audited, other) = (open(7)?, open(8)?);
    [&audited, &other].into_iter().try_for_each(|flow| Tier::Kernel.settle(&weir, flow))?;
    let capture = start(&weir, "--dropped -c 1 udp")?;
    Tier::Kernel.carries(&weir, 2, || other.talk())?;
    audited.talk()?;
    assert!(finish(&rig, capture)?[0].1.starts_with("would drop"));
    Ok(())
}

#[test]
fn a_reader_that_stalls_holds_up_nothing_and_is_told_what_it_lost() -> Result<()> {
    needs_root!();
    const SENT: usize = 20_000;
    let rig = Rig::new()?;
    let mut weir = rig.start("actions=flood", "")?;
    let flow = Datagrams::open(&rig.client, &rig.server, 0, IPV4.socket(SERVER, 7))?;
    let mut capture = weir.command("capture udp").stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut out, mut bytes) = (capture.stdout.take().context("no pipe")?, vec![0]);
    out.read_exact(&mut bytes)?;
    let [near, far] = flow.ends();
    // Fewer at a time than a socket holds.
    (0..SENT / 50).try_for_each(|_| deliver(near, far, &[0; 1400], 50))?;
    let (mut census, mut piece) = (Census::default(), vec![0; 1 << 16]);
    while census.packets + census.lost() < SENT as u64 {
        let length = out.read(&mut piece)?;
        assert!(length > 0, "the capture has ended");
        bytes.extend(&piece[..length]);
        bytes.drain(..census.count(&bytes));
    }
    assert!(census.lost() > 0 && census.packets + census.lost() == SENT as u64);
    weir.stop()?;
    assert!(capture.wait()?.success());
    Ok(())
}
