//! Gives each feature's values small numbers. Values too rare to learn from share the number 0, as do those never seen.

use std::cmp::Reverse;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Record;
use crate::Features;

const MAX_VALUES: usize = 4096;
const SIZE_BINS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    SrcIp,
    DestIp,
    Proto,
    SrcPort,
    DestPort,
    FirstPacket,
}

impl Feature {
    pub const ALL: [Self; 6] =
        [Self::SrcIp, Self::DestIp, Self::Proto, Self::SrcPort, Self::DestPort, Self::FirstPacket];
}

/// A number for each feature, in the order of [`Feature::ALL`].
pub type Codes = [u16; Feature::ALL.len()];

/// Every list is in ascending order.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Vocabulary {
    src_ip: Vec<IpAddr>,
    dest_ip: Vec<IpAddr>,
    proto: Vec<u8>,
    src_port: Vec<u16>,
    dest_port: Vec<u16>,
    /// The smallest size of each bin but the first.
    first_packet: Vec<u16>,
}

impl Vocabulary {
    pub fn learn(records: &[Record]) -> Self {
        // Durner found 500 best for 8 million flows. Fewer flows must make do with less evidence.
        let often = (records.len().isqrt() / 5).clamp(3, 500);
        let tuples = || records.iter().map(|record| &record.features.tuple);
        Self {
            src_ip: frequent(tuples().map(|tuple| tuple.src_ip()), often),
            dest_ip: frequent(tuples().map(|tuple| tuple.dst_ip()), often),
            proto: frequent(tuples().map(|tuple| tuple.protocol), often),
            src_port: frequent(tuples().map(|tuple| tuple.src_port), often),
            dest_port: frequent(tuples().map(|tuple| tuple.dst_port), often),
            first_packet: equal_frequency_bins(records.iter().map(|record| record.features.first_packet)),
        }
    }

    pub fn encode(&self, Features { tuple, first_packet }: &Features) -> Codes {
        [
            code(&self.src_ip, tuple.src_ip()),
            code(&self.dest_ip, tuple.dst_ip()),
            code(&self.proto, tuple.protocol),
            code(&self.src_port, tuple.src_port),
            code(&self.dest_port, tuple.dst_port),
            self.first_packet.partition_point(|smallest| smallest <= first_packet) as u16,
        ]
    }

    pub fn is_sound(&self) -> bool {
        fn sound<T: Ord>(values: &[T]) -> bool {
            values.len() <= MAX_VALUES && values.is_sorted_by(|a, b| a < b)
        }
        let Self { src_ip, dest_ip, proto, src_port, dest_port, first_packet } = self;
        sound(src_ip) && sound(dest_ip) && sound(proto) && sound(src_port) && sound(dest_port) && sound(first_packet)
    }
}

fn code<T: Ord>(values: &[T], value: T) -> u16 {
    values.binary_search(&value).map_or(0, |at| at as u16 + 1)
}

/// Each value once, in order, with its count.
fn tally<T: Ord + Copy>(values: impl Iterator<Item = T>) -> Vec<(T, usize)> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.chunk_by(T::eq).map(|run| (run[0], run.len())).collect()
}

fn frequent<T: Ord + Copy>(values: impl Iterator<Item = T>, often: usize) -> Vec<T> {
    let mut counts = tally(values);
    counts.retain(|&(_, count)| count >= often);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    let mut kept: Vec<_> = counts.into_iter().take(MAX_VALUES).map(|(value, _)| value).collect();
    kept.sort_unstable();
    kept
}

/// A size is never split, so one as common as a SYN's fills a bin alone, and the other bins share what is left.
fn equal_frequency_bins(sizes: impl Iterator<Item = u16>) -> Vec<u16> {
    let counts = tally(sizes);
    let mut left: usize = counts.iter().map(|(_, count)| count).sum();
    let (mut bounds, mut in_bin) = (Vec::new(), 0);
    for (size, count) in counts {
        let bins_left = SIZE_BINS - bounds.len();
        if in_bin > 0 && bins_left > 1 && (in_bin + count / 2) * bins_left >= left {
            bounds.push(size);
            left -= in_bin;
            in_bin = 0;
        }
        in_bin += count;
    }
    bounds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bins_hold_equal_numbers_whatever_their_width() {
        let squares = (0..100).map(|root| root * root);
        assert_eq!(equal_frequency_bins(squares), [100, 400, 900, 1600, 2500, 3600, 4900, 6400, 8100]);
    }

    #[test]
    fn a_common_size_has_a_bin_to_itself() {
        let bounds = equal_frequency_bins((60..150).chain([74; 500]));
        assert_eq!((&bounds[..2], bounds.len()), (&[74, 75][..], SIZE_BINS - 1));
    }

    #[test]
    fn rare_and_unseen_values_are_one() {
        let ports = frequent([443, 22, 443, 80, 80, 443, 80, 22].into_iter(), 3);
        assert_eq!([22, 23, 80, 443].map(|port| code(&ports, port)), [0, 0, 1, 2]);
    }
}
