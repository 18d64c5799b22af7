//! The time that a running switch takes to read, test, compile and put into force a large policy, under traffic.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use weir_lab::traffic::Datagrams;
use weir_lab::{Lab, Weir, wait_until};

use super::load::timed;
use crate::report::{Figure, Series, Target};
use crate::rig::{Rig, join};
use crate::workloads::campus::Campus;

const HOSTS: usize = 5_000;
const RULES: usize = 10_000;
const PORT: u16 = 30_000;
const DATAGRAMS_PER_SECOND: f64 = 10_000.0;

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    let (lab, peer, mut campus) = (Lab::new()?, Lab::new()?, Campus::generate(HOSTS, RULES));
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    let ruleset = peer.write("rules", campus.nftables())?;
    lab.write("weir.yaml", campus.policy(PORT))?;
    // Without the kernel path, every datagram depends on the tables that are being replaced.
    let weir = Weir::start(&lab, &rig.weir.path, "weir.yaml --no-offload")?;
    let datagrams = Datagrams::open(&client, &server, 0, (server.ipv4, PORT).into())?;
    let [sender, receiver] = datagrams.ends();
    socket2::SockRef::from(receiver).set_recv_buffer_size(8 << 20)?;

    let [ours, theirs] = rig.interleave([
        &mut || {
            campus.revise();
            lab.write("weir.yaml", campus.policy(PORT))?;
            without_loss(sender, receiver, || timed(|| weir.ask("reload").map(drop)))
        },
        &mut || timed(|| peer.switch.run(&format!("nft --file {}", ruleset.display())).map(drop)),
    ])?;
    let flows = weir.ask("reload")?["rules"].as_u64();
    ensure!(flows > Some((RULES + HOSTS) as u64), "weir has only {flows:?} flows");
    let title = format!("Reloading {RULES} rules over {HOSTS} hosts, with no loss");
    Ok(vec![Figure::new(title, "s", ours, Series::new("`nft --file`, with sets", theirs), Target::AtMost(1.0))])
}

/// Sends at a steady rate for as long as `work` takes, and fails unless all arrives.
fn without_loss(sender: &UdpSocket, receiver: &UdpSocket, work: impl FnOnce() -> Result<f64>) -> Result<f64> {
    let (is_done, sent, received) = (AtomicBool::new(false), AtomicU64::new(0), AtomicU64::new(0));
    receiver.set_nonblocking(true)?;
    let drain = || std::iter::from_fn(|| receiver.recv(&mut [0]).ok()).for_each(|_| _ = received.fetch_add(1, Relaxed));
    let send = || -> Result<()> {
        let began = Instant::now();
        while !is_done.load(Relaxed) {
            while (sent.load(Relaxed) as f64) < began.elapsed().as_secs_f64() * DATAGRAMS_PER_SECOND {
                sender.send(&[0; 64])?;
                sent.fetch_add(1, Relaxed);
                drain();
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    };
    let figure = thread::scope(|scope| {
        let sending = scope.spawn(send);
        let figure = work();
        is_done.store(true, Relaxed);
        join(sending).and(figure)
    })?;
    let has_all = || {
        drain();
        received.load(Relaxed) == sent.load(Relaxed)
    };
    wait_until("every datagram has arrived", has_all).with_context(|| format!("{received:?} of {sent:?} arrived"))?;
    Ok(figure)
}
