use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use weir_policy::{Damping, Method};
use weir_wire::build::{self, BROADCAST, Draft};
use weir_wire::discovery::{self, Message};
use weir_wire::{Frame, Headers, Meta};

use super::frames::Content;
use super::sim::{PORT, Pair, address, ms, watch};
use super::standing::Standing;
use super::*;
use crate::bfd::{self, Control};
use crate::{BfdState, Failure, LinkReport};

const STRANGER: Mac = [2, 0, 0, 0, 0, 9];
const SILENT: Health = Health::Down(Failure::Silent);

fn probing(side: usize) -> Watch {
    let mut watch = watch(side);
    watch.link.check.method = Method::Probe(vec![[192, 0, 2, 99].into(), address(1 - side, false)]);
    watch.link.check.interval = ms(200);
    watch
}

fn only_ipv6(side: usize) -> Watch {
    let mut watch = watch(side);
    watch.link.ends[0] = None;
    watch
}

impl Pair {
    fn up(watch: impl Fn(usize) -> Watch) -> Self {
        let mut pair = Self::new([0, 1].map(watch));
        pair.run(ms(40));
        assert_eq!(pair.healths(), [Health::Up; 2]);
        pair.notices = Default::default();
        pair
    }

    fn report(&self, side: usize) -> LinkReport {
        self.sides[side].links[0].report(self.now)
    }

    fn healths(&self) -> [Health; 2] {
        [0, 1].map(|side| self.sides[side].links[0].standing.health)
    }

    fn set_cut(&mut self, is_cut: bool) {
        self.cable = Box::new(move |_, _| !is_cut);
    }

    /// What one side sends meanwhile.
    fn record(&mut self, side: usize, time: Duration) -> Vec<Vec<u8>> {
        let frames = Rc::new(RefCell::new(Vec::new()));
        let recorded = Rc::clone(&frames);
        self.cable = Box::new(move |sender, frame| {
            recorded.borrow_mut().extend((sender == side).then(|| frame.clone()));
            true
        });
        self.run(time);
        frames.take()
    }
}

fn control_in(frame: &[u8]) -> Option<Control> {
    let mut bytes = frame.to_vec();
    match frames::read(&Frame::new(&mut bytes, 0, Meta::default()), *frame.first_chunk()?)?.content {
        Content::Bfd { control, .. } => control,
        _ => None,
    }
}

fn is_ipv6(frame: &[u8]) -> bool {
    Headers::of_bytes(frame).key.is_ipv6()
}

#[test]
fn a_cut_is_seen_in_time_and_the_link_is_soon_back_after_any_outage() {
    for (watch, outage) in [(watch as fn(_) -> _, 45), (watch, 400), (watch, 7300), (only_ipv6, 1500)] {
        let mut pair = Pair::up(watch);
        let usable = pair.sides[0].usable.clone();
        assert_eq!(usable[0].next_hops[1], Some(watch(1).mac));
        pair.set_cut(true);
        pair.run(ms(19));
        assert_eq!(pair.healths(), [Health::Up; 2]);
        pair.run(ms(12));
        assert_eq!(pair.healths(), [SILENT; 2]);
        pair.run(ms(outage - 31));
        pair.set_cut(false);
        pair.run(ms(30));
        assert_eq!(pair.healths(), [Health::Damped; 2], "after {outage} ms");
        pair.run(ms(100));
        let change = |from, to| Notice::Health { name: "link".into(), port: PORT, from, to };
        let down = [Notice::Usable(Vec::new()), change(Health::Up, SILENT)];
        let back = [Notice::Usable(usable), change(SILENT, Health::Damped), change(Health::Damped, Health::Up)];
        assert_eq!(pair.notices[0], [&down[..], &back].concat());
        assert_eq!((pair.report(0).failures, pair.report(0).refused), (1, 0));
    }
}

