//! LLDP (IEEE 802.1AB), read for what a device calls itself.

pub const ETHER_TYPE: u16 = 0x88cc;

const END: u8 = 0;
const CHASSIS: u8 = 1;
const PORT: u8 = 2;
const TIME_TO_LIVE: u8 = 3;
const SYSTEM_NAME: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advertisement<'a> {
    /// How long it holds. Zero withdraws the last one.
    pub seconds: u16,
    pub system_name: Option<&'a [u8]>,
}

impl<'a> Advertisement<'a> {
    /// Reads what follows the Ethernet header. `None` if it is malformed, or gives two names.
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let mut required = |wanted| element(&mut bytes).filter(|(kind, value)| *kind == wanted && value.len() >= 2);
        required(CHASSIS)?;
        required(PORT)?;
        let seconds = u16::from_be_bytes(*required(TIME_TO_LIVE)?.1.first_chunk()?);
        let mut system_name = None;
        // The end marker is optional, and a single byte can only be padding.
        while bytes.len() >= 2 {
            match element(&mut bytes)? {
                (END, _) => break,
                (SYSTEM_NAME, name) if system_name.is_none() => system_name = Some(name),
                (CHASSIS | PORT | TIME_TO_LIVE | SYSTEM_NAME, _) => return None,
                _ => {}
            }
        }
        Some(Self { seconds, system_name })
    }
}

/// Seven bits of type, nine of length, and the value.
fn element<'a>(bytes: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let &[high, low] = bytes.split_off(..2)? else { return None };
    Some((high >> 1, bytes.split_off(..usize::from(u16::from_be_bytes([high & 1, low])))?))
}

pub(crate) fn fuzz(bytes: &[u8]) {
    if let Some(found) = Advertisement::parse(bytes).filter(|_| bytes.ends_with(&[0])) {
        assert_eq!(Advertisement::parse(&[bytes, &[0; 8]].concat()), Some(found), "padding changes nothing");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const REQUIRED: &[u8] = b"\x02\x07\x04\x02\0\0\0\0\x07\x04\x05\x05eth0\x06\x02\0\x78";

    #[test]
    fn the_name_follows_the_required_elements() {
        let read = |rest: &[u8]| {
            Advertisement::parse(&[REQUIRED, rest].concat()).map(|it| (it.seconds, it.system_name.map(<[u8]>::to_vec)))
        };
        assert_eq!(read(b"\x08\x02up\x0a\x03cam\0\0\x0a\x01x"), Some((120, Some(b"cam".into()))));
        assert_eq!(read(b""), Some((120, None)));
        assert_eq!(read(b"\x0a\x04cam"), None);
        assert_eq!(read(b"\x0a\x01a\x0a\x01b"), None);
        assert_eq!(Advertisement::parse(&REQUIRED[9..]), None);
    }

    proptest! {
        #[test]
        fn damage_causes_no_panic(damage in prop::collection::vec((0..27usize, any::<u8>()), 0..4), length in 15..=27usize) {
            let mut bytes = [REQUIRED, b"\x0a\x03cam\0\0"].concat();
            damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            fuzz(&bytes[..length]);
        }
    }
}
