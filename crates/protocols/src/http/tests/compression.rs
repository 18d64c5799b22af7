//! Bodies that are compressed.

use std::io::Read;

use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};

use crate::Direction;
use crate::Footprint;
use crate::fuzz::http_transcript;
use crate::http::{Event, FREE_DECODED, Limit, MAX_RATIO, Parser};

fn all(mut encoder: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).unwrap();
    bytes
}

fn gzip(data: &[u8]) -> Vec<u8> {
    all(GzEncoder::new(data, Compression::default()))
}

/// A response whose body comes in chunks of three bytes.
fn response(fields: &str, body: &[u8]) -> Vec<u8> {
    let mut bytes = format!("<turn>HTTP/1.1 200 OK\r\n{fields}\r\nTransfer-Encoding: chunked\r\n\r\n").into_bytes();
    for chunk in body.chunks(3).chain([&[][..]]) {
        bytes.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    bytes
}

pub fn sample() -> Vec<u8> {
    response("Content-Encoding: gzip, gzip", &gzip(&gzip(b"some text, some text")))
}

#[track_caller]
fn check(fields: &str, body: &[u8], expected: &[&str]) {
    for size in [1, 4, usize::MAX] {
        let mut lines = http_transcript(&response(fields, body), size);
        assert_eq!(lines.pop().unwrap(), "end 0");
        lines.retain(|line| !line.starts_with("response"));
        assert_eq!(lines, expected, "{fields}");
    }
}

#[test]
fn every_format_is_undone_whatever_its_label() {
    let text = "long text ".repeat(3000);
    let zlib = all(ZlibEncoder::new(text.as_bytes(), Compression::default()));
    let raw = all(DeflateEncoder::new(text.as_bytes(), Compression::default()));
    let (start, end) = text.as_bytes().split_at(7);
    for (fields, body) in [
        ("Content-Encoding: GZip", gzip(text.as_bytes())),
        ("Content-Encoding: x-gzip", [gzip(start), gzip(end)].concat()),
        ("Content-Encoding: deflate", gzip(text.as_bytes())),
        ("Content-Encoding: deflate", zlib.clone()),
        ("Content-Encoding: deflate", raw.clone()),
        ("Content-Encoding: deflate\r\nContent-Encoding: identity,\r\n gzip", gzip(&raw)),
        ("Content-Encoding: deflate\r\nTransfer-Encoding: gzip", gzip(&zlib)),
        ("Content-Encoding: identity", text.clone().into()),
    ] {
        check(fields, &body, &[&format!("body 0 {text}")]);
    }
}

#[test]
fn what_is_not_compressed_is_passed_on() {
    check("Content-Encoding: gzip", b"plain", &["Malformed(Compression)", "body 0 plain"]);
    let trailing = [gzip(b"text"), b"more".into()].concat();
    check("Content-Encoding: gzip", &trailing, &["body 0 text", "Malformed(Compression)", "body 0 more"]);
}

#[test]
fn a_bad_checksum_does_not_hide_the_text() {
    let mut body = gzip(b"text");
    *body.last_mut().unwrap() ^= 1;
    check("Content-Encoding: gzip", &body, &["body 0 text"]);
}

#[test]
fn no_flag_of_gzip_hides_the_text() {
    let member = gzip(b"text");
    for (flags, fields) in [(0xe0, &b""[..]), (2, b"no"), (4, b"\0\0"), (0x1e, b"\x03\0a\0bname\0comment\0no")] {
        let body = [&member[..3], &[flags], &member[4..10], fields, &member[10..], &member].concat();
        check("Content-Encoding: gzip", &body, &["body 0 texttext"]);
    }
}

#[test]
fn one_layer_never_reaches_the_ratio() {
    let text = "a".repeat(2 << 20);
    let lines = http_transcript(&response("Content-Encoding: gzip", &gzip(text.as_bytes())), usize::MAX);
    assert!(lines[1..] == [format!("body 0 {text}"), "end 0".into()]);
}

#[test]
fn lzma_is_a_limit_and_brotli_is_not() {
    check("Content-Encoding: lzma", b"bytes", &["Limit(Coding)", "body 0 bytes"]);
    check("Content-Encoding: br", b"bytes", &["body 0 bytes"]);
}

#[test]
fn only_the_outer_layers_are_undone() {
    check("Content-Encoding: gzip, gzip, gzip", &gzip(&gzip(b"inner")), &["Limit(Encodings)", "body 0 inner"]);
}

#[test]
fn a_bomb_is_stopped_and_the_next_response_is_read() {
    let bomb = gzip(&gzip(&vec![0; 1 << 20]));
    let (mut parser, mut decoded, mut limits, mut ends) = (Parser::default(), 0, Vec::new(), 0);
    let input = &response("Content-Encoding: gzip, gzip", &bomb)["<turn>".len()..];
    parser.feed(Direction::ToClient, &input.repeat(2), &mut |event| match event {
        Event::Body { data, .. } => decoded += data.len() as u64,
        Event::Limit(limit) => limits.push(limit),
        Event::End { .. } => ends += 1,
        _ => {}
    });
    assert_eq!((limits, ends, parser.footprint()), (vec![Limit::DecodedRatio; 2], 2, 0));
    assert!(decoded <= 2 * (FREE_DECODED + MAX_RATIO * bomb.len() as u64));
}
