//! DHCP for IPv6 (RFC 8415).

use super::{Kind, Lease, MAX_LEASES, Message, first_label};

const RELAY_FORWARD: u8 = 12;
const RELAY_REPLY: u8 = 13;
const MAX_RELAYS: usize = 8;
const MAX_DUID: usize = 130;

const CLIENT_ID: u16 = 1;
const IA_NA: u16 = 3;
const IA_TA: u16 = 4;
const IA_ADDRESS: u16 = 5;
const RELAY_MESSAGE: u16 = 9;
const CLIENT_FQDN: u16 = 39;
const CLIENT_LINK_ADDRESS: u16 = 79;

pub fn parse(mut payload: &[u8]) -> Option<Message> {
    let (mut relays, mut link_address) = (0, None);
    while let [RELAY_FORWARD | RELAY_REPLY, ..] = payload {
        let options = Options::read(payload.get(34..).filter(|_| relays < MAX_RELAYS)?)?;
        // Only the innermost relay has met the client.
        (payload, link_address) = (options.first(RELAY_MESSAGE)?, options.first(CLIENT_LINK_ADDRESS));
        relays += 1;
    }
    let (&[kind, high, middle, low], rest) = payload.split_first_chunk()?;
    let options = Options::read(rest)?;
    let kind = match kind {
        1 | 3 | 5 | 6 => Kind::Request,
        2 => Kind::Offer,
        7 => Kind::Reply,
        8 | 9 => Kind::Release,
        _ => Kind::Other,
    };
    let client = Some(options.first(CLIENT_ID).unwrap_or_default()).filter(|duid| duid.len() <= MAX_DUID)?;
    let mac = match (link_address, client) {
        (Some([0, 1, mac @ ..]), _) | (_, [0, 1, 0, 1, _, _, _, _, mac @ ..] | [0, 3, 0, 1, mac @ ..]) => {
            mac.try_into().ok()
        }
        _ => None,
    };
    Some(Message {
        kind,
        transaction: u32::from_be_bytes([0, high, middle, low]),
        client: client.to_vec(),
        mac,
        is_relayed: relays > 0,
        host_name: options.first(CLIENT_FQDN).and_then(|option| first_label(option.get(1..)?)),
        leases: if kind == Kind::Request { Vec::new() } else { leases(&options)? },
    })
}

fn leases(options: &Options) -> Option<Vec<Lease>> {
    let mut leases = Vec::new();
    for (code, header) in [(IA_NA, 12), (IA_TA, 4)] {
        for association in options.all(code) {
            for option in Options::read(association.get(header..)?)?.all(IA_ADDRESS) {
                let (address, lifetimes) = option.split_first_chunk::<16>()?;
                let valid = lifetimes.get(4..)?.first_chunk()?;
                leases.push(Lease { address: (*address).into(), seconds: u32::from_be_bytes(*valid) });
            }
        }
    }
    leases.truncate(MAX_LEASES);
    Some(leases)
}

struct Options<'a>(Vec<(u16, &'a [u8])>);

impl<'a> Options<'a> {
    fn read(mut bytes: &'a [u8]) -> Option<Self> {
        let mut options = Vec::new();
        while !bytes.is_empty() {
            let &[a, b, c, d] = bytes.split_off(..4)? else { return None };
            options.push((u16::from_be_bytes([a, b]), bytes.split_off(..usize::from(u16::from_be_bytes([c, d])))?));
        }
        Some(Self(options))
    }

    fn all(&self, code: u16) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(move |(found, _)| *found == code).map(|(_, value)| *value)
    }

    fn first(&self, code: u16) -> Option<&'a [u8]> {
        self.all(code).next()
    }
}
