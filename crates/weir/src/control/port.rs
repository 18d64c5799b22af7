//! Ports, as users name them and are told of them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_datapath::{Interface, LinkState, PortLink};
use weir_engine::port;

/// The highest number that the flow syntax can give an ordinary port.
const MAX_NUMBER: u32 = 0xfeff;

/// An ordinary port, or `LOCAL`. In JSON that has its OpenFlow number, as in events.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PortNumber(pub u32);

impl FromStr for PortNumber {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(number @ 1..=MAX_NUMBER) => Ok(Self(number)),
            _ if text.eq_ignore_ascii_case("LOCAL") => Ok(Self(port::LOCAL)),
            _ => Err(format!("a port is a number from 1 to {MAX_NUMBER}, or LOCAL")),
        }
    }
}

impl fmt::Display for PortNumber {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.0 == port::LOCAL { out.write_str("LOCAL") } else { self.0.fmt(out) }
    }
}

/// `N=IFACE`.
#[derive(Clone)]
pub struct Assignment {
    pub port: PortNumber,
    pub interface: Interface,
}

impl FromStr for Assignment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (port, interface) = text.split_once('=').ok_or("write a port as N=IFACE, such as 1=eth1")?;
        Ok(Self { port: port.parse()?, interface: Interface::from_str(interface).map_err(|error| error.to_string())? })
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPort {
    /// Such as `eth3`, `xdp:eth3`, `tap:vm3` or `vxlan:far,local_ip=192.0.2.1,remote_ip=192.0.2.2`.
    pub interface: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Link {
    pub port: PortNumber,
    pub interface: String,
    pub kind: String,
    pub link: String,
    /// Why the link has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub mtu: Option<u32>,
}

impl From<&PortLink> for Link {
    fn from(link: &PortLink) -> Self {
        Self {
            port: PortNumber(link.number),
            interface: link.interface.name.clone(),
            kind: link.interface.kind.name().into(),
            link: link.state.name().into(),
            error: if let LinkState::Failed(why) = &link.state { Some(why.clone()) } else { None },
            mtu: link.mtu,
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "port {} ({}): link {}", self.port, self.interface, self.link)?;
        self.error.iter().try_for_each(|why| write!(out, ": {why}"))
    }
}
