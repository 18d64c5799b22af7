//! Multipath sessions. The client sends the data, and its numbers in the session count from 0.

use proptest::prelude::*;
use weir_engine::SECOND;
use weir_engine::security::Policy;
use weir_mptcp::{Key, Mapping, Sequence, Version, build};
use weir_wire::numbers::tcp::RST;

use super::super::inquiry::Inquiry;
use super::super::multipath::Directory;
use super::*;

const ONE_DIRECTION: &str = "tcp,tp_dst=80,actions=sec_dpi(patterns=words,policy=discard),output:2
    priority=1,actions=output:2";
const NO_HANDSHAKES: &str = "ip,ct_state=-trk,actions=ct(commit,table=1)
    table=1,tcp,tcp_flags=+syn,actions=output:2
    table=1,priority=1,actions=sec_dpi(patterns=words,policy=discard),output:2";
const MIDSTREAM: &str = "actions=sec_dpi(patterns=words,policy=discard,midstream=1),output:2";
const VIEWS: [&str; 3] = [DISCARD, ONE_DIRECTION, NO_HANDSHAKES];
const CONFLICT: Fate = Dropped(Reason::StreamConflict);

/// Subflow N has the client port 40000 + N, and belongs to the workers in turn.
struct Session {
    links: Vec<Link>,
    version: Version,
    keys: [u64; 2],
    /// The bytes that each subflow has sent, and how many of them were on its SYN.
    sent: [u32; 8],
    on_syn: u32,
}

impl Session {
    fn new(flows: &str, version: Version, workers: usize) -> Self {
        let pipeline = pipeline(flows, WORDS, None).unwrap();
        let links = (0..workers).map(|_| Link::with(pipeline.clone(), Settings::default())).collect();
        Self { links, version, keys: [1, 2], sent: [0; 8], on_syn: 0 }
    }

    /// With subflows 0 and 1.
    fn open(flows: &str) -> Self {
        let mut session = Self::new(flows, Version::V1, 1);
        session.begin(0);
        assert_eq!(session.acknowledge(0, 0), Passed);
        session.join(1);
        session
    }

    fn link(&mut self, subflow: usize) -> &mut Link {
        let workers = self.links.len();
        let link = &mut self.links[subflow % workers];
        link.client.set_port(40_000 + subflow as u16);
        link
    }

    fn handshake(&mut self, subflow: usize, [syn, answer, ack]: [Vec<u8>; 3]) {
        let link = self.link(subflow);
        for (draft, options) in [(link.syn(""), syn), (link.syn_ack(), answer), (link.upward(0, ""), ack)] {
            assert_eq!(link.send(draft.tcp_options(&options)), Passed);
        }
    }

    fn offers(&self) -> [Vec<u8>; 3] {
        let on_syn = if self.version == Version::V0 { 1 } else { 0 };
        [&self.keys[..on_syn], &self.keys[1..], &self.keys].map(|keys| build::capable(self.version, keys, None))
    }

    fn begin(&mut self, subflow: usize) {
        self.handshake(subflow, self.offers());
    }

    fn join(&mut self, subflow: usize) {
        self.handshake(subflow, build::join(Key::new(self.keys[1], self.version).token));
        assert_eq!(self.acknowledge(subflow, 0), Passed);
    }

    /// Version 0 has 32 bits here.
    fn number(&self, end: usize, offset: u32) -> Sequence {
        let value = Key::new(self.keys[end], self.version).initial_sequence.wrapping_add(1 + u64::from(offset));
        Sequence { value, is_wide: self.version == Version::V1 }
    }

    fn mapping(&self, at: u32, offset: u32, length: usize) -> Vec<u8> {
        let (sequence, subflow_sequence) = (self.number(0, offset), 1 + at - self.on_syn);
        let mapping = Mapping { sequence, subflow_sequence, length: length as u16, ends_data: false };
        build::signal(Some(self.number(1, 0)), Some(mapping))
    }

    /// Sends data at a place in a subflow.
    fn segment(&mut self, subflow: usize, at: u32, data: &str, options: &[u8]) -> Fate {
        self.sent[subflow] = self.sent[subflow].max(at + data.len() as u32);
        let link = self.link(subflow);
        link.send(link.upward(at, data).tcp_options(options))
    }

    fn mapped(&mut self, subflow: usize, at: u32, offset: u32, data: &str) -> Fate {
        self.segment(subflow, at, data, &self.mapping(at, offset, data.len()))
    }

