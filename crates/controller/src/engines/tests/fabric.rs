//! A stock switch with engines, in memory. The tests speak for the engines, whose tables are the real ones.

use std::net::{IpAddr, SocketAddr};

use weir_engine::SECOND;
use weir_openflow::error::{FlowModFailed, Refusal};
use weir_openflow::message::{Body, ErrorMessage, Message};
use weir_wire::build::Draft;
use weir_wire::numbers::ip::UDP;
use weir_wire::numbers::tcp::{ACK, SYN};

use crate::engines::loans::IDLE;
use crate::engines::{Connection, Count, Engines, FromEngine, Loan, Peer, Status, ToEngine};
use crate::note::Note;
use crate::sim::{Make, Sim, jack};
use crate::{Dpid, Event, Jack, Owner, Part, TICK};

const SWITCH: Dpid = 1;
const ENGINES: [Dpid; 3] = [0xe1, 0xe2, 0xe3];
const HOSTS: u8 = 4;
const RULES: &str = "rules:
  - { to: 10.0.0.1, service: [tcp/80, udp/80], action: allow }
  - { from: [10.0.0.3, 10.0.0.4], to: [10.0.0.3, 10.0.0.4], service: udp, action: allow }";

fn text(mode: &str, rest: &str) -> String {
    let engines = ENGINES.map(|dpid| format!("e{dpid}: {{ dpid: {dpid:x}, mode: {mode} }}")).join(", ");
    let fabric = format!("{{ switches: {{ s: {{ dpid: 1, table_size: 64 }} }}, engines: {{ {engines} }} }}");
    format!("version: 1\nfabric: {fabric}\nports: {{ all: {{ interface: \"p*\" }} }}\n{rest}")
}

/// Host N is at port N, and engine N at port 10 + N.
fn lab(mode: &str, engines: usize, rest: &str) -> Sim {
    let mut sim = Sim::new(&text(mode, rest));
    let ports = [(1, "p1"), (2, "p2"), (3, "p3"), (4, "p4"), (5, "p5"), (21, "pa"), (22, "pb")];
    sim.add_switch(SWITCH, Make::Stock, &ports);
    for (&engine, port) in ENGINES[..engines].iter().zip(11..) {
        sim.add_switch(engine, Make::Weir, &[]);
        sim.cable(jack(SWITCH, port), jack(engine, 1));
    }
    sim.settle();
    (1..=HOSTS).for_each(|host| announce(&mut sim, host, host.into()));
    sim
}

fn announce(sim: &mut Sim, host: u8, port: u32) {
    let own = [10, 0, 0, host].into();
    let mut frame = weir_wire::build::arp(1, (peer(host, 0).mac, own), ([0; 6], own));
    frame[..6].fill(0xff);
    sim.send(jack(SWITCH, port), &frame);
    sim.settle();
}

fn peer(host: u8, port: u16) -> Peer {
    Peer { mac: [2, 0, 0, 0, 0, host], address: IpAddr::from([10, 0, 0, host]), port }
}

fn draft(kind: fn(SocketAddr, SocketAddr) -> Draft, from: Peer, to: Peer) -> Draft {
    kind((from.address, from.port).into(), (to.address, to.port).into()).macs(from.mac, to.mac)
}

/// The ports that a frame leaves by, and the engines that it has been sent to.
fn send(sim: &mut Sim, draft: Draft) -> (Vec<u32>, Vec<Dpid>) {
    let frame = draft.finish();
    let exits = sim.exits(jack(SWITCH, frame[11].into()), &frame).iter().map(|exit| exit.port).collect();
    let visits = sim.carried.iter().filter(|(from, _)| from.switch == SWITCH);
    (exits, visits.map(|(from, _)| sim.cables[from].switch).collect())
}

fn udp(sim: &mut Sim, from: Peer, to: Peer) -> (Vec<u32>, Vec<Dpid>) {
    send(sim, draft(Draft::udp, from, to))
}

