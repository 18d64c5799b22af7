//! Bridges whose guests come and go.

use anyhow::Result;
use weir_lab::traffic::{echo, pings, wait_for_ping};
use weir_lab::{Host, Lab, RawSocket, Tap, assert_says, needs_root, wait_until};
use weir_wire::build::{BROADCAST, ethernet};

use crate::live::{ALLOW_ALL, links, ports, refused_start, start, wait_for_ports, write};

const GUESTS: &str = "ports: { guests: { bridge: br0 } }";
const TCP_ALONE: &str = "rules: [{ name: tcp, service: tcp, action: allow }]";
const EXPERIMENT: u16 = 0x88b5;

fn with_bridge() -> Result<Lab> {
    let lab = Lab::new()?;
    links(&lab, "add br0 up type bridge")?;
    Ok(lab)
}

fn guest(lab: &Lab, number: u8, bridge: &str) -> Result<Host> {
    let host = lab.host(number)?;
    links(lab, &format!("set p{number} master {bridge}"))?;
    wait_for_bridge(lab, &format!("p{number}"))?;
    Ok(host)
}

/// Until Linux itself would forward for this member.
fn wait_for_bridge(lab: &Lab, member: &str) -> Result<()> {
    let state = || lab.switch.run(&format!("ip -d link show {member}")).unwrap_or_default();
    wait_until("the bridge has enabled it", || state().contains("state forwarding"))
}

fn frame(sender: u8, mark: u8) -> Vec<u8> {
    ethernet([2, 0, 0, 0, 0, sender], BROADCAST, EXPERIMENT, &[mark; 50])
}

/// The mark of the next such frame.
fn next_mark(socket: &RawSocket) -> Result<u8> {
    Ok(socket.receive(|frame| frame[12..14] == EXPERIMENT.to_be_bytes())?[14])
}

fn tables(lab: &Lab) -> Result<String> {
    lab.switch.run("nft list ruleset")
}

#[test]
fn guests_come_and_go_and_stay_members() -> Result<()> {
    needs_root!();
    let lab = with_bridge()?;
    let first = guest(&lab, 1, "br0")?;
    let mut weir = start(&lab, &format!("{GUESTS}\n{TCP_ALONE}"), "")?;
    let second = guest(&lab, 2, "br0")?;
    wait_for_ports(&weir, "name", "p1=guests p2=guests")?;
    echo(&first, &second, second.ipv4, 1 << 20)?;
    assert!(!pings(&first, second.ipv4));
    assert_says(&lab.switch.run("ip link show p2")?, "master br0");

    links(&lab, "set p2 down; set p2 name vnet2; set vnet2 up")?;
    wait_for_ports(&weir, "link", "p1=up vnet2=up")?;
    echo(&second, &first, first.ipv6, 1000)?;
    links(&lab, "set vnet2 nomaster")?;
    wait_for_ports(&weir, "link", "p1=up")?;
    assert!(!lab.is_attached("vnet2")?);

    links(&lab, "del br0")?;
    wait_for_ports(&weir, "link", "")?;
    links(&lab, "add br0 up type bridge; set p1 master br0; set vnet2 master br0")?;
    wait_for_ports(&weir, "name", "p1=guests vnet2=guests")?;
    echo(&first, &second, second.ipv4, 1000)?;
    assert!(!pings(&first, second.ipv4));

    weir.stop()?;
    assert_eq!(tables(&lab)?, "");
    wait_for_ping(&first, second.ipv4)
}

/// Everyone sends while the daemon cannot act, and again after `weir stop`. The second frame must be the first to come.
fn assert_new_guests_pass_nothing(is_killed: bool) -> Result<()> {
    let lab = with_bridge()?;
    let old = guest(&lab, 1, "br0")?;
    let weir =
        start(&lab, &format!("ports: {{ guests: {{ bridge: br0 }}, later: {{ bridge: br1 }} }}\n{TCP_ALONE}"), "")?;
    if is_killed { weir.process.crash() } else { weir.process.freeze() }?;
    links(&lab, "add br1 up type bridge")?;
    let hosts = [old, guest(&lab, 2, "br0")?, guest(&lab, 3, "br0")?, guest(&lab, 4, "br1")?, guest(&lab, 5, "br1")?];
    let places = hosts.iter().map(|host| (&**host, "eth0")).chain([(&lab.switch, "br0"), (&lab.switch, "br1")]);
    let sockets =
        places.map(|(namespace, interface)| RawSocket::open(namespace, interface)).collect::<Result<Vec<_>>>()?;
    let send_all = |mark| sockets.iter().zip(1..).try_for_each(|(socket, sender)| socket.send(&frame(sender, mark)));
    send_all(1)?;
    if !is_killed {
        weir.process.signal(libc::SIGCONT)?;
    }
    weir.text("stop")?;
    send_all(2)?;
    assert_eq!(sockets.iter().map(next_mark).collect::<Result<Vec<_>>>()?, [2; 7]);
    Ok(())
}

