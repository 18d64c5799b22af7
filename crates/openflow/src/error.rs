//! The errors of OpenFlow 1.3, by the names that the specification gives them.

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

impl From<Code> for Refusal {
    fn from(code: Code) -> Self {
        Self { code, detail: None }
    }
}

macro_rules! errors {
    ($($kind:ident = $number:literal { $($name:ident)* })*) => {
        $(
            /// Its codes, from 0.
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub enum $kind {
                $($name,)*
            }

            impl From<$kind> for Refusal {
                fn from(code: $kind) -> Self {
                    Code::Standard { kind: $number, code: code as u16 }.into()
                }
            }
        )*

        impl Code {
            /// The names of the type and of the code.
            pub fn names(self) -> Option<(&'static str, &'static str)> {
                let Code::Standard { kind, code } = self else { return None };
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
}
