use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use weir_protocols::Direction::{ToClient, ToServer};
use weir_wire::build::Draft;

use super::fuzz::{Rig, ends};
use super::*;
use crate::Classes;

const REQUEST: &[u8] = b"GET /a HTTP/1.1\r\nHost: WWW.Example.org.:8080\r\nUser-Agent: test\r\n\r\n";
const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: 2\r\n\r\nhi";

fn sized(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u16).to_be_bytes(), body].concat()
}

fn handshake(kind: u8, rest: &[u8]) -> Vec<u8> {
    let body = [&[3, 3][..], &[7; 32], &[0], rest].concat();
    [&[22, 3, 1][..], &sized(&[&[kind, 0][..], &sized(&body)].concat())].concat()
}

/// The name comes last, behind the padding.
fn hello(name: &str, padding: usize) -> Vec<u8> {
    let names = sized(&[&[0][..], &sized(name.as_bytes())].concat());
    let extensions = [&[0, 21][..], &sized(&vec![0; padding]), &[0, 0], &sized(&names)].concat();
    handshake(1, &[&[0, 2, 0x13, 1, 1, 0][..], &sized(&extensions)].concat())
}

fn query(label: &str) -> Vec<u8> {
    [&[0, 9, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, label.len() as u8], label.as_bytes(), b"\x03org\0\0\x01\0\x01"].concat()
}

impl Rig {
    fn known(&self) -> (Option<App>, Option<&str>) {
        (self.facts.app, self.facts.host.as_deref())
    }

    fn send(&mut self, at: usize, data: &[u8]) {
        self.segment(ToServer, at, 0, data).unwrap();
    }

    fn acknowledge(&mut self, len: usize) {
        self.segment(ToClient, 0, len, &[]).unwrap();
    }
}

#[test]
fn a_big_hello_is_undecided_until_it_is_whole_in_any_order() {
    let hello = hello("Example.ORG", 3000);
    for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2], [0, 2, 1]] {
        let mut rig = Rig::default();
        for index in order {
            assert_eq!(rig.known(), (None, None));
            rig.send(1400 * index, hello.chunks(1400).nth(index).unwrap());
        }
        assert_eq!(rig.known(), (Some(App::Tls), Some("example.org")));
        assert!(rig.facts.ja4.as_ref().unwrap().starts_with("t12d010200_"));
    }
}

#[test]
fn what_the_recogniser_held_back_reaches_the_parser() {
    let mut rig = Rig::default();
    rig.send(0, &REQUEST[..2]);
    rig.send(1, &REQUEST[1..9]);
    rig.send(9, &REQUEST[9..]);
    assert_eq!(rig.known(), (Some(App::Http), Some("www.example.org")));
}

#[test]
fn studied_bytes_cannot_change_until_they_are_acknowledged() {
    let (mut rig, good, evil) = (Rig::default(), hello("good.org", 0), hello("evil.org", 0));
    rig.acknowledge(0);
    rig.send(0, &good);
    // The sender cannot outrun the check by passing the depth.
    (0..20).for_each(|index| rig.send(good.len() + 1000 * index, &[0; 1000]));
    rig.acknowledge(good.len() - 1);
    assert_eq!(rig.segment(ToServer, 0, 0, &[&good[..good.len() - 1], b"x"].concat()), Err(Conflict));
    rig.send(0, &good);
    assert!(!rig.study.is_done());
    rig.acknowledge(good.len());
    assert!(rig.study.is_done() && rig.study.content.is_none());
    rig.send(0, &evil);
    assert_eq!(rig.known(), (Some(App::Tls), Some("good.org")));
}

#[test]
fn an_early_segment_cannot_be_contradicted() {
    let (mut rig, good, evil) = (Rig::default(), hello("good.org", 0), hello("evil.org", 0));
    rig.send(10, &evil[10..]);
    assert_eq!(rig.segment(ToServer, 0, 0, &good), Err(Conflict));
    rig.send(0, &evil[..10]);
    assert_eq!(rig.known(), (Some(App::Tls), Some("evil.org")));
}

#[test]
fn without_a_way_back_the_depth_ends_the_study() {
    let mut rig = Rig::default();
    rig.send(0, b"SSH-2.0-x\n");
    for index in 1..=8 {
        assert!(!rig.study.is_done());
        rig.send(10 * index, &[0; 10]);
    }
    assert!(rig.study.is_done());
}

#[test]
fn eight_packets_pass_undecided_and_repeats_do_not_count() {
    let mut rig = Rig::default();
    (0..24).for_each(|index| rig.send(index / 3 * 10, &[0x77; 10]));
    assert_eq!(rig.known(), (None, None));
    rig.send(80, &[0x77]);
    assert!(rig.facts.app == Some(App::Unknown) && rig.study.is_done());
}

