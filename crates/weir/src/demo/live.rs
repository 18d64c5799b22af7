//! The demo on namespaces, with the kernel's own TCP/IP at each host and `weir run` between them.
//!
//! One thread plays all the hosts, through sockets that were opened in their namespaces and never block.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use socket2::{Domain, Socket, Type};
use weir_lab::{Lab, Weir, output_of, read_events};

use super::network::{
    BURST, BURST_PAUSE, BURSTS, Call, FLOOD_DATAGRAM, HOSTS, Host, Network, Outcome, Wait, Why, first_alert,
};
use super::{Interrupt, Rules};

const TICK: Duration = Duration::from_millis(10);

pub struct Live {
    weir: Weir,
    hosts: Vec<weir_lab::Host>,
    events: PathBuf,
    /// That of the rules, which the reader need not see.
    directory: String,
    interrupt: Interrupt,
    _lab: Lab,
}

/// What one look at the sockets found.
enum Poll {
    Nothing,
    Progress,
    Done,
}

impl Live {
    pub fn start(rules: &Rules, interrupt: &Interrupt) -> Result<Self> {
        let lab = Lab::new()?;
        let hosts = HOSTS.iter().map(|host| lab.host(host.0)).collect::<Result<_>>()?;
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
        Ok(Self { weir, hosts, events, directory, interrupt: interrupt.clone(), _lab: lab })
    }

    fn inside<T: Send>(&self, host: Host, work: impl FnOnce() -> io::Result<T> + Send) -> Result<T> {
        Ok(self.hosts[usize::from(host.0) - 1].enter(work)??)
    }

    fn listen(&self, host: Host, port: u16) -> Result<TcpListener> {
        let listener = self.inside(host, || TcpListener::bind(host.port(port)))?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    }

    /// Only sends the SYN.
    fn dial(&self, from: Host, to: Host, port: u16) -> Result<TcpStream> {
        let socket = self.inside(from, || Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None))?;
        // A reset on close leaves nothing that could be sent again during a later step.
        socket.set_linger(Some(Duration::ZERO))?;
        match socket.connect(&to.port(port).into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error.into()),
            _ => Ok(socket.into()),
        }
    }

    /// Polls until it is done, or nothing has happened for long enough. Counting ticks, and not time, gives a busy
    /// machine longer.
    fn watch(&self, wait: Wait, mut poll: impl FnMut() -> Result<Poll>) -> Result<()> {
        let patience = match wait {
            Wait::Briefly => 120,
            Wait::Patiently => 500,
        };
        let mut quiet = 0;
        while quiet < patience {
            self.interrupt.check()?;
            quiet = match poll()? {
                Poll::Nothing => quiet + 1,
                Poll::Progress => 0,
                Poll::Done => break,
            };
            sleep(TICK);
        }
        Ok(())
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
        self.watch(Wait::Briefly, || {
            answer = self.weir.ask(&question)?["answers"][0].take();
            Ok(if answer["verdict"] == expected { Poll::Done } else { Poll::Nothing })
        })?;
        let words = output_of(&mut self.weir.command(&question))?;
        let latest = words.split("\n\n").next().unwrap_or_default().replace(&self.directory, "");
        Ok(Why { answer, listing: Some((format!("weir {question}"), latest)) })
    }

    fn call(&mut self, call: &Call, wait: Wait) -> Result<Outcome> {
        let listener = self.listen(call.to, call.port)?;
        let mut client = self.dial(call.from, call.to, call.port)?;
        let (mut server, mut outcome, mut sent) = (None, Outcome::default(), 0);
        let mut messages = call.request.iter().map(Some).chain([None]);
        self.watch(wait, || {
            if let Ok((stream, _)) = listener.accept() {
                stream.set_nonblocking(true)?;
                (server, outcome.accepted) = (Some(stream), true);
            }
            let Some(server) = &mut server else { return Ok(Poll::Nothing) };
            // Each ends with an error when there is no more for now, and keeps what it has read.
            let _ = (server.read_to_end(&mut outcome.server_read), client.read_to_end(&mut outcome.client_read));
            if outcome.client_read.len() >= call.answer.len() {
                return Ok(Poll::Done);
            }
            if outcome.server_read.len() < sent {
                return Ok(Poll::Nothing);
            }
            match messages.next() {
                Some(Some(piece)) => client.write_all(piece.as_bytes()).map(|()| sent += piece.len())?,
                Some(None) => server.write_all(call.answer.as_bytes())?,
                None => return Ok(Poll::Nothing),
            }
            Ok(Poll::Progress)
        })?;
        Ok(outcome)
    }

    fn scan(&mut self, from: Host, to: Host, ports: &[u16], open: u16) -> Result<Vec<u16>> {
        let _listener = self.listen(to, open)?;
        let (mut waiting, mut answered) = (Vec::new(), Vec::new());
        let mut untried = ports.iter();
        self.watch(Wait::Briefly, || {
            let before = (untried.len(), answered.len());
            if let Some(&port) = untried.next() {
                waiting.push((port, self.dial(from, to, port)?));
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
        let victim = self.inside(to, || UdpSocket::bind(to.port(port)))?;
        let attacker = self.inside(from, || UdpSocket::bind(from.port(0)))?;
        victim.set_nonblocking(true)?;
        let drain = || std::iter::from_fn(|| victim.recv(&mut [0]).ok()).count();
        let mut arrived = 0;
        for _ in 0..BURSTS {
            self.interrupt.check()?;
            (0..BURST).try_for_each(|_| attacker.send_to(FLOOD_DATAGRAM, to.port(port)).map(drop))?;
            sleep(BURST_PAUSE);
            arrived += drain();
        }
        self.watch(Wait::Briefly, || {
            let late = drain();
            arrived += late;
            Ok(if late == 0 { Poll::Nothing } else { Poll::Progress })
        })?;
        Ok(arrived)
    }

    fn alert(&mut self, detector: &str) -> Result<Option<Value>> {
        let mut alert = None;
        self.watch(Wait::Briefly, || {
            alert = first_alert(read_events(&self.events)?, detector);
            Ok(if alert.is_some() { Poll::Done } else { Poll::Nothing })
        })?;
        Ok(alert)
    }
}
