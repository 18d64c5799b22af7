//! A private network namespace for a transparent proxy, joined to the switch by two veths.
//!
//! Whatever TCP comes in by the veth *hosts* goes to the proxy, whichever address it is for. What is sent from one of the
//! enclave's own addresses leaves by the veth *peers*, and all else by *hosts*. Nothing is forwarded.
//!
//! The machine's own routes, firewall and settings are not touched. The namespace has no name, so it ends with the process,
//! and its veths soon after.

mod diversion;
mod routes;
mod veths;

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

pub use self::veths::Veth;
use super::link::{Link, own_group};
use super::{During, check};
use crate::leftovers::name_hash;
use crate::privileges::{Capabilities, needing};

/// The names of the veths' inner ends.
const INNER: [&str; 2] = ["hosts", "peers"];
const LOOPBACK: u32 = 1;

/// It stays with the thread that has [entered](Enclave::enter) it, since all that it does acts on that thread's namespace.
pub struct Enclave {
    /// The indices of the inner ends.
    ends: [u32; 2],
    addresses: Vec<IpAddr>,
    families: &'static [i32],
    /// An abstract socket name outside, which tells a running daemon's veths from those that linger.
    _claim: UnixDatagram,
    _thread: PhantomData<*const ()>,
}

impl Enclave {
    /// Moves the calling thread into a new one for good. After an error the thread is fit only to end.
    pub fn enter(switch: &str, veths: &[Veth; 2]) -> io::Result<Self> {
        let name = SocketAddr::from_abstract_name(format!("weir/enclave/{:08x}", name_hash(switch)))?;
        let _claim = UnixDatagram::bind_addr(&name).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => io::Error::new(error.kind(), "a running switch of this name has a proxy"),
            _ => error,
        })?;
        let outside = namespace()?;
        unshare().map_err(needing(Capabilities::SYS_ADMIN)).during("make a network namespace")?;
        let inside = namespace()?;
        join(&outside)?;
        for (veth, inner) in veths.iter().zip(INNER) {
            veth.make(inner, &inside, own_group(name_hash(switch))).during(&format!("make the veth {}", veth.name))?;
        }
        join(&inside)?;

        let has_ipv6 = Path::new("/proc/sys/net/ipv6").exists();
        let families: &[i32] = if has_ipv6 { &[libc::AF_INET, libc::AF_INET6] } else { &[libc::AF_INET] };
        let index = |name| Link::find(name)?.map(|link| link.index).ok_or(io::Error::from(io::ErrorKind::NotFound));
        let ends = [index(INNER[0])?, index(INNER[1])?];
        let enclave = Self { ends, addresses: Vec::new(), families, _claim, _thread: PhantomData };
        enclave.furnish(veths)?;
        Ok(enclave)
    }

    fn furnish(&self, veths: &[Veth; 2]) -> io::Result<()> {
        // A new namespace copies these from the machine, or has what the kernel's command line says.
        for interface in ["all", INNER[0], INNER[1]] {
            self.set(&format!("ipv4/conf/{interface}/rp_filter"), "0")?;
            self.set(&format!("ipv4/conf/{interface}/forwarding"), "0")?;
            if self.has_ipv6() {
                self.set(&format!("ipv6/conf/{interface}/disable_ipv6"), "0")?;
                self.set(&format!("ipv6/conf/{interface}/accept_ra"), "0")?;
            }
        }
        Link::set_flag(LOOPBACK, libc::IFF_UP, true)?;
        self.ends.into_iter().try_for_each(Link::set_up_silently)?;
        let lay = |&family: &i32| routes::lay(family, self.ends, veths.each_ref().map(Veth::outer_mac));
        self.families.iter().try_for_each(lay).during("add routes and rules (CONFIG_IP_MULTIPLE_TABLES)")
    }

    pub fn has_ipv6(&self) -> bool {
        self.families.contains(&libc::AF_INET6)
    }

    /// Sets one of its parameters, by the path under `/proc/sys/net`. One that already has the value is left alone.
    pub fn set(&self, name: &str, value: &str) -> io::Result<()> {
        let path = Path::new("/proc/sys/net").join(name);
        if std::fs::read_to_string(&path).is_ok_and(|now| now.trim() == value) {
            return Ok(());
        }
        std::fs::write(&path, value).during(&format!("set {} in the proxy's namespace", path.display()))
    }

    /// Hands the hosts' new connections to these transparent listeners, of which each IP version has one.
    pub fn divert(&self, listeners: &[std::net::SocketAddr]) -> io::Result<()> {
        diversion::install(self.ends[0], listeners).during("add an nftables rule with tproxy (CONFIG_NFT_TPROXY)")
    }

    /// Makes just these its own.
    pub fn set_addresses(&mut self, wanted: &[IpAddr]) -> io::Result<()> {
        for &address in wanted {
            if !self.addresses.contains(&address) && (address.is_ipv4() || self.has_ipv6()) {
                routes::own(address, self.ends[1]).during(&format!("give the proxy the address {address}"))?;
                self.addresses.push(address);
            }
        }
        while let Some(at) = self.addresses.iter().position(|address| !wanted.contains(address)) {
            let address = self.addresses.swap_remove(at);
            routes::disown(address, self.ends[1]).during(&format!("take the address {address} from the proxy"))?;
        }
        Ok(())
    }
}

impl Drop for Enclave {
    /// The kernel would do this too, but only some time after the last socket has gone.
    fn drop(&mut self) {
        for end in self.ends {
            let _ = Link::delete(end);
        }
    }
}

fn namespace() -> io::Result<File> {
    File::open("/proc/thread-self/ns/net").during("open this thread's network namespace")
}

#[allow(unsafe_code)]
fn unshare() -> io::Result<()> {
    // SAFETY: no memory or descriptor is involved.
    check(unsafe { libc::unshare(libc::CLONE_NEWNET) }).map(drop)
}

fn join(namespace: &File) -> io::Result<()> {
    let joined = move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network));
    joined.map_err(io::Error::from).during("change namespace")
}
