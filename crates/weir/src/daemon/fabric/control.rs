//! The switch's control routes: from the master, or from the state directory while there is none.

use std::sync::Arc;

use anyhow::Result;
use weir_controller::control::Plan;
use weir_controller::note::Note;
use weir_datapath::privileges::entrust;

use super::Handler;
use crate::daemon::Daemon;
use crate::output::note;

#[derive(Default)]
pub struct ControlRoutes {
    /// As the state directory has it.
    saved: Option<Plan>,
}

impl Handler for ControlRoutes {
    fn start(&mut self, daemon: &Arc<Daemon>) {
        self.restore(daemon).unwrap_or_else(|error| note(format_args!("{error:#}")));
    }

    fn hear(&mut self, heard: &Note, daemon: &Arc<Daemon>) {
        let Note::Control(plan) = heard else { return };
        daemon.openflow.set_control_routes(plan.clone());
        if let Some(state) = daemon.state.as_ref().filter(|_| *plan != self.saved) {
            match entrust(|| state.save_control_routes(plan.as_ref())) {
                Ok(()) => self.saved.clone_from(plan),
                Err(error) => note(format_args!("{error:#}")),
            }
        }
    }
}

impl ControlRoutes {
    fn restore(&mut self, daemon: &Daemon) -> Result<()> {
        let Some(state) = &daemon.state else { return Ok(()) };
        self.saved = entrust(|| state.load_control_routes())?;
        let Some(plan) = &self.saved else { return Ok(()) };
        let (status, links) = (daemon.openflow.status(), daemon.datapath.links());
        let is_other =
            |(port, name): &(u32, &str)| links.iter().any(|it| it.number == *port && it.interface.name != *name);
        let objection = if daemon.source.is_some() || status.controllers.is_empty() {
            Some("the switch is in no fabric".into())
        } else if status.dpid != format!("{:016x}", plan.switch) {
            Some(format!("they are for the datapath id {:x}", plan.switch))
        } else {
            plan.ports().find(is_other).map(|(port, name)| format!("port {port} was {name:?}"))
        };
        match objection {
            Some(why) => note(format_args!("the control routes in the state directory are not used: {why}")),
            None => {
                daemon.openflow.set_control_routes(Some(plan.clone()));
                note("restored the control routes from the state directory");
            }
        }
        Ok(())
    }
}
