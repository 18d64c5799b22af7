//! The bytes between servers, which are upgraded one at a time.

use super::super::Offence;
use super::super::hop::Message;
use super::super::instances::InstanceId;
use crate::Field;

fn frame(lane: u8, body: &[&[u8]]) -> Vec<u8> {
    [&[0, 0, 0, 0, 0, 0, 0, lane][..], b"weir\x88\xb5\x01", &body.concat()].concat()
}

/// It must be written the same again, and be refused in a later version.
fn read(bytes: &[u8]) -> Message<'_> {
    let (message, mut again) = (Message::read(bytes).unwrap(), Vec::new());
    message.write(&mut again);
    assert_eq!(again, bytes);
    again[14] = 2;
    assert_eq!(Message::read(&again), None);
    message
}

#[test]
fn hops_keep_their_format() {
    let writes = Offence::Writes([Field::EthSrc, Field::Payload].into_iter().collect());
    assert_eq!(read(&frame(0, &[&[1, 1]])), Message::News(&[1]));
    assert_eq!(read(&frame(0, &[&[2, 0, 9, 3, 0, 0x80, 1]])), Message::Caught { chain: 9, node: 3, offence: writes });
    assert_eq!(read(&frame(0, &[&[3, 0, 9, 1]])), Message::Disagreement { chain: 9, is_only_graph: true });
    assert_eq!(read(&frame(0, &[&[4]])), Message::Reloaded);

    let numbers = [&10u32.to_be_bytes()[..], &11u32.to_be_bytes(), &12u64.to_be_bytes(), &13u64.to_be_bytes()].concat();
    let hosts = [&[6][..], &14u64.to_be_bytes(), &[7], &[0; 8]].concat();
    let bytes = frame(8, &[&[0, 0, 9, 2, 2, 0, 1, 4, 5], &numbers, &[1; 16], &hosts, b"packet"]);
    let Message::Result(label, b"packet") = read(&bytes) else { panic!() };
    let ticket = label.ticket;
    assert_eq!((label.detour.chain(), label.detour.is_reverse(), ticket.is_parallel), (9, false, true));
    assert_eq!((ticket.start, label.node, label.exit, &ticket.hosts[..4]), (0, 1, 3, &[4, 6, 7, 5][..]));
    assert_eq!((label.fingerprint, label.graph_fingerprint), (10, 11));
    assert_eq!((ticket.lane, ticket.serial, ticket.connection), (8, 12, 13));
    assert_eq!(label.instances[1..3], [Some(InstanceId(14)), None]);
}
