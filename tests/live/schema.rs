//! Holds a value against a schema of the OpenAPI description. Unlike JSON Schema, it allows no field that goes unnamed.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub fn fits(description: &Value, schema: &Value, value: &Value) -> Result<()> {
    let named = fields_named(description, schema, value)?;
    match value.as_object().into_iter().flatten().find(|(name, _)| !named.contains(*name)) {
        Some((name, _)) => bail!("{name} is not described"),
        None => Ok(()),
    }
}

/// Checks all but that nothing is left over, and gives the fields of `value` that the schema accounts for.
fn fields_named(description: &Value, schema: &Value, value: &Value) -> Result<BTreeSet<String>> {
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    let of_part = |part| fields_named(description, part, value);
    if let Some(reference) = schema["$ref"].as_str() {
        return of_part(description.pointer(&reference[1..]).with_context(|| format!("{reference} leads nowhere"))?);
    }
    if schema["allOf"].is_array() {
        return Ok(list("allOf").map(of_part).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect());
    }
    if schema["oneOf"].is_array() {
        let mut fitting: Vec<_> = list("oneOf").flat_map(of_part).collect();
        ensure!(fitting.len() == 1, "{value} fits {} of {schema}", fitting.len());
        return Ok(fitting.remove(0));
    }
    let has_type = |name: &Value| match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || name == "integer" && !number.is_f64(),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    };
    ensure!(list("type").chain([&schema["type"]]).any(has_type), "{value} is not a {}", schema["type"]);
    ensure!(schema["enum"].is_null() || list("enum").any(|it| it == value), "{value} is not in {}", schema["enum"]);
    value.as_array().into_iter().flatten().try_for_each(|item| fits(description, &schema["items"], item))?;
    let Some(fields) = value.as_object() else { return Ok(BTreeSet::new()) };
    if let Some(name) = list("required").filter_map(Value::as_str).find(|&name| !fields.contains_key(name)) {
        bail!("{name} is missing");
    }
    let mut named = BTreeSet::new();
    for (name, field) in fields {
        match [&schema["properties"][name], &schema["additionalProperties"]].into_iter().find(|it| it.is_object()) {
            Some(schema) => fits(description, schema, field).with_context(|| format!("in {name}"))?,
            None if schema["properties"].is_object() => continue,
            // An object of any shape.
            None => {}
        }
        named.insert(name.clone());
    }
    Ok(named)
}
