//! A client and a server in namespaces, joined by the switch under test, with Linux's default offloads.
//!
//! Each switch has a lab of its own, which has no other way from the client to the server. All stay up throughout a
//! benchmark, since none of them uses the processor while it is idle.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use weir_lab::{Host, Lab, PATIENCE, Process, Weir};

use crate::report::median;
use crate::rig::{Rig, join};
use crate::{TURN, machine};

const PINGS: usize = 100;
const MORE: u8 = 1;
const LAST: u8 = 0;

pub struct Link {
    pub lab: Lab,
    pub client: Host,
    pub server: Host,
    listener: TcpListener,
    _iperf: Process,
}

impl Link {
    pub fn new() -> Result<Self> {
        let lab = Lab::new()?;
        let (client, server) = (lab.host(1)?, lab.host(2)?);
        let iperf = server.spawn("iperf3 --server --forceflush")?;
        iperf.wait_for_output("listening")?;
        let listener = server.enter(|| TcpListener::bind((server.ipv4, 80)))??;
        // So that `accept` gives up if the client has failed.
        socket2::SockRef::from(&listener).set_read_timeout(Some(PATIENCE))?;
        Ok(Self { lab, client, server, listener, _iperf: iperf })
    }

    pub fn weir(&self, rig: &Rig, flows: &str, options: &str) -> Result<Weir> {
        self.lab.write("rules", flows)?;
        Weir::start(&self.lab, &rig.weir.path, &format!("--flows rules --port 1=p1 --port 2=p2 {options}"))
    }

    /// A Linux bridge, behind these nftables rules of the `ip` family if there are any.
    pub fn bridge(&self, firewall: Option<&str>) -> Result<()> {
        let switch = &self.lab.switch;
        for change in ["add br0 up type bridge", "set p1 master br0", "set p2 master br0"] {
            switch.run(&format!("ip link {change}"))?;
        }
        let filtered = switch.sysctl("net.bridge.bridge-nf-call-iptables", if firewall.is_some() { "1" } else { "0" });
        if let Some(rules) = firewall {
            filtered.context("a bridge needs the br_netfilter module to filter")?;
            switch.run(&format!("nft --file {}", self.lab.write("rules", rules)?.display()))?;
        }
        Ok(())
    }

    /// Every packet then has at most 1,500 bytes, and the switch has some forty times as many to forward.
    pub fn turn_off_segmentation(&self) -> Result<()> {
        [&self.client, &self.server].iter().try_for_each(|host| host.run("ethtool -K eth0 tso off gso off").map(drop))
    }

    /// Fails unless the client cannot reach the server by ping, although it can by TCP.
    pub fn expect_firewall(&self) -> Result<()> {
        self.microseconds()?;
        ensure!(!weir_lab::traffic::pings(&self.client, self.server.ipv4), "the firewall lets a ping through");
        Ok(())
    }

    /// What the server receives of one TCP connection. With both ends on one core, the scheduler's choices do not decide it.
    pub fn gigabits(&self) -> Result<f64> {
        self.gigabits_from(&self.client)
    }

    pub fn gigabits_from(&self, client: &Host) -> Result<f64> {
        let (server, seconds) = (self.server.ipv4, TURN.as_secs());
        let options =
            format!("--time {seconds} --affinity {0},{0} --connect-timeout 3000 --json", machine::cores()?[0]);
        let line = format!("timeout 20 iperf3 --client {server} {options}");
        let report: serde_json::Value = serde_json::from_str(&client.run(&line)?)?;
        let rate = report["end"]["sum_received"]["bits_per_second"].as_f64().filter(|&rate| rate > 0.0);
        Ok(rate.with_context(|| format!("iperf3 moved no data: {}", report["error"]))? / 1e9)
    }

    /// The median, in microseconds. The pings are spaced out, so each finds the switch idle.
    pub fn ping(&self) -> Result<f64> {
        let output = self.client.run(&format!("ping -n -c {PINGS} -i 0.002 -w 10 {}", self.server.ipv4))?;
        let millis = output.split_whitespace().filter_map(|word| word.strip_prefix("time=")?.parse().ok());
        let millis: Vec<f64> = millis.collect();
        ensure!(millis.len() >= PINGS, "only {} of {PINGS} pings were answered", millis.len());
        Ok(median(&millis) * 1000.0)
    }

    /// The median round trip of one byte on an established connection. One thread plays both ends, so that the figure
    /// has as little of the scheduler in it as it can.
    pub fn microseconds(&self) -> Result<f64> {
        let address = self.listener.local_addr()?;
        let near = self.client.enter(|| connect(address))??;
        let far = self.listener.accept()?.0;
        let (began, mut trips) = (Instant::now(), Vec::new());
        while began.elapsed() < TURN {
            let sent = Instant::now();
            for (mut from, mut to) in [(&near, &far), (&far, &near)] {
                from.write_all(&[MORE])?;
                to.read_exact(&mut [0])?;
            }
            trips.push(sent.elapsed().as_secs_f64() * 1e6);
        }
        Ok(median(&trips))
    }

    /// One after another, connections that open, carry a byte each way, and close.
    pub fn connections_per_second(&self) -> Result<f64> {
        let address = self.listener.local_addr()?;
        thread::scope(|scope| {
            let server = scope.spawn(|| self.answer());
            let rate = self.client.enter(|| ask(address))?.context("a connection failed")?;
            join(server)?;
            Ok(rate)
        })
    }

    fn answer(&self) -> io::Result<()> {
        let mut request = [MORE];
        while request == [MORE] {
            let mut stream = self.listener.accept()?.0;
            stream.read_exact(&mut request)?;
            stream.write_all(&request)?;
        }
        Ok(())
    }
}

fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// The server closes first, so that the client does not run out of ports.
fn ask(address: SocketAddr) -> io::Result<f64> {
    let (began, mut connections, mut request) = (Instant::now(), 0.0, MORE);
    while request == MORE {
        request = if began.elapsed() < TURN { MORE } else { LAST };
        let (mut stream, mut answer) = (connect(address)?, Vec::new());
        stream.write_all(&[request])?;
        stream.read_to_end(&mut answer)?;
        if answer != [request] {
            return Err(io::Error::other("the wrong answer came"));
        }
        connections += 1.0;
    }
    Ok(connections / began.elapsed().as_secs_f64())
}
