//! What the ports do while no daemon runs, and how they are given back.

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::traffic::{pings, wait_for_ping};
use weir_lab::{RawSocket, Weir, eventually, needs_root};
use weir_wire::build::{Draft, arp, ethernet};

use crate::family::{Family, IPV4};
use crate::rig::{CLIENT, Rig, SERVER};
use crate::talk::Talk;
use crate::{bears_a_trace, firewall, terminate};

for_both_families!(held_connections_find_their_neighbours_and_all_else_drops);

const CANARY: &[u8] = b"canary";

fn held_connections_find_their_neighbours_and_all_else_drops(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    let stranger = rig.lab.host(3)?;
    let weir = rig.start(&firewall(family, "nat", ["2", "1"]), "--port 3=p3")?;
    let (held, young) = (Talk::udp(&rig, family.address(SERVER))?, Talk::udp(&rig, family.address(SERVER))?);
    held.settle(&weir)?;
    weir.process.crash()?;
    for host in [&rig.client, &rig.server] {
        host.run("ip neighbour flush dev eth0")?;
        held.exchange(2)?;
    }

    let [near, far, aside] = [&rig.client, &rig.server, &stranger].map(|host| RawSocket::open(host, "eth0"));
    let (near, far, aside) = (near?, far?, aside?);
    young.client.send(CANARY)?;
    let new = Draft::udp(family.socket(CLIENT, 1), family.socket(SERVER, 1)).payload(CANARY);
    near.send(&new.macs(rig.client.mac(), rig.server.mac()).finish())?;
    near.send(&ethernet(rig.client.mac(), rig.server.mac(), 0x88b5, CANARY))?;
    aside.send(&[&arp(1, (stranger.mac(), stranger.ipv4), ([0; 6], rig.server.ipv4)), CANARY].concat())?;
    held.client.send(b"last")?;
    assert!(far.receive(|frame| frame.ends_with(CANARY) || frame.ends_with(b"last"))?.ends_with(b"last"));
    Ok(())
}

fn fails_open(arguments: &str) -> Result<()> {
    needs_root!();
    let (rig, flows) = (Rig::new()?, firewall(IPV4, "nat", ["2", "1"]));
    let arguments = format!("--on-failure open --state-dir state {arguments}");
    let weir = rig.start(&flows, &arguments)?;
    let talk = Talk::tcp(&rig, IPV4.address(SERVER))?;
    assert!(!pings(&rig.server, rig.client.ipv4));
    terminate(weir)?;
    wait_for_ping(&rig.server, rig.client.ipv4)?;
    talk.transfer()?;

    let weir = rig.start(&flows, &arguments)?;
    assert!(!pings(&rig.server, rig.client.ipv4));
    talk.transfer()?;
    weir.process.crash()?;
    wait_for_ping(&rig.server, rig.client.ipv6)?;
    talk.transfer()?;

    rig.start(&flows, "")?.process.crash()?;
    assert!(!pings(&rig.server, rig.client.ipv4));
    Ok(())
}

#[test]
fn failing_open_passes_everything_only_while_no_daemon_runs() -> Result<()> {
    fails_open("")
}

#[test]
fn failing_open_needs_no_offload() -> Result<()> {
    fails_open("--no-offload")
}

fn is_clean(rig: &Rig) -> Result<bool> {
    let mut files = std::fs::read_dir(rig.lab.directory())?.flatten();
    let has_socket = files.any(|file| file.path().extension().is_some_and(|extension| extension == "sock"));
    Ok(!has_socket && !bears_a_trace(&rig.lab, "p1")? && !bears_a_trace(&rig.lab, "p2")?)
}

#[test]
fn an_ephemeral_switch_leaves_nothing_however_it_ends() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    let start = || -> Result<Weir> {
        let weir = rig.start(&firewall(IPV4, "nat", ["2", "1"]), "--ephemeral --workers 2")?;
        Talk::udp(&rig, IPV4.address(SERVER))?.settle(&weir)?;
        Ok(weir)
    };
    terminate(start()?)?;
    assert!(is_clean(&rig)?);
    for _ in 0..3 {
        // The second starts while the first is still being cleared away.
        start()?.process.crash()?;
        start()?.process.crash()?;
        eventually("nothing is left", || is_clean(&rig))?;
    }
    Ok(())
}

#[test]
fn stop_detaches_a_switch_that_runs_has_ended_or_has_crashed() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    for signal in [None, Some(libc::SIGTERM), Some(libc::SIGKILL)] {
        let mut weir = rig.start(&firewall(IPV4, "nat", ["2", "1"]), "--state-dir state")?;
        assert_eq!(crate::connections(&weir)?, [] as [Value; 0]);
        Talk::udp(&rig, IPV4.address(SERVER))?.settle(&weir)?;
        if let Some(signal) = signal {
            weir.process.signal(signal)?;
            weir.process.wait()?;
            assert!(rig.lab.is_attached("p1")?);
        }
        let stopped = weir.ask("stop --state-dir state")?;
        assert_eq!(stopped, json!({"was_running": signal.is_none(), "interfaces": ["p1", "p2"]}));
        assert!(is_clean(&rig)?);
        assert_eq!(weir.process.wait()?.success(), signal != Some(libc::SIGKILL));
        assert!(weir.text("stop")?.contains("has left nothing"));
    }
    Ok(())
}

#[test]
fn the_status_says_which_guarantees_hold() -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    for (arguments, on_failure, survives_crash, survives_restart, words) in [
        ("", "closed", true, false, "--state-dir would keep all"),
        ("--state-dir state", "closed", true, true, "the kernel's connections flow, and all else drops"),
        ("--state-dir state --no-offload", "closed", false, true, "after a crash, none"),
        ("--on-failure open", "open", true, false, "everything passes"),
        ("--state-dir state --ephemeral", "detached", false, false, "keeps no connection"),
    ] {
        let weir = rig.start("", arguments)?;
        let expected =
            json!({"on_failure": on_failure, "survives_crash": survives_crash, "survives_restart": survives_restart});
        assert_eq!(weir.ask("status")?["guarantees"], expected, "{arguments}");
        assert!(weir.text("status")?.contains(words), "{arguments}");
        terminate(weir)?;
    }
    Ok(())
}
