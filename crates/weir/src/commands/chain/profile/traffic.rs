//! Conversations that give a function a chance to show what it does.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use weir_chain::Scope;
use weir_wire::build::{Draft, Mac};
use weir_wire::numbers::tcp::{ACK, FIN, PSH, SYN};
use weir_wire::numbers::{ether, ip};
use weir_wire::{Address, Ranges};

use super::rig::Specimen;

/// From the ranges that are set aside for benchmarks, in RFC 2544 and RFC 5180.
const ENDS: [[IpAddr; 2]; 2] = [
    [IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)), IpAddr::V4(Ipv4Addr::new(198, 19, 0, 1))],
    [IpAddr::V6(Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 1)), IpAddr::V6(Ipv6Addr::new(0x2001, 2, 0, 1, 0, 0, 0, 1))],
];
pub const MACS: [Mac; 2] = [[2, 0, 0, 0, 0xc0, 1], [2, 0, 0, 0, 0xc0, 2]];
const TCP_PORTS: [u16; 6] = [22, 23, 25, 80, 443, 445];
const UDP_PORTS: [u16; 4] = [53, 123, 443, 5001];
/// Of a function's own `match`, so many ranges of services are tried.
const OWN_SERVICES: usize = 8;

/// A segment size of 1460, selective acknowledgements, timestamps and a window scale.
const SYN_OPTIONS: [u8; 20] = [2, 4, 5, 0xb4, 4, 2, 8, 10, 0, 0, 0, 1, 0, 0, 0, 0, 1, 3, 3, 7];
const HTTP: [&[u8]; 2] = [
    b"GET / HTTP/1.1\r\nHost: example.org\r\nUser-Agent: weir\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nServer: weir\r\nContent-Length: 6\r\n\r\nhello\n",
];
const DNS: [&[u8]; 2] = [
    b"we\x01\0\0\x01\0\0\0\0\0\0\x07example\x03org\0\0\x01\0\x01",
    b"we\x81\x80\0\x01\0\x01\0\0\0\0\x07example\x03org\0\0\x01\0\x01\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04\xc6\x13\0\x01",
];

#[derive(Default)]
pub struct Script {
    pub conversations: Vec<Vec<Step>>,
    /// The packets of a capture that cannot be used.
    pub left_out: u64,
}

pub struct Step {
    pub side: usize,
    /// As the client sends or gets it.
    pub frame: Specimen,
}

/// Makes one conversation after another, so that no two packets have the same numbers.
struct Author {
    client_port: u16,
    packets: u16,
    conversations: Vec<Vec<Step>>,
}

pub fn make_up(between: &[[IpAddr; 2]], scope: &Scope) -> Script {
    let mut pairs = if between.is_empty() { ENDS.to_vec() } else { between.to_vec() };
    let within = |ends: &[IpAddr; 2]| Some([first_in(&scope.src, ends[0])?, first_in(&scope.dst, ends[1])?]);
    let more: Vec<_> = pairs.iter().filter_map(within).filter(|ends| !pairs.contains(ends)).collect();
    pairs.extend(more);

    let own = scope.service.iter().flat_map(Ranges::iter).take(OWN_SERVICES);
    let own = own.map(|range| ((range.start() >> 16) as u8, (*range.start() as u16).max(1)));
    let usual = TCP_PORTS.map(|port| (ip::TCP, port)).into_iter().chain(UDP_PORTS.map(|port| (ip::UDP, port)));
    let services: Vec<_> = usual.chain(own).collect();

    // The function may remember the connections of an earlier run.
    let client_port = 32_768 + RandomState::new().hash_one(()) as u16 % 16_384;
    let mut author = Author { client_port, packets: 0, conversations: Vec::new() };
    for [client, server] in pairs {
        for &(protocol, port) in &services {
            let client = author.next_socket(client);
            match protocol {
                ip::TCP => author.tcp(client, (server, port).into()),
                ip::UDP => author.udp(client, (server, port).into(), |draft| draft),
                _ => {}
            }
        }
        author.oddities(client, (server, UDP_PORTS[3]).into());
    }
    Script { conversations: author.conversations, left_out: 0 }
}

/// `usual` if the set allows it, or else an address of its version that the set has.
fn first_in(set: &Option<Ranges>, usual: IpAddr) -> Option<IpAddr> {
    let Some(set) = set.as_ref().filter(|set| !set.contains(Address::from(usual).bits())) else { return Some(usual) };
    let hosts = set.iter().map(|range| range.start() + u128::from(range.start() < range.end()));
    hosts.map(|bits| Ipv6Addr::from_bits(bits).to_canonical()).find(|host| host.is_ipv4() == usual.is_ipv4())
}

