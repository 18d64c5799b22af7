//! Capture files, read and written as streams.
