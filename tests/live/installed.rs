//! What a package relies on: the notice of readiness, man pages and completions. `make test-package` tries the package.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;

use anyhow::{Context, Result};
use weir_lab::traffic::pings;
use weir_lab::{Lab, Process, Weir, assert_says, needs_root, output_of, wait_until};

use crate::{BINARY, TWO_PORTS};

fn weir(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments.split_whitespace());
    command
}

fn await_readiness(manager: &UnixDatagram) -> Result<()> {
    let (mut notice, mut length) = ([0; 64], 0);
    manager.set_nonblocking(true)?;
    wait_until("a notice comes", || manager.recv(&mut notice).map(|received| length = received).is_ok())?;
    assert_eq!(&notice[..length], b"READY=1");
    Ok(())
}

#[test]
fn a_switch_tells_its_service_manager_only_if_it_forwards() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    let manager = UnixDatagram::bind(lab.directory().join("notify"))?;
    let start = |ports: &str, socket: &str| {
        Weir::start_with(&lab, BINARY, |command| _ = command.args(ports.split(' ')).env("NOTIFY_SOCKET", socket))
    };
    assert!(start("--port 1=p1 --port 2=absent", "notify").is_err());
    manager.set_nonblocking(true)?;
    assert!(manager.recv(&mut [0; 64]).is_err(), "a start that failed has sent a notice");

    let mut switch = start(TWO_PORTS, "notify")?;
    await_readiness(&manager)?;
    wait_until("a ping passes", || pings(&client, server.ipv4))?;
    switch.stop()?;

    let mut switch = start(TWO_PORTS, "nobody")?;
    switch.process.wait_for_output("cannot tell the service manager at NOTIFY_SOCKET=\"nobody\"")?;
    switch.stop()
}

#[test]
fn a_controller_tells_a_service_manager_that_has_an_abstract_address() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let name = format!("weir-test-{}", directory.path().file_name().context("no name")?.display());
    let manager = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    fs::write(directory.path().join("weir.yaml"), "version: 1\nfabric: { switches: { one: { dpid: 1 } } }\nrules: []")?;
    let command = |arguments| {
        let mut command = weir(arguments);
        command.current_dir(&directory).env("WEIR_RUN_DIR", ".").env("NOTIFY_SOCKET", format!("@{name}"));
        command
    };
    let controller = Process::spawn(command("controller weir.yaml --listen punix:switches"))?;
    await_readiness(&manager).with_context(|| controller.output())?;
    assert_says(&output_of(&mut command("status --name controller"))?, "weir.yaml");
    Ok(())
}

#[test]
fn every_command_has_a_man_page_with_its_flags() -> Result<()> {
    let directory = tempfile::tempdir()?;
    output_of(weir("manual").arg(directory.path()).env("SOURCE_DATE_EPOCH", "86400"))?;
    let (mut waiting, mut pages) = (vec![String::new()], 0);
    while let Some(command) = waiting.pop() {
        let name = format!("weir{}.1", command.replace(' ', "-"));
        let page = fs::read_to_string(directory.path().join(&name)).context(name)?.replace("\\-", "-");
        assert_says(&page, "1970-01-02");
        let help = output_of(weir(&command).arg("-h"))?;
        let first_words =
            |text: &str| Vec::from_iter(text.lines().flat_map(|line| line.split_whitespace().next().map(String::from)));
        for flag in first_words(&help).iter().filter(|word| word.starts_with("--")) {
            assert_says(&page, &format!("\\fB{}\\fR", flag.split('[').next().unwrap_or(flag)));
        }
        let listed = help.split("\n\n").find_map(|part| part.strip_prefix("Commands:")).unwrap_or_default();
        waiting
            .extend(first_words(listed).iter().filter(|&word| word != "help").map(|word| format!("{command} {word}")));
        pages += 1;
    }
    assert_eq!(fs::read_dir(&directory)?.count(), pages);
    Ok(())
}

#[test]
fn shells_complete_commands_and_flags() -> Result<()> {
    let ask = r#"source <("$0" completions bash); COMP_WORDS=(weir "$@") COMP_CWORD=$#
        _weir weir "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [("rep", "replay"), ("run --on-f", "--on-failure"), ("run --on-failure c", "closed")] {
        assert_eq!(output_of(Command::new("bash").args(["-c", ask, BINARY]).args(typed.split(' ')))?.trim(), offered);
    }
    assert_says(&output_of(&mut weir("completions zsh"))?, "#compdef weir");
    assert_says(&output_of(&mut weir("completions fish"))?, "-l on-failure");
    Ok(())
}
