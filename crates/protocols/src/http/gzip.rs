//! Steps over the header of a gzip member. Browsers overlook a wrong checksum and reserved flags, and zlib does not.

use memchr::memchr;

use crate::reader::Reader;

pub const MAGIC: [u8; 2] = [0x1f, 0x8b];
pub const TRAILER_LENGTH: usize = 8;

const FIXED_LENGTH: usize = 10;
const CHECKSUM: u8 = 2;
const EXTRA: u8 = 4;
const NAME: u8 = 8;
const COMMENT: u8 = 16;

#[derive(Default)]
pub struct Header {
    /// The fixed part, and the length of the extra field.
    start: Vec<u8>,
    /// The flags of the optional fields that have been dealt with.
    passed: u8,
    to_skip: usize,
}

impl Header {
    /// True once the reader stands behind the header.
    pub fn skip(&mut self, reader: &mut Reader) -> bool {
        loop {
            self.to_skip -= reader.take_up_to(self.to_skip).len();
            reader.fill(&mut self.start, FIXED_LENGTH);
            let (0, Some(&[_, _, _, flags, ..])) = (self.to_skip, self.start.get(..FIXED_LENGTH)) else { return false };
            let fields = [EXTRA, NAME, COMMENT, CHECKSUM];
            let Some(field) = fields.into_iter().find(|field| flags & !self.passed & field != 0) else { return true };
            match field {
                EXTRA => {
                    reader.fill(&mut self.start, FIXED_LENGTH + 2);
                    let &[low, high] = &self.start[FIXED_LENGTH..] else { return false };
                    self.to_skip = u16::from_le_bytes([low, high]).into();
                }
                CHECKSUM => self.to_skip = 2,
                _ => {
                    reader.take_up_to(memchr(0, reader.0).unwrap_or(usize::MAX));
                    if reader.u8().is_none() {
                        return false;
                    }
                }
            }
            self.passed |= field;
        }
    }
}
