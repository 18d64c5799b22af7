//! The demo on namespaces, with the kernel's own TCP/IP at each host and `weir run` between them.

use std::io;
use std::net::{TcpStream, UdpSocket};
use std::path::PathBuf;
use std::thread::sleep;

use anyhow::Result;
use serde_json::Value;
use weir_lab::{Lab, Weir, output_of, read_events};

use super::hosts::{Hosts, Poll};
use super::network::{
    BURST, BURST_PAUSE, BURSTS, Call, FLOOD_DATAGRAM, HOSTS, Host, Network, Outcome, Wait, Why, first_alert,
};
use super::{Interrupt, Rules};

pub struct Live {
    weir: Weir,
    hosts: Hosts,
    events: PathBuf,
    /// That of the rules, which the reader need not see.
    directory: String,
    _lab: Lab,
}

impl Live {
    pub fn start(rules: &Rules, interrupt: &Interrupt) -> Result<Self> {
        let lab = Lab::new()?;
        let hosts = Hosts::new(HOSTS.iter().map(|host| lab.host(host.0)).collect::<Result<_>>()?, interrupt);
        let (events, ports) = (lab.directory().join("events.json"), HOSTS.map(|Host(n)| format!("--port={n}=p{n}")));
        let weir = Weir::start_with(&lab, std::env::current_exe()?, |command| {
            command
                .args(ports)
                .args((!rules.is_policy()).then_some("--flows"))
                .arg(rules.path())
                .arg("--events")
                .arg(&events);
        })?;
        let directory = rules.path().with_file_name("").display().to_string();
        Ok(Self { weir, hosts, events, directory, _lab: lab })
    }
}

impl Network for Live {
    fn reload(&mut self) -> Result<()> {
        self.weir.ask("reload").map(drop)
    }

    fn learn(&mut self) -> Result<String> {
        output_of(&mut self.weir.command("learn"))
    }

    fn why(&mut self, call: &Call, expected: &str) -> Result<Why> {
        let question = format!("why {} {} tcp/{}", call.from.address(), call.to.address(), call.port);
        let mut answer = Value::Null;
        self.hosts.watch(Wait::Briefly, || {
            answer = self.weir.ask(&question)?["answers"][0].take();
            Ok(if answer["verdict"] == expected { Poll::Done } else { Poll::Nothing })
        })?;
        let words = output_of(&mut self.weir.command(&question))?;
        let latest = words.split("\n\n").next().unwrap_or_default().replace(&self.directory, "");
        Ok(Why { answer, listing: Some((format!("weir {question}"), latest)) })
    }

    fn call(&mut self, call: &Call, wait: Wait) -> Result<Outcome> {
        self.hosts.call(call, wait)
    }

    fn scan(&mut self, from: Host, to: Host, ports: &[u16], open: u16) -> Result<Vec<u16>> {
        let _listener = self.hosts.listen(to, open)?;
        let (mut waiting, mut answered) = (Vec::new(), Vec::new());
        let mut untried = ports.iter();
        self.hosts.watch(Wait::Briefly, || {
            let before = (untried.len(), answered.len());
            if let Some(&port) = untried.next() {
                waiting.push((port, self.hosts.dial(from, to, port)?));
            }
            let is_answered = |(_, probe): &mut (u16, TcpStream)| {
                let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
                probe.peer_addr().is_ok() || probe.take_error().ok().flatten().is_some_and(refused)
            };
            answered.extend(waiting.extract_if(.., is_answered).map(|(port, _)| port));
            Ok(if before == (untried.len(), answered.len()) { Poll::Nothing } else { Poll::Progress })
        })?;
        Ok(answered)
    }

    fn flood(&mut self, from: Host, to: Host, port: u16) -> Result<usize> {
        let victim = self.hosts.inside(to, || UdpSocket::bind(to.port(port)))?;
        let attacker = self.hosts.inside(from, || UdpSocket::bind(from.port(0)))?;
        victim.set_nonblocking(true)?;
        let drain = || std::iter::from_fn(|| victim.recv(&mut [0]).ok()).count();
        let mut arrived = 0;
        for _ in 0..BURSTS {
            self.hosts.interrupt.check()?;
            (0..BURST).try_for_each(|_| attacker.send_to(FLOOD_DATAGRAM, to.port(port)).map(drop))?;
            sleep(BURST_PAUSE);
            arrived += drain();
        }
        self.hosts.watch(Wait::Briefly, || {
            let late = drain();
            arrived += late;
            Ok(if late == 0 { Poll::Nothing } else { Poll::Progress })
        })?;
        Ok(arrived)
    }

    fn alert(&mut self, detector: &str) -> Result<Option<Value>> {
        self.hosts.eventually(Wait::Briefly, || Ok(first_alert(read_events(&self.events)?, detector)))
    }
}
