//! Reuses the buffers of full-size segments, which a transfer takes and gives back at the rate of its packets.

use std::cell::RefCell;
use std::ops::Range;

const SIZES: Range<usize> = 1024..2048;
const MAX_SPARES: usize = 512;

thread_local!(static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

/// A copy with no capacity to spare.
#[inline]
pub fn copy_of(bytes: &[u8]) -> Vec<u8> {
    let spare = SIZES.contains(&bytes.len()).then(|| SPARES.with_borrow_mut(Vec::pop)).flatten();
    let Some(mut spare) = spare.filter(|spare| spare.capacity() == bytes.len()) else { return bytes.to_vec() };
    spare.clear();
    spare.extend_from_slice(bytes);
    spare
}

#[inline]
pub fn keep(buffer: Vec<u8>) {
    if SIZES.contains(&buffer.capacity()) {
        SPARES.with_borrow_mut(|spares| spares.extend((spares.len() < MAX_SPARES).then_some(buffer)));
    }
}
