//! Versions, roles, what each peer is told, and peers that are slow, silent or confused.

use std::sync::Arc;

use weir_engine::{Cause, Signature};
use weir_wire::Meta;

use super::*;

fn packet(cause: Cause, controller_id: u16, length: usize) -> weir_engine::PacketIn {
    let (meta, frame) = (Meta { in_port: 1, ..Meta::default() }, vec![7; length]);
    weir_engine::PacketIn {
        cause,
        controller_id,
        userdata: [9].into(),
        table: 3,
        cookie: 4,
        context: vec![],
        frame,
        meta,
    }
}

fn extension(heard: &Body) -> Extension {
    if let Body::Experimenter(message) = heard { message.extension().unwrap() } else { panic!("{heard:?}") }
}

#[test]
fn only_a_peer_that_offers_1_3_is_let_in() {
    let bitmap = |version, bits| vec![version, 0, 0, 16, 0, 0, 0, 0, 0, 1, 0, 8, 0, 0, 0, bits];
    let cases = [
        (vec![4, 0, 0, 8, 0, 0, 0, 0], None),
        (vec![6, 0, 0, 9, 0, 0, 0, 0, 1], None),
        (bitmap(6, 0x52), None),
        (vec![1, 0, 0, 8, 0, 0, 0, 0], Some((1, "the peer offers 1.0 "))),
        (bitmap(5, 0x22), Some((4, "the peer offers 1.0, 1.4 "))),
        (b"GET / HTTP/1.1\r\n".to_vec(), Some((4, "did not begin with an OpenFlow hello"))),
    ];
    for (hello, refusal) in cases {
        let mut rig = Rig::new();
        let peer = rig.agent.connect(PeerKind::Visitor, rig.now);
        rig.heard(peer);
        assert_eq!(rig.agent.receive(peer, &hello, rig.now, &mut rig.device), hello.len());
        let status = rig.agent.status(peer);
        assert_eq!((status.is_open, status.ending.is_some()), (refusal.is_none(), refusal.is_some()));
        if let Some(((version, words), ending)) = refusal.zip(status.ending) {
            assert!(ending.contains(words), "{ending}");
            assert_eq!(rig.agent.output(peer)[0], version);
            let error = ErrorMessage { code: code(HelloFailed::Incompatible), data: ending.into() };
            assert_eq!(rig.heard(peer), [Body::Error(error)]);
        }
    }
}

#[test]
fn malformed_messages_get_errors_and_only_a_broken_stream_is_ended() {
    let mut rig = Rig::new();
    let cases: [(&[u8], _); 6] = [
        (&[1, 5, 0, 8, 0, 0, 0, 0], BadRequest::BadVersion),
        (&[4, 30, 0, 8, 0, 0, 0, 0], BadRequest::BadType),
        (&[4, 14, 0, 8, 0, 0, 0, 0], BadRequest::BadLen),
        (&[4, 20, 0, 9, 0, 0, 0, 0, 0], BadRequest::BadLen),
        (&[4, 18, 0, 16, 0, 0, 0, 0, 0, 99, 0, 0, 0, 0, 0, 0], BadRequest::BadMultipart),
        (&[4, 20, 0, 7, 0, 0, 0, 0], BadRequest::BadLen),
    ];
    rig.agent.receive(rig.peer, &[4, 1, 0, 8, 0, 0, 0, 0], rig.now, &mut rig.device);
    for (request, error) in cases {
        assert_eq!(rig.agent.status(rig.peer).ending, None);
        assert_eq!(rig.agent.receive(rig.peer, &request[..7], rig.now, &mut rig.device), 0);
        rig.agent.receive(rig.peer, request, rig.now, &mut rig.device);
        assert_eq!(rig.heard(rig.peer), [Body::Error(ErrorMessage { code: code(error), data: request.into() })]);
    }
    assert!(rig.agent.status(rig.peer).ending.is_some());
}

