//! What each of two policies says of the connections that a running switch has open or remembers.

use std::collections::HashMap;

use anyhow::Result;
use weir_engine::{Outcome, Reason};
use weir_facts::{App, End, Facts};
use weir_policy::{Action, Decision, Policy, PortId, Traffic};
use weir_wire::numbers::ether;

use super::impact::{Case, Impact, Source, Tally, server_name};
use super::report::{Kind, Ruling};
use crate::control::Instance;
use crate::history::{Covers, Entry, Recollection};
use crate::output::counted;

pub fn impact(policies: [&Policy; 2], instance: &Instance) -> Result<Impact> {
    let Recollection { open, open_left_out, entries, .. } = instance.get("/v1/history", ())?;
    // An entry counts its open connections too, of which the switch now knows more.
    let mut still_open = HashMap::<_, u64>::new();
    open.iter().for_each(|entry| *still_open.entry(entry.key()).or_default() += entry.connections);
    let ended = |entry: &Entry| entry.connections.max(1).saturating_sub(*still_open.get(&entry.key()).unwrap_or(&0));
    let counts = open.iter().map(|entry| (entry, entry.connections, entry.connections));
    let counts = counts.chain(entries.iter().map(|entry| (entry, ended(entry), 0)));

    let deciders = policies.map(Policy::decider);
    let ruling = |side: usize, traffic: &Traffic| in_own_mode(policies[side], deciders[side](traffic));
    let (mut compared, mut doubtful, mut cases) = (0, 0, Vec::new());
    for (entry, connections, open) in counts.filter(|&(entry, connections, _)| connections > 0 && was_ruled(entry)) {
        compared += connections;
        let traffic = as_seen(policies, entry);
        let [old, new] = [0, 1].map(|side| ruling(side, &traffic[side]));
        if new.passes() && traffic[1].facts.app.is_none() {
            let facts = Facts { app: Some(App::Unknown), ..traffic[1].facts.clone() };
            let is_doubtful = !ruling(1, &Traffic { facts, ..traffic[1].clone() }).passes();
            doubtful += if is_doubtful { connections } else { 0 };
        }
        if old.verdict != new.verdict {
            let (from, to) = (Some(entry.client.ip), Some(entry.server.ip));
            let service = weir_policy::service_name(traffic[1].protocol, traffic[1].port);
            let tally =
                Tally { connections, open: Some(open), packet: None, server_name: server_name(&traffic[1].facts) };
            cases.push((Case { kind: Kind::of(&old, &new), from, to, service, old, new }, tally));
        }
    }

    let count = |number: u64| counted(number as usize, "connection");
    let notes = [
        (doubtful > 0)
            .then(|| format!("{} counted as passing only because the application is not known", count(doubtful))),
        (policies[0].resolvers != policies[1].resolvers)
            .then(|| "the switch knows only the DNS names from the resolvers that it trusts now".into()),
        (open_left_out > 0).then(|| format!("{} counted by the history, though still open", count(open_left_out))),
    ];
    Ok(Impact::new(Source::Running, compared, cases.into_iter(), notes.into_iter().flatten().collect()))
}

/// The rules decided it, and not a fault in its packets.
fn was_ruled(entry: &Entry) -> bool {
    entry.covers == Covers::Pair
        && matches!(entry.eth_type, ether::IPV4 | ether::IPV6)
        && matches!(entry.reason(), None | Some(Reason::Rule | Reason::NoRule | Reason::Spoofed))
}

/// A port that only one policy knows by its name may have another name in the other.
fn as_seen(policies: [&Policy; 2], entry: &Entry) -> [Traffic; 2] {
    let by_name = policies.map(|policy| entry.traffic(policy));
    [0, 1].map(|side| {
        let mut traffic = by_name[side].clone();
        let ends =
            [(End::Client, &entry.client, &mut traffic.client), (End::Server, &entry.server, &mut traffic.server)];
        for (end, peer, party) in ends {
            if party.port == PortId::UNKNOWN && peer.port_name.is_some() {
                party.port = policies[side].counterpart(policies[1 - side], by_name[1 - side].party(end).port);
            }
        }
        traffic
    })
}

fn in_own_mode(policy: &Policy, decision: Decision) -> Ruling {
    let ruling = Ruling::new(policy, decision);
    let is_spared = policy.audit && decision.action != Action::Allow;
    if is_spared { Ruling { verdict: Outcome::WouldDrop.name(), ..ruling } } else { ruling }
}
