//! Packs records into the messages of RFC 7011.
//!
//! A record describes itself as it is built, so a template cannot differ from its data. A template goes into the same
//! message as the first record that needs it, and again with the first after every [`REFRESH`].

use std::collections::HashMap;

use arrayvec::ArrayVec;

const VERSION: u16 = 10;
const OBSERVATION_DOMAIN: u32 = 1;
const HEADER: usize = 16;
const SET_HEADER: usize = 4;
const TEMPLATE_SET: u16 = 2;
const FIRST_TEMPLATE: u16 = 256;
/// What UDP can carry over IPv6's least MTU.
const MAX_MESSAGE: usize = 1232;
/// In seconds.
const REFRESH: u32 = 10;

pub struct Record {
    template: u16,
    /// Each information element's number and length.
    fields: ArrayVec<[u16; 2], 24>,
    bytes: ArrayVec<u8, 192>,
}

#[derive(Default)]
pub struct Packer {
    /// Complete messages, each with the number of its records.
    pub full: Vec<(Vec<u8>, u64)>,
    /// The sets of the message that is being filled.
    sets: Vec<u8>,
    /// The number of the last of them, and where it starts.
    last_set: Option<(u16, usize)>,
    records: u32,
    /// The records in all earlier messages.
    sequence: u32,
    /// When each template was last sent.
    announced: HashMap<u16, u32>,
}

impl Record {
    /// Records with the same `shape` must have the same fields, in every version of weir: a collector may keep a
    /// template over the switch's restart.
    pub fn new(shape: u8) -> Self {
        Self { template: FIRST_TEMPLATE + u16::from(shape), fields: ArrayVec::new(), bytes: ArrayVec::new() }
    }

    pub fn put<const N: usize>(&mut self, element: u16, value: [u8; N]) {
        self.fields.push([element, N as u16]);
        self.bytes.extend(value);
    }
}

impl Packer {
    /// `now` is in seconds since 1970.
    pub fn add(&mut self, record: &Record, now: u32) {
        let mut template = Vec::new();
        if self.announced.get(&record.template).is_none_or(|&then| now.abs_diff(then) >= REFRESH) {
            self.announced.insert(record.template, now);
            let header = [record.template, record.fields.len() as u16];
            template.extend([&header].into_iter().chain(&record.fields).flatten().flat_map(|word| word.to_be_bytes()));
        }
        if HEADER + self.sets.len() + 2 * SET_HEADER + template.len() + record.bytes.len() > MAX_MESSAGE {
            self.seal(now);
        }
        if !template.is_empty() {
            self.append(TEMPLATE_SET, &template);
        }
        self.append(record.template, &record.bytes);
        self.records += 1;
    }

    /// Completes the message that is being filled.
    pub fn seal(&mut self, now: u32) {
        if self.records == 0 {
            return;
        }
        let mut message = [VERSION, (HEADER + self.sets.len()) as u16].map(u16::to_be_bytes).concat();
        message.extend([now, self.sequence, OBSERVATION_DOMAIN].into_iter().flat_map(u32::to_be_bytes));
        message.append(&mut self.sets);
        self.full.push((message, self.records.into()));
        (self.sequence, self.records, self.last_set) = (self.sequence.wrapping_add(self.records), 0, None);
    }

    /// For a collector that may have lost the templates.
    pub fn forget_templates(&mut self) {
        self.announced.clear();
    }

    fn append(&mut self, set: u16, bytes: &[u8]) {
        let start = self.last_set.filter(|&(last, _)| last == set).map_or(self.sets.len(), |(_, start)| start);
        if start == self.sets.len() {
            self.sets.extend([set, 0].into_iter().flat_map(u16::to_be_bytes));
        }
        self.sets.extend(bytes);
        let length = (self.sets.len() - start) as u16;
        self.sets[start + 2..start + SET_HEADER].copy_from_slice(&length.to_be_bytes());
        self.last_set = Some((set, start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(shape: u8) -> Record {
        let mut record = Record::new(shape);
        record.put(4, [17]);
        record.put(1, [7; 8]);
        record
    }

    #[test]
    fn a_message_is_laid_out_as_the_rfc_says_and_its_template_returns_in_time() {
        let mut packer = Packer::default();
        for now in [100, 109, 110] {
            (0..2).for_each(|_| packer.add(&record(1), now));
            packer.seal(now);
        }
        let header = |length, now, sequence| [0, 10, 0, length, 0, 0, 0, now, 0, 0, 0, sequence, 0, 0, 0, 1];
        let template = [0, 2, 0, 16, 1, 1, 0, 2, 0, 4, 0, 1, 0, 1, 0, 8];
        let data = [&[1, 1, 0, 22][..], &record(1).bytes, &record(1).bytes].concat();
        let expected = [
            [&header(54, 100, 0)[..], &template, &data].concat(),
            [&header(38, 109, 2)[..], &data].concat(),
            [&header(54, 110, 4)[..], &template, &data].concat(),
        ];
        assert_eq!(packer.full, expected.map(|message| (message, 2)));
    }

    #[test]
    fn messages_fit_any_path_and_count_the_records_before_them() {
        let mut packer = Packer::default();
        (0..5000).for_each(|number| packer.add(&record((number % 7 / 3) as u8), number / 5));
        packer.seal(1000);
        let mut before = 0;
        for (message, records) in &packer.full {
            assert!(message.len() <= MAX_MESSAGE && message[2..4] == (message.len() as u16).to_be_bytes());
            assert_eq!(message[8..12], u32::to_be_bytes(before));
            before += *records as u32;
        }
        assert_eq!(before, 5000);
    }
}
