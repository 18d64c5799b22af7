//! Which link a rule's connections take, and that their packets stay in order when they move.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::UdpSocket;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use weir_lab::traffic::{Conversation, Datagrams, WORDS, expect, udp_socket, wait_for_ping};
use weir_lab::wan::{Kind, Side, Version, Wan, client_address, server_address};
use weir_lab::{needs_root, wait_until};
use weir_wire::numbers::ip::UDP;

use crate::exits::Exits;
use crate::rig::{Rig, WEIR};
use crate::tier::Tier;

/// The servers' ports, each with a rule of its own.
const BY_DEFAULT: u16 = 5000;
const SECOND_FIRST: u16 = 5001;
const BALANCED: u16 = 5002;
const SECOND_ONLY: u16 = 5003;
/// Fixed, so that the hash gives the same shares every time.
const CLIENT_PORTS: std::ops::Range<u16> = 20_000..20_100;

#[test]
fn each_rule_has_its_own_choice() -> Result<()> {
    needs_root!();
    let rig = Rig::start(&[Kind::Tunnel, Kind::Direct], |policy| {
        let rule = |port, handoff| format!("{{ service: udp/{port}, wan: {handoff}, action: allow }}");
        policy
            .key("damping", "false")
            .link_key(1, "weight", "3")
            .link_key(2, "bfd", "100ms")
            .rule(&rule(SECOND_FIRST, "{ priority: [link2, link1] }"))
            .rule(&rule(BALANCED, "balance"))
            .rule(&rule(SECOND_ONLY, "{ priority: [link2] }"))
    })?;
    let (exits, mut clients) = (Exits::open(&rig)?, Vec::new());
    for version in Version::BOTH {
        for port in CLIENT_PORTS {
            clients.push((udp_socket(&rig.client, client_address(1, version), port)?, server_address(version)));
        }
    }
    // The link that each of so many clients takes.
    let links = |port, count| {
        let server = udp_socket(&rig.server, [0u8; 16], port)?;
        for (client, address) in clients.iter().step_by(clients.len() / count) {
            client.send_to(WORDS, (*address, port))?;
            expect(&server, 0, WORDS)?;
        }
        let sent = [1, 2].into_iter().flat_map(|link| exits.take(link).into_iter().map(move |tuple| (tuple, link)));
        let own =
            sent.filter(|(it, _)| (it.protocol, it.dst_port) == (UDP, port) && CLIENT_PORTS.contains(&it.src_port));
        let taken: BTreeMap<_, _> = own.map(|(tuple, link)| ((tuple.v6, tuple.src_port), link)).collect();
        ensure!(taken.len() == count, "only {} of {count} were seen", taken.len());
        Ok(taken.into_values().collect::<Vec<u8>>())
    };
    let all = clients.len();
    let takes = |port, link| links(port, 4).is_ok_and(|links| links == [link; 4]);
    wait_for_ping(&rig.client, server_address(Version::V4))?;
    wait_until("both links are in use", || takes(BY_DEFAULT, 1) && takes(SECOND_FIRST, 2))?;
    assert_eq!(links(SECOND_ONLY, 4)?, [2; 4]);
    let listed = rig.weir.text(&format!("connections --port {SECOND_ONLY}"))?;
    assert!(listed.matches("link link2").count() == 4 && !listed.contains("label"), "{listed}");
    let balanced = links(BALANCED, all)?;
    let second = balanced.iter().filter(|&&link| link == 2).count();
    assert!((all / 6..all / 3).contains(&second), "the link with a quarter of the weight took {second} of {all}");

    rig.link(2).cut()?;
    rig.wait_for_link(2, "down")?;
    let stranded = udp_socket(&rig.client, client_address(1, Version::V4), 0)?;
    stranded.connect((server_address(Version::V4), SECOND_ONLY))?;
    let is_rejected = || stranded.send(WORDS).is_err_and(|error| error.kind() == ErrorKind::HostUnreachable);
    wait_until("a rule with no other link is rejected", is_rejected)?;
    assert_eq!((links(SECOND_FIRST, 4)?, links(BALANCED, all)?), (vec![1; 4], vec![1; all]));

    rig.link(2).restore()?;
    rig.wait_for_link(2, "up")?;
    wait_until("the rule has its link again", || takes(SECOND_FIRST, 2))?;
    assert_eq!((links(SECOND_ONLY, 4)?, links(BALANCED, all)?), (vec![2; 4], balanced));
    Ok(())
}

