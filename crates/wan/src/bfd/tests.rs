use super::*;
use crate::BfdState::{AdminDown, Down, Init, Up};
use crate::watch::sim::ms;

fn timers(interval: u64, misses: u8) -> Timers {
    Timers { interval: ms(interval), misses }
}

fn from_peer(session: &Session, state: BfdState) -> Control {
    let (sends_every, receives_every) = (ms(10), ms(10));
    Control {
        state,
        misses: 3,
        sender: 9,
        receiver: session.discriminator,
        sends_every,
        receives_every,
        ..Control::default()
    }
}

/// It has sent what it had to, and finished its poll sequence.
fn session_in(state: BfdState, timers: Timers, now: Instant) -> Session {
    let mut session = Session::new(timers, 1);
    let heard: &[_] = match state {
        Init => &[Down],
        Up => &[Init, Up],
        _ => &[],
    };
    for &state in heard {
        session.receive(Control { is_final: state == Up, ..from_peer(&session, state) }, now);
    }
    assert_eq!(session.poll(now).unwrap().state, state);
    session
}

#[test]
fn a_packet_is_laid_out_as_the_rfc_says() {
    let bytes = [0x21, 0xe0, 3, 24, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0x27, 0x10, 0, 0x0f, 0x42, 0x40, 0, 0, 0, 0];
    let control = Control::parse(&bytes).unwrap();
    let Control { state: Up, diagnostic: 1, is_poll: true, is_final: false, misses: 3, sender: 1, receiver: 2, .. } =
        control
    else {
        panic!("{control:?}")
    };
    assert_eq!((control.sends_every, control.receives_every), (ms(10), ms(1000)));
    assert_eq!(control.to_bytes(), bytes);
    // The version, authentication, multipoint, the multiplier, the length, and either discriminator.
    for (at, value) in [(0, 0x01), (1, 0xc4), (1, 0xc1), (2, 0), (3, 23), (3, 25), (7, 0), (11, 0)] {
        let mut bad = bytes;
        bad[at] = value;
        assert_eq!(Control::parse(&bad), None, "byte {at}");
    }
    assert_eq!(Control::parse(&bytes[..23]), None);
}

#[test]
fn states_change_as_the_rfc_says_and_each_change_is_sent_at_once() {
    let now = Instant::now();
    for (own, nexts) in [(Down, [Down, Init, Up, Down]), (Init, [Down, Init, Up, Up]), (Up, [Down, Down, Up, Up])] {
        for (heard, next) in [AdminDown, Down, Init, Up].into_iter().zip(nexts) {
            let mut session = session_in(own, timers(10, 3), now);
            assert!(session.receive(from_peer(&session, heard), now));
            let sent = session.poll(now).map(|sent| (sent.state, sent.sends_every, sent.is_poll));
            let expected = (next, if next == Up { ms(10) } else { SLOW }, next == Up);
            assert_eq!(sent, (next != own).then_some(expected), "{own:?} hears {heard:?}");
        }
    }
}

#[test]
fn intervals_are_jittered_and_as_long_as_the_peer_needs() {
    for (misses, most) in [(3, 100), (1, 90)] {
        let mut now = Instant::now();
        let mut session = session_in(Up, timers(10, misses), now);
        let mut gaps = Vec::new();
        for _ in 0..200 {
            session.receive(Control { receives_every: ms(100), misses: 50, ..from_peer(&session, Up) }, now);
            let due = session.deadline().unwrap();
            assert!(session.poll(due - ms(1)).is_none() && session.poll(due).is_some());
            gaps.push(due - std::mem::replace(&mut now, due));
        }
        gaps.sort();
        assert!((ms(75)..ms(77)).contains(&gaps[0]) && (ms(most - 2)..=ms(most)).contains(&gaps[199]));
    }
}

#[test]
fn the_detection_time_is_the_peers_multiple_of_the_slower_interval() {
    let now = Instant::now();
    let mut session = session_in(Up, timers(10, 3), now);
    session.receive(Control { sends_every: ms(20), misses: 5, ..from_peer(&session, Up) }, now);
    session.expire(now + ms(99));
    assert!(session.is_up());
    session.expire(now + ms(100));
    let sent = session.poll(now + ms(100)).unwrap();
    assert_eq!((sent.state, sent.diagnostic, sent.receiver), (Down, diagnostic::EXPIRED, 0));
    assert!(session.deadline().unwrap() >= now + ms(850));
}

#[test]
fn new_timers_wait_for_the_peers_final() {
    let now = Instant::now();
    let mut session = session_in(Up, timers(10, 3), now);
    let plain = from_peer(&session, Up);
    let hear = |session: &mut Session, packet| {
        session.receive(packet, now);
        (session.report().interval, session.report().detection)
    };
    session.retime(timers(200, 3));
    assert_eq!(hear(&mut session, plain), (ms(10), ms(600)));
    session.retime(timers(20, 3));
    hear(&mut session, Control { is_poll: true, ..plain });
    let [answer, poll] = [now, now + ms(10)].map(|time| session.poll(time).unwrap());
    assert!(answer.is_final && !answer.is_poll && poll.is_poll && poll.sends_every == ms(200));
    assert_eq!(hear(&mut session, Control { is_final: true, ..plain }), (ms(200), ms(600)));
    assert_eq!(hear(&mut session, plain), (ms(20), ms(600)));
    assert_eq!(hear(&mut session, Control { is_final: true, ..plain }), (ms(20), ms(60)));
}

#[test]
fn a_peer_can_ask_for_no_periodic_packets() {
    let now = Instant::now();
    for (demands, receives_every) in [(true, ms(10)), (false, Duration::ZERO)] {
        let mut session = session_in(Up, timers(10, 3), now);
        let packet = Control { demands, receives_every, ..from_peer(&session, Up) };
        session.receive(packet, now);
        assert_eq!(session.poll(now + ms(20)), None);
        session.receive(Control { is_poll: true, ..packet }, now);
        assert!(session.poll(now + ms(20)).unwrap().is_final);
    }
}

#[test]
fn stalls_and_traffic_lengthen_a_silence_but_not_for_ever() {
    let start = Instant::now();
    let mut patience = Patience::new(start, ms(30));
    patience.excuse_stall(start + ms(10), ms(5));
    assert_eq!(patience.end(), start + ms(30));
    (1..10).for_each(|turn| patience.excuse_stall(start + ms(100) * turn, ms(90)));
    assert_eq!(patience.end(), start + ms(330));
    patience.excuse_queueing(start + ms(320));
    assert_eq!(patience.end(), start + ms(350));
    patience.excuse_queueing(start + ms(9000));
    assert_eq!(patience.end(), start + ms(530));
}
