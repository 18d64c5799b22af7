//! An engine and its lender, with the test as the controller and the switch.

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use weir_engine::security::Files;
use weir_engine::tier::CREDIT_INTERVAL;
use weir_engine::{Ending, Event, Flow, Outbox, Pipeline, SECOND, Sentence, Settings, Switch, Worker};
use weir_offload::Strategy;
use weir_wire::build::Draft;
use weir_wire::numbers::ether;
use weir_wire::numbers::tcp::{ACK, FIN, SYN};
use weir_wire::{Frame, Meta};

use super::*;

const PORT: u32 = 4;
const COPY: u8 = 7;
const MACS: [Mac; 2] = [[2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]];
/// Nine tenths of the detector's threshold, for half a second.
const LUMP: Traffic = Traffic { packets: 450, bytes: 450_000 };
const RULES: &str = "
    ip,actions=sec_quarantine(),ct(table=1)
    table=1,priority=4,ip,ct_state=+trk+inv,actions=verdict(deny)
    table=1,priority=3,tcp,tp_dst=23,actions=verdict(deny)
    table=1,priority=2,ip,ct_state=+trk+new,actions=ct(commit),goto_table:2
    table=1,priority=1,ip,actions=goto_table:2
    table=2,ip,actions=sec_dos(mbps=8,policy=discard),set_queue:3,in_port";

struct Rig {
    switch: Arc<Switch>,
    worker: Worker,
    lender: Lender,
    book: Arc<Mutex<Book>>,
    time: Arc<AtomicU64>,
    outbox: Outbox,
}

/// A TCP connection, with the next number of each side.
struct Talk {
    ends: [SocketAddr; 2],
    next: [u32; 2],
}

impl Talk {
    fn new(client_port: u16, server_port: u16) -> Self {
        Self { ends: [([10, 0, 0, 1], client_port).into(), ([10, 0, 0, 2], server_port).into()], next: [1000, 5000] }
    }

    fn segment(&mut self, side: usize, flags: u8, data: usize) -> Draft {
        let draft = Draft::tcp(self.ends[side], self.ends[1 - side]).macs(MACS[side], MACS[1 - side]);
        let draft = draft.flags(flags).seq(self.next[side]).ack(self.next[1 - side]).payload(&vec![0; data]);
        self.skip(side, data as u32 + u32::from(flags & (SYN | FIN) != 0));
        draft
    }

    fn skip(&mut self, side: usize, bytes: u32) {
        self.next[side] = self.next[side].wrapping_add(bytes);
    }
}

fn pipeline(text: &str, previous: Option<&Pipeline>) -> Arc<Pipeline> {
    let files = &mut Files::new(|name| Err(name.into()));
    let rules = weir_openflow::parse_flows("", text, weir_inspect::ACTIONS, files, &Default::default());
    Arc::new(Pipeline::build(rules.unwrap_or_else(|errors| panic!("{errors}")), previous).unwrap())
}

fn times(count: u64) -> [Traffic; 2] {
    [Traffic { packets: LUMP.packets * count, bytes: LUMP.bytes * count }, Traffic::default()]
}

impl Rig {
    fn new(slots: usize) -> Self {
        let switch = Switch::new(Settings { flow_events: true, ..Settings::default() });
        let (mut worker, time) =
            (Worker::new(&switch, 0, pipeline(RULES, None)), Arc::new(AtomicU64::new(1000 * SECOND)));
        let (book, clock) = (Arc::new(Mutex::new(Book::new(0, COPY, 1000 * SECOND))), Arc::clone(&time));
        let tier = StockTier { book: Arc::clone(&book), now: Box::new(move || clock.load(Relaxed)) };
        let lender = Lender::for_stock(tier, &mut worker);
        let mut rig = Self { switch, worker, lender, book, time, outbox: Outbox::default() };
        rig.grant(slots);
        rig
    }

    fn now(&self) -> u64 {
        self.time.load(Relaxed)
    }

    fn grant(&mut self, slots: usize) {
        let (strategy, model) = (Strategy::Threshold, Default::default());
        let config = Config { strategy, slots: 0, rate: 1000.0, keep_idle: true, model, seed: 1 };
        self.lender.set_slots(&[(PORT, slots)], &config, self.now());
    }

