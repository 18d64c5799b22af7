//! Frames that `etherparse` builds from one number for each field, held against what is read and merged here.

use etherparse::*;
use proptest::prelude::*;

use super::{differences, merged};
use crate::Field::{self, *};
use crate::Fields;
use crate::packet::{Anatomy, fuzz};

#[derive(Clone, Copy, Debug)]
enum Sort {
    Tcp,
    Udp,
    Query,
    Answer,
    Error,
}

#[derive(Clone, Copy, Debug)]
struct Model {
    is_v6: bool,
    sort: Sort,
    values: [u128; 16],
}

impl Model {
    fn with(mut self, values: [u128; 16], fields: Fields) -> Self {
        fields.iter().for_each(|field| self.values[field as usize] = values[field as usize]);
        self
    }

    fn get(&self, field: Field) -> u128 {
        self.values[field as usize]
    }

    fn array<const N: usize>(&self, field: Field) -> [u8; N] {
        *self.get(field).to_le_bytes().first_chunk().unwrap()
    }

    /// Up to `most` times `unit` bytes, and often none.
    fn run(&self, field: Field, unit: usize, most: usize) -> Vec<u8> {
        let units = (self.get(field) >> 96) as usize % (most * 3 / 2 + 1);
        self.array::<11>(field).into_iter().cycle().take(if units > most { 0 } else { units * unit }).collect()
    }

    fn build(&self) -> Vec<u8> {
        let (protocol, carried) = self.transport();
        let (kind, network) = match self.is_v6 {
            true => (EtherType::IPV6, self.ipv6(protocol, carried.len())),
            false => (EtherType::IPV4, self.ipv4(protocol, carried.len())),
        };
        let tags: Vec<u8> = self.run(Vlan, 2, 3).chunks(2).flat_map(|tci| [0x81, 0, tci[0], tci[1]]).collect();
        let macs = [self.array::<6>(EthDst), self.array(EthSrc)];
        [macs.as_flattened(), &tags, &kind.0.to_be_bytes(), &network, &carried].concat()
    }

    fn ipv4(&self, protocol: IpNumber, carried: usize) -> Vec<u8> {
        let (tos, ttl) = (self.get(IpTos) as u8, self.get(IpTtl) as u8);
        let mut header = Ipv4Header::new(0, ttl, protocol, self.array(IpSrc), self.array(IpDst)).unwrap();
        (header.dscp, header.ecn) = ((tos >> 2).try_into().unwrap(), (tos & 3).try_into().unwrap());
        (header.identification, header.dont_fragment) = (self.get(IpId) as u16, self.get(IpId) >> 16 & 1 == 1);
        header.options = self.run(IpOptions, 4, 10).as_slice().try_into().unwrap();
        header.set_payload_len(carried).unwrap();
        header.header_checksum = header.calc_header_checksum();
        header.to_bytes().to_vec()
    }

    fn ipv6(&self, protocol: IpNumber, carried: usize) -> Vec<u8> {
        let (mut next_header, mut extensions) = (protocol, Vec::new());
        let kinds = [IpNumber::IPV6_DESTINATION_OPTIONS, IpNumber::IPV6_HEADER_HOP_BY_HOP];
        for (body, kind) in self.run(IpOptions, 14, 2).chunks(14).zip(kinds) {
            extensions.splice(..0, Ipv6RawExtHeader::new_raw(next_header, body).unwrap().to_bytes());
            next_header = kind;
        }
        let header = Ipv6Header {
            traffic_class: self.get(IpTos) as u8,
            flow_label: (self.get(IpId) as u32 & 0xf_ffff).try_into().unwrap(),
            payload_length: (extensions.len() + carried) as u16,
            next_header,
            hop_limit: self.get(IpTtl) as u8,
            source: self.array(IpSrc),
            destination: self.array(IpDst),
        };
        [&header.to_bytes()[..], &extensions].concat()
    }

