//! What a fuzzer calls, by name. Each takes any bytes, and panics only on a bug.

pub const TARGETS: &[weir_wire::FuzzTarget] = &[("dhcp", crate::dhcp::fuzz), ("lldp", crate::lldp::fuzz)];
