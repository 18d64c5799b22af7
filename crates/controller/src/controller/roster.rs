//! The fabric's switches and their ports: who is admitted, and what is remembered of them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weir_openflow::message::FlowStats;
use weir_policy::Member;
use weir_wire::build::Mac;

use super::{Controller, SessionId};
use crate::session::Session;
use crate::{Dpid, Event, Jack, Kind, Port, Records, Switch, key_of_switch};

const PREFIX: &str = "switches/";

#[derive(Serialize, Deserialize)]
struct Record {
    is_weir: bool,
    ports: BTreeMap<u32, PortRecord>,
}

#[derive(Serialize, Deserialize)]
struct PortRecord {
    name: String,
    mac: Mac,
    is_up: bool,
}

impl Controller {
    pub fn member(&self, dpid: Dpid) -> Option<&Member> {
        self.fabric.member(dpid)
    }

    /// Why the policy has no place for it.
    pub(super) fn objection(&self, session: &Session) -> Option<String> {
        let Some(Member { name, engine, .. }) = self.member(session.dpid?) else {
            return Some("the policy has no switch with this datapath id".into());
        };
        if session.caller.is_certified_as.as_ref().is_some_and(|is_certified_as| !is_certified_as(name)) {
            return Some(format!("its certificate does not have the name {name}"));
        }
        (engine.is_some() && !session.is_weir()).then(|| format!("{name} is an engine, and this is not weir"))
    }

    pub(super) fn admit(&mut self, id: SessionId) {
        let Some((session, dpid)) = self.sessions.get(&id).and_then(|it| Some((it, it.dpid?))) else { return };
        let rival = self.session_of(dpid).map(|_| "another connection has this datapath id".into());
        let (objection, term, now) = (self.objection(session).or(rival), self.term(), self.now);
        let Some(session) = self.sessions.get_mut(&id) else { return };
        if let Some(cause) = objection {
            session.end(&cause);
            let address = session.caller.address.clone();
            return self.reject(dpid, address, cause);
        }
        session.take_role(term, now);
        self.seats.insert(dpid, id);
        self.partings.remove(&dpid);
        self.rejections.remove(&dpid);
    }

    pub(super) fn restore(&mut self, records: &Records) {
        for (dpid, record) in records.of_switches(PREFIX) {
            let switch = record.and_then(|Record { is_weir, ports }| {
                let port = |PortRecord { name, mac, is_up }| Port { name, mac, is_up, entry: None };
                self.switch(dpid, is_weir, ports.into_iter().map(|(number, it)| (number, port(it))).collect())
            });
            match switch {
                Some(switch) => drop(self.fabric.switches.insert(dpid, switch)),
                None => drop(self.unsaved.insert(dpid)),
            }
        }
        self.fabric.revisions.switches += 1;
    }

    pub(super) fn join(&mut self, dpid: Dpid, fleeting: &[FlowStats]) {
        let is_weir = self.session_of(dpid).is_some_and(Session::is_weir);
        let Some((mastery, ..)) = self.session_mut(dpid).and_then(Session::as_master) else { return };
        mastery.has_joined = true;
        let (ports, notes) = (mastery.ports.clone(), std::mem::take(&mut mastery.early_notes));
        let Some(switch) = self.switch(dpid, is_weir, ports) else { return };
        let is_known = self.fabric.switches.contains_key(&dpid);
        let changed = self.replace(dpid, Switch { is_connected: true, ..switch });
        self.report_switch(dpid, "joined", None);
        self.tell(&Event::Joined(dpid, fleeting));
        changed.into_iter().filter(|_| is_known).for_each(|jack| _ = self.tell(&Event::PortChanged(jack)));
        notes.iter().for_each(|note| _ = self.tell(&Event::Note(dpid, note)));
    }

    pub(super) fn leave(&mut self, dpid: Dpid, cause: &str) {
        self.seats.remove(&dpid);
        self.partings.insert(dpid, cause.into());
        self.term.iter_mut().for_each(|term| term.waiting.left(dpid));
        if let Some(switch) = self.fabric.switches.get_mut(&dpid).filter(|switch| switch.is_connected) {
            switch.is_connected = false;
            self.fabric.revisions.switches += 1;
            self.report_switch(dpid, "left", Some(cause));
            self.tell(&Event::Left(dpid));
        }
    }

