//! Finding links, and losing them.
//!
//! Every port that has no hosts sends a [probe](probe) each second. Two free ports become a link once each has heard the
//! other. A link ends with either port, or after some rounds in which a port's probes have been lost.
//!
//! A lost probe may be the fault of a control connection and not of the link, so two things keep a good link up. A round
//! ends only when its switch has answered a request that was sent behind the probes. And a port whose probe was lost also
//! sends an echo, which the far switch returns by its tables alone. An echo keeps a link, but never makes one.

mod probe;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use weir_engine::{SECOND, port};
use weir_openflow::flow::WireAction;
use weir_openflow::message::{Reply, Request};
use weir_protocols::lldp;

use self::probe::{ECHO, NEIGHBOUR, Probe, Prober};
use crate::complaints::Complaints;
use crate::events::{Place, TopologyChange};
use crate::kept::Kept;
use crate::plain::{self, OWN_MAC, apply, eth_dst, eth_src, eth_type, in_port, output};
use crate::tables::{ENTRY, band};
use crate::{Context, Dpid, Event, Fabric, Heard, Jack, Order, Packet, Page, Part, Program, Records, Wait};

const RECORD: &str = "links";
const ROUND: u64 = SECOND;
const MAX_LOST_ROUNDS: u8 = 3;
/// For how long a probe can make a link.
const FRESH_FOR: u64 = SECOND;
/// How long one direction waits for the other.
const HALF_LINK_LIFETIME: u64 = 3 * SECOND;

#[derive(Default)]
pub struct Discovery {
    prober: Prober,
    rounds: BTreeMap<Dpid, Round>,
    /// For the ends of links.
    health: BTreeMap<Jack, Health>,
    /// For other ports: where their last probe has arrived, and when.
    half_links: BTreeMap<Jack, (Jack, u64)>,
    complaints: Complaints,
    /// The revisions of the policy and the switches that the links have been checked against.
    checked: Option<(u64, u64)>,
    is_unsaved: bool,
    pages: BTreeMap<Dpid, Kept<Vec<u32>>>,
}

struct Round {
    ends: u64,
    is_answered: bool,
}

#[derive(Default)]
struct Health {
    /// Rounds that have begun since anything came through.
    unanswered: u8,
    /// The last probe has not reached the far end, so far.
    is_unheard: bool,
    /// It has reached another port, so an echo would not come from the far end either.
    is_astray: bool,
}

impl Part for Discovery {
    fn handle(&mut self, event: &Event, context: &mut Context) -> Heard {
        let mut heard = Heard::PassOn;
        match *event {
            Event::Elected(records) => restore(records, context.fabric),
            Event::Joined(switch, _) => {
                self.rounds.insert(switch, Round { ends: context.now + ROUND, is_answered: true });
                self.drop_impossible_links(context);
                for port in probed_ports(context.fabric, switch) {
                    self.health.remove(&Jack { switch, port });
                    self.probe_once_programmed(Jack { switch, port }, context);
                }
            }
            Event::Left(switch) => drop(self.rounds.remove(&switch)),
            Event::PortChanged(jack) => {
                self.half_links.remove(&jack);
                if !can_link(context.fabric, jack) {
                    self.unlink(jack, "port", context);
                } else if !context.fabric.links.contains_key(&jack) {
                    self.probe_once_programmed(jack, context);
                }
            }
            Event::Reply(switch, Reply::GroupFeatures(_)) => {
                self.rounds.entry(switch).and_modify(|round| round.is_answered = true);
            }
            Event::Packet(packet) if probe::is_probe(packet.frame) => {
                // One from a host comes again, from the table of sources.
                if packet.table == ENTRY
                    && let Err(reason) = self.hear(&packet, context)
                {
                    self.complaints.add("probe_rejected", packet.from, reason, None, context);
                }
                heard = Heard::Taken;
            }
            Event::Tick => self.tick(context),
            _ => {}
        }
        heard
    }

