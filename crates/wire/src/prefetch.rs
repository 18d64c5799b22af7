//! Asking the processor to load memory ahead of its use.

#![allow(unsafe_code)]

/// Starts loading the cache line that holds the first byte of `target`.
#[inline(always)]
pub fn prefetch<T>(target: &T) {
    let address = std::ptr::from_ref(target).cast::<i8>();
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no state that a program can see, and every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch changes no state that a program can see.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
