//! The flows that a leaf-spine network of real weir switches holds when its 10 hosts all reach each other through a chain
//! of security functions, as DPX §6.3 counts them.

use anyhow::{Result, ensure};
use serde_json::Value;
use weir_lab::traffic::wait_for_ping;
use weir_lab::{Host, Network, wait_until};

use crate::report::{Figure, Series, Target};
use crate::rig::Rig;

const HOSTS: u8 = 10;
const LEAVES: [&str; 2] = ["leaf1", "leaf2"];
const SPINES: [&str; 2] = ["spine1", "spine2"];
/// Each is a profile, with its key and its parameters.
const FUNCTIONS: [(&str, &str); 5] = [
    ("dos", "{ mbps: 1000 }"),
    ("vscan", "{ ports: 100, time: 5s, by: src }"),
    ("hscan", "{ hosts: 100, time: 5s, by: src }"),
    ("session", "{ invalid: 100, time: 10s }"),
    ("patterns", "words.txt"),
];

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    let mut network = Network::new(&rig.weir.path)?;
    for (name, dpid) in LEAVES.into_iter().chain(SPINES).zip(1..) {
        network.weir(name, dpid, "--set patterns=words.txt");
    }
    for (leaf, spine) in LEAVES.into_iter().flat_map(|leaf| SPINES.map(|spine| (leaf, spine))) {
        network.link(leaf, spine)?;
    }
    let hosts = (1..=HOSTS).map(|number| network.host(number, LEAVES[usize::from(number) % LEAVES.len()]));
    let hosts: Vec<_> = hosts.collect::<Result<_>>()?;
    network.lab.write("words.txt", "/etc/passwd\n")?;
    network.lab.write("weir.yaml", policy(1))?;
    let _controller = network.controller(1, "weir.yaml")?;
    network.start(1)?;
    let counts: Vec<_> = (1..=FUNCTIONS.len()).map(|length| count(&network, &hosts, length)).collect::<Result<_>>()?;
    let figure = |(&flows, length): (&f64, usize)| {
        let title = format!("Flows for {HOSTS} hosts on 4 switches, with a chain of {length}");
        Figure::new(
            title,
            "flows",
            vec![flows],
            Series::new("A chain of 1", vec![counts[0]]),
            Target::AtMost(counts[0]),
        )
    };
    Ok(counts.iter().zip(1..).skip(1).map(figure).collect())
}

fn policy(length: usize) -> String {
    let members =
        Vec::from_iter(LEAVES.iter().chain(&SPINES).zip(1..).map(|(name, dpid)| format!("{name}: {{ dpid: {dpid} }}")));
    let profiles: String =
        FUNCTIONS.iter().map(|(key, parameters)| format!("  {key}: {{ {key}: {parameters} }}\n")).collect();
    let chain = Vec::from_iter(FUNCTIONS[..length].iter().map(|(key, _)| *key)).join(", ");
    format!(
        "version: 1\nfabric:\n  switches: {{ {} }}\nports:\n  hosts: {{ switch: 'leaf*', interface: 'p*' }}\n\
         inspect:\n{profiles}chains:\n  all: [{chain}]\nrules:\n  - {{ chain: all, action: allow }}\n",
        members.join(", ")
    )
}

fn count(network: &Network, hosts: &[Host], length: usize) -> Result<f64> {
    network.lab.write("weir.yaml", policy(length))?;
    network.ask("c1", "reload")?;
    let flows =
        |switch| anyhow::Ok(network.ask(switch, "flows dump")?["flows"].as_array().cloned().unwrap_or_default());
    let is_chain =
        |flow: &&Value| flow["actions"].as_str().is_some_and(|actions| actions.matches("sec_").count() == length);
    let inspected = |leaf| flows(leaf).ok()?.iter().find(is_chain)?["packets"].as_u64();
    wait_until("the leaves have the chain", || LEAVES.into_iter().all(|leaf| inspected(leaf).is_some()))?;
    let before = LEAVES.map(inspected);
    for (one, other) in hosts.iter().flat_map(|one| hosts.iter().map(move |other| (one, other))) {
        if one.ipv4 != other.ipv4 {
            wait_for_ping(one, other.ipv4)?;
        }
    }
    ensure!(LEAVES.map(inspected).iter().zip(&before).all(|(now, then)| now > then), "the pings have missed the chain");
    LEAVES.into_iter().chain(SPINES).map(|switch| Ok(flows(switch)?.len() as f64)).sum()
}
