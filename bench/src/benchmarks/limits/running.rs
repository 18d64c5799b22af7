//! What a running switch is sent: requests, flows over OpenFlow, and more alerts than anybody reads.

use std::fs::OpenOptions;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use weir_lab::traffic::Datagrams;
use weir_lab::{Lab, Weir};

use super::cost::{self, Cost};
use crate::report::{Figure, Target};
use crate::rig::Rig;
use crate::workloads::acl::Acl;

const REQUESTS: usize = 500;
const MAX_BODY: usize = 256 << 10;
const FLOWS: usize = 10_000;
/// Enough to fill every queue of events.
const ALERTS: usize = 150_000;
/// Datagrams that are under way at once.
const WINDOW: usize = 50;

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    let (usual, past) = (MAX_BODY / 10, MAX_BODY + 1);
    let title = format!("{REQUESTS} requests to the API, of {} bytes", 10 * usual);
    let taken = cost::growth(rig, &title, &mut || requests(rig, 10 * usual, 200), &mut || requests(rig, usual, 200))?;
    let title = format!("Refusing {REQUESTS} requests of {} bytes", 10 * past);
    let refused = cost::refusal(rig, &title, &mut || requests(rig, 10 * past, 413), &mut || requests(rig, past, 413))?;
    let title = format!("A bundle of {} flows", 10 * FLOWS);
    let bundled = cost::growth(rig, &title, &mut || bundle(rig, 10 * FLOWS), &mut || bundle(rig, FLOWS))?;
    let title = format!("{} alerts that the file, syslog and a stream do not take", 10 * ALERTS);
    let tenth: cost::Trial = &mut || alerts(rig, ALERTS);
    let flat = [cost::LINEAR, Target::RatioBelow(1.25)];
    let unread = cost::compare(rig, &title, &mut || alerts(rig, 10 * ALERTS), ("a tenth of it", tenth), flat)?;
    Ok([taken, refused, bundled, unread].into_iter().flatten().collect())
}

fn start(rig: &Rig, lab: &Lab, flows: &str, options: &str) -> Result<Weir> {
    lab.write("rules", flows)?;
    Weir::start(lab, &rig.weir.path, &format!("--flows rules --name limits --no-offload {options}"))
}

fn call(lab: &Lab) -> Result<UnixStream> {
    Ok(UnixStream::connect(lab.directory().join("limits.sock"))?)
}

fn requests(rig: &Rig, bytes: usize, status: u16) -> Result<Cost> {
    let (lab, start_of_body) = (Lab::new()?, r#"{"packet":"in_port=1,tcp""#);
    let weir = start(rig, &lab, "actions=drop", "")?;
    let body = format!("{start_of_body}{}}}", " ".repeat(bytes - start_of_body.len() - 1));
    let request = format!("POST /v1/trace HTTP/1.1\r\nHost: localhost\r\nContent-Length: {bytes}\r\n\r\n{body}");
    for _ in 0..REQUESTS {
        let (mut socket, mut answer) = (call(&lab)?, [0; 12]);
        // A refusal comes before all is sent.
        let _ = socket.write_all(request.as_bytes());
        socket.read_exact(&mut answer)?;
        ensure!(answer == format!("HTTP/1.1 {status}").as_bytes(), "weir said {}", answer.escape_ascii());
    }
    Cost::of(weir.process.id())
}

fn bundle(rig: &Rig, flows: usize) -> Result<Cost> {
    let lab = Lab::new()?;
    let weir = start(rig, &lab, "", "")?;
    lab.write("added", Acl::generate(flows).flows())?;
    let added = &weir.ask("flows add --file added --name limits")?["flows"];
    ensure!(added == flows, "weir took {added} flows");
    Cost::of(weir.process.id())
}

/// Every datagram raises an alert, and must arrive.
fn alerts(rig: &Rig, count: usize) -> Result<Cost> {
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    let pipe = lab.directory().join("events");
    lab.switch.run(&format!("mkfifo {}", pipe.display()))?;
    let _unread = OpenOptions::new().read(true).write(true).open(pipe)?;
    let syslog = lab.switch.enter(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))??;
    lab.write("patterns", "alarm\n")?;
    let options = format!("--port 1=p1 --port 2=p2 --no-fold --events events --syslog tcp:{}", syslog.local_addr()?);
    let weir = start(rig, &lab, "actions=sec_dpi(patterns=patterns),flood", &options)?;
    let mut stream = call(&lab)?;
    stream.write_all(b"GET /v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n")?;

    let datagrams = Datagrams::open(&client, &server, 0, (server.ipv4, 9).into())?;
    let [sender, receiver] = datagrams.ends();
    for _ in 0..count / WINDOW {
        (0..WINDOW).try_for_each(|_| sender.send(b"alarm").map(drop))?;
        (0..WINDOW).try_for_each(|_| receiver.recv(&mut [0]).map(drop)).context("forwarding has stopped")?;
    }
    let status = weir.ask("status --name limits")?;
    ensure!(status["alerts"] == count && status["events_lost"].as_u64() > Some(0), "the queues are not full: {status}");
    Cost::of(weir.process.id())
}
