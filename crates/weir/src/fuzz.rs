//! What a fuzzer calls, by name. Each takes any bytes, and panics only on a bug.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::Result;
use clap::{Arg, Command, CommandFactory};
use weir_engine::{Entries, Outbox, Pipeline, Record, SECOND, Settings, Switch, Trace, Worker};
use weir_wire::locks::lock;

pub use crate::events::fuzz::publish;
use crate::explanation::{Explanation, Question};
use crate::load::PortNames;
use crate::state::StateDir;

pub const TARGETS: &[weir_wire::FuzzTarget] = &[
    ("api_request", crate::api::fuzz::request),
    ("argument", argument),
    ("etcd", |bytes| drop(crate::controller::store::fuzz::etcd(bytes))),
    ("history", |bytes| drop(crate::history::fuzz::file(bytes))),
    ("offload_input", |bytes| drop(crate::commands::offload::fuzz::input(bytes))),
    ("portal_request", crate::controller::portal::fuzz::request),
    ("state_file", |bytes| drop(state_file(bytes))),
    ("text_file", |bytes| drop(with_file(bytes, crate::load::read_text))),
    ("trace_question", question),
];

/// A Monday in 2026.
pub const NOW: u64 = 1_767_571_200 * SECOND;

pub(crate) fn with_file<T>(bytes: &[u8], read: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("input");
    std::fs::write(&path, bytes)?;
    read(&path)
}

/// Puts a trace into words, as `weir trace` does.
pub fn explain(trace: &Trace) {
    assert!(serde_json::to_vec(&Explanation::new(trace, None)).is_ok());
}

/// A command for each argument that takes a value, with nothing but its parser.
static PARSERS: LazyLock<Mutex<Vec<Command>>> = LazyLock::new(|| {
    let (mut commands, mut parsers) = (vec![crate::Cli::command()], Vec::new());
    while let Some(command) = commands.pop() {
        let all = command.get_arguments().filter(|argument| argument.get_action().takes_values());
        let alone = |argument: &Arg| Arg::new("value").value_parser(argument.get_value_parser().clone());
        parsers.extend(all.map(|argument| Command::new("weir").arg(alone(argument))));
        commands.extend(command.get_subcommands().cloned());
    }
    Mutex::new(parsers)
});

pub fn arguments() -> usize {
    lock(&PARSERS).len()
}

/// Two bytes choose among the [`arguments`] of all commands, and the rest is a value. No command is run.
fn argument(bytes: &[u8]) {
    let Some((&choice, value)) = bytes.split_first_chunk() else { return };
    let choice = usize::from(u16::from_be_bytes(choice)) % arguments();
    let words = [OsStr::new("weir"), OsStr::new("--"), OsStr::from_bytes(value)];
    drop(lock(&PARSERS)[choice].try_get_matches_from_mut(words));
}

/// A packet in flow syntax, and on a second line the state to assume.
fn question(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (packet, state) = text.split_once('\n').map_or((&*text, None), |(packet, state)| (packet, Some(state.into())));
    let question = Question { packet: packet.into(), payload: "ZGF0YQ==".into(), ct_state: state };
    match question.parse(&PortNames::any()) {
        Ok((frame, ..)) => drop(weir_openflow::describe_packet(&weir_wire::Headers::of_bytes(&frame))),
        Err(error) => assert!(!format!("{error:#}").contains(|it: char| it.is_control() && it != '\n')),
    }
}

/// A byte chooses a file of the state directory, and the rest is that file without its checksum.
fn state_file(bytes: &[u8]) -> Result<()> {
    let (Some((&choice, file)), directory) = (bytes.split_first(), tempfile::tempdir()?) else { return Ok(()) };
    let name = ["connections", "identities", "hosts", "control-routes"][usize::from(choice % 4)];
    std::fs::write(directory.path().join(name), [file, &crc32c::crc32c(file).to_le_bytes()].concat())?;
    let state = StateDir::open(directory.path())?;
    let switch = Switch::new(Settings { workers: 2, max_connections: 16, flow_events: true, ..Settings::default() });
    state.load_hosts()?;
    state.load_control_routes()?;
    let resolvers = vec![std::net::IpAddr::from([10, 0, 0, 53]).into()];
    let learning = weir_facts::Settings { resolvers, dhcp_ports: vec![1], ..Default::default() };
    switch.identities().restore(state.load_identities()?.identities, NOW, &learning);
    switch.identities().list(NOW);

    let (records, mut outbox) = (state.load_connections()?, Outbox::default());
    if !records.is_empty() {
        let mut worker = Worker::new(&switch, 0, Arc::new(Pipeline::build(Entries::default(), None)?));
        worker.advance(NOW, &mut outbox);
        Record::owners(records.iter(), &switch);
        records.iter().for_each(|record| _ = (record.terms(), worker.restore(record)));
        while !worker.finish(&mut outbox) {}
        outbox.events.iter().for_each(publish);
    }
    Ok(())
}
