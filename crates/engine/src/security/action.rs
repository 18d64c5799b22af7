//! A security action in a rule: a detector's settings, and the parameters that all kinds take.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::clusters::{Shared, share};
use super::parameters::unexpected;
use super::{Detector, Effects, Files, Member, ParameterError, Parameters};
use crate::{SECOND, port};

/// The clusters that one action may feed.
const MAX_IDS: usize = 16;
/// A year.
const MAX_QUARANTINE_SECONDS: f64 = 31_536_000.0;

/// What happens to a packet that an action fires on, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    #[default]
    Alert,
    Discard,
    Redirect(u32),
}

impl Policy {
    pub(crate) fn strength(self) -> u8 {
        match self {
            Policy::Alert => 0,
            Policy::Discard => 1,
            Policy::Redirect(_) => 2,
        }
    }
}

/// What `policy=quarantine` adds to [`Policy::Discard`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Term {
    pub length: u64,
    /// The action counts packets, and is shown only those of clients, so that answers count against nobody. Any other
    /// action is shown all, and convicts only a client whose handshake has proved its address.
    pub counts: bool,
}

/// Whether a cluster keeps separate data for each address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum By {
    #[default]
    All,
    Source,
    Destination,
}

/// A kind of security action, as a parser needs to know it.
#[derive(Clone, Copy)]
pub struct Registration {
    pub name: &'static str,
    own_parameters: &'static [&'static str],
    configure: Configure,
}

type Configure = fn(&Parameters, By, &mut Files) -> Result<(Box<dyn Configured>, Effects, Policy), ParameterError>;

impl Registration {
    pub const fn of<D: Detector>() -> Self {
        Self {
            name: D::NAME,
            own_parameters: D::PARAMETERS,
            configure: |parameters, by, files| {
                let settings = D::settings(parameters, files)?;
                let (effects, policy) = (D::effects(&settings, by), D::default_policy(&settings));
                Ok((Box::new(Settings::<D>(settings)), effects, policy))
            },
        }
    }

    pub fn parameters(&self) -> impl Iterator<Item = &'static str> {
        self.own_parameters.iter().copied().chain(["policy", "for", "id", "by"])
    }

    pub fn action(&self, parameters: &Parameters, files: &mut Files) -> Result<SecurityAction, ParameterError> {
        for (at, &(name, _)) in parameters.0.iter().enumerate() {
            if !self.parameters().any(|known| known == name) {
                return Err(ParameterError::of(
                    name,
                    format!("{} has no parameter `{}`", self.name, name.escape_debug()),
                ));
            }
            if parameters.0[..at].iter().any(|&(earlier, _)| earlier == name) {
                return Err(ParameterError::of(name, format!("`{name}` is given twice")));
            }
        }
        let policy = parameters.text("policy").map(policy).transpose()?;
        let ids = parameters.text("id").map_or(Ok(Vec::new()), ids)?;
        let by = match parameters.text("by") {
            None => By::All,
            Some("src") => By::Source,
            Some("dst") => By::Destination,
            Some(other) => return Err(unexpected("by", "src or dst", other)),
        };
        let (settings, mut effects, default_policy) =
            if files.shelf().is_remote() { Remote::configure() } else { (self.configure)(parameters, by, files)? };
        let quarantine = term(parameters, by, settings.spans_connections())?;
        effects.tracks |= quarantine.is_some();
        let policy = policy.unwrap_or(default_policy);
        let written: Vec<String> = parameters.0.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let (name, written, line) = (self.name, written.join(",").into(), None);
        Ok(SecurityAction(Arc::new(Parts { name, written, policy, quarantine, ids, by, effects, settings, line })))
    }
}

fn policy(text: &str) -> Result<Policy, ParameterError> {
    let redirect = match text.strip_prefix("redirect:") {
        Some(name) if name.eq_ignore_ascii_case("local") => Some(port::LOCAL),
        Some(number) => number.parse().ok().filter(|number| (1..=port::MAX).contains(number)),
        None if text == "alert" => return Ok(Policy::Alert),
        None if text == "discard" || text == "quarantine" => return Ok(Policy::Discard),
        None => None,
    };
    redirect
        .map(Policy::Redirect)
        .ok_or_else(|| unexpected("policy", "alert, discard, quarantine or redirect:PORT", text))
}

