//! What weir's records hold, in the information elements that IANA has numbered.

use std::net::IpAddr;

use weir_engine::{Decision, Flow, Scope, Traffic};
use weir_wire::numbers::{ether, icmp};
use weir_wire::{Address, Tuple};

use super::message::Record;

const OCTETS: u16 = 1;
const PACKETS: u16 = 2;
const PROTOCOL: u16 = 4;
const INGRESS: u16 = 10;
const EGRESS: u16 = 14;
const VLAN: u16 = 58;
const POST_VLAN: u16 = 59;
const FORWARDING_STATUS: u16 = 89;
const DROPPED_PACKETS: u16 = 133;
const END_REASON: u16 = 136;
const OBSERVATION_POINT: u16 = 138;
const FLOW_ID: u16 = 148;
const START: u16 = 152;
const END: u16 = 153;
const FIREWALL_EVENT: u16 = 233;
const BIFLOW_DIRECTION: u16 = 239;
/// The source's and the destination's.
const PORTS: [u16; 2] = [7, 11];
const NAT_PORTS: [u16; 2] = [227, 228];
/// For IPv4 and for IPv6.
const ADDRESSES: [[u16; 2]; 2] = [[8, 12], [27, 28]];
const NAT_ADDRESSES: [[u16; 2]; 2] = [[225, 226], [281, 282]];
const ICMP_TYPE_CODE: [u16; 2] = [32, 139];

const FLOW_DENIED: u8 = 3;
/// "Dropped: ACL deny", for collectors that do not know firewall events.
const ACL_DENY: u8 = 129;
const ETHERNET_HEADER: u16 = 14;
const MILLISECOND: u64 = 1_000_000;

/// The bits of a template's number.
const IS_V6: u8 = 1;
const IS_ICMP: u8 = 2;
const IS_TRANSLATED: u8 = 4;
const IS_DENIED: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndReason {
    Idle = 1,
    Active,
    EndOfFlow,
    Forced,
    LackOfResources,
}

/// What the client and the server have sent since `start`, each in a record of its own, and only if that is anything.
pub fn of_flow(flow: &Flow, start: u64, traffic: [Traffic; 2], reason: EndReason) -> impl Iterator<Item = Record> {
    let judged = flow.judgement.as_deref();
    let assumed_ports = [Some(flow.in_port), judged.and_then(|judgement| judgement.server.port)];
    let ports = [0, 1].map(|side| flow.entrances[side].map(|entrance| entrance.port).or(assumed_ports[side]));
    // A port without tags may still belong to a VLAN.
    let tags = flow.entrances.map(|entrance| Some(entrance?.vlan).filter(|&vlan| vlan != 0));
    let vlans = tags.map(|tag| tag.or(judged.and_then(|judgement| judgement.vlan)));
    let answered = (answer(flow.translated.unwrap_or(flow.tuple)), flow.translated.map(|_| answer(flow.tuple)));
    let tuples = [(flow.tuple, flow.translated), answered];
    (0..2).filter(move |&side| traffic[side].packets > 0).map(move |side| {
        let ((tuple, translated), Traffic { packets, bytes }) = (tuples[side], traffic[side]);
        let link_header = flow.entrances[side].map_or(ETHERNET_HEADER, |entrance| entrance.link_header);
        let mut record = begin(&tuple, if translated.is_some() { IS_TRANSLATED } else { 0 }, [start, flow.end]);
        record.put(PACKETS, packets.to_be_bytes());
        record.put(OCTETS, bytes.saturating_sub(packets * u64::from(link_header)).to_be_bytes());
        record.put(INGRESS, ports[side].unwrap_or(0).to_be_bytes());
        record.put(EGRESS, ports[1 - side].unwrap_or(0).to_be_bytes());
        record.put(VLAN, vlans[side].unwrap_or(0).to_be_bytes());
        record.put(POST_VLAN, vlans[1 - side].unwrap_or(0).to_be_bytes());
        record.put(FLOW_ID, flow.id.to_be_bytes());
        record.put(OBSERVATION_POINT, u64::from(flow.zone).to_be_bytes());
        record.put(BIFLOW_DIRECTION, [side as u8 + 1]);
        record.put(END_REASON, [reason as u8]);
        translated.inspect(|translated| put_ends(&mut record, translated, NAT_ADDRESSES, NAT_PORTS));
        record
    })
}

/// None unless IP packets were refused.
pub fn of_denial(decision: &Decision) -> Option<Record> {
    let Decision { judgement, time, scope, is_reply, .. } = decision;
    let tuple = decision.tuple.filter(|_| is_denial(decision))?;
    let (tuple, sender) = if *is_reply { (answer(tuple), judgement.server) } else { (tuple, judgement.client) };
    // What the packets of a summary may differ in is left as zero.
    let nobody = Address::from_bits(0);
    let anything = Tuple { src: nobody, dst: nobody, src_port: 0, dst_port: 0, protocol: 0, ..tuple };
    let tuple = match scope {
        Scope::Source(_) => Tuple { src: tuple.src, ..anything },
        Scope::Port(_) => anything,
        _ => tuple,
    };
    let mut record = begin(&tuple, IS_DENIED, [*time; 2]);
    record.put(FIREWALL_EVENT, [FLOW_DENIED]);
    record.put(FORWARDING_STATUS, [ACL_DENY]);
    record.put(DROPPED_PACKETS, scope.packets().to_be_bytes());
    record.put(INGRESS, sender.port.unwrap_or(0).to_be_bytes());
    record.put(VLAN, judgement.vlan.unwrap_or(0).to_be_bytes());
    Some(record)
}

pub fn is_denial(Decision { judgement, eth_type, .. }: &Decision) -> bool {
    !judgement.verdict.passes() && [ether::IPV4, ether::IPV6].contains(eth_type)
}

fn begin(tuple: &Tuple, shape: u8, [start, end]: [u64; 2]) -> Record {
    let mut record = Record::new(shape | (IS_V6 * u8::from(tuple.v6)) | (IS_ICMP * u8::from(tuple.is_icmp())));
    record.put(START, (start.min(end) / MILLISECOND).to_be_bytes());
    record.put(END, (end / MILLISECOND).to_be_bytes());
    record.put(PROTOCOL, [tuple.protocol]);
    put_ends(&mut record, tuple, ADDRESSES, PORTS);
    if tuple.is_icmp() {
        record.put(ICMP_TYPE_CODE[usize::from(tuple.v6)], [tuple.src_port as u8, tuple.dst_port as u8]);
    }
    record
}

fn put_ends(record: &mut Record, tuple: &Tuple, addresses: [[u16; 2]; 2], ports: [u16; 2]) {
    for (end, (address, port)) in
        [(tuple.src_ip(), tuple.src_port), (tuple.dst_ip(), tuple.dst_port)].iter().enumerate()
    {
        match address {
            IpAddr::V4(address) => record.put(addresses[0][end], address.octets()),
            IpAddr::V6(address) => record.put(addresses[1][end], address.octets()),
        }
        if !tuple.is_icmp() {
            record.put(ports[end], port.to_be_bytes());
        }
    }
}

/// The tuple of the replies to a client's packet.
fn answer(tuple: Tuple) -> Tuple {
    let query =
        icmp::queries(tuple.v6).iter().find(|&&(query, _)| tuple.is_icmp() && tuple.src_port == u16::from(query));
    query.map_or(tuple.reversed(), |&(_, reply)| Tuple { src_port: reply.into(), dst_port: 0, ..tuple.reversed() })
}
