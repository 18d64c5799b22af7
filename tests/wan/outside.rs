//! Connections through NAT, as the server sees them.

use std::io::{ErrorKind, Read};
use std::net::{IpAddr, UdpSocket};

use anyhow::{Context, Result, ensure};
use weir_lab::traffic::{Conversation, Session, WORDS, expect, udp_socket};
use weir_lab::wan::{Version, Wan, client_address, server_address};

/// UDP to a server that answers whichever address a datagram comes from.
pub struct Flow {
    pub near: UdpSocket,
    far: UdpSocket,
}

impl Flow {
    pub fn open(wan: &Wan, version: Version) -> Result<Self> {
        let near = udp_socket(&wan.client, client_address(1, version), 0)?;
        let far = udp_socket(&wan.server, server_address(version), 0)?;
        near.connect(far.local_addr()?)?;
        Ok(Self { near, far })
    }

    pub fn server_port(&self) -> Result<u16> {
        Ok(self.far.local_addr()?.port())
    }

    /// Sends one datagram, which must arrive and be answered. Returns where it came from.
    pub fn source(&self) -> Result<IpAddr> {
        self.round_trip(WORDS)
    }

    fn round_trip(&self, data: &[u8]) -> Result<IpAddr> {
        let mut buffer = vec![0; data.len()];
        self.near.send(data)?;
        let (length, source) = self.far.recv_from(&mut buffer).context("the datagram did not arrive")?;
        self.far.send_to(&buffer[..length], source)?;
        expect(&self.near, 0, data).map(|()| source.ip())
    }
}

impl Conversation for Flow {
    fn exchange(&self, data: &[u8]) -> Result<()> {
        self.round_trip(data).map(drop)
    }
}

/// Waits for a reset at the client, which sends nothing.
pub fn assert_reset(session: &Session) -> Result<()> {
    let outcome = session.ends()[0].read(&mut [0]).map_err(|error| error.kind());
    ensure!(outcome == Err(ErrorKind::ConnectionReset), "the client was not reset: {outcome:?}");
    Ok(())
}
