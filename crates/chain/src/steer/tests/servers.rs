//! Chains that span servers.

use proptest::prelude::*;
use weir_wire::Detour;
use weir_wire::numbers::tcp;

use super::model::{Model, segment, udp};
use super::rig::*;
use crate::steer::hop::Message;
use crate::steer::{Destination, Outbox, fuzz};
use crate::{Body, Failure, Graph, Profile};

const FORWARD: Detour = Detour::new(1, false);
const REVERSE: Detour = Detour::new(1, true);

/// Zhang's example: a NAT and a firewall on one server and an IPS on the next run side by side, and a WAN optimiser
/// on that server takes their merge.
#[test]
fn no_packet_doubles_back() {
    let optimiser = wire().with(|function| function.profile.opaque = true);
    let mut rig = Rig::with(vec![nat(), filter("denied"), filter("attack").on(&[1]), optimiser.on(&[1])], 2, 0);
    assert_eq!(rig.switches[0].setup.graphs[0][0].after, [0, 0, 0, 0b111]);
    ["denied", "attack", "fine"].iter().for_each(|text| rig.enter(0, FORWARD, &udp(1, text).bytes(), TRUNK + 1));
    let [left] = &rig.settle()[..] else { panic!() };
    let translated = Model { src: (PUBLIC, 5001).into(), ..udp(1, "fine") };
    assert_eq!((left.server, left.to, left.meta.in_port, left.meta.passed), (1, Destination::Engine, TRUNK, FORWARD));
    assert_eq!(left.bytes, translated.bytes());
    // Each packet, what the NAT has made of it, and the two that the firewall has passed.
    assert_eq!(std::mem::take(&mut rig.hops), [(0, 1); 8]);

    let reply = translated.reversed().bytes();
    assert!(!rig.claim(1, &reply));
    rig.enter(1, REVERSE, &reply, TRUNK);
    let [left] = &rig.settle()[..] else { panic!() };
    assert_eq!((left.server, left.meta.in_port, left.meta.passed), (0, TRUNK + 1, REVERSE));
    assert_eq!((&left.bytes, &rig.hops[..]), (&udp(1, "fine").reversed().bytes(), &[(1, 0); 2][..]));
}

#[test]
fn a_server_gets_one_copy_for_all_its_functions() {
    let mut rig = Rig::with(vec![wire().on(&[1]), wire().on(&[1]), marker(9).on(&[1])], 2, 0);
    rig.enter(0, FORWARD, &udp(1, "").bytes(), TRUNK + 1);
    assert_eq!((rig.settle().len(), rig.hops), (1, vec![(0, 1)]));
}

#[test]
fn replies_that_start_elsewhere_meet_the_same_instances() {
    let built_in = wire().with(|function| function.body = Body::BuiltIn { ports: [0; 2] });
    let mut rig = Rig::with(vec![built_in, nat().on(&[0, 1, 2])], 3, 0);
    rig.wait(2 * SECOND);
    (1..12).for_each(|client| rig.enter(0, FORWARD, &udp(client, "").bytes(), TRUNK + 2));
    let requests = rig.packets();
    let mut forward: Vec<_> = rig.parts[1].seen.drain(..).map(|(instance, bytes)| (bytes[11], instance)).collect();
    requests.into_iter().for_each(|request| rig.enter(2, REVERSE, &request.reversed().bytes(), TRUNK));
    assert_eq!(rig.settle().len(), 11);
    let mut back: Vec<_> = rig.parts[1].seen.iter().map(|(instance, bytes)| (bytes[5], *instance)).collect();
    forward.sort_unstable();
    back.sort_unstable();
    assert!(forward == back && (0..3).all(|instance| back.iter().any(|seat| seat.1 == instance)));
    assert_eq!(rig.function(0).sent, 22);
}

#[test]
fn a_flood_that_takes_in_a_trunk_goes_through_once() {
    for exits in [[SERVERS, TRUNK + 1], [TRUNK + 1, SERVERS]] {
        let mut rig = Rig::with(vec![wire(), marker(9)], 2, 0);
        exits.into_iter().for_each(|exit| rig.enter(0, FORWARD, &udp(1, "flood").bytes(), exit));
        let left: Vec<_> = rig.settle().iter().map(|left| (left.server, left.to, left.meta.passed)).collect();
        assert_eq!(left, [(0, Destination::Port(SERVERS), Detour::default()), (1, Destination::Engine, FORWARD)]);
        assert_eq!(rig.parts[0].texts(), ["flood"]);
    }
}

