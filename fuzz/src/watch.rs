//! Limits in CPU time. libFuzzer's own go by the clock, so on a busy machine they cut runs short and report false hangs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, process, thread};

use signal_hook::consts::SIGUSR1;

/// What one input may take.
const PATIENCE: f64 = 20.0;
/// Linux counts a process's time in these on every architecture that weir runs on.
const TICKS_PER_SECOND: f64 = 100.0;

static INPUTS: AtomicU64 = AtomicU64::new(0);

pub fn begin_input() {
    INPUTS.fetch_add(1, Relaxed);
}

/// Aborts on a hang, which makes libFuzzer keep the input. After `seconds`, asks it to end with its statistics.
pub fn start(seconds: Option<f64>) {
    thread::spawn(move || {
        let (mut input, mut began) = (0, 0.0);
        while let Some(used) = cpu_seconds() {
            if input != INPUTS.load(Relaxed) {
                (input, began) = (INPUTS.load(Relaxed), used);
            } else if used - began > PATIENCE {
                println!("hang: one input has taken {PATIENCE} s");
                process::abort();
            }
            if seconds.is_some_and(|seconds| used >= seconds) {
                let _ = signal_hook::low_level::raise(SIGUSR1);
            }
            thread::sleep(Duration::from_millis(250));
        }
        println!("cannot read this process's CPU time");
        process::exit(2);
    });
}

fn cpu_seconds() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/stat").ok()?;
    let user_and_system = status.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(user_and_system.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_PER_SECOND)
}
