//! Where messages begin and end, and which belong together.

use super::{GET, check};
use crate::Direction::{self, ToClient, ToServer};
use crate::Footprint;
use crate::fuzz::http_transcript;
use crate::http::{Event, MAX_FIELDS, MAX_HEAD, MAX_PIPELINE, Parser};

const CHUNKED: &str = "Transfer-Encoding: chunked\r\n\r\n";

#[test]
fn pipelined_responses_know_their_requests() {
    check(
        "HEAD /a HTTP/1.1\n\nGET /b HTTP/1.1\n\nGET /c HTTP/1.1\n\n<turn>HTTP/1.1 200 OK\nContent-Length: 5\n\n\
         HTTP/1.1 103 Hints\n\nHTTP/1.1 304 Same\nContent-Length: 5\n\nHTTP/1.1 200 OK\n\nto the end",
        "line 0 /a | request 0 | end 0 | line 1 /b | request 1 | end 1 | line 2 /c | request 2 | end 2 | \
         response 0 200 [Content-Length=5] | end 0 | response 1 103 | response 1 304 [Content-Length=5] | end 1 | \
         response 2 200 | body 2 to the end | end 2",
    );
}

#[test]
fn chunks_win_over_a_length_and_may_have_extensions_and_trailers() {
    check(
        "POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding:\r\n Chunked\r\n\r\n\
         00000000000000000002 ;a=b\r\nab\r\nA\ncdefghijkl\n0;c\r\nT: 1\r\n\r\nGET /next HTTP/1.1\r\n\r\n",
        "line 0 / | Malformed(Length) | request 0 [Content-Length=1] [Transfer-Encoding=Chunked] | \
         body 0 abcdefghijkl | trailer 0 [T=1] | end 0 | line 1 /next | request 1 | end 1",
    );
}

#[test]
fn the_first_length_counts_and_a_request_after_junk_is_found() {
    check(
        "POST / HTTP/1.1\nContent-Length: 2\nContent-Length: 9\n\nabjunk\nx=1GET /next HTTP/1.1\n\n",
        "line 0 / | Malformed(Length) | request 0 [Content-Length=2] | body 0 ab | end 0 | Malformed(StartLine) | \
         line 1 /next | request 1 | end 1",
    );
}

#[test]
fn a_false_claim_of_chunking_hides_nothing() {
    check(
        format!("<turn>HTTP/1.1 200 OK\r\n{CHUNKED}<html>"),
        "response 0 200 [Transfer-Encoding=chunked] | Malformed(Chunk) | body 0 <html> | end 0",
    );
    check(
        format!("PUT / HTTP/1.1\r\n{CHUNKED}10000000000000000\r\n{GET}"),
        "line 0 / | request 0 [Transfer-Encoding=chunked] | Malformed(Chunk) | end 0 | line 1 / | request 1 | end 1",
    );
}

#[test]
fn version_0_9_has_no_heads() {
    check("GET /a\r\n<turn>HTML", "line 0 /a | Malformed(StartLine) | body 0 HTML | request 0 | end 0 | end 0");
}

#[test]
fn junk_before_a_status_line_keeps_the_transaction() {
    check(
        format!("{GET}<turn>xHHTTP/1.1 200 OK\n\nbody"),
        "line 0 / | request 0 | end 0 | Malformed(StartLine) | body 0 xHHTTP/1.1 200 | response 0 200 | body 0 body | end 0",
    );
}

#[test]
fn a_head_that_is_cut_short_is_reported_at_the_close() {
    check("GET / HTTP/1.1\r\nA: 1", "line 0 / | request 0 [A=1] | end 0");
    check("GET /a HTTP/1.1", "line 0 /a | request 0 | end 0");
}

#[test]
fn a_refused_expectation_has_no_body() {
    let put = "PUT / HTTP/1.1\nExpect: 100-continue\nContent-Length: 4\n\n<turn>";
    let head = "line 0 / | request 0 [Expect=100-continue] [Content-Length=4]";
    check(format!("{put}HTTP/1.1 100\n\n<turn>data"), &format!("{head} | response 0 100 | body 0 data | end 0"));
    check(
        format!("{put}HTTP/1.1 417\n\n<turn>{GET}"),
        &format!("{head} | response 0 417 | end 0 | line 1 / | request 1 | end 1 | end 0"),
    );
    check(
        format!("PUT / HTTP/1.1\n<turn>HTTP/1.1 417\n\n<turn>Expect: 100-continue\nContent-Length: 4\n\n{GET}"),
        "line 0 / | response 0 417 | request 0 [Expect=100-continue] [Content-Length=4] | end 0 | line 1 / | \
         request 1 | end 1 | end 0",
    );
}

#[test]
fn only_success_opens_a_tunnel() {
    check(
        format!(
            "CONNECT a:1 HTTP/1.1\n\n<turn>HTTP/1.1 407\nContent-Length: 0\n\n<turn>{GET}<turn>HTTP/1.1 101\n\nx<turn>{GET}"
        ),
        "line 0  | request 0 | end 0 | response 0 407 [Content-Length=0] | end 0 | line 1 / | request 1 | end 1 | \
         response 1 101 | end 1 | tunnel 1",
    );
    let (mut parser, mut after) = (Parser::default(), Vec::new());
    parser.feed(ToServer, b"CONNECT a:1 HTTP/1.1\n\n", &mut |_| {});
    parser.feed(ToClient, b"HTTP/1.1 200 OK\nContent-Length: 2\n\nSSH-", &mut |event| {
        if let Event::Tunnel { rest, .. } = event {
            after = rest.to_vec();
        }
    });
    assert_eq!(after, b"SSH-");
}

