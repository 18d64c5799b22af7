//! Streams that are hard to follow, by accident or by design.

use weir_engine::SECOND;
use weir_wire::numbers::tcp::{FIN, RST, URG};

use super::*;

#[test]
fn a_verdict_holds_for_retransmissions_and_replies() {
    let mut link = Link::open(DISCARD);
    assert_eq!([link.up(0, "a forbid"), link.up(8, "den phrase")], [Passed, Discarded]);
    assert_eq!([link.up(8, "den phrase"), link.up(8, "d"), link.up(8, "harmless"), link.down(0, "")], [Discarded; 4]);
    assert_eq!(link.lines(), [1]);
    assert_eq!(held(), 0);
}

#[test]
fn the_directions_are_separate_streams() {
    let mut link = Link::open(DISCARD);
    assert_eq!([link.up(0, "forbid"), link.down(0, "den phrase, ano"), link.up(6, "ther")], [Passed; 3]);
    assert_eq!(link.down(15, "ther"), Discarded);
}

#[test]
fn a_match_behind_a_gap_is_stopped_at_once() {
    let mut link = Link::open(DISCARD);
    assert_eq!([link.up(104, "her"), link.up(100, "an"), link.up(102, "ot")], [Passed, Passed, Discarded]);
}

#[test]
fn early_and_repeated_bytes_alert_once() {
    let mut link = Link::open(ALERT);
    assert_eq!([link.up(3, "another"), link.up(0, "one"), link.up(3, "another")], [Passed; 3]);
    assert_eq!(link.lines(), [2]);
    assert_eq!(link.up(10, "another"), Passed);
    assert_eq!(link.lines(), [2, 2]);
}

#[test]
fn unacknowledged_bytes_cannot_be_replaced() {
    let conflict = Dropped(Reason::StreamConflict);
    let mut link = Link::open(DISCARD);
    assert_eq!([link.up(0, "forbid"), link.up(6, "XXX"), link.up(6, "den")], [Passed, Passed, conflict]);
    assert_eq!([link.up(20, "XXX"), link.up(19, "ano"), link.up(6, "XXX more")], [Passed, conflict, Passed]);

    let mut link = Link::open(ALERT);
    assert_eq!([link.up(0, "anoXXXX"), link.up(3, "ther")], [Passed, Unseen(Reason::StreamConflict)]);
    assert_eq!(link.lines(), [2]);
}

#[test]
fn a_keep_alive_may_carry_any_byte() {
    let mut link = Link::open(DISCARD);
    assert_eq!([link.up(0, "anothe!"), link.acknowledge(7), link.up(6, "r")], [Passed; 3]);
}

#[test]
fn data_on_a_syn_starts_the_stream() {
    let mut link = Link::new(DISCARD);
    assert_eq!([link.send(link.syn("ano")), link.send(link.syn_ack().ack(link.seq(3)))], [Passed; 2]);
    assert_eq!(link.up(3, "ther"), Discarded);
}

#[test]
fn a_server_cannot_start_its_stream_twice() {
    let mut link = Link::new(DISCARD);
    assert_eq!([link.send(link.syn("")), link.send(link.syn_ack().payload(b"ano"))], [Passed; 2]);
    assert_eq!(link.send(link.syn_ack().seq(9000).payload(b"x")), Dropped(Reason::StreamConflict));
    assert_eq!([link.send(link.syn_ack()), link.up(0, ""), link.down(3, "ther")], [Passed, Passed, Discarded]);
}

#[test]
fn a_fin_or_a_reset_does_not_end_inspection() {
    for flags in [FIN | ACK, RST] {
        let mut link = Link::open(DISCARD);
        assert_eq!([link.up(0, "ano"), link.send(link.upward(3, "").flags(flags))], [Passed; 2]);
        assert_eq!(link.up(3, "ther"), Discarded);
    }
}

#[test]
fn an_old_connection_cannot_pose_as_a_new_one() {
    let mut link = Link::open(DISCARD);
    assert_eq!([link.up(0, "ano"), link.send(link.upward(3, "").flags(RST))], [Passed; 2]);
    assert_eq!([link.send(link.syn("").seq(link.seq(2))), link.up(3, "ther")], [Passed, Dropped(Reason::OneWay)]);
    assert_eq!([link.acknowledge(3), link.up(3, "ther")], [Passed, Dropped(Reason::NoHandshake)]);
}

#[test]
fn an_acknowledged_fin_is_no_gap() {
    let mut link = Link::open(DISCARD);
    assert_eq!([link.send(link.upward(0, "bye").flags(FIN | ACK)), link.acknowledge(4), link.up(4, "")], [Passed; 3]);
}

