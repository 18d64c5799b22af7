//! Every form of capture file and link, built here byte by byte.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use weir_engine::SECOND;

use crate::{Bench, START, udp};

/// Writes fields in a file's byte order.
struct Bytes {
    big: bool,
    all: Vec<u8>,
}

impl Bytes {
    fn new(big: bool) -> Self {
        Self { big, all: Vec::new() }
    }

    fn fields(mut self, width: usize, values: &[u64]) -> Self {
        for value in values {
            let (big, little) = (value.to_be_bytes(), value.to_le_bytes());
            self.all.extend(if self.big { &big[8 - width..] } else { &little[..width] });
        }
        self
    }

    fn data(mut self, data: &[u8]) -> Self {
        self.all.extend(data);
        self
    }

    fn block(mut self, kind: u64) -> Vec<u8> {
        self.all.resize(self.all.len().next_multiple_of(4), 0);
        let len = self.all.len() as u64 + 12;
        Self::new(self.big).fields(4, &[kind, len]).data(&self.all).fields(4, &[len]).all
    }
}

const MICRO: u64 = 0xa1b2_c3d4;
const NANO: u64 = 0xa1b2_3c4d;
const MODIFIED: u64 = 0xa1b2_cd34;
/// Exact in every resolution that is used here.
const TIME: u64 = START + SECOND / 4;

fn pcap(big: bool, magic: u64, link: u64, snapshot: usize, packets: &[Vec<u8>]) -> Vec<u8> {
    let mut file = Bytes::new(big).fields(4, &[magic]).fields(2, &[2, 4]).fields(4, &[0, 0, snapshot as u64, link]);
    for packet in packets {
        let kept = &packet[..packet.len().min(snapshot)];
        let ticks = TIME % SECOND / if magic == NANO { 1 } else { 1000 };
        file = file.fields(4, &[TIME / SECOND, ticks, kept.len() as u64, packet.len() as u64]);
        file = file.data(if magic == MODIFIED { &[0; 8] } else { &[] }).data(kept);
    }
    file.all
}

/// One section with three packets, each in another kind of block, on a clock with an offset.
fn pcapng(big: bool, resolution: u8, ticks_per_second: u64, frame: &[u8]) -> Vec<u8> {
    let (new, len, offset) = (|| Bytes::new(big), frame.len() as u64, START / SECOND - 1000);
    let ticks = 1000 * ticks_per_second + ticks_per_second / 4;
    let timed = [ticks >> 32, ticks & 0xffff_ffff, len, len];
    let interface = new().fields(2, &[1, 0]).fields(4, &[0]).fields(2, &[9, 1]).data(&[resolution, 0, 0, 0]);
    [
        new().fields(4, &[0x1a2b_3c4d]).fields(2, &[1, 0]).fields(8, &[u64::MAX]).block(0x0a0d_0d0a),
        interface.fields(2, &[14, 8]).fields(8, &[offset]).block(1),
        new().fields(4, &[0]).fields(4, &timed).data(frame).block(6),
        new().data(b"a custom block").block(0xbad),
        new().fields(4, &[len]).data(frame).block(3),
        new().fields(2, &[0, 0]).fields(4, &timed).data(frame).block(2),
    ]
    .concat()
}

fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

fn frame() -> Vec<u8> {
    udp("10.0.0.1:1000", "10.0.0.2:53").payload(&[7; 57]).finish()
}

#[test]
fn every_file_form_gives_the_same_packets_and_times() {
    let (bench, frames) = (Bench::new(), vec![frame(); 6]);
    let mut files = Vec::new();
    for big in [false, true] {
        files.extend([MICRO, NANO, MODIFIED].map(|magic| pcap(big, magic, 1, 65535, &frames)));
        files.push([pcapng(big, 9, SECOND, &frame()), pcapng(!big, 0x80 | 20, 1 << 20, &frame())].concat());
    }
    for plain in files {
        let in_two_members = [gzip(&plain[..100]), gzip(&plain[100..])].concat();
        for file in [gzip(&plain), in_two_members, plain] {
            bench.write("in", &file);
            for input in ["in", "- < in"] {
                let summary = bench.summary(&format!("{input} --out out.pcap"));
                assert_eq!((&summary["packets"], &summary["bytes"]), (&json!(6), &json!(6 * frame().len())));
                assert_eq!(bench.load("out.pcap"), vec![(TIME, frame()); 6]);
            }
        }
    }
}

