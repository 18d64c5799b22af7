//! What differs between IPv4 and IPv6, so that a scenario is written once.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// Makes two tests of each function that takes a [`Family`].
macro_rules! for_both_families {
    ($($scenario:ident),+) => {$(
        mod $scenario {
            #[test]
            fn ipv4() -> anyhow::Result<()> {
                weir_lab::needs_root!();
                super::$scenario(crate::family::IPV4)
            }

            #[test]
            fn ipv6() -> anyhow::Result<()> {
                weir_lab::needs_root!();
                super::$scenario(crate::family::IPV6)
            }
        }
    )+};
}

/// The words are those of flow files.
#[derive(Clone, Copy)]
pub struct Family {
    pub v6: bool,
    pub ip: &'static str,
    pub tcp: &'static str,
    pub udp: &'static str,
    pub icmp: &'static str,
}

pub const IPV4: Family = Family { v6: false, ip: "ip", tcp: "tcp", udp: "udp", icmp: "icmp" };
pub const IPV6: Family = Family { v6: true, ip: "ipv6", tcp: "tcp6", udp: "udp6", icmp: "icmp6" };

impl Family {
    /// The address of a lab's host with this number. From 256 on, it is in another subnet.
    pub fn address(self, number: u16) -> IpAddr {
        let [subnet, host] = number.to_be_bytes();
        if self.v6 {
            Ipv6Addr::new(0xfd00, 0, 0, subnet.into(), 0, 0, 0, host.into()).into()
        } else {
            Ipv4Addr::new(198, 18, subnet, host).into()
        }
    }

    pub fn socket(self, number: u16, port: u16) -> SocketAddr {
        (self.address(number), port).into()
    }
}