#[test]
fn a_new_guest_passes_nothing_before_the_daemon_has_seen_it() -> Result<()> {
    needs_root!();
    assert_new_guests_pass_nothing(false)
}

#[test]
fn a_new_guest_passes_nothing_while_the_daemon_is_dead() -> Result<()> {
    needs_root!();
    assert_new_guests_pass_nothing(true)
}

#[test]
fn bridges_stay_apart_and_others_go_on_by_themselves() -> Result<()> {
    needs_root!();
    let lab = with_bridge()?;
    links(&lab, "add br1 up type bridge; add other up type bridge")?;
    let weir = start(&lab, &format!("ports: {{ a: {{ bridge: br0 }}, b: {{ bridge: br1 }} }}\n{ALLOW_ALL}"), "")?;
    let hosts = [(1, "br0"), (2, "br0"), (3, "br1"), (4, "other"), (5, "other")];
    let hosts = hosts.into_iter().map(|(number, bridge)| guest(&lab, number, bridge)).collect::<Result<Vec<_>>>()?;
    wait_for_ports(&weir, "name", "p1=a p2=a p3=b")?;
    wait_for_ping(&hosts[0], hosts[1].ipv4)?;
    wait_for_ping(&hosts[3], hosts[4].ipv4)?;
    assert!(!pings(&hosts[0], hosts[2].ipv4));
    links(&lab, "set p2 master br1")?;
    wait_for_ports(&weir, "name", "p1=a p2=b p3=b")?;
    wait_for_ping(&hosts[2], hosts[1].ipv4)?;
    assert!(!pings(&hosts[0], hosts[1].ipv4));

    write(&lab, &format!("{GUESTS}\n{TCP_ALONE}"))?;
    weir.ask("reload")?;
    assert_eq!(ports(&weir, "name")?, "p1=guests");
    wait_for_ping(&hosts[2], hosts[1].ipv4)?;
    lab.switch.run("nft flush ruleset")?;
    wait_until("the table is back", || tables(&lab).is_ok_and(|tables| tables.contains("drop")))
}

#[test]
fn one_address_may_be_on_two_bridges() -> Result<()> {
    needs_root!();
    let lab = with_bridge()?;
    links(&lab, "add br1 up type bridge")?;
    let hosts = [guest(&lab, 1, "br0")?, guest(&lab, 2, "br0")?, guest(&lab, 3, "br1")?, guest(&lab, 4, "br1")?];
    let _weir = start(&lab, "ports: { a: { bridge: br0 }, b: { bridge: br1 } }\nnon_ip: any", "")?;
    let sockets = hosts.iter().map(|host| RawSocket::open(host, "eth0")).collect::<Result<Vec<_>>>()?;
    for pair in sockets.chunks(2) {
        pair[0].send(&frame(9, 1))?;
        assert_eq!(next_mark(&pair[1])?, 1);
    }
    for (pair, mark) in sockets.chunks(2).zip(2..) {
        pair[1].send(&ethernet([2, 0, 0, 0, 0, mark], [2, 0, 0, 0, 0, 9], EXPERIMENT, &[mark; 50]))?;
        assert_eq!(next_mark(&pair[0])?, mark);
    }
    Ok(())
}

