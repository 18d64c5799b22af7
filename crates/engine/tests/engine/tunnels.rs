//! Frames that come by a tunnel.

use weir_engine::Action::{self, Output};
use weir_engine::{Assumed, Verdict};
use weir_wire::build::Draft;
use weir_wire::{Field, Frame, Meta, Tunnel, fragment};

use crate::rig::*;

fn by_tunnel(rig: &Rig, id: u32) -> Meta {
    Meta { time: rig.now, in_port: 1, tunnel: Tunnel { id, src: 10, dst: 20 }, ..Meta::default() }
}

fn datagram() -> Draft {
    Draft::udp(V4.at(1, 5000), V4.at(2, 53)).payload(&[7; 100])
}

#[test]
fn a_settled_connection_does_not_open_the_way_for_another_key() {
    let mut rig = Rig::new(vec![rule(0, 1, all().with(Field::TunnelId, 5), [commit(None), Output(2)])]);
    let frame = datagram().finish();
    for (id, passed) in [[(5, 1); 20].as_slice(), &[(6, 0), (5, 1)]].concat() {
        let meta = by_tunnel(&rig, id);
        assert_eq!(rig.deliver(0, &frame, meta).len(), passed);
        let trace = rig.workers[0].trace(&frame, 1, Some(Assumed { tunnel: meta.tunnel, ..Assumed::default() }));
        assert_eq!(matches!(trace.verdict, Verdict::Forwarded), passed == 1);
    }
}

#[test]
fn fragments_with_different_keys_do_not_meet() {
    let mut rig = Rig::new(vec![rule(0, 1, all().with(Field::TpDst, 53), [Output(2)])]);
    let pieces = fragment::split(&datagram().finish(), 64, 1);
    let passed = [(0, 5), (1, 6), (1, 5)].map(|(piece, id)| rig.deliver(0, &pieces[piece], by_tunnel(&rig, id)).len());
    assert_eq!(passed, [0, 0, 2]);
}

#[test]
fn an_answer_goes_back_to_the_sender() {
    let elsewhere = [set(Field::TunnelId, 6), set(Field::TunnelDst, 30), Action::Reject];
    let mut rig = Rig::new(vec![rule(0, 1, all(), elsewhere)]);
    let mut storage = Vec::new();
    let mut frames = [Frame::copy_into(&mut storage, &datagram().finish(), by_tunnel(&rig, 5))];
    rig.workers[0].process(&mut frames, &mut rig.outbox);
    let tunnels: Vec<_> = rig.outbox.parcels(&frames).map(|parcel| parcel.meta.tunnel).collect();
    assert_eq!(tunnels, [Tunnel { id: 5, src: 20, dst: 10 }]);
}
