//! The slow twin: a plain loop over the functions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::net::SocketAddr;
use std::rc::Rc;

use fastrand::Rng;
use foldhash::quality::FixedState;
use proptest::prelude::*;
use weir_wire::numbers::{ip, tcp};
use weir_wire::{Detour, Ranges};

use super::model::{Model, SERVER, address_like, segment, udp};
use super::rig::{CLIENTS, Part, Rig, SERVERS, TRUNK, part};
use crate::Field::{self, *};
use crate::steer::Destination;
use crate::{Body, Fields, Graph, Profile, Scope, plan};

/// Those that model functions use.
const FIELDS: [Field; 11] = [EthSrc, EthDst, Vlan, IpSrc, IpDst, IpTtl, IpId, L4Src, L4Seq, L4Options, Payload];

/// For each side and connection that a function can tell apart, a hash of all that it has seen, in order.
type State = BTreeMap<(usize, u64), u64>;

fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

fn read(packet: &Model, fields: Fields) -> u64 {
    let tcp = packet.tcp.as_ref();
    let value = |field| match field {
        EthSrc => hash(packet.macs[0]),
        EthDst => hash(packet.macs[1]),
        Vlan => hash(packet.vlan),
        IpSrc => hash(packet.src.ip()),
        IpDst => hash(packet.dst.ip()),
        IpProto => hash(tcp.is_some()),
        IpTtl => hash(packet.ttl),
        IpId => hash(packet.id),
        L4Src => hash(packet.src.port()),
        L4Dst => hash(packet.dst.port()),
        L4Seq => hash(tcp.map(|tcp| tcp.seq)),
        L4Options => hash(tcp.map(|tcp| &tcp.options)),
        Payload => hash(&packet.payload),
        IpTos | IpOptions | L4Flags => 0,
    };
    fields.iter().fold(0, |all, field| hash((all, value(field))))
}

/// There are few values, so that a write often changes nothing, or undoes another. The low byte of a port stays.
fn write(packet: &mut Model, field: Field, value: u8, own: u8) {
    match (field, &mut packet.tcp) {
        (EthSrc, _) => packet.macs[0][4] = value,
        (EthDst, _) => packet.macs[1][4] = value,
        (Vlan, _) => packet.vlan = (value > 0).then_some(value.into()),
        (IpSrc, _) => packet.src.set_ip(address_like(packet.src, [198, 51, 100, own])),
        (IpDst, _) => packet.dst.set_ip(address_like(packet.dst, [203, 0, 113, own])),
        (IpTtl, _) => packet.ttl = 64 - value,
        (IpId, _) if packet.src.is_ipv4() => packet.id = value.into(),
        (L4Src, _) => packet.src.set_port(packet.src.port() ^ u16::from(own) << 8),
        (L4Seq, Some(tcp)) => tcp.seq = value.into(),
        (L4Options, Some(tcp)) => tcp.options = vec![1; 4 * usize::from(value)],
        (Payload, _) => packet.payload = vec![own; 7 * usize::from(value)],
        _ => {}
    }
}

fn random_profile(rng: &mut Rng) -> Profile {
    let mut some = |most| (0..rng.usize(..=most)).map(|_| FIELDS[rng.usize(..FIELDS.len())]).collect::<Fields>();
    let (mut reads, mut writes) = (some(2), some(2));
    if rng.u8(..8) == 0 {
        writes = Fields::of(&[IpSrc, L4Src]);
    }
    let stateful = rng.u8(..3) == 0;
    reads |= writes & L4Src.into() | if stateful && rng.bool() { Fields::TUPLE } else { Fields::NONE };
    let protocol = u128::from([ip::TCP, ip::UDP][rng.usize(..2)]) << 16;
    let scope = Scope { service: (rng.u8(..4) == 0).then(|| Ranges::one(protocol | 80)), ..Scope::default() };
    let (drops, opaque, delay) = (rng.u8(..3) == 0, rng.u8(..24) == 0, rng.u64(1..300_000));
    Profile { reads, writes, drops, stateful, opaque, scope, delay, ..Profile::default() }
}

/// Does all that its profile allows, as a hash of all that it may know decides.
fn model(profile: &Profile, number: u8) -> (Part, Rc<RefCell<State>>) {
    let (state, own) = (Rc::<RefCell<State>>::default(), profile.clone());
    let kept = state.clone();
    let act = move |side, mut packet: Model| {
        let protocol = u128::from(if packet.tcp.is_some() { ip::TCP } else { ip::UDP }) << 16;
        if own.scope.service.as_ref().is_some_and(|service| !service.contains(protocol | 80)) {
            return Some(packet);
        }
        let length = own.sees_length().then(|| packet.bytes().len() - if packet.src.is_ipv6() { 20 } else { 0 });
        let mut known = hash((number, read(&packet, own.looks_at()), length));
        if own.stateful && own.reads & Fields::TUPLE == Fields::TUPLE {
            let mut state = state.borrow_mut();
            let history = state.entry((side, read(&packet, Fields::TUPLE))).or_default();
            (*history, known) = (hash((*history, known)), hash((known, *history)));
        } else if own.stateful {
            // Connections are not in order among themselves, so this one only counts.
            *state.borrow_mut().entry((side, known)).or_default() += 1;
        }
        own.writes.iter().for_each(|field| write(&mut packet, field, (hash((known, field)) % 3) as u8, number + 1));
        (!own.drops || known % 4 != 0).then_some(packet)
    };
    (Part { delay: (0, profile.delay), ..part(profile.clone(), act) }, kept)
}

