//! Which connections are invalid, and which packets are hits.

use weir_engine::{SECOND, Settings};
use weir_wire::Meta;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, FIN, RST, SYN};

use crate::rig::{MILLISECOND, Rig, end, probe};

/// Whether the client sends it, its flags, its sequence number, and what it acknowledges.
type Step = (bool, u8, u32, u32);

const OPEN: [Step; 3] = [(true, SYN, 0, 0), (false, SYN | ACK, 0, 1), (true, ACK, 1, 1)];
const CLOSE: [Step; 3] = [(true, FIN | ACK, 1, 1), (false, FIN | ACK, 1, 2), (true, ACK, 2, 2)];
const FAR: u32 = 1 << 30;
const SESSION: &str = "sec_session(invalid=1,time=10)";

fn segment(number: u16, (from_client, flags, seq, ack): Step) -> Draft {
    let version = u32::from(number % 2);
    let (client, server) = (end(2 + version, 2000 + number), end(4 + version, 80));
    let draft = if from_client { Draft::tcp(client, server) } else { Draft::tcp(server, client) };
    draft.flags(flags).seq(seq).ack(ack)
}

/// The client's packets meet the first rule, and the server's the last.
fn play(rig: &mut Rig, connections: std::ops::Range<u16>, steps: &[Step]) {
    let last = rig.workers[0].pipeline().rules().len() - 1;
    for number in connections {
        for &step in steps {
            rig.send(if step.0 { 0 } else { last }, &segment(number, step));
        }
    }
}

fn invalid_of_twenty(mut rig: Rig, steps: &[Step]) -> u32 {
    play(&mut rig, 0..20, steps);
    rig.wait(2 * SECOND);
    let rules = rig.workers[0].pipeline().rules().len();
    (0..rules).find_map(|rule| rig.send(rule, &probe(1))).unwrap_or(0.0) as u32
}

#[test]
fn each_fault_counts_once_and_honest_connections_never() {
    let cases: [(&str, &[&[Step]], u32); 15] = [
        ("left open", &[&OPEN], 0),
        ("closed", &[&OPEN, &CLOSE], 0),
        ("closed, and its ports used again", &[&OPEN, &CLOSE, &OPEN], 0),
        ("refused", &[&OPEN[..1], &[(false, RST | ACK, 0, 1)]], 0),
        ("reset with data in flight", &[&OPEN, &[(true, RST, 1, 0), (false, ACK, FAR, 1)]], 0),
        ("only the client's packets cross the switch", &[&[OPEN[0], OPEN[2], CLOSE[0]]], 0),
        ("only the server's packets cross the switch", &[&[OPEN[1], (false, ACK, 1, 1), CLOSE[1]]], 0),
        ("unanswered", &[&[OPEN[0]; 3]], 20),
        ("never acknowledged", &[&OPEN[..2]], 20),
        ("an answer to nothing", &[&[OPEN[1]; 2]], 20),
        ("no handshake", &[&[OPEN[2]; 3]], 20),
        ("a reset of nothing", &[&[(true, RST, 5, 0)]], 20),
        ("illegal flags", &[&OPEN, &[(true, SYN | FIN, 1, 1), (false, 0, 1, 1)]], 20),
        ("out of window", &[&OPEN, &[(true, ACK, FAR, 1); 9]], 20),
        ("half open, with illegal flags too", &[&OPEN[..2], &[(true, FIN, 1, 0)]], 20),
    ];
    for (name, steps, expected) in cases {
        for workers in [1, 2] {
            assert_eq!(invalid_of_twenty(Rig::new(workers, &[SESSION]), &steps.concat()), expected, "{name}");
        }
    }
}

#[test]
fn an_action_on_one_direction_judges_the_whole_handshake() {
    for rules in [[SESSION, ""], ["", SESSION]] {
        assert_eq!(invalid_of_twenty(Rig::new(1, &rules), &OPEN), 0);
        assert_eq!(invalid_of_twenty(Rig::new(1, &rules), &OPEN[..2]), 20);
    }
}

