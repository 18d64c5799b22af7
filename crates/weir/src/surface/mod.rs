//! Snapshots of what users' programs rely on. docs/compatibility.md says how to work with them.
//!
//! A snapshot is a file of facts, one a line, worded so that a fact which has changed is a line that has gone. A line
//! that has gone is therefore a break, and a new line an addition. All of them are taken from the definitions that
//! the product itself runs on, so they have the parts that few runs would show.

mod commands;
mod names;
mod openflow;
mod schema;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

pub use self::schema::Schema;

pub type Facts = BTreeSet<String>;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Holds the facts against `tests/snapshots/NAME.txt`.
pub fn hold(name: &str, facts: impl IntoIterator<Item = String>) {
    let (path, is_recording) = (in_repository(&format!("tests/snapshots/{name}.txt")), std::env::var_os("WEIR_RECORD"));
    if let Err(complaint) = compare(&path, &facts.into_iter().collect(), is_recording.is_some()) {
        panic!("tests/snapshots/{name}.txt: {complaint}");
    }
}

fn compare(path: &Path, facts: &Facts, is_recording: bool) -> Result<(), String> {
    let known: Facts = fs::read_to_string(path).map_err(|error| error.to_string())?.lines().map(Into::into).collect();
    let listed =
        |sign, lines: &Facts, others| String::from_iter(lines.difference(others).map(|it| format!("\n{sign} {it}")));
    let (gone, new) = (listed('-', &known, facts), listed('+', facts, &known));
    if !gone.is_empty() {
        return Err(format!("this is a BREAK, which is never allowed. Programs rely on what is marked -{gone}{new}"));
    }
    match (new.is_empty(), is_recording) {
        (true, _) => Ok(()),
        (_, false) => Err(format!("this is an addition. If it is to stay for ever, run `make snapshots`{new}")),
        (_, true) => fs::write(path, String::from_iter(facts.iter().map(|it| format!("{it}\n"))))
            .map_err(|error| error.to_string()),
    }
}

#[test]
fn an_addition_can_be_recorded_and_a_break_cannot() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let outcome = |facts: &str, is_recording| {
        compare(file.path(), &facts.split(' ').map(Into::into).collect(), is_recording).err().unwrap_or_default()
    };
    assert!(outcome("a b", false).contains("an addition"));
    assert_eq!([outcome("a b", true), outcome("b a", false)], ["", ""]);
    for is_recording in [false, true] {
        let complaint = outcome("a c", is_recording);
        assert!(complaint.contains("BREAK") && complaint.ends_with("\n- b\n+ c"), "{complaint}");
    }
    assert_eq!(fs::read_to_string(file.path()).unwrap(), "a\nb\n");
}
