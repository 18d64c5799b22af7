//! The steps of the WAN demo. They show rates and times, which depend on the machine, so no step is judged by one.
//!
//! A gateway damps a link that has just failed, so each mechanism loses another link.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use weir_lab::traffic::Conversation;
use weir_lab::wait_until;
use weir_lab::wan::trial::{BEFORE, Outage, Repair, flap, steady_rate};
use weir_lab::wan::{Link, Side, Trace, Version, client_address};

use super::sites::{AWARE, MBITS, PLAIN, PROXIED, Service, Sites, TELNET};
use crate::demo::step::{self, Check, check};

const STATUS: &str = "weir wan status";
const STEADY: Duration = Duration::from_millis(1500);
const OUTAGE: Duration = Duration::from_millis(1200);
const FLAP: Duration = Duration::from_secs(1);
/// More than the links' queues hold, and than BFD and the probes add up to.
const SOME_BYTES: u64 = 2_000_000;
/// More than is already on its way to the client at a cut.
const MANY_BYTES: u64 = 8_000_000;
/// At a link's rate, the first amount lasts until damping keeps the link out.
const FLAPPING_BYTES: [u64; 2] = [36_000_000, 14_000_000];

pub const SCENES: [Scene; 7] = [
    Scene { name: "links", title: "BFD brings the links up, and the rules hold across them", act: links },
    Scene { name: "aggregation", title: "One connection uses all three links", act: aggregation },
    Scene {
        name: "handoff",
        title: "link1 dies silently under plain TCP, and comes back",
        act: |sites| outage(sites, PLAIN, 1),
    },
    Scene {
        name: "multipath",
        title: "link2 does the same under the hosts' own MPTCP",
        act: |sites| outage(sites, AWARE, 2),
    },
    Scene { name: "proxy", title: "link3 does the same under the proxy", act: |sites| outage(sites, PROXIED, 3) },
    Scene { name: "flapping", title: "link1 flaps every second under plain TCP", act: flapping },
    Scene { name: "no-link", title: "All three links die, and come back", act: no_link },
];

type Scene = step::Scene<fn(&Sites) -> Result<Vec<Check>>>;

fn links(sites: &Sites) -> Result<Vec<Check>> {
    sites.wait_for_links("up")?;
    let session = sites.connect(PLAIN)?;
    session.talk()?;
    let (source, is_refused) = (session.source()?, sites.is_refused(TELNET));
    Ok(vec![
        check("server", source == client_address(1, Version::V4), format!("was called on port 80 from {source}"))
            .after(STATUS, sites.status()?),
        check("client", is_refused, format!("was {}refused on port 23", if is_refused { "" } else { "not " })),
    ])
}

fn aggregation(sites: &Sites) -> Result<Vec<Check>> {
    let counts = || sites.wan.links.iter().map(|link| link.bytes_to(Side::Branch)).collect::<Result<Vec<_>>>();
    let mut checks = Vec::new();
    for (service, way) in
        [(AWARE, "with MPTCP and an address for each link"), (PROXIED, "with plain TCP, through the proxy")]
    {
        let (before, download) = (counts()?, sites.download(service)?);
        let rate = steady_rate(&download, STEADY);
        let carried = || Ok(Vec::from_iter(counts()?.iter().zip(&before).map(|(now, before)| now - before)));
        let are_used = |carried: &[u64]| carried.iter().all(|&bytes| bytes > SOME_BYTES);
        wait_until("each link is used", || carried().is_ok_and(|carried: Vec<_>| are_used(&carried))).ok();
        let (bytes, carried): (_, Result<_>) = (download.finish()?, carried());
        let (carried, share) = (carried?, 100.0 * rate / f64::from(MBITS) / before.len() as f64);
        let amounts = Vec::from_iter(carried.iter().copied().map(megabytes)).join(", ");
        checks.push(check("client", bytes > SOME_BYTES, format!("read {} intact, {way}", megabytes(bytes))));
        checks.push(check(
            "links",
            are_used(&carried),
            format!("carried {amounts}: {rate:.0} Mbit/s of data, {share:.0} % of their sum"),
        ));
    }
    Ok(checks)
}

