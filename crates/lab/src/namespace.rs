//! One network namespace, and running things inside it.
#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};

use crate::{Process, check, output_of};

/// Whether this process may build a lab.
pub fn is_root() -> bool {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

/// A network namespace. The kernel removes it, with its interfaces, once this and every process in it are gone.
#[derive(Clone)]
pub struct Namespace {
    handle: Arc<File>,
}

impl Namespace {
    /// A new namespace that holds only a running loopback interface.
    pub fn new() -> Result<Self> {
        let handle = on_own_thread(|| {
            // SAFETY: no memory is involved, and only this short-lived thread changes its namespace.
            check(unsafe { libc::unshare(libc::CLONE_NEWNET) })?;
            File::open("/proc/thread-self/ns/net")
        });
        let namespace = Self { handle: Arc::new(handle.context("cannot create a network namespace")?) };
        namespace.run("ip link set lo up")?;
        Ok(namespace)
    }

    /// A path that names this namespace to `ip link … netns` and `nsenter --net=`.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.handle.as_raw_fd())
    }

    /// A command that will run inside, and is killed if the thread that starts it ends first.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let handle = Arc::clone(&self.handle);
        let mut command = Command::new(program);
        // In a group of its own, Ctrl-C does not reach it: its owner decides when it ends.
        command.stdin(Stdio::null()).process_group(0);
        // SAFETY: the closure makes two system calls and allocates nothing, as code between fork and exec must.
        unsafe {
            command.pre_exec(move || {
                join(&handle)?;
                check(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))
            });
        }
        command
    }

    /// Runs a command line, split at white space and with no shell. Returns its output if it succeeds.
    pub fn run(&self, line: &str) -> Result<String> {
        output_of(&mut self.command_line(line)?)
    }

    /// Runs many lines of `ip` or `tc` in one process.
    pub fn batch(&self, program: &str, lines: &str) -> Result<()> {
        let mut input = tempfile::tempfile()?;
        input.write_all(lines.as_bytes())?;
        input.rewind()?;
        output_of(self.command(program).args(["-batch", "-"]).stdin(input)).map(drop)
    }

    /// A `curl` that prints no progress, and takes neither the user's settings nor a proxy.
    pub fn curl(&self) -> Command {
        let mut curl = self.command("curl");
        curl.args(["-q", "-sS", "--noproxy", "*", "--max-time", "90"]);
        curl
    }

    /// Starts a command line in the background.
    pub fn spawn(&self, line: &str) -> Result<Process> {
        Process::spawn(self.command_line(line)?)
    }

    /// Calls `work` inside. Sockets that it opens stay in this namespace wherever they are used later.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        on_own_thread(|| join(&self.handle).map(|()| work())).context("cannot enter a network namespace")
    }

    /// Sets a network parameter, named as `sysctl` names it.
    pub fn sysctl(&self, name: &str, value: &str) -> Result<()> {
        let path = format!("/proc/sys/{}", name.replace('.', "/"));
        self.enter(|| std::fs::write(&path, value))?.with_context(|| format!("cannot set {name}"))
    }

    /// Joins two namespaces by a veth pair with Linux's default offloads, and brings both ends up.
    pub fn connect(&self, interface: &str, peer: &Namespace, peer_interface: &str) -> Result<()> {
        self.add_veth(interface, peer, peer_interface)?;
        peer.run(&format!("ip link set {peer_interface} up")).map(drop)
    }

    /// The peer's end stays down.
    pub(crate) fn add_veth(&self, interface: &str, peer: &Namespace, peer_interface: &str) -> Result<()> {
        let far_end = format!("name {peer_interface} netns {}", peer.path());
        self.run(&format!("ip link add name {interface} up type veth peer {far_end}")).map(drop)
    }

    fn command_line(&self, line: &str) -> Result<Command> {
        let mut words = line.split_whitespace();
        let mut command = self.command(words.next().context("an empty command line")?);
        command.args(words);
        Ok(command)
    }
}

fn join(handle: &File) -> io::Result<()> {
    // SAFETY: the descriptor is open, and no memory is involved.
    check(unsafe { libc::setns(handle.as_raw_fd(), libc::CLONE_NEWNET) })
}

/// A namespace belongs to a thread, so the caller's own is never changed.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
