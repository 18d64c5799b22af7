//! Sharing out processors and cache.