    fn prepare(&mut self, context: &mut Context) {
        let revisions = Some((context.fabric.revisions.policy, context.fabric.revisions.switches));
        if std::mem::replace(&mut self.checked, revisions) != revisions {
            self.drop_impossible_links(context);
            self.pages.retain(|switch, _| context.fabric.switches.contains_key(switch));
        }
        if std::mem::take(&mut self.is_unsaved) {
            let links: Vec<_> = context.fabric.links.iter().filter(|(one, other)| one < other).collect();
            context.orders.push(Order::Store(RECORD.into(), serde_json::to_vec(&links).ok()));
        }
    }

    fn write(&mut self, fabric: &Fabric, switch: Dpid, program: &mut Program) {
        let (kept, ports) = (self.pages.entry(switch).or_default(), ports_without_hosts(fabric, switch).collect());
        program.add_draft(("discovery", 0), kept.renew(ports, |ports| Ok(page_for(ports))));
    }
}

impl Discovery {
    /// How many probes have been rejected in this term, by reason.
    pub fn rejected(&self) -> &BTreeMap<&'static str, u64> {
        &self.complaints.counts
    }

    fn tick(&mut self, context: &mut Context) {
        let now = context.now;
        self.prober.expire(now);
        self.half_links.retain(|_, (_, when)| now <= *when + HALF_LINK_LIFETIME);
        self.complaints.tick(context);
        let over = self.rounds.iter().filter(|(_, round)| round.is_answered && round.ends <= now);
        for switch in over.map(|(&switch, _)| switch).collect::<Vec<_>>() {
            for port in probed_ports(context.fabric, switch) {
                self.begin_round(Jack { switch, port }, context);
            }
            context.send(switch, Request::GroupFeatures);
            self.rounds.insert(switch, Round { ends: now + ROUND, is_answered: false });
        }
    }

    fn begin_round(&mut self, jack: Jack, context: &mut Context) {
        if context.fabric.links.contains_key(&jack) {
            let health = self.health.entry(jack).or_default();
            let wants_echo = std::mem::replace(&mut health.is_unheard, true) && !health.is_astray;
            health.unanswered += 1;
            if health.unanswered > MAX_LOST_ROUNDS {
                self.unlink(jack, "silence", context);
            } else if wants_echo {
                self.probe(jack, true, context);
            }
        }
        self.probe(jack, false, context);
    }

    fn probe(&mut self, jack: Jack, is_echo: bool, context: &mut Context) {
        if let Some(frame) = self.prober.issue(jack, is_echo, context.now) {
            context.send(jack.switch, plain::packet_out(port::CONTROLLER, jack.port, frame));
        }
    }

    /// A new port has no flow yet for the answer.
    fn probe_once_programmed(&mut self, jack: Jack, context: &mut Context) {
        if let Some(frame) = self.prober.issue(jack, false, context.now) {
            let out = plain::packet_out(port::CONTROLLER, jack.port, frame);
            context.orders.push(Order::SendAfter(Wait::Programs, jack.switch, out));
        }
    }

    fn hear(&mut self, packet: &Packet, context: &mut Context) -> Result<(), &'static str> {
        let at = packet.from;
        // Before the probe is redeemed, so that a host with a copy cannot spend it.
        if context.fabric.port(at).is_none_or(|port| port.entry.is_some()) {
            return Err("host_port");
        }
        let Probe { from, is_echo, sent } = self.prober.redeem(packet.frame, context.now)?;
        match context.fabric.links.get(&from) {
            Some(_) if is_echo && at == from => self.health.entry(from).or_default().unanswered = 0,
            Some(&far) if at == far => drop(self.health.remove(&from)),
            Some(_) => {
                self.health.entry(from).or_default().is_astray = true;
                return Err("elsewhere");
            }
            None if is_echo => {}
            None if sent + FRESH_FOR < context.now => return Err("stale"),
            None if at.switch == from.switch => return Err("same_switch"),
            None if context.fabric.links.contains_key(&at) => return Err("elsewhere"),
            None => self.hear_half(from, at, context),
        }
        Ok(())
    }

    fn hear_half(&mut self, from: Jack, at: Jack, context: &mut Context) {
        if !can_link(context.fabric, from) || !can_link(context.fabric, at) {
            return;
        }
        let before = self.half_links.insert(from, (at, context.now));
        if self.half_links.get(&at).is_some_and(|&(far, _)| far == from) {
            for (one, other) in [(from, at), (at, from)] {
                self.half_links.remove(&one);
                context.fabric.links.insert(one, other);
            }
            self.changed("link_up", [from, at], None, context);
        } else if before.is_none() {
            self.probe(at, false, context);
        }
    }

    fn drop_impossible_links(&mut self, context: &mut Context) {
        let impossible = context.fabric.links.keys().filter(|&&jack| !can_link(context.fabric, jack));
        for jack in impossible.copied().collect::<Vec<_>>() {
            self.unlink(jack, "port", context);
        }
    }

    fn unlink(&mut self, jack: Jack, reason: &'static str, context: &mut Context) {
        let Some(far) = context.fabric.links.remove(&jack) else { return };
        context.fabric.links.remove(&far);
        self.health.remove(&jack);
        self.health.remove(&far);
        self.changed("link_down", [jack, far], Some(reason), context);
    }

    fn changed(
        &mut self,
        change: &'static str,
        mut ends: [Jack; 2],
        reason: Option<&'static str>,
        context: &mut Context,
    ) {
        ends.sort();
        let ends = Some(ends.map(|jack| Place::of(context.fabric, jack)));
        context.orders.push(Order::report(&TopologyChange { change, ends, reason, ..Default::default() }));
        context.fabric.revisions.links += 1;
        self.is_unsaved = true;
    }
}

