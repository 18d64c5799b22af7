//! The scheduler against the paper's access model (Durner, sections 5.4.3 and 5.4.5), and against trying everything.

use fastrand::Rng;

use super::{Limits, Reading, Scheduler};

/// The paper's processor: 20 ways of 1.5 MB.
const LIMITS: Limits = Limits { ways: 20, spare: 18, least: 1 };
const MEGABYTES_IN_A_WAY: f64 = 1.5;
/// How many hits a miss costs.
const MISS: f64 = 4.0;

/// It reads the place `m` of its `size` ways of memory at `rate * (alpha + 1) * (1 - m / size) ^ alpha`.
#[derive(Clone, Copy, Debug)]
struct Program {
    size: f64,
    alpha: f64,
    rate: f64,
    /// The load for each unit of `rate`, if every access hits.
    cost: f64,
}

impl Program {
    /// The cache holds what is read most often.
    fn load(&self, ways: f64) -> f64 {
        let misses = (1.0 - ways / self.size).max(0.0).powf(self.alpha + 1.0);
        self.rate * self.cost * (1.0 + (MISS - 1.0) * misses)
    }

    /// How much of its memory is read more often than this.
    fn hotter_than(&self, frequency: f64) -> f64 {
        let hottest = self.rate * (self.alpha + 1.0) / self.size;
        self.size * (1.0 - (frequency / hottest).min(1.0).powf(1.0 / self.alpha))
    }
}

/// With the parameters of the paper's table 5.2, and loads from 40 to 90 % while all share.
fn programs(rng: &mut Rng, count: usize) -> Vec<Program> {
    let mut draw = |_| Program {
        size: (1.0 + 29.0 * rng.f64()) / MEGABYTES_IN_A_WAY,
        alpha: [0.3, 1.01, 2.5, 5.0][rng.usize(..4)],
        rate: 2000.0 + 5000.0 * rng.f64(),
        cost: 1.0,
    };
    let mut programs: Vec<_> = (0..count).map(&mut draw).collect();
    for (reading, program) in read(&programs.clone(), &vec![0; count]).iter().zip(&mut programs) {
        program.cost = (0.4 + 0.5 * rng.f64()) / reading.load;
    }
    programs
}

/// The shared ways hold what is hottest among all their users.
fn fill(programs: &[Program], own: &[u32]) -> Vec<f64> {
    let shared = f64::from(LIMITS.ways - own.iter().sum::<u32>());
    let sharers = || programs.iter().zip(own).filter(|(_, own)| **own == 0).map(|(program, _)| program);
    let (mut low, mut high) = (1e-6_f64, 1e6_f64);
    for _ in 0..20 {
        let middle = (low * high).sqrt();
        let overflows = sharers().map(|program| program.hotter_than(middle)).sum::<f64>() > shared;
        *if overflows { &mut low } else { &mut high } = middle;
    }
    let held = |(program, &own): (&Program, &u32)| match own {
        0 => program.hotter_than(high),
        _ => program.size.min(own.into()),
    };
    programs.iter().zip(own).map(held).collect()
}

fn read(programs: &[Program], own: &[u32]) -> Vec<Reading> {
    let reading = |(program, ways): (&Program, f64)| Reading { load: program.load(ways), occupancy: Some(ways) };
    programs.iter().zip(fill(programs, own)).map(reading).collect()
}

fn peak(programs: &[Program], own: &[u32]) -> f64 {
    read(programs, own).iter().map(|reading| reading.load).fold(0.0, f64::max)
}

/// The lowest peak of all allocations. For each set of owners and number of shared ways, giving the other ways one by one
/// to the busiest owner is exact, because an owner's load depends on its own ways alone and never rises with them.
fn optimum(programs: &[Program]) -> f64 {
    let mut best = f64::MAX;
    for owners in 0..1u32 << programs.len() {
        let mut own: Vec<_> = (0..programs.len()).map(|at| owners >> at & 1).collect();
        for _ in owners.count_ones()..=LIMITS.spare {
            best = best.min(peak(programs, &own));
            let load = |at: usize| programs[at].load(own[at].into());
            let busiest = (0..own.len()).filter(|&at| own[at] > 0).max_by(|&a, &b| load(a).total_cmp(&load(b)));
            let Some(busiest) = busiest else { break };
            own[busiest] += 1;
        }
    }
    best
}

/// Algorithm 4 as it is printed.
fn by_the_paper(programs: &[Program]) -> Vec<u32> {
    let mut own = vec![0; programs.len()];
    let mut best = own.clone();
    while own.iter().sum::<u32>() <= LIMITS.spare {
        if peak(programs, &own) < peak(programs, &best) {
            best.clone_from(&own);
        }
        let readings = read(programs, &own);
        let busiest = (0..own.len()).max_by(|&a, &b| readings[a].load.total_cmp(&readings[b].load)).unwrap_or(0);
        let filled = readings[busiest].occupancy.unwrap_or(0.0) as u32;
        own[busiest] = if own[busiest] == 0 { filled.max(1) } else { own[busiest] + 1 };
    }
    best
}

/// Steps until it has rested for a while, and gives the number of changes.
fn settle(scheduler: &mut Scheduler, limits: Limits, mut read: impl FnMut(&[u32]) -> Vec<Reading>) -> usize {
    let (mut changes, mut rested) = (0, 0);
    while rested < 5 {
        let before = scheduler.own().to_vec();
        scheduler.step(&read(&before));
        let own = scheduler.own();
        assert!(own.iter().sum::<u32>() <= limits.spare && own.iter().all(|&own| own == 0 || own >= limits.least));
        (changes, rested) = (changes + usize::from(own != before), if scheduler.is_resting() { rested + 1 } else { 0 });
        assert!(changes < 200, "it does not settle");
    }
    changes
}