fn connection(host: u8, port: u16) -> Connection {
    Connection { port: 1, vlan: 0, protocol: UDP, client: peer(host, port), server: peer(1, 80) }
}

fn loan(id: u64) -> Loan {
    Loan { id, connection: connection(2, 1000 + id as u16), queue: None }
}

fn say(sim: &mut Sim, engine: Dpid, note: FromEngine) {
    sim.tell(engine, &Note::FromEngine(note));
    sim.run(2 * TICK);
}

fn heard(sim: &mut Sim, engine: Dpid) -> Vec<ToEngine> {
    let notes = std::mem::take(&mut sim.switch(engine).device.notes).into_iter();
    notes.filter_map(|note| if let Note::ToEngine(note) = note { Some(note) } else { None }).collect()
}

fn ended(sim: &mut Sim) -> Vec<u64> {
    let counts =
        heard(sim, ENGINES[0]).into_iter().flat_map(|it| if let ToEngine::Ended(all) = it { all } else { vec![] });
    let mut ids = Vec::from_iter(counts.map(|count| count.id));
    ids.sort_unstable();
    ids
}

fn flows_of(sim: &mut Sim, owner: Owner) -> usize {
    sim.switch(SWITCH).agent.tables().rules(None).filter(|(_, rule)| Owner::of(rule.cookie) == Some(owner)).count()
}

fn status(sim: &Sim) -> Status {
    sim.controller.part::<Engines>().unwrap().status(sim.controller.fabric(), SWITCH).unwrap()
}

#[test]
fn an_active_engine_judges_what_headers_leave_open() {
    let mut sim = lab("active", 1, RULES);
    let (client, server, engine) = (peer(2, 999), peer(1, 80), vec![ENGINES[0]]);
    sim.disconnect(SWITCH);
    assert_eq!(udp(&mut sim, server, client), (vec![], engine.clone()), "nobody has asked");
    assert_eq!(udp(&mut sim, client, server), (vec![1], engine.clone()));
    assert_eq!(udp(&mut sim, server, client), (vec![2], engine));
    assert_eq!(udp(&mut sim, client, peer(1, 81)), (vec![], vec![]));
    assert_eq!(udp(&mut sim, peer(3, 5), peer(4, 6)), (vec![4], vec![]));
}

#[test]
fn errors_reach_the_sender_of_what_has_passed_and_no_other() {
    let mut sim = lab("active", 2, RULES);
    let error = |sim: &mut Sim, from: Peer, to: Peer| {
        let quoted = &draft(Draft::udp, from, to).finish()[14..];
        let router = Draft::icmp([192, 0, 2, 1].into(), from.address, 3, 4, 1400).macs(to.mac, from.mac);
        send(sim, router.payload(quoted)).0
    };
    assert_eq!(error(&mut sim, peer(3, 5), peer(4, 6)), [3]);
    assert_eq!(error(&mut sim, peer(3, 5), peer(2, 6)), [0; 0]);
    for host in 2..=HOSTS {
        assert_eq!(error(&mut sim, peer(host, 999), peer(1, 80)), [0; 0]);
        udp(&mut sim, peer(host, 999), peer(1, 80));
        assert_eq!(error(&mut sim, peer(host, 999), peer(1, 80)), [u32::from(host)]);
    }
}

