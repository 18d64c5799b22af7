//! Keeps a switch's ports what its policy says, over reloads and as interfaces come and go.
//!
//! Nothing here reacts to a particular event. [`Daemon::arrange`] plans from what is there and mends the difference: it
//! opens the new ports, changes the tables, and only then closes the old ones. Tables pass nothing of a port that they
//! do not know, so no frame meets rules that were meant for another interface.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use weir_datapath::{Fence, Interface, Leftover, LinkState, Lookout, PortError, Recalls, Tunnels, is_chain_port};
use weir_policy::{Attachment, Policy, PortId, Site};
use weir_wire::locks::lock;

use super::Daemon;
use super::ports::warn_of_addresses;
use super::seating::{Seat, Seating, Tenure};
use super::wiring::{ChainPort, Wiring};
use crate::control::{Assignment, Link, Outage, PortNumber};
use crate::load::{Loaded, PolicyFile};
use crate::output::note;

const RETRY: Duration = Duration::from_secs(1);

/// What becomes of a change when some port cannot be opened.
#[derive(Clone, Copy, PartialEq)]
pub enum Rigour {
    AllOrNothing,
    /// For a change that nobody can be asked about.
    WhatCanBe,
}

/// What a switch has on this machine.
pub struct Premises {
    switch: String,
    /// The ports of `--port` and `weir port add`.
    pub(super) given: Vec<Assignment>,
    /// What the tables in force were compiled for.
    pub(super) seating: Seating,
    /// The ports that were opened for the policy.
    opened: BTreeMap<u32, (Interface, Tenure)>,
    pub(super) fence: Fence,
    /// The bridges whose members already pass nothing without a port.
    fenced: Vec<String>,
    tunnels: Tunnels,
    /// The remarks that still hold, and are not made again.
    said: BTreeSet<String>,
    outage: Outage,
}

impl Premises {
    pub fn new(switch: &str, given: Vec<Assignment>, outage: Outage) -> Self {
        let (seating, opened, fenced, said) = Default::default();
        let (fence, tunnels) = (Fence::of(switch), Tunnels::of(switch));
        Self { switch: switch.into(), given, seating, opened, fence, fenced, tunnels, said, outage }
    }

    /// Removes what it has made beside its ports.
    pub(super) fn clear(&mut self) -> Result<()> {
        Ok(self.fence.remove().and(self.tunnels.remove()).map(drop)?)
    }

    /// Plans the start. What an earlier daemon has left keeps its numbers, which the kernel's connections go by.
    pub fn first_site(&mut self, policy: &Policy) -> Result<Site> {
        let (mut given, mut earlier) = (self.given.clone(), Vec::new());
        for Leftover { number, interface, is_late, .. } in
            Leftover::find(&self.switch).context("cannot list the interfaces")?
        {
            if is_late && self.given.iter().all(|one| one.port.0 != number && one.interface.name != interface.name) {
                given.push(Assignment { port: PortNumber(number), interface: interface.clone() });
            }
            if !is_chain_port(number) {
                let attachment = Attachment::new(number, PortId::OTHER);
                earlier.push(Seat { interface, tenure: Tenure::Named, attachment });
            }
        }
        self.seating = self.plan_from(policy, &given, &earlier, Rigour::AllOrNothing)?;
        if self.fence.stands() {
            self.fenced.clone_from(&self.seating.bridges);
        }
        Ok(self.seating.site())
    }

    /// An error ends a change that is all or nothing. Any other goes on, and says it once.
    fn bear(&mut self, outcome: Result<()>, rigour: Rigour) -> Result<()> {
        match outcome {
            Err(error) if rigour == Rigour::AllOrNothing => return Err(error),
            Err(error) if self.said.insert(format!("{error:#}")) => note(format_args!("{error:#}")),
            _ => {}
        }
        Ok(())
    }

    fn plan_from(&self, policy: &Policy, given: &[Assignment], earlier: &[Seat], rigour: Rigour) -> Result<Seating> {
        let found = weir_datapath::survey().context("cannot list the interfaces")?;
        let wiring = Wiring::plan(policy, &found, given, &self.seating.wiring)?;
        let seating = Seating::plan(&self.switch, policy, found, given, earlier, wiring)?;
        if rigour == Rigour::AllOrNothing {
            ensure!(seating.faults.is_empty(), "{}", seating.faults.join("\n"));
            if let Some(wan) = policy.wan.as_ref().filter(|_| self.outage == Outage::Open) {
                bail!("{}: --on-failure open would join the hosts and the links", policy.origin(wan.place));
            }
            ensure!(
                self.outage != Outage::Open || seating.networks(policy) <= 1,
                "--on-failure open joins all of a switch's ports, and {} has bridges or wires that must stay apart; \
                 give each a switch of its own, with --name",
                policy.file
            );
        }
        Ok(seating)
    }
}

