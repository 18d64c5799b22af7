//! Checked packet views, flow keys, checksums and builders.
