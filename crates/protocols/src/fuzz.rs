//! What a fuzzer calls, by name. Each takes any bytes, and panics only on a bug.

use crate::reader::Reader;
use crate::{Direction, Footprint, dns, http, quic, tls};

pub const TARGETS: &[weir_wire::FuzzTarget] = &[
    ("dhcp", crate::dhcp::fuzz),
    ("dns", dns_message),
    ("dns-stream", dns_stream),
    ("http", http_connection),
    ("http-gaps", http_gaps),
    ("lldp", crate::lldp::fuzz),
    ("quic", quic_datagram),
    ("quic-frames", quic_frames),
    ("tls", tls_connection),
    ("tls-certificate", tls_certificate),
    ("tls-hello", tls_hello),
];

/// Parts an input into turns, which the client and the server take by turns.
const TURN: &[u8] = b"<turn>";

/// The sizes of the pieces in which a stream must give what it gives when whole.
const PIECES: [usize; 2] = [1, 7];

fn turns(mut input: &[u8]) -> Vec<(Direction, &[u8])> {
    let mut turns = Vec::new();
    while let Some(end) = memchr::memmem::find(input, TURN) {
        turns.push(&input[..end]);
        input = &input[end + TURN.len()..];
    }
    Direction::BOTH.into_iter().cycle().zip(turns.into_iter().chain([input])).collect()
}

fn pieces(input: &[u8], size: usize) -> impl Iterator<Item = (Direction, &[u8])> {
    turns(input).into_iter().flat_map(move |(direction, turn)| turn.chunks(size).map(move |piece| (direction, piece)))
}

fn dns_message(input: &[u8]) {
    let Some(message) = dns::Message::parse(input) else { return };
    let records = [&message.answers, &message.authorities, &message.additionals].into_iter().flatten();
    let names = message.questions.iter().map(|question| &question.name).chain(records.map(|record| &record.name));
    assert!(names.clone().all(|name| name.len() <= dns::MAX_NAME));
    assert!(names.map(Vec::len).sum::<usize>() <= dns::MAX_NAME_BYTES);
}

fn dns_stream(input: &[u8]) {
    for size in PIECES.into_iter().chain([usize::MAX]) {
        let (mut stream, mut expected) = (dns::Stream::default(), Reader(input).each_prefixed(2));
        for piece in input.chunks(size) {
            stream.feed(piece, &mut |message| assert_eq!(Some(message), expected.next()));
        }
        assert_eq!(expected.next(), None);
    }
}

/// The events of a connection as lines of text, with the pieces of a body joined.
pub(crate) fn http_transcript(input: &[u8], size: usize) -> Vec<String> {
    let (mut parser, mut lines) = (http::Parser::default(), Vec::<String>::new());
    let mut note = |event: http::Event| {
        let line = match event {
            http::Event::RequestLine { transaction, line } => {
                format!("line {transaction} {}", line.uri().escape_ascii())
            }
            http::Event::Request { transaction, head } => format!("request {transaction}{}", fields(&head.headers)),
            http::Event::Response { transaction, head } => {
                format!("response {transaction} {}{}", head.line.code().escape_ascii(), fields(&head.headers))
            }
            http::Event::Body { transaction, data } => {
                assert!(!data.is_empty());
                let start = format!("body {transaction} ");
                let so_far = lines.pop_if(|last| last.starts_with(&start)).unwrap_or(start);
                so_far + &data.escape_ascii().to_string()
            }
            http::Event::Trailer { transaction, headers } => format!("trailer {transaction}{}", fields(&headers)),
            http::Event::End { transaction } => format!("end {transaction}"),
            http::Event::Tunnel { transaction, .. } => format!("tunnel {transaction}"),
            http::Event::Limit(_) | http::Event::Malformed(_) => format!("{event:?}"),
        };
        lines.push(line);
    };
    pieces(input, size).for_each(|(direction, piece)| parser.feed(direction, piece, &mut note));
    Direction::BOTH.into_iter().for_each(|direction| parser.close(direction, &mut note));
    lines
}

fn fields(headers: &http::Headers) -> String {
    headers.iter().map(|(name, value)| format!(" [{}={}]", name.escape_ascii(), value.escape_ascii())).collect()
}

fn http_connection(input: &[u8]) {
    // How far inflating gets before an error or a cap depends on how much input it has at once.
    let stopped = |lines: &[String]| {
        lines.iter().any(|line| line.starts_with("Limit(Decoded") || line == "Malformed(Compression)")
    };
    let whole = http_transcript(input, usize::MAX);
    for size in PIECES {
        let cut = http_transcript(input, size);
        assert!(cut == whole || stopped(&cut) || stopped(&whole), "{cut:#?} is not {whole:#?}");
    }
}

