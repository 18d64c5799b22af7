//! The steps by which [`Daemon::arrange`] opens and closes ports, before and after the tables change.

use anyhow::{Context, Result, bail};
use weir_datapath::{Interface, LinkState, is_chain_port};
use weir_policy::Policy;
use weir_wire::locks::lock;

use super::Daemon;
use super::premises::{Premises, Rigour};
use super::seating::{Seat, Seating, Tenure};
use super::wiring::{ChainPort, Wiring};
use crate::control::{Link, PortNumber};
use crate::output::note;

impl Daemon {
    /// Opens the seats' ports, and fences the bridges. If that fails, what it has opened stays.
    pub(super) fn furnish(
        &self,
        premises: &mut Premises,
        policy: &Policy,
        seating: &Seating,
        rigour: Rigour,
    ) -> Result<()> {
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
    pub(super) fn wire(&self, premises: &mut Premises, policy: &Policy, wiring: &Wiring, rigour: Rigour) -> Result<()> {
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
    pub(super) fn settle(&self, premises: &mut Premises, policy: &Policy, seating: Seating) {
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

    pub(super) fn close_ports(&self, premises: &mut Premises, goes: impl Fn(u32, &(Interface, Tenure)) -> bool) {
        for (number, (_, tenure)) in premises.opened.extract_if(.., |&number, port| goes(number, port)) {
            if let Tenure::Guest(index) = tenure {
                // It fails if the table was deleted, which the next change mends.
                let _ = premises.fence.shut_out(index);
            }
            // It fails only if the switch is stopping.
            let _ = self.close_port(PortNumber(number));
        }
    }
}
