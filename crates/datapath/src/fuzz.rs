//! What a fuzzer calls, by name. Each takes any bytes, and panics only on a bug.

pub const TARGETS: &[weir_wire::FuzzTarget] = &[
    ("virtio", crate::port::fuzz::virtio),
    ("vxlan", crate::port::fuzz::vxlan),
    ("netlink", crate::kernel::fuzz::netlink),
];
