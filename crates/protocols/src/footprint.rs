//! What a parser keeps on the heap between packets, so that its connection can be charged for it.

use std::collections::VecDeque;

/// What the allocator is taken to add to a block.
const OVERHEAD: usize = 16;

pub trait Footprint {
    /// In bytes, without the value itself. That of a list leaves out what its elements own.
    fn footprint(&self) -> usize;
}

/// Implements [`Footprint`] for a struct, as the sum of the fields that own memory.
#[macro_export]
macro_rules! footprint {
    ($type:ty: $($field:tt),+) => {
        impl $crate::Footprint for $type {
            #[inline]
            fn footprint(&self) -> usize {
                0 $(+ $crate::Footprint::footprint(&self.$field))+
            }
        }
    };
}

#[inline]
fn block(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { bytes + OVERHEAD }
}

impl<T> Footprint for Vec<T> {
    #[inline]
    fn footprint(&self) -> usize {
        block(self.capacity() * size_of::<T>())
    }
}

impl<T> Footprint for VecDeque<T> {
    #[inline]
    fn footprint(&self) -> usize {
        block(self.capacity() * size_of::<T>())
    }
}

impl Footprint for Box<[u8]> {
    fn footprint(&self) -> usize {
        block(self.len())
    }
}

impl Footprint for String {
    fn footprint(&self) -> usize {
        block(self.capacity())
    }
}

impl<T: Footprint> Footprint for Box<T> {
    #[inline]
    fn footprint(&self) -> usize {
        block(size_of::<T>()) + T::footprint(self)
    }
}

impl<T: Footprint> Footprint for Option<T> {
    #[inline]
    fn footprint(&self) -> usize {
        self.as_ref().map_or(0, T::footprint)
    }
}

impl<T: Footprint> Footprint for [T; 2] {
    #[inline]
    fn footprint(&self) -> usize {
        self[0].footprint() + self[1].footprint()
    }
}