    fn transport(&self) -> (IpNumber, Vec<u8>) {
        let (src, dst, payload) = (self.get(L4Src) as u16, self.get(L4Dst) as u16, self.run(Payload, 1, 200));
        let (flags, seq) = (self.get(L4Flags) as u8, self.get(L4Seq));
        let echo = |id: u16| (u32::from(id) << 16 | u32::from(seq as u16)).to_be_bytes();
        let (v4, v6) = ((self.array(IpSrc), self.array(IpDst)), (self.array(IpSrc), self.array(IpDst)));
        let icmp = |types: [u8; 2], bytes5to8| match self.is_v6 {
            true => {
                let kind = Icmpv6Type::Unknown { type_u8: types[1], code_u8: flags, bytes5to8 };
                let header = Icmpv6Header::with_checksum(kind, v6.0, v6.1, &payload).unwrap();
                (IpNumber::IPV6_ICMP, header.to_bytes().to_vec(), 2)
            }
            false => {
                let kind = Icmpv4Type::Unknown { type_u8: types[0], code_u8: flags, bytes5to8 };
                (IpNumber::ICMP, Icmpv4Header::with_checksum(kind, &payload).to_bytes().to_vec(), 2)
            }
        };
        let (protocol, mut header, checksum_at) = match self.sort {
            Sort::Tcp => {
                let mut tcp = TcpHeader::new(src, dst, seq as u32, (seq >> 32) as u16);
                (tcp.acknowledgment_number, tcp.urgent_pointer) = ((seq >> 48) as u32, (seq >> 80) as u16);
                [tcp.ns, tcp.fin, tcp.syn, tcp.ack, tcp.cwr] = [0, 1, 2, 3, 4].map(|bit| flags >> bit & 1 == 1);
                tcp.set_options_raw(&self.run(L4Options, 4, 10)).unwrap();
                tcp.checksum = match self.is_v6 {
                    true => tcp.calc_checksum_ipv6_raw(v6.0, v6.1, &payload).unwrap(),
                    false => tcp.calc_checksum_ipv4_raw(v4.0, v4.1, &payload).unwrap(),
                };
                (IpNumber::TCP, tcp.to_bytes().to_vec(), 16)
            }
            Sort::Udp => {
                let length = 8 + payload.len() as u16;
                let mut udp = UdpHeader { source_port: src, destination_port: dst, length, checksum: 0 };
                udp.checksum = match self.is_v6 {
                    true => udp.calc_checksum_ipv6_raw(v6.0, v6.1, &payload).unwrap(),
                    false => udp.calc_checksum_ipv4_raw(v4.0, v4.1, &payload).unwrap(),
                };
                (IpNumber::UDP, udp.to_bytes().to_vec(), 6)
            }
            Sort::Query => icmp([8, 128], echo(src)),
            Sort::Answer => icmp([0, 129], echo(dst)),
            Sort::Error => icmp([3, 1], (seq as u32).to_be_bytes()),
        };
        // Of the two ways to write zero, weir uses this one for every protocol.
        if header[checksum_at..][..2] == [0, 0] {
            header[checksum_at..][..2].fill(0xff);
        }
        (protocol, [header, payload].concat())
    }
}

fn models() -> impl Strategy<Value = Model> {
    let sort = prop::sample::select(&[Sort::Tcp, Sort::Tcp, Sort::Udp, Sort::Query, Sort::Answer, Sort::Error][..]);
    (any::<bool>(), sort, any::<[u128; 16]>()).prop_map(|(is_v6, sort, values)| Model { is_v6, sort, values })
}

fn some_fields() -> impl Strategy<Value = Fields> {
    prop::collection::vec(prop::sample::select(Field::ALL), 0..8).prop_map(Fields::from_iter)
}

proptest! {
    #[test]
    fn merging_any_branches_gives_the_frame_with_all_their_values(
        base in models(),
        branches in prop::collection::vec((any::<[u128; 16]>(), some_fields()), 0..6),
    ) {
        // Each branch differs in everything, so a field taken from the wrong one shows.
        let frames: Vec<_> = branches.iter().map(|&(values, _)| base.with(values, Fields::ALL).build()).collect();
        let others: Vec<_> = frames.iter().zip(&branches).map(|(frame, &(_, fields))| (&frame[..], fields)).collect();
        let wanted = branches.iter().fold(base, |model, &(values, fields)| model.with(values, fields)).build();
        prop_assert_eq!(merged(&base.build(), &others), Some(wanted));
    }

    #[test]
    fn differences_and_digests_see_exactly_the_fields_that_changed(
        base in models(),
        values: [u128; 16],
        written in some_fields(),
        digested in some_fields(),
    ) {
        let (before, after) = (base.build(), base.with(values, written).build());
        let changed: Fields = written.iter().filter(|&field| base.with(values, field.into()).build() != before).collect();
        prop_assert_eq!(differences(&before, &after), changed);
        let digest = |frame: &[u8], fields, seed| Anatomy::of(frame).view(frame).digest(fields, seed);
        for fields in [digested, !written] {
            prop_assert_eq!(digest(&before, fields, 1) == digest(&after, fields, 1), !fields.meets(changed));
        }
        prop_assert_ne!(digest(&before, Fields::ALL, 1), digest(&before, Fields::ALL, 2));
    }

    #[test]
    fn the_fuzz_target_survives_mutations(
        base in models(),
        values: [u128; 16],
        fields: [u8; 2],
        damage in prop::collection::vec((0..2usize, 12..90usize, any::<u8>()), 0..4),
        cut in prop::option::weighted(0.3, 0..90usize),
    ) {
        let mut frames = [base.build(), base.with(values, Fields::ALL).build()];
        for (frame, at, byte) in damage {
            frames[frame].get_mut(at).into_iter().for_each(|place| *place = byte);
        }
        frames[0].truncate(cut.unwrap_or(usize::MAX));
        fuzz::frames(&[&fields[..], &(frames[0].len() as u16).to_be_bytes(), &frames[0], &frames[1]].concat());
    }
}
