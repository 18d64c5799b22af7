//! The buffers of the message at hand. Each is written out and transformed only if a rule asks for it, and only once.

use super::exact::Checker;
use super::window::Window;
use crate::rule::{Buffer, View};

/// What a buffer holds: nothing if it is absent, and several values if it is multiple.
#[derive(Default)]
pub struct Values {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Values {
    pub fn write(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    pub fn add(&mut self, value: impl AsRef<[u8]>) {
        self.write(|bytes| bytes.extend_from_slice(value.as_ref()));
    }

    pub fn add_all(&mut self, values: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        values.into_iter().for_each(|value| self.add(value));
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.ends.iter().scan(0, |start, &end| self.bytes.get(std::mem::replace(start, end)..end))
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }
}

/// Whatever has buffers.
pub trait Source {
    fn fill(&self, buffer: Buffer, values: &mut Values);
}

/// A body.
impl Source for Window {
    fn fill(&self, _: Buffer, values: &mut Values) {
        values.add_all(Some(self.bytes()).filter(|bytes| !bytes.is_empty()));
    }
}

pub struct Store {
    /// By view, with the round in which they were made.
    views: Vec<(u64, Values)>,
    round: u64,
    spare: Values,
}

impl Store {
    pub fn new(views: usize) -> Self {
        Self { views: (0..views).map(|_| Default::default()).collect(), round: 0, spare: Values::default() }
    }

    /// What was made before is of another message.
    #[inline]
    pub fn begin(&mut self) {
        self.round += 1;
    }

    pub fn get(&mut self, views: &[View], view: usize, source: &dyn Source, checker: &mut Checker) -> &Values {
        let ((round, values), View { buffer, transforms }) = (&mut self.views[view], &views[view]);
        if std::mem::replace(round, self.round) != self.round {
            values.clear();
            source.fill(*buffer, values);
            for transform in transforms {
                self.spare.clear();
                for value in values.iter() {
                    self.spare.write(|out| {
                        checker.is_exhausted |= transform.apply(value, out, &mut checker.workspace).is_err()
                    });
                }
                std::mem::swap(values, &mut self.spare);
            }
        }
        values
    }
}
