//! The machine itself: its management, and its own traffic under the rules.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Result, ensure};
use socket2::{Domain, Socket, Type};
use weir_lab::traffic::{Conversation, Datagrams, Ping, Session, WORDS, echo, expect, udp_socket, wait_for_ping};
use weir_lab::{Host, Lab, Namespace, RawSocket, Weir, assert_says, needs_root, output_of, wait_until};
use weir_wire::build::{Draft, arp};

use crate::desk::WEIR;
use crate::live::{links, refused_start, start, write};

const IPV4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 100);
const IPV6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 0x100);
const MACHINE: [IpAddr; 2] = [IpAddr::V4(IPV4), IpAddr::V6(IPV6)];
const MAC: [u8; 6] = [2, 0, 0, 0, 1, 0];
/// How long something that must not arrive is waited for.
const MOMENT: Duration = Duration::from_millis(200);

const BRIDGE: &str = "ports: { uplink: { interface: p1 }, guests: { bridge: br0 } }\n";
const NIC: &str = "ports: { uplink: { interface: p1 }, guests: { interface: p2 } }\n";
const MANAGED: &str = "host: { management: { from: { port: uplink }, service: [tcp/22, udp/161, icmp] } }\n";

/// A machine with an administrator behind `p1` and a guest behind `p2`.
struct Site {
    lab: Lab,
    admin: Host,
    guest: Host,
}

impl Site {
    /// The machine's addresses are on `p1`, or on `br0` with both as its members.
    fn new(interface: &str) -> Result<Self> {
        let lab = Lab::new()?;
        let (admin, guest) = (lab.host(1)?, lab.host(2)?);
        if interface == "br0" {
            links(&lab, "add br0 up type bridge; set p1 master br0; set p2 master br0")?;
        }
        lab.switch.run(&format!("ip link set {interface} address 02:00:00:00:01:00"))?;
        lab.switch.run(&format!("ip address add {IPV4}/24 dev {interface}"))?;
        lab.switch.run(&format!("ip address add {IPV6}/64 dev {interface} nodad"))?;
        MACHINE.into_iter().try_for_each(|address| wait_for_ping(&admin, address))?;
        Ok(Self { lab, admin, guest })
    }

    fn machine(&self) -> &Namespace {
        &self.lab.switch
    }

    fn start(&self, policy: &str, options: &str) -> Result<Weir> {
        start(&self.lab, policy, options)
    }

    fn reload(&self, weir: &Weir, policy: &str) -> Result<()> {
        write(&self.lab, policy)?;
        weir.ask("reload").map(drop)
    }

    /// New connections of each kind, with neighbours that must be found again from both sides.
    fn manage(&self) -> Result<()> {
        for address in MACHINE {
            self.admin.run("ip neighbour flush all")?;
            let session = Session::open(&self.admin, self.machine(), (address, 22).into())?;
            self.machine().run("ip neighbour flush all")?;
            session.copy(300_000)?;
            session.close()?;
            Ping::open(&self.admin, address)?.talk()?;
        }
        Ok(())
    }

    /// The interfaces, and what is attached to them.
    fn attachments(&self) -> Result<String> {
        Ok(self.machine().run("ip -brief link")? + &self.machine().run("tc qdisc")?)
    }
}

fn connects(client: &Namespace, from: SocketAddr, server: &Namespace, to: SocketAddr) -> Result<bool> {
    let listener = server.enter(|| TcpListener::bind(to))??;
    let socket = client.enter(|| Socket::new(Domain::for_address(to), Type::STREAM, None))??;
    socket.set_reuse_address(true)?;
    socket.bind(&from.into())?;
    let is_connected = socket.connect_timeout(&to.into(), MOMENT).is_ok();
    socket2::SockRef::from(&listener).shutdown(std::net::Shutdown::Both)?;
    Ok(is_connected)
}

fn reaches(client: &Namespace, server: &Namespace, address: impl Into<IpAddr>, port: u16) -> Result<bool> {
    let address = address.into();
    let any: IpAddr = if address.is_ipv6() { [0; 16].into() } else { [0; 4].into() };
    connects(client, (any, 0).into(), server, (address, port).into())
}

