//! Everything that a rule can match, as an array of words.
//!
//! The words of a plain IPv4 packet come first and fill one cache line. The rest are usually zero, so the key
//! remembers whether they need clearing. The last of them, which few rules use, are cleared apart.

use crate::build::Mac;
use crate::numbers::{VLAN_ID, ether};
use crate::{Field, mac};

pub const KEY_WORDS: usize = 37;
/// Stands for what is known of the packet's connection. No field has a part in it.
pub const LABEL_WORD: u8 = 22;
const COMMON_WORDS: usize = 8;
/// The output port, the time, the registers, the tunnel and the connection's label.
const LATE_WORDS: usize = 23;
/// From here on, no word comes from the frame's bytes.
const INHERITED_WORDS: usize = 17;

const RARE_USED: u8 = 1;
const LATE_USED: u8 = 2;

#[derive(Clone, Debug)]
#[repr(C)]
pub struct FlowKey {
    used: u8,
    words: [u64; KEY_WORDS],
}

impl Default for FlowKey {
    fn default() -> Self {
        Self { used: 0, words: [0; KEY_WORDS] }
    }
}

impl PartialEq for FlowKey {
    fn eq(&self, other: &Self) -> bool {
        self.words == other.words
    }
}

impl FlowKey {
    /// Zero but for these words.
    pub fn of_words(words: impl Iterator<Item = (u8, u64)>) -> Self {
        let mut key = Self::default();
        words.for_each(|(word, value)| key.set_word(word.into(), value));
        key
    }

    #[inline(always)]
    pub fn words(&self) -> &[u64; KEY_WORDS] {
        &self.words
    }

    #[inline(always)]
    pub fn get(&self, field: Field) -> u128 {
        match field.place() {
            (word, _, 128) => u128::from(self.words[word]) << 64 | u128::from(self.words[word + 1]),
            (word, shift, _) => u128::from(self.words[word] >> shift) & field.ones(),
        }
    }

    /// Changes the key alone. [`Editor::set`](crate::Editor::set) changes the packet with it.
    #[inline(always)]
    pub fn set(&mut self, field: Field, value: u128) {
        let (word, shift, bits) = field.place();
        if bits == 128 {
            self.set_word(word, (value >> 64) as u64);
            self.set_word(word + 1, value as u64);
        } else {
            let mask = (field.ones() as u64) << shift;
            self.set_word(word, self.words[word] & !mask | (value as u64) << shift & mask);
        }
    }

    /// A field that holds a MAC address.
    #[inline(always)]
    pub fn mac(&self, field: Field) -> Mac {
        mac::from_bits(self.get(field) as u64)
    }

    /// That of the outermost tag, or 0.
    #[inline(always)]
    pub fn vlan(&self) -> u16 {
        self.get(Field::VlanTci) as u16 & VLAN_ID
    }

    #[inline(always)]
    pub fn in_port(&self) -> u32 {
        self.get(Field::InPort) as u32
    }

    #[inline(always)]
    pub fn eth_type(&self) -> u16 {
        self.get(Field::EthType) as u16
    }

    #[inline(always)]
    pub fn protocol(&self) -> u8 {
        self.get(Field::IpProto) as u8
    }

    #[inline(always)]
    pub fn is_ip(&self) -> bool {
        matches!(self.eth_type(), ether::IPV4 | ether::IPV6)
    }

    #[inline(always)]
    pub fn is_ipv6(&self) -> bool {
        self.eth_type() == ether::IPV6
    }

    #[inline(always)]
    pub fn set_label(&mut self, label: u64) {
        if self.words[usize::from(LABEL_WORD)] != label {
            self.set_word(LABEL_WORD.into(), label);
        }
    }

    /// Zeroes the fields that connection tracking fills in.
    #[inline(always)]
    pub fn clear_tracking(&mut self) {
        self.words[5..8].fill(0);
        if self.used != 0 {
            self.words[17..21].fill(0);
            self.words[35..37].fill(0);
        }
    }

    #[inline(always)]
    pub(crate) fn set_word(&mut self, word: usize, value: u64) {
        self.words[word] = value;
        if word >= COMMON_WORDS {
            self.used |= if word < LATE_WORDS { RARE_USED } else { LATE_USED };
        }
    }

    /// Takes the fields that do not come from a frame's bytes from another key.
    pub(crate) fn inherit(&mut self, old: &Self) {
        self.set(Field::InPort, old.in_port().into());
        self.words[5..8].copy_from_slice(&old.words[5..8]);
        if old.used != 0 {
            self.words[INHERITED_WORDS..].copy_from_slice(&old.words[INHERITED_WORDS..]);
            self.used |= old.used;
        }
    }

    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        self.words[..COMMON_WORDS].fill(0);
        if self.used != 0 {
            self.words[COMMON_WORDS..LATE_WORDS].fill(0);
            if self.used & LATE_USED != 0 {
                self.words[LATE_WORDS..].fill(0);
            }
            self.used = 0;
        }
    }
}
