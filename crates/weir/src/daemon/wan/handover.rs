//! What the datapath must do when the usable links change, so that no packet overtakes an earlier one.
//!
//! A link that returns takes connections from others, in whose queues their last packets may still be. So what is sent
//! to it is held back until a ping behind those has been answered on each of the others. The marker cannot get behind
//! packets that are themselves held, so links that return together take turns. This module has no clock and no thread.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use weir_engine::Uplink;

/// The longest that a port is held.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Debug, PartialEq)]
pub enum Step {
    Hold(u32),
    Use(Vec<Uplink>),
    Mark(u64, Vec<u32>),
    Release(u32),
}

#[derive(Default)]
pub struct Handover {
    usable: Vec<u32>,
    /// Each port with its deadline. Only the first has markers on their way.
    held: VecDeque<(u32, Instant)>,
    /// That of the latest markers.
    token: u64,
}

impl Handover {
    pub fn change(&mut self, links: Vec<Uplink>, now: Instant) -> Vec<Step> {
        let before = std::mem::replace(&mut self.usable, links.iter().map(|link| link.port).collect());
        let (first, mut steps) = (self.first(), Vec::new());
        if self.usable.iter().any(|port| before.contains(port)) {
            for &port in self.usable.iter().filter(|port| !before.contains(port)) {
                self.held.push_back((port, now + PATIENCE));
                steps.push(Step::Hold(port));
            }
        }
        steps.push(Step::Use(links));
        let usable = self.usable.clone();
        steps.extend(self.release(first, |port, _| !usable.contains(&port)));
        steps
    }

    pub fn marked(&mut self, token: u64) -> Vec<Step> {
        let cleared = self.first().filter(|_| token == self.token);
        self.release(self.first(), |port, _| Some(port) == cleared)
    }

    pub fn expire(&mut self, now: Instant) -> Vec<Step> {
        self.release(self.first(), |_, deadline| deadline <= now)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.held.front().map(|&(_, deadline)| deadline)
    }

    fn first(&self) -> Option<u32> {
        self.held.front().map(|&(port, _)| port)
    }

    /// `marked` is the port for which markers were last sent.
    fn release(&mut self, marked: Option<u32>, goes: impl Fn(u32, Instant) -> bool) -> Vec<Step> {
        let gone = self.held.iter().filter(|&&(port, deadline)| goes(port, deadline));
        let mut steps: Vec<_> = gone.map(|&(port, _)| Step::Release(port)).collect();
        self.held.retain(|&(port, deadline)| !goes(port, deadline));
        if self.first().is_some_and(|first| Some(first) != marked) {
            self.token += 1;
            let flowing = self.usable.iter().filter(|&&port| self.held.iter().all(|&(held, _)| held != port));
            steps.push(Step::Mark(self.token, flowing.copied().collect()));
        }
        steps
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;

    fn links(ports: &[u32]) -> Vec<Uplink> {
        ports.iter().map(|&port| Uplink { port, next_hops: [Some([2; 6]), None] }).collect()
    }

    #[test]
    fn only_a_link_that_joins_others_is_held() {
        let (mut handover, now) = (Handover::default(), Instant::now());
        for ports in [&[1, 2][..], &[2], &[3], &[], &[2]] {
            assert_eq!(handover.change(links(ports), now), [Use(links(ports))]);
        }
        assert_eq!(handover.change(links(&[1, 2]), now), [Hold(1), Use(links(&[1, 2])), Mark(1, vec![2])]);
        assert_eq!(handover.marked(1), [Release(1)]);
        assert_eq!(handover.deadline(), None);
    }

    #[test]
    fn a_hold_ends_with_its_time_or_its_link_and_not_by_an_old_marker() {
        let (mut handover, now) = (Handover::default(), Instant::now());
        handover.change(links(&[2]), now);
        handover.change(links(&[1, 2]), now);
        assert_eq!(handover.change(links(&[2]), now), [Use(links(&[2])), Release(1)]);
        handover.change(links(&[1, 2]), now);
        assert_eq!((handover.marked(1), handover.expire(now + PATIENCE / 2)), (vec![], vec![]));
        assert_eq!(handover.expire(handover.deadline().unwrap()), [Release(1)]);
    }

    #[test]
    fn a_marker_never_overtakes_held_packets() {
        let (mut handover, now) = (Handover::default(), Instant::now());
        handover.change(links(&[3]), now);
        handover.change(links(&[2, 3]), now);
        assert_eq!(handover.change(links(&[1, 2, 3]), now), [Hold(1), Use(links(&[1, 2, 3]))]);
        assert_eq!(handover.marked(1), [Release(2), Mark(2, vec![2, 3])]);
        assert_eq!(handover.marked(2), [Release(1)]);
    }
}