fn restore(records: &Records, fabric: &mut Fabric) {
    for (one, other) in records.get::<Vec<(Jack, Jack)>>(RECORD).unwrap_or_default() {
        let is_free = |jack| can_link(fabric, jack) && !fabric.links.contains_key(&jack);
        if one.switch != other.switch && is_free(one) && is_free(other) {
            fabric.links.extend([(one, other), (other, one)]);
            fabric.revisions.links += 1;
        }
    }
}

fn can_link(fabric: &Fabric, jack: Jack) -> bool {
    fabric.port(jack).is_some_and(|port| port.is_up && port.entry.is_none()) && jack.port < port::MAX
}

fn ports_without_hosts(fabric: &Fabric, switch: Dpid) -> impl Iterator<Item = u32> {
    let ports = fabric.switches.get(&switch).into_iter().flat_map(|switch| switch.ports.range(..port::MAX));
    ports.filter(|(_, port)| port.entry.is_none()).map(|(&number, _)| number)
}

fn probed_ports(fabric: &Fabric, switch: Dpid) -> Vec<u32> {
    ports_without_hosts(fabric, switch).filter(|&port| can_link(fabric, Jack { switch, port })).collect()
}

fn page_for(ports: &[u32]) -> Page {
    let flows = ports.iter().flat_map(|&port| {
        let (from, kind) = (in_port(port), eth_type(lldp::ETHER_TYPE));
        let back = [WireAction::SetField(eth_dst(NEIGHBOUR)), output(port::IN_PORT)];
        let (probes, up) = ([from.clone(), eth_dst(NEIGHBOUR), kind.clone()], [output(port::CONTROLLER)]);
        [
            plain::flow(ENTRY, band::DISCOVERY, probes, [apply(up)]),
            plain::flow(ENTRY, band::DISCOVERY, [from, eth_dst(ECHO), eth_src(OWN_MAC), kind], [apply(back)]),
        ]
    });
    Page::new(flows.collect(), Vec::new())
}