#[test]
fn a_segment_outside_the_window_cannot_condemn_a_connection() {
    let mut link = Link::open(DISCARD);
    assert_eq!([link.up(1 << 28, "another"), link.up(0, "fine")], [Dropped(Reason::TcpWindow), Passed]);
}

#[test]
fn urgent_data_cannot_split_a_pattern() {
    let mut link = Link::open(DISCARD);
    for data in ["anoXther", ""] {
        assert_eq!(link.send(link.upward(0, data).flags(ACK | URG)), Dropped(Reason::UrgentData));
    }
}

#[test]
fn a_bad_checksum_adds_nothing_to_the_stream() {
    let spoiled = |link: &Link, data: &str| {
        let mut frame = link.upward(3, data).finish();
        frame[50] ^= 1;
        frame
    };
    let mut link = Link::open(DISCARD);
    assert_eq!(link.up(0, "ano"), Passed);
    assert_eq!(link.send_frame(&spoiled(&link, "XXXX"), Meta::default()), Dropped(Reason::BadChecksum));
    assert_eq!(link.up(3, "ther"), Discarded);

    let mut link = Link::open("actions=sec_dpi(patterns=words,policy=discard,checksums=0),output:2");
    assert_eq!([link.up(0, "ano"), link.send_frame(&spoiled(&link, "ther"), Meta::default())], [Passed, Discarded]);
}

#[test]
fn a_missed_handshake_needs_midstream() {
    assert_eq!(Link::new(DISCARD).up(50, "fine"), Dropped(Reason::NoHandshake));
    assert_eq!(Link::new(ALERT).up(50, "another"), Unseen(Reason::NoHandshake));
    let mut link = Link::new("actions=sec_dpi(patterns=words,policy=discard,midstream=1),output:2");
    assert_eq!([link.up(50, "th"), link.up(47, "ano"), link.up(52, "er")], [Passed, Passed, Discarded]);
}

#[test]
fn inspection_recovers_after_a_gap() {
    let mut link = Link::open(ALERT);
    assert_eq!([link.up(0, "ano"), link.up(100, "ther, forbid")], [Passed; 2]);
    assert_eq!([link.acknowledge(112), link.up(112, "den phrase")], [Unseen(Reason::StreamGap), Passed]);
    assert_eq!(link.lines(), [1]);
    // More than a window is missing, so that the tracker rejects all that follows.
    assert_eq!([link.up(1 << 28, "ano"), link.up((1 << 28) + 3, "ther")], [Passed; 2]);
    assert_eq!(link.lines(), [1, 2]);
}

#[test]
fn a_truncated_packet_is_searched_and_reported() {
    let mut link = Link::open(ALERT);
    let frame = link.upward(0, "another and more").finish();
    let meta = Meta { missing: 5, ..Meta::default() };
    assert_eq!(link.send_frame(&frame[..frame.len() - 5], meta), Unseen(Reason::Truncated));
    assert_eq!(link.lines(), [2]);
}

#[test]
fn data_without_room_for_its_connection_is_dropped() {
    let mut link =
        Link::with(pipeline(DISCARD, WORDS, None).unwrap(), Settings { max_connections: 4, ..<_>::default() });
    link.handshake();
    link.client.set_port(40001);
    assert_eq!(link.up(0, "fine"), Dropped(Reason::SourceQuota));
}

#[test]
fn offloaded_frames_are_taken_as_what_they_stand_for() {
    let mut link = Link::open(DISCARD);
    let (meta, large) = (Meta { segment_size: 1000, ..Meta::default() }, "x".repeat(64_997) + "ano");
    let datagrams = Draft::udp(link.client, link.server).payload((large.clone() + "ther").as_bytes()).finish();
    assert_eq!(link.send_frame(&datagrams, meta), Passed);
    assert_eq!(link.send_frame(&link.upward(0, &large).finish(), meta), Passed);
    assert_eq!([link.up(1000, &large[1000..2000]), link.up(65_000, "ther")], [Passed, Discarded]);
}

#[test]
fn bytes_that_are_never_acknowledged_are_given_up() {
    let mut link = Link::open(DISCARD);
    assert_eq!(link.up(0, "ano"), Passed);
    link.wait(200 * SECOND);
    assert!(held() > 0);
    link.wait(200 * SECOND);
    assert_eq!(held(), 0);
    assert_eq!([link.up(0, "ano"), link.up(3, "ther")], [Dropped(Reason::StreamLimit), Discarded]);
}
