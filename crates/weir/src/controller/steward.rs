//! Who leads, and which policy is in force, for a controller that is alone and has no store.

use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_controller::Controller;

use super::Handle;
use crate::daemon::lock;
use crate::load::PolicyFile;

pub struct Steward {
    name: String,
    file: Mutex<Arc<PolicyFile>>,
    generation: Mutex<Option<u64>>,
    handle: OnceLock<Handle>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Standing {
    pub role: String,
    pub master: Option<String>,
    pub generation: Option<u64>,
    pub store: String,
    pub file_differs: bool,
    pub trouble: Option<String>,
}

#[derive(Debug)]
pub struct Standby(pub Option<String>);

impl Steward {
    pub fn open(name: &str, file: Arc<PolicyFile>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), file: file.into(), generation: Mutex::default(), handle: OnceLock::new() })
    }

    pub fn start(&self, handle: Handle) -> Result<()> {
        self.handle.get_or_init(|| handle).ask(|controller, now| controller.lead(1, &Default::default(), now))
    }

    pub fn stop(&self) {}

    pub fn attend(&self, controller: &mut Controller, _now: u64) {
        *lock(&self.generation) = controller.term();
        controller.take_writes();
    }

    pub fn file(&self) -> Arc<PolicyFile> {
        Arc::clone(&lock(&self.file))
    }

    pub fn reload(&self, file: Arc<PolicyFile>) -> Result<()> {
        let policy = Arc::new(file.policy.clone());
        *lock(&self.file) = file;
        self.handle.get().context("it has not started")?.ask(|controller, now| controller.set_policy(policy, now))
    }

    pub fn status(&self) -> Standing {
        let generation = *lock(&self.generation);
        let (role, master) = (generation.map_or("standby", |_| "master").into(), generation.map(|_| self.name.clone()));
        Standing { role, master, generation, store: "none".into(), file_differs: false, trouble: None }
    }
}

impl std::fmt::Display for Standby {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "this controller is a standby; the master is {}", self.0.as_deref().unwrap_or("unknown"))
    }
}

impl std::error::Error for Standby {}
