use weir_openflow::message::{Hello, Message};
use weir_policy::EngineMode;

use super::*;
use crate::sim::{Emulated, Line};

fn causes(sim: &Sim) -> Vec<(Dpid, &str)> {
    sim.controller.rejections().map(|(dpid, rejection)| (dpid, &*rejection.cause)).collect()
}

/// A further switch calls, and is told whether it may stay.
fn call(sim: &mut Sim, dpid: Dpid, caller: Caller) -> bool {
    let mut switch = Emulated::new(dpid, Make::Stock, sim.now);
    let mut line = Line::open(&mut sim.controller, &mut switch, caller, sim.now);
    while line.carry(&mut sim.controller, &mut switch, sim.now) {}
    sim.controller.ending(line.session).is_none()
}

fn add_rival(sim: &mut Sim) {
    let mut rival = Controller::with_parts("c2", sim::policy(POLICY), parts);
    let mut open = |switch| Line::open(&mut rival, switch, Caller::default(), sim.now);
    let lines = sim.switches.iter_mut().map(|(&dpid, switch)| (dpid, open(switch))).collect();
    sim.rival = Some((rival, lines));
    sim.drain();
}

fn roles(sim: &Sim, dpid: Dpid) -> [&str; 2] {
    [&sim.lines, &sim.rival.as_ref().unwrap().1].map(|lines| sim.switches[&dpid].agent.status(lines[&dpid].peer).role)
}

#[test]
fn kinds_and_ports_are_found_out() {
    let mut sim = start(&[Make::Weir, Make::Stock]);
    sim.add_switch(0xe1, Make::Weir, &[]);
    sim.settle();
    let fabric = sim.controller.fabric();
    let kinds = [Kind::Weir, Kind::Stock, Kind::Engine(EngineMode::Active)];
    assert_eq!([1, 2, 0xe1].map(|dpid| fabric.kind(dpid).unwrap()), kinds);
    let has_hosts = |sim: &Sim, at| sim.controller.fabric().port(at).unwrap().entry.is_some();
    assert_eq!([jack(1, 1), jack(1, 2), jack(2, 1)].map(|at| has_hosts(&sim, at)), [true, false, false]);

    heard(&mut sim);
    sim.set_link(jack(1, 1), false);
    sim.add_port(jack(1, 3), "h3");
    assert_eq!(heard(&mut sim), ["port 1:1", "port 1:3"]);
    assert!(!sim.controller.fabric().port(jack(1, 1)).unwrap().is_up && has_hosts(&sim, jack(1, 3)));

    sim.reload(&POLICY.replace("s2: { dpid: 2 }, ", "").replace("'h*'", "h1"));
    assert_eq!(heard(&mut sim), ["left 2", "port 1:3", "port 2:1", "port 2:2"]);
    assert!(!has_hosts(&sim, jack(1, 3)) && !sim.lines.contains_key(&2));
    assert_eq!(Vec::from_iter(sim.stored.keys()), ["switches/0000000000000001", "switches/00000000000000e1"]);
}

#[test]
fn strangers_and_impostors_are_refused() {
    let mut sim = start(&[Make::Stock]);
    let certified = || Caller { is_certified_as: Some(Box::new(|name| name == "s3")), ..Caller::default() };
    let calls =
        [(1, Caller::default()), (2, certified()), (3, certified()), (9, Caller::default()), (0xe1, Caller::default())];
    assert_eq!(calls.map(|(dpid, caller)| call(&mut sim, dpid, caller)), [false, false, true, false, false]);
    let expected = [
        (1, "another connection has this datapath id"),
        (2, "its certificate does not have the name s2"),
        (9, "the policy has no switch with this datapath id"),
        (0xe1, "e1 is an engine, and this is not weir"),
    ];
    assert_eq!(causes(&sim), expected);
    assert!(sim.controller.fabric().switches[&1].is_connected);

    (100..150).for_each(|dpid| assert!(!call(&mut sim, dpid, Caller::default())));
    assert_eq!(causes(&sim).len(), 3 + 32);
}

