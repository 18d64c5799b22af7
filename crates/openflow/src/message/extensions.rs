//! Experimenter messages: those of the ONF and of Open vSwitch that weir knows, and the frame of its own.

use super::layout::{Property, Wire, layout, tagged};
use super::{Alert, Subscription};
use crate::error::{BadRequest, ONF, Refusal};
use crate::flow::{NICIRA, WEIR, WireMatch};

layout! {
    /// Also the body of an experimenter's multipart request or reply.
    Experimenter {
        id: u32,
        kind: u32,
        data: Vec<u8>,
    }

    BundleControl {
        id: u32,
        command: u16,
        flags: u16,
        properties: Vec<Property>,
    }

    BundleAdd {
        id: u32 => 2,
        flags: u16,
        /// A message with the same transaction id. Properties may follow it.
        message: Vec<u8>,
    }

    RoleStatus {
        role: u32,
        /// 0: another controller has asked to be master.
        reason: u8 => 3,
        generation: u64,
        properties: Vec<Property>,
    }

    ControllerId {
        padding: [u8; 6],
        id: u16,
    }
}

tagged! {
    Extension: (u32, u32) {
        RoleStatus(status: RoleStatus) = (ONF, 1911),
        BundleControl(control: BundleControl) = (ONF, 2300),
        BundleAdd(add: BundleAdd) = (ONF, 2301),
        SetPacketInFormat(format: u32) = (NICIRA, 16),
        SetControllerId(id: ControllerId) = (NICIRA, 20),
        PacketIn2(packet: PacketIn2) = (NICIRA, 30),
        Subscribe(subscription: Subscription) = (WEIR, 1),
        Alert(alert: Alert) = (WEIR, 2),
        /// Says why the request with its transaction id is refused. The error follows.
        Detail(text: String) = (WEIR, 3),
        /// Between `weir controller` and a weir switch.
        Note(piece: Vec<u8>) = (WEIR, 4),
    }
}

impl Experimenter {
    pub fn extension(&self) -> Result<Extension, Refusal> {
        Extension::take_tagged((self.id, self.kind), &self.data)?.ok_or_else(|| self.unknown())
    }

    /// The error for a message that is not understood.
    pub(crate) fn unknown(&self) -> Refusal {
        if [ONF, NICIRA, WEIR].contains(&self.id) { BadRequest::BadExpType } else { BadRequest::BadExperimenter }.into()
    }
}

impl From<Extension> for Experimenter {
    fn from(extension: Extension) -> Self {
        let ((id, kind), mut data) = (extension.tag(), Vec::new());
        extension.put_untagged(&mut data);
        Self { id, kind, data }
    }
}

/// Open vSwitch's packet-in, which can carry the action's `userdata`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PacketIn2 {
    pub frame: Vec<u8>,
    /// If the frame was cut.
    pub total_len: Option<u32>,
    pub table: u8,
    pub cookie: Option<u64>,
    pub reason: u8,
    pub matches: WireMatch,
    pub userdata: Vec<u8>,
}

const PACKET: u16 = 0;
const FULL_LENGTH: u16 = 1;
const TABLE: u16 = 3;
const COOKIE: u16 = 4;
const REASON: u16 = 5;
const METADATA: u16 = 6;
const USERDATA: u16 = 7;

impl Wire for PacketIn2 {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        let all: Vec<Property> = Wire::take(bytes)?;
        // The fields alone are a match but for its type, which makes a property of the same shape.
        let fields = Property { kind: 1, value: Property::find(&all, METADATA)?.unwrap_or_default() };
        Ok(Self {
            frame: Property::find(&all, PACKET)?.unwrap_or_default(),
            total_len: Property::find(&all, FULL_LENGTH)?,
            table: Property::find(&all, TABLE)?.unwrap_or_default(),
            cookie: Property::find::<Aligned>(&all, COOKIE)?.map(|cookie| cookie.0),
            reason: Property::find(&all, REASON)?.unwrap_or_default(),
            matches: WireMatch::take_whole(&fields.to_bytes())?,
            userdata: Property::find(&all, USERDATA)?.unwrap_or_default(),
        })
    }

    fn put(&self, out: &mut Vec<u8>) {
        Property::put_some(PACKET, [&self.frame], out);
        Property::put_some(FULL_LENGTH, &self.total_len, out);
        Property::put_some(TABLE, [&self.table], out);
        Property::put_some(COOKIE, &self.cookie.map(Aligned), out);
        Property::put_some(REASON, [&self.reason], out);
        let start = out.len();
        self.matches.put(out);
        out[start..][..2].copy_from_slice(&METADATA.to_be_bytes());
        Property::put_some(USERDATA, Some(&self.userdata).filter(|userdata| !userdata.is_empty()), out);
    }
}

/// A property's value that begins at a multiple of 8 bytes.
struct Aligned(u64);

impl Wire for Aligned {
    fn take(bytes: &mut &[u8]) -> Result<Self, Refusal> {
        u32::take(bytes).and_then(|_| Wire::take(bytes)).map(Self)
    }

    fn put(&self, out: &mut Vec<u8>) {
        0u32.put(out);
        self.0.put(out);
    }
}
