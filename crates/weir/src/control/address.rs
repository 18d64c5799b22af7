//! Where a switch's control socket is.
//!
//! Every switch on a machine has a name of its own and listens on `NAME.sock` in one directory, so any of them can be
//! reached from any network namespace. One that was given no name is named after its namespace.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use socket2::{Domain, SockAddr, Socket, Type};

const BACKLOG: i32 = 128;

/// The flag that picks one of a machine's switches.
#[derive(clap::Args)]
pub struct Instance {
    /// The switch's name, when several run on this machine [default: one for each network namespace]
    #[arg(long, global = true, value_parser = parse_name)]
    name: Option<String>,
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_name = (1..=48).contains(&text.len()) && text.bytes().all(is_allowed);
    is_name.then(|| text.into()).ok_or("a name has 1 to 48 letters, digits, '-' and '_'")
}

impl Instance {
    pub fn name(&self) -> Result<String> {
        if let Some(name) = &self.name {
            return Ok(name.clone());
        }
        let namespace = fs::metadata("/proc/self/ns/net").context("cannot tell the network namespace; give --name")?;
        Ok(format!("netns-{}", namespace.ino()))
    }

    pub fn or_named(self, name: &str) -> Self {
        Self { name: self.name.or(Some(name.into())) }
    }

    pub fn is_named(&self) -> bool {
        self.name.is_some()
    }

    pub fn connect(&self) -> Result<UnixStream> {
        let path = socket_path(&self.name()?);
        match UnixStream::connect(&path) {
            Err(error) if is_nobody(&error) => {
                let missing = match &self.name {
                    Some(name) => format!("no switch named {name} is running"),
                    None => "no unnamed switch is running in this network namespace".into(),
                };
                bail!("{missing}{}", Self::alternatives())
            }
            stream => stream.map_err(|error| unreached(&path, &error)),
        }
    }

    /// The end of a sentence which says that the switch was not found.
    pub fn alternatives() -> String {
        match running().as_slice() {
            [] => String::new(),
            others => format!("; --name can choose {}", others.join(", ")),
        }
    }

    /// Where its read token is kept if no better place is known.
    pub fn token_file(&self) -> Result<PathBuf> {
        Ok(socket_path(&self.name()?).with_extension("read-token"))
    }

    /// The same for its history.
    pub fn history_file(&self) -> Result<PathBuf> {
        Ok(socket_path(&self.name()?).with_extension("history"))
    }

    /// Where it lists what `--cpus` has changed.
    pub fn cpus_file(&self) -> Result<PathBuf> {
        Ok(socket_path(&self.name()?).with_extension("cpus"))
    }

    /// Where it speaks OpenFlow.
    pub fn openflow_socket(&self) -> Result<PathBuf> {
        Ok(socket_path(&self.name()?).with_extension("openflow"))
    }

    pub fn is_running(&self) -> Result<bool> {
        let path = socket_path(&self.name()?);
        match UnixStream::connect(&path) {
            Err(error) if is_nobody(&error) => Ok(false),
            stream => stream.map(|_| true).map_err(|error| unreached(&path, &error)),
        }
    }

    /// Has `clear` run unless the switch does, and removes the socket of one that was killed. None can start meanwhile.
    pub fn clear_away(&self, clear: impl FnOnce() -> Result<()>) -> Result<()> {
        // Whoever may not use the directory can still be told that there is nothing to clear.
        let _turn = take_turn(&directory());
        if self.is_running()? {
            return Ok(());
        }
        drop(SocketFile(socket_path(&self.name()?)));
        drop(SocketFile(self.openflow_socket()?));
        // It is in memory, and nobody else would ever remove it.
        let _ = fs::remove_file(self.history_file()?);
        clear()
    }

    /// Takes the name, also from a switch that was killed.
    pub fn listen(&self) -> Result<(UnixListener, SocketFile)> {
        let (name, directory) = (self.name()?, directory());
        let path = socket_path(&name);
        let _turn = take_turn(&directory).map_err(|error| {
            let advice = if_forbidden(&error, "; try sudo, or for a controller name another directory in WEIR_RUN_DIR");
            anyhow!("cannot use {}: {error}{advice}", directory.display())
        })?;
        crate::files::warn_if_public(&directory);
        if UnixStream::connect(&path).is_ok() {
            bail!("a switch named {name} is already running; give this one another --name");
        }
        let listener = bind(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
        Ok((listener, SocketFile(path)))
    }
}

/// Removes the socket's file on drop.
pub struct SocketFile(PathBuf);

impl SocketFile {
    /// Takes the place of a socket on which nobody listens, and of nothing else.
    pub fn bind(path: &Path) -> Result<(UnixListener, Self)> {
        if let Ok(found) = fs::symlink_metadata(path) {
            ensure!(found.file_type().is_socket(), "there is a file of that name, and it is no socket");
            ensure!(UnixStream::connect(path).is_err_and(|error| is_nobody(&error)), "it is in use");
        }
        Ok((bind(path)?, Self(path.into())))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // A file that stays is replaced by the next switch of this name.
        let _ = fs::remove_file(&self.0);
    }
}

/// Where the user has moved the sockets to.
pub fn moved_run_dir() -> Option<PathBuf> {
    std::env::var_os("WEIR_RUN_DIR").filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn directory() -> PathBuf {
    moved_run_dir().unwrap_or_else(|| "/run/weir".into())
}

fn socket_path(name: &str) -> PathBuf {
    directory().join(format!("{name}.sock"))
}

/// Locks the directory, so that two switches that start together cannot both find a name free.
fn take_turn(directory: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let handle = File::open(directory)?;
    handle.lock()?;
    Ok(handle)
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // The file is born with the socket's own mode, so it is never open to others.
    File::from(OwnedFd::from(socket.try_clone()?)).set_permissions(Permissions::from_mode(0o600))?;
    fs::remove_file(path).or_else(|error| if is_nobody(&error) { Ok(()) } else { Err(error) })?;
    socket.bind(&SockAddr::unix(path)?)?;
    socket.listen(BACKLOG)?;
    Ok(OwnedFd::from(socket).into())
}

fn unreached(path: &Path, error: &io::Error) -> anyhow::Error {
    anyhow!("cannot connect to {}: {error}{}", path.display(), if_forbidden(error, "; try sudo"))
}

fn if_forbidden(error: &io::Error, advice: &'static str) -> &'static str {
    if error.kind() == io::ErrorKind::PermissionDenied { advice } else { "" }
}

fn is_nobody(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

fn running() -> Vec<String> {
    let files = fs::read_dir(directory()).into_iter().flatten().flatten();
    let names = files.filter_map(|file| parse_name(file.file_name().to_str()?.strip_suffix(".sock")?).ok());
    let mut names: Vec<_> = names.filter(|name| UnixStream::connect(socket_path(name)).is_ok()).collect();
    names.sort();
    names
}
