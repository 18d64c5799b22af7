//! What `servers`, `functions` and `chains` are read as.

use std::collections::BTreeSet;

use weir_chain::{Body, Catalog, Failure, Field, Fields, Function, Instance, Profile, Scaling, kinds};
use weir_policy::{Axis, Ranges};

use super::{read, refusals};

/// Without its version.
const FILE: &str = include_str!("chains.yaml");

fn function<'a>(catalog: &'a Catalog, name: &str) -> &'a Function {
    catalog.functions.iter().find(|function| &*function.name == name).unwrap()
}

fn profile(keys: &str) -> Profile {
    read(&format!("functions: {{ f: {{ {keys} }} }}")).catalog.functions[0].profile.clone()
}

#[test]
fn every_key_arrives_in_the_catalog() {
    let policy = read(FILE);
    let (catalog, address) = (&*policy.catalog, |text: &str| Axis::address(text.parse().unwrap()));
    let [east, west, north] = &catalog.servers[..] else { panic!() };
    assert_eq!((east.address, east.cpus, east.memory), (Some([192, 0, 2, 1].into()), Some(8.0), Some(16 << 30)));
    assert_eq!([&west.delays, &north.delays], [&[200_000, 0, 100_000], &[100_000, 100_000, 0]]);

    let [fw, nat, mon, ids] = ["fw", "nat", "mon", "ids"].map(|name| function(catalog, name));
    assert_eq!(fw.profile, Profile { stateful: true, ..kinds::profile("firewall").unwrap() });
    assert_eq!((fw.on_failure, fw.timeout, nat.on_failure), (Failure::Open, Some(20_000_000), Failure::Closed));
    let (interfaces, macs) = (["n0", "n1"].map(String::from), Some([[2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]]));
    assert_eq!(nat.instances(), [Instance { interfaces, macs, server: Some(0), ..Instance::default() }]);
    assert_eq!(nat.addresses, Ranges::one(address("198.51.100.1")));
    let Profile { reads, delay, rate, scope, .. } = &mon.profile;
    assert_eq!((reads.names(), *delay, *rate), (vec!["l4", "ip.src"], 2500, Some(5e5)));
    assert_eq!((&scope.src, &scope.dst), (&Some((address("10.1.0.0")..=address("10.1.255.255")).into()), &None));
    assert_eq!(scope.service, Some(Ranges::one(Axis::service(6, 80))));
    assert_eq!((ids.cpus, ids.memory, &ids.servers[..]), (0.5, 512 << 20, &[1][..]));
    let [active, spare] = ids.instances() else { panic!() };
    assert_eq!(
        (active.cgroup.as_deref(), active.standby, spare.standby),
        (Some("system.slice/ids.service"), false, true)
    );
    let hook = ["/usr/local/bin/more", "--ids"].map(String::from).into();
    assert_eq!(ids.scaling, Some(Scaling { above: 0.9, below: 0.3, hold: 5_000_000_000, hook }));

    let [big, web] = &catalog.chains[..] else { panic!() };
    assert!(catalog.functions_of(big).map(|one| &*one.name).eq(["fw", "ips", "nat", "mon", "rates", "ids"]));
    assert_eq!((big.overhead, big.rate, big.wait), (Some(5000), Some(1e6), Some(50_000)));
    assert_eq!((big.enters, big.leaves, big.stays_sequential), (Some(0), Some(1), true));
    assert_eq!((policy.chain_of(&policy.rules[0]), web.is_used, big.is_used), (Some(web), true, false));
    assert!(
        !web.follows_nat
            && read(&format!("{FILE}nat: [{{ from: staff, source: 192.0.2.9 }}]")).catalog.chains[1].follows_nat
    );
}

#[test]
fn a_function_that_is_not_described_may_do_anything() {
    let worst = Profile {
        reads: Fields::ALL,
        writes: Fields::ALL,
        drops: true,
        stateful: true,
        opaque: true,
        ..Profile::default()
    };
    assert_eq!(profile("ports: [a, b]"), worst);
    assert_eq!(profile("writes: [], drops: false"), Profile { writes: Fields::NONE, drops: false, ..worst });
    assert_eq!(profile("reads: []"), Profile::default());
    assert_eq!(profile("reads: IP.src"), Profile { reads: Field::IpSrc.into(), ..Profile::default() });
}

#[test]
fn a_built_in_function_has_the_profile_that_its_actions_declare() {
    let of = |mode: &str, actions: &str| {
        let policy = read(&format!("mode: {mode}\ninspect: {{ p: {{ {actions} }} }}\nchains: {{ c: p }}"));
        let Profile { reads, writes, drops, stateful, .. } = policy.catalog.functions[0].profile;
        assert!(writes.is_empty() && stateful && reads & Fields::TUPLE == Fields::TUPLE);
        (reads.has(Field::L4Flags), drops)
    };
    assert_eq!(of("enforce", "dos: { pps: 9 }"), (false, false));
    assert_eq!(of("enforce", "dos: { pps: 9, by: src, policy: discard }"), (false, true));
    assert_eq!(of("enforce", "dos: { pps: 9 }, session: { invalid: 9, time: 1s }"), (true, false));
    assert_eq!(of("enforce", "signatures: a.rules"), (true, true));
    assert_eq!(of("enforce", "signatures: { rules: a.rules, policy: alert }"), (true, false));
    assert_eq!(of("audit", "signatures: a.rules"), (true, false));
}

