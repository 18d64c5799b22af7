//! Two watchers and the cable between them, on a clock that jumps to the next event. For tests and the fuzzer.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use weir_policy::{Carrier, Check, Damping, LinkEnds, Method, Place, Uplink};
use weir_wire::build::Draft;
use weir_wire::{Checksum, Frame, Meta};

use super::{Notice, Watch, Watcher};
use crate::dhcp::message::{self, CLIENT_PORT, MESSAGE_TYPE, SERVER, SERVER_PORT};

pub const PORT: u32 = 7;

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn address(side: usize, is_ipv6: bool) -> IpAddr {
    let host = side as u8 + 1;
    if is_ipv6 { Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host.into()).into() } else { [192, 0, 2, host].into() }
}

/// Side 0 or 1 of a direct link with both IP versions, BFD at 10 ms and the default damping.
pub fn watch(side: usize) -> Watch {
    let ends = |is_ipv6| Some(LinkEnds { address: address(side, is_ipv6), gateway: address(1 - side, is_ipv6) });
    let link = Uplink {
        name: "link".into(),
        place: Place::default(),
        carrier: Carrier::Interface("wan".into()),
        ends: [false, true].map(ends),
        dhcp: false,
        nat: [false; 2],
        to: Vec::new(),
        from: Vec::new(),
        subnets: Vec::new(),
        weight: 1,
        mtu: None,
        check: Check { method: Method::Bfd, interval: ms(10), misses: 3 },
        damping: Damping { least: ms(100), most: ms(60_000) },
    };
    Watch { link, port: PORT, interface: "wan".into(), mac: [2, 0, 0, 0, 0, side as u8 + 1], hosts: Vec::new() }
}

/// Side 0 with DHCP and IPv4 alone, as the tables have it with this lease.
pub fn leasing(lease: Option<LinkEnds>) -> Watch {
    let mut watch = Watch { hosts: "10.1.1.1/24".parse().into_iter().collect(), ..watch(0) };
    (watch.link.dhcp, watch.link.ends) = (true, [lease, None]);
    watch
}

/// The transaction of a DHCP client's frame.
pub fn transaction(frame: &[u8]) -> Option<[u8; 4]> {
    let is_question = frame.get(23) == Some(&17) && frame.get(36..38)? == SERVER_PORT.to_be_bytes();
    frame.get(46..)?.first_chunk().copied().filter(|_| is_question)
}

/// Side 1's DHCP message of a type, which gives side 0 an address for 1000 s.
pub fn dhcp_answer(kind: u8, transaction: [u8; 4], given: [u8; 4], router: [u8; 4]) -> Vec<u8> {
    let options =
        [(MESSAGE_TYPE, vec![kind]), (SERVER, vec![192, 0, 2, 2]), (3, router.into()), (51, vec![0, 0, 3, 232])];
    let start = [[2, 1, 6, 0], transaction, [0; 4], [0; 4], given].concat();
    let draft = Draft::udp(SocketAddr::new(address(1, false), SERVER_PORT), SocketAddr::from((given, CLIENT_PORT)));
    draft.macs(watch(1).mac, watch(0).mac).payload(&message::message(&start, watch(0).mac, &options)).finish()
}

/// Sees each frame with the side that sent it, and says whether it arrives.
pub type Cable = Box<dyn FnMut(usize, &mut Vec<u8>) -> bool>;

pub struct Pair {
    pub now: Instant,
    pub sides: [Watcher; 2],
    pub notices: [Vec<Notice>; 2],
    pub cable: Cable,
    /// One way. Frames keep their order when it changes.
    pub delay: Duration,
    pub checksum: Checksum,
    /// Each with its arrival and its receiver.
    flying: VecDeque<(Instant, usize, Vec<u8>)>,
}

impl Pair {
    pub fn new(watches: [Watch; 2]) -> Self {
        let mut pair = Self {
            now: Instant::now(),
            sides: [1, 2].map(|number| Watcher::new(number, number.into())),
            notices: Default::default(),
            cable: Box::new(|_, _| true),
            delay: ms(1),
            checksum: Checksum::Unverified,
            flying: VecDeque::new(),
        };
        watches.into_iter().enumerate().for_each(|(side, watch)| pair.configure(side, watch));
        pair
    }

    pub fn configure(&mut self, side: usize, watch: Watch) {
        self.sides[side].configure([watch], self.now);
        self.set_carrier(side, true);
    }

    pub fn set_carrier(&mut self, side: usize, has_carrier: bool) {
        self.sides[side].links.iter_mut().for_each(|link| link.set_carrier(has_carrier, self.now));
    }

    pub fn deliver(&mut self, side: usize, mut bytes: Vec<u8>) {
        let frame = Frame::new(&mut bytes, 0, Meta { checksum: self.checksum, ..Meta::default() });
        self.sides[side].links.iter_mut().for_each(|link| link.receive(&frame, self.now));
    }

    pub fn run(&mut self, time: Duration) {
        let end = self.now + time;
        loop {
            while let Some((_, side, frame)) = self.flying.pop_front_if(|(arrival, ..)| *arrival <= self.now) {
                self.deliver(side, frame);
            }
            (0..2).for_each(|side| self.tick(side));
            if self.now == end {
                return;
            }
            let arrival = self.flying.front().map(|&(arrival, ..)| arrival);
            self.now = self.sides.iter().filter_map(Watcher::deadline).chain(arrival).fold(end, Instant::min);
        }
    }

    fn tick(&mut self, side: usize) {
        let watcher = &mut self.sides[side];
        self.notices[side].extend(watcher.tick(self.now));
        assert!(watcher.deadline().is_none_or(|deadline| deadline > self.now), "its thread would never sleep");
        for mut outgoing in watcher.links.iter_mut().flat_map(|link| link.outbox.drain(..)) {
            if (self.cable)(side, &mut outgoing.frame) {
                self.flying.push_back((self.now + self.delay, 1 - side, outgoing.frame));
            }
        }
    }
}