#[test]
fn nothing_overtakes_in_the_engine() -> Result<()> {
    needs_root!();
    nothing_overtakes(Tier::Engine, Version::V6)
}

#[test]
fn nothing_overtakes_in_the_kernel() -> Result<()> {
    needs_root!();
    nothing_overtakes(Tier::Kernel, Version::V4)
}

/// So many datagrams are under way at most. On the backup link they make a queue of 60 ms, which never overflows.
const WINDOW: u64 = 30;
const DATAGRAM: usize = 1000;
const BACKUP_SHAPER: &str = "tbf rate 4mbit burst 2000 limit 1000000";
const TICK: Duration = Duration::from_millis(5);
const PER_TICK: u64 = 10;

/// The far gateway is Linux. An engine there that waited for a processor could read its two links in either order.
fn nothing_overtakes(tier: Tier, version: Version) -> Result<()> {
    let wan = Wan::new(&[Kind::Direct, Kind::Direct])?;
    wan.route_with_linux(Side::Far)?;
    let weir = wan.start(WEIR, &wan.policy(Side::Branch).key("damping", "false"), tier.flag())?;
    let rig = Rig { weir, far_weir: None, wan };
    [1, 2].into_iter().try_for_each(|link| rig.wait_for_link(link, "up"))?;
    rig.middle.run(&format!("tc qdisc add dev {} root {BACKUP_SHAPER}", rig.link(2).port(Side::Far)))?;
    wait_for_ping(&rig.client, server_address(version))?;
    let flow = Datagrams::open(&rig.client, &rig.server, 0, (server_address(version), 0).into())?;
    flow.talk()?;
    let stream = Stream::default();
    let goes_by = |number| {
        let (link, some) = (rig.link(number), 2 * WINDOW);
        let wait = || {
            let enough = link.bytes_to(Side::Far)? + some * DATAGRAM as u64;
            wait_until("the link carries the stream", || link.bytes_to(Side::Far).is_ok_and(|bytes| bytes > enough))
        };
        // A gateway takes a moment to hand a connection that has moved to its kernel.
        let is_carried = || tier.carries(&rig.weir, WINDOW as usize / 2, wait).is_ok();
        wait()?;
        wait_until("the right tier carries it", is_carried)
    };
    let steps = || {
        goes_by(1)?;
        rig.link(1).cut()?;
        goes_by(2)?;
        let lost = stream.lost.load(Relaxed);
        wait_until("the backup link has a queue", || stream.under_way.load(Relaxed) > WINDOW / 2)?;
        rig.link(1).restore()?;
        goes_by(1)?;
        ensure!(stream.lost.load(Relaxed) == lost, "datagrams were lost on the return");
        Ok(())
    };
    thread::scope(|scope| {
        let running = scope.spawn(|| stream.run(flow.ends()));
        let outcome = steps();
        stream.is_over.store(true, Relaxed);
        running.join().map_err(|_| anyhow!("the stream has panicked"))?.and(outcome)
    })
}

/// Numbered datagrams.
#[derive(Default)]
struct Stream {
    under_way: AtomicU64,
    lost: AtomicU64,
    is_over: AtomicBool,
}

impl Stream {
    /// Fails if one arrives behind a later one.
    fn run(&self, [sender, receiver]: [&UdpSocket; 2]) -> Result<()> {
        receiver.set_nonblocking(true)?;
        let (mut sent, mut next, mut number, mut overtaken) = (0u64, 0, [0; 8], Vec::new());
        for tick in (0u64..).take_while(|_| !self.is_over.load(Relaxed)) {
            while receiver.recv(&mut number).is_ok() {
                match u64::from_be_bytes(number) {
                    late if late < next => overtaken.push((late, next - 1)),
                    number => {
                        self.lost.fetch_add(number - next, Relaxed);
                        next = number + 1;
                    }
                }
            }
            self.under_way.store(sent - next, Relaxed);
            // A window that was lost whole would never open.
            for _ in 0..WINDOW.saturating_sub(sent - next).clamp(u64::from(tick % 10 == 0), PER_TICK) {
                sender.send(&sent.to_be_bytes().repeat(DATAGRAM / 8))?;
                sent += 1;
            }
            thread::sleep(TICK);
        }
        ensure!(overtaken.is_empty(), "each first number came behind the second: {overtaken:?}");
        Ok(())
    }
}
