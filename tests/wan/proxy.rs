//! Plain TCP through the proxies of two gateways, and a gateway's proxy with the test as the other one.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use socket2::{Domain, SockRef, Socket, Type};
use weir_lab::traffic::{Conversation, Session, WORDS};
use weir_lab::wan::{Kind, Policy, Side, Subnet, Transfer, Transport, Version, Wan, client_address, server_address};
use weir_lab::{Namespace, PATIENCE, Weir, needs_root, wait_until};

use crate::exits::Exits;
use crate::rig::{Rig, WEIR};

const PORT: u16 = 4790;
const CLIENT: usize = 0;
const SERVER: usize = 1;

#[test]
fn one_connection_takes_every_link_whichever_side_calls() -> Result<()> {
    needs_root!();
    // The far gateway is told only one of the branch's addresses.
    let edit = |policy: Policy| match policy.side {
        Side::Branch => proxied(policy),
        Side::Far => {
            let peer = "{ address: 10.1.1.1, net: [10.1.0.0/16, \"fd00:1::/32\"] }";
            proxied(policy).key("proxy", &format!("{{ peers: {{ branch: {peer} }} }}"))
        }
    };
    let rig = Rig::start(&[Kind::Tunnel, Kind::Direct, Kind::Ipv6Tunnel], edit)?;
    rig.shape(20)?;
    let inward = || Session::open(&rig.server, &rig.client, (client_address(1, Version::V6), 0).into());
    let outward = || rig.connect(Transport::Tcp, Version::V4);
    for (open, receiver) in [(&outward as &dyn Fn() -> _, Side::Branch), (&inward, Side::Far)] {
        let (exits, session) = (Exits::open(&rig)?, open()?);
        let [client, server] = session.ends();
        let seen = server.peer_addr()?;
        assert_eq!(SocketAddr::new(seen.ip().to_canonical(), seen.port()), client.local_addr()?);
        let download = Transfer::download(session);
        wait_until_all_carry(&rig, receiver)?;
        download.finish()?;
        for link in 1..=3 {
            let tcp = exits.take(link).into_iter().filter(|tuple| tuple.protocol == weir_wire::numbers::ip::TCP);
            let is_this_one = |ports: (u16, u16)| PORT == if receiver == Side::Branch { ports.1 } else { ports.0 };
            let subflows = tcp.map(|tuple| (tuple.src_ip(), (tuple.src_port, tuple.dst_port)));
            let subflows: BTreeSet<_> = subflows.filter(|&(_, ports)| is_this_one(ports)).collect();
            let sources: Vec<_> = subflows.iter().map(|&(source, _)| source).collect();
            assert_eq!(sources, [Subnet::Branch(link).address(Version::V4, 1)], "link {link} had {subflows:?}");
        }
    }

    // It outlasts a dead link and a reload.
    let upload = Transfer::upload(rig.connect(Transport::Tcp, Version::V6)?);
    wait_until_all_carry(&rig, Side::Far)?;
    rig.link(1).cut()?;
    rig.reload(&edit(rig.policy(Side::Branch)).link_key(2, "weight", "2"))?;
    rig.wait_for_link(1, "down")?;
    upload.finish()?;
    assert_eq!(["called", "answered", "fallen_back"].map(|key| count(&rig.weir, key)), [2, 1, 0]);
    wait_for_count(&rig.weir, "open", 0)
}