#[test]
fn both_directions_meet_one_engine_and_the_rest_take_over_with_no_controller() {
    let mut sim = lab("active", 3, RULES);
    let owners = |sim: &mut Sim| {
        Vec::from_iter((8..16).map(|last| {
            let client = Peer { address: [10, 0, 0, last].into(), ..peer(2, 999) };
            let (request, reply) = (udp(sim, client, peer(1, 80)), udp(sim, peer(1, 80), client));
            assert_eq!((&request.0[..], &reply.0[..], &request.1), (&[1][..], &[2][..], &reply.1));
            request.1[0]
        }))
    };
    let before = owners(&mut sim);
    assert!(ENGINES.iter().all(|engine| before.iter().filter(|&owner| owner == engine).count() >= 2), "{before:x?}");
    sim.disconnect(SWITCH);
    sim.set_link(jack(SWITCH, 11), false);
    let after = owners(&mut sim);
    assert!(before.iter().zip(&after).all(|(old, new)| (old == new) == (*old != ENGINES[0])), "{after:x?}");
    sim.restart_controller();
    sim.settle();
    assert_eq!(owners(&mut sim), after, "a new master moves no share");
    sim.cables.retain(|one, other| ![one.switch, other.switch].contains(&ENGINES[1]));
    sim.run(5 * SECOND);
    assert_eq!(owners(&mut sim), [ENGINES[2]; 8], "one that falls silent is replaced too");
    sim.disconnect(SWITCH);
    [12, 13].into_iter().for_each(|port| sim.set_link(jack(SWITCH, port), false));
    assert_eq!(udp(&mut sim, peer(2, 999), peer(1, 80)), (vec![], vec![]));
}

#[test]
fn a_loan_carries_both_directions_and_is_counted_until_it_is_idle() {
    let mut sim = lab("active", 1, RULES);
    let Connection { client, server, .. } = loan(1).connection;
    say(&mut sim, ENGINES[0], FromEngine::Lend(vec![loan(1)]));
    assert_eq!([udp(&mut sim, client, server), udp(&mut sim, server, client)], [(vec![1], vec![]), (vec![2], vec![])]);
    assert_eq!(udp(&mut sim, peer(2, 7), server).1, [ENGINES[0]]);
    udp(&mut sim, client, server);
    sim.run(SECOND);
    let size = draft(Draft::udp, client, server).finish().len() as u64;
    let count = Count { id: 1, packets: [2, 1], bytes: [2 * size, size] };
    assert!(heard(&mut sim, ENGINES[0]).contains(&ToEngine::Counted(vec![count])));
    sim.run(u64::from(IDLE + 1) * SECOND);
    assert!(heard(&mut sim, ENGINES[0]).contains(&ToEngine::Ended(vec![count])));
    assert_eq!((flows_of(&mut sim, Owner::Bypass), status(&sim).bypassed_bytes), (0, 3 * size));
}

#[test]
fn loans_end_when_their_grounds_do() {
    let mut sim = lab("active", 1, RULES);
    let causes: [&dyn Fn(&mut Sim); 5] = [
        &|sim| say(sim, ENGINES[0], FromEngine::Recall(vec![0])),
        &|sim| sim.reload(&text("active", RULES)),
        &|sim| {
            sim.set_link(jack(SWITCH, 2), false);
            announce(sim, 2, 5);
        },
        &|sim| sim.set_link(jack(SWITCH, 11), false),
        &|sim| sim.disconnect(ENGINES[0]),
    ];
    for (cause, id) in causes.into_iter().zip(0..) {
        sim.set_link(jack(SWITCH, 11), true);
        sim.settle();
        say(&mut sim, ENGINES[0], FromEngine::Lend(vec![loan(id)]));
        assert_eq!(flows_of(&mut sim, Owner::Bypass), 2, "before cause {id}");
        cause(&mut sim);
        sim.run(2 * TICK);
        assert_eq!(flows_of(&mut sim, Owner::Bypass), 0, "after cause {id}");
        assert_eq!(ended(&mut sim), Vec::from_iter((id < 4).then_some(id)));
    }
}

