//! Big-endian values, read from bytes that may run out and written behind a length.

use crate::error::{Code, Refusal};

/// What is left of a structure.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub rest: &'a [u8],
    /// The error for a wrong length.
    code: Code,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], wrong_length: impl Into<Refusal>) -> Self {
        Self { rest: bytes, code: wrong_length.into().code }
    }

    pub fn wrong_length(&self) -> Refusal {
        self.code.into()
    }

    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Refusal> {
        self.rest.split_off(..count).ok_or_else(|| self.wrong_length())
    }

    pub fn skip(&mut self, count: usize) -> Result<&mut Self, Refusal> {
        self.take(count)?;
        Ok(self)
    }

    pub fn take_rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.rest)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Refusal> {
        self.take(N)?.try_into().map_err(|_| self.wrong_length())
    }

    pub fn u8(&mut self) -> Result<u8, Refusal> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, Refusal> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Refusal> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Refusal> {
        self.array().map(u64::from_be_bytes)
    }

    /// A type, a length that counts both, and a body. The padding behind it is passed over.
    pub fn element(&mut self) -> Result<(u16, Self), Refusal> {
        let (kind, length) = (self.u16()?, usize::from(self.u16()?));
        let rest = self.take(length.checked_sub(4).ok_or_else(|| self.wrong_length())?)?;
        self.skip(length.next_multiple_of(8) - length)?;
        Ok((kind, Self { rest, ..*self }))
    }

    /// Reads a list of elements whose lengths count their padding. `read` may leave nothing but that.
    pub fn padded_elements<T>(
        mut self,
        mut read: impl FnMut(u16, &mut Self) -> Result<T, Refusal>,
    ) -> Result<Vec<T>, Refusal> {
        let mut all = Vec::new();
        while !self.rest.is_empty() {
            let (kind, mut body) = self.element()?;
            if body.rest.len() % 8 != 4 {
                return Err(self.wrong_length());
            }
            all.push(read(kind, &mut body)?);
            if body.rest.len() >= 8 {
                return Err(self.wrong_length());
            }
        }
        Ok(all)
    }
}

/// The methods return the buffer, so that a structure is written in one expression.
pub trait Put {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self;

    fn zeros(&mut self, count: usize) -> &mut Self;

    /// What [`Cursor::element`] reads.
    fn element(&mut self, kind: u16, body: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self;

    /// One of what [`Cursor::padded_elements`] reads.
    fn padded_element(&mut self, kind: u16, body: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self;

    fn u8(&mut self, value: u8) -> &mut Self {
        self.bytes(&[value])
    }

    fn u16(&mut self, value: u16) -> &mut Self {
        self.bytes(&value.to_be_bytes())
    }

    fn u32(&mut self, value: u32) -> &mut Self {
        self.bytes(&value.to_be_bytes())
    }

    fn u64(&mut self, value: u64) -> &mut Self {
        self.bytes(&value.to_be_bytes())
    }

    fn each<T>(&mut self, items: &[T], mut write: impl FnMut(&T, &mut Self)) -> &mut Self {
        items.iter().for_each(|item| write(item, self));
        self
    }
}

impl Put for Vec<u8> {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }

    fn zeros(&mut self, count: usize) -> &mut Self {
        self.resize(self.len() + count, 0);
        self
    }

    fn element(&mut self, kind: u16, body: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let start = self.len();
        let length = body(self.u16(kind).u16(0)).len() - start;
        // A longer one fits in no message, and whoever writes the message sees that.
        self[start + 2..start + 4].copy_from_slice(&(length as u16).to_be_bytes());
        self.zeros(length.next_multiple_of(8) - length)
    }

    fn padded_element(&mut self, kind: u16, body: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let start = self.len();
        self.element(kind, |out| {
            let length = body(out).len() - start;
            out.zeros(length.next_multiple_of(8) - length)
        })
    }
}
