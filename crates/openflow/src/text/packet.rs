//! Builds a real frame from a description in flow syntax, such as `ofproto/trace` takes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use weir_engine::security::{Files, Shelf};
use weir_engine::{MINUTES_IN_WEEK, ct_state};
use weir_wire::build::{self, Draft};
use weir_wire::numbers::{ether, frag, icmp, ip, tcp};
use weir_wire::{Editor, Field, Frame, Headers, Meta, Tunnel, fragment};

use super::conditions::Conditions;
use super::error::{Error, Fault, Parsed, quoted};
use super::facts::FactConditions;
use super::names::Form;
use super::needs::Need;
use super::rule::unknown_field;
use super::scan::Items;
use super::{argument, value};

/// Addresses that are set aside for examples stand in for those that are left out.
const IPV4: [Ipv4Addr; 2] = [Ipv4Addr::new(192, 0, 2, 1), Ipv4Addr::new(192, 0, 2, 2)];
const IPV6: [Ipv6Addr; 2] =
    [Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1), Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2)];
/// The first dynamic port, and that of the discard service.
const PORTS: [u16; 2] = [49_152, 9];
const EXPERIMENTAL_TYPE: u16 = 0x88b5;
const EXPERIMENTAL_PROTOCOL: u8 = 253;
const ETHERNET_HEADER: usize = 14;
/// A first fragment of this size holds any transport header that is built here.
const FRAGMENT_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub in_port: u32,
    pub frame: Vec<u8>,
    /// What is said of its connection.
    pub facts: Vec<weir_facts::Condition>,
    /// Where its receiver is said to be.
    pub out_port: Option<u32>,
    /// The minute of the week at which it is said to come.
    pub minute: Option<u16>,
    pub tunnel: Tunnel,
}

/// Builds the frame that `text` describes. A word of hexadecimal digits in it is a whole frame.
pub fn parse_packet(text: &str, payload: &[u8]) -> Result<Sample, Error> {
    parse_packet_at(text, payload, Files::new(|_| Err(String::new())).shelf())
}

/// The same, at a switch whose ports have names.
pub fn parse_packet_at(text: &str, payload: &[u8], shelf: &dyn Shelf) -> Result<Sample, Error> {
    sample(text.trim_ascii(), payload, shelf).map_err(|fault| fault.locate(argument("PACKET"), text))
}

/// Reads flags such as `trk,est` or `+trk+est`.
pub fn parse_ct_state(text: &str) -> Result<u8, Error> {
    let state = Items::of(text).try_fold(0, |state, item| Ok(state | value::flags(item?.whole, &ct_state::NAMES)?.0));
    state.map(|state| state as u8).map_err(|fault: Box<Fault>| fault.locate(argument("--ct-state"), text))
}

