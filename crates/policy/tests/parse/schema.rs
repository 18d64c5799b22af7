//! The schema has the keys that the parser has. A refusal of an unknown key lists those.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use weir_facts::App;

const STRAY: &str = "zzzzzzzzzzzz";

fn schema() -> String {
    weir_policy::schema(weir_inspect::ACTIONS)
}

struct Walk<'a> {
    root: &'a Value,
    /// The references that lead here.
    open: Vec<&'a str>,
    maps: usize,
}

impl<'a> Walk<'a> {
    /// `file` makes a whole file with a value at the place that `schema` describes.
    fn visit(&mut self, schema: &'a Value, file: &dyn Fn(Value) -> Value) {
        if let Some(target) = schema["$ref"].as_str().filter(|target| !self.open.contains(target)) {
            self.open.push(target);
            self.visit(self.root.pointer(&target[1..]).expect(target), file);
            self.open.pop();
        }
        schema["anyOf"].as_array().into_iter().flatten().for_each(|choice| self.visit(choice, file));
        if schema["items"].is_object() {
            self.visit(&schema["items"], &|value| file(json!([value])));
        }
        if schema["additionalProperties"].is_object() {
            self.visit(&schema["additionalProperties"], &|value| file(json!({"x": value})));
        }
        let Some(properties) = schema["properties"].as_object() else { return };
        assert_eq!(schema["additionalProperties"], false, "{schema}");
        assert_eq!(parser_keys(file(json!({STRAY: 1}))), properties.keys().cloned().collect(), "{}", file(json!({})));
        self.maps += 1;
        for (key, inner) in properties {
            assert!(inner["description"].is_string(), "`{key}` has no description");
            self.visit(inner, &|value| {
                // A map that is refused for a missing key, before this one is read, has an example to start from.
                let mut map = schema["examples"][0].clone();
                map[key] = value;
                file(map)
            });
        }
    }
}

fn parser_keys(mut file: Value) -> BTreeSet<String> {
    file["version"] = 1.into();
    let errors = weir_policy::parse("p.yaml", &file.to_string()).expect_err("the key is refused");
    let stray = errors.errors.iter().find(|error| error.message.contains(STRAY));
    let list = stray.and_then(|error| error.help.as_ref()?.split_once(" are "));
    list.unwrap_or_else(|| panic!("{errors}")).1.split(", ").map(str::to_owned).collect()
}

#[test]
fn every_map_has_the_parsers_keys() {
    let root: Value = serde_json::from_str(&schema()).unwrap();
    let mut walk = Walk { root: &root, open: Vec::new(), maps: 0 };
    walk.visit(&root, &|file| file);
    assert!(walk.maps >= schema().matches("\"properties\"").count());
}

#[test]
fn the_kinds_and_fields_of_functions_are_those_that_weir_knows() {
    let defs = &serde_json::from_str::<Value>(&schema()).unwrap()["$defs"];
    assert_eq!(defs["function"]["properties"]["kind"]["enum"], weir_chain::kinds::names().collect::<Value>());
    let (groups, fields) = (weir_chain::Fields::GROUPS.iter(), weir_chain::Field::ALL.iter());
    assert_eq!(defs["field"]["enum"], groups.map(|group| group.0).chain(fields.map(|it| it.name())).collect::<Value>());
}

#[test]
fn the_applications_are_those_that_weir_knows() {
    let root: Value = serde_json::from_str(&schema()).unwrap();
    assert_eq!(root["$defs"]["app"]["enum"], App::ALL.iter().map(|app| app.name()).chain(["any"]).collect::<Value>());
}
