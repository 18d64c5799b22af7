//! Verdicts, and what is reported of them.

use weir_engine::*;
use weir_wire::Field;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::ACK;

use crate::rig::*;

fn verdict(outcome: Outcome, name: &str) -> Action {
    Action::Verdict(Ruling { outcome, rule: Some(name.into()), reason: None })
}

/// Every packet of a connection meets the rule for its server's port, and the rest is denied.
fn judging(rules: &[(u16, Outcome, &str)]) -> Vec<Rule> {
    let default = Action::Verdict(Ruling { outcome: Outcome::Deny, rule: None, reason: Some(Reason::NoRule) });
    let mut all_rules = vec![
        rule(0, 0, all(), [track(1)]),
        rule(
            1,
            100,
            in_state(all(), ct_state::INVALID),
            [Action::Verdict(Ruling { outcome: Outcome::Deny, rule: None, reason: None })],
        ),
        rule(1, 0, all(), [default]),
        rule(2, 0, from_port(1), [commit(None), Action::Output(2)]),
        rule(2, 0, from_port(2), [Action::Output(1)]),
    ];
    for (&(port, outcome, name), line) in rules.iter().zip(1..) {
        let mut matches = all();
        matches.set(Field::CtTpDst, port.into(), 0xffff);
        let actions: Vec<_> =
            [verdict(outcome, name)].into_iter().chain(outcome.passes().then_some(Action::Resubmit(2))).collect();
        all_rules
            .push(Rule { origin: Origin { file: "f".into(), line }, ..rule(1, 50 - line as u16, matches, actions) });
    }
    all_rules
}

fn listening(rules: Vec<Rule>) -> Rig {
    Rig::with(Settings { decisions: true, ..Settings::default() }, rules)
}

fn decisions(rig: &mut Rig) -> Vec<Decision> {
    let decision = |event| if let Event::Decision(decision) = event { Some(*decision) } else { None };
    rig.outbox.events.drain(..).filter_map(decision).collect()
}

fn brief(decision: &Decision) -> (Scope, Outcome, Option<&str>, Option<Reason>) {
    let Judgement { verdict, rule, reason, .. } = &decision.judgement;
    (decision.scope, *verdict, rule.as_deref(), *reason)
}

const FIRST: Scope = Scope::Connection { is_first: true };

fn talk(rig: &mut Rig, port: u16, packets: usize) -> &'static str {
    let segment = Draft::tcp(V4.at(1, 999), V4.at(2, port)).flags(ACK).seq(1001).ack(5001);
    (0..packets).map(|_| rig.fate(1, &segment)).last().unwrap()
}

#[test]
fn a_connection_is_reported_once_and_again_when_its_rule_changes() {
    let mut rig = listening(judging(&[(80, Outcome::Allow, "web")]));
    rig.handshake(V4.at(1, 999), V4.at(2, 80));
    talk(&mut rig, 80, 20);
    assert_eq!(decisions(&mut rig).iter().map(brief).collect::<Vec<_>>(), [(FIRST, Outcome::Allow, Some("web"), None)]);
    let judgement = rig.connections()[0].judgement.clone().unwrap();
    assert_eq!((judgement.client.port, judgement.server.port, judgement.origin.unwrap().line), (Some(1), Some(2), 1));

    rig.reload(judging(&[(22, Outcome::Deny, "ssh"), (80, Outcome::Allow, "web")]));
    talk(&mut rig, 80, 20);
    assert_eq!(decisions(&mut rig), []);
    assert_eq!(rig.connections()[0].judgement.as_ref().unwrap().origin.as_ref().unwrap().line, 2);

    rig.reload(judging(&[]));
    assert_eq!(talk(&mut rig, 80, 20), "no_rule");
    rig.wait(6);
    let cut = |count| (Scope::Packets(count), Outcome::Deny, None, Some(Reason::NoRule));
    assert_eq!(decisions(&mut rig).iter().map(brief).collect::<Vec<_>>(), [cut(1), cut(19)]);
    assert_eq!(rig.connections()[0].judgement.as_ref().unwrap().verdict, Outcome::Deny);
}

#[test]
fn an_invalid_segment_does_not_change_its_connections_judgement() {
    let mut rig = listening(judging(&[(80, Outcome::Allow, "web")]));
    rig.handshake(V4.at(1, 999), V4.at(2, 80));
    assert_eq!(rig.fate(2, &Draft::tcp(V4.at(2, 80), V4.at(1, 999)).flags(ACK).seq(1 << 30).ack(1001)), "tcp_window");
    let last = decisions(&mut rig).pop().unwrap();
    assert_eq!(brief(&last), (Scope::Packets(1), Outcome::Deny, None, Some(Reason::TcpWindow)));
    assert_eq!((last.is_reply, last.tuple.unwrap().dst_port, last.judgement.server.port), (true, 80, Some(2)));
    assert_eq!(rig.connections()[0].judgement.as_ref().unwrap().verdict, Outcome::Allow);
}

