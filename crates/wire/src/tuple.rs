//! The addresses and ports that tell one connection from another.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::numbers::ip;

/// An IP address of either version, IPv4 in its mapped form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub high: u64,
    pub low: u64,
}

impl Address {
    #[inline(always)]
    pub const fn from_v4(address: u32) -> Self {
        Self { high: 0, low: 0xffff_0000_0000 | address as u64 }
    }

    #[inline(always)]
    pub const fn from_bits(bits: u128) -> Self {
        Self { high: (bits >> 64) as u64, low: bits as u64 }
    }

    #[inline(always)]
    pub const fn bits(self) -> u128 {
        (self.high as u128) << 64 | self.low as u128
    }

    /// The first address of its /24 or /64, all of which one host may be using.
    #[inline]
    pub fn network(self) -> Self {
        let is_v4 = self == Self::from_v4(self.low as u32);
        Self { low: if is_v4 { self.low & !0xff } else { 0 }, ..self }
    }

    pub fn to_ip(self, v6: bool) -> IpAddr {
        if v6 { Ipv6Addr::from_bits(self.bits()).into() } else { Ipv4Addr::from_bits(self.low as u32).into() }
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => Self::from_v4(v4.to_bits()),
            IpAddr::V6(v6) => Self::from_bits(v6.to_bits()),
        }
    }
}

/// Whether an address can be that of one host: it is not unspecified, a group's, or IPv4's broadcast address.
pub fn is_unicast(address: impl Into<IpAddr>) -> bool {
    let address = address.into();
    !address.is_unspecified() && !address.is_multicast() && address != Ipv4Addr::BROADCAST
}

/// For ICMP, the ports are the type and the code. Protocols without ports have zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(C)]
pub struct Tuple {
    pub src: Address,
    pub dst: Address,
    pub src_port: u16,
    pub dst_port: u16,
    pub protocol: u8,
    pub v6: bool,
}

impl Tuple {
    #[inline(always)]
    pub fn reversed(&self) -> Self {
        Self { src: self.dst, dst: self.src, src_port: self.dst_port, dst_port: self.src_port, ..*self }
    }

    pub fn src_ip(&self) -> IpAddr {
        self.src.to_ip(self.v6)
    }

    pub fn dst_ip(&self) -> IpAddr {
        self.dst.to_ip(self.v6)
    }

    #[inline(always)]
    pub fn has_ports(&self) -> bool {
        ip::has_ports(self.protocol)
    }

    #[inline(always)]
    pub fn is_icmp(&self) -> bool {
        self.protocol == ip::icmp(self.v6)
    }
}

impl fmt::Display for Tuple {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.protocol {
            ip::TCP => out.write_str("tcp ")?,
            ip::UDP => out.write_str("udp ")?,
            ip::SCTP => out.write_str("sctp ")?,
            _ if self.is_icmp() => write!(out, "icmp type {} ", self.src_port)?,
            other => write!(out, "protocol {other} ")?,
        }
        let (src, dst) = (self.src_ip(), self.dst_ip());
        if self.has_ports() {
            write!(out, "{} > {}", SocketAddr::new(src, self.src_port), SocketAddr::new(dst, self.dst_port))
        } else {
            write!(out, "{src} > {dst}")
        }
    }
}
