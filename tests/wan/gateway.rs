//! A gateway from its start to its end: its tunnels and their guard, links that come and go, reloads and restarts.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use weir_lab::traffic::{Conversation, Datagrams, expect, udp_socket};
use weir_lab::wan::{Kind, Policy, Side, Transport, Version, Wan, client_address, server_address};
use weir_lab::{Namespace, PATIENCE, RawSocket, needs_root, wait_until};
use weir_wire::build::{Draft, Mac};

use crate::outside::{Flow, assert_reset};
use crate::rig::{Rig, WEIR};
use crate::tier::Tier;

const VXLAN: u16 = 4789;
const ETHERNET: usize = 14;

#[test]
fn a_tunnel_takes_packets_only_from_its_other_end() -> Result<()> {
    needs_root!();
    let rig = Rig::start(&[Kind::Tunnel, Kind::Ipv6Tunnel], patient)?;
    let gateway = &rig.branch.switch;
    // Linux itself is to object to nothing.
    for interface in ["all", "wan1", "wan2"] {
        gateway.sysctl(&format!("net.ipv4.conf.{interface}.rp_filter"), "0")?;
    }
    let listener = udp_socket(&rig.client, client_address(1, Version::V4), 0)?;
    let (sender, receiver) = (SocketAddr::new(server_address(Version::V4), 7), listener.local_addr()?);
    let forged = |link| Ok::<_, anyhow::Error>(rig.link(link).status(&rig.weir)?["forged"].clone());
    for (link, version, other) in [(1, Version::V4, 2), (2, Version::V6, 1)] {
        let [local, remote] = Side::BOTH.map(|side| rig.link(link).address(side, version));
        let [stranger, second] = [9, 10].map(|host| weir_lab::wan::Subnet::Link(link).address(version, host));
        gateway.run(&format!("ip address add {second} dev wan{link} {}", if link == 2 { "nodad" } else { "" }))?;
        let wrap = |by: u8, from: IpAddr, to: IpAddr, words: &[u8]| {
            let inner = Draft::udp(sender, receiver).macs([2; 6], mac_of(gateway, &format!("wan-link{link}"))?);
            let payload = [&[8, 0, 0, 0, 0, 0, link, 0][..], &inner.payload(words).finish()].concat();
            let outer = Draft::udp((from, VXLAN).into(), (to, VXLAN).into()).payload(&payload);
            anyhow::Ok(outer.macs([2; 6], mac_of(gateway, &format!("wan{by}"))?).finish())
        };
        let wire = |by| RawSocket::open(&rig.middle, &rig.link(by).port(Side::Branch));
        for (by, from, to) in [(link, stranger, local), (link, remote, second), (other, remote, local)] {
            wire(by)?.send(&wrap(by, from, to, b"forged")?)?;
        }
        wait_until("all three are counted", || forged(link).is_ok_and(|count| count == 3))?;
        if version == Version::V6 {
            for piece in split_before_key(&wrap(link, stranger, local, b"forged")?) {
                wire(link)?.send(&piece)?;
            }
        }
        wire(link)?.send(&wrap(link, remote, local, b"genuine")?)?;
        expect(&listener, 0, b"genuine")?;
    }

    rig.reload(&patient(rig.policy(Side::Branch)).without_link(2))?;
    assert_eq!(forged(1)?, 3);
    assert!(!gateway.run("nft list ruleset")?.contains("wan-link2"));
    gateway.run("nft flush ruleset")?;
    wait_until("the guard is back", || gateway.run("nft list ruleset").is_ok_and(|rules| rules.contains("wan-link1")))
}

#[test]
fn with_no_link_traffic_is_refused_and_later_resumes() -> Result<()> {
    needs_root!();
    let rig = Rig::start(&[Kind::Tunnel, Kind::Direct], |policy| policy.key("damping", "false"))?;
    let sessions = [rig.connect(Transport::Tcp, Version::V4)?, rig.connect(Transport::Tcp, Version::V6)?];
    // Far more than a segment, so each has found the tunnel's MTU.
    sessions.iter().try_for_each(|session| session.copy(100_000))?;
    Tier::Kernel.settle(&rig.weir, &sessions[0])?;

    rig.links.iter().try_for_each(|link| link.cut())?;
    [1, 2].into_iter().try_for_each(|link| rig.wait_for_link(link, "down"))?;
    rig.weir.process.wait_for_output("link link1 is down")?;
    rig.weir.process.wait_for_output("link link2 is down")?;
    for version in Version::BOTH {
        let error = rig.connect(Transport::Tcp, version).err().context("a connection was made")?;
        assert_eq!(
            error.downcast_ref::<std::io::Error>().map(|error| error.kind()),
            Some(ErrorKind::ConnectionRefused)
        );
    }

    rig.link(2).restore()?;
    sessions.iter().try_for_each(Conversation::talk)?;
    rig.connect(Transport::Tcp, Version::V4)?.close()
}