fn settled(programs: &[Program]) -> Scheduler {
    let mut scheduler = Scheduler::new(LIMITS, vec![true; programs.len()]);
    settle(&mut scheduler, LIMITS, |own| read(programs, own));
    scheduler
}

/// The means over `count` sets of five programs, in points of load.
fn means<const N: usize>(count: u64, mut run: impl FnMut(Vec<Program>, &mut Rng) -> [f64; N]) -> [f64; N] {
    let mut means = [0.0; N];
    for mut rng in (0..count).map(Rng::with_seed) {
        let figures = run(programs(&mut rng, 5), &mut rng);
        means.iter_mut().zip(figures).for_each(|(mean, figure)| *mean += 100.0 * figure / count as f64);
    }
    means
}

#[test]
fn the_optimum_is_that_of_brute_force() {
    for seed in 0..3 {
        let programs = programs(&mut Rng::with_seed(seed), 3);
        let all = (0..19 * 19 * 19).map(|number| [number % 19, number / 19 % 19, number / 361]);
        let peaks = all.filter(|own| own.iter().sum::<u32>() <= LIMITS.spare).map(|own| peak(&programs, &own));
        assert_eq!(peaks.fold(f64::MAX, f64::min), optimum(&programs));
    }
}

#[test]
fn steady_loads_end_near_the_optimum() {
    let [shared, paper, found, best, steps] = means(60, |programs, _| {
        let mut scheduler = Scheduler::new(LIMITS, vec![true; 5]);
        let steps = settle(&mut scheduler, LIMITS, |own| read(&programs, own));
        let [shared, paper, found] =
            [&[0; 5], &*by_the_paper(&programs), scheduler.own()].map(|own| peak(&programs, own));
        assert!(found <= shared, "{programs:?}");
        [shared, paper, found, optimum(&programs), steps as f64 / 100.0]
    });
    println!("shared {shared:.1}, the paper {paper:.1}, found {found:.1}, best {best:.1}, in {steps:.1} steps");
    // A gain of less than 0.3 points is taken for noise.
    assert!(found < paper + 0.3 && found < best + 1.0 && found < shared - 5.0 && steps < 20.0);
}

#[test]
fn ways_follow_a_load_that_shifts() {
    let [shared, paper, found, best] = means(60, |mut programs, rng| {
        let (mut scheduler, once) = (settled(&programs), by_the_paper(&programs));
        let loads = read(&programs, &[0; 5]);
        programs.iter_mut().zip(loads).for_each(|(one, was)| one.rate *= (0.4 + 0.5 * rng.f64()) / was.load);
        settle(&mut scheduler, LIMITS, |own| read(&programs, own));
        let [shared, paper, found] = [&[0; 5], &*once, scheduler.own()].map(|own| peak(&programs, own));
        [shared, paper, found, optimum(&programs)]
    });
    println!("shared {shared:.1}, the paper {paper:.1}, found {found:.1}, best {best:.1}");
    assert!(found < best + 1.5 && found < shared - 5.0 && found < paper - 5.0);
}

#[test]
fn noise_and_missing_occupancy_cost_little() {
    let [exact, rough] = means(60, |programs, rng| {
        let mut scheduler = Scheduler::new(LIMITS, vec![true; 5]);
        let mut blur = |reading: Reading| Reading { load: reading.load + 0.02 * (rng.f64() - 0.5), occupancy: None };
        settle(&mut scheduler, LIMITS, |own| read(&programs, own).into_iter().map(&mut blur).collect());
        [settled(&programs).own(), scheduler.own()].map(|own| peak(&programs, own))
    });
    println!("exact {exact:.1}, rough {rough:.1}");
    assert!(rough < exact + 1.5);
}

#[test]
fn an_idle_machine_gets_all_its_ways_back() {
    let mut programs = programs(&mut Rng::with_seed(1), 5);
    let mut scheduler = settled(&programs);
    assert_ne!(scheduler.own(), [0; 5]);
    programs.iter_mut().for_each(|program| program.rate /= 10.0);
    assert_eq!(settle(&mut scheduler, LIMITS, |own| read(&programs, own)), 1);
    assert_eq!(scheduler.own(), [0; 5]);
}

#[test]
fn a_party_that_cache_does_not_help_keeps_none() {
    let mut scheduler = Scheduler::new(LIMITS, vec![true; 2]);
    let readings = [1.0, 0.5].map(|load| Reading { load, occupancy: Some(1.5) });
    let mut most = 0;
    settle(&mut scheduler, LIMITS, |own| {
        most = most.max(own[0]);
        readings.to_vec()
    });
    assert_eq!((most, scheduler.own()), (8, &[0, 0][..]));
}

#[test]
fn no_readings_lead_outside_the_limits() {
    for mut rng in (0..200).map(Rng::with_seed) {
        let least = rng.u32(1..4);
        let limits = Limits { ways: 20, spare: rng.u32(least..18), least };
        let may_own: Vec<_> = (0..rng.usize(0..7)).map(|_| rng.u8(..4) > 0).collect();
        let mut scheduler = Scheduler::new(limits, may_own.clone());
        for _ in 0..100 {
            let mut draw = || [f64::NAN, -1.0, 1e30, rng.f64(), rng.f64(), rng.f64()][rng.usize(..6)];
            let readings = may_own.iter().map(|_| Reading { load: draw(), occupancy: Some(10.0 * draw()) });
            scheduler.step(&readings.collect::<Vec<_>>());
            assert!(scheduler.own().iter().sum::<u32>() <= limits.spare);
            assert!(scheduler.own().iter().zip(&may_own).all(|(&own, &may)| own == 0 || may && own >= least));
        }
    }
}
