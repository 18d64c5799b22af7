//! Gives up on a client that has stopped reading.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Sleep;

/// For each of a handshake, a request's head, its body, and any progress of the answer.
pub const PATIENCE: Duration = Duration::from_secs(5);

pub struct Impatient<T, F> {
    io: T,
    is_excused: F,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl<T: Unpin, F: Fn() -> bool> Impatient<T, F> {
    pub fn new(io: T, is_excused: F) -> Self {
        Self { io, is_excused, stalled: None }
    }

    fn watch<R>(
        &mut self,
        context: &mut Context,
        write: impl FnOnce(Pin<&mut T>, &mut Context) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        let progress = write(Pin::new(&mut self.io), context);
        if progress.is_ready() || (self.is_excused)() {
            self.stalled = None;
            return progress;
        }
        ready!(self.stalled.get_or_insert_with(|| Box::pin(tokio::time::sleep(PATIENCE))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<T: AsyncRead + Unpin, F: Unpin> AsyncRead for Impatient<T, F> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(context, buffer)
    }
}

impl<T: AsyncWrite + Unpin, F: Fn() -> bool + Unpin> AsyncWrite for Impatient<T, F> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.watch(context, |io, context| io.poll_write(context, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.watch(context, |io, context| io.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.watch(context, |io, context| io.poll_shutdown(context))
    }
}
