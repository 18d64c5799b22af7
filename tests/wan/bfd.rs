//! BFD against BIRD, over IPv4 on one link and IPv6 on the other.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weir_lab::wan::{Kind, Link, Side, Version, Wan};
use weir_lab::{RawSocket, Weir, wait_until};
use weir_wire::build::{Draft, Mac};
use weir_wire::{Field, Headers};

use crate::rig::WEIR;

/// So many that no load on the machine ends a session.
const MISSES: u8 = 150;
const BFD_PORT: u16 = 3784;
const ADMIN_DOWN: u8 = 0;
const DOWN: u8 = 0x40;

/// The BFD packet in a frame.
fn control(frame: &[u8]) -> Option<&[u8]> {
    let Headers { key, layout } = Headers::of_bytes(frame);
    frame.get(layout.payload.into()..).filter(|_| key.get(Field::TpDst) == BFD_PORT.into())
}

fn wait_for_status(link: &Link, weir: &Weir, what: &str, condition: impl Fn(&Value) -> bool) -> Result<()> {
    wait_until(what, || link.status(weir).is_ok_and(|status| condition(&status)))
        .with_context(|| format!("the status is {:?}", link.status(weir)))
}

/// Each packet says that BIRD's session is down. Only the last is all that BIRD's own would be.
fn forge(wan: &Wan, weir: &Weir, link: &Link, version: Version) -> Result<()> {
    let from_bird = RawSocket::open(&wan.middle, &link.port(Side::Far))?;
    let to_weir = RawSocket::open(&wan.middle, &link.port(Side::Branch))?;
    let seen = from_bird.receive(|frame| control(frame).is_some())?;
    let (own, birds): (Mac, Mac) = (seen[..6].try_into()?, seen[6..12].try_into()?);
    let mut down = control(&seen).context("it is BFD")?.to_vec();
    down[1] = DOWN;
    let [address, gateway] = Side::BOTH.map(|side| link.address(side, version));
    let draft = |from| {
        let draft = Draft::udp(SocketAddr::new(from, 50_000), SocketAddr::new(address, BFD_PORT));
        draft.macs(birds, own).ttl(255).payload(&down)
    };
    let mut for_another = down.clone();
    for_another[8] ^= 0x55;
    let forgeries = [
        draft(gateway).ttl(254),
        draft(weir_lab::wan::server_address(version)),
        draft(gateway).macs([2, 0, 0, 0, 0, 9], own),
        draft(gateway).payload(&for_another),
    ];
    let before = link.status(weir)?;
    let refused = before["refused_bfd"].as_u64().context("it is a count")? + forgeries.len() as u64;
    forgeries.iter().try_for_each(|forgery| to_weir.send(&forgery.finish()))?;
    wait_for_status(link, weir, "the forgeries are counted", |status| status["refused_bfd"] == refused)?;
    let after = link.status(weir)?;
    assert_eq!((&after["state"], &after["failures"]), (&json!("up"), &before["failures"]));
    to_weir.send(&draft(gateway).finish())?;
    wait_for_status(link, weir, "a true packet is believed", |status| status["failures"] != before["failures"])
}

#[test]
fn sessions_with_bird_see_a_cut_and_ignore_forgeries() -> Result<()> {
    weir_lab::needs_root!();
    let wan = Wan::new(&[Kind::Direct, Kind::Direct])?;
    wan.route_with_linux(Side::Far)?;
    let links = [(wan.link(1), Version::V4), (wan.link(2), Version::V6)];
    let neighbours = links.map(|(link, version)| {
        let [weirs, own] = Side::BOTH.map(|side| link.address(side, version));
        format!("neighbor {weirs} dev \"{}\" local {own};", link.interface())
    });
    let timers = format!("interface \"wan*\" {{ interval 10 ms; multiplier {MISSES}; }};");
    let text = format!("router id 1; protocol device {{ }} protocol bfd {{ {timers} {} }}", neighbours.concat());
    let (file, socket) = (wan.far.write("bird.conf", text)?, wan.far.directory().join("bird.sock"));
    let bird = wan.far.switch.spawn(&format!("bird -f -c {} -s {}", file.display(), socket.display()))?;
    let wait_for_bird = |columns: &[&str]| {
        let ask =
            || wan.far.switch.run(&format!("birdc -s {} show bfd sessions", socket.display())).unwrap_or_default();
        let fits = |line: &&str| columns.iter().all(|column| line.split_whitespace().any(|word| word == *column));
        wait_until(&format!("BIRD's sessions are {columns:?}"), || ask().lines().filter(fits).count() == links.len())
            .with_context(|| ask() + &bird.output())
    };

    let [address, gateway] = Side::BOTH.map(|side| format!("\"{}\"", wan.link(2).address(side, Version::V6)));
    let policy = wan.policy(Side::Branch).key("bfd", &format!("{{ interval: 10ms, misses: {MISSES} }}"));
    let policy = policy.key("damping", "false").link_key(2, "address", &address).link_key(2, "gateway", &gateway);
    let mut weir = wan.start(WEIR, &policy.link_key(2, "subnet", ""), "")?;
    let wait_for_sessions = || {
        let session = json!({ "state": "up", "interval": 0.01, "detection": 1.5 });
        let is_up = |status: &Value| status["state"] == "up" && status["bfd"] == session && status["delay"].is_number();
        wan.links.iter().try_for_each(|link| wait_for_status(link, &weir, "the session is up", is_up))?;
        wait_for_bird(&["Up", "0.010", "1.500"])
    };
    wait_for_sessions()?;

    wan.links.iter().try_for_each(Link::cut)?;
    for link in &wan.links {
        wait_for_status(link, &weir, "the cut is seen", |status| status["cause"] == "silent")?;
    }
    wait_for_bird(&["Down"])?;
    wan.links.iter().try_for_each(Link::restore)?;
    wait_for_sessions()?;

    links.iter().try_for_each(|&(link, version)| forge(&wan, &weir, link, version))?;

    // A new cable, and so a new interface with another MAC address.
    wan.middle.run("ip link delete branch1")?;
    wait_for_status(wan.link(1), &weir, "the interface is missed", |status| status["cause"] == "no_carrier")?;
    let far_end = format!("name wan1 netns {}", wan.branch.switch.path());
    wan.middle.run(&format!("ip link add branch1 up master bridge1 type veth peer {far_end}"))?;
    wan.branch.switch.run("ip link set wan1 up")?;
    wait_for_sessions()?;

    let from_weir = RawSocket::open(&wan.middle, &wan.link(1).port(Side::Branch))?;
    weir.process.stop()?;
    from_weir.receive(|frame| control(frame).is_some_and(|packet| packet[1] == ADMIN_DOWN))?;
    wait_for_bird(&["Down"])
}
