//! What the switch says without being asked: packet-ins, removed flows and alerts.

use weir_engine::{Alert, PacketIn};

use super::edit::Gone;
use super::peer::Peer;
use super::{Agent, Audience, Device};
use crate::flow::WireMatch;
use crate::message::numbers::{NO_BUFFER, cause, packet_in_format, topic};
use crate::message::{self, Body, Extension, FlowRemoved, Message, PacketIn2, Particulars, Real};

/// Leaves room in a message for all that comes with a packet.
const MAX_PACKET_BYTES: usize = 63_000;
const MAX_TEXT_BYTES: usize = 512;

fn wants_packet_ins(peer: &Peer, reason: u8) -> bool {
    peer.wants(|config| config.packet_in, reason)
}

fn beginning(packet: &[u8], length: usize) -> Vec<u8> {
    packet[..packet.len().min(length)].to_vec()
}

impl Agent {
    /// The frame is one packet, as it would be on a wire.
    pub fn packet_in(&mut self, packet: &PacketIn) {
        let reason = cause::of(packet.cause);
        let body = |peer: &Peer| {
            let (table, cookie, length) = (packet.table, packet.cookie, packet.frame.len());
            let frame = beginning(&packet.frame, MAX_PACKET_BYTES);
            let matches = WireMatch::of_context(packet.meta.in_port, &packet.context);
            if peer.packet_in_format == packet_in_format::STANDARD {
                let (buffer, total_len) = (NO_BUFFER, u16::try_from(length).unwrap_or(u16::MAX));
                return Body::PacketIn(message::PacketIn { buffer, total_len, reason, table, cookie, matches, frame });
            }
            let (total_len, userdata) = ((length > frame.len()).then_some(length as u32), packet.userdata.to_vec());
            let cookie = Some(cookie).filter(|&cookie| cookie != u64::MAX);
            Extension::PacketIn2(PacketIn2 { frame, total_len, table, cookie, reason, matches, userdata }).into()
        };
        let peers = self.peers.iter_mut().filter(|peer| peer.controller_id == packet.controller_id);
        peers.filter(|peer| wants_packet_ins(peer, reason)).for_each(|peer| peer.offer(body));
    }

    pub fn alert(&mut self, alert: &Alert) {
        let dpid = self.settings.dpid;
        for peer in self.peers.iter_mut().filter(|peer| peer.subscribes_to(topic::ALERTS)) {
            peer.offer(|peer| Extension::Alert(describe(alert, dpid, peer.subscription.max_len.into())).into());
        }
    }

    /// The pipeline without these flows must be the last that the device was given.
    pub(super) fn report_gone(&mut self, now: u64, device: &mut dyn Device) {
        let wants = |peer: &Peer, reason| peer.wants(|config| config.flow_removed, reason);
        let mut gone = std::mem::take(&mut self.gone);
        gone.retain(|gone| self.peers.iter().any(|peer| wants(peer, gone.reason)));
        if gone.is_empty() {
            return;
        }
        self.settle(device);
        let counters = device.rule_counters(&gone.iter().map(|gone| gone.number).collect::<Vec<_>>());
        for (Gone { rule, reason, .. }, traffic) in gone.into_iter().zip(counters) {
            let removed = FlowRemoved {
                cookie: rule.cookie,
                priority: rule.priority,
                reason,
                table: rule.table,
                age: self.age(rule.life.since, now),
                idle_timeout: rule.life.idle_timeout,
                hard_timeout: rule.life.hard_timeout,
                traffic,
                matches: WireMatch::raise(&rule),
            };
            let message = Message::new(0, Body::FlowRemoved(removed));
            self.peers.iter_mut().filter(|peer| wants(peer, reason)).for_each(|peer| peer.report(&message));
        }
    }

    pub(super) fn review_audience(&mut self, device: &mut dyn Device) {
        let any_wants = |reason| self.peers.iter().any(|peer| wants_packet_ins(peer, reason));
        let invalid_ttl = any_wants(cause::INVALID_TTL);
        let audience = Audience {
            packet_ins: invalid_ttl || any_wants(cause::NO_MATCH) || any_wants(cause::ACTION),
            invalid_ttl,
            alerts: self.peers.iter().any(|peer| peer.subscribes_to(topic::ALERTS)),
        };
        if std::mem::replace(&mut self.audience, audience) != audience {
            device.set_audience(audience);
        }
    }
}

fn describe(alert: &Alert, dpid: u64, max_len: usize) -> message::Alert {
    let text = |text: &str| Some(text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned());
    let (signature, tuple) = (&alert.signature, alert.tuple.as_ref());
    let ports = tuple.filter(|tuple| tuple.has_ports() || tuple.is_icmp());
    let packet = alert.packet.as_deref().filter(|_| max_len > 0);
    message::Alert {
        dpid,
        time: alert.time,
        cookie: alert.cookie,
        value: Real(alert.value),
        count: alert.count,
        in_port: alert.in_port,
        gid: signature.gid,
        signature_id: signature.id,
        severity: signature.severity,
        flags: if alert.blocked { message::Alert::BLOCKED } else { 0 },
        about: Particulars {
            detector: text(alert.detector),
            cluster: alert.cluster,
            signature: text(&signature.name),
            category: text(&signature.category),
            source: tuple.map(|tuple| tuple.src_ip()),
            destination: tuple.map(|tuple| tuple.dst_ip()),
            protocol: tuple.map(|tuple| tuple.protocol),
            source_port: ports.map(|tuple| tuple.src_port),
            destination_port: ports.map(|tuple| tuple.dst_port),
            flow_id: alert.flow_id,
            packet_len: packet.map(|packet| packet.len() as u32),
            packet: packet.map(|packet| beginning(packet, max_len.min(MAX_PACKET_BYTES))),
            ..Particulars::default()
        },
    }
}
