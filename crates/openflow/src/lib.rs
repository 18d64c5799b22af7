//! OpenFlow 1.3: the flow syntax of `ovs-ofctl`, the wire format, and what a switch answers. No I/O.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod agent;
pub mod error;
pub mod flow;
pub mod fuzz;
pub mod message;
mod text;

pub use text::{
    Error, Errors, Fault, MAX_ERRORS, Parsed, Sample, Selection, Vocabulary, describe_ct_state, describe_packet,
    encode_name, fact_refusal, packet_fields, parse_action, parse_ct_state, parse_flows, parse_label, parse_packet,
    parse_packet_at, parse_selection, port_name, printable, quoted, show_action, show_actions, show_label, show_match,
    show_rule,
};
