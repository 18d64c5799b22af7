//! The parts of a packet that a function may read or write. All but lengths, checksums and padding is in exactly one.

use std::ops::{BitAnd, BitOr, BitOrAssign, Not, Sub};

macro_rules! fields {
    ($($(#[$doc:meta])* $field:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Field {
            $($(#[$doc])* $field,)*
        }

        impl Field {
            pub const ALL: &[Self] = &[$(Self::$field,)*];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$field => $name,)*
                }
            }
        }
    };
}

fields! {
    EthSrc "eth.src",
    EthDst "eth.dst",
    /// All tags.
    Vlan "vlan",
    IpSrc "ip.src",
    IpDst "ip.dst",
    /// The version and the transport protocol, or the Ethernet type of what is not IP.
    IpProto "ip.proto",
    IpTtl "ip.ttl",
    /// DSCP and ECN.
    IpTos "ip.tos",
    /// The identification, flags and fragment offset, or the flow label.
    IpId "ip.id",
    /// Options and extension headers.
    IpOptions "ip.options",
    /// The identifier of an ICMP echo counts as the client's port.
    L4Src "l4.src",
    L4Dst "l4.dst",
    /// TCP's flags, or ICMP's type and code.
    L4Flags "l4.flags",
    /// Sequence and acknowledgement numbers, the window and the urgent pointer, or the rest of ICMP's header.
    L4Seq "l4.seq",
    L4Options "l4.options",
    Payload "payload",
}

/// A bit for each, in their order. Servers send these to each other, so that must not change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fields(pub(crate) u16);

impl Fields {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u16::MAX);
    pub const HEADERS: Self = Self(!Self::of(&[Field::Payload]).0);
    /// What tells one connection from another.
    pub const TUPLE: Self = Self::of(&[Field::IpSrc, Field::IpDst, Field::IpProto, Field::L4Src, Field::L4Dst]);

    /// Those that have no fixed size.
    pub const ELASTIC: Self = Self::of(&[Field::Vlan, Field::IpOptions, Field::L4Options, Field::Payload]);
    /// The names that stand for several fields.
    pub const GROUPS: &[(&str, Self)] = &[
        ("all", Self::ALL),
        ("headers", Self::HEADERS),
        ("eth", Self::of(&[Field::EthSrc, Field::EthDst, Field::Vlan])),
        ("ip", Self::between(Field::IpSrc, Field::IpOptions)),
        ("l4", Self::between(Field::L4Src, Field::L4Options)),
        ("tuple", Self::TUPLE),
    ];

    pub const fn of(fields: &[Field]) -> Self {
        match fields {
            [] => Self::NONE,
            [first, rest @ ..] => Self(1 << *first as u16 | Self::of(rest).0),
        }
    }

    const fn between(first: Field, last: Field) -> Self {
        Self((2 << last as u16) - (1 << first as u16))
    }

    pub fn named(name: &str) -> Option<Self> {
        let group = Self::GROUPS.iter().find(|(own, _)| *own == name).map(|&(_, fields)| fields);
        group.or_else(|| Field::ALL.iter().find(|field| field.name() == name).map(|&field| field.into()))
    }

    pub const fn has(self, field: Field) -> bool {
        self.0 >> field as u16 & 1 == 1
    }

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub const fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Field> {
        Field::ALL.iter().copied().filter(move |&field| self.has(field))
    }

    /// As few names as say it.
    pub fn names(mut self) -> Vec<&'static str> {
        let mut names = Vec::new();
        for &(name, group) in Self::GROUPS {
            if self & group == group {
                names.push(name);
                self = self - group;
            }
        }
        names.extend(self.iter().map(Field::name));
        names
    }

    /// The same parts of a reply: sources and destinations change places.
    pub fn reversed(self) -> Self {
        use Field::*;
        let across = |field| match field {
            EthSrc => EthDst,
            EthDst => EthSrc,
            IpSrc => IpDst,
            IpDst => IpSrc,
            L4Src => L4Dst,
            L4Dst => L4Src,
            other => other,
        };
        self.iter().map(across).collect()
    }
}

impl From<Field> for Fields {
    fn from(field: Field) -> Self {
        Self(1 << field as u16)
    }
}

impl FromIterator<Field> for Fields {
    fn from_iter<I: IntoIterator<Item = Field>>(fields: I) -> Self {
        fields.into_iter().fold(Self::NONE, |all, field| all | field.into())
    }
}

impl BitOr for Fields {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Fields {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Fields {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Fields {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl Not for Fields {
    type Output = Self;
    fn not(self) -> Self {
        Self(!self.0)
    }
}
