use fastrand::Rng;

use super::search::Layout;
use super::*;
use crate::{Body, Chain, Function, Instance, Profile, Server};

const GB: u64 = 1 << 30;

/// On a line, 100 µs apart.
fn servers(cpus: &[f64]) -> Vec<Server> {
    let server = |(at, &own): (usize, &f64)| Server {
        name: format!("s{at}").into(),
        cpus: Some(own),
        delays: (0..cpus.len()).map(|other| other.abs_diff(at) as u64 * 100_000).collect(),
        ..Server::default()
    };
    cpus.iter().enumerate().map(server).collect()
}

/// One chain through all functions, which are named f0, f1 and so on.
fn catalog(cpus: &[f64], room: &[f64]) -> Catalog {
    let function = |(at, &cpus)| Function { name: format!("f{at}").into(), cpus, ..Function::default() };
    let chain = Chain { functions: (0..cpus.len()).collect(), rate: Some(1e6), ..Chain::default() };
    Catalog { functions: cpus.iter().enumerate().map(function).collect(), chains: vec![chain], servers: servers(room) }
}

fn in_sequence(catalog: &Catalog) -> Result<Placement, Refusal> {
    let graphs: Vec<_> = catalog.chains.iter().map(|chain| Graph::sequence(chain.functions.len())).collect();
    place(catalog, &graphs, &size(catalog)?).map(Option::unwrap)
}

fn homes(placement: &Placement) -> Vec<usize> {
    placement.instances.iter().map(|instance| instance.server).collect()
}

#[test]
fn waits_are_those_of_the_textbook_formula() {
    for (offered, count) in [(0.5f64, 1), (1.5, 2), (2.0, 3), (10.0, 11), (80.0, 100)] {
        let term = |n: usize| (1..=n).fold(1.0, |term, k| term * offered / k as f64);
        let busy = offered / count as f64;
        let waiting = term(count) / ((1.0 - busy) * (0..count).map(term).sum::<f64>() + term(count));
        let wanted = 1e9 * waiting / (1.0 - busy) / (count as f64 * 1000.0);
        let got = Queue { arrivals: offered * 1000.0, service: 1000.0 }.wait(count).unwrap();
        assert!((got / wanted - 1.0).abs() < 1e-9, "{offered} on {count}: {got}, not {wanted}");
    }
    assert_eq!(Queue { arrivals: 2000.0, service: 1000.0 }.wait(2), None);
}

#[test]
fn large_counts_approach_the_limit_of_halfin_and_whitt() {
    // With a + √a instances, the chance of waiting tends to 1 / (1 + Φ(1) / φ(1)).
    let wait = Queue { arrivals: 90_000.0, service: 1.0 }.wait(90_300).unwrap();
    let waiting = wait / 1e9 * 300.0;
    assert!((waiting - 0.2234).abs() < 0.002, "{waiting}");
}

#[test]
fn counts_are_rounded_up_and_then_raised_for_the_wait() {
    let count = |arrivals, service, wait| Queue { arrivals, service }.instances(wait, 100);
    assert_eq!([count(1.1e6, 5e5, None), count(1e6, 5e5, None), count(1.0, 5e5, None)], [Some(3), Some(2), Some(1)]);
    assert_eq!(count(2.1, 0.7, None), Some(3));
    // Three wait 889 ns, four 87 ns.
    assert_eq!([900, 800, 80].map(|wait| count(1e6, 5e5, Some(wait))), [Some(3), Some(4), Some(5)]);
    assert_eq!([count(1e6, 1.0, None), count(1e6, 1.0, Some(1))], [None, None]);
}

#[test]
fn chains_that_share_a_function_add_up() {
    let mut catalog = catalog(&[1.0, 1.0], &[]);
    catalog.functions.iter_mut().for_each(|function| function.profile.rate = Some(4e5));
    catalog.chains.push(Chain { functions: vec![1], rate: Some(7e5), ..Chain::default() });
    assert_eq!(size(&catalog).unwrap().iter().map(|size| size.needed).collect::<Vec<_>>(), [3, 5]);
    catalog.functions[0].profile.rate = Some(1.0);
    assert_eq!(size(&catalog).unwrap_err().to_string(), "function f0 would need more than 100000 instances");
}

