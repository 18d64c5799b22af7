//! New flows through Open vSwitch with weir as its engine, against the same switch alone, after Hayes.
//!
//! One host sends SYNs at a steady rate, each a new flow, to another that ignores them. Meanwhile a third fetches a page
//! from a fourth, on a new connection each time. A contender's *limit* is the highest rate at which the flows arrive and
//! the page is not much slower than with no load.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use weir_lab::traffic::wait_for_ping;
use weir_lab::{Host, Network, Process, RawSocket, wait_until};
use weir_wire::build::Draft;
use weir_wire::numbers::tcp::SYN;

use crate::report::{Figure, Series, Target, median};
use crate::rig::{Rig, join};

const PEER: &str = "Open vSwitch alone";
/// Of the flows, the share that must arrive, and be seen by the engine.
const ARRIVING: f64 = 0.99;
const SLOWDOWN: f64 = 1.5;
const SHARE: f64 = 0.8;
/// The limit is looked for between these rates, by halving the ratio of the two so many times.
const RATES: (f64, f64) = (1_000.0, 512_000.0);
const STEPS: usize = 8;
const STEP: Duration = Duration::from_millis(300);
/// Between fetches, and for queues to drain.
const PAUSE: Duration = Duration::from_millis(2);
const REST: Duration = Duration::from_millis(50);
/// What a fetch counts as if a packet of it is lost.
const LOST: Duration = Duration::from_millis(50);
const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: bench\r\nConnection: close\r\n\r\n";
const PAGE_BYTES: usize = 1_000;
/// No host has it, so the reflector's kernel drops the load without a word.
const NOBODY: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 99);

struct Site {
    network: Network,
    controller: Option<Process>,
    generator: Host,
    reflector: Host,
    client: Host,
    listener: TcpListener,
    socket: RawSocket,
    /// No flow comes twice.
    flows: u32,
}

/// What came of one rate.
struct Step {
    /// The share of the flows that were due which arrived, and which the engine saw if that is less.
    arrived: f64,
    /// The median, in microseconds.
    delay: f64,
}

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    let mut alone = Site::new(rig, None)?;
    let mut figures = Vec::new();
    for mode in ["active", "passive"] {
        let mut site = Site::new(rig, Some(mode))?;
        let [ours, theirs] = rig.interleave([&mut || site.limit(), &mut || alone.limit()])?;
        let rate = (SHARE * median(&theirs)).min(median(&ours));
        let theirs = Series::new(PEER, theirs);
        figures.push(Figure::new(format!("New flows, {mode}"), "/s", ours, theirs, Target::RatioAtLeast(SHARE)));
        let site = std::cell::RefCell::new(site);
        let delay = |rate| site.borrow_mut().step(rate).map(|step| step.delay);
        let [loaded, idle] = rig.interleave([&mut || delay(rate), &mut || delay(0.0)])?;
        let title = format!("HTTP delay at {rate:.0} new flows a second, {mode}");
        figures.push(Figure::new(title, "µs", loaded, Series::new("with no load", idle), Target::RatioBelow(SLOWDOWN)));
    }
    let mut looped = Site::new(rig, None)?;
    looped.loop_through_a_cable()?;
    let [ours, theirs] = rig.interleave([&mut || looped.limit(), &mut || alone.limit()])?;
    let title = "New flows, with a bare cable in an active engine's place";
    figures.push(Figure::new(title, "/s", ours, Series::new(PEER, theirs), Target::None));
    Ok(figures)
}

/// Only an engine can tell the application, so every flow visits it.
fn policy(mode: &str) -> String {
    let midstream = mode == "passive";
    format!(
        "version: 1
fabric: {{ switches: {{ s: {{ dpid: 1 }} }}, engines: {{ e: {{ dpid: e1, mode: {mode} }} }} }}
ports: {{ all: {{ interface: 'p*' }} }}
rules:
  - {{ service: tcp/80, app: http, midstream: {midstream}, action: allow }}
  - {{ service: icmp, action: allow }}
"
    )
}

impl Site {
    fn new(rig: &Rig, mode: Option<&str>) -> Result<Self> {
        let mut network = Network::new(&rig.weir.path)?;
        network.stock("s", 1);
        let [generator, reflector, client, server] = [1, 2, 3, 4].map(|number| network.host(number, "s"));
        let (generator, reflector, client, server) = (generator?, reflector?, client?, server?);
        let mut controller = None;
        if let Some(mode) = mode {
            network.weir("e", 0xe1, "").link("s", "e")?;
            network.lab.write("weir.yaml", policy(mode))?;
            controller = Some(network.controller(1, "weir.yaml")?);
            network.start(1)?;
            let is_served =
                |status: serde_json::Value| status["in_step"] == true && status["switches"][0]["engines"].is_object();
            wait_until("the engine is found", || network.ask("c1", "status").is_ok_and(is_served))?;
        } else {
            network.start(0)?;
            network.ovs()?.ofctl("-O OpenFlow13 add-flow s actions=normal")?;
        }
        wait_for_ping(&client, server.ipv4)?;
        let (listener, socket) =
            (server.enter(|| TcpListener::bind((server.ipv4, 80)))??, RawSocket::open(&generator, "eth0")?);
        Ok(Self { network, controller, generator, reflector, client, listener, socket, flows: 0 })
    }

