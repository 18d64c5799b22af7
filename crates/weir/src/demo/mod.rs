//! The demo: a [`journey`] to a policy, and a [`story`] that tests it, told on a [`Network`] that is either [`live`] or [`recorded`].
//!
//! Both kinds run this same binary as a user would, and both report only what reached the hosts. Whether that is the
//! right outcome is for the story to judge. [`chain`], [`fabric`] and [`wan`] are tours of their own, and always live.

pub mod chain;
pub mod fabric;
mod hosts;
mod interrupt;
mod journey;
mod live;
mod network;
mod recorded;
mod rules;
mod screen;
mod step;
mod story;
pub mod wan;

use std::process::Command;

use anyhow::{Result, ensure};
use serde::Serialize;
use utoipa::ToSchema;

pub use interrupt::Interrupt;

use crate::load::Source;
use crate::output::{self, note};
use live::Live;
use network::Network;
use recorded::Recorded;
use rules::Rules;
use screen::Screen;
use step::Step;

const DIAGRAM: &str = "
    laptop --1--+------+--2-- web
                | weir |
  intruder --4--+------+--3-- db
";

const NEXT: [(&str, &str); 4] = [
    ("See this with real hosts", "sudo weir demo"),
    ("Change a rule, and see a step fail", "weir demo --policy examples/demo/weir.yaml"),
    ("Learn a policy from a capture of your own", "weir learn CAPTURE"),
    ("Write a first policy for this machine", "weir init"),
];

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Live,
    Replay,
}

#[derive(Serialize, ToSchema)]
pub struct Report {
    mode: Mode,
    passed: bool,
    steps: Vec<Step>,
}

/// One that is always live.
struct Tour {
    name: &'static str,
    policy: &'static str,
    setting: &'static str,
    diagram: &'static str,
    /// What it needs root for.
    in_namespaces: &'static str,
    tools: &'static [(&'static str, &'static str)],
}

impl Tour {
    fn open(&self, given: Option<Source>, json: bool) -> Result<(Screen, Rules)> {
        let &Self { name, in_namespaces, .. } = self;
        let (screen, rules) = (Screen::new(json), Rules::prepare(given, self.policy)?);
        ensure!(weir_lab::is_root(), "the {name} demo needs root, since its {in_namespaces} run in network namespaces");
        find_tools(name, self.tools)?;
        screen.opening(&format!("weir demo {name}"), self.setting, self.diagram, &rules)?;
        Ok((screen, rules))
    }
}

/// Whether every step passed. All that it made is gone when it returns.
pub fn run(given: Option<Source>, json: bool, interrupt: &Interrupt) -> Result<bool> {
    let screen = Screen::new(json);
    let rules = Rules::prepare(given, rules::WATCHING)?;
    let mode = possible_mode();
    let setting = match mode {
        Mode::Live => "four hosts in throwaway network namespaces, with `weir run` between them",
        Mode::Replay => "four hosts in a generated capture, with `weir replay` judging each packet",
    };
    screen.opening("weir demo", setting, DIAGRAM, &rules)?;
    let mut network: Box<dyn Network> = match mode {
        Mode::Live => Box::new(Live::start(&rules, interrupt)?),
        Mode::Replay => Box::new(Recorded::new(&rules)),
    };
    let scenes = journey::SCENES.iter().filter(|_| !rules.is_given).chain(&story::SCENES);
    let steps = step::play(scenes, &screen, interrupt, |act| act(network.as_mut(), &rules))?;
    finish(&screen, mode, steps, &NEXT[usize::from(mode == Mode::Live)..])
}

fn finish(screen: &Screen, mode: Mode, steps: Vec<Step>, next: &[(&str, &str)]) -> Result<bool> {
    let report = Report { mode, passed: steps.iter().all(|step| step.passed), steps };
    output::report(screen.silent, &report, |out| screen.closing(out, &report, next))?;
    Ok(report.passed)
}

/// Each tool comes with the Debian package that has it.
fn find_tools(tour: &str, tools: &[(&str, &str)]) -> Result<()> {
    let missing = tools.iter().copied().filter(|(tool, _)| Command::new(tool).arg("--version").output().is_err());
    let (tools, packages): (Vec<_>, Vec<_>) = missing.unzip();
    let (tools, packages) = (tools.join(", "), packages.join(" "));
    ensure!(tools.is_empty(), "the {tour} demo cannot find {tools}; on Debian, run `apt install {packages}`");
    Ok(())
}

fn possible_mode() -> Mode {
    if !weir_lab::is_root() {
        return Mode::Replay;
    }
    // Root in a container often may not.
    match find_tools("live", &[("ip", "iproute2")]).and_then(|()| weir_lab::Namespace::new()) {
        Ok(_) => Mode::Live,
        Err(error) => {
            note(format_args!("{error:#}; replaying a capture instead"));
            Mode::Replay
        }
    }
}
