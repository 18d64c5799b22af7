//! One verdict for all the fragments of a datagram.

use weir_engine::Action::Output;
use weir_engine::*;
use weir_wire::build::Draft;
use weir_wire::{Field, fragment};

use crate::rig::*;

fn datagram(net: Net, from: u16, port: u16) -> Draft {
    Draft::udp(net.at(from, 5000), net.at(2, port)).payload(&[0x42; 4000])
}

fn pieces(draft: &Draft) -> Vec<Vec<u8>> {
    fragment::split(&draft.finish(), 1448, 9)
}

fn send_all(rig: &mut Rig, pieces: &[Vec<u8>]) -> Vec<Vec<u8>> {
    pieces.iter().flat_map(|piece| rig.send(1, piece)).map(|(_, frame)| frame).collect()
}

fn reversed(mut pieces: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    pieces.reverse();
    pieces
}

#[test]
fn a_port_rule_judges_every_fragment() {
    for net in BOTH {
        let mut rig = Rig::new(vec![rule(0, 9, all().with(Field::TpDst, 69), []), rule(0, 1, all(), [Output(2)])]);
        let (allowed, denied) = (pieces(&datagram(net, 1, 53)), pieces(&datagram(net, 1, 69)));
        assert_eq!(send_all(&mut rig, &allowed), allowed);
        assert_eq!(send_all(&mut rig, &reversed(allowed.clone())), allowed);
        assert!(send_all(&mut rig, &denied).is_empty() && send_all(&mut rig, &reversed(denied)).is_empty());
        assert_eq!((rig.stats().forwarded, rig.stats().dropped.get(Reason::Rule)), (6, 6));
    }
}

#[test]
fn fragments_that_no_rule_looks_into_pass_at_once() {
    let mut rules = firewall(None);
    rules.push(rule(0, 9, from_port(1), [Output(2)]));
    let backwards = reversed(pieces(&datagram(V4, 1, 53)));
    assert_eq!(send_all(&mut Rig::new(rules), &backwards[..2]), backwards[..2]);
}

#[test]
fn every_fragment_is_translated() {
    for net in BOTH {
        let mut rig = Rig::new(firewall(Some(masquerade(net.host(7)))));
        let macs = |draft: Draft| draft.macs([2; 6], [4; 6]);
        let sent = send_all(&mut rig, &reversed(pieces(&macs(datagram(net, 1, 53)))));
        assert_eq!(sent, pieces(&macs(datagram(net, 7, 53))));
    }
}

#[test]
fn overlaps_pass_only_if_they_agree() {
    for net in BOTH {
        let mut rig = Rig::new(firewall(None));
        let whole = pieces(&datagram(net, 1, 53));
        let small = |port| fragment::split(&datagram(net, 1, port).finish(), 16, 9).swap_remove(0);
        assert_eq!(send_all(&mut rig, &[&[small(53)], &whole[..]].concat()), whole);
        assert!(send_all(&mut rig, &[&[small(69)], &whole[..], &whole[..]].concat()).is_empty());
        assert_eq!(rig.stats().dropped.get(Reason::FragmentOverlap), 7);
        rig.wait(30);
        assert_eq!(send_all(&mut rig, &whole), whole);
    }
}

#[test]
fn a_flood_of_fragments_is_bounded_and_spares_others() {
    let mut rig = Rig::new(firewall(None));
    for id in 0..10_000 {
        rig.send(1, &pieces(&datagram(V4, 66, 53).id(id))[0]);
    }
    let held = rig.stats().held_fragments;
    assert!((1000..3000).contains(&held) && rig.stats().dropped.get(Reason::FragmentLimit) == 10_000 - held);
    assert_eq!(send_all(&mut rig, &pieces(&datagram(V4, 1, 53))).len(), 3);
    for source in 100..20_000 {
        rig.send(1, &pieces(&datagram(V4, source, 53))[0]);
    }
    assert!(rig.stats().held_fragments < 12_000);
    assert_eq!(send_all(&mut rig, &pieces(&datagram(V4, 1, 53))).len(), 3);
    rig.wait(30);
    assert_eq!((rig.stats().held_fragments, rig.stats().dropped.total()), (0, 29_900));
}
