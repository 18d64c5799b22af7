//! Lists of names: in JSON's strings, in flows, in policies and in the Python module.

use std::process::Command;

use serde_json::Value;

use super::{hold, in_repository};

/// Reads the source, since importing the module needs os-ken.
const PYTHON_NAMES: &str = r#"
import ast, pathlib, sys
nodes = [node for file in pathlib.Path(sys.argv[1]).glob("*.py") for node in ast.parse(file.read_text()).body]
[public] = [node.value for node in nodes if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"]
for name in ast.literal_eval(public):
    [node] = [node for node in nodes if getattr(node, "name", None) == name]
    if isinstance(node, ast.ClassDef):
        print(f"class {name}")
        for part in node.body:
            if isinstance(part, ast.AnnAssign):
                print(f"class {name} has {ast.unparse(part.target)}: {ast.unparse(part.annotation)}")
            elif isinstance(part, ast.FunctionDef) and not part.name.startswith("_"):
                print(f"class {name} has {part.name}({ast.unparse(part.args)})")
        continue
    args = node.args
    placed = args.posonlyargs + args.args
    defaults = [None] * (len(placed) - len(args.defaults)) + args.defaults + args.kw_defaults
    given = list(zip(placed + args.kwonlyargs, defaults))
    print(f"def {name} requires:", *(arg.arg for arg, default in given if default is None))
    for at, (arg, default) in enumerate(given):
        place = f" as #{at + 1}" if arg in placed else ""
        print(f"def {name} takes {arg.arg}{'=' + ast.unparse(default) if default else ''}{place}")
    for stars, rest in [("*", args.vararg), ("**", args.kwarg)]:
        if rest:
            print(f"def {name} takes {stars}")
"#;

/// The words that a policy's values can be, each with the key or the definition that it is under.
fn words(name: &str, schema: &Value) -> Vec<String> {
    let inner = |(key, part): (&String, &Value)| match &**key {
        "enum" => part.as_array().into_iter().flatten().map(|word| format!("policy {name} may be {word}")).collect(),
        "anyOf" | "items" => words(name, part),
        _ => words(key, part),
    };
    match schema {
        Value::Object(parts) => parts.iter().flat_map(inner).collect(),
        Value::Array(forms) => forms.iter().flat_map(|form| words(name, form)).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn reasons_and_other_words() {
    let reasons = weir_engine::Reason::ALL.iter().map(|reason| format!("reason {}", reason.name()));
    let losses = weir_datapath::PortDrop::ALL.iter().map(|reason| format!("reason of a port {}", reason.name()));
    let schema = serde_json::from_str(&weir_policy::schema(weir_inspect::ACTIONS)).unwrap();
    let apps = weir_facts::App::ALL.iter().map(|app| format!("application {}", app.name()));
    let actions = weir_inspect::ACTIONS.iter().map(|kind| format!("action {}", kind.name));
    hold("names", reasons.chain(losses).chain(apps).chain(actions).chain(words("", &schema)));
}

#[test]
fn python_module() {
    let Ok(run) = Command::new("python3").args(["-c", PYTHON_NAMES]).arg(in_repository("python/weir_osken")).output()
    else {
        return weir_lab::skip("needs python3");
    };
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    hold("python", String::from_utf8(run.stdout).unwrap().lines().map(Into::into));
}
