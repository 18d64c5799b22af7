//! Identities and statistical classes between real hosts. Host 1 is a device, host 2 the servers, host 3 a stranger.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv6Addr, TcpStream, UdpSocket};

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::traffic::{self, Session, udp_socket};
use weir_lab::{Host, Lab, RawSocket, Weir, needs_root, wait_until};
use weir_wire::build::arp;

use crate::frames::{Dhcp, answer, lldp, query, with_length};
use crate::switch;

const TRUST: &str = "--dhcp-port 2 --resolver 198.18.0.2@2 --resolver fd00::2@2";
const PORTS: &str = "--port 1=p1 --port 2=p2 --port 3=p3";
/// What rules allow by name, and a port that is always open.
const BY_DHCP: u16 = 5001;
const BY_LLDP: u16 = 5002;
const BY_DNS: u16 = 5003;
const OPEN: u16 = 5004;
const FLOWS: &str = "priority=1,actions=normal
priority=2,udp,tp_dst=5000/0xfff8,actions=drop
priority=2,udp6,tp_dst=5000/0xfff8,actions=drop
priority=3,udp,tp_dst=5001,client_dhcp=prn-*,actions=normal
priority=3,udp,tp_dst=5002,client_lldp=cam-gate,actions=normal
priority=3,udp,tp_dst=5003,server_dns=*.example.org,actions=normal
priority=3,udp,tp_dst=5004,actions=normal
priority=3,udp6,tp_dst=5001,client_dhcp=prn-*,actions=normal
priority=3,udp6,tp_dst=5002,client_lldp=cam-gate,actions=normal
priority=3,udp6,tp_dst=5003,server_dns=*.example.org,actions=normal
priority=3,udp6,tp_dst=5004,actions=normal";

struct Office {
    lab: Lab,
    device: Host,
    servers: Host,
    stranger: Host,
    /// Bound once, since a process that another test is starting can hold a closed socket's port for a moment.
    services: BTreeMap<u16, UdpSocket>,
}

impl Office {
    fn new() -> Result<Self> {
        let lab = Lab::new()?;
        let (device, servers, stranger) = (lab.host(1)?, lab.host(2)?, lab.host(3)?);
        let listen = |port| Ok((port, udp_socket(&servers, Ipv6Addr::UNSPECIFIED, port)?));
        let services = (BY_DHCP..=OPEN).map(listen).collect::<Result<_>>()?;
        Ok(Self { lab, device, servers, stranger, services })
    }

    fn start(&self, ports: &str) -> Result<Weir> {
        switch::start(&self.lab, FLOWS, &format!("{ports} {TRUST} --state-dir state"))
    }

    /// Whether a new connection reaches the servers, by each version of IP. A datagram to the open port follows it, so
    /// what has not arrived by then never will.
    fn reaches(&self, from: &Host, port: u16) -> Result<[bool; 2]> {
        let by = |version: usize| -> Result<bool> {
            let target = self.servers.addresses()[version];
            traffic::wait_for_ping(from, target)?;
            let (guarded, open) = (&self.services[&port], &self.services[&OPEN]);
            let socket = udp_socket(from, from.addresses()[version], 0)?;
            [port, OPEN].iter().try_for_each(|&port| socket.send_to(b"x", (target, port)).map(drop))?;
            traffic::expect(open, 0, b"x")?;
            guarded.set_nonblocking(true)?;
            Ok(guarded.recv(&mut [0]).is_ok())
        };
        Ok([by(0)?, by(1)?])
    }

    /// Returns when the client has the server's answer.
    fn lease(&self, client: &Host, server: &Host, address: IpAddr, name: &str) -> Result<()> {
        let dhcp = Dhcp { mac: client.mac(), address, transaction: 1 };
        let (client, server) = (RawSocket::open(client, "eth0")?, RawSocket::open(server, "eth0")?);
        client.pass_to(&server, &dhcp.request(name))?;
        server.pass_to(&client, &dhcp.grant(3600))?;
        Ok(())
    }

