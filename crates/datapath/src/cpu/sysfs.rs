//! The machine's processors and nodes, and the node of each NIC, as sysfs has them.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use weir_chain::cpu::{Cpu, Ids, Node, Topology};

use super::{names, read};
use crate::{Found, Interface, PortKind};

/// The kernel stacks interfaces no deeper.
const MAX_NESTING: usize = 8;

/// Where it is mounted.
#[derive(Clone)]
pub struct Sysfs(pub PathBuf);

impl Sysfs {
    pub fn online(&self) -> io::Result<Ids> {
        read(&self.0.join("devices/system/cpu/online"))
    }

    pub fn topology(&self) -> io::Result<Topology> {
        let (cpus, nodes) = (self.0.join("devices/system/cpu"), self.0.join("devices/system/node"));
        // Kernels and architectures differ in what they have of all but the list of processors.
        let list = |path: PathBuf| read::<Ids>(&path).unwrap_or_default();
        let (isolated, online, with_memory) =
            (list(cpus.join("isolated")), list(nodes.join("online")), list(nodes.join("has_memory")));
        let mut topology = Topology::default();
        for &id in self.online()?.iter() {
            let core = list(cpus.join(format!("cpu{id}/topology/thread_siblings_list"))).first().copied().unwrap_or(id);
            let caches = cpus.join(format!("cpu{id}/cache"));
            let mut caches = names(&caches, "index").into_iter().map(|index| caches.join(index));
            let third = caches.find(|cache| read(&cache.join("level")).ok() == Some(3));
            let cache = third.and_then(|cache| read(&cache.join("id")).ok());
            topology.cpus.insert(id, Cpu { node: 0, core, cache, is_isolated: isolated.contains(&id) });
        }
        for &id in online.iter() {
            for cpu in list(nodes.join(format!("node{id}/cpulist"))).iter() {
                topology.cpus.entry(*cpu).and_modify(|cpu| cpu.node = id);
            }
            // One for each node that is online, whose numbers may have gaps.
            let row: String = read(&nodes.join(format!("node{id}/distance"))).unwrap_or_default();
            let distances = online.iter().copied().zip(row.split_whitespace().map_while(|it| it.parse().ok()));
            topology.nodes.insert(id, Node { has_memory: with_memory.contains(&id), distances: distances.collect() });
        }
        Ok(topology)
    }

    /// The devices under these ports and under the interfaces that have these addresses, with their nodes if known.
    pub fn nics(&self, ports: &[Interface], addresses: &[IpAddr], found: &[Found]) -> BTreeMap<String, Option<u32>> {
        let tunnels = ports.iter().filter_map(|port| match port.kind {
            PortKind::Vxlan(tunnel) => Some(IpAddr::from(*tunnel.local.ip())),
            _ => None,
        });
        let addresses: Vec<_> = tunnels.chain(addresses.iter().copied()).collect();
        let is_used = |one: &&Found| {
            ports.iter().any(|port| port.kind.takes_interface() && port.name == one.name)
                || one.addresses.iter().any(|address| addresses.contains(&address.ip))
        };
        let mut nics = BTreeMap::new();
        found
            .iter()
            .filter(is_used)
            .filter(|one| self.shows(one))
            .for_each(|one| self.descend(&one.name, 0, &mut nics));
        nics
    }

    /// sysfs has the interfaces of the network namespace that mounted it, in which the name may be another's.
    fn shows(&self, interface: &Found) -> bool {
        let mac = interface.mac.map(|mac| mac.map(|byte| format!("{byte:02x}")).join(":"));
        let directory = self.interface(&interface.name);
        read(&directory.join("ifindex")).ok() == Some(interface.index)
            && mac.is_none_or(|mac| read(&directory.join("address")).ok() == Some(mac))
    }

    fn descend(&self, name: &str, depth: usize, nics: &mut BTreeMap<String, Option<u32>>) {
        let directory = self.interface(name);
        if let Ok(device) = directory.join("device").canonicalize() {
            // A virtio or USB device has no node of its own, but the PCI device above it has. -1 is unknown.
            let node = device.ancestors().find_map(|device| read::<i32>(&device.join("numa_node")).ok());
            nics.insert(name.into(), node.and_then(|node| node.try_into().ok()));
        } else if depth < MAX_NESTING {
            for lower in names(&directory, "lower_") {
                self.descend(&lower["lower_".len()..], depth + 1, nics);
            }
        }
    }

    fn interface(&self, name: &str) -> PathBuf {
        self.0.join("class/net").join(name)
    }
}
