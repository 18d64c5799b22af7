//! The messages about the connection itself.

use super::layout::{Property, Wire, layout};
use super::{HEADER_BYTES, Header, VERSION, numbers};
use crate::error::{Code, Refusal};

const VERSION_BITMAP: u16 = 1;
const EXPERIMENTER_ERROR: u16 = 0xffff;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hello {
    pub elements: Vec<Property>,
}

impl Hello {
    /// Offers OpenFlow 1.3 alone.
    pub fn ours() -> Self {
        Self { elements: vec![Property::new(VERSION_BITMAP, &(1u32 << VERSION))] }
    }

    /// Those in its bitmap, if it has one.
    pub fn versions(&self) -> Option<Vec<u8>> {
        let words: Vec<u32> = Property::find(&self.elements, VERSION_BITMAP).ok()??;
        let is_set = |bit: &u8| words.get(usize::from(bit / 32)).is_some_and(|word| word >> (bit % 32) & 1 == 1);
        Some((0..=u8::MAX).filter(is_set).collect())
    }
}

impl Wire for Hello {
    /// Earlier versions allow any body, so one that is no list of elements is ignored.
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        Ok(Self { elements: Wire::take_whole(std::mem::take(bytes)).unwrap_or_default() })
    }

    fn put(&self, out: &mut Vec<u8>) {
        self.elements.put(out);
    }
}

impl Default for Code {
    fn default() -> Self {
        Code::Standard { kind: 0, code: 0 }
    }
}

impl Wire for Code {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        Ok(match (Wire::take(bytes)?, Wire::take(bytes)?) {
            (EXPERIMENTER_ERROR, code) => Code::Experimenter { id: Wire::take(bytes)?, code },
            (kind, code) => Code::Standard { kind, code },
        })
    }

    fn put(&self, out: &mut Vec<u8>) {
        let (kind, code, id) = match *self {
            Code::Standard { kind, code } => (kind, code, None),
            Code::Experimenter { id, code } => (EXPERIMENTER_ERROR, code, Some(id)),
        };
        kind.put(out);
        code.put(out);
        id.inspect(|id| id.put(out));
    }
}

layout! {
    ErrorMessage {
        code: Code,
        /// The request, or its beginning. For a failed hello, text.
        data: Vec<u8>,
    }

    Role {
        role: u32 => 4,
        generation: u64,
    }

    /// Which reasons are reported, a bit for each.
    AsyncConfig {
        packet_in: Masks,
        port_status: Masks,
        flow_removed: Masks,
    }

    Masks {
        /// Also for a controller whose role is equal.
        master: u32,
        slave: u32,
    }
}

impl ErrorMessage {
    /// That of the refused request, if it was a flow-mod.
    pub fn cookie(&self) -> Option<u64> {
        Header::of(&self.data).filter(|header| header.kind == numbers::kind::FLOW_MOD)?;
        self.data[HEADER_BYTES..].first_chunk().copied().map(u64::from_be_bytes)
    }
}

impl Masks {
    pub fn allow(&self, role: u32, reason: u8) -> bool {
        (if role == numbers::role::SLAVE { self.slave } else { self.master }) >> reason & 1 == 1
    }
}
