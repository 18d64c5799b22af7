//! Times, rates, sizes and shares, each with its unit.

use weir_openflow::Parsed;

use crate::parse::Node;

type Units = &'static [(&'static str, f64)];

const TIMES: Units =
    &[("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("μs", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 60e9), ("h", HOUR)];
const RATES: Units = &[("", 1.0), ("k", 1e3), ("m", 1e6), ("g", 1e9)];
const SIZES: Units = &[("k", KB), ("m", KB * KB), ("g", KB * KB * KB), ("t", KB * KB * KB * KB)];
const HOUR: f64 = 3600e9;
const KB: f64 = 1024.0;

/// `suffixes` may stand behind any unit. Case does not matter.
fn measure(node: &Node, units: Units, suffixes: &[&str]) -> Option<f64> {
    let text = node.text().ok()?.to_ascii_lowercase();
    let (number, unit) =
        text.split_at(text.find(|next: char| !next.is_ascii_digit() && next != '.').unwrap_or(text.len()));
    let unit = suffixes.iter().find_map(|suffix| unit.strip_suffix(suffix)).unwrap_or(unit).trim_start();
    let number: f64 = number.parse().ok()?;
    units.iter().find(|(name, _)| *name == unit).map(|(_, scale)| number * scale).or((text == "0").then_some(0.0))
}

/// In nanoseconds. Only 0 may go without a unit, since `delay: 10` is hardly meant as seconds.
pub fn time_or_zero<'a>(node: &'a Node<'a>) -> Parsed<'a, u64> {
    match measure(node, TIMES, &[]) {
        Some(time @ ..=HOUR) => Ok(time.round() as u64),
        Some(_) => Err(node.expected("at most 1h")),
        None => Err(node.expected("a time with its unit, such as 10us, 2.5ms or 5s")),
    }
}

pub fn time<'a>(node: &'a Node<'a>) -> Parsed<'a, u64> {
    Some(time_or_zero(node)?).filter(|&time| time > 0).ok_or_else(|| node.expected("a time of at least 1ns"))
}

/// In packets a second.
pub fn packet_rate<'a>(node: &'a Node<'a>) -> Parsed<'a, f64> {
    let rate = measure(node, RATES, &["pps"]).filter(|rate| (1.0..=1e10).contains(rate));
    rate.ok_or_else(|| node.expected("packets a second from 1pps to 10Gpps, such as 500kpps"))
}

/// In bytes. A kilobyte has 1,024.
pub fn size<'a>(node: &'a Node<'a>) -> Parsed<'a, u64> {
    let size = measure(node, SIZES, &["ib", "b"]).filter(|&size| size <= KB.powi(5));
    size.map(|size| size.round() as u64).ok_or_else(|| node.expected("a size up to 1024TB, such as 512MB or 16GB"))
}

pub fn cores<'a>(node: &'a Node<'a>) -> Parsed<'a, f64> {
    let cores = measure(node, &[("", 1.0)], &[]).filter(|&cores| cores <= 65_536.0);
    cores.ok_or_else(|| node.expected("a number of cores up to 65536, such as 2 or 0.5"))
}

/// From 0 to 1.
pub fn share<'a>(node: &'a Node<'a>) -> Parsed<'a, f64> {
    let percent = measure(node, &[("%", 1.0)], &[]).filter(|&percent| percent <= 100.0);
    percent.map(|percent| percent / 100.0).ok_or_else(|| node.expected("a share from 0% to 100%"))
}