/// Many are alike, within a connection and between them.
fn random_packet(rng: &mut Rng) -> Model {
    let (client, payload) = (rng.u8(..5), ["", "a", "a", "a longer one"][rng.usize(..4)]);
    let packet = if client % 4 == 0 { segment(client, tcp::ACK, payload) } else { udp(client, payload) };
    let version = |own: SocketAddr, v4| match client {
        ..3 => own,
        _ => SocketAddr::new(address_like((std::net::Ipv6Addr::LOCALHOST, 0).into(), v4), own.port()),
    };
    Model {
        macs: udp(0, "").macs,
        src: version(packet.src, [10, 0, 0, client]),
        dst: version(packet.dst, SERVER),
        id: if client < 3 && rng.u8(..4) == 0 { rng.u16(..) } else { 0 },
        is_damaged: rng.u8(..30) == 0,
        ..packet
    }
}

/// The widest, or that with more edges, or the planner's.
fn random_graph(profiles: &[Profile], seed: u64) -> Graph {
    let (mut rng, widest) = (Rng::with_seed(seed), plan::widest(profiles));
    match rng.u8(..8) {
        0 if profiles.len() <= 4 => plan::plan(profiles, 0).graph,
        1 | 2 => {
            let more = |(at, after): (usize, &u32)| after | rng.u32(..) & rng.u32(..) & ((1 << at) - 1);
            Graph::reduced(widest.after.iter().enumerate().map(more).collect())
        }
        _ => widest,
    }
}

/// Returns whether any packet was merged.
fn compare(seed: u64, servers: usize) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let profiles: Vec<Profile> = (0..rng.usize(2..=6)).map(|_| random_profile(rng)).collect();
    let build = || -> (Vec<_>, Vec<_>) { profiles.iter().zip(0..).map(|(profile, at)| model(profile, at)).unzip() };
    let ((mut plain, plain_states), (mut parts, states)) = (build(), build());
    for part in &mut parts {
        part.servers = (0..rng.usize(1..=2)).map(|_| rng.usize(..servers)).collect();
        if part.function.profile.writes.is_empty() && rng.u8(..4) == 0 {
            part.function.body = Body::BuiltIn { ports: [0; 2] };
        }
    }
    let mut rig = Rig::with(parts, servers, seed);
    (0..servers).for_each(|server| rig.configure(server, rig.setup(server, |profiles| random_graph(profiles, seed))));
    rig.wait(1_000_000);

    // The clients are at the first server, and the servers at any.
    let ends = [0, rng.usize(..servers)];
    let mut expected = BTreeMap::<_, Vec<_>>::new();
    let connection = |side: usize, packet: &Model| (side, [packet.src, packet.dst][side].port() as u8);
    for _ in 0..40 {
        let (side, packet) = (usize::from(rng.u8(..3) == 0), random_packet(rng));
        // A server that first sees a connection's reply chooses instances, which its first request would then change.
        let port = packet.src.port() + if side == 1 && ends[1] != 0 { 8 } else { 0 };
        let packet = Model { src: SocketAddr::new(packet.src.ip(), port), ..packet };
        let packet = if side == 1 { packet.reversed() } else { packet };
        let exit = if ends[1] == 0 { [SERVERS, CLIENTS][side] } else { TRUNK + ends[1 - side] as u32 };
        rig.enter(ends[side], Detour::new(1, side == 1), &packet.bytes(), exit);
        rig.wait(rng.u64(1..100_000));

        let mut through = |bytes: Vec<u8>, at: usize| Some((plain[at].behaviour)(side, &bytes).pop()?.1);
        let mut order = (0..profiles.len()).map(|at| if side == 1 { profiles.len() - 1 - at } else { at });
        if let Some(bytes) = order.try_fold(packet.bytes(), &mut through) {
            expected.entry(connection(side, &packet)).or_default().push(bytes);
        }
    }

    let mut actual = BTreeMap::<_, Vec<_>>::new();
    for left in rig.settle() {
        let side = usize::from(left.to == Destination::Port(CLIENTS) || left.meta.passed.is_reverse());
        assert_eq!((left.server, left.to == Destination::Engine), (ends[1 - side], ends[1] != 0));
        actual.entry(connection(side, &Model::of(&left.bytes).unwrap())).or_default().push(left.bytes);
    }
    assert_eq!(rig.notices, []);
    for connection in actual.keys().chain(expected.keys()) {
        let [actual, expected] = [&actual, &expected].map(|all| all.get(connection).map_or(&[][..], Vec::as_slice));
        assert!(actual == expected, "the packets of {connection:?} differ, with seed {seed}");
    }
    assert!(states == plain_states, "the states differ, with seed {seed}");
    rig.switches.iter().any(|switch| switch.report().chains[0].counters.merged > 0)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, max_shrink_iters: 0, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn on_one_switch_the_plan_gives_what_the_sequence_does(seed: u64) {
        compare(seed, 1);
    }

    #[test]
    fn across_servers_the_plan_gives_what_the_sequence_does(seed: u64, servers in 2..=3usize) {
        compare(seed, servers);
    }
}

#[test]
fn most_random_chains_are_parallel() {
    assert!((0..10).filter(|&seed| compare(seed, 1)).count() > 5);
}
