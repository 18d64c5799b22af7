//! Keeps a connection in step with the [tier](crate::tier) that holds it.

use weir_wire::numbers::{icmp, ip};

use super::entry::Standing;
use super::{Connection, Connections, Side};
use crate::Traffic;
use crate::tier::{Envelope, News, Progress, Sighting, Tier};

pub struct Holding {
    pub place: u32,
    /// The connection as it was when its routes were made.
    standing: Standing,
    /// The part of its traffic that the tier has counted.
    counted: [Traffic; 2],
}

#[derive(Default)]
pub struct Lending {
    pub tier: Option<Box<dyn Tier>>,
    pub is_blind: bool,
    /// The held connections that this batch has visited.
    visited: Vec<u32>,
    pub news: Vec<News>,
}

impl Connection {
    /// Whether its ordinary packets can no longer change its state.
    pub(crate) fn is_settled(&self) -> bool {
        let tuple = self.original();
        match tuple.protocol {
            _ if !self.is_live() || self.follows_acknowledgements() || self.is_under_study() => false,
            ip::TCP => self.tcp.is_steady(),
            ip::UDP => true,
            _ => tuple.is_icmp() && tuple.src_port == u16::from(icmp::queries(tuple.v6)[0].0),
        }
    }
}

impl Connections {
    pub fn sight(&mut self, slot: u32, side: Side, envelope: Envelope, weight: Traffic) {
        let connection = &self.slots[slot as usize];
        if connection.is_settled() {
            let mut total = connection.traffic(Side::First);
            total += connection.traffic(Side::Second);
            self.lending.news.push(News::Sighted(Sighting {
                connection: slot,
                side,
                envelope,
                weight,
                place: connection.holding().map(|holding| holding.place),
                total,
                started: connection.started,
                tuple: connection.original(),
                first_packet: connection.first_packet,
            }));
        }
    }

    pub fn hold(&mut self, slot: u32, place: u32) {
        let connection = &mut self.slots[slot as usize];
        if self.lending.is_blind {
            connection.lose_sight();
            connection.retime();
            self.expiry.schedule(slot, connection.expires());
        }
        connection.set_holding(Some(Holding { place, standing: connection.standing(), counted: Default::default() }));
    }

    pub fn is_held_in(&self, slot: u32, place: u32) -> bool {
        self.get(slot).holding().is_some_and(|holding| holding.place == place)
    }

    /// To be called before a packet is judged.
    #[inline(always)]
    pub(super) fn consult_tier(&mut self, slot: u32) {
        if self.get(slot).is_held() {
            self.catch_up(slot);
            self.lending.visited.push(slot);
        }
    }

    /// Takes in what the tier has seen of a connection, if one holds it.
    #[inline(never)]
    pub fn catch_up(&mut self, slot: u32) {
        let connection = &mut self.slots[slot as usize];
        let (Some(tier), Some(holding)) = (&self.lending.tier, connection.holding_mut()) else { return };
        let Progress { traffic, windows, last_seen } = tier.progress(holding.place);
        let before = std::mem::replace(&mut holding.counted, traffic);
        for ((own, now), before) in connection.traffic.iter_mut().zip(traffic).zip(before) {
            *own += now - before;
        }
        if !self.lending.is_blind {
            connection.tcp.widen(windows);
        }
        connection.last_seen = connection.last_seen.max(last_seen);
    }

    /// Tells the tier what this batch has done to its connections.
    #[inline]
    pub fn share_visits(&mut self) {
        let Lending { tier: Some(tier), visited, news, .. } = &mut self.lending else { return };
        visited.dedup();
        for connection in visited.drain(..).map(|slot| &self.slots[slot as usize]) {
            let Some(&Holding { place, standing, counted }) = connection.holding() else { continue };
            if connection.standing() == standing {
                let traffic = [0, 1].map(|side| connection.traffic[side] - counted[side]);
                tier.share(
                    place,
                    &Progress { traffic, windows: connection.tcp.windows(), last_seen: connection.last_seen },
                );
                news.push(News::Visited(place));
            } else {
                tier.recall(place);
                news.push(News::Recalled(place));
            }
        }
    }

    /// To be called before a connection ends.
    #[inline]
    pub(super) fn recall(&mut self, slot: u32) {
        if let (Some(tier), Some(holding)) = (&self.lending.tier, self.slots[slot as usize].holding()) {
            tier.recall(holding.place);
            self.lending.news.push(News::Recalled(holding.place));
            self.catch_up(slot);
        }
    }

    /// The tier must have stopped forwarding it.
    pub fn release(&mut self, slot: u32) {
        self.catch_up(slot);
        self.get_mut(slot).set_holding(None);
        self.get_mut(slot).regain_sight();
    }
}
