//! `weir capture`: writes the packets of a running switch as pcapng.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use weir_capture::Census;
use weir_wire::locks::lock;

use crate::capture::Request;
use crate::control::{Instance, Window};
use crate::output::{counted, note};

/// Packets hold what people send.
const PERMISSIONS: u32 = 0o600;

#[derive(clap::Args)]
pub struct Args {
    /// Only the frames that match this expression, in tcpdump's syntax
    filter: Vec<String>,
    /// Write to this file [default: standard output, unless that is a terminal]
    #[arg(short, long, value_name = "FILE")]
    write: Option<PathBuf>,
    /// End after so many packets
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    /// End after this time, such as 30s
    #[arg(long, value_name = "TIME")]
    duration: Option<Window>,
    /// Only packets that are dropped, or would be without audit
    #[arg(long)]
    dropped: bool,
    #[command(flatten)]
    instance: Instance,
}

pub fn run(Args { filter, write, count, duration, dropped, instance }: Args) -> Result<ExitCode> {
    let path = write.filter(|path| path != "-");
    ensure!(
        path.is_some() || !io::stdout().is_terminal(),
        "a terminal cannot show pcapng: give -w FILE, or pipe it into `tshark -r -`"
    );
    let pieces =
        instance.follow("/v1/capture", Request { filter: Some(filter.join(" ")), count, duration, dropped })?;
    let mut out = match &path {
        Some(path) => (OpenOptions::new().write(true).create(true).truncate(true).mode(PERMISSIONS).open(path))
            .with_context(|| format!("cannot write {path:?}"))?,
        None => File::from(io::stdout().as_fd().try_clone_to_owned()?),
    };
    // It is locked while blocks are written.
    let census = Arc::new(Mutex::new(Census::default()));
    exit_on_signal(Arc::clone(&census))?;
    note(format_args!("capturing on {}", instance.name()?));
    let mut bytes = Vec::new();
    for piece in pieces {
        bytes.extend_from_slice(&piece?);
        let mut census = lock(&census);
        let whole = census.count(&bytes);
        match out.write_all(bytes.drain(..whole).as_slice()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            outcome => outcome.context("cannot write the capture")?,
        }
    }
    summarise(&lock(&census));
    Ok(ExitCode::SUCCESS)
}

/// The first signal waits for a block's end, so that the file is whole. A second one does not.
fn exit_on_signal(census: Arc<Mutex<Census>>) -> Result<()> {
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&is_signalled))?;
        signal_hook::flag::register(signal, Arc::clone(&is_signalled))?;
    }
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let wait = move || {
        signals.forever().next();
        let census = lock(&census);
        summarise(&census);
        std::process::exit(0)
    };
    weir_datapath::spawn("weir-signals".into(), wait).context("cannot start a thread")
}

fn summarise(census: &Census) {
    note(format_args!("{} captured, {} lost", counted(census.packets as usize, "packet"), census.lost()));
}