    /// Sends data as the next in a subflow.
    fn up(&mut self, subflow: usize, offset: u32, data: &str) -> Fate {
        self.mapped(subflow, self.sent[subflow], offset, data)
    }

    /// Acknowledges all of a subflow, and the session up to `offset`.
    fn acknowledge(&mut self, subflow: usize, offset: u32) -> Fate {
        let (sent, options) = (self.sent[subflow], build::signal(Some(self.number(0, offset)), None));
        let link = self.link(subflow);
        link.send(link.downward(0, "").ack(link.seq(sent)).tcp_options(&options))
    }

    fn alerts(&self) -> usize {
        self.links.iter().map(|link| link.alerts.len()).sum()
    }
}

#[test]
fn a_split_pattern_blocks_every_subflow() {
    for (flows, version) in VIEWS.into_iter().flat_map(|flows| [(flows, Version::V0), (flows, Version::V1)]) {
        for workers in [1, 2] {
            let mut session = Session::new(flows, version, workers);
            session.begin(0);
            (1..3).for_each(|subflow| session.join(subflow));
            assert_eq!([session.up(0, 0, "ano"), session.up(1, 3, "ther")], [Passed, Discarded], "{flows}");
            assert_eq!([session.up(0, 7, "more"), session.up(2, 11, "more")], [Discarded; 2]);
            assert_eq!(session.alerts(), 1);
        }
    }
}

#[test]
fn what_adjoins_only_in_a_subflow_is_no_match() {
    for flows in VIEWS {
        let mut session = Session::open(flows);
        assert_eq!([session.up(0, 0, "ano"), session.up(0, 4, "ther"), session.up(1, 3, "-")], [Passed; 3]);
    }
}

#[test]
fn a_condemned_session_cannot_be_joined() {
    let mut session = Session::open(DISCARD);
    assert_eq!(session.up(1, 0, "another"), Discarded);
    let ([syn, answer, _], link) = (build::join(Key::new(2, Version::V1).token), session.link(2));
    link.send(link.syn("").tcp_options(&syn));
    assert_eq!(link.send(link.syn_ack().tcp_options(&answer)), Discarded);
}

#[test]
fn the_first_data_may_be_mapped_by_the_handshakes_option() {
    let mut session = Session::open(DISCARD);
    assert_eq!(session.segment(0, 0, "ano", &build::capable(Version::V1, &[1, 2], Some(3))), Passed);
    assert_eq!(session.up(1, 3, "ther"), Discarded);
}

#[test]
fn a_mapping_may_cover_segments_that_have_none() {
    let mut session = Session::open(DISCARD);
    assert_eq!([session.segment(1, 3, "er", &[]), session.up(0, 0, "an")], [Passed; 2]);
    assert_eq!(session.segment(1, 0, "oth", &session.mapping(0, 2, 5)), Discarded);
}

#[test]
fn the_server_may_join_and_its_data_is_inspected_too() {
    let mut session = Session::open(DISCARD);
    let [first, second] = [(0, 3), (3, 4)].map(|(offset, length)| {
        let mapping = Mapping { sequence: session.number(1, offset), subflow_sequence: 1, length, ends_data: false };
        build::signal(None, Some(mapping))
    });
    let link = session.link(0);
    assert_eq!(link.send(link.downward(0, "ano").tcp_options(&first)), Passed);
    session.handshake(2, build::join(Key::new(1, Version::V1).token));
    assert_eq!(session.segment(2, 0, "ther", &second), Discarded);
}

#[test]
fn reinjected_data_must_be_the_same() {
    let mut session = Session::open(DISCARD);
    assert_eq!([session.up(0, 0, "anX"), session.up(1, 1, "nX"), session.up(1, 2, "o")], [Passed, Passed, CONFLICT]);
    // The subflow has taken that byte, and must not pass it as a retransmission.
    assert_eq!([session.mapped(1, 2, 2, "o"), session.up(0, 3, "ther")], [CONFLICT; 2]);
}

#[test]
fn a_window_probe_may_repeat_an_acknowledged_byte_with_any_value() {
    for flows in VIEWS {
        let mut session = Session::new(flows, Version::V1, 1);
        session.begin(0);
        assert_eq!([session.up(0, 0, "ano"), session.acknowledge(0, 3), session.up(0, 2, "X")], [Passed; 3]);
        assert_eq!(session.up(0, 3, "ther"), Discarded);
    }
}

