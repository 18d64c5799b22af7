use super::*;
use crate::Footprint;

const QUESTION: &[u8] = b"\x03WWW\x07example\x03org\0\0\x01\0\x01";

pub fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

fn message(questions: u16, answers: u16, rest: &[u8]) -> Vec<u8> {
    [&[0x1234, 0x8183, questions, answers, 0, 0].map(u16::to_be_bytes).concat(), rest].concat()
}

fn record(kind: u8, data: &[u8]) -> Vec<u8> {
    [&[0xc0, 12, 0, kind, 0, 1, 0, 0, 1, 44], &framed(data)[..]].concat()
}

pub fn answer() -> Vec<u8> {
    let records = [
        record(5, b"\x03cdn\xc0\x10"),
        record(1, &[192, 0, 2, 1]),
        record(28, &Ipv6Addr::LOCALHOST.octets()),
        record(15, b"\0\x0a\x04mail\xc0\x10"),
        record(16, b"\x02ab\x01c"),
        record(1, &[1, 2, 3]),
    ];
    message(1, 6, &[QUESTION, &records.concat()].concat())
}

#[test]
fn reads_questions_and_compressed_answers() {
    let message = Message::parse(&answer()).unwrap();
    assert!(message.complete && message.is_response());
    assert_eq!((message.id, message.opcode(), rcode_name(message.rcode())), (0x1234, 0, Some("NXDOMAIN")));
    assert_eq!(message.questions, [Question { name: b"WWW.example.org".into(), kind: 1, class: 1 }]);
    assert!(message.answers.iter().all(|record| record.name == b"WWW.example.org" && record.ttl == 300));
    let expected = [
        Data::Cname(b"cdn.example.org".into()),
        Data::A([192, 0, 2, 1].into()),
        Data::Aaaa(Ipv6Addr::LOCALHOST),
        Data::Name(b"mail.example.org".into()),
        Data::Text(b"abc".into()),
        Data::Other(vec![1, 2, 3]),
    ];
    assert_eq!(message.answers.into_iter().map(|record| record.data).collect::<Vec<_>>(), expected);
}

#[test]
fn a_broken_tail_keeps_what_came_before() {
    let bytes = answer();
    let message = Message::parse(&bytes[..bytes.len() - 1]).unwrap();
    assert_eq!((message.complete, message.questions.len(), message.answers.len()), (false, 1, 5));
}

#[test]
fn a_question_may_point_forward() {
    let message = Message::parse(&message(1, 0, b"\x01a\xc0\x14\0\x01\0\x01\x03org\0")).unwrap();
    assert_eq!(message.questions[0].name, b"a.org");
}

#[test]
fn loops_and_bad_labels_are_refused() {
    for name in [&b"\xc0\x0c"[..], b"\x01a\xc0\x0c", b"\xc0\x0e\xc0\x0c", b"\xc0\xff", b"\x41a\0", b"\x09short"] {
        assert_eq!(Message::parse(&message(1, 0, &[name, b"\0\x01\0\x01"].concat())), None, "{name:?}");
    }
}

#[test]
fn expansion_is_capped() {
    let question = [&[63; 64 * 16][..], b"\0\0\x01\0\x01"].concat();
    let message = Message::parse(&message(1, 1000, &[question, record(1, &[0; 4]).repeat(1000)].concat())).unwrap();
    assert!(!message.complete && (100..128).contains(&message.answers.len()));
}

#[test]
fn a_stream_holds_nothing_between_messages_or_after_a_gap() {
    let (mut stream, mut seen) = (Stream::default(), Vec::new());
    let mut note = |message: &[u8]| seen.push(message.to_vec());
    stream.feed(b"\0\x01a\0", &mut note);
    stream.feed(b"\x02bc", &mut note);
    assert_eq!(stream.footprint(), 0);
    stream.feed(b"\0\x09cut", &mut note);
    stream.gap();
    stream.feed(b"\0\x01d", &mut note);
    assert_eq!(seen, [&b"a"[..], b"bc", b"d"]);
}
