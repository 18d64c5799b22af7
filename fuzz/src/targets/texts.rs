//! Formats that are text.

use weir_engine::Pipeline;
use weir_engine::security::{Elsewhere, Files};
use weir_inspect::dpi::{Patterns, doubtful_patterns};
use weir_offload::{Algorithm, Features, Model, Record};
use weir_openflow::Vocabulary;
use weir_policy::{Action, Rehearsal, Site};
use weir_wire::{Address, Tuple};

use super::seeds;

/// A policy does not differ from itself, its tables can be read, and they do what its plain reading says.
pub fn policy_tables(bytes: &[u8]) {
    let Ok(policy) = weir_policy::parse("fuzz.yaml", &String::from_utf8_lossy(bytes)) else { return };
    let diff = weir_policy::diff(&policy, &policy);
    assert!(diff.changes.is_empty() && diff.settings.is_empty());
    weir_policy::findings(&policy);
    let (mut files, mut learning) = (Files::on(Elsewhere), weir_facts::Settings::default());
    if let Ok(tables) = weir_policy::compile(&policy, &Site::as_written(&policy)) {
        tables.trust(&mut learning);
        match tables.rules(weir_inspect::ACTIONS, &mut files, &learning) {
            Ok(rules) => drop(Pipeline::build(rules, None)),
            Err(error) => panic!("its tables cannot be read: {error}"),
        }
    }
    for scene in policy.scenes().filter(|scene| !scene.expectations.is_empty()).take(2) {
        let Ok(tables) = weir_policy::compile(&scene, &Site::Paper) else { continue };
        let Ok(mut rehearsal) = Rehearsal::new(&scene, &tables, &mut files, &learning) else { continue };
        for traffic in scene.expectations.iter().map(|test| &test.traffic) {
            let is_allowed = rehearsal.outcome(traffic).action == Action::Allow;
            assert!(!is_allowed || scene.decide(traffic).action == Action::Allow, "the tables allow {traffic:?}");
        }
    }
}

/// What `weir flows del` and `dump` take.
pub fn selection(bytes: &[u8]) {
    let mut words = Vocabulary { kinds: &[], files: Files::on(Elsewhere), learning: Default::default() };
    drop(
        weir_openflow::parse_selection(&String::from_utf8_lossy(bytes), &mut words).map_err(|error| error.to_string()),
    );
}

pub fn patterns(bytes: &[u8]) {
    doubtful_patterns(bytes).count();
    if let Err(error) = Patterns::compile(bytes) {
        assert!(!error.to_string().contains(char::is_control));
    }
}

/// A model that is read can predict, and can be written.
pub fn model(bytes: &[u8]) {
    let Ok(model) = Model::from_json(bytes) else { return };
    flows_to_learn().iter().for_each(|flow| _ = model.predicts_large(&flow.features));
    assert!(model.to_json().is_ok());
}

fn flows_to_learn() -> Vec<Record> {
    let flow = |at: u16| {
        let (src, dst) = (Address::from_v4((at % 3).into()), Address::from_v4((at % 2).into()));
        let tuple = Tuple { src, dst, src_port: at, dst_port: 80 + at % 4, protocol: 6, v6: false };
        let features = Features { tuple, first_packet: 60 + at % 5 };
        Record { features, start: at.into(), end: 999, packets: 9, bytes: u64::from(at % 4) * 4000 }
    };
    (0..200).map(flow).collect()
}

pub fn models() -> Vec<Vec<u8>> {
    let trained = Algorithm::ALL.into_iter().filter_map(|algorithm| Model::train(algorithm, &flows_to_learn()));
    trained.filter_map(|model| model.to_json().ok()).collect()
}

pub fn policies() -> Vec<Vec<u8>> {
    let blocks = seeds::blocks().into_iter().filter(|(language, _)| language == "yaml");
    let whole = blocks.map(|(_, code)| if code.contains("version: 1") { code } else { format!("version: 1\n{code}") });
    whole.chain(seeds::examples("yaml")).map(Vec::from).collect()
}

/// The examples, and the manual's blocks that have this word.
fn with(word: &str, extension: &str) -> Vec<String> {
    let blocks = seeds::blocks().into_iter().filter(|(language, code)| language.is_empty() && code.contains(word));
    blocks.map(|(_, code)| code).chain(seeds::examples(extension)).collect()
}

/// The texts whole, and line by line.
fn and_lines(texts: Vec<String>) -> Vec<Vec<u8>> {
    texts.iter().flat_map(|text| text.lines().chain([&**text])).map(Vec::from).collect()
}

pub fn flow_files() -> Vec<String> {
    with("actions=", "flows")
}

pub fn flows() -> Vec<Vec<u8>> {
    and_lines(flow_files())
}

pub fn matches() -> Vec<Vec<u8>> {
    let files = flow_files();
    let lines = files.iter().flat_map(|text| text.lines()).filter_map(|line| line.split_once(",actions="));
    let is_field = |item: &&str| !item.starts_with("table=") && !item.starts_with("priority=");
    lines.map(|(fields, _)| Vec::from_iter(fields.split(',').filter(is_field)).join(",").into()).collect()
}

pub fn signatures() -> Vec<Vec<u8>> {
    and_lines(with("sid:", "rules"))
}

pub fn classes() -> Vec<Vec<u8>> {
    with("packets:", "classes").into_iter().map(Vec::from).collect()
}

/// Each value for each argument. The fuzzer keeps the few pairs that fit.
pub fn arguments() -> Vec<Vec<u8>> {
    let values = seeds::listed("values");
    let for_argument = |at: u16| values.iter().map(move |value| [&at.to_be_bytes(), &value[..]].concat());
    (0..weir::fuzz::arguments() as u16).flat_map(for_argument).collect()
}