fn outlives_the_daemon(interface: &str, ports: &str, options: &str) -> Result<()> {
    needs_root!();
    let site = Site::new(interface)?;
    let (before, policy) = (site.attachments()?, format!("{ports}{MANAGED}"));
    let login = Session::open(&site.admin, site.machine(), (IPV4, 22).into())?;
    let poll = Datagrams::open(&site.admin, site.machine(), 0, (IPV6, 161).into())?;
    let check = |when: &str, is_filtered: bool| -> Result<()> {
        login
            .talk()
            .and_then(|()| poll.talk())
            .and_then(|()| site.manage())
            .map_err(|error| error.context(when.to_owned()))?;
        ensure!(!is_filtered || !reaches(&site.admin, site.machine(), IPV4, 23)?, "{when}, another port is open");
        Ok(())
    };

    let weir = site.start(&policy, options)?;
    check("while it runs", true)?;
    assert_eq!(weir.ask("connections --port 22")?["connections"], serde_json::json!([]));
    let why = weir.command(&format!("why {} {IPV4} tcp/22 --json", site.admin.ipv4)).output()?;
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&why.stdout)?["forecast"]["rule"], "management");
    weir.process.freeze()?;
    check("while it is frozen", true)?;
    weir.process.crash()?;
    check("once it is killed", true)?;
    let mut weir = site.start(&policy, options)?;
    check("after a restart", true)?;
    weir.process.stop()?;
    check("once it has ended", true)?;
    weir.text("stop")?;
    check("after `weir stop`", false)?;
    assert_eq!(site.attachments()?, before);
    echo(&site.admin, site.machine(), IPV4, 1000).map(drop)
}

#[test]
fn management_of_a_bridge_outlives_the_daemon() -> Result<()> {
    outlives_the_daemon("br0", BRIDGE, "")
}

#[test]
fn management_of_a_nic_outlives_the_daemon() -> Result<()> {
    outlives_the_daemon("p1", NIC, "--workers 2")
}

#[test]
fn management_needs_no_kernel_path() -> Result<()> {
    outlives_the_daemon("p1", NIC, "--no-offload")
}

#[test]
fn starting_and_stopping_lose_no_packet_of_management() -> Result<()> {
    needs_root!();
    let site = Site::new("br0")?;
    // Linux stops an interface while a qdisc comes or goes. These are there already, and stay for their filters.
    for interface in ["br0", "p1"] {
        site.machine().run(&format!("tc qdisc add dev {interface} clsact"))?;
        let mut filter = site.machine().command("tc");
        filter.args(["filter", "add", "dev", interface, "ingress", "prio", "2", "bpf", "da", "bytecode", "1,6 0 0 0"]);
        output_of(&mut filter)?;
    }
    let (before, policy) = (site.attachments()?, format!("{BRIDGE}{MANAGED}"));
    let ping = Ping::open(&site.admin, IPV4.into())?;
    std::thread::scope(|scope| {
        let switch = scope.spawn(|| {
            drop(site.start(&policy, "")?);
            site.start(&policy, "--offload-slots 64")?.stop()
        });
        for number in (0u32..).take_while(|_| !switch.is_finished()) {
            ping.exchange(&number.to_be_bytes())?;
            std::thread::sleep(Duration::from_micros(200));
        }
        switch.join().expect("it does not panic")
    })?;
    assert_eq!(site.attachments()?, before);
    Ok(())
}

