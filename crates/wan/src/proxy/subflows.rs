//! Keeps a connection's subflows as the plan wants them. Only the caller opens any.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;

use socket2::Socket;
use weir_datapath::multipath::{self, PathManager};

use super::plan::{Path, Plan};

pub struct Subflows {
    first: Path,
    port: u16,
    server: IpAddr,
    /// From the callee's answer. Before that has come, the kernel would open no subflow.
    told: Option<Vec<IpAddr>>,
    /// The local addresses that have been used, in the order of their ids.
    locals: Vec<IpAddr>,
}

impl Subflows {
    pub fn new(first: Path, port: u16, server: IpAddr) -> Self {
        Self { first, port, server, told: None, locals: Vec::new() }
    }

    pub fn hear(&mut self, told: Vec<IpAddr>) {
        self.told = Some(told);
    }

    /// Opens those that are missing, such as one that was lost or one for a new link. What fails is left for the next time.
    pub fn mend(&mut self, socket: &Socket, plan: &Plan, manager: &PathManager) {
        let (Some(told), Some(peer)) = (&self.told, plan.peer(self.first.remote, self.server)) else { return };
        let (Some(token), Ok(open)) = (multipath::token(socket.as_fd()), multipath::subflows(socket.as_fd())) else {
            return;
        };
        for Path { local, remote } in plan.paths(peer, self.first, told) {
            if open.contains(&(local, remote)) {
                continue;
            }
            let position = self.locals.iter().position(|&used| used == local).unwrap_or_else(|| {
                self.locals.push(local);
                self.locals.len() - 1
            });
            if let Ok(id) = u8::try_from(position + 1) {
                let _ = manager.open(token, id, local, SocketAddr::new(remote, self.port));
            }
        }
    }
}

pub fn has_fallen_back(socket: &Socket) -> bool {
    multipath::token(socket.as_fd()).is_none()
}

/// When the last subflow is reset or times out, the kernel says nothing for a minute.
pub fn has_none_left(socket: &Socket) -> bool {
    multipath::subflows(socket.as_fd()).is_ok_and(|open| open.is_empty())
}
