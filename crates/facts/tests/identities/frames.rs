//! What devices and servers say, byte by byte.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use weir_wire::build::{BROADCAST, Draft, Mac, ethernet};

pub fn lldp(mac: Mac, name: &str, seconds: u16) -> Vec<u8> {
    let required = [&[2, 7, 4][..], &mac, b"\x04\x05\x05eth0\x06\x02", &seconds.to_be_bytes()].concat();
    let body = [&required[..], &[10, name.len() as u8], name.as_bytes(), &[0, 0]].concat();
    ethernet(mac, [1, 0x80, 0xc2, 0, 0, 0x0e], 0x88cc, &body)
}

/// A client's exchange for one address, by the DHCP of that address's version.
#[derive(Clone, Copy)]
pub struct Dhcp {
    pub mac: Mac,
    pub address: IpAddr,
    pub transaction: u8,
}

impl Dhcp {
    pub fn request(&self, name: &str) -> Vec<u8> {
        match self.address {
            IpAddr::V4(_) => self.frame(true, 3, &[&[12, name.len() as u8][..], name.as_bytes()].concat()),
            IpAddr::V6(_) => self.frame(true, 3, &option(39, &[&[0][..], &encoded(name)].concat())),
        }
    }

    pub fn grant(&self, seconds: u32) -> Vec<u8> {
        match self.address {
            IpAddr::V4(_) => self.frame(false, 5, &[&[51, 4][..], &seconds.to_be_bytes()].concat()),
            IpAddr::V6(address) => self.frame(false, 7, &association(address, seconds)),
        }
    }

    pub fn release(&self) -> Vec<u8> {
        match self.address {
            IpAddr::V4(_) => self.frame(true, 7, &[]),
            IpAddr::V6(address) => self.frame(true, 8, &association(address, 0)),
        }
    }

    fn frame(&self, is_from_client: bool, kind: u8, options: &[u8]) -> Vec<u8> {
        let (mut ends, message) = match self.address {
            IpAddr::V4(address) => {
                let mut fixed = [0; 236];
                fixed[..5].copy_from_slice(&[if is_from_client { 1 } else { 2 }, 1, 6, 0, self.transaction]);
                fixed[if is_from_client { 12..16 } else { 16..20 }].copy_from_slice(&address.octets());
                fixed[28..34].copy_from_slice(&self.mac);
                let message = [&fixed[..], &[99, 130, 83, 99, 53, 1, kind], options, &[255]].concat();
                (["0.0.0.0:68", "255.255.255.255:67"], message)
            }
            IpAddr::V6(_) => {
                let client = option(1, &[&[0, 3, 0, 1][..], &self.mac].concat());
                (["[fe80::1]:546", "[fe80::2]:547"], [&[kind, 0, 0, self.transaction][..], &client, options].concat())
            }
        };
        let mut macs = [self.mac, BROADCAST];
        if !is_from_client {
            ends.reverse();
            ends = if self.address.is_ipv4() { ["192.0.2.67:67", "255.255.255.255:68"] } else { ends };
            macs = [[2, 0, 0, 0, 0, 67], self.mac];
        }
        let [from, to] = ends.map(|end| end.parse::<SocketAddr>().unwrap());
        Draft::udp(from, to).macs(macs[0], macs[1]).payload(&message).finish()
    }
}

fn option(code: u8, value: &[u8]) -> Vec<u8> {
    [&[0, code, 0, value.len() as u8][..], value].concat()
}

fn association(address: Ipv6Addr, seconds: u32) -> Vec<u8> {
    let lease = option(5, &[&address.octets()[..], &[0; 4], &seconds.to_be_bytes()].concat());
    option(3, &[&[0; 12][..], &lease].concat())
}

fn encoded(name: &str) -> Vec<u8> {
    name.split('.').chain([""]).flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes())).collect()
}

pub fn query(id: u16, name: &str, v6: bool) -> Vec<u8> {
    let question = [encoded(name), vec![0, if v6 { 28 } else { 1 }, 0, 1]].concat();
    [&id.to_be_bytes()[..], &[1, 0, 0, 1, 0, 0, 0, 0, 0, 0], &question].concat()
}

/// Each record is its name, its TTL, and an address or else the name that it is an alias of.
pub fn answer(query: &[u8], records: &[(&str, u32, &str)]) -> Vec<u8> {
    let mut message = query.to_vec();
    (message[2], message[7]) = (0x81, records.len() as u8);
    for (name, ttl, target) in records {
        let (kind, data) = match target.parse() {
            Ok(IpAddr::V4(address)) => (1, address.octets().to_vec()),
            Ok(IpAddr::V6(address)) => (28, address.octets().to_vec()),
            Err(_) => (5, encoded(target)),
        };
        message
            .extend([&encoded(name)[..], &[0, kind, 0, 1], &ttl.to_be_bytes(), &[0, data.len() as u8], &data].concat());
    }
    message
}

/// A DNS message as TCP carries it.
pub fn with_length(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u16).to_be_bytes()[..], message].concat()
}
