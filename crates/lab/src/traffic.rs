//! Traffic from the kernel's own stack.

use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream};

use crate::{Namespace, PATIENCE, wait_until};
use anyhow::{Result, ensure};

pub fn pings(from: &Namespace, to: impl Into<IpAddr>) -> bool {
    from.run(&format!("ping -n -c 1 -W 0.3 {}", to.into())).is_ok()
}

pub fn wait_for_ping(from: &Namespace, to: impl Into<IpAddr> + Copy) -> Result<()> {
    wait_until(&format!("{} answers a ping", to.into()), || pings(from, to))
}

/// Sends `length` bytes over TCP to `address` and back, and compares them. The server listens on all its addresses.
/// Returns the one that it saw the bytes come from.
pub fn echo(client: &Namespace, server: &Namespace, address: impl Into<IpAddr>, length: usize) -> Result<IpAddr> {
    let address = address.into();
    let listener = server.enter(|| TcpListener::bind("[::]:0"))??;
    let target = (address, listener.local_addr()?.port()).into();
    let near = client.enter(|| TcpStream::connect_timeout(&target, PATIENCE))??;
    let (far, source) = listener.accept()?;
    let data: Vec<u8> = (0..length as u32).map(|at| (at.wrapping_mul(0x9e37_79b9) >> 24) as u8).collect();
    for (mut from, mut to) in [(&near, &far), (&far, &near)] {
        from.set_write_timeout(Some(PATIENCE))?;
        to.set_read_timeout(Some(PATIENCE))?;
        let mut received = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(|| from.write_all(&data).and_then(|()| from.shutdown(Shutdown::Write)));
            to.read_to_end(&mut received)
        })?;
        ensure!(received == data, "the {} bytes that arrived are not the {length} that were sent", received.len());
    }
    Ok(source.ip().to_canonical())
}

pub fn udp_socket(namespace: &Namespace, address: impl Into<IpAddr>, port: u16) -> Result<std::net::UdpSocket> {
    let address = address.into();
    let socket = namespace.enter(|| std::net::UdpSocket::bind((address, port)))??;
    socket.set_read_timeout(Some(PATIENCE))?;
    Ok(socket)
}
