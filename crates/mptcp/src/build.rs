//! Building options, for tests.

use weir_wire::numbers::tcp::MULTIPATH_OPTION;

use crate::options::{CAPABLE, DATA_FIN, DATA_SEQUENCE_SIGNAL, HAS_ACK, HAS_MAPPING, JOIN, WIDE_ACK, WIDE_MAPPING};
use crate::{Mapping, Sequence, Version};

/// The sender's key comes first.
pub fn capable(version: Version, keys: &[u64], data_length: Option<u16>) -> Vec<u8> {
    let keys = keys.iter().flat_map(|key| key.to_be_bytes());
    option(CAPABLE << 4 | version as u8, 1, keys.chain(data_length.into_iter().flat_map(u16::to_be_bytes)))
}

/// The three steps of a join, with zeros for nonces and signatures.
pub fn join(token: u32) -> [Vec<u8>; 3] {
    [[token.to_be_bytes(), [0; 4]].concat(), vec![0; 12], vec![0; 20]].map(|body| option(JOIN << 4, 0, body))
}

pub fn signal(ack: Option<Sequence>, mapping: Option<Mapping>) -> Vec<u8> {
    let bytes = |number: Sequence| number.value.to_be_bytes().into_iter().skip(if number.is_wide { 0 } else { 4 });
    let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
    let (mut flags, mut body) = (0, Vec::new());
    if let Some(ack) = ack {
        flags |= HAS_ACK | flag(ack.is_wide, WIDE_ACK);
        body.extend(bytes(ack));
    }
    if let Some(Mapping { sequence, subflow_sequence, length, ends_data }) = mapping {
        flags |= HAS_MAPPING | flag(sequence.is_wide, WIDE_MAPPING) | flag(ends_data, DATA_FIN);
        body.extend(bytes(sequence).chain(subflow_sequence.to_be_bytes()).chain(length.to_be_bytes()));
    }
    option(DATA_SEQUENCE_SIGNAL << 4, flags, body)
}

fn option(first: u8, flags: u8, body: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let body = Vec::from_iter(body);
    [&[MULTIPATH_OPTION, body.len() as u8 + 4, first, flags][..], &body].concat()
}
