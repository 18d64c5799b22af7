//! The transparent proxy, which carries hosts' plain TCP to another gateway as Multipath TCP.
//!
//! ```text
//! client ──TCP──▶ caller ══MPTCP, a subflow for each link══▶ callee ──TCP, from the client's address──▶ server
//! ```
//!
//! It has one thread, which lives in a [private namespace](Enclave) that the switch's flows lead into. There the gateway's
//! addresses are local, so to the flows it is one more WAN-aware host. Every gateway is both caller and callee.
//!
//! Between gateways the stream is cut into [messages](message), and only a message ends it. So whatever else happens to a
//! connection, such as the death of a daemon, reaches the hosts as a reset and never as the end of their data.
//!
//! | Module | Job |
//! |---|---|
//! | `message` | What gateways say to each other |
//! | `plan`, `subflows` | Who may call, which subflows a connection is to have, and opening those |
//! | `sockets`, `load` | The system calls |
//! | `stream`, `relay` | One direction, and one connection |
//! | `connections`, `quota` | Admission and limits |
//! | `server` | The thread |

mod connections;
mod load;
mod message;
mod plan;
mod quota;
mod relay;
mod server;
mod sockets;
mod stream;
mod subflows;

use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};

use mio::{Poll, Waker};
use weir_datapath::privileges::{self, Capabilities};
use weir_datapath::{Enclave, Veth};
use weir_policy::Wan;
use weir_wire::locks::lock;

pub(crate) use self::message::fuzz as fuzz_messages;
use self::plan::Plan;
use self::server::Server;
use crate::ProxyReport;

/// A running proxy. Dropping it [closes](Proxy::close) it.
pub struct Proxy {
    orders: Sender<(Order, Sender<io::Result<()>>)>,
    waker: Waker,
    report: Arc<Mutex<ProxyReport>>,
}

enum Order {
    Follow(Plan),
    Close,
}

impl Proxy {
    /// Its [veths](Veth::both) are up when this returns. Any that a dead daemon of the same name has left are replaced.
    pub fn start(switch: &str, wan: &Wan) -> io::Result<Self> {
        let (plan, switch, poll) = (Plan::new(wan)?, switch.to_owned(), Poll::new()?);
        let (orders, inbox) = mpsc::channel();
        let proxy = Self { orders, waker: Waker::new(poll.registry(), server::WAKER)?, report: Arc::default() };
        let ((tell, outcome), report) = (mpsc::channel(), Arc::clone(&proxy.report));
        weir_datapath::spawn("weir-proxy".into(), move || {
            match Enclave::enter(&switch, &Veth::both(&switch)).and_then(|enclave| Server::new(enclave, poll, plan)) {
                Ok(server) => {
                    // For transparent sockets, subflows and addresses.
                    privileges::keep(Capabilities::NET_ADMIN);
                    let _ = tell.send(Ok(()));
                    server.run(&inbox, &report);
                }
                Err(error) => drop(tell.send(Err(error))),
            }
        })?;
        outcome.recv().map_err(|_| closed())?.map(|()| proxy)
    }

    /// Connections stay, unless no peer has their gateway and their remote host any longer.
    pub fn reconfigure(&self, wan: &Wan) -> io::Result<()> {
        self.order(Order::Follow(Plan::new(wan)?))
    }

    pub fn report(&self) -> ProxyReport {
        *lock(&self.report)
    }

    /// Resets every connection, and deletes the veths. The resets get out only if the switch still forwards.
    pub fn close(&self) {
        // This fails if it is closed already.
        let _ = self.order(Order::Close);
    }

    fn order(&self, order: Order) -> io::Result<()> {
        let (tell, outcome) = mpsc::channel();
        self.orders.send((order, tell)).map_err(|_| closed())?;
        self.waker.wake()?;
        outcome.recv().map_err(|_| closed())?
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.close();
    }
}

fn closed() -> io::Error {
    io::Error::other("the proxy is closed")
}
