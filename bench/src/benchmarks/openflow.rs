//! How fast a switch obeys a controller, against Open vSwitch with its userspace datapath.
//!
//! Each switch has a lab of its own, and calls the same scripted controller on loopback.

use std::net::{Ipv4Addr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use weir_engine::{Action, Match, Rule, port};
use weir_lab::controller::{Controller, ControllerPort, encoded};
use weir_lab::traffic::udp_socket;
use weir_lab::{Authority, Host, Lab, Weir};
use weir_openflow::flow::{Instruction, WireAction, WireMatch};
use weir_openflow::message::{Body, FlowFilter, FlowMod, Message, PacketOut, Reply, Request, numbers};
use weir_wire::Field;
use weir_wire::numbers::{ether, ip};

use crate::TURN;
use crate::ovs::{Heap, Ovs};
use crate::report::{Figure, Series, Target, median};
use crate::rig::Rig;

const PEER: &str = "Open vSwitch (userspace)";
const FLOWS: u32 = 50_000;
/// Between packets, so that each finds the switch idle.
const PAUSE: Duration = Duration::from_millis(1);
/// For a switch to finish what a turn has left it with, such as freeing flows, before the other's turn.
const REST: Duration = Duration::from_secs(1);

struct Site {
    lab: Lab,
    hosts: [Host; 2],
    port: ControllerPort,
    authority: Option<Authority>,
}

struct Session {
    controller: Controller,
    sockets: [UdpSocket; 2],
}

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    Ok([compare(rig, false)?, compare(rig, true)?].into_iter().flatten().collect())
}

fn compare(rig: &Rig, is_tls: bool) -> Result<Vec<Figure>> {
    let (our_site, their_site) = (Site::new(is_tls)?, Site::new(is_tls)?);
    let target = if is_tls { "ssl:127.0.0.1:6653" } else { "tcp:127.0.0.1:6653" };
    let credentials = "--openflow-key switch.key --openflow-cert switch.pem --openflow-ca authority.pem";
    let options = format!("--port 1=p1 --port 2=p2 --controller {target} {}", if is_tls { credentials } else { "" });
    let _weir = Weir::start(&our_site.lab, &rig.weir.path, &options)?;
    let ovs = Ovs::start(&their_site.lab, Heap::Fast, &[])?;
    ovs.add_port(1, "p1", "")?;
    ovs.add_port(2, "p2", "")?;
    if is_tls {
        ovs.vsctl("set-ssl switch.key switch.pem authority.pem")?;
    }
    ovs.vsctl(&format!("set-controller br0 {target} -- set Controller br0 connection_mode=out-of-band"))?;
    let (mut ours, mut theirs) = (our_site.session()?, their_site.session()?);

    let mut figures = Vec::new();
    let mut add = |title: &str, unit, target, measure: fn(&mut Session) -> Result<f64>| {
        let turn = |session: &mut Session| {
            session.clear().and_then(|()| measure(session)).and_then(|it| session.clear().map(|()| it))
        };
        let [ours, theirs] = rig.interleave([&mut || turn(&mut ours), &mut || turn(&mut theirs)])?;
        let title = format!("{title}, {}", if is_tls { "TLS" } else { "TCP" });
        figures.push(Figure::new(title, unit, ours, Series::new(PEER, theirs), target));
        anyhow::Ok(())
    };
    add("Packet-in round trip", "µs", Target::RatioBelow(1.0), Session::round_trip)?;
    add("Flow-mods in a stream", "/s", Target::RatioAtLeast(1.0), Session::stream)?;
    add("Flow-mods with a barrier each", "/s", Target::RatioAtLeast(1.0), Session::one_by_one)?;
    Ok(figures)
}

impl Site {
    fn new(is_tls: bool) -> Result<Self> {
        let lab = Lab::new()?;
        let hosts = [lab.host(1)?, lab.host(2)?];
        for host in &hosts {
            host.sysctl("net.ipv6.conf.eth0.disable_ipv6", "1")?;
            // Open vSwitch would pass an unfinished checksum on as it is.
            host.run("ethtool -K eth0 tx off")?;
        }
        hosts[0].run(&format!("ip neighbour add {} lladdr 02:00:00:00:00:02 dev eth0", hosts[1].ipv4))?;
        let authority = is_tls.then(|| Authority::new(&lab, "authority")).transpose()?;
        for subject in ["switch", "controller"] {
            authority.iter().try_for_each(|authority| authority.issue(subject, "IP:127.0.0.1"))?;
        }
        Ok(Self { port: ControllerPort::open(&lab.switch, 6653)?, lab, hosts, authority })
    }

