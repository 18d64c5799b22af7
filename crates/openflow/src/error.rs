//! The errors of OpenFlow 1.3, by the names that the specification gives them.

use std::fmt;

/// The experimenter id of the Open Networking Foundation's extensions.
pub const ONF: u32 = 0x4f4e_4600;

/// What an error message says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Standard { kind: u16, code: u16 },
    Experimenter { id: u32, code: u16 },
}

/// Why a request is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: Code,
    /// For people, where the code does not say enough.
    pub detail: Option<String>,
}

impl Refusal {
    pub fn because(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (self.names(), self) {
            (Some((kind, code)), _) => write!(out, "{kind}: {code}"),
            (None, Code::Standard { kind, code }) => write!(out, "error type {kind}, code {code}"),
            (None, Code::Experimenter { id, code }) => write!(out, "error {code} of experimenter {id:#x}"),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.detail {
            Some(detail) => write!(out, "{detail} ({})", self.code),
            None => self.code.fmt(out),
        }
    }
}

impl std::error::Error for Refusal {}

impl From<Code> for Refusal {
    fn from(code: Code) -> Self {
        Self { code, detail: None }
    }
}

/// Not a type, but the first of the ONF's codes for bundles.
const BUNDLE_FAILED: u16 = 2300;

macro_rules! errors {
    ($($kind:ident = $number:literal { $($name:ident)* })*) => {
        $(
            /// Its codes, from 0.
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub enum $kind {
                $($name,)*
            }

            impl $kind {
                pub fn because(self, detail: impl Into<String>) -> Refusal {
                    Refusal::from(self).because(detail)
                }
            }

            impl From<$kind> for Refusal {
                fn from(code: $kind) -> Self {
                    match $number {
                        BUNDLE_FAILED => Code::Experimenter { id: ONF, code: BUNDLE_FAILED + code as u16 },
                        kind => Code::Standard { kind, code: code as u16 },
                    }
                    .into()
                }
            }
        )*

        impl Code {
            /// The names of the type and of the code.
            pub fn names(self) -> Option<(&'static str, &'static str)> {
                let (kind, code) = match self {
                    Code::Standard { kind: BUNDLE_FAILED, .. } => return None,
                    Code::Standard { kind, code } => (kind, code),
                    Code::Experimenter { id: ONF, code } => (BUNDLE_FAILED, code.checked_sub(BUNDLE_FAILED)?),
                    Code::Experimenter { .. } => return None,
                };
                match kind {
                    $($number => Some((stringify!($kind), *[$(stringify!($name)),*].get(usize::from(code))?)),)*
                    _ => None,
                }
            }
        }
    };
}

errors! {
    HelloFailed = 0 { Incompatible Eperm }
    BadRequest = 1 {
        BadVersion BadType BadMultipart BadExperimenter BadExpType Eperm BadLen BufferEmpty BufferUnknown BadTableId
        IsSlave BadPort BadPacket MultipartBufferOverflow
    }
    BadAction = 2 {
        BadType BadLen BadExperimenter BadExpType BadOutPort BadArgument Eperm TooMany BadQueue BadOutGroup
        MatchInconsistent UnsupportedOrder BadTag BadSetType BadSetLen BadSetArgument
    }
    BadInstruction = 3 {
        UnknownInst UnsupInst BadTableId UnsupMetadata UnsupMetadataMask BadExperimenter BadExpType BadLen Eperm
    }
    BadMatch = 4 {
        BadType BadLen BadTag BadDlAddrMask BadNwAddrMask BadWildcards BadField BadValue BadMask BadPrereq DupField
        Eperm
    }
    FlowModFailed = 5 { Unknown TableFull BadTableId Overlap Eperm BadTimeout BadCommand BadFlags }
    GroupModFailed = 6 {
        GroupExists InvalidGroup WeightUnsupported OutOfGroups OutOfBuckets ChainingUnsupported WatchUnsupported Loop
        UnknownGroup ChainedGroup BadType BadCommand BadBucket BadWatch Eperm
    }
    PortModFailed = 7 { BadPort BadHwAddr BadConfig BadAdvertise Eperm }
    TableModFailed = 8 { BadTable BadConfig Eperm }
    QueueOpFailed = 9 { BadPort BadQueue Eperm }
    SwitchConfigFailed = 10 { BadFlags BadLen Eperm }
    RoleRequestFailed = 11 { Stale Unsup BadRole }
    MeterModFailed = 12 {
        Unknown MeterExists InvalidMeter UnknownMeter BadCommand BadFlags BadRate BadBurst BadBand BadBandValue
        OutOfMeters OutOfBands
    }
    TableFeaturesFailed = 13 { BadTable BadMetadata BadType BadLen BadArgument Eperm }
    BundleFailed = 2300 {
        Unknown Eperm BadId BundleExist BundleClosed OutOfBundles BadType BadFlags MsgBadLen MsgBadXid MsgUnsup
        MsgConflict MsgTooMany MsgFailed Timeout BundleInProgress
    }
}
