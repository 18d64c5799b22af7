//! Only a datagram's first fragment has ports, and it need not come first.

use std::fs;
use std::net::UdpSocket;

use anyhow::{Context, Result};
use weir_lab::Weir;
use weir_lab::traffic::{Conversation, Datagrams, Ping, expect, udp_socket};
use weir_wire::build::Draft;
use weir_wire::fragment::split;
use weir_wire::numbers::ip::UDP;

use crate::family::Family;
use crate::rig::{CLIENT, PUBLIC, Path, Rig, SERVER, number, sources};
use crate::tier::Tier;

const CLIENT_PORT: u16 = 40_000;
const ALLOWED: u16 = 5000;
const DENIED: u16 = 5001;
const FRAGMENT: usize = 1400;

on_both_tiers!(in_order, reversed, a_ping_one_byte_too_long, held_fragments_are_bounded);

/// The client's kernel makes the fragments.
fn in_order(family: Family, tier: Tier) -> Result<()> {
    share_their_datagrams_fate(family, tier, |client, _, port, data| {
        client.send_to(data, family.socket(SERVER, port))?;
        Ok(Vec::new())
    })
}

fn reversed(family: Family, tier: Tier) -> Result<()> {
    share_their_datagrams_fate(family, tier, |_, path, port, data| {
        let datagram = Draft::udp(family.socket(CLIENT, CLIENT_PORT), family.socket(SERVER, port));
        Ok(split(&path.frame(datagram.id(port).payload(data)), FRAGMENT, port.into()).into_iter().rev().collect())
    })
}

/// `send` sends a datagram to a port, or returns the frames that do.
fn share_their_datagrams_fate(
    family: Family,
    tier: Tier,
    send: impl Fn(&UdpSocket, &Path, u16, &[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<()> {
    let rig = Rig::on(tier)?;
    let weir = start(&rig, family)?;
    let flow = Datagrams::open(&rig.client, &rig.server, CLIENT_PORT, family.socket(SERVER, ALLOWED))?;
    let [client, server] = flow.ends();
    let source = server.peer_addr()?;
    assert!(source.ip() == family.address(PUBLIC) && (20_000..21_000).contains(&source.port()));
    tier.settle(&weir, &flow)?;
    let path = Path::new(&rig.client, &rig.server)?;

    // Each later fragment begins with what looks like the ports of the allowed connection.
    let disguise = [CLIENT_PORT, ALLOWED].map(u16::to_be_bytes).as_flattened().repeat(1000);
    let arrived = path.send(&send(client, &path, DENIED, &disguise)?)?;
    assert!(sources(&arrived, UDP).is_empty(), "a fragment of the denied datagram passed");

    let data: Vec<u8> = (0..4000).map(|at| (at % 251) as u8).collect();
    let arrived = path.send(&send(client, &path, ALLOWED, &data)?)?;
    assert_eq!(sources(&arrived, UDP), [family.address(PUBLIC); 3]);
    expect(server, 0, &data)?;

    // The answer's fragments are translated back, and the client's kernel checks their sum.
    server.send(&data)?;
    expect(client, 0, &data)?;
    tier.settle(&weir, &flow)?;

    // A datagram in fragments may also open a connection.
    let newcomer = udp_socket(&rig.client, family.address(CLIENT), 0)?;
    path.send(&[])?;
    newcomer.send_to(&data, server.local_addr()?)?;
    assert_eq!(sources(&path.send(&[])?, UDP), [family.address(PUBLIC); 3]);
    Ok(())
}

fn a_ping_one_byte_too_long(family: Family, tier: Tier) -> Result<()> {
    let rig = Rig::on(tier)?;
    let weir = start(&rig, family)?;
    let ping = Ping::open(&rig.client, family.address(SERVER))?;
    // As its first packet, and once it has settled.
    for _ in 0..2 {
        ping.exchange(&[7; 1473])?;
        tier.settle(&weir, &ping)?;
    }
    Ok(())
}

fn held_fragments_are_bounded(family: Family, tier: Tier) -> Result<()> {
    const SOURCES: u16 = 50;
    const EACH: u16 = 2000;
    const BOUND: u64 = 16 << 20;
    let rig = Rig::on(tier)?;
    let weir = start(&rig, family)?;
    let path = Path::new(&rig.client, &rig.server)?;
    let fragments = |source, id: u16| {
        let datagram = Draft::udp(family.socket(source, 40_000), family.socket(SERVER, ALLOWED));
        split(&path.frame(datagram.id(id).payload(&[0; 2 * FRAGMENT])), FRAGMENT, id.into())
    };
    let before = resident_bytes(&weir)?;
    for source in 200..200 + SOURCES {
        let unfinished: Vec<_> = (0..EACH).map(|id| fragments(source, id).swap_remove(0)).collect();
        assert!(sources(&path.send(&unfinished)?, UDP).is_empty());
    }
    let grown = resident_bytes(&weir)?.saturating_sub(before);
    assert!(grown < 3 * BOUND, "140 MB of fragments took {grown} bytes");
    let drops = &weir.ask("status")?["drops"];
    let dropped = number(&drops["fragment_limit"])? + drops["fragment_timeout"].as_u64().unwrap_or(0);
    assert!((u64::from(SOURCES) * u64::from(EACH) - dropped) * FRAGMENT as u64 <= BOUND, "{drops}");

    assert_eq!(sources(&path.send(&fragments(CLIENT, 1))?, UDP), [family.address(PUBLIC); 3]);
    Ok(())
}

fn start(rig: &Rig, family: Family) -> Result<Weir> {
    rig.start(&rig.nat(family, &[&format!("{},tp_dst={ALLOWED}", family.udp), family.icmp])?, "")
}

fn resident_bytes(weir: &Weir) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", weir.process.id()))?;
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("no RssAnon")?;
    Ok(field.trim_end_matches("kB").trim().parse::<u64>()? << 10)
}
