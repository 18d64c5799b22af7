//! What a policy says to a weir switch that flows cannot, and what the switch says back.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_engine::port;
use weir_engine::queues::{Plan, Queue, Rate};
use weir_facts::{Classes, Resolver, Settings};
use weir_openflow::printable;

use crate::{Dpid, Fabric, Kind, Port};

/// For each list in what one switch says.
const MAX_ITEMS: usize = 4096;
const MAX_TEXT_CHARACTERS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// Each with the port at which its answers must come in.
    resolvers: Vec<(IpAddr, Option<u32>)>,
    dns_grace: Option<u32>,
    dhcp_ports: Vec<u32>,
    /// The text of a file of classes.
    classes: Option<String>,
    shaped: Vec<Shaped>,
}

/// Rates are in bits per second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Shaped {
    port: u32,
    rate: u64,
    queues: Vec<Share>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Share {
    id: u32,
    name: Option<String>,
    min: Option<u64>,
    max: Option<u64>,
    priority: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Equipment {
    /// The names that `--set` has given.
    pub sets: Vec<String>,
    /// What it could not do of its setup.
    pub troubles: Vec<String>,
}

impl Setup {
    pub(super) fn of(fabric: &Fabric, switch: Dpid) -> Self {
        let (policy, is_engine) = (&fabric.policy, matches!(fabric.kind(switch), Some(Kind::Engine(_))));
        let ports = || fabric.ports_of(switch);
        let entry = |port: &Port| policy.port(port.entry?);
        // What comes from another switch has passed the guards of its own edge. No list is empty, or the switch would
        // refuse the rules that ask for such names.
        let believed = |is_trusted: &dyn Fn(&Port) -> bool| -> Vec<u32> {
            let chosen = ports().filter(|(_, port)| port.entry.is_none() || is_trusted(port));
            chosen.map(|(&number, _)| number).chain([port::CONTROLLER]).collect()
        };
        let mut resolvers = Vec::new();
        for (address, entries) in policy.resolvers_behind() {
            // An engine gets a query and its answer by one port.
            if entries.is_empty() && !is_engine {
                resolvers.push((address, None));
            } else {
                let numbers = believed(&|port| port.entry.is_some_and(|entry| entries.contains(&entry)));
                resolvers.extend(numbers.into_iter().map(|number| (address, Some(number))));
            }
        }
        let is_any_marked = policy.ports.iter().any(|port| port.dhcp_server);
        Self {
            resolvers,
            dns_grace: policy.dns_grace,
            dhcp_ports: believed(&|port| !is_any_marked || entry(port).is_some_and(|entry| entry.dhcp_server)),
            classes: policy.classes_text.as_deref().map(Into::into),
            shaped: ports()
                .filter_map(|(&number, port)| Some(Shaped::of(number, entry(port)?.queues.as_ref()?)))
                .collect(),
        }
    }

    /// `own` is what the switch's options say.
    pub fn learning(&self, own: &Settings) -> Result<Arc<Settings>, String> {
        let mut settings = Settings { dns_grace: self.dns_grace, ..own.clone() };
        settings.resolvers.extend(self.resolvers.iter().map(|&(address, port)| Resolver { address, port }));
        settings.dhcp_ports.extend(&self.dhcp_ports);
        if let Some(text) = &self.classes {
            settings.classes = Classes::parse("the policy's classes", text).map_err(|error| error.to_string())?;
        }
        Ok(settings.into())
    }

    /// The ports that have queues.
    pub fn plans(&self) -> impl Iterator<Item = (u32, Result<Plan, String>)> {
        self.shaped.iter().map(|one| (one.port, one.plan().map_err(|error| error.to_string())))
    }
}

impl Shaped {
    fn of(port: u32, plan: &Plan) -> Self {
        let share = |&Queue { id, ref name, min, max, priority }: &Queue| Share {
            id,
            name: name.as_deref().map(Into::into),
            min: min.map(Rate::bits),
            max: max.map(Rate::bits),
            priority,
        };
        Self { port, rate: plan.rate().bits(), queues: plan.queues().iter().map(share).collect() }
    }

    fn plan(&self) -> Result<Plan, Box<dyn std::error::Error>> {
        let (mut plan, rate) =
            (Plan::new(self.rate.try_into()?), |bits: Option<u64>| bits.map(Rate::try_from).transpose());
        for &Share { id, ref name, min, max, priority } in &self.queues {
            plan.add(Queue { id, name: name.as_deref().map(Into::into), min: rate(min)?, max: rate(max)?, priority })?;
        }
        Ok(plan)
    }
}

impl Equipment {
    /// What is kept of it, and may be shown.
    pub(super) fn bounded(&self) -> Self {
        let cut = |text: &String| printable(&text.chars().take(MAX_TEXT_CHARACTERS).collect::<String>()).to_string();
        let [sets, troubles] = [&self.sets, &self.troubles].map(|all| all.iter().take(MAX_ITEMS).map(cut).collect());
        Self { sets, troubles }
    }
}
