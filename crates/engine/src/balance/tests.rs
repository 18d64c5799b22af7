//! What can be seen only from inside.

use weir_wire::build::Draft;
use weir_wire::{Frame, Meta};

use super::*;
use crate::Rule;
use crate::{Ct, Outbox, Pipeline, Settings, Switch, Worker, port};

/// With the index wiped, only a packet that does not search it can find its connection.
#[test]
fn a_packet_from_its_lane_does_not_search_the_index() {
    let [client, service, backend] = ["10.0.0.9:2000", "10.0.0.100:53", "10.0.1.1:53"].map(|at| at.parse().unwrap());
    let pool = Arc::new(Pool { backends: vec![Backend::new(backend, 1)], ..Pool::default() });
    let ct = Ct { commit: true, nat: Some(Nat::Balance(pool.clone())), ..Ct::default() };
    let rule = Rule { actions: vec![Action::Ct(ct.into()), Action::Output(port::IN_PORT)], ..Rule::default() };
    let pipeline = Arc::new(Pipeline::build(vec![rule], None).unwrap());
    let mut worker = Worker::new(&Switch::new(Settings::default()), 0, pipeline);
    let passes = |worker: &mut Worker, queue, from, to| {
        let (mut storage, mut outbox, meta) = (Vec::new(), Outbox::default(), Meta { in_port: 1, ..Meta::default() });
        let mut frames = [Frame::copy_into(&mut storage, &Draft::udp(from, to).finish(), meta)];
        worker.expect_from(1, queue);
        worker.process(&mut frames, &mut outbox);
        outbox.parcels(&frames).count() == 1
    };
    worker.set_lanes(1, &[1, 2]);
    assert!(passes(&mut worker, 0, client, service) && passes(&mut worker, 0, backend, client));
    assert!((0..20).all(|_| passes(&mut worker, 0, client, service)));
    assert!(matches!(worker.plan_steering(1, 1).insert[..], [Steer { queue: 1, .. }]));

    pool.backends[0].set_healthy(false);
    worker.state.connections.forget_index();
    assert_eq!([0, 1, 2].map(|queue| passes(&mut worker, queue, client, service)), [false, true, false]);
}
