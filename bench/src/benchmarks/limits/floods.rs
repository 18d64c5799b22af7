//! A bystander's connections through a running switch with its default limits, while another host floods at full speed.

use std::net::{Ipv4Addr, SocketAddr};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use weir_lab::traffic::{Conversation, Datagrams, Session};
use weir_lab::{Lab, RawSocket, Weir};
use weir_wire::build::Draft;
use weir_wire::fragment::split;

use crate::report::{Figure, Series, Target};
use crate::rig::Rig;

const FLOWS: &str = "arp,actions=normal
ip,actions=ct(table=1)
table=1,ip,ct_state=+trk+est,actions=normal
table=1,tcp,ct_state=+trk+new,tcp_flags=+syn-ack,actions=ct(commit),output:2
table=1,udp,ct_state=+trk+new,actions=ct(commit),output:2";
const OPTIONS: &str = "--flows limits.flows --port 1=p1 --port 2=p2 --port 3=p3 --workers 2 --no-offload";
const SERVER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
/// A flood is sent in parts of this many frames, until it has been at its limit for one.
const PART: u32 = 300_000;
const MAX_PARTS: u32 = 40;
const QUIET_ATTEMPTS: usize = 100;

struct Flood {
    title: &'static str,
    frame: fn(u32) -> Vec<u8>,
    /// The count in `weir status` that shows the limit at work.
    proof: &'static str,
}

const FLOODS: &[Flood] = &[
    Flood {
        title: "forged SYNs",
        frame: |at| Draft::tcp(forged(at), nobody(80)).finish(),
        proof: "/connections/evicted",
    },
    Flood {
        title: "SYNs that hash to one worker",
        frame: |at| {
            let [high, low] = [at >> 16, at & 0xffff].map(|half| half as u16);
            Draft::tcp((forged(high.into()).ip(), low).into(), nobody(low ^ high)).finish()
        },
        proof: "/connections/evicted",
    },
    Flood {
        title: "forged fragments",
        frame: |at| split(&Draft::udp(forged(at), nobody(9)).payload(&[0; 8]).finish(), 8, 1).swap_remove(0),
        proof: "/drops/fragment_limit",
    },
];

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for flood in FLOODS {
        let [quiet, flooded] = attempts(rig, flood).with_context(|| format!("beside {}", flood.title))?;
        let passed = |all: &[Option<f64>]| vec![100.0 * all.iter().flatten().count() as f64 / all.len() as f64];
        let slowest = |all: &[Option<f64>]| vec![all.iter().flatten().copied().fold(0.0, f64::max)];
        let row = |what, unit, measure: &dyn Fn(&[Option<f64>]) -> Vec<f64>, target| {
            let title = format!("A bystander beside {}: {what}", flood.title);
            Figure::new(title, unit, measure(&flooded), Series::new("no flood", measure(&quiet)), target)
        };
        figures.push(row("attempts that work", "%", &passed, Target::Within { percent: 0.0, of: 100.0 }));
        figures.push(row("the slowest", "ms", &slowest, Target::None));
    }
    Ok(figures)
}

/// The milliseconds that each took if it worked, before the flood and during it.
fn attempts(rig: &Rig, flood: &Flood) -> Result<[Vec<Option<f64>>; 2]> {
    let lab = Lab::new()?;
    let (flooder, server, bystander) = (lab.host(1)?, lab.host(2)?, lab.host(3)?);
    lab.write("limits.flows", FLOWS)?;
    let (weir, socket) = (Weir::start(&lab, &rig.weir.path, OPTIONS)?, RawSocket::open(&flooder, "eth0")?);
    let target = (SERVER, 0).into();
    let (held, datagrams) =
        (Session::open(&bystander, &server, target)?, Datagrams::open(&bystander, &server, 0, target)?);
    let attempt = || {
        let began = Instant::now();
        let opens = || Session::open(&bystander, &server, target).and_then(|new| new.talk().and_then(|()| new.close()));
        let outcome = held.copy(100_000).and_then(|()| opens()).and_then(|()| datagrams.exchange(&[7; 4000]));
        outcome.ok().map(|()| began.elapsed().as_secs_f64() * 1e3)
    };
    let send = || {
        for part in 0..MAX_PARTS {
            let is_at_limit = weir.ask("status")?.pointer(flood.proof).and_then(|count| count.as_u64()) > Some(0);
            (part * PART..(part + 1) * PART).try_for_each(|at| socket.send(&(flood.frame)(at)))?;
            ensure!(!rig.interrupted(), "interrupted");
            if is_at_limit {
                return Ok(());
            }
        }
        anyhow::bail!("the flood has reached no limit")
    };
    let quiet = (0..QUIET_ATTEMPTS).map(|_| attempt()).collect();
    thread::scope(|scope| {
        let (sender, mut flooded) = (scope.spawn(send), vec![attempt()]);
        while !sender.is_finished() {
            flooded.push(attempt());
        }
        sender.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| [quiet, flooded])
    })
}

fn forged(number: u32) -> SocketAddr {
    (Ipv4Addr::from_bits(10 << 24 | number), 40_000).into()
}

/// No host has this address.
fn nobody(port: u16) -> SocketAddr {
    ([198, 18, 0, 99], port).into()
}
