//! Input far past a limit is refused by name, in memory that does not depend on how far.

use std::process::Command;

use crate::desk::{Desk, WEIR};

/// A failed allocation would end weir with a signal.
#[track_caller]
fn assert_refused(desk: &Desk, mebibytes: u64, arguments: &str, why: &str) {
    let mut command = Command::new("prlimit");
    command.args(["--core=0", &format!("--data={}", mebibytes << 20), WEIR]).args(arguments.split(' '));
    let output = command.current_dir(desk.path("")).env("WEIR_RUN_DIR", ".").output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && said.contains(why), "{arguments}: {}: {said}", output.status);
}

#[test]
fn an_endless_file_is_refused_by_every_command_that_reads_it() {
    let desk = Desk::with("p.yaml", "version: 1");
    for arguments in [
        "check --type policy /dev/zero",
        "compile /dev/zero",
        "diff p.yaml /dev/zero",
        "trace --policy /dev/zero tcp",
        "chain plan /dev/zero",
    ] {
        assert_refused(&desk, 128, arguments, "cannot read /dev/zero: the policy is larger than 32 MiB");
    }
    assert_refused(&desk, 384, "check /dev/zero", "cannot read /dev/zero: it is larger than 256 MiB");
    assert_refused(&desk, 64, "check /dev/zero", "cannot read /dev/zero: out of memory");
    assert_refused(&desk, 64, "check --type rules /dev/zero", "it is not a regular file");
    for command in ["replay", "learn", "mptcp"] {
        assert_refused(&desk, 128, &format!("{command} /dev/zero"), "it is not a pcap or pcapng capture");
    }
}

#[test]
fn too_many_values_in_the_style_of_json_are_refused_before_they_are_read() {
    let desk = Desk::with("p.yaml", format!(r#"{{"version":1,"groups":{{"g":[{}]}}}}"#, "a,".repeat(2_000_000)));
    assert_refused(&desk, 64, "check p.yaml", "the policy has more than 2000000 values");
}

#[test]
fn deep_nesting_is_refused_in_every_kind_of_file() {
    for (name, start, repeated, why) in [
        ("flow.yaml", "a: ", "[", "recursion limit exceeded"),
        ("block.yaml", "a:\n", "- ", "nest more than 24 deep"),
        ("f.flows", "actions=", "clone(", "nest more than 8 deep"),
        ("c.classes", "class c after 1 packets: ", "(", "nested at most 32 deep"),
    ] {
        assert_refused(
            &Desk::with(name, start.to_owned() + &repeated.repeat(100_000)),
            64,
            &format!("check {name}"),
            why,
        );
    }
}

#[test]
fn a_list_of_names_cannot_be_multiplied_by_the_rules() {
    let label = "x".repeat(60);
    let names = String::from_iter((0..1_000).map(|at| format!("{label}.{label}.{label}.d{at}.org,")));
    let rules =
        String::from_iter((1..=8_000).map(|port| format!("- {{ to: g, service: tcp/{port}, action: allow }}\n")));
    let policy = format!("version: 1\nresolvers: 10.0.0.53\ngroups: {{ g: {{ dns: [{names}] }} }}\nrules:\n{rules}");
    assert_refused(&Desk::with("p.yaml", policy), 128, "check p.yaml", "the rules have more than 1 GiB of names");
}
