//! Big-endian reads and writes that cannot leave their slice.

#[inline(always)]
pub fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<&[u8; N]> {
    bytes.get(at..at + N)?.first_chunk()
}

#[inline(always)]
pub fn be16(bytes: &[u8], at: usize) -> Option<u16> {
    array(bytes, at).map(|&found| u16::from_be_bytes(found))
}

#[inline(always)]
pub fn be32(bytes: &[u8], at: usize) -> Option<u32> {
    array(bytes, at).map(|&found| u32::from_be_bytes(found))
}

#[inline(always)]
pub fn be48(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from(be16(bytes, at)?) << 32 | u64::from(be32(bytes, at + 2)?))
}

#[inline(always)]
pub fn be64(bytes: &[u8], at: usize) -> Option<u64> {
    array(bytes, at).map(|&found| u64::from_be_bytes(found))
}

#[inline(always)]
pub fn be128(bytes: &[u8], at: usize) -> Option<u128> {
    array(bytes, at).map(|&found| u128::from_be_bytes(found))
}

/// Writes nothing if `new` does not fit.
#[inline(always)]
pub fn put(bytes: &mut [u8], at: usize, new: &[u8]) {
    if let Some(place) = bytes.get_mut(at..at + new.len()) {
        place.copy_from_slice(new);
    }
}
