//! Tells the [`Placer`] what the switch consists of, for as long as that runs.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use weir_datapath::privileges;
use weir_wire::locks::lock;

use super::Daemon;
use crate::cpus::{CpuStatus, Placer, Scene};

#[derive(Default)]
pub struct Pinning {
    placer: Mutex<Option<Placer>>,
    /// Apart, since moving a function's memory can take seconds.
    status: Mutex<Option<CpuStatus>>,
}

impl Pinning {
    pub fn status(&self) -> Option<CpuStatus> {
        lock(&self.status).clone()
    }

    /// Gives the functions and the cache back.
    pub fn undo(&self) {
        lock(&self.placer).take().into_iter().for_each(Placer::undo);
    }
}

impl Daemon {
    /// When this returns, the workers and the functions that run are in place.
    pub fn pin(self: &Arc<Self>, placer: Option<Placer>) -> Result<()> {
        let Some(round) = placer.as_ref().map(Placer::round) else { return Ok(()) };
        *lock(&self.pinning.placer) = placer;
        self.follow_placement();
        let daemon = Arc::clone(self);
        let follow = move || {
            loop {
                std::thread::sleep(round);
                daemon.follow_placement();
            }
        };
        privileges::spawn("weir-cpus", privileges::PLACEMENT, follow).context("cannot start a thread")
    }

    fn follow_placement(&self) {
        let scene = Scene {
            ports: self.datapath.links().into_iter().map(|link| link.interface).collect(),
            catalog: self.policy().map(|file| Arc::clone(&file.policy.catalog)).unwrap_or_default(),
            workers: self.datapath.worker_threads().into_iter().zip(self.datapath.worker_loads()).collect(),
        };
        let status = lock(&self.pinning.placer).as_mut().map(|placer| placer.follow(&scene));
        *lock(&self.pinning.status) = status;
    }
}