#[test]
fn a_chain_follows_its_packets_from_entry_to_exit() {
    let mut catalog = catalog(&[1.0; 3], &[1.0; 3]);
    (catalog.chains[0].enters, catalog.chains[0].leaves) = (Some(2), Some(0));
    let placement = in_sequence(&catalog).unwrap();
    assert_eq!(homes(&placement), [2, 1, 0]);
    assert_eq!((placement.in_flight, placement.journeys[0].doubles_back), (200.0, None));
}

#[test]
fn named_servers_are_kept_and_standbys_take_up_room() {
    let mut catalog = catalog(&[1.0, 1.0], &[2.0, 2.0, 2.0]);
    let on_last = |standby| Instance { server: Some(2), standby, ..Instance::default() };
    catalog.functions[0].body = Body::Outside(vec![on_last(true), on_last(false)]);
    let placement = in_sequence(&catalog).unwrap();
    assert_eq!(homes(&placement), [2, 2, 1]);
    assert_eq!(placement.instances.iter().map(|one| one.is_active).collect::<Vec<_>>(), [false, true, true]);
}

#[test]
fn a_built_in_function_costs_no_room_and_no_detour() {
    let mut catalog = catalog(&[1.0; 3], &[1.0, 0.0, 1.0, 1.0]);
    catalog.functions[0].servers = vec![2];
    catalog.functions[1].body = Body::BuiltIn { ports: [1, 2] };
    assert_eq!(homes(&in_sequence(&catalog).unwrap()), [2, 3]);
}

#[test]
fn mirrors_are_behind_the_predecessor_and_merges_before_the_successor() {
    let mut catalog = catalog(&[1.0; 4], &[2.0, 2.0]);
    for (function, server) in catalog.functions.iter_mut().zip([0, 0, 1, 1]) {
        function.servers = vec![server];
    }
    (catalog.chains[0].enters, catalog.chains[0].leaves) = (Some(0), Some(1));
    let journey = |catalog: &Catalog| {
        let graph = Graph { after: vec![0, 0, 0, 0b111] };
        place(catalog, &[graph], &size(catalog).unwrap()).unwrap().unwrap().journeys.remove(0)
    };
    let (forward, branches) = (journey(&catalog), [0, 1, 2].map(Stop::Function).to_vec());
    assert_eq!(forward.mirrors, [Junction { stop: Stop::Entry, branches: branches.clone(), servers: vec![0] }]);
    assert_eq!(forward.merges, [Junction { stop: Stop::Function(3), branches, servers: vec![1] }]);
    assert_eq!(forward.doubles_back, None);

    catalog.chains[0].leaves = Some(0);
    let stops = [Stop::Entry, Stop::Function(2), Stop::Exit];
    assert_eq!(journey(&catalog).doubles_back, Some(Return { stops, home: 0, away: 1, is_certain: true }));
}

#[test]
fn what_cannot_fit_is_refused_with_its_cause() {
    let refusal = |catalog: &Catalog| in_sequence(catalog).unwrap_err().to_string();
    assert_eq!(
        refusal(&catalog(&[2.0, 2.5], &[2.0, 2.0])),
        "not enough CPU for f0, f1: 4.5 CPUs needed on s0, s1, where there is room for 4 CPUs (0.5 CPUs short)"
    );
    assert_eq!(
        refusal(&catalog(&[2.0; 3], &[3.0, 3.5])),
        "not enough CPU for f2: an instance needs 2 CPUs, and the most left is 1.5 CPUs on s1 (0.5 CPUs short)"
    );
    let mut pinned = catalog(&[1.0, 1.0], &[8.0, 8.0]);
    pinned.servers[1].memory = Some(4 * GB);
    (pinned.functions[1].memory, pinned.functions[1].servers) = (3 * GB, vec![1]);
    pinned.functions[1].profile.rate = Some(5e5);
    assert_eq!(
        refusal(&pinned),
        "not enough memory for f1: 6 GB needed on s1, where there is room for 4 GB (2 GB short)"
    );
    pinned.functions[1].profile.rate = Some(100.0);
    assert!(refusal(&pinned).starts_with("10001 instances are too many"));
    assert!(in_sequence(&catalog(&[0.1; 10], &[1.0])).is_ok());
}

