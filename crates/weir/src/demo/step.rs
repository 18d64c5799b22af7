//! What every tour is made of: scenes, each of which ends in checks.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::network::Why;
use super::{Interrupt, Screen};

pub struct Scene<Act> {
    pub name: &'static str,
    pub title: &'static str,
    pub act: Act,
}

#[derive(Serialize, ToSchema)]
pub struct Step {
    name: &'static str,
    pub passed: bool,
    pub checks: Vec<Check>,
}

#[derive(Serialize, ToSchema)]
pub struct Check {
    pub passed: bool,
    /// A host, or weir.
    pub witness: &'static str,
    pub saw: String,
    /// A command and its output, which the reader is shown first.
    #[serde(skip)]
    pub listing: Option<(String, String)>,
}

impl Check {
    pub fn after(self, command: impl Into<String>, output: impl Into<String>) -> Self {
        Self { listing: Some((command.into(), output.into())), ..self }
    }

    pub fn explained(self, why: Why) -> Self {
        Self { listing: why.listing, ..self }
    }
}

pub fn check(witness: &'static str, passed: bool, saw: impl Into<String>) -> Check {
    Check { passed, witness, saw: saw.into(), listing: None }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `perform` gives a scene's act what it needs of the tour.
pub fn play<'a, Act: 'a>(
    scenes: impl IntoIterator<Item = &'a Scene<Act>>,
    screen: &Screen,
    interrupt: &Interrupt,
    mut perform: impl FnMut(&Act) -> Result<Vec<Check>>,
) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    for Scene { name, title, act } in scenes {
        interrupt.check()?;
        screen.begin(steps.len() + 1, title)?;
        let checks = perform(act)?;
        interrupt.check()?;
        let step = Step { name, passed: checks.iter().all(|check| check.passed), checks };
        screen.step(&step)?;
        steps.push(step);
    }
    Ok(steps)
}
