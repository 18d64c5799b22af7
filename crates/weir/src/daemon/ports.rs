//! The ports of a running switch: those that it starts with, and those that come and go.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use weir_datapath::{Interface, LinkState, PortError};
use weir_engine::queues::Plan;
use weir_openflow::printable;
use weir_policy::Policy;
use weir_wire::locks::lock;

use super::Daemon;
use super::machine::claim_on;
use super::premises::Rigour;
use crate::control::{Assignment, Link, PortNumber, Queueing, Queues};
use crate::load::{Loader, PortNames};
use crate::output::{counted, note};
use crate::state::{SavedIdentities, StateDir};

impl Daemon {
    pub fn named_ports(&self) -> PortNames {
        PortNames::of(self.datapath.links().into_iter().map(|link| (link.number, link.interface.name)))
    }

    /// It knows the ports as they are now.
    pub(super) fn loader(&self) -> Loader {
        Loader { ports: self.named_ports(), ..self.loader.clone() }
    }

    /// `is_late` has the next daemon add it again without being told.
    fn add_port(&self, port: PortNumber, interface: Interface, is_late: bool) -> Result<Link> {
        let link = self.datapath.add_port(port.0, interface.clone(), is_late);
        self.openflow.mailbox.ports_changed();
        Ok(Link::from(&link.with_context(|| format!("cannot add port {port}={interface}"))?))
    }

    pub(super) fn close_port(&self, port: PortNumber) -> Result<Link> {
        let link = self.datapath.remove_port(port.0).with_context(|| format!("cannot remove port {port}"))?;
        self.identities().forget_port(port.0);
        self.openflow.mailbox.ports_changed();
        note(format_args!("removed port {port} ({})", link.interface.name));
        Ok(Link::from(&link))
    }

    /// As `weir port add` does.
    pub fn give_port(&self, port: PortNumber, interface: Interface) -> Result<Link> {
        let _turn = self.trials.turn().map_err(|_| PortError::Stopping)?;
        if let Some(seat) = lock(&self.premises).seating.seats.iter().find(|seat| seat.attachment.number == port.0) {
            let taken = anyhow!(PortError::NumberTaken(seat.interface.clone()));
            return Err(taken.context(format!("cannot add port {port}={interface}")));
        }
        let new = Assignment { port, interface: interface.clone() };
        match self.policy() {
            Some(file) => self.prepare_for(&file.policy, new)?,
            None => warn_of_addresses([&new]),
        }
        let link = self.add_port(port, interface.clone(), true).inspect_err(|_| drop(self.rearrange()))?;
        lock(&self.premises).given.push(Assignment { port, interface });
        self.rearrange().inspect_err(|_| {
            lock(&self.premises).given.pop();
            let _ = self.close_port(port);
        })?;
        Ok(link)
    }

    /// Refuses a port that would cut the machine off, and else lets management in by it before it is taken.
    fn prepare_for(&self, policy: &Policy, new: Assignment) -> Result<()> {
        let premises = lock(&self.premises);
        let (given, earlier) = ([&premises.given[..], &[new]].concat(), &premises.seating);
        let mut seating = premises.plan_from(policy, &given, &earlier.seats, Rigour::WhatCanBe)?;
        seating.faults.retain(|fault| !earlier.faults.contains(fault));
        ensure!(seating.faults.is_empty(), "{}", seating.faults.join("\n"));
        Ok(self.datapath.set_host(&seating.host)?)
    }

    /// As `weir port del` does.
    pub fn take_port(&self, port: PortNumber) -> Result<Link> {
        let _turn = self.trials.turn().map_err(|_| PortError::Stopping)?;
        if let Some(name) = self.port_names().get(&port.0) {
            bail!("cannot remove port {port}: the policy has it under `{name}`; change that, and reload");
        }
        let link = self.close_port(port)?;
        lock(&self.premises).given.retain(|one| one.port != port);
        self.rearrange().map(|()| link)
    }

