//! A real NIC's steering rules, through the ioctls that `ethtool -N` uses.
#![allow(unsafe_code)]

use std::io;

use weir_engine::balance::Steer;
use weir_wire::numbers::ip;

use super::{Nic, Survey};
use crate::kernel::socket::Socket;
use crate::kernel::{During, check};

const GSET: u32 = 0x01;
const GFLAGS: u32 = 0x25;
const GRXCLSRLCNT: u32 = 0x2e;
const GRXCLSRULE: u32 = 0x2f;
const GRXCLSRLALL: u32 = 0x30;
const SRXCLSRLDEL: u32 = 0x31;
const SRXCLSRLINS: u32 = 0x32;
const FLAG_NTUPLE: u32 = 1 << 27;
const LOC_SPECIAL: u32 = 1 << 31;
const LOC_ANY: u32 = u32::MAX;

/// `struct ethtool_rxnfc`: its size, and the offsets of its fields and those of the `ethtool_rx_flow_spec` in it.
const SIZE: usize = 192;
const DATA: usize = 8;
const FLOW_TYPE: usize = 16;
const VALUES: usize = 20;
const MASKS: usize = 92;
const RING_COOKIE: usize = 168;
const LOCATION: usize = 176;
const RULE_COUNT: usize = 184;
const RULE_LOCATIONS: usize = 188;

/// In `struct ethtool_cmd`, the low and the high half of the speed.
const SPEED: [usize; 2] = [12, 28];

pub struct Ethtool {
    socket: Socket,
    name: [libc::c_char; libc::IFNAMSIZ],
}

struct Request(Vec<u8>);

impl Request {
    /// `locations` is the room for the kernel to list rules in.
    fn new(command: u32, locations: u32) -> Self {
        Self(vec![0; SIZE + 4 * locations as usize]).with(0, command).with(RULE_COUNT, locations)
    }

    fn with(mut self, at: usize, word: u32) -> Self {
        self.put(at, &word.to_ne_bytes());
        self
    }

    fn with_rule(mut self, Steer { tuple, queue }: &Steer) -> Self {
        let width = if tuple.v6 { 16 } else { 4 };
        let [src, dst] = [tuple.src, tuple.dst].map(|address| address.bits().to_be_bytes());
        let ports = [tuple.src_port, tuple.dst_port].map(u16::to_be_bytes);
        let values = [&src[16 - width..], &dst[16 - width..], ports.as_flattened()].concat();
        self.put(VALUES, &values);
        self.put(MASKS, &vec![0xff; values.len()]);
        self.put(RING_COOKIE, &u64::from(*queue).to_ne_bytes());
        // TCP_V4_FLOW, UDP_V4_FLOW and SCTP_V4_FLOW, with those for IPv6 four higher.
        let kind = match tuple.protocol {
            ip::TCP => 1,
            ip::UDP => 2,
            _ => 3,
        };
        self.with(FLOW_TYPE, kind + 4 * u32::from(tuple.v6))
    }

    /// Drivers report masks in ways of their own, so those are left out.
    fn rule(&self) -> [&[u8]; 2] {
        [&self.0[FLOW_TYPE..VALUES + 36], &self.0[RING_COOKIE..LOCATION]]
    }

    fn put(&mut self, at: usize, bytes: &[u8]) {
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
    }

    fn bytes<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|step| self.0[at + step])
    }

    fn word(&self, at: usize) -> u32 {
        u32::from_ne_bytes(self.bytes(at))
    }

    fn data(&self) -> u32 {
        u64::from_ne_bytes(self.bytes(DATA)) as u32
    }
}

impl Ethtool {
    pub fn new(interface: &str) -> io::Result<Self> {
        let mut name = [0; libc::IFNAMSIZ];
        name[..libc::IFNAMSIZ - 1].iter_mut().zip(interface.bytes()).for_each(|(to, byte)| *to = byte as _);
        Ok(Self { socket: Socket::new(libc::AF_NETLINK, libc::NETLINK_ROUTE)?, name })
    }

