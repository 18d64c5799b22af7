//! Gateways with several links, in namespaces.

#[allow(dead_code, reason = "each test uses a part")]
mod rig;
