//! The event stream, and the list of recent alerts.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use weir_lab::{Lab, Process, Weir, assert_says, needs_root, wait_until};

use crate::api::{call, metrics, socket};
use crate::control::open_connections;
use crate::{ALARMING, TWO_PORTS, silent_hosts, start};

fn follow(weir: &Weir, arguments: &str) -> Result<Process> {
    Process::start(weir.command(&format!("events {arguments}")), "weir: following netns-")
}

/// What a follower has printed by the time that the switch ends it.
fn printed(mut follower: Process) -> Result<Vec<String>> {
    assert!(follower.wait()?.success(), "{}", follower.output());
    Ok(follower.output().lines().skip(1).map(String::from).collect())
}

#[test]
fn the_stream_has_what_the_file_has() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let weir = start(&lab, ALARMING, &format!("{TWO_PORTS} --events eve.json"))?;
    let follower = follow(&weir, "--json")?;
    open_connections(&weir, &client, &server, 10)?;
    follower.wait_for_output("vertical scan")?;
    weir.text("stop")?;
    let (lines, file) = (printed(follower)?, std::fs::read_to_string(lab.directory().join("eve.json"))?);
    assert!(lines.len() > 10 && lines == file.lines().collect::<Vec<_>>(), "{lines:#?}\n{file}");
    Ok(())
}

#[test]
fn without_a_file_each_reader_gets_its_types_and_the_last_alerts_are_kept() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let weir = start(&lab, ALARMING, &format!("{TWO_PORTS} --no-fold"))?;
    let (alerts, flows) = (follow(&weir, "--type alert,limit")?, follow(&weir, "--type flow")?);
    drop(follow(&weir, "--type flow")?);
    wait_until("the third has left", || metrics(&lab).is_ok_and(|metrics| metrics["weir_event_streams"] == 2.0))?;
    open_connections(&weir, &client, &server, 1200)?;
    let ports = |query: &str| -> Result<Vec<u64>> {
        let alerts: Vec<Value> =
            serde_json::from_value(call(&lab, &format!("GET /v1/alerts{query}"))?.json()?["alerts"].take())?;
        Ok(alerts.iter().filter_map(|alert| alert["dest_port"].as_u64()).collect())
    };
    wait_until("the last alert is listed", || ports("?limit=2").is_ok_and(|ports| ports == [1199, 1200]))?;
    assert_eq!(ports("")?, Vec::from_iter(201..=1200));
    weir.text("stop")?;
    let (alerts, flows) = (printed(alerts)?, printed(flows)?);
    assert_eq!((alerts.len(), flows.len()), (1198, 1200));
    assert_says(&alerts[0], "Z alert    UDP 198.18.0.1:50000 > 198.18.0.2:3 allowed, count 1: vertical scan");
    assert_says(&flows[0], "1/0 packets, 43/0 bytes");
    Ok(())
}

#[test]
fn a_slow_reader_is_told_what_it_lost_and_holds_up_nobody() -> Result<()> {
    needs_root!();
    const ALERTS: u64 = 16_000;
    let lab = Lab::new()?;
    let (client, server) = silent_hosts(&lab)?;
    let weir = start(&lab, ALARMING, &format!("{TWO_PORTS} --no-fold"))?;
    let mut slow = UnixStream::connect(socket(&lab)?)?;
    slow.set_read_timeout(Some(Duration::from_secs(60)))?;
    // This version has no chunks.
    slow.write_all(b"GET /v1/events?type=alert HTTP/1.0\r\n\r\n")?;
    let mut lines = BufReader::new(slow).lines();
    lines.find(|line| line.as_ref().map_or(true, String::is_empty)).transpose()?;
    let quick = follow(&weir, "--type alert --json")?;
    open_connections(&weir, &client, &server, ALERTS as u16 + 2)?;
    quick.wait_for_output(&format!("\"dest_port\":{},", ALERTS + 2))?;
    let (mut seen, mut lost) = (0, 0);
    while seen + lost < ALERTS {
        let event: Value = serde_json::from_str(&lines.next().expect("the stream goes on")?)?;
        seen += u64::from(event["event_type"] == "alert");
        lost += event["weir"]["alerts"].as_u64().unwrap_or(0);
    }
    assert!(lost > 0 && seen + lost == ALERTS, "{seen} seen, {lost} lost");
    assert_eq!(metrics(&lab)?["weir_lost_events_total sink=stream"], lost as f64);
    Ok(())
}
