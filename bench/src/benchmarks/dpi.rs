//! All of weir with `sec_dpi`, against the matcher that is inside it, on the same payloads.

use std::time::Instant;

use anyhow::{Result, ensure};
use weir_inspect::dpi::{Patterns, Scanner};

use crate::report::{Figure, Series, Target};
use crate::rig::Rig;
use crate::weir::Looped;
use crate::workloads::streams::{CONNECTIONS, Downloads, PATTERNS};
use crate::{TURN, machine};

pub fn run(rig: &Rig) -> Result<Vec<Figure>> {
    let downloads = Downloads::generate();
    let (capture, patterns) = (rig.capture("packets", downloads.frames())?, downloads.pattern_file());
    rig.write("patterns", &patterns)?;
    let weir = Looped::new(rig, &capture, rig.write("rules", "tcp,actions=sec_dpi(patterns=patterns),output:2\n")?, 1)?;
    let mut scanner = Patterns::compile(patterns.as_bytes())?.scanner()?;
    let gigabits = |loops: u64, seconds: f64| loops as f64 * downloads.bytes() as f64 * 8.0 / seconds / 1e9;

    let [ours, bare] = rig.interleave([
        &mut || {
            let (run, planted) = (weir.run()?, weir.loops * CONNECTIONS as u64);
            run.expect_all(planted)?;
            ensure!(run.alerts == planted, "weir did not find {planted} patterns: {run:?}");
            Ok(gigabits(weir.loops, run.seconds))
        },
        &mut || {
            machine::pinned(&rig.cores[..1], || {
                let (began, mut loops) = (Instant::now(), 0);
                while began.elapsed() < TURN {
                    scan(&mut scanner, &downloads)?;
                    loops += 1;
                }
                Ok(gigabits(loops, began.elapsed().as_secs_f64()))
            })
        },
    ])?;
    let (title, bare) = (format!("`sec_dpi`, {PATTERNS} patterns"), Series::new("its bare matcher", bare));
    Ok(vec![Figure::new(title, "Gbit/s", ours, bare, Target::RatioAtLeast(0.7))])
}

fn scan(scanner: &mut Scanner, downloads: &Downloads) -> Result<()> {
    let mut streams = (0..CONNECTIONS).map(|_| scanner.open()).collect::<Result<Vec<_>, _>>()?;
    let mut found = 0;
    for (connection, payload) in downloads.segments() {
        scanner.stream(&mut streams[connection], payload, |_| found += 1)?;
    }
    ensure!(found == CONNECTIONS, "the bare matcher found {found} patterns instead of {CONNECTIONS}");
    Ok(())
}
