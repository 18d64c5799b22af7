//! ARP and IPv6 neighbour discovery, as one protocol of questions and answers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::build::{self, Draft, Mac};
use crate::numbers::icmp::{NEIGHBOUR_ADVERTISEMENT as ADVERTISEMENT, NEIGHBOUR_SOLICITATION as SOLICITATION};
use crate::numbers::{ether, ip};
use crate::{Field, FlowKey, mac};

const REQUEST: u16 = 1;
const REPLY: u16 = 2;
/// Any other shows that a router has passed the message on.
const HOP_LIMIT: u8 = 255;
const ROUTER: u32 = 1 << 31;
const SOLICITED: u32 = 1 << 30;
const OVERRIDE: u32 = 1 << 29;
const SOURCE_OPTION: [u8; 2] = [1, 1];
const TARGET_OPTION: [u8; 2] = [2, 1];
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const SOLICITED_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The address that its sender has. It is unspecified while the sender tries one out.
    pub address: IpAddr,
    pub mac: Mac,
    /// The address that it asks for.
    pub wanted: Option<IpAddr>,
}

impl Message {
    pub fn of(key: &FlowKey) -> Option<Self> {
        let v4 = |field| IpAddr::from(Ipv4Addr::from_bits(key.get(field) as u32));
        let v6 = |field| IpAddr::from(Ipv6Addr::from_bits(key.get(field)));
        let is_discovery = key.is_ipv6() && key.protocol() == ip::ICMPV6 && key.get(Field::IpTtl) == HOP_LIMIT.into();
        let (address, mac, wanted) = match (key.get(Field::ArpOp) as u16, key.get(Field::IcmpType) as u8) {
            (REQUEST, _) if key.eth_type() == ether::ARP => (v4(Field::ArpSpa), Field::ArpSha, Some(v4(Field::ArpTpa))),
            (REPLY, _) if key.eth_type() == ether::ARP => (v4(Field::ArpSpa), Field::ArpSha, None),
            (_, SOLICITATION) if is_discovery => (v6(Field::Ipv6Src), Field::NdSll, Some(v6(Field::NdTarget))),
            (_, ADVERTISEMENT) if is_discovery => (v6(Field::NdTarget), Field::NdTll, None),
            _ => return None,
        };
        let mac = key.mac(if key.get(mac) == 0 { Field::EthSrc } else { mac });
        let is_sane = mac::is_unicast(mac) && !address.is_multicast() && address.to_canonical() == address;
        // Asking for one's own address only announces it.
        is_sane.then_some(Self { address, mac, wanted: wanted.filter(|&wanted| wanted != address) })
    }

    /// The frame that tells the sender that `mac` has the address that it wants.
    pub fn answer(&self, mac: Mac) -> Option<Vec<u8>> {
        self.answer_as(mac, false)
    }

    /// An IPv6 host drops its routes through a neighbour that no longer says that it is a router.
    pub fn answer_as(&self, mac: Mac, is_router: bool) -> Option<Vec<u8>> {
        match (self.wanted?, self.address) {
            (IpAddr::V4(wanted), IpAddr::V4(asker)) => Some(build::arp(REPLY, (mac, wanted), (self.mac, asker))),
            (IpAddr::V6(wanted), IpAddr::V6(asker)) => {
                let (to, station, flags) = match asker.is_unspecified() {
                    true => (ALL_NODES, group_mac(ALL_NODES), OVERRIDE),
                    false => (asker, self.mac, SOLICITED | OVERRIDE),
                };
                let flags = if is_router { flags | ROUTER } else { flags };
                let draft = Draft::icmp(wanted.into(), to.into(), ADVERTISEMENT, 0, flags).macs(mac, station);
                Some(about(draft, wanted, TARGET_OPTION, mac))
            }
            _ => None,
        }
    }
}

/// A question from a station that has no address on the network: an ARP probe as in RFC 5227, or a solicitation from
/// the link-local address that goes with `mac`.
pub fn probe(mac: Mac, wanted: IpAddr) -> Vec<u8> {
    match wanted {
        IpAddr::V4(wanted) => build::arp(REQUEST, (mac, Ipv4Addr::UNSPECIFIED), ([0; 6], wanted)),
        IpAddr::V6(wanted) => {
            let to = Ipv6Addr::from_bits(SOLICITED_NODES.to_bits() | wanted.to_bits() & 0xff_ffff);
            let draft = Draft::icmp(link_local(mac).into(), to.into(), SOLICITATION, 0, 0).macs(mac, group_mac(to));
            about(draft, wanted, SOURCE_OPTION, mac)
        }
    }
}

pub fn link_local([a, b, c, d, e, f]: Mac) -> Ipv6Addr {
    [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into()
}

fn about(draft: Draft, target: Ipv6Addr, option: [u8; 2], mac: Mac) -> Vec<u8> {
    draft.ttl(HOP_LIMIT).payload(&[&target.octets()[..], &option, &mac].concat()).finish()
}

fn group_mac(group: Ipv6Addr) -> Mac {
    let [.., a, b, c, d] = group.octets();
    [0x33, 0x33, a, b, c, d]
}