#[test]
fn every_way_to_end_is_passed_on() -> Result<()> {
    needs_root!();
    let rig = Rig::start(&[Kind::Direct, Kind::Tunnel], proxied)?;
    for (first, version) in [(CLIENT, Version::V4), (SERVER, Version::V6)] {
        let open = || ends(rig.connect(Transport::Tcp, version)?, first);

        // One end speaks first and closes its half, and the other goes on.
        let [mut one, mut other] = open()?;
        one.write_all(WORDS)?;
        SockRef::from(&one).send_out_of_band(b"!")?;
        one.write_all(WORDS)?;
        one.shutdown(Shutdown::Write)?;
        assert_eq!(rest_of(&other), ([WORDS, b"!", WORDS].concat(), None));
        other.write_all(WORDS)?;
        drop(other);
        assert_eq!(rest_of(&one), (WORDS.into(), None));

        // A reset follows what was sent before it, also towards an end that has closed its half.
        for is_half_closed in [false, true] {
            let [mut one, other] = open()?;
            if is_half_closed {
                other.shutdown(Shutdown::Write)?;
                assert_eq!(rest_of(&one), (Vec::new(), None));
            }
            one.write_all(WORDS)?;
            reset(one)?;
            assert_eq!(rest_of(&other), (WORDS.into(), Some(ErrorKind::ConnectionReset)));
        }

        // An end that has had the last byte still learns of a reset.
        let [one, other] = open()?;
        one.shutdown(Shutdown::Write)?;
        assert_eq!(rest_of(&other), (Vec::new(), None));
        reset(one)?;
        wait_until("the reset arrives", || other.take_error().is_ok_and(|error| error.is_some()))?;
    }
    assert_eq!(failure_of(&rig, 9)?, Some(ErrorKind::ConnectionReset));
    let Rig { weir, far_weir, wan } = rig;
    let mut weirs = [weir, far_weir.context("there is no far weir")?];
    wait_for_count(&weirs[SERVER], "failed", 1)?;
    weirs.iter().try_for_each(|weir| wait_for_count(weir, "open", 0))?;

    // A daemon that dies does not end its connections' data, and the next one replaces its veths.
    for (end, side) in [(SERVER, Side::Far), (CLIENT, Side::Branch)] {
        let session = wan.connect(Transport::Tcp, Version::V4)?;
        session.talk()?;
        weirs[end].process.crash()?;
        weirs[end] = wan.start(WEIR, &proxied(wan.policy(side)), "")?;
        wan.links.iter().try_for_each(|link| weirs.iter().try_for_each(|weir| link.wait_for(weir, "up")))?;
        for mut end in session.ends() {
            // The reset may have come already, or only answer this.
            let outcome = end.write_all(WORDS).and_then(|()| end.read(&mut [0]));
            assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset), "{side:?} has died");
        }
    }

    let session = wan.connect(Transport::Tcp, Version::V4)?;
    session.talk()?;
    weirs[CLIENT].stop()?;
    assert!(!wan.branch.switch.run("ip link show type veth")?.contains("wan-"));
    session.ends().into_iter().try_for_each(assert_reset)
}

#[test]
fn the_rules_of_both_gateways_hold() -> Result<()> {
    needs_root!();
    let edit = |policy: Policy| match policy.side {
        Side::Branch => proxied(policy).rule("{ service: tcp/23, action: reject }"),
        Side::Far => proxied(policy)
            .section("groups", "{ caller: { port: wan, net: 10.1.1.2 } }")
            .rule("{ from: caller, service: tcp/25, action: reject }"),
    };
    let rig = Rig::start(&[Kind::Tunnel], edit)?;
    let far_weir = rig.far_weir.as_ref().context("there is no far weir")?;
    let server = server_address(Version::V4);
    let listeners = [listen(&rig.server, (server, 23))?, listen(&rig.server, (server, 25))?];

    assert_eq!(failure_of(&rig, 23)?, Some(ErrorKind::ConnectionRefused));
    assert_eq!(failure_of(&rig, 25)?, Some(ErrorKind::ConnectionReset));
    wait_for_count(far_weir, "failed", 1)?;
    assert_eq!(count(&rig.weir, "called"), 1);
    for listener in listeners {
        listener.set_nonblocking(true)?;
        assert!(listener.accept().is_err());
    }

    // A reload ends the connections of hosts that a peer no longer has.
    let [kept, cut] = [rig.connect(Transport::Tcp, Version::V4)?, rig.connect(Transport::Tcp, Version::V6)?];
    let narrower = "{ peers: { branch: { address: 10.1.1.1, net: 10.1.0.0/16 } } }";
    rig.reload(&edit(rig.policy(Side::Far)).key("proxy", narrower))?;
    assert_reset(cut.ends()[CLIENT])?;
    kept.talk()
}