    fn passes(&mut self, draft: Draft) -> bool {
        let (mut storage, now) = (Vec::new(), self.now());
        let mut frames =
            [Frame::copy_into(&mut storage, &draft.finish(), Meta { time: now, in_port: PORT, ..Meta::default() })];
        self.worker.process(&mut frames, &mut self.outbox);
        self.lender.hear(&mut self.worker, now);
        self.outbox.parcels(&frames).count() == 1
    }

    fn leap(&mut self, time: u64) {
        let now = self.time.fetch_add(time, Relaxed) + time;
        self.worker.advance(now, &mut self.outbox);
        self.lender.hear(&mut self.worker, now);
        while self.lender.deadline() <= now {
            self.lender.work(&mut self.worker, &mut self.outbox, now);
        }
    }

    fn wait(&mut self, time: u64) {
        (0..time / CREDIT_INTERVAL).for_each(|_| self.leap(CREDIT_INTERVAL));
    }

    fn changes(&mut self) -> Changes {
        let mut changes = Changes::default();
        lock(&self.book).take_changes(&mut changes, self.now());
        changes
    }

    /// Has it send enough to earn a slot.
    fn open(&mut self, talk: &mut Talk) -> Option<LoanId> {
        for (side, flags) in [(0, SYN), (1, SYN | ACK), (0, ACK)] {
            assert!(self.passes(talk.segment(side, flags, 0)));
        }
        self.wait(SECOND / 10);
        (0..24).for_each(|nth| assert!(self.passes(talk.segment(nth % 2, ACK, 500))));
        self.changes().lent.first().map(|&(id, _)| id)
    }

    fn poll(&mut self, id: LoanId, total: [Traffic; 2]) {
        lock(&self.book).hear_of_poll(self.now());
        lock(&self.book).count(id, total, self.now());
    }

    fn end(&mut self, id: LoanId, total: [Traffic; 2]) {
        lock(&self.book).end(id, total, self.now());
        self.wait(3 * CREDIT_INTERVAL);
    }

    fn flow(&self) -> Flow {
        self.worker.connections(0, 9).0.remove(0)
    }
}

#[test]
fn a_large_connection_is_lent_and_all_that_the_switch_carries_is_credited() {
    let (mut rig, mut talk) = (Rig::new(1), Talk::new(4000, 80));
    let id = rig.open(&mut talk).unwrap();
    let passage = lock(&rig.book).meet_master(rig.now())[0].1;
    assert_eq!((passage.port, passage.macs, passage.tuple.dst_port, passage.queue), (PORT, MACS, 80, Some(3)));
    assert_eq!(rig.open(&mut Talk::new(4001, 80)), None, "there is one slot");

    let (own, matched) = (rig.flow().to_server, rig.worker.rule_counters()[0]);
    // The switch counts twice a second and is asked as often, each with some jitter. So a second may have three lumps.
    for (nth, pause) in (1..).zip([450, 550, 450, 450, 550, 550, 450]) {
        rig.wait(pause * SECOND / 1000);
        rig.poll(id, times(nth));
    }
    rig.wait(SECOND / 10);
    assert_eq!((rig.changes(), rig.worker.stats().alerts), (Changes::default(), 0));
    assert_eq!((rig.flow().offloaded, rig.flow().to_server - own), (true, times(7)[0]));
    rig.end(id, times(8));
    assert_eq!((rig.flow().offloaded, rig.flow().to_server - own), (false, times(8)[0]));
    assert_eq!(rig.worker.rule_counters()[0] - matched, times(8)[0]);
}

