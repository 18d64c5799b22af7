//! Bytes that have been taken from one socket, and not yet given to the other.
//!
//! They are spliced through a pipe, which a direction borrows only while it has some. If no pipe is to be had, or the kernel
//! cannot splice from the socket, they are copied.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;

use socket2::Socket;

use super::sockets;

/// Each takes two descriptors.
pub const MAX_PIPES: usize = 128;
const PIPE_SIZE: usize = 256 << 10;
/// The most that is copied at once.
const COPY_SIZE: usize = 32 << 10;

struct Pipe {
    reader: PipeReader,
    writer: PipeWriter,
    held: usize,
}

/// The empty ones.
#[derive(Default)]
pub struct Pipes {
    spare: Vec<Pipe>,
    lent: usize,
}

impl Pipes {
    fn lend(&mut self) -> Option<Pipe> {
        if self.lent >= MAX_PIPES {
            return None;
        }
        let pipe = self.spare.pop().or_else(|| {
            let (reader, writer) = io::pipe().ok()?;
            sockets::resize_pipe(writer.as_fd(), PIPE_SIZE);
            Some(Pipe { reader, writer, held: 0 })
        })?;
        self.lent += 1;
        Some(pipe)
    }
}

#[derive(Default)]
pub struct Load {
    /// These go before what is in the pipe.
    bytes: Vec<u8>,
    pipe: Option<Pipe>,
    /// Splicing has failed, and is not tried again.
    pub copies: bool,
}

impl Load {
    /// It must be empty.
    pub fn put(&mut self, bytes: Vec<u8>) {
        self.bytes = bytes;
    }

    /// Takes up to `most` bytes from a socket, as `read` would. It must be empty. `head` goes before them, even on failure.
    pub fn fill(&mut self, head: &[u8], mut from: &Socket, most: usize, pipes: &mut Pipes) -> io::Result<usize> {
        self.pipe = if self.copies { None } else { pipes.lend() };
        let Some(pipe) = &mut self.pipe else {
            self.bytes = vec![0; head.len() + most.min(COPY_SIZE)];
            self.bytes[..head.len()].copy_from_slice(head);
            let outcome = from.read(&mut self.bytes[head.len()..]);
            self.bytes.truncate(head.len() + outcome.as_ref().unwrap_or(&0));
            return outcome;
        };
        // In the pipe, the head shares a packet with the data.
        pipe.writer.write_all(head)?;
        let outcome = sockets::splice(from.as_fd(), pipe.writer.as_fd(), most);
        pipe.held = head.len() + outcome.as_ref().unwrap_or(&0);
        if pipe.held == 0 {
            self.clear(pipes);
        }
        match outcome {
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => {
                self.copies = true;
                Err(ErrorKind::Interrupted.into())
            }
            outcome => outcome,
        }
    }

    /// Gives all to a socket, or fails, perhaps with `WouldBlock`.
    pub fn flush(&mut self, to: &Socket, pipes: &mut Pipes) -> io::Result<()> {
        while !self.bytes.is_empty() {
            self.bytes.drain(..to.send_with_flags(&self.bytes, libc::MSG_NOSIGNAL)?);
        }
        while let Some(pipe) = self.pipe.as_mut().filter(|pipe| pipe.held > 0) {
            match sockets::splice(pipe.reader.as_fd(), to.as_fd(), pipe.held)? {
                0 => return Err(ErrorKind::WriteZero.into()),
                count => pipe.held -= count,
            }
        }
        self.clear(pipes);
        Ok(())
    }

    /// A pipe that is not empty is closed, so that no other connection gets its bytes.
    pub fn clear(&mut self, pipes: &mut Pipes) {
        self.bytes = Vec::new();
        if let Some(pipe) = self.pipe.take() {
            pipes.lent -= 1;
            pipes.spare.extend((pipe.held == 0).then_some(pipe));
        }
    }
}