fn random_case(random: &mut Rng) -> (Catalog, Vec<Graph>) {
    let (count, functions) = (random.usize(2..=3), random.usize(3..=5));
    let mut servers = servers(&(0..count).map(|_| f64::from(random.u8(2..=6))).collect::<Vec<_>>());
    for at in 0..count {
        servers[at].memory = random.bool().then(|| random.u64(2..8) * GB);
        for other in 0..at {
            let delay = random.u64(1..20) * 10_000;
            (servers[at].delays[other], servers[other].delays[at]) = (delay, delay);
        }
    }
    let function = |at| Function {
        cpus: f64::from(random.u8(1..=2)),
        memory: random.u64(..3) * GB,
        servers: if random.u8(..5) == 0 { vec![random.usize(..count)] } else { Vec::new() },
        profile: Profile { rate: (at < 2).then_some(6e5), ..Profile::default() },
        ..Function::default()
    };
    let mut catalog = Catalog { functions: (0..functions).map(function).collect(), servers, chains: Vec::new() };
    let mut graphs = Vec::new();
    for _ in 0..2 {
        let mut members: Vec<_> = (0..functions).collect();
        random.shuffle(&mut members);
        members.truncate(random.usize(2..=functions));
        graphs.push(Graph { after: (0..members.len()).map(|at| 1 << random.usize(..=at) >> 1).collect() });
        let [enters, leaves] = [(); 2].map(|()| random.bool().then(|| random.usize(..count)));
        let rate = Some(f64::from(random.u8(1..=6)) * 1e5);
        catalog.chains.push(Chain { functions: members, rate, enters, leaves, ..Chain::default() });
    }
    (catalog, graphs)
}

/// Tries every server for every instance, and prices each way by the journeys, which the search does not use.
fn brute_force(catalog: &Catalog, graphs: &[Graph], sizes: &[Size]) -> Option<f64> {
    let functions: Vec<_> = sizes.iter().flat_map(|size| vec![size.function; size.active]).collect();
    let count = catalog.servers.len();
    let price = |code: usize| {
        let placed = |(at, &function)| Placed {
            function,
            server: code / count.pow(at as u32) % count,
            declared: None,
            is_active: true,
        };
        let instances: Vec<_> = functions.iter().enumerate().map(placed).collect();
        let fits = catalog.servers.iter().enumerate().all(|(at, server)| {
            let own = || instances.iter().filter(|one| one.server == at).map(|one| &catalog.functions[one.function]);
            own().all(|function| function.servers.is_empty() || function.servers.contains(&at))
                && own().map(|function| function.cpus).sum::<f64>() <= server.cpus.unwrap()
                && own().map(|function| function.memory).sum::<u64>() <= server.memory.unwrap_or(u64::MAX)
        });
        let cost =
            |(at, graph)| Journey::new(catalog, at, graph, &instances).travel * catalog.chains[at].rate.unwrap() / 1e9;
        fits.then(|| graphs.iter().enumerate().map(cost).sum::<f64>())
    };
    (0..count.pow(functions.len() as u32)).filter_map(price).min_by(f64::total_cmp)
}

#[test]
fn small_cases_are_placed_as_well_as_by_brute_force() {
    let (mut refused, mut improved) = (0, 0);
    for seed in 0..60 {
        let (catalog, graphs) = random_case(&mut Rng::with_seed(seed));
        let sizes = size(&catalog).unwrap();
        let found = place(&catalog, &graphs, &sizes).ok().flatten().map(|placement| placement.in_flight);
        let least = brute_force(&catalog, &graphs, &sizes);
        assert_eq!(found.is_some(), least.is_some(), "seed {seed}");
        let Some((found, least)) = found.zip(least) else {
            refused += 1;
            continue;
        };
        assert!((found - least).abs() < 1e-6, "seed {seed}: {found}, and {least} is possible");
        let problem = Problem::new(&catalog, &graphs, &sizes).unwrap();
        improved += usize::from(Layout::greedy(&problem).is_none_or(|greedy| greedy.cost / 1e9 > least + 1e-6));
    }
    assert!(refused >= 5 && improved >= 5, "the cases are too easy: {refused} refused, {improved} beat the greedy");
}
