//! The load balancer between real hosts: a client on port 1, and servers on ports 2 and 3.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use weir_lab::traffic::udp_socket;
use weir_lab::{Host, Lab, PATIENCE, Weir, needs_root, read_events, wait_until};

use crate::switch::{TWO_PORTS, start, wait_for_status};

const SERVICES: [&str; 2] = ["198.18.0.100:80", "[fd00::100]:80"];
/// A busy machine may be slow to answer, but a refusal is quick.
const PACE: &str = "interval=0.05,timeout=20,rise=2,fall=2";
/// In place of an HTTP status.
const SILENT: u16 = 0;

/// Pools 0 and 1 are for TCP over IPv4 and IPv6, and 2 and 3 for UDP.
fn flows([two, three]: [u16; 2], check: &str) -> String {
    let v4 = format!("backend=198.18.0.2:8080*{two},backend=198.18.0.3:8080*{three}");
    let v6 = format!("backend=[fd00::2]:8080*{two},backend=[fd00::3]:8080*{three}");
    let new = "table=1,priority=30,ct_state=+trk+new,tp_dst=80";
    format!(
        "{new},tcp,nw_dst=198.18.0.100,actions=ct(commit,table=2,balance({v4},{check}))
        {new},tcp6,ipv6_dst=fd00::100,actions=ct(commit,table=2,balance({v6},{check}))
        {new},udp,nw_dst=198.18.0.100,actions=ct(commit,table=2,balance({v4}))
        {new},udp6,ipv6_dst=fd00::100,actions=ct(commit,table=2,balance({v6}))
        arp,actions=normal
        icmp6,priority=40000,actions=normal
        ip,actions=ct(table=1,nat)
        ipv6,actions=ct(table=1,nat)
        table=1,priority=20,ct_state=+trk+dnat,actions=goto_table:2
        table=1,priority=20,in_port=LOCAL,ct_state=+trk+new,ip,actions=ct(commit),normal
        table=1,priority=20,in_port=LOCAL,ct_state=+trk+new,ipv6,actions=ct(commit),normal
        table=1,priority=10,ct_state=+trk+est,actions=normal
        table=2,ip,nw_dst=198.18.0.2,actions=mod_dl_dst:02:00:00:00:00:02,2
        table=2,ip,nw_dst=198.18.0.3,actions=mod_dl_dst:02:00:00:00:00:03,3
        table=2,ipv6,ipv6_dst=fd00::2,actions=mod_dl_dst:02:00:00:00:00:02,2
        table=2,ipv6,ipv6_dst=fd00::3,actions=mod_dl_dst:02:00:00:00:00:03,3"
    )
}

struct Site {
    weir: Weir,
    client: Host,
    servers: [Host; 2],
    /// What each server answers to HTTP.
    statuses: [Arc<AtomicU16>; 2],
    lab: Lab,
}

impl Site {
    fn new(ports: &str) -> Result<Self> {
        let lab = Lab::new()?;
        let (client, servers) = (lab.host(1)?, [lab.host(2)?, lab.host(3)?]);
        let statuses = [serve(&servers[0])?, serve(&servers[1])?];
        let arguments = format!("{ports} --port 3=p3 --port LOCAL=vip --workers 2 --events events.jsonl");
        let weir = start(&lab, &flows([1, 1], ""), &arguments)?;
        lab.switch.run("ip address add 198.18.0.100/24 dev vip")?;
        lab.switch.run("ip address add fd00::100/64 dev vip nodad")?;
        Ok(Self { weir, client, servers, statuses, lab })
    }

    fn reload(&self, weights: [u16; 2], check: &str) -> Result<Value> {
        self.lab.write("test.flows", flows(weights, check))?;
        self.weir.ask("reload")?;
        self.weir.ask("status")
    }

    fn connect(&self, service: &str, timeout: Duration) -> Result<TcpStream> {
        let service = service.parse()?;
        let stream = self.client.enter(|| TcpStream::connect_timeout(&service, timeout))??;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(stream)
    }

    /// So many for each service that chance cannot leave a server out.
    fn crowd(&self) -> Result<Vec<TcpStream>> {
        SERVICES.repeat(40).iter().map(|service| self.connect(service, PATIENCE)).collect()
    }

    fn wait_for_health(&self, server: usize, health: &str) -> Result<()> {
        (0..2).try_for_each(|pool| {
            wait_for_status(&self.weir, &format!("/pools/{pool}/backends/{server}/health"), health)
        })
    }
}

/// Answers a question mark with the host's number, and a request for `/health` with the status that it returns.
fn serve(host: &Host) -> Result<Arc<AtomicU16>> {
    let (listener, number) = (host.enter(|| TcpListener::bind("[::]:8080"))??, host.ipv4.octets()[3]);
    let status = Arc::new(AtomicU16::new(200));
    let shared = Arc::clone(&status);
    let talk = move |mut stream: TcpStream, status: u16| -> io::Result<()> {
        let mut buffer = [0; 512];
        while let length @ 1.. = stream.read(&mut buffer)? {
            match &buffer[..length] {
                b"?" => stream.write_all(&[number])?,
                _ if status == SILENT => {}
                request if request.starts_with(b"GET /health HTTP/1.1\r\n") => {
                    write!(stream, "HTTP/1.1 {status} X\r\n\r\n")?
                }
                _ => break,
            }
        }
        Ok(())
    };
    thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let status = shared.load(Ordering::Relaxed);
            thread::spawn(move || talk(stream, status));
        }
    });
    Ok(status)
}

fn servers_of(streams: &[TcpStream]) -> Result<Vec<u8>> {
    let ask = |mut stream: &TcpStream| {
        let mut number = [0];
        stream.write_all(b"?")?;
        stream.read_exact(&mut number)?;
        Ok(number[0])
    };
    streams.iter().map(ask).collect()
}