#[test]
fn management_opens_nothing_else() -> Result<()> {
    needs_root!();
    let site = Site::new("br0")?;
    let (admin, guest, machine) = (&site.admin, &site.guest, site.machine());
    let ports = "ports: { uplink: { interface: p1 }, guests: { bridge: br0, net: 198.18.0.2 } }";
    let policy =
        format!("{ports}\nhost: {{ management: {{ from: [198.18.0.1, 198.18.0.9], service: [tcp/22, udp/161] }} }}");
    guest.run("ip address add 198.18.0.9/32 dev eth0")?;
    // The administrator's packets for the guest go to the machine, which would route them.
    machine.sysctl("net.ipv4.ip_forward", "1")?;
    admin.run(&format!("ip route add {} via {IPV4}", guest.ipv4))?;
    for (namespace, peer, mac) in [(&**guest, IPV4, "01:00"), (machine, guest.ipv4, "00:02")] {
        let interface = if peer == IPV4 { "eth0" } else { "br0" };
        namespace.run(&format!("ip neighbour replace {peer} lladdr 02:00:00:00:{mac} dev {interface}"))?;
    }
    let mut weir = Some(site.start(&policy, "")?);
    for _ in ["running", "killed"] {
        Session::open(admin, machine, (IPV4, 22).into())?.close()?;
        assert!(!reaches(guest, machine, IPV4, 22)?);
        assert!(!reaches(admin, machine, IPV6, 22)?);
        assert!(!reaches(admin, guest, guest.ipv4, 22)?);
        assert!(!connects(admin, (admin.ipv4, 22).into(), machine, (IPV4, 23).into())?);
        assert!(!connects(machine, (IPV4, 22).into(), admin, (admin.ipv4, 80).into())?);

        // Only the second of each pair of datagrams may arrive.
        let (agent, far) = (udp_socket(machine, IPV4, 161)?, udp_socket(admin, admin.ipv4, 0)?);
        agent.send_to(b"unasked", far.local_addr()?)?;
        udp_socket(guest, Ipv4Addr::new(198, 18, 0, 9), 0)?.send_to(b"forged", (IPV4, 161))?;
        far.send_to(WORDS, (IPV4, 161))?;
        expect(&agent, 0, WORDS)?;
        agent.send_to(WORDS, far.local_addr()?)?;
        expect(&far, 0, WORDS)?;
        weir.take();
    }
    Ok(())
}

#[test]
fn the_machine_serves_dhcp_beside_a_port_only_if_it_says_so() -> Result<()> {
    needs_root!();
    let site = Site::new("br0")?;
    let ports = "ports: { uplink: { interface: p1, dhcp_server: true }, guests: { bridge: br0 } }";
    let policy = |serves| format!("{ports}\nhost: {{ management: none, dhcp_server: {serves} }}");
    let weir = site.start(&policy(false), "")?;
    let (server, client) = (udp_socket(site.machine(), IPV4, 67)?, udp_socket(&site.guest, site.guest.ipv4, 68)?);
    server.send_to(b"rogue", client.local_addr()?)?;
    wait_until("it is dropped", || weir.ask("status").is_ok_and(|status| status["drops"]["rogue_server"] == 1))?;
    site.reload(&weir, &policy(true))?;
    server.send_to(WORDS, client.local_addr()?)?;
    expect(&client, 0, WORDS)
}

