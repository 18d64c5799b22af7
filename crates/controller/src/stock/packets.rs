//! What becomes of a packet that a stock switch has no flow for.

use weir_engine::{Rate, Reason, port};
use weir_facts::End;
use weir_openflow::flow::WireAction;
use weir_policy::Action;
use weir_wire::fragment::Fragment;
use weir_wire::numbers::tcp::{ACK, FIN, RST, SYN};
use weir_wire::numbers::{icmp, ip};
use weir_wire::{Field, Headers, Meta};

use super::fragments::{Datagram, first_headers};
use super::key::Key;
use super::plan::Plan;
use super::verdict::Verdict;
use super::{Stock, is_reactive};
use crate::plain::{output, packet_out, packet_out_by};
use crate::{Context, Kind, Order, Packet, Wait};

/// Of resets and ICMP errors.
const ANSWERS: Rate = Rate { per_second: 1000, burst: 1000 };
/// An Ethernet header with one tag.
const MAX_LINK_BYTES: u16 = 18;
/// Of one connection, between the routers on its way, that are tried for an ICMP error.
const MAX_LEGS: usize = 8;

/// For an ICMP error, the packet that it quotes, if that was from its receiver.
fn cause_of(packet: &Packet) -> Option<Key> {
    let (quote, sent) = packet.view(&Meta::default()).quote().zip(Key::of(packet.headers))?;
    (quote.tuple.src == sent.tuple.dst).then(|| sent.with(quote.tuple))
}

fn flags(headers: &Headers) -> u8 {
    headers.key.get(Field::TcpFlags) as u8 & (SYN | ACK | FIN | RST)
}

impl Stock {
    /// Whether the server of a known connection sends it. That is no flood, however many connections a server has.
    pub(super) fn is_reply(&self, packet: &Packet, now: u64) -> bool {
        let sent = Key::of(packet.headers).filter(|_| packet.headers.layout.flaw.is_none());
        sent.is_some_and(|sent| flags(packet.headers) != SYN && self.networks.has_tuple(&sent.reversed(), now))
    }

    /// For a reply. One with other MAC addresses or in another VLAN would get flows of its own, as often as it likes.
    pub(super) fn has_network(&self, packet: &Packet, now: u64) -> bool {
        Key::of(packet.headers).is_some_and(|sent| self.networks.get(&sent.reversed(), now).is_some())
    }

    /// Whether it is an ICMP error about a known connection.
    pub(super) fn is_related(&self, packet: &Packet, now: u64) -> bool {
        cause_of(packet)
            .is_some_and(|cause| [cause, cause.reversed()].iter().any(|key| self.networks.has_tuple(key, now)))
    }

    /// Whether it is an ICMP error for an end of a known connection. At another MAC address, such as a virtual router's,
    /// that end must be allowed the connection too.
    fn may_be_told(&mut self, packet: &Packet, context: &Context) -> bool {
        let Some(cause) = cause_of(packet) else { return false };
        let receiver = packet.headers.key.mac(Field::EthDst);
        [(cause, 0), (cause.reversed(), 1)].iter().any(|&(ref quoted, end)| {
            let known = || self.networks.akin(quoted, context.now);
            known().any(|key| key.macs[end] == receiver)
                || known().take(MAX_LEGS).any(|mut key| {
                    key.macs[end] = receiver;
                    self.planner.plan(context.fabric, &key).is_some_and(|plan| plan.verdict.passes())
                })
        })
    }

    /// Whether it passes.
    pub(super) fn hear(&mut self, packet: &Packet, context: &mut Context) -> bool {
        let (switch, meta) = (packet.from.switch, Meta::default());
        let Some(sent) = Key::of(packet.headers) else { return false };
        if !sent.is_multicast() && !is_reactive(context.fabric, switch) {
            return false;
        }
        let outcome = match (Fragment::of(&packet.view(&meta)), packet.headers.layout.flaw) {
            _ if packet.headers.layout.network > MAX_LINK_BYTES => Err(Reason::WrongVlan),
            (Some(fragment), _) => self.hear_fragment(packet, &sent, &fragment, context),
            (None, Some(flaw)) => Err(flaw.into()),
            (None, None) => Ok(self.judge(packet, packet.headers, context)),
        };
        match outcome {
            Err(reason) => self.decisions.add(packet.from, &sent, Verdict::dropped(reason.name()), false, context),
            Ok(None) => {}
            Ok(Some(Passage { actions, after })) => {
                let out = packet_out_by(port::CONTROLLER, actions, packet.frame.into());
                context.orders.push(Order::SendAfter(Wait::Switches(after), switch, out));
                return true;
            }
        }
        false
    }

