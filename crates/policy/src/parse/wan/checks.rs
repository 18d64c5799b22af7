//! `bfd`, `probe` and `damping`: how a link is watched. Each value that a link does not give is the section's.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use humantime::format_duration;
use weir_openflow::{Fault, Parsed, quoted};

use super::at_most;
use super::nets::{VERSIONS, foreign, version};
use crate::parse::node::{Fields, number};
use crate::parse::{Node, time};
use crate::{Check, Damping, LinkEnds, MAX_PROBE_TARGETS, Method, Wan};

const BFD_KEYS: &[&str] = &["interval", "misses"];
const PROBE_KEYS: &[&str] = &["to", "interval", "misses"];
const DAMPING_KEYS: &[&str] = &["least", "most"];
const INTERVALS: RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_secs(60);
const WAITS: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_secs(3600);
const BFD_INTERVAL: Duration = Duration::from_millis(100);
const PROBE_INTERVAL: Duration = Duration::from_millis(200);
const MISSES: u8 = 3;
const DAMPING: Damping = Damping { least: Duration::from_millis(100), most: Duration::from_secs(60) };

/// What `bfd` or `probe` says.
#[derive(Clone, Copy, Default)]
struct Terms<'a> {
    /// None if the key is left out.
    is_on: Option<bool>,
    interval: Option<Duration>,
    misses: Option<u8>,
    targets: &'a [Node<'a>],
}

/// The section's keys.
#[derive(Default)]
pub struct Defaults<'a> {
    bfd: Terms<'a>,
    probe: Terms<'a>,
    damping: Option<Damping>,
}

impl<'a> Defaults<'a> {
    pub fn read(fields: Fields<'a>, wan: &Wan) -> Parsed<'a, Self> {
        let (bfd, probe) = terms(fields)?;
        // Perhaps no link takes them.
        probe.targets.iter().try_for_each(|node| foreign(node.text()?, wan).map(drop))?;
        Ok(Self { bfd, probe, damping: fields.read("damping", |node| damping(node, DAMPING))? })
    }

    pub fn damping(&self, link: Fields<'a>) -> Parsed<'a, Damping> {
        let inherited = self.damping.unwrap_or(DAMPING);
        Ok(link.read("damping", |node| damping(node, inherited))?.unwrap_or(inherited))
    }

    pub fn check(&self, name: &str, link: Fields<'a>, ends: &[Option<LinkEnds>; 2], wan: &Wan) -> Parsed<'a, Check> {
        let (bfd, probe) = terms(link)?;
        if let (Some(true), Some(entry)) = (bfd.is_on, link.entry("probe")) {
            return Err(entry.key.fault("a link has `bfd` or `probe`, not both"));
        }
        let choice = |bfd: Terms, probe: Terms| match (bfd.is_on, probe.is_on) {
            (Some(true), Some(_)) | (None, None) => None,
            (is_on, _) => Some(is_on == Some(true)),
        };
        let is_bfd = choice(bfd, probe).or(choice(self.bfd, self.probe)).unwrap_or(link.get("tunnel").is_some());
        let (own, inherited, interval, method) = match is_bfd {
            true => (bfd, self.bfd, BFD_INTERVAL, Method::Bfd),
            false => (probe, self.probe, PROBE_INTERVAL, Method::Probe(self.targets(name, probe, ends, wan)?)),
        };
        let interval = own.interval.or(inherited.interval).unwrap_or(interval);
        Ok(Check { method, interval, misses: own.misses.or(inherited.misses).unwrap_or(MISSES) })
    }

    /// Of the section's targets, a link takes those of its own versions of IP.
    fn targets(&self, name: &str, own: Terms<'a>, ends: &[Option<LinkEnds>; 2], wan: &Wan) -> Parsed<'a, Vec<IpAddr>> {
        let is_inherited = own.targets.is_empty();
        let (mut targets, mut unfit) = (Vec::new(), None);
        for node in if is_inherited { self.probe.targets } else { own.targets } {
            let target = foreign(node.text()?, wan)?;
            match ends[version(target)] {
                _ if targets.contains(&target) => return Err(node.fault(format!("{target} is given twice"))),
                Some(ends) if ends.address == target => {
                    return Err(node.fault(format!("{target} is the address of {} itself", quoted(name))));
                }
                Some(_) => targets.push(target),
                None => {
                    let lacking = VERSIONS[version(target)];
                    unfit = Some(node.fault(format!("{} has no {lacking} address to probe from", quoted(name))));
                }
            }
        }
        match unfit {
            Some(fault) if !is_inherited || targets.is_empty() => Err(fault),
            _ if targets.is_empty() => Ok(ends.iter().flatten().map(|ends| ends.gateway).collect()),
            _ => Ok(targets),
        }
    }
}

/// Those of `bfd` and of `probe`.
fn terms<'a>(fields: Fields<'a>) -> Parsed<'a, (Terms<'a>, Terms<'a>)> {
    Ok((fields.read("bfd", bfd)?.unwrap_or_default(), fields.read("probe", probe)?.unwrap_or_default()))
}

fn bfd<'a>(node: &'a Node<'a>) -> Parsed<'a, Terms<'a>> {
    match word(node) {
        Some(is_on) => Ok(Terms { is_on: Some(is_on), ..Terms::default() }),
        None if node.is_map() => timing(node.fields("`bfd`", BFD_KEYS)?),
        None => Ok(Terms { is_on: Some(true), interval: Some(length(node, INTERVALS)?), ..Terms::default() }),
    }
}

fn probe<'a>(node: &'a Node<'a>) -> Parsed<'a, Terms<'a>> {
    let (on, targets) =
        (Terms { is_on: Some(true), ..Terms::default() }, |it| at_most(MAX_PROBE_TARGETS, "targets", it));
    match word(node) {
        Some(true) => Ok(on),
        Some(false) => {
            Err(node.fault("a link that has no BFD is always probed").help("write `bfd: true` in its place"))
        }
        None if node.is_map() => {
            let fields = node.fields("`probe`", PROBE_KEYS)?;
            Ok(Terms { targets: fields.read("to", targets)?.unwrap_or_default(), ..timing(fields)? })
        }
        None => Ok(Terms { targets: targets(node)?, ..on }),
    }
}

