//! Events as lines of JSON. Names that Suricata has mean the same here, and all others are under `weir`.

mod community_id;
mod drop;
pub(super) mod shape;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Number;
use weir_engine::{
    Alert, Bulletin, Decision, Ending, Event, Exchange, Flow, Health, Limit, Phase, Reason, SECOND, Sentence,
};
use weir_facts::App;
use weir_wire::Tuple;
use weir_wire::numbers::{ether, ip};

use self::community_id::community_id;
use self::drop::Dropped;
use self::shape::*;
use super::queue::Loss;
use crate::known::Known;

/// As pcap numbers links.
const ETHERNET: u16 = 1;

/// Every `event_type`.
pub const TYPES: &[&str] = &[
    "alert",
    "drop",
    "flow",
    "dns",
    "http",
    "tls",
    "quarantine",
    "limit",
    "health",
    "wan",
    "lost",
    // A controller's.
    "switch",
    "topology",
    "cluster",
    "mastership",
    "portal",
    "fabric_quarantine",
    "refusal",
    "missing_queue",
    "guard",
];

/// One of [`TYPES`].
pub fn event_type(event: &Event) -> &'static str {
    match event {
        Event::Alert(_) => "alert",
        Event::Flow(..) => "flow",
        Event::Exchange(exchange) => exchange.transaction.event_type(),
        Event::Quarantine(_) => "quarantine",
        Event::Limit(_) => "limit",
        Event::Health(_) => "health",
        Event::Decision(_) => "drop",
        Event::Bulletin(bulletin) => bulletin.event_type,
    }
}

/// Of decisions, only the refusals of rules with verdicts are.
pub fn is_logged(event: &Event) -> bool {
    if let Event::Decision(decision) = event { decision.is_refusal && decision.scope.packets() > 0 } else { true }
}

pub fn write_event(event: &Event, out: &mut Vec<u8>) {
    match event {
        Event::Alert(alert) => alert_line(alert),
        Event::Flow(flow, ending) => flow_line(flow, *ending),
        Event::Exchange(exchange) => exchange_line(exchange),
        Event::Quarantine(sentence) => quarantine_line(sentence),
        Event::Limit(limit) => limit_line(limit),
        Event::Health(health) => health_line(health),
        Event::Decision(decision) => drop_line(decision),
        Event::Bulletin(bulletin) => bulletin_line(bulletin),
    }
    .write(out);
}

pub fn write_loss(loss: Loss, now: SystemTime, out: &mut Vec<u8>) {
    Line::new(Time(now), "lost", None, Body::Lost { weir: loss }).write(out);
}

fn alert_line(alert: &Alert) -> Line<'_> {
    let (signature, mut metadata) = (&alert.signature, BTreeMap::<_, Vec<_>>::new());
    signature.metadata.iter().for_each(|(key, value)| metadata.entry(key.as_str()).or_default().push(value.as_str()));
    let parties = alert.tuple.zip(signature.target_is_source).map(|(tuple, is_reversed)| {
        let Ends { src_ip, src_port, dest_ip, dest_port, .. } =
            Ends::of(&if is_reversed { tuple.reversed() } else { tuple });
        Parties { source: Party { ip: src_ip, port: src_port }, target: Party { ip: dest_ip, port: dest_port } }
    });
    let saved =
        |frame| SavedPacket { packet: BASE64_STANDARD.encode(frame), packet_info: PacketInfo { linktype: ETHERNET } };
    let body = Body::Alert {
        app_proto: alert.app.map(App::name),
        alert: Signature {
            action: if alert.blocked { "blocked" } else { "allowed" },
            gid: signature.gid,
            signature_id: signature.id,
            rev: signature.revision,
            signature: &signature.name,
            category: &signature.category,
            severity: signature.severity,
            metadata,
            references: &signature.references,
            parties,
        },
        packet: alert.packet.as_deref().filter(|_| alert.logs_packet).map(saved),
        weir: Detection {
            detector: alert.detector,
            cookie: alert.cookie,
            cluster: alert.cluster,
            in_port: alert.in_port,
            value: measurement(alert.value),
            count: alert.count,
            switch: alert.switch.as_deref(),
            // A switch does not tell its controller where a rule was written.
            file: alert.switch.is_none().then_some(&alert.origin.file),
            line: alert.switch.is_none().then_some(alert.origin.line),
            signature_file: signature.origin.as_ref().map(|origin| &*origin.file),
            signature_line: signature.origin.as_ref().map(|origin| origin.line),
        },
    };
    Line {
        flow_id: alert.flow_id,
        pcap_cnt: Some(alert.packet_number).filter(|&number| number > 0),
        ..Line::new(alert.time.into(), "alert", alert.tuple.as_ref(), body)
    }
}

