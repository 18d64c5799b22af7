//! The `group` and `meter` actions.

use weir_wire::{Field, Layer};

use super::{Mode, Recorder, Run, Stop};
use crate::cache::Cursor;
use crate::groups::{self, Entry, Kind};
use crate::{Note, Reason};

impl<R: Recorder> Run<'_, '_, R> {
    /// The actions after it see the packet as it was. With `last` there are none, so the last bucket needs no copy.
    #[inline(never)]
    pub(super) fn group(&mut self, id: u32, last: bool) -> Result<(), Stop> {
        self.cursor = Cursor::default();
        self.spend()?;
        let Some(entry) = self.pipeline.groups.entry(id) else {
            self.recorder.cut_short();
            self.not_sent(Reason::NoSuchGroup);
            return Ok(());
        };
        self.count(entry, None);
        let chosen = if entry.group.kind == Kind::All { 0..entry.buckets.len() } else { self.choose(entry)? };
        if chosen.is_empty() {
            self.recorder.cut_short();
            self.recorder.note(|| Note::Bucket { group: id, kind: entry.group.kind, bucket: None });
            self.not_sent(Reason::NoBucket);
        }
        let (acting, last) = (self.acting, last && self.state.action_set.is_empty());
        for at in chosen.clone() {
            self.recorder.note(|| Note::Bucket { group: id, kind: entry.group.kind, bucket: Some(at as u32) });
            self.recorder.chose(at as u32);
            self.count(entry, Some(at));
            (self.fate.reason, self.acting.is_deferred) = (Reason::Rule, true);
            let (bucket, last) = (&entry.buckets[at], last && at + 1 == chosen.end);
            if last || bucket.only_sends {
                self.actions(bucket.set.actions(), last)?;
            } else {
                self.on_copy(|run| run.actions(bucket.set.actions(), true))?;
            }
            self.acting = acting;
        }
        Ok(())
    }

    fn count(&self, entry: &Entry, bucket: Option<usize>) {
        if R::MODE == Mode::Forward {
            entry.counters.add(self.state.worker, bucket, self.fate.weight);
        }
    }

    /// One bucket, or none.
    fn choose(&mut self, entry: &Entry) -> Result<std::ops::Range<usize>, Stop> {
        let chosen = match entry.group.kind {
            Kind::Select => entry.select(groups::hash(&self.packet_view()), |at| self.is_live(entry, at, 0))?,
            _ => self.first_live(entry, 0)?,
        };
        Ok(chosen.map_or(0..0, |at| at..at + 1))
    }

    fn first_live(&mut self, entry: &Entry, depth: u32) -> Result<Option<usize>, Stop> {
        for at in 0..entry.buckets.len() {
            if self.is_live(entry, at, depth)? {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    fn is_live(&mut self, entry: &Entry, at: usize, depth: u32) -> Result<bool, Stop> {
        let bucket = &entry.group.buckets[at];
        match (bucket.watch_port, bucket.watch_group) {
            _ if matches!(entry.group.kind, Kind::All | Kind::Indirect) => Ok(true),
            (None, None) => Ok(true),
            (Some(port), _) if self.is_up(port) => Ok(true),
            (_, None) => Ok(false),
            (_, Some(_)) if depth == super::MAX_DEPTH => Err(self.stop(Reason::TooManyLookups)),
            (_, Some(id)) => {
                self.spend()?;
                let Some(watched) = self.pipeline.groups.entry(id) else { return Ok(false) };
                Ok(self.first_live(watched, depth + 1)?.is_some())
            }
        }
    }

    fn is_up(&self, port: u32) -> bool {
        self.state.ports.has(port) && !self.state.conditions.is_down(port)
    }

    #[inline(never)]
    pub(super) fn meter(&mut self, id: u32) -> Result<(), Stop> {
        if R::MODE == Mode::Probe {
            return Ok(());
        }
        let Some(entry) = self.pipeline.rate_meters.entry(id) else {
            self.not_sent(Reason::NoSuchMeter);
            return Err(Stop::Dropped);
        };
        let band = match R::MODE {
            Mode::Forward => entry.measure(self.state.worker, self.fate.weight, self.state.now),
            _ => entry.foresee(self.fate.weight, self.state.now),
        };
        self.recorder.note(|| Note::Metered { meter: id, band });
        match band.map(|band| band.remark) {
            None => {}
            Some(Some(levels)) => self.remark(levels),
            Some(None) => {
                self.fate.reason = Reason::Metered;
                return Err(Stop::Dropped);
            }
        }
        Ok(())
    }

    /// Only the classes of assured forwarding have drop precedences.
    fn remark(&mut self, levels: u8) {
        let headers = &self.prepared.headers;
        let dscp = headers.key.get(Field::IpDscp) as u8;
        let (class, precedence) = (dscp >> 3, dscp >> 1 & 3);
        let is_assured = (1..=4).contains(&class) && precedence > 0 && dscp & 1 == 0;
        if is_assured && headers.key.is_ip() && headers.layout.lacks(Layer::Network).is_none() {
            let raised = class << 3 | precedence.saturating_add(levels).min(3) << 1;
            // It has the header, so this cannot fail.
            let _ = self.editor().set(Field::IpDscp, raised.into());
        }
    }
}
