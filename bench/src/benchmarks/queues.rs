//! Two TCP connections that are guaranteed 1 and 9 of a port's 10 Mbit/s, after Durner's section 4.2, against Linux's HTB.
//!
//! All is measured in the frames that reach the server. The two switches run side by side, since neither needs much of
//! the processor at these rates.

use std::collections::HashSet;
use std::io::{self, Write};
use std::net::{Shutdown, UdpSocket};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use weir_lab::RawSocket;
use weir_lab::traffic::{Session, udp_socket};

use crate::link::Link;
use crate::report::{Figure, Series, Target};
use crate::rig::{Rig, join};

/// In Mbit/s, of the queues 1 and 2.
const GUARANTEES: [f64; 2] = [1.0, 9.0];
/// The server's, of the two connections.
const PORTS: [u16; 2] = [5001, 5002];
const CASES: [&str; 3] = ["", ", just after a move", ", beside a UDP flood"];
const SETTLING: Duration = Duration::from_millis(500);
const WINDOW: Duration = Duration::from_secs(2);
const FLOOD_MEGABITS: f64 = 50.0;
const DATAGRAM: usize = 1400;
const FULL_FRAME: usize = 1514;
/// The Ethernet type, and the first byte of a header without options.
const PLAIN_IPV4: [u8; 3] = [8, 0, 0x45];

/// Gives the connection to each of these ports the queue 1 and 2.
type Steer<'a> = &'a (dyn Fn([u16; 2]) -> Result<()> + Sync);

#[derive(Default)]
struct Samples {
    /// By case and queue.
    rates: [[Vec<f64>; 2]; 3],
    overtaken: u64,
}

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    let (ours, theirs) = (Link::new()?, Link::new()?);
    let weir = ours.weir(rig, &flows(PORTS), "--queues 2=10M,1:min=1M,2:min=9M")?;
    let reload = |ports| ours.lab.write("rules", flows(ports)).and_then(|_| weir.ask("reload")).map(drop);
    shape_bridge(&theirs)?;
    let (ours, theirs) = thread::scope(|scope| {
        let peer = scope.spawn(|| transfer(rig, &theirs, &|ports| filter(&theirs, ports)));
        (transfer(rig, &ours, &reload), join(peer))
    });
    let (ours, theirs, peer) = (ours?, theirs?, |samples| Series::new("Linux bridge with HTB", samples));
    let mut figures = Vec::new();
    for ((case, ours), theirs) in CASES.into_iter().zip(ours.rates).zip(theirs.rates) {
        for ((of, ours), theirs) in GUARANTEES.into_iter().zip(ours).zip(theirs) {
            let title = format!("TCP with {of} Mbit/s guaranteed{case}");
            figures.push(Figure::new(title, "Mbit/s", ours, peer(theirs), Target::Within { percent: 5.0, of }));
        }
    }
    let [ours, theirs] = [ours.overtaken, theirs.overtaken].map(|count| vec![count as f64]);
    figures.push(Figure::new("Out of order, in all rounds", "packets", ours, peer(theirs), Target::AtMost(0.0)));
    Ok(figures)
}

fn flows([first, second]: [u16; 2]) -> String {
    format!(
        "priority=0,actions=normal
        tcp,tp_dst={first},actions=set_queue:1,output:2
        tcp,tp_dst={second},actions=set_queue:2,output:2"
    )
}

/// The default class has the least minimum that weir gives.
fn shape_bridge(link: &Link) -> Result<()> {
    link.bridge(None)?;
    let tc = |line: &str| link.lab.switch.run(&format!("tc {line}")).map(drop);
    tc("qdisc add dev p2 root handle 1: htb default 3")?;
    tc("class add dev p2 parent 1: classid 1:10 htb rate 10mbit")?;
    for (class, rate) in [(1, "1mbit"), (2, "9mbit"), (3, "67kbit")] {
        tc(&format!("class add dev p2 parent 1:10 classid 1:{class} htb rate {rate} ceil 10mbit"))?;
        tc(&format!("qdisc add dev p2 parent 1:{class} pfifo limit 64"))?;
    }
    filter(link, PORTS)
}

fn filter(link: &Link, ports: [u16; 2]) -> Result<()> {
    ports.into_iter().zip(1..).try_for_each(|(port, class)| {
        let place = format!("dev p2 parent 1: protocol ip prio 1 handle 800::{}", port - PORTS[0] + 1);
        link.lab
            .switch
            .run(&format!("tc filter replace {place} u32 match ip dport {port} 0xffff flowid 1:{class}"))
            .map(drop)
    })
}

