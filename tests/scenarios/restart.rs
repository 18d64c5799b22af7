//! Restarting the switch, or killing it, must neither break a transfer nor open the network.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::traffic::{Conversation, Datagrams, Session, udp_socket};
use weir_lab::{Weir, wait_until};

use crate::family::Family;
use crate::rig::{CLIENT, PUBLIC, Path, Rig, SERVER, alongside};
use crate::tier::Tier;

const ALLOWED: u16 = 5000;
const DENIED: u16 = 5001;
const PIECE: usize = 100_000;

on_both_tiers!(a_transfer_survives_and_a_probe_never_passes);

fn a_transfer_survives_and_a_probe_never_passes(family: Family, tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    // Without pickup in mid-stream, a connection that weir has forgotten is dead.
    let allowed = [format!("{},tcp_flags=+syn-ack", family.tcp), format!("{},tp_dst={ALLOWED}", family.udp)];
    let flows = rig.nat(family, &[&allowed[0], &allowed[1]])?;
    // With other workers, connections get other owners.
    let start = |workers: u8| rig.start(&flows, &format!("--state-dir state --workers {workers}"));
    let mut weir = start(1)?;
    let session = Session::open(&rig.client, &rig.server, family.socket(SERVER, 0))?;
    assert_eq!(session.source()?, family.address(PUBLIC));
    tier.settle(&weir, &session)?;
    // Too little for the kernel to take: only the state directory keeps this one.
    let quiet = Datagrams::open(&rig.client, &rig.server, 0, family.socket(SERVER, ALLOWED))?;
    let (transfer_before, quiet_before) = (mapping(&weir, "tcp")?, mapping(&weir, "udp")?);

    let (prober, target) =
        (udp_socket(&rig.client, family.address(CLIENT), 0)?, udp_socket(&rig.server, family.address(SERVER), DENIED)?);
    let (probes, pieces) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let probe = || {
        prober.send_to(b"x", family.socket(SERVER, DENIED))?;
        probes.fetch_add(1, Relaxed);
        Ok(())
    };
    let transfer = || session.copy(PIECE).map(|()| _ = pieces.fetch_add(1, Relaxed));
    let advances = |what: &str, count: &AtomicUsize| {
        let enough = count.load(Relaxed) + 10;
        wait_until(what, || count.load(Relaxed) >= enough)
    };
    let while_down = || {
        if tier == Tier::Kernel {
            rig.client.run("ip neighbour flush dev eth0")?;
            advances("the transfer goes on without a daemon", &pieces)?;
        }
        advances("more probes are sent", &probes)
    };
    let once_up = |weir: &Weir| {
        advances("the transfer goes on", &pieces)?;
        assert_eq!(mapping(weir, "tcp")?, transfer_before);
        wait_until("a probe is denied", || weir.ask("status").is_ok_and(|status| status["drops"]["no_rule"].is_u64()))
    };
    let restarts = || {
        once_up(&weir)?;
        assert!(weir.process.stop()?.success());
        while_down()?;
        weir = start(2)?;
        once_up(&weir)?;
        assert_eq!(mapping(&weir, "udp")?, quiet_before);
        quiet.talk()?;
        // Only what the kernel holds outlives a crash.
        if tier == Tier::Kernel {
            weir.process.crash()?;
            while_down()?;
            weir = start(3)?;
            once_up(&weir)?;
        }
        Ok(())
    };
    alongside(probe, || alongside(transfer, restarts))?;
    tier.settle(&weir, &session)?;
    session.close()?;

    Path::new(&rig.client, &rig.server)?.send(&[])?;
    target.set_nonblocking(true)?;
    assert_eq!(target.recv(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock), "a probe passed");
    Ok(())
}

fn mapping(weir: &Weir, protocol: &str) -> Result<Value> {
    let list = weir.ask(&format!("connections --proto {protocol}"))?;
    let connection = &list["connections"][0];
    assert!(connection["nat"].is_object() && list["connections"][1].is_null(), "{list}");
    Ok(json!([connection["src_port"], connection["nat"]]))
}
