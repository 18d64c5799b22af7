//! Behind NAT and default deny, a router's "too big" must still reach the host that it is about.
//!
//! The rig's server is the router here. Beyond it, over a link of 1,300 bytes, lies the far host.

use anyhow::{Context, Result};
use weir_lab::frame::tuple_of;
use weir_lab::traffic::{Datagrams, Session};
use weir_lab::{Namespace, RawSocket, Weir};
use weir_wire::build::Draft;
use weir_wire::checksum::Sum;
use weir_wire::numbers::{icmp, ip};

use crate::family::Family;
use crate::rig::{CLIENT, PUBLIC, Path, Rig, SERVER};
use crate::switch::wait_for_status;
use crate::tier::Tier;

const MTU: u32 = 1300;
const ROUTER_FAR_SIDE: u16 = 0x101;
const FAR_HOST: u16 = 0x102;
const UPLOAD: usize = 1_000_000;
const CLIENT_PORT: u16 = 40_000;
const ETHERNET: usize = 14;

on_both_tiers!(an_upload_learns_the_mtu, the_quote_is_translated_back, an_error_about_no_known_flow_is_dropped);

fn an_upload_learns_the_mtu(family: Family, tier: Tier) -> Result<()> {
    let (rig, far, weir) = network(family, tier)?;
    let far_host = family.address(FAR_HOST);
    let session = Session::open(&rig.client, &far, (far_host, 0).into())?;
    assert_eq!(session.source()?, family.address(PUBLIC));
    // Small segments first, so that the error is about one that the tier has forwarded.
    tier.settle(&weir, &session)?;
    tier.carries(&weir, UPLOAD / MTU as usize, || session.copy(UPLOAD))?;
    let route = rig.client.run(&format!("ip route get {far_host}"))?;
    assert!(route.contains(&format!("mtu {MTU}")), "{route}");
    Ok(())
}

/// A host checks the outer sums only, so this one compares the quote with what was sent, byte for byte.
fn the_quote_is_translated_back(family: Family, tier: Tier) -> Result<()> {
    let (rig, far, weir) = network(family, tier)?;
    let flow = Datagrams::open(&rig.client, &far, CLIENT_PORT, family.socket(FAR_HOST, 5000))?;
    tier.settle(&weir, &flow)?;
    let (path, errors) = (Path::new(&rig.client, &rig.server)?, RawSocket::open(&rig.client, "eth0")?);
    let datagram = Draft::udp(family.socket(CLIENT, CLIENT_PORT), family.socket(FAR_HOST, 5000)).payload(&[7; 1400]);
    let mut sent = path.frame(datagram);
    if !family.v6 {
        let dont_fragment = 0x40;
        sent[ETHERNET + 6] = dont_fragment;
        weir_wire::checksum::seal_ipv4(&mut sent[ETHERNET..][..20]);
    }
    tier.carries(&weir, 1, || path.send(std::slice::from_ref(&sent)))?;

    let error = errors.receive(is_error)?;
    let outer = tuple_of(&error).context("not IP")?;
    assert_eq!((outer.src_ip(), outer.dst_ip()), (family.address(SERVER), family.address(CLIENT)));
    let (header, message) = error[ETHERNET..].split_at(if family.v6 { 40 } else { 20 });
    let quote = &message[8..];
    assert!(quote.len() > 500);
    assert_eq!(quote, &sent[ETHERNET..][..quote.len()]);
    if family.v6 {
        let pseudo_header = Sum::pseudo_header(&header[8..24], &header[24..], ip::ICMPV6, message.len());
        assert_eq!(pseudo_header.bytes(message).fold(), 0xffff);
    } else {
        assert_eq!([header, message].map(|part| Sum::of(part).fold()), [0xffff; 2]);
    }
    Ok(())
}

fn an_error_about_no_known_flow_is_dropped(family: Family, tier: Tier) -> Result<()> {
    let (rig, far, weir) = network(family, tier)?;
    let target = family.socket(FAR_HOST, 5000);
    let flow = Datagrams::open(&rig.client, &far, CLIENT_PORT, target)?;
    tier.settle(&weir, &flow)?;
    let (port, back) = (flow.ends()[1].peer_addr()?.port(), Path::new(&rig.server, &rig.client)?);

    // The two differ only in the port that they quote.
    let [unknown, known] = [port + 1, port].map(|port| {
        let quoted = Draft::udp(family.socket(PUBLIC, port), target).finish();
        let (kind, code) = if family.v6 { (2, 0) } else { (3, 4) };
        let error = Draft::icmp(family.address(SERVER), family.address(PUBLIC), kind, code, MTU);
        back.frame(error.payload(&quoted[ETHERNET..]))
    });
    let errors_after = |frame| anyhow::Ok(back.send(&[frame])?.iter().filter(|frame| is_error(frame)).count());
    assert_eq!((errors_after(unknown)?, errors_after(known)?), (0, 1));
    wait_for_status(&weir, "/drops/unrelated", 1)
}

fn network(family: Family, tier: Tier) -> Result<(Rig, Namespace, Weir)> {
    let (rig, far) = (Rig::on(tier)?, Namespace::new()?);
    let (router, prefix) = (&rig.server, if family.v6 { "64 nodad" } else { "24" });
    router.connect("narrow", &far, "narrow")?;
    for (namespace, number) in [(&**router, ROUTER_FAR_SIDE), (&far, FAR_HOST)] {
        namespace.run(&format!("ip link set narrow mtu {MTU}"))?;
        namespace.run(&format!("ip address add dev narrow {}/{prefix}", family.address(number)))?;
    }
    router.sysctl(if family.v6 { "net.ipv6.conf.all.forwarding" } else { "net.ipv4.ip_forward" }, "1")?;
    let [to, via] = [FAR_HOST, SERVER].map(|number| family.address(number));
    rig.client.run(&format!("ip route add {to} via {via}"))?;
    // The far host asks for full-sized segments, as if the narrow link were not its own.
    let [to, via] = [PUBLIC, ROUTER_FAR_SIDE].map(|number| family.address(number));
    far.run(&format!("ip route add {to} via {via} advmss 1440"))?;
    let weir = rig.start(&rig.nat(family, &[family.tcp, family.udp])?, "")?;
    Ok((rig, far, weir))
}

fn is_error(frame: &[u8]) -> bool {
    tuple_of(frame).is_some_and(|tuple| tuple.is_icmp() && icmp::is_error(tuple.v6, tuple.src_port as u8))
}
