use std::cell::Cell;
use std::rc::Rc;

use weir_wire::build::BROADCAST;

use super::*;
use crate::watch::sim::{self, Pair, leasing, ms};
use crate::{Failure, Health, Notice};

const MAC: Mac = [2, 0, 0, 0, 0, 1];
const STATION: Mac = [2, 0, 0, 0, 0, 2];
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const NONE: Ipv4Addr = Ipv4Addr::UNSPECIFIED;

struct Bench {
    client: Client,
    start: Instant,
    now: Instant,
    /// The last frame that it sent.
    sent: Vec<u8>,
}

impl Bench {
    fn new() -> Self {
        let now = Instant::now();
        let mut bench = Self { client: Client::new(MAC, &leasing(None).hosts, now), start: now, now, sent: Vec::new() };
        bench.next();
        bench
    }

    fn bound() -> Self {
        let mut bench = Self::new();
        bench.answer(Verdict::Offer, |_| {});
        bench.next();
        assert_eq!(bench.asks(), (3, NONE, Some(ADDRESS), Some(SERVER), BROADCAST));
        bench.answer(Verdict::Ack, |_| {});
        assert_eq!(bench.client.ends(), Some(LinkEnds { address: ADDRESS.into(), gateway: SERVER.into() }));
        bench
    }

    /// Waits for its next frame, and returns the seconds since the start.
    fn next(&mut self) -> f64 {
        self.now = self.now.max(self.client.deadline());
        self.sent = self.client.poll(self.now).unwrap();
        (self.now - self.start).as_secs_f64()
    }

    /// The last frame's type, source, requested address, chosen server, and receiver.
    fn asks(&self) -> (u8, Ipv4Addr, Option<Ipv4Addr>, Option<Ipv4Addr>, Mac) {
        let address = |bytes: &[u8]| Ipv4Addr::from(*bytes.first_chunk::<4>().unwrap());
        let option = |code| self.sent[282..].windows(6).find(|it| it[..2] == [code, 4]).map(|it| address(&it[2..]));
        assert_eq!(self.sent[26..30], self.sent[54..58]);
        (self.sent[284], address(&self.sent[26..]), option(50), option(54), *self.sent.first_chunk().unwrap())
    }

    fn answer(&mut self, verdict: Verdict, edit: impl Fn(&mut Answer)) {
        let frame = sim::dhcp_answer(2, sim::transaction(&self.sent).unwrap(), ADDRESS.octets(), SERVER.octets());
        let mut answer = Answer { verdict, ..Answer::parse(&frame[42..]).unwrap() };
        edit(&mut answer);
        self.client.receive(answer, STATION, self.now);
    }
}

#[test]
fn it_renews_then_rebinds_and_then_loses_its_lease() {
    let (mut bench, mut transactions) = (Bench::bound(), std::collections::BTreeSet::new());
    let renewals = [500.0, 687.5, 781.25, 841.25].map(|time| (time, STATION));
    for (time, station) in renewals.into_iter().chain([875.0, 937.5, 997.5].map(|time| (time, BROADCAST))) {
        assert_eq!((bench.next(), bench.asks()), (time, (3, ADDRESS, None, None, station)));
        assert!(bench.client.ends().is_some() && transactions.insert(sim::transaction(&bench.sent)));
    }
    assert_eq!((bench.next(), bench.asks(), bench.client.ends()), (1000.0, (1, NONE, None, None, BROADCAST), None));
}

#[test]
fn a_renewal_counts_from_its_request_and_has_sane_times() {
    for (times, renewal) in [((Some(20), Some(30)), 20.0), ((Some(0), Some(5000)), 500.0), ((Some(90), Some(60)), 60.0)]
    {
        let mut bench = Bench::bound();
        bench.next();
        bench.now += ms(2000);
        bench.answer(Verdict::Ack, |it| ((it.renewal_time, it.rebinding_time), it.router) = (times, None));
        assert_eq!(bench.client.report(bench.now).unwrap().left, Some(ms(998_000)));
        assert_eq!(bench.next(), 500.0 + renewal);
    }
    let mut bench = Bench::bound();
    bench.next();
    bench.answer(Verdict::Ack, |it| it.lease_time = Some(FOR_EVER));
    assert_eq!(bench.client.report(bench.now).unwrap().left, None);
}

#[test]
fn it_backs_off_from_silence_and_from_a_server_that_always_refuses() {
    for refuses in [false, true] {
        let (mut bench, mut last, mut is_jittered) = (Bench::new(), 0.0, false);
        for wait in [2.0, 4.0, 8.0, 16.0, 32.0, 32.0, 32.0] {
            if refuses {
                bench.answer(Verdict::Offer, |_| {});
                bench.next();
                bench.answer(Verdict::Nak, |_| {});
            }
            let time = bench.next();
            assert!((0.749..1.001).contains(&((time - last) / wait)) && bench.asks().0 == 1, "{last} to {time}");
            (is_jittered, last) = (is_jittered || time - last < wait - 0.001, time);
        }
        assert!(is_jittered);
    }
}