#[test]
fn nothing_is_overtaken_when_a_better_link_returns() -> Result<()> {
    /// They wait some 80 ms for the slow link, and none is lost.
    const IN_FLIGHT: u32 = 10;
    needs_root!();
    for tier in [Tier::Engine, Tier::Kernel] {
        let wan = Wan::new(&[Kind::Direct, Kind::Direct])?;
        wan.route_with_linux(Side::Far)?;
        for interface in ["all", "wan1"] {
            wan.far.switch.sysctl(&format!("net.ipv4.conf.{interface}.rp_filter"), "0")?;
        }
        wan.far.switch.run("ip route replace 10.1.1.0/24 via 198.18.2.2")?;
        let (fast, slow) = (wan.link(1), wan.link(2));
        wan.middle.run(&format!("ip link set {} down", fast.port(Side::Branch)))?;
        let weir = wan.start(WEIR, &patient(wan.policy(Side::Branch)), tier.flag())?;
        slow.wait_for(&weir, "up")?;
        let flow = Datagrams::open(&wan.client, &wan.server, 0, (server_address(Version::V4), 0).into())?;
        tier.settle(&weir, &flow)?;
        wan.middle
            .run(&format!("tc qdisc add dev {} root tbf rate 1mbit burst 2000 limit 100000", slow.port(Side::Far)))?;

        let ([near, far], datagram) = (flow.ends(), |number: u32| number.to_be_bytes().repeat(250));
        (0..IN_FLIGHT).try_for_each(|number| near.send(&datagram(number)).map(drop))?;
        let _restoring = wan.middle.spawn(&format!("ip link set {} up", fast.port(Side::Branch)))?;
        let (mut next, deadline) = (0, Instant::now() + PATIENCE);
        while fast.bytes_to(Side::Far)? < 50_000 {
            ensure!(Instant::now() < deadline, "the better link is not used");
            expect(far, 0, &datagram(next)).with_context(|| format!("number {next} was due"))?;
            near.send(&datagram(next + IN_FLIGHT))?;
            next += 1;
        }
    }
    Ok(())
}

#[test]
fn links_come_and_go() -> Result<()> {
    needs_root!();
    let wan = Wan::new(&[Kind::Tunnel, Kind::Direct])?;
    let gateway = wan.branch.switch.clone();
    let policy = |side| patient(wan.policy(side)).key("bfd", "50ms").key("damping", "false");
    let ports = r#"{ lan: { interface: lan0 }, direct: { interface: "w*2" }, tunnels: { interface: "wan-*" } }"#;
    let both = policy(Side::Branch).section("ports", ports);
    let refusal = |policy: &Policy, options| wan.start(WEIR, policy, options).err().map(|error| format!("{error:#}"));
    assert!(
        refusal(&both, "--on-failure open").is_some_and(|error| error.contains("would join the hosts and the links"))
    );
    gateway.run("ip address add 198.18.2.2/24 dev wan2")?;
    assert!(refusal(&both, "").is_some_and(|error| error.contains("link link2: wan2 has the address 198.18.2.2")));
    assert_bare(&gateway)?;

    ["address flush dev wan2", "link set wan2 down", "link set wan2 name absent", "address del 198.18.1.2/24 dev wan1"]
        .iter()
        .try_for_each(|change| gateway.run(&format!("ip {change}")).map(drop))?;
    let (weir, far_weir) = (wan.start(WEIR, &both, "")?, Some(wan.start(WEIR, &policy(Side::Far), "")?));
    let rig = Rig { weir, far_weir, wan };
    for link in &rig.links {
        assert_eq!(link.status(&rig.weir)?["cause"], "no_carrier");
    }
    gateway.run("ip link set absent name wan2 up")?;
    rig.wait_for_link(2, "up")?;
    let session = rig.connect(Transport::Tcp, Version::V4)?;
    gateway.run("ip address add 198.18.1.2/24 dev wan1")?;
    rig.wait_for_link(1, "up")?;
    wait_for_use(&rig, 1, &session)?;
    [&gateway, &rig.far.switch].iter().try_for_each(|end| end.run("ip link set wan1 mtu 1400").map(drop))?;
    wait_until("the MTU follows", || rig.link(1).status(&rig.weir).is_ok_and(|link| link["mtu"] == 1350))?;
    assert_eq!(about(&gateway, "wan-link1")?["mtu"], 1350);
    gateway.run("ip link delete wan-link1")?;
    wait_for_use(&rig, 1, &session).context("the tunnel was deleted")?;

    let port = rig.link(2).status(&rig.weir)?["port"].clone();
    rig.reload(&both.clone().without_link(1))?;
    assert_bare(&gateway)?;
    assert_eq!(rig.link(2).status(&rig.weir)?["port"], port);
    wait_for_use(&rig, 2, &session)?;
    rig.reload(&both)?;
    assert_eq!(rig.link(2).status(&rig.weir)?["port"], port);
    wait_for_use(&rig, 1, &session)
}