fn sample<'a>(text: &'a str, payload: &[u8], shelf: &dyn Shelf) -> Parsed<'a, Sample> {
    let (mut conditions, mut facts, mut raw) = (Conditions::default(), FactConditions::default(), None);
    for item in Items::of(text) {
        let item = item?;
        if item.whole.len() >= ETHERNET_HEADER && item.whole.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            if raw.replace(item.whole).is_some() {
                return Err(Fault::new(item.whole, "there are two frames").help("write the digits without blanks"));
            }
        } else if !conditions.add(item, shelf)? && !facts.add(item)? {
            return Err(unknown_field(item.key, []));
        }
    }
    conditions.resolve()?;
    for condition in &conditions.all {
        let (field, at) = (condition.name.field, condition.item.whole);
        let is_circumstance =
            matches!(field, Field::InPort | Field::OutPort | Field::MinuteOfWeek) || field.is_tunnel();
        if field == Field::MinuteOfWeek && condition.value >= MINUTES_IN_WEEK.into() {
            return Err(Fault::new(at, format!("the last minute of a week is {}", MINUTES_IN_WEEK - 1)));
        }
        if field == Field::Ipv6Exthdr {
            return Err(Fault::new(at, "extension headers cannot be described").help("give the frame in hexadecimal"));
        }
        if field.is_tracking() || field.is_scratch() && !is_circumstance {
            let fault = Fault::new(at, format!("a packet arrives without {}", quoted(condition.item.key)));
            return Err(if field.is_tracking() { fault.help("--ct-state sets what ct() finds") } else { fault });
        }
        if matches!(condition.name.form, Form::Masked | Form::Mac | Form::Address) && condition.mask != field.ones() {
            return Err(Fault::new(at, "a packet has one value here, not a mask"));
        }
        if raw.is_some() && !is_circumstance {
            return Err(Fault::new(
                at,
                "only in_port, out_port, minute_of_week and tun_ fields can be given beside a frame in hexadecimal",
            ));
        }
    }
    let description = Description { conditions, payload };
    let frame = match raw {
        Some(digits) if !payload.is_empty() => return Err(Fault::new(digits, "a whole frame takes no --payload")),
        Some(digits) => bytes(digits)?,
        None => description.frame(),
    };
    let word = |field| description.get(field).unwrap_or(0) as u32;
    Ok(Sample {
        in_port: description.get(Field::InPort).unwrap_or(1) as u32,
        frame,
        facts: facts.values()?,
        out_port: description.get(Field::OutPort).map(|port| port as u32),
        minute: description.get(Field::MinuteOfWeek).map(|minute| minute as u16),
        tunnel: Tunnel { id: word(Field::TunnelId), src: word(Field::TunnelSrc), dst: word(Field::TunnelDst) },
    })
}

fn bytes(digits: &str) -> Parsed<'_, Vec<u8>> {
    let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    let bytes: Option<Vec<u8>> = (0..digits.len()).step_by(2).map(byte).collect();
    bytes.ok_or_else(|| Fault::new(digits, "the frame has an odd number of digits"))
}

struct Description<'a, 'p> {
    conditions: Conditions<'a>,
    payload: &'p [u8],
}

impl Description<'_, '_> {
    fn get(&self, field: Field) -> Option<u128> {
        let given = self.conditions.all.iter().filter(|condition| condition.name.field == field && condition.mask != 0);
        given.map(|condition| condition.value).reduce(|all, part| all | part)
    }

    fn is(&self, need: Need) -> bool {
        self.conditions.known.meets(need)
    }

    /// Builds headers of the right kinds, and then sets their fields as an action would.
    fn frame(&self) -> Vec<u8> {
        let mut storage = Vec::new();
        let mut frame = Frame::copy_into(&mut storage, &self.outline(), Meta::default());
        let mut headers = Headers::of(&frame);
        let mut editor = Editor { frame: &mut frame, headers: &mut headers };
        let settable = Field::ALL.iter().filter(|field| !field.names_next_header());
        for (field, value) in settable.filter_map(|&field| Some((field, self.get(field)?))) {
            // It fails only where the description is of a malformed packet, which the trace will say.
            let _ = editor.set(field, value);
        }
        let piece =
            self.fragment().and_then(|at| fragment::split(frame.bytes(), FRAGMENT_BYTES, 1).into_iter().nth(at));
        piece.unwrap_or_else(|| frame.bytes().to_vec())
    }

    /// Which fragment of its datagram the packet is.
    fn fragment(&self) -> Option<usize> {
        self.get(Field::IpFrag).filter(|&bits| bits != 0).map(|bits| usize::from(bits as u8 & frag::LATER != 0))
    }

