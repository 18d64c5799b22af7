//! Ports that were picked for one connection will be others tomorrow, so a range stands for them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use foldhash::HashMap;
use weir_wire::numbers::ip::{TCP, UDP};

use super::services::Service;
use super::sift::Use;

/// Protocols that agree on further connections, and what those are made of.
const NEGOTIATORS: [(&str, u8); 7] =
    [("ftp", TCP), ("msrpc", TCP), ("dcerpc", TCP), ("sip", UDP), ("sip-tcp", UDP), ("sips", UDP), ("rtsp", UDP)];
/// What systems pick from, the narrowest first: IANA, Linux, Asterisk, other phones, and anything.
const USUAL: [(u16, u16); 5] = [(49152, 65535), (32768, 65535), (10000, 20000), (16384, 32767), (1024, 65535)];
/// A port with more connections is listened on.
const MAX_CONNECTIONS: u64 = 2;
/// So many ports of one server are a pool. Half as many do if they are ephemeral, and one client needs twice as many.
const POOL: usize = 6;
const EPHEMERAL: u16 = 32768;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// With their application.
    Answers(Option<&'static str>),
    Negotiated(&'static str),
    Server(IpAddr),
    Client(IpAddr),
}

pub fn widen(uses: &mut [Use]) {
    let pair = |used: &Use, protocol: u8| (used.client.min(used.server), used.client.max(used.server), protocol);
    let is_high = |used: &Use| matches!(used.seen.protocol, TCP | UDP) && !used.seen.is_well_known();
    let (mut controls, mut connections) = (HashMap::default(), HashMap::<_, u64>::default());
    for used in uses.iter() {
        let negotiator = NEGOTIATORS.iter().find(|(name, _)| [used.seen.name(), used.app].contains(&Some(name)));
        if let Some(&(name, protocol)) = negotiator.filter(|_| used.seen.is_well_known() || used.app != Some("dcerpc"))
        {
            controls.insert(pair(used, protocol), (name, used.seen));
        }
        if is_high(used) {
            *connections.entry((used.server, used.seen)).or_default() += used.count.amount.connections;
        }
    }
    let mut pools: BTreeMap<(u8, Cause), Vec<usize>> = BTreeMap::new();
    for (at, used) in uses.iter().enumerate().filter(|(_, used)| is_high(used)) {
        let cause = match controls.get(&pair(used, used.seen.protocol)) {
            _ if used.is_answer => Cause::Answers(used.app),
            Some(&(_, control)) if control == used.seen => continue,
            _ if connections[&(used.server, used.seen)] > MAX_CONNECTIONS && used.seen.first < EPHEMERAL => continue,
            Some(&(name, _)) => Cause::Negotiated(name),
            None if matches!(used.app, Some("rtp" | "rtcp")) => Cause::Negotiated("rtp"),
            None if connections[&(used.server, used.seen)] > MAX_CONNECTIONS => continue,
            None => Cause::Server(used.server),
        };
        pools.entry((used.seen.protocol, cause)).or_default().push(at);
    }
    // Servers come before clients, so what is left of theirs can still join a client's pool.
    while let Some(((protocol, cause), members)) = pools.pop_first() {
        let ports: BTreeSet<_> = members.iter().map(|&at| uses[at].seen.first).collect();
        let (first, last) = match cause {
            Cause::Server(_) if ports.len() < POOL && ports.range(EPHEMERAL..).count() < POOL / 2 => {
                members
                    .iter()
                    .for_each(|&at| pools.entry((protocol, Cause::Client(uses[at].client))).or_default().push(at));
                continue;
            }
            Cause::Client(_) if ports.len() < 2 * POOL => continue,
            _ => range(&ports),
        };
        // TFTP's data is not always recognised, and these are.
        let app = match cause {
            Cause::Answers(app @ Some("ssdp" | "mdns" | "llmnr" | "netbios")) => app,
            _ => None,
        };
        members.iter().for_each(|&at| uses[at].service = Service { protocol, first, last, app });
    }
}

/// Many ports close together are a range that somebody has set. Others are a sample of a usual one.
fn range(ports: &BTreeSet<u16>) -> (u16, u16) {
    let (low, high) = (ports.first().copied().unwrap_or(0), ports.last().copied().unwrap_or(u16::MAX));
    let unit = [100, 1000].into_iter().find(|&unit| high - low <= unit).filter(|_| ports.len() >= POOL);
    let rounded =
        unit.map(|unit| ((low - low % unit).max(1024), high.checked_next_multiple_of(unit).unwrap_or(u16::MAX)));
    rounded.or(USUAL.into_iter().find(|&(first, last)| first <= low && high <= last)).unwrap_or((low, high))
}
