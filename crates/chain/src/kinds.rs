//! Profiles for the common kinds of function.
//!
//! Each claims the most that such a function usually does: claiming too much only costs a mirror that could have been.
//! The delays are rough figures, to be replaced with measured ones.

use crate::Field::{IpDst, IpProto, IpSrc, IpTos, L4Dst, L4Src};
use crate::{Fields, Profile, Scope};

/// Such a function runs inside the call that sends to it, so its delay is below any measured overhead.
const IN_KERNEL: u64 = 5_000;
const IN_A_PROCESS: u64 = 50_000;
const INSPECTING: u64 = 100_000;

const READER: Profile = Profile {
    reads: Fields::HEADERS,
    writes: Fields::NONE,
    drops: false,
    stateful: false,
    opaque: false,
    encrypts: false,
    scope: Scope { src: None, dst: None, service: None, of_replies: false },
    delay: IN_KERNEL,
    rate: None,
};

/// It follows connections, and drops what does not fit one or finds its table full.
const TRACKER: Profile = Profile { drops: true, stateful: true, ..READER };

const ENDPOINT: Profile =
    Profile { reads: Fields::ALL, writes: Fields::ALL, opaque: true, delay: IN_A_PROCESS, ..TRACKER };

pub(crate) const SHAPER: &str = "shaper";

static KINDS: [(&str, Profile); 13] = [
    ("firewall", Profile { drops: true, ..READER }),
    ("stateful-firewall", TRACKER),
    ("nat", Profile { writes: Fields::of(&[IpSrc, L4Src]), ..TRACKER }),
    ("static-nat", Profile { reads: Fields::of(&[IpSrc, IpDst, IpProto]), writes: Fields::of(&[IpSrc]), ..READER }),
    ("load-balancer", Profile { writes: Fields::of(&[IpDst, L4Dst]), ..TRACKER }),
    ("ids", Profile { reads: Fields::ALL, stateful: true, delay: INSPECTING, ..READER }),
    ("ips", Profile { reads: Fields::ALL, delay: INSPECTING, ..TRACKER }),
    // Its counters are state: they must not count what an earlier function drops.
    ("monitor", Profile { stateful: true, ..READER }),
    ("marker", Profile { writes: Fields::of(&[IpTos]), ..READER }),
    (SHAPER, TRACKER),
    ("vpn", Profile { encrypts: true, ..ENDPOINT }),
    ("tunnel", Profile { delay: IN_KERNEL, ..ENDPOINT }),
    ("proxy", Profile { delay: INSPECTING, ..ENDPOINT }),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(|&(name, _)| name)
}

pub fn profile(kind: &str) -> Option<Profile> {
    KINDS.iter().find(|(name, _)| *name == kind).map(|(_, profile)| profile.clone())
}
