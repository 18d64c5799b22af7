//! A new daemon that differs from the last, and the state file between them.

use std::fs;

use anyhow::Result;
use serde_json::json;
use weir_lab::frame::tuple_of;
use weir_lab::needs_root;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::ACK;

use crate::family::{IPV4, IPV6};
use crate::rig::{PUBLIC, Path, Rig, SERVER};
use crate::switch::start;
use crate::talk::{Talk, address_of};
use crate::{VIRTUAL, add_virtual_address, assert_printed, bears_a_trace, connections, firewall, terminate};

/// Three connections that weir saved, with their last packets moved to the year 2500 so that they never expire.
const FORMAT_1: &[u8] = include_bytes!("connections.format-1");

/// So many that every worker has some.
fn crowd(rig: &Rig, host: u16) -> Result<Vec<Talk>> {
    [Talk::tcp, Talk::udp].repeat(6).into_iter().map(|open| open(rig, IPV4.address(host))).collect()
}

fn exchange(talks: &[Talk]) -> Result<()> {
    talks.iter().try_for_each(|talk| talk.exchange(10))
}

#[test]
fn connections_outlive_crashes_with_other_workers_and_slots() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    add_virtual_address(&rig, IPV4)?;
    let flows = firewall(IPV4, "nat(dst=198.18.0.2)", ["2", "1"]);
    let mut weir = rig.start(&flows, "")?;
    let talks = crowd(&rig, VIRTUAL)?;
    for arguments in ["--workers 3", "--workers 2 --offload-slots 99", "--offload-slots 12", "--no-offload"] {
        talks.iter().try_for_each(|talk| talk.settle(&weir))?;
        weir.process.crash()?;
        talks[0].transfer()?;
        weir = rig.start(&flows, arguments)?;
        assert_printed(&weir, "adopted 12 connections from the kernel");
        talks[0].transfer()?;
    }
    exchange(&talks)
}

#[test]
fn a_label_outlives_a_crash_and_a_clean_restart() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    let flows = "ip,actions=load:9->reg6[],ct(zone=reg6[0..15],table=1)
        table=1,in_port=1,ip,ct_state=+trk+new,actions=ct(commit,zone=9,exec(move:in_port[]->ct_label[112..127])),2
        table=1,in_port=1,ip,ct_state=+trk+est,actions=2
        table=1,in_port=2,ip,ct_state=+trk+est,actions=output:ct_label[112..127]";
    let weir = rig.start(flows, "")?;
    let talk = Talk::tcp(&rig, IPV4.address(SERVER))?;
    talk.settle(&weir)?;
    weir.process.crash()?;
    let arguments = "--state-dir state --no-offload";
    terminate(rig.start(flows, arguments)?)?;
    let weir = rig.start(flows, arguments)?;
    assert_eq!(connections(&weir)?[0]["label"], format!("{:#x}", 1u128 << 112));
    talk.exchange(3)
}

#[test]
fn adopted_connections_keep_within_the_slots() -> Result<()> {
    needs_root!();
    let (rig, flows) = (Rig::new()?, firewall(IPV4, "nat", ["2", "1"]));
    let weir = rig.start(&flows, "--offload-slots 12")?;
    let talks = crowd(&rig, SERVER)?;
    talks.iter().try_for_each(|talk| talk.settle(&weir))?;
    weir.process.crash()?;
    let weir = rig.start(&flows, "--offload-slots 12 --workers 4")?;
    exchange(&talks)?;
    exchange(&crowd(&rig, SERVER)?)?;
    assert!(weir.count("/kernel/connections")? <= 12);
    Ok(())
}

#[test]
fn a_clean_restart_keeps_connections_that_cross_zones() -> Result<()> {
    needs_root!();
    let (rig, public) = (Rig::new()?, IPV4.address(PUBLIC));
    add_virtual_address(&rig, IPV4)?;
    rig.server.run(&format!("ip neighbour add {public} lladdr 02:00:00:00:00:01 dev eth0"))?;
    let flows = format!(
        "in_port=1,ip,actions=ct(commit,zone=1,nat(dst=198.18.0.2),table=1)
        table=1,ip,actions=ct(commit,zone=2,nat(src={public}:20000-20999),table=2)
        table=2,ip,actions=ct(commit,zone=3),2
        in_port=2,ip,actions=ct(zone=3,table=3)
        table=3,ip,ct_state=+trk+est,actions=ct(zone=2,nat,table=4)
        table=4,ip,ct_state=+trk+est,actions=ct(zone=1,nat,table=5)
        table=5,ip,ct_state=+trk+est,actions=1"
    );
    let mut weir = rig.start(&flows, "--state-dir state")?;
    let talks = crowd(&rig, VIRTUAL)?;
    for workers in [3, 3, 1] {
        terminate(weir)?;
        weir = rig.start(&flows, &format!("--state-dir state --workers {workers}"))?;
        assert_printed(&weir, "restored 36 connections");
        exchange(&talks)?;
    }
    Ok(())
}