    fn hear_fragment(
        &mut self,
        packet: &Packet,
        sent: &Key,
        fragment: &Fragment,
        context: &mut Context,
    ) -> Result<Option<Passage>, Reason> {
        let datagram = Datagram::of(packet.from.switch, sent, fragment);
        if fragment.offset > 0 {
            let actions = self.fragments.actions(&datagram, fragment, context.now).ok_or(Reason::FragmentInvalid)?;
            return Ok(Some(Passage { actions, after: Vec::new() }));
        }
        self.fragments.revoke(&datagram);
        let headers = first_headers(&packet.view(&Meta::default()), fragment).ok_or(Reason::FragmentInvalid)?;
        let Some(Passage { actions, .. }) = self.judge(packet, &headers, context) else { return Ok(None) };
        let holder = (sent.places(context.fabric)[0].unwrap_or(packet.from), sent.macs[0]);
        self.fragments.permit(datagram, holder, &headers, actions.clone(), context.now);
        // It waits for no flows, or the others would overtake it.
        Ok(Some(Passage { actions, after: Vec::new() }))
    }

    /// `headers` are those of its whole datagram.
    fn judge(&mut self, packet: &Packet, headers: &Headers, context: &mut Context) -> Option<Passage> {
        let (sent, now) = (Key::of(headers)?, context.now);
        let is_opening = sent.tuple.protocol == ip::TCP && flags(headers) == SYN;
        if is_opening {
            // The ports of a connection that sleeps are being used again.
            for old in [sent, sent.reversed()] {
                if self.networks.get(&old, now).is_some_and(|network| !network.is_awake) {
                    self.networks.forget(&old, context);
                }
            }
        }
        let ends = [(sent, End::Client), (sent.reversed(), End::Server)];
        let known = ends.into_iter().find(|(key, _)| self.networks.get(key, now).is_some());
        // Behind a router, or with a virtual one, a connection has other MAC addresses on the way back.
        let akin = || ends.into_iter().find(|(key, _)| !is_opening && self.networks.has_tuple(key, now));
        let (key, sender, plan) = match known.or_else(akin) {
            Some((key, sender)) => (key, sender, self.planner.plan(context.fabric, &key)),
            None if !is_trackable(&sent) => return self.judge_stray(packet, &sent, context),
            None if sent.tuple.protocol == ip::TCP && !is_opening => {
                self.pick_up(packet, &sent, flags(headers), context)?
            }
            None => (sent, End::Client, self.planner.plan(context.fabric, &sent)),
        };
        let Some(plan) = plan else {
            self.decisions.add(packet.from, &key, Verdict::dropped(Reason::NoNeighbour.name()), false, context);
            return None;
        };
        if known.is_none() || !plan.verdict.passes() {
            self.decisions.add(packet.from, &key, plan.verdict, known.is_some(), context);
            // What has lapsed, or is now refused, is gone.
            [key, key.reversed()].iter().for_each(|old| drop(self.networks.forget(old, context)));
        }
        if !plan.verdict.passes() {
            if plan.verdict.action == Action::Reject {
                self.answer(packet, context);
            }
            return None;
        }
        if packet.headers.layout.flaw.is_none() {
            self.networks.hear(&key, sender, now);
        }
        self.networks.realise(&key, &plan, self.planner.era, context);
        if sender == End::Server {
            self.networks.mark_answered(&key);
        }
        // A multicast would wait for every switch. One that lacks its flow shows the packet again.
        let switches = plan.steps.iter().map(|step| step.switch).filter(|_| !key.is_multicast());
        let mut after = Vec::from_iter(switches.filter(|&switch| context.fabric.is_connected(switch)));
        after.sort_unstable();
        after.dedup();
        Some(Passage { actions: plan.actions_at(packet.from.switch, sender)?, after })
    }