impl Author {
    fn next_socket(&mut self, client: IpAddr) -> SocketAddr {
        // The port between is for a stray.
        self.client_port = self.client_port.wrapping_add(2) & !1;
        (client, self.client_port).into()
    }

    fn add(&mut self, drafts: impl IntoIterator<Item = (usize, Draft)>) {
        let step = |(side, draft): (usize, Draft)| {
            self.packets = self.packets.wrapping_add(1);
            let draft = draft.macs(MACS[side], MACS[1 - side]).id(self.packets).ttl(40 + self.packets as u8 % 64);
            Step { side, frame: Specimen::new(draft.finish()) }
        };
        let steps = drafts.into_iter().map(step).collect();
        self.conversations.push(steps);
    }

    fn tcp(&mut self, client: SocketAddr, server: SocketAddr) {
        let (ends, fillers) = ([client, server], [filler(client, 200), filler(client, 1200)]);
        let [request, response] = if server.port() == 80 { HTTP } else { [&fillers[0][..], &fillers[1]] };
        let mut next = [u32::from(client.port()) << 16, u32::from(!client.port()) << 16];
        let none = &[][..];
        let turns = [
            (0, SYN, none),
            (1, SYN | ACK, none),
            (0, ACK, none),
            (0, PSH | ACK, request),
            (1, PSH | ACK, response),
            (0, FIN | ACK, none),
            (1, FIN | ACK, none),
            (0, ACK, none),
        ];
        self.add(turns.map(|(side, flags, data)| {
            let ack = if flags & ACK == 0 { 0 } else { next[1 - side] };
            let draft = Draft::tcp(ends[side], ends[1 - side]).flags(flags).seq(next[side]).ack(ack).payload(data);
            next[side] = next[side].wrapping_add(data.len() as u32 + u32::from(flags & (SYN | FIN) != 0));
            (side, if flags & SYN == 0 { draft } else { draft.tcp_options(&SYN_OPTIONS) })
        }));
    }

    fn udp(&mut self, client: SocketAddr, server: SocketAddr, vary: impl Fn(Draft) -> Draft) {
        let fillers = [filler(client, 18 + usize::from(server.port()) % 1000), filler(client, 500)];
        let [request, response] = if server.port() == 53 { DNS } else { [&fillers[0][..], &fillers[1]] };
        let (request, response) =
            (Draft::udp(client, server).payload(request), Draft::udp(server, client).payload(response));
        self.add([(0, vary(request)), (1, vary(response))]);
    }

    fn oddities(&mut self, client: IpAddr, server: SocketAddr) {
        let tagged = self.next_socket(client);
        self.udp(tagged, server, |draft| draft.vlan(ether::VLAN, 100));
        let with_options = self.next_socket(client);
        self.udp(with_options, server, |draft| draft.ip_options(&[1; 4]).extension(ip::DESTINATION_OPTIONS, &[1, 4]));

        // A NAT keeps a client's port until another client has the same.
        let neighbour = Address::from_bits(Address::from(client).bits().wrapping_add(1)).to_ip(client.is_ipv6());
        let shared = self.next_socket(client).port();
        [client, neighbour].into_iter().for_each(|host| self.udp((host, shared).into(), server, |draft| draft));

        let pinger = self.next_socket(client);
        let echoes = [
            Draft::echo_request(client, server.ip(), pinger.port()),
            Draft::echo_reply(server.ip(), client, pinger.port()),
        ];
        self.add(echoes.map(|draft| draft.payload(&filler(pinger, 56))).into_iter().enumerate());

        let refused = self.next_socket(client);
        let request = Draft::udp(refused, server).payload(&filler(refused, 32));
        let (kind, code) = if client.is_ipv6() { (1, 4) } else { (3, 3) };
        let port_unreachable = Draft::icmp(server.ip(), client, kind, code, 0).payload(&request.finish()[14..]);
        self.add([(0, request), (1, port_unreachable)]);
    }
}

/// Text that no other conversation has.
fn filler(client: SocketAddr, length: usize) -> Vec<u8> {
    format!("{} {} weir chain profile\n", client.port(), client.ip()).bytes().cycle().take(length).collect()
}
