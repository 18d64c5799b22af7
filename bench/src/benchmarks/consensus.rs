//! Zhang's two scenarios (section 5.3) on five members of etcd with its default settings, and no controller.
//!
//! The four labs of a round run side by side, since they mostly wait.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use weir_lab::{Consensus, EtcdMember, wait_until};

use crate::report::{Figure, Series, Target};
use crate::rig::{Rig, side_by_side};

/// Each member is asked for one write in each, and has that long to accept it.
const PERIOD: Duration = Duration::from_secs(1);
const PERIODS: u32 = 20;
/// Longer than etcd's election timeout can be, and than a leader without a quorum stays in office.
const PARTITION: Duration = Duration::from_millis(2500);
/// For TCP and an election, after a partition that no route can bridge.
const RECOVERY: Duration = Duration::from_secs(8);

type Scenario = fn(&Consensus, &[usize]) -> Result<()>;

const SCENARIOS: [(&str, Scenario); 2] = [("Oscillating leaders", oscillating), ("No leader", leaderless)];
const MEASURES: [(&str, &str, Target); 3] = [
    ("writes accepted", "%", Target::Within { percent: 1.0, of: 100.0 }),
    ("leaders elected", "times", Target::AtMost(0.0)),
    ("terms begun", "terms", Target::AtMost(0.0)),
];

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    let mut rounds = Vec::new();
    for _ in 0..rig.rounds {
        ensure!(!rig.interrupted(), "interrupted");
        let labs = SCENARIOS.iter().flat_map(|&(_, scenario)| [true, false].map(|failover| (scenario, failover)));
        rounds.push(
            side_by_side(labs, |(scenario, failover)| measure(rig, scenario, failover)).collect::<Result<Vec<_>>>()?,
        );
    }
    let mut figures = Vec::new();
    for ((scenario, _), lab) in SCENARIOS.into_iter().zip((0..).step_by(2)) {
        for (nth, (what, unit, target)) in MEASURES.into_iter().enumerate() {
            let [on, off] = [lab, lab + 1].map(|lab: usize| rounds.iter().map(|round| round[lab][nth]).collect());
            let peer = Series::new("weir with `failover: false`", off);
            figures.push(Figure::new(format!("{scenario}: {what}"), unit, on, peer, target));
        }
    }
    Ok(figures)
}

fn measure(rig: &Rig, scenario: Scenario, failover: bool) -> Result<[f64; 3]> {
    let lab = Consensus::start(&rig.weir.path, failover, "")?;
    scenario(&lab, &lab.by_leader()?)?;
    let (leaders_before, term_before) = lab.elections();
    let accepted: usize = side_by_side(lab.etcd.members.iter(), accepted_writes).sum();
    let (leaders, term) = lab.elections();
    let asked = f64::from(PERIODS) * lab.etcd.members.len() as f64;
    Ok([100.0 * accepted as f64 / asked, (leaders - leaders_before) as f64, (term - term_before) as f64])
}

fn oscillating(lab: &Consensus, order: &[usize]) -> Result<()> {
    lab.set_links(order, Consensus::OSCILLATING, false)
}

/// The scenario needs two logs that are behind, and a leader that has stepped down. A partition brings both about.
fn leaderless(lab: &Consensus, order: &[usize]) -> Result<()> {
    const BRIDGES: &[[usize; 2]] = &[[0, 1], [2, 3], [2, 4]];
    lab.set_links(order, &[BRIDGES, &[[0, 2], [1, 3], [1, 4]]].concat(), false)?;
    wait_until("three members take a write", || lab.etcd.members[order[0]].takes_a_write())?;
    lab.set_links(order, Consensus::LEADERLESS, false)?;
    thread::sleep(PARTITION);
    lab.set_links(order, BRIDGES, true)?;
    thread::sleep(RECOVERY);
    Ok(())
}

fn accepted_writes(member: &EtcdMember) -> usize {
    let start = Instant::now();
    let is_accepted = |&period: &u32| {
        let is_accepted = member.takes_a_write();
        thread::sleep((start + PERIOD * period).saturating_duration_since(Instant::now()));
        is_accepted
    };
    (1..=PERIODS).filter(is_accepted).count()
}