impl Daemon {
    pub(super) fn plan(&self, premises: &Premises, policy: &Policy, rigour: Rigour) -> Result<Seating> {
        let mut seating = premises.plan_from(policy, &premises.given, &premises.seating.seats, rigour)?;
        seating.take_leases(policy, &self.gateway.reports());
        Ok(seating)
    }

    /// Gives the tables the leases that an earlier daemon had, before any port is opened.
    pub(super) fn inherit_leases(&self) -> Result<()> {
        let seating = &mut lock(&self.premises).seating;
        let Some(file) = self.policy() else { return Ok(()) };
        if self.gateway.await_leases(&file.policy, seating)? {
            seating.take_leases(&file.policy, &self.gateway.reports());
            let mut loaded = file.load(&seating.site())?;
            let pipeline = loaded.build(Some(&self.datapath.pipeline()))?;
            self.install(self.openflow.pause(false)?.0, &pipeline, loaded, None);
        }
        Ok(())
    }

    /// Brings the ports and the tables in step with a policy. `fresh` are rules that are to replace those in force.
    /// The caller has the [turn](super::trial::Trials::turn).
    pub(super) fn arrange(&self, file: &Arc<PolicyFile>, fresh: Option<Loaded>, rigour: Rigour) -> Result<Recalls> {
        let premises = &mut *lock(&self.premises);
        let seating = self.plan(premises, &file.policy, rigour)?;
        let site = seating.site();
        // A guest that comes or goes is no reason to give a chain its plan again.
        let is_rewired = seating.wiring.ports != premises.seating.wiring.ports;
        let has_chains = |file: &PolicyFile| !file.policy.catalog.functions.is_empty();
        let changes_chains =
            is_rewired || fresh.is_some() && (has_chains(file) || self.policy().as_deref().is_some_and(has_chains));
        let chains = changes_chains.then(|| seating.wiring.setup(&file.policy.catalog));
        let loaded = match fresh {
            Some(loaded) if loaded.site.as_ref() == Some(&site) => Some(loaded),
            None if premises.seating.site() == site && !is_rewired => None,
            _ => Some(file.load(&site)?),
        };
        let build = |mut loaded: Loaded| anyhow::Ok((loaded.build(Some(&self.datapath.pipeline()))?, loaded));
        let built = loaded.map(build).transpose()?;
        if let Err(error) = self.furnish(premises, &file.policy, &seating, rigour) {
            let earlier = premises.seating.clone();
            self.close_ports(premises, |number, _| earlier.numbers().all(|own| own != number));
            if let Some(file) = self.policy() {
                // It fails only as the first try did.
                let _ = self.furnish(premises, &file.policy, &earlier, Rigour::WhatCanBe);
                let _ = self.datapath.settle_host();
                let _ = premises.tunnels.keep_only(&earlier.tunnels);
            }
            return Err(error);
        }
        let install =
            |(pipeline, loaded)| anyhow::Ok(self.install(self.openflow.pause(false)?.0, &pipeline, loaded, chains));
        let recalls = built.map(install).transpose()?.unwrap_or_default();
        self.settle(premises, &file.policy, seating);
        self.openflow.mailbox.ports_changed();
        Ok(recalls)
    }

    /// To be called before any other port is opened. A function that fails open must not seem dead to the first packets.
    pub(super) fn open_chains(&self) -> Result<()> {
        let premises = &mut *lock(&self.premises);
        let Some(file) = self.policy().filter(|file| !file.policy.catalog.functions.is_empty()) else { return Ok(()) };
        let wiring = premises.seating.wiring.clone();
        self.wire(premises, &file.policy, &wiring, Rigour::AllOrNothing)?;
        self.datapath.install_with_chains(&self.datapath.pipeline(), wiring.setup(&file.policy.catalog));
        Ok(())
    }

