//! Which of a switch's engines has which share of its traffic.
//!
//! An engine knows only the connections that it has seen begin, so a share should stay where it is. Shares are dealt
//! among all engines that the switch has had, in the order in which they came. One that dies therefore moves only its
//! own shares, and a newcomer takes only as many as it is due.

use weir_policy::EngineMode;

use crate::{Dpid, Fabric};

/// The low bits of the two addresses whose XOR is a packet's share.
pub const SHARE_BITS: u32 = 3;
pub const SHARES: usize = 1 << SHARE_BITS;

/// The engines that a switch has had, the earliest first.
pub type Roster = Vec<Dpid>;

/// The engines that work for a switch now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Crew {
    /// The switch's ports to them.
    pub ports: Vec<u32>,
    /// For each share, those ports in the order in which they are tried. One engine needs only one share.
    pub shares: Vec<Vec<u32>>,
    pub has_active: bool,
    pub has_passive: bool,
}

/// Adds the engines that are new, and forgets those that the policy has lost: all, if it has lost the switch.
pub fn enrol(roster: &mut Roster, fabric: &Fabric, switch: Dpid) {
    let present = Vec::from_iter(fabric.engines_of(switch).map(|(_, far, _)| far.switch));
    let is_engine = |dpid| fabric.member(dpid).is_some_and(|member| member.engine.is_some());
    roster.retain(|&dpid| is_engine(dpid) && fabric.member(switch).is_some());
    for &engine in &present {
        if roster.contains(&engine) {
            continue;
        }
        match roster.iter().position(|other| !present.contains(other)) {
            _ if roster.len() < SHARES => roster.push(engine),
            Some(absent) => roster[absent] = engine,
            None => {}
        }
    }
}

/// For each share, its owner's place on the roster.
fn deal(engines: usize) -> [usize; SHARES] {
    let mut owners = [0; SHARES];
    for newcomer in 1..engines {
        for _ in 0..SHARES / (newcomer + 1) {
            let wealth = |share: &usize| owners.iter().filter(|&&owner| owner == owners[*share]).count();
            if let Some(share) = (0..SHARES).filter(|&share| owners[share] != newcomer).max_by_key(wealth) {
                owners[share] = newcomer;
            }
        }
    }
    owners
}

impl Crew {
    pub fn of(roster: &Roster, fabric: &Fabric, switch: Dpid) -> Self {
        let links = Vec::from_iter(fabric.engines_of(switch).filter(|(_, far, _)| roster.contains(&far.switch)));
        let ports_to = |at: usize| links.iter().filter(move |link| link.1.switch == roster[at]).map(|link| link.0);
        let order = |(share, owner): (usize, usize)| {
            let mut others = Vec::from_iter((0..roster.len()).filter(|&at| at != owner));
            // The shares of an engine that dies go to different ones.
            let turn = share % others.len().max(1);
            others.rotate_left(turn);
            [owner].into_iter().chain(others).flat_map(ports_to).collect()
        };
        let is_split = links.windows(2).any(|pair| pair[0].1.switch != pair[1].1.switch);
        let shares = deal(roster.len()).into_iter().enumerate().take(if is_split { SHARES } else { 1 });
        let has = |mode| links.iter().any(|link| link.2 == mode);
        Self {
            ports: links.iter().map(|link| link.0).collect(),
            shares: shares.map(order).collect(),
            has_active: has(EngineMode::Active),
            has_passive: has(EngineMode::Passive),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_even_and_move_only_to_a_newcomer() {
        for engines in 2..=SHARES {
            let (before, after) = (deal(engines - 1), deal(engines));
            assert!(before.iter().zip(after).all(|(&old, new)| new == old || new == engines - 1));
            for engine in 0..engines {
                let own = after.iter().filter(|&&owner| owner == engine).count();
                assert!((SHARES / engines..=SHARES.div_ceil(engines)).contains(&own), "{after:?}");
            }
        }
    }
}
