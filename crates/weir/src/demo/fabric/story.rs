//! The steps of the fabric demo, and what the hosts and the switches must have seen for each to pass.

use std::io::{self, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::campus::{BACKUP, CLERK, Campus, HELPER, KIOSK, LINKS};
use super::takeover;
use crate::demo::network::{Call, DB, Host, INTRUDER, WEB, Wait};
use crate::demo::step::{self, Check, check};
use crate::demo::story::{PAGE, QUERY};

const SWITCHES: usize = 7;
const DOWNLOAD_BYTES: u64 = 200_000_000;

pub const SCENES: [Scene; 6] = [
    Scene { name: "topology", title: "The controllers elect a master, which finds the links", act: topology },
    Scene { name: "isolation", title: "The laptop uses both servers, and web tries the database", act: isolation },
    Scene { name: "scan", title: "Two guests on two leaves share a scan between them", act: scan },
    Scene { name: "bypass", title: "The backup host downloads 200 MB, beside the engine", act: bypass },
    Scene { name: "flood", title: "The kiosk floods its Open vSwitch with new flows", act: flood },
    Scene { name: "takeover", title: "The master is killed under traffic", act: takeover::act },
];

type Scene = step::Scene<fn(&Campus) -> Result<Vec<Check>>>;

fn topology(campus: &Campus) -> Result<Vec<Check>> {
    let mut seen = (String::new(), 0, 0);
    // Open vSwitch takes seconds to call a controller again.
    weir_lab::wait_until("the fabric is whole", || {
        if let Some((name, _, status)) = campus.master() {
            let switches = status["switches"].as_array().into_iter().flatten();
            let ready = switches.filter(|switch| switch["in_step"] == true).count();
            seen = (name.to_owned(), ready, status["links"].as_u64().unwrap_or(0) as usize);
        }
        (seen.1, seen.2) == (SWITCHES, LINKS) || campus.hosts.interrupt.check().is_err()
    })
    .ok();
    let (master, switches, links) = seen;
    let saw = format!(
        "{master} is the master, has programmed {switches} of {SWITCHES} switches, and knows {links} of {LINKS} links"
    );
    let (command, output) = campus.listing("status")?;
    Ok(vec![check("weir", (switches, links) == (SWITCHES, LINKS), saw).after(command, output)])
}

fn isolation(campus: &Campus) -> Result<Vec<Check>> {
    let (page, query) = (served(campus, "laptop", &PAGE, "web")?, served(campus, "laptop", &QUERY, "db")?);
    let flows = campus.flows("leaf4", &format!("tcp,nw_dst={},tp_dst={}", DB.address(), QUERY.port))?;
    let own = flows.lines().filter(|flow| flow.contains("tp_src=")).count();
    let accepted = campus.hosts.call(&Call { from: WEB, ..QUERY }, Wait::Briefly)?.accepted;
    let (command, output) = campus.listing(&format!("why {} {} tcp/{}", WEB.address(), DB.address(), QUERY.port))?;
    Ok(vec![
        page,
        query,
        check("leaf4", own == 1, format!("has {own} flow to the database, for that one connection")),
        check("db", !accepted, if accepted { "accepted web's connection" } else { "saw no connection from web" })
            .after(command, output),
    ])
}

fn scan(campus: &Campus) -> Result<Vec<Check>> {
    let alert = || campus.event(|event| event["weir"]["detector"] == "sec_vscan");
    probe(campus, INTRUDER, 1..31)?;
    let early = campus.hosts.eventually(Wait::Briefly, alert)?;
    probe(campus, HELPER, 31..61)?;
    let saw = |alert: &Value| {
        let ports = alert["weir"]["value"].as_f64().unwrap_or_default();
        format!("reported a scan of {ports} ports, once the helper had tried 30 others from leaf2")
    };
    let late = campus.hosts.eventually(Wait::Patiently, alert)?;
    let verdict = if early.is_none() { "nothing" } else { "a scan" };
    Ok(vec![
        check("weir", early.is_none(), format!("reported {verdict} for the intruder's 30 ports at leaf1")),
        check(
            "weir",
            late.is_some(),
            late.as_ref().map_or("reported nothing for 60 ports from two leaves".into(), saw),
        ),
    ])
}

/// Sends the database one datagram for each port.
fn probe(campus: &Campus, from: Host, ports: Range<u16>) -> Result<()> {
    let socket = campus.hosts.inside(from, || UdpSocket::bind(from.port(0)))?;
    Ok(ports.into_iter().try_for_each(|port| socket.send_to(&[], DB.port(1000 + port)).map(drop))?)
}

fn bypass(campus: &Campus) -> Result<Vec<Check>> {
    let before = campus.bytes_to_engine()?;
    let listener = campus.hosts.listen(WEB, PAGE.port)?;
    let read = download(campus, &listener)?;
    let share = 100.0 * (campus.bytes_to_engine()? - before) as f64 / DOWNLOAD_BYTES as f64;
    Ok(vec![
        check("backup", read == DOWNLOAD_BYTES, format!("read {read} of {DOWNLOAD_BYTES} bytes")),
        check("leaf3", share > 0.0 && share < 50.0, format!("sent {share:.1} % of that through the engine")),
    ])
}

/// The bytes that have arrived.
fn download(campus: &Campus, listener: &TcpListener) -> Result<u64> {
    let mut client = campus.hosts.dial(BACKUP, WEB, PAGE.port)?;
    let Some((mut server, _)) = campus.hosts.eventually(Wait::Patiently, || Ok(listener.accept().ok()))? else {
        return Ok(0);
    };
    client.set_nonblocking(false)?;
    client.set_read_timeout(Some(Duration::from_secs(5)))?;
    server.set_write_timeout(Some(Duration::from_secs(5)))?;
    thread::scope(|scope| {
        scope.spawn(move || (0..DOWNLOAD_BYTES / 100_000).try_for_each(|_| server.write_all(&[0; 100_000])));
        let (mut read, mut buffer) = (0, vec![0; 1 << 16]);
        while let (Ok(()), Ok(length @ 1..)) = (campus.hosts.interrupt.check(), client.read(&mut buffer)) {
            read += length as u64;
        }
        drop(client);
        Ok(read)
    })
}

fn flood(campus: &Campus) -> Result<Vec<Check>> {
    let (socket, is_over) = (campus.hosts.inside(KIOSK, || UdpSocket::bind(KIOSK.port(0)))?, AtomicBool::new(false));
    let send = || {
        for port in (1..=u16::MAX).take_while(|_| !is_over.load(Ordering::Relaxed)) {
            socket.send_to(&[], DB.port(port))?;
            thread::sleep(Duration::from_micros(200));
        }
        io::Result::Ok(())
    };
    let watch = || {
        let block =
            campus.hosts.eventually(Wait::Patiently, || campus.event(|event| event["event_type"] == "guard"))?;
        let flows = campus.flows("leaf4", "")?;
        let is_about_kiosk = block.is_some_and(|block| block["weir"]["match"]["src_ip"] == KIOSK.address().to_string());
        let is_block = |flow: &&str| flow.contains("hard_timeout") && flow.ends_with("drop");
        let blocks = Vec::from_iter(flows.lines().filter(is_block));
        let saw = format!("has {} flow that drops the flood, and ends by itself", blocks.len());
        Ok(vec![
            check("leaf4", is_about_kiosk && !blocks.is_empty(), saw)
                .after("ovs-ofctl dump-flows leaf4 | grep drop", blocks.join("\n")),
            served(campus, "clerk", &Call { from: CLERK, ..QUERY }, "db, on the same switch,")?,
            served(campus, "laptop", &QUERY, "db")?,
        ])
    };
    thread::scope(|scope| {
        scope.spawn(send);
        let checks = watch();
        is_over.store(true, Ordering::Relaxed);
        checks
    })
}

fn served(campus: &Campus, client: &'static str, call: &Call, server: &str) -> Result<Check> {
    let is_served = campus.hosts.call(call, Wait::Patiently)?.client_read == call.answer.as_bytes();
    Ok(check(client, is_served, format!("asked {server} and got {} answer", if is_served { "the" } else { "no" })))
}