#[test]
fn only_a_peer_is_served_and_only_for_its_own_hosts() -> Result<()> {
    needs_root!();
    let wan = Wan::new(&[Kind::Direct])?;
    wan.route_with_linux(Side::Far)?;
    let weir = wan.start(WEIR, &proxied(wan.policy(Side::Branch)).key("bfd", ""), "")?;
    wan.link(1).wait_for(&weir, "up")?;
    let listener = listen(&wan.client, (client_address(1, Version::V4), 80))?;
    let call = |namespace: &Namespace, from: [u8; 4], bytes: &[u8]| {
        let socket = namespace.enter(|| Socket::new(Domain::IPV4, Type::STREAM, None))??;
        socket.bind(&SocketAddr::from((from, 0)).into())?;
        socket.connect_timeout(&SocketAddr::from(([10, 1, 1, 1], PORT)).into(), PATIENCE)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        anyhow::Ok(socket.send(bytes).map(|_| TcpStream::from(socket))?)
    };
    let request = |version: u8, client: [u8; 4], server: [u8; 4]| {
        let [client, server] = [client, server].map(|address| Ipv4Addr::from(address).to_ipv6_mapped().octets());
        [&[1, 0, 0, 37, version][..], &client, &[200, 0], &server, &[0, 80]].concat()
    };
    let (gateway, far_host, near_host) = ([10, 2, 0, 1], [10, 2, 0, 2], [10, 1, 1, 2]);
    let refused = [
        (&wan.server, far_host, request(1, far_host, near_host)),
        (&wan.far.switch, gateway, request(1, [10, 3, 0, 2], near_host)),
        (&wan.far.switch, gateway, request(1, far_host, [10, 1, 1, 1])),
        (&wan.far.switch, gateway, request(2, far_host, near_host)),
        (&wan.far.switch, gateway, b"GET / HTTP/1.0\r\n\r\n".into()),
    ];
    for (namespace, from, bytes) in &refused {
        let outcome = call(namespace, *from, bytes).and_then(|mut stream| Ok(stream.read(&mut [0])?));
        let error = outcome.err().with_context(|| format!("{bytes:?} was answered"))?;
        assert_eq!(error.downcast::<std::io::Error>()?.kind(), ErrorKind::ConnectionReset);
    }
    wait_for_count(&weir, "refused", refused.len() as u64)?;

    // A peer that closes without saying that the data has ended.
    let bytes = [&request(1, far_host, near_host)[..], &[3, 0, 0, 5], WORDS].concat();
    let mut peer = call(&wan.far.switch, gateway, &bytes)?;
    let (server, from) = listener.accept()?;
    assert_eq!(from, (far_host, 200 << 8).into());
    let mut answer = [0; 20];
    peer.read_exact(&mut answer)?;
    assert_eq!(answer[..], [&[2, 0, 0, 16][..], &Ipv4Addr::new(10, 1, 1, 1).to_ipv6_mapped().octets()].concat());
    peer.shutdown(Shutdown::Write)?;
    assert_eq!(rest_of(&server), (WORDS.into(), Some(ErrorKind::ConnectionReset)));
    assert_eq!(["answered", "fallen_back"].map(|key| count(&weir, key)), [1, 1]);
    Ok(())
}

/// Its links are checked so slowly that a busy machine does not take one down.
fn proxied(policy: Policy) -> Policy {
    policy.proxy().key("handoff", "proxy").key("bfd", "{ interval: 100ms, misses: 10 }")
}

fn wait_until_all_carry(wan: &Wan, receiver: Side) -> Result<()> {
    let before = wan.links.iter().map(|link| link.bytes_to(receiver)).collect::<Result<Vec<_>>>()?;
    wan.links.iter().zip(before).try_for_each(|(link, before)| {
        let has_carried = || link.bytes_to(receiver).is_ok_and(|bytes| bytes > before + 200_000);
        wait_until(&format!("{} carries the stream", link.name()), has_carried)
    })
}

fn count(weir: &Weir, key: &str) -> u64 {
    weir.ask("wan status").ok().and_then(|status| status["proxy"][key].as_u64()).unwrap_or(u64::MAX)
}

fn wait_for_count(weir: &Weir, key: &str, wanted: u64) -> Result<()> {
    wait_until(&format!("the proxy's {key} is {wanted}"), || count(weir, key) == wanted)
}

fn listen(namespace: &Namespace, address: (IpAddr, u16)) -> Result<TcpListener> {
    let listener = namespace.enter(|| TcpListener::bind(address))??;
    SockRef::from(&listener).set_read_timeout(Some(PATIENCE))?;
    Ok(listener)
}

/// The error with which a connection to the server fails, whether before or after it has opened.
fn failure_of(wan: &Wan, port: u16) -> Result<Option<ErrorKind>> {
    let stream =
        wan.client.enter(|| TcpStream::connect_timeout(&(server_address(Version::V4), port).into(), PATIENCE))?;
    let outcome = stream.and_then(|mut stream| {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.read(&mut [0])
    });
    Ok(outcome.err().map(|error| error.kind()))
}

/// Each to be closed by itself, with this one first.
fn ends(session: Session, first: usize) -> Result<[TcpStream; 2]> {
    let ends = [session.ends()[first].try_clone()?, session.ends()[1 - first].try_clone()?];
    ends.iter().try_for_each(|end| SockRef::from(end).set_out_of_band_inline(true))?;
    Ok(ends)
}

/// All that is still to be read, and the error if it does not end well.
fn rest_of(mut stream: &TcpStream) -> (Vec<u8>, Option<ErrorKind>) {
    let mut bytes = Vec::new();
    let error = stream.read_to_end(&mut bytes).err();
    (bytes, error.map(|error| error.kind()))
}

fn reset(stream: TcpStream) -> Result<()> {
    Ok(SockRef::from(&stream).set_linger(Some(Duration::ZERO))?)
}

fn assert_reset(stream: &TcpStream) -> Result<()> {
    let rest = rest_of(stream);
    ensure!(rest == (Vec::new(), Some(ErrorKind::ConnectionReset)), "there was no reset, but {rest:?}");
    Ok(())
}