#[test]
fn audit_and_hits_count_every_packet_through_shortcuts_and_reloads() {
    let mut rig = listening(judging(&[(80, Outcome::WouldDrop, "old"), (81, Outcome::Allow, "other")]));
    rig.handshake(V4.at(1, 999), V4.at(2, 80));
    talk(&mut rig, 80, 47);
    rig.reload(judging(&[(80, Outcome::Allow, "new"), (82, Outcome::Deny, "gap"), (83, Outcome::Deny, "old")]));
    talk(&mut rig, 80, 7);
    assert_eq!(rig.stats().would_drop.into_iter().collect::<Vec<_>>(), [((Some("old".into()), "rule"), 50)]);
    let worker = &rig.workers[0];
    let counted = worker.pipeline().rules().iter().zip(worker.rule_counters());
    let hits: Vec<_> =
        counted.filter_map(|(rule, hits)| Some((rule.ruling()?.rule.as_deref()?, hits.packets))).collect();
    assert_eq!(hits, [("new", 7), ("gap", 0), ("old", 50)]);
}

#[test]
fn allow_does_not_replace_would_drop_and_a_copy_that_is_sent_outweighs_one_that_is_not() {
    let rules = vec![
        rule(0, 0, all(), [Action::Resubmit(1), Action::Resubmit(2), Action::Resubmit(3)]),
        rule(1, 0, all(), [verdict(Outcome::WouldDrop, "trial")]),
        rule(2, 0, all(), [verdict(Outcome::Allow, "all"), Action::Output(2)]),
        rule(3, 0, all(), [verdict(Outcome::Deny, "elsewhere")]),
    ];
    let mut rig = listening(rules);
    assert_eq!(rig.fate(1, &Draft::udp(V4.at(1, 1), V4.at(2, 2))), "passed");
    let expected = (Scope::Packets(1), Outcome::WouldDrop, Some("trial"), Some(Reason::Rule));
    assert_eq!(decisions(&mut rig).iter().map(brief).collect::<Vec<_>>(), [expected]);
}

#[test]
fn a_flood_is_bounded_loses_no_count_and_hides_no_rare_drop() {
    let mut rig = listening(judging(&[(23, Outcome::Deny, "telnet")]));
    let mut send = |in_port, host, port| _ = rig.send(in_port, &Draft::udp(V4.at(host, 9), V4.at(2, port)).finish());
    (100..20_100).for_each(|port| send(1, 66, port));
    send(1, 7, 445);
    (1000..21_000).for_each(|forged| send(1, forged, 80));
    send(1, 8, 23);
    send(3, 9, 445);
    rig.wait(6);
    let all = decisions(&mut rig);
    assert!(all.len() < 2000, "{} events", all.len());
    assert_eq!(all.iter().map(|decision| decision.scope.packets()).sum::<u64>(), 40_003);
    for host in [7, 8, 9] {
        assert!(all.iter().any(|one| one.scope == Scope::Packets(1) && one.tuple.unwrap().src_ip() == V4.host(host)));
    }
}

#[test]
fn plain_rules_have_their_drops_reported_only_to_a_listener() {
    let rules = || vec![Rule { origin: Origin { file: "f".into(), line: 4 }, ..rule(0, 0, from_port(1), []) }];
    let (mut rig, mut deaf, packet) = (listening(rules()), Rig::new(rules()), Draft::udp(V4.at(1, 1), V4.at(2, 2)));
    [1, 2].into_iter().for_each(|port| _ = (rig.fate(port, &packet), deaf.fate(port, &packet)));
    let found = decisions(&mut rig).into_iter().map(|one| (one.judgement.origin.map(|at| at.line), one.is_refusal));
    assert_eq!((found.collect::<Vec<_>>(), decisions(&mut deaf)), (vec![(Some(4), false), (None, false)], vec![]));
}

#[test]
fn under_audit_the_first_reason_to_drop_is_the_one_that_counts() {
    let because = |reason| Action::Verdict(Ruling { outcome: Outcome::WouldDrop, rule: None, reason: Some(reason) });
    let mut rig = listening(vec![
        rule(0, 0, all(), [because(Reason::Spoofed), Action::Resubmit(1)]),
        rule(1, 0, all(), [because(Reason::NoRule), Action::Output(2)]),
    ]);
    assert_eq!(rig.fate(1, &Draft::udp(V4.at(1, 1), V4.at(2, 2))), "passed");
    assert_eq!(rig.stats().would_drop.into_iter().collect::<Vec<_>>(), [((None, "spoofed"), 1)]);
}
