//! The parameters of one `sec_dpi` action.

use std::sync::Arc;

use weir_engine::Reason;
use weir_engine::security::{Files, ParameterError, Parameters, Shelf};

use super::patterns::Patterns;
use super::signatures::Signatures;

pub const PARAMETERS: &[&str] =
    &["patterns", "rules", "tuning", "midstream", "checksums", "depth", "on_limit", "save_packets"];

pub(super) enum Sought {
    Patterns(Arc<Patterns>),
    Signatures(Arc<Signatures>),
}

pub struct Settings {
    pub(super) sought: Sought,
    pub(super) depth: Option<u64>,
    pub(super) manner: Manner,
}

/// How an action judges.
#[derive(Clone, Copy)]
pub struct Manner {
    pub tolerance: Tolerance,
    /// No policy was given, so each signature's own action applies.
    pub obeys_signatures: bool,
    /// What could not be inspected in full goes on, whatever the policy.
    pub passes_at_limit: bool,
    pub saves_packets: bool,
}

impl Settings {
    pub(super) fn new(parameters: &Parameters, files: &mut Files) -> Result<Self, ParameterError> {
        let switch = |name| parameters.parse::<u8>(name, "0 or 1", |&value| value <= 1);
        let tolerance =
            Tolerance { midstream: switch("midstream")? == Some(1), bad_checksums: switch("checksums")? == Some(0) };
        let depth = parameters.parse::<u64>("depth", "a number of bytes above 0", |&bytes| bytes > 0)?;
        let on_limit =
            parameters.parse::<String>("on_limit", "pass or drop", |word| word == "pass" || word == "drop")?;
        let (policy, saves_packets) = (parameters.text("policy"), switch("save_packets")? == Some(1));
        let sought = Sought::load(parameters, files)?;
        let blocks = policy.map_or_else(|| sought.can_block(), |policy| policy != "alert");
        if on_limit.as_deref() == Some("drop") && !blocks {
            let message = "`on_limit=drop` needs a policy other than alert, or signatures that can drop";
            return Err(ParameterError::of("on_limit", message));
        }
        let passes_at_limit = on_limit.as_deref() == Some("pass");
        Ok(Self {
            sought,
            depth,
            manner: Manner { tolerance, obeys_signatures: policy.is_none(), passes_at_limit, saves_packets },
        })
    }
}

impl Sought {
    fn load(parameters: &Parameters, files: &mut Files) -> Result<Self, ParameterError> {
        match ["patterns", "rules", "tuning"].map(|name| parameters.text(name)) {
            [Some(path), None, None] => {
                let compile = |shelf: &mut dyn Shelf| {
                    let patterns = Patterns::compile(&shelf.read(path)?);
                    patterns.map_err(|error| format!("pattern file `{}`: {error}", path.escape_debug()))
                };
                files.load(path, compile).map(Self::Patterns).map_err(|message| ParameterError::of("patterns", message))
            }
            [None, Some(pattern), tuning] => {
                let compile = |shelf: &mut dyn Shelf| Signatures::load(shelf, pattern, tuning);
                let loaded = files.load(&format!("{pattern}\n{tuning:?}"), compile);
                loaded.map(Self::Signatures).map_err(|message| ParameterError::of("rules", message))
            }
            [Some(_), Some(_), _] => Err(ParameterError::of("rules", "give `patterns` and `rules` to an action each")),
            [Some(_), None, Some(_)] => {
                Err(ParameterError::of("tuning", "`tuning` is for `rules`, not for `patterns`"))
            }
            [None, None, _] => Err(ParameterError::general("sec_dpi needs `patterns=FILE` or `rules=FILE`")),
        }
    }

    pub fn can_block(&self) -> bool {
        matches!(self, Self::Signatures(signatures) if signatures.rules.counts().blocking > 0)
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
