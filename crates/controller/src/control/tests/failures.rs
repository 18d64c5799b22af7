//! The preorders under failures of every kind, held against a search for the shortest paths.

use proptest::prelude::*;

use super::model::{Links, Model, State, rooted_graphs};

/// Of 1 switch, 2, and so on: sequence A126100 of the OEIS.
const ROOTED_GRAPHS: [usize; 7] = [1, 1, 3, 11, 58, 407, 4306];

fn most_switches() -> usize {
    std::env::var("WEIR_CONTROL_SWITCHES").map_or(5, |number| number.parse().unwrap())
}

/// In a Gray code, so that each set differs from the last by one failure or one recovery.
#[test]
fn every_set_of_failed_links_in_every_small_graph_leaves_the_shortest_routes() {
    for switches in 2..=most_switches() {
        let graphs = rooted_graphs(switches);
        assert_eq!(graphs.len(), ROOTED_GRAPHS[switches - 1]);
        for links in graphs {
            let mut model = Model::new(switches, &links, &[0]);
            // No message has arrived yet.
            model.assert_shortest();
            for step in 1..1usize << links.len() {
                let link = step.trailing_zeros() as usize;
                model.set(link, if (step ^ step >> 1) >> link & 1 == 1 { State::Down } else { State::Up });
                model.drain(|_| ());
                model.assert_shortest();
            }
        }
    }
}

#[test]
fn every_set_may_fail_at_once_even_in_silence_and_recover_with_no_loop_at_any_moment() {
    for switches in 2..most_switches() {
        for links in rooted_graphs(switches) {
            let mut whole = Model::new(switches, &links, &[0]);
            whole.drain(|_| ());
            for (set, failure) in
                (1..1 << links.len()).flat_map(|set| [(set, State::Down), (set, State::Silent([true; 2]))])
            {
                let mut model = whole.clone();
                (0..links.len()).filter(|link| set >> link & 1 == 1).for_each(|link| model.set(link, failure));
                model.drain(Model::assert_no_loop);
                if failure != State::Down {
                    model.rest(Model::assert_no_loop);
                }
                model.assert_shortest();
                (0..links.len()).for_each(|link| model.set(link, State::Up));
                model.pass_hello();
                model.drain(Model::assert_no_loop);
                model.assert_shortest();
            }
        }
    }
}

/// A distance vector would count to its infinity here.
#[test]
fn a_destination_that_dies_costs_few_messages() {
    let links = Vec::from_iter((0..20).flat_map(|leaf| (20..24).map(move |spine| [leaf, spine])));
    let mut model = Model::new(24, &links, &[0]);
    model.drain(|_| ());
    model.set_around(0, State::Down);
    let messages = model.drain(|_| ());
    model.assert_shortest();
    assert!(messages <= 3 * 2 * links.len(), "{messages}");
}

#[derive(Clone, Debug)]
enum Step {
    Link(usize, State),
    Switch(usize, State),
    Restart(usize),
    Deliver(usize),
    Lose(usize),
    Repeat(usize),
    Hello,
}

fn step() -> impl Strategy<Value = Step> {
    let state = || {
        let silent = (0..3usize).prop_map(|how| State::Silent([[true, true], [true, false], [false, true]][how]));
        prop_oneof![2 => Just(State::Up), 2 => Just(State::Down), 1 => silent]
    };
    let any = || 0..1000usize;
    prop_oneof![
        6 => (any(), state()).prop_map(|(link, state)| Step::Link(link, state)),
        1 => (any(), state()).prop_map(|(switch, state)| Step::Switch(switch, state)),
        1 => any().prop_map(Step::Restart),
        60 => any().prop_map(Step::Deliver),
        8 => any().prop_map(Step::Lose),
        3 => any().prop_map(Step::Repeat),
        1 => Just(Step::Hello),
    ]
}

/// Parallel links too, and not always connected.
fn graph() -> impl Strategy<Value = (usize, Links)> {
    (3..8usize).prop_flat_map(|switches| {
        let link = (0..switches, 1..switches).prop_map(move |(one, step)| [one, (one + step) % switches]);
        (Just(switches), prop::collection::vec(link, switches..2 * switches))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24 << (4 * most_switches().saturating_sub(5)), ..Default::default() })]

    #[test]
    fn any_order_of_failures_and_messages_ends_in_the_shortest_routes(
        (switches, links) in graph(),
        steps in prop::collection::vec(step(), 0..300),
        has_restarts: bool,
    ) {
        let mut model = Model::new(switches, &links, &[0, 1]);
        // A switch that has forgotten its best position may close a loop, until its neighbours have heard from it.
        let check = |model: &Model| if !has_restarts { model.assert_no_loop() };
        for step in steps {
            let waiting = model.in_flight.len().max(1);
            match step {
                Step::Link(link, state) => model.set(link % links.len(), state),
                Step::Switch(switch, state) => model.set_around(switch % switches, state),
                Step::Restart(switch) if has_restarts => model.restart(switch % switches),
                Step::Restart(_) | Step::Hello => model.pass_hello(),
                Step::Deliver(nth) => model.deliver(nth % waiting),
                Step::Lose(nth) => drop(model.in_flight.remove(nth % waiting)),
                Step::Repeat(nth) => model.in_flight.extend(model.in_flight.get(nth % waiting).cloned()),
            }
            check(&model);
        }
        model.rest(check);
        model.assert_no_loop();
        model.assert_shortest();
    }
}