#[test]
fn bytes_keep_their_place() {
    let mut session = Session::open(DISCARD);
    assert_eq!([session.up(0, 0, "ano"), session.up(1, 9, "ther")], [Passed; 2]);
    assert_eq!([session.mapped(1, 0, 3, "ther"), session.segment(1, 0, "ther", &[])], [CONFLICT; 2]);
    assert_eq!(session.mapped(1, 0, 9, "ther"), Passed);
}

#[test]
fn a_mapping_must_be_on_its_data_and_well_formed() {
    let mut session = Session::open(DISCARD);
    let elsewhere = session.mapping(5, 9, 4);
    assert_eq!([session.segment(0, 0, "", &elsewhere), session.segment(0, 0, "ano", &elsewhere)], [CONFLICT; 2]);
    let twice = build::signal(Some(session.number(1, 0)), None).repeat(2);
    assert_eq!(session.segment(0, 0, "ano", &twice), Dropped(Reason::MalformedTransport));
}

#[test]
fn a_session_that_falls_back_is_one_plain_stream() {
    for is_announced in [false, true] {
        let mut session = Session::new(DISCARD, Version::V1, 1);
        session.begin(0);
        let options = if is_announced { session.mapping(2, 2, 0) } else { Vec::new() };
        assert_eq!(
            [session.up(0, 0, "an"), session.acknowledge(0, 2), session.segment(0, 2, "o", &options)],
            [Passed; 3]
        );
        assert_eq!([session.mapped(0, 2, 9, "o"), session.mapped(0, 3, 9, "ther")], [CONFLICT; 2]);

        let mut session = Session::new(DISCARD, Version::V1, 1);
        session.begin(0);
        assert_eq!([session.up(0, 0, "an"), session.segment(0, 2, "o", &options)], [Passed; 2]);
        assert_eq!(session.segment(0, 3, "ther", &[]), Discarded);
    }
}

#[test]
fn data_that_has_left_the_subflows_order_cannot_fall_back_to_it() {
    let mut session = Session::open(DISCARD);
    assert_eq!([session.up(0, 0, "ano"), session.up(0, 9, "ther")], [Passed; 2]);
    assert_eq!(
        [session.segment(0, 3, "ther", &[]), session.segment(0, 3, "ther", &session.mapping(3, 3, 0))],
        [CONFLICT; 2]
    );
}

#[test]
fn options_that_the_server_never_agreed_to_mean_nothing() {
    for flows in VIEWS {
        let mut session = Session::open(flows);
        let ([offer, _, keys], [request, _, proof]) = (session.offers(), build::join(Key::new(2, Version::V1).token));
        for (subflow, options) in (2..).zip([[offer, vec![], keys], [request, vec![], proof], Default::default()]) {
            session.handshake(subflow, options);
            assert_eq!([session.up(subflow, 9, "ano"), session.up(subflow, 0, "ther")], [Passed, Discarded], "{flows}");
        }
        assert_eq!(session.up(0, 0, "innocent"), Passed);
    }
}

#[test]
fn data_keeps_its_order_until_the_receiver_shows_that_it_follows_mappings() {
    for flows in VIEWS {
        let mut session = Session::new(flows, Version::V1, 1);
        session.begin(0);
        assert_eq!([session.up(0, 0, "one"), session.up(0, 9, "two")], [Passed, CONFLICT], "{flows}");
    }
}

#[test]
fn a_repeated_answer_may_agree_after_all() {
    let mut session = Session::new(DISCARD, Version::V1, 1);
    let link = session.link(0);
    assert_eq!([link.send(link.syn("")), link.send(link.syn_ack())], [Passed; 2]);
    session.begin(0);
    session.join(1);
    assert_eq!([session.up(0, 0, "ano"), session.up(1, 3, "ther")], [Passed, Discarded]);
}

/// "an" is on the SYN.
fn fast_open(flows: &str, accepted: u32) -> Session {
    let mut session = Session::new(flows, Version::V1, 1);
    let ([offer, answer, keys], link) = (session.offers(), session.link(0));
    assert_eq!(link.send(link.syn("an").tcp_options(&offer)), Passed);
    assert_eq!(link.send(link.syn_ack().ack(link.seq(accepted)).tcp_options(&answer)), Passed);
    assert_eq!(session.segment(0, 2, "", &keys), Passed);
    session.join(1);
    session
}

