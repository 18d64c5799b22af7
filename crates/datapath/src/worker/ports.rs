//! A worker's side of the ports: what the [table of ports](crate::ports) tells it, and asks of it.

use std::mem;

use weir_engine::{PortConfig, Ports};

use super::outputs::Outlet;
use super::{Input, Thread};
use crate::chains::is_chain_port;
use crate::offload::Exit;
use crate::port::{PortDrop, Queue};

impl Thread {
    pub fn add_port(&mut self, port: u32) {
        self.engine.set_link(port, false);
        self.outputs.ports.insert(port, Outlet::default());
        self.announce_ports();
    }

    /// The port's queue must have been taken first.
    pub fn remove_port(&mut self, port: u32) {
        self.release(port);
        self.set_shaper(port, None);
        self.outputs.ports.remove(&port);
        self.engine.set_link(port, true);
        self.engine.allow_packet_ins(port, true);
        self.lender.iter_mut().for_each(|lender| _ = lender.counters.remove(&port));
        self.announce_ports();
    }

    pub(super) fn announce_ports(&mut self) {
        let switched = self.outputs.ports.keys().filter(|&&port| !is_chain_port(port));
        self.engine.set_ports(Ports::Only(switched.chain(&self.outputs.detours.built_in).copied().collect()));
    }

    /// Returns the old queue. Closing one takes the kernel tens of milliseconds, which a worker does not have.
    pub fn replace_queue(&mut self, port: u32, queue: Option<Queue>) -> Option<Queue> {
        self.count_overruns();
        let (rings, transmitter) = queue.map(|queue| ((queue.receivers, queue.backlogs), queue.transmitter)).unzip();
        let (receivers, backlogs) = rings.unwrap_or_default();
        let old = self.inputs.extract_if(.., |input| input.port == port).map(|input| input.receiver).collect();
        self.inputs.extend(receivers.into_iter().map(|receiver| Input {
            port,
            queue: receiver.queue(),
            receiver,
            is_broken: false,
        }));
        // Functions come last, so that what a round sends through one is read in the same round.
        self.inputs.sort_by_key(|input| is_chain_port(input.port));
        let outlet = self.outputs.ports.get_mut(&port)?;
        let backlogs = mem::replace(&mut outlet.backlogs, backlogs);
        Some(Queue {
            receivers: old,
            transmitter: mem::replace(&mut outlet.egress.transmitter, transmitter)?,
            backlogs,
        })
    }

    pub fn set_exit(&mut self, port: u32, exit: Option<Exit>) {
        self.lender.iter_mut().for_each(|lender| lender.set_exit(port, exit));
    }

    /// None stops sending.
    pub fn set_mtu(&mut self, port: u32, mtu: Option<u32>) {
        if let Some(outlet) = self.outputs.ports.get_mut(&port) {
            outlet.egress.mtu = mtu;
            self.engine.set_link(port, mtu.is_some() && !outlet.config.is_down);
        }
        if is_chain_port(port) && self.index == 0 {
            self.outputs.set_chain_link(port, mtu.is_some());
        }
    }

    pub fn set_config(&mut self, port: u32, config: PortConfig) {
        if let Some(outlet) = self.outputs.ports.get_mut(&port) {
            let [receives_nothing, sends_nothing] =
                [config.receives_nothing, config.sends_nothing].map(|is_set| is_set || config.is_down);
            outlet.config = PortConfig { receives_nothing, sends_nothing, ..config };
            self.engine.set_link(port, outlet.egress.mtu.is_some() && !config.is_down);
            self.engine.allow_packet_ins(port, !config.makes_no_packet_ins);
        }
    }

    /// The queues of a port's NIC that this worker reads.
    pub fn queues_of(&self, port: u32) -> Vec<u32> {
        self.inputs.iter().filter(|input| input.port == port).filter_map(|input| input.queue).collect()
    }

    pub fn broken_ports(&mut self) -> Vec<u32> {
        self.inputs.iter().filter(|input| input.is_broken).map(|input| input.port).collect()
    }

    /// Brings the ports' counters up to date with what only the kernel has counted.
    pub fn count_overruns(&mut self) {
        for Input { port, receiver, .. } in &mut self.inputs {
            if let Some(outlet) = self.outputs.ports.get_mut(port) {
                outlet.counters.lose(PortDrop::RxOverrun, receiver.overruns());
            }
        }
    }
}
