//! Ports and the worker threads that drive the engine.

mod huge_pages;

pub use huge_pages::HugePages;
