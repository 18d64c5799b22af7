//! What users write: policies, flows, signatures, tuning, patterns and classes. And the log of events.

use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use weir_lab::{output_of, read_events};

use super::{answers_as_then, copy, has_all, sample};
use crate::desk::Desk;

/// Prints the keys of a schema that none of the policies has.
const UNUSED_KEYS: &str = "
import json, sys, yaml
root = json.load(open(sys.argv[1]))
def forms(schema, name):
    if '$ref' in schema:
        name = schema['$ref'].split('/')[-1]
        return forms(root['$defs'][name], name)
    return [(schema, name)] + [form for one in schema.get('anyOf', []) for form in forms(one, name)]
def keys(schema, name, seen):
    for form, name in forms(schema, name):
        if id(form) not in seen:
            seen.add(id(form))
            for key, inner in form.get('properties', {}).items():
                yield f'{name}.{key}'
                yield from keys(inner, f'{name}.{key}', seen)
            for inner in form.get('additionalProperties'), form.get('items'):
                yield from keys(inner, name, seen) if inner else []
def used(schema, name, value):
    for form, name in forms(schema, name):
        for key, inner in value.items() if isinstance(value, dict) else []:
            if key in form.get('properties', {}):
                yield f'{name}.{key}'
                yield from used(form['properties'][key], f'{name}.{key}', inner)
            elif form.get('additionalProperties'):
                yield from used(form['additionalProperties'], name, inner)
        for inner in value if isinstance(value, list) and 'items' in form else []:
            yield from used(form['items'], name, inner)
known = {key for path in sys.argv[2:] for key in used(root, '', yaml.safe_load(open(path)))}
print(*sorted(set(keys(root, '', set())) - known))
";

/// What the profiles of `switch.yaml` stand for. Neither its tests nor its settings show that.
const INSPECTION: [&str; 8] = [
    "sec_anomaly(delta=250,baseline=30,time=3,by=src,policy=quarantine,for=240,",
    "sec_dos(mbps=1000,time=2,by=dst,policy=discard,",
    "sec_dos(pps=50000,by=src,policy=quarantine,for=180,",
    "sec_dpi(patterns=site.patterns,depth=4000,on_limit=drop,save_packets=1,midstream=1,checksums=0,policy=quarantine,for=120,",
    "sec_dpi(rules=site.rules,tuning=site.tuning,depth=64000,on_limit=pass,save_packets=1,midstream=1,checksums=0,policy=quarantine,for=60,",
    "sec_hscan(hosts=20,port=445,time=60,by=src,policy=quarantine,for=5400,",
    "sec_session(invalid=1000,time=0.5,by=src,policy=quarantine,for=300,",
    "sec_vscan(ports=100,time=5,by=src,policy=quarantine,for=600,",
];

fn desk() -> Result<Desk> {
    let desk = Desk(tempfile::tempdir()?);
    copy("written", desk.0.path()).map(|()| desk)
}

#[test]
fn they_mean_what_they_meant() -> Result<()> {
    let desk = desk()?;
    answers_as_then("written", |command| Ok(desk.weir(&format!("{command} --json")).json()))?;

    let (mut then, now) = (read_events(&sample("written/events.jsonl"))?, read_events(&desk.path("events.jsonl"))?);
    then.iter_mut().for_each(|event| _ = event.as_object_mut().unwrap().remove("flow_id"));
    assert_eq!(now.len(), then.len());
    has_all(&Value::Array(then), &Value::Array(now))?;

    let flows = desk.weir("compile switch.yaml").success();
    INSPECTION.iter().for_each(|action| assert!(flows.contains(action), "{action}"));
    Ok(())
}

#[test]
fn a_log_of_events_is_still_read() -> Result<()> {
    let report = desk()?.weir("offload evaluate events.jsonl --slots 1 --json").json();
    assert_eq!([&report["flows"], &report["bytes"]], [13, 1214]);
    Ok(())
}

#[test]
fn the_policies_have_every_key() -> Result<()> {
    // Debian's, which sees Debian's modules.
    let python = |program| {
        let mut python = Command::new("/usr/bin/python3");
        python.args(["-c", program]);
        python
    };
    if output_of(&mut python("import yaml")).is_err() {
        weir_lab::skip("needs python3-yaml");
        return Ok(());
    }
    let unused =
        |policies: &[_]| output_of(python(UNUSED_KEYS).arg(sample("../../docs/weir.schema.json")).args(policies));
    let files = sample("written").read_dir()?.map(|file| file.unwrap().path());
    let policies = Vec::from_iter(files.filter(|path| path.extension().is_some_and(|it| it == "yaml")));
    assert_eq!(unused(&policies)?.trim(), "", "add a policy with these keys to tests/samples/written, and its answers");
    assert!(unused(&[sample("written/switch.yaml")])?.contains(" link.tunnel.key "));
    Ok(())
}

#[test]
fn a_later_version_is_refused_by_its_number() -> Result<()> {
    let desk = desk()?;
    for (name, command) in [
        ("switch.yaml", "check switch.yaml"),
        ("site.classes", "check site.classes"),
        ("site.tuning", "check site.rules --tuning site.tuning"),
    ] {
        desk.write(name, std::fs::read_to_string(desk.path(name))?.replacen('1', "2", 1) + "novelty: 1\n");
        let refusal = desk.weir(command).refusal();
        assert!(refusal.contains("this weir reads version 1"), "{refusal}");
    }
    Ok(())
}
