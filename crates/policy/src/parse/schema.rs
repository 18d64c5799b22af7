//! The JSON Schema of the format, for editors. A test holds it to the keys that are read.

use serde_json::{Map, Value, json};
use weir_engine::security::Registration;

use super::profiles::{Kind, kinds};

const WRITTEN: &str = include_str!("../../../../docs/weir.schema.json");

/// A security action that the written schema lacks is added with the names of its parameters.
pub fn schema(registered: &[Registration]) -> String {
    let mut root: Value = serde_json::from_str(WRITTEN).unwrap_or_default();
    let keys = &mut root["$defs"]["profile"]["properties"];
    let missing: Vec<_> = kinds(registered).into_iter().filter(|kind| keys.get(kind.key).is_none()).collect();
    if missing.is_empty() {
        return WRITTEN.into();
    }
    missing.iter().for_each(|kind| keys[kind.key] = outline(kind));
    format!("{root:#}\n")
}

fn outline(Kind { action, parameters, .. }: &Kind) -> Value {
    let describe = |&name: &&str| (name.into(), json!({ "description": format!("`{name}` of `{action}`.") }));
    let properties: Map<_, _> = parameters.iter().map(describe).collect();
    let one = json!({ "type": "object", "additionalProperties": false, "properties": properties });
    json!({ "description": format!("`{action}`."), "anyOf": [one, { "type": "array", "minItems": 1, "items": one }] })
}