#[test]
fn engines_share_the_table_and_believe_a_full_one() {
    let mut sim = lab("active", 2, RULES);
    let each = status(&sim).slots / 2;
    assert!(heard(&mut sim, ENGINES[1]).ends_with(&[ToEngine::Slots(vec![(1, each)])]));
    say(&mut sim, ENGINES[0], FromEngine::Lend((0..=each.into()).map(loan).collect()));
    assert_eq!((flows_of(&mut sim, Owner::Bypass), ended(&mut sim)), (2 * each as usize, vec![each.into()]));
    say(&mut sim, ENGINES[1], FromEngine::Recall(vec![0]));
    assert_eq!(status(&sim).bypassed, each, "it is another's");

    sim.take_sent(SWITCH);
    say(&mut sim, ENGINES[1], FromEngine::Lend(vec![loan(99)]));
    let flow = sim.take_sent(SWITCH).into_iter().rfind(|body| matches!(body, Body::FlowMod(_))).unwrap();
    let mut error = ErrorMessage { code: Refusal::from(FlowModFailed::TableFull).code, data: Vec::new() };
    Message::new(0, flow).encode(&mut error.data).unwrap();
    error.data.truncate(64);
    sim.controller
        .with_part(sim.now, |part: &mut Engines, context| part.handle(&Event::Refused(SWITCH, &error), context));
    sim.run(2 * TICK);
    let heard = heard(&mut sim, ENGINES[1]);
    assert!(heard.contains(&ToEngine::Ended(vec![Count { id: 99, ..Count::default() }])), "{heard:?}");
    assert!(heard.contains(&ToEngine::Slots(vec![(1, each / 2)])), "{heard:?}");
    assert_eq!(flows_of(&mut sim, Owner::Bypass), (each / 2 * 2) as usize);
}

#[test]
fn a_new_master_keeps_the_loans_that_both_sides_know() {
    let mut sim = lab("active", 1, RULES);
    say(&mut sim, ENGINES[0], FromEngine::Lend(vec![loan(1), loan(2)]));
    sim.restart_controller();
    sim.settle();
    assert!(!sim.take_sent(SWITCH).iter().any(|body| matches!(body, Body::FlowMod(_) | Body::GroupMod(_))));
    say(&mut sim, ENGINES[0], FromEngine::Lent(vec![loan(1), loan(3)]));
    assert_eq!((flows_of(&mut sim, Owner::Bypass), ended(&mut sim)), (2, vec![3]));
    assert_eq!(udp(&mut sim, loan(1).connection.client, peer(1, 80)), (vec![1], vec![]));
    say(&mut sim, ENGINES[0], FromEngine::Recall(vec![1]));
    assert_eq!((flows_of(&mut sim, Owner::Bypass), ended(&mut sim)), (0, vec![1]));
}

#[test]
fn a_passive_engine_is_waited_for_only_by_replies_that_it_must_vouch_for() {
    let mut sim =
        lab("passive", 1, &format!("{RULES}\n  - {{ to: 10.0.0.3, service: tcp/80, midstream: true, action: allow }}"));
    let returned = |sim: &Sim| sim.carried.iter().filter(|(from, _)| from.switch != SWITCH).count();
    let (client, engine) = (peer(2, 999), vec![ENGINES[0]]);
    for (server, waits) in [(peer(1, 80), 1), (peer(3, 80), 0)] {
        let port = u32::from(server.mac[5]);
        assert_eq!(send(&mut sim, draft(Draft::tcp, client, server).flags(SYN).seq(0)), (vec![port], engine.clone()));
        assert_eq!(returned(&sim), 0);
        assert_eq!(
            send(&mut sim, draft(Draft::tcp, server, client).flags(SYN | ACK).ack(1)),
            (vec![2], engine.clone())
        );
        assert_eq!(returned(&sim), waits);
    }
    assert_eq!(send(&mut sim, draft(Draft::tcp, peer(1, 80), peer(2, 22)).flags(SYN)), (vec![], engine));
    let marked = draft(Draft::udp, peer(1, 80), client).vlan(0x8100, 0xe000);
    udp(&mut sim, client, peer(1, 80));
    assert_eq!(send(&mut sim, marked).0, [2], "a host's own priority does not make a copy");
}

