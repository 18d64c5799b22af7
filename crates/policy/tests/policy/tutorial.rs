//! The detector of docs/tutorial.md, registered beside weir's own, and used in each of the three ways.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use weir_engine::security::Registration;
use weir_engine::{Pipeline, Rule};
use weir_inspect::monitor::Monitor;
use weir_openflow::Vocabulary;
use weir_openflow::flow::{Instruction, WireAction};
use weir_policy::Site;
use weir_wire::build::Draft;

use crate::bench::{Bench, files, learning};
use crate::sweep::Sweep;

const TUTORIAL: &str = include_str!("../../../../docs/tutorial.md");

static ACTIONS: LazyLock<Vec<Registration>> =
    LazyLock::new(|| [weir_inspect::ACTIONS, &[Registration::of::<Monitor<Sweep>>()]].concat());

/// The first block of the tutorial in that language.
fn block(language: &str) -> &'static str {
    TUTORIAL.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

fn stops_a_sweep_at_its_fourth_host(rules: Vec<Rule>) {
    let mut bench = Bench::running(Arc::new(Pipeline::build(rules, None).unwrap()));
    bench.plug_in(1..=2);
    let mut passes = |src: u8, dst: u8| {
        let ping = Draft::echo_request(IpAddr::from([10, 0, 0, src]), IpAddr::from([10, 0, 1, dst]), 1);
        bench.send(1, &ping.finish()).contains(&2)
    };
    assert_eq!([1, 2, 1, 3, 4, 5].map(|host| passes(9, host)), [true, true, true, true, false, false]);
    assert!(passes(8, 4), "another source has a count of its own");
}

#[test]
fn the_tutorial_shows_the_file() {
    assert_eq!(block("rust"), include_str!("../../../../examples/sweep.rs"));
}

#[test]
fn it_works_from_a_flow_file() {
    stops_a_sweep_at_its_fourth_host(
        weir_openflow::parse_flows("", block("text"), &ACTIONS, &mut files(), &learning()).unwrap().rules,
    );
}

#[test]
fn it_works_from_a_policy() {
    let policy = weir_policy::parse_with("", block("yaml"), &ACTIONS).unwrap();
    let tables = weir_policy::compile(&policy, &Site::as_written(&policy)).unwrap();
    stops_a_sweep_at_its_fourth_host(tables.rules(&ACTIONS, &mut files(), &learning()).unwrap());

    let schema: serde_json::Value = serde_json::from_str(&weir_policy::schema(&ACTIONS)).unwrap();
    assert!(schema["$defs"]["profile"]["properties"]["sweep"]["anyOf"][0]["properties"]["hosts"].is_object());
}

#[test]
fn it_works_over_openflow() {
    let sweep = WireAction::Text("sec_sweep(hosts=3,time=10,by=src,policy=discard)".into());
    let mut bytes = Vec::new();
    Instruction::encode_all(
        &[Instruction::ApplyActions(vec![sweep, WireAction::Output { port: 2, max_len: 0 }])],
        &mut bytes,
    );

    let mut vocabulary = Vocabulary { kinds: &ACTIONS, files: files(), learning: learning().into() };
    let (received, rule) = (Instruction::decode_all(&bytes).unwrap(), Rule::default());
    let actions = Instruction::lower_all(&received, rule.table, &rule.matches, &mut vocabulary).unwrap();
    stops_a_sweep_at_its_fourth_host(vec![Rule { actions, ..rule }]);
}
