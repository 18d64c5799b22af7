use super::*;

#[test]
fn load_brings_a_standby_in_and_its_connections_outlast_the_drain() {
    let mut bench = Bench::new(setup(scaled(1, 1, 0.3)), Model::Wire);
    let mut early = bench.open(40);
    bench.run(2.0, 1200);
    assert_eq!(bench.happened(), []);
    bench.run(2.5, 1200);
    assert_eq!(bench.happened(), [What::BroughtIn]);
    bench.touch(&mut early);
    assert_eq!(bench.each(|one| one.connections), [40, 0]);

    bench.run(1.5, 1000);
    let mut late = bench.open(40);
    let counts = bench.each(|one| one.connections);
    assert!(counts[1] > 10, "{counts:?}");
    bench.run(10.0, 0);
    assert_eq!(bench.happened(), [What::Draining]);
    bench.touch(&mut late);
    bench.open(10);
    assert_eq!(bench.each(|one| one.connections), [counts[0] + 10, counts[1]]);

    late.iter_mut().for_each(|held| bench.instances.hold(held, None));
    bench.run(0.1, 0);
    let drained = bench.changes.pop().unwrap();
    assert_eq!((drained.what, &drained.hook[..]), (What::Drained, &["more".to_owned()][..]));
    assert!(drained.environment().contains(&("WEIR_PORTS", "a1 b1".into())));
    assert_eq!(bench.each(|one| one.role), ["active", "standby"]);
}

#[test]
fn neither_bursts_nor_close_thresholds_make_it_flap() {
    let mut bench = Bench::new(setup(scaled(1, 2, 0.7)), Model::Wire);
    for _ in 0..3 {
        bench.run(0.5, 3000);
        bench.run(1.5, 0);
    }
    assert_eq!(bench.happened(), []);
    // Too much for one, and below the lower threshold of two.
    bench.run(12.0, 900);
    assert_eq!(bench.happened(), [What::BroughtIn]);
}

#[test]
fn with_no_standby_left_the_hook_is_called_and_what_it_adds_is_used() {
    let mut bench = Bench::new(setup(scaled(1, 0, 0.3)), Model::Wire);
    bench.run(6.0, 2000);
    let [change] = &bench.changes[..] else { unreachable!("{:?}", bench.changes) };
    assert_eq!((change.what, change.active, change.wanted, change.hook.len()), (What::Exhausted, 1, 3, 1));
    assert_eq!(change.to_string(), "function f has no standby left (1 active, 3 wanted, 2000 pps)");
    bench.instances.configure(&setup(scaled(1, 1, 0.3)), bench.now);
    assert_eq!(bench.happened(), [What::Exhausted, What::BroughtIn]);
}

#[test]
fn a_standby_stands_in_for_a_dead_instance() {
    let mut bench = Bench::new(setup(function(1, 1)), Model::Wire);
    bench.models[0] = Model::Dead;
    assert_eq!(bench.run(2.0, 100), 0);
    assert_eq!(bench.happened(), [What::Died(Cause::Silence), What::BroughtIn]);
    bench.models[0] = Model::Wire;
    bench.run(1.0, 100);
    assert_eq!(bench.happened(), [What::Revived, What::Draining, What::Drained]);
}

#[test]
fn a_reload_keeps_health_roles_and_connections() {
    let mut bench = Bench::new(setup(function(2, 1)), Model::Wire);
    bench.models[0] = Model::Dead;
    bench.run(2.5, 0);
    let mut connections = bench.open(30);
    let (before, held) = (bench.instances.report().remove(0), connections.clone());
    bench.happened();

    let mut reloaded = bench.setup.clone();
    Arc::make_mut(&mut reloaded.catalog).functions.insert(0, Function { name: "new".into(), ..Function::default() });
    reloaded.ports.values_mut().for_each(|port| *port += 100);
    bench.instances.configure(&reloaded, bench.now);
    for held in &mut connections {
        let route = bench.instances.route(1, held, 0);
        assert!(matches!(route, Route::To(Seat { site: Site::Here([102 | 104, _]), .. })));
    }
    assert_eq!((bench.instances.report().remove(1), connections, bench.happened()), (before, held, vec![]));
}
