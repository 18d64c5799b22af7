//! The fabric as the API shows it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use weir_controller::{Controller, Dpid, Fabric, Host, Jack, Kind, Rejection, SwitchStatus, Tally};
use weir_wire::build::Mac;
use weir_wire::locks::lock;

use super::{Office, reports};
use crate::control::{FabricStatus, LinkEnd, Member, PolicyInForce, Rejected, Topology};
use crate::events::Log;
use crate::history::Time;
use crate::load::shown;
use crate::why::Location;

impl Office {
    pub fn status(&self) -> Result<FabricStatus> {
        let (switches, links, hosts, refused, findings) = self.handle.ask_board(|board| {
            let findings = reports::findings(&board.controller, board.clock.now());
            let (controller, fabric) = (&board.controller, board.controller.fabric());
            let rejected = |(dpid, Rejection { address, cause, time }): (Dpid, &Rejection)| Rejected {
                dpid: Some(format!("{dpid:016x}")),
                address: address.clone(),
                cause: cause.clone(),
                time: Time(*time),
            };
            let refused = controller.rejections().map(rejected).chain(board.failures.iter().cloned()).collect();
            (members(controller), fabric.links.len() / 2, fabric.hosts.len(), refused, findings)
        })?;
        let (file, reloading, log) = (self.steward.file(), lock(&self.reloading), self.journal.log.as_ref());
        Ok(FabricStatus {
            name: self.name.clone(),
            pid: std::process::id(),
            uptime: self.started.elapsed().as_secs(),
            file: shown(file.path()),
            policy: PolicyInForce { rules: file.policy.rules.len(), audit: file.policy.audit },
            reload_error: reloading.error.clone(),
            reloads: reloading.counts,
            standing: self.steward.status(),
            listeners: self.listeners.clone(),
            in_step: switches.iter().all(|switch| switch.in_step),
            switches,
            links,
            hosts,
            refused,
            findings,
            alerts: self.journal.alerts.load(Relaxed),
            events_lost: log.map_or(0, Log::lost),
            events_error: log.and_then(Log::failure),
        })
    }

    pub(super) fn members(&self) -> Result<Vec<Member>> {
        self.handle.ask(|controller, _| members(controller))
    }

    pub fn topology(&self) -> Result<Topology> {
        let fabric = self.fabric()?;
        let end = |&jack: &Jack| LinkEnd {
            switch: name(&fabric, jack.switch),
            port: jack.port,
            interface: interface(&fabric, jack),
        };
        let links = fabric.links.iter().filter(|(one, other)| one < other).map(|(one, other)| [end(one), end(other)]);
        let hosts = fabric.hosts.iter().map(|(mac, host)| location(&fabric, mac, host));
        Ok(Topology { links: links.collect(), hosts: hosts.collect() })
    }

    /// A copy, so that switches do not wait while it is looked at. Only a master has it.
    pub(super) fn fabric(&self) -> Result<Fabric> {
        let fabric = self.handle.ask(|controller, _| controller.term().map(|_| controller.fabric().clone()))?;
        fabric.ok_or_else(|| super::steward::Standby(self.steward.status().master).into())
    }
}

fn members(controller: &Controller) -> Vec<Member> {
    let (fabric, mut hosts) = (controller.fabric(), BTreeMap::<_, usize>::new());
    fabric.hosts.values().for_each(|host| *hosts.entry(host.at.switch).or_default() += 1);
    let member = |&weir_policy::Member { ref name, dpid, engine, .. }| {
        let SwitchStatus { address, software, is_weir, is_in_step, trouble, flows, groups, tally } =
            controller.status(dpid);
        let Tally { packet_ins, shed, changes, refused } = tally;
        let is_weir = address.as_ref().map(|_| is_weir).or(fabric.kind(dpid).map(|kind| kind != Kind::Stock));
        let kind = engine.map(|_| "engine").or(is_weir.map(|is_weir| if is_weir { "weir" } else { "stock" }));
        Member {
            name: name.to_string(),
            dpid: format!("{dpid:016x}"),
            kind: kind.map(Into::into),
            connected: address.is_some(),
            address,
            software,
            in_step: is_in_step,
            trouble,
            warnings: reports::warnings(controller, dpid),
            flows,
            groups,
            hosts: hosts.get(&dpid).copied().unwrap_or(0),
            packet_ins,
            shed,
            changes,
            errors: refused,
            engines: reports::engines(controller, dpid),
        }
    };
    fabric.policy.fabric.iter().flat_map(|fabric| &fabric.members).map(member).collect()
}

pub(super) fn name(fabric: &Fabric, switch: Dpid) -> String {
    fabric.switches.get(&switch).map_or_else(|| format!("{switch:016x}"), |switch| switch.name.to_string())
}

pub(super) fn location(fabric: &Fabric, mac: &Mac, Host { at, addresses }: &Host) -> Location {
    let entry = fabric.port(*at).and_then(|port| fabric.policy.port(port.entry?));
    Location {
        mac: weir_wire::mac::text(*mac),
        switch: name(fabric, at.switch),
        port: at.port,
        interface: interface(fabric, *at),
        port_name: entry.map(|entry| entry.name.to_string()),
        addresses: addresses.iter().map(ToString::to_string).collect(),
    }
}

fn interface(fabric: &Fabric, jack: Jack) -> String {
    fabric.port(jack).map(|port| port.name.clone()).unwrap_or_default()
}
