//! Events to syslog. No test reaches the machine's own daemon.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use weir_lab::{Lab, Process, assert_says, needs_root, read_events, wait_until};

use crate::api::metrics;
use crate::control::open_connections;
use crate::{ALARMING, TWO_PORTS, silent_hosts, start, wait_for_status};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

/// BusyBox's daemon always binds what /dev/log leads to, so it gets a /dev and a /run of its own.
fn syslogd(lab: &Lab) -> Result<Process> {
    const SCRIPT: &str = r#"mount -t tmpfs none /dev && mount -t tmpfs none /run && : >/dev/null &&
        ln -s "$PWD/log" /dev/log && exec busybox syslogd -n -O -"#;
    let mut command = lab.switch.command("unshare");
    command.args(["--mount", "--propagation", "private", "sh", "-c", SCRIPT]).current_dir(lab.directory());
    Process::start(command, "syslogd started")
}

#[test]
fn a_real_daemon_gets_what_the_file_has_although_it_comes_late_and_restarts() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let mut weir = start(&lab, ALARMING, &format!("{TWO_PORTS} --events eve.json --syslog unix:log --no-fold"))?;
    open_connections(&weir, &client, &server, 3)?;
    weir.process.wait_for_output("cannot send events to syslog at \"log\"")?;
    let mut first = syslogd(&lab)?;
    first.wait_for_output("vertical scan")?;
    wait_for_status(&weir, "/events_error", Value::Null)?;
    first.stop()?;
    let second = syslogd(&lab)?;
    weir.stop()?;
    second.wait_for_output("\"dest_port\":3,")?;

    let (logged, tag) = (first.output() + &second.output(), format!(" weir[{}]: ", weir.process.id()));
    let messages: Vec<_> = logged.lines().filter_map(|line| line.split_once(&tag)).collect();
    let levels: Vec<_> = messages.iter().filter_map(|(head, _)| head.rsplit(' ').next()).collect();
    assert_eq!(levels, ["daemon.warn", "daemon.info", "daemon.info", "daemon.info"], "{logged}");
    // This daemon cuts long messages.
    let file = std::fs::read_to_string(lab.directory().join("eve.json"))?;
    assert!(file.lines().zip(messages).all(|(line, (_, message))| line.starts_with(message)), "{logged}");
    Ok(())
}

#[test]
fn the_network_gets_rfc_5424_with_the_chosen_types() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let daemon = lab.switch.enter(|| UdpSocket::bind("[::1]:514"))??;
    daemon.set_read_timeout(PATIENCE)?;
    let mut weir = start(&lab, ALARMING, &format!("{TWO_PORTS} --syslog udp:::1 --syslog-types flow"))?;
    open_connections(&weir, &client, &server, 3)?;
    assert_says(&weir.refusal("run --syslog weir.yaml")?, "expected local, unix:PATH");
    assert_says(&weir.refusal("run --syslog-types alert")?, "--syslog");
    weir.stop()?;
    let mut buffer = [0; 4096];
    let length = daemon.recv(&mut buffer)?;
    let words: Vec<_> = str::from_utf8(&buffer[..length])?.splitn(8, ' ').collect();
    assert_eq!(
        [words[0], words[3], words[4], words[5], words[6]].join(" "),
        format!("<30>1 weir {} flow -", weir.process.id())
    );
    words[1].parse::<jiff::Timestamp>()?;
    assert_eq!(serde_json::from_str::<Value>(words[7])?["dest_port"], 1);
    Ok(())
}

#[test]
fn tcp_has_an_event_a_line_and_connects_again_without_loss() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let daemon = lab.switch.enter(|| TcpListener::bind("127.0.0.1:1514"))??;
    socket2::SockRef::from(&daemon).set_read_timeout(PATIENCE)?;
    let accept = || anyhow::Ok(BufReader::new(daemon.accept()?.0).lines());
    let mut weir = start(&lab, ALARMING, &format!("{TWO_PORTS} --syslog tcp:127.0.0.1:1514"))?;
    open_connections(&weir, &client, &server, 3)?;
    let alert = accept()?.next().context("no line")??;
    assert!(alert.starts_with("<28>1 ") && alert.contains(" alert - {") && alert.ends_with('}'), "{alert}");
    weir.stop()?;
    assert_eq!(accept()?.map_while(Result::ok).filter(|line| line.contains(" flow - {")).count(), 3);
    Ok(())
}

#[test]
fn a_daemon_that_reads_nothing_holds_up_neither_the_file_nor_the_exit() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let _deaf = UnixDatagram::bind(lab.directory().join("log"))?;
    let mut weir = start(&lab, ALARMING, &format!("{TWO_PORTS} --events eve.json --syslog unix:log --no-fold"))?;
    open_connections(&weir, &client, &server, 1002)?;
    let has_all = || read_events(&lab.directory().join("eve.json")).is_ok_and(|events| events.len() == 1000);
    wait_until("the file has every alert", has_all)?;
    weir.process.wait_for_output("it takes no data")?;
    assert_says(&weir.text("status")?, "cannot send events to syslog");
    assert_eq!(metrics(&lab)?["weir_lost_events_total sink=syslog"], 0.0);
    weir.stop()
}
