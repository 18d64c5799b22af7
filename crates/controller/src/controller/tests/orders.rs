use weir_engine::port;

use super::*;

fn packet_out(port: u32) -> Body {
    plain::packet_out(1, port, frame())
}

fn order(sim: &mut Sim, order: Order) {
    scribe(sim, |_, context| context.orders.push(order));
}

fn stall(sim: &mut Sim, dpid: Dpid, is_stalled: bool) {
    sim.lines.get_mut(&dpid).unwrap().is_stalled = is_stalled;
}

fn delivered_within(sim: &mut Sim, time: u64) -> usize {
    sim.run(time);
    std::mem::take(&mut sim.delivered).len()
}

#[test]
fn a_message_waits_for_switches_but_not_for_ever() {
    let mut sim = start(&[Make::Stock; 3]);
    let send = |sim: &mut Sim| order(sim, Order::SendAfter(Wait::Switches(vec![2, 3]), 1, packet_out(2)));
    stall(&mut sim, 2, true);
    for _ in 0..3 {
        send(&mut sim);
        assert_eq!(delivered_within(&mut sim, TICK), 0);
    }
    stall(&mut sim, 2, false);
    assert_eq!(delivered_within(&mut sim, 0), 3);

    stall(&mut sim, 2, true);
    send(&mut sim);
    assert_eq!(delivered_within(&mut sim, SECOND + TICK), 1);
    send(&mut sim);
    sim.disconnect(2);
    assert_eq!(delivered_within(&mut sim, 0), 1);
}

#[test]
fn a_frame_waits_for_the_programs_and_a_slow_switch_delays_it_once() {
    let mut sim = start(&[Make::Stock; 2]);
    let send = |sim: &mut Sim, priority| {
        write(sim, 1, &format!("priority={priority},actions=output:2"));
        order(sim, Order::SendAfter(Wait::Programs, 1, packet_out(port::TABLE)));
    };
    send(&mut sim, 1);
    assert_eq!(delivered_within(&mut sim, TICK), 1);
    stall(&mut sim, 2, true);
    send(&mut sim, 2);
    assert_eq!([SECOND / 2, SECOND].map(|time| delivered_within(&mut sim, time)), [0, 1]);
    send(&mut sim, 3);
    assert_eq!(delivered_within(&mut sim, TICK), 1);

    // Its own switch would only send it back.
    scribe(&mut sim, |scribe, _| scribe.fault = Some("no room".into()));
    send(&mut sim, 4);
    assert_eq!(delivered_within(&mut sim, SECOND + TICK), 0);
}

#[test]
fn what_is_sent_with_a_round_follows_its_changes_and_keeps_its_order() {
    let mut sim = start(&[Make::Stock]);
    let flow = |priority| additions(&format!("priority={priority},actions=drop")).remove(0);
    stall(&mut sim, 1, true);
    scribe(&mut sim, |scribe, _| scribe.along.push(flow(2)));
    write(&mut sim, 1, "priority=1,actions=drop");
    sim.run(TICK);
    order(&mut sim, Order::Send(1, flow(3)));
    stall(&mut sim, 1, false);
    sim.drain();
    assert_eq!(changes(&mut sim, 1), ["add 1", "add 2", "add 3"]);
}

#[test]
fn a_refused_order_goes_back_to_the_parts() {
    let mut sim = start(&[Make::Stock]);
    heard(&mut sim);
    let group = additions("group add group_id=1,type=all").remove(0);
    (0..2).for_each(|_| order(&mut sim, Order::Send(1, group.clone())));
    assert_eq!(heard(&mut sim), ["refused 1 GroupModFailed: GroupExists"]);
    assert!(sim.controller.is_in_step());
}

#[test]
fn an_order_that_is_too_long_is_counted() {
    let mut sim = start(&[Make::Weir]);
    let body = "x".repeat(note::MAX_NOTE_BYTES).into();
    order(&mut sim, Order::Tell(1, note::Note::Why(inquiry::Inquiry { number: 1, body })));
    assert_eq!(sim.controller.status(1).tally.shed, 1);

    // This one would have to wait for its round.
    scribe(&mut sim, |scribe, _| scribe.along.push(Body::EchoRequest(vec![0; 1 << 16])));
    write(&mut sim, 1, "priority=1,actions=drop");
    sim.run(TICK);
    assert_eq!(sim.controller.status(1).tally.shed, 2);
}