    /// In kbit/s.
    pub fn speed(&self) -> Option<u32> {
        let settings = self.call(Request::new(GSET, 0)).ok()?;
        let [low, high] = SPEED.map(|at| u32::from(u16::from_ne_bytes(settings.bytes(at))));
        // An unknown speed has all bits set.
        (high << 16 | low).checked_mul(1000).filter(|&speed| speed > 0)
    }

    fn call(&self, mut request: Request) -> io::Result<Request> {
        let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_data: request.0.as_mut_ptr().cast() };
        let mut interface = libc::ifreq { ifr_name: self.name, ifr_ifru };
        // SAFETY: for the commands of this module the kernel touches one `ethtool_rxnfc` at most, and behind it as
        // many locations as its count says. `Request::new` made room for both.
        check(unsafe { libc::ioctl(self.socket.raw(), libc::SIOCETHTOOL as _, &raw mut interface) })?;
        Ok(request)
    }
}

impl Nic for Ethtool {
    fn survey(&mut self) -> io::Result<Survey> {
        let counted = match self.call(Request::new(GRXCLSRLCNT, 0)) {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                return Err(io::Error::other("its driver has no flow steering"));
            }
            counted => counted.during("count its steering rules")?,
        };
        if self.call(Request::new(GFLAGS, 0)).during("read its features")?.word(4) & FLAG_NTUPLE == 0 {
            return Err(io::Error::other("its flow steering is off (see ethtool -K IFACE ntuple on)"));
        }
        let count = counted.word(RULE_COUNT);
        let listed = self.call(Request::new(GRXCLSRLALL, count)).during("list its steering rules")?;
        let taken = (0..listed.word(RULE_COUNT).min(count) as usize).map(|at| listed.word(RULE_LOCATIONS + 4 * at));
        // Some drivers give the size only with the list.
        let (size, chooses_places) = (listed.data() & !LOC_SPECIAL, counted.data() & LOC_SPECIAL != 0);
        if size == 0 && !chooses_places {
            return Err(io::Error::other("its driver has no room for steering rules"));
        }
        Ok(Survey { size, taken: taken.collect(), chooses_places })
    }

    fn insert(&mut self, place: Option<u32>, rule: &Steer) -> io::Result<u32> {
        let request = Request::new(SRXCLSRLINS, 0).with_rule(rule).with(LOCATION, place.unwrap_or(LOC_ANY));
        Ok(self.call(request).during("add a steering rule")?.word(LOCATION))
    }

    fn holds(&mut self, place: u32, rule: &Steer) -> bool {
        let found = self.call(Request::new(GRXCLSRULE, 0).with(LOCATION, place));
        found.is_ok_and(|found| found.rule() == Request::new(GRXCLSRULE, 0).with_rule(rule).rule())
    }

    fn remove(&mut self, place: u32) -> io::Result<()> {
        self.call(Request::new(SRXCLSRLDEL, 0).with(LOCATION, place)).map(drop)
    }
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use std::net::IpAddr;

    use weir_wire::Tuple;

    use super::*;

    /// The expected `ethtool_rx_flow_spec` is what `ethtool -N … src-port 5000 dst-port 80 action 2 loc 15` passes.
    #[test]
    fn a_rule_is_laid_out_as_ethtool_does_it() {
        let v6 = "06000000fd000000000000000000000000000001fd00000000000000000000000000010013880050";
        for (ends, values) in
            [(["198.18.0.1", "198.18.0.100"], "02000000c6120001c612006413880050"), (["fd00::1", "fd00::100"], v6)]
        {
            let [src, dst] = ends.map(|end| end.parse::<IpAddr>().unwrap().into());
            let tuple = Tuple { src, dst, src_port: 5000, dst_port: 80, protocol: ip::UDP, v6: values == v6 };
            let request = Request::new(SRXCLSRLINS, 0).with_rule(&Steer { tuple, queue: 2 }).with(LOCATION, 15);
            let bytes: String = request.0[16..180].iter().map(|byte| format!("{byte:02x}")).collect();
            let masks = "f".repeat(values.len() - 8);
            assert_eq!(bytes, format!("{values:0<152}{masks:0<152}02000000000000000f000000"));
        }
    }
}
