//! The snapshots of the OpenAPI descriptions and of the metrics.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::metrics::{self, Family};
use super::{OF_FABRIC, OF_SWITCH, Route, describe, fabric};
use crate::events::Feed;
use crate::surface::{Facts, Schema, hold};

/// Every string of a made-up status. A label that has it takes its values from the switch.
const ANY: &str = "192.0.2.7";

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn facts_of(routes: &[Route]) -> Facts {
    let document = json!(describe(routes));
    let schema = |holder: &Value| Schema { root: holder["schema"].clone(), document: document.clone() };
    // Clients that are generated from the description have these names.
    let mut facts =
        Facts::from_iter(entries(&document["components"]["schemas"]).map(|(name, _)| format!("schema {name}")));
    for (path, item) in entries(&document["paths"]) {
        for (method, operation) in entries(item) {
            let (route, body) = (format!("{} {path}", method.to_uppercase()), &operation["requestBody"]);
            facts.insert(format!(
                "{route} is {} for {}",
                operation["operationId"], operation["security"][0]["token"][0]
            ));
            let mut required = Facts::from_iter((body["required"] == true).then(|| " body".into()));
            for parameter in operation["parameters"].as_array().into_iter().flatten() {
                let [place, name] = ["in", "name"].map(|key| parameter[key].as_str().unwrap());
                facts.extend(schema(parameter).facts(&format!("{route} {place} {name}")));
                required.extend((parameter["required"] == true).then(|| format!(" {name}")));
            }
            facts.insert(format!("{route} requires:{}", String::from_iter(required)));
            for (kind, content) in entries(&body["content"]) {
                facts.insert(format!("{route} body is {kind}"));
                facts.extend(schema(content).facts_of_input(&format!("{route} body $")));
            }
            for (status, response) in entries(&operation["responses"]) {
                facts.insert(format!("{route} {status}"));
                for (kind, content) in entries(&response["content"]) {
                    facts.insert(format!("{route} {status} is {kind}"));
                    let is_json = kind.contains("json");
                    facts.extend(
                        is_json.then(|| schema(content).facts(&format!("{route} {status} $"))).into_iter().flatten(),
                    );
                }
            }
        }
    }
    facts
}

#[test]
fn a_switch_s_routes() {
    hold("api-switch", facts_of(OF_SWITCH));
}

#[test]
fn a_controller_s_routes() {
    hold("api-controller", facts_of(OF_FABRIC));
}

fn fullest<T: ToSchema + DeserializeOwned>(without: &[&str]) -> T {
    let mut value = Schema::of::<T>().fullest(ANY);
    value.as_object_mut().unwrap().retain(|name, _| !without.contains(&&**name));
    serde_json::from_value(value).unwrap()
}

#[test]
fn metrics_and_their_labels() {
    // Their strings have forms of their own, and no metric is made of them.
    let switch = metrics::families(&fullest(&["cpus", "pools"]));
    let (feed, mut facts) = (Feed::start(None).unwrap(), Facts::new());
    for (who, families) in [("switch", switch), ("controller", fabric::metrics::families(&fullest(&[])))] {
        for Family(name, kind, _, samples) in families.into_iter().chain(metrics::of_events(&feed, [])) {
            assert!(!samples.is_empty(), "{name} has no sample, so its labels are unknown");
            for (labels, _) in samples {
                // In one line: a further label splits a series, which breaks queries.
                let names = Vec::from_iter(Facts::from_iter(labels.iter().map(|(label, _)| label.to_string())));
                facts.insert(format!("{who} weir_{name}{{{}}}: {}", names.join(","), kind.as_str()));
                let is_fixed =
                    |(label, value): &&(&str, String)| *label != "version" && ![ANY, "7"].contains(&&**value);
                facts.extend(
                    labels
                        .iter()
                        .filter(is_fixed)
                        .map(|(label, value)| format!("{who} weir_{name} has {label}={value}")),
                );
            }
        }
    }
    feed.close();
    hold("metrics", facts);
}