    fn outline(&self) -> Vec<u8> {
        let [src, dst] = self.addresses();
        let (src_mac, dst_mac) = (build::mac_for(src), build::mac_for(dst));
        let kind = self.get(Field::EthType).map_or(EXPERIMENTAL_TYPE, |kind| kind as u16);
        if self.is(Need::Ip) {
            self.ip(src, dst)
        } else if self.is(Need::Arp) {
            let operation = self.get(Field::ArpOp).unwrap_or(1) as u16;
            let target = if operation == 1 { [0; 6] } else { dst_mac };
            let mut frame = build::arp(operation, (src_mac, IPV4[0]), (target, IPV4[1]));
            frame[ETHERNET_HEADER - 2..ETHERNET_HEADER].copy_from_slice(&kind.to_be_bytes());
            [&frame, self.payload].concat()
        } else if self.is(Need::Mpls) {
            const INNER: [u8; 4] = [0, 1, 0, 64];
            const BOTTOM: [u8; 4] = [0, 1, 1, 64];
            let above: &[u8] = if self.get(Field::MplsBos) == Some(0) { &INNER } else { &[] };
            build::ethernet(src_mac, dst_mac, kind, &[above, &BOTTOM, &self.ip(src, dst)[ETHERNET_HEADER..]].concat())
        } else if kind == ether::PBB {
            build::ethernet(src_mac, dst_mac, kind, &[&[0; 4], &self.ip(src, dst)[..]].concat())
        } else if kind == ether::NO_TYPE {
            build::ethernet(src_mac, dst_mac, self.payload.len().min(kind.into()) as u16, self.payload)
        } else {
            build::ethernet(src_mac, dst_mac, kind, self.payload)
        }
    }

    fn addresses(&self) -> [IpAddr; 2] {
        let v4 = |field, default| self.get(field).map_or(default, |bits| Ipv4Addr::from_bits(bits as u32)).into();
        let v6 = |field, default| self.get(field).map_or(default, Ipv6Addr::from_bits).into();
        match () {
            () if self.is(Need::Ipv6) => [v6(Field::Ipv6Src, IPV6[0]), v6(Field::Ipv6Dst, IPV6[1])],
            () if self.is(Need::Arp) => [v4(Field::ArpSpa, IPV4[0]), v4(Field::ArpTpa, IPV4[1])],
            () => [v4(Field::Ipv4Src, IPV4[0]), v4(Field::Ipv4Dst, IPV4[1])],
        }
    }

    fn ip(&self, src: IpAddr, dst: IpAddr) -> Vec<u8> {
        let (from, to) = (SocketAddr::new(src, PORTS[0]), SocketAddr::new(dst, PORTS[1]));
        let mut payload = self.payload.to_vec();
        let draft = match self.get(Field::IpProto).map_or(EXPERIMENTAL_PROTOCOL, |protocol| protocol as u8) {
            ip::TCP => {
                let usual = if payload.is_empty() { tcp::SYN } else { tcp::PSH | tcp::ACK };
                Draft::tcp(from, to).all_flags(self.get(Field::TcpFlags).map_or(usual.into(), |flags| flags as u16))
            }
            ip::UDP => Draft::udp(from, to),
            ip::SCTP => Draft::sctp(from, to),
            protocol if protocol == ip::icmp(src.is_ipv6()) => {
                let kind = self.get(Field::IcmpType).map_or(icmp::queries(src.is_ipv6())[0].0, |kind| kind as u8);
                if self.is(Need::Discovery) {
                    payload = [self.discovery(), payload].concat();
                }
                Draft::icmp(src, dst, kind, 0, 0)
            }
            protocol => Draft::ip(src, dst, protocol),
        };
        if self.fragment().is_some() {
            payload.resize(payload.len().max(2 * FRAGMENT_BYTES), 0);
        }
        draft.payload(&payload).finish()
    }

    /// A target, and an option for each link address that is given.
    fn discovery(&self) -> Vec<u8> {
        let options =
            [(Field::NdSll, 1), (Field::NdTll, 2)].into_iter().filter(|&(field, _)| self.get(field).is_some());
        IPV6[1].octets().into_iter().chain(options.flat_map(|(_, kind)| [kind, 1, 0, 0, 0, 0, 0, 0])).collect()
    }
}