    fn session(&self) -> Result<Session> {
        let controller = match &self.authority {
            Some(authority) => Controller::greet(authority.serve("controller", self.port.accept()?)?),
            None => Controller::greet(self.port.accept()?),
        };
        let [near, far] = self.hosts.each_ref().map(|host| udp_socket(host, host.ipv4, 9));
        Ok(Session { controller: controller?, sockets: [near?, far?] })
    }
}

impl Session {
    fn clear(&mut self) -> Result<()> {
        self.controller.send(Body::FlowMod(FlowMod::new(numbers::flow::DELETE)))?;
        self.expect_flows(0).inspect(|()| thread::sleep(REST / 2))
    }

    /// From one host's socket to the other's, by way of the controller. The median, in microseconds.
    fn round_trip(&mut self) -> Result<f64> {
        self.controller.send(addition(Match::default(), port::CONTROLLER))?;
        self.controller.barrier()?;
        // Open vSwitch answers a barrier while its cache may still drop the packet.
        thread::sleep(REST / 2);
        let (began, mut trips, [near, far]) = (Instant::now(), Vec::new(), &self.sockets);
        let (target, actions) = (far.local_addr()?, WireAction::raise_all(&[Action::Output(2)]));
        while began.elapsed() < TURN {
            thread::sleep(PAUSE);
            let (payload, mut arrived, sent) = (trips.len().to_be_bytes(), [0; size_of::<usize>()], Instant::now());
            near.send_to(&payload, target)?;
            let frame = self.controller.expect(|message| match &message.body {
                Body::PacketIn(packet) => Some(packet.frame.clone()),
                _ => None,
            })?;
            let packet = PacketOut { buffer: numbers::NO_BUFFER, in_port: 1, actions: actions.clone(), frame };
            self.controller.send(Body::PacketOut(packet))?;
            far.recv(&mut arrived)?;
            trips.push(sent.elapsed().as_secs_f64() * 1e6);
            ensure!(arrived == payload, "another packet has arrived than was sent");
        }
        Ok(median(&trips))
    }

    /// Into an empty table, until the barrier behind them is answered.
    fn stream(&mut self) -> Result<f64> {
        let bytes = encoded((0..FLOWS).map(|number| Message::new(number, connection(number))))?;
        let began = Instant::now();
        self.controller.send_bytes(&bytes)?;
        self.controller.barrier()?;
        let rate = f64::from(FLOWS) / began.elapsed().as_secs_f64();
        self.expect_flows(FLOWS).map(|()| rate)
    }

    /// Into a full table.
    fn one_by_one(&mut self) -> Result<f64> {
        self.stream()?;
        thread::sleep(REST);
        let (began, mut added) = (Instant::now(), 0);
        while began.elapsed() < TURN {
            let pair = [Message::new(0, connection(FLOWS + added)), Message::new(0, Body::BarrierRequest)];
            self.controller.send_bytes(&encoded(pair)?)?;
            self.controller.expect(|message| (message.body == Body::BarrierReply).then_some(()))?;
            added += 1;
        }
        let rate = f64::from(added) / began.elapsed().as_secs_f64();
        self.expect_flows(FLOWS + added).map(|()| rate)
    }

    fn expect_flows(&mut self, wanted: u32) -> Result<()> {
        self.controller.barrier()?;
        match self.controller.ask(Request::Aggregate(FlowFilter::all()))? {
            Body::MultipartReply(part) if matches!(&part.body, Reply::Aggregate(all) if all.flows == wanted) => Ok(()),
            other => bail!("the switch should have {wanted} flows, and says {other:?}"),
        }
    }
}

/// The flow that a reactive controller would add for a TCP connection. No two numbers give the same.
fn connection(number: u32) -> Body {
    let scattered = number.wrapping_mul(0x9e37_79b1);
    let source = Ipv4Addr::new(10, 0, 0, 0).to_bits() | scattered >> 16;
    let target = Ipv4Addr::new(10, 1, 0, 0).to_bits() | (number % 251);
    let fields = [
        (Field::InPort, 1),
        (Field::EthType, ether::IPV4.into()),
        (Field::IpProto, ip::TCP.into()),
        (Field::Ipv4Src, source),
        (Field::Ipv4Dst, target),
        (Field::TpSrc, scattered & 0xffff),
        (Field::TpDst, 443),
    ];
    addition(fields.into_iter().fold(Match::default(), |all, (field, value)| all.with(field, value.into())), 2)
}

fn addition(matches: Match, port: u32) -> Body {
    let rule = Rule { matches, actions: vec![Action::Output(port)], ..Rule::default() };
    let (matches, instructions) = (WireMatch::raise(&rule), Instruction::raise_all(&rule));
    Body::FlowMod(FlowMod { matches, instructions, ..FlowMod::new(numbers::flow::ADD) })
}
