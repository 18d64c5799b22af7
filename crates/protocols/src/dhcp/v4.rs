//! DHCP for IPv4 (RFC 2131).

use std::net::{IpAddr, Ipv4Addr};

use super::{Kind, Lease, Message, before_dot, first_label};

const COOKIE: [u8; 4] = [99, 130, 83, 99];
const ETHERNET: [u8; 2] = [1, 6];

const PAD: u8 = 0;
const ROUTER: u8 = 3;
const HOST_NAME: u8 = 12;
const LEASE_TIME: u8 = 51;
const OVERLOAD: u8 = 52;
const MESSAGE_TYPE: u8 = 53;
const REQUESTED_ADDRESS: u8 = 50;
const SERVER: u8 = 54;
const RENEWAL_TIME: u8 = 58;
const REBINDING_TIME: u8 = 59;
const CLIENT_FQDN: u8 = 81;
const END: u8 = 255;

/// In the flags of `CLIENT_FQDN`.
const IS_ENCODED: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Offer,
    Ack,
    Nak,
}

/// A server's message, as an Ethernet client needs it. Nothing in it has been judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    pub verdict: Verdict,
    pub transaction: u32,
    pub client: [u8; 6],
    pub address: Ipv4Addr,
    pub server: Option<Ipv4Addr>,
    /// The first.
    pub router: Option<Ipv4Addr>,
    /// In seconds.
    pub lease_time: Option<u32>,
    pub renewal_time: Option<u32>,
    pub rebinding_time: Option<u32>,
}

impl Answer {
    /// Reads a UDP payload.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let (fixed, options) = split(payload).filter(|(fixed, _)| fixed[0] == 2 && fixed[1..3] == ETHERNET)?;
        let seconds = |code| options.fixed(code).map(u32::from_be_bytes);
        Some(Self {
            verdict: match options.fixed(MESSAGE_TYPE)? {
                [2] => Verdict::Offer,
                [5] => Verdict::Ack,
                [6] => Verdict::Nak,
                _ => return None,
            },
            transaction: u32::from_be_bytes(*fixed[4..].first_chunk()?),
            client: *fixed[28..].first_chunk()?,
            address: Ipv4Addr::from(*fixed[16..].first_chunk::<4>()?),
            server: options.fixed::<4>(SERVER).map(Ipv4Addr::from),
            router: options.joined(ROUTER).first_chunk::<4>().copied().map(Ipv4Addr::from),
            lease_time: seconds(LEASE_TIME),
            renewal_time: seconds(RENEWAL_TIME),
            rebinding_time: seconds(REBINDING_TIME),
        })
    }
}

fn split(payload: &[u8]) -> Option<(&[u8; 236], Options<'_>)> {
    let (fixed, rest) = payload.split_first_chunk::<236>()?;
    let mut options = Options::default();
    options.read(rest.strip_prefix(&COOKIE)?)?;
    let [overload] = options.fixed(OVERLOAD).unwrap_or_default();
    for (bit, field) in [(1, &fixed[108..]), (2, &fixed[44..108])] {
        if overload & bit != 0 {
            options.read(field)?;
        }
    }
    Some((fixed, options))
}

pub fn parse(payload: &[u8]) -> Option<Message> {
    let (fixed, options) = split(payload)?;
    let word = |at: usize| [fixed[at], fixed[at + 1], fixed[at + 2], fixed[at + 3]];
    let (client_address, your_address, relay) = (word(12), word(16), word(24));
    let granted = || Some((your_address, u32::from_be_bytes(options.fixed(LEASE_TIME)?)));
    let (kind, lease) = match (fixed[0], options.fixed(MESSAGE_TYPE)?) {
        (1, [1 | 3]) => (Kind::Request, None),
        (1, [4]) => (Kind::Release, options.fixed(REQUESTED_ADDRESS).map(|address| (address, 0))),
        (1, [7]) => (Kind::Release, Some((client_address, 0))),
        (2, [2]) => (Kind::Offer, granted()),
        (2, [5]) => (Kind::Reply, granted()),
        (2, [6]) => (Kind::Reply, None),
        _ => (Kind::Other, None),
    };
    let lease = lease.filter(|(address, _)| *address != [0; 4]);
    let hardware = fixed[28..44].get(..fixed[2].into())?;
    let domain_name = || match options.joined(CLIENT_FQDN).as_slice() {
        [flags, _, _, name @ ..] if flags & IS_ENCODED != 0 => first_label(name),
        [_, _, _, name @ ..] => before_dot(name),
        _ => None,
    };
    Some(Message {
        kind,
        transaction: u32::from_be_bytes(word(4)),
        client: hardware.to_vec(),
        mac: hardware.try_into().ok().filter(|_| fixed[1..3] == ETHERNET),
        is_relayed: relay != [0; 4],
        host_name: before_dot(&options.joined(HOST_NAME)).or_else(domain_name),
        leases: Vec::from_iter(lease.map(|(address, seconds)| Lease { address: IpAddr::from(address), seconds })),
    })
}

#[derive(Default)]
struct Options<'a>(Vec<(u8, &'a [u8])>);

impl<'a> Options<'a> {
    fn read(&mut self, mut field: &'a [u8]) -> Option<()> {
        loop {
            match field.split_off_first() {
                None | Some(&END) => return Some(()),
                Some(&PAD) => {}
                Some(&code) => {
                    let length = usize::from(*field.split_off_first()?);
                    self.0.push((code, field.split_off(..length)?));
                }
            }
        }
    }

    /// An option that is repeated is one long option (RFC 3396).
    fn joined(&self, code: u8) -> Vec<u8> {
        self.0.iter().filter(|(found, _)| *found == code).flat_map(|(_, part)| *part).copied().collect()
    }

    fn fixed<const N: usize>(&self, code: u8) -> Option<[u8; N]> {
        self.joined(code).try_into().ok()
    }
}
