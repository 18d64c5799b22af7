//! The buffers of each application.

use std::io::Write;

use super::*;

const REQUEST: &str = "POST /a/../b%20c?d=e+f HTTP/1.1\r\nHost: Www.Example.test:80\r\nCookie: k=v\r\nUser-Agent:  probe  1\r\n\
    Transfer-Encoding: chunked\r\n\r\n2\r\nev\r\n2\r\nil\r\n0\r\n\r\n";

fn response(headers: &str, length: usize) -> String {
    format!("HTTP/1.1 200 Fine\r\n{headers}Content-Length: {length}\r\n\r\n")
}

#[test]
fn a_request_has_its_buffers_in_old_and_new_spellings() {
    let good = [
        r#"http.uri; content:"/b c?"; startswith;"#,
        r#"uricontent:"/b c"; content:"/a/../"; http_raw_uri; urilen:>15,raw;"#,
        r#"content:"POST"; http_method; pcre:"/^www\.example\.test$/W";"#,
        r#"http.host; dotprefix; content:".example.test"; endswith; http.host.raw; content:":80";"#,
        r#"http.header; content:!"Cookie"; http.cookie; content:"k=v"; bsize:3;"#,
        r#"http.header_names; header_lowercase; content:"|0d 0a|host|0d 0a|cookie";"#,
        r#"http.request_header; content:"Host"; startswith; http.request_header; content:"Cookie"; startswith;"#,
        r#"http.user_agent; compress_whitespace; to_uppercase; content:"PROBE 1";"#,
        r#"http.uri.raw; pcrexform:"d=(.*)"; url_decode; strip_whitespace; xor:"20"; content:"EF"; bsize:2;"#,
        r#"http.method; to_md5; content:"|a0 24 39 ec 22 9d 8b e0 e7 4b 0c 16 02 39 23 10|";"#,
        r#"content:"evil"; http_client_body; content:"|0d 0a|il";"#,
        r#"http.request_body; content:"evil"; bsize:4; http.referer; absent;"#,
        r#"http.protocol; byte_extract:1,5,n,string; http.user_agent; byte_test:1,=,n,7,string;"#,
    ];
    let bad = [
        r#"http.uri; content:"..";"#,
        r#"http.referer; content:!"a";"#,
        r#"http.request_body; content:"ev"; content:!"il";"#,
        r#"http.request_body; content:"ev"; endswith;"#,
        r#"http.request_header; content:"Host"; content:"Cookie";"#,
        r#"alert http any any -> any 81 (http.method; content:"POST";"#,
    ];
    for size in [REQUEST.len(), 1] {
        let mut rig = connected(&[&good[..], &bad].concat());
        let mut sids: Vec<_> = REQUEST.as_bytes().chunks(size).flat_map(|piece| rig.up(piece)).collect();
        sids.sort_unstable();
        assert_eq!(sids, (1..=good.len() as u32).collect::<Vec<_>>());
    }
}

