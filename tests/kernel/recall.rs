//! What keeps a connection in the engine, or brings it back.

use std::io::Write;

use anyhow::Result;
use weir_lab::traffic::{udp_socket, wait_for_ping};
use weir_lab::{RawSocket, eventually, needs_root};
use weir_wire::build::Draft;
use weir_wire::numbers::ip;

use crate::family::IPV4;
use crate::rig::{Path, Rig, SERVER, sources};
use crate::switch::wait_for_status;
use crate::talk::{Talk, address_of, has_heard};
use crate::{bears_a_trace, firewall, terminate};

/// Host 301 has an idle connection in the kernel, and then sends `offence`. Host 302 has one too.
fn loses_its_connections(detector: &str, offence: impl Fn(u16) -> u16) -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    let weir = rig.start(&format!("udp,actions={detector},2"), "")?;
    let path = Path::new(&rig.client, &rig.server)?;
    let datagram = |host, port| path.frame(Draft::udp(IPV4.socket(host, 9), IPV4.socket(400, port)));
    let all = [datagram(301, 1), datagram(301, 2), datagram(302, 1)];
    eventually("the kernel forwards all three", || {
        let before = weir.count("/kernel/forwarded")?;
        path.send(&all)?;
        Ok(weir.count("/kernel/forwarded")? == before + 3)
    })?;
    path.send(&(0..4000).map(|at| datagram(301, offence(at))).collect::<Vec<_>>())?;
    eventually("only the other host has a connection in the kernel", || {
        let held = crate::connections(&weir)?.into_iter().filter(|one| one["offloaded"] == true);
        Ok(held.map(|one| one["src_ip"].clone()).eq([IPV4.address(302).to_string()]))
    })?;
    assert_eq!(sources(&path.send(&all)?, ip::UDP), [IPV4.address(302)]);
    assert_ne!(weir.count("/alerts")?, 0);
    Ok(())
}

#[test]
fn a_flood_that_only_the_kernel_sees_trips_its_detector() -> Result<()> {
    loses_its_connections("sec_dos(pps=50,time=60,by=src,policy=discard)", |_| 2)
}

#[test]
fn a_scanner_loses_the_connections_that_it_had() -> Result<()> {
    loses_its_connections("sec_vscan(ports=100,time=60,by=src,policy=discard)", |at| at + 10)
}

fn inspection_goes_on(parameters: &str) -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    rig.lab.write("words", "attack")?;
    let flows = firewall(IPV4, "nat", [&format!("sec_dpi(patterns=words,policy=discard{parameters}),2"), "1"]);
    let weir = rig.start(&flows, "--state-dir state")?;
    let [innocent, guilty] = [Talk::tcp(&rig, IPV4.address(SERVER))?, Talk::tcp(&rig, IPV4.address(SERVER))?];
    innocent.transfer()?;
    guilty.exchange(100)?;
    assert_eq!(weir.count("/kernel/forwarded")?, 0);
    // The first part passes, so what is sent again after the restart is harmless by itself.
    (&guilty.client).write_all(b"att")?;
    eventually("the first part has arrived", || has_heard(&guilty.server))?;
    (&guilty.client).write_all(b"ack")?;
    wait_for_status(&weir, "/alerts", 1)?;
    terminate(weir)?;

    let weir = rig.start(&flows, "--state-dir state")?;
    innocent.transfer()?;
    // Its acknowledgement of this is blocked too, so the test need not wait for a retransmission.
    (&guilty.server).write_all(b"?")?;
    eventually("it is blocked again", || Ok(weir.count("/drops/sec_dpi")? > 1))?;
    assert!(!has_heard(&guilty.server)?);
    (&innocent.client).write_all(b"attack")?;
    wait_for_status(&weir, "/alerts", 1)
}

#[test]
fn inspected_connections_stay_in_the_engine_and_keep_their_verdicts() -> Result<()> {
    inspection_goes_on("")
}

#[test]
fn a_condemned_connection_is_not_picked_up_afresh_after_a_restart() -> Result<()> {
    inspection_goes_on(",midstream=1")
}

#[test]
fn a_connection_follows_a_station_that_moves() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    let elsewhere = rig.lab.host(3)?;
    let run = || crate::switch::start(&rig.lab, "actions=normal", "--port 1=p1 --port 2=p2 --port 3=p3 --workers 2");
    let weir = run()?;
    let talk = Talk::udp_at(&rig, IPV4.socket(SERVER, 9))?;
    talk.settle(&weir)?;

    // The old link stays up, so only the MAC table can tell.
    rig.server.sysctl("net.ipv6.conf.eth0.disable_ipv6", "1")?;
    rig.server.run("ip address flush dev eth0")?;
    elsewhere.run("ip link set eth0 address 02:00:00:00:00:02")?;
    elsewhere.run("ip address add 198.18.0.2/24 dev eth0")?;
    let talk = Talk { server: udp_socket(&elsewhere, rig.server.ipv4, 9)?.into(), ..talk };
    talk.server.connect(&address_of(talk.client.local_addr()).into())?;
    wait_for_ping(&elsewhere, rig.client.ipv4)?;
    eventually("datagrams arrive at the new port", || talk.client.send(b"?").map(|_| has_heard(&talk.server))?)?;
    talk.settle(&weir)?;

    // A new daemon has an empty MAC table, and would flood.
    weir.process.crash()?;
    wait_for_status(&run()?, "/kernel/connections", 1)?;
    talk.exchange(1)
}

#[test]
fn nothing_passes_a_port_that_was_removed() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    let weir = rig.start(&firewall(IPV4, "nat", ["2", "1"]), "")?;
    let talk = Talk::udp(&rig, IPV4.address(SERVER))?;
    talk.settle(&weir)?;
    let listeners = [RawSocket::open(&rig.client, "eth0")?, RawSocket::open(&rig.server, "eth0")?];
    weir.ask("port del 2")?;
    assert!(!bears_a_trace(&rig.lab, "p2")?);
    talk.client.send(b"early")?;
    talk.server.send(b"early")?;
    wait_for_status(&weir, "/drops/no_such_port", 1)?;
    wait_for_status(&weir, "/kernel/connections", 0)?;

    weir.ask("port add 2=p2")?;
    talk.settle(&weir)?;
    for listener in listeners {
        assert!(listener.receive(|frame| frame.ends_with(b"early") || frame.ends_with(b"?"))?.ends_with(b"?"));
    }
    Ok(())
}