    /// An engine that costs nothing, which shows what the switch itself pays for the detour.
    fn loop_through_a_cable(&self) -> Result<()> {
        let (ovs, namespace) = (self.network.ovs()?, &self.network.lab.switch);
        namespace.connect("out", namespace, "back")?;
        ovs.add_port("s", 5, "out", "")?;
        ovs.add_port("s", 6, "back", "")?;
        let mut flows = String::from("priority=3,arp,actions=1,2,3,4\npriority=0,actions=5\n");
        flows
            .extend((1..=4).map(|host| format!("priority=2,in_port=6,dl_dst=02:00:00:00:00:0{host},actions={host}\n")));
        self.network.lab.write("loop.flows", flows + "priority=1,in_port=6,actions=drop\n")?;
        ovs.ofctl("-O OpenFlow13 replace-flows s loop.flows").map(drop)
    }

    fn limit(&mut self) -> Result<f64> {
        // A switch that has forgotten the reflector would flood the load.
        wait_for_ping(&self.generator, self.reflector.ipv4)?;
        let (idle, (mut low, mut high)) = (self.step(0.0)?.delay, RATES);
        ensure!(idle < LOST.as_secs_f64() * 1e6, "the page does not come with no load");
        for _ in 0..STEPS {
            let rate = (low * high).sqrt();
            let mut holds = || self.step(rate).map(|step| step.arrived >= ARRIVING && step.delay <= SLOWDOWN * idle);
            // One stall of the machine would else halve the result.
            if holds()? || holds()? { low = rate } else { high = rate }
        }
        Ok(if low > RATES.0 { low } else { 0.0 })
    }

    fn step(&mut self, rate: f64) -> Result<Step> {
        let (due, before) = ((rate * STEP.as_secs_f64()) as u32, self.counters()?);
        let frames = Vec::from_iter((self.flows..self.flows + due).map(|flow| self.syn(flow)));
        self.flows += due;
        let (began, target) = (Instant::now(), self.listener.local_addr()?);
        let delays = thread::scope(|scope| {
            let load = scope.spawn(|| send_steadily(&self.socket, &frames, began));
            let delays = self.client.enter(|| fetch_all(&self.listener, target, began))?;
            join(load)?;
            delays
        })?;
        thread::sleep(REST);
        let after = self.counters()?;
        let arrived = before.iter().zip(after).map(|(before, after)| after - before).min().unwrap_or(0);
        Ok(Step { arrived: arrived as f64 / f64::from(due.max(1)), delay: median(&delays) })
    }

    /// From 65,536 addresses, so that no source has more than its share of the engine's table.
    fn syn(&self, flow: u32) -> Vec<u8> {
        let [high, low, a, b] = flow.to_be_bytes();
        let source = (Ipv4Addr::new(198, 19, a, b), 1024 + u16::from_be_bytes([high, low]));
        let draft = Draft::tcp(source.into(), (NOBODY, 80).into()).flags(SYN).seq(flow);
        draft.macs(self.generator.mac(), self.reflector.mac()).finish()
    }

    /// The frames that have reached the reflector, and the connections that the engine has made.
    fn counters(&self) -> Result<Vec<u64>> {
        let table = self.reflector.enter(|| std::fs::read_to_string("/proc/thread-self/net/dev"))??;
        let arrived = table.split_once("eth0:").and_then(|(_, rest)| rest.split_whitespace().nth(1)?.parse().ok());
        let status = self.controller.as_ref().map(|_| self.network.ask("e", "status")).transpose()?;
        let judged = status.map(|status| status["connections"]["total"].as_u64());
        [arrived].into_iter().chain(judged).collect::<Option<_>>().context("a counter is missing")
    }
}

/// What is not sent by the end of the step counts as lost.
fn send_steadily(socket: &RawSocket, frames: &[Vec<u8>], began: Instant) -> Result<()> {
    for (nth, frame) in frames.iter().enumerate() {
        let now = began.elapsed();
        if now > STEP + PAUSE {
            break;
        }
        if let Some(early) = STEP.mul_f64(nth as f64 / frames.len() as f64).checked_sub(now) {
            thread::sleep(early);
        }
        socket.send(frame)?;
    }
    Ok(())
}

/// One thread is both client and server, since each waits for the other anyway.
fn fetch_all(listener: &TcpListener, target: SocketAddr, began: Instant) -> Result<Vec<f64>> {
    socket2::SockRef::from(listener).set_read_timeout(Some(LOST))?;
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {PAGE_BYTES}\r\n\r\n");
    let (mut page, mut delays) = ([head.as_bytes(), &[b'x'; PAGE_BYTES]].concat(), Vec::new());
    let mut fetch = || -> std::io::Result<()> {
        let mut near = TcpStream::connect_timeout(&target, LOST)?;
        near.set_read_timeout(Some(LOST))?;
        near.write_all(REQUEST)?;
        let own = near.local_addr()?;
        let mut far = loop {
            // One that was given up may come late.
            if let Some((far, _)) = Some(listener.accept()?).filter(|(_, peer)| *peer == own) {
                break far;
            }
        };
        far.read_exact(&mut [0; REQUEST.len()])?;
        far.write_all(&page)?;
        near.read_exact(&mut page)
    };
    while began.elapsed() < STEP {
        thread::sleep(PAUSE);
        let asked = Instant::now();
        delays.push(fetch().map_or(LOST, |()| asked.elapsed()).as_secs_f64() * 1e6);
    }
    Ok(delays)
}
