//! OpenFlow as people write it: the flow syntax of `ovs-ofctl`. No I/O.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod text;

pub use text::{
    Error, Errors, Fault, MAX_ERRORS, Parsed, Sample, describe_ct_state, describe_packet, encode_name, fact_refusal,
    packet_fields, parse_ct_state, parse_flows, parse_packet, port_name, printable, quoted,
};