#[test]
fn what_is_no_switch_is_ended() {
    let (mut sim, mut hello, mut old) = (start(&[]), Vec::new(), Vec::new());
    Message::new(0, Body::Hello(Hello::ours())).encode(&mut hello).unwrap();
    Message { version: 1, xid: 0, body: Body::Hello(Hello::default()) }.encode(&mut old).unwrap();
    let cases: [(&[u8], _); 5] = [
        (&old, "does not speak OpenFlow 1.3"),
        (&[4, 0, 0, 2, 0, 0, 0, 0], "does not speak OpenFlow"),
        (&[4, 20, 0, 8, 0, 0, 0, 0], "did not begin with an OpenFlow hello"),
        (b"GET / HTTP/1.1\r\n", "has not answered within 10 s"),
        (&hello, "has not answered within 10 s"),
    ];
    let ids = cases.map(|(bytes, _)| {
        let id = sim.controller.connect(Caller::default(), sim.now);
        sim.controller.receive(id, bytes, sim.now);
        id
    });
    sim.run(11 * SECOND);
    for (id, (_, expected)) in ids.into_iter().zip(cases) {
        assert!(sim.controller.ending(id).unwrap().contains(expected), "{:?}", sim.controller.ending(id));
    }
}

#[test]
fn a_silent_switch_is_given_up_and_stays_in_the_fabric() {
    let mut sim = start(&[Make::Stock, Make::Stock]);
    heard(&mut sim);
    sim.lines.get_mut(&1).unwrap().is_stalled = true;
    sim.run(3 * SECOND);
    assert_eq!(heard(&mut sim), [""; 0]);
    sim.run(SECOND + 2 * TICK);
    assert_eq!(heard(&mut sim), ["left 1"]);
    assert!(sim.controller.status(1).trouble.unwrap().contains("echo request"));
    assert!(!sim.controller.fabric().switches[&1].is_connected);
}

#[test]
fn a_higher_generation_deposes_the_master_and_a_lower_one_cannot_lead() {
    let mut sim = start(&[Make::Weir, Make::Stock]);
    add_rival(&mut sim);
    assert_eq!(roles(&sim, 2), ["master", "slave"]);
    assert_eq!(sim.rival.as_ref().unwrap().0.highest_generation(), 1);

    sim.rival.as_mut().unwrap().0.lead(5, &sim.stored, sim.now);
    sim.run(TICK);
    assert_eq!((sim.controller.term(), sim.controller.highest_generation()), (None, 5));
    assert_eq!([1, 2].map(|dpid| roles(&sim, dpid)), [["slave", "master"]; 2]);

    sim.controller.lead(4, &sim.stored, sim.now);
    write(&mut sim, 1, "actions=drop");
    sim.run(TICK);
    assert_eq!((sim.controller.term(), priorities(&mut sim, 1)), (None, vec![]));
    assert!(sim.rival.as_ref().unwrap().0.is_in_step());

    sim.controller.lead(6, &sim.stored, sim.now);
    sim.settle();
    assert_eq!((roles(&sim, 1), sim.rival.as_ref().unwrap().0.term()), (["master", "slave"], None));
}

#[test]
fn a_flood_is_taken_a_little_at_a_time() {
    let mut sim = start(&[Make::Stock]);
    write(&mut sim, 1, "actions=controller");
    sim.settle();
    heard(&mut sim);
    let matches = weir_openflow::flow::WireMatch::of_context(2, &[]);
    let (packet, mut flood) =
        (weir_openflow::message::PacketIn { matches, frame: frame(), ..Default::default() }, vec![]);
    (0..640).for_each(|_| Message::new(0, Body::PacketIn(packet.clone())).encode(&mut flood).unwrap());
    assert_eq!(sim.controller.receive(sim.lines[&1].session, &flood, sim.now), flood.len() / 10);
    assert_eq!(heard(&mut sim), ["packet 1:2 in 0"; 64]);
}

#[test]
fn a_caller_that_never_reads_takes_little_memory() {
    let (mut sim, mut bytes) = (start(&[]), Vec::new());
    let echoes = std::iter::repeat_n(Body::EchoRequest(vec![0; 60_000]), 20);
    [Body::Hello(Hello::ours())]
        .into_iter()
        .chain(echoes)
        .for_each(|body| Message::new(0, body).encode(&mut bytes).unwrap());
    let id = sim.controller.connect(Caller::default(), sim.now);
    assert_eq!(sim.controller.receive(id, &bytes, sim.now), bytes.len());
    assert!((60_000..200_000).contains(&sim.controller.output(id).len()));
}

#[test]
fn a_new_master_names_each_damaged_record() {
    let keys =
        ["control/links", "engines/01", "hosts/020000000001", "links", "quarantine/10.0.0.1", "switches/01", "tree"];
    let stored = keys.iter().chain(&["of/a/later/version"]).map(|key| (key.to_string(), b"{".into())).collect();
    let mut damaged = Controller::new("c1", sim::policy(POLICY)).lead(1, &stored, 0);
    damaged.sort();
    assert_eq!(damaged, keys);
}