    pub(super) fn change_port(&mut self, jack: Jack) {
        let ports = self.session_of(jack.switch).and_then(Session::mastery).map(|mastery| &mastery.ports);
        let port = ports.and_then(|ports| ports.get(&jack.port)).map(|port| self.with_entry(jack.switch, port.clone()));
        if self.fabric.port(jack) == port.as_ref() {
            return;
        }
        let Some(switch) = self.fabric.switches.get_mut(&jack.switch) else { return };
        match port {
            Some(port) => switch.ports.insert(jack.port, port),
            None => switch.ports.remove(&jack.port),
        };
        self.fabric.revisions.switches += 1;
        self.unsaved.insert(jack.switch);
        self.tell(&Event::PortChanged(jack));
    }

    /// After the policy has changed. A switch that it no longer has is forgotten, as if its ports had gone.
    pub(super) fn review_members(&mut self) {
        for id in Vec::from_iter(self.seats.values().copied()) {
            if let Some(cause) = self.sessions.get(&id).and_then(|session| self.objection(session)) {
                self.end(id, &cause);
            }
        }
        let mut changed = Vec::new();
        for (dpid, old) in self.fabric.switches.clone() {
            let ports = Vec::from_iter(old.ports.keys().map(|&port| Jack { switch: dpid, port }));
            match self.switch(dpid, old.kind != Kind::Stock, old.ports.clone()) {
                Some(new) if (&new.name, new.kind, &new.ports) == (&old.name, old.kind, &old.ports) => {}
                Some(new) => changed.extend(self.replace(dpid, Switch { is_connected: old.is_connected, ..new })),
                None => {
                    self.fabric.switches.remove(&dpid);
                    self.fabric.revisions.switches += 1;
                    self.unsaved.insert(dpid);
                    changed.extend(ports);
                }
            }
        }
        self.partings.retain(|&dpid, _| self.fabric.member(dpid).is_some());
        changed.into_iter().for_each(|jack| _ = self.tell(&Event::PortChanged(jack)));
    }

    /// The record of a switch as it is now, or none if it has gone.
    pub(super) fn record(&self, dpid: Dpid) -> (String, Option<Vec<u8>>) {
        let record = self.fabric.switches.get(&dpid).and_then(|Switch { kind, ports, .. }| {
            let port = |&Port { ref name, mac, is_up, .. }| PortRecord { name: name.clone(), mac, is_up };
            let ports = ports.iter().map(|(&number, it)| (number, port(it))).collect();
            serde_json::to_vec(&Record { is_weir: *kind != Kind::Stock, ports }).ok()
        });
        (key_of_switch(PREFIX, dpid), record)
    }

    /// As the policy sees it, if that has a place for it.
    fn switch(&self, dpid: Dpid, is_weir: bool, ports: BTreeMap<u32, Port>) -> Option<Switch> {
        let member = self.member(dpid).filter(|member| is_weir || member.engine.is_none())?;
        let kind = member.engine.map_or(if is_weir { Kind::Weir } else { Kind::Stock }, Kind::Engine);
        let ports = ports.into_iter().map(|(number, port)| (number, self.with_entry(dpid, port))).collect();
        Some(Switch { name: member.name.clone(), kind, is_connected: false, ports })
    }

    fn with_entry(&self, dpid: Dpid, port: Port) -> Port {
        Port { entry: self.fabric.policy.entry_at(dpid, &port.name), ..port }
    }

    /// Gives the ports that differ.
    fn replace(&mut self, dpid: Dpid, new: Switch) -> Vec<Jack> {
        let old = self.fabric.switches.remove(&dpid);
        let was = |number: &u32| old.as_ref().and_then(|old| old.ports.get(number));
        let numbers: BTreeSet<_> = old.iter().flat_map(|old| old.ports.keys()).chain(new.ports.keys()).collect();
        let changed = numbers.into_iter().filter(|number| was(number) != new.ports.get(number));
        let changed = Vec::from_iter(changed.map(|&port| Jack { switch: dpid, port }));
        if !changed.is_empty() || old.is_none_or(|old| old.kind != new.kind) {
            self.unsaved.insert(dpid);
        }
        self.fabric.switches.insert(dpid, new);
        self.fabric.revisions.switches += 1;
        changed
    }
}