#[test]
fn a_new_master_makes_the_old_one_a_slave() {
    let mut rig = Rig::new();
    let other = rig.join(PeerKind::Controller);
    let is = |role, generation| [Body::RoleReply(Role { role, generation })];
    assert_eq!(rig.ask(role_request(role::MASTER, u64::MAX - 1)), is(role::MASTER, u64::MAX - 1));
    assert_eq!(rig.ask_as(other, role_request(role::MASTER, 5)), is(role::MASTER, 5));
    let status = RoleStatus { role: role::SLAVE, generation: 5, ..RoleStatus::default() };
    assert_eq!(rig.heard(rig.peer), [Extension::RoleStatus(status).into()]);
    rig.refuses(role_request(role::MASTER, 4), RoleRequestFailed::Stale);
    rig.refuses(role_request(4, 6), RoleRequestFailed::BadRole);
    rig.refuses(add(1, output(1)), BadRequest::IsSlave);
    rig.refuses(Body::PacketOut(packet_out()), BadRequest::IsSlave);
    assert_eq!(rig.ask(role_request(role::NO_CHANGE, 0)), is(role::SLAVE, 5));
    rig.agent.packet_in(&packet(Cause::Action, 0, 60));
    assert_eq!((rig.heard(rig.peer).len(), rig.heard(other).len()), (0, 1));
    assert_eq!(rig.ask(role_request(role::EQUAL, 0)), is(role::EQUAL, 5));
    rig.accepts(add(1, output(1)));
}

#[test]
fn each_peer_gets_the_packets_that_it_asked_for() {
    let mut rig = Rig::new();
    let (peers, visitor) = ([rig.peer], rig.join(PeerKind::Visitor));
    let counts = |rig: &mut Rig, cause, id| {
        rig.agent.packet_in(&packet(cause, id, 60));
        [peers[0], visitor].map(|peer| rig.heard(peer).len())
    };
    assert_eq!((counts(&mut rig, Cause::NoMatch, 0), counts(&mut rig, Cause::InvalidTtl, 0)), ([1, 0], [0, 0]));
    assert!(rig.device.audience.packet_ins && !rig.device.audience.invalid_ttl);
    rig.ask_as(visitor, Body::SetConfig(Config { flags: 0, miss_send_len: 1 }));
    let config = AsyncConfig { packet_in: Masks { master: 4, slave: 0 }, ..AsyncConfig::default() };
    rig.accepts(Body::SetAsync(config.clone()));
    assert_eq!(rig.ask(Body::GetAsyncRequest), [Body::GetAsyncReply(config)]);
    assert!(rig.device.audience.invalid_ttl);
    assert_eq!((counts(&mut rig, Cause::NoMatch, 0), counts(&mut rig, Cause::InvalidTtl, 0)), ([0, 1], [1, 0]));

    rig.ask_as(visitor, Extension::SetControllerId(ControllerId { id: 8, ..ControllerId::default() }));
    rig.ask_as(visitor, Extension::SetPacketInFormat(packet_in_format::NICIRA_2));
    assert_eq!(counts(&mut rig, Cause::Action, 0), [0, 0]);
    rig.agent.packet_in(&packet(Cause::Action, 8, 60));
    let Extension::PacketIn2(it) = extension(&rig.heard(visitor)[0]) else { panic!() };
    assert_eq!((it.userdata, it.frame, it.table, it.cookie), (vec![9], vec![7; 60], 3, Some(4)));

    [rig.peer, visitor].into_iter().for_each(|peer| rig.agent.disconnect(peer, &mut rig.device));
    assert_eq!(rig.device.audience, Default::default());
}

