//! `weir schema`, under a validator and a YAML reader that are not weir's.

use std::fs;
use std::process::Command;

use crate::desk::Desk;

/// Debian's, which sees Debian's modules.
const PYTHON: &str = "/usr/bin/python3";
/// Prints a line for each file: whether it is valid, and if not, why.
const VALIDATE: &str = "
import json, sys, jsonschema, yaml
schema = json.load(open('schema.json'))
jsonschema.Draft202012Validator.check_schema(schema)
for name in sys.argv[1:]:
    errors = jsonschema.Draft202012Validator(schema).iter_errors(yaml.safe_load(open(name)))
    print(next((f'invalid: {list(error.path)} {error.message!r}' for error in errors), 'valid'))
";
const TYPOS: [(&str, &str); 12] = [
    ("version: 1", "version: 2"),
    ("rules:", "rule:"),
    ("interface: eth1", "iface: eth1"),
    ("dhcp_hostname: \"prn", "dhcp_name: \"prn"),
    ("action: reject", "action: refuse"),
    (", action: reject", ""),
    ("tcp/631,", "tpc/631,"),
    ("app: smb", "app: cifs"),
    ("from: staff", "from: []"),
    ("by: src", "by: source"),
    ("audit: true", "audit: maybe"),
    ("is: allow", "is: allowed"),
];

#[test]
fn the_examples_validate_and_typos_do_not() {
    if !Command::new(PYTHON).args(["-c", "import jsonschema, yaml"]).output().is_ok_and(|run| run.status.success()) {
        return weir_lab::skip("needs python3-jsonschema and python3-yaml");
    }
    let office = include_str!("../../examples/office.yaml");
    let good = crate::examples().into_iter().map(|path| (fs::read_to_string(path).unwrap(), true));
    let chains = concat!("version: 1\n", include_str!("../../crates/policy/tests/parse/chains.yaml"));
    let good = good.chain([(chains.into(), true)]);
    let bad = TYPOS.iter().map(|(right, wrong)| (office.replacen(right, wrong, 1), false));
    let files: Vec<_> = good.chain(bad).collect();

    let desk = Desk::with("schema.json", "");
    desk.write("schema.json", desk.weir("schema").success());
    let mut validator = Command::new(PYTHON);
    validator.args(["-c", VALIDATE]).current_dir(desk.path(""));
    for (number, (text, is_valid)) in files.iter().enumerate() {
        assert_eq!(weir_policy::parse("p.yaml", text).is_ok(), *is_valid, "{text}");
        desk.write(&number.to_string(), text);
        validator.arg(number.to_string());
    }
    let output = validator.output().unwrap();
    let verdicts = String::from_utf8(output.stdout).unwrap();
    assert_eq!(verdicts.lines().count(), files.len(), "{}", String::from_utf8_lossy(&output.stderr));
    for (verdict, (text, is_valid)) in verdicts.lines().zip(&files) {
        assert_eq!(verdict == "valid", *is_valid, "{verdict}\n{text}");
    }
}
