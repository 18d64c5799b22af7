//! What the tables can do. All can do the same, so a controller that asks for less is given more, as OpenFlow allows.

use std::collections::BTreeSet;

use weir_engine::MAX_RULES;

use super::Agent;
use super::requests::Call;
use crate::error::{Refusal, TableFeaturesFailed};
use crate::flow::{Support, support};
use crate::message::numbers::ALL_TABLES;
use crate::message::{FeatureId, TableFeature, TableFeatures, TableProperty};

/// Leaves the class and the field of an OXM header.
const MASK_AND_LENGTH_BITS: u32 = 9;
const EXPERIMENTER: u16 = 0xffff;

impl Agent {
    /// Only the names are kept.
    pub(super) fn set_table_features(&mut self, call: &Call, wanted: Vec<TableFeatures>) -> Result<(), Refusal> {
        self.may_change(call, TableFeaturesFailed::Eperm)?;
        let (support, mut seen) = (support(), BTreeSet::new());
        for &TableFeatures { table, ref properties, .. } in &wanted {
            if table == ALL_TABLES || !seen.insert(table) {
                return Err(TableFeaturesFailed::BadTable.into());
            }
            if !properties.iter().all(|property| has(&support, &property.feature)) {
                return Err(TableFeaturesFailed::BadArgument.because(format!("table {table} cannot do all of that")));
            }
        }
        self.table_names = wanted.into_iter().map(|it| (it.table, it.name)).collect();
        Ok(())
    }

    pub(super) fn table_features(&self) -> Vec<TableFeatures> {
        let support = support();
        let ids = |kinds: &[u16]| kinds.iter().map(|&kind| FeatureId { kind, data: Vec::new() }).collect();
        let describe = |table| {
            let features = [
                TableFeature::Instructions(ids(&support.instructions)),
                TableFeature::NextTables((table + 1..ALL_TABLES).collect()),
                TableFeature::WriteActions(ids(&support.actions)),
                TableFeature::ApplyActions(ids(&support.actions)),
                TableFeature::Match(support.matches.clone()),
                TableFeature::Wildcards(support.wildcards.clone()),
                TableFeature::WriteSetField(support.set_fields.clone()),
                TableFeature::ApplySetField(support.set_fields.clone()),
            ];
            TableFeatures {
                table,
                name: self.table_names.get(&table).cloned().unwrap_or_default(),
                metadata_match: u64::MAX,
                metadata_write: u64::MAX,
                config: 0,
                max_entries: MAX_RULES as u32,
                properties: features.map(|feature| TableProperty { for_miss: false, feature }).into(),
            }
        };
        (0..ALL_TABLES).map(describe).collect()
    }
}

fn has(support: &Support, feature: &TableFeature) -> bool {
    let has_ids = |wanted: &[FeatureId], known: &[u16]| {
        wanted.iter().all(|id| id.kind == EXPERIMENTER || known.contains(&id.kind))
    };
    let has_fields = |wanted: &[u32], known: &[u32]| {
        wanted.iter().all(|field| known.iter().any(|known| (known ^ field) >> MASK_AND_LENGTH_BITS == 0))
    };
    match feature {
        TableFeature::Instructions(ids) => has_ids(ids, &support.instructions),
        TableFeature::NextTables(tables) => !tables.contains(&ALL_TABLES),
        TableFeature::WriteActions(ids) | TableFeature::ApplyActions(ids) => has_ids(ids, &support.actions),
        TableFeature::Match(fields) | TableFeature::Wildcards(fields) => has_fields(fields, &support.matches),
        TableFeature::WriteSetField(fields) | TableFeature::ApplySetField(fields) => {
            has_fields(fields, &support.set_fields)
        }
        TableFeature::Experimenter(_) => false,
    }
}
