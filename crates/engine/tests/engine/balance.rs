//! Load balancing: how connections are shared out, and that they stay.

use std::net::SocketAddr;
use std::sync::Arc;

use weir_engine::balance::{Backend, Pool};
use weir_engine::*;
use weir_wire::Tuple;
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, RST, SYN};

use crate::rig::*;

const CONNECTIONS: usize = 40_000;

/// Hosts from 20 on.
fn pool(net: Net, weights: &[u16]) -> Pool {
    let backends = (20..).zip(weights).map(|(host, &weight)| Backend::new(net.at(host, 8080), weight));
    Pool { backends: backends.collect(), ..Pool::default() }
}

fn balancer(pool: impl Into<Arc<Pool>>) -> Vec<Rule> {
    firewall(Some(Nat::Balance(pool.into())))
}

/// The choices for neighbouring clients with neighbouring ports, which is what a weak hash gets wrong.
fn choices(net: Net, pool: &Pool) -> Vec<SocketAddr> {
    let choose = |number: usize| {
        let (src, dst) = (net.host(1000 + number as u16 / 200).into(), net.host(7).into());
        let tuple = Tuple { src, dst, src_port: 5000 + number as u16 % 200, dst_port: 80, protocol: 6, v6: net.v6 };
        pool.choices(&tuple).next().unwrap().address
    };
    (0..CONNECTIONS).map(choose).collect()
}

/// Within four standard deviations.
#[track_caller]
fn assert_share(count: usize, share: f64) {
    let expected = CONNECTIONS as f64 * share;
    assert!((count as f64 - expected).abs() <= 4.0 * (expected * (1.0 - share)).sqrt(), "{count}, not {expected}");
}

#[test]
fn shares_follow_the_weights() {
    for net in BOTH {
        for weights in [&[1, 2, 0, 7, 90][..], &[1; 40], &[u16::MAX, 30_000]] {
            let (pool, total) = (pool(net, weights), weights.iter().copied().map(f64::from).sum::<f64>());
            let chosen = choices(net, &pool);
            for Backend { address, weight, .. } in &pool.backends {
                assert_share(chosen.iter().filter(|&one| one == address).count(), f64::from(*weight) / total);
            }
        }
    }
}

#[test]
fn a_change_to_one_backend_moves_only_what_it_must() {
    for net in BOTH {
        let (before, last) = (choices(net, &pool(net, &[1, 2, 3, 4])), net.at(23, 8080));
        let sick = pool(net, &[1, 2, 3, 4]);
        sick.backends[3].set_healthy(false);
        for (changed, share) in [(sick, 0.4), (pool(net, &[1, 2, 3]), 0.4), (pool(net, &[1, 2, 3, 14]), 0.3)] {
            let moved: Vec<_> = before.iter().zip(choices(net, &changed)).filter(|(old, new)| *old != new).collect();
            assert!(moved.iter().all(|&(&old, new)| old == last || new == last));
            assert_share(moved.len(), share);
        }
        let mut reordered = pool(net, &[1, 2, 3, 4]);
        reordered.backends.reverse();
        assert_eq!(choices(net, &reordered), before);
    }
}

/// Switches of other versions make these choices too.
#[test]
fn the_choice_never_changes() {
    let digits = BOTH.map(|net| {
        let settings = Settings { workers: if net.v6 { 3 } else { 1 }, ..Settings::default() };
        let mut rig = Rig::with(settings, balancer(pool(net, &[1, 1, 2, 3])));
        let digit = |port| {
            let backend = ends(&rig.pass(1, &Draft::tcp(net.at(1, port), net.at(7, 80))).unwrap()).1;
            (0..4).find(|at| net.at(20 + at, 8080) == backend).unwrap().to_string()
        };
        (5000..5024).map(digit).collect::<String>()
    });
    assert_eq!(digits, ["303033232331333123332131", "221321101002311131233233"]);
}

#[test]
fn a_persistent_pool_gives_a_client_one_backend() {
    let chosen = choices(V4, &Pool { persistent: true, ..pool(V4, &[1, 1]) });
    assert!(chosen.chunks(200).all(|client| client.iter().all(|backend| *backend == client[0])));
    assert!(chosen.iter().any(|backend| *backend != chosen[0]));
}