    /// Opens the ports that the start was planned with, once the given ones are there.
    pub(super) fn open_site(&self) -> Result<()> {
        let premises = &mut *lock(&self.premises);
        let Some(file) = self.policy() else { return premises.clear() };
        let links = self.datapath.links().into_iter();
        premises.given =
            links.map(|link| Assignment { port: PortNumber(link.number), interface: link.interface }).collect();
        let seating = premises.seating.clone();
        self.furnish(premises, &file.policy, &seating, Rigour::AllOrNothing)?;
        self.settle(premises, &file.policy, seating);
        Ok(())
    }

    /// Follows the interfaces and the leases, for as long as the process lasts if the switch has a policy.
    pub fn follow_site(&self) {
        if self.policy().is_none() {
            return;
        }
        let (mut lookout, mut failure) = (None, None);
        loop {
            let mut catch_up = || {
                if lookout.is_none() {
                    lookout = Some(Lookout::new()?);
                }
                let Ok(_turn) = self.trials.turn() else { return Ok(()) };
                self.rearrange()
            };
            let outcome = catch_up().err().map(|error| format!("cannot follow the interfaces: {error:#}"));
            outcome.iter().filter(|_| outcome != failure).for_each(note);
            failure = outcome;
            match lookout.as_ref().filter(|_| failure.is_none()) {
                Some(lookout) => lookout.wait(&self.gateway.leased),
                None => std::thread::sleep(RETRY),
            }
        }
    }

    /// The caller has the turn.
    pub(super) fn rearrange(&self) -> Result<()> {
        self.policy().map_or(Ok(()), |file| self.arrange(&file, None, Rigour::WhatCanBe).map(drop))
    }

    /// The entry of `ports` that each port belongs to.
    pub(super) fn port_names(&self) -> BTreeMap<u32, String> {
        let Loaded { policy: Some(file), site: Some(Site::Switch(all)), .. } = &*lock(&self.in_force) else {
            return BTreeMap::new();
        };
        all.iter().filter_map(|one| Some((one.number, file.policy.port(one.port)?.name.to_string()))).collect()
    }

    /// Opens the seats' ports, and fences the bridges. If that fails, what it has opened stays.
    fn furnish(&self, premises: &mut Premises, policy: &Policy, seating: &Seating, rigour: Rigour) -> Result<()> {
        // Another port may need the name or the interface of a guest that has gone or was renamed.
        self.close_ports(premises, |_, (interface, tenure)| {
            matches!(tenure, &Tenure::Guest(index) if seating.find(&interface.name).is_none_or(|one| one.index != index))
        });
        // An interface cannot be a function's and a seat's at once, as it goes from one to the other.
        self.close_ports(premises, |number, (Interface { name, .. }, _)| match is_chain_port(number) {
            true => seating.seats.iter().any(|seat| seat.interface.name == *name),
            false => seating.wiring.has(name),
        });
        self.wire(premises, policy, &seating.wiring, rigour)?;
        premises
            .bear(self.datapath.set_host(&seating.host).context("cannot join the machine to the switch"), rigour)?;
        let made = premises.tunnels.prepare(&seating.tunnels);
        premises.bear(made.with_context(|| policy.file.to_string()), rigour)?;
        premises.bear(self.gateway.prepare(policy), rigour)?;
        // Those first that are the likeliest to be refused.
        let (named, guests): (Vec<_>, Vec<_>) = seating.seats.iter().partition(|seat| seat.tenure == Tenure::Named);
        for Seat { interface, attachment, tenure } in named.into_iter().chain(guests) {
            let bridge = seating.find(&interface.name).and_then(|one| one.bridge.as_ref());
            let is_cut_off = bridge.is_some_and(|bridge| premises.fenced.contains(bridge));
            let is_new = !premises.opened.contains_key(&attachment.number);
            // A link whose interface is missing is down, and may come later.
            let need = if attachment.role.is_some() { Rigour::WhatCanBe } else { rigour };
            let outcome =
                self.open_port(premises, attachment.number, (interface.clone(), *tenure), need).map_err(|error| {
                    let entry = policy.port(attachment.port).map(|port| (policy.origin(port.place), &port.name));
                    let (place, name) =
                        entry.map(|(place, name)| (format!("{place}: "), name.to_string())).unwrap_or_default();
                    error.context(format!("{place}cannot open {interface} for the port {name}"))
                });
            premises.bear(outcome, if is_new && is_cut_off { Rigour::WhatCanBe } else { rigour })?;
        }
        let is_held = |state: &LinkState| !matches!(state, LinkState::Missing | LinkState::Failed(_));
        let held = self.datapath.links().into_iter().filter(|link| is_held(&link.state));
        let members = held.filter_map(|link| seating.find(&link.interface.name)).filter(|one| one.bridge.is_some());
        let members: Vec<_> = members.map(|one| one.index).collect();
        let fenced = premises.fence.enclose(&seating.bridges, &members, &seating.found);
        fenced.context("`bridge` needs nftables, without which a new guest would pass unfiltered")?;
        premises.fenced.clone_from(&seating.bridges);
        premises.bear(self.gateway.direct_proxy(policy.wan.as_ref()), rigour)
    }

