//! What a fuzzer calls. It takes any bytes, and panics only on a bug.

use std::net::SocketAddr;
use std::sync::Arc;

use weir_wire::build::Draft;
use weir_wire::{Detour, Meta};

use super::course::{MILLISECOND, SECOND};
use super::{Destination, Outbox, Peer, Setup, Steering};
use crate::{Body, Catalog, Chain, Field, Function, Graph, Instance, Profile, Server};

const EXIT: u32 = 2;
const HOP: u32 = 3;
const TRUNK: u32 = 4;
const FUNCTIONS: u32 = 10;

/// Two servers with a chain between them, and damage to all that passes between them and out of their functions.
///
/// Each step is four bytes: what to do, the place of a byte, the bits to flip in it, and the time to let pass.
pub fn hops(bytes: &[u8]) {
    let (mut out, mut now) = (Outbox::default(), 0);
    let mut switches = [0, 1].map(|here| {
        let mut steering = Steering::new(here as u64);
        steering.configure(setup(here), now, &mut out);
        (FUNCTIONS..FUNCTIONS + 8).for_each(|port| steering.set_link(port, true, now, &mut out));
        steering
    });
    let mut sent: Vec<(usize, u32, Vec<u8>)> = Vec::new();
    for &[what, at, bits, wait] in bytes.as_chunks().0 {
        out.clear_frames();
        now += u64::from(wait % 8) * MILLISECOND;
        let (mut here, mut meta) = (usize::from(what >> 3 & 1), Meta { time: now, ..Meta::default() });
        if what % 8 == 0 {
            let [client, server] = [at % 4, 9].map(|host| SocketAddr::from(([10, 0, 0, host], 1000)));
            let (frame, exit) =
                (Draft::udp(client, server).payload(&[bits]).finish(), [EXIT, TRUNK][usize::from(at >> 7)]);
            switches[here].enter(&frame, &Meta { detour: Detour::new(1, what > 127), ..meta }, exit, &mut out);
        } else if !sent.is_empty() {
            let which = usize::from(what >> 4) % sent.len();
            let mut frame;
            (here, meta.in_port, frame) = if what % 8 == 1 { sent[which].clone() } else { sent.remove(which) };
            match frame.get_mut(usize::from(at)) {
                Some(byte) if what % 8 <= 2 => *byte ^= bits,
                Some(_) if what % 8 == 3 && bits == 0 => frame.truncate(at.into()),
                _ => {}
            }
            switches[here].receive(&frame, &meta, &mut out);
        }
        switches[here].advance(now, &mut out);
        for (to, frame, meta) in out.frames() {
            match to {
                Destination::Port(HOP) => sent.push((1 - here, HOP, frame.to_vec())),
                Destination::Port(port @ FUNCTIONS..18) => sent.push((here, port ^ 1, frame.to_vec())),
                Destination::Port(port) => assert_eq!(port, EXIT),
                Destination::Engine => assert!([EXIT, TRUNK].contains(&meta.in_port) && meta.passed.chain() == 1),
            }
        }
    }
    for switch in &mut switches {
        (1..=4).for_each(|round| switch.advance(now + round * 10 * SECOND, &mut out));
        assert_eq!((switch.journeys.count(), switch.versions.used, switch.charged.0), (0, 0, 0));
    }
}

/// A NAT beside a firewall on the other server, then a tunnel there, and a monitor back here.
fn setup(here: usize) -> Setup {
    let profiles = [
        Profile { writes: Field::IpSrc.into(), ..Profile::default() },
        Profile { drops: true, ..Profile::default() },
        Profile { opaque: true, ..Profile::default() },
        Profile::default(),
    ];
    let function = |(at, (profile, server)): (usize, _)| {
        let interfaces = [0, 1].map(|side| (FUNCTIONS as usize + 2 * at + side).to_string());
        let body = Body::Outside(vec![Instance { interfaces, server: Some(server), ..Instance::default() }]);
        Function { name: at.to_string().into(), profile, body, ..Function::default() }
    };
    let catalog = Catalog {
        functions: profiles.into_iter().zip([0, 1, 1, 0]).enumerate().map(function).collect(),
        chains: vec![Chain { id: 1, functions: vec![0, 1, 2, 3], ..Chain::default() }],
        servers: ["east", "west"].map(|name| Server { name: name.into(), ..Server::default() }).into(),
    };
    Setup {
        catalog: Arc::new(catalog),
        graphs: vec![[vec![0, 0, 0b11, 0b100], vec![0, 1, 0b10, 0b10]].map(|after| Graph { after })],
        ports: (FUNCTIONS..FUNCTIONS + 8).map(|port| (port.to_string(), port)).collect(),
        here: Some(here),
        peers: vec![Peer { server: 1 - here, hop: HOP, trunk: Some(TRUNK) }],
    }
}