    /// The device asks a mock resolver on `resolver`, which says that the name is an alias of the servers'.
    fn resolve(&self, resolver: &Host, version: usize, is_tcp: bool) -> Result<()> {
        let (at, target) = (resolver.addresses()[version], self.servers.addresses()[version].to_string());
        let question = query(9, "files.example.org", version == 1);
        let reply =
            answer(&question, &[("files.example.org", 300, "cdn.example.net"), ("cdn.example.net", 300, &target)]);
        traffic::wait_for_ping(&self.device, at)?;
        if is_tcp {
            let session = Session::open(&self.device, resolver, (at, 53).into())?;
            let [asker, server] = session.ends();
            pass(asker, server, &with_length(&question))?;
            return with_length(&reply).chunks(30).try_for_each(|piece| pass(server, asker, piece));
        }
        let (asker, server) =
            (udp_socket(&self.device, self.device.addresses()[version], 0)?, udp_socket(resolver, at, 53)?);
        asker.send_to(&question, (at, 53))?;
        traffic::expect(&server, 0, &question)?;
        server.send_to(&reply, asker.local_addr()?)?;
        traffic::expect(&asker, 0, &reply)
    }

    /// Gives the device a name from each source.
    fn introduce(&self, weir: &Weir) -> Result<()> {
        self.lease(&self.device, &self.servers, self.device.ipv4.into(), "PRN-lobby")?;
        RawSocket::open(&self.device, "eth0")?.send(&lldp(self.device.mac(), "cam-gate", 600))?;
        wait_until("the LLDP name is known", || listed(weir, "--source lldp").is_ok_and(|list| !list.is_empty()))?;
        self.resolve(&self.servers, 0, false)?;
        self.resolve(&self.servers, 1, true)
    }

    fn assert_device_is_let_in(&self, expected: bool) -> Result<()> {
        for port in [BY_DHCP, BY_LLDP, BY_DNS] {
            assert_eq!(self.reaches(&self.device, port)?, [expected; 2], "port {port}");
        }
        Ok(())
    }
}

fn pass(mut from: &TcpStream, mut to: &TcpStream, data: &[u8]) -> Result<()> {
    from.write_all(data)?;
    Ok(to.read_exact(&mut vec![0; data.len()])?)
}

/// Without their times of expiry, and the link-local addresses that hosts may or may not have used.
fn listed(weir: &Weir, filter: &str) -> Result<Vec<Value>> {
    let mut list: Vec<Value> = serde_json::from_value(weir.ask(&format!("identities {filter}"))?["identities"].take())?;
    list.retain(|identity| identity["address"].as_str().is_none_or(|address| !address.starts_with("fe80")));
    for identity in list.iter_mut().filter_map(Value::as_object_mut) {
        assert!(identity.remove("expires").and_then(|seconds| seconds.as_u64()) > Some(200), "{identity:?}");
    }
    Ok(list)
}

#[test]
fn names_open_the_way_for_their_own_device_only() -> Result<()> {
    needs_root!();
    let office = Office::new()?;
    let (Office { device, servers, stranger, .. }, weir) = (&office, office.start(PORTS)?);
    office.lease(device, stranger, device.ipv4.into(), "prn-lobby")?;
    office.resolve(stranger, 0, false)?;
    office.assert_device_is_let_in(false)?;

    office.introduce(&weir)?;
    office.assert_device_is_let_in(true)?;
    let mac = "02:00:00:00:00:01";
    assert_eq!(
        listed(&weir, "--host 198.18.0.1 --in-port 1")?,
        [
            json!({"source": "dhcp", "port": 1, "mac": mac, "address": "198.18.0.1", "name": "prn-lobby"}),
            json!({"source": "lldp", "port": 1, "mac": mac, "name": "cam-gate"}),
            json!({"source": "arp", "port": 1, "mac": mac, "address": "198.18.0.1"}),
            json!({"source": "nd", "port": 1, "mac": mac, "address": "fd00::1"}),
            json!({"source": "dns", "port": 1, "asker": "198.18.0.1", "address": "198.18.0.2", "name": "cdn.example.net"}),
            json!({"source": "dns", "port": 1, "asker": "198.18.0.1", "address": "198.18.0.2", "name": "files.example.org"}),
        ]
    );
    let table = weir.text("identities --called PRN-*")?;
    assert!(table.starts_with("identities  1\n") && table.ends_with("s  prn-lobby\n"), "{table}");

    // The stranger takes the device's names, and then claims its address.
    let wire = RawSocket::open(stranger, "eth0")?;
    wire.send(&lldp(stranger.mac(), "cam-gate", 600))?;
    office.lease(stranger, servers, stranger.ipv6.into(), "prn-lobby")?;
    wire.send(&arp(2, (stranger.mac(), device.ipv4), (device.mac(), device.ipv4)))?;
    for port in [BY_DHCP, BY_LLDP, BY_DNS] {
        assert_eq!(office.reaches(stranger, port)?, [false; 2], "port {port}");
    }
    assert_eq!(weir.ask("identities")?["refused"], json!({"address_taken": 1, "name_taken": 2, "untrusted_dhcp": 1}));
    office.assert_device_is_let_in(true)?;

    // Once the device is unplugged, its name is free.
    device.run("ip link set eth0 down")?;
    weir.process.wait_for_output("port 1 (p1): link")?;
    wait_until("the name has moved", || {
        office.lease(stranger, servers, stranger.ipv6.into(), "prn-lobby").is_ok()
            && listed(&weir, "--in-port 3 --called prn-lobby").is_ok_and(|list| list.len() == 1)
    })?;
    assert_eq!(office.reaches(stranger, BY_DHCP)?, [true; 2]);
    weir.ask("port del 1")?;
    assert_eq!(listed(&weir, "--in-port 1")?, [Value::Null; 0]);
    Ok(())
}

