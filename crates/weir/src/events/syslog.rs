//! Events as syslog messages: as the C library writes them on a Unix socket, and by RFC 5424 on the network.

use std::io::Write;
use std::str::FromStr;
use std::time::SystemTime;

use weir_engine::{Alert, Event};

use super::eve;
use super::link::{HostPort, Link, Peer};
use super::queue::Loss;
use super::writer::Sink;

const LOCAL_SOCKET: &str = "/dev/log";
const PORT: u16 = 514;
const DAEMON_FACILITY: u8 = 3;

#[derive(Clone, Copy)]
enum Severity {
    Error = 3,
    Warning,
    Notice,
    Info,
}

/// What `--syslog` names.
#[derive(Clone, Debug)]
pub struct Target(pub Peer);

pub struct Syslog {
    link: Link,
    host: String,
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(match text.split_once(':') {
            None if text == "local" => Peer::Unix(LOCAL_SOCKET.into()),
            Some(("unix", path)) if !path.is_empty() => Peer::Unix(path.into()),
            Some(("udp", address)) => Peer::Udp(HostPort::parse(address, PORT)?),
            Some(("tcp", address)) => Peer::Tcp(HostPort::parse(address, PORT)?),
            _ => return Err("expected local, unix:PATH, udp:HOST:PORT or tcp:HOST:PORT".into()),
        }))
    }
}

impl Syslog {
    pub fn new(link: Link) -> Self {
        let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let name: String = name.chars().filter(char::is_ascii_graphic).collect();
        Self { link, host: if name.is_empty() { "-".into() } else { name } }
    }

    /// `write` appends a line of JSON.
    fn push(&mut self, severity: Severity, kind: &str, write: impl FnOnce(&mut Vec<u8>)) {
        let (priority, id, mut message) = (DAEMON_FACILITY << 3 | severity as u8, std::process::id(), Vec::new());
        // Memory takes every write.
        let _ = if let Peer::Unix(_) = self.link.peer() {
            write!(message, "<{priority}>{} weir[{id}]: ", jiff::Zoned::now().strftime("%b %e %H:%M:%S"))
        } else {
            let time = humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH));
            write!(message, "<{priority}>1 {time} {} weir {id} {kind} - ", self.host)
        };
        write(&mut message);
        message.pop();
        self.link.push(message, 1);
    }
}

impl Sink for Syslog {
    fn add(&mut self, event: &Event) {
        self.push(severity(event), eve::event_type(event), |out| match event {
            // Daemons cut long messages, which would leave broken JSON.
            Event::Alert(alert) => eve::write_event(&Event::Alert(Alert { packet: None, ..alert.clone() }), out),
            event => eve::write_event(event, out),
        });
    }

    fn add_loss(&mut self, loss: Loss) {
        self.push(Severity::Warning, "lost", |out| eve::write_loss(loss, SystemTime::now(), out));
    }

    fn flush(&mut self) -> Result<(), String> {
        self.link.flush().map_err(|error| format!("cannot send events to syslog at {}: {error}", self.link.peer()))
    }
}

fn severity(event: &Event) -> Severity {
    match event {
        Event::Alert(alert) if alert.signature.severity <= 1 => Severity::Error,
        Event::Health(health) if health.failure.is_none() => Severity::Notice,
        Event::Alert(_) | Event::Quarantine(_) | Event::Limit(_) | Event::Health(_) => Severity::Warning,
        Event::Bulletin(bulletin) if bulletin.is_warning => Severity::Warning,
        Event::Flow(..) | Event::Exchange(_) => Severity::Info,
        Event::Decision(_) | Event::Bulletin(_) => Severity::Notice,
    }
}
