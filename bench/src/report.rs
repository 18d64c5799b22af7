//! Figures, their targets, and the table that shows them.

use std::fmt;

use serde::Serialize;

use crate::benchmarks::Benchmark;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    RatioAtLeast(f64),
    RatioBelow(f64),
    /// A bound on weir's own figure.
    AtMost(f64),
    /// Bounds on both sides of it.
    Within {
        percent: f64,
        of: f64,
    },
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Met,
    Short,
    Reported,
}

/// What one contender achieved.
#[derive(Clone, Serialize)]
pub struct Series {
    name: String,
    median: f64,
    samples: Vec<f64>,
}

/// One comparison: a line of the table.
#[derive(Serialize)]
pub struct Figure {
    title: String,
    unit: &'static str,
    weir: Series,
    peer: Series,
    ratio: f64,
    target: Target,
    verdict: Verdict,
}

#[derive(Serialize)]
pub struct Report {
    version: u32,
    machine: String,
    rounds: u16,
    benchmarks: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    name: String,
    figures: Vec<Figure>,
    error: Option<String>,
}

/// Not a number if there are no samples.
pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    match sorted.len() {
        0 => f64::NAN,
        count => sorted[(count - 1) / 2].midpoint(sorted[count / 2]),
    }
}

impl Series {
    pub fn new(name: impl Into<String>, samples: Vec<f64>) -> Self {
        Self { name: name.into(), median: median(&samples), samples }
    }
}

impl Figure {
    pub fn new(title: impl Into<String>, unit: &'static str, weir: Vec<f64>, peer: Series, target: Target) -> Self {
        let weir = Series::new("weir", weir);
        // A machine that switches between two speeds can put one side's median in each. A round mostly sees just one.
        let ratio =
            median(&weir.samples.iter().zip(&peer.samples).map(|(ours, theirs)| ours / theirs).collect::<Vec<_>>());
        let judge = |met| if met { Verdict::Met } else { Verdict::Short };
        let verdict = match target {
            Target::RatioAtLeast(least) => judge(ratio >= least),
            Target::RatioBelow(bound) => judge(ratio < bound),
            Target::AtMost(most) => judge(weir.median <= most),
            Target::Within { percent, of } => judge((weir.median / of - 1.0).abs() * 100.0 <= percent),
            Target::None => Verdict::Reported,
        };
        Self { title: title.into(), unit, weir, peer, ratio, target, verdict }
    }
}

impl Report {
    pub fn new(machine: String, rounds: u16) -> Self {
        Self { version: 1, machine, rounds, benchmarks: Vec::new() }
    }

    pub fn add(&mut self, benchmark: Benchmark, figures: Vec<Figure>) {
        self.benchmarks.push(Outcome { name: benchmark.to_string(), figures, error: None });
    }

    pub fn fail(&mut self, benchmark: Benchmark, error: &anyhow::Error) {
        let error = Some(format!("{error:#}"));
        self.benchmarks.push(Outcome { name: benchmark.to_string(), figures: Vec::new(), error });
    }

    pub fn has_failures(&self) -> bool {
        self.benchmarks.iter().any(|outcome| outcome.error.is_some())
    }

    pub fn verdicts(&self) -> impl Iterator<Item = Verdict> {
        self.benchmarks.iter().flat_map(|outcome| &outcome.figures).map(|figure| figure.verdict)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}. Rounds: {}.\n", self.machine, self.rounds)?;
        writeln!(out, "| Benchmark | Figure | weir | Peer | Peer is | Ratio | Target | Verdict |")?;
        writeln!(out, "|---|---|--:|--:|---|--:|---|---|")?;
        for Outcome { name, figures, error } in &self.benchmarks {
            figures.iter().try_for_each(|figure| writeln!(out, "| `{name}` | {figure} |"))?;
            if error.is_some() {
                writeln!(out, "| `{name}` | | | | | | | **failed** |")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { title, unit, weir, peer, .. } = self;
        let target = match self.target {
            Target::RatioAtLeast(least) => format!("≥ {least}×"),
            Target::RatioBelow(bound) => format!("< {bound}×"),
            Target::AtMost(most) => format!("≤ {most} {unit}"),
            Target::Within { percent, of } => format!("{of} {unit} ± {percent} %"),
            Target::None => "none".into(),
        };
        let verdict = match self.verdict {
            Verdict::Met => "met",
            Verdict::Short => "**short**",
            Verdict::Reported => "reported",
        };
        let [ours, theirs, ratio] = [weir.median, peer.median, self.ratio].map(three_digits);
        let ratio = if self.ratio.is_finite() { ratio + "×" } else { "none".into() };
        write!(out, "{title} | {ours} {unit} | {theirs} {unit} | {} | {ratio} | {target} | {verdict}", peer.name)
    }
}

fn three_digits(value: f64) -> String {
    if value == f64::INFINITY {
        return "∞".into();
    }
    let decimals = if value == 0.0 { 0 } else { (2.0 - value.log10().floor()).clamp(0.0, 5.0) as usize };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figure(weir: f64, peer: f64, target: Target) -> Figure {
        Figure::new("Rate", "Mpps", vec![weir], Series::new("other", vec![peer]), target)
    }

    #[test]
    fn the_median_ignores_an_outlier() {
        assert_eq!(median(&[90.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(&[90.0, 1.0, 2.0, 3.0]), 2.5);
    }

    #[test]
    fn a_ratio_compares_the_turns_of_one_round() {
        let peer = Series::new("other", vec![2.0, 2.0, 4.0]);
        assert_eq!(Figure::new("Rate", "Mpps", vec![1.0, 2.0, 2.0], peer, Target::None).ratio, 0.5);
    }

    #[test]
    fn each_kind_of_target_can_be_met_and_missed() {
        for (target, meets, misses) in [
            (Target::RatioAtLeast(2.0), 8.0, 7.9),
            (Target::RatioBelow(1.0), 3.9, 4.0),
            (Target::AtMost(9.0), 9.0, 9.1),
            (Target::Within { percent: 5.0, of: 9.0 }, 9.4, 8.5),
        ] {
            assert_eq!(figure(meets, 4.0, target).verdict, Verdict::Met, "{target:?}");
            assert_eq!(figure(misses, 4.0, target).verdict, Verdict::Short, "{target:?}");
        }
    }

    #[test]
    fn the_table_shows_figures_and_failures() {
        let mut report = Report::new("A machine".into(), 1);
        report.add(Benchmark::Forward, vec![figure(12.345, 0.04321, Target::RatioAtLeast(2.0))]);
        report.fail(Benchmark::Acl, &anyhow::anyhow!("no peer"));
        let table = report.to_string();
        assert!(
            table.contains("| `forward` | Rate | 12.3 Mpps | 0.0432 Mpps | other | 286× | ≥ 2× | met |"),
            "{table}"
        );
        assert!(table.ends_with("| `acl` | | | | | | | **failed** |\n"), "{table}");
    }
}
