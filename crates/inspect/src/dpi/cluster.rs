//! What the members of a cluster have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use weir_engine::security::{Member, Policy};

use super::multipath::Directory;
use super::patterns::Patterns;
use super::settings::{Manner, Settings, Sought, Tolerance};
use super::signatures::Signatures;
use super::stream::Mode;

/// Streams keep this much context even for shorter patterns, for the sake of those that a reload may bring.
const MIN_MARGIN: usize = 128;

#[derive(Clone, Copy)]
pub struct Judge {
    /// A position in the cluster's pattern files, or None for its signatures.
    pub file: Option<usize>,
    pub policy: Policy,
    pub manner: Manner,
}

pub struct Cluster {
    /// Unique, and never 0.
    pub(super) generation: u64,
    pub(super) files: Vec<Arc<Patterns>>,
    pub(super) signatures: Option<Arc<Signatures>>,
    pub(super) members: Vec<Judge>,
    /// What any member tolerates.
    pub(super) tolerance: Tolerance,
    /// Some member drops what it cannot inspect.
    pub(super) guards: bool,
    /// Some member does so even at a limit.
    drops_at_limit: bool,
    /// The policy of all members, if they have the same.
    pub(super) only_policy: Option<Policy>,
    /// How far a match of a pattern can reach beyond a byte of it.
    pub(super) margin: usize,
    /// The bytes of a connection after which no member wants more.
    pub(super) depth: Option<u64>,
    pub(super) multipath: Arc<Directory>,
}

impl Cluster {
    pub(super) fn new(members: &[Member<Settings>], previous: Option<&Self>) -> Result<Self, String> {
        static GENERATIONS: AtomicU64 = AtomicU64::new(1);
        let (mut files, mut signatures) = (Vec::<Arc<Patterns>>::new(), None);
        let judge = |&Member { settings, policy, .. }: &Member<Settings>| {
            let file = match &settings.sought {
                Sought::Patterns(patterns) => {
                    let known = files.iter().position(|file| Arc::ptr_eq(file, patterns));
                    files.extend(known.is_none().then(|| patterns.clone()));
                    known.or(Some(files.len() - 1))
                }
                Sought::Signatures(own) if Arc::ptr_eq(signatures.get_or_insert_with(|| own.clone()), own) => None,
                Sought::Signatures(_) => {
                    return Err("sec_dpi actions with one id must have the same `rules` and `tuning`");
                }
            };
            Ok(Judge { file, policy, manner: settings.manner })
        };
        let depth = members.iter().try_fold(0, |deepest, member| Some(member.settings.depth?.max(deepest)));
        let members: Vec<Judge> = members.iter().map(judge).collect::<Result<_, _>>()?;
        let any = |test: &dyn Fn(&Judge) -> bool| members.iter().any(test);
        Ok(Self {
            generation: GENERATIONS.fetch_add(1, Ordering::Relaxed),
            tolerance: Tolerance {
                midstream: any(&|member| member.manner.tolerance.midstream),
                bad_checksums: any(&|member| member.manner.tolerance.bad_checksums),
            },
            guards: any(&|member| member.policy != Policy::Alert),
            drops_at_limit: any(&|member| member.policy != Policy::Alert && !member.manner.passes_at_limit),
            only_policy: members.first().map(|first| first.policy).filter(|&first| !any(&|one| one.policy != first)),
            margin: files.iter().map(|file| file.longest()).fold(MIN_MARGIN, usize::max),
            multipath: previous.map(|previous| previous.multipath.clone()).unwrap_or_default(),
            files,
            signatures,
            members,
            depth,
        })
    }

    #[inline]
    pub(super) fn mode(&self, sees_acknowledgements: bool) -> Mode {
        match sees_acknowledgements {
            _ if !self.guards => Mode::Watch,
            false => Mode::GuardOneWay,
            true if self.drops_at_limit => Mode::Guard,
            true => Mode::GuardWhileRoom,
        }
    }

    /// What a verdict from before a reload becomes. It is lifted only if all members now merely alert.
    pub(super) fn successor_of(&self, verdict: Policy) -> Policy {
        let policies = self.members.iter().map(|member| member.policy);
        policies.max_by_key(|&policy| (policy == verdict, policy != Policy::Alert)).unwrap_or_default()
    }
}