    /// As `weir port queues` does.
    pub fn set_queues(&self, port: PortNumber, plan: Option<Plan>) -> Result<Queues> {
        ensure!(self.policy().is_none(), "the policy says which queues the ports have; change that, and reload");
        self.datapath
            .set_queues(port.0, plan.clone())
            .with_context(|| format!("cannot set the queues of port {port}"))?;
        note(Queueing { port, plan });
        Ok(Queues::of(port.0, &self.datapath.queues()))
    }

    /// Adds the ports, with those that were added to an earlier daemon while it ran, and takes over its connections.
    pub fn open_ports(&self, queues: &[Queueing]) -> Result<()> {
        self.inherit_leases()?;
        let premises = lock(&self.premises);
        let (ports, seats) = (premises.given.clone(), premises.seating.seats.clone());
        self.datapath.set_host(&premises.seating.host).context("cannot join the machine to the switch")?;
        self.policy().iter().try_for_each(|file| self.gateway.look_ahead(&file.policy, &premises.seating))?;
        drop(premises);
        if self.policy().is_none() {
            warn_of_addresses(&ports);
        }
        let is_named = |number, name: &str| ports.iter().any(|one| one.port.0 == number || one.interface.name == name);
        let mut late = self.datapath.leftovers();
        late.retain(|(number, interface, is_late)| *is_late && !is_named(*number, &interface.name));
        let named = ports.iter().map(|one| (one.port.0, &*one.interface.name));
        let named = named.chain(seats.iter().map(|seat| (seat.attachment.number, &*seat.interface.name)));
        self.restore_identities(
            &named.chain(late.iter().map(|(number, interface, _)| (*number, &*interface.name))).collect(),
        )?;
        self.open_chains()?;
        for Assignment { port, interface } in ports {
            let link = self.add_port(port, interface, false)?;
            if link.link != LinkState::Up.name() {
                note(link);
            }
        }
        for (number, interface, _) in late {
            match self.add_port(PortNumber(number), interface, true) {
                Ok(link) => note(format_args!("adopted {link}")),
                Err(error) => note(format_args!("{error:#}")),
            }
        }
        queues.iter().try_for_each(|one| self.datapath.set_queues(one.port.0, one.plan.clone()))?;
        self.open_site()?;
        if self.is_heir {
            self.gateway.await_inherited_links();
        }
        let (adopted, released) = self.datapath.finish_start()?;
        self.gateway.sweep_inheritance();
        if adopted > 0 {
            note(format_args!("adopted {} from the kernel", counted(adopted, "connection")));
        }
        for Interface { name, .. } in released {
            note(format_args!("{} is no longer a port, and goes back to the host", printable(&name)));
        }
        self.is_open.get_or_init(|| ());
        self.state.as_ref().map_or(Ok(()), StateDir::forget_last_run)
    }

    /// A port that now has another interface has other devices.
    fn restore_identities(&self, interfaces: &BTreeMap<u32, &str>) -> Result<()> {
        let Some(state) = &self.state else { return Ok(()) };
        self.restore_hosts(interfaces)?;
        let SavedIdentities { ports, mut identities } = state.load_identities()?;
        identities.retain(|one| ports.get(&one.port).is_some_and(|name| interfaces.get(&one.port) == Some(&&**name)));
        match self.identities().restore(identities, self.datapath.now(), &self.datapath.pipeline().learning) {
            0 => {}
            1 => note("restored 1 identity from the state directory"),
            count => note(format_args!("restored {count} identities from the state directory")),
        }
        Ok(())
    }
}

/// Without a policy, weir takes what it is given.
fn warn_of_addresses<'a>(ports: impl IntoIterator<Item = &'a Assignment>) {
    let found = weir_datapath::survey().unwrap_or_default();
    for Assignment { interface, .. } in ports.into_iter().filter(|one| one.port.0 != weir_engine::port::LOCAL) {
        let own = found.iter().find(|one| one.name == interface.name && interface.kind.takes_interface());
        let bridge = found.iter().find(|one| own.is_some_and(|own| own.bridge.as_ref() == Some(&one.name)));
        if let Some((claim, _)) = own.into_iter().chain(bridge).find_map(|one| claim_on(one, &found)) {
            note(format_args!(
                "warning: {claim}, which nothing reaches through {} while that is a port",
                interface.name
            ));
        }
    }
}
