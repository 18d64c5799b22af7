//! Checksums that a sender left for the NIC.

use crate::checksum::{finish_partial, sctp};
use crate::numbers::ip;
use crate::{Checksum, Frame, Headers, Packet};

// Where each protocol keeps its checksum.
pub const TCP_CHECKSUM: u16 = 16;
pub const UDP_CHECKSUM: u16 = 6;
/// A virtio header cannot tell this CRC from an Internet checksum, so it is never left to the kernel.
pub const SCTP_CHECKSUM: u16 = 8;

/// The partial checksum that a sound packet's own transport header could have.
#[inline]
pub fn own_checksum(Headers { key, layout }: &Headers) -> Option<Checksum> {
    let offset = match key.protocol() {
        _ if !key.is_ip() || layout.flaw.is_some() => return None,
        ip::TCP => TCP_CHECKSUM,
        ip::UDP => UDP_CHECKSUM,
        ip::SCTP => SCTP_CHECKSUM,
        _ => return None,
    };
    Some(Checksum::Partial { start: layout.transport, offset })
}

/// The far end of a veth leaves checksums for a NIC to finish, and XDP and tunnels lose the note that says so. Such a
/// checksum is known as it is in a capture: it is wrong, and is just what a sender would leave.
pub fn unfinished_checksum(frame: &mut Frame) -> Option<Checksum> {
    let headers = Headers::of(frame);
    let partial = own_checksum(&headers)?;
    let mut passes_as = |checksum| {
        frame.meta.checksum = checksum;
        Packet::new(frame, &headers).checksums_ok()
    };
    if passes_as(Checksum::Unverified) {
        return Some(Checksum::Valid);
    }
    passes_as(Checksum::Captured).then_some(partial)
}

pub fn finish_checksum(frame: &mut [u8], checksum: Checksum) {
    match checksum {
        Checksum::Partial { start, offset: SCTP_CHECKSUM } => {
            if let Some(packet) = frame.get_mut(start.into()..).filter(|packet| packet.len() >= 12) {
                let crc = sctp(packet);
                packet[SCTP_CHECKSUM.into()..][..crc.len()].copy_from_slice(&crc);
            }
        }
        Checksum::Partial { start, offset } => finish_partial(frame, start.into(), offset.into()),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::build::Draft;

    #[test]
    fn sctp_gets_its_crc() {
        let sound = Draft::sctp("10.0.0.1:1".parse().unwrap(), "10.0.0.2:2".parse().unwrap()).payload(b"data").finish();
        let mut bytes = sound.clone();
        bytes[42..46].fill(0);
        let partial = own_checksum(&Headers::of(&Frame::new(&mut bytes, 0, Default::default())));
        finish_checksum(&mut bytes, partial.unwrap());
        assert_eq!(bytes, sound);
    }
}
