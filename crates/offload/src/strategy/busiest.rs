//! The default strategy: the slots go to the flows that are busiest now.
//!
//! While there are slots and installs to spare, every flow that is not tiny gets one. When slots are short, a flow
//! takes that of the quietest entry if it is clearly busier. When installs are short, it must meet their price.

use crate::budget::Budget;
use crate::heat::{HALF_LIFE, Heat};
use crate::memo::Memo;
use crate::slots::Slots;
use crate::{Decision, FlowId, SECOND, Sighting};

/// More than it takes to open and close a TCP connection.
const ENOUGH_PACKETS: u64 = 8;
const ENOUGH_BYTES: u64 = 1024;
/// A connection that lasts is worth keeping through a crash, however quiet.
const LASTING: u64 = SECOND;
const ENOUGH_PACKETS_IF_LASTING: u64 = 3;
/// How many times busier than its victim a flow must be. A flow is judged just after a packet, and an entry by counters
/// that lag, so without a margin equals would take turns.
const MARGIN: f64 = 2.5;

pub struct Busiest {
    heats: Memo<Heat>,
}

impl Busiest {
    pub fn new(slots: usize, seed: u64) -> Self {
        Self { heats: Memo::new(slots, seed) }
    }

    #[inline]
    pub fn is_tiny(sighting: &Sighting) -> bool {
        let lasts = sighting.now.saturating_sub(sighting.started) > LASTING;
        let enough = if lasts { ENOUGH_PACKETS_IF_LASTING } else { ENOUGH_PACKETS };
        sighting.total_packets < enough && sighting.total_bytes < ENOUGH_BYTES
    }

    pub fn place(&mut self, sighting: &Sighting, slots: &mut Slots, budget: &Budget) -> Decision {
        let mut heat = self.heats.get(sighting).unwrap_or_else(|| estimate(sighting));
        heat.add(sighting.bytes, sighting.now);
        self.heats.set(sighting, heat);
        if heat.bytes() < budget.price() {
            return Decision::Stay;
        }
        match slots.vacancy() {
            Decision::Stay => {
                slots.colder_than(heat.scaled(1.0 / MARGIN).rank()).map_or(Decision::Stay, Decision::Replace)
            }
            vacancy => vacancy,
        }
    }

    pub fn heat(&self, flow: FlowId) -> Option<Heat> {
        self.heats.latest(flow)
    }

    /// A flow that loses its slot competes with the heat that it had there.
    pub fn take_back(&mut self, flow: FlowId, heat: Heat) {
        self.heats.amend(flow, heat);
    }
}

/// The heat before this frame, if the flow has kept an even pace.
fn estimate(sighting: &Sighting) -> Heat {
    let mean_life = HALF_LIFE as f64 * std::f64::consts::LOG2_E;
    let age = sighting.now.saturating_sub(sighting.started) as f64;
    let earlier = sighting.total_bytes.saturating_sub(sighting.bytes) as f64;
    Heat::new(earlier * mean_life / (mean_life + age), sighting.now)
}