#[test]
fn a_verdict_holds_even_where_it_finds_no_room() {
    let mut sim = lab("passive", 1, RULES);
    let block = |sim: &mut Sim, all| say(sim, ENGINES[0], FromEngine::Block(all));
    // None if the switch drops it.
    let waits = |sim: &mut Sim, host, port| {
        let (_, visits) = udp(sim, peer(host, port), peer(1, 80));
        (!visits.is_empty()).then(|| sim.carried.iter().any(|(from, _): &(Jack, _)| from.switch != SWITCH))
    };
    block(&mut sim, vec![connection(2, 1)]);
    assert_eq!([waits(&mut sim, 2, 1), waits(&mut sim, 2, 2)], [None, Some(false)]);
    sim.reload(&text("passive", RULES));
    sim.settle();
    assert_eq!(waits(&mut sim, 2, 1), Some(true), "the engine decides anew");

    block(&mut sim, (10..99).map(|port| connection(2, port)).collect());
    assert_eq!([waits(&mut sim, 2, 98), waits(&mut sim, 3, 98)], [Some(true), Some(false)]);
    block(&mut sim, (10..99).map(|host| connection(host, 1)).collect());
    assert_eq!(waits(&mut sim, 3, 98), Some(true));
    assert!(flows_of(&mut sim, Owner::Verdict) <= 32);
    sim.run(31 * SECOND);
    assert_eq!([waits(&mut sim, 2, 98), waits(&mut sim, 3, 98)], [Some(false); 2]);
}

#[test]
fn a_switch_copies_a_chains_traffic_whoever_has_judged_it() {
    let rest = "functions: { ids: { kind: ids, switch: s, ports: [pa, pb], on_failure: open } }
chains: { watch: [ids] }
rules:
  - { from: 10.0.0.2, service: udp/80, chain: watch, action: allow }
  - { service: udp/80, action: allow }";
    for (mode, engines) in [("active", 0), ("active", 1), ("passive", 1)] {
        let mut sim = lab(mode, engines, rest);
        let Connection { client, server, .. } = loan(1).connection;
        assert_eq!(udp(&mut sim, server, client).0, [0; 0]);
        assert_eq!(
            [udp(&mut sim, client, server).0, udp(&mut sim, server, client).0],
            [[1, 21], [2, 22]],
            "{engines} {mode}"
        );
        assert_eq!(udp(&mut sim, peer(3, 999), server).0, [1]);
        if engines > 0 {
            say(&mut sim, ENGINES[0], FromEngine::Lend(vec![loan(1)]));
            let both = [udp(&mut sim, client, server), udp(&mut sim, server, client)];
            assert_eq!(both, [(vec![1, 21], vec![]), (vec![2, 22], vec![])]);
        }
    }
}

#[test]
fn the_roster_of_a_switch_goes_when_the_policy_loses_the_switch() {
    let mut sim = lab("active", 1, RULES);
    let has_roster = |sim: &Sim| sim.stored.keys().any(|key| key.starts_with("engines/"));
    assert!(has_roster(&sim));
    sim.reload(&text("active", RULES).replace("dpid: 1,", "dpid: 2,"));
    sim.run(2 * TICK);
    assert!(!has_roster(&sim));
}

#[test]
fn a_switch_that_the_policy_has_lost_is_forgotten_once_its_loans_have_ended() {
    let mut sim = lab("active", 1, RULES);
    let is_kept = |sim: &Sim| sim.controller.part::<Engines>().unwrap().switches.contains_key(&SWITCH);
    say(&mut sim, ENGINES[0], FromEngine::Lend(vec![loan(1)]));
    sim.reload(&text("active", RULES).replace("dpid: 1,", "dpid: 2,"));
    sim.run(2 * TICK);
    assert!(is_kept(&sim));
    sim.run(6 * SECOND);
    assert!(!is_kept(&sim));
    assert!(heard(&mut sim, ENGINES[0]).iter().any(|note| matches!(note, ToEngine::Ended(_))));
}
