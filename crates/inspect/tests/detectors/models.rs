//! Holds each detector to a model that keeps every packet and counts them all again each time.
//!
//! A detector's window may be short by a tenth, and other workers' packets may be 10 ms late. So the model gives a least
//! and a greatest value, and a verdict must be right for some value between them.

use std::collections::{HashMap, HashSet};

use proptest::prelude::*;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{FIN, SYN};

use crate::rig::{MILLISECOND, Rig, end};

const MERGE_DELAY: u64 = 10 * MILLISECOND;

#[derive(Clone, Copy, Debug)]
struct Member {
    threshold: u32,
    window: u64,
    by: &'static str,
    port: Option<u16>,
}

impl Member {
    fn seconds(&self) -> f64 {
        self.window as f64 / 1e9
    }

    fn groups(&self, one: &Sent, other: &Sent) -> bool {
        match self.by {
            ",by=src" => one.src == other.src,
            ",by=dst" => one.dst == other.dst,
            _ => true,
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Sent {
    /// At first the pause before it, and then its time.
    time: u64,
    rule: usize,
    src: u32,
    dst: u32,
    src_port: u16,
    port: u16,
    size: usize,
    is_first: bool,
}

fn members() -> impl Strategy<Value = Vec<Member>> {
    let window = prop::sample::select(vec![50, 100, 333, 1000]);
    let by = prop::sample::select(vec!["", ",by=src", ",by=dst"]);
    let member = (1..12u32, window, by, prop::option::of(1..3u16));
    let member = member.prop_map(|(threshold, ms, by, port)| Member { threshold, window: ms * MILLISECOND, by, port });
    prop::collection::vec(member, 1..4)
}

fn traffic() -> impl Strategy<Value = Vec<Sent>> {
    let pause = prop_oneof![20 => 0..MILLISECOND, 40 => 0..20 * MILLISECOND, 1 => 0..1500 * MILLISECOND];
    let port = prop_oneof![1..3u16, 1..20u16];
    let packet = (pause, 0..12usize, 0..3u32, 50..65u32, 5000..5003u16, port, 0..400usize);
    let packet = packet.prop_map(|(time, rule, src, dst, src_port, port, size)| Sent {
        time,
        rule,
        src,
        dst: 2 * dst + src % 2,
        src_port,
        port,
        size,
        is_first: false,
    });
    prop::collection::vec(packet, 1..300)
}

fn datagram(sent: &Sent) -> Draft {
    Draft::udp(end(sent.src, sent.src_port), end(sent.dst, sent.port)).payload(&vec![0; sent.size])
}

fn bytes(packets: &[&Sent]) -> f64 {
    packets.iter().map(|sent| sent.size + if sent.src % 2 == 0 { 42 } else { 62 }).sum::<usize>() as f64
}

/// The packets that are grouped with the last one for a member.
struct History<'a> {
    member: Member,
    packets: Vec<&'a Sent>,
    now: u64,
    delay: u64,
}

impl History<'_> {
    /// Those from `oldest` to `newest` windows ago.
    fn between(&self, oldest: f64, newest: f64) -> Vec<&Sent> {
        let age = |sent: &Sent| (self.now - sent.time) as f64 / self.member.window as f64;
        self.packets.iter().copied().filter(|sent| (newest..oldest).contains(&age(sent))).collect()
    }

    fn bounds(&self, measure: impl Fn(&[&Sent]) -> f64) -> (f64, f64) {
        let late = self.delay as f64 / self.member.window as f64;
        (measure(&self.between(0.9, late)), measure(&self.between(1.0 + late, 0.0)))
    }
}

/// `action` writes a member without its common parameters and last bracket. `model` gives bounds in the threshold's
/// unit, and that threshold.
fn compare(
    (workers, members, mut packets): (usize, Vec<Member>, Vec<Sent>),
    action: impl Fn(&Member) -> String,
    packet: impl Fn(&Sent) -> Draft,
    model: impl Fn(&History) -> ((f64, f64), f64),
) {
    let rule = |member: &Member| format!("{},time={}{},id=1)", action(member), member.seconds(), member.by);
    let mut rig = Rig::new(workers, &members.iter().map(rule).collect::<Vec<_>>());
    let (mut now, mut connections) = (0, HashSet::new());
    for at in 0..packets.len() {
        let sent = &mut packets[at];
        rig.wait(sent.time);
        now += sent.time;
        (sent.time, sent.rule) = (now, sent.rule % members.len());
        sent.is_first = connections.insert((sent.src, sent.dst, sent.src_port, sent.port));
        let (sent, member) = (*sent, members[sent.rule]);
        let packets = packets[..=at].iter().filter(|earlier| member.groups(earlier, &sent)).collect();
        let delay = if workers > 1 { MERGE_DELAY } else { 0 };
        let ((least, most), threshold) = model(&History { member, packets, now, delay });
        let right = match rig.send(sent.rule, &packet(&sent)) {
            Some(value) => value > threshold && (least - 1e-5..=most + 1e-5).contains(&value),
            None => least <= threshold + 1e-9,
        };
        assert!(right, "packet {at}: the value is from {least} to {most}, and the threshold is {threshold}");
    }
}

fn run() -> impl Strategy<Value = (usize, Vec<Member>, Vec<Sent>)> {
    (prop::sample::select(vec![1, 1, 3]), members(), traffic())
}

fn distinct<T: Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> f64 {
    items.collect::<HashSet<_>>().len() as f64
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn dos_counts_packets(run in run()) {
        compare(run, |member| format!("sec_dos(pps={}", member.threshold * 10), datagram, |history| {
            let rate = history.bounds(|packets| packets.len() as f64 / history.member.seconds());
            (rate, f64::from(history.member.threshold * 10))
        });
    }

    #[test]
    fn dos_counts_bits(run in run()) {
        let mbps = |member: &Member| f64::from(member.threshold) / 50.0;
        compare(run, |member| format!("sec_dos(mbps={}", mbps(member)), datagram, |history| {
            (history.bounds(|packets| bytes(packets) * 8e-6 / history.member.seconds()), mbps(&history.member))
        });
    }

    #[test]
    fn vscan_counts_ports(run in run()) {
        compare(run, |member| format!("sec_vscan(ports={}", member.threshold), datagram, |history| {
            let ports = |packets: &[&Sent]| distinct(packets.iter().filter(|one| one.is_first).map(|one| one.port));
            (history.bounds(ports), history.member.threshold.into())
        });
    }

    #[test]
    fn hscan_counts_hosts_on_one_port(run in run()) {
        let action = |member: &Member| {
            let port = member.port.map(|port| format!(",port={port}")).unwrap_or_default();
            format!("sec_hscan(hosts={}{port}", member.threshold)
        };
        compare(run, action, datagram, |history| {
            let hosts = |packets: &[&Sent]| {
                let mut by_port: HashMap<u16, HashSet<u32>> = HashMap::new();
                for hit in packets.iter().filter(|one| one.is_first && history.member.port.is_none_or(|port| port == one.port)) {
                    by_port.entry(hit.port).or_default().insert(hit.dst);
                }
                by_port.values().map(HashSet::len).max().unwrap_or(0) as f64
            };
            (history.bounds(hosts), history.member.threshold.into())
        });
    }

    #[test]
    fn session_counts_connections(run in run()) {
        let illegal = |sent: &Sent| Draft::tcp(end(sent.src, sent.src_port), end(sent.dst, sent.port)).flags(SYN | FIN);
        compare(run, |member| format!("sec_session(invalid={}", member.threshold), illegal, |history| {
            let connections = |packets: &[&Sent]| distinct(packets.iter().map(|one| (one.src, one.dst, one.src_port, one.port)));
            (history.bounds(connections), history.member.threshold.into())
        });
    }

    #[test]
    fn anomaly_compares_with_the_baseline(run in run(), windows in prop::sample::select(vec![1.0, 2.5, 10.0])) {
        let action = |member: &Member| format!("sec_anomaly(delta={},baseline={}", member.threshold * 10, member.seconds() * windows);
        compare(run, action, datagram, |history| {
            let (recent, late) = (history.bounds(bytes), history.delay as f64 / history.member.window as f64);
            let (near, far) = (0.9 + 0.9 * windows, 1.0 + 1.1 * windows + late);
            let lowest = bytes(&history.between(near, 1.0 + late)) / (1.1 * windows);
            let highest = bytes(&history.between(far, 0.9)) / (0.9 * windows);
            // It may be silent unless traffic has gone on without a break since before the baseline.
            let older = history.between(f64::MAX, far).pop();
            let mut times = older.iter().copied().chain(history.between(far, 0.0)).map(|sent| sent.time).peekable();
            let mut unbroken = older.is_some() && lowest > 0.0;
            while let (Some(time), Some(next)) = (times.next(), times.peek()) {
                unbroken &= ((next - time) as f64) < (near - late) * history.member.window as f64;
            }
            let least = if unbroken { 100.0 * recent.0 / highest - 100.0 } else { 0.0 };
            let too_soon = history.between(f64::MAX, 0.9 + windows).is_empty();
            let most = if too_soon { 0.0 } else { 100.0 * recent.1 / lowest - 100.0 };
            ((least, most), f64::from(history.member.threshold * 10))
        });
    }
}
