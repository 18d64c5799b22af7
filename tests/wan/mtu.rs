//! What hosts see of the gateway as a router: the MSS, errors about the MTU and the TTL, and fragments.

use std::net::{IpAddr, UdpSocket};

use anyhow::{Result, ensure};
use socket2::SockRef;
use weir_lab::frame::parsed;
use weir_lab::traffic::{Conversation, Datagrams, Ping, WORDS, expect, wait_for_ping};
use weir_lab::wan::{Kind, Side, Subnet, Transport, Version, Wan, server_address};
use weir_lab::{RawSocket, needs_root, offload_segments, wait_until};

use crate::rig::Rig;
use crate::tier::Tier;

const LEAST_MTU: usize = 1280;
const UDP_HEADER: usize = 8;
const TCP_HEADER: usize = 20;
const TIMESTAMPS: usize = 12;
const TRANSFER: usize = 200_000;

/// Its port is narrower than the hosts' segments.
#[test]
fn a_tunnel_in_the_engine() -> Result<()> {
    check(Kind::Tunnel, Tier::Engine, ("", 1450))
}

/// Its port would take more, so the kernel must keep to what the rules say.
#[test]
fn a_narrow_link_with_nat_in_the_kernel() -> Result<()> {
    check(Kind::Nat, Tier::Kernel, ("1400", 1400))
}

fn check(kind: Kind, tier: Tier, (key, mtu): (&str, usize)) -> Result<()> {
    needs_root!();
    let rig = Rig::start_in(Wan::new(&[kind])?, tier.flag(), |policy| policy.link_key(1, "mtu", key))?;
    let paths = Version::BOTH.map(|version| Path { rig: &rig, tier, version, mtu });
    for path in &paths {
        wait_for_ping(&rig.client, path.server())?;
        path.tcp_fits_from_the_start()?;
        path.each_router_tells_of_a_ttl()?;
        path.what_is_too_long_teaches_the_mtu()?;
    }
    paths[0].what_may_be_fragmented_is()?;

    // Running connections have agreed on segments that no longer fit.
    let sessions = [rig.connect(Transport::Tcp, Version::V4)?, rig.connect(Transport::Tcp, Version::V6)?];
    sessions.iter().try_for_each(|session| tier.settle(&rig.weir, session))?;
    rig.reload(&rig.policy(Side::Branch).link_key(1, "mtu", &LEAST_MTU.to_string()))?;
    for (path, session) in paths.iter().zip(&sessions) {
        session.copy(TRANSFER)?;
        path.expect_lesson(LEAST_MTU)?;
    }
    for weir in std::iter::once(&rig.weir).chain(&rig.far_weir) {
        let status = weir.ask("status")?;
        assert!(!status["ports"].to_string().contains("tx_oversize"), "{status}");
    }
    Ok(())
}

struct Path<'a> {
    rig: &'a Rig,
    tier: Tier,
    version: Version,
    mtu: usize,
}

