//! The daemon's part of load balancing: health checks, NIC assist, and what `weir status` says of both.

mod monitor;
mod probe;
mod status;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use weir_datapath::{Datapath, NicAssist};
use weir_engine::{Event, Health, Pipeline};

use self::monitor::Monitor;
pub use self::status::Balancing;
use crate::events::Hub;
use crate::output::note;

pub struct Balancer {
    monitor: Monitor,
    assist: OnceLock<NicAssist>,
}

impl Balancer {
    pub fn start(pipeline: &Pipeline, events: Hub) -> Result<Self> {
        let report = move |health: Health| {
            match &health.failure {
                Some(failure) => note(format_args!("backend {} is down: {failure}", health.backend)),
                None => note(format_args!("backend {} is up", health.backend)),
            }
            events.offer(&mut vec![Event::Health(health)]);
        };
        let monitor = Monitor::start(report).context("cannot start the health checks")?;
        monitor.watch(pipeline.pools());
        Ok(Self { monitor, assist: OnceLock::new() })
    }

    /// Call it before the pipeline is installed, so that no packet finds a dead backend healthy again.
    pub fn prepare(&self, pipeline: &Pipeline) {
        self.monitor.watch(pipeline.pools());
    }

    pub fn assist_nics(&self, datapath: &Datapath) -> Result<()> {
        let assist = NicAssist::start(datapath).context("cannot start NIC assist")?;
        self.assist.get_or_init(|| assist);
        Ok(())
    }

    pub fn stop(&self) {
        self.monitor.watch(&Default::default());
        self.assist.get().inspect(|assist| assist.stop());
    }

    pub fn status(&self, datapath: &Datapath) -> Balancing {
        let pipeline = datapath.pipeline();
        let open = open_connections(datapath, &pipeline);
        Balancing::new(&pipeline, &self.monitor, &open, self.assist.get().map(NicAssist::report))
    }
}

/// Counted when asked for, so that packets pay nothing, and connections count however they came into the table.
fn open_connections(datapath: &Datapath, pipeline: &Pipeline) -> HashMap<SocketAddr, u64> {
    let (pools, mut open) = (pipeline.pools(), HashMap::new());
    if !pools.is_empty() {
        for flows in datapath.connection_pages() {
            flows.iter().filter_map(|flow| pools.backend_of(flow)).for_each(|to| *open.entry(to).or_default() += 1);
        }
    }
    open
}
