use super::*;

/// The function's first instance is at the first server, and its standby at the second.
fn pair() -> [Bench; 2] {
    [0, 1].map(|here| {
        let instances = [0, 1].map(|at| Instance { server: Some(at), ..instance(at, at == 1) });
        let mut setup = setup(Function { body: Body::Outside(instances.into()), ..scaled(1, 1, 0.3) });
        let servers = ["east", "west"].map(|name| Server { name: name.into(), ..Server::default() });
        Arc::make_mut(&mut setup.catalog).servers = servers.into();
        (setup.here, setup.peers) = (Some(here), vec![Peer { server: 1 - here, ..Peer::default() }]);
        Bench::new(setup, Model::Wire)
    })
}

fn run(pair: &mut [Bench; 2], seconds: u64, rate: u64) {
    for _ in 0..seconds * 10 {
        for here in [0, 1] {
            pair[here].run(0.1, [rate, 0][here]);
            for news in std::mem::take(&mut pair[here].news) {
                let other = &mut pair[1 - here];
                other.instances.learn(here, &news, other.now);
            }
        }
    }
}

#[test]
fn one_server_scales_and_waits_for_the_connections_of_all() {
    let mut pair = pair();
    run(&mut pair, 4, 1000);
    assert_eq!(pair.each_mut().map(Bench::happened), [vec![What::BroughtIn], vec![]]);
    run(&mut pair, 1, 0);
    let [mut first, mut second] = pair.each_mut().map(|bench| bench.open(40));
    assert_eq!(first, second);
    assert!(pair[1].each(|one| one.connections)[1] > 10);

    run(&mut pair, 3, 0);
    first.iter_mut().for_each(|held| pair[0].instances.hold(held, None));
    run(&mut pair, 1, 0);
    assert_eq!(pair.each_mut().map(Bench::happened), [vec![What::Draining], vec![]]);
    second.iter_mut().for_each(|held| pair[1].instances.hold(held, None));
    run(&mut pair, 1, 0);
    assert_eq!(pair.each_mut().map(Bench::happened), [vec![What::Drained], vec![]]);
    assert_eq!(pair[1].each(|one| one.role), ["active", "standby"]);
}

#[test]
fn deaths_are_told_and_a_silent_server_is_replaced() {
    let mut pair = pair();
    pair[1].models[1] = Model::Dead;
    run(&mut pair, 3, 0);
    pair[1].models[1] = Model::Wire;
    run(&mut pair, 1, 0);
    assert_eq!(pair[0].happened(), [What::Died(Cause::Silence), What::Revived]);

    let west = &mut pair[1];
    west.happened();
    for junk in [&[][..], &[9; 20]] {
        west.run(2.0, 0);
        west.instances.learn(0, junk, west.now);
    }
    assert_eq!(west.happened(), [What::Died(Cause::Server), What::BroughtIn]);
    assert!(matches!(west.send(&mut None, 0, &packet()), Route::To(Seat { site: Site::Here(_), .. })));
}
