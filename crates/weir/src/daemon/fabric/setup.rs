//! Gives the ports the queues of the fabric's policy, and tells the master which sets the switch has.
//!
//! How facts are learned is in the same note, and is [followed](crate::openflow) before the flows behind it.

use std::sync::Arc;

use weir_controller::judge::Equipment;
use weir_controller::note::Note;

use super::Handler;
use crate::daemon::Daemon;
use crate::output::note;

#[derive(Default)]
pub struct Outfitter {
    /// The ports that have their queues from a master. Those of `--queues` on any other stay.
    shaped: Vec<u32>,
    troubles: Vec<String>,
}

impl Handler for Outfitter {
    fn hear(&mut self, heard: &Note, daemon: &Arc<Daemon>) {
        let Note::Setup(setup) = heard else { return };
        let earlier = std::mem::replace(&mut self.shaped, setup.plans().map(|(port, _)| port).collect());
        for &port in earlier.iter().filter(|port| !self.shaped.contains(port)) {
            // It fails only if the port has gone.
            let _ = daemon.datapath.set_queues(port, None);
        }
        let troubles = setup.plans().filter_map(|(port, plan)| {
            let outcome =
                plan.and_then(|plan| daemon.datapath.set_queues(port, Some(plan)).map_err(|it| it.to_string()));
            outcome.err().map(|why| format!("cannot set the queues of port {port}: {why}"))
        });
        let troubles: Vec<_> = troubles.collect();
        if troubles != self.troubles {
            troubles.iter().for_each(note);
            self.troubles = troubles;
            self.meet_master(daemon);
        }
    }

    fn meet_master(&mut self, daemon: &Arc<Daemon>) {
        let equipment = Equipment { sets: daemon.openflow.set_names.clone(), troubles: self.troubles.clone() };
        daemon.openflow.mailbox.tell(&Note::Equipment(equipment));
    }
}
