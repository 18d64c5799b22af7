//! Building one frame from the fields of several.

use weir_wire::checksum::{self, Sum};
use weir_wire::numbers::ip;

use super::View;
use super::anatomy::{Network, Transport};
use super::view::Value;
use crate::Field::{self, *};
use crate::Fields;

const SHORTEST_FRAME: usize = 60;

/// For each field, the frame that it is taken from.
struct Sources<'a> {
    base: View<'a>,
    others: &'a [(View<'a>, Fields)],
}

impl View<'_> {
    /// Appends this frame to `out`, with each field that `others` name taken from the last that names it, and with
    /// its lengths and checksums made right. If that changes no field, it is this frame byte for byte.
    ///
    /// False, with nothing appended, if a field changes and not all frames [merge with](super::Anatomy::merges_with)
    /// this one, if another has spoiled or mended a checksum or a length, or if the result is too long for IP.
    #[must_use]
    pub fn merge(self, others: &[(View, Fields)], out: &mut Vec<u8>) -> bool {
        let (sources, start) = (Sources { base: self, others }, out.len());
        let named = others.iter().fold(Fields::NONE, |all, &(_, fields)| all | fields);
        let mut anatomies = others.iter().map(|(other, _)| other.anatomy);
        let is_done = if named.iter().all(|field| sources.value(field) == self.value(field)) {
            out.extend_from_slice(self.bytes);
            anatomies.all(|other| other.is_mergeable() == self.anatomy.is_mergeable())
        } else {
            anatomies.all(|other| self.anatomy.merges_with(other)) && sources.write(out).is_some()
        };
        if !is_done {
            out.truncate(start);
        }
        is_done
    }
}

impl<'a> Sources<'a> {
    fn value(&self, field: Field) -> Value<'a> {
        let source = self.others.iter().rfind(|(_, fields)| fields.has(field));
        source.map_or(self.base, |&(view, _)| view).value(field)
    }

    fn number(&self, field: Field) -> u64 {
        self.value(field).number
    }

    fn write(&self, out: &mut Vec<u8>) -> Option<()> {
        let (anatomy, start) = (self.base.anatomy, out.len());
        let (payload, kind_and_protocol) = (self.value(Payload).bytes, self.number(IpProto));
        let protocol = kind_and_protocol as u8;
        let header = if anatomy.transport == Transport::Tcp { 20 + self.value(L4Options).bytes.len() } else { 8 };
        let length = header + payload.len();

        put(out, self.number(EthDst), 6);
        put(out, self.number(EthSrc), 6);
        out.extend_from_slice(self.value(Vlan).bytes);
        put(out, kind_and_protocol >> 8, 2);
        let addresses = match anatomy.network {
            Network::V4 => self.ipv4(protocol, length, out)?,
            _ => self.ipv6(protocol, length, out)?,
        };

        let transport = out.len();
        let pseudo_header = match (anatomy.network, protocol) {
            (Network::V4, ip::ICMP) => 0,
            _ => addresses.number(u64::from(protocol) + length as u64).fold(),
        };
        let checksum_at = self.transport(length, pseudo_header.into(), out);
        out.extend_from_slice(payload);
        if let Some(offset) = checksum_at {
            checksum::finish_partial(out, transport, offset);
        }
        self.pad(start, out);
        Some(())
    }

    /// Returns the sum of the addresses.
    fn ipv4(&self, protocol: u8, carried: usize, out: &mut Vec<u8>) -> Option<Sum> {
        let (options, start) = (self.value(IpOptions).bytes, out.len());
        let (length, addresses) = (20 + options.len(), self.number(IpSrc) << 32 | self.number(IpDst));
        out.extend([0x40 | (length / 4) as u8, self.number(IpTos) as u8]);
        out.extend(u16::try_from(length + carried).ok()?.to_be_bytes());
        put(out, self.number(IpId), 4);
        out.extend([self.number(IpTtl) as u8, protocol, 0, 0]);
        put(out, addresses, 8);
        out.extend_from_slice(options);
        checksum::seal_ipv4(out.get_mut(start..)?);
        Some(Sum::default().number(addresses))
    }

    fn ipv6(&self, protocol: u8, carried: usize, out: &mut Vec<u8>) -> Option<Sum> {
        let (src, dst, extensions) = (self.value(IpSrc).bytes, self.value(IpDst).bytes, self.value(IpOptions));
        let (next, length) = match extensions.rest {
            [] => (protocol, 0),
            rest => (extensions.number as u8, extensions.bytes.len() + 1 + rest.len()),
        };
        put(out, 6 << 28 | self.number(IpTos) << 20 | self.number(IpId), 4);
        out.extend(u16::try_from(length + carried).ok()?.to_be_bytes());
        out.extend([next, self.number(IpTtl) as u8]);
        out.extend_from_slice(src);
        out.extend_from_slice(dst);
        if length > 0 {
            out.extend_from_slice(extensions.bytes);
            out.push(protocol);
            out.extend_from_slice(extensions.rest);
        }
        Some(Sum::of(src).bytes(dst))
    }

    /// Writes the header with `sum` for its checksum. Returns where in it that is, if it is to be finished.
    fn transport(&self, length: usize, sum: u64, out: &mut Vec<u8>) -> Option<usize> {
        let (src, dst, seq) = (self.number(L4Src), self.number(L4Dst), self.value(L4Seq));
        match self.base.anatomy.transport {
            Transport::Tcp => {
                let options = self.value(L4Options).bytes;
                put(out, src << 16 | dst, 4);
                out.extend_from_slice(seq.bytes);
                put(out, (5 + options.len() as u64 / 4) << 12 | self.number(L4Flags), 2);
                put(out, seq.number >> 16 << 32 | sum << 16 | seq.number & 0xffff, 6);
                out.extend_from_slice(options);
                Some(16)
            }
            Transport::Udp => {
                let anatomy = self.base.anatomy;
                let stored = self.base.number(usize::from(anatomy.transport_at) + 6, 2);
                let is_summed = stored != 0 || anatomy.network == Network::V6;
                put(out, src << 48 | dst << 32 | (length as u64) << 16 | if is_summed { sum } else { 0 }, 8);
                is_summed.then_some(6)
            }
            _ => {
                // A query has only the one port, an answer only the other, and an error neither.
                put(out, self.number(L4Flags) << 48 | sum << 32 | (src | dst) << 16 | seq.number, 8);
                Some(2)
            }
        }
    }

    /// The padding stays if the length has not changed. Otherwise a frame that had some gets what Ethernet needs.
    fn pad(&self, start: usize, out: &mut Vec<u8>) {
        let (bytes, end) = (self.base.bytes, self.base.anatomy.end as usize);
        if out.len() - start == end {
            out.extend_from_slice(self.base.part(end, bytes.len()));
        } else if bytes.len() > end {
            out.resize(out.len().max(start + SHORTEST_FRAME.min(bytes.len())), 0);
        }
    }
}

/// Appends the last `length` bytes of a big-endian number.
#[inline(always)]
fn put(out: &mut Vec<u8>, number: u64, length: usize) {
    out.extend_from_slice(&number.to_be_bytes()[8 - length..]);
}
