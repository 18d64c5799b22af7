//! A way to run some profiles, and its actions.

use std::iter::repeat;

use super::Job;
use crate::{Action, Rule, Site};

const SEARCH: &str = "sec_dpi";

#[derive(PartialEq, Eq, Hash)]
pub struct Inspection {
    pub profiles: Vec<usize>,
    pub only_alerts: bool,
    pub midstream: bool,
    pub only_streams: bool,
}

impl Inspection {
    pub fn of(rule: &Rule, job: &Job) -> Option<Self> {
        let (only_alerts, midstream) = (rule.audit || job.audits(), rule.midstream || rule.one_way);
        let profiles = job.profiles_of(rule);
        let inspects = !profiles.is_empty() && *job.site != Site::Paper;
        inspects.then_some(Self { profiles, only_alerts, midstream, only_streams: false })
    }

    /// What a rule must see of a connection before it is known to be its own. Detectors that count can start late.
    pub fn ahead_of(rule: &Rule, job: &Job) -> Option<Self> {
        let all = Self::of(rule, job).filter(|_| rule.action == Action::Allow)?;
        let mut inspectors = all.profiles.iter().flat_map(|&at| &job.policy.profiles[at].inspectors);
        // Whether it needs a handshake is for the rule that has it now to say.
        inspectors.any(|one| one.action == SEARCH).then_some(Self { only_streams: true, midstream: true, ..all })
    }

    pub fn actions(&self, job: &Job) -> String {
        let (mut actions, mut is_blind) = (Vec::new(), false);
        let profiles = self.profiles.iter().map(|&at| &job.policy.profiles[at]);
        for (profile, (id, inspector)) in profiles.flat_map(|profile| repeat(profile).zip(profile.clusters())) {
            if self.only_streams && inspector.action != SEARCH {
                continue;
            }
            let mut parameters = inspector.parameters.clone();
            if let Some(edge) = job.site.edge() {
                let mut is_lacking = false;
                for (key, value) in &mut parameters {
                    if let Some(name) = profile.set_for(inspector, key) {
                        is_lacking |= edge.lacks.contains(&name);
                        *value = name;
                    }
                }
                if is_lacking {
                    is_blind |= !self.only_alerts && !inspector.says("policy", "alert");
                    continue;
                }
            }
            if self.only_alerts {
                parameters.retain(|(name, _)| name != "policy" && name != "for");
                parameters.push(("policy".into(), "alert".into()));
            }
            let says = parameters.iter().any(|(name, _)| name == "midstream");
            if self.midstream && inspector.action == SEARCH && !says {
                parameters.push(("midstream".into(), "1".into()));
            }
            let parameters: String = parameters.iter().map(|(name, value)| format!("{name}={value},")).collect();
            actions.push(format!("{}({parameters}id={id})", inspector.action));
        }
        actions.extend(is_blind.then(|| "verdict(deny,reason=no_set),exit".into()));
        if actions.is_empty() { "drop".into() } else { actions.join(",") }
    }
}
