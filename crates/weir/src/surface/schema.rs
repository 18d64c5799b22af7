//! A JSON Schema as facts: a line for each path, with its type.
//!
//! `[]` is any element and `*` any key. `?` marks what may be null or absent. `{…}` names one of several forms.

use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::Facts;

#[derive(Clone)]
pub struct Schema {
    pub root: Value,
    /// What its references point into.
    pub document: Value,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Whole,
    /// One of the objects whose fields are put together.
    Part,
}

struct Walk<'a> {
    schema: &'a Schema,
    facts: Facts,
    /// The references that lead here.
    trail: Vec<&'a str>,
    is_input: bool,
}

fn list(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

fn fields(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn types(schema: &Value) -> impl Iterator<Item = &str> + Clone {
    list(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str)
}

fn is_null(schema: &Value) -> bool {
    schema["type"] == "null"
}

/// By its title, or by the field that has only one value.
fn name_of_form(form: &Value) -> Option<String> {
    let tag = |(name, field): (&String, &Value)| match field["enum"].as_array()?.as_slice() {
        [Value::String(only)] => Some(format!("{name}={only}")),
        _ => None,
    };
    let title = form["title"].as_str().map(Into::into);
    title.or_else(|| fields(form).find_map(tag)).or_else(|| list(&form["allOf"]).find_map(name_of_form))
}

impl Schema {
    pub fn of<T: ToSchema>() -> Self {
        let (mut named, mut schemas) = (Vec::new(), Map::new());
        T::schemas(&mut named);
        for (name, schema) in named {
            let other = schemas.insert(name.clone(), json!(schema));
            assert!(other.is_none_or(|other| other == json!(schema)), "two types in {} are named {name}", T::name());
        }
        Self { root: json!(T::schema()), document: json!({"components": {"schemas": schemas}}) }
    }

    pub fn facts(&self, path: &str) -> Facts {
        self.walk(path, false)
    }

    /// For what users send. Each object lists what it requires, so that a new field which is required is a break.
    pub fn facts_of_input(&self, path: &str) -> Facts {
        self.walk(path, true)
    }

    fn walk(&self, path: &str, is_input: bool) -> Facts {
        let mut walk = Walk { schema: self, facts: Facts::new(), trail: Vec::new(), is_input };
        walk.visit(&self.root, path, Role::Whole, false);
        walk.facts
    }

    fn follow(&self, reference: &str) -> &Value {
        self.document.pointer(&reference[1..]).unwrap_or_else(|| panic!("{reference} leads nowhere"))
    }

    /// A value that has every optional part, and one element in every list and map. `text` is its strings.
    pub fn fullest(&self, text: &str) -> Value {
        self.example(&self.root, text)
    }

    fn example(&self, schema: &Value, text: &str) -> Value {
        let of = |schema| self.example(schema, text);
        if let Some(reference) = schema["$ref"].as_str() {
            return if reference.ends_with("/Instant") {
                json!("2026-01-05T10:00:03Z")
            } else {
                of(self.follow(reference))
            };
        }
        if let Some(form) = list(&schema["oneOf"]).find(|form| !is_null(form)) {
            return of(form);
        }
        if schema["allOf"].is_array() {
            return list(&schema["allOf"]).filter_map(|part| of(part).as_object().cloned()).flatten().collect();
        }
        match types(schema).next() {
            _ if schema["enum"].is_array() => schema["enum"][0].clone(),
            Some("string") => json!(text),
            Some("boolean") => json!(true),
            Some("array") => json!([of(&schema["items"])]),
            Some("object") => {
                let any = schema.get("additionalProperties").filter(|any| any.is_object()).map(|any| (text, any));
                let named = fields(schema).map(|(name, field)| (&**name, field));
                named.chain(any).map(|(name, field)| (name, of(field))).collect()
            }
            _ => json!(7),
        }
    }
}

impl<'a> Walk<'a> {
    fn visit(&mut self, schema: &'a Value, path: &str, role: Role, is_optional: bool) {
        let is_optional = is_optional || types(schema).any(|name| name == "null");
        let mut state = |fact: &str| {
            if role == Role::Whole {
                self.facts.insert(format!("{path}: {fact}{}", if is_optional { "?" } else { "" }));
            }
        };
        let is_loose = is_optional && role == Role::Part;
        if let Some(reference) = schema["$ref"].as_str() {
            if self.trail.contains(&reference) {
                return state("as further up");
            }
            self.trail.push(reference);
            self.visit(self.schema.follow(reference), path, role, is_optional);
            self.trail.pop();
        } else if schema["allOf"].is_array() {
            state("object");
            list(&schema["allOf"]).for_each(|part| self.visit(part, path, Role::Part, is_loose));
        } else if schema["oneOf"].is_array() {
            let forms = list(&schema["oneOf"]).filter(|form| !is_null(form));
            let is_optional = is_optional || list(&schema["oneOf"]).any(is_null);
            for form in forms.clone() {
                let name = name_of_form(form).filter(|_| forms.clone().count() > 1);
                self.visit(form, &name.map_or(path.into(), |name| format!("{path}{{{name}}}")), role, is_optional);
            }
        } else {
            let name = types(schema).find(|&name| name != "null").unwrap_or_else(|| panic!("{path} has no type"));
            let any = schema.get("additionalProperties").filter(|any| any.is_object());
            state(if name == "object" && any.is_none() && fields(schema).next().is_none() { "untyped" } else { name });
            self.facts.extend(list(&schema["enum"]).map(|value| format!("{path} = {value}")));
            if name == "array" {
                self.visit(&schema["items"], &format!("{path}[]"), Role::Whole, false);
            }
            any.into_iter().for_each(|any| self.visit(any, &format!("{path}.*"), Role::Whole, false));
            for (name, field) in fields(schema) {
                let is_required = list(&schema["required"]).any(|required| required == name);
                self.visit(field, &format!("{path}.{name}"), Role::Whole, is_loose || !is_required);
            }
            if self.is_input && name == "object" {
                let required = Facts::from_iter(list(&schema["required"]).map(|name| format!(" {name}")));
                self.facts.insert(format!("{path} requires:{}", String::from_iter(required)));
            }
        }
    }
}

#[test]
fn optional_parts_and_forms_are_all_there() {
    #[derive(serde::Serialize, ToSchema)]
    #[serde(tag = "kind", rename_all = "snake_case")]
    #[expect(dead_code, reason = "only its schema is used")]
    enum Step {
        Hop { ports: Vec<u32> },
        End,
    }
    #[derive(serde::Serialize, ToSchema)]
    struct Extra {
        counts: std::collections::BTreeMap<String, f64>,
    }
    #[derive(serde::Serialize, ToSchema)]
    struct Whole {
        last: Option<Step>,
        #[serde(flatten)]
        extra: Option<Extra>,
    }
    let expected = [
        "x.counts.*: number",
        "x.counts: object?",
        "x.last{kind=end}.kind = \"end\"",
        "x.last{kind=end}.kind: string",
        "x.last{kind=end}: object?",
        "x.last{kind=hop}.kind = \"hop\"",
        "x.last{kind=hop}.kind: string",
        "x.last{kind=hop}.ports: array",
        "x.last{kind=hop}.ports[]: integer",
        "x.last{kind=hop}: object?",
        "x: object",
    ];
    assert_eq!(Vec::from_iter(Schema::of::<Whole>().facts("x")), expected);
}
