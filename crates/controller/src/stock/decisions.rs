//! The latest verdicts, for `weir why` and the event log.

use std::collections::BTreeMap;
use std::net::IpAddr;

use weir_engine::{Rate, Tokens};
use weir_wire::mac;

use super::key::Key;
use super::shares::Shares;
use super::verdict::Verdict;
use crate::events::{Place, Refusal};
use crate::{Context, Jack, Order};

const MAX_DECISIONS: usize = 8_192;
const EVENTS: Rate = Rate { per_second: 20, burst: 200 };

#[derive(Clone, Debug, PartialEq)]
pub struct Decided {
    /// In nanoseconds since 1970.
    pub time: u64,
    /// Where the packet came in, or for a connection that was cut, where its client is.
    pub at: Jack,
    pub key: Key,
    pub src_ip: IpAddr,
    /// 0 for a protocol without ports.
    pub src_port: u16,
    pub dest_ip: IpAddr,
    pub dest_port: u16,
    pub protocol: u8,
    pub vlan: u16,
    /// `allow`, `deny`, `reject` or `would_drop`.
    pub verdict: &'static str,
    pub reason: Option<&'static str>,
    pub rule: Option<String>,
    /// It had been allowed.
    pub cut: bool,
}

#[derive(Default)]
pub struct Decisions {
    recent: Shares<Decided>,
    serial: u64,
    tokens: Tokens,
    pub allowed: u64,
    pub cut: u64,
    /// By reason.
    pub drops: BTreeMap<&'static str, u64>,
    pub unreported: u64,
}

impl Decisions {
    pub fn add(&mut self, at: Jack, key: &Key, verdict: Verdict, cut: bool, context: &mut Context) {
        let (tuple, rule) = (key.tuple, verdict.rule.and_then(|at| context.fabric.policy.rules.get(at)));
        let [src_port, dest_port] = if tuple.has_ports() { [tuple.src_port, tuple.dst_port] } else { [0; 2] };
        let decided = Decided {
            time: context.now,
            at,
            key: *key,
            src_ip: tuple.src_ip(),
            src_port,
            dest_ip: tuple.dst_ip(),
            dest_port,
            protocol: tuple.protocol,
            vlan: key.vlan(),
            verdict: verdict.name(),
            reason: verdict.reason,
            rule: rule.map(|rule| rule.name.to_string()),
            cut,
        };
        match verdict.reason {
            _ if verdict.passes() => self.allowed += 1,
            _ if cut => self.cut += 1,
            reason => *self.drops.entry(reason.unwrap_or_default()).or_default() += 1,
        }
        if verdict.reason.is_some() {
            self.report(&decided, context);
        }
        self.serial += 1;
        self.recent.insert((key.places(context.fabric)[0].unwrap_or(at), key.macs[0]), self.serial, decided);
        self.recent.trim(MAX_DECISIONS);
    }

    /// The oldest comes first.
    pub fn recent(&self) -> impl Iterator<Item = &Decided> {
        BTreeMap::from_iter(self.recent.iter()).into_values()
    }

    fn report(&mut self, decided: &Decided, context: &mut Context) {
        if !self.tokens.take(EVENTS, context.now) {
            return self.unreported += 1;
        }
        let &Decided { at, key, src_ip, src_port, dest_ip, dest_port, protocol, vlan, verdict, reason, cut, .. } =
            decided;
        let (at, src_mac, rule) = (Place::of(context.fabric, at), mac::text(key.macs[0]), decided.rule.as_deref());
        let event =
            Refusal { at, src_mac, src_ip, src_port, dest_ip, dest_port, protocol, vlan, verdict, reason, rule, cut };
        context.orders.push(Order::report(&event));
    }
}
