//! Where connections go to and come from, written as Open vSwitch writes it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use crate::events::HostPort;

const DEFAULT_PORT: u16 = 6653;

/// A controller to call.
#[derive(Clone, Debug, PartialEq)]
pub enum Active {
    Tcp { address: HostPort, is_tls: bool },
    Unix(PathBuf),
}

/// A place to be called at.
#[derive(Clone, Debug, PartialEq)]
pub enum Passive {
    Tcp { address: SocketAddr, is_tls: bool },
    Unix(PathBuf),
}

impl FromStr for Active {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            Some((kind @ ("tcp" | "ssl"), address)) => {
                Ok(Self::Tcp { address: HostPort::parse(address, DEFAULT_PORT)?, is_tls: kind == "ssl" })
            }
            Some(("unix", path)) if !path.is_empty() => Ok(Self::Unix(path.into())),
            Some(("ptcp" | "pssl" | "punix", _)) => Err("to wait for connections, use --listen".into()),
            _ => Err("write tcp:HOST[:PORT], ssl:HOST[:PORT] or unix:PATH".into()),
        }
    }
}

impl FromStr for Passive {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            Some((kind @ ("ptcp" | "pssl"), rest)) => {
                let (port, host) = rest.split_once(':').map_or((rest, None), |(port, host)| (port, Some(host)));
                let port = if port.is_empty() { Ok(DEFAULT_PORT) } else { port.parse() };
                let port = port.map_err(|_| format!("the port comes first: {kind}:PORT[:ADDRESS]"))?;
                let ip = host.map_or(Ok(Ipv4Addr::LOCALHOST.into()), |host| {
                    host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host).parse::<IpAddr>()
                });
                let ip = ip.map_err(|_| "the address must be one such as 10.0.0.1 or [::]")?;
                Ok(Self::Tcp { address: (ip, port).into(), is_tls: kind == "pssl" })
            }
            Some(("punix", path)) if !path.is_empty() => Ok(Self::Unix(path.into())),
            Some(("tcp" | "ssl" | "unix", _)) => {
                Err("to listen, write ptcp:, pssl: or punix:; for a switch to call a controller, use --controller"
                    .into())
            }
            _ => Err("write ptcp:PORT[:ADDRESS], pssl:PORT[:ADDRESS] or punix:PATH".into()),
        }
    }
}

impl fmt::Display for Active {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp { address, is_tls } => write!(out, "{}:{address}", if *is_tls { "ssl" } else { "tcp" }),
            Self::Unix(path) => write!(out, "unix:{}", crate::load::shown(path)),
        }
    }
}

impl fmt::Display for Passive {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp { address, is_tls } => {
                write!(out, "{}:{}:", if *is_tls { "pssl" } else { "ptcp" }, address.port())?;
                if address.is_ipv6() { write!(out, "[{}]", address.ip()) } else { address.ip().fmt(out) }
            }
            Self::Unix(path) => write!(out, "punix:{}", crate::load::shown(path)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_out_is_loopback_and_the_usual_port() {
        for (text, full) in
            [("ptcp:", "ptcp:6653:127.0.0.1"), ("pssl:7", "pssl:7:127.0.0.1"), ("ptcp::::", "ptcp:6653:[::]")]
        {
            assert_eq!(text.parse::<Passive>().unwrap().to_string(), full);
        }
        for (text, full) in [("tcp:c0.example", "tcp:c0.example:6653"), ("ssl:[fd00::1]:9", "ssl:[fd00::1]:9")] {
            assert_eq!(text.parse::<Active>().unwrap().to_string(), full);
        }
    }
}
