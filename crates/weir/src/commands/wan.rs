//! `weir wan`: the links of a running gateway.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use weir_openflow::printable;

use crate::control::{Instance, ProxyStatus, UplinkState, UplinkStatus, WanStatus};
use crate::output::{clock, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    request: Option<Request>,
    #[command(flatten)]
    instance: Instance,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Request {
    /// Show each link's state, delay, jitter and loss, and the proxy's counts. This is the default
    Status,
}

pub fn run(Args { request: None | Some(Request::Status), instance, json }: Args) -> Result<ExitCode> {
    let status: WanStatus = instance.get("/v1/wan", ())?;
    crate::output::report(json, &status, |out| {
        summarise(out, &status)?;
        let titles = ["LINK", "STATE", "FOR", "FAILURES", "DELAY", "JITTER", "LOSS", "CHECK"];
        table(out, titles, 2..7, status.links.iter().map(health))?;
        let titles =
            ["LINK", "KIND", "INTERFACE", "PORT", "MTU", "WEIGHT", "RX BYTES", "TX BYTES", "REFUSED", "NEXT HOP"];
        table(out, titles, 3..9, status.links.iter().map(carriage))?;
        let leases = Vec::from_iter(status.links.iter().filter_map(lease));
        if leases.is_empty() {
            return Ok(());
        }
        table(out, ["LINK", "LEASE", "GATEWAY", "SERVER", "LEFT"], 4..5, leases.into_iter())
    })
}

/// The lines that `weir status` has too.
pub fn summarise(out: &mut dyn Write, WanStatus { links, proxy }: &WanStatus) -> io::Result<()> {
    let (up, others): (Vec<_>, Vec<_>) = links.iter().partition(|link| link.state == UplinkState::Up);
    let others: String =
        others.iter().map(|link| format!(", {} {}", printable(&link.name), link.state.name())).collect();
    writeln!(out, "wan links    {} of {} up{others}", up.len(), links.len())?;
    let Some(ProxyStatus { open, called, answered, refused, failed, fallen_back, rx_bytes, tx_bytes }) = proxy else {
        return Ok(());
    };
    write!(
        out,
        "wan proxy    {open} open, {called} called, {answered} answered, {refused} refused, {failed} failed, "
    )?;
    writeln!(out, "{fallen_back} fallen back; {rx_bytes} bytes received, {tx_bytes} sent")
}

fn health(link: &UplinkStatus) -> [String; 8] {
    let state = match (&link.cause, link.wait) {
        (Some(cause), _) => format!("{}: {cause}", link.state.name()),
        (None, Some(wait)) => format!("{}: {wait:.1}s left", link.state.name()),
        (None, None) => link.state.name().into(),
    };
    let check = match &link.bfd {
        Some(bfd) if bfd.state == "up" => {
            format!("bfd up, every {:.0}ms, down after {:.0}ms", bfd.interval * 1e3, bfd.detection * 1e3)
        }
        Some(bfd) => format!("bfd {}", bfd.state),
        None => link.check.clone(),
    };
    let [delay, jitter] =
        [link.delay, link.jitter].map(|time| time.map_or("-".into(), |it| format!("{:.2}ms", it * 1e3)));
    let loss = link.loss.map_or("-".into(), |share| format!("{:.1}%", share * 100.0));
    [printable(&link.name), state, clock(link.age as u64), link.failures.to_string(), delay, jitter, loss, check]
}

fn lease(link: &UplinkStatus) -> Option<[String; 5]> {
    let lease = link.lease.as_ref()?;
    let [address, gateway, server] = [lease.address, lease.gateway, lease.server].map(|address| address.to_string());
    Some([
        printable(&link.name),
        address,
        gateway,
        server,
        lease.left.map_or("for ever".into(), |left| clock(left as u64)),
    ])
}

fn carriage(link: &UplinkStatus) -> [String; 10] {
    let refused = link.refused_bfd + link.refused_dhcp + link.forged;
    let numbers = [link.port.into(), link.mtu.into(), link.weight.into(), link.rx_bytes, link.tx_bytes, refused];
    let [a, b, c, d, e, f] = numbers.map(|number: u64| number.to_string());
    let hops = link.next_hops.iter().map(|hop| match &hop.mac {
        Some(mac) => format!("{} at {mac}", hop.address),
        None => format!("{} unresolved", hop.address),
    });
    let hops = Vec::from_iter(hops).join(", ");
    [printable(&link.name), link.kind.clone(), printable(&link.interface), a, b, c, d, e, f, hops]
}
