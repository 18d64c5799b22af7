//! The reader gives back what was written, however it arrives, and nothing makes it panic.

use std::io::{self, Cursor, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use weir_capture::{Error, Filter, Format, LinkType, MAX_RECORD, MAX_TIME, Reader, Record, Writer};

/// A time, the bytes, and how many more were cut off.
type Packet = (u64, Vec<u8>, u32);

/// A pipe that delivers a few bytes at a time.
struct Trickle(Cursor<Vec<u8>>, usize);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(self.1 as u64).read(buffer)
    }
}

fn packets() -> impl Strategy<Value = Vec<Packet>> {
    vec((0..4_000_000_000_000_000_000u64, vec(any::<u8>(), 0..100), 0..3u32), 0..12)
}

fn formats() -> impl Strategy<Value = Format> {
    select(&[Format::Pcap, Format::Pcapng])
}

fn written(packets: &[Packet], format: Format, gzip: bool) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), format).unwrap();
    for (port, (time, bytes, cut)) in (0..3).cycle().zip(packets) {
        writer.write(*time, bytes, *cut, &[port]).unwrap();
    }
    let file = writer.finish().unwrap();
    if !gzip {
        return file;
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&file).unwrap();
    encoder.finish().unwrap()
}

fn read(file: Vec<u8>, at_once: usize) -> (Vec<Packet>, Result<(), Error>) {
    let mut packets = Vec::new();
    let mut keep = |record: Record| {
        assert!(record.time <= MAX_TIME && record.data.len() <= MAX_RECORD);
        packets.push((record.time, record.data.to_vec(), record.original_len.saturating_sub(record.data.len() as u32)));
    };
    let outcome = Reader::new(Trickle(Cursor::new(file), at_once)).and_then(|mut reader| {
        while reader.read(&mut keep)? {}
        Ok(())
    });
    (packets, outcome)
}

fn block(kind: u32, words: &[u32]) -> Vec<u8> {
    let len = [12 + 4 * words.len() as u32];
    [&[kind][..], &len, words, &len].concat().iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Small numbers, extremes, and the headers of the options for time resolution and offset.
fn telling_word() -> impl Strategy<Value = u32> {
    prop_oneof![4 => 0..9u32, 2 => select(&[0x1_0009, 0x8_000e, u32::MAX, 1 << 31, 0xbf, 19]), 1 => any::<u32>()]
}

proptest! {
    #[test]
    fn what_was_written_is_read(packets in packets(), format in formats(), gzip: bool, at_once in 1..200usize) {
        let (read, outcome) = read(written(&packets, format, gzip), at_once);
        prop_assert!(outcome.is_ok());
        prop_assert_eq!(read, packets);
    }

    #[test]
    fn a_cut_loses_only_what_follows_it(packets in packets(), format in formats(), cut: Index) {
        let mut file = written(&packets, format, false);
        file.truncate(cut.index(file.len()));
        let whole = (1..=packets.len()).filter(|&count| written(&packets[..count], format, false).len() <= file.len());
        let whole = whole.count();
        let (read, outcome) = read(file, 64);
        prop_assert_eq!(&read[..], &packets[..whole]);
        if let Err(Error::Damaged { records, .. }) = outcome {
            prop_assert_eq!(records, whole as u64);
        }
    }

    #[test]
    fn corruption_gives_the_same_packets_however_it_arrives(
        packets in packets(),
        format in formats(),
        gzip: bool,
        changes in vec(any::<(Index, u8)>(), 1..6),
    ) {
        let mut file = written(&packets, format, gzip);
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut file) = *byte);
        let (slowly, at_once) = (read(file.clone(), 7), read(file, usize::MAX));
        // A decompressor may withhold what it has when it meets the damage.
        prop_assert!(gzip || (slowly.0 == at_once.0 && slowly.1.is_ok() == at_once.1.is_ok()));
    }

    #[test]
    fn well_framed_nonsense_gives_at_most_a_packet_a_block(
        options in vec(telling_word(), 0..6),
        blocks in vec((select(&[1, 2, 3, 5, 6, 6, 0x0a0d_0d0a]), vec(telling_word(), 0..10)), 0..8),
    ) {
        let mut file = block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, 0, 0]);
        file.extend(block(1, &[&[1, 0][..], &options].concat()));
        file.extend(blocks.iter().flat_map(|(kind, words)| block(*kind, words)));
        prop_assert!(read(file, 50).0.len() <= blocks.len());
    }

    #[test]
    fn any_record_of_any_link_is_a_frame_or_an_error(
        link in select(&[0, 9, 12, 14, 50, 51, 101, 104, 108, 113, 204, 228, 229, 276, 999]),
        data in vec(prop_oneof![select(&[0, 0, 2, 3, 8, 0x21, 0x60, 0xff]), any::<u8>()], 0..64),
        original_len: u32,
    ) {
        let record = Record { time: 0, link: LinkType(link), data: &data, original_len };
        if let Ok(frame) = record.to_ethernet(&mut Vec::new()) {
            prop_assert!(frame.bytes.len() >= 14);
            let is_ipv4 = frame.bytes[12..14] == [8, 0];
            prop_assert_eq!(Filter::new("ip").unwrap().accepts(frame), is_ipv4);
        }
    }
}

#[test]
fn a_block_larger_than_the_buffer_is_skipped() {
    let packets = [(1, vec![7; 60], 0)];
    let file = written(&packets, Format::Pcapng, false);
    let (read, outcome) = read([file.clone(), block(10, &vec![0; MAX_RECORD]), file].concat(), usize::MAX);
    assert!(outcome.is_ok());
    assert_eq!(read, [packets.clone(), packets].concat());
}
