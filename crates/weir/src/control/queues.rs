//! The queues of a port, as users ask for them and are told of them.

use std::fmt;
use std::str::FromStr;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_datapath::{PortDrop, PortQueues};
use weir_engine::queues::{self, Account, Plan, PlanError, Rate, RateError};

use super::{Assignment, Drops, PortNumber};
use crate::output::counted;

/// `N=RATE,ID:KEY=VALUE:…,…`, or `N=none`.
#[derive(Clone)]
pub struct Queueing {
    pub port: PortNumber,
    pub plan: Option<Plan>,
}

impl Queueing {
    /// Whether each is for one of the ports, and none for the same.
    pub fn check(all: &[Self], ports: &[Assignment]) -> anyhow::Result<()> {
        for (at, Self { port, .. }) in all.iter().enumerate() {
            ensure!(ports.iter().any(|one| one.port == *port), "--queues names port {port}, and no --port does");
            ensure!(all[..at].iter().all(|one| one.port != *port), "--queues names port {port} twice");
        }
        Ok(())
    }
}

impl FromStr for Queueing {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (port, rest) =
            text.split_once('=').ok_or("write N=RATE and any queues, such as 2=10M,1:min=1M,2:max=5M")?;
        if rest.eq_ignore_ascii_case("none") {
            return Ok(Self { port: port.parse()?, plan: None });
        }
        let mut parts = rest.split(',');
        let rate = bits(parts.next().unwrap_or_default())?;
        let new = NewQueues { rate, queues: parts.map(str::parse).collect::<Result<_, _>>()? };
        Ok(Self { port: port.parse()?, plan: Some(new.plan()?) })
    }
}

impl fmt::Display for Queueing {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Some(plan) = &self.plan else { return write!(out, "port {} has no queues", self.port) };
        write!(out, "port {} sends at {}bit/s, from {}", self.port, plan.rate(), counted(plan.queues().len(), "queue"))
    }
}

fn bits(text: &str) -> Result<u64, String> {
    text.parse().map(Rate::bits).map_err(|error: RateError| error.to_string())
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewQueues {
    /// What the port sends in all. Every rate is in bits per second.
    pub rate: u64,
    /// Queue 0 is the default, and is there even if it is not listed.
    #[serde(default)]
    pub queues: Vec<NewQueue>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewQueue {
    /// As `set_queue` names it.
    pub queue: u32,
    pub min: Option<u64>,
    pub max: Option<u64>,
    /// From 0 to 7. What no minimum claims goes to the highest.
    #[serde(default)]
    pub priority: u8,
}

impl NewQueues {
    pub fn plan(&self) -> Result<Plan, String> {
        let mut plan = Plan::new(Rate::try_from(self.rate).map_err(|error| error.to_string())?);
        for &NewQueue { queue: id, min, max, priority } in &self.queues {
            let blame = |error: &dyn fmt::Display| format!("queue {id}: {error}");
            let [min, max] = [min, max].map(|bits| bits.map(Rate::try_from).transpose().map_err(|error| blame(&error)));
            plan.add(queues::Queue { id, name: None, min: min?, max: max?, priority })
                .map_err(|error| blame(&error))?;
        }
        Ok(plan)
    }
}

impl From<&Plan> for NewQueues {
    fn from(plan: &Plan) -> Self {
        let new = |&queues::Queue { id, min, max, priority, .. }: &queues::Queue| NewQueue {
            queue: id,
            min: min.map(Rate::bits),
            max: max.map(Rate::bits),
            priority,
        };
        Self { rate: plan.rate().bits(), queues: plan.queues().iter().map(new).collect() }
    }
}

impl FromStr for NewQueue {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut parts, mut keys) = (text.split(':'), Vec::new());
        let id = parts.next().and_then(|id| id.parse().ok());
        let id = id.ok_or_else(|| format!("{text:?} is no queue: write its number first, as in 1:min=1M"))?;
        let mut new = Self { queue: id, ..Self::default() };
        for (key, value) in parts.map(|part| part.split_once('=').unwrap_or((part, ""))) {
            let outcome = match key {
                _ if keys.contains(&key) => Err(format!("{key} is given twice")),
                "min" => bits(value).map(|bits| new.min = Some(bits)),
                "max" => bits(value).map(|bits| new.max = Some(bits)),
                "priority" => value.parse().map(|it| new.priority = it).map_err(|_| PlanError::Priority.to_string()),
                _ => Err(format!("unknown key {key:?}: the keys are min, max and priority")),
            };
            outcome.map_err(|why| format!("queue {id}: {why}"))?;
            keys.push(key);
        }
        Ok(new)
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Queues {
    /// What the port may send, if it has queues. Every rate is in bits per second.
    pub rate: Option<u64>,
    pub queues: Vec<Queue>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Queue {
    /// As `set_queue` names it. 0 is the default queue.
    pub queue: u32,
    /// What the policy calls it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub min: Option<u64>,
    pub max: Option<u64>,
    pub priority: u8,
    pub tx_packets: u64,
    pub tx_bytes: u64,
    pub waiting_packets: u64,
    pub waiting_bytes: u64,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub drops: Drops,
}

impl Queues {
    pub fn of(port: u32, all: &[PortQueues]) -> Self {
        let own = all.iter().find(|one| one.port == port);
        let queues = own.iter().flat_map(|own| &own.queues).map(Queue::new).collect();
        Self { rate: own.map(|own| own.rate.bits()), queues }
    }
}

impl Queue {
    fn new(Account { queue, sent, waiting, losses, .. }: &Account) -> Self {
        let drops = PortDrop::of_queue(*losses).into_iter().filter(|&(_, count)| count > 0);
        Self {
            queue: queue.id,
            name: queue.name.as_deref().map(str::to_owned),
            min: queue.min.map(Rate::bits),
            max: queue.max.map(Rate::bits),
            priority: queue.priority,
            tx_packets: sent.packets,
            tx_bytes: sent.bytes,
            waiting_packets: waiting.packets,
            waiting_bytes: waiting.bytes,
            drops: drops.map(|(reason, count)| (reason.name().into(), count)).collect(),
        }
    }

    pub fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.queue.to_string())
    }
}
