use super::hello::RETRY_RANDOM;
use super::*;
use crate::Footprint;
use crate::fuzz::tls_transcript;

fn prefixed(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[4 - width..], bytes].concat()
}

fn list(width: usize, numbers: &[u16]) -> Vec<u8> {
    prefixed(width, &numbers.iter().flat_map(|number| number.to_be_bytes()).collect::<Vec<_>>())
}

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [vec![kind], prefixed(3, body)].concat()
}

fn record(kind: u8, body: &[u8]) -> Vec<u8> {
    [vec![kind, 3, 3], prefixed(2, body)].concat()
}

fn extensions(all: &[(u16, Vec<u8>)]) -> Vec<u8> {
    let each: Vec<_> = all.iter().map(|(kind, data)| [&kind.to_be_bytes(), &prefixed(2, data)[..]].concat()).collect();
    prefixed(2, &each.concat())
}

fn hello_with(version: u16, ciphers: &[u16], all: &[(u16, Vec<u8>)]) -> Vec<u8> {
    message(1, &[&version.to_be_bytes()[..], &[7; 32], &[0], &list(2, ciphers), &[1, 0], &extensions(all)].concat())
}

fn server_name(name: &str) -> (u16, Vec<u8>) {
    (0, prefixed(2, &[vec![0], prefixed(2, name.as_bytes())].concat()))
}

/// The example of JA4's definition, with GREASE added.
pub fn client_hello(name: &str) -> Vec<u8> {
    let ciphers = [
        0x2a2a, 0x1301, 0x1302, 0x1303, 0xc02b, 0xc02f, 0xc02c, 0xc030, 0xcca9, 0xcca8, 0xc013, 0xc014, 0x009c, 0x009d,
        0x002f, 0x0035,
    ];
    let mut all = vec![
        server_name(name),
        (16, prefixed(2, b"\x02h2\x08http/1.1")),
        (13, list(2, &[0x0403, 0x0804, 0x0401, 0x0503, 0x0805, 0x0501, 0x0806, 0x0601])),
        (43, list(1, &[0x7a7a, 0x0303, 0x0304])),
    ];
    all.extend(
        [0xdada, 0x1b, 0x33, 0x4469, 0x17, 0x2d, 5, 0x23, 0x12, 0xff01, 11, 10, 0x15].map(|kind| (kind, vec![])),
    );
    hello_with(0x0303, &ciphers, &all)
}

fn server_hello(random: &[u8; 32], all: &[(u16, Vec<u8>)]) -> Vec<u8> {
    message(2, &[&[3, 3][..], random, &[1, 9, 0x13, 1, 0], &extensions(all)].concat())
}

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    [vec![tag, 0x82], prefixed(2, &parts.concat())].concat()
}

fn attribute(kind: &[u8], tag: u8, value: &[u8]) -> Vec<u8> {
    der(0x30, &[&der(6, &[kind]), &[tag], &prefixed(1, value)])
}

pub fn certificate() -> Vec<u8> {
    let set = |attributes: &[&[u8]]| der(0x31, attributes);
    let issuer =
        der(0x30, &[&set(&[&attribute(b"\x55\x04\x0a", 0x1e, b"\0C\0A"), &attribute(b"\x2a\x86\x48", 3, b"\xab")])]);
    let subject = [attribute(b"\x55\x04\x06", 0x13, b"US"), attribute(b"\x55\x04\x03", 0x0c, b"example.org")];
    let subject = der(0x30, &[&set(&[&subject[0]]), &set(&[&subject[1]])]);
    let validity = der(0x30, &[b"\x17\x0d000229123456Z\x18\x0f20500101000000Z"]);
    let names = der(4, &[&der(0x30, &[b"\x82\x05a.org\x87\x04\xc0\0\x02\x01"])]);
    let extensions = der(0xa3, &[&der(0x30, &[&der(0x30, &[b"\x06\x03\x55\x1d\x11\x01\x01\xff", &names])])]);
    let start = b"\xa0\x03\x02\x01\x02\x02\x03\0\xab\x01\x30\0";
    der(0x30, &[&der(0x30, &[start, &issuer, &validity, &subject, b"\x30\0", &extensions])])
}

fn turns(turns: &[&[Vec<u8>]]) -> Vec<u8> {
    turns.iter().map(|records| records.concat()).collect::<Vec<_>>().join(&b"<turn>"[..])
}

/// TLS 1.2, with messages that share records and span them.
pub fn connection() -> Vec<u8> {
    let records = |bytes: &[u8], size| bytes.chunks(size).map(|piece| record(22, piece)).collect::<Vec<_>>();
    let chain = message(11, &prefixed(3, &[prefixed(3, &[1; 300]), prefixed(3, &[2; 20])].concat()));
    let flight = [server_hello(&[1; 32], &[(0xff01, vec![0])]), chain, message(12, &[3; 90]), message(14, &[])];
    let finish = [record(20, &[1]), record(22, &[1; 40]), record(23, &[1; 9])];
    turns(&[&records(&client_hello("example.org"), 3), &records(&flight.concat(), 100), &finish, &finish])
}

#[track_caller]
fn check(input: &[u8], expected: &[&str]) {
    [1, 2, 9, usize::MAX].into_iter().for_each(|size| assert_eq!(tls_transcript(input, size), expected));
}

