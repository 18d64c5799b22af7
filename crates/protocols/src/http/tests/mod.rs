mod buffers;
mod compression;
mod framing;

use crate::fuzz::http_transcript;

const GET: &str = "GET / HTTP/1.1\r\n\r\n";

/// Checks the events of a connection, cut in several ways. They are written with ` | ` between them.
#[track_caller]
fn check(input: impl AsRef<[u8]>, expected: &str) {
    for size in [usize::MAX, 1, 2, 5] {
        assert_eq!(http_transcript(input.as_ref(), size).join(" | "), expected, "in pieces of {size}");
    }
}

pub fn samples() -> Vec<Vec<u8>> {
    let pipeline = "POST http://u@A.org:80/a/../%2e/%u0041%c0%af?b=%20 HTTP/1.1\r\nA: b\r\n c\r\na: d\r\n\
        Transfer-Encoding: chunked\r\n\r\n3;x\r\nabc\r\n0\r\nT: 1\r\n\r\nHEAD / HTTP/1.1\nHost: [::1]:80\n\n\
        CONNECT a:1 HTTP/1.1\r\n\r\n<turn>HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi\
        HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nHTTP/1.1 200 OK\r\n\r\nrest";
    let refusal = "PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n<turn>HTTP/1.1 401 No\r\n\
        Content-Length: 0\r\n\r\n<turn>GET /\r\n<turn>no head HTTP/1.0 200 OK\n\nbody";
    vec![pipeline.into(), refusal.into(), compression::sample()]
}
