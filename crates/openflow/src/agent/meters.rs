//! Meter-mods, and what is reported of meters.

use weir_engine::Action;
use weir_engine::meters::{Band, MAX_BANDS, MAX_METERS, Meter, MeterError};

use super::Agent;
use super::edit::{Edit, every_action};
use super::groups::count_users;
use crate::error::{MeterModFailed, Refusal};
use crate::message::numbers::{ANY, command, meter, removal};
use crate::message::{self, MeterConfig, MeterFeatures, MeterMod, MeterStats};

impl Edit<'_> {
    pub fn meter(&mut self, change: &MeterMod) -> Result<(), Refusal> {
        let &MeterMod { id, flags, .. } = change;
        let existing = self.tables.meters().get(id).map(|meter| self.adopted(meter.since));
        let since = match (change.command, existing) {
            (other, _) if other > command::DELETE => return Err(MeterModFailed::BadCommand.into()),
            (command::DELETE, _) if id != 0 => {
                self.delete_meters(id);
                return Ok(());
            }
            _ if id == 0 || id > meter::MAX => {
                return Err(MeterModFailed::InvalidMeter.because(format!("meters are 1 to {:#x}", meter::MAX)));
            }
            (command::ADD, None) => self.now,
            (command::ADD, Some(_)) => return Err(MeterModFailed::MeterExists.into()),
            (_, since) => since.ok_or(MeterModFailed::UnknownMeter)?,
        };
        let has = |flag| flags & flag != 0;
        if has(!meter::FLAGS) || has(meter::KBPS) && has(meter::PKTPS) {
            return Err(MeterModFailed::BadFlags.into());
        }
        let meter = Meter {
            id,
            counts_packets: has(meter::PKTPS),
            has_bursts: has(meter::BURST),
            wants_stats: has(meter::STATS),
            bands: change.bands.iter().map(lower).collect::<Result<_, _>>()?,
            since,
        };
        self.tables.meters_mut().put(meter).map_err(|error| {
            match error {
                MeterError::TooManyMeters => MeterModFailed::OutOfMeters,
                MeterError::TooManyBands => MeterModFailed::OutOfBands,
                MeterError::Rate => MeterModFailed::BadRate,
                MeterError::Burst => MeterModFailed::BadBurst,
            }
            .because(error.to_string())
        })
    }

    fn delete_meters(&mut self, wanted: u32) {
        let ids: Vec<_> = chosen(self.tables.meters().iter(), wanted).map(|meter| meter.id).collect();
        if !ids.is_empty() {
            let is_use = |action: &_| matches!(*action, Action::Meter(id) if wanted == ANY || id == wanted);
            self.remove_users(is_use, removal::DELETE);
        }
        for id in ids {
            self.tables.meters_mut().remove(id);
        }
    }
}

fn chosen<'a>(meters: impl Iterator<Item = &'a Meter>, wanted: u32) -> impl Iterator<Item = &'a Meter> {
    meters.filter(move |meter| wanted == ANY || meter.id == wanted)
}

fn lower(band: &message::Band) -> Result<Band, MeterModFailed> {
    let remark = match band.kind {
        meter::DROP if band.data.is_empty() => None,
        meter::DSCP_REMARK if band.data.is_empty() => Some(band.argument[0]),
        _ => return Err(MeterModFailed::BadBand),
    };
    Ok(Band { rate: band.rate, burst: band.burst, remark })
}

impl Agent {
    pub(super) fn meter_stats(&self, wanted: u32, now: u64) -> Vec<MeterStats> {
        let meters = self.tables.meters();
        let id = |action: &_| if let Action::Meter(id) = *action { Some(id) } else { None };
        let rules = self.tables.rules(None);
        let users = count_users(rules.map(|(_, rule)| every_action(&rule.actions).filter_map(id).collect()));
        let describe = |&Meter { id, since, .. }| {
            let (counters, flows) = (meters.counters(id).unwrap_or_default(), users.get(&id).copied().unwrap_or(0));
            MeterStats { id, flows, traffic: counters.all, age: self.age(since, now), bands: counters.bands }
        };
        chosen(meters.iter(), wanted).map(describe).collect()
    }

    pub(super) fn meter_configs(&self, wanted: u32) -> Vec<MeterConfig> {
        let describe = |it: &Meter| {
            let MeterMod { flags, id, bands, .. } = it.into();
            MeterConfig { flags, id, bands }
        };
        chosen(self.tables.meters().iter(), wanted).map(describe).collect()
    }
}

pub(super) fn features() -> MeterFeatures {
    MeterFeatures {
        max_meters: MAX_METERS as u32,
        band_kinds: 1 << meter::DROP | 1 << meter::DSCP_REMARK,
        capabilities: meter::FLAGS.into(),
        max_bands: MAX_BANDS as u8,
        max_color: 0,
    }
}
