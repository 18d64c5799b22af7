//! Puts the packets of other links into Ethernet frames, the only kind that a switch knows.

use crate::Record;

/// A number from tcpdump's registry of link types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LinkType(pub u16);

impl LinkType {
    pub const NULL: Self = Self(0);
    pub const ETHERNET: Self = Self(1);
    pub const PPP: Self = Self(9);
    /// Raw IP, as most systems and as OpenBSD numbered it before there was a registry.
    const OLD_RAW: Self = Self(12);
    const OPENBSD_RAW: Self = Self(14);
    pub const PPP_HDLC: Self = Self(50);
    pub const PPPOE: Self = Self(51);
    pub const RAW: Self = Self(101);
    pub const CISCO_HDLC: Self = Self(104);
    pub const LOOP: Self = Self(108);
    pub const LINUX_COOKED: Self = Self(113);
    pub const PPP_WITH_DIRECTION: Self = Self(204);
    pub const IPV4: Self = Self(228);
    pub const IPV6: Self = Self(229);
    pub const LINUX_COOKED_2: Self = Self(276);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkError {
    /// The link, or what it carries here, has no form on Ethernet.
    Unknown,
    /// The record ends inside the link's own header.
    Truncated,
}

/// An Ethernet frame. Its length on the wire is that of `bytes` and `cut` together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ethernet<'a> {
    pub bytes: &'a [u8],
    pub cut: u32,
}

type Mac = [u8; 6];

/// Locally administered addresses, for the ones that a link does not record.
const SOURCE: Mac = [2, 0, 0, 0, 0, 1];
const DESTINATION: Mac = [2, 0, 0, 0, 0, 2];

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const MPLS: u16 = 0x8847;
const MPLS_MULTICAST: u16 = 0x8848;
const PPPOE_DISCOVERY: u16 = 0x8863;
const PPPOE_SESSION: u16 = 0x8864;
/// Smaller values of the type field are lengths.
const FIRST_ETHER_TYPE: u16 = 0x0600;
const MAX_802_3_LENGTH: usize = 1500;

impl<'a> Record<'a> {
    /// The record as an Ethernet frame, which is built in `scratch` unless it is one already.
    #[inline]
    pub fn to_ethernet(&self, scratch: &'a mut Vec<u8>) -> Result<Ethernet<'a>, LinkError> {
        let cut = self.original_len.saturating_sub(self.data.len() as u32);
        if self.link == LinkType::ETHERNET {
            return Ok(Ethernet { bytes: self.data, cut });
        }
        scratch.clear();
        Reframer { frame: scratch, cut: cut as usize }.convert(self.link, self.data)?;
        Ok(Ethernet { bytes: scratch, cut })
    }
}

struct Reframer<'a> {
    frame: &'a mut Vec<u8>,
    cut: usize,
}

