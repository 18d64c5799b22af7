//! Policy files through the real binary.

#[macro_use]
#[path = "../scenarios/family.rs"]
#[expect(dead_code, reason = "the scenarios use the rest")]
mod family;
#[macro_use]
#[path = "../scenarios/tier.rs"]
#[expect(dead_code, reason = "the scenarios use the rest")]
mod tier;

#[path = "../support/browser.rs"]
mod browser;
mod check;
#[path = "../support/desk.rs"]
mod desk;
mod diff;
#[path = "../../crates/facts/tests/identities/frames.rs"]
#[expect(dead_code, reason = "other tests use the rest")]
mod frames;
mod guests;
mod host;
mod init;
mod learn;
mod limits;
mod live;
mod manual;
#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../support/messages.rs"]
mod messages;
mod nat;
mod page;
mod ports;
mod quarantine;
mod recording;
mod schema;
mod stored;
mod verdicts;
mod wire;

use std::path::{Path, PathBuf};

/// The policies in `examples`.
fn examples() -> Vec<PathBuf> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let files = directory.read_dir().unwrap().map(|file| file.unwrap().path());
    let policies: Vec<_> = files.filter(|path| path.extension().is_some_and(|extension| extension == "yaml")).collect();
    assert!(policies.len() >= 3);
    policies
}