#[test]
fn a_full_table_neither_hides_a_flood_nor_blames_honest_clients() {
    for connections_per_source in [Some(2), Some(100)] {
        let small =
            || Rig::with(Settings { max_connections: 5, connections_per_source, ..Settings::default() }, &[SESSION]);
        assert_eq!(invalid_of_twenty(small(), &OPEN[..1]), 20);
        assert_eq!(invalid_of_twenty(small(), &OPEN), 0);
        assert_eq!(invalid_of_twenty(small(), &[OPEN, CLOSE].concat()), 0);
    }
}

#[test]
fn a_handshake_may_take_one_retry() {
    let mut rig = Rig::new(1, &[SESSION]);
    play(&mut rig, 0..20, &OPEN[..1]);
    rig.wait(1300 * MILLISECOND);
    assert_eq!(invalid_of_twenty(rig, &OPEN), 0);
}

#[test]
fn a_half_open_connection_is_charged_to_its_client() {
    let mut rig = Rig::new(1, &["", "sec_session(invalid=1,time=10,by=src)"]);
    play(&mut rig, 0..20, &OPEN[..2]);
    rig.wait(2 * SECOND);
    assert_eq!(rig.send(1, &Draft::udp(end(4, 1), end(2, 1))), None);
    assert_eq!(rig.send(1, &probe(1)), Some(10.0));
}

#[test]
fn half_open_connections_count_from_when_patience_ran_out_even_within_a_batch() {
    let syns = (0..5).map(|number| (0, segment(number, OPEN[0]).finish()));
    for (pause, expected) in [(SECOND, &[][..]), (2 * SECOND, &[5.0]), (12 * SECOND, &[])] {
        let batch: Vec<_> = syns.clone().chain([(pause, probe(1).finish())]).collect();
        assert_eq!(Rig::new(1, &[SESSION]).send_batch(0, Meta::default(), &batch), expected);
    }
}

#[test]
fn blocked_clients_do_not_keep_a_shared_alarm_up() {
    let mut rig = Rig::new(1, &["sec_session(invalid=3,time=3,policy=discard)"]);
    play(&mut rig, 0..20, &OPEN[2..]);
    for number in 20..48 {
        play(&mut rig, number..number + 1, &OPEN[..1]);
        rig.wait(100 * MILLISECOND);
    }
    rig.wait(2 * SECOND);
    assert_eq!(rig.send(0, &probe(1)), None);
}

#[test]
fn probes_with_any_flags_are_hits_and_answers_are_none() {
    for (flags, hits) in [(SYN, true), (ACK, true), (FIN, true), (0, true), (SYN | ACK, false), (RST | ACK, false)] {
        let mut rig = Rig::new(1, &["sec_vscan(ports=2,time=1)"]);
        let values = (0..3).map(|port| rig.send(0, &Draft::tcp(end(2, 80), end(4, port)).flags(flags)));
        assert_eq!(values.last().flatten(), hits.then_some(3.0), "flags {flags}");
    }
}

#[test]
fn a_servers_replies_are_no_scan_when_the_table_is_full() {
    let settings = Settings { max_connections: 2, connections_per_source: Some(100), ..Settings::default() };
    let mut rig = Rig::with(settings, &["sec_vscan(ports=2,time=10)"]);
    play(&mut rig, 0..20, &[OPEN, CLOSE].concat()[..5]);
    assert_eq!(rig.send(0, &segment(0, OPEN[2])), None);
}

#[test]
fn an_alarm_reaches_a_settled_connection_whichever_rule_has_raised_it() {
    let scan = "sec_vscan(ports=3,time=5,by=src,id=1)";
    for raising in [scan, "sec_vscan(ports=900,time=5,by=src,id=1+2)"] {
        let mut rig = Rig::new(1, &[scan, raising]);
        assert!((0..10).all(|_| rig.send(0, &probe(1)).is_none()));
        (2..6).for_each(|port| _ = rig.send(1, &probe(port)));
        assert_eq!(rig.send(0, &probe(1)), Some(5.0), "{raising}");
        rig.wait(6 * SECOND);
        assert_eq!(rig.send(0, &probe(1)), None, "{raising}");
    }
}
