//! Which DNS answers count, for whom, and how long.

use std::net::SocketAddr;

use weir_wire::build::Draft;
use weir_wire::numbers::tcp::{ACK, SYN};

use crate::frames::{answer, query, with_length};
use crate::{NONE, RESOLVER, Rig, SERVERS, ip};

const ASKER: &str = "10.0.0.2";
const TARGET: &str = "192.0.2.1";

fn ends(asker: &str, resolver: &str) -> (SocketAddr, SocketAddr) {
    ((ip(asker), 4000).into(), (ip(resolver), 53).into())
}

fn datagram(from: SocketAddr, to: SocketAddr, message: &[u8]) -> Vec<u8> {
    Draft::udp(from, to).payload(message).finish()
}

impl Rig {
    pub fn resolve(&mut self, port: u32, asker: &str, name: &str, records: &[(&str, u32, &str)]) {
        let ((asker, resolver), query) = (ends(asker, RESOLVER), query(7, name, false));
        self.send(port, datagram(asker, resolver, &query));
        self.send(SERVERS, datagram(resolver, asker, &answer(&query, records)));
    }
}

#[test]
fn an_answer_is_its_askers_for_the_ttl_and_the_grace() {
    let mut rig = Rig::new();
    let stamp = |rig: &Rig| rig.identities.stamp(ip(ASKER).into(), ip(TARGET).into());
    let chain = [("cdn.example", 300, TARGET), ("WWW.example", 5, "cdn.example"), ("aside.example", 300, "192.0.2.2")];
    rig.resolve(2, ASKER, "www.Example", &chain);
    assert_eq!([rig.names("10.0.0.3", TARGET), rig.names(ASKER, "192.0.2.2")], [NONE; 2]);
    let learned = stamp(&rig);
    rig.resolve(2, ASKER, "cdn.example", &[("cdn.example", 0, TARGET)]);
    assert_eq!((learned > 0, stamp(&rig)), (true, learned));
    rig.wait(64);
    assert_eq!(rig.names(ASKER, TARGET), ["cdn.example", "www.example"]);
    rig.wait(1);
    assert_eq!(rig.names(ASKER, TARGET), ["cdn.example"]);
    rig.wait(295);
    rig.resolve(
        2,
        ASKER,
        "a.example",
        &[("a.example", 5, "b.example"), ("b.example", 5, "a.example"), ("b.example", 5, TARGET)],
    );
    assert_eq!(rig.names(ASKER, TARGET), NONE);
}

#[test]
fn only_the_resolvers_answer_to_an_open_query_counts() {
    let mut rig = Rig::new();
    let ((asker, resolver), (_, stranger)) = (ends(ASKER, RESOLVER), ends(ASKER, "10.0.0.54"));
    let reply = |id, name, address| answer(&query(id, name, false), &[(name, 60, address)]);
    for server in [resolver, stranger] {
        rig.send(2, datagram(asker, server, &query(7, "a.example", false)));
    }
    let right = reply(7, "a.example", TARGET);
    rig.send(SERVERS, datagram(stranger, asker, &right));
    rig.send(SERVERS, datagram(resolver, (asker.ip(), 4001).into(), &right));
    rig.send(SERVERS, datagram(resolver, asker, &reply(8, "a.example", TARGET)));
    rig.send(SERVERS, datagram(resolver, asker, &reply(7, "b.example", TARGET)));
    rig.send(2, datagram(resolver, asker, &right));
    rig.settings.resolvers = vec![format!("{RESOLVER}@{SERVERS}").parse().unwrap()];
    rig.send(3, datagram(resolver, asker, &right));
    assert_eq!((rig.names(ASKER, TARGET), rig.refused("unasked"), rig.refused("forged_dns")), (vec![], 3, 2));
    rig.send(SERVERS, datagram(resolver, asker, &right));
    rig.send(SERVERS, datagram(resolver, asker, &reply(7, "a.example", "192.0.2.2")));
    assert_eq!((rig.names(ASKER, TARGET), rig.names(ASKER, "192.0.2.2")), (vec!["a.example".into()], vec![]));
}

#[test]
fn tcp_is_read_in_order_from_its_handshake() {
    let ((asker, resolver), query) = (ends(ASKER, RESOLVER), query(7, "a.example", false));
    let reply = with_length(&answer(&query, &[("a.example", 60, TARGET)]));
    for (has_handshake, cut) in (1..reply.len()).map(|cut| (true, cut)).chain([(false, 0)]) {
        let mut rig = Rig::new();
        let first = u32::MAX - 9;
        if has_handshake {
            rig.send(2, Draft::tcp(asker, resolver).finish());
            rig.send(SERVERS, Draft::tcp(resolver, asker).flags(SYN | ACK).seq(first - 1).finish());
        }
        rig.send(2, Draft::tcp(asker, resolver).flags(ACK).seq(1).payload(&with_length(&query)).finish());
        let piece = |from: usize, to: usize| {
            Draft::tcp(resolver, asker)
                .flags(ACK)
                .seq(first.wrapping_add(from as u32))
                .payload(&reply[from..to])
                .finish()
        };
        // Too early, in order, from the asker's own port, and overlapping.
        rig.send(SERVERS, piece(cut, reply.len()));
        rig.send(SERVERS, piece(0, cut));
        rig.send(2, piece(cut, reply.len()));
        assert_eq!(rig.names(ASKER, TARGET), NONE);
        rig.send(SERVERS, piece(cut / 2, reply.len()));
        assert_eq!(rig.names(ASKER, TARGET).len(), usize::from(has_handshake));
    }
}

#[test]
fn a_forged_asker_cannot_take_an_answer_into_its_own_share() {
    let mut rig = Rig::new();
    rig.resolve(2, ASKER, "a.example", &[("a.example", 5, TARGET)]);
    rig.resolve(3, ASKER, "a.example", &[("a.example", 6, TARGET)]);
    rig.identities.forget_port(3);
    assert_eq!(rig.names(ASKER, TARGET), ["a.example"]);
}

#[test]
fn a_greedy_asker_evicts_only_its_own_answers() {
    let mut rig = Rig::new();
    rig.resolve(2, ASKER, "a.example", &[("a.example", 5, TARGET)]);
    for round in 0..70 {
        let addresses = Vec::from_iter((0..64).map(|host| format!("10.9.{round}.{host}")));
        rig.resolve(
            2,
            "10.0.0.3",
            "b.example",
            &Vec::from_iter(addresses.iter().map(|at| ("b.example", 600 + round, &**at))),
        );
    }
    assert_eq!([rig.names(ASKER, TARGET), rig.names("10.0.0.3", "10.9.69.0")], [["a.example"], ["b.example"]]);
    assert_eq!((rig.names("10.0.0.3", "10.9.0.0"), rig.identities.list(rig.now).len()), (vec![], 1 + 4096));
}
