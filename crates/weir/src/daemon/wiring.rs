//! The ports that a policy's chains need at this switch: its functions' interfaces, and a tunnel to each other server.
//! Nothing here touches the machine.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use weir_chain::steer::{Peer, Setup};
use weir_chain::{Catalog, Function};
use weir_datapath::{CHAIN_PORTS, Found, Interface, PortKind, Vxlan};
use weir_policy::Policy;

use super::machine::claim_on;
use super::seating::Seat;
use crate::control::Assignment;
use crate::load::chains::plans;

/// The VXLAN key of chains' own traffic: "wer" in ASCII. Switches of different versions must agree on it.
const HOP_KEY: u32 = 0x77_6572;

#[derive(Clone, Default, PartialEq)]
pub struct Wiring {
    pub ports: Vec<ChainPort>,
    /// This switch among the servers, and its address.
    here: Option<(usize, Ipv4Addr)>,
    pub faults: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct ChainPort {
    pub number: u32,
    pub interface: Interface,
    /// Of the function or the server.
    pub name: Arc<str>,
    pub line: u32,
    end: End,
}

/// What a port leads to.
#[derive(Clone, PartialEq)]
enum End {
    /// With the interface as the policy spells it.
    Instance(String),
    Server {
        server: usize,
        address: Ipv4Addr,
        trunk: Option<u32>,
    },
}

impl Wiring {
    /// A port of `earlier` keeps its number, and no other gets that, since packets may still be on their way to it.
    pub fn plan(policy: &Policy, found: &[Found], given: &[Assignment], earlier: &Self) -> Result<Self> {
        policy.ensure_runnable()?;
        let mut wiring = Self { here: find_server(policy, found, earlier)?, ..Self::default() };
        for function in &policy.catalog.functions {
            let here = wiring.here.map(|(server, _)| server);
            let instances = function.instances().iter().filter(|one| one.server.is_none() || one.server == here);
            for text in instances.flat_map(|one| &one.interfaces) {
                wiring.connect(function, text).with_context(|| format!("{}:{}", policy.file, function.line))?;
            }
        }
        wiring.reach_servers(&policy.catalog);
        wiring.check(policy, found, given, earlier);
        let mut spare = CHAIN_PORTS.filter(|&number| earlier.ports.iter().all(|old| old.number != number));
        for port in &mut wiring.ports {
            let old = earlier.ports.iter().find(|old| old.interface.name == port.interface.name);
            port.number = old.map(|old| old.number).or_else(|| spare.next()).context("there are too many ports")?;
        }
        Ok(wiring)
    }

    pub fn has(&self, interface: &str) -> bool {
        self.ports.iter().any(|port| port.interface.name == interface)
    }

    /// Of several tunnels to one server it takes that with the lowest key, as the other end does.
    pub fn find_trunks(&mut self, seats: &[Seat]) {
        let Some((_, own)) = self.here else { return };
        for port in &mut self.ports {
            let End::Server { address, trunk, .. } = &mut port.end else { continue };
            let keyed = seats.iter().filter_map(|seat| match seat.interface.kind {
                PortKind::Vxlan(tunnel) => Some((tunnel.key_between(own, *address)?, seat.attachment.number)),
                _ => None,
            });
            *trunk = keyed.min().map(|(_, number)| number);
        }
    }

    /// Plans every chain.
    pub fn setup(&self, catalog: &Arc<Catalog>) -> Setup {
        let graphs = catalog.chains.iter().map(|chain| plans(catalog, chain, None).map(|plan| plan.graph)).collect();
        let here = self.here.map(|(server, _)| server);
        let mut setup = Setup { catalog: Arc::clone(catalog), graphs, here, ..Setup::default() };
        for &ChainPort { number, ref end, .. } in &self.ports {
            match *end {
                End::Instance(ref text) => drop(setup.ports.insert(text.clone(), number)),
                End::Server { server, trunk, .. } => setup.peers.push(Peer { server, hop: number, trunk }),
            }
        }
        setup
    }

    fn connect(&mut self, function: &Function, text: &str) -> Result<()> {
        let (interface, name): (Interface, _) = (text.parse()?, Arc::clone(&function.name));
        ensure!(!self.has(&interface.name), "{name} has {}, which another instance has too", interface.name);
        self.ports.push(ChainPort { number: 0, interface, name, line: function.line, end: End::Instance(text.into()) });
        Ok(())
    }

    fn reach_servers(&mut self, catalog: &Catalog) {
        let Some((here, own)) = self.here.filter(|_| !catalog.chains.is_empty()) else { return };
        for (server, one) in catalog.servers.iter().enumerate().filter(|&(server, _)| server != here) {
            let Some(address) = one.address else { continue };
            let kind = PortKind::Vxlan(Vxlan::between(own, address, HOP_KEY));
            self.ports.push(ChainPort {
                number: 0,
                interface: Interface { kind, name: format!("hop-{:08x}", address.to_bits()) },
                name: Arc::clone(&one.name),
                line: one.line,
                end: End::Server { server, address, trunk: None },
            });
        }
    }

    /// Leaves out what cannot be taken.
    fn check(&mut self, policy: &Policy, found: &[Found], given: &[Assignment], earlier: &Self) {
        self.ports.retain(|ChainPort { interface: Interface { name, kind }, name: owner, line, .. }| {
            let own = found.iter().find(|one| one.name == *name && kind.takes_interface() && !earlier.has(name));
            let fault = if let Some(one) = given.iter().find(|one| one.interface.name == *name) {
                format!("{name} is port {} of the switch", one.port)
            } else if own.is_some_and(Found::is_bridge) {
                format!("{name} is a bridge")
            } else if let Some((claim, _)) = own.and_then(|one| claim_on(one, found)) {
                format!("{claim}, and taking it would cut the machine off")
            } else {
                return true;
            };
            self.faults.push(format!("{}:{line}: {name} cannot lead to {owner}: {fault}", policy.file));
            false
        });
    }
}

/// A switch whose address is gone for a while stays the server that it was.
fn find_server(policy: &Policy, found: &[Found], earlier: &Wiring) -> Result<Option<(usize, Ipv4Addr)>> {
    let Catalog { servers, functions, .. } = &*policy.catalog;
    let addressed = || servers.iter().enumerate().filter_map(|(at, server)| Some((at, server.address?)));
    let is_own = |address| found.iter().flat_map(|one| &one.addresses).any(|one| one.ip == IpAddr::V4(address));
    let mut own = addressed().filter(|&(_, address)| is_own(address));
    let (first, second) = (own.next(), own.next());
    if let Some(((one, _), (other, _))) = first.zip(second) {
        let (one, other) = (&servers[one], &servers[other]);
        anyhow::bail!(
            "{}:{}: this machine has the addresses of both {} and {}",
            policy.file,
            other.line,
            one.name,
            other.name
        );
    }
    let here = first.or_else(|| addressed().find(|&(_, address)| earlier.here.is_some_and(|(_, old)| old == address)));
    let placed = functions.iter().find(|function| function.instances().iter().any(|one| one.server.is_some()));
    if let (None, Some(function)) = (here, placed) {
        anyhow::bail!(
            "{}:{}: {} runs on a named server, and this machine has the address of none of the `servers`",
            policy.file,
            function.line,
            function.name
        );
    }
    Ok(here)
}