fn timing<'a>(fields: Fields<'a>) -> Parsed<'a, Terms<'a>> {
    Ok(Terms {
        is_on: Some(true),
        interval: fields.read("interval", |node| length(node, INTERVALS))?,
        misses: fields.read("misses", |node| Ok(number(node.text()?, "a number of misses", 1..=255)? as u8))?,
        targets: &[],
    })
}

/// A bound that is left out gives way to the one that is written.
fn damping<'a>(node: &'a Node<'a>, inherited: Damping) -> Parsed<'a, Damping> {
    let none = Damping { least: Duration::ZERO, most: Duration::ZERO };
    let fields = match word(node) {
        Some(true) => return Ok(if inherited == none { DAMPING } else { inherited }),
        Some(false) => return Ok(none),
        None if node.is_map() => node.fields("`damping`", DAMPING_KEYS)?,
        None => return Err(node.expected("`false`, or a map such as { least: 100ms, most: 60s }")),
    };
    let [least, most] = ["least", "most"].map(|key| fields.read(key, |node| length(node, WAITS)));
    match (least?, most?) {
        (Some(least), Some(most)) if least > most => Err(fields.require("most")?.fault("`most` is less than `least`")),
        (Some(least), most) => Ok(Damping { least, most: most.unwrap_or(inherited.most.max(least)) }),
        (None, Some(most)) => Ok(Damping { least: inherited.least.min(most), most }),
        (None, None) => Ok(inherited),
    }
}

/// True or false, but not as a digit, which is a time that lacks its unit.
fn word<'a>(node: &'a Node<'a>) -> Option<bool> {
    node.switch().ok().filter(|_| !matches!(node.text(), Ok("0" | "1")))
}

/// It needs a unit, since `bfd: 50` is hardly meant as seconds.
fn length<'a>(node: &'a Node<'a>, within: RangeInclusive<Duration>) -> Parsed<'a, Duration> {
    let text = node.text()?;
    let length = match text {
        "0" | "0s" | "0ms" => Some(Duration::ZERO),
        _ if text.parse::<f64>().is_ok() => return Err(Fault::expected(text, "a time with its unit, such as 100ms")),
        _ => time::duration(text).ok(),
    };
    let [least, most] = [within.start(), within.end()].map(|&bound| format_duration(bound));
    length
        .filter(|length| within.contains(length))
        .ok_or_else(|| node.expected(&format!("a time from {least} to {most}")))
}
