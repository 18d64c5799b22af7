//! The options of a VXLAN port, which have the names that Open vSwitch gives them.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};

use weir_wire::is_unicast;

const USUAL_PORT: u16 = 4789;
pub const MAX_KEY: u32 = 0xff_ffff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vxlan {
    /// The remote end has the same UDP port.
    pub(crate) local: SocketAddrV4,
    /// None leaves it to the flows, as for the key.
    pub(super) remote: Option<Ipv4Addr>,
    pub(super) key: Option<u32>,
}

impl Vxlan {
    pub fn between(local: Ipv4Addr, remote: Ipv4Addr, key: u32) -> Self {
        Self { local: SocketAddrV4::new(local, USUAL_PORT), remote: Some(remote), key: Some(key) }
    }

    /// None unless it has these ends and one key.
    pub fn key_between(self, local: Ipv4Addr, remote: Ipv4Addr) -> Option<u32> {
        self.key.filter(|_| *self.local.ip() == local && self.remote == Some(remote))
    }

    pub fn parse<'a>(options: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let (mut local, mut remote, mut key, mut port, mut seen) = (None, None, Some(0), USUAL_PORT, BTreeSet::new());
        for option in options {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let wrong = |wanted| format!("{option:?}: {name} is {wanted}");
            let address = || value.parse::<Ipv4Addr>().ok().filter(|&address| is_unicast(address));
            match name {
                _ if !seen.insert(name) => return Err(format!("{name} is given twice")),
                "local_ip" => local = Some(address().ok_or_else(|| wrong("one IPv4 address of this machine"))?),
                "remote_ip" if value == "flow" => remote = Some(None),
                "remote_ip" => remote = Some(Some(address().ok_or_else(|| wrong("one host's IPv4 address, or flow"))?)),
                "key" if value == "flow" => key = None,
                "key" => key = Some(parse_key(value).ok_or_else(|| wrong("a number from 0 to 16777215, or flow"))?),
                "dst_port" => {
                    port = value.parse().ok().filter(|&port| port != 0).ok_or_else(|| wrong("from 1 to 65535"))?;
                }
                _ => {
                    return Err(format!("unknown option {name:?}: a tunnel has local_ip, remote_ip, key and dst_port"));
                }
            }
        }
        let (Some(local), Some(remote)) = (local, remote) else {
            return Err("write a tunnel as vxlan:NAME,local_ip=ADDRESS,remote_ip=ADDRESS".into());
        };
        if remote == Some(local) {
            return Err("remote_ip is the same as local_ip".into());
        }
        Ok(Self { local: SocketAddrV4::new(local, port), remote, key })
    }
}

fn parse_key(text: &str) -> Option<u32> {
    let number = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 16));
    number.ok().filter(|&key| key <= MAX_KEY)
}

impl fmt::Display for Vxlan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let remote = self.remote.map_or("flow".into(), |remote| remote.to_string());
        let key = self.key.map_or("flow".into(), |key| key.to_string());
        write!(out, "local_ip={},remote_ip={remote},key={key},dst_port={}", self.local.ip(), self.local.port())
    }
}

#[cfg(test)]
mod tests {
    use crate::Interface;

    #[test]
    fn a_tunnel_reads_back_with_its_defaults() {
        for (options, shown) in [
            ("remote_ip=10.0.0.2", "remote_ip=10.0.0.2,key=0,dst_port=4789"),
            ("key=flow,remote_ip=flow", "remote_ip=flow,key=flow,dst_port=4789"),
            ("remote_ip=flow,key=0xffffff,dst_port=8472", "remote_ip=flow,key=16777215,dst_port=8472"),
        ] {
            let interface: Interface = format!("vxlan:far,local_ip=10.0.0.1,{options}").parse().unwrap();
            assert_eq!(interface.to_string(), format!("vxlan:far,local_ip=10.0.0.1,{shown}"));
            assert_eq!(interface.to_string().parse(), Ok(interface));
        }
    }

    #[test]
    fn a_wrong_option_is_named() {
        for (options, cause) in [
            ("remote_ip=flow", "write a tunnel as"),
            ("local_ip=10.0.0.1", "write a tunnel as"),
            ("local_ip=0.0.0.0", "local_ip is one IPv4 address"),
            ("local_ip=flow", "local_ip is one IPv4 address"),
            ("remote_ip=fd00::1", "remote_ip is one host's"),
            ("remote_ip=239.1.1.1", "remote_ip is one host's"),
            ("local_ip=10.0.0.1,remote_ip=10.0.0.1", "the same"),
            ("key=16777216", "key is a number"),
            ("key=1,key=2", "key is given twice"),
            ("dst_port=0", "dst_port is from 1"),
            ("tos=inherit", "unknown option \"tos\""),
        ] {
            let error = format!("vxlan:far,{options}").parse::<Interface>().unwrap_err().to_string();
            assert!(error.contains(cause), "{options}: {error}");
        }
    }
}
