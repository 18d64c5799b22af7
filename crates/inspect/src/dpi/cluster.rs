//! The parameters of `sec_dpi`, and what the members of a cluster have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use weir_engine::Reason;
use weir_engine::security::{Files, Member, ParameterError, Parameters, Policy};

use super::patterns::Patterns;

/// Streams keep this much context even for shorter patterns, for the sake of those that a reload may bring.
const MIN_MARGIN: usize = 128;

pub struct Settings {
    patterns: Arc<Patterns>,
    pub(super) tolerance: Tolerance,
}

impl Settings {
    pub(super) fn new(parameters: &Parameters, files: &mut Files) -> Result<Self, ParameterError> {
        if parameters.text("rules").is_some() {
            let message = "`rules` (signature files) is not supported; `patterns` takes a file of literals";
            return Err(ParameterError::of("rules", message));
        }
        let switch = |name| parameters.parse::<u8>(name, "0 or 1", |&value| value <= 1);
        let tolerance =
            Tolerance { midstream: switch("midstream")? == Some(1), bad_checksums: switch("checksums")? == Some(0) };
        let path =
            parameters.text("patterns").ok_or_else(|| ParameterError::general("sec_dpi needs `patterns=FILE`"))?;
        let compile = |file: &[u8]| {
            Patterns::compile(file).map_err(|error| format!("pattern file `{}`: {error}", path.escape_debug()))
        };
        let patterns = files.load(path, compile).map_err(|message| ParameterError::of("patterns", message))?;
        Ok(Self { patterns, tolerance })
    }
}

/// The doubtful packets that are inspected all the same.
#[derive(Clone, Copy, Default)]
pub struct Tolerance {
    pub midstream: bool,
    pub bad_checksums: bool,
}

/// Why a packet's data may not be what its receiver will get.
#[derive(Clone, Copy, Default)]
pub struct Doubts {
    pub bad_checksum: bool,
    /// What was seen in place of a handshake.
    pub no_handshake: Option<Reason>,
}

impl Tolerance {
    #[inline]
    pub fn objection(self, doubts: Doubts) -> Option<Reason> {
        let bad_checksum = (doubts.bad_checksum && !self.bad_checksums).then_some(Reason::BadChecksum);
        bad_checksum.or(doubts.no_handshake.filter(|_| !self.midstream))
    }
}

#[derive(Clone, Copy)]
pub struct Judge {
    /// A position in the cluster's files.
    pub file: usize,
    pub policy: Policy,
    pub tolerance: Tolerance,
}

pub struct Cluster {
    /// Unique, and never 0.
    pub(super) generation: u64,
    pub(super) files: Vec<Arc<Patterns>>,
    pub(super) members: Vec<Judge>,
    /// What any member tolerates.
    pub(super) tolerance: Tolerance,
    /// Some member drops what it cannot inspect.
    pub(super) guards: bool,
    /// The policy of all members, if they have the same.
    pub(super) only_policy: Option<Policy>,
    /// How far a match can reach beyond a byte of it.
    pub(super) margin: usize,
}

impl Cluster {
    pub(super) fn new(members: &[Member<Settings>]) -> Self {
        static GENERATIONS: AtomicU64 = AtomicU64::new(1);
        let mut files: Vec<Arc<Patterns>> = Vec::new();
        let judge = |&Member { settings, policy, .. }: &Member<Settings>| {
            let known = files.iter().position(|file| Arc::ptr_eq(file, &settings.patterns));
            files.extend(known.is_none().then(|| settings.patterns.clone()));
            Judge { file: known.unwrap_or(files.len() - 1), policy, tolerance: settings.tolerance }
        };
        let members: Vec<Judge> = members.iter().map(judge).collect();
        let any = |test: &dyn Fn(&Judge) -> bool| members.iter().any(test);
        Self {
            generation: GENERATIONS.fetch_add(1, Ordering::Relaxed),
            tolerance: Tolerance {
                midstream: any(&|member| member.tolerance.midstream),
                bad_checksums: any(&|member| member.tolerance.bad_checksums),
            },
            guards: any(&|member| member.policy != Policy::Alert),
            only_policy: members.first().map(|first| first.policy).filter(|&first| !any(&|one| one.policy != first)),
            margin: files.iter().map(|file| file.longest()).fold(MIN_MARGIN, usize::max),
            files,
            members,
        }
    }

    /// What a verdict from before a reload becomes. It is lifted only if all members now merely alert.
    pub(super) fn successor_of(&self, verdict: Policy) -> Policy {
        let policies = self.members.iter().map(|member| member.policy);
        policies.max_by_key(|&policy| (policy == verdict, policy != Policy::Alert)).unwrap_or_default()
    }
}
