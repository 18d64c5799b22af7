//! The table of ports: adds and removes them, and keeps the workers' queues in step with their interfaces.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_engine::queues::Plan;
use weir_engine::{PortConfig, Switch, port};
use weir_wire::build::Mac;

use crate::host::{Host, HostPlan};
use crate::leftovers::Leftover;
use crate::port::{Device, Interface, LinkState, PortKind, PortQueues, Queue, Setting, Shaper};
use crate::wire::Wire;
use crate::worker::{Crew, Thread};

pub const MAX_PORTS: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum PortError {
    #[error("that number is taken by {0}")]
    NumberTaken(Interface),
    #[error("that interface is already a port of this switch")]
    InterfaceTaken,
    #[error("there is no interface named {0} in this network namespace")]
    NoInterface(String),
    #[error("LOCAL is a TAP interface that weir makes, so it cannot be an xdp port or a tunnel")]
    LocalKind,
    #[error("there is no such port")]
    NoPort,
    #[error("a switch has at most {MAX_PORTS} ports")]
    TooMany,
    #[error("the switch is stopping")]
    Stopping,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A port and its link, as last seen.
#[derive(Clone, Debug)]
pub struct PortLink {
    pub number: u32,
    pub interface: Interface,
    pub state: LinkState,
    pub mtu: Option<u32>,
    pub mac: Option<Mac>,
    /// In kbit/s.
    pub speed: Option<u32>,
    pub config: PortConfig,
}

pub struct PortTable {
    devices: BTreeMap<u32, Device>,
    /// Of the ports that have queues.
    shapers: BTreeMap<u32, (Plan, Arc<Shaper>)>,
    wires: Vec<Wire>,
    host: Host,
    crew: Crew,
    switch: Arc<Switch>,
    setting: Setting,
    /// What an earlier daemon has left, until the switch has started.
    pub leftovers: Vec<Leftover>,
    /// Set once the switch has started: whether the ports pass everything while no daemon runs.
    fails_open: Option<bool>,
    is_closed: bool,
}

impl PortTable {
    pub fn new(crew: Crew, switch: Arc<Switch>, setting: Setting, leftovers: Vec<Leftover>) -> io::Result<Self> {
        Ok(Self {
            devices: BTreeMap::new(),
            shapers: BTreeMap::new(),
            wires: Vec::new(),
            host: Host::find(setting.switch)?,
            crew,
            switch,
            setting,
            leftovers,
            fails_open: None,
            is_closed: false,
        })
    }

    pub fn add(&mut self, number: u32, interface: Interface, is_late: bool) -> Result<PortLink, PortError> {
        let was_left = self.insert(number, interface, is_late)?;
        let error = match self.refresh(number, false) {
            Ok(link) if link.state == LinkState::Missing => PortError::NoInterface(link.interface.name),
            Ok(link) => return Ok(link),
            Err(error) => error,
        };
        if let Some(device) = self.devices.get_mut(&number).filter(|_| was_left) {
            device.leave(&mut |queues| install(&self.crew, number, queues));
        }
        self.remove(number)?;
        Err(error)
    }

    /// Gives whether an earlier daemon had left the interface attached.
    fn insert(&mut self, number: u32, mut interface: Interface, is_late: bool) -> Result<bool, PortError> {
        self.check_room(number, &interface)?;
        if number == port::LOCAL {
            interface.kind = PortKind::Tap;
        }
        let is_tunnel = matches!(interface.kind, PortKind::Vxlan(_));
        let is_its = |leftover: &mut Leftover| leftover.interface.name == interface.name && !is_tunnel;
        let was_left = self.leftovers.extract_if(.., is_its).count() > 0;
        let mut device = Device::new(number, interface, is_late, self.setting.clone());
        device.set_doorkeeper(self.host.doorkeeper_of(&device.interface.name))?;
        self.devices.insert(number, device);
        self.crew.ask_each(|| move |thread| thread.add_port(number));
        Ok(was_left)
    }

    /// Adds a port or changes its kind. It stays even if it is missing or has failed, and the host never gets it meanwhile.
    pub fn put(&mut self, number: u32, interface: Interface, only: Option<u32>) -> Result<PortLink, PortError> {
        match self.devices.get_mut(&number).filter(|device| device.interface.name == interface.name) {
            None => drop(self.insert(number, interface, false)?),
            Some(device) if device.interface == interface => {}
            Some(device) => {
                self.crew.revise(|| move |thread| thread.set_exit(number, None));
                device.change_kind(interface.kind, &mut |queues| install(&self.crew, number, queues));
            }
        }
        self.devices.entry(number).and_modify(|device| device.only = only);
        if self.refresh(number, false).is_err() {
            // The thread that watches the links tries again.
            self.crew.alarm.ring();
        }
        self.devices.get(&number).map(|device| link_of(number, device)).ok_or(PortError::NoPort)
    }

    pub fn set_host(&mut self, plan: &HostPlan) -> Result<(), PortError> {
        if self.is_closed {
            return Err(PortError::Stopping);
        }
        let prepared = self.host.prepare(plan, self.setting.kernel.as_deref());
        Ok(prepared.and(self.post_doorkeepers())?)
    }

    /// Waits for the end of the start, until which an earlier daemon's ports may need what it has left.
    pub fn settle_host(&mut self) -> io::Result<()> {
        if self.fails_open.is_none() || self.is_closed {
            return Ok(());
        }
        self.host.settle().and(self.post_doorkeepers())
    }

    fn post_doorkeepers(&mut self) -> io::Result<()> {
        let Self { devices, host, .. } = self;
        devices.values_mut().try_for_each(|device| device.set_doorkeeper(host.doorkeeper_of(&device.interface.name)))
    }

    pub fn set_queues(&mut self, number: u32, plan: Option<Plan>) -> Result<(), PortError> {
        let exit = self.devices.get(&number).ok_or(PortError::NoPort)?.exit;
        let (crew, now) = (&self.crew, self.crew.clock.now());
        match (self.shapers.remove(&number), plan) {
            (None, None) => {}
            (None, Some(plan)) => {
                let kept = |worker| self.shapers.values().filter(|(_, shaper)| shaper.keeper == worker).count();
                let keeper = (0..crew.desks.len()).min_by_key(|&worker| kept(worker)).unwrap_or(0);
                let shaper = Arc::new(Shaper::new(&plan, keeper, now));
                crew.revise(|| move |thread| thread.set_exit(number, None));
                crew.ask_each(|| {
                    let shaper = Arc::clone(&shaper);
                    move |thread| thread.set_shaper(number, Some(shaper))
                });
                self.shapers.insert(number, (plan, shaper));
            }
            (Some((earlier, shaper)), Some(plan)) => {
                if plan != earlier {
                    shaper.follow(&plan, now);
                    crew.desks[shaper.keeper].ask(|_| ()).wait();
                }
                self.shapers.insert(number, (plan, shaper));
            }
            (Some((_, shaper)), None) => {
                // What waits has to leave before any other worker sends directly, or the kernel does.
                crew.desks[shaper.keeper].ask(move |thread| thread.set_shaper(number, None)).wait();
                crew.revise(|| {
                    move |thread| {
                        thread.set_shaper(number, None);
                        thread.set_exit(number, exit);
                    }
                });
            }
        }
        Ok(())
    }

    pub fn queues(&self) -> Vec<PortQueues> {
        self.shapers.iter().filter_map(|(&number, (_, shaper))| shaper.report(number)).collect()
    }

    pub fn set_config(&mut self, number: u32, config: PortConfig) -> Result<PortLink, PortError> {
        let device = self.devices.get_mut(&number).ok_or(PortError::NoPort)?;
        device.set_config(config)?;
        let (config, exit) = (device.config, device.exit.filter(|_| !self.shapers.contains_key(&number)));
        self.crew.revise(|| {
            move |thread| {
                thread.set_config(number, config);
                thread.set_exit(number, exit);
            }
        });
        // The thread that watches the links finds the new state, and reports it.
        self.crew.alarm.ring();
        Ok(PortLink { config, ..link_of(number, device) })
    }

    pub fn set_wires(&mut self, all: &[[u32; 2]]) {
        self.wires.retain(|wire| all.contains(&wire.ends));
        for &ends in all {
            if self.wires.iter().all(|wire| wire.ends != ends) {
                self.wires.push(Wire { ends, patient_until: None });
            }
        }
        self.crew.alarm.ring();
    }

    /// Holds down and lets go what the wires ask for. Gives the time after which to look again.
    pub fn mirror(&mut self) -> Option<Duration> {
        // What an earlier daemon held stays so until the wires are known.
        self.fails_open?;
        let (now, mut held) = (Instant::now(), Vec::new());
        for wire in &mut self.wires {
            let states =
                wire.ends.map(|end| self.devices.get(&end).map_or(&LinkState::Missing, |device| &device.state));
            held.extend(
                wire.ends.into_iter().zip(wire.holds(states, now)).filter_map(|(end, holds)| holds.then_some(end)),
            );
        }
        for (number, device) in &mut self.devices {
            let holds = held.contains(number) || device.config.is_down;
            if !holds || device.state != LinkState::HeldDown {
                // An interface that cannot be set is gone, or will show as down.
                let _ = device.hold_down(holds);
            }
        }
        self.wires.iter().filter_map(|wire| wire.patient_until?.checked_duration_since(now)).min()
    }

    /// Ends the start. Returns the interfaces that an earlier daemon had and this one has not, which the host gets back.
    pub fn finish_start(&mut self, fails_open: bool) -> io::Result<Vec<Interface>> {
        self.fails_open = Some(fails_open);
        self.configure()?;
        self.crew.alarm.ring();
        let released = self.leftovers.drain(..).map(Leftover::detach).collect();
        self.settle_host().map(|()| released)
    }

    fn configure(&self) -> io::Result<()> {
        let (Some(kernel), Some(fails_open)) = (&self.setting.kernel, self.fails_open) else { return Ok(()) };
        kernel.table.configure(fails_open, self.devices.values().filter_map(Device::attached_index))
    }

    /// Stops receiving and sending, takes no more ports, and leaves all that is attached to the next daemon.
    pub fn leave(&mut self) {
        self.is_closed = true;
        for (number, mut device) in std::mem::take(&mut self.devices) {
            if self.fails_open == Some(true) {
                // Nobody would let it go when the other end returns.
                let _ = device.hold_down(false);
            }
            device.leave(&mut |queues| install(&self.crew, number, queues));
        }
    }

    fn check_room(&self, number: u32, interface: &Interface) -> Result<(), PortError> {
        if self.is_closed {
            Err(PortError::Stopping)
        } else if let Some(device) = self.devices.get(&number) {
            Err(PortError::NumberTaken(device.interface.clone()))
        } else if self.devices.values().any(|device| device.interface.name == interface.name) {
            Err(PortError::InterfaceTaken)
        } else if self.devices.len() == MAX_PORTS {
            Err(PortError::TooMany)
        } else if number == port::LOCAL && matches!(interface.kind, PortKind::Xdp | PortKind::Vxlan(_)) {
            Err(PortError::LocalKind)
        } else {
            Ok(())
        }
    }

    /// Gives the interface back to the host as it was found.
    pub fn remove(&mut self, number: u32) -> Result<PortLink, PortError> {
        let device = self.devices.remove(&number).ok_or(PortError::NoPort)?;
        self.shapers.remove(&number);
        // Taken out of the list first, or failing open would go on flooding to it.
        let _ = self.configure();
        self.crew.revise(|| move |thread| thread.set_exit(number, None));
        install(&self.crew, number, Vec::new());
        self.crew.ask_each(|| move |thread| thread.remove_port(number));
        self.switch.forget_port(number);
        Ok(link_of(number, &device))
    }

    /// Removes every port, and takes no more.
    pub fn close(&mut self) {
        self.is_closed = true;
        self.leftovers.drain(..).for_each(|leftover| drop(leftover.detach()));
        while let Some(&number) = self.devices.keys().next()
            && self.remove(number).is_ok()
        {}
        // What cannot be removed now is left for `weir stop`.
        let _ = self.host.clear();
    }

    pub fn links(&self) -> impl Iterator<Item = PortLink> {
        self.devices.iter().map(|(&number, device)| link_of(number, device))
    }

    /// Catches up with every interface, and returns the ports whose state has changed.
    pub fn refresh_all(&mut self) -> Vec<PortLink> {
        let broken = self.crew.ask_each(|| Thread::broken_ports).concat();
        let before: Vec<_> = self.links().collect();
        for link in &before {
            // A failure is kept as the port's state.
            let _ = self.refresh(link.number, broken.contains(&link.number));
        }
        self.links().zip(before).filter(|(now, before)| now.state != before.state).map(|(now, _)| now).collect()
    }

    fn refresh(&mut self, number: u32, is_broken: bool) -> Result<PortLink, PortError> {
        let device = self.devices.get_mut(&number).ok_or(PortError::NoPort)?;
        let (old_mtu, old_exit, old_index) = (device.usable_mtu(), device.exit, device.attached_index());
        let outcome = device.refresh(is_broken, &mut |queues| install(&self.crew, number, queues));
        let (mtu, exit, index, link) =
            (device.usable_mtu(), device.exit, device.attached_index(), link_of(number, device));
        if (mtu, exit) != (old_mtu, old_exit) {
            // The kernel would pass the queues by.
            let exit = exit.filter(|_| !self.shapers.contains_key(&number));
            self.crew.revise(|| {
                move |thread| {
                    thread.set_mtu(number, mtu);
                    thread.set_exit(number, exit);
                }
            });
            if mtu.is_none() {
                self.switch.forget_port(number);
            }
        }
        if index != old_index {
            self.configure()?;
        }
        outcome?;
        Ok(link)
    }
}

/// Gives each worker its queue, and closes the old ones on this thread.
fn install(crew: &Crew, number: u32, queues: Vec<Queue>) {
    let mut queues = queues.into_iter();
    crew.ask_each(|| {
        let queue = queues.next();
        move |thread| thread.replace_queue(number, queue)
    });
}

fn link_of(number: u32, device: &Device) -> PortLink {
    PortLink {
        number,
        interface: device.interface.clone(),
        state: device.state.clone(),
        mtu: device.mtu,
        mac: device.mac,
        speed: device.speed,
        config: device.shown_config(),
    }
}
