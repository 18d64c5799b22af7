//! The far end of a TAP interface, as QEMU holds it.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};

use crate::{Namespace, check, wait_until};

/// The interface lasts as long as this does.
pub struct Tap(File);

impl Tap {
    /// It is down at first.
    pub fn create(namespace: &Namespace, name: &str) -> Result<Self> {
        let open = || -> io::Result<Self> {
            let file = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
            let mut request = [0u8; size_of::<libc::ifreq>()];
            request.iter_mut().zip(name.bytes().take(libc::IFNAMSIZ - 1)).for_each(|(place, byte)| *place = byte);
            request[libc::IFNAMSIZ..][..2].copy_from_slice(&((libc::IFF_TAP | libc::IFF_NO_PI) as u16).to_ne_bytes());
            // SAFETY: the kernel reads and writes one `struct ifreq`, which is the size of `request`.
            check(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) })?;
            Ok(Self(file))
        };
        namespace.enter(open)?.with_context(|| format!("cannot create {name}"))
    }

    pub fn send(&self, frame: &[u8]) -> Result<()> {
        Ok((&self.0).write_all(frame)?)
    }

    /// Waits for this very frame.
    pub fn expect(&self, frame: &[u8]) -> Result<()> {
        let mut buffer = vec![0; frame.len() + 1];
        wait_until("the frame arrives", || (&self.0).read(&mut buffer).is_ok_and(|length| buffer[..length] == *frame))
    }
}
