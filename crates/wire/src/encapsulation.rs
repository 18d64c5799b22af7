//! Adding and removing VLAN tags, MPLS labels and PBB headers, and carrying a TTL from one header to the next.
//!
//! As OpenFlow 1.3 asks, a new header takes its fields from those that the packet has, and the rest are zero.

use crate::bytes::{array, be32};
use crate::checksum;
use crate::edit::TAG;
use crate::numbers::{VLAN_PRESENT, ether, ip};
use crate::{EditError, Editor, Field, Layer};

const LABEL: usize = 4;
const BOTTOM_OF_STACK: u32 = 0x100;
/// Its type, the I-TAG, and the customer's two addresses.
const PBB_HEADER: usize = 18;

/// A header that has a TTL, and where it starts.
#[derive(Clone, Copy)]
enum Hop {
    Label(usize),
    Ipv4(usize),
    Ipv6(usize),
}

/// Whose rules say what a new tag or label starts with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// A tag starts at 0. A first label has IPv6's explicit null, and its class from the DSCP.
    #[default]
    OpenVswitch,
    /// A tag copies the one below it. A first label has nothing but IP's TTL.
    OpenFlow,
}

impl Hop {
    /// Nothing but its first byte says what follows the last label.
    fn ip(bytes: &[u8], at: usize) -> Option<Self> {
        match bytes.get(at)? {
            0x45..=0x4f => array::<20>(bytes, at).map(|_| Self::Ipv4(at)),
            0x60..=0x6f => array::<40>(bytes, at).map(|_| Self::Ipv6(at)),
            _ => None,
        }
    }

    fn ttl_at(self) -> usize {
        match self {
            Self::Label(at) => at + 3,
            Self::Ipv4(at) => at + 8,
            Self::Ipv6(at) => at + 7,
        }
    }
}

impl Editor<'_, '_> {
    /// Adds an outermost tag.
    pub fn push_vlan(&mut self, kind: u16, dialect: Dialect) -> Result<(), EditError> {
        self.need(Layer::Link)?;
        let below = self.headers.key.get(Field::VlanTci) as u16 & !VLAN_PRESENT;
        let tci = if dialect == Dialect::OpenFlow { below } else { 0 };
        self.insert(TAG, (u32::from(kind) << 16 | u32::from(tci)).to_be_bytes())
    }

    pub fn pop_vlan(&mut self) -> Result<(), EditError> {
        self.need(Layer::Link)?;
        if self.headers.key.get(Field::VlanTci) != 0 {
            self.frame.remove(TAG, 4);
            self.headers.refresh(self.frame);
        }
        Ok(())
    }

    /// Adds a label behind the tags. It copies the label below it, or else takes its TTL from IP.
    pub fn push_mpls(&mut self, kind: u16, dialect: Dialect) -> Result<(), EditError> {
        self.need(Layer::Network)?;
        let (key, at) = (&self.headers.key, usize::from(self.headers.layout.network));
        let entry = if self.is_mpls() {
            be32(self.frame.bytes(), at).unwrap_or(0) & !BOTTOM_OF_STACK
        } else if dialect == Dialect::OpenFlow {
            BOTTOM_OF_STACK | key.get(Field::IpTtl) as u32
        } else {
            let explicit_null = if key.is_ipv6() { 2 } else { 0 };
            let ttl = Some(key.get(Field::IpTtl) as u32).filter(|&ttl| ttl != 0).unwrap_or(64);
            explicit_null << 12 | (key.get(Field::IpDscp) as u32 & 7) << 9 | BOTTOM_OF_STACK | ttl
        };
        self.insert(at, entry.to_be_bytes())?;
        self.retype(at, kind);
        Ok(())
    }

    /// Removes the outermost label, and names what follows as `kind`.
    pub fn pop_mpls(&mut self, kind: u16) -> Result<(), EditError> {
        if self.is_mpls() {
            self.need(Layer::Network)?;
            let at = usize::from(self.headers.layout.network);
            self.frame.remove_and_pad(at, LABEL);
            self.retype(at, kind);
        }
        Ok(())
    }

