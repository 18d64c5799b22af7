//! The commands: their flags, and what they print with `--json`.

use std::collections::BTreeSet;

use clap::{Arg, Command, CommandFactory};
use utoipa::ToSchema;

use super::{Facts, Schema, hold};
use crate::control::Connection;
use crate::output::printed;

/// Each with all its words, such as `weir flows add`.
fn commands() -> Vec<(String, Command)> {
    let mut root = crate::Cli::command();
    root.build();
    let (mut all, mut pending) = (Vec::new(), vec![("weir".to_owned(), root)]);
    while let Some((words, command)) = pending.pop() {
        let own = command.get_subcommands().filter(|it| it.get_name() != "help" && !it.is_hide_set());
        pending.extend(own.map(|it| (format!("{words} {}", it.get_name()), it.clone())));
        all.push((words, command));
    }
    all
}

fn spelling(arg: &Arg) -> String {
    match (arg.get_long(), arg.get_short()) {
        (Some(long), _) => format!("--{long}"),
        (_, Some(short)) => format!("-{short}"),
        _ => format!("#{}", arg.get_index().unwrap()),
    }
}

fn facts_of(arg: &Arg) -> Vec<String> {
    let mut facts = Vec::from_iter(arg.get_short().map(|short| format!("is also -{short}")));
    facts.extend(arg.get_all_aliases().into_iter().flatten().map(|alias| format!("is also --{alias}")));
    if !arg.get_action().takes_values() {
        return [facts, vec!["takes no value".into()]].concat();
    }
    let (names, count) = (arg.get_value_names().unwrap_or_default(), arg.get_num_args().unwrap());
    facts.push(format!("takes {}", names.join(" ")));
    facts.extend((count.min_values() == 0).then(|| "may have no value".into()));
    facts.extend((count.max_values() > 1).then(|| "may have several values".into()));
    facts.extend(matches!(arg.get_action(), clap::ArgAction::Append).then(|| "may be repeated".into()));
    facts.extend(arg.get_value_delimiter().map(|delimiter| format!("is split at {delimiter:?}")));
    facts.extend(arg.get_possible_values().iter().map(|value| format!("may be {}", value.get_name())));
    facts.extend(arg.get_default_values().iter().map(|value| format!("is {} by default", value.display())));
    facts
}

#[test]
fn flags() {
    let mut facts = Facts::new();
    for (words, command) in commands() {
        let args = command.get_arguments().filter(|arg| !arg.is_hide_set() && arg.get_id() != "help");
        let args = Vec::from_iter(args);
        facts.extend(
            args.iter().flat_map(|arg| facts_of(arg).into_iter().map(|it| format!("{words} {} {it}", spelling(arg)))),
        );
        facts.extend(command.get_all_aliases().map(|alias| format!("{words} is also {alias}")));
        // In one line, so that a further requirement is a break.
        let required = args.iter().filter(|arg| arg.is_required_set()).map(|arg| format!(" {}", spelling(arg)));
        let verb = command.is_subcommand_required_set().then(|| " COMMAND".into());
        facts.insert(format!("{words} requires:{}", String::from_iter(BTreeSet::from_iter(required.chain(verb)))));
    }
    hold("commands", facts);
}

#[test]
fn json_outputs() {
    /// It is printed a page at a time.
    #[derive(ToSchema)]
    #[expect(dead_code, reason = "only its schema is used")]
    struct Listing {
        connections: Vec<Connection>,
    }
    let mut schemas = printed::schemas();
    schemas.push((&["connections"], Schema::of::<Listing>()));
    let described =
        schemas.iter().flat_map(|(names, _)| names.iter()).map(|name| name.trim_end_matches(" (controller)"));
    // Events have a snapshot of their own.
    let described = BTreeSet::from_iter(described.chain(["events"]).map(|name| format!("weir {name}")));
    let prints =
        |it: &Command| !it.is_subcommand_required_set() && it.get_arguments().any(|arg| arg.get_long() == Some("json"));
    let printing = BTreeSet::from_iter(commands().into_iter().filter(|(_, it)| prints(it)).map(|(words, _)| words));
    let odd = Vec::from_iter(printing.symmetric_difference(&described));
    assert!(odd.is_empty(), "output/printed.rs must list just the commands that have --json: {odd:?}");

    let each = schemas
        .iter()
        .flat_map(|(names, schema)| names.iter().flat_map(|name| schema.facts(&format!("weir {name} $"))));
    let facts = Facts::from_iter(each);
    assert_eq!(facts.iter().find(|fact| fact.contains(": untyped")), None);
    hold("json", facts);
}