#[test]
fn messages_span_records_and_segments() {
    let server = "server TLS 1.2 771,4865,65281";
    check(
        &connection(),
        &["client example.org", server, "certificate 0 300", "certificate 1 20", "Encrypted", "Encrypted"],
    );
}

#[test]
fn the_hello_after_a_retry_is_read_despite_early_data() {
    let hello = |name| record(22, &client_hello(name));
    let answer = |random| record(22, &server_hello(random, &[(43, vec![3, 4])]));
    let (change, data) = (record(20, &[1]), record(23, &[9; 30]));
    let input = turns(&[
        &[hello("first"), change.clone(), data.clone()],
        &[answer(RETRY_RANDOM), change],
        &[hello("second")],
        &[answer(&[1; 32])],
        &[data],
    ]);
    let server = "server TLS 1.3 771,4865,43";
    check(&input, &["client first", server, "client second", server, "Encrypted", "Encrypted"]);
}

#[test]
fn odd_records_do_not_hide_a_hello() {
    let ssl2 = b"\x80\x05\x01\x03\x01\0\0".to_vec();
    for before in [record(21, &[1, 90]), record(20, &[1]), record(22, &[]), record(23, &[]), record(24, &[1]), ssl2] {
        check(&[before, record(22, &client_hello("a"))].concat(), &["client a"]);
    }
}

#[test]
fn bad_input_is_reported() {
    check(b"GET / HTTP/1.1\r\n\r\n", &["Malformed"]);
    check(&record(22, &[message(1, &[3, 3]), client_hello("a")].concat()), &["Malformed", "client a"]);
    check(&record(22, &[1, 2, 0, 1, 0]), &["Limit"]);
}

#[test]
fn a_gap_ends_a_direction_and_frees_it() {
    let (mut parser, bytes) = (Parser::default(), record(22, &client_hello("a")));
    parser.feed(Direction::ToServer, &bytes[..50], &mut |event| panic!("{event:?}"));
    assert!(parser.footprint() > 0);
    parser.gap(Direction::ToServer);
    parser.feed(Direction::ToServer, &bytes, &mut |event| panic!("{event:?}"));
    assert_eq!((parser.footprint(), Direction::BOTH.map(|direction| parser.is_done(direction))), (0, [true, false]));
}

#[test]
fn ja4_is_as_published() {
    let hello = ClientHello::parse(&client_hello("a"), Transport::Tcp).unwrap();
    assert_eq!(hello.ja4(Transport::Tcp), "t13d1516h2_8daaf6152771_e5627efa2ab1");
    assert_eq!(hello.alpn().collect::<Vec<_>>(), [&b"h2"[..], b"http/1.1"]);
    let bare = ClientHello::parse(&hello_with(0x0301, &[], &[(16, prefixed(2, b"\x02\xab\xcd"))]), Transport::Tcp);
    assert_eq!(bare.unwrap().ja4(Transport::Quic), "q10i0001ad_000000000000_000000000000");
}

#[test]
fn ja3_is_as_published() {
    let ciphers = [0x0a0a, 47, 53, 5, 10, 49161, 49162, 49171, 49172, 50, 56, 19, 4];
    let all = [server_name("a"), (10, list(2, &[0x1a1a, 23, 24, 25])), (11, vec![1, 0])];
    let hello = ClientHello::parse(&hello_with(0x0301, &ciphers, &all), Transport::Tcp).unwrap();
    assert_eq!(hello.ja3_string(), "769,47-53-5-10-49161-49162-49171-49172-50-56-19-4,0-10-11,23-24-25,0");
    assert_eq!(hello.ja3_hash(), "ada70206e40642a3e4461f35503241d5");
}

#[test]
fn a_dtls_hello_has_a_cookie_and_counts_versions_downwards() {
    let all = extensions(&[server_name("a"), (43, list(1, &[0xfefd, 0xfefc]))]);
    let body = prefixed(3, &[&b"\xfe\xfd"[..], &[7; 32], b"\0\x02cc\0\x02\x13\x01\x01\0", &all].concat());
    let hello = ClientHello::parse(&[&[1], &body[..3], &[0; 5], &body].concat(), Transport::Dtls).unwrap();
    assert_eq!((hello.sni(), hello.version().to_string()), (Some(&b"a"[..]), "DTLS 1.3".into()));
}

#[test]
fn certificates_print_as_in_suricata() {
    let certificate = Certificate { der: &certificate() };
    assert_eq!(certificate.subject().unwrap(), "C=US, CN=example.org");
    assert_eq!(certificate.issuer().unwrap(), "O=CA + OID(1.2.840)=AB");
    assert_eq!(certificate.serial().unwrap(), "00:AB:01");
    assert_eq!(certificate.validity(), Some((951_827_696, 2_524_608_000)));
    assert_eq!(certificate.alt_names(), ["a.org", "192.0.2.1"]);
    let other = Certificate { der: b"abc" };
    assert_eq!(other.fingerprint(), "a9:99:3e:36:47:06:81:6a:ba:3e:25:71:78:50:c2:6c:9c:d0:d8:9d");
    assert_eq!(other.subject(), None);
}