#[test]
fn alerts_and_details_go_only_to_subscribers() {
    let mut rig = Rig::new();
    let other = rig.join(PeerKind::Controller);
    rig.refuses(subscribe(4), BadRequest::BadExpType);
    rig.accepts(subscribe(topic::ALERTS | topic::DETAILS));
    assert!(rig.device.audience.alerts);
    let heard = rig.ask(add(1, WireAction::Group(9)));
    assert_eq!(extension(&heard[0]), Extension::Detail("there is no group 9".into()));
    assert_eq!(codes(&heard[1..]), [code(BadAction::BadOutGroup)]);

    rig.agent.alert(&weir_engine::Alert {
        time: 2,
        packet_number: 0,
        in_port: 5,
        tuple: None,
        flow_id: None,
        app: None,
        signature: Arc::new(Signature { gid: 6, id: 7, severity: 8, name: "n".into(), ..Signature::default() }),
        detector: "sec_dos",
        cluster: Some(10),
        cookie: 3,
        origin: Default::default(),
        value: 2.0,
        blocked: true,
        count: 4,
        packet: Some([0xee; 60].into()),
        logs_packet: false,
        switch: None,
    });
    // As docs/experimenter.md has it.
    let expected = "04040090 00000000 00766569 00000002 \
        0000000000000001 0000000000000002 0000000000000003 4000000000000000 0000000000000004 \
        00000005 00000006 00000007 08010000 0001000b7365635f646f730000000000 000200080000000a 000300056e000000 \
        0004000400000000 000b00080000003c 000c0018eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee";
    let sent: String = rig.agent.output(rig.peer).iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(sent, expected.replace(' ', ""));
    assert_eq!(rig.heard(other), []);
}

#[test]
fn a_slow_peer_misses_packets_and_then_has_to_wait() {
    let mut rig = Rig::new();
    (0..100).for_each(|_| rig.agent.packet_in(&packet(Cause::Action, 0, 50_000)));
    assert_eq!((rig.agent.status(rig.peer).missed, rig.agent.is_behind(rig.peer)), (79, false));
    let taken = (0..100).take_while(|_| rig.tell_as(rig.peer, Body::EchoRequest(vec![0; 50_000]))).count();
    assert_eq!((taken, rig.agent.is_behind(rig.peer)), (63, true));
    for _ in 0..10 {
        rig.wait(9);
        rig.agent.written(rig.peer, 1000);
    }
    assert_eq!(rig.agent.status(rig.peer).ending, None);
    rig.wait(30);
    assert!(rig.agent.status(rig.peer).ending.is_some() && rig.agent.output(rig.peer).is_empty());
}

#[test]
fn silent_peers_are_probed_and_then_given_up() {
    let mut rig = Rig::new();
    let mute = rig.agent.connect(PeerKind::Visitor, rig.now);
    for _ in 0..3 {
        rig.wait(5);
        assert_eq!(rig.heard(rig.peer), [Body::EchoRequest(Vec::new())]);
        rig.accepts(Body::EchoReply(Vec::new()));
    }
    assert!(rig.agent.status(mute).ending.unwrap().contains("no hello"));
    rig.wait(14);
    assert_eq!(rig.agent.status(rig.peer).ending, None);
    rig.wait(1);
    assert!(rig.agent.status(rig.peer).ending.unwrap().contains("echo request"));
}

#[test]
fn notes_pass_between_the_switch_and_its_master_alone() {
    let (mut rig, note) = (Rig::new(), |byte| Body::from(Extension::Note(vec![byte])));
    rig.ask(role_request(role::MASTER, 1));
    assert!(!rig.agent.tell_master(vec![vec![0]]), "it has not subscribed");
    rig.accepts(subscribe(topic::NOTES));
    rig.accepts(note(1));

    let heir = rig.join(PeerKind::Controller);
    rig.ask_as(heir, subscribe(topic::NOTES));
    rig.ask_as(heir, role_request(role::MASTER, 2));
    rig.heard(rig.peer);
    rig.refuses(note(2), BadRequest::IsSlave);
    assert_eq!(rig.ask_as(heir, note(3)), []);
    assert_eq!(rig.device.notes, [None, Some(vec![1]), None, Some(vec![3])]);

    assert!(rig.agent.tell_master(vec![vec![4], vec![5]]));
    assert_eq!((rig.heard(rig.peer), rig.heard(heir)), (vec![], vec![note(4), note(5)]));
}