#[test]
fn a_damped_link_is_the_last_resort() {
    let links = |side: usize| {
        [(1, "10.2.0.0/16"), (2, "10.2.0.0/16"), (3, "0.0.0.0/0")].map(|(number, to)| {
            let mut watch = Watch { port: number.into(), mac: [2, 0, 0, 0, number, side as u8], ..probing(side) };
            let own = |side: usize| [192, 0, number, side as u8 + 1].into();
            watch.link.ends = [Some(weir_policy::LinkEnds { address: own(side), gateway: own(1 - side) }), None];
            watch.link.check.method = Method::Probe(vec![own(1 - side)]);
            (watch.link.name, watch.link.to) = (number.to_string().into(), vec![to.parse().unwrap()]);
            watch.link.damping.least = ms(if number == 1 { 20_000 } else { 2000 });
            watch
        })
    };
    let mut pair = Pair::new([0, 1].map(watch));
    for side in 0..2 {
        pair.sides[side].configure(links(side), pair.now);
        pair.set_carrier(side, true);
    }
    let mut used_without = |cut: u8, time| {
        pair.cable = Box::new(move |_, frame| frame[10] != cut);
        pair.run(ms(time));
        (Vec::from_iter(pair.sides[0].usable.iter().map(|link| link.port)), pair.report(0).health)
    };
    assert_eq!(used_without(0, 100), (vec![1, 2, 3], Health::Up));
    assert_eq!(used_without(1, 1000), (vec![2, 3], SILENT));
    assert_eq!(used_without(0, 1000), (vec![2, 3], Health::Damped));
    // The third link has a shorter prefix, so it could not take this traffic.
    assert_eq!(used_without(2, 1000), (vec![1, 3], Health::Damped));
    assert_eq!(used_without(0, 1000), (vec![1, 2, 3], Health::Damped));
    assert_eq!(used_without(0, 2000), (vec![2, 3], Health::Damped));
}

#[test]
fn each_cause_is_named() {
    let mut pair = Pair::up(watch);
    pair.cable = Box::new(|sender, _| sender == 1);
    pair.run(ms(35));
    assert_eq!(pair.healths(), [Health::Down(Failure::PeerDown), SILENT]);
    pair.set_carrier(1, false);
    assert!(pair.record(1, ms(100)).is_empty());
    assert_eq!(pair.healths()[1], Health::Down(Failure::NoCarrier));

    let mut pair = Pair::new([0, 1].map(watch));
    pair.set_cut(true);
    pair.run(ms(1000));
    assert_eq!(pair.healths(), [Health::Starting; 2]);
    pair.run(ms(30));
    assert_eq!(pair.healths(), [Health::Down(Failure::NoNextHop); 2]);
    pair.set_cut(false);
    pair.run(ms(260));
    assert!(!pair.notices[0].iter().any(|notice| matches!(notice, Notice::Health { to: Health::Damped, .. })));
    assert_eq!((pair.healths(), pair.report(0).failures), ([Health::Up; 2], 0));
}

#[test]
fn forged_bfd_is_counted_and_harmless() {
    for (watch, is_ipv6) in [(watch as fn(_) -> _, false), (only_ipv6, true)] {
        let mut pair = Pair::up(watch);
        let seen = pair.record(1, ms(10)).iter().find_map(|frame| control_in(frame)).unwrap();
        let down = Control { state: BfdState::Down, ..seen };
        let forge = |from, control: Control| {
            let draft = Draft::udp(SocketAddr::new(from, 50_000), SocketAddr::new(address(0, is_ipv6), bfd::PORT));
            draft.macs(watch(1).mac, watch(0).mac).ttl(255).payload(&control.to_bytes())
        };
        let (peer, other) = (address(1, is_ipv6), address(8, is_ipv6));
        let forgeries = [
            forge(peer, down).ttl(254),
            forge(other, down),
            forge(peer, down).macs(STRANGER, watch(0).mac),
            forge(peer, Control { receiver: !down.receiver, ..down }),
            forge(peer, Control { receiver: 0, sender: !down.sender, ..down }),
        ];
        let mut damaged = forge(peer, down).finish();
        *damaged.last_mut().unwrap() ^= 1;
        forgeries.iter().map(Draft::finish).chain([damaged]).for_each(|frame| pair.deliver(0, frame));
        pair.run(ms(50));
        assert_eq!((pair.report(0).refused, &pair.notices[0][..]), (6, &[][..]));
        pair.deliver(0, forge(peer, down).finish());
        pair.run(ms(0));
        assert_eq!(pair.healths()[0], Health::Down(Failure::PeerDown));
    }
}