fn outage(sites: &Sites, service: Service, link: u8) -> Result<Vec<Check>> {
    let outage = Outage::stage(&sites.wan, link, sites.download(service)?, OUTAGE, |download| {
        download.wait_for_more(MANY_BYTES).context("the download has stalled")
    })?;
    let (meanwhile, back) = (outage.client.bytes(0.0..outage.restored), outage.back_in_use());
    let saw =
        format!("read {} intact, {} of it while the link was dead", megabytes(outage.bytes), megabytes(meanwhile));
    let returned =
        back.map_or("was not used again".into(), |time| format!("was back in use {time:.2} s after it returned"));
    let mut lines = Vec::from_iter(
        (1..).zip(&outage.links).map(|(number, trace)| format!("link{number}  {}", bars(trace, outage.end))),
    );
    lines.push(format!("on failure:  {}", repaired(outage.failure())));
    lines.push(format!("on recovery: {}", repaired(outage.recovery())));
    lines.extend(outage.longest_pause().map(|pause| format!("the other subflows paused for {pause:.2} s at most")));
    Ok(vec![
        check("client", meanwhile >= MANY_BYTES, saw).after("# each link's data, ten bars a second", lines.join("\n")),
        check("links", back.is_some(), format!("link{link} {returned}")),
    ])
}

fn flapping(sites: &Sites) -> Result<Vec<Check>> {
    let download = sites.download(PLAIN)?;
    let usual = steady_rate(&download, STEADY / 3);
    let (rates, cuts) = flap(sites.wan.link(1), FLAP, &download, &FLAPPING_BYTES)?;
    let (status, bytes) = (sites.status()?, download.finish()?);
    let rates = format!("{usual:.0} Mbit/s before, {:.0} through the first cuts, then {:.0}", rates[0], rates[1]);
    let saw = format!("read {} intact through {cuts} cuts: {rates}", megabytes(bytes));
    Ok(vec![check("client", bytes >= FLAPPING_BYTES.iter().sum(), saw).after(STATUS, status)])
}

fn no_link(sites: &Sites) -> Result<Vec<Check>> {
    let old = sites.connect(PLAIN)?;
    old.talk()?;
    sites.wan.links.iter().try_for_each(Link::cut)?;
    sites.wait_for_links("down")?;
    let start = Instant::now();
    let (is_refused, refusal) = (sites.is_refused(PLAIN), start.elapsed());
    sites.wan.links.iter().try_for_each(Link::restore)?;
    let is_served = wait_until("it is served", || sites.connect_once(PLAIN).is_ok()).is_ok();
    let goes_on = old.talk().is_ok();
    let refusal = format!("was refused a new connection in {:.0} ms", refusal.as_secs_f64() * 1e3);
    Ok(vec![
        check("client", is_refused, if is_refused { &refusal } else { "was not refused a new connection" }),
        check("server", is_served, format!("accepted {} once links were back", if is_served { "one" } else { "none" })),
        check("client", goes_on, format!("{} its old connection", if goes_on { "went on with" } else { "lost" })),
    ])
}

/// One for each tenth of a second, up to a link's rate.
fn bars(trace: &Trace, end: f64) -> String {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    const MOST: usize = 80;
    let starts = (0..).map(|nth| f64::from(nth) / 10.0 - BEFORE).take_while(|start| start + 0.1 < end);
    let height = |start| (trace.mbits(start..start + 0.1) / f64::from(MBITS) * 8.0).round() as usize;
    starts.take(MOST).map(|start| BARS[height(start).min(8)]).collect()
}

fn repaired(Repair { throughput, latency }: Repair) -> String {
    let time = |time: Option<f64>| time.map_or("did not settle".into(), |time| format!("was repaired in {time:.2} s"));
    format!("throughput {}, latency {}", time(throughput), time(latency))
}

fn megabytes(bytes: u64) -> String {
    format!("{:.0} MB", bytes as f64 / 1e6)
}
