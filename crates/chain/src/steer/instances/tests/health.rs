use super::*;

const SILENT: What = What::Died(Cause::Silence);

#[test]
fn connections_spread_and_only_those_of_a_dead_instance_move() {
    let mut bench = Bench::new(setup(function(3, 0)), Model::Wire);
    let before = bench.open(900);
    assert!(bench.each(|one| one.connections).iter().all(|count| (250..350).contains(count)));
    let victim = bench.instances.at_port(2).map(|(seat, _)| seat.id);
    bench.instances.set_link(3, false, bench.now);
    let mut after = before.clone();
    bench.touch(&mut after);
    assert!(before.iter().zip(&after).all(|(old, new)| (old == new) == (*old != victim)));
    assert_eq!(bench.each(|one| one.connections)[1], 0);

    bench.instances.set_link(3, true, bench.now);
    assert_eq!(bench.happened(), [What::Died(Cause::Link)], "it must first pass a probe");
    bench.run(0.2, 0);
    assert_eq!(bench.happened(), [What::Revived]);
    let moved = after.clone();
    bench.touch(&mut after);
    assert_eq!(after, moved);
}

#[test]
fn denied_packets_never_open_a_firewall() {
    for model in [Model::Denies, Model::DeniesAllButArp, Model::Flooded, Model::Dead] {
        let mut bench = Bench::new(setup(function(1, 0)), model);
        assert_eq!(bench.each(|one| one.watched_by), [if model == Model::Dead { "link" } else { "probes" }]);
        assert_eq!((bench.run(10.0, 100), bench.happened()), (0, vec![]));
    }
}

#[test]
fn a_dead_function_fails_as_configured_and_comes_back() {
    for (on_failure, route, state) in [(Failure::Open, Route::Bypass, "open"), (Failure::Closed, Route::Drop, "closed")]
    {
        let mut bench = Bench::new(setup(Function { on_failure, ..function(1, 0) }), Model::Denies);
        bench.models[0] = Model::Dead;
        assert_eq!(bench.run(1.0, 100), 0);
        bench.run(0.5, 100);
        assert_eq!((bench.happened(), bench.instances.report()[0].state), (vec![SILENT], state));
        assert_eq!(bench.send(&mut None, 0, &packet()), route);
        bench.models[0] = Model::Denies;
        bench.run(1.0, 0);
        assert_eq!(bench.happened(), [What::Revived]);
        assert!(matches!(bench.send(&mut None, 0, &packet()), Route::To(_)));
    }
}

#[test]
fn silence_counts_for_a_function_that_never_drops_and_trials_revive_it() {
    let mut bench = Bench::new(setup(Function { profile: Profile::default(), ..function(1, 0) }), Model::PassesOnlyIp);
    bench.run(5.0, 0);
    assert_eq!((bench.happened(), bench.each(|one| one.watched_by)), (vec![], vec!["silence"]));
    bench.models[0] = Model::Dead;
    for _ in 0..15 {
        bench.run(0.1, 100);
        let chatter = discovery::probe(ROUTER, "fe80::1".parse().unwrap());
        bench.instances.hear(1, &chatter, bench.now);
    }
    assert_eq!(bench.happened(), [SILENT]);
    assert!(bench.instances.hear(1, &packet(), bench.now), "a trial's copy must go no further");
    assert!(bench.instances.hear(1, &packet(), bench.now));
    bench.run(2.0, 100);
    assert_eq!(bench.happened(), [What::Revived, SILENT]);
    bench.models[0] = Model::PassesOnlyIp;
    bench.run(1.0, 100);
    assert_eq!(bench.happened(), [What::Revived]);
}

#[test]
fn new_rules_that_block_the_probes_end_the_trust_in_them() {
    for rate in [100, 0] {
        let mut bench = Bench::new(setup(function(1, 0)), Model::Wire);
        bench.models[0] = Model::PassesOnlyIp;
        bench.run(8.0, rate);
        bench.run(1.0, 100);
        bench.run(5.0, 0);
        assert_eq!(bench.happened(), if rate == 0 { vec![SILENT, What::Revived] } else { vec![] });
        assert_eq!(bench.each(|one| one.watched_by), ["link"]);
    }
}

#[test]
fn a_router_is_asked_for_the_address_that_it_has_shown() {
    let own = Ipv4Addr::new(169, 254, 0, 1);
    let v4 = build::arp(1, (ROUTER, own), ([0; 6], Ipv4Addr::new(169, 254, 0, 2)));
    let v6 = discovery::probe(ROUTER, "fe80::2".parse().unwrap());
    for (address, question) in [(own.into(), v4), (discovery::link_local(ROUTER).into(), v6)] {
        let body = Body::Outside(vec![Instance { macs: Some([ROUTER; 2]), ..instance(0, false) }]);
        let mut bench = Bench::new(setup(Function { body, ..function(1, 0) }), Model::Router(address));
        assert!(!bench.instances.hear(0, &question, bench.now), "its question is still to be answered");
        assert_eq!((bench.run(3.0, 100), bench.each(|one| one.watched_by)), (0, vec!["probes"]));
        bench.models[0] = Model::Dead;
        bench.run(2.0, 100);
        bench.models[0] = Model::Router(address);
        bench.run(1.0, 100);
        assert_eq!(bench.happened(), [SILENT, What::Revived]);
    }
}

#[test]
fn a_pause_of_the_switch_kills_nothing() {
    let mut bench = Bench::new(setup(function(1, 0)), Model::Wire);
    bench.models[0] = Model::Dead;
    for _ in 0..2 {
        bench.now += 60 * SECOND;
        bench.run(0.01, 100);
    }
    assert_eq!(bench.each(|one| one.health), ["alive"]);
}

#[test]
fn an_instance_that_was_never_started_gets_nothing() {
    let mut bench = Bench::new(setup(function(2, 0)), Model::Dead);
    bench.models[1] = Model::Wire;
    bench.run(1.5, 0);
    bench.open(50);
    assert_eq!(bench.each(|one| one.connections), [0, 50]);
}
