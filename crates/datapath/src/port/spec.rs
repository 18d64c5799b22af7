//! What a user writes to name an interface: `IFACE`, `xdp:IFACE`, `tap:NAME` or `vxlan:NAME,OPTIONS`.

use std::fmt;
use std::str::FromStr;

use super::Vxlan;

/// How frames get in and out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortKind {
    Packet,
    Xdp,
    Tap,
    /// No interface has its name.
    Vxlan(Vxlan),
}

impl PortKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Packet => "packet",
            Self::Xdp => "xdp",
            Self::Tap => "tap",
            Self::Vxlan(_) => "vxlan",
        }
    }

    /// Whether the port takes an interface that the host has.
    pub fn takes_interface(self) -> bool {
        matches!(self, Self::Packet | Self::Xdp)
    }
}

/// An interface, and the way to use it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub kind: PortKind,
    pub name: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InterfaceError {
    #[error("unknown kind of port {0:?}: write IFACE, xdp:IFACE, tap:NAME or vxlan:NAME,OPTIONS")]
    Kind(String),
    #[error("{0:?} is not an interface name: that has 1 to 15 characters, without spaces, '/', ':' or '%'")]
    Name(String),
    #[error("{0}")]
    Tunnel(String),
}

impl FromStr for Interface {
    type Err = InterfaceError;

    fn from_str(text: &str) -> Result<Self, InterfaceError> {
        let (kind, name) = match text.split_once(':') {
            None => (PortKind::Packet, text),
            Some(("xdp", name)) => (PortKind::Xdp, name),
            Some(("tap", name)) => (PortKind::Tap, name),
            Some(("vxlan", rest)) => {
                let mut parts = rest.split(',');
                let name = parts.next().unwrap_or_default();
                (PortKind::Vxlan(Vxlan::parse(parts).map_err(InterfaceError::Tunnel)?), name)
            }
            Some((kind, _)) => return Err(InterfaceError::Kind(kind.into())),
        };
        let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"/:%".contains(&byte);
        if !(1..libc::IFNAMSIZ).contains(&name.len()) || !name.bytes().all(is_allowed) {
            return Err(InterfaceError::Name(name.into()));
        }
        Ok(Self { kind, name: name.into() })
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.kind {
            PortKind::Packet => write!(out, "{}", self.name),
            PortKind::Vxlan(options) => write!(out, "vxlan:{},{options}", self.name),
            kind => write!(out, "{}:{}", kind.name(), self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_reads_back_as_written() {
        for (text, kind) in [("eth0.7", PortKind::Packet), ("xdp:eth1", PortKind::Xdp), ("tap:vm-1", PortKind::Tap)] {
            let interface: Interface = text.parse().unwrap();
            assert_eq!((interface.kind, interface.to_string().as_str()), (kind, text));
        }
    }

    #[test]
    fn what_the_kernel_would_cut_or_expand_is_refused() {
        for name in ["", "sixteen-letters!", "tap%d", "a b", "a\u{1b}"] {
            assert_eq!(name.parse::<Interface>(), Err(InterfaceError::Name(name.into())));
        }
        assert_eq!("dpdk:0".parse::<Interface>(), Err(InterfaceError::Kind("dpdk".into())));
    }
}
