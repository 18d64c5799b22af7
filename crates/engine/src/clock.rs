//! The time of the week, for `clock()`.
//!
//! A worker works out each zone's minute once a minute, so a packet only copies it. Shortcuts and routes stand for
//! lookups that have read the minute. They hold for an *era*: as long as no rule's condition on it changes its answer.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashSet;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use weir_wire::Field;

use crate::security::Files;
use crate::{Action, Match, NEVER, SECOND};

const MINUTE: u64 = 60 * SECOND;
pub const MINUTES_IN_WEEK: u16 = 7 * 24 * 60;

/// A time zone with all of its changes of offset. Two are equal if they have the same name.
#[derive(Clone, Debug)]
pub struct Zone(Arc<(String, TimeZone)>);

impl Zone {
    /// No name stands for the machine's.
    pub fn load(name: Option<&str>, files: &mut Files) -> Result<Self, String> {
        let label = name.unwrap_or_default();
        files.load(label, |shelf| Ok((label.to_owned(), shelf.time_zone(name)?))).map(Self)
    }

    /// None for the machine's.
    pub fn name(&self) -> Option<&str> {
        Some(&*self.0.0).filter(|name| !name.is_empty())
    }

    fn minute_of_week(&self, time: u64) -> u16 {
        minute_of_week(&self.0.1, time)
    }
}

/// From Monday's midnight.
pub fn minute_of_week(zone: &TimeZone, time: u64) -> u16 {
    let local = zone.to_datetime(Timestamp::from_nanosecond(time.into()).unwrap_or_default());
    (local.weekday().to_monday_zero_offset() as u16 * 24 + local.hour() as u16) * 60 + local.minute() as u16
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.0 == other.0.0
    }
}

impl Eq for Zone {}

impl Hash for Zone {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.0.hash(state);
    }
}

/// What a pipeline wants of the clock.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Timetable {
    zones: Vec<Zone>,
    /// Values and masks.
    conditions: HashSet<(u16, u16)>,
}

impl Timetable {
    pub fn include(this: &mut Arc<Self>, action: &Action) {
        if let Action::Clock(zone) = action
            && !this.zones.contains(zone)
        {
            Arc::make_mut(this).zones.push(zone.clone());
        }
    }

    pub fn include_match(this: &mut Arc<Self>, matches: &Match) {
        let (value, mask) = matches.get(Field::MinuteOfWeek);
        if mask != 0 && !this.conditions.contains(&(value as u16, mask as u16)) {
            Arc::make_mut(this).conditions.insert((value as u16, mask as u16));
        }
    }

    fn tells_apart(&self, one: u16, other: u16) -> bool {
        self.conditions.iter().any(|&(value, mask)| (one & mask == value) != (other & mask == value))
    }
}

#[derive(Default)]
pub struct Clock {
    minutes: Vec<(Zone, u16)>,
    /// How far the time of day is ahead of the engine's time.
    lead: i64,
    pub deadline: u64,
    pub era: u64,
}

impl Clock {
    #[inline]
    pub fn minute(&self, zone: &Zone) -> u16 {
        self.minutes.iter().find(|(known, _)| known == zone).map_or(0, |&(_, minute)| minute)
    }

    /// Less than a second is taken for noise.
    pub fn set_lead(&mut self, lead: i64) {
        if lead.abs_diff(self.lead) >= SECOND {
            (self.lead, self.deadline) = (lead, 0);
        }
    }

    pub fn install(&mut self, timetable: &Timetable, now: u64) {
        let time = now.saturating_add_signed(self.lead);
        self.minutes = timetable.zones.iter().map(|zone| (zone.clone(), zone.minute_of_week(time))).collect();
        self.deadline = if self.minutes.is_empty() { NEVER } else { now.saturating_add(MINUTE - time % MINUTE) };
    }

    /// True if a new era has begun.
    pub fn advance(&mut self, timetable: &Timetable, now: u64) -> bool {
        let before = std::mem::take(&mut self.minutes);
        self.install(timetable, now);
        let differs = before.iter().zip(&self.minutes).any(|(old, new)| timetable.tells_apart(old.1, new.1));
        self.era += u64::from(differs);
        differs
    }
}