    /// Adds a service instance header before all tags. The backbone's addresses start as the customer's.
    pub fn push_pbb(&mut self, kind: u16) -> Result<(), EditError> {
        self.need(if self.is_pbb() { Layer::Network } else { Layer::Link })?;
        let key = &self.headers.key;
        let service = if self.is_pbb() { key.get(Field::PbbIsid) as u32 } else { 0 };
        let priority = key.get(Field::VlanTci) as u32 >> 13;
        let mut header = [0; PBB_HEADER];
        header[..2].copy_from_slice(&kind.to_be_bytes());
        header[2..6].copy_from_slice(&(priority << 29 | service).to_be_bytes());
        header[6..].copy_from_slice(array::<TAG>(self.frame.bytes(), 0).unwrap_or(&[0; TAG]));
        self.insert(TAG, header)
    }

    /// Removes the outermost such header, and gives the frame the customer's addresses. Tags before it stay.
    pub fn pop_pbb(&mut self) -> Result<(), EditError> {
        self.need(if self.is_pbb() { Layer::Network } else { Layer::Link })?;
        let at = usize::from(self.headers.layout.network);
        if let Some(&addresses) = array::<TAG>(self.frame.bytes(), at + 4).filter(|_| self.is_pbb()) {
            self.frame.remove_and_pad(at - 2, PBB_HEADER);
            self.put(0, &addresses);
            self.headers.refresh(self.frame);
        }
        Ok(())
    }

    /// Gives the outermost header that has a TTL that of the next one: MPLS or IP within MPLS, or IP within IP.
    pub fn copy_ttl_out(&mut self) -> Result<(), EditError> {
        self.hops()?.into_iter().for_each(|(outer, inner)| self.copy_ttl(inner, outer));
        Ok(())
    }

    /// The other way round.
    pub fn copy_ttl_in(&mut self) -> Result<(), EditError> {
        self.hops()?.into_iter().for_each(|(outer, inner)| self.copy_ttl(outer, inner));
        Ok(())
    }

    pub fn is_mpls(&self) -> bool {
        matches!(self.headers.key.eth_type(), ether::MPLS | ether::MPLS_MULTICAST)
    }

    pub(crate) fn is_pbb(&self) -> bool {
        self.headers.key.eth_type() == ether::PBB
    }

    /// Gives another type to the header at `network`.
    pub(crate) fn retype(&mut self, network: usize, kind: u16) {
        self.put(network - 2, &kind.to_be_bytes());
        self.headers.refresh(self.frame);
    }

    fn insert<const N: usize>(&mut self, at: usize, header: [u8; N]) -> Result<(), EditError> {
        if !self.frame.insert(at, header) {
            return Err(EditError::NoHeadroom);
        }
        self.headers.refresh(self.frame);
        Ok(())
    }

    /// The two outermost headers that have a TTL, if there are two.
    fn hops(&self) -> Result<Option<(Hop, Hop)>, EditError> {
        self.need(Layer::Protocol)?;
        let (key, layout, bytes) = (&self.headers.key, self.headers.layout, self.frame.bytes());
        let at = usize::from(layout.network);
        if self.is_mpls() {
            let inner = match key.get(Field::MplsBos) {
                0 => be32(bytes, at + LABEL).map(|_| Hop::Label(at + LABEL)),
                _ => Hop::ip(bytes, at + LABEL),
            };
            return Ok(Some(Hop::Label(at)).zip(inner));
        }
        if !key.is_ip() || !matches!(key.protocol(), ip::IPV4 | ip::IPV6) {
            return Ok(None);
        }
        self.need(Layer::Transport)?;
        let datagram = bytes.get(..layout.end as usize).unwrap_or(bytes);
        Ok(Hop::ip(bytes, at).zip(Hop::ip(datagram, layout.transport.into())))
    }

    fn copy_ttl(&mut self, from: Hop, to: Hop) {
        let bytes = self.frame.bytes();
        let (Some(&old), Some(&new)) = (bytes.get(to.ttl_at()), bytes.get(from.ttl_at())) else { return };
        if let Hop::Ipv4(at) = to
            && let Some(&stored) = array(bytes, at + 10).filter(|_| old != new)
        {
            let sum = checksum::replace(!u16::from_be_bytes(stored), u16::from(old) << 8, u16::from(new) << 8);
            self.put(at + 10, &(!sum).to_be_bytes());
        }
        self.put(to.ttl_at(), &[new]);
        self.headers.refresh(self.frame);
    }
}