    /// An interface that is missing makes a dead instance, and may come later.
    fn wire(&self, premises: &mut Premises, policy: &Policy, wiring: &Wiring, rigour: Rigour) -> Result<()> {
        for ChainPort { number, interface, name, line, .. } in &wiring.ports {
            let outcome = self.open_port(premises, *number, (interface.clone(), Tenure::Named), Rigour::WhatCanBe);
            let at = || format!("{}:{line}: cannot open {interface} for {name}", policy.file);
            premises.bear(outcome.with_context(at), rigour)?;
        }
        Ok(())
    }

    fn open_port(
        &self,
        premises: &mut Premises,
        number: u32,
        wanted: (Interface, Tenure),
        rigour: Rigour,
    ) -> Result<()> {
        let (before, interface) = (premises.opened.get(&number), wanted.0.clone());
        let link = match wanted.1 {
            _ if before == Some(&wanted) => return Ok(()),
            Tenure::Given => return Ok(()),
            Tenure::Named if before.is_none() && rigour == Rigour::AllOrNothing => {
                self.datapath.add_port(number, interface, false)
            }
            Tenure::Named => self.datapath.put_port(number, interface, None),
            Tenure::Guest(index) => self.datapath.put_port(number, interface, Some(index)),
        }?;
        premises.opened.insert(number, wanted);
        match &link.state {
            LinkState::Failed(why) => bail!("{why}"),
            LinkState::Up if self.is_open.get().is_none() => {}
            _ if self.is_open.get().is_none() => note(Link::from(&link)),
            _ => note(format_args!("added {}", Link::from(&link))),
        }
        Ok(())
    }

    /// Ends a change, once the tables are those for `seating`.
    fn settle(&self, premises: &mut Premises, policy: &Policy, seating: Seating) {
        self.gateway.follow(policy, &seating);
        self.datapath.set_wires(&seating.wires(policy));
        for Seat { attachment, .. } in &seating.seats {
            // It fails only for a port that could not be opened.
            let _ = self
                .datapath
                .set_queues(attachment.number, policy.port(attachment.port).and_then(|port| port.queues.clone()));
        }
        self.close_ports(premises, |number, _| seating.numbers().all(|own| own != number));
        let may_have_others = self.is_open.get().is_none() || premises.seating.tunnels != seating.tunnels;
        let untunnelled = may_have_others.then(|| premises.tunnels.keep_only(&seating.tunnels).err()).flatten();
        let unsettled = self.datapath.settle_host().err().into_iter().chain(untunnelled).map(|error| error.to_string());
        let wide = "this kernel lacks CONFIG_NFT_BRIDGE_META, so new members of other bridges also wait for weir";
        let wide = premises.fence.is_wide().then(|| wide.to_owned());
        let remarks: Vec<_> =
            seating.faults.iter().chain(&seating.remarks).cloned().chain(wide).chain(unsettled).collect();
        remarks.iter().filter(|&remark| !premises.said.contains(remark)).for_each(note);
        let has_all = seating.numbers().count() == premises.opened.len() + premises.given.len();
        premises.said.retain(|_| !has_all);
        premises.said.extend(remarks);
        *lock(&self.chain_ports) =
            seating.wiring.ports.iter().map(|port| (port.number, port.name.to_string())).collect();
        premises.seating = seating;
    }

    fn close_ports(&self, premises: &mut Premises, goes: impl Fn(u32, &(Interface, Tenure)) -> bool) {
        for (number, (_, tenure)) in premises.opened.extract_if(.., |&number, port| goes(number, port)) {
            if let Tenure::Guest(index) = tenure {
                // It fails if the table was deleted, which the next change mends.
                let _ = premises.fence.shut_out(index);
            }
            // It fails only if the switch is stopping.
            let _ = self.close_port(PortNumber(number));
        }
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
}
