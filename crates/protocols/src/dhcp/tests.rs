use proptest::prelude::*;

use super::*;

const MAC: [u8; 6] = [2, 0, 0, 0, 0, 7];

fn v4(operation: u8, options: &[u8]) -> Vec<u8> {
    let mut fixed = [0; 236];
    fixed[..8].copy_from_slice(&[operation, 1, 6, 0, 0, 0, 1, 2]);
    fixed[12..20].copy_from_slice(&[10, 0, 0, 6, 10, 0, 0, 7]);
    fixed[28..34].copy_from_slice(&MAC);
    [&fixed[..], &[99, 130, 83, 99], options].concat()
}

fn option(code: u16, value: &[u8]) -> Vec<u8> {
    [&code.to_be_bytes()[..], &(value.len() as u16).to_be_bytes(), value].concat()
}

fn v6(kind: u8) -> Vec<u8> {
    let address = option(5, &[&[0xfd; 16][..], &[0, 0, 0, 30, 0, 0, 0, 60]].concat());
    let options =
        [option(1, b"\0\x02vendor"), option(3, &[&[0; 12][..], &address].concat()), option(39, b"\0\x03prn\x03lan\0")];
    [vec![kind, 0, 1, 2], options.concat()].concat()
}

fn relayed(message: &[u8]) -> Vec<u8> {
    [&[12][..], &[0; 33], &option(79, &[&[0, 1][..], &MAC].concat()), &option(9, message)].concat()
}

fn lease(address: impl Into<IpAddr>, seconds: u32) -> Vec<Lease> {
    vec![Lease { address: address.into(), seconds }]
}

#[test]
fn version_4_tells_what_is_granted_and_given_up() {
    let read =
        |operation, options: &[u8]| Message::parse(&v4(operation, options), false).map(|it| (it.kind, it.leases));
    assert_eq!(read(2, b"\x35\x01\x05\0\x33\x04\0\0\0\x3c\xff"), Some((Kind::Reply, lease([10, 0, 0, 7], 60))));
    assert_eq!(read(2, b"\x35\x01\x05"), Some((Kind::Reply, vec![])), "an answer to INFORM grants nothing");
    assert_eq!(read(1, b"\x35\x01\x07"), Some((Kind::Release, lease([10, 0, 0, 6], 0))));
    assert_eq!(read(1, b"\x35\x01\x04\x32\x04\x0a\0\0\x09"), Some((Kind::Release, lease([10, 0, 0, 9], 0))));
    assert_eq!(read(1, b"\x35\x01\x05"), Some((Kind::Other, vec![])), "a client cannot acknowledge");
    assert_eq!(read(1, b"\x35\x01\x03\x0c\x09cut"), None);
    assert_eq!(read(1, b"\xff"), None);
}

#[test]
fn version_4_has_many_ways_to_give_a_name() {
    let request = |options: &[u8]| v4(1, &[b"\x35\x01\x03", options].concat());
    let mut overloaded = request(b"\x34\x01\x01\x0c\x01p");
    overloaded[108..113].copy_from_slice(b"\x0c\x02rn\xff");
    let plain: [&[u8]; 4] =
        [b"\x0c\x04prn\0", b"\x0c\x07prn.lan", b"\x51\x0a\0\0\0prn.lan", b"\x51\x08\x04\0\0\x03prn\0"];
    for bytes in plain.map(request).into_iter().chain([overloaded]) {
        let message = Message::parse(&bytes, false).unwrap();
        assert_eq!((message.host_name.unwrap(), message.mac, message.transaction), (b"prn".into(), Some(MAC), 0x102));
    }
}

#[test]
fn version_6_is_read_through_relays() {
    let reply = Message::parse(&v6(7), true).unwrap();
    assert_eq!((reply.kind, &reply.leases, reply.mac), (Kind::Reply, &lease([0xfd_u8; 16], 60), None));
    let request = Message::parse(&relayed(&v6(3)), true).unwrap();
    let host_name = Some(b"prn".into());
    assert_eq!(
        request,
        Message { kind: Kind::Request, mac: Some(MAC), is_relayed: true, host_name, leases: vec![], ..reply }
    );
    assert_eq!(Message::parse(&(0..9).fold(v6(3), |inner, _| relayed(&inner)), true), None);
}

proptest! {
    #[test]
    fn damage_causes_no_panic(sample in 0..3usize, damage in prop::collection::vec(any::<(usize, u8)>(), 0..6), cut in 0..30usize) {
        let mut bytes = [v4(2, b"\x35\x01\x05\x34\x01\x03\x33\x04\0\0\0\x3c\x0c\x03prn"), v6(7), relayed(&v6(8))][sample].clone();
        let length = bytes.len();
        damage.into_iter().for_each(|(at, byte)| bytes[length - 1 - at % length.min(120)] = byte);
        fuzz(&bytes);
        fuzz(&bytes[..length - cut]);
    }
}
