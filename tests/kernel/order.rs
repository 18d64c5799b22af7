//! No datagram overtakes another as its connection goes to the kernel and back.

use std::io::Read;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use anyhow::{Result, ensure};
use weir_lab::{Weir, eventually, needs_root};

use crate::family::IPV4;
use crate::rig::Rig;
use crate::switch::{TWO_PORTS, start};
use crate::talk::Talk;
use crate::{VIRTUAL, add_virtual_address, firewall};

/// So many that some have their owner on another worker than their replies come to.
const CONNECTIONS: usize = 12;
const SENDERS: usize = 4;
const HAND_OVERS: u8 = 5;
/// Datagrams of one connection that a sender which does not flood has under way.
const BURST: u64 = 16;

/// Each TTL is another route, so a reload takes every connection back and hands it over again.
fn flows(ttl: u8) -> String {
    firewall(IPV4, "nat(dst=198.18.0.2)", ["2", &format!("mod_nw_ttl:{ttl},1")]) + "arp,actions=flood"
}

#[derive(Default)]
struct Progress {
    is_over: AtomicBool,
    sent: AtomicU64,
}

/// The server sends numbers on each connection. In a flood it waits for none of them, and some may be lost.
fn stream(talks: &[Talk], floods: bool, progress: &Progress) -> Result<()> {
    let (mut next, mut expected) = (0, vec![0; talks.len()]);
    talks.iter().try_for_each(|talk| talk.client.set_nonblocking(floods))?;
    while !progress.is_over.load(Relaxed) {
        for number in next..next + BURST {
            talks.iter().try_for_each(|talk| talk.server.send(&number.to_be_bytes()).map(drop))?;
        }
        next += BURST;
        progress.sent.fetch_add(BURST * talks.len() as u64, Relaxed);
        for (talk, expected) in talks.iter().zip(&mut expected) {
            let mut bytes = [0; 8];
            while *expected < next && (&talk.client).read(&mut bytes).is_ok() {
                let number = u64::from_be_bytes(bytes);
                ensure!(number == *expected || floods && number > *expected, "{number} came for {expected}");
                *expected = number + 1;
            }
            ensure!(floods || *expected == next, "{expected} was lost");
        }
    }
    Ok(())
}

fn wait_for_hand_over(weir: &Weir, sent: &AtomicU64) -> Result<()> {
    let read = || anyhow::Ok([sent.load(Relaxed), weir.count("/kernel/forwarded")?]);
    let mut before = read()?;
    eventually("the kernel forwards nearly all", || {
        let now = read()?;
        let [sent, forwarded] = [0, 1].map(|at| now[at] - before[at]);
        before = if sent > 5000 { now } else { before };
        Ok(sent > 5000 && forwarded * 100 > sent * 95)
    })
}

fn keeps_order(ports: &str, workers: usize, floods: bool) -> Result<()> {
    needs_root!();
    let rig = Rig::new()?;
    add_virtual_address(&rig, IPV4)?;
    let weir = start(&rig.lab, &flows(9), &format!("{ports} --workers {workers}"))?;
    let talks = (0..CONNECTIONS).map(|_| Talk::udp(&rig, IPV4.address(VIRTUAL))).collect::<Result<Vec<_>>>()?;
    // A host that is still waiting for ARP reorders its own datagrams.
    talks[0].exchange(1)?;
    let progress = &Progress::default();
    let hand_over = |ttl| {
        rig.lab.write("test.flows", flows(ttl))?;
        weir.ask("reload")?;
        wait_for_hand_over(&weir, &progress.sent)
    };
    thread::scope(|scope| {
        // Together they send more than a worker can take.
        let shares = talks.chunks(CONNECTIONS / SENDERS);
        let senders: Vec<_> = shares.map(|talks| scope.spawn(move || stream(talks, floods, progress))).collect();
        let outcome = (10..10 + HAND_OVERS).try_for_each(hand_over);
        progress.is_over.store(true, Relaxed);
        senders.into_iter().try_for_each(|sender| sender.join().unwrap()).and(outcome)
    })
}

#[test]
fn one_worker_loses_and_reorders_nothing() -> Result<()> {
    keeps_order(TWO_PORTS, 1, false)
}

#[test]
fn several_workers_lose_and_reorder_nothing() -> Result<()> {
    keeps_order(TWO_PORTS, 3, false)
}

#[test]
fn xdp_ports_lose_and_reorder_nothing() -> Result<()> {
    keeps_order("--port 1=xdp:p1 --port 2=xdp:p2", 2, false)
}

#[test]
fn a_flood_goes_over_in_order_from_one_worker() -> Result<()> {
    keeps_order(TWO_PORTS, 1, true)
}

#[test]
fn a_flood_goes_over_in_order_from_several_workers() -> Result<()> {
    keeps_order(TWO_PORTS, 3, true)
}

#[test]
fn a_flood_goes_over_in_order_from_xdp_ports() -> Result<()> {
    keeps_order("--port 1=xdp:p1 --port 2=xdp:p2", 2, true)
}
