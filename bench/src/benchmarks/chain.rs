//! Planned chains against the same chains with `parallel: false`.
//!
//! Both forms run in one switch and through the same functions, each for a client of its own. Their packets take turns
//! one by one, so that the state of the machine and the places of its threads are the same for both.

use std::any::Any;
use std::fmt::Write;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use weir_lab::function::{Forwarder, Function, Ids, Tcpdump};
use weir_lab::traffic::{Conversation, Datagrams};
use weir_lab::{Host, Weir};

use crate::link::Link;
use crate::report::{Figure, Series, Target, median};
use crate::rig::Rig;

const PEER: &str = "the same with `parallel: false`";
const NO_SLOWER: Target = Target::RatioBelow(1.05);
/// For how long the two forms take turns in one round.
const ROUND: Duration = Duration::from_millis(400);
const NAT_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 100);
const SIGNATURE: &str = r#"alert tcp any any -> any any (msg:"a password"; content:"password="; sid:1000001;)"#;

const READS: &str = "kind: monitor";
const DROPS: &str = "kind: firewall";
const MARKS: &str = "kind: marker";

/// A title, and for each function its profile and the microseconds for which it holds a packet.
type Delays = (&'static str, &'static [(&'static str, u64)], Target);

const DELAYS: [Delays; 8] = [
    ("Four independent functions of 200 µs", &[(READS, 200); 4], Target::RatioBelow(0.5)),
    ("Four of 5 µs", &[(READS, 5); 4], NO_SLOWER),
    ("Four of 20 µs", &[(READS, 20); 4], NO_SLOWER),
    ("Two of 15 µs", &[(READS, 15); 2], NO_SLOWER),
    ("Eight of 40 µs", &[(READS, 40); 8], NO_SLOWER),
    ("300, 5, 20 and 60 µs", &[(READS, 300), (READS, 5), (READS, 20), (READS, 60)], NO_SLOWER),
    ("Three of 100 µs that depend on each other", &[(MARKS, 100); 3], NO_SLOWER),
    (
        "A firewall, two monitors and a marker of 50 µs",
        &[(DROPS, 50), (READS, 50), (READS, 50), (MARKS, 50)],
        NO_SLOWER,
    ),
];

/// One chain in both forms. The link's own client has the planned one.
struct Forms {
    weir: Weir,
    link: Link,
    other_client: Host,
    /// Whatever keeps the functions running.
    _functions: Box<dyn Any>,
}

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (title, functions, target) in DELAYS {
        figures.push(Forms::of_delays(rig, functions)?.round_trip(rig, title, target)?);
    }
    let title = "nftables, tcpdump, weir as IDS and a NAT";
    let real = Forms::of_real_functions(rig, "")?;
    figures.push(real.round_trip(rig, title, NO_SLOWER)?);
    figures.push(real.throughput(rig, "The same: TCP throughput")?);
    drop(real);
    let eager = Forms::of_real_functions(rig, ", overhead: 0us")?;
    figures.push(eager.round_trip(rig, "The same with `overhead: 0us`", Target::None)?);
    figures.push(eager.throughput(rig, "The same: TCP throughput")?);
    Ok(figures)
}

impl Forms {
    fn of_delays(rig: &Rig, functions: &[(&str, u64)]) -> Result<Self> {
        let (link, mut running, mut keys) = (Link::new()?, Vec::new(), Vec::new());
        for (at, &(profile, delay)) in functions.iter().enumerate() {
            let forwarder = Forwarder::start(&link.lab.switch, &format!("f{at}"), Duration::from_micros(delay))?;
            keys.push(format!("{profile}, delay: {delay}us, {}", forwarder.keys()));
            running.push(forwarder);
        }
        Self::start(rig, link, &keys, "", Box::new(running))
    }

    fn of_real_functions(rig: &Rig, options: &str) -> Result<Self> {
        let link = Link::new()?;
        let switch = &link.lab.switch;
        let firewall = Function::firewall(switch, "fw", "tcp dport 23 drop")?;
        let tcpdump = Tcpdump::start(switch, "tap", "tcp[tcpflags] & tcp-syn != 0")?;
        let ids = Ids::start(switch, "ids", &rig.weir.path, SIGNATURE)?;
        let nat = Function::nat(switch, "nat", NAT_ADDRESS)?;
        let kinds = [("firewall", &firewall), ("monitor", &tcpdump), ("ids", &ids), ("nat", &nat)];
        let keys = kinds.map(|(kind, function)| format!("kind: {kind}, {}", function.keys()));
        Self::start(rig, link, &keys, options, Box::new((firewall, tcpdump, ids, nat)))
    }

    /// `keys` are each function's in the policy, and `options` further ones of the planned chain.
    fn start(rig: &Rig, link: Link, keys: &[String], options: &str, functions: Box<dyn Any>) -> Result<Self> {
        let other_client = link.lab.host(3)?;
        let mut policy = String::from("version: 1\nports: { hosts: { interface: \"p*\" } }\nfunctions:\n");
        for (at, keys) in keys.iter().enumerate() {
            writeln!(policy, "  f{at}: {{ {keys} }}")?;
        }
        let names = (0..keys.len()).map(|at| format!("f{at}")).collect::<Vec<_>>().join(", ");
        writeln!(policy, "chains:\n  planned: {{ functions: [{names}]{options} }}")?;
        writeln!(policy, "  sequential: {{ functions: [{names}], parallel: false }}\nrules:")?;
        for (client, chain) in [(&link.client, "planned"), (&other_client, "sequential")] {
            writeln!(policy, "  - {{ from: {}, chain: {chain}, action: allow }}", client.ipv4)?;
        }
        link.lab.write("weir.yaml", policy)?;
        let weir = Weir::start(&link.lab, &rig.weir.path, "weir.yaml")?;
        Ok(Self { weir, link, other_client, _functions: functions })
    }

    /// Of a datagram and its answer. One thread plays both ends.
    fn round_trip(&self, rig: &Rig, title: &str, target: Target) -> Result<Figure> {
        let server = &self.link.server;
        let open = |client| Datagrams::open(client, server, 0, (server.ipv4, 0).into());
        let connections = [open(&self.link.client)?, open(&self.other_client)?];
        let (mut random, mut medians) = (fastrand::Rng::with_seed(1), [Vec::new(), Vec::new()]);
        for _ in 0..rig.rounds {
            ensure!(!rig.interrupted(), "interrupted");
            let (began, mut trips) = (Instant::now(), [Vec::new(), Vec::new()]);
            while began.elapsed() < ROUND {
                let first = random.usize(..2);
                for form in [first, 1 - first] {
                    let sent = Instant::now();
                    connections[form].talk()?;
                    trips[form].push(sent.elapsed().as_secs_f64() * 1e6);
                }
            }
            medians.iter_mut().zip(&trips).for_each(|(medians, trips)| medians.push(median(trips)));
        }
        let [planned, sequential] = medians;
        let title = format!("{title}, {}: round trip", self.planned_form()?);
        Ok(Figure::new(title, "µs", planned, Series::new(PEER, sequential), target))
    }

    fn throughput(&self, rig: &Rig, title: &str) -> Result<Figure> {
        let [planned, sequential] =
            rig.interleave([&mut || self.link.gigabits(), &mut || self.link.gigabits_from(&self.other_client)])?;
        self.planned_form()?;
        Ok(Figure::new(title, "Gbit/s", planned, Series::new(PEER, sequential), Target::None))
    }

    /// Fails unless both chains have carried packets as planned, through every function.
    fn planned_form(&self) -> Result<String> {
        let status = self.weir.ask("status")?;
        let list = |key: &str| status[key].as_array().with_context(|| format!("weir's status has no {key}"));
        for chain in list("chains")? {
            ensure!(chain["reason"].is_null(), "a chain was put back in sequence: {}", chain["reason"]);
            ensure!(chain["packets"]["left"].as_u64() > Some(0), "a chain carried nothing: {chain}");
        }
        for function in list("functions")? {
            let works = function["state"] == "up" && function["packets"]["returned"].as_u64() > Some(0);
            ensure!(works, "a function took no part: {function}");
        }
        let planned = list("chains")?.iter().find(|chain| chain["name"] == "planned");
        Ok(format!("planned {}", planned.and_then(|chain| chain["form"].as_str()).context("the chain has no form")?))
    }
}
