//! Turns each rule's actions into the steps that the interpreter runs.

use std::sync::Arc;

use foldhash::HashMap;

use super::{BuildError, Pipeline};
use crate::security::{Cluster, ClusterPlan, Inspection};
use crate::{Action, Rule};

pub enum Step {
    /// Never a security action.
    Act(Action),
    Inspect(Arc<Inspection>),
}

type Compiled = (Vec<Arc<[Step]>>, Vec<Cluster>);

/// `previous` is the pipeline to take clusters over from, and each rule's number in it.
pub fn compile(rules: &[Rule], previous: Option<(&Pipeline, &[Option<u32>])>) -> Result<Compiled, BuildError> {
    let is_security = |action: &Action| matches!(action, Action::Security(_));
    let mut plan = ClusterPlan::default();
    let mut shared: HashMap<&[Action], Arc<[Step]>> = HashMap::default();
    let mut programs = Vec::with_capacity(rules.len());
    for (rule, number) in rules.iter().zip(0..) {
        let actions = &rule.actions[..];
        if !actions.iter().any(is_security) {
            programs.push(
                shared.entry(actions).or_insert_with(|| actions.iter().cloned().map(Step::Act).collect()).clone(),
            );
            continue;
        }
        let step = |run: &'_ [Action]| -> Option<Step> {
            run.first().filter(|first| !is_security(first)).cloned().map(Step::Act)
        };
        let mut steps = Vec::new();
        for run in actions.chunk_by(|one, next| is_security(one) && is_security(next)) {
            steps.push(step(run).unwrap_or_else(|| Step::Inspect(Arc::new(plan.inspection(number, run)))));
        }
        programs.push(steps.into());
    }
    let previous = previous.map(|(pipeline, ancestors)| (&pipeline.clusters[..], ancestors));
    let clusters = plan
        .build(previous)
        .map_err(|(rule, message)| BuildError { origin: rules[rule as usize].origin.clone(), message })?;
    Ok((programs, clusters))
}