#[test]
fn units_have_several_spellings() {
    for (written, nanos) in [("0", 0), ("10us", 10_000), ("10 µs", 10_000), ("0.01MS", 10_000), ("1m", 60_000_000_000)]
    {
        assert_eq!(profile(&format!("delay: {written}")).delay, nanos, "{written}");
    }
    for written in ["1500000", "1500kpps", "1.5 Mpps", "1.5M"] {
        assert_eq!(profile(&format!("rate: {written}")).rate, Some(1.5e6), "{written}");
    }
    for written in ["1GB", "1 GiB", "1024m", "1g"] {
        assert_eq!(
            read(&format!("servers: {{ s: {{ memory: {written} }} }}")).catalog.servers[0].memory,
            Some(1 << 30)
        );
    }
}

#[test]
fn ids_and_ports_go_by_names_and_never_collide() {
    let numbers = |names: &mut dyn Iterator<Item = usize>| {
        let (profiles, chains): (String, String) = names
            .map(|n| {
                (
                    if n < 250 { format!("  p{n}: {{ dos: {{ pps: 1 }} }}\n") } else { String::new() },
                    format!("  c{}: p{}\n", n * n, n % 250),
                )
            })
            .unzip();
        let catalog = read(&format!("inspect:\n{profiles}chains:\n{chains}")).catalog;
        let ports = |one: &Function| {
            if let Body::BuiltIn { ports } = one.body { (one.name.clone(), ports[0]) } else { panic!() }
        };
        let ids = catalog.chains.iter().map(|chain| (chain.name.clone(), u32::from(chain.id)));
        ids.chain(catalog.functions.iter().map(ports)).collect::<BTreeSet<_>>()
    };
    let all = numbers(&mut (0..1024));
    assert_eq!(all.iter().map(|(_, number)| number).collect::<BTreeSet<_>>().len(), 1024 + 250);
    assert_eq!(all, numbers(&mut (0..1024).rev()));
    assert!(numbers(&mut (0..8)).is_subset(&numbers(&mut (0..16))));
}

#[test]
fn chains_are_bounded() {
    let entries = |count, entry: &dyn Fn(usize) -> String| (0..count).map(entry).collect::<Vec<_>>().join(", ");
    let (names, functions) = (entries(33, &|n| format!("f{n}")), |count| entries(count, &|n| format!("f{n}: {{}}")));
    let instances = entries(65, &|n| format!("{{ ports: [a{n}, b{n}] }}"));
    let nested = |count| entries(count, &|n| format!("c{n}: c{}", n + 1));
    for (file, words) in [
        (format!("functions: {{ {} }}", functions(257)), "more than 256 functions"),
        (format!("servers: {{ {} }}", functions(65)), "more than 64 servers"),
        (format!("chains: {{ {} }}", nested(1025)), "more than 1024 chains"),
        (format!("functions: {{ c99: }}\nchains: {{ {} }}", nested(99)), "more than 16 deep"),
        (format!("functions: {{ {} }}\nchains: {{ c: [{names}] }}", functions(33)), "at most 32 functions"),
        (format!("functions: {{ f: {{ instances: [{instances}] }} }}"), "at most 64 instances"),
    ] {
        let errors = refusals(&file);
        assert!(errors[0].message.contains(words), "{}", errors[0]);
    }
}

#[test]
fn only_the_chains_of_rules_must_be_able_to_run() {
    let refusal = |file: &str| read(file).ensure_runnable().err().map(|error| error.to_string());
    assert_eq!(refusal(FILE), None);
    let unfit = refusal(&FILE.replace("chain: web", "chain: big")).unwrap();
    assert!(unfit.contains("p.yaml:11") && unfit.contains("`mon` has no `ports`, so the chain `big`"), "{unfit}");
    assert!(refusal(&FILE.replace("address: 192.0.2.1, ", "")).unwrap().contains("`east` has no `address`"));
}

#[test]
fn a_fabric_runs_only_functions_that_copies_are_enough_for() {
    let file = |function: &str| {
        format!(
            "fabric: {{ switches: {{ s1: {{ dpid: 1 }}, s2: {{ dpid: 2 }} }} }}\nports: {{ all: {{ interface: \"p*\" }} }}\n\
             functions: {{ f: {{ {function} }} }}\nchains: {{ c: [f] }}\nrules: [{{ chain: c, action: allow }}]"
        )
    };
    let each =
        "kind: ids, on_failure: open, instances: [{ switch: s1, ports: [pa, pb] }, { switch: s2, ports: [pa, pc] }]";
    let policy = read(&file(each));
    assert_eq!([(1, "pb"), (2, "pb")].map(|(dpid, name)| policy.entry_at(dpid, name).is_some()), [false, true]);
    for (function, fault) in [
        ("kind: marker, switch: s1, ports: [a, b]", "`f` may change packets"),
        ("kind: ips, switch: s1, ports: [a, b]", "`f` may drop packets"),
        ("kind: ids, ports: [a, b]", "`f` has no `switch`"),
        ("kind: ids, switch: s1, ports: [a, b]", "`f` would fail closed"),
        ("kind: ids, switch: \"s*\", ports: [a, b]", "one switch"),
        (&each.replace("s2, ports: [pa", "s1, ports: [pd"), "`f` would be balanced"),
    ] {
        let errors = refusals(&file(function));
        assert!(errors.len() == 1 && errors[0].message.contains(fault), "{errors:?}");
    }
}