    /// For a segment whose handshake was not seen. Either end may have sent it.
    fn pick_up(
        &mut self,
        packet: &Packet,
        sent: &Key,
        flags: u8,
        context: &mut Context,
    ) -> Option<(Key, End, Option<Plan>)> {
        let fabric = &*context.fabric;
        // A weir switch at the other edge has seen the handshake, or will drop what has none.
        let is_tracked = sent.places(fabric).into_iter().flatten().any(|at| fabric.kind(at.switch) == Some(Kind::Weir));
        let mut allowed_by = None;
        for (key, sender) in [(*sent, End::Client), (sent.reversed(), End::Server)] {
            let Some(plan) = self.planner.plan(fabric, &key) else { continue };
            let Some(rule) = plan.verdict.allowing_rule(&fabric.policy) else { continue };
            if flags & !FIN == ACK && (is_tracked || rule.midstream || rule.one_way && sender == End::Client) {
                return Some((key, sender, Some(plan)));
            }
            allowed_by = allowed_by.or(plan.verdict.allowed_by);
        }
        let verdict = Verdict { rule: allowed_by, ..Verdict::refusal(&fabric.policy, Reason::NoHandshake.name()) };
        match self.planner.plan(fabric, sent) {
            Some(plan) if verdict.passes() && plan.verdict.passes() => {
                return Some((*sent, End::Client, Some(Plan { verdict, ..plan })));
            }
            Some(plan) if allowed_by.is_none() => return Some((*sent, End::Client, Some(plan))),
            None => return Some((*sent, End::Client, None)),
            Some(_) => {}
        }
        self.decisions.add(packet.from, sent, Verdict { action: Action::Deny, ..verdict }, false, context);
        // It may have slept through a change of masters, and would hang. One that an engine knew goes on when that is back.
        if flags & !FIN == ACK && !self.had_engines.contains(&packet.from.switch) {
            self.answer(packet, context);
        }
        None
    }

    /// For a packet that can have no flows of its own. An ICMP error passes if it is about an allowed connection.
    fn judge_stray(&mut self, packet: &Packet, sent: &Key, context: &mut Context) -> Option<Passage> {
        let is_related = self.may_be_told(packet, context);
        let reason = if sent.tuple.is_icmp() { Reason::Unrelated } else { Reason::Untrackable };
        let verdict = if is_related { Verdict::PASS } else { Verdict::refusal(&context.fabric.policy, reason.name()) };
        if !is_related {
            self.decisions.add(packet.from, sent, verdict, false, context);
        }
        (verdict.passes() && !sent.is_multicast())
            .then(|| Passage { actions: vec![output(port::TABLE)], after: Vec::new() })
    }

    /// With a reset, or an ICMP error.
    fn answer(&mut self, packet: &Packet, context: &mut Context) {
        let link = packet.frame.get(..usize::from(packet.headers.layout.network).saturating_sub(2));
        if packet.headers.layout.flaw.is_none()
            && let Some(answer) = weir_engine::refusal(&packet.view(&Meta::default()), link.unwrap_or_default())
            && self.answers.take(ANSWERS, context.now)
        {
            context.send(packet.from.switch, packet_out(port::CONTROLLER, port::TABLE, answer));
        }
    }
}

/// How a packet goes on, once those switches have its connection's flows.
struct Passage {
    actions: Vec<WireAction>,
    after: Vec<crate::Dpid>,
}

/// Whether it can begin a connection. To a switch every fragment has the ports 0, so a flow for those would pass them all.
fn is_trackable(Key { tuple, .. }: &Key) -> bool {
    if tuple.is_icmp() {
        return icmp::queries(tuple.v6).iter().any(|&(query, _)| u16::from(query) == tuple.src_port);
    }
    !tuple.has_ports() || (tuple.src_port, tuple.dst_port) != (0, 0)
}
