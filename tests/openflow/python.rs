//! The Python module and its example application, under os-ken.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use weir_lab::traffic::{Conversation, Session, expect, udp_socket};
use weir_lab::{Lab, Process, assert_says, needs_root, wait_until};

use crate::rig::{Rig, os_ken, source};

/// A switch whose controller runs the application.
fn controlled<const HOSTS: usize>(lab: Lab, application: &Path) -> Result<(Rig<HOSTS>, Process)> {
    let controller = os_ken(&lab, application, Some(&source("python")))?;
    Ok((Rig::start(lab, "--controller tcp:127.0.0.1:6653")?, controller))
}

#[test]
fn a_suspect_meets_the_honeypot_and_a_scanner_is_quarantined() -> Result<()> {
    needs_root!();
    let (rig, controller) = controlled(Lab::new()?, &source("examples/honeypot.py"))?;
    let ([outside, server, honeypot], neighbour) = (&rig.hosts, Ipv4Addr::new(198, 18, 0, 9));
    honeypot.run("ip link set eth0 address 02:00:00:00:00:02")?;
    honeypot.run(&format!("ip address add {}/24 dev eth0", server.ipv4))?;
    outside.run(&format!("ip address add {neighbour}/24 dev eth0"))?;
    let flows =
        |text, count| wait_until(text, || rig.ofctl("dump-aggregate", text).is_ok_and(|sum| sum.contains(count)));
    flows("in_port=3", "flow_count=1")?;

    let scanner = udp_socket(outside, outside.ipv4, 0)?;
    let scan = |ports: std::ops::RangeInclusive<u16>| {
        ports.into_iter().try_for_each(|port| scanner.send_to(b"anyone?", (server.ipv4, port)).map(drop))
    };
    let (tenth, eleventh) = (udp_socket(server, server.ipv4, 10)?, udp_socket(honeypot, server.ipv4, 11)?);
    scan(1..=11)?;
    expect(&tenth, 0, b"anyone?")?;
    expect(&eleventh, 0, b"anyone?")?;
    Session::open(outside, honeypot, (server.ipv4, 80).into())?.talk()?;
    controller.wait_for_output("198.18.0.1 on port 1 goes to the honeypot: vertical scan")?;
    assert!(!controller.output().contains("quarantined"));

    scan(12..=50)?;
    controller.wait_for_output("198.18.0.1 is quarantined after 51 ports")?;
    controller.wait_for_output("198.18.0.1 has tried 51 ports")?;
    let quarantine = "ip,in_port=1,nw_src=198.18.0.1";
    assert_says(&rig.ofctl("dump-flows", quarantine)?, "hard_timeout=600");
    wait_until("the scanner's packets are dropped", || {
        scan(11..=11).is_ok() && rig.ofctl("dump-flows", quarantine).is_ok_and(|flow| !flow.contains("n_packets=0,"))
    })?;
    udp_socket(outside, neighbour, 0)?.send_to(b"still there?", (server.ipv4, 10))?;
    expect(&tenth, 0, b"still there?")
}

const REPORTER: &str = r#"
import weir_osken
from os_ken.base.app_manager import OSKenApp
from os_ken.controller import handler, ofp_event
from os_ken.ofproto import ofproto_v1_3_parser as parser

class Reporter(OSKenApp):
    OFP_VERSIONS = [4]

    @handler.set_ev_cls(ofp_event.EventOFPSwitchFeatures, handler.CONFIG_DISPATCHER)
    def connected(self, event):
        switch = event.msg.datapath
        def add(priority, **parameters):
            action = weir_osken.security_action("sec_hscan", time=60, **parameters)
            steps = [parser.OFPInstructionActions(4, [action])]
            switch.send_msg(parser.OFPFlowMod(switch, cookie=7, priority=priority, instructions=steps))
        weir_osken.subscribe(switch, max_len=6)
        try:
            add(0, hosts="1,policy=discard")
        except ValueError:
            self.logger.info("a value stays one value")
        for priority in range(1000):
            add(priority, hosts=9)
        add(1000, hosts=1, port=53, by="src", id=[4, 5], policy="discard")
        add(1001, hosts=0)

    @handler.set_ev_cls(weir_osken.EventAlert)
    def alerted(self, event):
        self.logger.info("%s", event.alert)
        weir_osken.request_clusters(event.datapath)

    @handler.set_ev_cls(weir_osken.EventClusters)
    def counted(self, event):
        self.logger.info("%d in all; %s", len(event.clusters), [one for one in event.clusters if one.id])
"#;

#[test]
fn alerts_clusters_and_refusals_reach_an_application() -> Result<()> {
    needs_root!();
    let lab = Lab::new()?;
    let application = lab.write("reporter.py", REPORTER)?;
    let (rig, controller) = controlled(lab, &application)?;
    let [host] = &rig.hosts;
    controller.wait_for_output("a value stays one value")?;
    controller.wait_for_output("`hosts` must be a whole number")?;
    rig.ofctl("dump-aggregate", "")?;

    let socket = udp_socket(host, host.ipv6, 4000)?;
    for address in ["fd00::7", "fd00::8"] {
        host.run(&format!("ip neighbour add {address} lladdr 02:41:42:43:44:45 dev eth0"))?;
        socket.send_to(b"?", (address, 53))?;
    }
    // So many need more than one message.
    controller.wait_for_output("1001 in all")?;
    for part in [
        "in_port=1, cookie=7, detector='sec_hscan', cluster=5, value=2.0, count=1, blocked=True, gid=900",
        "signature='horizontal scan'",
        "source=IPv6Address('fd00::1'), destination=IPv6Address('fd00::8'), protocol=17, source_port=4000",
        r"packet=b'\x02ABCDE', packet_len=63",
        "table=0, priority=1000, cookie=7, detector='sec_hscan', id=5, by='src', policy='discard', redirect=None",
        "parameter='hosts', threshold=1.0, window=60.0, levels=(Level(value=2.0, address=IPv6Address('fd00::1'), port=53),)",
    ] {
        assert_says(&controller.output(), part);
    }
    Ok(())
}
