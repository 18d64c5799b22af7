//! Steering, with model functions on model servers.