#[test]
fn rules_match_ip_on_every_link() {
    let bench = Bench::new();
    bench.write("f", "udp,tp_dst=53,actions=output:2\nudp6,tp_dst=53,actions=output:2");
    let v6 = udp("[fd00::1]:1000", "[fd00::2]:53").payload(&[7; 57]).finish();
    for (frame, family, ppp, only) in [(frame(), 2, 0x21, 228), (v6, 30, 0x57, 229)] {
        let (kind, packet) = (&frame[12..14], &frame[14..]);
        for (link, header) in [
            (101, vec![]),
            (only, vec![]),
            (0, vec![family, 0, 0, 0]),
            (108, vec![0, 0, 0, family]),
            (9, vec![0xff, 3, 0, ppp]),
            (9, vec![ppp]),
            (50, vec![0xff, 3, 0, ppp]),
            (51, vec![0x11, 0, 0, 1, 0, 0, 0, ppp]),
            (204, vec![1, 0xff, 3, 0, ppp]),
            (104, [&[0x0f, 0], kind].concat()),
            (113, [&[0, 0, 0, 1, 0, 6, 2, 0, 0, 0, 0, 9, 0, 0], kind].concat()),
            (276, [kind, &[0, 0, 0, 0, 0, 2, 0, 1, 0, 6, 2, 0, 0, 0, 0, 9, 0, 0]].concat()),
        ] {
            bench.write("in", pcap(false, MICRO, link, 65535, &[[&header, packet].concat()]));
            let summary = bench.summary("in --flows f --filter 'udp port 53' --out out.pcap");
            assert_eq!((&summary["forwarded"], &summary["bytes"]), (&json!(1), &json!(header.len() + packet.len())));
            assert_eq!(bench.load("out.pcap")[0].1[12..], frame[12..], "link {link}");
        }
    }
}

#[test]
fn records_of_an_unknown_link_are_counted_and_dropped() {
    let bench = Bench::new();
    bench.write("in", pcap(false, MICRO, 105, 65535, &[frame(), frame()]));
    let summary = bench.summary("in");
    assert_eq!((&summary["packets"], &summary["drops"]), (&json!(2), &json!({"unknown_link": 2})));
    assert!(bench.succeed("in").0.contains("2  never played: weir does not read their link type"));
}

#[test]
fn a_snapshot_keeps_its_length_and_does_not_pass_a_rule_for_what_it_lacks() {
    let (bench, file) = (Bench::new(), pcap(false, NANO, 1, 36, &[frame()]));
    bench.write("in", &file);
    assert_eq!(bench.summary("in --out out.pcap")["bytes"], frame().len());
    assert_eq!(bench.read("out.pcap")[24..], file[24..]);
    bench.write("f", "priority=2,udp,tp_dst=53,actions=drop\npriority=1,actions=output:2");
    assert_eq!(bench.summary("in --flows f")["drops"], json!({"truncated": 1}));
}

#[test]
fn a_damaged_capture_is_played_up_to_the_damage_and_the_next_one_after_it() {
    let (bench, whole) = (Bench::new(), pcap(false, MICRO, 1, 65535, &vec![frame(); 3]));
    let (cut, zipped) = (&whole[..whole.len() - 10], gzip(&whole));
    bench.write("whole", &whole);
    for (file, packets, cause) in [
        (cut.to_vec(), 2, "the file is cut off"),
        (gzip(cut), 2, "the file is cut off"),
        (zipped[..zipped.len() - 4].to_vec(), 3, "the file is cut off"),
        ([&whole[..], &[0xff; 16]].concat(), 3, "a record claims 4294967295 bytes"),
    ] {
        bench.write("in", file);
        let summary = bench.summary("in whole");
        assert_eq!((&summary["forwarded"], &summary["damaged_files"]), (&json!(packets + 3), &json!(1)));
        let (report, warning) = bench.succeed("in");
        assert!(warning.contains(&format!("after {packets} packets: {cause}")), "{warning}");
        assert!(report.contains("whatever follows the damage in 1 file"));
    }
}

#[test]
fn a_capture_without_packets_is_no_error() {
    let bench = Bench::new();
    bench.write("in", pcap(true, NANO, 1, 65535, &[]));
    assert_eq!(bench.summary("in --loop 3 --workers 2 --out out.pcapng")["mpps"], 0.0);
    assert!(bench.succeed("out.pcapng").0.starts_with("0 packets"));
}
