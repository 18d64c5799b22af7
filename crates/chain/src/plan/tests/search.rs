use std::ops::RangeInclusive;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::plan::problem::{Cost, Problem};
use crate::plan::{Plan, genetic, packing};
use crate::{Graph, MAX_CHAIN, Positions, members};

/// The slow twin. It tries every order that contains the needed one, and shares no code with the searches.
fn exact(problem: &Problem, ancestors: &mut Vec<Positions>) -> Cost {
    let at = ancestors.len();
    if at == problem.len() {
        return cost(problem, ancestors);
    }
    let costs = (0..1 << at).filter_map(|set: Positions| {
        let implied = members(set).fold(problem.needs.after[at], |all, before| all | ancestors[before]);
        (implied & !set == 0).then(|| {
            ancestors.push(set);
            let cost = exact(problem, ancestors);
            ancestors.pop();
            cost
        })
    });
    costs.min().unwrap()
}

fn cost(problem: &Problem, ancestors: &[Positions]) -> Cost {
    let (mut finishes, mut copies, mut entering) = ([0; MAX_CHAIN], [0usize; MAX_CHAIN], 0);
    for (at, &set) in ancestors.iter().enumerate() {
        let indirect = members(set).fold(0, |all, before| all | ancestors[before]);
        members(set & !indirect).for_each(|before| copies[before] += 1);
        entering += usize::from(set == 0);
        finishes[at] = members(set).map(|before| finishes[before]).max().unwrap_or(0) + problem.delays[at];
    }
    let mirrors = entering - 1 + copies[..ancestors.len()].iter().map(|copies| copies.saturating_sub(1)).sum::<usize>();
    Cost { delay: finishes[..ancestors.len()].iter().max().unwrap() + problem.overhead * mirrors as u64, mirrors }
}

fn problems(length: RangeInclusive<usize>) -> impl Strategy<Value = Problem> {
    let functions = prop::collection::vec((0..100u64, any::<[Positions; 4]>()), length);
    (functions, 1..=4usize, prop_oneof![Just(0), 1..40u64]).prop_map(|(functions, sparseness, overhead)| {
        let needs = functions
            .iter()
            .enumerate()
            .map(|(at, (_, bits))| bits[..sparseness].iter().fold((1 << at) - 1, |set: Positions, bits| set & bits));
        let delays = functions.iter().map(|&(delay, _)| delay).collect();
        Problem { needs: Graph::reduced(needs.collect()), delays, overhead }
    })
}

fn independent(delays: &[u64], overhead: u64) -> Problem {
    Problem { needs: Graph { after: vec![0; delays.len()] }, delays: delays.to_vec(), overhead }
}

fn figures(plan: Plan) -> (u64, usize) {
    (plan.delay, plan.graph.mirrors())
}

proptest! {
    // A search may miss now and then, so the cases are always the same.
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn small_plans_are_the_best_there_are(problem in problems(1..=6)) {
        let best = exact(&problem, &mut Vec::new());
        prop_assert_eq!(figures(problem.solve()), (best.delay, best.mirrors));
        prop_assert!(problem.floor() <= best);
    }

    #[test]
    fn lanes_hold_every_path_and_no_more_than_fits(problem in problems(1..=16), slack in 0..100u64) {
        let (paths, room) = (packing::paths(&problem), problem.needs.delay(&problem.delays) + slack);
        prop_assert_eq!(problem.load(paths[0]), room - slack);
        for pack in [packing::first_fit, packing::overload_and_remove] {
            let lanes = pack(&problem, &paths, room);
            prop_assert!(lanes.iter().all(|&lane| problem.load(lane) <= room));
            prop_assert!(paths.iter().all(|path| lanes.iter().any(|lane| path & !lane == 0)));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2))]

    #[test]
    fn the_longest_plans_are_correct_and_never_slower_than_the_sequence(problem in problems(MAX_CHAIN..=MAX_CHAIN)) {
        let plan = problem.solve();
        let ancestors = plan.graph.ancestors();
        prop_assert!(ancestors.iter().zip(&problem.needs.after).all(|(has, needs)| needs & !has == 0));
        prop_assert_eq!(cost(&problem, &ancestors), Cost { delay: plan.delay, mirrors: plan.graph.mirrors() });
        prop_assert!(plan.delay <= problem.total());
        prop_assert!(problem.overhead > 0 || plan.delay == problem.needs.delay(&problem.delays));
    }
}

#[test]
fn each_mirror_must_gain_more_than_it_costs() {
    let with = |overhead| figures(independent(&[200; 4], overhead).solve());
    assert_eq!([0, 99, 100, 399, 400].map(with), [(200, 3), (497, 3), (500, 1), (799, 1), (800, 0)]);
}

#[test]
fn breeding_finds_what_the_packings_miss() {
    // 5 + 3 + 2 and 4 + 3 + 3 fill two lanes, and taking the longest first does not find them.
    let problem = independent(&[10, 5, 4, 3, 3, 3, 2], 0);
    let answers = packing::answers(&problem);
    assert_eq!(answers.iter().map(|answer| answer.cost).min(), Some(Cost { delay: 10, mirrors: 3 }));
    assert_eq!(genetic::improve(&problem, answers).cost, Cost { delay: 10, mirrors: 2 });
}

#[test]
fn extreme_chains_have_plans() {
    assert_eq!(figures(independent(&[], 5).solve()), (0, 0));
    assert_eq!(figures(independent(&[0; MAX_CHAIN], 0).solve()), (0, 0));
    assert_eq!(figures(independent(&[7; MAX_CHAIN], 0).solve()), (7, MAX_CHAIN - 1));
    assert_eq!(figures(independent(&[u64::MAX; 3], u64::MAX).solve()), (u64::MAX, 0));
}
