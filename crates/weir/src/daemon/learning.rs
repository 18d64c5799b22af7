//! Learns a policy from the history and the open connections.

use anyhow::Result;
use weir_engine::{Flow, Outcome, Reason, SECOND};
use weir_facts::Facts;
use weir_policy::MANAGEMENT;
use weir_policy::learn::{Amount, Count, Learner, Watched};
use weir_wire::numbers::{ip, tcp};

use super::Daemon;
use crate::control::LearnedPolicy;
use crate::history::{Covers, Entry};

impl Daemon {
    /// `since` is in seconds before now.
    pub fn learn(&self, since: Option<u64>) -> Result<LearnedPolicy> {
        let (file, now) = (self.policy(), self.datapath.now());
        let start = since.map_or(0, |seconds| now.saturating_sub(seconds.saturating_mul(SECOND)));
        // The section `host` is kept, and with it its rule.
        let has_host = file.as_ref().is_some_and(|file| file.policy.host().is_some());
        let needs_rule = |rule: Option<&str>| !has_host || rule != Some(MANAGEMENT);
        // Under audit a later verdict takes the place of `spoofed`, and a forger must not earn rules for its victim.
        let guard = file.as_ref().map(|file| &file.policy).filter(|policy| policy.asks_about_ports());
        let guard = guard.map(|policy| (policy, policy.spoofing()));
        let is_forged =
            |entry: &Entry| guard.as_ref().is_some_and(|(policy, it)| it.holds(&entry.traffic(policy), false));

        let mut learner = Learner::default();
        for flows in self.host_connections() {
            let is_wanted = |flow: &Flow| {
                (flow.end >= start || flow.offloaded)
                    && needs_rule(flow.judgement.as_ref().and_then(|it| it.rule.as_deref()))
            };
            let book = self.events.history.book();
            for mut flow in flows.into_iter().filter(is_wanted) {
                if guard.is_some() && is_forged(&book.entry_for(&flow)) {
                    learner.denied(flow.to_server.packets);
                    continue;
                }
                let names = || self.identities().names(flow.tuple.src, Some(flow.in_port), flow.tuple.dst, now);
                flow.facts = flow.facts.or_else(|| Some(Box::new(Facts { names: names(), ..Facts::default() })));
                learner.connection(&flow);
            }
        }
        for entry in self.history().entries().filter(|it| it.last.0 >= start && needs_rule(it.rule.as_deref())) {
            if entry.covers == Covers::Pair && entry.protocol != 0 && is_forged(entry) {
                learner.denied(entry.packets.saturating_add(entry.ended.as_ref().map_or(0, |it| it.pkts_toserver)));
            } else {
                recall(entry, &mut learner);
            }
        }
        Ok(learner.finish(Watched::Switch(file.as_ref().map(|file| &*file.text)))?.into())
    }
}

fn recall(entry: &Entry, learner: &mut Learner) {
    let count = |connections, packets| Count {
        amount: Amount { connections, packets },
        first: entry.first.0,
        last: entry.last.0,
    };
    if let Some((flow, ended)) = entry.flow().zip(entry.ended.as_ref()) {
        learner.connections(&flow, count(ended.connections, ended.pkts_toserver.saturating_add(ended.pkts_toclient)));
    }
    let is_segment =
        entry.covers == Covers::Pair && entry.protocol == ip::TCP && entry.tcp_flags & (tcp::SYN | tcp::RST) == 0;
    match (entry.verdict, entry.reason()) {
        _ if entry.packets == 0 => {}
        (Outcome::WouldDrop, Some(Reason::NotIp)) => learner.frames(entry.eth_type, entry.packets),
        (Outcome::WouldDrop, Some(reason @ (Reason::NoRule | Reason::NoHandshake | Reason::OneWay))) if is_segment => {
            learner.segments(&entry.tuple(), reason == Reason::OneWay, &entry.facts(), count(1, entry.packets));
        }
        (_, Some(Reason::NoRule | Reason::Rule | Reason::NoHandshake | Reason::NotIp | Reason::Spoofed)) => {
            learner.denied(entry.packets);
        }
        (_, Some(reason)) => learner.invalid(reason.name(), entry.packets),
        (_, None) => {}
    }
}