fn flow_line(flow: &Flow, ending: Ending) -> Line<'_> {
    let body = Body::Flow {
        app_proto: flow.facts.as_ref().and_then(|facts| facts.app).unwrap_or(App::Unknown).name(),
        flow: Counters {
            start: flow.start.into(),
            end: flow.end.into(),
            pkts_toserver: flow.to_server.packets,
            pkts_toclient: flow.to_client.packets,
            bytes_toserver: flow.to_server.bytes,
            bytes_toclient: flow.to_client.bytes,
            age: flow.end.saturating_sub(flow.start) / SECOND,
            state: match flow.phase {
                Phase::Stray | Phase::Opening => "new",
                Phase::Established | Phase::Closing => "established",
                Phase::Closed | Phase::Reset => "closed",
            },
            reason: match ending {
                Ending::Timeout => "timeout",
                Ending::Replaced => "tcp_reuse",
                Ending::Evicted | Ending::Forced => "forced",
                Ending::Shutdown => "shutdown",
            },
        },
        weir: Tracking {
            in_port: flow.in_port,
            zone: flow.zone,
            mark: flow.mark,
            committed: flow.committed,
            phase: flow.phase.name(),
            first_packet: flow.first_packet,
            nat: flow.translated.as_ref().map(Ends::of),
            rule: flow.judgement.as_ref().and_then(|judgement| judgement.rule.as_deref()),
            verdict: flow.judgement.as_ref().map(|judgement| judgement.verdict.name()),
            known: Known::of(flow.facts.as_deref()),
        },
    };
    Line { flow_id: Some(flow.id), ..Line::new(flow.end.into(), "flow", Some(&flow.tuple), body) }
}

fn drop_line(decision: &Decision) -> Line<'_> {
    let app_proto = decision.facts.as_ref().and_then(|facts| facts.app).map(App::name);
    let body = Body::Drop { app_proto, weir: Box::new(Dropped::of(decision)) };
    let mut line = Line::new(decision.time.into(), "drop", decision.tuple.as_ref(), body);
    if let (Some(ends), ether::ARP) = (&mut line.ends, decision.eth_type) {
        (ends.proto, line.community_id) = ("ARP".into(), None);
    }
    let pcap_cnt = Some(decision.packet_number).filter(|&number| number > 0);
    Line { flow_id: decision.connection.map(|(id, _)| id), pcap_cnt, ..line }
}

fn exchange_line(Exchange { time, packet_number, flow_id, tuple, transaction }: &Exchange) -> Line<'_> {
    Line {
        flow_id: Some(*flow_id),
        pcap_cnt: Some(*packet_number).filter(|&number| number > 0),
        ..Line::new((*time).into(), transaction.event_type(), Some(tuple), Body::Exchange(transaction))
    }
}

fn quarantine_line(sentence: &Sentence) -> Line<'_> {
    let &Sentence { address, in_port, start, end, ref detector, ref origin, ref signature, .. } = sentence;
    let weir = Conviction { until: end.into(), in_port, detector, signature, file: &origin.file, line: origin.line };
    Line::new(start.into(), "quarantine", None, Body::Quarantine { src_ip: address, weir })
}

fn limit_line(&Limit { time, in_port, source, limit }: &Limit) -> Line<'static> {
    let reason = if source.is_some() { Reason::SourceQuota } else { Reason::TableFull }.name();
    Line::new(time.into(), "limit", None, Body::Limit { src_ip: source, weir: Refusal { reason, limit, in_port } })
}

fn health_line(Health { time, backend, failure }: &Health) -> Line<'_> {
    let weir = Finding { health: if failure.is_some() { "down" } else { "up" }, failure: failure.as_deref() };
    Line::new((*time).into(), "health", None, Body::Health { dest_ip: backend.ip(), dest_port: backend.port(), weir })
}

fn bulletin_line(Bulletin { time, event_type, details, .. }: &Bulletin) -> Line<'_> {
    Line::new((*time).into(), event_type, None, Body::Bulletin { weir: serde_json::from_str(details).ok() })
}

/// Rounded to three places, and a whole number without a point.
fn measurement(value: f64) -> Option<Number> {
    let rounded = (value * 1000.0).round() / 1000.0;
    if rounded as u64 as f64 == rounded { Some((rounded as u64).into()) } else { Number::from_f64(rounded) }
}

impl<'a> Line<'a> {
    fn new(timestamp: Time, event_type: &'static str, tuple: Option<&Tuple>, body: Body<'a>) -> Self {
        let (community_id, ends) = (tuple.map(community_id), tuple.map(Ends::of));
        Self { timestamp, flow_id: None, community_id, pcap_cnt: None, event_type, ends, body }
    }

    fn write(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, self).expect("every key is a string, and memory takes every write");
        out.push(b'\n');
    }
}

impl Ends {
    fn of(tuple: &Tuple) -> Self {
        let (ports, icmp) = (tuple.has_ports(), tuple.is_icmp());
        Self {
            src_ip: tuple.src_ip(),
            src_port: ports.then_some(tuple.src_port),
            dest_ip: tuple.dst_ip(),
            dest_port: ports.then_some(tuple.dst_port),
            proto: protocol_name(tuple.protocol),
            icmp_type: icmp.then_some(tuple.src_port),
            icmp_code: icmp.then_some(tuple.dst_port),
        }
    }
}

/// An IP protocol as Suricata spells it.
pub fn protocol_name(protocol: u8) -> Cow<'static, str> {
    match protocol {
        ip::TCP => "TCP".into(),
        ip::UDP => "UDP".into(),
        ip::SCTP => "SCTP".into(),
        ip::ICMP => "ICMP".into(),
        ip::ICMPV6 => "IPv6-ICMP".into(),
        2 => "IGMP".into(),
        47 => "GRE".into(),
        50 => "ESP".into(),
        other => format!("{other:03}").into(),
    }
}
