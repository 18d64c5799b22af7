//! The frames that a DHCP client sends.

use std::net::{Ipv4Addr, SocketAddr};

use weir_wire::build::{BROADCAST, Draft, Mac};

pub const SERVER_PORT: u16 = 67;
pub const CLIENT_PORT: u16 = 68;
/// Where a message has its client's MAC address.
pub const CLIENT_AT: usize = 28;

const OPTIONS_AT: usize = 236;
const COOKIE: [u8; 4] = [99, 130, 83, 99];
/// Some relays drop what is shorter than a BOOTP message.
const LEAST_LENGTH: usize = 300;
/// The subnet mask, without which some servers do not answer, the router, and the three times.
const PARAMETERS: [u8; 5] = [1, 3, 51, 58, 59];

const REQUESTED_ADDRESS: u8 = 50;
pub const MESSAGE_TYPE: u8 = 53;
pub const SERVER: u8 = 54;
const PARAMETER_LIST: u8 = 55;
const CLIENT_ID: u8 = 61;
const END: u8 = 255;

/// A DHCPDISCOVER or a DHCPREQUEST.
#[derive(Clone, Copy, Default)]
pub struct Question {
    pub is_discovery: bool,
    /// The address that the client has, and wants for longer.
    pub held: Option<Ipv4Addr>,
    pub wanted: Option<Ipv4Addr>,
    /// The server whose offer it takes.
    pub chosen: Option<Ipv4Addr>,
    /// A server, and the station by which it is reached. None is everyone.
    pub to: Option<(Ipv4Addr, Mac)>,
}

impl Question {
    pub fn frame(self, mac: Mac, transaction: u32, seconds: u16) -> Vec<u8> {
        let held = self.held.unwrap_or(Ipv4Addr::UNSPECIFIED);
        let kind = if self.is_discovery { 1 } else { 3 };
        let mut options = vec![(MESSAGE_TYPE, vec![kind]), (CLIENT_ID, [&[1], &mac[..]].concat())];
        options.extend(self.wanted.map(|address| (REQUESTED_ADDRESS, address.octets().into())));
        options.extend(self.chosen.map(|server| (SERVER, server.octets().into())));
        options.push((PARAMETER_LIST, PARAMETERS.into()));
        let start = [&[1, 1, 6, 0][..], &transaction.to_be_bytes(), &seconds.to_be_bytes(), &[0; 2], &held.octets()];
        let (server, station) = self.to.unwrap_or((Ipv4Addr::BROADCAST, BROADCAST));
        let draft = Draft::udp(SocketAddr::from((held, CLIENT_PORT)), SocketAddr::from((server, SERVER_PORT)));
        draft.macs(mac, station).payload(&message(&start.concat(), mac, &options)).finish()
    }
}

/// The fields between `start` and the client's address are zero.
pub fn message(start: &[u8], client: Mac, options: &[(u8, Vec<u8>)]) -> Vec<u8> {
    let mut bytes = start.to_vec();
    bytes.resize(CLIENT_AT, 0);
    bytes.extend(client);
    bytes.resize(OPTIONS_AT, 0);
    bytes.extend(COOKIE);
    for (code, value) in options {
        bytes.extend([*code, value.len() as u8].iter().chain(value));
    }
    bytes.push(END);
    bytes.resize(bytes.len().max(LEAST_LENGTH), 0);
    bytes
}
