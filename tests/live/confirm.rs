//! `--confirm`. A change that is to stay gets an hour, and one that is to be undone gets a second.

use std::fs;
use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::traffic::{pings, wait_for_ping};
use weir_lab::{Lab, Process, Weir, assert_says, needs_root, output_of, wait_until};

use crate::{NORMAL, TWO_PORTS, start, wait_for_status};

const CUTTING: &str = "icmp,actions=drop\npriority=1,actions=normal";

fn rules(weir: &Weir) -> Result<Value> {
    Ok(weir.ask("status")?["tables"][0]["rules"].take())
}

#[test]
fn reloads_that_are_not_confirmed_roll_back_to_the_last_that_was() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    let weir = start(&lab, NORMAL, TWO_PORTS)?;
    assert_says(&weir.refusal("confirm")?, "nothing is waiting to be confirmed");
    assert_says(&weir.refusal("reload --confirm 2days")?, "from a second to a day");
    lab.write("test.flows", CUTTING)?;
    assert_says(&weir.text("reload --confirm 1h")?, "or the earlier rules come back");
    assert!(!pings(&client, server.ipv4));

    // Neither another reload, nor a bad one, nor SIGHUP ends the trial.
    assert_eq!(weir.ask("reload")?["unconfirmed"]["otherwise"], "roll_back");
    weir.process.signal(libc::SIGHUP)?;
    wait_for_status(&weir, "/reloads/applied", 3)?;
    lab.write("test.flows", "nonsense")?;
    weir.refusal("reload --confirm 1s")?;
    assert_says(&weir.text("status")?, "unconfirmed  run `weir confirm` within 3");

    lab.write("test.flows", format!("{CUTTING}\nudp,actions=drop"))?;
    weir.text("reload --confirm 1s")?;
    wait_for_status(&weir, "/reloads", json!({"applied": 4, "refused": 1, "rolled_back": 1}))?;
    wait_for_ping(&client, server.ipv4)?;
    assert_says(&weir.refusal("confirm")?, "the last reload was rolled back");
    weir.process.signal(libc::SIGHUP)?;
    weir.process.wait_for_output("SIGHUP is ignored after a rollback")?;
    assert_eq!(rules(&weir)?, 1);

    weir.text("reload --confirm 1h")?;
    assert_says(&weir.text("confirm")?, "confirmed 3 rules");
    assert!(weir.ask("status")?["unconfirmed"].is_null());
    lab.write("test.flows", NORMAL)?;
    weir.text("reload --confirm 1s")?;
    wait_for_status(&weir, "/reloads/rolled_back", 2)?;
    assert_eq!(rules(&weir)?, 3);
    Ok(())
}

#[test]
fn a_rollback_does_not_wait_for_a_slow_reload_and_is_not_undone_by_it() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let weir = start(&lab, NORMAL, "")?;
    let flows = lab.directory().join("test.flows");
    fs::remove_file(&flows)?;
    output_of(std::process::Command::new("mkfifo").arg(&flows))?;
    let begin = |arguments| {
        anyhow::Ok((Process::spawn(weir.command(arguments))?, fs::File::options().write(true).open(&flows)?))
    };
    let finish = |(mut reload, mut pipe): (Process, fs::File)| {
        pipe.write_all(CUTTING.as_bytes())?;
        drop(pipe);
        reload.wait().map(|_| reload.output())
    };
    // The second reload must begin within the time of the first, which a very slow machine may need to be longer.
    for (round, arguments) in (1..).zip(["reload --confirm 2s", "reload --confirm 20s"]) {
        finish(begin(arguments)?)?;
        let slow = begin("reload")?;
        let is_in_time = !weir.ask("status")?["unconfirmed"].is_null();
        wait_for_status(&weir, "/reloads/rolled_back", round)?;
        if is_in_time {
            assert_says(&finish(slow)?, "the time to confirm ran out");
            assert_eq!(rules(&weir)?, 1);
            return Ok(());
        }
        slow.1.try_clone()?.write_all(b"nonsense\n")?;
        finish(slow)?;
    }
    anyhow::bail!("no reload began in time")
}

#[test]
fn a_switch_that_is_terminated_rolls_back_first() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let _hosts = (lab.host(1)?, lab.host(2)?);
    let mut weir = start(&lab, NORMAL, TWO_PORTS)?;
    lab.write("test.flows", CUTTING)?;
    weir.text("reload --confirm 1h")?;
    assert!(weir.process.stop()?.success() && lab.is_attached("p1")?);
    assert_says(&weir.process.output(), "the earlier rules are back; the file still has the new ones");
    Ok(())
}

#[test]
fn a_start_that_is_not_confirmed_gives_the_interfaces_back_however_it_ends() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let _hosts = (lab.host(1)?, lab.host(2)?);
    let mut weir = start(&lab, NORMAL, &format!("{TWO_PORTS} --confirm 1s"))?;
    assert_eq!((weir.process.wait()?.code(), lab.is_attached("p1")?), (Some(1), false));
    assert_says(&weir.process.output(), "the start was not confirmed");
    for (signal, code) in [(libc::SIGTERM, Some(1)), (libc::SIGKILL, None)] {
        let mut weir = start(&lab, NORMAL, &format!("{TWO_PORTS} --confirm 1h --name signal-{signal}"))?;
        weir.process.signal(libc::SIGHUP)?;
        weir.process.wait_for_output("reloaded test.flows: 1 rule\nrun `weir confirm` within")?;
        assert!(lab.is_attached("p1")?);
        weir.process.signal(signal)?;
        assert_eq!(weir.process.wait()?.code(), code);
        wait_until("the interface is back", || lab.is_attached("p1").is_ok_and(|is_attached| !is_attached))?;
    }
    Ok(())
}

#[test]
fn a_start_that_is_confirmed_is_like_any_other() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let _hosts = (lab.host(1)?, lab.host(2)?);
    let mut weir = start(&lab, NORMAL, &format!("{TWO_PORTS} --confirm 1h"))?;
    assert_eq!(weir.ask("status")?["unconfirmed"]["otherwise"], "stop");
    weir.text("confirm")?;
    assert!(weir.process.stop()?.success() && lab.is_attached("p1")?);
    // Nothing is left that would detach the ports later.
    assert_eq!(weir.text("stop")?.matches("detached it from p1").count(), 1);
    Ok(())
}
