//! What a running switch says of itself.

use weir_wire::locks::lock;

use super::Daemon;
use crate::control::{Facts, Guarantees, Kernel, Outage, PolicyInForce, Reloads, Status, WanStatus};

impl Daemon {
    pub fn status(&self, with_rules: bool) -> Status {
        let offload = self.offload.as_ref().filter(|_| self.datapath.offload_error.is_none());
        let reason = self.datapath.offload_error.clone().or_else(|| offload.is_none().then(|| "--no-offload".into()));
        let (strategy, slots) =
            (offload.map(|offload| offload.strategy.to_string()), offload.map_or(0, |offload| offload.slots));
        let stays = self.outage != Outage::Detached;
        let reload_error = lock(&self.reload_error).clone();
        let signatures = lock(&self.in_force).signatures.clone();
        let policy = PolicyInForce::of(&lock(&self.in_force));
        let reloads = Reloads { rolled_back: self.trials.rollbacks(), ..*lock(&self.reloads) };
        let facts = Facts {
            kernel: Kernel { active: offload.is_some(), reason, strategy, slots, connections: 0, forwarded: 0 },
            guarantees: Guarantees {
                on_failure: self.outage,
                survives_crash: stays && offload.is_some() && self.datapath.is_adoptable,
                survives_restart: stays && self.state.is_some(),
            },
            openflow: self.openflow.status(),
            cpus: self.pinning.status(),
            name: self.name.clone(),
            uptime: self.started.elapsed(),
            flows: self.source_name(),
            port_names: self.port_names().into_iter().chain(lock(&self.chain_ports).clone()).collect(),
            queues: self.datapath.queues(),
            policy,
            reload_error,
            reloads,
            unconfirmed: self.trials.unconfirmed(),
            signatures,
            events_lost: self.events.lost() + self.notices.lost(),
            events_error: self.events.failure(),
            max_connections: self.max_connections,
            chaining: self.datapath.chains().into(),
            chain_alerts: self.notices.alerts(),
            balancing: self.balancer.status(&self.datapath),
            wan: self.wan_report(),
        };
        Status::new(facts, &self.datapath.report(with_rules || self.datapath.pipeline().has_verdicts()), with_rules)
    }

    /// None unless it is a gateway.
    pub fn wan_status(&self) -> Option<WanStatus> {
        Some(WanStatus::new(self.wan_report()?, &self.datapath.report(false).ports))
    }
}
