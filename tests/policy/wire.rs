//! A transparent pair of ports.

use anyhow::Result;
use weir_lab::traffic::{Conversation, Session, pings, wait_for_ping};
use weir_lab::{Host, Lab, RawSocket, needs_root};
use weir_wire::build::{BROADCAST, Draft, ethernet};

use crate::live::{ALLOW_ALL, links, ports, start, wait_for_ports, write};

fn wire() -> String {
    format!("wire: [p1, p2]\n{ALLOW_ALL}")
}

fn has_carrier(host: &Host) -> Result<bool> {
    Ok(host.run("ip link show eth0")?.contains("LOWER_UP"))
}

#[test]
fn tags_and_the_frames_of_switches_pass_unchanged() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (near, far, _third) = (lab.host(1)?, lab.host(2)?, lab.host(3)?);
    let _weir = start(&lab, &wire(), "--port 3=p3")?;
    let (sockets, sender) = ([RawSocket::open(&near, "eth0")?, RawSocket::open(&far, "eth0")?], [2, 0, 0, 0, 9, 9]);
    let reserved = |last| [0x01, 0x80, 0xc2, 0, 0, last];
    let datagram = || Draft::udp((near.ipv4, 7).into(), (far.ipv4, 7).into()).macs(sender, BROADCAST).payload(&[7; 40]);
    let frames = [
        ("STP", ethernet(sender, reserved(0), 46, &[&[0x42, 0x42, 3][..], &[0; 43]].concat())),
        ("LACP", ethernet(sender, reserved(2), 0x8809, &[1; 110])),
        ("802.1X", ethernet(sender, reserved(3), 0x888e, &[1; 46])),
        ("LLDP", ethernet(sender, reserved(0x0e), 0x88cc, &[0; 46])),
        ("PPPoE", ethernet(sender, BROADCAST, 0x8863, &[0x11; 46])),
        ("one tag", datagram().vlan(0x8100, 0xa00a).finish()),
        ("two tags", datagram().vlan(0x88a8, 100).vlan(0x8100, 20).finish()),
    ];
    for [from, to] in [[&sockets[0], &sockets[1]], [&sockets[1], &sockets[0]]] {
        for (what, frame) in &frames {
            from.send(frame)?;
            assert_eq!(&to.receive_tagged(|frame| frame[6..12] == sender)?, frame, "{what}");
        }
    }
    Ok(())
}

#[test]
fn a_transfer_that_was_running_goes_on() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    links(&lab, "add br0 up type bridge; set p1 master br0; set p2 master br0")?;
    let [wanted, unwanted] = [80, 23].map(|port| Session::open(&client, &server, (server.ipv4, port).into()));
    let (wanted, unwanted) = (wanted?, unwanted?);
    let weir = std::thread::scope(|scope| {
        let transfer = scope.spawn(|| wanted.copy(8 << 20));
        let weir = start(&lab, "wire: [p1, p2]\nrules: [{ name: web, service: tcp/80, action: allow }]", "")?;
        transfer.join().unwrap().map(|()| weir)
    })?;
    std::io::Write::write_all(&mut unwanted.ends()[1], b"login:")?;
    wanted.copy(1 << 20)?;
    wanted.talk()?;
    unwanted.ends()[0].set_nonblocking(true)?;
    assert!(unwanted.ends()[0].peek(&mut [0]).is_err());
    assert!(!pings(&client, server.ipv4));
    assert_ne!(weir.count("/forwarded")?, 0);
    wanted.close()
}

#[test]
fn each_end_follows_the_others_link() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (near, far) = (lab.host(1)?, lab.host(2)?);
    let mut weir = start(&lab, &wire(), "")?;
    for (failing, other, states) in
        [(&near, &far, "p1=no-carrier p2=held-down"), (&far, &near, "p1=held-down p2=no-carrier")]
    {
        failing.run("ip link set eth0 down")?;
        wait_for_ports(&weir, "link", states)?;
        assert!(!has_carrier(other)?);
        failing.run("ip link set eth0 up")?;
        wait_for_ports(&weir, "link", "p1=up p2=up")?;
        wait_for_ping(&near, far.ipv4)?;
    }
    links(&lab, "del p1")?;
    wait_for_ports(&weir, "link", "p1=missing p2=held-down")?;
    write(&lab, "ports: { a: { interface: p1 }, b: { interface: p2 } }")?;
    weir.ask("reload")?;
    wait_for_ports(&weir, "link", "p1=missing p2=up")?;
    write(&lab, &wire())?;
    weir.ask("reload")?;
    wait_for_ports(&weir, "link", "p1=missing p2=held-down")?;
    weir.stop()?;
    assert!(has_carrier(&far)?);
    Ok(())
}

#[test]
fn an_end_that_was_held_down_is_not_forgotten_in_a_crash() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (near, far) = (lab.host(1)?, lab.host(2)?);
    let fail = |weir: &mut _| {
        near.run("ip link set eth0 down")?;
        wait_for_ports(weir, "link", "p1=no-carrier p2=held-down")?;
        weir.process.crash()
    };
    fail(&mut start(&lab, &wire(), "")?)?;
    let weir = start(&lab, &wire(), "")?;
    assert_eq!(ports(&weir, "link")?, "p1=no-carrier p2=held-down");
    weir.process.crash()?;

    near.run("ip link set eth0 up")?;
    let mut weir = start(&lab, &wire(), "")?;
    wait_for_ping(&near, far.ipv4)?;
    fail(&mut weir)?;
    assert!(!has_carrier(&far)?);
    weir.text("stop")?;
    assert!(has_carrier(&far)?);
    Ok(())
}