#[test]
fn ports_may_be_renumbered_left_out_and_added_late() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    let (_third, _fourth) = (rig.lab.host(3)?, rig.lab.host(4)?);
    let weir = rig.start(&firewall(IPV4, "nat", ["2", "1"]), "--port 3=p3")?;
    weir.ask("port add 4=p4")?;
    let talk = Talk::tcp(&rig, IPV4.address(SERVER))?;
    talk.settle(&weir)?;
    weir.process.crash()?;

    let flows = format!("arp,actions=flood\n{}", firewall(IPV4, "nat", ["7", "1"]).replace("in_port=2", "in_port=7"));
    let weir = start(&rig.lab, &flows, "--port 1=p1 --port 7=p2")?;
    assert_printed(&weir, "p3 is no longer a port");
    assert_printed(&weir, "adopted port 4");
    assert!(!bears_a_trace(&rig.lab, "p3")?);
    talk.transfer()?;
    assert_eq!(weir.count("/kernel/connections")?, 1);
    weir.process.crash()?;

    // A start that fails takes nothing away.
    assert!(start(&rig.lab, &flows, "--port 1=p1 --port 9=missing --port 7=p2").is_err());
    talk.transfer()?;
    let weir = start(&rig.lab, &flows, "--port 1=p1")?;
    assert_eq!((weir.count("/kernel/connections")?, bears_a_trace(&rig.lab, "p2")?), (0, false));
    Ok(())
}

#[test]
fn balanced_connections_keep_their_backends() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    add_virtual_address(&rig, IPV4)?;
    rig.server.run("ip address add 198.18.0.3/24 dev eth0")?;
    let flows = |weight: u8| {
        let pool = format!("balance(backend=198.18.0.2:8080*{weight},backend=198.18.0.3:8080)");
        firewall(IPV4, &pool, ["2", "1"]).replace("ip,ct_state=+trk+new", "tcp,ct_state=+trk+new")
    };
    let open = |_| Talk::tcp_at(&rig, IPV4.socket(VIRTUAL, 8080));
    let is_on_two = |talk: &&Talk| address_of(talk.server.local_addr()).ip() == IPV4.address(SERVER);
    let weir = rig.start(&flows(1), "--state-dir state --workers 2")?;
    let mut talks = (0..32).map(open).collect::<Result<Vec<_>>>()?;
    talks.iter().try_for_each(|talk| talk.settle(&weir))?;
    let on_two = talks.iter().filter(is_on_two).count() as u64;
    assert!((1..32).contains(&on_two));
    weir.process.crash()?;
    exchange(&talks)?;

    let weir = rig.start(&flows(0), "--state-dir state --workers 3")?;
    assert_eq!(weir.count("/kernel/connections")?, 32);
    exchange(&talks)?;
    talks.extend((0..8).map(open).collect::<Result<Vec<_>>>()?);
    terminate(weir)?;
    let weir = rig.start(&flows(9), "--state-dir state")?;
    exchange(&talks)?;
    let open_on = |backend| weir.count(&format!("/pools/0/backends/{backend}/connections"));
    assert_eq!([open_on(0)?, open_on(1)?], [on_two, 40 - on_two]);
    Ok(())
}

fn put_state(rig: &Rig, contents: &[u8]) -> Result<()> {
    fs::create_dir_all(rig.lab.directory().join("state"))?;
    rig.lab.write("state/connections", contents).map(drop)
}

#[test]
fn a_state_file_of_format_1_can_be_read() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    put_state(&rig, FORMAT_1)?;
    let weir =
        rig.start("ip,actions=ct(zone=7,nat,table=1)\ntable=1,ip,ct_state=+trk+est,actions=1", "--state-dir state")?;
    let fields =
        ["proto", "src_ip", "src_port", "dest_port", "state", "zone", "mark", "pkts_toserver", "pkts_toclient"];
    let found: Vec<_> = connections(&weir)?.iter().map(|one| json!(fields.map(|field| &one[field]))).collect();
    let expected = [
        json!(["TCP", "198.18.1.1", 4000, 80, "established", 7, 5, 2, 1]),
        json!(["UDP", IPV6.address(257), 4001, 53, "established", 7, 5, 1, 1]),
        json!(["UDP", "198.18.1.1", 4002, 53, "opening", 7, 5, 1, 0]),
    ];
    assert_eq!(found, expected);

    let path = Path::new(&rig.server, &rig.client)?;
    let reply = |seq| Draft::tcp(IPV4.socket(258, 80), IPV4.socket(PUBLIC, 20000)).flags(ACK).seq(seq).ack(101);
    let arrived = path.send(&[path.frame(reply(900_000)), path.frame(reply(501))])?;
    let segments = arrived.iter().filter_map(|frame| tuple_of(frame)).filter(|tuple| tuple.src_port == 80);
    assert_eq!(segments.map(|to| (to.dst_ip(), to.dst_port)).collect::<Vec<_>>(), [(IPV4.address(257), 4000)]);
    Ok(())
}

#[test]
fn a_state_file_that_cannot_be_read_is_set_aside() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    let changed = |at: usize| [&FORMAT_1[..at], &[FORMAT_1[at] + 2], &FORMAT_1[at + 1..]].concat();
    for (contents, complaint, suffix) in [
        (changed(16), "it is in format 3, from a newer weir", ""),
        (changed(30), "it is damaged", ".1"),
        (FORMAT_1[..200].to_vec(), "it is damaged", ".2"),
        (Vec::new(), "it is damaged", ".3"),
    ] {
        put_state(&rig, &contents)?;
        let weir = rig.start("", "--state-dir state --no-offload")?;
        assert_printed(&weir, complaint);
        assert_eq!(fs::read(rig.lab.directory().join(format!("state/connections.unusable{suffix}")))?, contents);
        assert_eq!(weir.count("/connections/open")?, 0);
        terminate(weir)?;
    }
    Ok(())
}