#[test]
fn caps_are_reported_and_parsing_goes_on() {
    let long = "a".repeat(MAX_HEAD);
    for (input, limit) in [
        (format!("GET /{long} HTTP/1.1\n\n"), "Limit(Head)"),
        (format!("GET / HTTP/1.1\nA: {long}\nB: 1\n\n"), "Limit(Head)"),
        (format!("GET / HTTP/1.1\n{}\n", "A: 1\n".repeat(MAX_FIELDS + 1)), "Limit(Fields)"),
        ("HEAD / HTTP/1.1\n\n".repeat(MAX_PIPELINE + 1), "Limit(Pipeline)"),
    ] {
        for size in [1000, usize::MAX] {
            let lines = http_transcript(format!("{input}GET /last HTTP/1.1\n\n").as_bytes(), size);
            assert_eq!(lines.iter().filter(|line| line.starts_with("Limit")).collect::<Vec<_>>(), [limit]);
            assert!(lines[lines.len() - 3].ends_with(" /last"));
        }
    }
}

fn feed(parser: &mut Parser, direction: Direction, text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    parser.feed(direction, text.as_bytes(), &mut |event| match event {
        Event::Request { transaction, .. } | Event::Response { transaction, .. } => {
            lines.push(format!("head {transaction}"))
        }
        Event::Body { transaction, data } => lines.push(format!("body {transaction} {}", data.escape_ascii())),
        Event::End { transaction } => lines.push(format!("end {transaction}")),
        _ => {}
    });
    lines
}

#[test]
fn both_directions_recover_from_a_gap() {
    let parser = &mut Parser::default();
    feed(parser, ToServer, "POST / HTTP/1.1\nContent-Length: 99\n\nab");
    feed(parser, ToClient, "HTTP/1.1 200 OK\nContent-Length: 99\n\nab");
    Direction::BOTH.into_iter().for_each(|direction| parser.gap(direction));
    assert_eq!(feed(parser, ToServer, &format!("yz{GET}{GET}")), ["end 0", "head 1", "end 1", "head 2", "end 2"]);
    assert_eq!(feed(parser, ToClient, "yz"), ["body 0 yz"]);
    assert_eq!(feed(parser, ToClient, "HTTP/1.1 204\n\n")[1..], ["end 0", "head 2", "end 2"]);
    assert_eq!(parser.footprint(), 0);
}

#[test]
fn a_response_seen_first_takes_a_number_of_its_own() {
    check(
        format!("<turn>the end of a bodyHTTP/1.1 204\n\n<turn>{GET}<turn>HTTP/1.1 204\n\n"),
        "Malformed(StartLine) | response 0 204 | end 0 | line 1 / | request 1 | end 1 | response 1 204 | end 1",
    );
}

#[test]
fn bodies_can_be_skipped_once_or_for_good() {
    let (parser, start) = (&mut Parser::default(), "PUT / HTTP/1.1\nContent-Length: 2\n\na");
    feed(parser, ToServer, start);
    parser.skip_body(ToServer);
    assert_eq!(feed(parser, ToServer, &format!("b{start}")), ["end 0", "head 1", "body 1 a"]);
    parser.ignore_bodies(ToServer);
    assert_eq!(feed(parser, ToServer, &format!("b{start}b")), ["end 1", "head 2", "end 2"]);
}

#[test]
fn a_status_line_ends_at_a_bare_return() {
    check(
        format!("<turn>HTTP/1.1 200 OK\rA: 1\r{CHUNKED}2\r\nhi\r\n0\r\n\r\n"),
        "response 0 200 [A=1] [Transfer-Encoding=chunked] | body 0 hi | end 0",
    );
}

#[test]
fn a_body_that_its_status_rules_out_is_still_reported() {
    check(
        "<turn>HTTP/1.1 204\nContent-Length: 4\n\nbody",
        "response 0 204 [Content-Length=4] | end 0 | Malformed(StartLine) | body 0 body | end 0",
    );
}

#[test]
fn a_head_that_clients_read_differently_is_a_limit() {
    let is_limit = |fields: &str| {
        let lines = http_transcript(format!("<turn>HTTP/1.1 200 OK\r\n{fields}\r\n\r\nbody").as_bytes(), 1);
        lines.contains(&"Limit(Ambiguity)".into())
    };
    for fields in [
        "Content\0-Encoding: gzip",
        "Content-Encoding\r\n : gzip",
        " Transfer-Encoding: chunked",
        "A: 1\n \nB: 2",
        "A: 1\n\r\r\nB: 2",
    ] {
        assert!(is_limit(fields), "{fields:?}");
    }
    assert!(!is_limit("Link: <a>,\r\n <http://b>\r\nVary: Accept,\r\n\tCookie"));
}