#[test]
fn proxmox_guests_have_their_entries_with_or_without_its_firewall() -> Result<()> {
    needs_root!();
    let lab = with_bridge()?;
    let entries = r#"ports: { web: { interface: "tap100i*" }, db: { interface: tap101i0 }, guests: { bridge: br0 } }"#;
    let weir = start(&lab, &format!("{entries}\nnon_ip: any"), "")?;
    let (web, db) = (Tap::create(&lab.switch, "tap100i0")?, Tap::create(&lab.switch, "tap101i0")?);
    links(&lab, "set tap100i0 up; set tap100i0 master br0; set tap101i0 up; add fwbr101i0 up type bridge")?;
    links(&lab, "add fwln101i0 up type veth peer name fwpr101p0; set fwln101i0 master fwbr101i0")?;
    links(&lab, "set fwpr101p0 up master br0; set tap101i0 master fwbr101i0")?;
    wait_for_ports(&weir, "name", "fwpr101p0=db tap100i0=web")?;
    wait_for_bridge(&lab, "fwln101i0")?;
    wait_for_bridge(&lab, "tap101i0")?;
    // It returns once the switch has caught up.
    weir.ask("reload")?;
    web.send(&frame(1, 1))?;
    db.expect(&frame(1, 1))?;
    db.send(&frame(2, 2))?;
    web.expect(&frame(2, 2))?;
    drop(web);
    wait_for_ports(&weir, "name", "fwpr101p0=db")
}

#[test]
fn a_guest_that_cannot_be_opened_stops_a_takeover_and_later_only_itself() -> Result<()> {
    needs_root!();
    let lab = with_bridge()?;
    let hosts = [guest(&lab, 1, "br0")?, guest(&lab, 2, "br0")?];
    let policy = format!("{GUESTS}\n{ALLOW_ALL}");
    lab.switch.run("tc qdisc add dev p2 ingress")?;
    assert_says(&refused_start(&lab, &policy, ""), "cannot open p2 for the port guests: it has an ingress qdisc");
    wait_for_ping(&hosts[0], hosts[1].ipv4)?;

    links(&lab, "set p2 nomaster")?;
    let weir = start(&lab, &policy, "")?;
    links(&lab, "set p2 master br0")?;
    wait_for_ports(&weir, "link", "p1=up p2=failed")?;
    weir.ask("reload")?;
    assert!(!pings(&hosts[0], hosts[1].ipv4));
    assert_says(&weir.refusal("port del 3")?, "the policy has it under `guests`");
    lab.switch.run("tc qdisc del dev p2 ingress")?;
    wait_for_ping(&hosts[0], hosts[1].ipv4)
}

#[test]
fn a_bridge_with_a_loop_is_refused() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    links(
        &lab,
        "add br0 up type bridge stp_state 1 hello_time 100; add x1 up master br0 type veth peer name x2; set x2 up master br0",
    )?;
    wait_until("a member is blocked", || {
        lab.switch.run("ip -d link").is_ok_and(|links| links.contains("state blocking"))
    })?;
    assert_says(&refused_start(&lab, GUESTS, ""), "weir runs none, so taking it would close a loop");
    Ok(())
}

#[test]
#[ignore = "needs CONFIG_BRIDGE_VLAN_FILTERING; `make test-debian-kernel` runs it"]
fn the_vlans_of_a_bridge_hold() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    links(&lab, "add br0 up type bridge vlan_filtering 1")?;
    let hosts = [guest(&lab, 1, "br0")?, guest(&lab, 2, "br0")?, guest(&lab, 3, "br0")?];
    let weir = start(&lab, &format!("{GUESTS}\nnon_ip: any"), "--no-offload")?;
    for line in ["p1 vid 10 pvid untagged", "p2 vid 20 pvid untagged", "p3 vid 5-20"] {
        lab.switch.run(&format!("bridge vlan add dev {line}"))?;
    }
    weir.process.wait_for_output("p2 does not carry VLAN 1,")?;
    weir.ask("reload")?;
    let [ten, twenty, trunk] = hosts.each_ref().map(|host| RawSocket::open(host, "eth0").unwrap());
    let tagged = |vlan: u8| [&frame(3, vlan)[..12], &[0x81, 0, 0, vlan], &frame(3, vlan)[12..]].concat();
    ten.send(&frame(1, 1))?;
    assert_eq!(next_mark(&trunk)?, 1);
    for frame in [frame(3, 1), tagged(30), tagged(20), tagged(10)] {
        trunk.send(&frame)?;
    }
    assert_eq!([next_mark(&ten)?, next_mark(&twenty)?], [10, 20]);
    Ok(())
}
