//! Only a datagram's first fragment has ports, and it need not come first.

use std::fs;

use anyhow::{Context, Result};
use weir_lab::{PATIENCE, Weir};
use weir_wire::build::Draft;
use weir_wire::fragment::split;
use weir_wire::numbers::ip::UDP;

use crate::family::Family;
use crate::rig::{CLIENT, PUBLIC, Path, Rig, SERVER, number, sources};
use weir_lab::traffic::udp_socket;

const ALLOWED: u16 = 5000;
const DENIED: u16 = 5001;
const FRAGMENT: usize = 1400;

for_both_families!(in_order, reversed, a_ping_one_byte_too_long, held_fragments_are_bounded);

/// The client's kernel makes the fragments.
fn in_order(family: Family) -> Result<()> {
    share_their_datagrams_fate(family, |rig, _, port, data| {
        udp_socket(&rig.client, family.address(CLIENT), 0)?.send_to(data, family.socket(SERVER, port))?;
        Ok(Vec::new())
    })
}

fn reversed(family: Family) -> Result<()> {
    share_their_datagrams_fate(family, |_, path, port, data| {
        let datagram = Draft::udp(family.socket(CLIENT, 40_000), family.socket(SERVER, port)).id(port).payload(data);
        Ok(split(&path.frame(datagram), FRAGMENT, port.into()).into_iter().rev().collect())
    })
}

/// `send` sends a datagram to a port, or returns the frames that do.
fn share_their_datagrams_fate(
    family: Family,
    send: impl Fn(&Rig, &Path, u16, &[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<()> {
    let rig = Rig::new()?;
    let _weir = start(&rig, family)?;
    // So that no fragment waits in the client for the server's MAC address.
    rig.client.run(&format!("ip neighbour add {} lladdr 02:00:00:00:00:02 dev eth0", family.address(SERVER)))?;
    let path = Path::new(&rig.client, &rig.server)?;
    let server = udp_socket(&rig.server, family.address(SERVER), ALLOWED)?;
    let data: Vec<u8> = (0..4000).map(|at| (at % 251) as u8).collect();

    let arrived = path.send(&send(&rig, &path, DENIED, &data)?)?;
    assert!(sources(&arrived, UDP).is_empty(), "a fragment of the denied datagram passed");

    let arrived = path.send(&send(&rig, &path, ALLOWED, &data)?)?;
    assert_eq!(sources(&arrived, UDP), [family.address(PUBLIC); 3]);
    let mut buffer = [0; 5000];
    let (length, source) = server.recv_from(&mut buffer)?;
    assert_eq!((&buffer[..length], source.ip()), (&data[..], family.address(PUBLIC)));
    assert!((20_000..21_000).contains(&source.port()));

    // The answer's fragments are translated back, and the client's kernel checks their sum.
    let client = udp_socket(&rig.client, family.address(CLIENT), 0)?;
    client.send_to(b"?", family.socket(SERVER, ALLOWED))?;
    server.send_to(&data, server.recv_from(&mut buffer)?.1)?;
    let length = client.recv(&mut buffer)?;
    assert_eq!(buffer[..length], data);
    Ok(())
}

fn a_ping_one_byte_too_long(family: Family) -> Result<()> {
    let rig = Rig::new()?;
    let _weir = start(&rig, family)?;
    let (server, seconds) = (family.address(SERVER), PATIENCE.as_secs());
    let output = rig.client.run(&format!("ping -n -c 1 -W {seconds} -M dont -s 1473 {server}"))?;
    assert!(output.contains("1481 bytes from") && !output.contains("wrong data"), "{output}");
    Ok(())
}

fn held_fragments_are_bounded(family: Family) -> Result<()> {
    const SOURCES: u16 = 50;
    const EACH: u16 = 2000;
    const BOUND: u64 = 16 << 20;
    let rig = Rig::new()?;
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
    rig.start_nat(family, &[&format!("{},tp_dst={ALLOWED}", family.udp), family.icmp], "")
}

fn resident_bytes(weir: &Weir) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", weir.process.id()))?;
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("no RssAnon")?;
    Ok(field.trim_end_matches("kB").trim().parse::<u64>()? << 10)
}
