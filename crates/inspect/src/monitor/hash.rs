//! Hashing under a key that is secret, and the same for all workers.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;

/// The standard library's keys come from the kernel, which foldhash's own do not.
static SEEDS: LazyLock<(u64, SharedSeed)> = LazyLock::new(|| {
    let random = RandomState::new();
    (random.hash_one(0), SharedSeed::from_u64(random.hash_one(1)))
});

#[derive(Clone, Copy, Default)]
pub struct Keyed;

impl BuildHasher for Keyed {
    type Hasher = FoldHasher<'static>;

    #[inline]
    fn build_hasher(&self) -> Self::Hasher {
        let (seed, shared) = &*SEEDS;
        FoldHasher::with_seed(*seed, shared)
    }
}

/// Stands for a value. Nobody can choose two that agree, and by chance none will.
#[inline]
pub fn fingerprint(value: impl Hash) -> u64 {
    Keyed.hash_one(value)
}
