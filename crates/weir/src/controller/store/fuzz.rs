//! The fuzz target for etcd's answers. They come from a stand-in on loopback.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{LazyLock, Mutex};

use anyhow::{Result, anyhow};
use socket2::SockRef;
use weir_wire::locks::lock;

use super::etcd::{Endpoint, Etcd};
use super::{Ballot, Store};

static ANSWERS: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());

static STAND_IN: LazyLock<io::Result<SocketAddr>> = LazyLock::new(|| {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr();
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(serve(&stream))));
    address
});

/// Each line is the answer to one request, behind a byte that says whether it is a failure.
pub fn etcd(bytes: &[u8]) -> Result<()> {
    let url = format!("http://{}", STAND_IN.as_ref().map_err(|error| anyhow!("{error}"))?);
    let store = Etcd::new(&[url.parse::<Endpoint>().map_err(anyhow::Error::msg)?], "weir/", None, None)?;
    *lock(&ANSWERS) = bytes.split(|&byte| byte == b'\n').take(12).map(Vec::from).collect();
    store.read("")?;
    for _ in 0..3 {
        match store.campaign("fuzz")? {
            Ballot::Lost(name) => assert!(!name.contains(char::is_control)),
            Ballot::Won(lease, _) => {
                store.renew(lease)?;
                store.write(lease, &[("key".into(), None)])?;
                return store.resign(lease);
            }
        }
    }
    Ok(())
}

fn serve(mut stream: &TcpStream) -> io::Result<()> {
    // A reset leaves no port waiting, of which a fuzzer would run out.
    SockRef::from(stream).set_linger(Some(Default::default()))?;
    let (mut requests, mut length) = (BufReader::new(stream), 0_u64);
    loop {
        let mut line = String::new();
        if requests.read_line(&mut line)? == 0 {
            return Ok(());
        } else if let Some(number) = line.strip_prefix("content-length:") {
            length = number.trim().parse().map_err(io::Error::other)?;
        } else if line == "\r\n" {
            io::copy(&mut requests.by_ref().take(length), &mut io::sink())?;
            let answer = lock(&ANSWERS).pop_front().unwrap_or_default();
            let (status, body) = answer
                .split_first()
                .map_or((404, &[][..]), |(first, body)| (if first % 2 == 0 { 200 } else { 503 }, body));
            let head = format!("HTTP/1.1 {status} -\r\ncontent-length: {}\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), body].concat())?;
        }
    }
}
