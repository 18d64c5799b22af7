//! The snapshot of events.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use weir_controller::events::*;
use weir_facts::{DnsAnswer, DnsRecord, HttpRecord, Ja3, TlsRecord, Transaction};

use super::TYPES;
use super::eve::shape::Line;
use super::wan::LinkChange;
use crate::controller::events::{Mastership, SignIn};
use crate::controller::portal::AuditEntry;
use crate::surface::{Facts, Schema, hold};

/// They stand for the types that are described apart.
const PLACEHOLDERS: [&str; 2] = ["event{bulletin}.weir: untyped", "event{record}: untyped"];

fn details<T: Details>() -> Facts {
    Schema::of::<T>().facts(&format!("event{{{}}}.weir", T::TYPE))
}

/// That of `full`, in which all is optional that `bare` lacks.
fn schema_like(full: &Value, bare: &Value) -> Value {
    match full {
        Value::Object(fields) => {
            let each = fields.iter().map(|(name, field)| (name, schema_like(field, bare.get(name).unwrap_or(field))));
            let required = Vec::from_iter(fields.keys().filter(|name| bare.get(name).is_some()));
            json!({"type": "object", "properties": Value::from_iter(each), "required": required})
        }
        Value::Array(items) => json!({"type": "array", "items": schema_like(&items[0], &items[items.len() - 1])}),
        Value::String(_) => json!({"type": "string"}),
        _ if full.is_u64() => json!({"type": "integer"}),
        _ => panic!("the type of {full} is not known"),
    }
}

/// These types have no schemas, to keep JSON out of the engine's crates. The compiler sees that no field is left out.
fn records() -> Facts {
    let (text, some) = (String::new, || Some(String::new()));
    let ja3 = || Some(Ja3 { hash: text(), string: text() });
    let answers = [some(), None].map(|rdata| DnsAnswer { rrname: text(), rrtype: text(), ttl: 0, rdata }).into();
    let dns =
        |rcode, answers| DnsRecord { version: 0, kind: "", id: 0, rrname: text(), rrtype: text(), rcode, answers };
    let http = HttpRecord {
        hostname: some(),
        url: some(),
        http_method: some(),
        protocol: some(),
        http_user_agent: some(),
        http_refer: some(),
        status: Some(0),
        http_content_type: some(),
        redirect: some(),
    };
    let tls = TlsRecord {
        sni: some(),
        version: some(),
        subject: some(),
        issuerdn: some(),
        serial: some(),
        fingerprint: some(),
        notbefore: some(),
        notafter: some(),
        ja3: ja3(),
        ja3s: ja3(),
        ja4: some(),
    };
    let pairs = [
        [dns(some(), answers), dns(None, Vec::new())].map(Transaction::Dns),
        [http, HttpRecord::default()].map(Transaction::Http),
        [tls, TlsRecord::default()].map(|record| Transaction::Tls(record.into())),
    ];
    let facts = |[full, bare]: [Transaction; 2]| {
        let schema = Schema { root: schema_like(&json!(full), &json!(bare)), document: Value::Null };
        schema.facts(&format!("event{{{}}}", full.event_type()))
    };
    pairs.into_iter().flat_map(facts).collect()
}

#[test]
fn every_type() {
    let bulletins = [
        details::<AuditEntry>,
        details::<ClusterAlarm>,
        details::<Detention>,
        details::<FloodBlock>,
        details::<LinkChange>,
        details::<Mastership>,
        details::<QueueLack>,
        details::<Refusal>,
        details::<SignIn>,
        details::<SwitchChange>,
        details::<TopologyChange>,
    ];
    let mut facts = Schema::of::<Line>().facts("event");
    facts.retain(|fact| !PLACEHOLDERS.contains(&&**fact));
    facts.extend(bulletins.into_iter().flat_map(|details| details()).chain(records()));
    assert_eq!(facts.iter().find(|fact| fact.contains(": untyped")), None);
    let is_described = |name: &&&str| facts.iter().any(|fact| fact.starts_with(&format!("event{{{name}}}.")));
    assert_eq!(BTreeSet::from_iter(TYPES.iter().filter(|name| !is_described(name))), BTreeSet::new());
    hold("events", facts.into_iter().chain(TYPES.iter().map(|name| format!("event.event_type = {name:?}"))));
}
