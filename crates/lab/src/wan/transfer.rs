//! A stream that flows in the background until it is told to end. Every byte is checked, and its arrival is noted.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use weir_wire::locks::lock;

use crate::stream::{CHUNK, pattern};
use crate::traffic::Session;
use crate::wait_until;

pub struct Transfer {
    shared: Arc<Shared>,
    /// The receiver and the sender, each of which returns its count of bytes.
    threads: Vec<JoinHandle<Result<u64>>>,
}

/// One read by the receiver.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub time: Instant,
    /// All the bytes so far.
    pub total: u64,
}

struct Shared {
    session: Session,
    is_ending: AtomicBool,
    arrivals: Mutex<Vec<Arrival>>,
}

impl Transfer {
    /// From the server to the client.
    pub fn download(session: Session) -> Self {
        Self::start(session, 1)
    }

    pub fn upload(session: Session) -> Self {
        Self::start(session, 0)
    }

    fn start(session: Session, sender: usize) -> Self {
        let shared = Arc::new(Shared { session, is_ending: false.into(), arrivals: Mutex::default() });
        let (receiving, sending) = (Arc::clone(&shared), Arc::clone(&shared));
        let threads = vec![
            thread::spawn(move || receiving.receive(receiving.session.ends()[1 - sender])),
            thread::spawn(move || sending.send(sending.session.ends()[sender])),
        ];
        Self { shared, threads }
    }

    pub fn session(&self) -> &Session {
        &self.shared.session
    }

    /// The bytes that have arrived, and were right.
    pub fn received(&self) -> u64 {
        self.shared.arrivals().last().map_or(0, |arrival| arrival.total)
    }

    pub fn arrivals(&self) -> Vec<Arrival> {
        self.shared.arrivals().clone()
    }

    /// Whether the receiver has stopped. [`Self::finish`] says why.
    pub fn has_ended(&self) -> bool {
        self.threads.first().is_none_or(JoinHandle::is_finished)
    }

    /// Waits until so many further bytes have arrived.
    pub fn wait_for_more(&self, bytes: u64) -> Result<()> {
        let goal = self.received() + bytes;
        wait_until(&format!("{bytes} more bytes arrive"), || self.received() >= goal || self.has_ended())?;
        ensure!(self.received() >= goal, "the transfer broke off after {} bytes", self.received());
        Ok(())
    }

    /// Stops sending, and fails unless all that was sent arrives, and then the end of the stream. Returns its length.
    /// A reset is an `io::Error` in the error's chain.
    pub fn finish(mut self) -> Result<u64> {
        self.shared.is_ending.store(true, Ordering::Relaxed);
        let join = |thread: JoinHandle<Result<u64>>| thread.join().map_err(|_| anyhow!("a transfer panicked"))?;
        let received = join(self.threads.remove(0))?;
        let sent = join(self.threads.remove(0))?;
        ensure!(received == sent, "{sent} bytes were sent, and {received} arrived");
        Ok(received)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.shared.is_ending.store(true, Ordering::Relaxed);
        // This wakes both threads. It fails only on a connection that has ended already.
        self.shared.session.ends().into_iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl Shared {
    fn send(&self, mut stream: &TcpStream) -> Result<u64> {
        let mut total = 0;
        while !self.is_ending.load(Ordering::Relaxed) {
            stream.write_all(pattern(total, CHUNK)).with_context(|| format!("cannot send after {total} bytes"))?;
            total += CHUNK as u64;
        }
        stream.shutdown(Shutdown::Write)?;
        Ok(total)
    }

    fn receive(&self, mut stream: &TcpStream) -> Result<u64> {
        let (mut buffer, mut total) = (vec![0; CHUNK], 0);
        while let length @ 1.. =
            stream.read(&mut buffer).with_context(|| format!("cannot receive after {total} bytes"))?
        {
            ensure!(buffer[..length] == *pattern(total, length), "what arrived after {total} bytes was not sent");
            total += length as u64;
            self.arrivals().push(Arrival { time: Instant::now(), total });
        }
        Ok(total)
    }

    fn arrivals(&self) -> MutexGuard<'_, Vec<Arrival>> {
        lock(&self.arrivals)
    }
}
