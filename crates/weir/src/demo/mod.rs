//! The demo: a [`journey`] to a policy, and a [`story`] that tests it, told on a [`Network`] that is either [`live`] or [`recorded`].
//!
//! Both kinds run this same binary as a user would, and both report only what reached the hosts. Whether that is the
//! right outcome is for the story to judge.

mod interrupt;
mod journey;
mod live;
mod network;
mod recorded;
mod rules;
mod screen;
mod story;

use anyhow::Result;
use serde::Serialize;

pub use interrupt::Interrupt;

use crate::daemon::note;
use crate::load::Source;
use crate::output;
use live::Live;
use network::Network;
use recorded::Recorded;
use rules::Rules;
use screen::Screen;
use story::Step;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Live,
    Replay,
}

#[derive(Serialize)]
struct Report {
    mode: Mode,
    passed: bool,
    steps: Vec<Step>,
}

/// Whether every step passed. All that it made is gone when it returns.
pub fn run(given: Option<Source>, json: bool, interrupt: &Interrupt) -> Result<bool> {
    let screen = Screen::new(json);
    let rules = Rules::prepare(given)?;
    let mode = possible_mode();
    screen.opening(mode, &rules)?;
    let mut network: Box<dyn Network> = match mode {
        Mode::Live => Box::new(Live::start(&rules, interrupt)?),
        Mode::Replay => Box::new(Recorded::new(&rules)),
    };
    let mut steps = Vec::new();
    for scene in journey::SCENES.iter().filter(|_| !rules.is_given).chain(&story::SCENES) {
        interrupt.check()?;
        screen.begin(steps.len() + 1, scene.title)?;
        let step = scene.play(network.as_mut(), &rules)?;
        screen.step(&step)?;
        steps.push(step);
    }
    let report = Report { mode, passed: steps.iter().all(|step| step.passed), steps };
    output::report(json, &report, |out| screen.closing(out, &report))?;
    Ok(report.passed)
}

fn possible_mode() -> Mode {
    if !weir_lab::is_root() {
        return Mode::Replay;
    }
    // Root in a container often may not.
    match weir_lab::Namespace::new() {
        Ok(_) => Mode::Live,
        Err(error) => {
            note(format_args!("{error:#}; replaying a capture instead"));
            Mode::Replay
        }
    }
}