fn term(parameters: &Parameters, by: By, counts: bool) -> Result<Option<Term>, ParameterError> {
    let expected = format!("a number of seconds from 0.001 to {MAX_QUARANTINE_SECONDS}");
    let seconds = parameters.parse("for", &expected, |seconds| (0.001..=MAX_QUARANTINE_SECONDS).contains(seconds))?;
    match (parameters.text("policy") == Some("quarantine"), seconds, by) {
        (false, None, _) => Ok(None),
        (false, Some(_), _) => Err(ParameterError::of("for", "`for` is only for `policy=quarantine`")),
        (true, None, _) => Err(ParameterError::of("policy", "a quarantine needs `for=SECONDS`")),
        (true, _, By::Destination) => {
            Err(ParameterError::of("by", "a quarantine needs `by=src`: `by=dst` names the victim"))
        }
        (true, _, By::All) if counts => {
            Err(ParameterError::of("policy", "a quarantine needs `by=src`: one count for all names no offender"))
        }
        (true, Some(seconds), _) => Ok(Some(Term { length: (seconds * SECOND as f64) as u64, counts })),
    }
}

fn ids(text: &str) -> Result<Vec<u32>, ParameterError> {
    let ids: Option<Vec<u32>> = text.split('+').map(|id| id.parse().ok()).collect();
    let expected = format!("a number, or up to {MAX_IDS} joined by +");
    ids.filter(|ids| ids.len() <= MAX_IDS).ok_or_else(|| unexpected("id", &expected, text))
}

#[derive(Clone)]
pub struct SecurityAction(pub(super) Arc<Parts>);

pub(super) struct Parts {
    pub name: &'static str,
    pub written: Box<str>,
    pub policy: Policy,
    pub quarantine: Option<Term>,
    /// The clusters that it feeds. It is a member of the last. None at all means a private cluster.
    pub ids: Vec<u32>,
    pub by: By,
    pub effects: Effects,
    pub settings: Box<dyn Configured>,
    /// Where it is written, if that is not in its rule's line.
    pub line: Option<u32>,
}

impl SecurityAction {
    pub fn name(&self) -> &'static str {
        self.0.name
    }

    /// As they were written, with commas between them.
    pub fn parameters(&self) -> &str {
        &self.0.written
    }

    /// That of the cluster which it judges.
    pub fn id(&self) -> Option<u32> {
        self.0.ids.last().copied()
    }

    /// Has its alerts name this line of its rule's file. It must not have been cloned yet.
    pub fn place_at(&mut self, line: u32) {
        Arc::get_mut(&mut self.0).into_iter().for_each(|parts| parts.line = Some(line));
    }

    pub fn policy(&self) -> Policy {
        self.0.policy
    }

    pub fn effects(&self) -> Effects {
        self.0.effects
    }

    /// See [`Detector::SPANS_CONNECTIONS`].
    pub fn spans_connections(&self) -> bool {
        self.0.settings.spans_connections() || self.0.quarantine.is_some()
    }
}

impl PartialEq for SecurityAction {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for SecurityAction {}

impl Hash for SecurityAction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for SecurityAction {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Parts { name, policy, ids, by, .. } = &*self.0;
        out.debug_struct(name).field("policy", policy).field("ids", ids).field("by", by).finish_non_exhaustive()
    }
}

/// A detector's settings, with its type erased.
pub(super) trait Configured: Any + Send + Sync {
    fn spans_connections(&self) -> bool;

    /// Makes a cluster of this kind. All the members are of this kind too.
    fn cluster(&self, members: &[SecurityAction], previous: Option<&dyn Shared>) -> Result<Box<dyn Shared>, String>;
}

/// Stands in for the settings of an action that [another process](super::Shelf::is_remote) is to run.
struct Remote;

impl Remote {
    fn configure() -> (Box<dyn Configured>, Effects, Policy) {
        (Box::new(Self), Effects::default(), Policy::default())
    }
}

impl Configured for Remote {
    fn spans_connections(&self) -> bool {
        false
    }

    fn cluster(&self, _: &[SecurityAction], _: Option<&dyn Shared>) -> Result<Box<dyn Shared>, String> {
        Err("the action was read for another switch".into())
    }
}

struct Settings<D: Detector>(D::Settings);

impl<D: Detector> Configured for Settings<D> {
    fn spans_connections(&self) -> bool {
        D::SPANS_CONNECTIONS
    }

    fn cluster(&self, members: &[SecurityAction], previous: Option<&dyn Shared>) -> Result<Box<dyn Shared>, String> {
        let members: Vec<Member<D::Settings>> = members
            .iter()
            .filter_map(|SecurityAction(parts)| {
                let Self(settings) = (&*parts.settings as &dyn Any).downcast_ref()?;
                Some(Member { settings, by: parts.by, policy: parts.policy })
            })
            .collect();
        share::<D>(&members, previous)
    }
}