#[test]
fn a_peer_that_restarts_keeps_its_link_and_one_that_stays_away_loses_it() {
    let mut pair = Pair::up(watch);
    let stop = |pair: &mut Pair| {
        pair.sides[1].links[0].turn_bfd_off(pair.now);
        pair.run(ms(0));
        pair.sides[1].configure([], pair.now);
    };
    stop(&mut pair);
    pair.run(ms(4000));
    pair.configure(1, watch(1));
    pair.run(ms(10));
    assert_eq!((pair.report(0).bfd.unwrap().state, &pair.notices[0][..]), (BfdState::Up, &[][..]));
    stop(&mut pair);
    pair.run(ms(10_002));
    assert_eq!(pair.report(0).health, SILENT);
}

#[test]
fn pings_decide_while_the_peer_has_bfd_off() {
    let mut pair = Pair::up(watch);
    pair.configure(1, probing(1));
    pair.run(ms(11_000));
    assert_eq!(pair.notices, [[], []]);
    pair.set_cut(true);
    pair.run(ms(1002));
    assert_eq!(pair.healths(), [SILENT; 2]);
}

#[test]
fn a_stall_of_the_machine_is_no_failure() {
    for watch in [watch, probing] {
        let mut pair = Pair::up(watch);
        pair.run(ms(30));
        pair.now += ms(5000);
        pair.sides.iter_mut().for_each(|side| side.links[0].excuse_stall(pair.now, ms(5000)));
        pair.run(ms(700));
        assert_eq!(pair.notices, [[], []]);
    }
}

#[test]
fn probes_measure_the_link_and_need_a_true_answer() {
    let mut pair = Pair::up(probing);
    let mut answers = 0usize;
    pair.delay = ms(20);
    pair.cable = Box::new(move |sender, frame| {
        answers += usize::from(sender == 1 && frame[23] == 1 && frame[34] == 0);
        sender == 0 || frame[34] != 0 || !answers.is_multiple_of(4)
    });
    pair.run(ms(12_000));
    let quality = pair.report(0).quality;
    assert_eq!((quality.delay, quality.jitter, &pair.notices[0][..]), (Some(ms(40)), Some(ms(0)), &[][..]));
    assert!((0.2..0.3).contains(&quality.loss.unwrap()));
    pair.delay = ms(30);
    pair.run(ms(500));
    assert!(pair.report(0).quality.jitter > Some(ms(0)));

    // Answers with another nonce, which is a frame's end.
    pair.checksum = weir_wire::Checksum::Valid;
    pair.cable = Box::new(|sender, frame| {
        frame.last_mut().filter(|_| sender == 1).into_iter().for_each(|byte| *byte ^= 1);
        true
    });
    pair.run(ms(630));
    assert_eq!(pair.report(0).health, SILENT);
}

#[test]
fn only_the_gateway_sets_the_next_hop() {
    let mut pair = Pair::up(probing);
    let claim = |owner, is_ipv6| frames::announcement(address(owner, is_ipv6), STRANGER).unwrap();
    for is_ipv6 in [false, true] {
        pair.deliver(0, claim(8, is_ipv6));
        pair.deliver(0, discovery::probe(STRANGER, address(0, is_ipv6)));
        pair.deliver(0, discovery::probe(STRANGER, address(8, is_ipv6)));
    }
    pair.deliver(0, Draft::echo_request(address(8, false), address(0, false), 1).macs(STRANGER, watch(0).mac).finish());
    let sent = pair.record(0, ms(0));
    let told = sent.iter().map(|frame| Message::of(&Headers::of_bytes(frame).key).unwrap());
    let own = |is_ipv6| Message { address: address(0, is_ipv6), mac: watch(0).mac, wanted: None };
    assert_eq!((told.collect::<Vec<_>>(), &pair.notices[0][..]), (vec![own(false), own(true)], &[][..]));
    pair.deliver(0, claim(1, true));
    pair.run(ms(0));
    assert_eq!(pair.report(0).next_hops, [Some(watch(1).mac), Some(STRANGER)]);

    let question = build::arp(1, (STRANGER, [192, 0, 2, 9].into()), (BROADCAST, [192, 0, 2, 1].into()));
    (0..100).for_each(|_| pair.deliver(0, question.clone()));
    assert!(pair.record(0, ms(0)).len() <= 10);
}

