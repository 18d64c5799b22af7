//! The switch's end of the control socket.
//!
//! Each client gets a thread of its own, which holds no lock while it reads or writes. A stuck client therefore costs
//! one of a bounded number of threads until its time is up, and never delays a worker or another client.

use std::io::{self, BufWriter, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Envelope, Request, VERSION};

const MAX_CLIENTS: usize = 64;
const MAX_REQUEST: usize = 256 << 10;
/// For the whole of a request, and for each write of its answer.
const TIMEOUT: Duration = Duration::from_secs(5);

/// An answer, already in JSON.
pub type Answer = Box<RawValue>;

pub fn answer(value: impl Serialize) -> Result<Answer> {
    Ok(serde_json::value::to_raw_value(&value)?)
}

/// Serves clients in the background until the process ends.
pub fn serve(
    listener: UnixListener,
    handler: impl Fn(Request) -> Result<Answer> + Send + Sync + 'static,
) -> Result<()> {
    let handler = Arc::new(handler);
    let accept = move || {
        loop {
            match listener.accept() {
                Ok((client, _)) if Arc::strong_count(&handler) > MAX_CLIENTS => {
                    let _ = reply(&client, &Err(format!("the switch is already serving {MAX_CLIENTS} clients")));
                }
                Ok((client, _)) => {
                    let handler = Arc::clone(&handler);
                    // Whatever fails here, the client sees its connection close.
                    let _ = thread::Builder::new().spawn(move || {
                        reply(&client, &read(&client).and_then(&*handler).map_err(|error| format!("{error:#}")))
                    });
                }
                // Out of descriptors or memory: trying again at once would only spin.
                Err(_) => thread::sleep(Duration::from_millis(100)),
            }
        }
    };
    thread::Builder::new().name("weir-control".into()).spawn(accept).context("cannot start the control thread")?;
    Ok(())
}

fn read(mut client: &UnixStream) -> Result<Request> {
    let deadline = Instant::now() + TIMEOUT;
    let (mut text, mut chunk) = (Vec::new(), [0; 4096]);
    while !text.ends_with(b"\n") {
        let left = deadline.saturating_duration_since(Instant::now());
        let read = client.set_read_timeout(Some(left)).and_then(|()| client.read(&mut chunk));
        let length = read.context("the request did not arrive in time")?;
        ensure!(length > 0, "the request was cut off");
        text.extend(&chunk[..length]);
        ensure!(text.len() <= MAX_REQUEST, "a request may be at most {MAX_REQUEST} bytes long");
    }
    let envelope: Envelope<&RawValue> = serde_json::from_slice(&text).context("a malformed request")?;
    ensure!(envelope.version == VERSION, "the switch speaks control version {VERSION}, not {}", envelope.version);
    serde_json::from_str(envelope.request.get()).context("a malformed request")
}

fn reply(client: &UnixStream, outcome: &Result<Answer, String>) -> io::Result<()> {
    client.set_write_timeout(Some(TIMEOUT))?;
    let mut out = BufWriter::new(client);
    serde_json::to_writer(&mut out, outcome)?;
    out.write_all(b"\n")?;
    out.flush()
}