#[test]
fn the_machine_keeps_its_lease_its_router_and_its_paths_without_a_daemon() -> Result<()> {
    needs_root!();
    let site = Site::new("br0")?;
    let (admin, guest, machine) = (&site.admin, &site.guest, site.machine());
    let ports = "ports: { uplink: { interface: p1, dhcp_server: true, router: true }, guests: { bridge: br0 } }";
    drop(site.start(&format!("{ports}\nhost: {{ management: {{ from: any, service: tcp/22 }} }}"), "")?);

    let (client, server) = (udp_socket(machine, IPV4, 68)?, udp_socket(admin, admin.ipv4, 67)?);
    client.send_to(WORDS, (admin.ipv4, 67))?;
    expect(&server, 0, WORDS)?;
    Session::open(guest, machine, (IPV4, 22).into())?.close()?;
    udp_socket(guest, guest.ipv4, 67)?.send_to(b"rogue", (IPV4, 68))?;
    server.send_to(WORDS, (IPV4, 68))?;
    expect(&client, 0, WORDS)?;

    for (host, router) in [(guest, "fe80::2"), (admin, "fe80::1")] {
        let advertisement = Draft::icmp(router.parse()?, "ff02::1".parse()?, 134, 0, 600).payload(&[0; 8]).ttl(255);
        RawSocket::open(host, "eth0")?.send(&advertisement.macs(host.mac(), [0x33, 0x33, 0, 0, 0, 1]).finish())?;
    }
    let routers = || machine.run("ip -6 route show default").unwrap_or_default();
    wait_until("the machine has a router", || routers().contains("fe80::1"))?;
    assert!(!routers().contains("fe80::2"));

    // A router on the way to the administrator, whose own link is narrower than it says.
    let far = Namespace::new()?;
    admin.connect("eth1", &far, "eth0")?;
    admin.sysctl("net.ipv4.ip_forward", "1")?;
    admin.run("ip address add 198.18.1.1/24 dev eth1 noprefixroute")?;
    admin.run("ip route add 198.18.1.0/24 dev eth1 mtu lock 1200")?;
    far.run("ip address add 198.18.1.2/24 dev eth0")?;
    far.run("ip route add default via 198.18.1.1")?;
    machine.run(&format!("ip route add default via {}", admin.ipv4))?;
    Session::open(&far, machine, (IPV4, 22).into())?.copy(100_000)?;
    assert!(machine.run("ip route get 198.18.1.2")?.contains("mtu 1200"));
    Ok(())
}

#[test]
fn the_rules_judge_the_machines_own_traffic() -> Result<()> {
    needs_root!();
    for (interface, ports) in [("br0", BRIDGE), ("p1", NIC)] {
        let site = Site::new(interface)?;
        let (admin, guest, machine) = (&site.admin, &site.guest, site.machine());
        let rules = "rules:
            - { from: { port: guests }, to: host, service: [tcp/80, tcp/22], action: allow }
            - { from: host, to: { port: uplink }, service: tcp/443, action: allow }";
        let weir = site.start(&format!("{ports}{MANAGED}{rules}"), "")?;
        for (own, far) in MACHINE.into_iter().zip(admin.addresses()) {
            for port in [80, 22] {
                Session::open(guest, machine, (own, port).into())?.copy(1_000_000)?;
            }
            Session::open(machine, admin, (far, 443).into())?.copy(1_000_000)?;
            assert!(!reaches(admin, machine, own, 80)? && !reaches(machine, admin, far, 80)?);
        }
        assert!(!reaches(machine, guest, guest.ipv4, 443)?);

        // Like any other connection, it goes to the kernel and outlives the daemon there.
        let session = Session::open(machine, admin, (admin.ipv4, 443).into())?;
        let query = format!("connections --port {}", session.ends()[0].local_addr()?.port());
        let is_lent = || weir.ask(&query).is_ok_and(|found| found["connections"][0]["offloaded"] == true);
        wait_until("the kernel has the connection", || session.talk().is_ok() && is_lent())?;
        drop(weir);
        session.copy(100_000)?;
    }
    Ok(())
}

#[test]
fn host_means_the_machines_addresses_and_not_what_it_routes() -> Result<()> {
    needs_root!();
    let site = Site::new("br0")?;
    let (guest, machine, outside) = (&site.guest, site.machine(), Namespace::new()?);
    machine.connect("wan", &outside, "eth0")?;
    machine.run("ip address add 198.19.0.1/24 dev wan")?;
    outside.run("ip address add 198.19.0.2/24 dev eth0")?;
    machine.sysctl("net.ipv4.ip_forward", "1")?;
    let nat = "table ip nat { chain out { type nat hook postrouting priority 100; oifname wan masquerade; }; }";
    machine.run(&format!("nft -f {}", site.lab.write("nat.nft", nat)?.display()))?;
    guest.run(&format!("ip route add default via {IPV4}"))?;
    let policy = "ports: { guests: { bridge: br0, net: 198.18.0.0/24 } }
host: { management: none }
rules:
  - { to: host, service: tcp/53, action: allow }
  - { to: host, action: deny }
  - { from: host, service: tcp/8080, action: allow }
  - { from: { port: guests }, service: tcp/80, action: allow }";
    let _weir = site.start(policy, "")?;

    let (wan, server) = (Ipv4Addr::new(198, 19, 0, 1), Ipv4Addr::new(198, 19, 0, 2));
    let session = Session::open(guest, &outside, (server, 80).into())?;
    session.copy(1_000_000)?;
    assert_eq!(session.source()?, wan);
    assert!(!reaches(guest, machine, IPV4, 80)? && !reaches(guest, machine, wan, 80)?);
    assert!(!reaches(guest, &outside, server, 53)?);
    Session::open(machine, guest, (guest.ipv4, 8080).into())?.close()?;
    outside.run("ip route add default via 198.19.0.1")?;
    assert!(!reaches(&outside, guest, guest.ipv4, 8080)?);

    let later = Ipv4Addr::new(198, 19, 7, 7);
    machine.run(&format!("ip address add {later}/32 dev lo"))?;
    wait_until("the new address is the machine's", || reaches(guest, machine, later, 53).unwrap_or(false))?;
    assert!(!reaches(guest, machine, later, 80)?);
    Ok(())
}

