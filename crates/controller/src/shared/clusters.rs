//! Detectors' clusters over all switches: the notes, and their pace. The sums are [`weir_inspect`]'s.
//!
//! Each switch sends its samples once a tick, if it has any. The controller answers only while some sum is over a threshold.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_engine::SECOND;
use weir_inspect::monitor::spanning::{Alarms, Collected, Envoy, MAX_ALARMS, Name, Sum, Suspect};

use super::{Member, Premises, listeners};
use crate::events::ClusterAlarm;
use crate::note::Note;
use crate::{Context, Dpid, Event, Fabric, Heard, Order, Part};

const MAX_VIEWS: usize = 1024;
/// Alarms are repeated this often, and a switch forgets them after their life.
const REPEAT: u64 = SECOND;
const LIFE: u64 = 3 * SECOND;
/// Counted once for each switch that is told. Beyond it, notes come less often.
const ALARMS_PER_SECOND: u64 = 200_000;
/// Of events, for one suspect, and for the samples that switches have left out.
const EVENT_PAUSE: u64 = 60 * SECOND;
const EVENTS_PER_TICK: usize = 4;
/// A longer delay means that the controller's clock was set.
const MAX_DELAY: i128 = 10 * SECOND as i128;
/// Clocks run apart by less than one part in this many.
const DRIFT: u64 = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    /// On the switch's clock.
    pub sent: u64,
    pub views: Vec<Collected>,
}

/// All that are up.
pub type Raised = Vec<(Name, Alarms)>;

#[derive(Default)]
pub struct Clusters {
    views: BTreeMap<Name, View>,
    clocks: BTreeMap<Dpid, Clock>,
    told: Raised,
    next_change: u64,
    next_repeat: u64,
    /// The samples that counted on one switch alone since the last event about that, and when the next may be.
    left_out: u64,
    next_complaint: u64,
}

struct View {
    sum: Sum,
    scale: f64,
    /// With the time of the event.
    reported: BTreeMap<Suspect, u64>,
}

/// How far the controller's clock is ahead of a switch's, by its quickest note. Notes that were held up arrive together,
/// and would otherwise look like a flood.
struct Clock {
    lead: i128,
    read_at: u64,
}

impl Clock {
    fn convert(&mut self, sent: u64, now: u64) -> u64 {
        let (seen, drift) = (i128::from(now) - i128::from(sent), now.saturating_sub(self.read_at) / DRIFT);
        self.lead = if seen - self.lead > MAX_DELAY { seen } else { seen.min(self.lead + i128::from(drift)) };
        self.read_at = now;
        (i128::from(sent) + self.lead).try_into().unwrap_or(0)
    }
}

impl Part for Clusters {
    fn handle(&mut self, event: &Event, context: &mut Context) -> Heard {
        match *event {
            Event::Note(switch, Note::Samples(samples)) => self.add(switch, samples, context.now),
            Event::Joined(switch, _) => {
                self.clocks.remove(&switch);
                self.next_repeat = 0;
            }
            Event::Left(switch) => drop(self.clocks.remove(&switch)),
            Event::Tick => self.tick(context),
            _ => {}
        }
        Heard::PassOn
    }
}

impl Clusters {
    fn add(&mut self, switch: Dpid, &Samples { sent, ref views }: &Samples, now: u64) {
        let first = Clock { lead: i128::from(now) - i128::from(sent), read_at: now };
        let sent = self.clocks.entry(switch).or_insert(first).convert(sent, now);
        for collected in views {
            if !self.views.contains_key(&collected.name) && self.views.len() < MAX_VIEWS {
                let view =
                    |sum| (collected.name.clone(), View { sum, scale: collected.scale, reported: BTreeMap::new() });
                self.views.extend(weir_inspect::sum_for(collected).map(view));
            }
            let left_out = match self.views.get_mut(&collected.name) {
                Some(view) => {
                    view.sum.add(collected, sent, now);
                    collected.left_out
                }
                None => collected.left_out.saturating_add(collected.count() as u64),
            };
            self.left_out = self.left_out.saturating_add(left_out);
        }
    }

