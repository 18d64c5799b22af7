//! The forms of a head that rules test.

use crate::Direction;
use crate::http::{Event, Parser, Request, Response};

fn request(text: impl AsRef<[u8]>) -> Request {
    let mut found = None;
    Parser::default().feed(Direction::ToServer, text.as_ref(), &mut |event| {
        if let Event::Request { head, .. } = event {
            found = Some(head);
        }
    });
    found.unwrap()
}

fn response(text: &str) -> Response {
    let mut found = None;
    Parser::default().feed(Direction::ToClient, text.as_bytes(), &mut |event| {
        if let Event::Response { head, .. } = event {
            found = Some(head);
        }
    });
    found.unwrap()
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8(out).unwrap()
}

#[test]
fn uris_are_normalised() {
    for (raw, normal) in [
        ("/Plain/path.html?a=b+c//../d", "/Plain/path.html?a=b+c//../d"),
        ("/%61%2Fb%3f/../c?%41=%2e%2e/#%42", "/a/c?A=../#B"),
        ("/../a/b/../c/./d.html", "/a/c/d.html"),
        ("/a//b\\\\c%5c%2e%2e%5cd", "/a/b/d"),
        ("/a/b/..", "/a/"),
        ("/a/.../..b/.c", "/a/.../..b/.c"),
        ("../a/../b", "b"),
        ("/%2541%zz%4", "/%41%zz%4"),
        ("/%u0041%Uff42%u4e2d%u00?%u0043", "/Ab?%u00?C"),
        ("/a/b%c0%af%c0%ae%e0%80%ae/c%ef%bc%8fd%c5%81%ff%e2%82", "/a/c/dL??"),
        ("/a%00b", "/a\0b"),
        ("/a b  c", "/a b  c"),
        ("hTTp://user:pw@host:80/a/./b?c", "/a/b?c"),
        ("http://host?c", "?c"),
        ("http:/a", "/a"),
        ("/go?to=http://host/", "/go?to=http://host/"),
        ("*", "*"),
    ] {
        let line = request(format!("GET {raw} HTTP/1.1\r\n\r\n")).line;
        assert_eq!((text(line.raw_uri()), text(line.uri())), (raw, normal));
    }
}

#[test]
fn any_white_space_parts_a_request_line() {
    let line = request("\r\n\n \tFROB\t /a\x0b\x0chttp/1.1 \r\n\r\n").line;
    assert_eq!([line.method(), line.raw_uri(), line.protocol()].map(text), ["FROB", "/a", "http/1.1"]);
    assert_eq!(text(line.raw()), " \tFROB\t /a\x0b\x0chttp/1.1 ");
}

#[test]
fn the_host_of_a_uri_comes_before_the_field() {
    for (start, field, host, raw) in [
        ("GET /", "Example.ORG:8080", "example.org", "Example.ORG:8080"),
        ("GET /", "[::1]:80", "[::1]", "[::1]:80"),
        ("GET http://a@b@%52eal.org.:80/c@d", "decoy", "real.org", "real.org"),
        ("CONNECT Real.org:443", "decoy", "real.org", "real.org"),
    ] {
        let head = request(format!("{start} HTTP/1.1\r\nhOsT: {field}\r\n\r\n"));
        assert_eq!((text(&head.host().unwrap()), text(head.raw_host().unwrap())), (host, raw));
    }
    assert_eq!(request("GET / HTTP/1.0\n\n").host(), None);
}

#[test]
fn folds_and_repeats_are_joined() {
    let fields = "A :  1 \nCookie: x\r\nB:\r\n  2\r\n\t3\r\na:4\r\n 5\r\nodd\r\ncookie: y\r\n\r\n";
    let head = request(format!("GET / HTTP/1.1\n{fields}"));
    assert_eq!(text(head.headers.raw()), fields);
    assert_eq!(head.headers.get("COOKIE").map(text), Some("x, y"));
    let normalized = written(|out| head.headers.write_normalized(Direction::ToServer, out));
    assert_eq!(normalized, "A: 1, 4 5\r\nB: 2\t3\r\n: odd\r\n");
    assert_eq!(written(|out| head.headers.write_names(out)), "\r\nA\r\nCookie\r\nB\r\n\r\n\r\n");
    let start = "GET / HTTP/1.1\r\nA: 1, 4 5\r\nCookie: x, y\r\nB: 2\t3\r\n: odd\r\n\r\n";
    assert_eq!(written(|out| head.write_start(out)), start);
}

#[test]
fn a_response_is_read_as_browsers_read_it() {
    let Response { line, headers } = response("\r\n http/1.0  404  Not Found\nA: 1\rB: 2\r\nSet-Cookie: c\n\n");
    assert_eq!([line.protocol(), line.code(), line.message()].map(text), ["http/1.0", "404", "Not Found"]);
    assert_eq!(line.status(), Some(404));
    assert_eq!(written(|out| headers.write_normalized(Direction::ToClient, out)), "A: 1\r\nB: 2\r\n");
}