#[test]
fn data_on_the_syn_comes_before_the_sessions() {
    for flows in [DISCARD, ONE_DIRECTION] {
        let mut session = fast_open(flows, 2);
        assert_eq!(session.up(1, 2, "her"), Passed);
        session.on_syn = 2;
        assert_eq!(session.up(0, 0, "ot"), Discarded, "{flows}");

        let mut session = fast_open(flows, 0);
        assert_eq!([session.mapped(0, 0, 5, "an"), session.mapped(0, 0, 0, "an")], [CONFLICT, Passed]);
        assert_eq!([session.up(1, 2, "ot"), session.up(0, 4, "her")], [Passed, Discarded]);
    }
}

#[test]
fn a_subflow_of_an_unknown_session_is_not_trusted() {
    let unknown = Reason::NoHandshake;
    for (flows, fate) in [(DISCARD, Dropped(unknown)), (NO_HANDSHAKES, Dropped(unknown)), (ALERT, Unseen(unknown))] {
        let mut session = Session::new(flows, Version::V1, 1);
        session.join(1);
        assert_eq!(session.up(1, 0, "anything"), fate);
    }
}

#[test]
fn a_decoy_with_the_same_token_draws_no_subflows() {
    let mut session = Session::new(DISCARD, Version::V1, 1);
    for (subflow, client_key) in [(2, 7), (0, 1), (3, 8)] {
        session.keys[0] = client_key;
        session.begin(subflow);
    }
    session.keys[0] = 1;
    session.join(1);
    assert_eq!([session.up(0, 0, "ano"), session.up(1, 3, "ther")], [Passed, Discarded]);
}

#[test]
fn sessions_are_picked_up_by_their_numbers() {
    for version in [Version::V0, Version::V1] {
        let mut session = Session::new(MIDSTREAM, version, 2);
        assert_eq!(session.mapped(0, 70, 500, "ano"), Passed);
        session.keys = [3, 4];
        assert_eq!(session.mapped(2, 90, 503, "ther"), Passed);
        session.keys = [1, 2];
        assert_eq!([session.mapped(1, 90, 503, "ther"), session.up(0, 507, "more")], [Discarded; 2]);
    }
    assert_eq!(Session::new(DISCARD, Version::V1, 1).mapped(0, 70, 500, "ano"), Dropped(Reason::NoHandshake));
}

#[test]
fn a_session_and_its_verdict_outlive_reloads() {
    let mut session = Session::open(DISCARD);
    assert_eq!([session.up(0, 0, "a brand "), session.acknowledge(0, 8)], [Passed; 2]);
    session.links[0].reload(DISCARD, "brand new");
    session.join(2);
    assert_eq!(session.up(2, 8, "new"), Discarded);
    session.links[0].reload(DISCARD, WORDS);
    assert_eq!(session.up(1, 11, "more"), Discarded);
}

#[test]
fn the_depth_counts_what_the_session_has_delivered() {
    let flows = "actions=sec_dpi(patterns=words,policy=discard,depth=8),output:2";
    for (acknowledged, fate) in [(7, Discarded), (8, Passed)] {
        let mut session = Session::open(flows);
        assert_eq!(
            [session.up(0, 0, "some"), session.up(1, 4, "text"), session.acknowledge(1, acknowledged)],
            [Passed; 3]
        );
        assert_eq!(session.up(0, 8, "another"), fate);
    }
    // Bytes that may have been lost do not count after a fallback either.
    let mut session = Session::new(flows, Version::V1, 1);
    session.begin(0);
    assert_eq!([session.segment(0, 0, "some text", &[]), session.segment(0, 9, "another", &[])], [Passed, Discarded]);
}

#[test]
fn data_on_a_path_round_the_switch_is_a_gap() {
    let mut session = Session::open(DISCARD);
    assert_eq!([session.up(0, 0, "one"), session.up(0, 9, "ano")], [Passed; 2]);
    assert_eq!([session.acknowledge(0, 500), session.up(0, 12, "ther")], [Dropped(Reason::StreamGap), Discarded]);
}

#[test]
fn a_session_without_room_slows_down_and_goes_on() {
    let (mut session, text, mut offset) = (Session::open(DISCARD), "x".repeat(60_000), 0);
    let mut at = 0;
    while session.mapped(0, at, offset, &text) == Passed {
        assert!(offset < 20 << 20 && session.acknowledge(0, 0) == Passed);
        (at, offset) = (at + 60_000, offset + 60_000);
    }
    assert!(offset > 15 << 20);
    assert_eq!(session.mapped(0, at, offset, &text), Dropped(Reason::StreamLimit));
    assert_eq!([session.acknowledge(1, offset), session.mapped(0, at, offset, &text)], [Passed; 2]);
}