    fn tick(&mut self, context: &mut Context) {
        let (now, mut raised) = (context.now, Raised::new());
        self.views.retain(|name, view| {
            let Some(alarms) = view.sum.alarms(now) else { return false };
            raised.extend((!alarms.is_empty()).then(|| (name.clone(), alarms)));
            true
        });
        let (mut room, count) = (MAX_ALARMS, raised.len());
        raised.sort_by_key(|(_, alarms)| alarms.len());
        for (at, (_, alarms)) in raised.iter_mut().enumerate() {
            alarms.truncate(room / (count - at));
            room -= alarms.len();
        }
        self.report(&raised, context);
        let is_due = if raised == self.told { !raised.is_empty() && now >= self.next_repeat } else { true };
        if is_due && now >= self.next_change {
            let switches = listeners(context.fabric);
            let pause = ((MAX_ALARMS - room) * switches.len()) as u64 * SECOND / ALARMS_PER_SECOND;
            (self.next_change, self.next_repeat) = (now + pause.min(LIFE / 2), now + REPEAT);
            switches.into_iter().for_each(|switch| context.tell(switch, Note::Alarms(raised.clone())));
            self.told = raised;
        }
    }

    /// A switch alerts with the next packet, but a short scan may have none.
    fn report(&mut self, raised: &Raised, context: &mut Context) {
        let (now, mut room) = (context.now, EVENTS_PER_TICK);
        for (name, alarms) in raised {
            let Some(View { reported, scale, .. }) = self.views.get_mut(name) else { continue };
            reported.retain(|_, time| now < *time + EVENT_PAUSE);
            let new: Vec<_> = alarms.iter().filter(|(suspect, _)| !reported.contains_key(suspect)).take(room).collect();
            room -= new.len();
            for &(suspect @ Suspect(address, port), level) in new {
                reported.insert(suspect, now);
                let (detector, cluster, profile) = (&*name.detector, name.id, profile_of(context.fabric, name));
                let value = (level * *scale * 1e6).round() / 1e6;
                let event = ClusterAlarm::Raised { detector, cluster, profile, address, port, value };
                context.orders.push(Order::report(&event));
            }
        }
        if self.left_out > 0 && now >= self.next_complaint {
            self.next_complaint = now + EVENT_PAUSE;
            context.orders.push(Order::report(&ClusterAlarm::LeftOut { left_out: std::mem::take(&mut self.left_out) }));
        }
    }
}

fn profile_of(fabric: &Fabric, name: &Name) -> Option<String> {
    let has_it = |profile: &&weir_policy::Profile| {
        profile.clusters().any(|(id, inspector)| id == name.id && inspector.action == name.detector)
    };
    fabric.policy.profiles.iter().find(has_it).map(|profile| profile.name.to_string())
}

#[derive(Default)]
pub struct Delegate {
    envoy: Envoy,
    /// When the alarms were last heard.
    heard: u64,
}

impl Delegate {
    fn go_round(&mut self, premises: &dyn Premises) {
        self.envoy = premises.confer(std::mem::take(&mut self.envoy));
        let views = self.envoy.take();
        if !views.is_empty() {
            premises.tell(&Note::Samples(Samples { sent: self.envoy.now, views }));
        }
    }
}

impl Member for Delegate {
    fn hear(&mut self, note: &Note, premises: &dyn Premises) {
        if let Note::Alarms(raised) = note {
            (self.envoy.alarms, self.heard) = (raised.iter().cloned().collect(), premises.now());
            self.go_round(premises);
        }
    }

    fn tick(&mut self, premises: &dyn Premises) {
        if premises.now() >= self.heard + LIFE {
            self.envoy.alarms.clear();
        }
        self.go_round(premises);
    }
}
