//! A TCP or UDP connection of which the test holds both ends, and in which the server speaks first.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};

use anyhow::{Context, Result};
use socket2::{SockAddr, Socket};
use weir_lab::traffic::{Session, udp_socket};
use weir_lab::{Weir, eventually, pour};

use crate::rig::{Rig, number};

pub struct Talk {
    pub client: Socket,
    pub server: Socket,
}

impl Talk {
    pub fn tcp(rig: &Rig, to: IpAddr) -> Result<Self> {
        Self::tcp_at(rig, (to, 0).into())
    }

    pub fn tcp_at(rig: &Rig, to: SocketAddr) -> Result<Self> {
        let [client, server] = Session::open(&rig.client, &rig.server, to)?.ends().map(TcpStream::try_clone);
        Ok(Self { client: client?.into(), server: server?.into() })
    }

    pub fn udp(rig: &Rig, to: IpAddr) -> Result<Self> {
        Self::udp_at(rig, (to, 0).into())
    }

    /// The address may be a virtual one. Port 0 is any.
    pub fn udp_at(rig: &Rig, to: SocketAddr) -> Result<Self> {
        let (client, server) = (udp_socket(&rig.client, [0; 16], 0)?, udp_socket(&rig.server, [0; 16], to.port())?);
        client.connect((to.ip(), server.local_addr()?.port()))?;
        client.send(b"?")?;
        server.connect(server.recv_from(&mut [0]).context("the first datagram did not arrive")?.1)?;
        Ok(Self { client: client.into(), server: server.into() })
    }

    /// The server speaks first, so a firewall that has lost the connection cannot pick it up again.
    pub fn exchange(&self, rounds: usize) -> Result<()> {
        for (mut from, mut to) in [(&self.server, &self.client), (&self.client, &self.server)].repeat(rounds) {
            from.write_all(b"?")?;
            to.read_exact(&mut [0]).context("the connection is cut")?;
        }
        Ok(())
    }

    /// Sends more than any window holds, both ways. For TCP.
    pub fn transfer(&self) -> Result<()> {
        const LENGTH: usize = 8 << 20;
        pour(&self.server, &self.client, LENGTH)?;
        pour(&self.client, &self.server, LENGTH)
    }

    /// Talks until the engine sees nothing of it.
    pub fn settle(&self, weir: &Weir) -> Result<()> {
        eventually("the kernel forwards both ways", || {
            let before = engine_packets(weir)?;
            self.exchange(8)?;
            Ok(engine_packets(weir)? == before)
        })
    }
}

pub fn engine_packets(weir: &Weir) -> Result<u64> {
    let status = weir.ask("status")?;
    status["workers"].as_array().into_iter().flatten().map(|worker| number(&worker["packets"])).sum()
}

/// Takes what has arrived at a socket, and says whether there was anything.
pub fn has_heard(mut socket: &Socket) -> Result<bool> {
    socket.set_nonblocking(true)?;
    let datagrams = std::iter::from_fn(|| socket.read(&mut [0; 2048]).ok().filter(|&length| length > 0)).count();
    socket.set_nonblocking(false)?;
    Ok(datagrams > 0)
}

/// As it is on the wire, also for an IPv4 address of an IPv6 socket.
pub fn address_of(end: io::Result<SockAddr>) -> SocketAddr {
    let address = end.unwrap().as_socket().unwrap();
    (address.ip().to_canonical(), address.port()).into()
}