#[test]
fn memory_is_freed_by_acknowledgements_by_time_and_with_the_last_subflow() {
    for flows in VIEWS {
        let mut session = Session::open(flows);
        assert_eq!([session.up(0, 0, "one"), session.acknowledge(0, 3)], [Passed; 2]);
        session.links[0].wait(SECOND);
        assert_eq!(held(), 0, "{flows}");

        assert_eq!([session.up(1, 3, "two"), session.acknowledge(1, 3)], [Passed; 2]);
        session.links[0].wait(SECOND);
        assert!(held() > 0);
        session.links[0].wait(300 * SECOND);
        assert_eq!(held(), 0);
    }
    let mut session = Session::open(DISCARD);
    for subflow in 0..2 {
        let link = session.link(subflow);
        link.send(link.upward(0, "").flags(RST));
    }
    (0..60).for_each(|_| session.links[0].wait(SECOND));
    session.join(2);
    assert_eq!(session.up(2, 0, "late"), Dropped(Reason::NoHandshake));
}

#[test]
fn the_directory_empties() {
    let (directory, budget) = (Arc::new(Directory::default()), weir_engine::budget::Budget::new(0, None));
    let inquiry = || Inquiry::new(Default::default(), Policy::Alert, budget.account(Default::default()));
    let whole = directory.found(inquiry());
    whole.lock().streams.learn_key(weir_engine::Side::First, Key::new(1, Version::V1), 0);
    let options = weir_mptcp::Options { data_ack: Some(Sequence { value: 5, is_wide: true }), ..Default::default() };
    let picked_up = directory.by_numbers(&options, weir_engine::Side::First, Some(&mut inquiry()));
    assert_eq!(directory.entries(), 5);
    drop((whole, picked_up));
    assert_eq!(directory.entries(), 0);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    /// The text is cut into pieces, of which some are sent twice. They are dealt to the subflows in any order, and the
    /// segments then arrive in any order. Nothing is refused until a receiver could have the whole pattern.
    #[test]
    fn any_split_in_any_order_is_found_before_it_is_delivered(
        (view, is_v0, workers, is_clean) in (0..VIEWS.len(), any::<bool>(), 1..3usize, prop::bool::weighted(0.3)),
        cuts in prop::collection::vec((1..6usize, 0..3usize, any::<[u8; 2]>()), 24),
        again in prop::collection::vec(((0..24usize, 1..9usize), 0..3usize, any::<[u8; 2]>()), 0..6),
    ) {
        let text = if is_clean { "not a forbidden phrasing" } else { "is a forbidden phrase ok" };
        let mut end = 0;
        let pieces = cuts.iter().map(|&(length, subflow, ranks)| {
            end += length;
            ((end - length, length), subflow, ranks)
        });
        let mut pieces: Vec<_> = pieces.filter(|((start, _), ..)| *start < text.len()).chain(again).collect();
        pieces.sort_by_key(|(.., ranks)| ranks[0]);
        let mut lengths = [0; 3];
        let place = |((start, length), subflow, ranks): ((usize, usize), usize, [u8; 2])| {
            let range = start..text.len().min(start + length);
            lengths[subflow] += range.len();
            (ranks[1], subflow, lengths[subflow] - range.len(), range)
        };
        let mut segments: Vec<_> = pieces.into_iter().map(place).collect();
        segments.sort_by_key(|segment| segment.0);

        let mut session = Session::new(VIEWS[view], if is_v0 { Version::V0 } else { Version::V1 }, workers);
        session.begin(0);
        prop_assert_eq!(session.acknowledge(0, 0), Passed);
        (1..3).for_each(|subflow| session.join(subflow));
        let (mut waiting, mut next, mut received, mut is_blocked) = (Vec::new(), [0; 3], [b'?'; 24], false);
        for (_, subflow, at, range) in segments {
            let fate = session.mapped(subflow, at as u32, range.start as u32, &text[range.clone()]);
            waiting.push((subflow, at, range));
            while let Some((subflow, _, range)) = waiting.iter().find(|&&(subflow, at, _)| at == next[subflow]).cloned() {
                next[subflow] += range.len();
                received[range.clone()].copy_from_slice(text[range].as_bytes());
            }
            is_blocked |= String::from_utf8_lossy(&received).contains("forbidden phrase");
            prop_assert_eq!(fate, if is_blocked { Discarded } else { Passed });
        }
        prop_assert_eq!((is_blocked, session.alerts()), (!is_clean, usize::from(!is_clean)));
    }
}