#[test]
fn it_takes_only_sound_answers_to_its_own_question() {
    let unsound = ["0.0.0.0", "0.1.2.3", "127.0.0.1", "224.0.0.1", "240.0.0.1", "255.255.255.255", "10.1.1.7"];
    let mut bench = Bench::new();
    for (verdict, refused) in [(Verdict::Offer, 19), (Verdict::Ack, 38)] {
        for address in unsound.map(|text| text.parse().unwrap()) {
            bench.answer(verdict, |it| it.address = address);
            bench.answer(verdict, |it| it.router = Some(address));
        }
        bench.answer(verdict, |it| it.address = Ipv4Addr::new(169, 254, 1, 1));
        bench.answer(verdict, |it| it.router = Some(ADDRESS));
        bench.answer(verdict, |it| it.router = None);
        bench.answer(verdict, |it| it.server = None);
        bench.answer(verdict, |it| it.lease_time = Some(9));
        bench.answer(verdict, |it| it.transaction ^= 1);
        bench.answer(verdict, |it| it.client = STATION);
        assert_eq!((bench.client.refused, bench.client.ends(), bench.client.poll(bench.now)), (refused, None, None));
        bench.answer(Verdict::Offer, |_| {});
        bench.client.poll(bench.now);
        bench.answer(Verdict::Ack, |it| it.server = Some(ADDRESS));
    }
    bench.answer(Verdict::Ack, |_| {});
    bench.answer(Verdict::Nak, |_| {});
    assert!(bench.client.ends().is_some());
    bench.client.configure(MAC, &["192.0.2.9/24".parse().unwrap()], bench.now);
    assert_eq!(bench.client.ends(), None);
}

#[test]
fn it_asks_again_when_the_carrier_returns_and_keeps_its_lease_meanwhile() {
    let mut bench = Bench::bound();
    bench.client.ask_again(bench.now);
    for kind in [3, 3, 3, 1] {
        bench.next();
        assert_eq!(bench.asks(), (kind, NONE, Some(ADDRESS), None, BROADCAST));
    }
    assert!(bench.client.ends().is_some());
    bench.client.ask_again(bench.now);
    let time = bench.next();
    bench.answer(Verdict::Nak, |_| {});
    assert_eq!((bench.client.ends(), bench.next(), bench.asks().0), (None, time, 1));
}

#[test]
fn a_link_is_used_only_while_both_it_and_the_tables_have_the_lease() {
    const NO_LEASE: Health = Health::Down(Failure::NoLease);
    let mut pair = Pair::new([leasing(None), sim::watch(1)]);
    let (asked, others) = (Rc::new(Cell::new([0; 4])), Rc::new(Cell::new(0)));
    let (seen, counted) = (Rc::clone(&asked), Rc::clone(&others));
    pair.cable = Box::new(move |side, frame| {
        match sim::transaction(frame) {
            Some(transaction) => seen.set(transaction),
            None => counted.set(counted.get() + usize::from(side == 0)),
        }
        true
    });
    let answer = |pair: &mut Pair, kinds: &[u8]| {
        for &kind in kinds {
            pair.notices[0].clear();
            pair.deliver(0, sim::dhcp_answer(kind, asked.get(), ADDRESS.octets(), SERVER.octets()));
            pair.run(ms(0));
        }
    };
    let health = |pair: &Pair| pair.sides[0].links[0].standing.health;
    pair.run(ms(1100));
    answer(&mut pair, &[2, 5]);
    assert_eq!((health(&pair), &pair.notices[0][..], others.get()), (NO_LEASE, &[Notice::Leased][..], 0));
    pair.configure(0, leasing(pair.sides[0].links[0].lease()));
    pair.run(ms(300));
    assert_eq!(health(&pair), Health::Up);

    pair.set_carrier(0, false);
    pair.set_carrier(0, true);
    pair.run(ms(2000));
    assert_eq!(health(&pair), Health::Up);
    others.set(0);
    answer(&mut pair, &[6]);
    assert!(matches!(&pair.notices[0][..], [Notice::Usable(none), _, Notice::Leased] if none.is_empty()));
    pair.run(ms(1500));
    assert_eq!((health(&pair), others.get()), (NO_LEASE, 0));
    // The tables never heard of the loss.
    answer(&mut pair, &[2, 5]);
    pair.run(ms(3500));
    assert_eq!(health(&pair), Health::Up);
}