#[test]
fn a_reload_changes_management_and_cannot_drop_it_unawares() -> Result<()> {
    needs_root!();
    let site = Site::new("br0")?;
    let weir = site.start(&format!("{BRIDGE}host: {{ management: none }}"), "")?;
    assert!(!reaches(&site.admin, site.machine(), IPV4, 22)?);
    site.reload(&weir, &format!("{BRIDGE}{MANAGED}"))?;
    site.manage()?;
    write(&site.lab, BRIDGE)?;
    assert_says(&weir.refusal("reload")?, "management:");
    site.manage()?;

    site.reload(&weir, &format!("{BRIDGE}{}", MANAGED.replace("uplink", "guests").replace("tcp/22", "tcp/8006")))?;
    drop(weir);
    Session::open(&site.guest, site.machine(), (IPV4, 8006).into())?.close()?;
    assert!(!reaches(&site.guest, site.machine(), IPV4, 22)? && !reaches(&site.admin, site.machine(), IPV4, 8006)?);

    // Interfaces that the next policy does not name go back to the machine.
    site.machine().run("ip link add spare up type veth peer name spare-peer")?;
    let _weir = site.start("ports: { spare: { interface: spare } }", "")?;
    assert!(!site.attachments()?.contains("host-br0"));
    echo(&site.admin, site.machine(), IPV4, 1000).map(drop)
}

#[test]
fn an_interface_with_an_address_is_refused_until_it_is_arranged() -> Result<()> {
    needs_root!();
    let (bridged, plain) = (Site::new("br0")?, Site::new("p1")?);
    plain.machine().run("ip link add upper link p2 type macvlan")?;
    plain.machine().run("ip address add 198.18.5.1/24 dev upper")?;
    let cases: [(_, &str, &[&str]); 7] = [
        (
            &bridged,
            BRIDGE,
            &["br0 has the address 198.18.0.100", "management: { from: 198.18.0.0/24, service: tcp/22 }"],
        ),
        (&bridged, &format!("{BRIDGE}host: {{}}"), &["management: none"]),
        (
            &bridged,
            &format!("ports: {{ one: {{ interface: p1 }} }}\n{MANAGED}").replace("uplink", "one"),
            &["bridge: br0"],
        ),
        (&plain, "ports: { one: { interface: p1 } }", &["p.yaml:2", "p1 has the address"]),
        (&plain, "ports: { two: { interface: p2 } }", &["p2 carries upper, which has the address 198.18.5.1"]),
        (&plain, &format!("{}{MANAGED}", NIC.replace("p1", "'xdp:p1'")), &["xdp"]),
        (&plain, &format!("{NIC}wire: [uplink, guests]\n{MANAGED}"), &["wire"]),
    ];
    for (site, policy, words) in cases {
        let before = site.attachments()?;
        let said = refused_start(&site.lab, policy, "");
        words.iter().for_each(|words| assert_says(&said, words));
        assert_eq!(site.attachments()?, before);
    }
    links(&plain.lab, "add spare up type veth peer name spare-peer")?;
    let mut weir = plain.start("ports: { spare: { interface: spare } }", "")?;
    assert_says(&weir.refusal("port add 9=p1")?, "p1 has the address");
    weir.stop()?;
    let weir = Weir::start(&plain.lab, WEIR, "--port 1=p1")?;
    assert_says(&weir.process.output(), "warning: p1 has the address 198.18.0.100");
    Ok(())
}

