//! The usual shape of a lab: hosts in a star around one switch.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;

use crate::Namespace;

/// A namespace for the switch, and a scratch directory.
pub struct Lab {
    pub switch: Namespace,
    directory: TempDir,
}

/// A namespace with one interface, `eth0`.
pub struct Host {
    namespace: Namespace,
    pub ipv4: Ipv4Addr,
    pub ipv6: Ipv6Addr,
}

impl Lab {
    pub fn new() -> Result<Self> {
        Self::around(Namespace::new()?)
    }

    /// One whose switch runs in a namespace that is there already.
    pub fn around(switch: Namespace) -> Result<Self> {
        Ok(Self { switch, directory: tempfile::Builder::new().prefix("weir-lab-").tempdir()? })
    }

    /// Host N, plugged into the switch's interface `pN`. It has 198.18.0.N/24, fd00::N/64 (N in hexadecimal) and
    /// the MAC address 02:00:00:00:00:N.
    pub fn host(&self, number: u8) -> Result<Host> {
        let host = Host {
            namespace: Namespace::new()?,
            ipv4: Ipv4Addr::new(198, 18, 0, number),
            ipv6: Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, number.into()),
        };
        self.plug(&host)?;
        Ok(host)
    }

    /// Gives a host its link to the switch: at first, or again after that link was deleted.
    pub fn plug(&self, host: &Host) -> Result<()> {
        let number = host.ipv4.octets()[3];
        self.switch.add_veth(&format!("p{number}"), host, "eth0")?;
        let lines = format!(
            "link set eth0 up
             link set eth0 address 02:00:00:00:00:{number:02x}
             address add {}/24 dev eth0
             address add {}/64 dev eth0 nodad",
            host.ipv4, host.ipv6
        );
        host.batch("ip", &lines)
    }

    /// Whether an interface of the switch has the qdisc that weir gives its ports.
    pub fn is_attached(&self, interface: &str) -> Result<bool> {
        Ok(self.switch.run(&format!("tc qdisc show dev {interface}"))?.contains("clsact"))
    }

    /// The scratch directory, which is removed with the lab.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Writes a file in the scratch directory and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.directory().join(name);
        std::fs::write(&path, contents)?;
        Ok(path)
    }
}

impl Host {
    pub fn addresses(&self) -> [IpAddr; 2] {
        [self.ipv4.into(), self.ipv6.into()]
    }

    pub fn mac(&self) -> [u8; 6] {
        [2, 0, 0, 0, 0, self.ipv4.octets()[3]]
    }
}

impl Deref for Host {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn hosts_reach_each_other_only_through_the_switch() -> Result<()> {
        crate::needs_root!();
        let lab = Lab::new()?;
        let (client, server) = (lab.host(1)?, lab.host(2)?);
        assert!(client.run(&format!("ping -c 1 -W 0.2 {}", server.ipv4)).is_err());
        for line in ["add br0 up type bridge", "set p1 master br0", "set p2 master br0"] {
            lab.switch.run(&format!("ip link {line}"))?;
        }
        let listener = server.enter(|| TcpListener::bind((server.ipv4, 80)))??;
        let _stream = client.enter(|| TcpStream::connect((server.ipv4, 80)))??;
        assert_eq!(listener.accept()?.1.ip(), client.ipv4);
        Ok(())
    }
}