#[test]
fn connections_keep_their_backend_whatever_becomes_of_the_pool() {
    for net in BOTH {
        let (first, service) = (Arc::new(pool(net, &[1, 1])), net.at(7, 53));
        let mut rig = Rig::with(Settings { workers: 3, ..Settings::default() }, balancer(first.clone()));
        let ask = |rig: &mut Rig, port| {
            let backend = ends(&rig.pass(1, &Draft::udp(net.at(1, port), service))?).1;
            assert_eq!(ends(&rig.pass(2, &Draft::udp(backend, net.at(1, port)))?).0, service);
            Ok(backend)
        };
        let old = |rig: &mut Rig| (5000..5020).map(|port| ask(rig, port).unwrap()).collect::<Vec<_>>();
        let backends = old(&mut rig);
        assert!(backends.contains(&net.at(20, 8080)) && backends.contains(&net.at(21, 8080)));

        first.backends.iter().for_each(|backend| backend.set_healthy(false));
        assert_eq!((old(&mut rig), ask(&mut rig, 6000)), (backends.clone(), Err("no_backend")));
        rig.reload(balancer(pool(net, &[0])));
        assert_eq!((old(&mut rig), ask(&mut rig, 6000)), (backends.clone(), Err("no_backend")));
        rig.reload(balancer(pool(net, &[0, 0, 1])));
        assert_eq!((old(&mut rig), ask(&mut rig, 6000)), (backends, Ok(net.at(22, 8080))));
    }
}

#[test]
fn a_backend_is_busy_until_its_connections_close() {
    let (mut rig, client, backend) = (Rig::new(balancer(pool(V4, &[1]))), V4.at(1, 5000), V4.at(20, 8080));
    let busy = |rig: &Rig| rig.workers[0].pipeline().pools().backend_of(&rig.connections()[0]);
    rig.pass(1, &Draft::tcp(client, V4.at(7, 80)).seq(1000)).unwrap();
    rig.pass(2, &Draft::tcp(backend, client).flags(SYN | ACK).seq(5000).ack(1001)).unwrap();
    assert_eq!(busy(&rig), Some(backend));
    rig.pass(1, &Draft::tcp(client, V4.at(7, 80)).flags(RST).seq(1001)).unwrap();
    assert_eq!(busy(&rig), None);
}

#[test]
fn one_client_port_never_reaches_a_backend_twice() {
    let mut rig = Rig::new(balancer(Pool { persistent: true, ..pool(V4, &[1, 1]) }));
    let [first, second, third] =
        [7, 8, 9].map(|host| rig.pass(1, &Draft::udp(V4.at(1, 5000), V4.at(host, 53))).map(|frame| ends(&frame).1));
    assert!(first.unwrap() != second.unwrap() && third == Err("tuple_in_use"));
}

/// With the index wiped, only a packet that does not search it can find its connection.
#[test]
fn a_packet_from_its_lane_does_not_search_the_index() {
    let [client, service, backend] = ["10.0.0.9:2000", "10.0.0.100:53", "10.0.1.1:53"].map(|at| at.parse().unwrap());
    let pool = Arc::new(Pool { backends: vec![Backend::new(backend, 1)], ..Pool::default() });
    let actions = [commit(Some(Nat::Balance(pool.clone()))), Action::Output(port::IN_PORT)];
    let mut rig = Rig::new(vec![rule(0, 0, all(), actions)]);
    let passes = |rig: &mut Rig, queue, from, to| {
        rig.workers[0].expect_from(1, queue);
        rig.ports(1, &Draft::udp(from, to)) == [1]
    };
    rig.workers[0].set_lanes(1, &[1, 2]);
    assert!(passes(&mut rig, 0, client, service) && passes(&mut rig, 0, backend, client));
    assert!((0..20).all(|_| passes(&mut rig, 0, client, service)));
    assert!(matches!(rig.workers[0].plan_steering(1, 1).insert[..], [balance::Steer { queue: 1, .. }]));

    pool.backends[0].set_healthy(false);
    rig.workers[0].forget_index();
    assert_eq!([0, 1, 2].map(|queue| passes(&mut rig, queue, client, service)), [false, true, false]);
}