/// However much is lost, a direction's transactions only go forward, and each ends at most once.
fn http_gaps(input: &[u8]) {
    let (mut parser, mut unended) = (http::Parser::default(), [0; 2]);
    for (direction, piece) in pieces(input, 23) {
        if piece[0] % 8 == 0 {
            parser.gap(direction);
            continue;
        }
        let unended = &mut unended[direction as usize];
        parser.feed(direction, piece, &mut |event| match event {
            http::Event::Request { transaction, head } => {
                assert!(transaction >= *unended && head.host().is_none_or(|host| !host.is_empty()));
            }
            http::Event::Response { transaction, .. } | http::Event::Body { transaction, .. } => {
                assert!(transaction >= *unended);
            }
            http::Event::End { transaction } => assert!(transaction >= std::mem::replace(unended, transaction + 1)),
            _ => {}
        });
    }
}

fn quic_datagram(input: &[u8]) {
    let mut initials = quic::Initials::default();
    for (_, datagram) in turns(input) {
        assert_eq!(initials.feed(datagram) == quic::Progress::NotQuic, initials.version().is_none());
    }
}

/// A fuzzer cannot forge a packet's tag, so this starts behind it.
fn quic_frames(input: &[u8]) {
    let mut initials = quic::Initials::default();
    for (_, frames) in turns(input) {
        initials.read_frames(Reader(frames));
        assert!(initials.footprint() <= 4 * quic::MAX_HELLO + 64);
    }
}

/// The events of a connection as lines of text.
pub(crate) fn tls_transcript(input: &[u8], size: usize) -> Vec<String> {
    let (mut parser, mut lines) = (tls::Parser::default(), Vec::new());
    let mut note = |event: tls::Event| {
        lines.push(match event {
            tls::Event::ClientHello(hello) => format!("client {}", hello.sni().unwrap_or_default().escape_ascii()),
            tls::Event::ServerHello(hello) => format!("server {} {}", hello.version(), hello.ja3s_string()),
            tls::Event::Certificate { index, certificate } => format!("certificate {index} {}", certificate.der.len()),
            other => format!("{other:?}"),
        });
    };
    pieces(input, size).for_each(|(direction, piece)| parser.feed(direction, piece, &mut note));
    lines
}

fn tls_connection(input: &[u8]) {
    let whole = tls_transcript(input, usize::MAX);
    PIECES.into_iter().for_each(|size| assert_eq!(tls_transcript(input, size), whole));
}

fn tls_certificate(der: &[u8]) {
    let certificate = tls::Certificate { der };
    let any =
        [certificate.subject(), certificate.issuer()].iter().any(Option::is_some) | certificate.validity().is_some();
    assert!(!any || certificate.serial().is_some());
    assert!(certificate.alt_names().len() <= der.len() / 2);
}

fn tls_hello(input: &[u8]) {
    for transport in [tls::Transport::Tcp, tls::Transport::Dtls] {
        let Some(hello) = tls::ClientHello::parse(input, transport) else { continue };
        assert_eq!(hello.ja3_string().split(',').count(), 5);
        assert_eq!(hello.ja4(transport).len(), 36);
        assert!(hello.sni().is_none_or(|name| !name.is_empty()));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    use super::*;

    fn samples(target: &str) -> Vec<Vec<u8>> {
        match target {
            "dns" => vec![dns::tests::answer()],
            "dns-stream" => vec![dns::tests::framed(&dns::tests::answer()).repeat(3)],
            "http" | "http-gaps" => http::tests::samples(),
            "quic" => vec![quic::tests::sample_datagram()],
            "quic-frames" => vec![quic::tests::scattered_frames().join(TURN)],
            "tls" => vec![tls::tests::connection()],
            "tls-certificate" => vec![tls::tests::certificate()],
            "tls-hello" => vec![tls::tests::client_hello("example.org")],
            other => panic!("{other} has no samples"),
        }
    }

    #[test]
    fn targets_hold_for_mutations_of_valid_input() {
        let byte = prop_oneof![any::<u8>(), prop::sample::select(&b"\r\n\0 :%/.0f\xc0\xff"[..])];
        let edits = prop::collection::vec((any::<Index>(), 0..3usize, prop::collection::vec(byte, 0..3)), 0..5);
        // Those two are run by their own modules' tests.
        for (name, target) in TARGETS.iter().filter(|(name, _)| !["dhcp", "lldp"].contains(name)) {
            let config = Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() };
            let inputs = (prop::sample::select(samples(name)), edits.clone());
            let result = TestRunner::new(config).run(&inputs, |(mut input, edits)| {
                for (place, removed, inserted) in edits {
                    let at = place.index(input.len());
                    input.splice(at..input.len().min(at + removed), inserted);
                }
                target(&input);
                Ok(())
            });
            assert!(result.is_ok(), "{name}: {result:?}");
        }
    }
}