#[test]
fn an_address_may_come_later_and_on_an_interface_above() -> Result<()> {
    needs_root!();
    let site = Site::new("p1")?;
    let machine = site.machine();
    machine.run("ip address flush dev p1 scope global")?;
    assert_says(&refused_start(&site.lab, &format!("{NIC}{MANAGED}"), ""), "interface:");

    let weir = site.start(&format!("{NIC}{}", MANAGED.replace("host: {", "host: { interface: p1,")), "")?;
    machine.run("ip link add upper up link p1 type macvlan")?;
    machine.run(&format!("ip address add {IPV4}/24 dev upper"))?;
    machine.run(&format!("ip address add {IPV6}/64 dev upper nodad"))?;
    // Or `p1` would answer for the address too.
    machine.sysctl("net.ipv4.conf.all.arp_ignore", "1")?;
    site.admin.run("ip neighbour flush all")?;
    // A reload has caught up with the addresses when it returns.
    weir.ask("reload")?;
    drop(weir);
    site.manage()
}

#[test]
fn what_the_machine_routes_between_two_bridges_is_judged_on_each() -> Result<()> {
    needs_root!();
    let site = Site::new("br0")?;
    let (guest, machine, server) = (&site.guest, site.machine(), Namespace::new()?);
    let address = Ipv4Addr::new(198, 19, 0, 2);
    machine.connect("p3", &server, "eth0")?;
    links(&site.lab, "add a-long-bridge up type bridge; set p3 master a-long-bridge")?;
    machine.run("ip address add 198.19.0.1/24 dev a-long-bridge")?;
    machine.sysctl("net.ipv4.ip_forward", "1")?;
    server.run(&format!("ip address add {address}/24 dev eth0"))?;
    server.run("ip route add default via 198.19.0.1")?;
    guest.run(&format!("ip route add default via {IPV4}"))?;
    let policy = "ports: { near: { bridge: br0, net: 198.18.0.0/24 }, far: { bridge: a-long-bridge } }
host: { management: none }
rules:
  - { from: 198.18.0.0/24, to: 198.19.0.2, service: tcp/80, action: allow }
  - { from: { port: near }, service: tcp/81, action: allow }";
    let _weir = site.start(policy, "")?;
    let session = Session::open(guest, &server, (address, 80).into())?;
    (0..20).try_for_each(|_| session.copy(200_000))?;
    session.close()?;
    assert!(!reaches(guest, &server, address, 81)?);
    Ok(())
}

#[test]
fn the_machine_answers_each_request_for_its_address_once() -> Result<()> {
    needs_root!();
    for (interface, ports) in [("br0", BRIDGE), ("p1", NIC)] {
        let site = Site::new(interface)?;
        let _weir = site.start(&format!("{ports}{MANAGED}rules: [{{ from: host, action: allow }}]"), "")?;
        for host in [&site.admin, &site.guest] {
            let (wire, asker) = (RawSocket::open(host, "eth0")?, Ipv4Addr::new(198, 18, 0, 200));
            wire.send(&arp(1, (host.mac(), asker), ([0; 6], IPV4)))?;
            let is_answer =
                |frame: &[u8]| frame[6..14] == [&MAC[..], &[8, 6]].concat() && frame.ends_with(&asker.octets());
            wire.receive(is_answer)?;
            // This follows any copy through the switch.
            udp_socket(site.machine(), IPV4, 0)?.send_to(WORDS, (asker, 9))?;
            assert!(wire.receive(|frame| is_answer(frame) || frame.ends_with(WORDS))?.ends_with(WORDS));
        }
    }
    Ok(())
}
