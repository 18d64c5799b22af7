//! Ports and the worker threads that drive the engine.