#[test]
fn an_ip_version_whose_next_hop_is_silent_is_not_carried() {
    let mut pair = Pair::up(probing);
    pair.cable = Box::new(|_, frame| !is_ipv6(frame));
    pair.run(ms(18_000));
    let usable = |v6| Notice::Usable(vec![Usable { port: PORT, next_hops: [Some(watch(1).mac), v6] }]);
    assert_eq!(pair.notices[0], [usable(None)]);
    pair.set_cut(false);
    pair.run(ms(1002));
    assert_eq!(pair.notices[0][1..], [usable(Some(watch(1).mac))]);
}

#[test]
fn a_next_hop_that_was_replaced_in_silence_is_found() {
    let mut pair = Pair::up(watch);
    pair.set_cut(true);
    pair.configure(1, Watch { mac: STRANGER, ..watch(1) });
    pair.run(ms(2500));
    pair.set_cut(false);
    pair.run(ms(400));
    assert_eq!((pair.healths(), pair.report(0).next_hops[0]), ([Health::Up; 2], Some(STRANGER)));
}

#[test]
fn a_reload_keeps_what_it_can() {
    let mut pair = Pair::up(watch);
    let mut slower = watch(0);
    (slower.link.check.interval, slower.link.weight) = (ms(300), 2);
    for (watch, interval) in [(slower, 300), (watch(0), 10)] {
        pair.configure(0, watch);
        pair.run(ms(1000));
        assert_eq!([0, 1].map(|side| pair.report(side).bfd.unwrap().interval), [ms(interval); 2]);
    }
    assert_eq!(pair.notices, [[], []]);

    let mut pair = Pair::up(probing);
    let mut moved = probing(0);
    moved.link.ends[0].as_mut().unwrap().address = address(8, false);
    pair.configure(0, moved);
    assert!(pair.record(0, ms(1500)).contains(&frames::announcement(address(8, false), watch(0).mac).unwrap()));
    assert_eq!(pair.notices[0], []);
    // The new address has now had its chance, and the peer answers none but the old one.
    pair.run(ms(100));
    assert_eq!(pair.report(0).health, SILENT);
}

#[test]
fn a_mark_waits_for_what_was_sent_before_it() {
    let mut pair = Pair::up(watch);
    pair.sides[0].mark(1, &[PORT + 1]);
    pair.delay = ms(8);
    pair.sides[0].mark(2, &[PORT]);
    pair.run(ms(15));
    assert_eq!(pair.notices[0], [Notice::Marked(1)]);
    pair.run(ms(1));
    assert_eq!(pair.notices[0][1..], [Notice::Marked(2)]);
    pair.set_cut(true);
    pair.sides[0].mark(3, &[PORT]);
    pair.run(ms(40));
    assert_eq!(pair.notices[0][4..], [Notice::Marked(3)]);
}

/// Gives each verdict for so many milliseconds. Returns how many of those the link was up in.
fn endure(standing: &mut Standing, now: &mut Instant, phases: &[(bool, u64)]) -> u64 {
    let steps = phases.iter().flat_map(|&(works, time)| (0..time / 100).map(move |_| works));
    let up = steps.filter(|&works| {
        standing.judge(Some(if works { Ok(()) } else { Err(Failure::Silent) }), *now);
        *now += ms(100);
        standing.health == Health::Up
    });
    up.count() as u64 * 100
}

#[test]
fn flaps_are_damped_and_forgiven() {
    let mut now = Instant::now();
    for half in [500, 1000] {
        let (mut standing, flap) = (Standing::new(watch(0).link.damping, now), [(false, half), (true, half)]);
        let mut up = |phases: &[_]| endure(&mut standing, &mut now, phases);
        assert_eq!(up(&[(true, 1000)]), 1000);
        assert_eq!(up(&flap), half - 100);
        assert_eq!(up(&flap.repeat(100)), 0);
        assert_eq!(up(&[(true, 130_000 - half)]), 70_000);
        assert_eq!(up(&[(false, 3000), (true, 5000), (false, 100), (true, 1000)]), 4900 + 900);
        assert_eq!(up(&[(false, 100), (true, 3000)]), 1000);
        assert_eq!(up(&[(false, 60_000), (true, 1000)]), 900);
    }
    let mut undamped = Standing::new(Damping { least: ms(0), most: ms(0) }, now);
    assert_eq!(endure(&mut undamped, &mut now, &[(true, 100), (false, 100)].repeat(50)), 5000);
}
