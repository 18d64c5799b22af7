//! Bytes that a receiver can check without keeping what was sent.

use std::io::{Read, Write};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};

pub(crate) const CHUNK: usize = 1 << 16;
/// The stream repeats after so many bytes. It is a prime, so no number of whole segments that a link holds hides in it.
const PERIOD: usize = 1_000_003;
/// One period, and the start of the next.
static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes: Vec<u8> = (0..PERIOD.div_ceil(8) as u64)
        .flat_map(|at| (at + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes())
        .collect();
    bytes.truncate(PERIOD);
    bytes.extend_from_within(..CHUNK);
    bytes
});

/// `length` is [`CHUNK`] at most.
pub(crate) fn pattern(offset: u64, length: usize) -> &'static [u8] {
    &PATTERN[(offset % PERIOD as u64) as usize..][..length]
}

/// Sends so many bytes from one end of a connection, and fails unless just those arrive at the other.
pub fn pour(mut from: impl Write + Send, mut to: impl Read, length: usize) -> Result<()> {
    let chunks = || (0..length).step_by(CHUNK).map(|at| pattern(at as u64, CHUNK.min(length - at)));
    let mut buffer = vec![0; CHUNK.min(length)];
    std::thread::scope(|scope| {
        scope.spawn(|| chunks().try_for_each(|chunk| from.write_all(chunk)));
        chunks().try_for_each(|chunk| {
            let received = &mut buffer[..chunk.len()];
            to.read_exact(received).context("the stream has stalled")?;
            ensure!(received == chunk, "the {length} bytes that arrived are not those that were sent");
            Ok(())
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_or_missing_byte_is_noticed() {
        let (mut sent, length) = (Vec::new(), PERIOD + CHUNK + 1);
        assert!(pour(&mut sent, std::io::empty(), length).is_err());
        assert!(pour(std::io::sink(), &sent[..], length).is_ok());
        sent[length - 1] ^= 1;
        assert!(pour(std::io::sink(), &sent[..], length).is_err());
    }
}