fn distinct(servers: &[u8]) -> Vec<u8> {
    BTreeSet::from_iter(servers.iter().copied()).into_iter().collect()
}

#[test]
fn a_draining_backend_keeps_its_connections_until_it_is_empty() -> Result<()> {
    needs_root!();
    let site = Site::new(TWO_PORTS)?;
    let old = site.crowd()?;
    let servers = servers_of(&old)?;
    assert_eq!(distinct(&servers), [2, 3]);

    let status = site.reload([0, 1], "")?;
    let on_two = servers.iter().step_by(2).filter(|&&server| server == 2).count();
    let expected = json!({"address": "198.18.0.2:8080", "weight": 0, "health": "unchecked", "failure": null, "connections": on_two});
    assert_eq!(status["pools"][0]["backends"][0], expected);
    assert!(site.weir.text("status")?.contains("draining, unchecked"));
    assert_eq!(distinct(&servers_of(&site.crowd()?)?), [3]);
    assert_eq!(servers_of(&old)?, servers);
    let trace = site.weir.text("trace in_port=1,tcp,nw_src=198.18.0.1,nw_dst=198.18.0.100,tp_src=9,tp_dst=80")?;
    assert!(trace.contains("balance: chose 198.18.0.3:8080, with 1 of 2 backends available"), "{trace}");

    drop(old);
    (0..2).try_for_each(|pool| wait_for_status(&site.weir, &format!("/pools/{pool}/backends/0/connections"), 0))?;
    assert!(site.weir.text("status")?.contains("drained, unchecked"));
    Ok(())
}

#[test]
fn datagrams_are_answered_from_the_virtual_address() -> Result<()> {
    needs_root!();
    let site = Site::new(TWO_PORTS)?;
    site.reload([0, 1], "")?;
    for (version, service) in SERVICES.into_iter().enumerate() {
        let service: SocketAddr = service.parse()?;
        let near = udp_socket(&site.client, site.client.addresses()[version], 0)?;
        let far = udp_socket(&site.servers[1], site.servers[1].addresses()[version], 8080)?;
        near.send_to(b"?", service)?;
        far.send_to(b"!!", far.recv_from(&mut [0; 9])?.1)?;
        assert_eq!(near.recv_from(&mut [0; 9])?, (2, service));
    }
    Ok(())
}

#[test]
fn a_sick_backend_gets_nothing_new_even_after_a_reload() -> Result<()> {
    needs_root!();
    let (site, check) = (Site::new(TWO_PORTS)?, format!("check(http=/health,{PACE})"));
    site.reload([1, 1], &check)?;
    let old = site.crowd()?;
    let servers = servers_of(&old)?;
    site.statuses[0].store(503, Ordering::Relaxed);
    site.wait_for_health(0, "down")?;
    assert_eq!(site.reload([9, 1], &check)?["pools"][1]["backends"][0]["failure"], "HTTP status 503");
    assert_eq!(distinct(&servers_of(&site.crowd()?)?), [3]);

    site.statuses[1].store(404, Ordering::Relaxed);
    site.wait_for_health(1, "down")?;
    assert!(site.connect(SERVICES[0], Duration::from_millis(100)).is_err());
    wait_until("the drop is counted", || site.weir.ask("status").is_ok_and(|now| now["drops"]["no_backend"].is_u64()))?;
    assert_eq!(servers_of(&old)?, servers);

    site.statuses[0].store(204, Ordering::Relaxed);
    site.wait_for_health(0, "up")?;
    assert_eq!(distinct(&servers_of(&site.crowd()?)?), [2]);
    let Site { mut weir, lab, .. } = site;
    weir.process.wait_for_output("backend [fd00::2]:8080 is up")?;
    weir.process.stop()?;
    let events = read_events(&lab.directory().join("events.jsonl"))?;
    let changes = events.iter().filter(|event| event["event_type"] == "health" && event["dest_ip"] == "fd00::2");
    let changes: Value = changes.map(|event| event["weir"].clone()).collect();
    assert_eq!(changes, json!([{"health": "down", "failure": "HTTP status 503"}, {"health": "up"}]));
    Ok(())
}

#[test]
fn a_check_says_why_it_fails() -> Result<()> {
    needs_root!();
    let site = Site::new(TWO_PORTS)?;
    let failure = |why: &str| wait_for_status(&site.weir, "/pools/1/backends/0/failure", why);
    site.reload([1, 1], &format!("check(tcp,port=9,{PACE})"))?;
    failure("connection refused")?;
    let _listener = site.servers[0].enter(|| TcpListener::bind("[::]:9"))??;
    site.wait_for_health(0, "up")?;
    site.reload([1, 1], &format!("check(http=/other,{PACE})"))?;
    failure("closed without an answer")?;
    site.statuses[0].store(SILENT, Ordering::Relaxed);
    site.reload([1, 1], "check(http=/health,interval=0.05,timeout=0.05,fall=1)")?;
    failure("no answer in time")?;
    site.lab.switch.run("ip address flush dev vip")?;
    failure("network is unreachable")
}

#[test]
fn nic_assist_falls_back_on_veth_and_says_why() -> Result<()> {
    needs_root!();
    let site = Site::new("--port 1=xdp:p1 --port 2=p2 --nic-assist")?;
    wait_for_status(&site.weir, "/nic_assist/0/fallback", "its driver has no flow steering")?;
    wait_for_status(&site.weir, "/nic_assist/1/fallback", "it is not an xdp port")?;
    assert!(site.weir.text("status")?.contains("off: its driver has no flow steering"));
    assert_eq!(distinct(&servers_of(&site.crowd()?)?), [2, 3]);
    Ok(())
}