impl Path<'_> {
    fn tcp_fits_from_the_start(&self) -> Result<()> {
        let session = self.rig.connect(Transport::Tcp, self.version)?;
        self.tier.settle(&self.rig.weir, &session)?;
        self.tier.carries(&self.rig.weir, TRANSFER / self.mtu, || session.copy(TRANSFER))?;
        for end in session.ends() {
            assert_eq!(SockRef::from(end).tcp_mss()? as usize, self.room() - TCP_HEADER - TIMESTAMPS);
        }
        assert_eq!(self.learned_mtu()?, None);
        Ok(())
    }

    fn each_router_tells_of_a_ttl(&self) -> Result<()> {
        let (flow, arrivals) = (self.settled_flow()?, RawSocket::open(&self.rig.client, "eth0")?);
        let [near, far] = flow.ends();
        let send = |ttl| {
            let socket = SockRef::from(near);
            if self.version == Version::V4 { socket.set_ttl_v4(ttl) } else { socket.set_unicast_hops_v6(ttl) }?;
            near.send(WORDS)
        };
        let second = if self.rig.far_weir.is_some() { Subnet::Far } else { Subnet::Link(1) };
        for (ttl, router) in [(1, Subnet::Branch(1)), (2, second)] {
            send(ttl)?;
            let error = arrivals.receive(|frame| parsed(frame, |packet| packet.quote().is_some()))?;
            parsed(&error, |packet| {
                let (outer, quoted) = packet.tuple().zip(packet.quote()).map(|(it, quote)| (it, quote.tuple)).unwrap();
                let time_exceeded = if outer.v6 { 3 } else { 11 };
                assert_eq!((outer.src_ip(), outer.src_port), (router.address(self.version, 1), time_exceeded));
                assert_eq!(near.local_addr().ok(), Some((quoted.src_ip(), quoted.src_port).into()));
            });
        }
        send(3)?;
        expect(far, 0, WORDS)
    }

    fn what_is_too_long_teaches_the_mtu(&self) -> Result<()> {
        let (flow, most) = (self.settled_flow()?, self.room() - UDP_HEADER);
        let ([near, far], long) = (flow.ends(), pattern(most + 1));
        self.tier.carries(&self.rig.weir, 2, || flow.exchange(&pattern(most)))?;
        near.send(&long)?;
        expect_refusal(near)?;
        // Now the client fragments it.
        near.send(&long)?;
        expect(far, 0, &long)?;
        self.expect_lesson(self.mtu)?;

        // With IPv4, Linux lets these be fragmented.
        if self.version == Version::V6 {
            offload_segments(near, long.len() as u16)?;
            near.send(&long.repeat(3))?;
            expect_refusal(near)?;
            self.expect_lesson(self.mtu)?;
        }

        let ping = Ping::open(&self.rig.client, self.server())?;
        ping.exchange(&pattern(most))?;
        ping.request(&long)?;
        self.expect_lesson(self.mtu)
    }

    fn what_may_be_fragmented_is(&self) -> Result<()> {
        // A socket keeps the setting that it was opened with.
        self.rig.client.sysctl("net.ipv4.ip_no_pmtu_disc", "1")?;
        let (flow, ping) = (self.settled_flow()?, Ping::open(&self.rig.client, self.server())?);
        self.rig.client.sysctl("net.ipv4.ip_no_pmtu_disc", "0")?;
        let ([near, far], arrivals) = (flow.ends(), RawSocket::open(&self.rig.server, "eth0")?);
        let full = pattern(1500 - 20 - UDP_HEADER);
        for data in [&full, &pattern(4000)] {
            near.send(data)?;
            expect(far, 0, data)?;
            ping.exchange(data)?;
        }
        offload_segments(near, full.len() as u16)?;
        near.send(&full.repeat(3))?;
        (0..3).try_for_each(|_| expect(far, 0, &full))?;
        let longest = arrivals.arrived().map(|frame| parsed(&frame, |packet| packet.datagram().len())).max();
        assert!(longest.is_some_and(|longest| (self.mtu - 7..=self.mtu).contains(&longest)), "{longest:?}");
        assert_eq!(self.learned_mtu()?, None);
        Ok(())
    }

    fn server(&self) -> IpAddr {
        server_address(self.version)
    }

    /// Behind the IP header of the longest packet.
    fn room(&self) -> usize {
        self.mtu - if self.version == Version::V4 { 20 } else { 40 }
    }

    fn settled_flow(&self) -> Result<Datagrams> {
        let flow = Datagrams::open(&self.rig.client, &self.rig.server, 0, (self.server(), 0).into())?;
        self.tier.settle(&self.rig.weir, &flow).map(|()| flow)
    }

    fn learned_mtu(&self) -> Result<Option<usize>> {
        let route = self.rig.client.run(&format!("ip route get {}", self.server()))?;
        Ok(route.split_whitespace().skip_while(|&word| word != "mtu").nth(1).map(str::parse).transpose()?)
    }

    /// Waits until the client has learned an MTU, and has it forget that.
    fn expect_lesson(&self, mtu: usize) -> Result<()> {
        let what = format!("the client knows of an MTU of {mtu} to {}", self.server());
        wait_until(&what, || self.learned_mtu().is_ok_and(|learned| learned == Some(mtu)))?;
        self.rig.client.run(&format!("ip -{} route flush cache", if self.version == Version::V4 { 4 } else { 6 }))?;
        assert_eq!(self.learned_mtu()?, None);
        Ok(())
    }
}

fn expect_refusal(socket: &UdpSocket) -> Result<()> {
    let outcome = socket.recv(&mut [0]).map_err(|error| error.raw_os_error());
    ensure!(outcome == Err(Some(libc::EMSGSIZE)), "the sender was not told: {outcome:?}");
    Ok(())
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}
