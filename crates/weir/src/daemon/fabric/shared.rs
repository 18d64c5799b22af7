//! Runs the switch's side of what a fabric [shares](weir_controller::shared).

use std::sync::Arc;

use weir_controller::note::Note;
use weir_controller::shared::{self, Member, Premises};
use weir_engine::Switch;
use weir_inspect::monitor::spanning::Envoy;

use super::{Daemon, Handler};

pub struct Shared([Box<dyn Member>; 3]);

impl Default for Shared {
    fn default() -> Self {
        Self(shared::members())
    }
}

impl Handler for Shared {
    fn hear(&mut self, note: &Note, daemon: &Arc<Daemon>) {
        self.0.iter_mut().for_each(|member| member.hear(note, &**daemon));
    }

    fn tick(&mut self, daemon: &Arc<Daemon>) {
        self.0.iter_mut().for_each(|member| member.tick(&**daemon));
    }
}

impl Premises for Daemon {
    fn switch(&self) -> &Switch {
        self.datapath.switch()
    }

    fn now(&self) -> u64 {
        self.datapath.now()
    }

    fn confer(&self, envoy: Envoy) -> Envoy {
        let counts = self.datapath.pipeline().meters().next().is_some();
        if counts { self.datapath.confer(envoy, |envoy, now| envoy.now = now) } else { envoy }
    }

    fn tell(&self, note: &Note) -> bool {
        self.openflow.mailbox.has_master() && self.openflow.mailbox.tell(note)
    }
}
