//! Timeouts, `learn` and `fin_timeout`.

use proptest::prelude::*;
use weir_engine::learn::{MAX_LEARNED, MAX_LEARNED_PER_PORT};
use weir_engine::*;
use weir_wire::Field;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, FIN, RST};

use crate::rig::*;

const MILLISECOND: u64 = SECOND / 1000;

/// A switch with someone who keeps its tables.
struct Kept {
    rig: Rig,
    tables: Tables,
    /// When each rule went, its cookie, and why.
    gone: Vec<(u64, u64, Removal)>,
    publications: usize,
}

impl Kept {
    fn new(text: &str, workers: usize) -> Self {
        let mut rig = Rig::with(Settings { workers, ..Settings::default() }, flows(text));
        rig.workers.iter_mut().for_each(|worker| worker.set_ports(Ports::Only(vec![1, 2, 3, port::LOCAL])));
        let tables = Tables::new(rig.workers[0].pipeline().clone(), rig.now);
        Self { rig, tables, gone: Vec::new(), publications: 0 }
    }

    fn ports(&mut self, in_port: u32, draft: &Draft) -> Vec<u32> {
        let ports = self.rig.ports(in_port, draft);
        self.amend();
        ports
    }

    fn amend(&mut self) {
        for upcall in self.rig.outbox.upcalls.drain(..) {
            let Upcall::Amend(amendment) = upcall else { panic!("{upcall:?}") };
            self.tables.amend(*amendment, self.rig.now);
        }
        self.publish();
    }

    fn publish(&mut self) {
        if let Some(pipeline) = self.tables.publish() {
            self.rig.workers.iter_mut().for_each(|worker| _ = worker.install(pipeline.clone()));
            self.publications += 1;
        }
    }

    fn wait(&mut self, milliseconds: u64) {
        let end = self.rig.now + milliseconds * MILLISECOND;
        while self.tables.next_expiry() <= end {
            self.rig.now = self.rig.now.max(self.tables.next_expiry());
            let sum = |&rule: &u32| {
                let mut sum = Traffic::default();
                self.rig.workers.iter().for_each(|worker| sum += worker.rule_counters()[rule as usize]);
                sum
            };
            let removed = self.tables.expire(self.rig.now, |rules| rules.iter().map(sum).collect());
            self.gone.extend(removed.iter().map(|removed| (self.rig.now, removed.rule.cookie, removed.why)));
            self.publish();
        }
        self.rig.now = end;
    }

    fn remove(&mut self, cookie: u64) {
        let number = self.tables.rules(None).find(|(_, rule)| rule.cookie == cookie).unwrap().0;
        self.tables.remove(number);
        self.publish();
    }
}

fn between(src: u32, dst: u32) -> Draft {
    let mac = |host: u32| [&[2, 0], &host.to_be_bytes()[..]].concat().try_into().unwrap();
    Draft::udp(V4.at(1, 1), V4.at(2, 2)).macs(mac(src), mac(dst))
}

fn learning_switch(options: &str, workers: usize) -> Kept {
    let text = format!(
        "cookie=1,actions=learn(table=1,cookie=7,{options}dl_dst=dl_src,output:NXM_OF_IN_PORT[]),resubmit(,1)
         table=1,priority=0,actions=3"
    );
    Kept::new(&text, workers)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn a_rule_never_goes_early_and_is_late_by_no_more_than_is_stated(
        timeouts in prop::collection::vec((0..15u64, 0..40u64), 1..6),
        packets in prop::collection::vec((0..6usize, 0..3000u64), 0..60),
    ) {
        let line = |(at, (idle, hard))| format!("cookie={at},udp,tp_dst={at},idle_timeout={idle},hard_timeout={hard},actions=2\n");
        let mut kept = Kept::new(&timeouts.iter().copied().enumerate().map(line).collect::<String>(), 2);
        let start = kept.rig.now;
        let mut used = [start; 6];
        for (rule, pause) in packets {
            kept.wait(pause);
            if !kept.ports(1, &Draft::udp(V4.at(1, 1), V4.at(2, rule as u16))).is_empty() {
                let idle = timeouts[rule].0 * SECOND;
                prop_assert!(idle == 0 || kept.rig.now <= used[rule] + idle + SECOND.min(idle / 10) + 201 * MILLISECOND);
                used[rule] = kept.rig.now;
            }
        }
        kept.wait(60_000);
        prop_assert_eq!(kept.gone.len(), timeouts.iter().filter(|&&both| both != (0, 0)).count());
        prop_assert_eq!(kept.tables.next_expiry(), NEVER);
        for (time, rule, why) in kept.gone {
            let (idle, hard) = timeouts[rule as usize];
            let (from, timeout, slack) = match why {
                Removal::HardTimeout => (start, hard, 10 * MILLISECOND),
                _ => (used[rule as usize], idle, SECOND.min(idle * SECOND / 10) + 200 * MILLISECOND),
            };
            let due = from + timeout * SECOND;
            prop_assert!(timeout != 0 && (due..=due + slack).contains(&time), "{why:?} at {time} for {due}");
        }
    }
}

