//! The last step of the fabric demo. Its traffic is datagrams, since TCP would hide a loss by sending again.

use std::net::{TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::campus::{BACKUP, CLERK, Campus};
use crate::demo::hosts::Poll;
use crate::demo::network::{DB, Host, LAPTOP, WEB, Wait};
use crate::demo::step::{Check, check};
use crate::demo::story::QUERY;

const PORT: u16 = 9;
const TARGET: Duration = Duration::from_secs(3);
/// How long the traffic goes on under the new master, which by then has gone over every switch.
const AFTERWARDS: Duration = Duration::from_secs(1);

/// One for each way of enforcing.
const TALKS: [(&str, Host, Host, &str); 3] = [
    ("laptop", LAPTOP, WEB, "between weir switches"),
    ("backup", BACKUP, WEB, "through the engine"),
    ("clerk", CLERK, DB, "within Open vSwitch"),
];

struct Traffic {
    servers: Vec<UdpSocket>,
    clients: Vec<Client>,
}

struct Client {
    socket: UdpSocket,
    sent: u32,
    answered: u32,
}

pub fn act(campus: &Campus) -> Result<Vec<Check>> {
    let (hosts, mut traffic) = (&campus.hosts, Traffic::open(campus)?);
    traffic.ask()?;
    traffic.finish(campus)?;
    let (old, process, _) = campus.master().context("no controller is the master")?;
    let listener = hosts.listen(DB, QUERY.port)?;
    process.signal(libc::SIGKILL)?;
    let (killed, mut outage, mut attempts) = (Instant::now(), None, Vec::<TcpStream>::new());
    hosts.watch(Wait::Patiently, || {
        traffic.ask()?;
        traffic.answer();
        match outage {
            None if listener.accept().is_ok() => outage = Some(killed.elapsed()),
            // TCP itself would try again only after one second, and then after three.
            None if traffic.clients[0].sent % 5 == 0 => attempts.push(hosts.dial(CLERK, DB, QUERY.port)?),
            Some(outage) if killed.elapsed() > outage + AFTERWARDS => return Ok(Poll::Done),
            Some(_) => return Ok(Poll::Progress),
            None => {}
        }
        Ok(Poll::Nothing)
    })?;
    traffic.finish(campus)?;

    let new = campus.master().map(|(name, ..)| name);
    let mut checks =
        vec![check("weir", new.is_some(), format!("{} has taken over from {old}", new.unwrap_or("nobody")))];
    for (Client { sent, answered, .. }, (name, .., way)) in traffic.clients.iter().zip(TALKS) {
        checks.push(check(name, answered == sent, format!("got answers to {answered} of {sent} datagrams, {way}")));
    }
    let saw = |outage: Duration| format!("accepted a new connection {:.1} s after the kill", outage.as_secs_f64());
    checks.push(check("db", outage.is_some(), outage.map_or("accepted no new connection".into(), saw)));
    let is_quick = outage.is_some_and(|outage| outage <= TARGET);
    checks.push(check("clock", is_quick, if is_quick { "that is within 3 s" } else { "that is not within 3 s" }));
    Ok(checks)
}

impl Traffic {
    fn open(campus: &Campus) -> Result<Self> {
        let bind = |host: Host, port| {
            let socket = campus.hosts.inside(host, || UdpSocket::bind(host.port(port)))?;
            anyhow::Ok(socket.set_nonblocking(true).map(|()| socket)?)
        };
        let client = |(_, from, to, _): (_, Host, Host, _)| {
            let socket = bind(from, 0)?;
            socket.connect(to.port(PORT))?;
            Ok(Client { socket, sent: 0, answered: 0 })
        };
        let clients = TALKS.into_iter().map(client).collect::<Result<_>>()?;
        Ok(Self { servers: vec![bind(WEB, PORT)?, bind(DB, PORT)?], clients })
    }

    fn ask(&mut self) -> Result<()> {
        for client in &mut self.clients {
            client.socket.send(&[0])?;
            client.sent += 1;
        }
        Ok(())
    }

    fn answer(&mut self) {
        for server in &self.servers {
            while let Ok((_, client)) = server.recv_from(&mut [0]) {
                // The client counts what is missing.
                let _ = server.send_to(&[0], client);
            }
        }
        for client in &mut self.clients {
            while client.socket.recv(&mut [0]).is_ok() {
                client.answered += 1;
            }
        }
    }

    /// Waits for the answers that are on their way.
    fn finish(&mut self, campus: &Campus) -> Result<()> {
        campus.hosts.watch(Wait::Patiently, || {
            self.answer();
            Ok(if self.clients.iter().all(|client| client.answered >= client.sent) {
                Poll::Done
            } else {
                Poll::Nothing
            })
        })
    }
}
