//! Finds the rule for a packet in one table.

use weir_wire::FlowKey;

use super::{FirstLookup, MAX_LOOKUPS, Mode, Recorder, Run, Stop};
use crate::cache::Cursor;
use crate::pipeline::{Rules, Table};
use crate::{Note, Reason};

impl<R: Recorder> Run<'_, '_, R> {
    #[inline(always)]
    pub(super) fn lookup(&mut self, table: u8) -> Result<Option<u32>, Stop> {
        self.lookups += 1;
        if self.lookups > MAX_LOOKUPS {
            return Err(self.stop(Reason::TooManyLookups));
        }
        let found = match self.prepared.headers.layout.flaw {
            None if self.state.tracks.labels.are_unusual => self.search_by_labels(table)?,
            None => self.search(table, Table::search),
            Some(_) => self.search_for_flawed(table)?,
        };
        self.recorder.met(table, found);
        self.last_flow = found;
        self.recorder.note(|| Note::Lookup { table, rule: found });
        if R::MODE == Mode::Trace {
            self.note_conjunction(table);
        }
        self.fate.reason = if found.is_some() { Reason::Rule } else { Reason::NoRule };
        if let (Some(rule), Mode::Forward) = (found, R::MODE) {
            self.state.rule_counters[rule as usize] += self.fate.weight;
        }
        Ok(found)
    }

    #[inline(always)]
    fn search(&mut self, id: u8, search: impl FnOnce(&Table, &FlowKey, &Rules) -> Option<u32>) -> Option<u32> {
        let (pipeline, cache, key) = (self.pipeline, &mut self.state.cache, &self.prepared.headers.key);
        let search = || search(pipeline.table(id), key, pipeline.rules());
        if self.cursor.is_spent() {
            let known = if self.lookups == 1 { self.prepared.first_lookup } else { FirstLookup::Unknown };
            if let FirstLookup::Found(found) = known {
                return found;
            }
            let stage = pipeline.stage(id);
            let hash = match known {
                FirstLookup::CacheHash(hash) if !cache.is_in_doubt(id, key) => hash,
                FirstLookup::Unknown
                    if R::MODE == Mode::Forward && cache.serves(stage) && !cache.is_in_doubt(id, key) =>
                {
                    cache.hash(stage.shape(key), key)
                }
                _ => return search(),
            };
            (self.cursor, self.cursor_depth) = (cache.open(stage.shape(key), key, hash), self.depth);
        } else if cache.is_in_doubt(id, key) {
            self.cursor = Cursor::default();
            return search();
        }
        cache.next(&mut self.cursor, search)
    }

    fn note_conjunction(&mut self, id: u8) {
        let (table, labels) = (self.pipeline.table(id), &self.state.tracks.labels);
        let labels = if labels.are_unusual && self.flaw().is_none() { &labels.several[..] } else { &[] };
        let finding =
            table.has_conjunctions().then(|| table.find(&self.prepared.headers.key, labels, self.pipeline.rules()));
        if let Some((id, clauses)) = finding.and_then(|finding| finding.conjunction) {
            self.recorder.note(|| Note::Conjunction { id, clauses });
        }
    }

    #[inline(never)]
    fn search_by_labels(&mut self, id: u8) -> Result<Option<u32>, Stop> {
        let Some(doubt) = self.state.tracks.labels.doubt else {
            let labels = std::mem::take(&mut self.state.tracks.labels.several);
            let found = self.search(id, |table, key, rules| table.find(key, &labels, rules).rule);
            self.state.tracks.labels.several = labels;
            return Ok(found);
        };
        let (table, key) = (self.pipeline.table(id), &self.prepared.headers.key);
        let finding = table.find(key, &[], self.pipeline.rules());
        if table.needs_labels(key, &finding, self.pipeline.rules()) {
            self.recorder.note(|| Note::Undecidable { table: id });
            return Err(self.stop(doubt));
        }
        Ok(finding.rule)
    }

    /// The fields that the packet lacks are zero in its key, so the result holds only if no rule could tell.
    #[cold]
    fn search_for_flawed(&mut self, id: u8) -> Result<Option<u32>, Stop> {
        let (table, headers) = (self.pipeline.table(id), &self.prepared.headers);
        let finding = table.find(&headers.key, &[], self.pipeline.rules());
        match headers.layout.flaw.filter(|flaw| table.needs(flaw.layer(), &headers.key, &finding)) {
            None => Ok(finding.rule),
            Some(flaw) => {
                self.recorder.note(|| Note::Undecidable { table: id });
                Err(self.stop_for(flaw))
            }
        }
    }
}
