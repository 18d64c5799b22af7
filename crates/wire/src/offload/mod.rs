//! What a sender has left for its NIC to do: finishing a checksum, and cutting a long frame into packets.

mod checksum;
mod segment;

pub use checksum::{SCTP_CHECKSUM, TCP_CHECKSUM, finish_checksum, own_checksum, unfinished_checksum};
pub use segment::{Segmentation, UDP_HEADER, outer_headers};