#[test]
fn a_modified_rule_keeps_its_timers_and_a_replaced_one_starts_anew() {
    let mut kept = Kept::new("", 1);
    let made = |cookie: u64, since| Rule {
        cookie,
        life: Life { since, idle_timeout: 5, ..Life::default() },
        ..rule(0, cookie as u16, all(), [])
    };
    let start = kept.rig.now;
    for (now, second) in [(start, start), (start + 3 * SECOND, start + 3 * SECOND)] {
        kept.tables.put(made(1, start), true, now).unwrap();
        kept.tables.put(made(2, second), true, now).unwrap();
        kept.publish();
        kept.wait(3000);
    }
    kept.wait(9000);
    let seconds: Vec<_> = kept.gone.iter().map(|&(time, cookie, _)| (cookie, (time - start) / SECOND)).collect();
    assert_eq!(seconds, [(1, 5), (2, 8)]);
}

#[test]
fn a_station_is_learned_and_followed_on_every_worker() {
    let mut kept = learning_switch("", 2);
    assert_eq!(kept.ports(2, &between(2, 1)), [3]);
    for port in [1, port::LOCAL, 1, port::LOCAL, 1] {
        assert_eq!(kept.ports(port, &between(1, 2)), [2]);
        assert_eq!([0; 2].map(|_| kept.ports(2, &between(2, 1))), [[port]; 2]);
    }
    assert_eq!((kept.tables.learned(), kept.publications), ((2, 0), 6));
}

#[test]
fn what_is_known_renews_its_rule_without_an_upcall() {
    let mut kept = learning_switch("hard_timeout=2,", 1);
    kept.ports(1, &between(1, 2));
    for _ in 0..20 {
        kept.wait(1999);
        kept.rig.ports(1, &between(1, 2));
        assert!(kept.rig.outbox.upcalls.is_empty());
    }
    let last = kept.rig.now;
    kept.wait(5000);
    let [(time, 7, Removal::HardTimeout)] = kept.gone[..] else { panic!("{:?}", kept.gone) };
    assert!((0..=10 * MILLISECOND).contains(&(time - last - 2 * SECOND)));
    assert_eq!(kept.publications, 2);
}

#[test]
fn a_rule_that_a_stronger_one_hides_is_renewed_and_changes_nothing() {
    let mut kept = Kept::new("actions=learn(table=1,priority=1,hard_timeout=1,dl_src)\ntable=1,actions=drop", 1);
    for _ in 0..10 {
        (0..9).for_each(|_| _ = kept.rig.ports(1, &between(1, 2)));
        assert_eq!(kept.rig.outbox.upcalls.len(), 1);
        kept.amend();
        kept.wait(900);
    }
    assert_eq!((kept.gone.len(), kept.publications), (0, 1));
}

#[test]
fn a_limit_stops_new_rules_until_there_is_room() {
    let mut kept = learning_switch("limit=2,", 1);
    (1..5).for_each(|host| _ = kept.ports(1, &between(host, 9)));
    assert_eq!(kept.tables.learned(), (2, 2));
    // A station may still move.
    kept.ports(2, &between(1, 9));
    assert_eq!(kept.ports(1, &between(2, 1)), [2]);
    kept.remove(7);
    [4, 3].into_iter().for_each(|host| _ = kept.ports(1, &between(host, 9)));
    assert_eq!([4, 3].map(|host| kept.rig.ports(2, &between(9, host))), [[1], [3]]);
}

