//! What earlier releases have stored, or users have written for them, opens whole in this one.
//!
//! The files in `tests/samples` never change: a new format gets a further one. Their writer's clock stood in the year
//! 2400, so nothing in them expires. Each `answers.json` has what that writer answered to some questions.

mod controller;
mod state;
mod written;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use weir_lab::{Lab, output_of};

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/samples").join(name)
}

/// With modes that weir accepts for secrets.
fn copy(name: &str, to: &Path) -> Result<()> {
    output_of(std::process::Command::new("cp").arg("-rT").arg(sample(name)).arg(to))?;
    output_of(std::process::Command::new("chmod").args(["-R", "go-rwx"]).arg(to)).map(drop)
}

/// Whether `now` has all that `then` had. Objects may have gained fields, and lists of objects that had any may have
/// gained some and be in another order.
fn has_all(then: &Value, now: &Value) -> Result<()> {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => then.iter().try_for_each(|(name, field)| {
            has_all(field, now.get(name).context("it is missing").context(name.clone())?).context(name.clone())
        }),
        (Value::Array(then), Value::Array(all)) if then.first().is_some_and(Value::is_object) => {
            match then.iter().find(|one| !all.iter().any(|other| has_all(one, other).is_ok())) {
                Some(lost) => bail!("{lost} is not among {now}"),
                None => Ok(()),
            }
        }
        _ => {
            ensure!(then == now, "it was {then}, and is {now}");
            Ok(())
        }
    }
}

fn answers_as_then(directory: &str, ask: impl Fn(&str) -> Result<Value>) -> Result<()> {
    let answers: serde_json::Map<_, _> = serde_json::from_slice(&fs::read(sample(directory).join("answers.json"))?)?;
    answers.iter().try_for_each(|(question, then)| has_all(then, &ask(question)?).context(question.clone()))
}

fn curl(lab: &Lab, arguments: &[&str]) -> Result<String> {
    output_of(lab.switch.curl().args(arguments).current_dir(lab.directory()))
}

fn get(lab: &Lab, name: &str, path: &str) -> Result<Value> {
    let (socket, url) = (format!("{name}.sock"), format!("http://localhost{path}"));
    Ok(serde_json::from_str(&curl(lab, &["--unix-socket", &socket, &url])?)?)
}

/// With every `old` replaced by `new`, which is as long.
fn replaced(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let mut changed = bytes.to_vec();
    for (at, _) in bytes.windows(old.len()).enumerate().filter(|(_, window)| *window == old.as_bytes()) {
        changed[at..][..old.len()].copy_from_slice(new.as_bytes());
    }
    assert!(changed != bytes, "there is no {old}");
    changed
}

#[test]
fn an_answer_may_gain_and_may_not_lose() {
    let fits = |then: &str, now: &str| has_all(&then.parse().unwrap(), &now.parse().unwrap()).is_ok();
    assert!(fits(r#"{"a": [{"b": 1}, {"b": 2}]}"#, r#"{"a": [{"b": 2, "c": 3}, {"b": 1}], "d": 4}"#));
    for (then, now) in
        [(r#"{"a": null}"#, "{}"), (r#"[{"b": 1}]"#, r#"[{"b": 2}]"#), ("[]", "[{}]"), ("[1, 2]", "[2, 1]")]
    {
        assert!(!fits(then, now), "{then} {now}");
    }
}
