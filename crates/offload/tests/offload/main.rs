//! The crate through its public interface.

mod admission;
mod evaluation;
mod models;

use weir_offload::{Features, Record};
use weir_wire::numbers::ip;
use weir_wire::{Address, Tuple};

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;

fn to_port(dst_port: u16) -> Features {
    Features { tuple: Tuple { dst_port, protocol: ip::UDP, ..Tuple::default() }, first_packet: 0 }
}

/// Flows 10 ms apart that last 5 ms, with features drawn at random: 8 clients, 8 servers and 16 ports.
fn traffic(count: u64, seed: u64, mut is_large: impl FnMut(u64, &Features) -> bool) -> Vec<Record> {
    let mut random = fastrand::Rng::with_seed(seed);
    let record = |number| {
        let mut features = to_port(random.u16(..16));
        let tuple = &mut features.tuple;
        tuple.v6 = random.bool();
        let network = if tuple.v6 { Address::from_bits(0x2001_0db8 << 96) } else { Address::from_v4(0x0a00_0000) };
        [tuple.src, tuple.dst] = [0, 100].map(|base| Address { low: network.low + base + random.u64(..4), ..network });
        tuple.src_port = random.u16(1024..);
        features.first_packet = random.u16(60..160);
        let (packets, start) = (if is_large(number, &features) { 100 } else { 2 }, number * 10 * MILLISECOND);
        Record { features, start, end: start + 5 * MILLISECOND, packets, bytes: packets * 200 }
    };
    (0..count).map(record).collect()
}
