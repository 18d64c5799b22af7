//! A global allocator that backs large allocations with transparent huge pages.
//!
//! Connection tables and caches are read at random, so with 4 KB pages nearly every lookup also misses the TLB.
//! Most distributions give huge pages only to ranges that are aligned to 2 MB and ask with `madvise`.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;

const HUGE_PAGE: usize = 2 << 20;

/// The system allocator, except that allocations of 1 MB or more get whole huge pages of their own.
pub struct HugePages;

impl HugePages {
    /// Call it once, before any other thread starts. Left to itself, glibc lets the free end of each arena grow to twice
    /// the largest block that it has seen freed, and [`trim`](Self::trim) does not reach those ends.
    pub fn limit_spare_memory() {
        #[cfg(target_env = "gnu")]
        // SAFETY: it only sets two numbers of the allocator.
        unsafe {
            libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 10);
            // Setting either stops both from adapting, and this one would stay so low that common blocks cost a mapping.
            libc::mallopt(libc::M_MMAP_THRESHOLD, (HUGE_PAGE / 2) as libc::c_int);
        }
    }

    /// Gives the kernel back the pages of small blocks that have been freed. glibc would keep them in the arena of the
    /// thread that used them, and so come to hold the peak of every thread. Other threads may wait meanwhile.
    pub fn trim() {
        #[cfg(target_env = "gnu")]
        // SAFETY: it may be called at any time, and touches only free memory.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}

fn is_large(size: usize, align: usize) -> bool {
    size >= HUGE_PAGE / 2 && align <= HUGE_PAGE
}

/// Cannot overflow: a layout's size is at most `isize::MAX`.
fn mapped_length(size: usize) -> usize {
    size.next_multiple_of(HUGE_PAGE)
}

/// Maps `length` zeroed bytes on a huge page boundary, or returns null.
fn map(length: usize) -> *mut u8 {
    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a fresh anonymous mapping aliases nothing, and only its own two ends are unmapped again.
    unsafe {
        let base = libc::mmap(ptr::null_mut(), length + HUGE_PAGE, protection, flags, -1, 0);
        if base == libc::MAP_FAILED {
            return ptr::null_mut();
        }
        let lead = base.addr().next_multiple_of(HUGE_PAGE) - base.addr();
        let start = base.byte_add(lead);
        if lead > 0 {
            libc::munmap(base, lead);
        }
        libc::munmap(start.byte_add(length), HUGE_PAGE - lead);
        // Only advice: a kernel without huge pages refuses it, and the memory works all the same.
        libc::madvise(start, length, libc::MADV_HUGEPAGE);
        start.cast()
    }
}

// SAFETY: the layout alone decides who serves a block, so each block goes back to where it came from. Mapped blocks
// are aligned to 2 MB, which `is_large` checks to be enough.
unsafe impl GlobalAlloc for HugePages {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_large(layout.size(), layout.align()) {
            return map(mapped_length(layout.size()));
        }
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if is_large(layout.size(), layout.align()) {
            return map(mapped_length(layout.size()));
        }
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` was allocated with this layout, and so by the same branch.
        unsafe {
            if is_large(layout.size(), layout.align()) {
                libc::munmap(block.cast(), mapped_length(layout.size()));
            } else {
                System.dealloc(block, layout);
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that `block` has `layout`, and that `size` makes a valid layout with its
        // alignment. The copy stays within the smaller of the two blocks.
        unsafe {
            match (is_large(layout.size(), layout.align()), is_large(size, layout.align())) {
                (false, false) => System.realloc(block, layout, size),
                (true, true) if mapped_length(size) == mapped_length(layout.size()) => block,
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        ptr::copy_nonoverlapping(block, moved, size.min(layout.size()));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[global_allocator]
    static ALLOCATOR: HugePages = HugePages;

    #[test]
    fn a_large_block_is_aligned_and_zeroed() {
        let block = vec![0u8; 3 * HUGE_PAGE + 1];
        assert_eq!(block.as_ptr().addr() % HUGE_PAGE, 0);
        assert!(block.iter().all(|&byte| byte == 0));
    }

    #[test]
    fn contents_survive_growing_and_shrinking_across_the_threshold() {
        let mut numbers = Vec::new();
        for number in 0..2_000_000u32 {
            numbers.push(number);
        }
        for length in [1_999_999, 400_000, 100] {
            numbers.truncate(length);
            numbers.shrink_to_fit();
            assert!(numbers.iter().copied().eq(0..length as u32));
        }
    }
}