#[test]
fn data_behind_a_hole_uses_up_the_depth() {
    let mut rig = Rig::default();
    rig.send(100_000, &[0; 8192]);
    assert_eq!(rig.known(), (None, None));
    rig.send(0, REQUEST);
    assert_eq!(rig.known(), (Some(App::Unknown), None));
}

#[test]
fn a_name_beyond_the_depth_is_not_read() {
    for (bytes, host) in [(8 << 10, None), (16 << 10, Some("example.org"))] {
        let mut rig = Rig::default();
        rig.settings.depth.bytes = bytes;
        rig.send(0, &hello("example.org", 9000));
        assert_eq!(rig.known(), (Some(App::Tls), host));
    }
}

#[test]
fn invalid_packets_teach_nothing_but_are_counted() {
    let mut rig = Rig { is_invalid: true, ..Rig::default() };
    rig.send(0, &hello("good.org", 0));
    rig.is_invalid = false;
    rig.send(0, &hello("evil.org", 0));
    assert_eq!(rig.known(), (Some(App::Tls), Some("evil.org")));

    let mut rig = Rig { is_invalid: true, ..Rig::default() };
    (0..9).for_each(|_| rig.send(0, REQUEST));
    assert_eq!(rig.known(), (Some(App::Unknown), None));
}

#[test]
fn data_on_a_syn_is_studied() {
    let (mut rig, (src, dst)) = (Rig { is_midstream: true, ..Rig::default() }, ends(ToServer));
    rig.show(ToServer, Draft::tcp(src, dst).flags(tcp::SYN).seq(7).payload(&REQUEST[..5])).unwrap();
    rig.show(ToServer, Draft::tcp(src, dst).flags(tcp::ACK).seq(13).payload(&REQUEST[5..])).unwrap();
    assert_eq!(rig.known(), (Some(App::Http), Some("www.example.org")));
}

#[test]
fn what_a_capture_lacks_is_skipped() {
    let mut cut = Rig::default();
    cut.meta.missing = 500;
    cut.send(0, &hello("example.org", 500));
    assert_eq!(cut.known(), (Some(App::Tls), None));

    let mut lost = Rig::default();
    lost.send(500, REQUEST);
    assert_eq!(lost.known(), (None, None));
    lost.acknowledge(500);
    assert_eq!(lost.known(), (Some(App::Http), Some("www.example.org")));
}

#[test]
fn a_connection_may_be_picked_up_the_wrong_way_round() {
    let mut rig = Rig { is_midstream: true, ..Rig::default() };
    rig.send(5000, RESPONSE);
    rig.segment(ToClient, 7000, 5000, REQUEST).unwrap();
    assert_eq!(rig.known(), (Some(App::Http), Some("www.example.org")));
}

#[test]
fn the_end_of_a_connection_tells_what_is_known() {
    let mut rig = Rig::default();
    rig.send(0, &REQUEST[..20]);
    assert_eq!(rig.known(), (None, None));
    rig.finish();
    assert_eq!(rig.known(), (Some(App::Http), None));
}

#[test]
fn other_transports_are_unknown_at_once() {
    let (mut rig, (src, dst)) = (Rig::default(), ends(ToServer));
    rig.show(ToServer, Draft::echo_request(src.ip(), dst.ip(), 1).payload(REQUEST)).unwrap();
    assert!(rig.facts.app == Some(App::Unknown) && rig.study.is_done());
}

#[test]
fn host_names_are_cleaned_or_refused() {
    let long = "a".repeat(254);
    for refused in ["", ".", "a b", "a\nb", "a\0.org", "bücher.de", "\x1b[2J", &long] {
        assert_eq!(host::of_authority(refused.as_bytes()), None, "{refused:?}");
    }
    for (given, clean) in [("A.org.:80", "a.org"), ("a.org:", "a.org"), ("[::1]:80", "[::1]"), ("::1", "::1")] {
        assert_eq!(host::of_authority(given.as_bytes()).as_deref(), Some(clean));
    }
}

#[test]
fn dns_is_done_at_once_unless_it_is_recorded() {
    let mut plain = Rig::default();
    plain.datagram(ToServer, &query("One")).unwrap();
    assert!(
        plain.known() == (Some(App::Dns), Some("one.org")) && plain.study.is_done() && plain.transactions.is_empty()
    );

    let mut rig = Rig::recording();
    rig.meta.segment_size = query("one").len() as u16;
    rig.datagram(ToServer, &[query("one"), query("two").repeat(20)].concat()).unwrap();
    let mut answer = [&query("two")[..], &[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 10, 0, 0, 7]].concat();
    (answer[2], answer[7], rig.meta.segment_size) = (0x81, 1, 0);
    rig.datagram(ToClient, &answer).unwrap();
    assert!(rig.known() == (Some(App::Dns), Some("one.org")) && !rig.study.is_done());
    let Transaction::Dns(record) = &rig.transactions[21] else { unreachable!() };
    assert_eq!((record.kind, &*record.rrname, record.rcode.as_deref()), ("answer", "two.org", Some("NOERROR")));
    assert_eq!((&*record.answers[0].rrtype, record.answers[0].rdata.as_deref()), ("A", Some("10.0.0.7")));
}