#[test]
fn each_request_is_judged_by_itself_as_soon_as_it_can_be() {
    let mut rig = connected(&[r#"http.uri; content:"/x";"#, r#"http.uri; content:"/x"; http.host; content:"h";"#]);
    assert_eq!(
        [rig.up("GET /x HTTP/1.1\r\n"), rig.up("Host: a\r\n\r\nGET /y HTTP/1.1\r\nHost: h\r\n\r\n")],
        [vec![1], vec![]]
    );
    assert_eq!(rig.up("GET /x HTTP/1.1\r\nHost: h\r\n\r\n".repeat(2)), [1, 1, 2, 2]);
}

#[test]
fn a_long_first_line_or_a_trailer_hides_nothing() {
    let mut rig = connected(&[r#"http.uri; content:"evil";"#, r#"http.header; content:"Late: 1";"#]);
    let request =
        format!("BREW /{}evil HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nLate: 1\r\n\r\n", "a".repeat(9000));
    assert_eq!(request.as_bytes().chunks(700).flat_map(|piece| rig.up(piece)).collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn a_compressed_response_is_searched() {
    let mut rig =
        connected(&[r#"http.stat_msg; content:"Fine"; file_data; content:"MZ"; depth:2; content:"evil"; distance:0;"#]);
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    write!(encoder, "MZ{}evil", " ".repeat(30_000)).unwrap();
    let body = encoder.finish().unwrap();
    rig.up("GET / HTTP/1.1\r\n\r\n");
    assert_eq!([rig.down(response("Content-Encoding: gzip\r\n", body.len())), rig.down(body)], [vec![], vec![1]]);
}

#[test]
fn long_downloads_on_one_connection_reach_no_limit() {
    let mut rig =
        connected(&[r#"file.data; content:"<a "; content:"evil"; distance:0;"#, r#"content:"<a "; pcre:"/\d{9}/R";"#]);
    let piece = "<a href=b>".repeat(140);
    for (pieces, wanted) in [(100, vec![1]), (800, vec![]), (1, vec![1])] {
        rig.up("GET / HTTP/1.1\r\n\r\n");
        rig.down(response("", pieces * piece.len() + 4));
        assert!((0..pieces).all(|_| rig.down(&piece).is_empty()));
        assert_eq!(rig.down("evil"), wanted);
    }
}

#[test]
fn a_protocol_in_the_header_goes_by_content() {
    let rules = [
        r#"alert http any any -> any any (content:"GET";"#,
        r#"alert ssh any any -> any any (ssh.proto; content:"2.0"; ssh.software; content:"Lib-1"; bsize:5;"#,
        "app-layer-protocol:!http;",
    ];
    let mut rig = connected(&rules);
    assert_eq!([rig.up("SSH-2.0-Lib-1\r\nGET"), rig.up("GET")], [vec![2, 3], vec![]]);
    rig.connect();
    assert_eq!([rig.up("GET /"), rig.up(" HTTP/1.1\r\n")], [vec![], vec![1]]);
}

#[test]
fn a_connection_that_is_picked_up_from_its_server_is_turned_round() {
    let mut rig = tuned(&[r#"alert http 10.0.0.1 any -> any any (flow:to_client; http.stat_code; content:"200";"#], "");
    assert_eq!(rig.up(response("", 0)), [1]);
}

#[test]
fn tls_is_read_in_a_tunnel_too_and_not_searched_once_it_is_encrypted() {
    let mut rig = connected(&[
        r#"tls_sni; content:"evil.test"; ja3.string; content:"771,47,0,,"; ja4.hash; content:"t12d0101";"#,
        r#"tls.version:1.2; ssl_state:server_hello; ja3s.string; content:"771,47,";"#,
        r#"tls.certs; content:"second";"#,
        r#"content:"secret";"#,
    ]);
    rig.up("CONNECT evil.test:443 HTTP/1.1\r\n\r\n");
    rig.down("HTTP/1.1 200 OK\r\n\r\n");
    assert_eq!(rig.up(client_hello("evil.test")), [1]);
    assert_eq!(rig.down(handshake(2, &[&[3, 3][..], &[7; 32], &[0, 0, 0x2f, 0]].concat())), [2]);
    assert_eq!(rig.down(handshake(11, &sized(3, &[sized(3, b"first"), sized(3, b"second")].concat()))), [3]);
    let (change, data) = ([20, 3, 3, 0, 1, 1], [&[23, 3, 3][..], &sized(2, b"secret")].concat());
    assert_eq!(rig.up([&change[..], &data].concat()), [4]);
    rig.down([&change[..], &data].concat());
    assert_eq!([rig.up(&data), rig.down(&data)], [NONE; 2]);
}

#[test]
fn dns_queries_match_in_datagrams_and_in_streams() {
    let mut rig = connected(&[r#"dns.query; dotprefix; content:".evil.test"; nocase; endswith; dns.opcode:0;"#]);
    assert_eq!(rig.up([sized(2, &query("EVIL.test")), sized(2, &query("a.evil.test"))].concat()), [1, 1]);
    assert_eq!([rig.datagram(query("evil.test")), rig.datagram(query("devil.test"))], [vec![1], vec![]]);
}

#[test]
fn attachments_of_mail_are_files() {
    let mut rig = connected(&[
        r#"file_data; content:"MZ evil"; bsize:7;"#,
        r#"file_data; content:"PK evil"; depth:7;"#,
        r#"file_data; content:"text";"#,
    ]);
    rig.down("220 b.test ESMTP\r\n");
    assert_eq!(rig.up(MAIL), [1, 2]);
}

#[test]
fn tunnels_within_tunnels_end_at_a_limit() {
    let mut rig = connected(&[r#"http.stat_code; content:"200";"#]);
    let upgrade = "HTTP/1.1 101\n\n";
    assert_eq!(rig.down(upgrade.repeat(16) + &response("", 0)), [1]);
    assert_eq!(rig.data(ToClient, upgrade.repeat(4600).as_bytes()).limits, [crate::Limit::Buffer]);
}

#[test]
fn only_two_digits_make_an_escape_in_quoted_printable() {
    let mut rig = connected(&[r#"file_data; content:"PK e=+1il";"#]);
    rig.down("220 b.test ESMTP\r\n");
    assert_eq!(rig.up(MAIL.replace("=76", "=+1")), [1]);
}
