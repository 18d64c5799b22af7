//! Two ports without a switch between them, for sending test traffic through something and seeing what comes out.

use std::io;
use std::time::Duration;

use weir_wire::Meta;

use super::{Device, Egress, Intake, Interface, LinkState, MAX_FRAME, PortCounters, Receiver};
use super::{Setting, Steering, each_finished};
use crate::kernel::isolation::Label;
use crate::kernel::poll::Poller;
use crate::kernel::survey::{Found, survey};
use crate::leftovers::name_hash;

/// The name under which the interfaces are held. If the process is killed, `weir stop` needs it.
const NAME: &str = "chain-profile";

/// The interfaces are held as a switch holds them: the host's own stack is kept off them until this is dropped.
pub struct PortPair {
    ends: [End; 2],
    spill: Box<[u8]>,
    poller: Poller,
}

struct End {
    receivers: Vec<Box<dyn Receiver>>,
    egress: Egress,
    /// Last, so that it lets go after the queues have closed.
    _device: Device,
}

impl PortPair {
    /// Refuses interfaces that the host or a switch is using, before it touches either.
    pub fn open(interfaces: &[Interface; 2]) -> io::Result<Self> {
        let all = survey()?;
        let named = |interface: &Interface, error: io::Error| {
            io::Error::new(error.kind(), format!("cannot use {}: {error}", interface.name))
        };
        for interface in interfaces {
            objection(&interface.name, &all).map_or(Ok(()), |why| Err(named(interface, io::Error::other(why))))?;
        }
        let open = |side: usize| End::open(&interfaces[side], side).map_err(|error| named(&interfaces[side], error));
        Ok(Self { ends: [open(0)?, open(1)?], spill: vec![0; 4 * MAX_FRAME].into(), poller: Poller::default() })
    }

    /// The smaller of the two.
    pub fn mtu(&self) -> usize {
        self.ends.iter().filter_map(|end| end.egress.mtu).min().unwrap_or(0) as usize
    }

    /// Does not wait. The counters say how many were sent, and why the others were not.
    pub fn send<'a>(&mut self, side: usize, frames: impl Iterator<Item = &'a [u8]>) -> PortCounters {
        let (meta, mut counters) = (Meta::default(), PortCounters::default());
        self.ends[side].egress.send(frames.map(|frame| (frame, &meta)), &mut counters);
        counters
    }

    /// Shows `each` a burst of finished frames from each side, after waiting up to `patience` for the first.
    pub fn receive(&mut self, patience: Duration, mut each: impl FnMut(usize, &[u8])) {
        if !patience.is_zero() {
            let descriptors = self.ends.iter().flat_map(|end| &end.receivers).map(|receiver| receiver.as_fd());
            self.poller.wait(descriptors, Some(patience));
        }
        for (side, end) in self.ends.iter_mut().enumerate() {
            for receiver in &mut end.receivers {
                let mut intake = Intake::new(&mut self.spill, Meta::default());
                receiver.receive(&mut intake);
                for frame in &intake.burst {
                    each_finished(frame.bytes(), &frame.meta, &mut Vec::new(), |packet, _| each(side, packet));
                }
                drop(intake);
                receiver.release();
            }
        }
    }

    /// The frames that have come to a side since the last call, and found no room.
    pub fn overruns(&mut self, side: usize) -> u64 {
        self.ends[side].receivers.iter_mut().map(|receiver| receiver.overruns()).sum()
    }
}

impl End {
    fn open(interface: &Interface, side: usize) -> io::Result<Self> {
        let steering = Steering { workers: 1, key: 0 };
        let setting = Setting { steering, switch: name_hash(NAME), kernel: None, endpoints: Default::default() };
        let (mut device, mut queue) = (Device::new(side as u32 + 1, interface.clone(), false, setting), None);
        device.refresh(false, &mut |mut queues| queue = queues.pop())?;
        let Some(queue) = queue.filter(|_| device.state == LinkState::Up) else {
            return Err(io::Error::other(format!("its link is not up ({})", device.state.name())));
        };
        let mut egress = Egress::default();
        (egress.transmitter, egress.mtu) = (Some(queue.transmitter), device.usable_mtu());
        Ok(Self { receivers: queue.receivers, egress, _device: device })
    }
}

fn objection(name: &str, all: &[Found]) -> Option<String> {
    let Some(own) = all.iter().find(|found| found.name == name) else {
        return Some("there is no such interface".into());
    };
    if Label::on(own.index).is_some_and(|label| label.switch != name_hash(NAME)) {
        return Some("it is a port of a switch; `weir stop` gives it back".into());
    }
    if let Some(address) = own.addresses.iter().find(|address| address.ip.is_ipv4() || !address.is_link_local()) {
        return Some(format!("this host has the address {} on it", address.ip));
    }
    let is_joined = |other: &Found| other.lower == Some(own.index) || other.master == Some(own.index);
    (own.master.is_some() || all.iter().any(is_joined))
        .then(|| "it is part of a bridge, a bond or a VLAN of this host".into())
}
