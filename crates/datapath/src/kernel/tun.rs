//! One queue of a TAP interface.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use super::check;

/// Creates the interface or joins it. Frames carry a virtio header, so the far side may leave its offloads on.
pub fn open(name: &str, multi_queue: bool) -> io::Result<File> {
    let file = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    let mut request = blank_request();
    for (slot, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *slot = byte as libc::c_char;
    }
    let queues = if multi_queue { libc::IFF_MULTI_QUEUE } else { 0 };
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR | queues) as libc::c_short;
    // An interface that existed before remembers the header size of its last user.
    let header_size: libc::c_int = 10;
    let offloads = libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6;
    // SAFETY: each request gets the type of argument that it is defined with.
    unsafe {
        check(libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request))?;
        check(libc::ioctl(file.as_raw_fd(), libc::TUNSETVNETHDRSZ, &raw const header_size))?;
        check(libc::ioctl(file.as_raw_fd(), libc::TUNSETOFFLOAD, libc::c_ulong::from(offloads)))?;
    }
    Ok(file)
}

/// Where the interface of an open queue is now.
pub enum Whereabouts {
    /// In this network namespace, under this name.
    Here(String),
    Elsewhere,
    Deleted,
}

pub fn locate(queue: &File) -> io::Result<Whereabouts> {
    let mut request = blank_request();
    // SAFETY: the first request fills an `ifreq`. The second returns a new descriptor, which has no other owner.
    let namespace = unsafe {
        check(libc::ioctl(queue.as_raw_fd(), libc::TUNGETIFF, &raw mut request))
            .and_then(|_| check(libc::ioctl(queue.as_raw_fd(), libc::TUNGETDEVNETNS)))
            .map(|descriptor| File::from_raw_fd(descriptor))
    };
    let namespace = match namespace {
        Err(error) if error.raw_os_error() == Some(libc::EBADFD) => return Ok(Whereabouts::Deleted),
        namespace => namespace?,
    };
    if namespace.metadata()?.ino() != fs::metadata("/proc/thread-self/ns/net")?.ino() {
        return Ok(Whereabouts::Elsewhere);
    }
    let name: Vec<u8> = request.ifr_name.iter().map(|&byte| byte as u8).take_while(|&byte| byte != 0).collect();
    Ok(Whereabouts::Here(String::from_utf8_lossy(&name).into_owned()))
}

fn blank_request() -> libc::ifreq {
    // SAFETY: zero is valid for its integers and its raw pointer.
    unsafe { std::mem::zeroed() }
}