/// Both connections last through all the rounds.
fn transfer(rig: &Rig, link: &Link, steer: Steer) -> Result<Samples> {
    let open = |port| Session::open(&link.client, &link.server, (link.server.ipv4, port).into());
    let sessions = [open(PORTS[0])?, open(PORTS[1])?];
    sessions.iter().try_for_each(|one| socket2::SockRef::from(one.ends()[0]).set_tcp_congestion(b"cubic"))?;
    thread::scope(|scope| {
        for [mut near, mut far] in sessions.iter().map(Session::ends) {
            scope.spawn(move || while near.write_all(&[0; 1 << 16]).is_ok() {});
            scope.spawn(move || io::copy(&mut far, &mut io::sink()));
        }
        let samples = rounds(rig, link, steer);
        sessions.iter().flat_map(Session::ends).for_each(|end| drop(end.shutdown(Shutdown::Both)));
        samples
    })
}

fn rounds(rig: &Rig, link: &Link, steer: Steer) -> Result<Samples> {
    let (socket, arrivals) = (RawSocket::open(&link.server, "eth0")?, Default::default());
    let (mut watch, mut samples, mut ports) = (Watch { socket, arrivals }, Samples::default(), PORTS);
    let (flooder, sink) =
        (udp_socket(&link.client, link.client.ipv4, 0)?, udp_socket(&link.server, link.server.ipv4, 9)?);
    flooder.connect(sink.local_addr()?)?;
    for _ in 0..rig.rounds {
        ensure!(!rig.interrupted(), "interrupted");
        let alone = watch.rates(ports)?;
        ports.reverse();
        steer(ports)?;
        let (moved, is_over) = (watch.rates(ports)?, AtomicBool::new(false));
        let flooded = thread::scope(|scope| {
            let flood = scope.spawn(|| flood(&flooder, &is_over));
            let rates = watch.rates(ports);
            is_over.store(true, Relaxed);
            join(flood).and(rates)
        })?;
        samples
            .rates
            .as_flattened_mut()
            .iter_mut()
            .zip([alone, moved, flooded].concat())
            .for_each(|(all, one)| all.push(one));
    }
    Ok(Samples { overtaken: watch.arrivals.iter().map(|one| one.overtaken).sum(), ..samples })
}

/// A datagram that finds the socket's buffer full of those that wait in a qdisc is skipped.
fn flood(socket: &UdpSocket, is_over: &AtomicBool) -> Result<()> {
    socket.set_nonblocking(true)?;
    let (began, mut sent) = (Instant::now(), 0.0);
    while !is_over.load(Relaxed) {
        while sent < began.elapsed().as_secs_f64() * FLOOD_MEGABITS * 1e6 {
            match socket.send(&[0; DATAGRAM]) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error.into()),
                _ => sent += DATAGRAM as f64 * 8.0,
            }
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

struct Watch {
    socket: RawSocket,
    /// In the order of [`PORTS`].
    arrivals: [Arrivals; 2],
}

#[derive(Default)]
struct Arrivals {
    /// Of the frames that brought new data, as a wire would carry them.
    bytes: usize,
    sequence_numbers: HashSet<u32>,
    highest_id: Option<u16>,
    overtaken: u64,
}

impl Watch {
    /// In Mbit/s.
    fn rates(&mut self, ports: [u16; 2]) -> Result<[f64; 2]> {
        let (before, began) = (self.read_for(SETTLING)?, Instant::now());
        let (after, seconds) = (self.read_for(WINDOW)?, began.elapsed().as_secs_f64());
        Ok(ports.map(|port| usize::from(port - PORTS[0])).map(|at| (after[at] - before[at]) as f64 * 8e-6 / seconds))
    }

    /// Gives each connection's bytes so far.
    fn read_for(&mut self, time: Duration) -> Result<[usize; 2]> {
        let end = Instant::now() + time;
        self.socket.receive(|frame| {
            if frame.len() >= 54
                && frame[12..15] == PLAIN_IPV4
                && frame[23] == weir_wire::numbers::ip::TCP
                && let Some(at) = PORTS.iter().position(|port| frame[36..38] == port.to_be_bytes())
            {
                self.arrivals[at].note(frame);
            }
            Instant::now() >= end
        })?;
        Ok(self.arrivals.each_ref().map(|one| one.bytes))
    }
}

impl Arrivals {
    /// Linux numbers a connection's packets in their IP headers, and gives one that it sends again a new number. So a
    /// number that comes late is reordering, and never the repair of a loss.
    fn note(&mut self, frame: &[u8]) {
        let id = u16::from_be_bytes([frame[18], frame[19]]);
        let sequence = u32::from_be_bytes([frame[38], frame[39], frame[40], frame[41]]);
        let headers = 34 + usize::from(frame[46] >> 4) * 4;
        let is_late = self.highest_id.is_some_and(|highest| (id.wrapping_sub(highest) as i16) < 0);
        if !is_late {
            self.highest_id = Some(id);
        }
        let (data, size) = (frame.get(headers..).unwrap_or_default(), FULL_FRAME - headers);
        for (segment, offset) in data.chunks(size).zip((0..).step_by(size)) {
            self.overtaken += u64::from(is_late);
            if self.sequence_numbers.insert(sequence.wrapping_add(offset)) {
                self.bytes += headers + segment.len();
            }
        }
    }
}