#[test]
fn a_restart_keeps_the_tunnel_and_a_stop_leaves_nothing() -> Result<()> {
    needs_root!();
    let mut rig = Rig::start(&[Kind::Tunnel], patient)?;
    let (gateway, far) = (rig.branch.switch.clone(), rig.far.switch.clone());
    let session = rig.connect(Transport::Tcp, Version::V4)?;
    Tier::Kernel.settle(&rig.weir, &session)?;
    let index = about(&gateway, "wan-link1")?["ifindex"].clone();

    rig.weir.process.stop()?;
    session.talk()?;
    rig.weir = rig.start(WEIR, &patient(rig.policy(Side::Branch)), "--ephemeral")?;
    assert_eq!(about(&gateway, "wan-link1")?["ifindex"], index);
    assert_eq!(rig.link(1).status(&rig.weir)?["state"], "up");
    assert_eq!(rig.weir.ask("status")?["kernel"]["connections"], 1);
    Tier::Kernel.carries(&rig.weir, 2, || session.talk())?;

    rig.weir.process.signal(libc::SIGKILL)?;
    wait_until("an ephemeral switch is gone", || assert_bare(&gateway).is_ok())?;
    let far_weir = rig.far_weir.as_mut().context("there is no far gateway")?;
    far_weir.process.crash()?;
    assert!(assert_bare(&far).is_err());
    far_weir.text("stop")?;
    assert_bare(&far)?;
    rig.start(WEIR, &rig.policy(Side::Far).proxy(), "")?.stop()?;
    assert_bare(&far)
}

#[test]
fn a_restart_ends_only_the_connections_whose_address_has_changed() -> Result<()> {
    needs_root!();
    let mut rig = Rig::start(&[Kind::Nat], patient)?;
    let sessions = [rig.connect(Transport::Tcp, Version::V4)?, rig.connect(Transport::Tcp, Version::V6)?];
    sessions.iter().try_for_each(|session| Tier::Kernel.settle(&rig.weir, session))?;
    let flow = Flow::open(&rig, Version::V4)?;
    Tier::Kernel.settle(&rig.weir, &flow)?;

    rig.weir.process.stop()?;
    let moved = patient(rig.policy(Side::Branch)).link_key(1, "address", r#"[198.18.1.3, "fd00:9:1::2"]"#);
    rig.weir = rig.start(WEIR, &moved, "")?;
    assert_reset(&sessions[0])?;
    sessions[1].talk()?;
    assert_eq!(flow.source()?, IpAddr::from([198, 18, 1, 3]));
    Ok(())
}

/// A busy machine is not to be taken for a failure.
fn patient(policy: Policy) -> Policy {
    policy.key("bfd", "{ interval: 100ms, misses: 100 }").key("probe", "{ interval: 100ms, misses: 100 }")
}

/// Waits until a link carries what the client sends.
fn wait_for_use(rig: &Rig, link: u8, conversation: &impl Conversation) -> Result<()> {
    const SIZE: usize = 20_000;
    let is_used = || {
        let before = rig.link(link).bytes_to(Side::Far)?;
        conversation.exchange(&[0; SIZE])?;
        anyhow::Ok(rig.link(link).bytes_to(Side::Far)? >= before + SIZE as u64)
    };
    wait_until(&format!("link {link} is used"), || is_used().unwrap_or(false))
        .with_context(|| format!("its status is {:?}: {}", rig.link(link).status(&rig.weir), rig.weir.process.output()))
}

/// Fails if a gateway has left an interface or a table.
fn assert_bare(namespace: &Namespace) -> Result<()> {
    let listing = namespace.run("ip link")? + &namespace.run("nft list tables")?;
    ensure!(!listing.contains("wan-") && !listing.contains("weir"), "something is left: {listing}");
    Ok(())
}

fn about(namespace: &Namespace, interface: &str) -> Result<Value> {
    Ok(serde_json::from_str::<Value>(&namespace.run(&format!("ip -json link show {interface}"))?)?[0].take())
}

fn mac_of(namespace: &Namespace, interface: &str) -> Result<Mac> {
    let about = about(namespace, interface)?;
    let bytes = about["address"].as_str().unwrap_or_default().split(':').flat_map(|byte| u8::from_str_radix(byte, 16));
    bytes.collect::<Vec<_>>().try_into().ok().context("it has no MAC address")
}

/// The two fragments of a UDP datagram over IPv6, of which the first has nothing but the UDP header.
fn split_before_key(frame: &[u8]) -> [Vec<u8>; 2] {
    const FRAGMENT: u8 = 44;
    let (head, datagram) = frame.split_at(ETHERNET + 40);
    [(1u16, &datagram[..8]), (8, &datagram[8..])].map(|(offset_and_more, data)| {
        let mut piece = [head, &[17, 0], &offset_and_more.to_be_bytes(), &[0, 0, 0, 1], data].concat();
        piece[ETHERNET + 4..][..2].copy_from_slice(&(8 + data.len() as u16).to_be_bytes());
        piece[ETHERNET + 6] = FRAGMENT;
        piece
    })
}
