//! `balance()` within `ct()`, and the `check()` within that.

use std::net::SocketAddr;
use std::time::Duration;

use weir_engine::balance::{Backend, Check, MAX_BACKENDS, Pool};

use super::error::{Fault, Parsed, quoted};
use super::needs::{Known, Need};
use super::rule::once;
use super::scan::{Item, Items, split};
use super::value;

const ARGUMENTS: [&str; 3] = ["backend", "persistent", "check"];
const CHECK_ARGUMENTS: [&str; 7] = ["tcp", "http", "port", "interval", "timeout", "rise", "fall"];
const MAX_PATH: usize = 1024;
const INTERVAL: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(1);

pub fn parse<'a>(action: Item<'a>, known: &Known) -> Parsed<'a, Pool> {
    known.require(Need::Ports, action.key)?;
    let mut pool = Pool::default();
    for item in Items::of(action.value) {
        let item = item?;
        match item.key {
            "backend" if pool.backends.len() == MAX_BACKENDS => {
                return Err(Fault::new(item.whole, format!("a pool has at most {MAX_BACKENDS} backends")));
            }
            "backend" => {
                let backend = backend(item.value, known)?;
                if pool.backends.iter().any(|earlier| earlier.address == backend.address) {
                    let fault = Fault::new(item.value, format!("{} is in the pool twice", backend.address));
                    return Err(fault.help(format!("give it a weight, as in {}*2", backend.address)));
                }
                pool.backends.push(backend);
            }
            "persistent" => pool.persistent = item.bare().map(|()| true)?,
            "check" => once(&mut pool.check, check(item)?, item)?,
            other => return Err(Fault::unknown(other, "argument", ARGUMENTS)),
        }
    }
    if pool.backends.is_empty() {
        return Err(Fault::new(action.whole, "`balance` needs a backend").help("write balance(backend=10.0.0.1:80)"));
    }
    Ok(pool)
}

/// `address:port[*weight]`, where an IPv6 address is in brackets.
fn backend<'a>(text: &'a str, known: &Known) -> Parsed<'a, Backend> {
    let (endpoint, weight) = split(text, b'*');
    let address =
        endpoint.parse::<SocketAddr>().ok().filter(|_| !endpoint.contains('%')).ok_or_else(|| {
            Fault::expected(endpoint, "an address and a port").help("write 10.0.0.1:80 or [fd00::1]:80")
        })?;
    known.require(if address.is_ipv6() { Need::Ipv6 } else { Need::Ipv4 }, endpoint)?;
    let ip = address.ip();
    if address.port() == 0 || ip.is_unspecified() || ip.is_multicast() || ip.to_canonical() != ip {
        return Err(Fault::new(endpoint, format!("no server can listen at {}", quoted(endpoint))));
    }
    Ok(Backend::new(address, weight.map_or(Ok(1), |weight| value::number(weight, 16))? as u16))
}

fn check(check: Item<'_>) -> Parsed<'_, Check> {
    let (mut path, mut port, mut interval, mut timeout, mut rise, mut fall) = (None, None, None, None, None, None);
    for item in Items::of(check.value) {
        let item = item?;
        match item.key {
            "tcp" | "http" if path.is_some() => return Err(Fault::new(item.whole, "a check is one `tcp` or `http`")),
            "tcp" => path = item.bare().map(|()| Some(None))?,
            "http" => path = Some(Some(http_path(item.value)?)),
            "port" => once(&mut port, positive(item.value, 16)? as u16, item)?,
            "interval" => once(&mut interval, seconds(item.value)?, item)?,
            "timeout" => once(&mut timeout, seconds(item.value)?, item)?,
            "rise" => once(&mut rise, positive(item.value, 8)? as u8, item)?,
            "fall" => once(&mut fall, positive(item.value, 8)? as u8, item)?,
            other => return Err(Fault::unknown(other, "argument", CHECK_ARGUMENTS)),
        }
    }
    let lacks_kind =
        || Fault::new(check.whole, "a check needs `tcp` or `http`").help("write check(tcp) or check(http=/health)");
    Ok(Check {
        path: path.ok_or_else(lacks_kind)?,
        port,
        interval: interval.unwrap_or(INTERVAL),
        timeout: timeout.unwrap_or(TIMEOUT),
        rise: rise.unwrap_or(2),
        fall: fall.unwrap_or(3),
    })
}

/// It goes into a request as it is, so it must not be able to end a line there.
fn http_path(text: &str) -> Parsed<'_, String> {
    match text {
        "" => Ok("/".into()),
        _ if text.len() > MAX_PATH => Err(Fault::new(text, format!("a path has at most {MAX_PATH} bytes"))),
        _ if text.starts_with('/') && text.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(text.into()),
        _ => Err(Fault::expected(text, "a path in ASCII that starts with `/`")),
    }
}

fn positive(text: &str, bits: u32) -> Parsed<'_, u128> {
    Some(value::number(text, bits)?).filter(|&number| number > 0).ok_or_else(|| Fault::expected(text, "1 or more"))
}

fn seconds(text: &str) -> Parsed<'_, Duration> {
    let seconds = text.parse().ok().filter(|seconds| (0.05..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| Fault::expected(text, "seconds, from 0.05 to 3600"))
}
