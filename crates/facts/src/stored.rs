//! Facts as bytes that outlive the process: for each value a tag, a length and the text.

use crate::{Facts, Subject};

/// Other tags are positions in [`Subject::ALL`].
const JA4: u8 = 0x80;

impl Facts {
    /// Leaves out what does not fit in `room` bytes. The application and the host come first, and what no rule can
    /// match comes last.
    pub fn to_bytes(&self, room: usize) -> Vec<u8> {
        let tag = |subject| Subject::ALL.into_iter().zip(0..).find(|&(known, _)| known == subject).map(|(_, tag)| tag);
        let values = self.values().filter_map(|(subject, value)| Some((tag(subject)?, value)));
        let mut bytes = Vec::new();
        for (tag, value) in values.chain(self.ja4.as_deref().map(|ja4| (JA4, ja4))) {
            if let Ok(length) = u8::try_from(value.len())
                && bytes.len() + 2 + value.len() <= room
            {
                bytes.extend([tag, length]);
                bytes.extend(value.as_bytes());
            }
        }
        bytes
    }

    /// None if they are damaged.
    pub fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        let mut facts = Self::default();
        while !bytes.is_empty() {
            let (&[tag, length], rest) = bytes.split_first_chunk()?;
            let value;
            (value, bytes) = rest.split_at_checked(length.into())?;
            match (tag, str::from_utf8(value).ok()?) {
                (JA4, ja4) => facts.ja4 = Some(ja4.into()),
                (tag, value) => facts.insert(*Subject::ALL.get(usize::from(tag))?, value),
            }
        }
        Some(facts)
    }
}

/// Whatever is read takes no more room when it is written, bar an application that was left out or is not known.
pub(crate) fn fuzz(bytes: &[u8]) {
    if let Some(written) = Facts::from_bytes(bytes).map(|facts| facts.to_bytes(usize::MAX)) {
        assert!(written.len() <= bytes.len() + 2 + Facts::UNDECIDED.len());
        assert_eq!(Facts::from_bytes(&written).map(|facts| facts.to_bytes(usize::MAX)), Some(written));
    }
}
