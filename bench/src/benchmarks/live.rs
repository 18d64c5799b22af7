//! The kernel's own TCP and ping, from one namespace through a switch to another, with Linux's default offloads.
//!
//! Each switch has a lab of its own, which has no other way from the client to the server. All stay up throughout,
//! since none of them uses the processor while it is idle.

use anyhow::{Context, Result, ensure};
use weir_lab::{Host, Lab, Process, Weir};

use crate::TURN;
use crate::ovs::{Heap, Ovs};
use crate::report::{Figure, Series, Target, median};
use crate::rig::Rig;
use crate::workloads::flows;

const PINGS: usize = 100;

struct Link {
    lab: Lab,
    client: Host,
    server: Host,
    _iperf: Process,
}

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    let [plain, watched, bridged, peer] = [Link::new()?, Link::new()?, Link::new()?, Link::new()?];
    let (_forwarding, watching) = (plain.weir(rig, "")?, watched.weir(rig, flows::DETECTORS)?);
    bridge(&bridged.lab)?;
    // Without this setting it cannot carry TCP unless the hosts turn their offloads off.
    let ovs = Ovs::start(&peer.lab, Heap::Fast, &["userspace-tso-enable=true"])?;
    ovs.add_port(1, "p1", "")?;
    ovs.add_port(2, "p2", "")?;
    ovs.add_flows(&rig.write("rules", &flows::wire(""))?)?;

    let [ping, bridge_ping, ovs_ping] =
        rig.interleave([&mut || plain.round_trip(), &mut || bridged.round_trip(), &mut || peer.round_trip()])?;
    let [tcp, watched_tcp, bridge_tcp, ovs_tcp] = rig.interleave([
        &mut || plain.gigabits(),
        &mut || watched.gigabits(),
        &mut || bridged.gigabits(),
        &mut || peer.gigabits(),
    ])?;
    let tracked = watching.ask("status")?["connections"]["total"].as_u64();
    ensure!(tracked > Some(0), "weir's detectors saw no connection");

    let (bridge, ovs) = ("Linux bridge", "Open vSwitch, userspace datapath");
    let unwatched = Series::new("weir without them", tcp.clone());
    Ok(vec![
        Figure::new("TCP throughput", "Gbit/s", tcp.clone(), Series::new(bridge, bridge_tcp), Target::None),
        Figure::new("TCP throughput", "Gbit/s", tcp, Series::new(ovs, ovs_tcp), Target::None),
        Figure::new("TCP throughput, five detectors", "Gbit/s", watched_tcp, unwatched, Target::RatioAtLeast(0.9)),
        Figure::new("Ping round trip", "µs", ping.clone(), Series::new(bridge, bridge_ping), Target::None),
        Figure::new("Ping round trip", "µs", ping, Series::new(ovs, ovs_ping), Target::None),
    ])
}

fn bridge(lab: &Lab) -> Result<()> {
    for change in ["add br0 up type bridge", "set p1 master br0", "set p2 master br0"] {
        lab.switch.run(&format!("ip link {change}"))?;
    }
    // Where the br_netfilter module is loaded, bridged packets would take a detour through the IP firewall.
    if std::path::Path::new("/proc/sys/net/bridge").exists() {
        lab.switch.sysctl("net.bridge.bridge-nf-call-iptables", "0")?;
    }
    Ok(())
}

impl Link {
    fn new() -> Result<Self> {
        let lab = Lab::new()?;
        let (client, server) = (lab.host(1)?, lab.host(2)?);
        let iperf = server.spawn("iperf3 --server --forceflush")?;
        iperf.wait_for_output("listening")?;
        Ok(Self { lab, client, server, _iperf: iperf })
    }

    fn weir(&self, rig: &Rig, inspection: &str) -> Result<Weir> {
        self.lab.write("rules", flows::wire(inspection))?;
        Weir::start(&self.lab, &rig.weir.path, "--flows rules --port 1=p1 --port 2=p2")
    }

    /// What the server receives of one TCP connection.
    fn gigabits(&self) -> Result<f64> {
        let (server, seconds) = (self.server.ipv4, TURN.as_secs());
        let line = format!("timeout 20 iperf3 --client {server} --time {seconds} --connect-timeout 3000 --json");
        let report: serde_json::Value = serde_json::from_str(&self.client.run(&line)?)?;
        let rate = report["end"]["sum_received"]["bits_per_second"].as_f64().filter(|&rate| rate > 0.0);
        Ok(rate.with_context(|| format!("iperf3 moved no data: {}", report["error"]))? / 1e9)
    }

    /// The median, in microseconds. The pings are spaced out, so each finds the switch idle.
    fn round_trip(&self) -> Result<f64> {
        let output = self.client.run(&format!("ping -n -c {PINGS} -i 0.002 -w 10 {}", self.server.ipv4))?;
        let millis = output.split_whitespace().filter_map(|word| word.strip_prefix("time=")?.parse().ok());
        let millis: Vec<f64> = millis.collect();
        ensure!(millis.len() >= PINGS, "only {} of {PINGS} pings were answered", millis.len());
        Ok(median(&millis) * 1000.0)
    }
}
