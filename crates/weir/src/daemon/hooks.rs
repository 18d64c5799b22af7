//! Runs the programs that a policy names for scaling: one at a time, each for a limited time, and never by a shell.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use weir_datapath::privileges;
use weir_openflow::printable;

use crate::output::note;

const TIME_LIMIT: Duration = Duration::from_secs(30);
const MAX_WAITING: usize = 16;
const LOOK_AGAIN: Duration = Duration::from_millis(20);

pub struct Hook {
    pub function: Arc<str>,
    /// A program and its arguments.
    pub words: Vec<String>,
    pub environment: Vec<(&'static str, String)>,
}

pub struct Hooks(SyncSender<Hook>);

impl Hooks {
    /// A hook may do anything, and any reload may bring one. So under a policy, this thread alone gives up no privilege.
    pub fn start(has_policy: bool) -> io::Result<Self> {
        let (sender, waiting) = mpsc::sync_channel::<Hook>(MAX_WAITING);
        let work = move || {
            if !has_policy {
                privileges::keep(privileges::NOTHING);
            }
            for hook in waiting {
                if let Err(error) = hook.run(TIME_LIMIT) {
                    note(format_args!("the hook of {}: {}", hook.function, printable(&format!("{error:#}"))));
                }
            }
        };
        weir_datapath::spawn("weir-hooks".into(), work).map(|()| Self(sender))
    }

    pub fn call(&self, hook: Hook) {
        let function = Arc::clone(&hook.function);
        if self.0.try_send(hook).is_err() {
            note(format_args!("the hook of {function} is not run, since {MAX_WAITING} others are waiting"));
        }
    }
}

impl Hook {
    /// What it starts may be a function, which has to outlast it, and the switch too. So only the hook itself is killed,
    /// and it has a process group of its own.
    fn run(&self, limit: Duration) -> Result<()> {
        let Some((program, arguments)) = self.words.split_first() else { return Ok(()) };
        let mut command = Command::new(program);
        command.args(arguments).envs(self.environment.clone()).process_group(0);
        let child = command.stdin(Stdio::null()).stdout(io::stderr()).spawn();
        let (mut child, began) = (child.with_context(|| format!("cannot run {program}"))?, Instant::now());
        while began.elapsed() < limit {
            if let Some(status) = child.try_wait()? {
                ensure!(status.success(), "{program} has failed ({status})");
                return Ok(());
            }
            thread::sleep(LOOK_AGAIN);
        }
        child.kill().and_then(|()| child.wait())?;
        bail!("{program} was killed after {}", humantime::format_duration(limit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(words: &[&str], limit: Duration) -> Result<(), String> {
        let (words, environment) = (words.iter().map(|&word| word.into()).collect(), vec![("WEIR_EVENT", "x".into())]);
        Hook { function: "f".into(), words, environment }.run(limit).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_hook_gets_its_words_as_they_are_and_its_variables() {
        assert_eq!(run(&["test", "$WEIR_EVENT", "!=", "x"], TIME_LIMIT), Ok(()));
        assert_eq!(run(&["sh", "-c", "test $WEIR_EVENT = x"], TIME_LIMIT), Ok(()));
    }

    #[test]
    fn a_hook_that_fails_is_missing_or_hangs_is_reported() {
        assert_eq!(run(&["false"], TIME_LIMIT), Err("false has failed (exit status: 1)".into()));
        assert!(run(&["/no/such/hook"], TIME_LIMIT).is_err_and(|error| error.starts_with("cannot run /no/such/hook")));
        assert_eq!(run(&["sleep", "600"], LOOK_AGAIN), Err("sleep was killed after 20ms".into()));
    }
}