#[test]
fn a_hole_does_not_hold_up_records_for_ever() {
    let (mut rig, message) = (Rig::recording(), sized(&query("one")));
    (0..100).filter(|&index| index != 1).for_each(|index| rig.send(index * message.len(), &message));
    assert_eq!((rig.known(), rig.transactions.len()), ((Some(App::Dns), Some("one.org")), 99));
}

#[test]
fn http_records_pair_requests_with_responses_up_to_a_limit() {
    let mut rig = Rig::recording();
    for index in 0..100 {
        assert!(!rig.study.is_done());
        rig.send(index * REQUEST.len(), REQUEST);
        rig.segment(ToClient, index * RESPONSE.len(), (index + 1) * REQUEST.len(), RESPONSE).unwrap();
    }
    assert!(rig.study.is_done());
    let Transaction::Http(record) = &rig.transactions[99] else { unreachable!() };
    assert_eq!((record.url.as_deref(), record.status), (Some("/a"), Some(200)));
    assert_eq!(record.http_content_type.as_deref(), Some("text/plain"));
}

#[test]
fn open_transactions_are_reported_at_the_end() {
    let (mut http, mut tls) = (Rig::recording(), Rig::recording());
    http.send(0, REQUEST);
    http.finish();
    assert!(matches!(&http.transactions[..], [Transaction::Http(HttpRecord { url: Some(_), status: None, .. })]));

    tls.send(0, &hello("example.org", 0));
    tls.segment(ToClient, 0, 0, &handshake(2, &[0xc0, 0x2f, 0])).unwrap();
    tls.finish();
    let [Transaction::Tls(record)] = &tls.transactions[..] else { unreachable!() };
    assert_eq!((record.sni.as_deref(), record.version.as_deref()), (Some("example.org"), Some("TLS 1.2")));
}

#[test]
fn a_certificate_has_the_dates_that_can_be_written() {
    let dates = |from: &[u8; 15], until: &[u8; 15]| {
        let der = [b"\x30\x2d\x30\x2b\x02\x01\x01\x30\0\x30\0\x30\x22\x18\x0f", &from[..], b"\x18\x0f", until].concat();
        let mut record = TlsRecord::default();
        record.add_certificate(&weir_protocols::tls::Certificate { der: &der });
        [record.notbefore, record.notafter]
    };
    let written = ["2000-02-29T12:34:56", "9999-12-31T23:59:59"].map(|date| Some(date.to_owned()));
    assert_eq!(dates(b"20000229123456Z", b"99991231235959Z"), written);
    assert_eq!(dates(b"19691231235959Z", b"99991231999999Z"), [None, None]);
}

#[test]
fn an_open_class_keeps_the_study_but_not_its_data() {
    let mut rig = Rig::default();
    rig.settings.classes =
        Classes::parse("test", "version 1\nclass small after 3 packets: median(size) < 200B").unwrap();
    for _ in 0..3 {
        assert!(!rig.study.is_done() && rig.study.content.is_none());
        rig.datagram(ToServer, &query("one")).unwrap();
    }
    assert!(rig.study.is_done() && rig.facts.classes == ["small".into()]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn overlapping_segments_in_any_order_give_the_same_name(pieces in prop::collection::vec(any::<(Index, Index)>(), 0..8)) {
        let (mut rig, hello) = (Rig::default(), hello("example.org", 200));
        for (start, len) in pieces {
            let start = start.index(hello.len());
            rig.send(start, &hello[start..][..=len.index(hello.len() - start)]);
        }
        rig.send(0, &hello);
        prop_assert_eq!(rig.known(), (Some(App::Tls), Some("example.org")));
    }

    #[test]
    fn damaged_conversations_are_survived(which: Index, changes in prop::collection::vec(any::<(Index, u8)>(), 0..6)) {
        let first = which.get(&[REQUEST.to_vec(), hello("example.org", 0), query("one"), sized(&query("one"))]).clone();
        let packet = |flags, at, data: &[u8]| [&[flags, at, 0, data.len() as u8], data].concat();
        let mut input = [packet(0, 10, &first[20..]), packet(0, 0, &first), packet(1, 0, RESPONSE)].concat();
        for (at, byte) in changes {
            *at.get_mut(&mut input) = byte;
        }
        fuzz::study(&input);
        fuzz::study(input.get(first.len() - 16..).unwrap());
    }
}