#[test]
fn a_flood_on_one_port_leaves_the_others_their_share() {
    let mut kept = learning_switch("", 1);
    (0..9000).for_each(|host| _ = kept.rig.ports(1, &between(host, 0)));
    let asked = kept.rig.outbox.upcalls.len();
    assert!((4000..4040).contains(&asked), "{asked}");
    assert_eq!(kept.rig.stats().unlearned, 9000 - asked as u64);
    kept.rig.ports(2, &between(1 << 20, 0));
    assert_eq!(kept.rig.outbox.upcalls.len(), asked + 1);

    let Some(Upcall::Amend(sample)) = kept.rig.outbox.upcalls.pop() else { panic!() };
    let learn::Amendment::Learn { mut proposal, .. } = *sample else { panic!() };
    for (in_port, total) in [(1, MAX_LEARNED_PER_PORT), (2, MAX_LEARNED), (3, MAX_LEARNED)] {
        for host in 0..=MAX_LEARNED_PER_PORT as u128 {
            proposal.matches = from_port(in_port).with(Field::EthDst, host);
            kept.tables.amend(learn::Amendment::Learn { proposal: proposal.clone(), teacher: None, in_port }, 1);
        }
        assert_eq!(kept.tables.learned().0, total);
    }
}

#[test]
fn learned_rules_go_with_the_last_action_that_owns_them() {
    let teach = |port| format!("cookie={port},in_port={port},actions=clone(learn(cookie=7,delete_learned,dl_src))\n");
    let mut kept = Kept::new(&format!("{}{}table=1,cookie=8,actions=drop", teach(1), teach(2)), 1);
    kept.ports(1, &between(1, 0));
    kept.remove(1);
    let taken_back = kept.tables.atomically(|tables| {
        let number = tables.find(0, 0x8000, &from_port(2)).unwrap();
        tables.remove(number).map_or(Ok(()), Err)
    });
    kept.wait(1);
    assert!(taken_back.is_err() && kept.gone.is_empty());
    // This one is still on its way when the rule goes.
    kept.rig.ports(2, &between(2, 0));
    kept.remove(2);
    kept.wait(1);
    kept.amend();
    assert!(matches!(kept.gone[..], [(_, 7, Removal::Deleted)]));
    assert_eq!((kept.tables.learned().0, kept.tables.count(1)), (0, 1));
}

#[test]
fn the_end_of_a_connection_shortens_the_life_of_its_rule_even_on_a_shortcut() {
    for end in [FIN | ACK, RST] {
        let mut kept = Kept::new(
            "tcp,in_port=1,actions=learn(table=1,idle_timeout=60,fin_idle_timeout=2,dl_type=0x800,nw_proto=6,\
             tcp_dst=tcp_src,output:NXM_OF_IN_PORT[]),ct(commit),2
             tcp,in_port=2,actions=ct(commit),resubmit(,1)",
            1,
        );
        let (client, server) = (V4.at(1, 7), V4.at(2, 80));
        kept.ports(1, &Draft::tcp(client, server).flags(ACK).seq(1).ack(1));
        let reply = |flags| Draft::tcp(server, client).flags(flags).seq(1).ack(1);
        (0..9).for_each(|_| assert_eq!(kept.ports(2, &reply(ACK)), [1]));
        assert!(kept.rig.stats().cache_hits > 0);
        kept.wait(10_000);
        assert_eq!(kept.ports(2, &reply(end)), [1]);
        kept.wait(2000);
        assert!(kept.gone.is_empty());
        kept.wait(400);
        assert!(matches!(kept.gone[..], [(_, _, Removal::IdleTimeout)]));
    }
}

#[test]
fn nothing_is_learned_from_a_trace_or_from_a_header_that_is_missing() {
    let mut kept = Kept::new("ip,actions=learn(dl_type=0x800,nw_dst=nw_src),2", 1);
    let frame = between(1, 2).finish();
    let trace = kept.rig.workers[0].trace(&frame, 1, None);
    assert!(trace.notes.iter().any(|note| matches!(note, Note::Learns { is_known: false, .. })));
    assert_eq!(kept.rig.pass_frame(1, &frame[..20]), Err("malformed_network"));
    assert!(kept.rig.outbox.upcalls.is_empty());
    kept.ports(1, &between(1, 2));
    assert_eq!(kept.tables.learned().0, 1);
}
