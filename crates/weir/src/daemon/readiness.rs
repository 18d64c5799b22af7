//! Telling whoever has started a switch or a controller that it is at work.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::output::note;

/// On standard output, and to a service manager as in sd_notify(3). The work goes on whether or not anyone listens.
pub fn announce_ready() {
    let _ = writeln!(io::stdout(), "weir: ready");
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET").filter(|socket| !socket.is_empty()) else { return };
    if let Err(error) = notify(&socket) {
        note(format_args!("cannot tell the service manager at NOTIFY_SOCKET={socket:?}: {error}"));
    }
}

fn notify(socket: &OsStr) -> io::Result<()> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(socket)?,
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address).map(drop)
}
