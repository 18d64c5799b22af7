use aes_gcm::{AeadInPlace, Aes128Gcm, KeyInit};

use super::keys::Dialect;
use super::*;
use crate::Footprint;
use crate::hex;
use crate::tls::tests::client_hello;

const V2: u32 = 0x6b33_43cf;
const ID: &[u8] = b"\x83\x94\xc8\xf0\x3e\x51\x57\x08";

fn varint(number: usize) -> [u8; 4] {
    (number as u32 | 1 << 31).to_be_bytes()
}

fn crypto(offset: usize, data: &[u8]) -> Vec<u8> {
    [&[6][..], &varint(offset), &varint(data.len()), data].concat()
}

/// A packet with a one-byte number and the keys of `origin`.
fn seal(version: u32, origin: &[u8], destination: &[u8], number: u64, frames: &[u8]) -> Vec<u8> {
    let dialect = Dialect::of(version).unwrap();
    let keys = dialect.client_keys(origin).unwrap();
    let mut sealed = [frames, &[0; 8]].concat();
    let start = [&[0xc0 | dialect.initial_type << 4][..], &version.to_be_bytes(), &[destination.len() as u8]].concat();
    let mut header = [&start, destination, b"\0\x02tk", &varint(sealed.len() + 17), &[number as u8]].concat();
    let cipher = Aes128Gcm::new(&keys.key.into());
    let tag = cipher.encrypt_in_place_detached(&keys.nonce(number).into(), &header, &mut sealed).unwrap();
    sealed.extend(tag);
    let mask = keys.mask(sealed[3..].first_chunk().unwrap());
    header[0] ^= mask[0] & 15;
    *header.last_mut().unwrap() ^= mask[1];
    [header, sealed].concat()
}

pub fn scattered_frames() -> [Vec<u8>; 2] {
    let hello = client_hello("example.org");
    let ack = vec![3, 9, 0, 1, 0, 1, 1, 0, 0, 0];
    [
        [crypto(90, &hello[90..]), vec![1, 0, 0], crypto(0, &hello[..2])].concat(),
        [ack, crypto(1, &hello[1..95])].concat(),
    ]
}

pub fn sample_datagram() -> Vec<u8> {
    let [first, second] = scattered_frames();
    let zero_rtt = b"\xd0\0\0\0\x01\0\0\x03abc".to_vec();
    [seal(1, ID, ID, 0, &first), zero_rtt, seal(1, ID, ID, 1, &second)].concat()
}

fn hello() -> Progress {
    Progress::Hello(ClientHello::parse(&client_hello("example.org"), Transport::Quic).unwrap())
}

fn outcomes<const N: usize>(datagrams: [Vec<u8>; N]) -> [Progress; N] {
    let mut initials = Initials::default();
    datagrams.map(|datagram| initials.feed(&datagram))
}

#[test]
fn keys_are_those_of_rfc_9001_and_rfc_9369() {
    let keys = |version| {
        let keys = Dialect::of(version).unwrap().client_keys(ID).unwrap();
        [&keys.key[..], &keys.iv, &keys.header].map(|bytes| hex::encode(bytes, ""))
    };
    assert_eq!(
        keys(1),
        ["1f369613dd76d5467730efcbe3b1a22d", "fa044b2f42a3fd3b46fb255c", "9f50449e04a0e810283a1e9933adedd2"]
    );
    assert_eq!(
        keys(V2),
        ["8b1a0bc121284290a29e0971b5cd045d", "91f73e2351d8fa91660e909f", "45b95e15235d6f45a6b19cbcb0294ba9"]
    );
}

#[test]
fn frames_are_gathered_even_after_the_server_names_the_connection() {
    let [first, second] = scattered_frames();
    for version in [1, V2, 0xff00_001d] {
        let datagrams = [seal(version, ID, ID, 250, &first), seal(version, ID, b"server", 260, &second)];
        assert_eq!(outcomes(datagrams), [Progress::More, hello()]);
    }
}

#[test]
fn packets_may_share_a_datagram() {
    assert_eq!(outcomes([sample_datagram()]), [hello()]);
}

#[test]
fn a_retry_starts_again_with_new_keys() {
    let again = seal(1, b"retry", b"retry", 1, &crypto(0, &client_hello("example.org")));
    assert_eq!(outcomes([seal(1, ID, ID, 0, &crypto(9, b"other")), again]), [Progress::More, hello()]);
}

#[test]
fn a_forged_packet_changes_nothing() {
    let [first, second] = scattered_frames();
    let mut forged = seal(1, ID, ID, 2, &crypto(0, b"other"));
    *forged.last_mut().unwrap() ^= 1;
    let datagrams = [forged.clone(), seal(1, ID, ID, 0, &first), forged, seal(1, ID, ID, 1, &second)];
    assert_eq!(outcomes(datagrams), [Progress::NotQuic, Progress::More, Progress::More, hello()]);
}

#[test]
fn a_byte_far_ahead_takes_little_room_and_still_cannot_change() {
    let mut initials = Initials::default();
    assert_eq!(initials.feed(&seal(1, ID, ID, 0, &crypto(MAX_HELLO - 1, b"a"))), Progress::More);
    assert!(initials.footprint() < 64, "{}", initials.footprint());
    assert_eq!(initials.feed(&seal(1, ID, ID, 1, &crypto(MAX_HELLO - 1, b"b"))), Progress::Failed);
}

#[test]
fn contradictions_and_excess_fail_for_good() {
    let contradiction = [crypto(9, b"a"), crypto(9, b"b")].concat();
    for frames in [contradiction, crypto(MAX_HELLO, b"a"), crypto(0, &[1, 1, 0, 0]), crypto(0, &[2, 0, 0, 0]), vec![8]]
    {
        assert_eq!(outcomes([seal(1, ID, ID, 0, &frames), sample_datagram()]), [Progress::Failed, Progress::Failed]);
    }
}
