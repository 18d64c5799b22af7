//! OpenFlow on a running switch: the sockets, and the thread that keeps the tables.
//!
//! One thread owns the [`Agent`](weir_openflow::agent::Agent) and every connection, so changes to the tables have one
//! order. It never waits for a peer, and no worker ever waits for it: they leave what they have in a bounded
//! [`Mailbox`]. Every switch has this thread, since timeouts and `learn` change the tables without any controller.

mod additions;
mod args;
mod connection;
mod device;
mod dialer;
mod endpoint;
mod inbox;
mod keeper;
mod learning;
mod listener;
mod mailbox;
mod standalone;
mod stream;
mod tls;

use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use weir_datapath::Datapath;
use weir_datapath::privileges;
use weir_engine::{Entries, Pipeline};

pub use self::additions::joined;
pub use self::args::{OpenFlowArgs, Plan, Rules};
pub use self::connection::Ending;
pub use self::endpoint::Passive;
pub use self::inbox::Tidings;
use self::keeper::Keeper;
pub use self::listener::Listener;
pub use self::mailbox::Mailbox;
pub use self::stream::Stream;
pub use self::tls::{Credentials, has_name};
use crate::balancer::Balancer;
use crate::control::OpenFlowStatus;

pub struct OpenFlow {
    pub mailbox: Arc<Mailbox>,
    /// Without a file, the tables have started empty.
    pub expects_controller: bool,
    pub set_names: Vec<String>,
}

/// While it lasts, nothing else changes the tables.
pub struct Pause {
    resume: mpsc::Sender<Arc<Pipeline>>,
}

impl OpenFlow {
    /// No connection is made or taken until [`OpenFlow::open`].
    pub fn start(
        plan: Plan,
        (mailbox, poll): (Arc<Mailbox>, mio::Poll),
        datapath: &Arc<Datapath>,
        balancer: &Arc<Balancer>,
    ) -> Result<Self> {
        let (expects_controller, set_names) = (plan.expects_controller(), plan.sets.names());
        let (own, device) =
            (Arc::clone(&mailbox), device::Live::new(datapath, balancer, &mailbox, &plan.sets.learning));
        privileges::spawn("weir-openflow", privileges::NOTHING, move || Keeper::new(plan, own, poll, device).run())
            .context("cannot start a thread")?;
        Ok(Self { mailbox, expects_controller, set_names })
    }

    pub fn open(&self) -> Result<()> {
        self.ask(Keeper::open).context("cannot open the OpenFlow connections")
    }

    pub fn close(&self) {
        self.ask(Keeper::close);
    }

    pub fn set_control_routes(&self, plan: Option<weir_controller::control::Plan>) {
        self.ask(|keeper| keeper.set_control_routes(plan));
    }

    pub fn status(&self) -> OpenFlowStatus {
        self.ask(|keeper| keeper.status())
    }

    /// For a reload. Also gives what controllers and packets have added. It can fail only if it `reads_sets` again.
    pub fn pause(&self, reads_sets: bool) -> Result<(Pause, Entries)> {
        let ((tell, additions), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
        self.mailbox.post(move |keeper| keeper.pause(reads_sets, &tell, &resumed));
        Ok((Pause { resume }, additions.recv().expect("the thread ends only with the process")?))
    }

    fn ask<T: Send + 'static>(&self, question: impl FnOnce(&mut Keeper) -> T + Send + 'static) -> T {
        let (tell, answer) = mpsc::channel();
        self.mailbox.post(move |keeper| drop(tell.send(question(keeper))));
        answer.recv().expect("the thread ends only with the process")
    }
}

impl Pause {
    /// The workers have this pipeline now.
    pub fn end_with(self, pipeline: &Arc<Pipeline>) {
        let _ = self.resume.send(Arc::clone(pipeline));
    }
}

/// Tells the machine's switches apart, and stays the same when one is restarted.
fn default_dpid(name: &str) -> u64 {
    let mut hash = sha1_smol::Sha1::from(std::fs::read("/etc/machine-id").unwrap_or_default());
    hash.update(name.as_bytes());
    let [a, b, c, d, e, f, ..] = hash.digest().bytes();
    u64::from_be_bytes([0, 0, a, b, c, d, e, f])
}
