//! How an entry's connections ended.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_engine::{Flow, Handshake, Judgement, Origin, Phase, Traffic};
use weir_wire::Tuple;

use super::{Entry, Time};

/// The connections that have ended.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Ended {
    pub connections: u64,
    /// The server sent something.
    pub answered: u64,
    pub handshakes: u64,
    /// The kernel held it at some time.
    pub in_kernel: u64,
    pub pkts_toserver: u64,
    pub pkts_toclient: u64,
    pub bytes_toserver: u64,
    pub bytes_toclient: u64,
    /// The latest of those that got furthest.
    pub best: Specimen,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Specimen {
    pub start: Time,
    pub end: Time,
    pub state: String,
    /// Null if the client's SYN was not seen, and else whether the handshake was completed.
    pub handshake: Option<bool>,
    pub first_packet: u16,
    /// The client's, then the server's.
    pub packets: [u64; 2],
    pub bytes: [u64; 2],
}

impl Ended {
    pub fn of(flow: &Flow) -> Self {
        let (to_server, to_client) = (flow.to_server, flow.to_client);
        Self {
            connections: 1,
            answered: (to_client.packets > 0).into(),
            handshakes: (flow.handshake == Handshake::Complete).into(),
            in_kernel: flow.was_offloaded.into(),
            pkts_toserver: to_server.packets,
            pkts_toclient: to_client.packets,
            bytes_toserver: to_server.bytes,
            bytes_toclient: to_client.bytes,
            best: Specimen {
                start: Time(flow.start),
                end: Time(flow.end),
                state: flow.phase.name().into(),
                handshake: (flow.handshake != Handshake::Missed).then_some(flow.handshake == Handshake::Complete),
                first_packet: flow.first_packet,
                packets: [to_server.packets, to_client.packets],
                bytes: [to_server.bytes, to_client.bytes],
            },
        }
    }

    pub(super) fn and(self, other: Self) -> Self {
        // A scan completes a handshake with one packet from the server.
        let progress = |one: &Specimen| (one.handshake == Some(true), one.packets[1].min(4), one.end);
        let sum = |count: fn(&Self) -> u64| count(&self).saturating_add(count(&other));
        Self {
            connections: sum(|ended| ended.connections),
            answered: sum(|ended| ended.answered),
            handshakes: sum(|ended| ended.handshakes),
            in_kernel: sum(|ended| ended.in_kernel),
            pkts_toserver: sum(|ended| ended.pkts_toserver),
            pkts_toclient: sum(|ended| ended.pkts_toclient),
            bytes_toserver: sum(|ended| ended.bytes_toserver),
            bytes_toclient: sum(|ended| ended.bytes_toclient),
            best: std::cmp::max_by_key(self.best, other.best, progress),
        }
    }
}

impl Entry {
    pub fn tuple(&self) -> Tuple {
        Tuple {
            src: self.client.ip.into(),
            dst: self.server.ip.into(),
            src_port: self.client.port.or(self.icmp_type.map(u16::from)).unwrap_or(0),
            dst_port: self.server.port.unwrap_or(0),
            protocol: self.protocol,
            v6: self.client.ip.is_ipv6(),
        }
    }

    /// The connection that got furthest, as far as it is remembered. None until one has ended.
    pub fn flow(&self) -> Option<Flow> {
        let Ended { best, in_kernel, .. } = self.ended.as_ref()?;
        let [to_server, to_client] = [0, 1].map(|at| Traffic { packets: best.packets[at], bytes: best.bytes[at] });
        let phases = [Phase::Stray, Phase::Opening, Phase::Established, Phase::Closing, Phase::Closed, Phase::Reset];
        let judgement = Judgement {
            verdict: self.verdict,
            rule: self.rule.as_deref().map(Into::into),
            origin: self.file.as_deref().zip(self.line).map(|(file, line)| Origin { file: file.into(), line }),
            epoch: 0,
            reason: self.reason(),
            detector: None,
            client: self.client.whereabouts(),
            server: self.server.whereabouts(),
            vlan: self.vlan,
        };
        Some(Flow {
            id: 0,
            zone: 0,
            entrances: Default::default(),
            tuple: self.tuple(),
            translated: None,
            in_port: judgement.client.port.unwrap_or(0),
            start: best.start.0,
            end: best.end.0,
            expires: best.end.0,
            to_server,
            to_client,
            phase: phases.into_iter().find(|phase| phase.name() == best.state)?,
            handshake: best
                .handshake
                .map_or(Handshake::Missed, |is_done| if is_done { Handshake::Complete } else { Handshake::Unfinished }),
            committed: true,
            mark: 0,
            label: 0,
            first_packet: best.first_packet,
            offloaded: false,
            was_offloaded: *in_kernel > 0,
            facts: Some(Box::new(self.facts())),
            judgement: Some(Box::new(judgement)),
        })
    }
}
