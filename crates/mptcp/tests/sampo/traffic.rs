//! A model of the traffic that SAMPO was evaluated on: 40 downloads of 500 MB, each over 4 subflows, of which one packet
//! in 100 is seen. Numbers have 32 bits, there are no handshakes, and each subflow has random addresses and ports.

use fastrand::Rng;
use weir_mptcp::{Mapping, Sequence, build};
use weir_wire::{Address, Tuple};

pub const SESSIONS: usize = 40;
pub const SUBFLOWS: usize = 4;
pub const LENGTH: u64 = 500_000_000;
const SAMPLING: f64 = 100.0;
const SEGMENT: u64 = 1428;
/// What one offloaded segment holds.
const MAX_BURST: u64 = 44;
const REINJECTED_SHARE: f64 = 0.01;

#[derive(Clone, Copy, Debug)]
pub struct Model {
    /// Without them only the mappings are left, which is all that SAMPO looks at.
    pub has_acks: bool,
    /// Sessions with the same rate that once overlap stay together. Others cross.
    pub has_equal_rates: bool,
}

pub struct Sample {
    pub seconds: f64,
    pub tuple: Tuple,
    pub seq: u32,
    pub data_len: u32,
    pub options: Vec<u8>,
}

pub struct Traffic {
    pub samples: Vec<Sample>,
    /// For each session, its first number and its subflows.
    pub sessions: Vec<(u32, [Tuple; SUBFLOWS])>,
}

struct Path {
    tuple: Tuple,
    initial_seq: u32,
    sent: u32,
    /// Bytes a second, and the part of that which congestion control uses now.
    capacity: f64,
    load: f64,
    /// From the scheduler to the switch, queues included.
    delay: f64,
    free_at: f64,
}

struct Sampler {
    rng: Rng,
    has_acks: bool,
    /// Packets until the next sample.
    countdown: u64,
    samples: Vec<Sample>,
}

pub fn generate(model: Model, seed: u64) -> Traffic {
    let mut sampler =
        Sampler { rng: Rng::with_seed(seed), has_acks: model.has_acks, countdown: 0, samples: Vec::new() };
    let sessions = (0..SESSIONS).map(|_| download(model, &mut sampler)).collect();
    sampler.samples.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    Traffic { samples: sampler.samples, sessions }
}

fn download(model: Model, sampler: &mut Sampler) -> (u32, [Tuple; SUBFLOWS]) {
    let mut rng = sampler.rng.fork();
    let (first, request_end, begins) = (rng.u32(..), rng.u32(..), rng.f64());
    let rate = if model.has_equal_rates { 5e6 } else { 2e6 * 6f64.powf(rng.f64()) };
    let weights = [(); SUBFLOWS].map(|()| 20f64.powf(rng.f64()));
    let mut paths = weights.map(|weight| {
        let [src, dst] = [(); 2].map(|()| Address::from_v4(rng.u32(..)));
        Path {
            tuple: Tuple { src, dst, src_port: rng.u16(..), dst_port: rng.u16(..), protocol: 6, v6: false },
            initial_seq: rng.u32(..),
            sent: 0,
            capacity: rate * weight / weights.iter().sum::<f64>(),
            load: 0.1,
            delay: 0.005 * 60f64.powf(rng.f64()),
            free_at: begins + 0.3 * rng.f64(),
        }
    });
    let mut offset = 0;
    while offset < LENGTH {
        // The scheduler fills whichever subflow has room first.
        let chosen = (0..SUBFLOWS).min_by(|&one, &other| paths[one].free_at.total_cmp(&paths[other].free_at)).unwrap();
        // A write that ends within a segment shifts the boundaries of all later ones.
        let short = if rng.u8(..4) == 0 { rng.u64(..SEGMENT) } else { 0 };
        let length = (rng.u64(1..=MAX_BURST) * SEGMENT - short).min(LENGTH - offset);
        let mut burst = |path: &mut Path, from: u64, length: u64| {
            let acked = first.wrapping_add(from.saturating_sub((rate * 0.3) as u64) as u32);
            sampler.burst(path, first.wrapping_add(from as u32), length, [request_end, acked]);
        };
        burst(&mut paths[chosen], offset, length);
        if rng.f64() < REINJECTED_SHARE {
            // The subflow stalls. Half the time, the copy is cut at other places than the original.
            let skipped = if rng.bool() { rng.u64(..length) } else { 0 };
            burst(&mut paths[(chosen + rng.usize(1..SUBFLOWS)) % SUBFLOWS], offset + skipped, length - skipped);
            paths[chosen].free_at += 0.2;
        }
        let load = &mut paths[chosen].load;
        *load = if *load > 1.0 && rng.u8(..8) == 0 { *load / 2.0 } else { *load + 0.03 };
        offset += length;
    }
    (first, paths.map(|path| path.tuple))
}

impl Sampler {
    /// The server's segments, and the client's acknowledgement of every second one. `acks` are the server's and the
    /// client's data acknowledgement.
    fn burst(&mut self, path: &mut Path, number: u32, length: u64, acks: [u32; 2]) {
        let (segments, duration) = (length.div_ceil(SEGMENT), length as f64 / (path.capacity * path.load));
        let (packets, short) = (segments + segments / 2, |value: u32| Sequence { value: value.into(), is_wide: false });
        while self.countdown < packets {
            let (at, is_data) = (self.countdown % segments * SEGMENT, self.countdown < segments);
            let seconds = path.free_at + path.delay + duration * at as f64 / length as f64;
            let (subflow_sequence, size) =
                (path.sent + 1 + at as u32, if is_data { SEGMENT.min(length - at) } else { 0 });
            let sequence = short(number.wrapping_add(at as u32));
            let mapping =
                is_data.then_some(Mapping { sequence, subflow_sequence, length: size as u16, ends_data: false });
            self.samples.push(Sample {
                seconds,
                tuple: if is_data { path.tuple } else { path.tuple.reversed() },
                seq: if is_data { path.initial_seq.wrapping_add(subflow_sequence) } else { 0 },
                data_len: size as u32,
                options: build::signal(self.has_acks.then(|| short(acks[usize::from(!is_data)])), mapping),
            });
            self.countdown += 1 + ((1.0 - self.rng.f64()).ln() / (1.0 - 1.0 / SAMPLING).ln()) as u64;
        }
        self.countdown -= packets;
        (path.sent, path.free_at) = (path.sent + length as u32, path.free_at + duration);
    }
}
