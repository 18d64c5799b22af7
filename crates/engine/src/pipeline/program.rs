//! Turns a rule's actions into the steps that the interpreter runs.

use std::sync::Arc;

use super::conjunction;
use crate::security::{Check, ClusterPlan, Inspection, Move};
use crate::{Action, BuildError, Rule};

#[derive(Clone)]
pub enum Step {
    /// Never a security action.
    Act(Action),
    Inspect(Arc<Inspection>),
}

pub fn is_security(action: &Action) -> bool {
    matches!(action, Action::Security(_))
}

pub fn checks(program: &[Step]) -> impl Iterator<Item = &Check> {
    program.iter().flat_map(|step| if let Step::Inspect(inspection) = step { &inspection.checks[..] } else { &[] })
}

/// `ancestor` is the program of the rule that it replaces, whose detectors go on.
pub fn compile(rule: &Rule, number: u32, ancestor: &[Step], plan: &mut ClusterPlan) -> Result<Arc<[Step]>, BuildError> {
    conjunction::check(rule).map_err(|message| BuildError { origin: rule.origin.clone(), message })?;
    plan.inherit(checks(ancestor));
    let runs = rule.actions.chunk_by(|one, next| is_security(one) && is_security(next));
    let step = |run: &[Action]| match run {
        [action] if !is_security(action) => Step::Act(action.clone()),
        _ => Step::Inspect(Arc::new(plan.inspection(number, run))),
    };
    Ok(runs.map(step).collect())
}

/// The same program, for after one of its checks has got another place in its cluster.
pub fn after(program: &[Step], moved: &Move) -> Arc<[Step]> {
    let step = |step: &Step| match step {
        Step::Inspect(inspection) => Step::Inspect(Arc::new(inspection.after(moved))),
        Step::Act(_) => step.clone(),
    };
    program.iter().map(step).collect()
}
