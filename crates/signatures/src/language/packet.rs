//! The keywords about a packet's headers.

use weir_wire::numbers::tcp;

use super::values::{Parsed, bare, interval, items, negation, number, unknown};
use crate::rule::{Interval, Quantity, Test};

const TCP_FLAGS: &[(char, u8)] = &[
    ('F', tcp::FIN),
    ('S', tcp::SYN),
    ('R', tcp::RST),
    ('P', tcp::PSH),
    ('A', tcp::ACK),
    ('U', tcp::URG),
    ('E', tcp::ECE),
    ('2', tcp::ECE),
    ('C', tcp::CWR),
    ('1', tcp::CWR),
    ('0', 0),
];
const FRAGMENT_BITS: &[(char, u8)] = &[('M', 1), ('D', 2), ('R', 4)];
const PROTOCOLS: &[(&str, u8)] = &[
    ("icmp", 1),
    ("igmp", 2),
    ("ipencap", 4),
    ("tcp", 6),
    ("udp", 17),
    ("ipv6", 41),
    ("gre", 47),
    ("esp", 50),
    ("ah", 51),
    ("ipv6-icmp", 58),
    ("ospf", 89),
    ("pim", 103),
    ("vrrp", 112),
    ("sctp", 132),
];
const IP_OPTIONS: &[(&str, u8)] = &[
    ("eol", 0),
    ("nop", 1),
    ("rr", 7),
    ("ts", 68),
    ("sec", 130),
    ("lsrr", 131),
    ("esec", 133),
    ("cipso", 134),
    ("satid", 136),
    ("ssrr", 137),
    ("rtralt", 148),
];

pub fn parse(keyword: &str, value: &str) -> Parsed<Option<Test>> {
    let value = bare(value);
    let compare =
        |quantity, bits: u32| interval(value, (1 << bits) - 1).map(|interval| Test::Number(quantity, interval));
    Ok(Some(match keyword {
        "dsize" => compare(Quantity::PayloadSize, 16)?,
        "ttl" => compare(Quantity::Ttl, 8)?,
        "id" => compare(Quantity::Id, 16)?,
        "fragoffset" => compare(Quantity::FragmentOffset, 16)?,
        "seq" | "tcp.seq" => compare(Quantity::Seq, 32)?,
        "ack" | "tcp.ack" => compare(Quantity::Ack, 32)?,
        "window" | "tcp.window" => compare(Quantity::Window, 16)?,
        "tcp.mss" => compare(Quantity::Mss, 16)?,
        "itype" => compare(Quantity::IcmpType, 8)?,
        "icode" => compare(Quantity::IcmpCode, 8)?,
        "icmp_id" => compare(Quantity::IcmpId, 16)?,
        "icmp_seq" => compare(Quantity::IcmpSeq, 16)?,
        "tos" => {
            Test::Number(Quantity::Tos, interval(&value.to_lowercase().replace("0x", "x").replace('x', "0x"), 255)?)
        }
        "ip_proto" => match named(PROTOCOLS, negation(value).1) {
            Some(number) => {
                Test::Number(Quantity::Protocol, Interval::exactly(number.into()).negated_if(negation(value).0))
            }
            None => compare(Quantity::Protocol, 8)?,
        },
        "flags" | "tcp.flags" => compare(Quantity::TcpFlags, 8)
            .or_else(|_| bits(value, TCP_FLAGS).map(|flags| Test::Number(Quantity::TcpFlags, flags)))?,
        "fragbits" => Test::Number(Quantity::FragmentBits, bits(value, FRAGMENT_BITS)?),
        "ipopts" => match named(IP_OPTIONS, value) {
            None if value != "any" => return unknown(value),
            kind => Test::IpOption(kind),
        },
        "sameip" if value.is_empty() => Test::SameAddress,
        "stream_size" => stream_size(value)?,
        _ => return Ok(None),
    }))
}

fn named(table: &[(&str, u8)], name: &str) -> Option<u8> {
    table.iter().find(|entry| entry.0.eq_ignore_ascii_case(name)).map(|entry| entry.1)
}

/// Letters, with `+` for at least these, `*` for any of these or `!` for not these, and after a comma those to ignore.
fn bits(text: &str, letters: &[(char, u8)]) -> Parsed<Interval> {
    let sum = |text: &str| {
        text.chars().filter(|letter| !letter.is_whitespace()).try_fold(0, |sum, letter| {
            let bit = letters.iter().find(|bit| bit.0 == letter.to_ascii_uppercase());
            bit.map_or_else(|| unknown(text), |bit| Ok(sum | u64::from(bit.1)))
        })
    };
    let (wanted, ignored) = text.split_once(',').unwrap_or((text, ""));
    let (modifiers, wanted): (String, String) = wanted.chars().partition(|letter| "+*!".contains(*letter));
    let (bits, heeded) = (sum(&wanted)?, !sum(ignored)?);
    match modifiers.as_str() {
        _ if wanted.trim().is_empty() => unknown(text),
        "" => Ok(Interval { mask: heeded, ..Interval::exactly(bits) }),
        "+" | "!" => Ok(Interval { mask: bits & heeded, ..Interval::exactly(bits) }.negated_if(modifiers == "!")),
        "*" => Ok(Interval { mask: bits & heeded, ..Interval::exactly(0) }.negated_if(true)),
        _ => unknown(text),
    }
}

fn stream_size(value: &str) -> Parsed<Test> {
    let [side, operator, size] = items(value).collect::<Vec<_>>()[..] else { return unknown(value) };
    let sides = match side {
        "client" => [true, false],
        "server" => [false, true],
        "both" | "either" => [true, true],
        _ => return unknown(side),
    };
    let size = interval(&format!("{operator}{}", number::<u64>(size)?), u64::MAX)?;
    Ok(Test::StreamSize { sides, either: side == "either", size })
}