#[test]
fn a_flood_a_quarantine_new_rules_and_fewer_slots_each_recall_it() {
    let causes: [fn(&mut Rig, LoanId); 4] = [
        |rig, id| rig.poll(id, times(5)),
        |rig, _| {
            let (start, detector, origin, signature) = Default::default();
            let (address, in_port, mac) = ([10, 0, 0, 2].into(), port::ANY, MACS[1]);
            let sentence = Sentence { address, in_port, mac, start, end: u64::MAX, detector, origin, signature };
            rig.switch.quarantine().follow([sentence], &[], rig.now());
        },
        |rig, _| {
            rig.worker.install(pipeline(&RULES.replace("=23", "=80"), Some(rig.worker.pipeline())));
            rig.lender.distrust_all();
            while rig.lender.review_some(&mut rig.worker, rig.time.load(Relaxed)) {}
        },
        |rig, _| rig.grant(0),
    ];
    for (nth, cause) in causes.into_iter().enumerate() {
        let (mut rig, mut talk) = (Rig::new(1), Talk::new(4000, 80));
        let id = rig.open(&mut talk).unwrap();
        rig.wait(SECOND / 5);
        assert_eq!(rig.changes(), Changes::default());
        cause(&mut rig, id);
        rig.wait(SECOND / 2);
        assert_eq!(rig.changes().recalled, [id], "cause {nth}");
        assert_eq!(rig.passes(talk.segment(0, ACK, 500)), nth == 3, "cause {nth}");
    }
}

#[test]
fn without_a_controller_it_lives_on_and_what_has_piled_up_is_no_flood() {
    let (mut rig, mut talk) = (Rig::new(1), Talk::new(4000, 80));
    let id = rig.open(&mut talk).unwrap();
    (0..4).for_each(|_| rig.leap(3600 * SECOND));
    let (own, polls) = (rig.flow().to_server, 4 * 3600 * 2);
    for nth in 0..4 {
        rig.poll(id, times(polls + nth));
        rig.wait(SECOND / 2);
    }
    assert_eq!((rig.changes(), rig.flow().to_server - own), (Changes::default(), times(polls + 3)[0]));
}

#[test]
fn one_that_has_ended_unseen_is_given_up_after_the_time_of_a_keep_alive() {
    let mut rig = Rig::new(1);
    let id = rig.open(&mut Talk::new(4000, 80)).unwrap();
    rig.end(id, times(1));
    rig.leap(123 * 60 * SECOND);
    assert!(rig.outbox.events.is_empty());
    rig.leap(2 * 60 * SECOND);
    assert!(
        matches!(&rig.outbox.events[..], [Event::Flow(flow, Ending::Timeout)] if flow.to_server.bytes > LUMP.bytes)
    );
}

#[test]
fn only_copies_that_rules_refuse_are_reported_and_once_a_second() {
    let (mut rig, mut talk) = (Rig::new(0), Talk::new(4000, 80));
    let copy = |draft: Draft| draft.vlan(ether::VLAN, u16::from(COPY) << 13 | 5);
    rig.open(&mut talk);
    talk.skip(0, 1 << 30);
    assert!(!rig.passes(copy(talk.segment(0, ACK, 1))) && !rig.passes(Talk::new(1, 23).segment(0, SYN, 0)));
    assert_eq!(rig.changes(), Changes::default());
    (0..2).for_each(|_| assert!(!rig.passes(copy(Talk::new(1, 23).segment(0, SYN, 0)))));
    let refused = Vec::from_iter(rig.changes().refused.iter().map(|one| (one.vlan, one.macs, one.tuple.dst_port)));
    assert_eq!(refused, [(5, MACS, 23)]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn whatever_went_by_unseen_its_packets_pass_again_and_strangers_then_do_not(
        unseen: [u32; 2],
        in_flight in 0..30_000u32,
        is_released: bool,
        senders in prop::collection::vec(0..2usize, 0..12),
    ) {
        let (mut rig, mut talk) = (Rig::new(1), Talk::new(4000, 80));
        let id = rig.open(&mut talk).unwrap();
        [0, 1].into_iter().for_each(|side| talk.skip(side, unseen[side]));
        if is_released {
            rig.end(id, times(0));
        }
        rig.grant(0);
        // The client sends an old segment again, and the server acknowledges all that came after it.
        talk.skip(0, in_flight.wrapping_neg());
        prop_assert!(rig.passes(talk.segment(0, ACK, 0)));
        talk.skip(0, in_flight);
        for side in senders {
            prop_assert!(rig.passes(talk.segment(side, ACK, 100)));
        }
        rig.end(id, times(0));
        for nth in 0..8 {
            prop_assert!(rig.passes(talk.segment(nth % 2, ACK, 100)));
        }
        talk.skip(0, 1 << 30);
        prop_assert!(!rig.passes(talk.segment(0, ACK, 0)));
    }
}
