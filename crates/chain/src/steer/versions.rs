//! The versions of packets that are kept while they are in a chain, and merging them.

use std::ops::Index;

use weir_wire::Tuple;

use super::list::{Id, Slab};
use crate::packet::{Anatomy, View};
use crate::{Field, Fields, MAX_CHAIN};

/// Buffers beyond this many bytes are not kept for later packets.
const MAX_SPARE: usize = 32 << 20;

/// For each field, the last node that changed it, or 0.
pub type Writers = [u8; Field::ALL.len()];

/// A frame that has been read.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub bytes: &'a [u8],
    pub anatomy: Anatomy,
    /// Its connection, as it travels.
    pub tuple: Tuple,
}

impl Seen<'_> {
    pub fn view(&self) -> View<'_> {
        self.anatomy.view(self.bytes)
    }
}

#[derive(Default)]
pub struct Version {
    pub bytes: Vec<u8>,
    pub anatomy: Anatomy,
    pub tuple: Tuple,
    pub writers: Writers,
}

impl Version {
    pub fn view(&self) -> View<'_> {
        self.anatomy.view(&self.bytes)
    }
}

#[derive(Default)]
pub struct Versions {
    all: Slab<Version>,
    /// The bytes of the buffers that are in use, and of those that are not.
    pub used: usize,
    spare: usize,
    merged: Vec<u8>,
}

impl Versions {
    pub fn keep(&mut self, frame: &Seen, writers: Writers) -> Id {
        let id = self.all.take();
        let version = &mut self.all[id];
        self.spare -= version.bytes.capacity();
        frame.bytes.clone_into(&mut version.bytes);
        (version.anatomy, version.tuple, version.writers) = (frame.anatomy, frame.tuple, writers);
        self.used += version.bytes.capacity();
        id
    }

    pub fn free(&mut self, id: Id) {
        let bytes = &mut self.all[id].bytes;
        self.used -= bytes.capacity();
        if self.spare + bytes.capacity() > MAX_SPARE {
            *bytes = Vec::new();
        }
        self.spare += bytes.capacity();
        self.all.free(id);
    }

    /// Takes each field from the branch whose writer of it is latest in the chain. Returns one of the branches if that
    /// has them all, and otherwise a new version. None if they do not fit together.
    pub fn merge(&mut self, branches: impl Iterator<Item = Id> + Clone) -> Option<Id> {
        let writers: Writers = branches
            .clone()
            .fold(Writers::default(), |all, id| std::array::from_fn(|at| all[at].max(self[id].writers[at])));
        if let Some(whole) = branches.clone().find(|&id| self[id].writers == writers) {
            return Some(whole);
        }
        let base = &self.all[branches.clone().next()?];
        let (mut others, mut count) = ([(base.view(), Fields::NONE); MAX_CHAIN], 0);
        for (other, branch) in others.iter_mut().zip(branches.skip(1).map(|id| &self.all[id])) {
            let is_own = |&field: &Field| {
                let at = field as usize;
                branch.writers[at] == writers[at] && writers[at] > base.writers[at]
            };
            (*other, count) = ((branch.view(), Fields::ALL.iter().filter(is_own).collect()), count + 1);
        }
        let mut bytes = std::mem::take(&mut self.merged);
        bytes.clear();
        let merged = base.view().merge(&others[..count], &mut bytes).then(|| Anatomy::of(&bytes)).map(|anatomy| {
            self.keep(&Seen { bytes: &bytes, anatomy, tuple: anatomy.connection().unwrap_or_default() }, writers)
        });
        self.merged = bytes;
        merged
    }
}

impl Index<Id> for Versions {
    type Output = Version;
    fn index(&self, id: Id) -> &Version {
        &self.all[id]
    }
}
