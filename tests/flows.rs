//! Flow files through the real binary, and against real Open vSwitch.

#[path = "flows/check.rs"]
mod check;
#[path = "flows/ovs_packets.rs"]
mod ovs_packets;
#[path = "flows/ovs_syntax.rs"]
mod ovs_syntax;
#[path = "flows/trace.rs"]
mod trace;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const WEIR: &str = env!("CARGO_BIN_EXE_weir");

/// A directory to run weir in.
struct Desk(TempDir);

struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Desk {
    /// Starts with `flows` in the file `f.flows`.
    fn new(flows: impl AsRef<[u8]>) -> Self {
        let desk = Self(TempDir::new().unwrap());
        desk.write("f.flows", flows);
        desk
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The arguments are split at blanks.
    fn weir(&self, arguments: &str) -> Outcome {
        weir_in(self.0.path(), arguments)
    }
}

fn weir_in(directory: &Path, arguments: &str) -> Outcome {
    let mut command = Command::new(WEIR);
    let output = command.args(arguments.split(' ')).current_dir(directory).env("WEIR_RUN_DIR", ".").output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: output.status.code(), stdout, stderr }
}

impl Outcome {
    #[track_caller]
    fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    fn refusal(self) -> String {
        assert_eq!((self.code, self.stdout.as_str()), (Some(2), ""), "{}", self.stderr);
        self.stderr
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {}", self.stderr))
    }
}

/// Says that the test is skipped if it is not.
fn ovs_is_installed() -> bool {
    let installed = Command::new("ovs-ofctl").arg("--version").output().is_ok();
    if !installed {
        weir_lab::skip("needs Open vSwitch");
    }
    installed
}