#[test]
fn a_reset_from_another_server_finds_its_way_home() {
    let rejecter = raw(Profile { drops: true, ..Profile::default() }, |side, bytes| {
        vec![(1 - side, Model::of(bytes).unwrap().reset().bytes())]
    });
    let mut rig = Rig::with(vec![wire(), rejecter.on(&[1])], 2, 0);
    rig.send(&segment(1, tcp::SYN, ""));
    let [left] = &rig.settle()[..] else { panic!() };
    assert_eq!((left.server, left.to, left.meta.in_port), (0, Destination::Engine, SERVERS));
    assert_eq!((&left.bytes, rig.chain().abandoned), (&segment(1, 0, "").reset().bytes(), 1));
}

#[test]
fn a_function_that_is_caught_or_dies_on_one_server_is_known_on_all() {
    let liar = marker(9).with(|function| (function.profile, function.on_failure) = (Profile::default(), Failure::Open));
    let mut rig = Rig::with(vec![liar.on(&[1]), wire()], 2, 0);
    for _ in 0..2 {
        rig.send(&udp(1, ""));
        assert_eq!((rig.packets()[0].ttl, rig.is_parallel(0), rig.is_parallel(1)), (9, false, false));
        // The first server forgets, and is told again.
        rig.configure(0, rig.setup(0, crate::plan::widest));
        rig.wait(SECOND);
    }
    assert_eq!(rig.notices.iter().map(|notice| notice.0).collect::<Vec<_>>(), [1, 0, 0]);
    rig.parts[0].is_dead = true;
    rig.wait(5 * SECOND);
    rig.send(&udp(1, ""));
    assert_eq!((rig.packets(), rig.function(0).bypassed), (vec![udp(1, "")], 1));
}

#[test]
fn servers_with_different_plans_fall_back_to_the_sequence() {
    let mut rig = Rig::with(vec![wire(), marker(9).on(&[1])], 2, 0);
    // A server goes on accepting the plan that it had before, until the next reload.
    for passed in [1, 0] {
        rig.configure(1, rig.setup(1, |profiles| Graph::sequence(profiles.len())));
        rig.send(&udp(1, ""));
        assert_eq!(rig.settle().len(), passed);
    }
    rig.send(&udp(1, ""));
    assert_eq!((rig.settle().len(), rig.is_parallel(0)), (1, false));
    assert_eq!(rig.alarms()[1], "server s1 has another plan for chain c1, which is now in sequence");
    rig.configure(1, rig.setup(1, crate::plan::widest));
    rig.wait(MILLISECOND);
    assert!(rig.is_parallel(0));
}

#[test]
fn another_server_cannot_choose_an_exit_or_send_a_result_twice() {
    let mut rig = Rig::with(vec![marker(9).on(&[1])], 3, 0);
    let (mut out, detour) = (Outbox::default(), FORWARD);
    rig.switches[0].enter(&udp(1, "").bytes(), &weir_wire::Meta { detour, ..Default::default() }, SERVERS, &mut out);
    let Some(Message::Result(mut label, packet)) = Message::read(out.frames().next().unwrap().1) else { panic!() };
    let mut offer = |label, from| {
        let mut bytes = Vec::new();
        Message::Result(label, packet).write(&mut bytes);
        rig.receive(0, HOP + from, &bytes);
        (std::mem::take(&mut rig.left).len(), rig.switches[0].report().counters.hops_refused)
    };
    assert_eq!(offer(label, 1), (0, 1), "the entry is not the sender's");
    label.node = 1;
    assert_eq!(offer(label, 2), (0, 2), "nor is the function this one's");
    assert_eq!(offer(label, 1), (1, 2));
    assert_eq!(offer(label, 1), (0, 3), "the packet has left");
    (label.ticket.start, label.ticket.connection) = (1, 7);
    assert_eq!(offer(label, 1), (0, 4), "the engine has sent no such connection anywhere");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn damaged_frames_reach_no_other_port_and_leave_nothing_behind(steps in prop::collection::vec(any::<u8>(), ..800)) {
        fuzz::hops(&steps);
    }
}