#[test]
fn a_clean_restart_keeps_them_unless_the_file_is_unusable() -> Result<()> {
    needs_root!();
    let office = Office::new()?;
    let (mut weir, file) = (office.start(PORTS)?, office.lab.directory().join("state/identities"));
    office.introduce(&weir)?;
    let before = listed(&weir, "")?;
    assert!(weir.process.stop()?.success());
    let saved = std::fs::read(&file)?;
    weir = office.start(PORTS)?;
    assert_eq!((listed(&weir, "")?, file.exists()), (before, false));
    office.assert_device_is_let_in(true)?;

    let changed = |at: usize| [&saved[..at], &[saved[at] + 1], &saved[at + 1..]].concat();
    for (contents, ports, message) in [
        (changed(16), PORTS, "it is in format 2, from a newer weir"),
        (changed(saved.len() / 2), PORTS, "it is damaged"),
        (saved.clone(), "--port 3=p1 --port 2=p2 --port 1=p3", "identities from the state directory"),
    ] {
        weir.stop()?;
        std::fs::write(&file, contents)?;
        weir = office.start(ports)?;
        assert!(weir.process.output().contains(message), "{}", weir.process.output());
        assert_eq!(listed(&weir, "--called *")?, [Value::Null; 0]);
    }
    assert_eq!(std::fs::read(file.with_extension("unusable"))?, changed(16));
    office.assert_device_is_let_in(false)
}

#[test]
fn the_example_classes_tell_a_transfer_from_a_conversation() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let (client, server) = (lab.host(1)?, lab.host(2)?);
    lab.write("example.classes", include_str!("../../examples/bandwidth_hog.classes"))?;
    let flows = "priority=1,actions=normal\npriority=2,tcp,class=bandwidth_hog,actions=normal";
    let weir = switch::start(&lab, flows, &format!("{} --classes example.classes", switch::TWO_PORTS))?;
    assert_eq!(weir.ask("check example.classes")?["classes"], json!(["bandwidth_hog", "interactive"]));
    traffic::wait_for_ping(&client, server.ipv4)?;
    let classes_of = |port: u16, talk: fn(&TcpStream, &TcpStream) -> Result<()>| -> Result<Value> {
        let session = Session::open(&client, &server, (server.ipv4, port).into())?;
        talk(session.ends()[0], session.ends()[1])?;
        Ok(weir.ask(&format!("connections --port {port}"))?["connections"][0]["classes"].take())
    };
    let hog_packets = || -> Result<Value> {
        let status = weir.ask("status --rules")?;
        let mut rules = status["rules"].as_array().into_iter().flatten();
        Ok(rules.find(|rule| rule["line"] == 2).map(|rule| rule["packets"].clone()).unwrap_or_default())
    };
    let typing =
        classes_of(22, |near, far| (0..30).try_for_each(|_| pass(near, far, b"x").and(pass(far, near, b"x"))))?;
    assert_eq!((typing, hog_packets()?), (json!(["interactive"]), json!(0)));
    // The example asks for a rate, which one transfer on a stalled machine can miss.
    let mut port = 8000;
    wait_until("a download is a bandwidth hog", || {
        port += 1;
        let download = |near: &TcpStream, far: &TcpStream| {
            pass(near, far, b"GET /")?;
            (0..8).try_for_each(|_| pass(far, near, &[0; 30_000]))
        };
        classes_of(port, download).is_ok_and(|classes| classes == json!(["bandwidth_hog"]))
    })?;
    assert!(hog_packets()?.as_u64() > Some(0));
    Ok(())
}