impl Reframer<'_> {
    fn convert(&mut self, link: LinkType, data: &[u8]) -> Result<(), LinkError> {
        match link {
            LinkType::RAW | LinkType::OLD_RAW | LinkType::OPENBSD_RAW => {
                // Any other version is malformed IPv4, which is for the engine to judge.
                let version = data.first().ok_or(LinkError::Truncated)? >> 4;
                self.wrap(if version == 6 { IPV6 } else { IPV4 }, data);
            }
            LinkType::IPV4 => self.wrap(IPV4, data),
            LinkType::IPV6 => self.wrap(IPV6, data),
            LinkType::NULL | LinkType::LOOP => self.loopback(data)?,
            LinkType::LINUX_COOKED => {
                let (&[_, kind, h0, h1, _, address_len, ref address @ .., _, _, p0, p1], payload) = split::<16>(data)?;
                let source = (address_len == 6).then_some(*address);
                self.cooked(kind, u16::from_be_bytes([h0, h1]), source, u16::from_be_bytes([p0, p1]), payload)?;
            }
            LinkType::LINUX_COOKED_2 => {
                let (&[p0, p1, _, _, _, _, _, _, h0, h1, kind, address_len, ref address @ .., _, _], payload) =
                    split::<20>(data)?;
                let source = (address_len == 6).then_some(*address);
                self.cooked(kind, u16::from_be_bytes([h0, h1]), source, u16::from_be_bytes([p0, p1]), payload)?;
            }
            LinkType::PPP_HDLC if matches!(data, [0x0f | 0x8f, ..]) => self.cisco_hdlc(data)?,
            LinkType::CISCO_HDLC => self.cisco_hdlc(data)?,
            LinkType::PPP | LinkType::PPP_HDLC => self.ppp(data)?,
            LinkType::PPP_WITH_DIRECTION => self.ppp(split::<1>(data)?.1)?,
            LinkType::PPPOE => match split::<6>(data)? {
                ([_, 0, ..], session) => self.ppp(session)?,
                _ => self.wrap(PPPOE_DISCOVERY, data),
            },
            _ => return Err(LinkError::Unknown),
        }
        Ok(())
    }

    /// The header is an address family, in the byte order and with the numbering of the system that wrote it.
    fn loopback(&mut self, data: &[u8]) -> Result<(), LinkError> {
        let (&([family, 0, 0, 0] | [0, 0, 0, family]), payload) = split::<4>(data)? else {
            return Err(LinkError::Unknown);
        };
        match family {
            2 => self.wrap(IPV4, payload),
            10 | 23 | 24 | 28 | 30 => self.wrap(IPV6, payload),
            _ => return Err(LinkError::Unknown),
        }
        Ok(())
    }

    fn cooked(
        &mut self,
        kind: u8,
        hardware: u16,
        source: Option<Mac>,
        protocol: u16,
        payload: &[u8],
    ) -> Result<(), LinkError> {
        const BROADCAST: u8 = 1;
        const MULTICAST: u8 = 2;
        const NETLINK: u16 = 824;
        const NOVELL_802_3: u16 = 1;
        const LLC: u16 = 4;
        let ether_type = match protocol {
            _ if hardware == NETLINK => return Err(LinkError::Unknown),
            NOVELL_802_3 | LLC => (payload.len() + self.cut).min(MAX_802_3_LENGTH) as u16,
            FIRST_ETHER_TYPE.. => protocol,
            _ => return Err(LinkError::Unknown),
        };
        let destination = match kind {
            BROADCAST => [0xff; 6],
            MULTICAST => group_address(ether_type, payload),
            _ => DESTINATION,
        };
        self.emit(destination, source.unwrap_or(SOURCE), ether_type, payload);
        Ok(())
    }

    fn cisco_hdlc(&mut self, data: &[u8]) -> Result<(), LinkError> {
        let (&[_, _, high, low], payload) = split::<4>(data)?;
        match u16::from_be_bytes([high, low]) {
            ether_type @ FIRST_ETHER_TYPE.. => self.wrap(ether_type, payload),
            _ => return Err(LinkError::Unknown),
        }
        Ok(())
    }

    fn ppp(&mut self, data: &[u8]) -> Result<(), LinkError> {
        // The address and control bytes may be left out, and so may a protocol's first byte if it is zero.
        let (protocol, payload) = match data.strip_prefix(&[0xff, 0x03]).unwrap_or(data) {
            [low, payload @ ..] if low & 1 == 1 => (u16::from(*low), payload),
            [high, low, payload @ ..] => (u16::from_be_bytes([*high, *low]), payload),
            _ => return Err(LinkError::Truncated),
        };
        match protocol {
            0x0021 => self.wrap(IPV4, payload),
            0x0057 => self.wrap(IPV6, payload),
            0x0281 => self.wrap(MPLS, payload),
            0x0283 => self.wrap(MPLS_MULTICAST, payload),
            // PPP's own protocols cross Ethernet in a PPPoE session.
            _ => {
                let len = u16::try_from(2 + payload.len() + self.cut).unwrap_or(u16::MAX);
                self.wrap(PPPOE_SESSION, &[0x11, 0, 0, 1]);
                self.frame.extend(len.to_be_bytes());
                self.frame.extend(protocol.to_be_bytes());
                self.frame.extend_from_slice(payload);
            }
        }
        Ok(())
    }

    fn wrap(&mut self, ether_type: u16, payload: &[u8]) {
        self.emit(DESTINATION, SOURCE, ether_type, payload);
    }

    fn emit(&mut self, destination: Mac, source: Mac, ether_type: u16, payload: &[u8]) {
        for part in [&destination[..], &source, &ether_type.to_be_bytes(), payload] {
            self.frame.extend_from_slice(part);
        }
    }
}

fn split<const N: usize>(data: &[u8]) -> Result<(&[u8; N], &[u8]), LinkError> {
    data.split_first_chunk().ok_or(LinkError::Truncated)
}

/// The Ethernet address of an IP multicast group, which follows from the end of its IP address.
fn group_address(ether_type: u16, packet: &[u8]) -> Mac {
    match (ether_type, packet.get(16..20), packet.get(36..40)) {
        (IPV4, Some(&[_, a, b, c]), _) => [0x01, 0x00, 0x5e, a & 0x7f, b, c],
        (IPV6, _, Some(&[a, b, c, d])) => [0x33, 0x33, a, b, c, d],
        _ => [3, 0, 0, 0, 0, 2],
    }
}
