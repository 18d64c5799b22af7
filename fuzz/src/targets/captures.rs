//! Capture files, their kinds of link, and filters.

use std::io::{self, Cursor, Read, Write};
use std::net::SocketAddr;

use flate2::Compression;
use flate2::write::GzEncoder;
use weir_capture::{Census, Ethernet, Filter, Format, LinkType, MAX_RECORD, MAX_TIME, Reader, Record, Writer};
use weir_wire::build::Draft;

use super::frames;
use super::input::{Input, pick};

/// A little gzip can hold any number of records.
const MAX_RECORDS: usize = 1000;

/// A pipe that delivers a few bytes at a time.
struct Trickle(Cursor<Vec<u8>>, u64);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(self.1).read(buffer)
    }
}

fn records(file: &[u8], at_once: u64) -> Vec<(u64, Vec<u8>)> {
    let (mut records, mut scratch) = (Vec::new(), Vec::new());
    let Ok(mut reader) = Reader::new(Trickle(Cursor::new(file.into()), at_once)) else { return records };
    let mut has_more = true;
    while has_more && records.len() < MAX_RECORDS {
        let read = reader.read(|record| {
            assert!(record.time <= MAX_TIME && record.data.len() <= MAX_RECORD);
            let _ = record.to_ethernet(&mut scratch);
            records.push((record.time, record.data.into()));
        });
        has_more = read.is_ok_and(|has_more| has_more);
    }
    records.truncate(MAX_RECORDS);
    records
}

/// A file gives the same records however it arrives. A decompressor may withhold some when it meets damage.
pub fn file(bytes: &[u8]) {
    let whole = records(bytes, u64::MAX);
    assert!(bytes.starts_with(b"\x1f\x8b") || records(bytes, 7) == whole);
    let mut census = Census::default();
    assert!(census.count(bytes) <= bytes.len());
    census.lost();
}

/// A link type, a length on the wire, and a record.
pub fn link(bytes: &[u8]) {
    let mut input = Input(bytes);
    let (link, original_len) = (LinkType(input.word()), u32::from_be_bytes(input.bytes()));
    let _ = Record { time: 0, link, data: input.0, original_len }.to_ethernet(&mut Vec::new());
}

/// Knowing less of a frame never makes a filter refuse it. The filters are fixed: libpcap would look up names.
pub fn filter(bytes: &[u8]) {
    const TEXTS: [&str; 5] = [
        "tcp port 80 or udp portrange 900-1100",
        "net 10.0.0.0/8 and not icmp or ip6 and greater 90",
        "vlan and (tcp[13] & 2 != 0 or vlan)",
        "ip[2:2] - ((ip[0] & 15) << 2) > 20 and ip[8] * 3 / ip[9] % 7 != -ip[1] ^ 1",
        "ip6 protochain 17 or ether[ether[20] | 2] >> ether[21] = len",
    ];
    thread_local!(static FILTERS: [Filter; 5] = TEXTS.map(|text| Filter::new(text).expect("a filter")));
    let mut input = Input(bytes);
    let (choice, masks) = (input.byte(), input.counted());
    let known = Vec::from_iter(masks.iter().copied().cycle().take(input.0.len()));
    FILTERS.with(|filters| {
        let filter = pick(filters, choice);
        assert!(filter.may_accept(input.0, &known) || !filter.accepts(Ethernet { bytes: input.0, cut: 0 }));
    });
}

/// Connections both large and small, in each format.
pub fn files() -> Vec<Vec<u8>> {
    let write = |format| {
        let mut writer = Writer::new(Vec::new(), format)?;
        for at in 0..8_u8 {
            let [from, to] = [at % 3, 9].map(|host| SocketAddr::from(([10, 0, 0, host], 80)));
            let mut frame = Draft::udp(from, to).payload(&vec![0; usize::from(at % 3) * 4000]).finish();
            let cut = frame.split_off(42).len() as u32;
            writer.write(u64::from(at) << 28, &frame, cut, &[u32::from(at % 2)])?;
        }
        writer.write_losses(1 << 32, 1, 5)?;
        let (file, mut gzip) = (writer.finish()?, GzEncoder::new(Vec::new(), Compression::fast()));
        gzip.write_all(&file)?;
        io::Result::Ok([file, gzip.finish()?])
    };
    [Format::Pcap, Format::Pcapng].into_iter().flat_map(|format| write(format).expect("memory is written")).collect()
}

pub fn links() -> Vec<Vec<u8>> {
    let frame = frames::plain().swap_remove(0);
    let record = |link: u16| [&link.to_be_bytes()[..], &[0, 0, 0, 99], &frame[10..]].concat();
    [0, 1, 9, 12, 50, 51, 101, 104, 108, 113, 204, 228, 229, 276].map(record).into()
}
